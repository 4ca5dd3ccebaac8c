"""What one model has reported over the last 13 months, in bounded memory."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from monitor import limits
from monitor.events import Event, by_segment
from monitor.export.trace import Points, SavedTrace, Trace
from monitor.export.verdict import verdict
from monitor.report import Report

EVENTS, FILE_EVENTS = 1000, 100_000
# A class costs about 30 bytes a point. A model with many classes keeps fewer points.
MOST_POINTS, FEWEST_POINTS, CLASS_POINTS = 600, 48, 30_000
SEGMENT_SHARE = 5  # a segment keeps a fifth as many


class Entry(NamedTuple):
    """One segment's events at one tick."""

    time: datetime
    segment: str
    title: str
    verdict: str
    alert: bool = False  # whether it tells of an alert
    row: int | None = None  # how many rows had come, where the clock is made up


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
        if charts:
            saved = msgspec.msgpack.decode(charts, type=dict[str, SavedTrace])
            self._traces = {segment: Trace.resumed(trace) for segment, trace in saved.items()}
        if events:
            self._entry_count, entries = msgspec.msgpack.decode(
                events, type=tuple[int, list[Entry]]
            )
            self._entries.extend(entries)

    def add(
        self,
        reports: Sequence[Report],
        events: Sequence[Event] = (),
        *,
        after_gap: bool = False,
        row: int | None = None,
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
            alerted = {event.report.segment for event in events if event.is_alert}
            for title, report in by_segment(events):
                alert = report.segment in alerted
                entry = Entry(report.time, report.segment, title, verdict(report), alert, row)
                self._entries.append(entry)
                self._entry_count += 1

    def past(self, segment: str = "") -> Past:
        with self._lock:
            trace = self._traces.get(segment) or Trace((), 0)
            return Past(trace.classes, trace.points())

    def is_timed(self) -> bool:
        """False for a file that was estimated as a whole."""
        return len(self.past().points) > 1

    def events(self) -> tuple[list[Entry], int]:
        """The latest events, newest first, and how many there have been in all."""
        with self._lock:
            return list(reversed(self._entries)), self._entry_count

    def dump(self) -> tuple[bytes, bytes]:
        with self._lock:
            charts = {segment: trace.saved() for segment, trace in self._traces.items()}
            events = (self._entry_count, list(self._entries))
        return msgspec.msgpack.encode(charts), msgspec.msgpack.encode(events)


def _new_trace(report: Report, days: float) -> Trace:
    points = min(MOST_POINTS, CLASS_POINTS // len(report.classes))
    points //= SEGMENT_SHARE if report.segment else 1
    return Trace(tuple(report.classes), max(points, FEWEST_POINTS), days)
