"""One segment's past: sums of its rows, in buckets of time that coarsen with age."""

from typing import Any, Self

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.config.values import DAY, HOUR
from monitor.drift.local_time import local

FINEST = 300.0  # seconds. It divides every time zone's offset
# How many days keep each size of bucket. Only days with rows count, so that neither a silence
# nor a wrong clock can push anything out.
FINE_DAYS, HOURLY_DAYS, KEPT_DAYS = 2, 29, 400
MOST_BUCKETS = int(FINE_DAYS * DAY / FINEST + HOURLY_DAYS * 24 + KEPT_DAYS)
# In heavy traffic the newest buckets are cut finer, once they have this many rows, so that a
# change and its end show at once. So many of them are kept.
SPLIT_ROWS, SPLIT_BUCKETS = 500, 32
INSTANT = 1e-3  # seconds, by which a bucket that is split off is later at least
_CELLS_AT_ONCE = 500_000  # of rows times classes, which bounds the memory that a large batch takes

# As evidence, a row counts by e: its own weight w, times its novelty (see `entities`).
# The columns of `totals`: the rows, and the sums of their novelty, of e, of w e, and of e where no
# entity is named.
ROWS, NOVEL_ROWS, WEIGHT, WEIGHT_SQUARES, ANONYMOUS = range(5)
# The columns of `sums`, for a class's calibrated score s: the sums of e s, w e s and w e s s.
SCORES, PRODUCTS, SQUARES = range(3)


