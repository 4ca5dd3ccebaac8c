"""Follow every JSON Lines file that a glob matches, through rotations and restarts."""

import heapq
import math
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

import msgspec

from monitor.config.sources import FileConfig
from monitor.config.values import DAY
from monitor.formats.message import Message
from monitor.sources import tail
from monitor.sources.protocol import Intake
from monitor.sources.rotation import Found, Orphans, find_heir, list_files, stat_file
from monitor.sources.tail import Cursor, ReplacedError, Tail, continues, inode_of, open_log

STORED_FILES = 500  # older ones that were read to their end are covered by the horizon
OPEN_FILES, OPEN_SECONDS = 32, 600.0  # those written lately are held open, and watched closely
SCAN_SHARE = 0.02  # of the time, at most, goes to listing files
COPY_QUIET, COPY_LONGEST = 3.0, 60.0  # how long a look-alike waits for its original to go
SAVE_EVERY = 60.0  # so that a restart knows when we last looked
_TABLE = re.compile(r"\.(csv|tsv|parquet)(\.gz)?$", re.IGNORECASE)


class _Position(msgspec.Struct):
    started: float  # the very first start
    looked: float
    horizon: float = 0.0  # a file that is no newer, and has no cursor, was read to its end
    cursors: list[Cursor] = []
    orphans: list[Cursor] = []


