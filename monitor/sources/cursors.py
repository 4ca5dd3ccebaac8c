"""A file source's stored position: one key for each file, sent only when it has changed."""

import copy
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from monitor.sources.tail import Cursor, open_log, skip_to_end

PRESENT, MISSING = "file:", "missing:"  # the prefixes of the cursors' keys


class Format1(msgspec.Struct):
    """The position in state format 1, which had cursors for the newest files only."""

    started: float  # a file that is no newer was there at the very first start
    horizon: float = 0.0  # a file that is no newer, and has no cursor, was read to its end
    cursors: list[Cursor] = []
    orphans: list[Cursor] = []

    def place(self, cursor: Cursor) -> None:
        """Work out how far a file without a stored cursor had been read."""
        cursor.backlog = 0
        if cursor.mtime <= self.started:
            cursor.mark_as_backlog()
        if self.horizon and cursor.mtime <= self.horizon:
            cursor.finished = True
            with open_log(cursor.path) as stream:
                skip_to_end(stream, cursor)


class FilePosition:
    def __init__(self, stored: Mapping[str, Any], pattern: str) -> None:
        now = time.time()
        self.looked: float = min(stored.get("looked", now), now)  # when files were last listed
        self.lost: int = stored.get("lost", 0)  # lines that were seen, and went unread
        self.line_bytes: float = stored.get("line_bytes", 100)  # the mean of the latest lines
        self.format_1 = msgspec.convert(stored, Format1) if "started" in stored else None
        # The glob of that listing. Files that it did not match may hold lines of any age.
        self.pattern: str | None = stored.get("pattern", pattern if self.format_1 else None)
        self._stored = {
            key: msgspec.convert(value, Cursor)
            for key, value in stored.items()
            if key.startswith((PRESENT, MISSING))
        }
        self._outdated = stored.keys() & set(Format1.__struct_fields__)

    def cursors(self, prefix: str) -> list[Cursor]:
        """The stored cursors of the files that were `PRESENT`, or `MISSING`."""
        found = [copy.copy(each) for key, each in self._stored.items() if key.startswith(prefix)]
        if self.format_1 and prefix == MISSING:
            found += self.format_1.orphans
        elif self.format_1:
            # A gzip file under the horizon was marked finished with no offset. `place` finds it.
            found += [each for each in self.format_1.cursors if each.offset or not each.finished]
        return found

    def changes(self, present: Iterable[Cursor], missing: Iterable[Cursor]) -> dict[str, Any]:
        """The keys to give to `Intake.take`, which count as stored from here on."""
        cursors = {PRESENT + each.inode: each for each in present}
        cursors |= {f"{MISSING}{each.head}:{each.tail}:{each.path}": each for each in missing}
        changes: dict[str, Any] = {"looked": self.looked, "pattern": self.pattern}
        changes |= {"lost": self.lost, "line_bytes": self.line_bytes}
        for key in self._stored.keys() - cursors.keys():
            changes[key] = None
            del self._stored[key]
        for key, cursor in cursors.items():
            if cursor != self._stored.get(key):
                changes[key], self._stored[key] = msgspec.to_builtins(cursor), copy.copy(cursor)
        # The horizon is needed until the files that it covers have cursors.
        deleted = self._outdated - {"started", "horizon"} if self.format_1 else self._outdated
        self._outdated = self._outdated - deleted
        return changes | dict.fromkeys(deleted)
