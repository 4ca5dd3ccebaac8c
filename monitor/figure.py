"""The one figure that stands for a class, and the one class that stands for a report."""

import math
from datetime import datetime
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from monitor.report import PeriodClass, Report

SMALLEST = 1e-6
_GROUNDS = ("rows", "basis", "misfit", "audit_labels", "unreached_share", "unusual_segments")

AnyReport = TypeVar("AnyReport", bound=Report)


class Figure(NamedTuple):
    """While an alert fires, the share since the change began. Otherwise the window's."""

    name: str
    share: float | None
    lower: float | None
    upper: float | None
    normal: float
    against: Literal["usual", "baseline", "training"]  # what `normal` is
    firing: bool
    start: datetime | None = None
    end: datetime | None = None  # once the newest rows are back to normal

    @property
    def way(self) -> str:
        return "" if self.share is None else "up" if self.share > self.normal else "down"

    @property
    def surprise(self) -> float:
        return 0.0 if self.share is None else surprise(self.share, self.normal)


def surprise(share: float, normal: float) -> float:
    """Divergence from the normal share, so that 0.1% to 2% outranks 50% to 48%."""
    now, then = (min(max(value, SMALLEST), 1 - SMALLEST) for value in (share, normal))
    return now * math.log(now / then) + (1 - now) * math.log((1 - now) / (1 - then))


def figure(report: Report, name: str, alert: str | None = None) -> Figure:
    """As that `alert` sees it, or else the worst that fires."""
    own, alert = report.classes[name], _judge(report, alert)
    normal, firing = own.usual, bool(own.shift if alert == "shift" else own.unusual)
    against: Literal["usual", "baseline", "training"] = "usual"
    if alert == "shift" or normal is None:
        normal, against = own.baseline, "baseline"
    if normal is None:
        normal, against = own.training_prior, "training"
    if own.recent is None:
        return Figure(name, own.prevalence, own.lower, own.upper, normal, against, firing)
    shares = own.recent, own.recent_lower, own.recent_upper
    return Figure(name, *shares, normal, against, firing, own.recent_start, own.recent_end)


def leading(report: Report, alert: str | None = None) -> Figure:
    """The class worth naming."""
    figures = [figure(report, name, alert) for name in report.classes]
    if is_mirrored(report) and figures[0].firing == figures[1].firing:
        return figures[list(report.classes).index(watched(report))]

    if report.multi_label:
        figures = _newsworthy(report, figures, alert)
    return max(figures, key=lambda each: (each.firing, not each.end, each.surprise))


def _newsworthy(report: Report, figures: list[Figure], alert: str | None) -> list[Figure]:
    """Of a multi-label model's classes. One that moved long ago must not hide a new wave."""
    known = [each for each in figures if each.share is not None] or figures
    misfits = [each for each in known if report.classes[each.name].misfit]
    if alert == "misfit" or not any(each.firing for each in known):
        return misfits or known
    last = getattr(report, field := f"{_judge(report, alert)}_since")
    fired = ((each, getattr(report.classes[each.name], field)) for each in known)
    return [each for each, since in fired if since and last and since >= last] or known


def is_mirrored(report: Report) -> bool:
    """Whether there are two classes, and one's share is the other's upside down."""
    return len(report.classes) == 2 and not report.multi_label


def as_seen_by(report: AnyReport, name: str) -> AnyReport:
    """What holds for one class. A multi-label model's classes each have their own grounds."""
    if not report.multi_label:
        return report
    own = report.classes[name]
    state = "too_few_rows" if report.state == "ok" and own.prevalence is None else report.state
    grounds = {field: getattr(own, field) for field in _GROUNDS}
    if isinstance(own, PeriodClass):
        grounds["partial"] = own.partial
    return replace(report, state=state, classes={name: own}, **grounds)


def watched(report: Report) -> str:
    """Of two classes, the second is usually the positive one, unless the first is the rarer."""
    first, second = report.classes
    return first if figure(report, first, "shift").normal < 0.4 else second


def _judge(report: Report, alert: str | None) -> str:
    if alert in ("unusual", "shift"):
        return alert
    return "shift" if report.shift and not report.unusual else "unusual"
