"""The ledger's table: how rows are cut into buckets of time, and how those coarsen with age.

The rows' times alone cut buckets, so the same rows give the same buckets however they arrive.
"""

from collections.abc import Sequence
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Floats, Integers, Mask, firsts_of, sizes_of
from monitor.config.values import DAY, HOUR
from monitor.ledger.calendar import local
from monitor.quantify.sums import JudgeSums, LabelSums, Sums, Terms
from monitor.rows import Columns

SLOT = 300.0  # seconds: no new bucket is longer. It divides every time zone's offset
# A bucket with this many rows ends at the next multiple of `interval`. A resource cap: with fewer,
# alerts would come a few rows sooner, and cost more.
ENOUGH_ROWS = 32
# Resource caps. A bucket takes the largest of these widths that goes so many times into its age.
WIDTHS, RESOLUTION = np.array([1e-3, 2, 10, 60, SLOT, HOUR]), 12
RHYTHM_DAYS = 29  # four weeks and today keep their hours. Only days with rows count

# The bits of `marks`, which say for the charts what was going on.
UNUSUAL, SHIFT, MISFIT = 1, 2, 4
SPOILT = 8  # its version misfit beside one that did not, so that it is no evidence

Kind = TypeVar("Kind", bound=Terms)


class Buckets(Columns, frozen=True, eq=False):
    """In order of `times`, at which they end. A bucket has an entry for each reference in it."""

    starts: Floats  # the time of its first row
    days: Integers  # its local day's number, and the zone that this was counted in
    zones: NDArray[np.bytes_]
    versions: Integers
    references: Integers  # the code of the profile that summed its rows
    from_file: Mask  # a `history` file gave it
    rows: Floats  # exact, unlike the sums
    rejected: Floats  # rows that came in its time, or in the silence after it
    drift: Floats  # (n, 2): what was known as it began. See `DriftMemory.known`
    marks: Integers  # (n, k)
    levels: Floats  # (n, k): the usual's as it was judged, or NaN. It is for the charts too
    values: Floats  # float32, of `Sums`
    label_values: Floats  # of `LabelSums`. It has no columns until a label comes
    judge_values: Floats  # the same, of `JudgeSums`

    @classmethod
    def empty(cls, classes: int) -> Self:
        none = np.empty(0)
        return cls.of(
            none, none, "UTC", 0, none.astype(int), Sums.zeros(0, classes), np.empty((0, 2))
        )

    @classmethod
    def of(
        cls,
        starts: Floats,
        ends: Floats,
        zone: str,
        version: int,
        references: Integers,
        sums: Sums,
        drift: Floats,
    ) -> Self:
        count = len(ends)
        return cls(
            times=ends,
            starts=starts,
            days=(local(starts, zone) // DAY).astype(np.int32),
            zones=np.full(count, zone, "S32"),
            versions=np.full(count, version, np.uint16),
            references=references,
            from_file=np.zeros(count, bool),
            rows=sums.rows[:, 0].round(),
            rejected=np.zeros(count, np.float32),
            drift=drift.astype(np.float32),
            marks=np.zeros((count, sums.classes), np.uint8),
            levels=np.full((count, sums.classes), np.nan, np.float16),
            values=sums.values.astype(np.float32),
            label_values=np.empty((count, 0), np.float32),
            judge_values=np.empty((count, 0), np.float32),
        )

    @property
    def sums(self) -> Sums:
        return Sums(self.values, self.marks.shape[1])

    @property
    def has_labels(self) -> bool:
        return bool(self.label_values.shape[1])

    @property
    def labels(self) -> LabelSums:
        return self._or_zeros(LabelSums, self.label_values)

    @property
    def has_judge(self) -> bool:
        return bool(self.judge_values.shape[1])

    @property
    def judged(self) -> JudgeSums:
        return self._or_zeros(JudgeSums, self.judge_values)

    def _or_zeros(self, kind: type[Kind], values: Floats) -> Kind:
        classes = self.marks.shape[1]
        if not values.shape[1]:
            values = np.zeros((len(self), kind.width(classes)), np.float32)
        return kind(values, classes)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if any(part.has_labels for part in parts):
            parts = [part.replace(label_values=part.labels.values) for part in parts]
        if any(part.has_judge for part in parts):
            parts = [part.replace(judge_values=part.judged.values) for part in parts]
        return super().join(parts)

    def plus(self, new: Self) -> Self:
        """A late bucket is added to the one that holds its time, if there is one."""
        if not len(self) or not len(new) or new.times[0] > self.times[-1]:
            return self.join([self, new])
        at = np.minimum(self.times.searchsorted(new.times), len(self) - 1)
        inside = (self.starts[at] < new.times) & (new.times <= self.times[at])
        inside &= self.days[at] == new.days
        both = self.join([self, new.replace(times=np.where(inside, self.times[at], new.times))])
        return both.merged(both.times)

    def is_spoilt(self, version: int) -> bool:
        """Whether the newest of its entries is."""
        return bool((self.marks[self.versions == version, 0][-1:] & SPOILT).any())

    def ages(self) -> Integers:
        """In days. Only those with rows count, so that no silence or wrong clock ages any."""
        known = np.unique(self.days)
        ages: Integers = np.abs(known.searchsorted(self.days[-1:]) - known.searchsorted(self.days))
        return ages

    def coarsened(self, zone: str, widest: float) -> Self:
        """`widest` is for the days that keep their rhythm."""
        if not len(self):
            return self
        ages = self.ages()
        cells = cells_by_age(self.starts, self.times[-1], ages, zone, widest)
        # A bucket must stay with one side of a change of reference, which its labels are read by.
        changes = np.zeros(len(self), int)
        for version in np.unique(self.versions):
            own = np.flatnonzero(self.versions == version)
            changes[own[firsts_of(self.references[own])[1:]]] = 1
        changes = changes.cumsum()[self.times.searchsorted(self.times, "right") - 1]
        return self.merged(cells, changes)

    def by_day(self) -> Self:
        return self.merged()

    def merged(self, *keys: Floats | Integers) -> Self:
        """Neighbours with the same keys become one bucket."""
        firsts = firsts_of(self.days, self.zones, self.from_file, *keys)
        if len(firsts) == len(self):
            return self
        sizes = sizes_of(firsts, len(self))
        groups = np.arange(len(firsts)).repeat(sizes)
        starts = np.minimum.reduceat(self.starts, firsts)
        ends = np.maximum.reduceat(self.times, firsts)
        table = self
        if len(firsts_of(groups, self.references, self.versions)) > len(firsts):
            table = self[np.lexsort((self.references, self.versions, groups))]
            firsts = firsts_of(groups, table.references, table.versions)
        return table[firsts].replace(
            times=ends[groups[firsts]],
            starts=starts[groups[firsts]],
            rows=np.add.reduceat(table.rows, firsts),
            rejected=np.add.reduceat(table.rejected, firsts),
            marks=np.bitwise_or.reduceat(table.marks, firsts),
            values=np.add.reduceat(table.values, firsts),
            label_values=np.add.reduceat(table.label_values, firsts),
            judge_values=np.add.reduceat(table.judge_values, firsts),
        )

    def reordered(self, order: list[int]) -> Self:
        """With class `order[i]` moved to position i."""
        labels = self.labels.reordered(order).values if self.has_labels else self.label_values
        judged = self.judged.reordered(order).values if self.has_judge else self.judge_values
        values = self.sums.reordered(order).values
        return self.replace(
            marks=self.marks[:, order],
            levels=self.levels[:, order],
            values=values,
            label_values=labels,
            judge_values=judged,
        )


def cells_by_age(
    times: Floats, newest: float, days_old: Integers, zone: str, widest: float
) -> Floats:
    """Where the cell of time begins that each of `times` is kept in, by the local clock."""
    widths = WIDTHS[np.maximum(WIDTHS.searchsorted((newest - times) / RESOLUTION, "right") - 1, 0)]
    if widest > HOUR:  # Few buckets are to be kept, so all ages are coarser.
        widths = np.select([widths >= SLOT, widths >= 10], [widest, SLOT], widths)
    widths = np.where(days_old < RHYTHM_DAYS, widths, np.inf)
    return np.where(
        np.isinf(widths), 0, local(times, zone) // np.minimum(widths, DAY) * np.minimum(widths, DAY)
    )


def cut(times: Floats, copies: Floats, interval: float) -> tuple[Integers, Floats]:
    """For rows in order of time: the row at which each bucket begins, and the time that it ends."""
    slots, ticks = np.floor(times / SLOT), np.floor(times / interval)
    runs = firsts_of(slots, ticks)
    slots, slot_ends = slots[runs], (slots[runs] + 1) * SLOT
    before = np.append(0, np.add.reduceat(copies, runs, dtype=float).cumsum())
    enough = before.searchsorted(before[:-1] + ENOUGH_ROWS - 1e-3)
    in_slot = slots.searchsorted(slots, "right")
    following, at, firsts = np.minimum(enough, in_slot).tolist(), 0, []
    while at < len(runs):
        firsts.append(at)
        at = following[at]
    lasts = np.array([*firsts[1:], len(runs)]) - 1
    ends = np.minimum((ticks[runs[lasts]] + 1) * interval, slot_ends[firsts])
    return runs[firsts], np.where(enough[firsts] <= in_slot[firsts], ends, slot_ends[firsts])


def running(values: Floats, firsts: Integers, ends: Integers, sizes: Floats) -> Floats:
    """The sums of `values[first:end]`, for many such stretches, by way of a cumulative sum.

    One huge weight would swamp all later terms of that, so entries whose `sizes` are far above the
    rest have a sum of their own.
    """
    start = int(firsts.min(initial=len(values)))
    values, sizes = (each[start : ends.max(initial=0)] for each in (values, sizes))
    parts = [values]
    if len(values) and (huge := sizes > 1e8 * sizes.min(where=sizes > 0, initial=np.inf)).any():
        parts = [values * mask[:, None] for mask in (huge, ~huge)]
    total = np.zeros((*firsts.shape, values.shape[1]))
    for part in parts:
        before = np.zeros((len(values) + 1, values.shape[1]))
        np.cumsum(part, axis=0, dtype=float, out=before[1:])
        total += before[ends - start] - before[firsts - start]
    return total
