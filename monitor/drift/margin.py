"""How a tick of `replay`, which stands for many, shows that an alert is near to a change.

Its margin, from 0 to 1, moves each threshold towards the alert. The daemon's ticks have none.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from monitor.arrays import Floats, Mask

# However long the window, some tests read only the newest rows. With this many new ones, or half
# of a shorter window, the margin is at its largest.
FULL_MARGIN_ROWS = 500
LARGEST_MARGIN = 0.9
BUCKET_MARGIN = 0.7  # where each of history's buckets has been looked at
FULL_MARGIN_PART = 0.25  # of a longer stretch, which has to be new for that


class Margin(NamedTuple):
    """What went unseen between two ticks grows with the new rows, as a random walk does."""

    size: float = 0
    new_rows: int = 0

    @classmethod
    def after(cls, new_rows: int, window_rows: int) -> Self:
        full = min(FULL_MARGIN_ROWS, max(window_rows / 2, 1))
        return cls(LARGEST_MARGIN * math.sqrt(min(new_rows / full, 1)), new_rows)

    def of(self, rows: Floats) -> Floats | float:
        """For stretches of these many rows."""
        if not self.size:
            return 0
        own: Floats = LARGEST_MARGIN * np.sqrt(self.new_rows / FULL_MARGIN_PART / rows)
        return np.minimum(own, self.size)


NO_MARGIN = Margin()


def leniency(firing: Mask | bool, margin: Floats | float) -> Floats:
    """0 for the thresholds at which an alert fires, and 1 for those at which it clears."""
    return np.where(firing, 1 - margin, margin)
