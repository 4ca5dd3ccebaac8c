"""What one model has reported over the last 13 months, in bounded memory."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from monitor import limits
from monitor.events import Event, firing
from monitor.export.trace import Points, SavedTrace, Trace
from monitor.export.verdict import NO_ESTIMATE, amount, called, normal, sentence, why_none
from monitor.figure import figure, leading
from monitor.report import Report

EVENTS, FILE_EVENTS = 1000, 100_000
# A class costs about 30 bytes a point. A model with many classes keeps fewer points.
MOST_POINTS, FEWEST_POINTS, CLASS_POINTS = 600, 48, 30_000
SEGMENT_SHARE = 5  # a segment keeps a fifth as many
SHORTEST_GAP = timedelta(minutes=1)  # a quick restart is no outage


class Entry(msgspec.Struct, omit_defaults=True):
    """An alert or an outage, from its start to its end."""

    segment: str
    subject: str  # the alert, or "outage"
    start: datetime
    end: datetime | None = None
    text: str = ""  # the class at its peak, or the cause
    move: tuple[str, str] | None = None  # that class, and "up" or "down"
    peak: float = -1.0  # its surprise then


class _Saved(NamedTuple):
    total: int
    # State format 2 kept each turn by itself: time, segment, title, sentence, and two more.
    entries: list[Entry | tuple[datetime, str, str, str, bool, int | None]]
    latest: datetime | None = None


class Past(NamedTuple):
    classes: tuple[str, ...]
    points: Points


class Timeline:
    """One thread may add while others read."""

    def __init__(
        self, charts: bytes | None = None, events: bytes | None = None, *, endless: bool = False
    ) -> None:
        """`charts` and `events` are what `dump` gave before a restart.

        An `endless` timeline keeps a whole file's, however long ago.
        """
        self._days = math.inf if endless else limits.HISTORY_DAYS
        self._lock = threading.Lock()
        self._traces: dict[str, Trace] = {}
        self._entries: deque[Entry] = deque(maxlen=FILE_EVENTS if endless else EVENTS)
        self._entry_count = 0
        self._latest: datetime | None = None  # the time of the last tick
        self._resumed = bool(events)
        if charts:
            saved = msgspec.msgpack.decode(charts, type=dict[str, SavedTrace])
            self._traces = {segment: Trace.resumed(trace) for segment, trace in saved.items()}
        if events:
            self._entry_count, entries, self._latest = msgspec.msgpack.decode(events, type=_Saved)
            self._entries.extend(
                e if isinstance(e, Entry) else Entry(e[1], "", e[0], e[0], f"{e[2]}. {e[3]}")
                for e in entries
            )
        self._open = {(each.segment, each.subject): each for each in self._entries if not each.end}

    def add(
        self,
        reports: Sequence[Report],
        events: Sequence[Event] = (),
        *,
        after_gap: bool = False,
        ticks: int = 1,
    ) -> None:
        """Record a tick that stands for `ticks`: the whole's report, then its segments'."""
        changed = any(event.subject == "change_point" for event in events)
        with self._lock:
            for gone in self._traces.keys() - {report.segment for report in reports}:
                del self._traces[gone]
            for report in reports:
                trace = self._traces.get(report.segment)
                if trace is None or report.classes.keys() != trace.class_set:
                    trace = self._traces[report.segment] = _new_trace(report, self._days)
                trace.add(report, changed and not report.segment, after_gap, ticks)
            self._note_outage(reports[0], after_gap)
            self._note_alerts(reports)

    def _note_outage(self, whole: Report, after_gap: bool) -> None:
        before, self._latest = self._latest, whole.time
        gap, self._resumed = after_gap or self._resumed, False
        if whole.state != "ok" and whole.last_estimate:
            since = whole.last_score if whole.state == "stale" else whole.last_estimate
            cause = why_none(whole) if whole.state == "error" else NO_ESTIMATE[whole.state]
            entry = self._entry("", "outage", since or whole.time)
            entry.text = entry.text or sentence(cause)
            return
        if before and gap and whole.time - before > SHORTEST_GAP:
            entry = self._entry("", "outage", before)
            entry.text = entry.text or "No estimates were made."
        self._close(("", "outage"), whole.time)

    def _note_alerts(self, reports: Sequence[Report]) -> None:
        over = {key for key in self._open if key[1] != "outage"}
        for report in reports:
            for alert, since in firing(report).items():
                over.discard((report.segment, alert))
                self._note_alert(report, alert, since or report.time)
        for key in over:
            self._close(key, reports[0].time)

    def _note_alert(self, report: Report, alert: str, since: datetime) -> None:
        if alert == "misfit":
            self._entry(report.segment, alert, since).text = sentence(report.misfit_reason)
            return
        top = leading(report, alert)
        if top.share is None:
            return
        # An alert that passes to another class, or turns round, is another incident.
        if (entry := self._open.get((report.segment, alert))) and entry.move:
            name, way = entry.move
            own = figure(report, name, alert) if name in report.classes else None
            if not (own and own.firing and own.way == way):
                self._close((report.segment, alert), report.time)
        entry = self._entry(report.segment, alert, top.start or since)
        if top.surprise > entry.peak:
            entry.move, entry.peak = (top.name, top.way), top.surprise
            verb = "peaked at" if top.way == "up" else "fell to"
            peak = amount(report, top.share, None, None)
            entry.text = f"{called(top.name)} {verb} {peak}, {normal(top)}."

    def _entry(self, segment: str, subject: str, start: datetime) -> Entry:
        """The one that is open, or else a new one."""
        if (segment, subject) not in self._open:
            self._entries.append(Entry(segment, subject, start))
            self._open[segment, subject] = self._entries[-1]
            self._entry_count += 1
        return self._open[segment, subject]

    def _close(self, key: tuple[str, str], time: datetime) -> None:
        if entry := self._open.pop(key, None):
            entry.end = time

    def past(self, segment: str = "") -> Past:
        with self._lock:
            trace = self._traces.get(segment) or Trace((), 0)
            return Past(trace.classes, trace.points())

    def is_timed(self) -> bool:
        """False for a file that was estimated as a whole."""
        return len(self.past().points) > 1

    def events(self) -> tuple[list[Entry], int]:
        """The latest alerts and outages, newest first, and how many there have been in all."""
        with self._lock:
            return list(reversed(self._entries)), self._entry_count

    def dump(self) -> tuple[bytes, bytes]:
        with self._lock:
            charts = {segment: trace.saved() for segment, trace in self._traces.items()}
            events = msgspec.msgpack.encode((self._entry_count, list(self._entries), self._latest))
        return msgspec.msgpack.encode(charts), events


def _new_trace(report: Report, days: float) -> Trace:
    points = min(MOST_POINTS, CLASS_POINTS // len(report.classes))
    points //= SEGMENT_SHARE if report.segment else 1
    return Trace(tuple(report.classes), max(points, FEWEST_POINTS), days)