class FileSource:
    def __init__(self, config: FileConfig, intake: Intake) -> None:
        stored, now = intake.position(), time.time()
        self._pattern, self._intake = config.path, intake
        self._position = msgspec.convert(stored, _Position) if stored else _Position(now, now)
        self._files = {cursor.inode: cursor for cursor in self._position.cursors}
        self._orphans = Orphans(self._position.orphans)
        self._tails: dict[str, Tail] = {}  # by inode; the most recently read comes last
        self._faults: dict[str, str] = {}  # by path
        self._line_bytes, self._resumed = 100.0, False
        self._scan(first_start=not stored)
        self._take([])

    @property
    def problem(self) -> str | None:
        damaged = (each.damage for each in self._files.values() if each.damage)
        return next(iter(self._faults.values()), None) or next(damaged, None)

    @property
    def lag(self) -> float:
        unread = sum(max(cursor.size - cursor.offset, 1) for cursor in self._unfinished())
        return math.ceil(unread / self._line_bytes)

    def read(self) -> bool:
        if time.monotonic() >= self._next_scan:
            self._scan()
        for inode, opened in list(self._tails.items()):
            opened.cursor.notice(opened.stat(), looked := self._position.looked)
            if opened.cursor.finished and opened.cursor.mtime < looked - OPEN_SECONDS:
                self._close(inode)
        messages: list[Message] = []
        size = 0
        for cursor in sorted(self._unfinished(), key=lambda each: min(each.time, each.mtime)):
            if self._files.get(cursor.inode) is not cursor or cursor.path in self._faults:
                continue
            with self._blaming(cursor):
                lines = self._read(cursor)
                messages += lines
                size += sum(len(line.body) for line in lines)
            if size >= tail.CHUNK // 2:
                break
        if messages:
            self._line_bytes = size / len(messages)
        if messages or time.monotonic() - self._saved > SAVE_EVERY:
            self._take(messages)
        return size >= tail.CHUNK // 2

    def close(self) -> None:
        for inode in list(self._tails):
            self._close(inode)

    def _unfinished(self) -> list[Cursor]:
        return [cursor for cursor in self._files.values() if not cursor.finished]

    def _read(self, cursor: Cursor) -> list[Message]:
        inode = cursor.inode
        opened = self._tails.pop(inode) if inode in self._tails else Tail(cursor)
        self._tails[inode] = opened
        if len(self._tails) > OPEN_FILES:
            self._close(next(iter(self._tails)))
        if not cursor.offset and not self._is_original(opened):
            return []
        try:
            return opened.read()
        except ReplacedError:
            self._lose(cursor, truncated=True)
            self._next_scan = 0.0
            return []

    def _is_original(self, opened: Tail) -> bool:
        """Whether a file that we have not begun holds new lines, and is not a copy."""
        cursor, now = opened.cursor, time.time()
        if not (head := opened.head()):
            cursor.finished = cursor.size <= tail.SAMPLE
            return not cursor.finished
        if earlier := self._orphans.claim(cursor, head):
            self._move(earlier, (cursor.path, opened.stat()))
            return False
        changing = 0 <= now - opened.stat().st_ctime < COPY_QUIET
        recent = time.monotonic() - opened.since < COPY_LONGEST
        return not (changing and recent and any(head == each.head for each in self._files.values()))

    @contextmanager
    def _blaming(self, cursor: Cursor) -> Iterator[None]:
        """One bad file is reported and stops no other."""
        try:
            yield
        except FileNotFoundError:
            pass  # It was moved just now, and the next scan finds out where.
        except (OSError, EOFError, zlib.error) as error:
            self._close(cursor.inode)
            if cause := getattr(error, "strerror", None):  # The next scan tries again.
                self._faults[cursor.path] = f"{cursor.path}: {cause}. Let the daemon read it"
            else:
                cursor.finished, cursor.damage = True, f"{cursor.path}: {error}. Move it away"

    def _scan(self, *, first_start: bool = False) -> None:
        began, looked = time.monotonic(), time.time()
        self._faults = {}
        try:
            found = list_files(self._pattern)
        except OSError as error:
            self._faults[""], self._next_scan = str(error), began + 0.5
            return
        self._next_scan = began + max((time.monotonic() - began) / SCAN_SHARE, 0.2)
        self._orphans.expire(folder_is_empty=not found)
        for cursor in list(self._files.values()):
            if self._files.get(cursor.inode) is cursor:
                with self._blaming(cursor):
                    self._check(cursor, found.get(cursor.inode))
        for inode, (path, stat) in found.items():
            if inode in self._files:
                continue
            if _TABLE.search(path):
                self._faults[path] = (
                    f"{path} is a table, and a file source follows JSON Lines only. "
                    "Narrow the glob, and give tables to `estimate` or `replay`"
                )
                continue
            cursor = self._files[inode] = Cursor(path, inode, self._position.looked)
            cursor.notice(stat, looked)
            if not self._resumed:
                with self._blaming(cursor):
                    self._resume(cursor, first_start=first_start)
        self._position.looked, self._resumed = looked, True

    def _resume(self, cursor: Cursor, *, first_start: bool) -> None:
        """Place a file that is there as we start, and has no stored cursor."""
        packed = cursor.path.endswith(".gz")
        if first_start or cursor.mtime <= self._position.started:
            cursor.backlog = tail.ENDLESS if packed else cursor.size
        if self._position.horizon and cursor.mtime <= self._position.horizon:
            cursor.finished = True
            if not packed:
                with open_log(cursor.path) as stream:
                    tail.skip_to_end(stream, cursor)

    def _check(self, cursor: Cursor, found: Found | None) -> None:
        """See that a known file is still there, and still the same file."""
        path, stat = found or (cursor.path, stat_file(cursor.path))
        if stat is None or inode_of(stat) != cursor.inode:
            self._lose(cursor, truncated=False)
            return
        changed = cursor.notice(stat, self._position.looked)
        if cursor.offset and (changed or not (cursor.finished or path.endswith(".gz"))):
            with open_log(path) as stream:
                if not continues(stream, cursor):
                    self._lose(cursor, truncated=True)
                    return
        cursor.path = path

    def _lose(self, cursor: Cursor, *, truncated: bool) -> None:
        """The cursor's lines are no longer where they were."""
        long_idle = cursor.finished and cursor.mtime < self._position.looked - DAY
        heir = None if long_idle else find_heir(cursor, self._files, truncated=truncated)
        if not heir and not truncated and (opened := self._tails.get(cursor.inode)):
            cursor.notice(opened.stat(), self._position.looked)
            if opened.stat().st_nlink or not cursor.finished:
                return  # Moved far away or deleted, but we hold it open.
        self._close(cursor.inode)
        del self._files[cursor.inode]
        if heir:
            self._move(cursor, heir)
        else:
            self._orphans.add(cursor)

    def _move(self, cursor: Cursor, found: Found) -> None:
        cursor.path, cursor.inode = found[0], inode_of(found[1])
        cursor.notice(found[1], self._position.looked)
        self._close(cursor.inode)
        self._files[cursor.inode] = cursor

    def _close(self, inode: str) -> None:
        if opened := self._tails.pop(inode, None):
            opened.close()

    def _take(self, messages: list[Message]) -> None:
        position, files, mtime = self._position, self._files.values(), attrgetter("mtime")
        finished = heapq.nlargest(STORED_FILES + 1, (each.mtime for each in files if each.finished))
        if len(finished) > STORED_FILES:
            position.horizon = max(position.horizon, min(finished[-1], position.looked))
        # A file that we have not begun needs no cursor, unless a restart would misplace it.
        newest = {each.inode for each in heapq.nlargest(STORED_FILES, files, key=mtime)}
        position.cursors = [
            each
            for each in files
            if each.inode in newest
            or (each.offset if each.mtime > position.horizon else not each.finished)
        ]
        position.orphans = heapq.nlargest(STORED_FILES, self._orphans.cursors, key=mtime)
        self._intake.take(messages, msgspec.to_builtins(position))
        self._saved = time.monotonic()
