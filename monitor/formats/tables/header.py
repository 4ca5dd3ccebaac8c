"""Find the header of a CSV file among its first lines. A row of data is never taken for it."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from monitor.errors import ScoreError
from monitor.formats.cells import is_number
from monitor.formats.printed import is_printed
from monitor.formats.schema import FIELDS, MISSING
from monitor.formats.tables.table import numbered_names
from monitor.formats.tables.words import means_score, mentions_score, truth_rank

_WHOLE = re.compile(r"-?\d+(?:\.0)?")
_DIVIDED = re.compile(r"[,;|\t].*\d")
_CLASS_COLUMN = re.compile(r"(?i)p[_ ].|\S+$")

Lines = list[list[str]]


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    skipped: int  # lines before the first row
    headed: bool = True


class Rank(NamedTuple):
    """How likely a line is the header. Earlier fields weigh more."""

    known_names: int
    above_data: bool
    as_wide_as_rows: bool
    filled_cells: int
    place: int


def find_header(splits: Mapping[str, Lines], configured: Collection[str]) -> Header:
    """`splits` has the first lines' cells for each delimiter that they might have."""

    def is_known(name: str) -> bool:
        if name in configured or name.lower() in FIELDS or means_score(name):
            return True
        return _CLASS_COLUMN.match(name) is not None and (
            mentions_score(name) or truth_rank(name) > 0
        )

    found = [
        candidate
        for delimiter, lines in splits.items()
        for candidate in _candidates(delimiter, lines, is_known)
    ]
    if not found:
        if any(any(cells) for lines in splits.values() for cells in lines):
            raise ScoreError("no line names the columns. Write a header above the rows")
        raise ScoreError("the file is empty. Write a header, then the rows")
    return max(found, key=lambda candidate: candidate[0])[1]


def _candidates(
    delimiter: str, lines: Lines, is_known: Callable[[str], bool]
) -> Iterator[tuple[Rank, Header]]:
    """Each line that may be the header. Titles and notes may stand above it."""
    fullest, in_data = 0, False
    for index, cells in enumerate(lines):
        if remark := cells[0].startswith("#"):  # as savetxt marks its header
            first = cells[0][1:].strip()
            cells = cells[1:] if delimiter == " " and not first else [first, *cells[1:]]
        if not (filled := sum(map(bool, cells))):
            continue
        rows = [row for row in lines[index + 1 :] if any(row)]
        values = [cell for cell in cells if _is_value(cell) and not remark]
        fractions = not all(_WHOLE.fullmatch(cell) or cell.lower() in MISSING for cell in values)
        names = ["", *cells] if _has_row_names(cells, rows) else cells
        agrees = 2 * sum(len(row) == len(names) for row in rows) > len(rows)
        # One word such as Scores, or a sentence among cells that spaces divide, is a title.
        title = not agrees and rows and (delimiter == " " or filled == 1 < len(rows[-1]))
        known = 0 if title else min(sum(map(is_known, names)), 2)
        if len(cells) == 1 and not known and _DIVIDED.search(cells[0]):
            pass  # Another delimiter makes more of this line.
        elif values and fullest >= max(filled - 1, min(filled, 2)):
            pass  # Numbers may name classes, but not below a line that could be their header.
        elif values and not in_data and _is_first_row(cells, rows):
            header = Header(delimiter, numbered_names(len(cells)), index, headed=False)
            yield Rank(0, True, agrees, filled, index), header
        elif (known and not (fractions and index)) or not (in_data or fractions):
            place = -index if in_data or known > 1 else index
            yield (
                Rank(known, not in_data, agrees, filled, place),
                Header(delimiter, names, index + 1),
            )
        fullest = max(fullest, filled)
        in_data |= fractions and bool(rows) and filled >= sum(map(bool, rows[0]))


def _is_value(cell: str) -> bool:
    return (
        is_number(cell) or (is_printed(cell) and cell[0] in "[{") or cell.lower() in ("na", "nan")
    )


def _is_first_row(cells: list[str], rows: Lines) -> bool:
    """Whether a first line is data, as NumPy's savetxt writes no header."""
    if not all(map(is_number, cells)):
        return False
    if len(cells) == 1:  # pandas calls a nameless column 0.
        return cells != ["0"]
    if len(set(cells)) < len(cells) or not all(cell.lstrip("-").isdecimal() for cell in cells):
        return cells != ["0.0", "1.0"]
    if cells == ["1", "0"] and any({*row} == {"0", "1"} for row in rows):
        raise ScoreError("line 1 may be the classes 1 and 0, or a row. Write a header like p_1,p_0")
    return False


def _has_row_names(names: list[str], rows: Lines) -> bool:
    """R's write.table starts each row with its name, and gives that column none."""
    if len(rows) < 2 or len({row[0] for row in rows}) < len(rows):
        return False
    return all(len(row) == len(names) + 1 for row in rows) and any(row[-1] for row in rows)
