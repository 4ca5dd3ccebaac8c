"""Rows at rest: columns of equal length that are cut, joined and thinned together."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask, Selection, take_rows

WHOLE = 0  # the segment code of rows that count only in the whole


class Columns(msgspec.Struct, frozen=True, eq=False):
    times: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Selection | Mask) -> Self:
        picked: Any = rows if isinstance(rows, slice) or rows.dtype != bool else rows.nonzero()[0]
        return type(self)(*(take_rows(column, picked) for column in msgspec.structs.astuple(self)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The parts in order of time. Rows of equal time keep their order."""
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            joined = filled[0]
        else:
            joined = cls(
                *map(np.concatenate, zip(*map(msgspec.structs.astuple, filled), strict=True))
            )
        if (joined.times[1:] < joined.times[:-1]).any():
            return joined[joined.times.argsort(kind="stable")]
        return joined

    def pieces(self, rows: int) -> Iterator[Self]:
        return (self[first : first + rows] for first in range(0, len(self), rows))

    def replace(self, **columns: Any) -> Self:
        return msgspec.structs.replace(self, **columns)


class Sample(Columns, frozen=True, eq=False):
    scores: Floats  # as the model gave them
    weights: Floats  # how many rows each stands for
    segments: Integers

    def by_segment(self) -> Iterator[tuple[int, Selection]]:
        """The whole, then each segment that has rows."""
        yield WHOLE, slice(None)
        if self.segments.any():
            order = self.segments.argsort(kind="stable")
            ends = np.bincount(self.segments).cumsum()
            for code in np.flatnonzero(np.diff(ends)).tolist():
                yield code + 1, order[ends[code] : ends[code + 1]]

    def without_segment(self, code: int) -> Self:
        return self.replace(segments=self.segments * (self.segments != code))

    def uneven_weights(self) -> Floats | None:
        """None where nothing was thinned, which is quicker to work with."""
        return self.weights if self.weights.max(initial=1) > 1 else None

    def total(self) -> int:
        weights = self.uneven_weights()
        return len(self) if weights is None else round(float(weights.sum(dtype=float)))


class Rows(Sample, frozen=True, eq=False):
    sources: Integers

    def thin(self, strides: Floats, rng: np.random.Generator) -> Self:
        """Let one row stand for each run of `strides[segment]`, drawn by weight.

        Runs lie within a segment and a source, and the row takes the run's whole weight, so
        counts stay exact and every stretch of time keeps its weight.
        """
        order = np.lexsort((self.sources, self.segments))
        kinds = (self.segments.astype(np.uint32) << 16 | self.sources)[order]
        weights = self.weights[order]
        ends = weights.cumsum(dtype=float)
        runs = (ends - weights) // strides[self.segments[order]]
        firsts = np.flatnonzero(np.r_[True, (runs[1:] != runs[:-1]) | (kinds[1:] != kinds[:-1])])
        totals = np.add.reduceat(weights, firsts)
        draws = (ends - weights)[firsts] + rng.random(len(firsts)) * totals
        chosen = order[np.minimum(ends.searchsorted(draws, side="right"), len(order) - 1)]
        in_time = chosen.argsort()
        return self[chosen[in_time]].replace(weights=totals[in_time])


class Prepared(Rows, frozen=True, eq=False):
    """With what every tick needs, worked out once."""

    calibrated: Floats
    predicted: Integers
    confidence: Integers

    def raw(self) -> Rows:
        return Rows(self.times, self.scores, self.weights, self.segments, self.sources)


class Waiting(Sample, frozen=True, eq=False):
    """Rows that have a label, or may yet get one."""

    keys: Integers
    truths: Integers


class Labels(Columns, frozen=True, eq=False):
    keys: Integers
    truths: Integers
