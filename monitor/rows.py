"""Stored rows and labels: columns of equal length that are cut, joined and thinned together."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Self

import msgspec
import numpy as np

from monitor.arrays import (
    Floats,
    Integers,
    Mask,
    Selection,
    constant,
    firsts_of,
    is_constant,
    join_rows,
    take_rows,
)
from monitor.batch import NO_TRUTH as NO_TRUTH
from monitor.batch import UNSURE as UNSURE
from monitor.hashing import row_sums

WHOLE = 0  # the segment code of rows that count only in the whole

_ENDLESS = 2**40
_NOT_CALIBRATED = {
    "calibrated": np.empty((_ENDLESS, 0), np.float32),
    "steps": constant(0, np.int32, _ENDLESS),
}
_DEFAULTS = {
    "copies": constant(1, np.float32, _ENDLESS),
    "weights": constant(1, np.float32, _ENDLESS),
    "segments": constant(WHOLE, np.uint16, _ENDLESS),
    "sources": constant(0, np.uint16, _ENDLESS),
    "versions": constant(0, np.uint16, _ENDLESS),
    "keys": constant(0, np.uint64, _ENDLESS),
    "entities": constant(0, np.uint64, _ENDLESS),
    "truths": constant(NO_TRUTH, np.int16, _ENDLESS),
    "chances": constant(0, np.float32, _ENDLESS),
    "judged": constant(NO_TRUTH, np.int16, _ENDLESS),
    "judge_chances": constant(0, np.float32, _ENDLESS),
    "repeats": constant(0, np.float32, _ENDLESS),
    **_NOT_CALIBRATED,
}


class Columns(msgspec.Struct, frozen=True, eq=False):
    times: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Selection | Mask) -> Self:
        columns = msgspec.structs.astuple(self)
        if isinstance(rows, slice):
            return type(self)(*[column[rows] for column in columns])
        picked: Any = rows.nonzero()[0] if rows.dtype == bool else rows
        return type(self)(*[take_rows(column, picked) for column in columns])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The parts in order of time. Rows of equal time keep their order."""
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            joined = filled[0]
        else:
            joined = cls(*map(join_rows, zip(*map(msgspec.structs.astuple, filled), strict=True)))
        if (joined.times[1:] < joined.times[:-1]).any():
            return joined[joined.times.argsort(kind="stable")]
        return joined

    def between(self, start: float, end: float) -> Self:
        """From `start` on, and before `end`."""
        return self[slice(*self.times.searchsorted([start, end]).tolist())]

    def pieces(self, rows: int) -> Iterator[Self]:
        return (self[first : first + rows] for first in range(0, len(self), rows))

    def replace(self, **columns: Any) -> Self:
        return msgspec.structs.replace(self, **columns)


