"""The state of a model or segment in a word, and the order of the worst first."""

from collections.abc import Iterable

from monitor.export.panel import Panel
from monitor.export.timeline import Timeline
from monitor.export.verdict import many_rejected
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
    "no_baseline": "No baseline",
    "ok": "No alert",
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
        "segment_alert": bool(whole and alerting(whole.reports[1:])),
        "rejecting": many_rejected(report) or bool(whole and is_rejecting(whole)),
        "source_down": down,
    }
    calm = "no_baseline" if report.shift is None and report.unusual is None else "ok"
    return [badge for badge in BADGES if found.get(badge)] or [calm]


def is_rejecting(model: ModelStatus) -> bool:
    return model.rejected_in_a_row >= REJECTED_IN_A_ROW


def alerting(reports: Iterable[Report]) -> list[Report]:
    found = (report for report in reports if report.alerting)
    return sorted(found, key=lambda report: (not report.unusual, not report.shift))


def model_badges(status: DaemonStatus, model: ModelStatus) -> list[str]:
    down = any(source.model == model.name and not source.up for source in status.sources)
    return badges(model.reports[0], model, down)


def worst_models(status: DaemonStatus) -> list[ModelStatus]:
    order = list(BADGES)
    return sorted(status.models, key=lambda m: (order.index(model_badges(status, m)[0]), m.name))


def worst_segments(model: ModelStatus, timeline: Timeline) -> list[Panel]:
    """Alerts, then earlier alerts, then moves. A quiet segment is no trouble, so it comes last."""

    def rank(panel: Panel) -> tuple[bool, bool, bool, float, bool]:
        report = panel.report
        alerts = (not report.unusual, not report.alerting, not panel.cleared)
        return *alerts, -panel.movement, report.state != "ok"

    return sorted((Panel(report, timeline) for report in model.reports[1:]), key=rank)
