"""CSV and TSV, as programs, spreadsheets and people write them."""

import csv
import io
from collections.abc import Callable, Collection, Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from monitor.errors import ScoreError
from monitor.formats.refusal import RefusedError
from monitor.formats.tables.files import BLOCK_BYTES, Chunk

_HEADER_LINES = 50


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the file to its owner, who may read it again."""


class DelimitedTable:
    unit = "line"

    def __init__(self, file: io.BufferedReader, is_header: Callable[[list[str]], bool]) -> None:
        """Titles and notes may stand above the header, which `is_header` knows by its names."""
        # Bytes that are not UTF-8 spoil only the cells that hold them.
        self._text = _Borrowed(file, "utf-8-sig", "surrogateescape", newline="")
        head = list(islice(self._text, _HEADER_LINES))
        self._done, self._delimiter, self.names = _find_header(head, is_header)
        self._pending = head[self._done :]

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        size = max(BLOCK_BYTES, 4000 * len(self.names))
        while lines := self._pending + self._text.readlines(size):
            self._pending = []
            yield self._regular(lines, numbers, texts) or self._irregular(lines, {*numbers, *texts})
            self._done += len(lines)

    def _regular(
        self, lines: list[str], numbers: Collection[str], texts: Collection[str]
    ) -> Chunk | None:
        """The quick way, if each line is a whole row with a plain number wherever one belongs."""
        import pyarrow as pa
        from pyarrow import csv as arrow

        block = "".join(lines)
        if '"' in block and (lines[-1].count('"') % 2 or f'{self._delimiter} "' in block):
            return None
        keys = [str(index) for index in range(len(self.names))]
        key_of = dict(zip(self.names, keys, strict=True))
        kinds = {key_of[name]: pa.string() for name in texts}
        kinds |= {key_of[name]: pa.float64() for name in numbers}
        data = block.encode(errors="surrogateescape")
        try:
            table = arrow.read_csv(
                pa.py_buffer(data),
                arrow.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=keys),
                arrow.ParseOptions(delimiter=self._delimiter),
                arrow.ConvertOptions(column_types=kinds, include_columns=[*kinds], null_values=[]),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(lines):
            return None
        # `to_numpy` would load pandas, where it is installed, which takes longer than most files.
        columns: dict[str, Any] = {
            name: np.from_dlpack(table[key_of[name]].combine_chunks()) for name in numbers
        }
        columns |= {name: list(map(str.strip, table[key_of[name]].to_pylist())) for name in texts}
        return Chunk(columns, range(self._done + 1, self._done + len(lines) + 1))

    def _irregular(self, lines: list[str], wanted: Collection[str]) -> Chunk:
        width = len(self.names)
        rows, places, broken = [], [], []
        for index, row in self._records(lines):
            place = self._done + index + 1
            if row is None:
                detail = f"line {place}: a quote is stray or never closed. Double or remove it"
                broken.append(RefusedError("malformed", detail))
            elif any(row[width:]):
                detail = f"line {place}: {len(row)} cells under {width} names. Quote any cell that"
                broken.append(RefusedError("wrong_width", f"{detail} holds {self._delimiter!r}"))
            elif any(row) and row != self.names:
                rows.append(row + [""] * (width - len(row)))
                places.append(place)
        cells: list[Any] = list(zip(*rows, strict=False)) or [()] * width
        columns = {name: list(cells[self.names.index(name)]) for name in wanted}
        return Chunk(columns, places, broken)

    def _records(self, lines: list[str]) -> Iterator[tuple[int, list[str] | None]]:
        """Each record's first line and cells. One that runs past `lines` extends them."""

        def onward(start: int) -> Iterator[str]:
            for index in count(start):
                if index == len(lines):
                    lines.extend(islice(self._text, 1))
                if index == len(lines):
                    return
                yield lines[index]

        index = 0
        while index < len(lines):
            start = index
            reader = csv.reader(
                onward(start), delimiter=self._delimiter, skipinitialspace=True, strict=True
            )
            try:
                while index < len(lines):
                    yield index, list(map(str.strip, next(reader)))
                    index = start + reader.line_num
            except csv.Error:
                yield index, None
                index += 1


def _find_header(
    lines: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str]]:
    """Its line number, delimiter and names. Without a header, those of the first row."""
    guesses = []
    for number, line in enumerate(lines, 1):
        for delimiter in sorted(",\t;|", key=line.count, reverse=True):
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            names = [cell.strip() for cell in cells]
            filled, fits = sum(map(bool, names)), is_header(names)
            if fits and filled > 1:  # One word, such as Scores, may be a title.
                return number, delimiter, names
            if filled:
                guesses.append(((fits, filled > 1), (number, delimiter, names)))
    if not guesses:
        raise ScoreError("the file is empty. Write a header, then the rows")
    return max(guesses, key=lambda guess: guess[0])[1]
