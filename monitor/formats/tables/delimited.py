"""CSV and TSV, as programs, spreadsheets and people write them.

Arrow parses each block in which every line is a sound row. Any other block goes to Python's `csv`,
which is slower, but lets a fault name its line and spoil no other.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from monitor.errors import RefusedError, ScoreError
from monitor.formats.cells import is_number
from monitor.formats.ordering import is_printed
from monitor.formats.schema import FIELDS, MISSING
from monitor.formats.tables.table import BLOCK_BYTES, Chunk, blocks, numbered_names, sampled
from monitor.formats.tables.words import means_score, mentions_score, truth_rank
from monitor.names import from_cell

_DELIMITERS = ",\t;|"
_HEADER_LINES, _HEADER_BYTES = 50, 2**18
_WHOLE = re.compile(r"-?\d+(?:\.0)?")
_DIVIDED = re.compile(r"[,;|\t].*\d")
_CUT_AT_COMMAS = re.compile(r"\d+[;\t]\d")  # of numbers with decimal commas, cut at those
_ANSWER_COLUMN = re.compile(r"(?i)(?:verdict|confidence)$|(?:verdict|label)_\D")
_CLASS_COLUMN = re.compile(r"(?i)p[_ ].|\S+$")

# A quote that is still open after a block is taken to be stray.
csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))

Lines = list[list[str]]


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the file to its owner."""


class DelimitedTable:
    unit = "line"

    def __init__(self, file: io.BufferedReader, configured: Collection[str] = ()) -> None:
        """`configured` are the names of columns that the user has given."""
        # Bytes that are not UTF-8 spoil only the cells that hold them.
        self._blocks = blocks(_Borrowed(file, "utf-8-sig", "surrogateescape"), "\n")
        first = next(self._blocks, "")
        head = _head(first)
        records = {each: list(_records(head, each, ended=True)) for each in _delimiters(head)}
        splits = {
            delimiter: [_texts(cells or [""]) for _, cells in found]
            for delimiter, found in records.items()
        }
        self._delimiter, self.names, skipped, self.headed = _find_header(splits, configured)
        above = records[self._delimiter][:skipped]
        self._header = above[-1][1] if self.headed else None
        self._done = sum(lines for lines, _ in above)
        self._first = "".join(first.split("\n", self._done)[self._done :])

    def sample(self, name: str) -> list[Any]:
        index = self.names.index(name)
        return _texts([row[index] for row in self._sample])

    @cached_property
    def _sample(self) -> Lines:
        lines = _lines(self._first)
        some = lines if '"' in self._first else sampled(lines)  # A quoted cell may span lines.
        return sampled(list(self._by_line(some, ended=True)[0].values()))

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        places = {name: self.names.index(name) for name in (*numbers, *texts)}
        kinds = {
            str(at): pa.string() if name in texts else pa.float64() for name, at in places.items()
        }
        rest = ""
        for block in chain([self._first], self._blocks, [None]):
            if not (text := rest + (block or "")):
                continue
            if (table := self._at_once(text, kinds)) is not None:
                columns = {name: _column(table[str(at)]) for name, at in places.items()}
                yield Chunk(columns, range(self._done + 1, self._done + len(table) + 1))
                self._done, rest = self._done + len(table), ""
            else:
                rows, broken, read = self._by_line(lines := _lines(text), ended=block is None)
                columns = {
                    n: _texts([row[at] for row in rows.values()]) for n, at in places.items()
                }
                yield Chunk(columns, list(rows), broken)
                self._done, rest = self._done + read, "".join(lines[read:])

    def _at_once(self, text: str, kinds: dict[str, Any]) -> Any:
        """Arrow's table, if each line is a sound row."""
        text = text.removesuffix("\n")
        padded = '"' in text and (f'{self._delimiter} "' in text or '\n "' in text)
        if self._delimiter == " " or padded or text.count('"', text.rfind("\n") + 1) % 2:
            return None
        with suppress(pa.ArrowInvalid, UnicodeEncodeError):
            data, names = text.encode(), list(map(str, range(len(self.names))))
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pa.csv.ParseOptions(delimiter=self._delimiter),
                pa.csv.ConvertOptions(column_types=kinds, include_columns=[*kinds], null_values=[]),
            )
            return table if len(table) == text.count("\n") + 1 else None
        return None

    def _by_line(
        self, lines: list[str], *, ended: bool
    ) -> tuple[dict[int, list[str]], list[RefusedError], int]:
        """The rows by their line in the file, the faults of the others, and the lines read."""
        rows, broken, read, width = {}, [], 0, len(self.names)
        for taken, cells in _records(lines, self._delimiter, ended=ended):
            line, read = self._done + read + 1, read + taken
            if cells is None:
                detail = f"line {line}: a quote is stray or never closed. Double or remove it"
                broken.append(RefusedError("malformed", detail))
            elif len(cells) > width and "".join(cells[width:]).strip():
                detail = f"line {line}: {len(cells)} cells under {width} names. Quote any cell"
                broken.append(
                    RefusedError("wrong_width", f"{detail} that holds {self._delimiter!r}")
                )
            elif "".join(cells).strip() and cells != self._header:
                rows[line] = cells if len(cells) >= width else cells + [""] * (width - len(cells))
        return rows, broken, read


