"""One segment's sums in format 2: the alerts' by bucket of time, and the periods' by local day."""

import math

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, firsts_of
from monitor.ledger.buckets import SLOT
from monitor.rows import Rows

INSTANT = 1e-3  # seconds


class OldBuckets(msgspec.Struct, frozen=True, eq=False):
    """As in `Sums`, but s is a calibrated score under the score prior."""

    starts: Floats
    widths: Floats
    totals: Floats  # by bucket: rows, rows after the discount for bursts, e, w e, anonymous e
    sums: Floats  # by bucket, term and class: e s, w e s, w e s s


class History(msgspec.Struct, frozen=True, eq=False):
    classes: tuple[str, ...]
    buckets: OldBuckets
    scored_by: str  # the version, reference and calibration that its scores are in the units of
    floor: Floats | None  # with a reference, a mean score is `floor + gain * share`
    gain: Floats | None
    rolled_out: float  # buckets that begin before this were scored otherwise
    learnt_until: float  # the end of the `history` file
    day: int

    def rows_since(self, time: float) -> float:
        return float(self.buckets.totals[self.buckets.starts >= time, 0].sum())


class Days(msgspec.Struct, frozen=True, eq=False):
    segment: str
    classes: tuple[str, ...]
    days: Integers
    sums: Floats  # by day, term and class


class Strain(msgspec.Struct, frozen=True):
    learnt_with: str = ""  # the quantifier's name
    strain: tuple[float, float, float] = (0, 0, 0)  # its mean, in so many rows and windows


class OldSums(msgspec.Struct, frozen=True, eq=False):
    version: int
    time: float  # no row is later
    rollouts: list[float]  # when earlier versions stopped
    history: History
    days: Days
    estimator: Strain = Strain()

    def ends(self) -> Floats:
        """Heavy traffic cut five minutes into buckets that all begin within an instant or so. Those
        are taken to share the time by their rows."""
        buckets = self.history.buckets
        slots, rows = buckets.starts // SLOT * SLOT, buckets.totals[:, 0]
        firsts = firsts_of(slots)
        sizes = np.diff(firsts, append=len(slots))
        following = np.append(slots[firsts[1:]], math.inf)[: len(firsts)].repeat(sizes)
        ends = np.minimum(np.maximum.accumulate(slots + buckets.widths), following)
        ends = np.minimum(ends, self.time + INSTANT)
        later = rows.cumsum()[firsts + sizes - 1].repeat(sizes) - rows.cumsum()
        ends -= (ends - slots) * later / np.add.reduceat(rows, firsts).repeat(sizes)
        found: Floats = np.maximum(ends, buckets.starts + INSTANT / 2)
        return found

    def real_time(self, start: float) -> float:
        """When the bucket that is said to begin then really did."""
        starts = self.history.buckets.starts
        at = int(starts.searchsorted(start))
        if 0 < at < len(starts) and starts[at] == start:
            return max(start, float(self.ends()[at - 1]))
        return start


class Unread(msgspec.Struct, frozen=True, eq=False):
    """What `Change.unread` holds: one segment's sums, or rows that were yet to be summed."""

    classes: tuple[str, ...]
    sums: OldSums | None = None
    rows: Rows | None = None
