"""Rows on their way from a format to a tracker."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask, Texts

# The values of the `reason` label. A closed list keeps the number of series bounded.
REASONS = (
    "malformed",
    "not_a_number",
    "negative",
    "bad_sum",
    "wrong_width",
    "unknown_class",
    "bad_timestamp",
    "bad_weight",
    "future",
    "too_old",
    "wrong_version",
    "over_limit",
)


class Rejection(NamedTuple):
    origin: int  # the message that held the rows
    reason: str
    detail: str  # about the first of them, for a person
    rows: int = 1


class Label(NamedTuple):
    origin: int
    id: str
    name: str  # as sent: the tracker knows the classes


@dataclass(slots=True)  # Never changed, but a frozen one takes five times as long to make.
class Batch:
    """The usable rows of one or more messages, in their order, and what else those held."""

    scores: Floats  # (n, k) float32, in the model's class order, not renormalised
    times: Floats  # float64 epoch seconds, NaN where none is known
    origins: Integers  # each row's message, ascending; all 0 for a table
    segments: Texts | None = None  # "" for none
    ids: Texts | None = None  # "" for none; a batch's one id is already <id>/0, <id>/1...
    truths: Texts | None = None  # `label` cells beside the scores, "" for none
    entities: Texts | None = None  # "" for none
    weights: Floats | None = None  # float64, 0 or more
    stated: Mask | None = None  # the rows whose time is their own, and not their message's
    labels: tuple[Label, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    refused_labels: tuple[Rejection, ...] = ()

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | Mask) -> "Batch":
        """Some of the rows, without the labels and rejections."""
        optional = (self.segments, self.ids, self.truths, self.entities, self.weights, self.stated)
        cut: list[Any] = [None if column is None else column[rows] for column in optional]
        return Batch(self.scores[rows], self.times[rows], self.origins[rows], *cut)

    def keep(self, rows: slice | Mask) -> "Batch":
        """Some of the rows, with all that came beside them."""
        return replace(
            self[rows],
            labels=self.labels,
            rejections=self.rejections,
            refused_labels=self.refused_labels,
        )

    def reject(self, faulty: Mask, reason: str, explain: Callable[[int], str]) -> "Batch":
        """Turn rows into rejections. `explain` gets the index of each message's first one."""
        if not faulty.any():
            return self
        rows = np.flatnonzero(faulty)
        origins, firsts, counts = np.unique(
            self.origins[rows], return_index=True, return_counts=True
        )
        added = tuple(
            Rejection(int(origin), reason, explain(int(rows[first])), int(count))
            for origin, first, count in zip(origins, firsts, counts, strict=True)
        )
        return replace(self.keep(~faulty), rejections=self.rejections + added)
