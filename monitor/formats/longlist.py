"""Parts of a large body that stay text until they are needed."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

PART_BYTES = 2**16  # of text in one part, unless a single item is longer


class LongList:
    """A list that is parsed one part at a time, as its items take many times their text.

    >>> digits = LongList([(2, lambda: [0, 1]), (3, lambda: [2, 3, 4])])
    >>> len(digits), digits[3], digits[1:4]
    (5, 3, [1, 2, 3])
    """

    def __init__(self, parts: Sequence[tuple[int, Callable[[], list[Any]]]]) -> None:
        """Each part is its number of items, and the function that gives them."""
        self.cuts = [0, *accumulate(count for count, _ in parts)]
        self._parsers = [parser for _, parser in parts]
        self._latest: tuple[int, list[Any]] = (-1, [])

    def __len__(self) -> int:
        return self.cuts[-1]

    def __repr__(self) -> str:
        return f"a list of {len(self):,}"

    def __getitem__(self, wanted: int | slice) -> Any:
        if isinstance(wanted, int):
            return self[wanted : wanted + 1][0]
        start, stop, _ = wanted.indices(len(self))
        items: list[Any] = []
        while (at := start + len(items)) < stop:
            index = bisect_right(self.cuts, at) - 1
            items += self._part(index)[at - self.cuts[index] : stop - self.cuts[index]]
        return items

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self._parsers)):
            yield from self._part(index)

    def _part(self, index: int) -> list[Any]:
        if self._latest[0] != index:
            items = self._parsers[index]()
            if len(items) != self.cuts[index + 1] - self.cuts[index]:
                raise ValueError("a list has a comma too many")
            self._latest = index, items
        return self._latest[1]


class LongMapping(NamedTuple):
    """A JSON object with too many members to hold at once."""

    parts: Sequence[Callable[[], dict[str, Any]]]


LISTS = (list, LongList)
