"""Plays a file's ticks in long strides, and one by one wherever an alert may change.

A stride adds the rows of many ticks and ticks once, with wary alerts that turn too easily. If that
brings no event, the ticks in between are taken to bring none. If it does, the tracker goes back
and takes shorter strides, down to the daemon's own ticks. Only those ever give an event.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from monitor.arrays import Integers, Mask
from monitor.drift.history import FINEST
from monitor.events import changes
from monitor.model import Model
from monitor.report import Report
from monitor.tracking.bursts import bursts
from monitor.tracking.checkpoint import Checkpoint
from monitor.tracking.replay import Step, Ticks
from monitor.tracking.tracker import Tracker

# A stride is made of laps. Each ends with the first tick in one of history's buckets, where the
# daemon too brings its history up to date, so that the two go on in step.
WINDOW_PART = 0.5  # that a stride may replace, so that every row is judged within a window
MOST_ROWS = 5000  # in a stride. Beyond this the rows take the time, and not the ticks
FEWEST_STRIDES = 150  # in a file, which its charts need
SHORTER = 3  # times, after going back


def stride(tracker: Tracker, all_ticks: Iterable[Ticks]) -> Iterator[Step]:
    """As `replay.play`, in fewer steps."""
    before: Sequence[Report] = ()
    known = 0
    for ticks in all_ticks:
        known += len(ticks)
        edges, longest = _laps(tracker.model, ticks, known // FEWEST_STRIDES)
        lap = 0
        while lap < len(longest):
            # It stops short of any lap that is to be played tick by tick.
            laps = int(np.append(longest[lap : lap + longest[lap]], 0).argmin())
            first, end = int(edges[lap]), int(edges[lap + max(laps, 1)])
            if not laps or end - first == 1:
                for tick in range(first, end):
                    yield (step := ticks.step(tracker, tick, tick + 1))
            else:
                start, step = Checkpoint(tracker), ticks.step(tracker, first, end)
                if changes(before, step.reports):
                    start.go_back()
                    again = longest[lap : lap + laps]
                    np.minimum(again, (laps + 1) // SHORTER, out=again)
                    continue
                yield step
            lap, before = lap + max(laps, 1), step.reports


def _laps(model: Model, ticks: Ticks, most_ticks: int) -> tuple[Integers, Integers]:
    """The ticks at which laps begin and end, and the most laps in a stride from each."""
    if not len(ticks):
        return np.zeros(1, int), np.zeros(0, int)
    lasts = np.flatnonzero(np.diff(ticks.times // FINEST, prepend=np.nan))
    edges = np.unique(np.r_[0, lasts + 1, len(ticks)])
    rows, times = ticks.edges[edges], np.r_[ticks.times[0], ticks.times][edges]

    def reach(values: Integers, most: float) -> Integers:
        return values.searchsorted(values[:-1] + most, "right") - 1

    span = model.span
    ends = np.maximum(
        reach(rows, WINDOW_PART * span.rows), reach(times, WINDOW_PART * span.seconds)
    )
    ends = np.min([ends, reach(rows, MOST_ROWS), reach(edges, most_ticks)], axis=0)
    furthest = rows[ends].repeat(np.diff(rows))
    odd_rows = np.flatnonzero(_out_of_time(model, ticks) | bursts(model, ticks.batch, furthest))
    longest = ends - np.arange(len(ends))
    longest[rows.searchsorted(odd_rows, "right") - 1] = 0
    longest[edges.searchsorted(np.flatnonzero(ticks.after_gap), "right") - 1] = 0
    longest[-1] *= lasts[-1] == len(ticks) - 1  # or it is cut short by the batch's end
    return edges, longest


def _out_of_time(model: Model, ticks: Ticks) -> Mask:
    """The rows that a later clock might date or reject otherwise."""
    clock = ticks.times.repeat(np.diff(ticks.edges))
    ages = clock - ticks.batch.times[: len(clock)]
    return ~((ages >= 0) & (ages < WINDOW_PART * model.span.max_age))
