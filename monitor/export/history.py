"""What one model has reported so far, in bounded memory."""

import threading
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from monitor.export.trace import Points, Trace
from monitor.export.verdict import verdict
from monitor.report import Report

EVENTS = 100
# A class costs 21 bytes a point. A model with many classes keeps fewer points.
MOST_POINTS, FEWEST_POINTS, CLASS_POINTS = 600, 64, 30_000
# Segments share this many classes' worth of shares. The rest keep only their alerts.
SEGMENT_CLASSES, SEGMENT_POINTS, ALERT_POINTS = 80, 120, 32


class Event(NamedTuple):
    time: datetime
    segment: str
    title: str
    verdict: str


class Past(NamedTuple):
    classes: tuple[str, ...]  # empty for a segment that keeps only its alerts
    points: Points


class _Seen(NamedTuple):
    """What is compared from tick to tick."""

    estimating: bool
    shift: bool
    misfit: bool
    change_points: int


class History:
    """One thread may add while others read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._classes: set[str] = set()
        self._traces: dict[str, Trace] = {}
        self._seen: dict[str, _Seen] = {}
        self._events: deque[Event] = deque(maxlen=EVENTS)
        self._event_count = 0

    def add(self, reports: Sequence[Report]) -> None:
        """Record one tick: the whole model's report, then those of its segments."""
        with self._lock:
            if reports[0].classes.keys() != self._classes:
                self._classes, self._traces = set(reports[0].classes), {}
            for gone in self._seen.keys() - {report.segment for report in reports}:
                del self._seen[gone]
                self._traces.pop(gone, None)
            for report in reports:
                changed = self._note_events(report)
                if report.segment not in self._traces:
                    self._traces[report.segment] = self._new_trace(report)
                self._traces[report.segment].add(report, changed)

    def past(self, segment: str = "") -> Past:
        with self._lock:
            trace = self._traces.get(segment) or Trace((), 0)
            return Past(trace.classes, trace.points())

    def events(self) -> tuple[list[Event], int]:
        """The latest events, newest first, and how many there have been in all."""
        with self._lock:
            return list(reversed(self._events)), self._event_count

    def _new_trace(self, report: Report) -> Trace:
        classes = tuple(report.classes)
        if not report.segment:
            return Trace(
                classes, min(MOST_POINTS, max(FEWEST_POINTS, CLASS_POINTS // len(classes)))
            )
        taken = sum(len(trace.classes) for segment, trace in self._traces.items() if segment)
        if taken + len(classes) <= SEGMENT_CLASSES:
            return Trace(classes, SEGMENT_POINTS)
        return Trace((), ALERT_POINTS)

    def _note_events(self, report: Report) -> bool:
        """Log what differs from the last tick, and say whether that includes a change point."""
        now = _Seen(
            report.state == "ok", bool(report.shift), bool(report.misfit), report.change_points
        )
        # The first count may be a restored one, which is no news.
        before = self._seen.get(report.segment) or now._replace(shift=False, misfit=False)
        self._seen[report.segment] = now
        changed = now.change_points > before.change_points
        titles = []
        if now.shift != before.shift:
            titles.append("shift alert fired" if now.shift else "shift alert cleared")
        if now.misfit != before.misfit:
            titles.append("misfit alert fired" if now.misfit else "misfit alert cleared")
        # Hundreds of segments come and go, and change with the whole: only their alerts are news.
        if not report.segment:
            if changed:
                titles.append("change point")
            if now.estimating != before.estimating:
                titles.append("estimates began" if now.estimating else "estimates stopped")
        if titles:
            title = ", ".join(titles).capitalize()
            self._events.append(Event(report.time, report.segment, title, verdict(report)))
            self._event_count += 1
        return changed
