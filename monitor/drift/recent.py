"""A segment's newest rows, as nested stretches that all end now."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from monitor.arrays import Floats, Integers
from monitor.config.values import DAY, HOUR
from monitor.drift.history import Buckets
from monitor.drift.stretches import Stretches
from monitor.drift.usual import LONGEST_BLOCKS, SHORTEST_ROWS, Usual

_LADDER = SHORTEST_ROWS * 2 ** (np.arange(80) / 2)  # the rows in each stretch
# A sliding stretch crosses a high level by chance about as often as this many independent tests
# would in the time that it covers. Its neighbours, which mostly cross with it, are counted apart.
TESTS_A_TURN = 3
# The time between tests is taken to lie between these. Without the second, the longest stretches
# would be tested at a level that the error in the usual could reach.
TEST_SECONDS = (20.0, 6 * HOUR)


@dataclass(frozen=True)
class Recent:
    usual: Usual
    starts: Floats  # of the buckets, newest first
    counted: Floats  # the rows back to each of them
    sums: Floats
    places: Integers  # the buckets at which the stretches begin, the shortest first
    stretches: Stretches
    spread: Floats  # that each is allowed
    doubt: Floats  # the variance of each one's expected log-odds

    @classmethod
    def of(cls, buckets: Buckets, usual: Usual, reach: float) -> Self | None:
        """The sums go back at least to the time `reach`. None where there are too few rows."""
        counted = usual.counted(buckets).evidence_rows()[::-1].cumsum()
        if not len(counted) or counted[-1] < SHORTEST_ROWS:
            return None
        places = np.unique(np.minimum(counted.searchsorted(_ladder(usual)), len(counted) - 1))
        held = max(int(places[-1]) + 1, len(buckets) - int(buckets.starts.searchsorted(reach)))
        buckets = buckets[-held:]
        sums = usual.terms(buckets)[::-1].cumsum(axis=0)
        return cls._of(usual, buckets.starts[::-1], counted[:held], sums, places, sums[places])

    @classmethod
    def _of(
        cls,
        usual: Usual,
        starts: Floats,
        counted: Floats,
        sums: Floats,
        places: Integers,
        own: Floats,
    ) -> Self:
        stretches = Stretches.of(own, usual.dispersion)
        spread = usual.allowance(stretches.rows[:, 0])
        doubt = usual.level_doubt + usual.rhythm_doubt(stretches)
        return cls(usual, starts, counted, sums, places, stretches, spread, doubt)

    def with_those_since(self, time: float) -> Self:
        """Also with the stretches as they were when each bucket from `time` on was the newest."""
        counted, sums, ladder = self.counted, self.sums, _ladder(self.usual)
        later = np.arange(self.place_of(time))  # for each of those, the bucket after it
        places = np.minimum(counted.searchsorted(counted[later, None] + ladder), len(counted) - 1)
        own = np.concatenate([sums[self.places], *(sums[places] - sums[later, None])])
        return self._of(self.usual, self.starts, counted, sums, np.append(self.places, places), own)

    @property
    def begins(self) -> Floats:
        """When each stretch begins, as a column."""
        return self.starts[self.places, None]

    def place_of(self, time: float) -> int:
        """The oldest bucket that begins at this time or later, or else the newest."""
        return max(int((self.starts >= time).sum()) - 1, 0)

    def since(self, time: float) -> Stretches:
        return Stretches.of(self.sums[[self.place_of(time)]], self.usual.dispersion)


def _ladder(usual: Usual) -> Floats:
    ladder: Floats = _LADDER[: _LADDER.searchsorted(LONGEST_BLOCKS * usual.block_rows) + 1]
    return ladder


def thresholds(usual: Usual, rows: Floats, rate: float) -> Floats:
    """The z for stretches of these many rows, at which false alerts begin at `rate` a second."""
    classes = len(usual.level)
    scales = 2 * np.log2(LONGEST_BLOCKS * usual.block_rows / SHORTEST_ROWS)
    tests = 2 * scales * (1 if classes == 2 else classes)
    seconds = np.minimum(rows * (DAY / usual.rows_a_day / TESTS_A_TURN), TEST_SECONDS[1])
    z: Floats = -scipy.special.ndtri(np.minimum((seconds + TEST_SECONDS[0]) * (rate / tests), 1e-3))
    return z
