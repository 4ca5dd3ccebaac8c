"""A report in one sentence: what moved, by how much, since when, and whether to believe it."""

import math
from datetime import UTC, datetime

from monitor.report import Basis, ClassReport, Report

SMALLEST = 1e-6
USELESS_WIDTH = 0.5  # of an audit's interval, which then agrees with nearly anything
MANY_REJECTED = 0.01  # of the rows, as in the rule PrevalenceRowsRejected
NO_ESTIMATE = {
    "too_few_rows": "too few rows",
    "stale": "the scores have stopped",
    "error": "estimating failed",
}
BASES: dict[Basis, str] = {
    "label_shift": "The estimate rests on EMQ: the scores look as if only the mix has changed.",
    "scores": "The estimate leans on the mean score, and its interval is wider, as more than the "
    "class mix has changed. Labels would narrow it.",
    "labels": "The estimate rests on the scores, corrected by the labels so far.",
}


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


def clock(time: datetime, now: datetime | None = None) -> str:
    """A time in UTC, with its date unless that is the date of `now`."""
    time = time.astimezone(UTC)
    today = now is not None and time.date() == now.astimezone(UTC).date()
    return time.strftime("%H:%M:%S UTC" if today else "%Y-%m-%d %H:%M UTC")


def verdict(report: Report) -> str:
    clauses = _estimate(report) if report.state == "ok" else _no_estimate(report)
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def many_rejected(report: Report) -> bool:
    return (report.rejected_share or 0) >= MANY_REJECTED


def grounds(report: Report) -> list[str]:
    """Sentences on what the estimate rests on, and on what cannot alert yet."""
    sentences = [BASES[report.basis]] if report.basis else []
    if sentences and all((each.lower, each.upper) == (0, 1) for each in report.classes.values()):
        sentences = ["The scores allow any mix, so the estimate is only a guess."]
    if report.unusual is None and report.unusual_reason:
        sentences.append(f"There is no unusual alert yet: {report.unusual_reason}.")
    return sentences


def at_threshold(report: Report) -> str | None:
    """What the current mix does to the user's decision."""
    for name, share in report.classes.items():
        if share.threshold is None or share.predicted is None:
            continue
        taken = f'{percent(share.predicted)} is taken for "{name}"'
        text = f"At the threshold of {share.threshold:g}, {taken}"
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


def agreement(report: Report) -> str | None:
    """Whether the audit bears out what the scores alone said of the same rows."""
    compared = {
        name: (share.audit_estimate, share.audited_lower, share.audited_upper)
        for name, share in report.classes.items()
        if share.audit_estimate is not None
        and share.audited_lower is not None
        and share.audited_upper is not None
    }
    if not compared:
        return None
    if len(report.classes) == 2:
        name = leading_classes(report)[0]
    else:
        name = max(compared, key=lambda n: _outside(*compared[n]))
    said, lower, upper = compared[name]
    labels = _likely(report.classes[name].audited or 0, lower, upper)
    figures = f'they put "{name}" at {labels}, where the scores alone said {percent(said)}'
    if lower <= said <= upper and upper - lower > USELESS_WIDTH:
        return f"The labels are too few, or miss too many scores, to tell: {figures}."
    if lower <= said <= upper:
        return f"The labels agree with the scores, as far as so many can tell: {figures}."
    return f"The labels and the scores differ: {figures}. Trust the labels."


def _outside(value: float, lower: float, upper: float) -> float:
    """Above 1 where the value is outside the interval."""
    return abs(2 * value - lower - upper) / max(upper - lower, SMALLEST)


def leading_classes(report: Report) -> list[str]:
    """The one or two classes worth naming. When one class moves, it drags the others along."""
    unusual = [name for name, share in report.classes.items() if share.unusual]
    shifted = [name for name, share in report.classes.items() if share.shift]
    return _leading(report, unusual or shifted)


def baseline_of(share: ClassReport) -> float:
    return share.training_prior if share.baseline is None else share.baseline


def surprise(share: ClassReport) -> float:
    """Divergence from the normal share, so that 0.1% to 2% outranks 50% to 48%."""
    if share.latest is None:
        return 0.0
    normal = share.usual if share.unusual and share.usual is not None else baseline_of(share)
    now, then = (min(max(value, SMALLEST), 1 - SMALLEST) for value in (share.latest, normal))
    return now * math.log(now / then) + (1 - now) * math.log((1 - now) / (1 - then))


def _leading(report: Report, firing: list[str]) -> list[str]:
    classes = report.classes
    names = firing or list(classes)
    if len(classes) == 2:
        # The second is usually the positive class, unless the first is clearly the rarer.
        return [names[0] if baseline_of(classes[names[0]]) < 0.4 else names[-1]]
    # A move that is over comes after those that go on.
    moves = {name: (not classes[name].recent_end, surprise(classes[name])) for name in names}
    first, *others = sorted(names, key=moves.__getitem__, reverse=True)
    if firing and others and moves[others[0]][1] >= moves[first][1] / 3:
        return [first, others[0]]
    return [first]


