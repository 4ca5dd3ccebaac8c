"""What happened between two ticks. The log, the page, `replay` and `notify` all tell of this."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Literal, NamedTuple

from monitor.report import ClassReport, Report

Alert = Literal["unusual", "shift", "misfit"]
Subject = Literal[Alert, "change_point", "estimate"]
Turn = Literal["began", "renewed", "changed", "ended"]

NAMED = 3  # classes, in a title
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
    ("misfit", "ended"): "misfit alert cleared",
    ("change_point", "began"): "change point",
    ("estimate", "began"): "estimates began",
    ("estimate", "ended"): "estimates stopped",
}


class Event(NamedTuple):
    subject: Subject
    turn: Turn
    report: Report  # of the tick that found it
    # The classes whose own alert began, each with "up" or "down", and those whose ended: "back".
    moves: tuple[tuple[str, str], ...] = ()
    handed_over: bool = False  # the alert only came from another replica, or went to one

    @property
    def title(self) -> str:
        parts = []
        for way in ("up", "down", "back"):
            if names := [f'"{name}"' for name, its_way in self.moves if its_way == way]:
                named = " and ".join(names) if len(names) <= NAMED else f"{len(names)} classes"
                parts.append(f"{named} {way}")
        return _TITLES[self.subject, self.turn] + (f" ({', '.join(parts)})" if parts else "")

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
    def pages(self) -> bool:
        return self.critical and self.turn in ("began", "renewed")


def changes(before: Sequence[Report], after: Sequence[Report]) -> list[Event]:
    """Each holds the reports of one tick. `before` may be empty."""
    known = {report.segment: report for report in before}
    return [event for new in after for event in _changes(known.get(new.segment), new)]


def by_segment(events: Sequence[Event]) -> Iterator[tuple[str, Report]]:
    """One title for all of each report's events."""
    for _, together in groupby(events, key=lambda event: event.report.segment):
        own = list(together)
        title = ", ".join(event.title for event in own)
        yield title[0].upper() + title[1:], own[0].report


def _changes(old: Report | None, new: Report) -> Iterator[Event]:
    were, are = firing(old) if old else {}, firing(new)
    for alert in were | are:
        moves = _moves(alert, old, new)
        if alert not in are:
            yield Event(alert, "ended", new, moves)
        elif alert not in were:
            yield Event(alert, "began", new, moves)
        elif are[alert] != were[alert]:
            yield Event(alert, "renewed", new, moves)
        elif moves:
            yield Event(alert, "changed", new, moves)
    # Hundreds of segments come and go, and change with the whole: only their alerts are news.
    if not new.segment:
        if new.state != (old.state if old else "too_few_rows"):
            yield Event("estimate", "began" if new.state == "ok" else "ended", new)
        if new.change_points > (old.change_points if old else 0):
            yield Event("change_point", "began", new)


def _moves(alert: Alert, old: Report | None, new: Report) -> tuple[tuple[str, str], ...]:
    if alert == "misfit":
        return ()

    def onset(share: ClassReport | None) -> object:
        """False while the class's alert is off, and new when it begins anew."""
        if share is None or alert == "unusual":
            return bool(share and share.unusual)
        return bool(share.shift) and (share.shift_since or True)

    moves = []
    for name, share in new.classes.items():
        before, now = onset(old.classes.get(name) if old else None), onset(share)
        if now and now != before:
            normal = share.usual if alert == "unusual" else share.baseline
            moves.append((name, "up" if (share.latest or 0) > (normal or 0) else "down"))
        elif before and not now:
            moves.append((name, "back"))
    return tuple(moves)


def firing(report: Report) -> dict[Alert, datetime | None]:
    """The alerts that are on, and since when."""
    alerts: tuple[tuple[Alert, bool | None, datetime | None], ...] = (
        ("unusual", report.unusual, report.unusual_since),
        ("shift", report.shift, report.shift_since),
        ("misfit", report.misfit, report.misfit_since),
    )
    return {alert: since for alert, on, since in alerts if on}
