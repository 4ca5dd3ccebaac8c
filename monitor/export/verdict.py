"""A report in three short lines: what moved, whether to believe it, and what to do.

The page, the terminal, the log and the notices all say this. The rules in deploy/ follow it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from monitor.events import firing
from monitor.figure import SMALLEST, Figure, leading
from monitor.report import Report

FEW_LABELS = 50
USELESS_WIDTH = 0.5  # of an audit's interval, which then agrees with nearly anything
NO_ESTIMATE = {
    "too_few_rows": "too few rows",
    "stale": "no scores came",
    "error": "estimating failed",
}
NORMAL = {
    "usual": "usually {}",
    "baseline": "against a baseline of {}",
    "training": "against {} in training",
}
ADVICE = {
    "misfit": "Look for a new model version or a broken feature.",
    "unusual": "Look for a deploy, a campaign or an attack at that time.",
    "shift": "Find the cause, then retrain or accept the new mix.",
}


@dataclass(frozen=True)
class Clock:
    """Spells times in UTC, with their dates unless that is the date of `now`."""

    now: datetime | None = None

    def __call__(self, time: datetime) -> str:
        time = time.astimezone(UTC)
        today = self.now is not None and time.date() == self.now.astimezone(UTC).date()
        return time.strftime("%H:%M UTC" if today else "%Y-%m-%d %H:%M UTC")

    def span(self, start: datetime, end: datetime | None) -> str:
        if end is None:
            return f"since {self(start)}"
        first = self(start).removesuffix(" UTC")
        same_day = start.astimezone(UTC).date() == end.astimezone(UTC).date()
        return f"from {first} to {(Clock(start) if same_day else Clock())(end)}"


@dataclass(frozen=True, kw_only=True)
class RowClock(Clock):
    """Spells the times that `replay --every` makes up as row numbers."""

    start: float  # in epoch seconds
    rows_per_second: float
    rows: int  # so far. The last tick may be short

    def row(self, seconds: float) -> int:
        return min(max(round((seconds - self.start) * self.rows_per_second), 1), self.rows)

    def __call__(self, time: datetime) -> str:
        return f"row {self.row(time.timestamp()):,}"

    def span(self, start: datetime, end: datetime | None) -> str:
        return f"from {self(start)} to {self(end)}" if end else f"since {self(start)}"


def percent(share: float) -> str:
    """A share, with two significant digits of its distance from 0 or 1.

    >>> [percent(share) for share in (0.0003, 0.02, 0.4567, 0.9997)]
    ['0.03%', '2.0%', '45.7%', '99.97%']
    """
    margin = min(share, 1 - share)
    if margin <= 0:
        return f"{share:.0%}"
    if margin < SMALLEST:
        return "<0.0001%" if share < 0.5 else ">99.9999%"
    text = f"{100 * share:.{max(1, -1 - math.floor(math.log10(margin)))}f}"
    return f"{float(text)}%"


def interval(lower: float | None, upper: float | None) -> str:
    return "" if lower is None or upper is None else f"{percent(lower)} to {percent(upper)}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """
    >>> [listed("abcde"[:count]) for count in (1, 3, 5)]
    ['a', 'a, b and c', 'a, b, c and 2 more']
    """
    *first, last = [*names[:most], f"{len(names) - most:,} more"] if names[most:] else names
    return f"{', '.join(first)} and {last}" if first else last


def called(name: str) -> str:
    """A sentence cannot well begin with a class such as 1."""
    return name if name[:1].isalpha() else f"class {name}"


def amount(report: Report, share: float, lower: float | None, upper: float | None) -> str:
    text = percent(share) + (f" of {report.weighted_by}" if report.weighted_by else "")
    return f"{text} ({known})" if (known := interval(lower, upper)) else text


def normal(figure: Figure) -> str:
    return NORMAL[figure.against].format(percent(figure.normal))


def message(report: Report, clock: Clock | None = None, alert: str | None = None) -> list[str]:
    """Up to three lines, on that `alert` or else the worst."""
    figure, todo = leading(report, alert), advice(report, alert)
    if entry := runbook_entry(report, alert):
        todo = f"{todo} See docs/runbook.md#{entry}"
    return [line for line in (verdict(report, clock, figure), trust(report), todo) if line]


def verdict(report: Report, clock: Clock | None = None, figure: Figure | None = None) -> str:
    """One class, one figure, what is normal, and one start."""
    figure = figure or leading(report)
    if figure.share is None:
        return f"No estimate: {why_none(report)}."
    share = amount(report, figure.share, figure.lower, figure.upper)
    parts = [f"{called(figure.name)} {'was' if figure.end else 'is'} {share}", normal(figure)]
    if figure.start:
        parts.append((clock or Clock(report.time)).span(figure.start, figure.end))
    if figure.firing and figure.against == "usual" and report.unusual_segments:
        parts.append(f"mostly in {listed(report.unusual_segments)}")
    return f"{', '.join(parts)}."


def why_none(report: Report) -> str:
    return (report.reason or NO_ESTIMATE.get(report.state, "none yet")).rstrip(".")


def trust(report: Report) -> str:
    """Whether to believe the figure."""
    if report.state != "ok":
        if leading(report).share is not None:
            return f"There is no newer estimate: {why_none(report)}."
        lost = percent(report.rejected_share or 0)
        return f"{lost} of the rows were rejected." if report.many_rejected else ""
    if reason := doubt(report):
        return reason
    if _backed(report):
        return f"{report.audit_labels:,} labels back this figure."
    if report.basis == "label_shift":
        return f"{_few(report)} back this figure, but the scores give no cause for doubt."
    return f"{_few(report)} back this figure."


def doubt(report: Report) -> str | None:
    """Why the truth may lie outside the interval, if it may."""
    if report.state != "ok":
        return None
    figure = leading(report)
    own, lost = report.classes[figure.name], report.rejected_share or 0
    if report.many_rejected:  # They may all be of the class, or none of them.
        widest = interval((figure.lower or 0) * (1 - lost), (figure.upper or 0) * (1 - lost) + lost)
        return f"{percent(lost)} of the rows were rejected, so it could be anywhere from {widest}."
    if all((each.lower, each.upper) == (0, 1) for each in report.classes.values()):
        return "The scores allow any mix, so this is only a guess."
    if report.em_converged is False:
        return "The estimate did not settle, so the truth may lie outside the interval."
    if report.basis != "labels" and own.audited is not None and own.audit_estimate is not None:
        lower, upper = own.audited_lower or 0, own.audited_upper or 0
        if not lower <= own.audit_estimate <= upper:
            by_labels = amount(report, own.audited, lower, upper)
            return f"The labels disagree with the scores, and say {by_labels}. Trust the labels."
    if _backed(report):  # Labels come late, so a new misfit may be newer than they are.
        changed = "More than the mix has changed, so the truth may lie outside the interval."
        return changed if report.misfit else None
    outside = f"{_few(report)} back this figure, so the truth may lie outside the interval."
    if report.misfit or report.basis == "scores":
        return f"More than the mix has changed. {outside}"
    return outside if report.basis == "labels" else None


def _few(report: Report) -> str:
    return "Few labels" if report.audit_labels or report.basis == "labels" else "No labels"


def _backed(report: Report) -> bool:
    own = report.classes[leading(report).name]
    width = (own.audited_upper or 0) - (own.audited_lower or 0)
    return (report.audit_labels or 0) >= FEW_LABELS and width <= USELESS_WIDTH


def strays(report: Report) -> bool:
    """Whether a class is far outside its usual band, alert or not."""
    return any(
        not own.usual_lower <= own.prevalence <= own.usual_upper
        and not (own.lower or 0) <= own.usual <= (own.upper or 0)
        for own in report.classes.values()
        if own.prevalence is not None and own.usual is not None
        if own.usual_lower is not None and own.usual_upper is not None
    )


def advice(report: Report, alert: str | None = None) -> str:
    """What to do, after what is known of the cause."""
    alert = _worst(report, alert)
    if alert is None:
        if report.state == "ok" and report.reason:
            return sentence(report.reason)
        return "It is outside the usual, but not yet enough to alert." if strays(report) else ""
    cause = report.misfit_reason if alert == "misfit" else None
    if alert == "unusual" and not report.unusual_segments:
        cause = report.unusual_reason
    # A fault explains a move, so it is ruled out first.
    return f"{sentence(cause)} {ADVICE['misfit' if report.misfit else alert]}".lstrip()


def runbook_entry(report: Report, alert: str | None = None) -> str | None:
    alert = _worst(report, alert)
    return alert and f"prevalence{'misfit' if report.misfit else alert}"


def _worst(report: Report, alert: str | None) -> str | None:
    return alert or next(iter(firing(report)), None)


def sentence(clause: str | None) -> str:
    return f"{clause[0].upper()}{clause[1:].rstrip('.')}." if clause else ""


def at_threshold(report: Report) -> str | None:
    """What the current mix does to the user's decision."""
    for name, share in report.classes.items():
        if share.threshold is None or share.predicted is None:
            continue
        taken = f'{percent(share.predicted)} is taken for "{name}"'
        text = f"At the threshold of {share.threshold:g}, {taken}"
        if doubt(report):  # The rest follows from the estimate.
            return f"{text}."
        figures = {"precision": share.expected_precision, "recall": share.expected_recall}
        if known := [f"{key} {percent(to)}" for key, to in figures.items() if to is not None]:
            text += f", with expected {' and '.join(known)}"
        if share.reference_precision is None:
            return f"{text}."
        before = f"the reference's precision of {percent(share.reference_precision)}"
        if (found := share.restoring_threshold) is None:
            return f"{text}. At this mix, no threshold keeps {before}."
        # Near 1, it is the distance from 1 that needs its digits.
        places = 1 - math.floor(math.log10(max(min(found, 1 - found), 1e-6)))
        return f"{text}. At this mix, a threshold of {round(found, places):g} keeps {before}."
    return None
