"""Fills the holes that an outage leaves in a cycle, whose mix would otherwise be skewed."""

import math
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.drift import history
from monitor.drift.history import FINEST, Buckets

SLOTS = 24  # in a cycle, where history is fine enough
OUTAGE = 0.25  # a slot with less than this part of its rows in the cycle before had an outage


class Filling(NamedTuple):
    """By slot of time."""

    times: Floats
    weights: Floats  # what is missing
    means: Floats  # the mean calibrated scores a cycle earlier


def filling(buckets: Buckets, cycle: float, start: float, now: float) -> Filling | None:
    """What an earlier cycle had where the time from `start` has next to nothing."""
    buckets = buckets.between(start - cycle, math.inf)
    slots = min(SLOTS, int(cycle / buckets.widths.max(initial=FINEST)))
    if slots < 2:
        return None
    # Slots count back from the newest whole bucket. The one still filling has had no outage.
    end, width = now // FINEST * FINEST, cycle / slots
    buckets = buckets.between(start - cycle, end)
    places = ((end - buckets.starts - FINEST / 2) // width).astype(int).clip(0)
    count = max(int(places.max(initial=0)) + 1, math.ceil((end - start) / width) + slots)
    weights = np.bincount(places, buckets.totals[:, history.WEIGHT], count).astype(float)
    sums = np.zeros((count, buckets.sums.shape[2]))
    np.add.at(sums, places, buckets.sums[:, history.SCORES])
    now_held, before = weights[:-slots], weights[slots:]
    lost = now_held < OUTAGE * before
    # An outage begins and ends within the slots beside it.
    beside = np.convolve(lost, np.ones(3), "full")[1:-1] > 0
    if not len(holes := np.flatnonzero(beside & (now_held < before))):
        return None
    times = end - (holes + 0.5) * width
    return Filling(times, (before - now_held)[holes], sums[holes + slots] / before[holes, None])
