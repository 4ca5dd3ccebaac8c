"""How a wary tick, which stands for many, shows that an alert is near to a change.

Its margin, from 0 to 1, moves each threshold towards the alert. The daemon's ticks have none.
"""

import math

import numpy as np

from monitor.arrays import Floats, Mask

# However long the window, some tests read only the newest rows. With this many new ones, or half
# of a shorter window, the margin is at its largest.
FULL_MARGIN_ROWS = 500
LARGEST_MARGIN = 0.9


def margin_after(new_rows: int, window_rows: int) -> float:
    """What went unseen between two ticks grows as a random walk does."""
    full = min(FULL_MARGIN_ROWS, max(window_rows / 2, 1))
    return LARGEST_MARGIN * math.sqrt(min(new_rows / full, 1))


def leniency(firing: Mask | bool, margin: float) -> Floats:
    """0 for the thresholds at which an alert fires, and 1 for those at which it clears."""
    return np.where(firing, 1 - margin, margin)
