"""Feeds a file's rows to a tracker, as they would have reached the daemon."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor import limits
from monitor.arrays import Floats, firsts_of
from monitor.batch import Batch
from monitor.errors import ScoreError
from monitor.ledger.buckets import SLOT
from monitor.report import Report
from monitor.tracking.charting import outages
from monitor.tracking.history import read_history
from monitor.tracking.tracker import Tracker

UNTIMED_START = 946684800.0  # 2000-01-01, so that such times are plainly made up
LOT_ROWS = 1000  # a cap on those that are added at once, where every tick is read
SHORTEST_PAUSE = 60.0  # seconds. As on the status page, a shorter one is no outage

# A batch, and for each of its rows the time on the clock once it has come.
Paced = tuple[Batch, Floats]


def by_count(batches: Iterable[Batch], interval: float, every: int) -> Iterator[Paced]:
    seen = 0
    for batch in batches:
        times = UNTIMED_START + interval * (np.arange(seen, seen + len(batch)) + 0.5) / every
        seen += len(batch)
        yield replace(batch, times=times), times


def by_timestamp(batches: Iterable[Batch], window: float) -> Iterator[Paced]:
    slack, now = max(window / 2, limits.SECONDS_AHEAD), math.nan
    for batch in batches:
        if not len(batch):
            yield batch, batch.times
            continue
        clock = np.fmax.accumulate(np.r_[now, _without_strays(batch.times, slack)])[1:]
        if math.isnan(now):
            _check_order(known := batch.times[~np.isnan(batch.times)])
            clock = np.fmax(clock, np.nanmin(clock, initial=known[0]))
        now = clock[-1]
        yield batch, clock


def _check_order(times: Floats) -> None:
    if not len(times):
        raise ScoreError("the scores have no timestamps to set the pace. Add --every ROWS.")
    steps = np.diff(times[:: len(times) // 50 + 1])
    if (steps < 0).sum() > max((steps > 0).sum() / 2, 2):
        raise ScoreError("the scores are not in order of time. Sort the file, oldest row first.")


def _without_strays(times: Floats, slack: float) -> Floats:
    """One wrong timestamp must not move the clock, and so make the next rows too old."""
    if not (np.diff(times) < -slack).any():
        return times
    ahead = np.sort(sliding_window_view(np.pad(times, (0, 4), "reflect"), 5), axis=1)[:, 2]
    stray = times > ahead + slack
    stray[-4:] &= np.maximum.accumulate(times[::-1])[::-1][-4:] > times[-1]
    return np.where(stray, np.nan, times)


def with_history(
    tracker: Tracker, past: Iterable[Batch], paced: Iterable[Paced]
) -> Iterator[Paced]:
    """The same, once the tracker has taken those of the `past` rows that came before."""
    waiting = tracker.model.config.history is not None
    for batch, clock in paced:
        if waiting and len(batch):
            waiting, start = False, float(clock[0])
            tracker.settle(start)
            tracker.take_history(read_history(tracker.model, tracker.codes, past, start - 1e-3))
        yield batch, clock


class Pauses:
    """Those between a file's rows. The ledger's older buckets no longer show them."""

    def __init__(self) -> None:
        self._found: list[Floats] = [np.empty((2, 0))]

    def noting(self, paced: Iterable[Paced]) -> Iterator[Paced]:
        last = np.empty(0)
        for batch, clock in paced:
            times = np.r_[last, clock]
            long, last = np.flatnonzero(np.diff(times) > SHORTEST_PAUSE), times[-1:]
            self._found.append(np.array([times[long], times[long + 1]]))
            yield batch, clock

    def outages(self, stale_after: float | None) -> Iterator[tuple[datetime, datetime]]:
        starts, ends = pauses = np.hstack(self._found)
        for start, end in pauses.T[outages(starts, ends, stale_after)].tolist():
            yield datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)


class Progress(NamedTuple):
    turns: list[Report]  # see `Tracker.turns`
    reports: list[Report]  # of a tick, if there was one
    rows: int  # of the file, so far


def play(tracker: Tracker, paced: Iterable[Paced], *, every_tick: bool) -> Iterator[Progress]:
    """The last tick is always read, and then has all segments' reports."""
    interval, rows, now, tick = tracker.model.config.interval, 0, math.nan, math.nan
    for batch, clock in paced:
        if not len(batch):
            tracker.add(batch, tracker.inbox.time(), "file")
            continue
        ticks = (clock // interval + 1) * interval
        starts = firsts_of(ticks)
        cuts = starts[firsts_of(starts // LOT_ROWS)].tolist() if every_tick else [0]
        for first, end in pairwise([*cuts, len(batch)]):
            if tracker.inbox.crowded:
                tracker.settle(now)
                yield Progress(tracker.turns(), [], rows)
            tracker.add(batch.part(first, end), clock[first:end], "file")
            # The newest tick may yet get rows.
            due = np.union1d(ticks[first:end], [tick] if rows else [])[:-1] if every_tick else None
            rows, now, tick = rows + end - first, float(clock[end - 1]), float(ticks[end - 1])
            for report in tracker.ticks(due) if due is not None else ():
                yield Progress(tracker.turns(), [report], rows)
    if rows:
        # No more rows will come, so the open buckets need not wait for their ends.
        reports = tracker.tick(tick, closing_until=(now // SLOT + 1) * SLOT)
        yield Progress(tracker.turns(), reports, rows)
