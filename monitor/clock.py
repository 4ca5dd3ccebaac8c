"""Steps of the wall clock, and silences that may be such steps. Neither erases anything.

After a step, every stored time moves with the clock, so that rows keep their ages. Days keep their
dates. A step forward while the daemon is stopped looks like an outage, and counts as one. What it
would have aged out is held for a while, and a step back that undoes it moves only the later times.
"""

import math
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats


class Step(NamedTuple):
    seconds: float
    now: float  # after it
    after: float = -math.inf  # earlier times were right, and stay

    def move(self, times: Floats) -> Floats:
        moved = np.maximum(times + self.seconds, self.after)
        return np.where(times > self.after, moved, times)

    def move_one(self, time: float) -> float:
        return float(self.move(np.array(time)))


class Hold(NamedTuple):
    """What came `before` an edit or a silence is not erased `until` then, as it may be undone."""

    before: float = -math.inf
    until: float = -math.inf

    def extended(self, now: float, seconds: float) -> "Hold":
        return Hold(now, max(self.until, now + seconds))

    def moved(self, step: Step) -> "Hold":
        return Hold(*map(step.move_one, self))

    def keeps(self, now: float) -> float:
        """The time before which nothing is to be erased."""
        return self.before if now < self.until else -math.inf
