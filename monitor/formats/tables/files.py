"""Open a file, or the parts in a folder, and tell its format."""

import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, AnyStr, Literal, cast

from monitor import limits
from monitor.errors import ScoreError
from monitor.formats.documents import GZIP_MAGIC

BLOCK_BYTES = 2**20
_LARGEST_BLOCK, _FEWEST_LINES = 8 * BLOCK_BYTES, 400  # Wide tables are read in larger blocks.
_PARQUET_MAGIC = b"PAR1"
_UNREAD = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip archive",
    (b"Obj\x01",): "Avro",
    (b"ARROW1",): "Arrow or Feather",
    (b"\x80\x04", b"\x80\x05"): "a pickle",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed other than by gzip",
}


def parts(path: Path) -> list[Path]:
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


def format_of(path: Path, file: io.BufferedReader) -> Literal["csv", "json", "npy", "parquet"]:
    head = file.peek(1024)[:1024]
    if head.startswith(_PARQUET_MAGIC):
        return "parquet"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    for magic, name in _UNREAD.items():
        if head.startswith(magic):
            raise ScoreError(f"this is {name}, which is not read. Save the table as CSV or Parquet")
    if head.startswith(b"\0") and head[5:7] in (b'{"', b"[[", b"[{"):
        return "json"  # behind Schema Registry's prefix
    if b"\0" in head.partition(b"\n")[0]:
        raise ScoreError("this is neither UTF-8 text nor Parquet. Save it in UTF-8")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    braced = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
    return "json" if suffix in (".jsonl", ".ndjson") or (braced and suffix != ".csv") else "csv"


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
