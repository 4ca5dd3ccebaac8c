"""The status page and the HTML report. Each is one document that loads nothing else."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2

from monitor.config.values import spell_duration
from monitor.export import badges, verdict
from monitor.export.charts import bar_position
from monitor.export.panel import REPORT_CHARTS, REPORT_SEGMENTS, Panel
from monitor.export.periods import NO_FIGURE, PeriodsPanel, direction
from monitor.export.timeline import Timeline
from monitor.export.verdict import Clock, RowClock, percent, points
from monitor.export.versions import compare
from monitor.figure import as_seen_by, figure, is_mirrored, leading
from monitor.report import MANY_REJECTED
from monitor.status import DaemonStatus, ModelStatus

BANNER_TIME = timedelta(minutes=30)  # as for the rule PrevalenceRequestsMisaddressed
STYLES = ("vendor/uplot/uPlot.min.css", "style.css")
REPORT_SCRIPTS = ("vendor/uplot/LICENSE", "vendor/uplot/uPlot.iife.min.js", "charts.js")
LIVE_SCRIPTS = (*REPORT_SCRIPTS, "vendor/idiomorph/idiomorph.min.js", "live.js")


class Origin(NamedTuple):
    """What a report was made from, and when."""

    scores: str
    reference: str | None
    made: datetime
    clock: Clock = Clock()  # A report is read on another day, so each time has its date.


def render_report(
    origin: Origin,
    status: ModelStatus,
    timeline: Timeline,
    convergence: Sequence[Sequence[float]],
    periods: PeriodsPanel | None = None,
) -> str:
    """`convergence` is EM's path: the class shares at the start and after each pass."""
    return _render(
        "report.html",
        REPORT_SCRIPTS,
        origin=origin,
        periods=periods,
        model=status,
        panel=Panel(status.reports[0], timeline, convergence, most_charts=REPORT_CHARTS),
        segments=badges.worst_segments(status, timeline, live=False),
        clock=origin.clock,
        live=False,
    )


def render_page(
    status: DaemonStatus,
    shown: Panel | None,
    now: datetime,
    *,
    notice: str | None,
    whole: bool,
    choices: Mapping[str, str],
    periods: PeriodsPanel | None = None,
) -> str:
    """The list of models, or the one that is `shown`. Unless `whole`, only what changes.

    `choices` are the reader's, which every link keeps.
    """
    name = shown and shown.report.model
    model = next((model for model in status.models if model.name == name), None)
    return _render(
        "page.html" if whole else "live.html",
        LIVE_SCRIPTS,
        status=status,
        model=model,
        panel=shown,
        segments=badges.worst_segments(model, shown.timeline, live=True) if model and shown else [],
        choices=choices,
        clock=Clock(now),
        notice=notice,
        periods=periods,
        now=now,
        live=True,
    )


@cache
def content_policy(scripts: tuple[str, ...]) -> str:
    """A Content-Security-Policy that admits the bundled code and nothing else."""
    script, style = (
        base64.b64encode(hashlib.sha256(_bundle(names).encode()).digest()).decode()
        for names in (scripts, STYLES)
    )
    connect = "'self'" if scripts == LIVE_SCRIPTS else "'none'"
    return (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; "
        f"connect-src {connect}; img-src data:; base-uri 'none'; form-action 'none'"
    )


def _render(template: str, scripts: tuple[str, ...], **values: Any) -> str:
    text = (
        _templates()
        .get_template(template)
        .render(
            script=_bundle(scripts), style=_bundle(STYLES), policy=content_policy(scripts), **values
        )
    )
    # A rejection may quote half of a surrogate pair, which UTF-8 cannot hold.
    return text.encode(errors="replace").decode()


@cache
def _bundle(names: tuple[str, ...]) -> str:
    texts = ((name, (files(__package__) / "assets" / name).read_text("utf-8")) for name in names)
    return "\n".join(f"/* {text} */" if name.endswith("LICENSE") else text for name, text in texts)


def _link(kept: Mapping[str, str] | None = None, **changed: str) -> str:
    query = {**(kept or {}), **changed}
    return "?" + urlencode({key: value for key, value in query.items() if value})


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("monitor.export"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters.update(
        percent=lambda share: "\N{EN DASH}" if share is None else percent(share),
        number="{:,.0f}".format,
        points=points,
        duration=spell_duration,
        direction=direction,
        alerting=badges.alerting,
        is_rejecting=badges.is_rejecting,
        worst_models=badges.worst_models,
    )
    templates.tests["by_row"] = lambda clock: isinstance(clock, RowClock)
    templates.globals.update(
        BADGES=badges.BADGES,
        BANNER_TIME=BANNER_TIME,
        MANY_REJECTED=MANY_REJECTED,
        NO_FIGURE=NO_FIGURE,
        words=verdict,
        figure=figure,
        as_seen_by=as_seen_by,
        is_mirrored=is_mirrored,
        leading=leading,
        compare=compare,
        REPORT_SEGMENTS=REPORT_SEGMENTS,
        badges_of=badges.badges,
        model_badges=badges.model_badges,
        bar_position=bar_position,
        link=_link,
    )
    return templates
