"""Open a table file, whatever its format."""

import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, cast

from monitor.errors import ScoreError
from monitor.formats.documents import GZIP_MAGIC
from monitor.formats.refusal import RefusedError, show

BLOCK_BYTES = 2**20
_PARQUET_MAGIC = b"PAR1"


class Chunk(NamedTuple):
    columns: dict[str, Any]  # each a list of cells, or an array of float64
    rows: Sequence[int]  # where each row is in the file, counted from 1
    broken: Sequence[RefusedError] = ()  # about the lines that were left out


class Table(Protocol):
    names: list[str]
    unit: str  # what its rows are called in a message

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        """Some of the columns. Those in `numbers` come as arrays where that is quicker."""


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file that may be gzipped. Every fault in reading it comes to name the file."""
    try:
        with path.open("rb") as file:
            if not file.peek(2).startswith(GZIP_MAGIC):
                yield file
            elif not (inner := gzip.GzipFile(fileobj=file)).peek(4).startswith(_PARQUET_MAGIC):
                yield cast(io.BufferedReader, inner)
            else:  # Parquet is read out of order, which gzip cannot serve.
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(inner, copy)
                    copy.seek(0)
                    yield cast(io.BufferedReader, copy)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise ScoreError(f"{path}: the gzip data is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise ScoreError(f"{path}: {error.strerror or error}. Check the path.") from None
    except ScoreError as error:
        raise ScoreError(f"{path}: {error}.") from None


def format_of(path: Path, file: io.BufferedReader) -> Literal["csv", "json", "parquet"]:
    head = file.peek(1024)[:1024]
    if head.startswith(_PARQUET_MAGIC):
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ScoreError("this is a workbook or a zip archive. Save the table as CSV")
    if b"\0" in head.partition(b"\n")[0]:
        raise ScoreError("this is neither UTF-8 text nor Parquet. Save it in UTF-8")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    braced = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
    return "json" if suffix in (".jsonl", ".ndjson") or (braced and suffix != ".csv") else "csv"


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """The column of that name, or else the only one that differs just in case or spacing."""
    if wanted in names:
        if names.count(wanted) > 1:
            raise ScoreError(f"two columns are named {show(wanted)}. Remove one")
        return wanted
    found = [name for name in names if _plain(name) == _plain(wanted)]
    return found[0] if len(found) == 1 else None


def _plain(name: str) -> str:
    return name.casefold().replace(" ", "_")
