"""Rows that wait for their labels, and labels that wait for their rows.

Past its cap the join samples on the id's hash, which keeps or drops a row and its label together.
Rows that were drawn for the label queue are all kept.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from monitor import limits
from monitor.arrays import Integers, Mask, constant
from monitor.hashing import FIRST_OF_BATCH, combine, row_sums
from monitor.rows import NO_TRUTH, Labels, Rows
from monitor.tracking.appender import Appender
from monitor.tracking.clock import Gap, running_age, without_gaps

LOT = 0.05  # of the horizon, by which the oldest row may outstay it
# A label whose row may have been left out of an earlier, coarser sample waits only this long, in
# case the row is still on its way. Any longer, it would be reported as a mistaken id.
LEFT_OUT_SECONDS = 900.0


class LabelJoin:
    def __init__(self, classes: int, horizon: float, room: int = 1) -> None:
        """`room` multiplies the cap."""
        self._cap, self._horizon = room * limits.waiting_rows(classes), horizon
        self.rows, self.labels = Rows.empty(classes), Labels.empty()
        self.stride, self._appender = 1, Appender()
        # Horizons that were edited away, each with when. They hold until their rows are gone.
        self.earlier_horizons: list[tuple[float, float]] = []
        self._counted: tuple[Rows, int] = (self.rows, 0)
        self._keys = (self.rows, WaitingKeys())

    @property
    def joined(self) -> int:
        if self._counted[0] is not (rows := self.rows):
            self._counted = (rows, int(np.count_nonzero(rows.truths != NO_TRUTH)))
        return self._counted[1]

    @property
    def keys(self) -> "WaitingKeys":
        same = self._keys[0].keys is self.rows.keys
        self._keys = (self.rows, self._keys[1] if same else WaitingKeys(self.rows.keys))
        return self._keys[1]

    def answered(self) -> Rows:
        """The rows from the label queue that have their labels."""
        return self.rows[(self.rows.chances > 0) & (self.rows.truths != NO_TRUTH)]

    def within_horizon(self, now: float) -> Rows:
        return self.rows[int(self.rows.times.searchsorted(now - self._horizon)) :]

    def add(self, rows: Sequence[Rows], labels: Sequence[Labels], *, again: bool = False) -> None:
        """With `again`, rows that are here already are left out."""
        if not rows and not labels:
            return
        if again and rows:
            reread = Rows.join(rows)
            new, held = _fingerprints(reread), _fingerprints(self.rows)
            rows = [reread[~np.isin(new, held)]]
            # Those that came as a sample from another replica now have their neighbours back.
            if (whole := np.isin(held, new) & (self.rows.copies > self.stride)).any():
                copies = np.where(whole, np.float32(self.stride), self.rows.copies)
                self.rows = self.rows.replace(copies=copies)
        parts = [self.rows, *rows]
        self.stride = _stride(sum(map(Rows.count, parts)), self._cap)
        joined, *added = (sample_rows(part, self.stride) for part in parts)
        joined = self._appender.join(joined, Rows.join(added)) if added else joined
        # Only a queue that draws more than the cap holds can leave this many.
        joined = joined[-2 * self._cap :] if len(joined) > 2 * self._cap else joined
        self.rows, loose = _join(joined, Labels.join([self.labels, *labels]))
        self.labels = sample_labels(loose, self.stride)

    def expired_rows(self, now: float, gaps: tuple[Gap, ...]) -> int:
        """How many of the oldest are to go. They go in lots, as their labels are then summed."""
        self.earlier_horizons = [
            (horizon, edited)
            for horizon, edited in self.earlier_horizons
            if horizon > max(self._horizon, running_age(edited, now, gaps))
        ]
        if not self._older(self.rows[:1], now - LOT * self._horizon, gaps):
            return 0
        return self._older(self.rows, now, gaps)

    def expire_labels(self, now: float, gaps: tuple[Gap, ...]) -> Labels:
        """Give the labels that gave up on their rows."""
        if self.stride > 1:  # Rows that have just expired make room for a finer sample.
            self.stride = _stride(self.rows.count(), self._cap)
        if not len(labels := self.labels):
            return labels
        if (coarsest := int(self.rows.copies.max(initial=1))) > self.stride:
            labels = labels[
                (labels.times > now - LEFT_OUT_SECONDS) | in_sample(labels.keys, coarsest)
            ]
        gone = max(self._older(labels, now, gaps), len(labels) - self._cap)
        self.labels = labels[gone:]
        return labels[:gone]

    def _older(self, table: Rows | Labels, now: float, gaps: tuple[Gap, ...]) -> int:
        oldest = now - max([self._horizon, *(horizon for horizon, _ in self.earlier_horizons)])
        old = table.times[: table.times.searchsorted(oldest)]
        return int(without_gaps(old, gaps).searchsorted(oldest)) if len(old) else 0


class WaitingKeys:
    """The ids of rows that wait. They are sorted only once a label asks."""

    def __init__(self, *keys: Integers) -> None:
        self._parts = keys

    @cached_property
    def _ordered(self) -> Integers:
        return np.sort(np.concatenate([np.empty(0, np.uint64), *self._parts]))

    def has(self, keys: Integers) -> Mask:
        """Which labels' keys have a row."""
        lone = keys & ~FIRST_OF_BATCH
        found: Mask = (_find(self._ordered, keys) >= 0) | (_find(self._ordered, lone) >= 0)
        return found


