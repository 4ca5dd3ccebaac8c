"""Find log files, and recognise one that was renamed, copied or gzipped."""

import glob
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from monitor.sources.tail import Cursor, continues, head_of, inode_of, open_log, skip_to_end

ORPHAN_SECONDS = 600.0
CLOCK_SLACK = 2.0  # some file systems round mtimes

Found = tuple[str, os.stat_result]


def list_files(pattern: Path) -> dict[str, Found]:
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


def stat_file(path: str) -> os.stat_result | None:
    try:
        stat = os.stat(path)  # noqa: PTH116 (thousands of Path objects would be slow)
    except OSError:
        return None
    return stat if S_ISREG(stat.st_mode) else None


def find_heir(cursor: Cursor, files: dict[str, Cursor], *, truncated: bool) -> Found | None:
    """A file beside the cursor's that now holds its lines, whether or not the glob matches it."""
    old = Path(cursor.path)
    stem = old.name.lstrip(".").partition(".")[0]
    siblings = []
    with suppress(OSError), os.scandir(old.parent) as entries:
        for entry in entries:
            related = stem in entry.name or cursor.inode.endswith(f":{entry.inode()}")
            if related and (stat := stat_file(entry.path)):
                siblings.append((entry.path, stat))
    for path, stat in siblings:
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


class Orphans:
    """Cursors whose file is gone, kept for a while in case a copy turns up."""

    def __init__(self, cursors: list[Cursor]) -> None:
        self._since = [(time.monotonic(), cursor) for cursor in cursors]

    @property
    def cursors(self) -> list[Cursor]:
        return [cursor for _, cursor in self._since]

    def add(self, cursor: Cursor) -> None:
        if cursor.head:
            self._since.append((time.monotonic(), cursor))

    def expire(self, *, folder_is_empty: bool) -> None:
        """An empty folder may be a volume that is away, so that time does not count."""
        now = time.monotonic()
        if folder_is_empty:
            self._since = [(now, cursor) for _, cursor in self._since]
        self._since = [each for each in self._since if now - each[0] < ORPHAN_SECONDS]

    def claim(self, new: Cursor, head: str) -> Cursor | None:
        """The cursor that has read the start of this new file under another name."""
        for index, (_, cursor) in enumerate(self._since):
            if cursor.head == head and (cursor.inode, cursor.path) != (new.inode, new.path):
                with open_log(new.path) as stream:
                    if continues(stream, cursor):
                        return self._since.pop(index)[1]
        return None
