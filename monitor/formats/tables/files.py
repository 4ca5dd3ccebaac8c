"""Open a table: a file in any format, the parts in a folder, or a data frame."""

import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, tzinfo
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

from monitor.config.inputs import InputConfig
from monitor.errors import ScoreError
from monitor.formats.message import GZIP_MAGIC
from monitor.formats.schema import FIELDS, VERDICT_FIELDS
from monitor.formats.tables.jsonlines import JsonTable
from monitor.formats.tables.table import BLOCK_BYTES, Sample, Table, UnclearError

_PARQUET_MAGIC = b"PAR1"
_UNREAD = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip archive",
    (b"Obj\x01",): "Avro",
    (b"SQLite format 3",): "an SQLite database",
    (b"ARROW1",): "Arrow or Feather",
    (b"\x80\x04", b"\x80\x05"): "a pickle",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed other than by gzip",
}

Opener = Callable[[], AbstractContextManager[Table]]


def name_of(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "the data frame"


def openers(source: Any, settings: InputConfig, zone: tzinfo = UTC) -> list[tuple[Opener, Path]]:
    """What opens each part of a file, a folder or a data frame, and its path inside the folder."""
    if not isinstance(source, Path):
        return [(partial(_open_frame, source, zone), Path())]
    return [
        (partial(_open_file, part, settings, zone), part.relative_to(source))
        for part in _parts(source)
    ]


def whole_column(source: Any, name: str, settings: InputConfig) -> Iterator[Any]:
    """Every cell of a column, from all the parts that have it."""
    for open_table, _ in openers(source, settings):
        with open_table() as table:
            for chunk in table.chunks([], [name]) if name in table.names else ():
                yield from chunk.columns[name]


@contextmanager
def first_table(source: Any, settings: InputConfig) -> Iterator[Table]:
    """The first part that has rows, or else the last."""
    *others, (open_last, _) = openers(source, settings)
    for open_table, _ in others:
        with open_table() as table:
            if len(Sample(table)):
                yield table
                return
    with open_last() as table:
        yield table


@contextmanager
def _open_frame(frame: Any, zone: tzinfo) -> Iterator[Table]:
    from monitor.formats.tables.arrow import memory_table

    try:
        yield memory_table(frame, zone)
    except ScoreError as error:
        raise _placed(error, frame) from None


@contextmanager
def _open_file(path: Path, settings: InputConfig, zone: tzinfo) -> Iterator[Table]:
    with _opened(path) as file:
        yield _table(_format_of(path, file), file, settings, zone)


def _table(kind: str, file: io.BufferedReader, settings: InputConfig, zone: tzinfo) -> Table:
    """Arrow is loaded only for the formats that need it."""
    named = [
        name for field in ("scores", *FIELDS, *VERDICT_FIELDS) if (name := getattr(settings, field))
    ]
    if kind == "csv":
        from monitor.formats.tables.delimited import DelimitedTable

        return DelimitedTable(file, [*named, *settings.names.values()])
    if kind == "json" and (frame := (table := JsonTable(file, named)).frame()) is None:
        return table
    from monitor.formats.tables import arrow

    if kind == "json":
        return arrow.memory_table(frame, zone)
    return (arrow.npy_table if kind == "npy" else arrow.parquet_table)(file, zone)


def count_rows(path: Path) -> int | None:
    """About how many rows a file has, judged by its start. None if that cannot be told."""
    if path.is_dir():
        with suppress(ScoreError):
            return sum(count_rows(part) or 0 for part in _parts(path))
    if not path.is_file():
        return None  # Looking into a pipe would use it up.
    with suppress(ScoreError), _opened(path) as file:
        kind = _format_of(path, file)
        if kind in ("parquet", "npy"):
            from monitor.formats.tables.arrow import npy_table, parquet_table

            return (npy_table if kind == "npy" else parquet_table)(file).rows
        lines = len(file.read(BLOCK_BYTES).splitlines())
        stored: io.BufferedReader = getattr(file, "fileobj", file)
        return max(round(lines * path.stat().st_size / max(stored.tell(), 1)) - (kind == "csv"), 0)
    return None


def _parts(path: Path) -> list[Path]:
    """The file, or the files of a folder but for markers such as Spark's _SUCCESS."""
    if not path.is_dir():
        return [path]
    found = [
        each
        for each in sorted(path.rglob("*"))
        if not any(step.startswith(("_", ".")) for step in each.relative_to(path).parts)
        if each.is_file() and each.stat().st_size
    ]
    if not found:
        raise ScoreError(f"{path}: the folder has no file with rows. Check the path.")
    return found


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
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
        raise _placed(error, path) from None


def _placed(error: ScoreError, source: Any) -> ScoreError:
    kind = UnclearError if isinstance(error, UnclearError) else ScoreError
    return kind(f"{name_of(source)}: {error}.")


def unread_format(head: bytes) -> str | None:
    return next((name for magic, name in _UNREAD.items() if head.startswith(magic)), None)


def _format_of(path: Path, file: io.BufferedReader) -> Literal["csv", "json", "npy", "parquet"]:
    head = file.peek(1024)[:1024]
    if head.startswith(_PARQUET_MAGIC):
        return "parquet"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if name := unread_format(head):
        raise ScoreError(f"this is {name}, which is not read. Save the table as CSV or Parquet")
    if head.startswith(b"\0") and head[5:7] in (b'{"', b"[[", b"[{"):
        return "json"  # behind Schema Registry's prefix
    if b"\0" in head.partition(b"\n")[0]:
        raise ScoreError("this is neither UTF-8 text nor Parquet. Save it in UTF-8")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    braced = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
    return "json" if suffix in (".jsonl", ".ndjson") or (braced and suffix != ".csv") else "csv"