class Buckets(msgspec.Struct, frozen=True, eq=False):
    """In order of time. Each lies within one local hour or, if it is a day wide, one local day."""

    starts: Floats
    widths: Floats
    totals: Floats  # (buckets, 5)
    sums: Floats  # (buckets, 3, classes)

    @classmethod
    def empty(cls, classes: int) -> Self:
        return cls(np.empty(0), np.empty(0), np.empty((0, 5)), np.empty((0, 3, classes), "f4"))

    @classmethod
    def of_rows(
        cls,
        times: Floats,
        scores: Floats,
        weights: Floats,
        copies: Floats,
        entities: Integers,
        novelty: Floats,
    ) -> Self:
        """Sum some rows, in order of time. `copies` is how many arrived rows each stands for."""
        step = max(_CELLS_AT_ONCE // scores.shape[1], 1)
        if len(times) > step:
            columns: tuple[Any, ...] = (times, scores, weights, copies, entities, novelty)
            cuts = range(0, len(times), step)
            return cls.join([cls.of_rows(*(c[at : at + step] for c in columns)) for at in cuts])

        starts, weights = (
            np.floor(times / FINEST) * FINEST,
            np.multiply(weights, copies, dtype=float),
        )
        evidence = weights * novelty
        anonymous = evidence * (entities == 0)
        totals = np.array([copies, copies * novelty, evidence, weights * evidence, anonymous])
        sums = np.empty((3, scores.shape[1], len(times)))
        sums[SCORES] = evidence * scores.T
        sums[PRODUCTS] = weights * sums[SCORES]
        sums[SQUARES] = sums[PRODUCTS] * scores.T
        firsts = firsts_of(starts)
        return cls(
            starts[firsts],
            np.full(len(firsts), FINEST),
            np.add.reduceat(totals, firsts, axis=1).T,
            np.add.reduceat(sums, firsts, axis=2).transpose(2, 0, 1).astype(np.float32),
        )

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        columns = zip(*map(msgspec.structs.astuple, parts), strict=True)
        joined = cls(*map(np.concatenate, columns))
        steps = joined.starts[1:] - joined.starts[:-1]
        if (steps > 0).all():
            return joined
        if (steps < 0).any():
            joined = joined[joined.starts.argsort(kind="stable")]
        return joined.merged(joined.starts, joined.widths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, places: slice | Integers | Mask) -> Self:
        return type(self)(*[column[places] for column in msgspec.structs.astuple(self)])

    def count(self) -> int:
        """The rows that came."""
        return round(float(self.totals[:, ROWS].sum()))

    def weight(self) -> float:
        return float(self.totals[:, WEIGHT].sum())

    def mean(self) -> Floats:
        """Each class's mean calibrated score, or 0 without rows."""
        mean: Floats = self.sums[:, SCORES].sum(axis=0, dtype=float) / (self.weight() or 1)
        return mean

    def together(self) -> float:
        """As how many independent rows of equal weight they all count."""
        return self.weight() ** 2 / float(self.totals[:, WEIGHT_SQUARES].sum())

    def evidence_rows(self) -> Floats:
        """As how many independent rows of equal weight each bucket counts."""
        return self.totals[:, WEIGHT] ** 2 / self.totals[:, WEIGHT_SQUARES]

    def counted_in(self, unit: float, scores: Floats) -> Self:
        """With no more effective rows in a bucket than `unit` goes into its weight.

        Where rows are weighted by score, a few light ones are no fair sample, however even their
        weights. The heavy rows that chance left out are taken to have these usual scores.
        """
        weight, weight_squares = self.totals[:, WEIGHT], self.totals[:, WEIGHT_SQUARES]
        lacking = np.maximum(unit * weight - weight_squares, 0)
        if not lacking.any():
            return self
        totals, sums = self.totals.copy(), self.sums.copy()
        totals[:, WEIGHT_SQUARES] += lacking
        sums[:, PRODUCTS] += lacking[:, None] * scores
        sums[:, SQUARES] += lacking[:, None] * scores**2
        return msgspec.structs.replace(self, totals=totals, sums=sums)

    def between(self, start: float, end: float) -> Self:
        """The buckets that begin at `start` or later, and before `end`."""
        return self[slice(*self.starts.searchsorted([start, end]).tolist())]

    def plus(self, new: Self, closed: float) -> Self:
        """With these sums added. The newest bucket takes no more if it began before `closed`."""
        if not len(self):
            return new
        last = float(self.starts[-1])
        if (same := new.starts == last // FINEST * FINEST).any():
            rows = max(self.totals[-1, ROWS], new.totals[same, ROWS].sum())
            start = max(last + INSTANT * (rows >= SPLIT_ROWS), closed)
            if start // FINEST == last // FINEST:
                new = msgspec.structs.replace(new, starts=np.where(same, start, new.starts))
        # Only the buckets from the new ones' time on are merged again.
        cut = min(
            int(self.starts.searchsorted(new.starts[0])), max(len(self) - 2 * SPLIT_BUCKETS, 0)
        )
        tail = self.join([self[cut:], new])
        keys = tail.starts // FINEST + (tail.starts >= closed) / 2
        if (keys[1:] == keys[:-1])[:-SPLIT_BUCKETS].any():
            keys[-SPLIT_BUCKETS:] = -1 - np.arange(SPLIT_BUCKETS)
            tail = tail.merged(keys, tail.widths)
        return self.join([self[:cut], tail])

    def merged(self, keys: Floats, widths: Floats) -> Self:
        """Neighbours with the same key become one bucket."""
        firsts = firsts_of(keys)
        return type(self)(
            self.starts[firsts],
            np.maximum.reduceat(widths, firsts),
            np.add.reduceat(self.totals, firsts),
            np.add.reduceat(self.sums, firsts),
        )

    def coarsened(self, today: int, timezone: str) -> Self:
        """As they are to be kept on this local day: at most about twice MOST_BUCKETS."""
        if not len(self):
            return self
        shown = local(self.starts, timezone)
        days = shown // DAY
        # Days after today, left by a clock that has since stepped back, age as earlier ones do.
        known = np.union1d(days, [today])
        ages = np.abs(known.searchsorted(days) - known.searchsorted(today))
        widths = np.select([ages < FINE_DAYS, ages < HOURLY_DAYS], [FINEST, HOUR], DAY)
        # A late row joins the bucket that its neighbours are already in.
        firsts = firsts_of(days)
        widest = np.maximum.reduceat(self.widths, firsts).repeat(np.diff(firsts, append=len(days)))
        widths = np.maximum(widths, np.where(widest == DAY, DAY, self.widths))
        keys = np.where(widths == DAY, days + 0.5, self.starts - shown % widths)
        kept = ages < KEPT_DAYS
        return self[kept].merged(keys[kept], widths[kept]) if kept.any() else self[:0]

    def moved(self, starts: Floats) -> Self:
        """At other times, as after a step of the clock."""
        steps = ((starts - self.starts) / FINEST).round() * FINEST
        return self.join([msgspec.structs.replace(self, starts=self.starts + steps)])

    def reordered(self, order: list[int]) -> Self:
        """With class `order[i]` moved to position i."""
        return msgspec.structs.replace(self, sums=self.sums[:, :, order])

    def rescaled(self, offsets: Floats, factors: Floats) -> Self:
        """As if each class's score s had been offset + factor * s."""
        sums, (signal, products, squares) = np.empty_like(self.sums), self.sums.swapaxes(0, 1)
        weight, weight_squares = self.totals[:, [WEIGHT]], self.totals[:, [WEIGHT_SQUARES]]
        sums[:, SCORES] = offsets * weight + factors * signal
        sums[:, PRODUCTS] = offsets * weight_squares + factors * products
        sums[:, SQUARES] = (
            offsets**2 * weight_squares + 2 * offsets * factors * products + factors**2 * squares
        )
        # A weaker model's scores move less, but their variance falls only as the factor does.
        mean = self.mean()
        variance = squares - 2 * mean * products + mean**2 * weight_squares
        sums[:, SQUARES] += np.maximum(factors - factors**2, 0) * variance
        return msgspec.structs.replace(self, sums=sums)


def firsts_of(keys: Floats | Integers) -> Integers:
    """Where each run of equal keys begins."""
    changes = np.ones(len(keys), bool)
    changes[1:] = keys[1:] != keys[:-1]
    return changes.nonzero()[0]
