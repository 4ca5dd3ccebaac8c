"""Table files as chunks of named columns. A file's content says which format it is."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from monitor.errors import ScoreError
from monitor.formats.documents import GZIP_MAGIC

CHUNK_CELLS = 200_000
_HEADER_LINES = 50


class Chunk(NamedTuple):
    columns: dict[str, Any]  # each a list, or an array of numbers
    lines: Sequence[int]  # where each row is in the file, counted from 1
    overlong: Sequence[int] = ()  # the lines left out for having more cells than the header


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that may be gzipped. Every fault in reading it comes to name the file."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(GZIP_MAGIC)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise ScoreError(f"{path}: the gzip data is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise ScoreError(f"{path}: {error.strerror or error}. Check the path.") from None
    except ScoreError as error:
        raise ScoreError(f"{path}: {error}.") from None


def format_of(file: IO[bytes]) -> str:
    head = cast(io.BufferedReader, file).peek(1024)[:1024]
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ScoreError("this is a workbook or a zip archive. Save the table as CSV")
    if b"\0" in head:
        raise ScoreError("this is not UTF-8 text or Parquet. Save it as CSV in UTF-8")
    return "json" if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")) else "csv"


class CsvTable:
    unit = "line"

    def __init__(self, file: IO[bytes], is_header: Callable[[list[str]], bool]) -> None:
        """Titles and notes may stand above the header, which `is_header` knows by its names."""
        text = io.TextIOWrapper(file, "utf-8-sig", "replace", newline="")
        head = list(islice(text, _HEADER_LINES))
        guesses = [
            (number, delimiter, [name.strip() for name in _split(line, delimiter)])
            for number, line in enumerate(head, 1)
            for delimiter in sorted(",\t;|", key=line.count, reverse=True)
            if line.strip()
        ]
        if not guesses:
            raise ScoreError("the file is empty")
        found = next((guess for guess in guesses if is_header(guess[2])), guesses[0])
        self._header_line, self._delimiter, self.names = found
        self._lines = chain(head[self._header_line :], text)

    def chunks(self, wanted: Collection[str]) -> Iterator[Chunk]:
        width, start = len(self.names), self._header_line
        reader = csv.reader(self._lines, delimiter=self._delimiter, skipinitialspace=True)
        while True:
            rows, lines, overlong = [], [], []
            before = reader.line_num
            try:
                for row in islice(reader, max(CHUNK_CELLS // width, 100)):
                    if len(row) > width and any(row[width:]):
                        overlong.append(start + reader.line_num)
                    elif any(row) and row != self.names:
                        rows.append(row + [""] * (width - len(row)))
                        lines.append(start + reader.line_num)
            except csv.Error as error:
                raise ScoreError(f"line {start + reader.line_num}: {error}") from None
            if reader.line_num == before:
                return
            indexes = {name: self.names.index(name) for name in wanted}
            columns = {name: [row[i].strip() for row in rows] for name, i in indexes.items()}
            yield Chunk(columns, lines, overlong)


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