def sample_rows(rows: Rows, stride: int) -> Rows:
    if stride == 1 or rows.copies.min(initial=stride) >= stride:
        return rows
    if (drawn := rows.chances > 0).any():
        rows = rows[drawn | in_sample(rows.keys, stride)]
        copies = np.maximum(rows.copies, np.float32(stride))
        return rows.replace(copies=np.where(rows.chances > 0, rows.copies, copies))
    rows = rows[in_sample(rows.keys, stride)]
    if rows.copies.max(initial=0) <= stride:
        return rows.replace(copies=constant(stride, np.float32, len(rows)))
    return rows.replace(copies=np.maximum(rows.copies, np.float32(stride)))


def sample_to_fit(parts: Sequence[Rows], most: int) -> list[Rows]:
    """About `most` rows with a label and `most` without, or fewer, and all that were drawn."""
    labelled = sum(part[part.truths != NO_TRUTH].count() for part in parts)
    strides = _stride(labelled, most), _stride(sum(map(Rows.count, parts)) - labelled, most)
    return [
        sample_rows(part[(part.truths != NO_TRUTH) == has_label], stride)
        for part in parts
        for has_label, stride in zip((True, False), strides, strict=True)
    ]


def _stride(rows: int, most: int) -> int:
    """A power of two, so that each sample lies within the finer ones."""
    return 1 << math.ceil(math.log2(max(rows / most, 1)))


def sample_labels(labels: Labels, stride: int) -> Labels:
    return labels if stride == 1 else labels[in_sample(labels.keys, stride)]


def in_sample(keys: Integers, stride: int) -> Mask:
    kept: Mask = keys <= np.uint64((2**64 - 1) // stride)
    return kept


def _fingerprints(rows: Rows) -> Integers:
    return combine(rows.keys, row_sums(rows.scores))


def _join(rows: Rows, labels: Labels) -> tuple[Rows, Labels]:
    """Write labels into their rows. Of several for one id, the last counts."""
    if not len(labels):
        return rows, labels
    keys, from_end = np.unique(labels.keys[::-1], return_index=True)
    latest = len(labels) - 1 - from_end
    # A sieve on 22 bits of the hash spares most rows the search.
    sieve = np.zeros(2**22, bool)
    sieve[keys << np.uint64(41) >> np.uint64(42)] = True
    near = np.flatnonzero(sieve[rows.keys << np.uint64(41) >> np.uint64(42)])
    found = np.stack([_find(keys, rows.keys[near]), _find(keys, rows.keys[near] | FIRST_OF_BATCH)])
    used = np.where(found >= 0, latest[found], -1)
    label = used.max(axis=0)
    near, label = near[label >= 0], label[label >= 0]
    truths = rows.truths.copy()
    truths[near] = NO_TRUTH
    # An id that was sent twice is still one label: it goes to the drawn row, or else the newer.
    drawn_last = (rows.chances[near] > 0).argsort(kind="stable")
    near, label = near[drawn_last], label[drawn_last]
    label, from_end = np.unique(label[::-1], return_index=True)
    truths[near[::-1][from_end]] = labels.truths[label]
    return rows.replace(truths=truths), labels[np.setdiff1d(latest, used)]


def _find(ordered: Integers, keys: Integers) -> Integers:
    """Each key's index in `ordered`, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = np.minimum(ordered.searchsorted(keys), len(ordered) - 1)
    return np.where(ordered[places] == keys, places, -1)
