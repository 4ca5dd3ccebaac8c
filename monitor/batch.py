"""Rows on their way from a format to a tracker."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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


NO, YES, NO_TRUTH, UNSURE = 0, 1, -1, -2  # the last two also stand in for a class's index
UNSURE_WORD = "unsure"


class Rejection(NamedTuple):
    origin: int  # the message that held the rows
    reason: str
    detail: str  # about the first of them, for a person
    rows: int = 1


# Such rows are another time's or another model's, so no estimate lacks them.
NOT_LOST = ("too_old", "wrong_version")


class Lost(NamedTuple):
    """What is known of rejected rows."""

    times: Floats  # NaN where unknown
    segments: Texts
    rows: Floats  # that each entry stands for; 0 for a whole message, of unknown size

    def take(self, entries: Mask) -> "Lost":
        return Lost(self.times[entries], self.segments[entries], self.rows[entries])

    def plus(self, other: "Lost | None") -> "Lost":
        return Lost._make(map(np.append, self, other)) if other else self


class Label(NamedTuple):
    origin: int
    id: str
    # As sent: the tracker knows the classes. None takes a label back. For a multi-label model it is
    # None, UNSURE_WORD, or for each class YES, NO, NO_TRUTH or UNSURE.
    name: str | tuple[int, ...] | None
    by_judge: bool = False


@dataclass(slots=True)  # Never changed, but a frozen one takes five times as long to make.
class Batch:
    """The usable rows of one or more messages, in their order, and what else those held."""

    # (n, k) float32, in the model's class order, not renormalised. A multi-label row has NaN for
    # each class that it lacks, and a score for at least one.
    scores: Floats
    times: Floats  # float64 epoch seconds, NaN where none is known
    origins: Integers  # each row's message, ascending; all 0 for a table
    segments: Texts | None = None  # "" for none
    ids: Texts | None = None  # "" for none; a batch's one id is already <id>/0, <id>/1...
    # `label` cells beside the scores, "" for none. For a multi-label model, (n, k) int16 of YES,
    # NO, NO_TRUTH and UNSURE.
    truths: NDArray[Any] | None = None
    entities: Texts | None = None  # "" for none
    weights: Floats | None = None  # float64, 0 or more
    stated: Mask | None = None  # the rows whose time is their own, and not their message's
    judged: NDArray[Any] | None = None  # `judge_label` cells, as `truths`
    versions: Integers | None = None  # places in the config's `versions`
    # What the scores were looked up by. Until a reference says what verdicts mean, their scores
    # are even. Each has a column for every class of a multi-label model, and else just one.
    verdicts: Texts | None = None  # "" for none
    confidences: Floats | None = None  # NaN for none
    labels: tuple[Label, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    refused_labels: tuple[Rejection, ...] = ()
    lost: Lost | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | Mask) -> "Batch":
        """Some of the rows, without the labels and rejections."""
        optional: tuple[Any, ...] = (
            self.segments,
            self.ids,
            self.truths,
            self.entities,
            self.weights,
            self.stated,
        )
        optional += (self.judged, self.versions, self.verdicts, self.confidences)
        cut: list[Any] = [None if column is None else column[rows] for column in optional]
        return Batch(self.scores[rows], self.times[rows], self.origins[rows], *cut)

    def keep(self, rows: slice | Mask) -> "Batch":
        """Some of the rows, with all that came beside them."""
        return replace(
            self[rows],
            labels=self.labels,
            rejections=self.rejections,
            refused_labels=self.refused_labels,
            lost=self.lost,
        )

    def part(self, first: int, end: int) -> "Batch":
        """Some of the rows, with their share of the rejections. The first has the labels."""
        shares = (
            each._replace(rows=each.rows * end // len(self) - each.rows * first // len(self))
            for each in self.rejections
        )
        rows = self[first:end] if first else self.keep(slice(end))
        rows.rejections = tuple(each for each in shares if each.rows)
        if lost := self.lost:
            edges = np.r_[-np.inf, np.fmax.accumulate(self.times)[1:], np.inf]
            own = np.where(np.isnan(lost.times), not first, edges[first] <= lost.times)
            rows.lost = lost.take(own & ~(lost.times >= edges[end]))
        return rows

    def lost_among(self, faulty: Mask) -> Lost:
        """A row without a time is taken to have that of the row before it."""
        known = np.maximum.accumulate(np.isfinite(self.times) * np.arange(len(self)))[faulty]
        segments = (
            np.full(len(known), "", object) if self.segments is None else self.segments[faulty]
        )
        return Lost(self.times[known], segments, np.ones(len(known)))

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
        lost = self.lost if reason in NOT_LOST else self.lost_among(faulty).plus(self.lost)
        return replace(self.keep(~faulty), rejections=self.rejections + added, lost=lost)
