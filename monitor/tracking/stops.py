"""The ticks at which `replay` must look at a segment, however calm its alerts seem."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from monitor import limits
from monitor.arrays import Integers, Mask
from monitor.config.values import DAY
from monitor.drift.local_time import local
from monitor.model import Model
from monitor.tracking.arrival import segments_of
from monitor.tracking.bursts import bursts
from monitor.tracking.replay import Ticks
from monitor.tracking.tracker import Tracker

MOST_ROWS = 5000  # in a stride. Beyond this the rows take the time, and not the ticks
SMALLER_CHART = 3  # times, for a segment


def rows_by_segment(ticks: Ticks) -> dict[str, Integers]:
    """The whole's, then those of each segment, in the order in which they first come."""
    batch = ticks.batch[: int(ticks.edges[-1])]
    names, places = segments_of(batch)
    parts = np.split(places.argsort(kind="stable"), np.bincount(places).cumsum())
    return dict(zip(names, parts, strict=False)) | {"": np.arange(len(batch))}


@dataclass
class Stop:
    """The segments to judge there."""

    once: set[str] = field(default_factory=set)
    # These are judged again once history has their rows.
    always: set[str] = field(default_factory=set)
    if_jumpy: set[str] = field(default_factory=set)  # while any burst may turn their shift alert
    if_refitted: set[str] = field(default_factory=set)  # where a new day may change their usual


def stops(
    tracker: Tracker, ticks: Ticks, rows: dict[str, Integers], chart_ticks: int | None
) -> list[tuple[int, Stop]]:
    """In order, each with the end of the stride that it asks for."""
    if not len(ticks):
        return []
    model, found = tracker.model, defaultdict[int, Stop](Stop)
    everyone = {*rows, *tracker.segments}

    def after(these: Integers) -> list[Stop]:
        return [found[tick + 1] for tick in np.unique(these[these >= 0]).tolist()]

    def stop_at(these: Integers, names: set[str]) -> None:
        for stop in after(these):
            stop.once |= names

    new = [name for name in rows if name not in tracker.segments]
    for name in new[: limits.segments(len(model.classes))]:
        stop_at(ticks.of(rows[name][:1]), {name})
    for name, runs in bursts(model, ticks, rows):
        stop_at(ticks.of(rows[name][MOST_ROWS::MOST_ROWS]), {name})
        for stop in after(ticks.of(runs.beyond_usual)):
            stop.always.add(name)
        for stop in after(ticks.of(runs.beyond_chance)):
            stop.if_jumpy.add(name)
    days = local(ticks.times, model.config.timezone) // DAY
    for name, own in rows.items():
        own_days = days[own := ticks.of(own)]
        firsts = own[np.diff(own_days, prepend=days[0]) > 0]
        # Earlier rows are to be judged by the usual as it was, which has not yet learnt from them.
        for stop in after(np.r_[days.searchsorted(days[firsts]) - 1, firsts]):
            stop.if_refitted.add(name)
    odd, gaps = ticks.of(_out_of_time(model, ticks).nonzero()[0]), ticks.after_gap.nonzero()[0]
    stop_at(np.r_[odd - 1, odd, gaps - 1, gaps], {""})
    # The first tick may also have rows of the batch before.
    stop_at(np.array([0, len(ticks) - 1]), everyone)
    if chart_ticks:
        stop_at(np.arange(0, len(ticks), chart_ticks), {""})
        stop_at(np.r_[gaps - 1, gaps, 0 : len(ticks) : SMALLER_CHART * chart_ticks], everyone)
    return sorted(found.items())


def _out_of_time(model: Model, ticks: Ticks) -> Mask:
    """The rows that a later clock might date or reject otherwise."""
    clock = ticks.clock()
    ages = clock - ticks.batch.times[: len(clock)]
    return ~((ages >= 0) & (ages < model.span.max_age / 4))
