"""What every format of table offers."""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from monitor.errors import ScoreError
from monitor.formats.refusal import RefusedError, show

SAMPLE_ROWS = 1_000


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
