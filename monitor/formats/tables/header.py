"""Find the header of a CSV file among its first lines. A row of data is never taken for it."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from monitor.errors import ScoreError
from monitor.formats.cells import is_number
from monitor.formats.printed import is_printed
from monitor.formats.schema import MISSING, NO_CLASSES
from monitor.formats.tables.table import numbered_names
from monitor.formats.tables.words import means_score, mentions_score, truth_rank

_WHOLE = re.compile(r"-?\d+(?:\.0)?")
_CLASS_COLUMN = re.compile(r"(?i)p[_ ].|\S+$")

Lines = list[list[str]]


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    skipped: int  # lines before the first row
    headed: bool = True


def find_header(splits: Mapping[str, Lines], configured: Collection[str]) -> Header:
    """`splits` has the first lines' cells for each delimiter that they might have."""

    def is_known(name: str) -> bool:
        if name in configured or name.lower() in NO_CLASSES or means_score(name):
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
) -> list[tuple[tuple[int, ...], Header]]:
    """Each line that may be the header, with its rank. Titles and notes may stand above it."""
    found: list[tuple[tuple[int, ...], Header]] = []
    fullest, in_data = 0, False
    for index, cells in enumerate(lines):
        if not (filled := [cell for cell in cells if cell]):
            continue
        rows = [row for row in lines[index + 1 :] if any(row)]
        values = [cell for cell in filled if _is_value(cell)]
        fractions = not all(_WHOLE.fullmatch(cell) or cell.lower() in MISSING for cell in values)
        names = [cells[0].removeprefix("#").strip(), *cells[1:]]
        known = min(sum(map(is_known, names)), 2)
        # Numbers may name classes, but not below a line that could be their header.
        headed_above = fullest >= max(len(filled) - 1, min(len(filled), 2))
        if values and not headed_above and not in_data and _is_first_row(cells, rows):
            header = Header(delimiter, numbered_names(len(cells)), index, headed=False)
            found.append(((0, True, _agrees(cells, rows), len(filled), index), header))
        elif not (values and headed_above) and (known or not (in_data or fractions)):
            if _has_row_names(names, rows):
                names = ["", *names]
            if (
                len(filled) == 1
                and rows
                and sum(map(bool, rows[-1])) > 1
                and not _agrees(names, rows)
            ):
                known = 0  # One word, such as Scores, may be a title.
            if not (fractions and index):
                nearest = -index if in_data or known > 1 else index
                rank = known, not in_data, _agrees(names, rows), len(filled), nearest
                found.append((rank, Header(delimiter, names, index + 1)))
        fullest = max(fullest, len(filled))
        in_data |= fractions and bool(rows) and len(filled) >= sum(map(bool, rows[0]))
    return found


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


def _agrees(names: list[str], rows: Lines) -> bool:
    return 2 * sum(len(row) == len(names) for row in rows) > len(rows)


def _has_row_names(names: list[str], rows: Lines) -> bool:
    """R's write.table starts each row with its name, and gives that column none."""
    if len(rows) < 2 or len({row[0] for row in rows}) < len(rows):
        return False
    return all(len(row) == len(names) + 1 for row in rows) and any(row[-1] for row in rows)
