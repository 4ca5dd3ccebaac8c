"""Follow one log file. It is known by its inode and, since inodes get reused, by its content."""

import gzip
import io
import math
import os
from contextlib import suppress
from pathlib import Path
from time import monotonic
from time import time as now

import msgspec
from xxhash import xxh64_hexdigest

from monitor import limits
from monitor.config.values import DAY
from monitor.formats.message import Message
from monitor.sources.source import LATE_SECONDS

CHUNK = 2**19
SAMPLE = 1024  # bytes compared at the start of a file, and just before the offset
ENDLESS = 2**53
OLD_GZIP = 2 * DAY  # by its header, which for a daily log may give the start of its day

Stream = io.FileIO | gzip.GzipFile


class Cursor(msgspec.Struct, array_like=True):
    """What is stored about a file. Offsets count bytes after decompression."""

    path: str
    inode: str
    time: float  # no unread line was written before this
    mtime: float = 0.0
    size: int = -1
    offset: int = 0
    backlog: int = 0  # bytes that were written before we watched, at times unknown
    head: str = ""  # a hash of the first line
    tail: str = ""  # a hash of the bytes just before the offset
    finished: bool = False  # nothing more to read at this mtime and size
    skipping: bool = False  # inside an over-long line
    damage: str = ""  # why the rest cannot be read
    began: float = 0.0  # its mtime when it was first seen

    @property
    def followed(self) -> bool:
        """Whether it was seen to grow over time. Unlike a batch, no job will write it again."""
        return self.offset > SAMPLE and 0 < self.began < self.mtime - LATE_SECONDS

    @property
    def unread(self) -> int:
        """The bytes that were seen and not read. Of a gzip file, there may be more."""
        return 0 if self.finished else max(self.size - self.offset, self.path.endswith(".gz"))

    def notice(self, stat: os.stat_result, last_look: float) -> None:
        if (self.mtime, self.size) == (stat.st_mtime, stat.st_size):
            return
        if self.finished:
            self.time = max(self.time, last_look)
        # A known file's mtime goes back when a copy of an old log is given the original's.
        expected = last_look if self.size < 0 else min(last_look, self.mtime)
        self.mtime, self.size, self.finished = stat.st_mtime, stat.st_size, False
        self.damage, self.began = "", self.began or self.mtime
        if self.mtime < expected - LATE_SECONDS:
            self.mark_as_backlog()

    def mark_as_backlog(self) -> None:
        """An mtime dates the last line only. The others may be weeks older."""
        self.backlog = ENDLESS if self.path.endswith(".gz") else self.size


def inode_of(stat: os.stat_result) -> str:
    return f"{stat.st_dev}:{stat.st_ino}"


def open_log(path: str) -> Stream:
    return gzip.GzipFile(path) if path.endswith(".gz") else Path(path).open("rb", buffering=0)


def head_of(stream: Stream) -> str:
    """Empty while the file is."""
    stream.seek(0)
    return _hash_first_line(_read(stream, SAMPLE))


def _hash_first_line(data: bytes) -> str:
    line = data[:SAMPLE].lstrip().partition(b"\n")[0].rstrip()
    return xxh64_hexdigest(line) if line else ""


def bytes_before(stream: Stream, offset: int) -> bytes:
    """Leaves the stream at `offset`, if it is that long."""
    start = max(offset - SAMPLE, 0)
    with suppress(EOFError):
        stream.seek(start)
    return _read(stream, offset - start)


def continues(stream: Stream, cursor: Cursor) -> bool:
    """Whether the stream holds what the cursor has read."""
    if cursor.head and head_of(stream) != cursor.head:
        return False
    return not cursor.offset or xxh64_hexdigest(bytes_before(stream, cursor.offset)) == cursor.tail


def skip_to_end(stream: Stream, cursor: Cursor) -> None:
    cursor.head, cursor.offset = head_of(stream), stream.seek(0, os.SEEK_END)
    cursor.tail = xxh64_hexdigest(bytes_before(stream, cursor.offset))


