"""Cuts a file's rows into the ticks in which they would have reached the daemon."""

from collections import deque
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
from monitor.tracking.tracker import Tracker
from monitor.tracking.traffic import SHORTEST_STALE

UNTIMED_START = 946684800.0  # 2000-01-01, so that such times are plainly made up
LONG_STEP = 20  # times the median one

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
        self._times: deque[float] = deque(maxlen=50)

    def ends_one(self, time: float) -> bool:
        self._times.append(time)
        if len(self._times) < 3 or (step := time - self._times[-2]) < SHORTEST_STALE:
            return False
        return bool(step > LONG_STEP * np.median(np.diff(self._times)[:-1]))


def _part(batch: Batch, first: int, end: int) -> Batch:
    """Some of the rows, with as large a share of the rejections, whose own times are unknown."""
    shares = (
        each._replace(rows=each.rows * end // len(batch) - each.rows * first // len(batch))
        for each in batch.rejections
    )
    rejections = tuple(each for each in shares if each.rows)
    return replace(batch[first:end], rejections=rejections) if rejections else batch[first:end]


class Step(NamedTuple):
    """One tick, which also stands for any that were skipped before it."""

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
    after_gap: Mask

    def __len__(self) -> int:
        return len(self.times)

    def step(self, tracker: Tracker, first: int, end: int) -> Step:
        """Add the rows of some ticks, and take the last of them."""
        now = float(self.times[end - 1])
        _add(tracker, self.batch, int(self.edges[first]), int(self.edges[end]), now)
        reports = tracker.tick(now, wary=end - first > 1)
        rows = tracker.inbox.counts().get("rows.file", 0)
        return Step(reports, end - first, rows, bool(self.after_gap[end - 1]))


def _add(tracker: Tracker, batch: Batch, first: int, end: int, now: float) -> None:
    if first < end:
        tracker.add(_part(batch, first, end), now, "file")
        if tracker.inbox.crowded:
            tracker.settle(now)


def ticks_of(tracker: Tracker, paced: Iterable[Paced]) -> Iterator[Ticks]:
    """The ticks that have new rows. Each lot is to be played before the next is asked for."""
    current, now, silences = None, UNTIMED_START, Silences()

    def lot(batch: Batch, ends: Integers, times: Floats) -> Ticks:
        after_gap = np.fromiter(map(silences.ends_one, times.tolist()), bool, len(times))
        return Ticks(batch, np.r_[0, ends], times, after_gap)

    for batch, numbers, clock in paced:
        if not len(batch):
            tracker.add(batch, now, "file")
            continue
        if current is None:
            current, now = numbers[0], float(clock[0])
        tracker.add(replace(batch.keep(slice(0)), rejections=()), now, "file")
        ends = np.flatnonzero(np.diff(numbers, prepend=current))
        yield lot(batch, ends, np.r_[now, clock][ends])
        # The last tick may go on in the next batch.
        current, now = numbers[-1], float(clock[-1])
        _add(tracker, batch, int(ends.max(initial=0)), len(batch), now)
    if current is not None:
        yield lot(batch, np.zeros(1, int), np.array([now]))


def play(tracker: Tracker, all_ticks: Iterable[Ticks]) -> Iterator[Step]:
    """Every tick."""
    for ticks in all_ticks:
        for tick in range(len(ticks)):
            yield ticks.step(tracker, tick, tick + 1)
