"""What happened between two ticks. The log, the page, `replay` and `notify` all tell of this."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Literal, NamedTuple

import msgspec

from monitor.figure import leading
from monitor.report import Report

Alert = Literal["unusual", "shift", "misfit"]
Subject = Literal[Alert, "change_point", "estimate"]
Turn = Literal["began", "renewed", "changed", "ended"]

_TITLES: dict[tuple[Subject, Turn], str] = {
    ("unusual", "began"): "unusual alert fired",
    ("unusual", "renewed"): "unusual alert fired anew",
    ("unusual", "changed"): "unusual alert goes on",
    ("unusual", "ended"): "unusual alert cleared",
    ("shift", "began"): "shift alert fired",
    ("shift", "renewed"): "shift alert fired anew",
    ("shift", "changed"): "shift alert goes on",
    ("shift", "ended"): "shift alert cleared",
    ("misfit", "began"): "misfit alert fired",
    ("misfit", "renewed"): "misfit grew much worse",
    ("misfit", "changed"): "misfit alert goes on",
    ("misfit", "ended"): "misfit alert cleared",
    ("change_point", "began"): "change point",
    ("estimate", "began"): "estimates began",
    ("estimate", "ended"): "estimates stopped",
}


class Event(NamedTuple):
    subject: Subject
    turn: Turn
    report: Report  # of the tick that found it
    handed_over: bool = False  # the alert only came from another replica, or went to one
    alone: bool = False  # there it had a notice of its own, which needs its own end

    @property
    def title(self) -> str:
        title = _TITLES[self.subject, self.turn]
        if self.subject not in ("unusual", "shift") or self.turn == "ended":
            return title
        moved = leading(self.report, self.subject)
        return f"{title} ({moved.name} {moved.way})" if moved.way else title

    @property
    def since(self) -> datetime | None:
        """When the alert began, or last fired anew."""
        return next(
            (at for alert, at in firing(self.report).items() if alert == self.subject), None
        )

    @property
    def is_alert(self) -> bool:
        return self.subject not in ("change_point", "estimate")

    @property
    def critical(self) -> bool:
        """A shift is critical only until the usual is learnt, as till then nothing else pages."""
        return self.subject == "unusual" or (
            self.subject == "shift" and self.report.unusual is None
        )

    @property
    def fires(self) -> bool:
        return self.is_alert and self.turn in ("began", "renewed")

    @property
    def pages(self) -> bool:
        return self.critical and self.fires


def in_turn(before: Sequence[Report], turns: Sequence[Report]) -> Iterator[list[Report]]:
    """Every segment's latest report, at each time at which an alert turned."""
    latest = {report.segment: report for report in before}
    for _, together in groupby(turns, key=lambda report: report.time):
        latest |= {report.segment: report for report in together}
        yield list(latest.values())


def changes(before: Sequence[Report], after: Sequence[Report]) -> list[Event]:
    """Each holds the reports of one tick. `before` may be empty."""
    known = {report.segment: report for report in before}
    events = [event for new in after for event in _changes(known.pop(new.segment, None), new)]
    # A segment that is no longer tracked takes its alerts with it.
    for gone in known.values() if after else ():
        last = msgspec.structs.replace(gone, time=after[0].time)
        events += [Event(alert, "ended", last) for alert in firing(gone)]
    return events


def _changes(old: Report | None, new: Report) -> Iterator[Event]:
    if old is new:
        return
    were, are = firing(old) if old else {}, firing(new)
    for alert in were | are:
        if alert not in are:
            yield Event(alert, "ended", new)
        elif old is None or alert not in were:
            yield Event(alert, "began", new)
        elif are[alert] != were[alert]:
            yield Event(alert, "renewed", new)
        elif _classes(old, alert) != _classes(new, alert) or is_silent(old) != is_silent(new):
            yield Event(alert, "changed", new)
    # Hundreds of segments come and go, and change with the whole: only their alerts are news.
    if not new.segment:
        if new.state != (old.state if old else "too_few_rows"):
            yield Event("estimate", "began" if new.state == "ok" else "ended", new)
        if new.change_points > (old.change_points if old else 0):
            yield Event("change_point", "began", new)


def _classes(report: Report, alert: Alert) -> set[str]:
    return {name for name, share in report.classes.items() if getattr(share, alert, False)}


def is_silent(report: Report) -> bool:
    """A segment whose scores have stopped. Its alerts cannot clear."""
    return bool(report.segment) and report.state == "stale"


def firing(report: Report) -> dict[Alert, datetime | None]:
    """The alerts that are on, and since when."""
    alerts: tuple[tuple[Alert, bool | None, datetime | None], ...] = (
        ("unusual", report.unusual, report.unusual_since),
        ("shift", report.shift, report.shift_since),
        ("misfit", report.misfit, report.misfit_since),
    )
    return {alert: since for alert, on, since in alerts if on}
