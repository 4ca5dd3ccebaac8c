"""How far back a window reaches."""

import math

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers
from monitor.config.model import ModelConfig
from monitor.config.values import HOUR

RAREST_CLASS_ROWS = 30


class Span(msgspec.Struct, frozen=True):
    """The longer of `seconds` and `rows`, rounded up to whole cycles, and at most `max_age`."""

    seconds: float = 0
    rows: int = 0
    cycle: float | None = None
    max_age: float = math.inf

    @classmethod
    def of(cls, config: ModelConfig, baseline: Floats, min_rows: int) -> "Span":
        seconds, rows = config.window_seconds or 0, config.window_rows or 0
        if config.window == "auto":
            seconds, rows = HOUR, max(math.ceil(RAREST_CLASS_ROWS / baseline.min()), min_rows)
        return cls(seconds, rows, config.alert.cycle, config.max_age)

    def firsts(self, times: Floats, rows_before: Floats, ends: Integers) -> Integers:
        """As `start`, for buckets that close at `times`. Each window stops before one of `ends`."""
        now = times[ends - 1]
        firsts = times.searchsorted(now - max(self.seconds, 1e-6), "right")
        if self.rows:
            by_rows = rows_before.searchsorted(rows_before[ends] - self.rows, "right") - 1
            firsts = np.minimum(firsts, np.maximum(by_rows, 0))
        if self.cycle:
            cycles = np.maximum(np.ceil((now - times[firsts]) / self.cycle), 1)
            firsts = times.searchsorted(now - cycles * self.cycle, "right")
        found: Integers = np.maximum(firsts, times.searchsorted(now - self.max_age, "right"))
        return found

    def start(self, times: Floats, copies: Floats, now: float) -> int:
        """The index of the window's first row, among rows in order of time."""
        first = int(times.searchsorted(now - self.seconds, "right")) if self.seconds else len(times)
        if self.rows:
            newest = copies[-self.rows :]
            needed = len(newest)
            if newest.max(initial=1) > 1:
                needed = int(newest[::-1].cumsum(dtype=float).searchsorted(self.rows)) + 1
            first = min(first, max(len(times) - needed, 0))
        if self.cycle and first < len(times):
            cycles = max(math.ceil((now - times[first]) / self.cycle - 1e-9), 1)
            first = int(times.searchsorted(now - cycles * self.cycle, "right"))
        return max(first, int(np.searchsorted(times, now - self.max_age)))

    def lasts_until(self, times: Floats, copies: Floats, now: float) -> float:
        """Until when a window of these rows stays as it is, if no more come."""
        if not len(times) or self.cycle:
            return now if len(times) else math.inf
        by_rows = self.rows and copies[1:].sum(dtype=float) < self.rows
        return float(times[0]) + (self.max_age if by_rows else self.seconds)
