"""One model's alerts and outages, each from its start to its end, and the way to its charts."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.events import firing
from monitor.export.verdict import NO_ESTIMATE, amount, called, normal, sentence, why_none
from monitor.figure import Figure, figure, leading
from monitor.past import Past
from monitor.report import Report

EVENTS, FILE_EVENTS = 1000, 100_000  # resource caps
SHORTEST_GAP = timedelta(minutes=1)  # a quick restart is no outage
NORMALS_SECONDS = 600  # a cap on the work of ranking hundreds of segments

Key = tuple[str, str, str]
OUTAGE: Key = ("", "outage", "")


class Entry(msgspec.Struct, omit_defaults=True):
    segment: str
    subject: str  # the alert, or "outage"
    start: datetime
    end: datetime | None = None
    text: str = ""  # the class at its peak, or the cause
    move: tuple[str, str] | None = None  # that class, and "up" or "down"
    peak: float = -1.0  # its surprise then
    own_class: str = ""  # Each class of a multi-label model has entries of its own.

    @property
    def key(self) -> Key:
        return self.segment, self.subject, self.own_class


class Events(msgspec.Struct):
    """As they are stored."""

    total: int = 0
    entries: list[Entry] = []
    latest: datetime | None = None  # the time of the last tick


class Timeline:
    """One thread may add while others read."""

    def __init__(
        self,
        past: Callable[[str], Past] = lambda _: Past.empty(()),
        events: Events | None = None,
        *,
        endless: bool = False,
    ) -> None:
        """`past` gives a segment's. An `endless` timeline keeps all of a file's events."""
        self._past, self._lock, self._resumed = past, threading.Lock(), bool(events)
        events = events or Events()
        self._entries = deque(events.entries, FILE_EVENTS if endless else EVENTS)
        self._total, self._latest = events.total, events.latest
        self._open = {each.key: each for each in self._entries if not each.end}
        self._peaks: list[tuple[Entry, Report, Figure]] | None = [] if endless else None
        self._normals: dict[str, tuple[float, tuple[str, ...], list[Floats]]] = {}

    def past(self, segment: str = "") -> Past:
        """Its line also breaks where no rows came during an outage, however short that was."""
        past = self._past(segment)
        starts, ends, gaps = (past.points[name] for name in ("start", "end", "gap"))
        middles = [
            (entry.start.timestamp() + entry.end.timestamp()) / 2
            for entry in self.events()[0]
            if entry.subject == "outage" and entry.end
        ]
        later = ends.searchsorted(middles)
        inside = (later > 0) & (later < len(ends))
        later = later[inside][starts[later[inside]] > np.array(middles)[inside]]
        return past.with_gaps(np.unique(later[~gaps[later - 1] & ~gaps[later]]) - 1)

    def normals(self, report: Report) -> list[Floats]:
        """Where its intervals used to be. A move that lasts becomes the median, so the earliest
        counts too."""
        until, classes, found = self._normals.get(report.segment, (0, (), []))
        if time.monotonic() >= until or classes != tuple(report.classes):
            classes, points = self._past(report.segment).up_to(report)
            points = points[~points["gap"]]
            ends = np.array([points["lower"], points["upper"]])
            found = [np.median(ends, axis=1), ends[:, 0].copy()] if len(points) else []
            known = report.time.timestamp() - points["end"].min(initial=report.time.timestamp())
            until = time.monotonic() + min(known, NORMALS_SECONDS)
            self._normals[report.segment] = until, classes, found
        return found

    def note_silence(self, start: datetime, end: datetime) -> None:
        """One that no tick has seen."""
        with self._lock:
            self._entry(OUTAGE, start).text = sentence(NO_ESTIMATE["stale"])
            self._close(OUTAGE, end)

    def note_tick(self, whole: Report, *, after_gap: bool) -> None:
        with self._lock:
            before, self._latest = self._latest, whole.time
            gap, self._resumed = after_gap or self._resumed, False
            if whole.state != "ok" and whole.last_estimate:
                since = whole.last_score if whole.state == "stale" else whole.last_estimate
                cause = why_none(whole) if whole.state == "error" else NO_ESTIMATE[whole.state]
                entry = self._entry(OUTAGE, since or whole.time)
                entry.text = entry.text or sentence(cause)
                return
            if before and gap and whole.time - before > SHORTEST_GAP:
                entry = self._entry(OUTAGE, before)
                entry.text = entry.text or "No estimates were made."
            self._close(OUTAGE, whole.time)

    def note_alerts(self, reports: Sequence[Report]) -> None:
        """Takes the latest report of every segment."""
        with self._lock:
            over = {key for key in self._open if key != OUTAGE}
            for report in reports:
                for alert, since in firing(report).items():
                    for name in _own_classes(report, alert):
                        key: Key = report.segment, alert, name
                        over.discard(key)
                        self._note_alert(key, report, since or report.time)
            for key in over:
                self._close(key, max(report.time for report in reports))
            for gone in self._normals.copy().keys() - {report.segment for report in reports}:
                del self._normals[gone]

    def note_peaks(self) -> None:
        """`replay` reads few ticks, so it takes the peaks between them from the charts."""
        for entry, report, top in self._peaks or ():
            names, points = self._past(entry.segment)
            end = entry.end.timestamp() if entry.end else np.inf
            during = (points["end"] > entry.start.timestamp()) & (points["end"] <= end)
            shares = points["prevalence"][during, names.index(top.name)]
            peak = (np.fmax if top.way == "up" else np.fmin).reduce(shares, initial=top.share)
            self._note_peak(entry, report, top._replace(share=float(peak)))

    def _note_alert(self, key: Key, report: Report, since: datetime) -> None:
        _, alert, own_class = key
        if alert == "misfit":
            self._entry(key, since).text = sentence(report.misfit_reason)
            return
        top = figure(report, own_class, alert) if own_class else leading(report, alert)
        if top.share is None:
            return
        # An alert that passes to another class, or turns round, is another incident.
        if (entry := self._open.get(key)) and entry.move:
            name, way = entry.move
            own = figure(report, name, alert) if name in report.classes else None
            if not (own and own.firing and own.way == way):
                self._close(key, report.time)
        entry = self._entry(key, top.start or since)
        if self._peaks is not None and not entry.move:
            self._peaks.append((entry, report, top))
        self._note_peak(entry, report, top)

    def _note_peak(self, entry: Entry, report: Report, top: Figure) -> None:
        if top.share is not None and top.surprise > entry.peak:
            entry.move, entry.peak = (top.name, top.way), top.surprise
            verb = "peaked at" if top.way == "up" else "fell to"
            peak = amount(report, top.share, None, None)
            entry.text = f"{called(top.name)} {verb} {peak}, {normal(top)}."

    def _entry(self, key: Key, start: datetime) -> Entry:
        """The one that is open, or else a new one."""
        if key not in self._open:
            segment, subject, own_class = key
            self._open[key] = Entry(segment, subject, start, own_class=own_class)
            self._entries.append(self._open[key])
            self._total += 1
        return self._open[key]

    def _close(self, key: Key, end: datetime) -> None:
        if entry := self._open.pop(key, None):
            entry.end = max(end, entry.start)

    def is_timed(self) -> bool:
        """False for a file that was estimated as a whole."""
        return len(self._past("").points) > 0

    def events(self) -> tuple[list[Entry], int]:
        """The latest alerts and outages, newest first, and how many there have been in all."""
        with self._lock:
            return list(reversed(self._entries)), self._total

    def stored(self) -> Events:
        with self._lock:
            return Events(
                self._total, list(map(msgspec.structs.replace, self._entries)), self._latest
            )


def _own_classes(report: Report, alert: str) -> list[str]:
    if not report.multi_label or alert == "misfit":
        return [""]
    return [name for name, own in report.classes.items() if getattr(own, alert)]
