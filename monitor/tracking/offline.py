"""A file or a data frame as a whole, or by calendar period. Its rows may be in any order."""

import math
from collections.abc import Iterable
from dataclasses import replace

import msgspec
import numpy as np

from monitor import limits
from monitor.batch import Batch
from monitor.config.values import Duration
from monitor.errors import ScoreError
from monitor.model import Model
from monitor.span import Span
from monitor.tracking.tracker import Tracker

NO_TIME = "the row has no timestamp, so it is in no period"


def heap_of(
    model: Model, batches: Iterable[Batch], now: float, *, by_period: bool = False
) -> Tracker:
    """The daemon's own tracker, with every row in one window, and a bucket for each day."""
    # A file is taken to have been written at its newest row, when later labels were still to come.
    labels, newest, timed = model.config.labels, -math.inf, False
    at_once = msgspec.structs.replace(labels, delay=Duration(), horizon=Duration(math.inf))
    rows = limits.OFFLINE_FACTOR * model.sample_rows
    heap = model.but(labels=at_once, span=Span(math.inf), sample_rows=rows, in_time_order=False)
    tracker = Tracker(heap.but(change_points=False, thins_arrivals=False))
    tracker.save_memory()
    for batch in batches:
        untimed = np.isnan(batch.times)
        timed |= not untimed.all() or any(r.reason == "bad_timestamp" for r in batch.rejections)
        newest = np.fmax.reduce(batch.times, initial=newest)
        if by_period:
            batch = batch.reject(untimed, "bad_timestamp", lambda _: NO_TIME)
        else:  # Every row counts, whatever its time.
            now = max(now, min(newest, 2 * now))
            batch = replace(batch, times=np.where(untimed, now, batch.times.clip(1, now)))
        tracker.add(batch, now, "file")
        if tracker.inbox.crowded:
            tracker.sum_days(now)
    if by_period and not timed and "rejected.bad_timestamp" in tracker.inbox.counts():
        raise ScoreError("no row has a time, so there are no periods. Add a timestamp column")
    tracker.sum_days(
        now, labels_until=min(newest, now) - labels.delay if labels.delay and timed else math.inf
    )
    return tracker
