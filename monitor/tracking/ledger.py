"""Rows that wait for their labels, and labels that wait for their rows."""

import math
from collections.abc import Iterable
from itertools import repeat

import numpy as np
from xxhash import xxh3_64_intdigest

from monitor import limits
from monitor.arrays import Integers, Mask
from monitor.quantify.audit import UNLABELLED
from monitor.tracking.rows import Labels, Waiting

_FIRST = np.uint64(1)


def keys_of(ids: Iterable[str]) -> Integers:
    """Hash ids. Only the lowest bit tells `<id>/0` from `<id>`, which name the same lone row."""
    names = list(map(str.encode, ids))
    firsts = np.fromiter(map(bytes.endswith, names, repeat(b"/0")), bool, len(names))
    for row in np.flatnonzero(firsts).tolist():
        names[row] = names[row][:-2]
    hashes = np.fromiter(map(xxh3_64_intdigest, names), np.uint64, len(names))
    keys: Integers = hashes & ~_FIRST | firsts
    return keys


NO_ID = keys_of([""])[0]


class Ledger:
    """Capped by sampling on the id's hash, which keeps or drops a row and its label together.

    As with the window, one thread may append while another settles.
    """

    def __init__(self, classes: int, horizon: float) -> None:
        self._cap, self._horizon = limits.waiting_rows(classes), horizon
        times, keys, truths = np.empty(0), np.empty(0, np.uint64), np.empty(0, np.int16)
        scores, weights = np.empty((0, classes), np.float32), np.empty(0, np.float32)
        self.rows = Waiting(times, scores, weights, np.empty(0, np.uint16), keys, truths)
        self.labels = Labels(times, keys, truths)  # those without a row
        self.row_arrivals: list[Waiting] = []
        self.label_arrivals: list[Labels] = []
        self.joined = 0
        self._arrived_rows = 0
        self._stride = 1
        self._sorted_keys: tuple[Waiting | None, Integers] = (None, keys)

    def sampled(self, keys: Integers) -> Mask:
        kept: Mask = keys <= np.uint64((2**64 - 1) // self._stride)
        return kept

    def sample(self, rows: Waiting) -> Waiting:
        if self._stride == 1:
            return rows
        rows = rows[self.sampled(rows.keys)]
        return rows.replace(weights=np.maximum(rows.weights, np.float32(self._stride)))

    def append(self, rows: Waiting | None, labels: Labels | None) -> None:
        if rows:
            self.row_arrivals.append(rows)
        if labels:
            self.label_arrivals.append(labels)
        self._arrived_rows += len(rows or ()) + len(labels or ())

    @property
    def crowded(self) -> bool:
        return self._arrived_rows > self._cap // 2 or len(self.label_arrivals) > 5000

    def holds(self, keys: Integers, arriving: Waiting | None) -> Mask:
        """Which labels' keys have a row, here or among those arriving with them."""
        arrived = [rows.keys for rows in [*self.row_arrivals, arriving] if rows]
        if self._sorted_keys[0] is not (rows := self.rows):
            self._sorted_keys = (rows, np.sort(rows.keys))
        recent = np.sort(np.concatenate([rows.keys[:0], *arrived]))
        held = np.zeros(len(keys), bool)
        for known in (self._sorted_keys[1], recent):
            held |= (_find(known, keys) >= 0) | (_find(known, keys & ~_FIRST) >= 0)
        return held

    def settle(self, now: float) -> Labels:
        """Join what has arrived, and return the labels that gave up on their rows."""
        new_rows, new_labels = self.row_arrivals[:], self.label_arrivals[:]
        self._arrived_rows = 0
        rows, labels = self.rows, self.labels
        if new_rows or new_labels:
            rows = Waiting.join([rows, *new_rows])
            labels = Labels.join([labels, *new_labels])
            self._stride = 2 ** math.ceil(math.log2(max(rows.total() / self._cap, 1)))
            rows, labels = _join(self.sample(rows), labels[self.sampled(labels.keys)])
        oldest = now - self._horizon
        if len(rows) and rows.times[0] < oldest:
            rows = rows[int(rows.times.searchsorted(oldest)) :]
        given_up = max(int(labels.times.searchsorted(oldest)), len(labels) - self._cap)
        if rows is not self.rows:
            self.joined = int(np.count_nonzero(rows.truths != UNLABELLED))
        self.rows, self.labels = rows, labels[given_up:]
        # Only now, so that `holds` finds each row in one place or the other.
        del self.row_arrivals[: len(new_rows)], self.label_arrivals[: len(new_labels)]
        return labels[:given_up]


def _join(rows: Waiting, labels: Labels) -> tuple[Waiting, Labels]:
    """Write labels into their rows. Of several for one id, the last counts."""
    if not len(labels):
        return rows, labels
    keys, from_end = np.unique(labels.keys[::-1], return_index=True)
    latest = len(labels) - 1 - from_end
    # A sieve on 22 bits of the hash spares most rows the search.
    sieve = np.zeros(2**22, bool)
    sieve[keys << np.uint64(41) >> np.uint64(42)] = True
    near = np.flatnonzero(sieve[rows.keys << np.uint64(41) >> np.uint64(42)])
    found = np.stack([_find(keys, rows.keys[near]), _find(keys, rows.keys[near] | _FIRST)])
    used = np.where(found >= 0, latest[found], -1)
    label = used.max(axis=0)
    near, label = near[label >= 0], label[label >= 0]
    truths = rows.truths.copy()
    truths[near] = UNLABELLED
    # An id that was sent twice is still one label: it goes to the newer row.
    label, from_end = np.unique(label[::-1], return_index=True)
    truths[near[::-1][from_end]] = labels.truths[label]
    return rows.replace(truths=truths), labels[np.setdiff1d(latest, used)]


def _find(ordered: Integers, keys: Integers) -> Integers:
    """Each key's index in `ordered`, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = np.minimum(ordered.searchsorted(keys), len(ordered) - 1)
    return np.where(ordered[places] == keys, places, -1)
