"""The state of a model or segment in a word, and the order of the worst first."""

from collections.abc import Iterable

from monitor.export.panel import DRAWN_POINTS, Panel
from monitor.export.timeline import Timeline
from monitor.export.verdict import doubted, strays
from monitor.figure import leading
from monitor.report import Report
from monitor.status import DaemonStatus, ModelStatus

# Worst first. The keys are also CSS classes.
BADGES = {
    "error": "Error",
    "unusual": "Unusual",
    "misfit": "Misfit",
    "shift": "Shift",
    "segment_alert": "Segment alert",
    "rejecting": "Rows rejected",
    "source_down": "Source down",
    "stale": "Stale",
    "too_few_rows": "Too few rows",
    "watching": "Watching",
    "in_doubt": "In doubt",
    "no_baseline": "No baseline",
    "ok": "No alert",
    # Of the past.
    "outage": "Outage",
    "changed": "Changed",
    "steady": "No clear change",
}
REJECTED_IN_A_ROW = 10


def badges(report: Report, model: ModelStatus | None = None, down: bool = False) -> list[str]:
    """With `model`, also what concerns it as a whole. `down` says that a source of its is."""
    whole = model if model and not report.segment else None
    found = {
        report.state: report.state != "ok",
        "unusual": report.unusual,
        "shift": report.shift,
        "misfit": report.misfit,
        "segment_alert": bool(whole and not report.unusual and alerting(whole.reports[1:])),
        "rejecting": report.many_rejected or bool(whole and is_rejecting(whole)),
        "source_down": down,
    }
    return [badge for badge in BADGES if found.get(badge)] or [_without_alert(report)]


def _without_alert(report: Report) -> str:
    """Green means that we know."""
    lacking = report.state == "ok" and any(c.prevalence is None for c in report.classes.values())
    if strays(report) or report.reason or lacking:
        return "watching"
    if doubted(report):
        return "in_doubt"
    return "no_baseline" if report.shift is None and report.unusual is None else "ok"


def is_rejecting(model: ModelStatus) -> bool:
    return model.rejected_in_a_row >= REJECTED_IN_A_ROW


def alerting(reports: Iterable[Report]) -> list[Report]:
    """Worst first. A misfit counts only where there is an estimate for it to spoil."""
    found = (r for r in reports if r.unusual or r.shift or (r.misfit and r.state == "ok"))
    return sorted(found, key=lambda report: (not report.unusual, not report.shift))


def model_badges(status: DaemonStatus, model: ModelStatus) -> list[str]:
    down = any(source.model == model.name and not source.up for source in status.sources)
    return badges(model.reports[0], model, down)


def worst_models(status: DaemonStatus) -> list[ModelStatus]:
    order = list(BADGES)
    return sorted(status.models, key=lambda m: (order.index(model_badges(status, m)[0]), m.name))


def worst_segments(model: ModelStatus, timeline: Timeline, *, live: bool) -> list[Panel]:
    """Alerts, then in a report earlier alerts, then moves. A quiet segment comes last."""

    def rank(panel: Panel) -> tuple[bool, bool, bool, float, float]:
        report = panel.report
        alerts = (bool(report.unusual), report.alerting, not live and bool(panel.cleared))
        return *alerts, panel.movement, leading(report).surprise if report.state == "ok" else -1

    panels = (
        Panel(report, timeline, most_points=DRAWN_POINTS // 5) for report in model.reports[1:]
    )
    return sorted(panels, key=rank, reverse=True)
