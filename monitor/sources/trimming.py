"""Count the entries that leave a Redis stream unread. Redis tells only how many were ever added."""

from collections.abc import Mapping
from typing import Any

import msgspec


def id_order(entry_id: str | bytes) -> list[int]:
    text = entry_id if isinstance(entry_id, str) else entry_id.decode()
    return [int(part) for part in text.split("-")]


class Tally(msgspec.Struct):
    """A group's place among all the entries ever added to its stream.

    That place is certain when the group has read up to the newest entry, or has yet to read the
    oldest. Whatever it has then passed and was never given is lost.
    """

    passed: int | None = None  # entries that were read or lost; None until it is first certain
    delivered: int | None = None  # Redis's own count, which also moves with other consumers
    lost: int = 0

    def note_read(self, entries: int) -> None:
        if self.passed is not None:
            self.passed += entries
        if self.delivered is not None:
            self.delivered += entries

    def look(self, stream: Mapping[str, Any], group: Mapping[str, Any], last: str) -> int | None:
        """Take XINFO's answers, the stream's being the earlier. Gives the entries left to read."""
        if (added := stream.get("entries-added")) is None:
            return None  # Redis before 7
        before, self.delivered = self.delivered, group.get("entries-read")
        place, newest = id_order(last), id_order(stream["last-generated-id"])
        if group.get("consumers", 0) > 1:
            place = id_order(group["last-delivered-id"])
            if self.passed is None or before is None or self.delivered is None:
                self.passed = None
            else:
                self.passed += self.delivered - before
        if place == newest or not stream["length"]:
            self._reach(added)
        elif place < id_order(stream["first-entry"][0]):
            self._reach(added - stream["length"])
        lag = group.get("lag") if self.passed is None else max(added - self.passed, 0)
        return lag and min(lag, stream["length"])

    def _reach(self, passed: int) -> None:
        if self.passed is not None:
            self.lost += max(passed - self.passed, 0)
        self.passed = passed
