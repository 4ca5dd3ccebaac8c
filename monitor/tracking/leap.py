"""A leap of the wall clock that the machine's other clocks did not make.

If the clock was set forward, the daily rhythm must move with it. If a virtual machine was paused,
the time did pass, and the rhythm must stay. No clock can tell these apart, but the next rows can.
"""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.config.values import HOUR
from monitor.drift.history import FINEST, Buckets, firsts_of
from monitor.drift.stretches import Stretches
from monitor.drift.usual import Usual
from monitor.tracking.clock import Gap

# The gain in squared z that decides. A z of 3.5 is rare by chance, and less than any page needs.
DECISIVE = 3.5**2


def was_a_step(leap: Gap, segments: Iterable[tuple[Usual, Buckets]]) -> bool | None:
    """By the class of a segment whose rows say it most clearly. None until one does."""
    gains = [0.0]
    for usual, buckets in segments:
        if len(after := buckets.between(leap.start + leap.length - FINEST, math.inf)):
            gains += (_distance(usual, after, 0) - _distance(usual, after, leap.length)).tolist()
    clearest = max(gains, key=abs)
    return clearest > 0 if abs(clearest) > DECISIVE else None


def _distance(usual: Usual, buckets: Buckets, ahead: float) -> Floats:
    """By class, each hour's squared z from the usual, summed, if the clock is so far ahead."""
    terms = usual.terms(msgspec.structs.replace(buckets, starts=buckets.starts - ahead))
    seen = Stretches.of(np.add.reduceat(terms, firsts_of(buckets.starts // HOUR)), usual.dispersion)
    doubt = usual.level_doubt + usual.rhythm_doubt(seen)
    z = seen.z(seen.expected, usual.allowance(seen.rows[:, 0]), doubt)
    distance: Floats = np.square(z).sum(axis=0)
    return distance
