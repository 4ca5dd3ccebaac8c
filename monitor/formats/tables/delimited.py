"""CSV and TSV, as programs, spreadsheets and people write them.

Arrow's parser reads every cell. What is done here is to find where each row starts, so that a
fault can name its line and spoils no other.
"""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from monitor.errors import ScoreError
from monitor.formats.refusal import RefusedError
from monitor.formats.tables.files import BLOCK_BYTES, blocks
from monitor.formats.tables.header import find_header
from monitor.formats.tables.table import SAMPLE_ROWS, Chunk, sampled
from monitor.names import from_cell

_DELIMITERS = ",\t;|"
_HEADER_LINES, _HEADER_BYTES = 50, 2**18
_SAMPLE_CELLS = 200_000
_LONGEST_CELL = BLOCK_BYTES  # A quote that is still open after this is taken to be stray.
_QUOTED = r'"(?:[^"]++|"")*+"'
_SPACES = re.compile(rf"({_QUOTED})|(?m:^ +| +$)|( ) +")


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the file to its owner."""


class _Records(NamedTuple):
    """The text of each row, which a quoted cell may spread over several lines."""

    texts: list[str | None]  # None for a line with a stray quote
    lines: Sequence[int]  # where each starts, and then where the rest does, counted from 0
    rest: str = ""  # which needs the next block


class DelimitedTable:
    unit = "line"

    def __init__(self, file: io.BufferedReader, configured: Collection[str] = ()) -> None:
        """`configured` are the names of columns that the user has given."""
        # Bytes that are not UTF-8 spoil only the cells that hold them.
        self._blocks = blocks(_Borrowed(file, "utf-8-sig", "surrogateescape"), "\n")
        first = next(self._blocks, "")
        head = _head(first)
        starts = {each: _split(head, each, ended=True) for each in _delimiters(head)}
        splits = {
            delimiter: [_cells(text or "", delimiter) for text in records.texts]
            for delimiter, records in starts.items()
        }
        self._delimiter, self.names, skipped, self.headed = find_header(splits, configured)
        records = starts[self._delimiter]
        self._header = records.texts[skipped - 1] if self.headed else None
        self._done = records.lines[skipped]
        self._first = "".join(first.split("\n", self._done)[self._done :])

    def sample(self, name: str) -> list[Any]:
        return _texts(self._sample[str(self.names.index(name))])

    @cached_property
    def _sample(self) -> Any:
        texts = _split(self._first, self._delimiter, ended=True).texts
        texts = sampled(texts, min(SAMPLE_ROWS, _SAMPLE_CELLS // len(self.names) + 20))
        kinds = dict.fromkeys(map(str, range(len(self.names))), pa.string())
        return self._mended(_Records(texts, range(len(texts))), kinds)[0]

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        key_of = {name: str(self.names.index(name)) for name in (*numbers, *texts)}
        kinds = {key_of[name]: pa.float64() for name in numbers}
        kinds |= {key_of[name]: pa.string() for name in texts}
        rest = ""
        for block in chain([self._first], self._blocks, [None]):
            if not (text := rest + (block or "")):
                continue
            rest, broken, table = "", list[RefusedError](), None
            if self._delimiter != " " and _is_plain(text, self._delimiter):
                with suppress(pa.ArrowInvalid):  # As a rule, every line is a sound row.
                    table = _parse(text, self._delimiter, len(self.names), kinds)
            places: Sequence[int]
            if table is not None:
                places = range(self._done + 1, self._done + len(table) + 1)
                self._done += len(table)
            else:
                records = _split(text, self._delimiter, ended=block is None)
                table, places, broken = self._mended(records, kinds)
                self._done, rest = self._done + records.lines[-1], records.rest
            yield Chunk({name: _column(table[key]) for name, key in key_of.items()}, places, broken)

    def _mended(
        self, records: _Records, kinds: dict[str, Any]
    ) -> tuple[Any, list[int], list[RefusedError]]:
        """The table of the rows, where each is, and the faults of those that were left out."""
        delimiter, width = self._delimiter, len(self.names)
        rows, broken = {}, []
        for text, line in zip(records.texts, records.lines, strict=False):
            place = self._done + line + 1
            if text is None:
                detail = f"line {place}: a quote is stray or never closed. Double or remove it"
                broken.append(RefusedError("malformed", detail))
            elif text.strip(f'{delimiter} \t"') and text != self._header:
                rows[place] = text
        as_text, uneven = dict.fromkeys(kinds, pa.string()), list[Any]()
        table = _parse("\n".join(rows.values()), delimiter, width, as_text, uneven)
        if uneven:
            places = list(rows)
            for number, cells in uneven:
                place = places[number - 1]
                text = rows[place] + delimiter * (width - cells)
                kept = text.rstrip(f"{delimiter} ")
                if (spare := text.count(delimiter, len(kept)) - max(cells - width, 0)) >= 0:
                    rows[place] = kept + delimiter * spare
                else:
                    detail = f"line {place}: {cells} cells under {width} names. Quote any cell that"
                    broken.append(RefusedError("wrong_width", f"{detail} holds {delimiter!r}"))
                    del rows[place]
            table = _parse("\n".join(rows.values()), delimiter, width, as_text)
        return table, list(rows), broken


def _parse(
    text: str, delimiter: str, width: int, kinds: dict[str, Any], uneven: list[Any] | None = None
) -> Any:
    """With `uneven`, rows of another width are listed there by number and width, and skipped."""
    if not text:
        return pa.schema(kinds).empty_table()

    def skip(row: Any) -> str:
        assert uneven is not None
        uneven.append((row.number, row.actual_columns))
        return "skip"

    try:
        data = text.encode()
    except UnicodeEncodeError:
        data = re.sub("[\udc80-\udcff]", "\uffff", text).encode()
    names = list(map(str, range(width)))
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=delimiter,
            ignore_empty_lines=False,
            invalid_row_handler=None if uneven is None else skip,
        ),
        csv.ConvertOptions(column_types=kinds, include_columns=[*kinds], null_values=[]),
    )


def _column(column: Any) -> Any:
    if column.type == pa.string():
        return _texts(column)
    # `to_numpy` would load pandas, where it is installed, which takes longer than most files.
    return np.from_dlpack(column.combine_chunks())


def _texts(column: Any) -> list[str]:
    cells = list(map(str.strip, column.to_pylist()))
    if "'" in (joined := "".join(cells)):
        cells = list(map(from_cell, cells))
    if "\uffff" in joined:  # stood in for a byte that is not UTF-8, which Arrow refuses
        return [cell.replace("\uffff", "\udcff") for cell in cells]
    return cells


def _cells(text: str, delimiter: str) -> list[str]:
    if '"' not in text:
        return [cell.strip() for cell in text.split(delimiter)]
    uneven: list[Any] = []
    _parse(text, delimiter, 1, {"0": pa.string()}, uneven)
    width = uneven[0][1] if uneven else 1
    row = _parse(text, delimiter, width, dict.fromkeys(map(str, range(width)), pa.string()))
    return [_texts(column)[0] for column in row.columns]


def _head(text: str) -> str:
    """The lines among which the header must be."""
    lines = text[:BLOCK_BYTES].split("\n", _HEADER_LINES)
    if len(text) > BLOCK_BYTES and len(lines) == 1:
        raise ScoreError(f"line 1 is over {BLOCK_BYTES >> 20} MB long. Start with a header")
    lines = lines[: min(_HEADER_LINES, len(lines) - (len(text) > BLOCK_BYTES))]
    ends = np.cumsum([len(line) for line in lines])
    return "\n".join(lines[: max(int(ends.searchsorted(_HEADER_BYTES)), 3)])


def _delimiters(head: str) -> str:
    """Spaces divide cells only where nothing else does, as in NumPy's and R's defaults."""
    last = re.sub(_QUOTED, "", head.rstrip()).rpartition("\n")[2]
    spaced = " " in last and not any(mark in last for mark in _DELIMITERS + "[")
    found = [each for each in _DELIMITERS if each in head]
    absent = [each for each in _DELIMITERS if each not in head]  # for a single column
    return "".join(found + absent[:1]) + " " * spaced


def _is_plain(text: str, delimiter: str) -> bool:
    """Whether each quote opens or closes a whole cell, within its line."""
    edge = rf"[^{re.escape(delimiter)}\n]"
    plain = rf'(?:[^"]*+(?<!{edge})"[^"\n]*+(?:""[^"\n]*+)*+"(?!{edge}))*+[^"]*+'
    return '"' not in text or re.fullmatch(plain, text) is not None


def _split(text: str, delimiter: str, *, ended: bool) -> _Records:
    if delimiter == " ":
        text = _SPACES.sub(r"\1\2", text)
    if _is_plain(text, delimiter):
        found: list[Any] = text.removesuffix("\n").split("\n")
        return _Records(found, range(len(found) + 1))
    mark, pad = re.escape(delimiter), "" if delimiter == " " else " *+"
    cell = rf'(?:{pad}{_QUOTED}{pad}|(?!{pad}")[^{mark}\n]*+)'
    record = re.compile(rf"({cell}(?:{mark}{cell})*+)(?:\n|\Z)")
    padded = re.compile(rf"(?<![^{mark}]){pad}({_QUOTED})")
    texts: list[str | None] = []
    lines, at = [0], 0
    while at < len(text):
        if whole := record.match(text, at):
            texts.append(padded.sub(r"\1", whole[1]) if ' "' in whole[1] else whole[1])
            lines.append(lines[-1] + whole[1].count("\n") + 1)
            at = whole.end()
        elif not ended and len(text) - at < _LONGEST_CELL:
            break
        else:
            texts.append(None)
            lines.append(lines[-1] + 1)
            at = text.find("\n", at) + 1 or len(text)
    return _Records(texts, lines, text[at:])
