"""Cuts a file's rows into the ticks in which they would have reached the daemon."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor import limits
from monitor.arrays import Floats, Integers, Mask
from monitor.batch import Batch
from monitor.errors import ScoreError
from monitor.report import Report
from monitor.tracking.segment import Tick
from monitor.tracking.tracker import Tracker
from monitor.tracking.traffic import SHORTEST_STALE

UNTIMED_START = 946684800.0  # 2000-01-01, so that such times are plainly made up
LONG_STEP, USUAL_STEPS = 20, 48  # times the median of so many before it

# A batch, and for each of its rows the number of its tick and the time once it has come.
Paced = tuple[Batch, Floats, Floats]


def by_count(batches: Iterable[Batch], interval: float, every: int) -> Iterator[Paced]:
    seen = 0
    for batch in batches:
        position = (np.arange(seen, seen + len(batch)) + 0.5) / every
        ticks, seen = np.floor(position), seen + len(batch)
        timed = replace(batch, times=UNTIMED_START + interval * position)
        yield timed, ticks, UNTIMED_START + interval * (ticks + 1)


def by_timestamp(batches: Iterable[Batch], interval: float, window: float) -> Iterator[Paced]:
    slack = max(window / 2, limits.SECONDS_AHEAD)
    start, now = None, np.nan
    for batch in batches:
        if not len(batch):
            yield batch, batch.times, batch.times
            continue
        clock = np.fmax.accumulate(np.r_[now, _without_strays(batch.times, slack)])[1:]
        if start is None:
            _check_order(known := batch.times[~np.isnan(batch.times)])
            start = float(np.nanmin(clock, initial=known[0]))
        clock = np.fmax(clock, start)
        now = clock[-1]
        yield batch, (clock - start) // interval, clock


def _check_order(times: Floats) -> None:
    if not len(times):
        raise ScoreError("the scores have no timestamps to set the pace. Add --every ROWS.")
    steps = np.diff(times[:: len(times) // 50 + 1])
    if (steps < 0).sum() > max((steps > 0).sum() / 2, 2):
        raise ScoreError("the scores are not in order of time. Sort the file, oldest row first.")


def _without_strays(times: Floats, slack: float) -> Floats:
    """One wrong timestamp must not move the clock, and so make the next rows too old."""
    ahead = np.sort(sliding_window_view(np.pad(times, (0, 4), "reflect"), 5), axis=1)[:, 2]
    stray = times > ahead + slack
    stray[-4:] &= np.maximum.accumulate(times[::-1])[::-1][-4:] > times[-1]
    return np.where(stray, np.nan, times)


def after_learning(
    tracker: Tracker, past: Iterable[Batch], paced: Iterable[Paced]
) -> Iterator[Paced]:
    """The same, once the tracker has learnt from those of the `past` rows that came before."""
    learnt = tracker.model.config.history is None
    for batch, ticks, clock in paced:
        if not learnt and len(batch):
            tracker.learn(past, float(clock[0]) - 1e-3)
            learnt = True
        yield batch, ticks, clock


class Silences:
    """Tells which steps between ticks are far longer than this file's usual one."""

    def __init__(self) -> None:
        self._times: Floats = np.empty(0)

    def ended_by(self, times: Floats) -> Mask:
        """Take the times of the next ticks."""
        known = np.r_[self._times, times]
        steps, ended = np.diff(known), np.zeros(len(known), bool)
        for at in np.flatnonzero(steps[1:] >= SHORTEST_STALE).tolist():
            usual = np.median(steps[max(at + 1 - USUAL_STEPS, 0) : at + 1])
            ended[at + 2] = steps[at + 1] > LONG_STEP * usual
        self._times = known[-USUAL_STEPS - 1 :]
        return ended[len(known) - len(times) :]


def _part(batch: Batch, first: int, end: int) -> Batch:
    """Some of the rows, with as large a share of the rejections, whose own times are unknown."""
    shares = (
        each._replace(rows=each.rows * end // len(batch) - each.rows * first // len(batch))
        for each in batch.rejections
    )
    rejections = tuple(each for each in shares if each.rows)
    return replace(batch[first:end], rejections=rejections) if rejections else batch[first:end]


class Step(NamedTuple):
    """Each segment's latest report. Where ticks are skipped, some are from earlier steps."""

    reports: list[Report]
    ticks: int
    rows: int  # of the file, so far
    after_gap: bool


@dataclass(frozen=True)
class Ticks:
    """Those that one batch completes. Tick i brings its rows from `edges[i]` to `edges[i + 1]`."""

    batch: Batch
    edges: Integers
    times: Floats
    next_times: Floats  # of the tick after each
    after_gap: Mask

    def __len__(self) -> int:
        return len(self.times)

    def clock(self) -> Floats:
        """For each of their rows, the time of its tick."""
        return self.times.repeat(np.diff(self.edges))

    def of(self, rows: Integers) -> Integers:
        """The ticks that bring these rows."""
        return self.edges.searchsorted(rows, "right") - 1

    def add(self, tracker: Tracker, first: int, end: int) -> None:
        """The rows of some ticks, at the time of the last."""
        rows = int(self.edges[first]), int(self.edges[end])
        _add(tracker, self.batch, *rows, float(self.times[end - 1]))

    def advance(self, tracker: Tracker, tick: int) -> list[str]:
        return tracker.advance(float(self.times[tick]), float(self.next_times[tick]))


def _add(tracker: Tracker, batch: Batch, first: int, end: int, now: float) -> None:
    if first < end:
        tracker.add(_part(batch, first, end), now, "file")
        if tracker.inbox.crowded:
            tracker.settle(now)


def rows_so_far(tracker: Tracker) -> int:
    return tracker.inbox.counts().get("rows.file", 0)


def ticks_of(tracker: Tracker, paced: Iterable[Paced]) -> Iterator[Ticks]:
    """The ticks that have new rows. Each lot is to be played before the next is asked for."""
    current, now, silences = None, UNTIMED_START, Silences()

    def lot(batch: Batch, ends: Integers, times: Floats, next_times: Floats) -> Ticks:
        return Ticks(batch, np.r_[0, ends], times, next_times, silences.ended_by(times))

    for batch, numbers, clock in paced:
        if not len(batch):
            tracker.add(batch, now, "file")
            continue
        if current is None:
            current, now = numbers[0], float(clock[0])
        tracker.add(replace(batch.keep(slice(0)), rejections=()), now, "file")
        ends = np.flatnonzero(np.diff(numbers, prepend=current))
        times = np.r_[now, clock][ends]
        # The daemon's next tick comes after an interval, whether or not it has rows.
        yield lot(
            batch, ends, times, np.maximum(clock[ends], times + tracker.model.config.interval)
        )
        # The last tick may go on in the next batch.
        current, now = numbers[-1], float(clock[-1])
        _add(tracker, batch, int(ends.max(initial=0)), len(batch), now)
    if current is not None:
        yield lot(batch, np.zeros(1, int), np.array([now]), np.array([np.inf]))


def play(tracker: Tracker, all_ticks: Iterable[Ticks]) -> Iterator[Step]:
    """Every tick."""
    for ticks in all_ticks:
        for tick, now in enumerate(ticks.times.tolist()):
            ticks.add(tracker, tick, tick + 1)
            over = ticks.advance(tracker, tick)
            reports = tracker.judge({name: Tick(now, name in over) for name in tracker.segments})
            yield Step(reports, 1, rows_so_far(tracker), bool(ticks.after_gap[tick]))
