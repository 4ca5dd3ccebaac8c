"""The rows of a large body, which are read a slice at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from monitor.formats.longlist import LongList
from monitor.formats.ordering import SentScores


class SlicedScores:
    def __init__(self, cuts: Sequence[int], read: Callable[[int, int], SentScores]) -> None:
        """`read` gives the rows from a start to a stop. No slice reaches across a cut."""
        self._cuts, self.read = cuts, read

    def __len__(self) -> int:
        return self._cuts[-1]

    def then(self, change: Callable[[SentScores, int], SentScores]) -> "SlicedScores":
        """`change` gets each slice, and the index of its first row."""
        return SlicedScores(self._cuts, lambda start, stop: change(self.read(start, stop), start))

    def spans(self, most: int) -> Iterator[tuple[int, int]]:
        for first, last in pairwise(self._cuts):
            for start in range(first, last, most):
                yield start, min(start + most, last)


FoundScores = SentScores | SlicedScores


def in_slices(items: Any, read: Callable[[Any], Any], per_row: int = 1) -> FoundScores:
    """The rows that `read` makes of items, now or, if they are still text, slice by slice."""
    if type(items) is not LongList:
        rows: SentScores = read(items)
        return rows
    cuts = sorted({cut // per_row for cut in items.cuts})
    return SlicedScores(cuts, lambda start, stop: read(items[start * per_row : stop * per_row]))
