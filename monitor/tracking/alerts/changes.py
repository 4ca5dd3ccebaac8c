"""One segment's change points."""

import math

import msgspec

from monitor.drift.changes import ChangeDetector
from monitor.rows import Rows

LATE_SECONDS = 900  # rows that come this long after their time are no part of the recent past


class ChangePointsState(msgspec.Struct, omit_defaults=True):
    count: int = 0
    last: float | None = None


class ChangePoints:
    def __init__(self, state: ChangePointsState, last_score: float | None) -> None:
        """Rows up to `last_score` will come again: they refill the detector, and are no news."""
        self._state, self._news_after = state, last_score or -math.inf
        self._detector: ChangeDetector | None = None
        self._newest = -math.inf

    def observe(self, rows: Rows) -> None:
        first = int(rows.times.searchsorted(self._newest - LATE_SECONDS))
        if first == len(rows):
            return
        self._newest = max(self._newest, float(rows.times[-1]))
        self._detector = self._detector or ChangeDetector(rows.calibrated.shape[1])
        weights = rows.weighting()
        weights = rows.copies if weights is None else weights
        for row in self._detector.update(rows.calibrated[first:], weights[first:]):
            if (time := float(rows.times[first + row])) > self._news_after:
                self._state.count += 1
                self._state.last = time
