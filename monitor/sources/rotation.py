"""Find log files, and recognise one that was renamed, copied or gzipped."""

import glob
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from stat import S_ISREG

from monitor.sources.tail import (
    SAMPLE,
    Cursor,
    bytes_before,
    continues,
    head_of,
    inode_of,
    open_log,
    skip_to_end,
)

MISSING_SECONDS = 600.0
REMEMBERED_LOGS = 400  # followed ones that are gone, in case one is brought back from an archive
CLOCK_SLACK = 2.0  # some file systems round mtimes
# What rotation adds to a name. A date may also come before the extension.
_NUMBER_AND_GZ = re.compile(r"(\.\d+)?(\.gz)?$")
_DATE = re.compile(r"[._-]\d{4}-?\d\d-?\d\d([\d._T:-]*\d)?")

PathAndStat = tuple[str, os.stat_result]


def list_files(pattern: Path) -> dict[str, PathAndStat]:
    """The regular files that match, by inode."""
    # A folder that exists is taken literally, even if its name has brackets.
    root = next(folder for folder in pattern.parents if folder.is_dir())
    rest = pattern.relative_to(root)
    if len(rest.parts) > 1 and glob.escape(rest.parts[0]) == rest.parts[0]:
        raise FileNotFoundError(f"the folder {root / rest.parts[0]} does not exist. Check `path`")
    if pattern.is_dir():
        raise IsADirectoryError(f"{pattern} is a folder. Write a glob like {pattern}/*.jsonl")
    if not os.access(root, os.R_OK | os.X_OK):
        raise PermissionError(f"the folder {root} cannot be read. Give the daemon's user access")
    found, prefix = {}, str(root).rstrip(os.sep) + os.sep
    # Path.glob would match hidden files, such as the half-written ones of rsync.
    names = glob.iglob(str(rest), root_dir=root, recursive=True)  # noqa: PTH207
    for name in [pattern.name] if pattern.is_file() else names:
        if stat := stat_file(prefix + name):
            found[inode_of(stat)] = prefix + name, stat
    return found


def list_rotated(pattern: Path, since: float) -> dict[str, PathAndStat]:
    """The files written since then that matched, or would have, before rotation renamed them."""
    start, rotated = pattern.name.partition(".")[0].rstrip("*"), {}
    for inode, (path, stat) in list_files(pattern.with_name(start + "*")).items():
        if stat.st_mtime >= since:
            name = _NUMBER_AND_GZ.sub("", Path(path).name)
            if any(fnmatchcase(each, pattern.name) for each in (name, _DATE.sub("", name))):
                rotated[inode] = path, stat
    return rotated


def read_head(path: str) -> str:
    """Empty if the file cannot be read."""
    with suppress(OSError, EOFError, zlib.error), open_log(path) as stream:
        return head_of(stream)
    return ""


def stat_file(path: str) -> os.stat_result | None:
    try:
        stat = os.stat(path)  # noqa: PTH116 (thousands of Path objects would be slow)
    except OSError:
        return None
    return stat if S_ISREG(stat.st_mode) else None


def find_moved(cursor: Cursor, files: dict[str, Cursor], *, truncated: bool) -> PathAndStat | None:
    """A file beside the cursor's that now holds its lines, whether or not the glob matches it."""
    for path, stat in _candidates(cursor):
        inode = inode_of(stat)
        if inode == cursor.inode and not truncated and not cursor.offset:
            return path, stat
        taken = inode != cursor.inode and inode in files and files[inode].offset
        stale = stat.st_mtime < min(cursor.time, cursor.mtime) - CLOCK_SLACK
        if taken or stale or (truncated and path == cursor.path):
            continue
        with suppress(OSError, EOFError, zlib.error), open_log(path) as stream:
            if head_of(stream) != cursor.head or not cursor.head:
                continue
            if continues(stream, cursor):
                return path, stat
            # We read lines that were written between the copy and the truncation.
            if truncated and stream.seek(0, os.SEEK_END) < cursor.offset:
                skip_to_end(stream, cursor)
                return path, stat
    return None


def skip_copied(copy: Cursor, original: Cursor) -> None:
    """Move the cursor of a new file past the lines that were read from the original."""
    with open_log(copy.path) as stream:
        if continues(stream, original):
            copy.head, copy.offset, copy.tail = original.head, original.offset, original.tail
        elif SAMPLE < (end := stream.seek(0, os.SEEK_END)) < original.offset:
            with suppress(OSError), open_log(original.path) as longer:
                if bytes_before(longer, end) == bytes_before(stream, end):
                    skip_to_end(stream, copy)


def _candidates(cursor: Cursor) -> Iterator[PathAndStat]:
    # After a restore or a new mount, every file has a new inode. Do not list the folder for each.
    if (stat := stat_file(cursor.path)) and stat.st_size == cursor.size:
        yield cursor.path, stat
    old = Path(cursor.path)
    stem = old.name.lstrip(".").partition(".")[0]
    with suppress(OSError), os.scandir(old.parent) as entries:
        for entry in entries:
            related = stem in entry.name or cursor.inode.endswith(f":{entry.inode()}")
            if related and (stat := stat_file(entry.path)):
                yield entry.path, stat


class MissingFiles:
    """Cursors whose file is gone, kept for a while in case a copy turns up."""

    def __init__(self, cursors: list[Cursor]) -> None:
        self._by_head: dict[str, list[tuple[float, Cursor]]] = {}  # each with its deadline
        self._clock, self._checked = 0.0, time.monotonic()
        for cursor in cursors:
            self.add(cursor)

    @property
    def cursors(self) -> list[Cursor]:
        return [cursor for alike in self._by_head.values() for _, cursor in alike]

    def add(self, cursor: Cursor) -> None:
        if cursor.head:
            deadline = self._clock + MISSING_SECONDS
            self._by_head.setdefault(cursor.head, []).append((deadline, cursor))

    def followed_one(self, head: str) -> bool:
        return any(cursor.followed for _, cursor in self._by_head.get(head, ()))

    def expire(self, *, paused: bool) -> int:
        """Give the unread bytes of the files that are now given up.

        The time since the last call counts toward the deadlines, unless `paused`.
        """
        before, self._checked = self._checked, time.monotonic()
        self._clock += 0 if paused else self._checked - before
        missing = [each for alike in self._by_head.values() for each in alike]
        overdue = [cursor for deadline, cursor in missing if deadline <= self._clock]
        unread = sum(cursor.unread for cursor in overdue)
        self._by_head = {}
        for deadline, cursor in missing:
            if deadline > self._clock:
                self._by_head.setdefault(cursor.head, []).append((deadline, cursor))
        followed = sorted((each for each in overdue if each.followed), key=lambda each: each.mtime)
        for cursor in followed[-REMEMBERED_LOGS:]:
            cursor.finished = True  # so that its loss counts once
            self._by_head.setdefault(cursor.head, []).append((self._clock, cursor))
        return unread

    def claim(self, new: Cursor, head: str) -> Cursor | None:
        """The cursor that has read the start of this new file under another name."""
        alike = self._by_head.get(head, [])
        for index, (_, cursor) in enumerate(alike):
            if (cursor.inode, cursor.path) != (new.inode, new.path):
                with open_log(new.path) as stream:
                    if continues(stream, cursor):
                        return alike.pop(index)[1]
        return None
