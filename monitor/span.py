"""How far back a window reaches."""

import math

import msgspec
import numpy as np

from monitor.arrays import Floats, Mask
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

    def half_turned(self, rows: Floats | float, seconds: Floats | float) -> Mask:
        """Whether so many new rows, over so long, make half of a window."""
        longest = max(self.seconds, self.cycle or 0)
        enough = np.logical_and(2 * rows >= max(self.rows, 1), 2 * seconds >= longest)
        turned: Mask = enough | np.logical_and(rows > 0, 2 * seconds >= self.max_age)
        return turned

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