def _lines(text: str) -> list[str]:
    return io.StringIO(text).readlines()


def _records(
    lines: list[str], delimiter: str, *, ended: bool
) -> Iterator[tuple[int, list[str] | None]]:
    """How many lines each record takes, and its cells, or None for a line with a stray quote.

    Unless the lines have `ended`, it stops before a quoted cell that the next ones may close.
    """
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
    form: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    at = 0
    while (start := at) < len(lines):
        reader = csv.reader(map(lines.__getitem__, range(start, len(lines))), strict=True, **form)
        try:
            for cells in reader:
                yield start + reader.line_num - at, cells
                at = start + reader.line_num
        except csv.Error as error:
            if not ended and "end of data" in str(error):
                return
            # Padding after a closing quote is no fault.
            closed = lines[at].count('"') % 2 == 0 and len(lines[at]) < csv.field_size_limit()
            yield 1, next(csv.reader([lines[at]], **form)) if closed else None
            at += 1


def _column(column: Any) -> Any:
    if column.type == pa.string():
        return _texts(column.to_pylist())
    # `to_numpy` would load pandas, where it is installed, which takes longer than most files.
    return np.from_dlpack(column.combine_chunks())


def _texts(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    return list(map(from_cell, cells)) if "'" in "".join(cells) else cells


def _head(text: str) -> list[str]:
    """The lines among which the header must be."""
    lines = list(islice(io.StringIO(text), _HEADER_LINES))
    if lines and len(lines[0]) > BLOCK_BYTES:
        raise ScoreError(f"line 1 is over {BLOCK_BYTES >> 20} MB long. Start with a header")
    ends = np.cumsum([len(line) for line in lines])
    return lines[: max(int(ends.searchsorted(_HEADER_BYTES)), 3)]


def _delimiters(lines: list[str]) -> str:
    """Spaces divide cells only where nothing else does, as in NumPy's and R's defaults."""
    head = "".join(lines)
    last = re.sub('"[^"]*"', "", head.rstrip()).rpartition("\n")[2]
    spaced = " " in last and not any(mark in last for mark in _DELIMITERS + "[")
    found = [each for each in _DELIMITERS if each in head]
    absent = [each for each in _DELIMITERS if each not in head]  # for a single column
    return "".join(found + absent[:1]) + " " * spaced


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


def _find_header(splits: Mapping[str, Lines], configured: Collection[str]) -> Header:
    """`splits` has the first lines' cells for each delimiter that they might have.

    A row of data is never taken for the header.
    """

    def is_known(name: str) -> bool:
        if name in configured or name.lower() in FIELDS or means_score(name):
            return True
        if _ANSWER_COLUMN.match(name):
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
        divided = _DIVIDED.search(cells[0]) if len(cells) == 1 else _CUT_AT_COMMAS.match(cells[1])
        if divided and not known:
            pass  # Another delimiter makes more of this line.
        elif values and fullest >= max(filled - 1, min(filled, 2)):
            pass  # Numbers may name classes, but not below a line that could be their header.
        elif values and not in_data and _is_first_row(cells[:filled], rows):
            header = Header(delimiter, numbered_names(filled), index, headed=False)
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
