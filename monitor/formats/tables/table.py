"""What every format of table offers, and what a table's first rows say about its columns."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import IO, Any, AnyStr, NamedTuple, Protocol

import numpy as np

from monitor import limits
from monitor.arrays import Floats
from monitor.errors import RefusedError, ScoreError, show
from monitor.formats.cells import numbers
from monitor.formats.ordering import read_printed
from monitor.formats.schema import MISSING
from monitor.names import loose
from monitor.quantify.scores import unusable

SAMPLE_ROWS = 1_000
MOST = 0.9  # of the rows. A total or a few slips must not change what a column is taken for.
BLOCK_BYTES = 2**20
_LARGEST_BLOCK, _FEWEST_LINES = 8 * BLOCK_BYTES, 400  # Wide tables are read in larger blocks.


class UnclearError(ScoreError):
    """The names do not say which columns hold the scores or the labels."""


class Chunk(NamedTuple):
    columns: dict[str, Any]  # each a list of cells, or an array of float64
    rows: Sequence[int]  # where each row is in the file, counted from 1
    broken: Sequence[RefusedError] = ()  # about the lines that were left out


class Table(Protocol):
    names: list[str]
    unit: str  # what its rows are called in a message
    headed: bool  # If not, the names are "column 1", "column 2"...

    def sample(self, name: str) -> list[Any]:
        """A column's cells in some early rows, the same for every column."""

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        """Some of the columns. Those in `numbers` come as arrays where that is quicker."""


class Sample:
    def __init__(self, table: Table, cells: Callable[[str], list[Any]] | None = None) -> None:
        """`cells` gives a column of other rows than the table's own sample."""
        self.names = [name for name in table.names if name]
        self.headed = table.headed
        self.cells = cache(cells or table.sample)
        self.numbers = cache(lambda name: numbers(self.cells(name)))

    def __len__(self) -> int:
        return len(self.cells(self.names[0])) if self.names else 0

    def is_numeric(self, name: str) -> bool:
        filled = sum(cell is not None and cell != "" for cell in self.cells(name))
        return bool(2 * np.isfinite(self.numbers(name)).sum() > filled)

    def has_fractions(self, name: str) -> bool:
        values = self.numbers(name)
        return self.is_numeric(name) and bool((values[np.isfinite(values)] % 1).any())

    def holds_probabilities(self, name: str) -> bool:
        """Not counting a column of only 0 and 1, which is as likely to hold classes."""
        values = self.numbers(name)
        values = values[np.isfinite(values)]
        within = (values >= 0) & (values <= 1)
        return self.is_numeric(name) and within.mean() > MOST and bool((values[within] % 1).any())

    def matrix(self, names: Collection[str]) -> Floats:
        return np.column_stack([self.numbers(name) for name in names])

    def sum_to_one(self, names: Collection[str]) -> bool:
        scores = self.matrix(names)
        scores = scores[np.isfinite(scores).all(axis=1)]
        return len(scores) > 0 and bool((~unusable(scores)).mean() > 1 / 2)

    def labels(self, name: str) -> list[str]:
        """The cells in their loose spelling, "" for a missing one."""
        spelled = {cell: loose(cell) for cell in set(map(str, self.cells(name)))}
        found = (spelled[str(cell)] for cell in self.cells(name))
        return ["" if label in MISSING else label for label in found]

    def kinds(self, name: str) -> set[str]:
        return set(self.labels(name)) - {""}

    def nested(self, name: str) -> list[Any]:
        """The first few cells as lists or mappings, if that is what the column holds."""
        cells = [cell for cell in self.cells(name)[:20] if cell is not None and cell != ""]
        found = [read_printed(cell) if type(cell) is str else cell for cell in cells]
        found = [cell for cell in found if type(cell) in (list, dict) and cell]
        return found if 2 * len(found) > len(cells) else []


def sampled(rows: Sequence[Any], most: int = SAMPLE_ROWS) -> list[Any]:
    """The first rows, and some spread over the rest in case they are sorted."""
    first = most // 2
    return [*rows[:first], *rows[first :: len(rows) // first + 1]]


def numbered_names(count: int) -> list[str]:
    return [f"column {number}" for number in range(1, count + 1)]


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """The column of that name, or else the only one that differs just in case or spacing."""
    if wanted not in names:
        plain = _plain(wanted)
        found = [name for name in names if _plain(name) == plain]
        if len(set(found)) != 1:
            return None
        wanted = found[0]
    if names.count(wanted) > 1:
        raise ScoreError(f"two columns are named {show(wanted)}. Remove one")
    return wanted


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold().replace(" ", "_")


def blocks(stream: IO[AnyStr], newline: AnyStr) -> Iterator[AnyStr]:
    """Whole lines, a block at a time. Stops at the first line that is over the limit."""
    size, done = BLOCK_BYTES, 0
    while block := stream.read(size):
        lines = block.count(newline)
        room = limits.BODY_BYTES - (len(block) - block.rfind(newline) - 1)
        rest = stream.readline(room + 1)
        if len(rest) > room and not rest.endswith(newline):
            raise ScoreError(
                f"line {done + lines + 1} is over {limits.BODY_BYTES >> 20} MB long. "
                "Write each row on a line of its own"
            )
        yield block + rest
        done += lines + 1
        if lines < _FEWEST_LINES:
            size = min(2 * size, _LARGEST_BLOCK)
