"""Follow every JSON Lines file that a glob matches, through rotations and restarts."""

import math
import re
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from monitor.config.sources import FileConfig
from monitor.config.values import DAY
from monitor.formats.message import Message
from monitor.live.intake import Intake
from monitor.sources import tail
from monitor.sources.cursors import MISSING, PRESENT, FilePosition
from monitor.sources.rotation import (
    MissingFiles,
    PathAndStat,
    find_moved,
    list_files,
    list_rotated,
    read_head,
    skip_copied,
    stat_file,
)
from monitor.sources.source import LATE_SECONDS, SAVE_EVERY
from monitor.sources.tail import Cursor, ReplacedError, Tail, continues, inode_of, open_log

OPEN_FILES, OPEN_SECONDS = 32, 600.0  # those written lately are held open, and watched closely
SCAN_SHARE = 0.02  # of the time, at most, goes to listing files
COPY_QUIET, COPY_LONGEST = 3.0, 60.0  # how long a look-alike waits for its original to go
_TABLE = re.compile(r"\.(csv|tsv|parquet)(\.gz)?$", re.IGNORECASE)


class FileSource:
    handover_error = None

    def __init__(self, config: FileConfig, intake: Intake) -> None:
        self._pattern, self._intake = config.path, intake
        self._position = FilePosition(intake.position() or {}, str(config.path))
        self._files = {cursor.inode: cursor for cursor in self._position.cursors(PRESENT)}
        self._missing = MissingFiles(self._position.cursors(MISSING))
        self._tails: dict[str, Tail] = {}  # by inode; the most recently read comes last
        self._faults: dict[str, str] = {}  # by path
        self._scan()
        self._take([])

    @property
    def problem(self) -> str | None:
        damaged = (each.damage for each in self._files.values() if each.damage)
        return next(iter(self._faults.values()), None) or next(damaged, None)

    @property
    def lag(self) -> float:
        unread = sum(max(cursor.unread, 1) for cursor in self._unfinished())
        return math.ceil(unread / self._position.line_bytes)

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
            self._position.line_bytes = size / len(messages)
        if messages or time.monotonic() > self._next_save:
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
            cursor.size = cursor.offset  # The last one seen may be the new content's.
            self._lose(cursor, truncated=True)
            self._next_scan = 0.0
            return []

    def _is_original(self, opened: Tail) -> bool:
        """Whether a file that we have not begun holds new lines, and is not a copy."""
        cursor, now = opened.cursor, time.time()
        if not (head := opened.head()):
            cursor.finished = cursor.size <= tail.SAMPLE
            return not cursor.finished
        if earlier := self._missing.claim(cursor, head):
            self._move(earlier, (cursor.path, opened.stat()), cursor.time)
            return False
        changing = 0 <= now - opened.stat().st_ctime < COPY_QUIET
        recent = time.monotonic() - opened.since < COPY_LONGEST
        alike = [each for each in self._files.values() if each.offset and each.head == head]
        if changing:
            return not (recent and (alike or self._missing.followed_one(head)))
        for original in alike:
            if original.followed and not cursor.offset:
                skip_copied(cursor, original)
        return True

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

    def _scan(self) -> None:
        position, began, looked = self._position, time.monotonic(), time.time()
        unopened = any(
            not each.offset and each.path not in self._faults for each in self._unfinished()
        )
        self._faults = {}
        try:
            found = list_files(self._pattern)
        except OSError as error:
            self._faults[""], self._next_scan = str(error), began + 0.5
            if isinstance(error, FileNotFoundError) and position.pattern is None:
                position.pattern = str(self._pattern)  # A folder that comes later is all new.
            return
        self._next_scan = began + max((time.monotonic() - began) / SCAN_SHARE, 0.2)
        # An empty folder may be a volume that is away, and an unopened file may be a copy.
        if unread := self._missing.expire(paused=unopened or not found):
            position.lost += math.ceil(unread / position.line_bytes)
            self._next_save = 0.0
        for cursor in list(self._files.values()):
            if self._files.get(cursor.inode) is cursor:
                with self._blaming(cursor):
                    self._check(cursor, found.get(cursor.inode))
        if not found or not all(
            inode in self._files and self._files[inode].offset for inode in found
        ):
            began = time.monotonic()
            found |= self._rotated_unseen(found)
            self._next_scan += (time.monotonic() - began) / SCAN_SHARE
        watched = found if position.pattern == str(self._pattern) else self._watched_before()
        for inode, each in found.items():
            if inode not in self._files:
                self._add(each, watched=inode in watched)
        position.looked, position.pattern = looked, str(self._pattern)
        if found:
            position.format_1 = None

    def _rotated_unseen(self, found: Collection[str]) -> dict[str, PathAndStat]:
        """Logs that were begun and rotated out of the glob between two looks."""
        heads, unseen = {"", *(each.head for each in self._files.values())}, {}
        with suppress(OSError):
            rotated = list_rotated(self._pattern, self._position.looked - LATE_SECONDS)
            for inode in rotated.keys() - found - self._files.keys():
                if (head := read_head(rotated[inode][0])) not in heads:
                    heads.add(head)
                    unseen[inode] = rotated[inode]
        return unseen

    def _watched_before(self) -> Collection[str]:
        """The inodes that the glob matched before it was edited. At the first start, none."""
        with suppress(OSError):
            if self._position.pattern:
                return list_files(Path(self._position.pattern))
        return ()

    def _add(self, found: PathAndStat, *, watched: bool) -> None:
        position, (path, stat) = self._position, found
        if _TABLE.search(path):
            self._faults[path] = (
                f"{path} is a table, and a file source follows JSON Lines only. "
                "Narrow the glob, and give tables to `estimate` or `replay`"
            )
            return
        cursor = self._files[inode_of(stat)] = Cursor(path, inode_of(stat), position.looked)
        cursor.notice(stat, position.looked)
        if stat.st_size > tail.SAMPLE:  # so that it can be told whether it moved or went unread
            cursor.head = read_head(path)
        if not watched:
            cursor.mark_as_backlog()
        elif position.format_1:
            with self._blaming(cursor):
                position.format_1.place(cursor)

    def _check(self, cursor: Cursor, found: PathAndStat | None) -> None:
        """See that a known file is still there, and still the same file."""
        path, stat = found or (cursor.path, stat_file(cursor.path))
        if stat is None or inode_of(stat) != cursor.inode:
            self._lose(cursor, truncated=False)
            return
        changed = (cursor.mtime, cursor.size) != (stat.st_mtime, stat.st_size)
        known = cursor.offset or cursor.head
        if known and (changed or (cursor.offset and not (cursor.finished or path.endswith(".gz")))):
            with open_log(path) as stream:
                if not continues(stream, cursor):
                    self._lose(cursor, truncated=True)
                    return
        cursor.notice(stat, self._position.looked)
        cursor.path = path

    def _lose(self, cursor: Cursor, *, truncated: bool) -> None:
        """The cursor's lines are no longer where they were."""
        long_idle = cursor.finished and cursor.mtime < self._position.looked - DAY
        cleared_out = long_idle and not stat_file(cursor.path)  # thousands may be, all at once
        moved = None if cleared_out else find_moved(cursor, self._files, truncated=truncated)
        if not moved and not truncated and (opened := self._tails.get(cursor.inode)):
            cursor.notice(opened.stat(), self._position.looked)
            if opened.stat().st_nlink or not cursor.finished:
                return  # Moved far away or deleted, but we hold it open.
        self._close(cursor.inode)
        del self._files[cursor.inode]
        if moved:
            self._move(cursor, moved, self._position.looked)
        else:
            # A truncated file that starts alike again holds new lines. One that went may return.
            cursor.inode = cursor.inode if truncated else ""
            self._missing.add(cursor)

    def _move(self, cursor: Cursor, found: PathAndStat, last_look: float) -> None:
        cursor.path, cursor.inode = found[0], inode_of(found[1])
        cursor.notice(found[1], last_look)
        self._close(cursor.inode)
        self._files[cursor.inode] = cursor

    def _close(self, inode: str) -> None:
        if opened := self._tails.pop(inode, None):
            opened.close()

    def _take(self, messages: list[Message]) -> None:
        changes = self._position.changes(self._files.values(), self._missing.cursors)
        self._intake.take(messages, changes)
        self._next_save = time.monotonic() + SAVE_EVERY