def _estimate(report: Report) -> list[str]:
    names = leading_classes(report)
    if report.unusual:
        moves = ", and ".join(_unusual_move(report, name) for name in names)
        clauses = [f"unusual{_since(report, report.unusual_since)}: {moves}"]
        clauses += filter(None, [report.unusual_reason])
        if report.shift:
            clauses.append(f"the shift alert{_since(report, report.shift_since, 'from')} is on too")
    elif report.shift:
        since = report.classes[names[0]].shift_since or report.shift_since
        moves = ", and ".join(_shift_move(report, name) for name in names)
        clauses = [f"shift{_since(report, since)}: {moves}"]
    else:
        clauses = [_standing(report, names[0])]
        changed, start = report.last_change, report.window_start
        if changed and start and changed >= start:
            clauses.append(f"the scores changed at {clock(changed, report.time)}")
    if report.misfit:
        clauses.insert(0, f"the estimate is in doubt: {_misfit_reason(report)}")
    if many_rejected(report):
        clauses = [_rejected(report, names[0]), f"among the rest, {clauses[0]}", *clauses[1:]]
    if report.em_converged is False:
        clauses.append("EM did not converge, so the figures are rough")
    return clauses


def _rejected(report: Report, name: str) -> str:
    """The rejected rows may all be of the class, or none of them."""
    lost, share = report.rejected_share or 0, report.classes[name]
    lower, upper = (share.lower or 0) * (1 - lost), (share.upper or 0) * (1 - lost) + lost
    return (
        f'{percent(lost)} of the rows were rejected, so "{name}" could be anywhere from '
        f"{interval(lower, upper)}"
    )


def _unusual_move(report: Report, name: str) -> str:
    share = report.classes[name]
    move = _move(report, name, baseline_of(share) if share.usual is None else share.usual)
    band = interval(share.usual_lower, share.usual_upper)
    return f"{move}, where {band} is usual{_over(share)}" if band else move


def _shift_move(report: Report, name: str) -> str:
    share = report.classes[name]
    move = _move(report, name, baseline_of(share))
    return f"{move}, against a baseline of {percent(baseline_of(share))}{_over(share)}"


def _move(report: Report, name: str, normal: float) -> str:
    share = report.classes[name]
    assert share.prevalence is not None
    latest = share.prevalence if share.recent is None else share.recent
    rise, start, end = latest > normal, share.recent_start, share.recent_end
    # The stretch gets a mention only when the whole window tells another story.
    as_window = not end and abs(latest - share.prevalence) <= abs(latest - normal) / 5
    verb = ("rose" if rise else "fell") if end else f"has {'risen' if rise else 'fallen'}"
    lower, upper = (
        (share.lower, share.upper) if as_window else (share.recent_lower, share.recent_upper)
    )
    if lower is not None and upper is not None and lower <= normal <= upper:
        verb = f"may have {'risen' if rise else 'fallen'}"  # The scores moved, but that is all.
    if as_window:
        return f'"{name}" {verb} to {_level(share)}'
    stretch = "in the newest rows"
    if start:
        stretch = f"in the rows since {clock(start, report.time)}"
    if start and end:
        stretch = f"in the rows from {clock(start, report.time)} to {clock(end, report.time)}"
    recent = _likely(latest, share.recent_lower, share.recent_upper)
    return f'"{name}" {verb} to {recent} {stretch}, and is at {_level(share)} over the window'


def _over(share: ClassReport) -> str:
    return ", but that is over: the newest rows are back to normal" if share.recent_end else ""


def _standing(report: Report, name: str) -> str:
    share = report.classes[name]
    subject = f'"{name}"' if len(report.classes) == 2 else f'the class that differs most, "{name}",'
    standing = f"{subject} is at {_level(share)}"
    if report.unusual is not None and (band := interval(share.usual_lower, share.usual_upper)):
        outside = (
            not (share.usual_lower or 0) <= (share.prevalence or 0) <= (share.usual_upper or 1)
        )
        calm = "nothing unusual enough to alert" if outside else "nothing unusual"
        return f"{report.reason or calm}: {standing}, where {band} is usual"
    opening = "no baseline, so no shift alert" if share.baseline is None else "no shift alert"
    measure = "training prior" if share.baseline is None else "baseline"
    return (
        f"{report.reason or opening}: {standing} "
        f"against a {measure} of {percent(baseline_of(share))}"
    )


def _level(share: ClassReport) -> str:
    assert share.prevalence is not None
    return _likely(share.prevalence, share.lower, share.upper)


def _likely(share: float, lower: float | None, upper: float | None) -> str:
    known = interval(lower, upper)
    return f"{percent(share)} (likely {known})" if known else percent(share)


def _no_estimate(report: Report) -> list[str]:
    clauses = [f"no estimate: {(report.reason or NO_ESTIMATE[report.state]).rstrip('.')}"]
    if many_rejected(report):
        clauses.append(f"{percent(report.rejected_share or 0)} of the rows were rejected")
    for alert, since, firing in (
        ("unusual", report.unusual_since, [n for n, c in report.classes.items() if c.unusual]),
        ("shift", report.shift_since, [n for n, c in report.classes.items() if c.shift]),
    ):
        if firing:
            names = _leading(report, firing) if len(report.classes) == 2 else firing
            subject = (
                " and ".join(f'"{n}"' for n in names)
                if len(names) <= 2
                else f"{len(names)} classes"
            )
            clauses.append(
                f"the {alert} alert on {subject}{_since(report, since, 'from')} is still on"
            )
    if report.misfit:
        clauses.append(f"the last estimate was in doubt: {_misfit_reason(report)}")
    return clauses


def _since(report: Report, time: datetime | None, word: str = "since") -> str:
    # A file that is estimated as a whole has no times: its alert is as old as the report.
    untimed = report.state == "ok" and report.window_start is None
    return "" if untimed or time is None else f" {word} {clock(time, report.time)}"


def _misfit_reason(report: Report) -> str:
    return (report.misfit_reason or "something other than the class mix has changed").rstrip(".")
