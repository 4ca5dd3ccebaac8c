"""A report in one sentence: what moved, by how much, since when, and whether to believe it."""

import math
from datetime import UTC, datetime

from monitor.report import ClassReport, Report

SMALLEST = 1e-6
NO_ESTIMATE = {
    "too_few_rows": "too few rows",
    "stale": "the scores have stopped",
    "error": "estimating failed",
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


def clock(time: datetime, now: datetime) -> str:
    """A time in UTC, with its date unless that is the date of `now`."""
    time = time.astimezone(UTC)
    today = time.date() == now.astimezone(UTC).date()
    return time.strftime("%H:%M:%S UTC" if today else "%Y-%m-%d %H:%M UTC")


def verdict(report: Report) -> str:
    clauses = _estimate(report) if report.state == "ok" else _no_estimate(report)
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def leading_classes(report: Report) -> list[str]:
    """The one or two classes worth naming. When one class moves, it drags the others along."""
    classes = report.classes
    names = [name for name, share in classes.items() if share.shift] or list(classes)
    if len(classes) == 2:
        # The second is usually the positive class, unless the first is clearly the rarer.
        return [names[0] if usual(classes[names[0]]) < 0.4 else names[-1]]
    moves = {name: _surprise(classes[name]) for name in names}
    first, *others = sorted(names, key=moves.__getitem__, reverse=True)
    if report.shift and others and moves[others[0]] >= moves[first] / 3:
        return [first, others[0]]
    return [first]


def usual(share: ClassReport) -> float:
    return share.training_prior if share.baseline is None else share.baseline


def _surprise(share: ClassReport) -> float:
    """Divergence from the usual share, so that 0.1% to 2% outranks 50% to 48%."""
    latest = share.prevalence if share.recent is None else share.recent
    if latest is None:
        return 0.0
    now, then = (min(max(value, SMALLEST), 1 - SMALLEST) for value in (latest, usual(share)))
    return now * math.log(now / then) + (1 - now) * math.log((1 - now) / (1 - then))


def _estimate(report: Report) -> list[str]:
    names = leading_classes(report)
    clauses = []
    if report.misfit:
        clauses.append(f"do not trust this estimate: {_misfit_reason(report)}")
    if report.shift:
        moves = ", and ".join(_move(report, name) for name in names)
        opening = "it shows a shift" if report.misfit else "shift"
        clauses.append(f"{opening}{_since(report)}: {moves}")
    else:
        clauses.append(_standing(report, names[0]))
        changed, start = report.last_change, report.window_start
        if changed and start and changed >= start:
            clauses.append(f"the scores changed at {clock(changed, report.time)}")
    if report.em_converged is False:
        clauses.append("EM did not converge, so the figures are rough")
    return clauses


def _move(report: Report, name: str) -> str:
    share = report.classes[name]
    assert share.prevalence is not None
    latest = share.prevalence if share.recent is None else share.recent
    direction = "risen" if latest > usual(share) else "fallen"
    level = _level(report, share)
    # The newest rows get a mention only when the whole window tells another story.
    if abs(latest - share.prevalence) > abs(latest - usual(share)) / 5:
        whole = percent(share.prevalence)
        level = f"about {percent(latest)} in the newest rows ({whole} over the whole window)"
    return f'"{name}" has {direction} to {level} from a baseline of {percent(usual(share))}'


def _standing(report: Report, name: str) -> str:
    share = report.classes[name]
    opening = "no baseline, so no shift alert" if share.baseline is None else "no shift alert"
    opening = report.reason or opening
    measure = "training prior" if share.baseline is None else "baseline"
    subject = f'"{name}"' if len(report.classes) == 2 else f'the class that differs most, "{name}",'
    return (
        f"{opening}: {subject} is at {_level(report, share)} "
        f"against a {measure} of {percent(usual(share))}"
    )


def _level(report: Report, share: ClassReport) -> str:
    assert share.prevalence is not None
    if report.misfit or share.lower is None or share.upper is None:
        return percent(share.prevalence)
    return f"{percent(share.prevalence)} (likely {percent(share.lower)} to {percent(share.upper)})"


def _no_estimate(report: Report) -> list[str]:
    clauses = [f"no estimate: {(report.reason or NO_ESTIMATE[report.state]).rstrip('.')}"]
    if report.shift:
        firing = [f'"{name}"' for name, share in report.classes.items() if share.shift]
        if len(report.classes) == 2:
            firing = [f'"{name}"' for name in leading_classes(report)]
        subject = " and ".join(firing) if 0 < len(firing) <= 2 else f"{len(firing)} classes"
        clauses.append(f"the shift alert on {subject}{_since(report, 'from')} is still on")
    if report.misfit:
        clauses.append(f"the last estimate was not to be trusted: {_misfit_reason(report)}")
    return clauses


def _since(report: Report, word: str = "since") -> str:
    # A file that is estimated as a whole has no times: its alert is as old as the report.
    untimed = report.state == "ok" and report.window_start is None
    if untimed or report.shift_since is None:
        return ""
    return f" {word} {clock(report.shift_since, report.time)}"


def _misfit_reason(report: Report) -> str:
    return (report.misfit_reason or "something other than the class mix has changed").rstrip(".")


def alert_text(report: Report, subject: str) -> str:
    return verdict(report)