class ReplacedError(Exception):
    """The file no longer holds what was read from it."""


class Tail:
    """An open file, which stays readable after it is moved or deleted."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor, self._stream = cursor, open_log(cursor.path)
        if inode_of(self.stat()) != cursor.inode:
            self.close()
            raise FileNotFoundError(cursor.path)
        self.since = monotonic()
        self._packed = isinstance(self._stream, gzip.GzipFile)
        self._ahead = b""  # read past the offset; gzip cannot step back cheaply
        self._behind: bytes | None = None

    def stat(self) -> os.stat_result:
        return os.fstat(self._stream.fileno())

    def head(self) -> str:
        self._behind = None  # The next read must seek.
        return head_of(self._stream)

    def close(self) -> None:
        self._stream.close()

    def read(self) -> list[Message]:
        """The next whole lines. The cursor moves past them."""
        cursor = self.cursor
        if self._behind is None or not self._packed:
            self._verify()
            self._ahead, self._behind = b"", bytes_before(self._stream, cursor.offset)
        data, at_end = self._fill()
        # gzip keeps the original's mtime, which `cp` does not.
        made = getattr(self._stream, "mtime", None)
        if made and not cursor.offset and made < cursor.time - OLD_GZIP:
            cursor.mark_as_backlog()
        if not self._packed:
            self._verify()  # It may have been truncated and refilled while we read.
        end = data.rfind(b"\n") + 1
        rest = data[end:]
        overlong = len(rest) > limits.BODY_BYTES or (cursor.skipping and not end)
        if overlong or (at_end and _is_whole(rest)):
            end = len(data)
        start = (data.find(b"\n") + 1 or end) if cursor.skipping else 0
        messages = self._messages(data[start:end], cursor.offset + start)
        if end:
            if not cursor.offset:
                cursor.head = _hash_first_line(data[:end])
            self._behind = (self._behind + data[max(end - SAMPLE, 0) : end])[-SAMPLE:]
            cursor.offset, cursor.tail = cursor.offset + end, xxh64_hexdigest(self._behind)
            cursor.skipping = overlong
        self._ahead, cursor.finished = data[end:], at_end
        if at_end and cursor.backlog == ENDLESS:  # Only now is a gzip file's length known.
            cursor.backlog = cursor.offset
        return messages

    def _verify(self) -> None:
        if not continues(self._stream, self.cursor):
            raise ReplacedError

    def _fill(self) -> tuple[bytes, bool]:
        """A chunk that ends a line, unless the file ends first or the line is over-long."""
        data = bytearray(self._ahead)
        while True:
            data += (part := _read(self._stream, CHUNK))
            if len(part) < CHUNK or b"\n" in part or len(data) > limits.BODY_BYTES:
                return bytes(data), len(part) < CHUNK

    def _messages(self, data: bytes, offset: int) -> list[Message]:
        """Lines are taken to have been written at an even pace, up to the file's mtime."""
        cursor, messages = self.cursor, []
        newest = min(cursor.mtime, now())
        time = newest if self._packed else min(cursor.time, newest)
        pace = (newest - time) / max(cursor.size - offset, len(data), 1)
        for line in io.BytesIO(data):
            offset += len(line)
            time += pace * len(line)
            # A writer without O_APPEND leaves a hole of NULs in a file that was truncated.
            if (line := line.lstrip(b"\0")) and not line.isspace():
                messages.append(Message(line, time if offset > cursor.backlog else -math.inf))
        cursor.time = time
        return messages


def _read(stream: Stream, size: int) -> bytes:
    """Stops quietly at the end of a gzip file that is still being written."""
    data = b""
    read = stream.read1 if isinstance(stream, gzip.GzipFile) else stream.read
    with suppress(EOFError):
        while len(data) < size and (part := read(size - len(data))):
            data += part
    return data


def _is_whole(line: bytes) -> bool:
    """A closed object or list is complete, though its newline may never come."""
    if not line.rstrip().endswith((b"}", b"]")):
        return False
    try:
        msgspec.json.decode(line.decode("utf-8-sig"), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