class Rows(Columns, frozen=True, eq=False):
    """The one table of rows: in the inbox, the window, the label join and on disk.

    A column that a model does not use is a constant, and takes no memory. Until a multi-label
    model's rows are split among its heads, scores may be NaN, and labels have a column for each.
    """

    scores: Floats  # (n, k), as the model gave them
    copies: Floats  # how many arrived rows each stands for, after thinning
    weights: Floats  # a row's own weight, above 0
    segments: Integers
    sources: Integers
    versions: Integers  # which version of the model scored it
    keys: Integers  # hashed ids, of rows that wait for a label
    entities: Integers  # hashed; 0 for none
    truths: Integers  # class indexes, NO_TRUTH or UNSURE
    chances: Floats  # of being drawn for the label queue; 0 for a row that was not drawn
    judged: Integers  # the same two, for a judge
    judge_chances: Floats
    repeats: Floats  # how many rows of its entity came shortly before it
    # Worked out once, in the window, and never stored.
    calibrated: Floats
    steps: Integers

    @classmethod
    def of(cls, times: Floats, scores: Floats, **columns: Any) -> Self:
        return cls(times, scores, **_defaults(len(times)) | columns)

    @classmethod
    def empty(cls, classes: int) -> Self:
        return cls.of(np.empty(0), np.empty((0, classes), np.float32))

    def uncalibrated(self) -> Self:
        return self.replace(**{name: none[: len(self)] for name, none in _NOT_CALIBRATED.items()})

    def count(self) -> int:
        """The arrived rows that these stand for."""
        return len(self) if _all_ones(self.copies) else round(float(self.copies.sum(dtype=float)))

    def weighting(self) -> Floats | None:
        """What each row counts for in an estimate. None where all count 1, which is quicker."""
        if _all_ones(self.weights):
            return None if _all_ones(self.copies) else self.copies
        return self.copies * self.weights

    def answers(self, *, by_judge: bool) -> Integers:
        return self.judged if by_judge else self.truths

    def drawn(self, *, by_judge: bool) -> Mask:
        return (self.judge_chances if by_judge else self.chances) > 0

    def labelled(self) -> Mask:
        """By anyone."""
        return are_given(self.truths) | are_given(self.judged)

    def lacking(self) -> Integers:
        """A hash of the classes for which each has no score, and 0 where there is none."""
        missing = np.isnan(self.scores)
        return (
            row_sums(missing.astype("f4")) if missing.any() else constant(0, np.uint64, len(self))
        )

    def without_labels(self) -> Self:
        return self.replace(**{n: _DEFAULTS[n][: len(self)] for n in ("keys", "truths", "judged")})

    def coded(self, codes: list[int]) -> Self:
        """For rows whose versions are still places among these."""
        if is_constant(places := self.versions):
            return self.replace(versions=constant(codes[places[0]], np.uint16, len(self)))
        return self.replace(versions=np.array(codes, np.uint16)[places])

    def by_version(self) -> Iterator[tuple[int, Selection]]:
        codes = self.versions[:1] if is_constant(self.versions) else np.unique(self.versions)
        for code in codes.tolist():
            yield code, slice(None) if len(codes) == 1 else np.flatnonzero(self.versions == code)

    def named_entities(self) -> Integers | None:
        """None where no row names one, which is quicker."""
        entities = self.entities
        return entities if (entities[:1] if is_constant(entities) else entities).any() else None

    def by_segment(self) -> Iterator[tuple[int, Selection]]:
        """The whole, then each segment that has rows."""
        yield WHOLE, slice(None)
        if (self.segments[:1] if is_constant(self.segments) else self.segments).any():
            order = self.segments.argsort(kind="stable")
            ends = np.bincount(self.segments).cumsum()
            for code in np.flatnonzero(np.diff(ends)).tolist():
                yield code + 1, order[ends[code] : ends[code + 1]]

    def reordered(self, order: list[int]) -> Self:
        """With class `order[i]` moved to position i."""
        truths, judged = _renumber(self.truths, order), _renumber(self.judged, order)
        return self.replace(scores=self.scores[:, order], truths=truths, judged=judged)

    def thin(self, strides: Floats, rng: np.random.Generator) -> Self:
        """Let one row stand for each run of `strides[segment]`, drawn by its weighting.

        A run's rows have the same segment, source, version and classes. The row takes all of its
        copies and weight, so counts stay exact and every stretch of time keeps its weight.
        """
        kinds = [self.lacking(), self.versions, self.sources, self.segments]
        kinds = [kind for kind in kinds if not is_constant(kind)]
        order = np.lexsort(kinds) if kinds else np.arange(len(self))
        copies = take_rows(self.copies, order)
        ends = copies.cumsum(dtype=float)
        runs = np.floor((ends - copies) / strides.take(take_rows(self.segments, order)))
        firsts = firsts_of(runs, *(take_rows(kind, order) for kind in kinds))
        totals = np.add.reduceat(copies, firsts)
        weighting = np.multiply(copies, take_rows(self.weights, order), dtype=float)
        run_weights = np.add.reduceat(weighting, firsts)
        # Each run's shares sum to 1, so run i takes up the line from i to i + 1.
        line = (weighting / run_weights.repeat(np.diff(firsts, append=len(order)))).cumsum()
        drawn = line.searchsorted(np.arange(len(firsts)) + rng.random(len(firsts)), side="right")
        chosen = order[drawn.clip(firsts, np.r_[firsts[1:], len(order)] - 1)]
        in_time = chosen.argsort()
        thinned = self[chosen[in_time]].replace(copies=totals[in_time])
        if is_constant(self.weights):
            return thinned
        return thinned.replace(weights=(run_weights / totals)[in_time].astype(np.float32))


class Labels(Columns, frozen=True, eq=False):
    """Labels that have yet to find their rows."""

    keys: Integers
    truths: Integers  # NO_TRUTH takes a label back
    by_judge: Mask

    @classmethod
    def of(cls, times: Floats, keys: Integers, truths: Integers, *, by_judge: bool = False) -> Self:
        return cls(times, keys, truths, constant(by_judge, bool, len(keys)))

    @classmethod
    def empty(cls) -> Self:
        return cls.of(np.empty(0), np.empty(0, np.uint64), np.empty(0, np.int16))

    def by_giver(self) -> Iterator[tuple[bool, Self]]:
        """The true labels, and then the judge's, if there are any."""
        for by_judge in (False, True):
            if (own := self.by_judge == by_judge).any():
                yield by_judge, self if own.all() else self[own]

    def reordered(self, order: list[int]) -> Self:
        return self.replace(truths=_renumber(self.truths, order))


def are_given(answers: Integers) -> Mask:
    """Which of these are labels. A multi-label model's need to be for only one class."""
    given: Mask = answers != NO_TRUTH
    return given if given.ndim == 1 else given @ np.ones(given.shape[1], bool)


@lru_cache(64)
def _defaults(rows: int) -> dict[str, Any]:
    return {name: column[:rows] for name, column in _DEFAULTS.items()}


def _all_ones(column: Floats) -> bool:
    return bool(column[0] == 1 if is_constant(column) else (column == 1).all())


def _renumber(truths: Integers, order: list[int]) -> Integers:
    if is_constant(truths) and truths[0] == NO_TRUTH:
        return truths
    # The last two places are those that UNSURE and NO_TRUTH index.
    renumbered: Integers = np.r_[np.argsort(order), UNSURE, NO_TRUTH].astype(np.int16)[truths]
    return renumbered
