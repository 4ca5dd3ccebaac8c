"""One model's place in a Kafka topic: what it has read, and where its window starts."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from monitor import limits
from monitor.formats.message import Message
from monitor.sources.protocol import Intake

MARKS = 24  # per partition; a rebuild reads at most a small part of a window too much


class Commit(NamedTuple):
    """What the consumer group knows of a partition."""

    counted: int = 0
    window_start: int = 0


class Run(NamedTuple):
    """A model's messages from one partition, in order."""

    offsets: list[int]
    messages: list[Message]


class Track(msgspec.Struct):
    next: int | None = None  # None while the partition is another replica's
    counted: int = 0  # messages before this are in some replica's counters
    marks: list[tuple[int, float]] = []  # stretches in the window: first offset, newest time

    @property
    def window_start(self) -> int:
        return self.marks[0][0] if self.marks else self.next or 0

    def advance(self, offset: int) -> None:
        self.next, self.counted = max(self.next or 0, offset), max(self.counted, offset)

    def mark(self, offset: int, time: float) -> None:
        marks = self.marks
        marks.append((offset, time))
        if len(marks) > MARKS:
            at = min(range(len(marks) - 2), key=lambda at: marks[at + 2][0] - marks[at][0])
            marks[at : at + 2] = [(marks[at][0], max(marks[at][1], marks[at + 1][1]))]


class _Position(msgspec.Struct):
    tracks: dict[int, Track] = {}
    rebuilding: bool = False


class Offsets:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        stored = intake.position()
        self.is_new = stored is None
        self._position = msgspec.convert(stored or {}, _Position, str_keys=True)
        self.tracks = self._position.tracks
        self._stored: object = None

    def assign(self, commits: Mapping[int, Commit]) -> None:
        """Take over exactly these partitions. Rows from any other leave the window."""
        lost = [track for partition, track in self.tracks.items() if partition not in commits]
        if self._position.rebuilding or any(track.marks for track in lost):
            # Noted first, or a crash here would pair the old offsets with an emptied window.
            self._position.rebuilding = True
            self.save()
            self._intake.forget()
            self._position.rebuilding = False
            for track in self.tracks.values():
                if track.marks:
                    track.next, track.marks = track.window_start, []
        for track in lost:
            track.next = None
        for partition, commit in commits.items():
            track = self.tracks.setdefault(partition, Track())
            track.counted = max(track.counted, commit.counted)
            if track.next is None:
                track.next = commit.window_start
        self.is_new = False
        self.save()

    def restart(self, partition: int, offset: int) -> None:
        """The partition's log was replaced, and its offsets are in use a second time."""
        self.tracks[partition] = Track(offset, offset)

    def deliver(self, runs: Mapping[int, Run], ends: Mapping[int, int]) -> None:
        """Take what is unread in `runs`. Each partition has been read up to its `ends`."""
        for again in (True, False):
            messages: list[Message] = []
            for partition, end in ends.items():
                track = self.tracks[partition]
                end = min(end, track.counted) if again else end
                offsets, run = runs.get(partition) or Run([], [])
                first = bisect_left(offsets, track.next or 0)
                if unread := run[first : bisect_left(offsets, end)]:
                    track.mark(offsets[first], max(message.time for message in unread))
                    messages += unread
                track.advance(end)
            if messages:
                self._take(messages, again=again)

    def slide(self) -> None:
        """Drop the marks of stretches that have left the window."""
        start = self._intake.window_start()
        for track in self.tracks.values():
            # A row's own timestamp can be a little ahead of its message's.
            while track.marks and (
                start is None or track.marks[0][1] < start - limits.SECONDS_AHEAD
            ):
                del track.marks[0]

    def save(self) -> bool:
        """Whether all that was delivered is now on disk."""
        return self._stored == self._plain() or self._take([], again=False)

    def _take(self, messages: list[Message], *, again: bool) -> bool:
        position = self._plain()
        stored = self._intake.take(messages, position, again=again)
        self._stored = position if stored else None
        return stored

    def _plain(self) -> object:
        return msgspec.to_builtins(self._position, str_keys=True)
