"""Plays a file's ticks in long strides, and one by one wherever an alert may change.

A stride adds the rows of many ticks and judges once, with alerts that turn too easily. If that
brings no event, the ticks in between are taken to bring none. If it does, that segment alone is
played again from a checkpoint in shorter strides, down to the daemon's own ticks. Only those ever
give an event. Strides end with the segment's rounds, so it learns just what the daemon would.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from monitor.arrays import Integers
from monitor.events import changes
from monitor.report import Report
from monitor.tracking.checkpoint import Checkpoint
from monitor.tracking.replay import Step, Ticks, rows_so_far
from monitor.tracking.segment import Tick
from monitor.tracking.stops import rows_by_segment, stops
from monitor.tracking.tracker import Tracker

SHORTER = 3  # times, when a stride is played again
# When an unusual alert clears depends on the incident's size at its peak, which a stride would
# miss. So its first laps are all played. After so many, the size hardly changes.
INCIDENT_LAPS = 200
MOST_HELD_SCORES = 10_000_000  # about 200 MB
CHART_POINTS = 150  # in a file, at least


def stride(tracker: Tracker, all_ticks: Iterable[Ticks], *, charts: bool = False) -> Iterator[Step]:
    """As `replay.play`, in fewer steps. With `charts`, in enough of them to draw every segment."""
    shown: dict[str, Report] = {}
    known, incident_laps = 0, Counter[str]()
    for ticks in all_ticks:
        known, done = known + len(ticks), 0
        chart_ticks = known // CHART_POINTS + 1 if charts else None
        found = _Lot(tracker, ticks, shown.copy(), incident_laps, chart_ticks).play()
        for end, together in groupby(sorted(found, key=itemgetter(0)), itemgetter(0)):
            reports = {report.segment: report for _, report in together}
            shown = (shown if end < len(ticks) else {}) | reports
            taken = end - done if "" in reports else 0
            after_gap, done = bool(ticks.after_gap[end - 1]), done + taken
            yield Step(
                [shown[name] for name in sorted(shown)], taken, rows_so_far(tracker), after_gap
            )


class _Start(NamedTuple):
    """Where a segment was last judged."""

    tick: int  # the next one
    checkpoint: Checkpoint


class _Lot:
    """A stride goes from tick `first` up to, but not including, tick `end`."""

    def __init__(
        self,
        tracker: Tracker,
        ticks: Ticks,
        latest: dict[str, Report],
        incident_laps: Counter[str],
        chart_ticks: int | None,
    ) -> None:
        self._tracker, self._ticks, self._latest = tracker, ticks, latest
        self._incident_laps = incident_laps  # that each segment has yet to play one by one
        self._chart_ticks = chart_ticks  # between two points
        self._rows = rows_by_segment(ticks)
        self._own_ticks = {name: np.unique(ticks.of(rows)) for name, rows in self._rows.items()}
        self._ends_lap = np.zeros(len(ticks), bool)
        self._ends = [0]  # of the strides so far
        self._starts: dict[str, _Start] = {}
        self._found: list[tuple[int, Report]] = []

    def play(self) -> list[tuple[int, Report]]:
        """Each report that holds, with the end of its stride."""
        waiting: set[str] = set()  # for history to have the rows of their last stop
        for at, stop in stops(self._tracker, self._ticks, self._rows, self._chart_ticks):
            named = stop.always | {name for name in stop.if_jumpy if self._jumpy(name)}
            named |= {name for name in stop.if_refitted if self._may_refit(name, at)}
            while (named or stop.once) and (first := self._ends[-1]) < at:
                end = self._next_end(first, at, by_lap=bool(waiting))
                waiting |= named if end == at else set()
                self._stride(first, end, waiting | stop.once if end == at else waiting)
                waiting = set() if self._ends_lap[end - 1] else waiting
        return self._found

    def _jumpy(self, name: str) -> bool:
        """Until the usual is learnt a burst can fire the shift alert, and later it can clear it."""
        report = self._latest.get(name)
        return report is None or report.unusual is None or bool(report.shift)

    def _may_refit(self, name: str, end: int) -> bool:
        rows = self._rows[name].searchsorted(self._ticks.edges[[self._ends[-1], end]])
        return self._tracker.may_refit(name, int(rows[1] - rows[0]))

    def _next_end(self, first: int, stop: int, *, by_lap: bool) -> int:
        ticks = self._ticks
        # Any later, and the stride's first rows could be rejected as too old.
        latest = ticks.times[first] + self._tracker.model.span.max_age / 2
        ahead = slice(first, stop := min(stop, int(ticks.times.searchsorted(latest, "right"))))
        rows = ticks.edges[first + 1 : stop + 1] - ticks.edges[first]
        laps, rounds = self._tracker.foresee(rows, ticks.times[ahead], ticks.next_times[ahead])
        self._ends_lap[ahead], ends = laps, laps if by_lap else rounds
        return first + int(ends.argmax()) + 1 if ends.any() else stop

    def _stride(self, first: int, end: int, named: set[str]) -> None:
        """It judges the named segments, new ones, and those whose round is over."""
        tracker = self._tracker
        over = self._advance(tracker, first, end)
        self._ends.append(end)
        names = {*over, *(name for name in tracker.segments if name in named)}
        names |= tracker.segments - self._starts.keys()
        if self._held_scores() > MOST_HELD_SCORES:
            names |= tracker.segments
        firsts = {name: self._starts[name].tick for name in names & self._starts.keys()}
        taken = {
            name: self._tick(name, firsts.get(name, end - 1), end, name in over) for name in names
        }
        for report in tracker.judge(taken)[::-1]:
            if not self._holds(report, tick := taken[name := report.segment], end):
                again = self._again(name, self._starts[name], end, tick.ends_round)
                tracker.adopt(name, again)
        start = _Start(end, Checkpoint(tracker.narrowed(names)))
        self._starts |= dict.fromkeys(names, start)

    def _held_scores(self) -> int:
        """Each checkpoint keeps a window in memory, until its segments are next judged."""
        model, whole = self._tracker.model, self._latest.get("")
        rows = min(whole.rows, model.sample_rows) if whole else 0
        return len({start.tick for start in self._starts.values()}) * rows * len(model.classes)

    def _again(self, name: str, start: _Start, end: int, ends_round: bool) -> Tracker:
        """A tracker that has taken one segment from `start` to `end`, in shorter strides."""
        tracker = start.checkpoint.tracker().narrowed([name])
        for first, last in pairwise([start.tick, *self._cuts(name, start.tick, end), end]):
            tick = self._tick(name, first, last, ends_round and last == end)
            here = _Start(first, Checkpoint(tracker)) if tick.skipped else start
            self._advance(tracker, first, last)
            if name in tracker.segments:  # or it has lost its place for now
                (report,) = tracker.judge({name: tick}, self._tracker)
                if not self._holds(report, tick, last):
                    tracker = self._again(name, here, last, tick.ends_round)
        return tracker

    def _holds(self, report: Report, tick: Tick, end: int) -> bool:
        """Keep the report, unless a skipped tick may have mattered."""
        before = self._latest.get(name := report.segment)
        if tick.skipped_laps and self._incident_laps[name] > 0:
            return False
        if tick.skipped and changes([before] if before else [], [report]):
            return False
        if report.unusual_since != (before and before.unusual_since):
            self._incident_laps[name] = INCIDENT_LAPS if report.unusual else 0
        self._incident_laps[name] -= bool(self._ends_lap[end - 1])
        self._latest[name] = report
        self._found.append((end, report))
        return True

    def _advance(self, tracker: Tracker, first: int, end: int) -> list[str]:
        """History gets only the rows of whole laps, and no row is added later than it was first."""
        cuts = {*self._ends[bisect_right(self._ends, first) : bisect_left(self._ends, end)], end}
        laps = self._ends_lap[first:end].nonzero()[0]
        last_lap = first + int(laps[-1]) + 1 if len(laps) else end
        for begin, cut in pairwise([first, *sorted(cuts | {last_lap})]):
            self._ticks.add(tracker, begin, cut)
            if cut == last_lap < end:
                self._ticks.advance(tracker, cut - 1)
        return self._ticks.advance(tracker, end - 1)

    def _tick(self, name: str, first: int, end: int, ends_round: bool) -> Tick:
        own, laps = self._skipped(name, first, end)
        now, skipped = float(self._ticks.times[end - 1]), bool(len(own) or len(laps))
        shown = not skipped or self._chart_ticks is not None
        return Tick(now, ends_round, skipped, bool(len(laps)), shown)

    def _skipped(self, name: str, first: int, end: int) -> tuple[Integers, Integers]:
        """Before a stride's last tick: those that bring the segment rows, and that store them."""
        own = self._own_ticks.get(name, np.empty(0, int))
        own = own[own.searchsorted(first) : own.searchsorted(end - 1)]
        laps = first + self._ends_lap[first : end - 1].nonzero()[0]
        stores = np.zeros(len(laps) + 1, bool)
        stores[laps.searchsorted(own)] = True
        stores[0] |= not self._ends_lap[first - 1]  # Earlier rows may still wait.
        return own, laps[stores[:-1]]

    def _cuts(self, name: str, first: int, end: int) -> list[int]:
        own, laps = self._skipped(name, first, end)
        if not len(laps) and self._ends_lap[end - 1]:
            return [int(own[-1]) + 1]  # The lap's end is by far the likeliest.
        if len(laps) and self._incident_laps[name] > 0:
            return [lap + 1 for lap in laps.tolist()]
        among = (laps if len(laps) else own).tolist()
        return sorted({among[part * len(among) // SHORTER] + 1 for part in range(1, SHORTER)})
