"""A report in three short lines: what moved, whether to believe it, and what to do.

The page, the terminal, the log and the notices all say this. The rules in deploy/ follow it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from monitor.events import firing
from monitor.figure import SMALLEST, Figure, as_seen_by, figure, leading
from monitor.report import PeriodReport, Report

FEW_LABELS = 50
USELESS_WIDTH = 0.5  # of an audit's interval, which then agrees with nearly anything
NO_ESTIMATE = {
    "too_few_rows": "too few rows",
    "stale": "no rows came",
    "error": "estimating failed",
}
NORMAL = {
    "usual": "usually {}",
    "baseline": "against a baseline of {}",
    "training": "against {} in training",
}
LET_THROUGH = "If you block those, let a small random part through, label it, and sample by_score."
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


def points(difference: float | None) -> str:
    """A difference of shares in percentage points.

    >>> [points(difference) for difference in (0.031, -0.0004, 0)]
    ['+3.1', '-0.04', '0']
    """
    if difference is None:
        return ""
    sign = "+" if difference > 0 else "-" if difference else ""
    return sign + percent(abs(difference)).strip("<>%")


def interval(lower: float | None, upper: float | None) -> str:
    return "" if lower is None or upper is None else f"{percent(lower)} to {percent(upper)}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """
    >>> [listed("abcde"[:count]) for count in (1, 4, 5)]
    ['a', 'a, b, c and d', 'a, b, c and 2 more']
    """
    *first, last = [*names[:most], f"{len(names) - most:,} more"] if names[most + 1 :] else names
    return f"{', '.join(first)} and {last}" if first else last


def called(name: str) -> str:
    """A sentence cannot well begin with a class such as 1."""
    return name if name[:1].isalpha() else f"class {name}"


def amount(report: Report, share: float, lower: float | None, upper: float | None) -> str:
    text = percent(share) + (f" of {report.weighted_by}" if report.weighted_by else "")
    return f"{text} ({known})" if (known := interval(lower, upper)) else text


def normal(own: Figure) -> str:
    return NORMAL[own.against].format(percent(own.normal))


def message(report: Report, clock: Clock | None = None, alert: str | None = None) -> list[str]:
    """Up to three lines, on that `alert` or else the worst."""
    top, todo = leading(report, alert), advice(report, alert)
    if entry := runbook_entry(report, alert):
        todo = f"{todo} See docs/runbook.md#{entry}"
    return [line for line in (verdict(report, clock, top), trust(report, top.name), todo) if line]


def verdict(report: Report, clock: Clock | None = None, top: Figure | None = None) -> str:
    """One class, one figure, what is normal, and one start."""
    top = top or leading(report)
    if top.share is None:
        return f"No estimate: {why_none(as_seen_by(report, top.name))}."
    share = amount(report, top.share, top.lower, top.upper)
    parts = [f"{called(top.name)} {'was' if top.end else 'is'} {share}", normal(top)]
    if top.start:
        parts.append((clock or Clock(report.time)).span(top.start, top.end))
    segments = as_seen_by(report, top.name).unusual_segments
    if top.firing and top.against == "usual" and segments:
        parts.append(f"mostly in {listed(segments)}")
    return f"{', '.join(parts)}.{_also_moved(report, top)}"


def _also_moved(report: Report, top: Figure) -> str:
    """Where shares sum to 1, a class that moves drags the others along, and that is no news."""
    if not (report.multi_label and top.firing):
        return ""
    alert = "unusual" if top.against == "usual" else "shift"
    others = (figure(report, name, alert) for name in report.classes if name != top.name)
    moved = sorted((own for own in others if own.firing), key=lambda own: -own.surprise)
    return f" Also moved: {listed([own.name for own in moved])}." if moved else ""


def why_none(report: Report) -> str:
    return (report.reason or NO_ESTIMATE.get(report.state, "none yet")).rstrip(".")


def trust(report: Report, name: str | None = None) -> str:
    """Whether to believe the figure of that class, or else of the leading one."""
    name = name or leading(report).name
    own = as_seen_by(report, name)
    if own.state != "ok":
        if figure(own, name).share is not None:
            return f"There is no newer estimate: {why_none(own)}."
        lost = percent(report.rejected_share or 0)
        return f"{lost} of the rows were rejected." if report.many_rejected else ""
    lines = [doubt(report, name) or _backing(own, name), _unreached(own)]
    if name not in (others := doubted(report)) and others:
        lines.append(f"Other classes are in doubt: {listed(others)}.")
    return " ".join(filter(None, lines))


def _unreached(report: Report) -> str:
    if not report.unreached_share:
        return ""
    lack = "get no labels" if report.audit_labels else "score unlike any in the reference"
    return f"{percent(report.unreached_share)} of the rows {lack}. {LET_THROUGH}"


def _backing(report: Report, name: str) -> str:
    if _backed(report, name):
        return f"{report.audit_labels:,} labels{_age(report)} back this figure."
    if report.misfit is None:
        return f"{_few(report)} back this figure, and only labels can show drift."
    if report.basis == "label_shift":
        return f"{_few(report)} back this figure, but nothing speaks against it."
    return f"{_few(report)} back this figure."


def _age(report: Report) -> str:
    """Of labels that are all on rows before the window."""
    end, start = report.audit_end, report.window_start
    days = (report.time - end).days if end and start and end < start else 0
    return f", on rows at least {days} day{'s' * (days > 1)} old," if days else ""


def doubted(report: Report) -> list[str]:
    """The classes whose true share may lie outside the interval."""
    if report.multi_label:
        return [name for name in report.classes if doubt(report, name)]
    return list(report.classes) if doubt(report) else []


def doubt(report: Report, name: str | None = None) -> str | None:
    """Why the truth may lie outside the interval, if it may."""
    name = name or leading(report).name
    report, disputed = as_seen_by(report, name), _disputed(report)
    if report.state != "ok":
        return None
    if report.many_rejected:  # They may all be of the class, or none of them.
        shown, lost = figure(report, name), report.rejected_share or 0
        widest = interval((shown.lower or 0) * (1 - lost), (shown.upper or 0) * (1 - lost) + lost)
        return f"{percent(lost)} of the rows were rejected, so it could be anywhere from {widest}."
    if all((each.lower, each.upper) == (0, 1) for each in report.classes.values()):
        return "The model's answers allow any mix, so this is only a guess."
    if report.em_converged is False:
        return "The estimate did not settle, so the truth may lie outside the interval."
    if report.basis != "labels" and (names := [n for n in disputed if n in report.classes]):
        worst = name if name in names else names[0]
        own, subject = report.classes[worst], "" if worst == name else f"{called(worst)} is "
        by_labels = amount(report, own.audited or 0, own.audited_lower, own.audited_upper)
        believe = "" if report.unreached_share else " Trust the labels."
        return f"The labels disagree with the model, and say {subject}{by_labels}.{believe}"
    if _backed(report, name) and not (_age(report) and report.basis == "scores"):
        # Labels come late, so a misfit may be newer than they are. A period's are its own.
        settled = isinstance(report, PeriodReport) and report.basis == "labels"
        changed = "More than the mix has changed, so the truth may lie outside the interval."
        return changed if report.misfit and not settled else None
    outside = f"{_few(report)} back this figure, so the truth may lie outside the interval."
    if report.misfit or report.basis == "scores":
        return f"More than the mix {'has' if report.misfit else 'seems to have'} changed. {outside}"
    return outside if report.basis == "labels" else None


def _disputed(report: Report) -> list[str]:
    """Where the labels differ from the model, the classes in which they do."""
    if not report.labels_differ:
        return []
    return [
        name
        for name, own in report.classes.items()
        if own.audit_estimate is not None
        if not (own.audited_lower or 0) <= own.audit_estimate <= (own.audited_upper or 0)
    ]


def _few(report: Report) -> str:
    return "Few labels" if report.audit_labels or report.basis == "labels" else "No labels"


def _backed(report: Report, name: str) -> bool:
    own = report.classes[name]
    if own.audited_lower is None or own.audited_upper is None:
        return False
    width = own.audited_upper - own.audited_lower
    return (report.audit_labels or 0) >= FEW_LABELS and width <= USELESS_WIDTH


def on_labels(report: Report) -> list[str]:
    """What more labels would give, and how the judge does. Neither is urgent."""
    lines = []
    if report.labels_to_halve and not report.unreached_share:
        wide = "the wide intervals" if report.multi_label else "this interval"
        labels = f"{report.labels_to_halve:,} label{'s' * (report.labels_to_halve > 1)}"
        when = "a day" if report.window_start else "in all"  # A file as a whole has no times.
        lines.append(f"About {labels} {when} would halve {wide}.")
    if report.multi_label and not as_seen_by(report, leading(report).name).unreached_share:
        worst = max(report.classes, key=lambda name: report.classes[name].unreached_share or 0)
        if text := _unreached(as_seen_by(report, worst)):
            lines.append(f"For {worst}, {text}")
    if report.judge_agreement is not None:
        lines.append(f"The judge agrees with {percent(report.judge_agreement)} of the true labels.")
    return [*lines, sentence(report.judge_reason)] if report.judge_reason else lines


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
        # As an alert clears, the window still holds its rows.
        nearing = strays(report) and not any(own.recent_end for own in report.classes.values())
        return "It is outside the usual, but not yet enough to alert." if nearing else ""
    cause = report.misfit_reason if alert == "misfit" else None
    if alert == "unusual" and not report.unusual_segments:
        cause = report.unusual_reason
    return f"{sentence(cause)} {ADVICE[_to_look_into(report, alert)]}".lstrip()


def runbook_entry(report: Report, alert: str | None = None) -> str | None:
    alert = _worst(report, alert)
    return alert and f"prevalence{_to_look_into(report, alert)}"


def _to_look_into(report: Report, alert: str) -> str:
    """A fault explains a move, so it is ruled out first."""
    return "misfit" if as_seen_by(report, leading(report, alert).name).misfit else alert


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
        if doubt(report, name) or report.unreached_share:  # The rest follows from the estimate.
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
