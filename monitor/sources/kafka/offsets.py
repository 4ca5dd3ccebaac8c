"""One model's place in a Kafka topic: what it has read, and where its window starts."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from monitor import limits
from monitor.formats.message import Message
from monitor.live.intake import Intake

CHECKPOINTS = 24  # per partition; a rebuild reads at most a small part of a window too much


class Commit(NamedTuple):
    """What the consumer group knows of a partition."""

    counted: int = 0
    window_start: int = 0


UNREAD = Commit(-1)  # by anyone in the group


class Fetched(NamedTuple):
    """A model's messages from one partition, in order."""

    offsets: list[int]
    messages: list[Message]


class PartitionPosition(msgspec.Struct, rename={"checkpoints": "marks"}):
    next: int | None = None  # None while the partition is another replica's
    counted: int = 0  # messages before this are in some replica's counters
    # Offsets inside the window, each with the newest time of the messages up to the next one.
    checkpoints: list[tuple[int, float]] = []
    unread: bool = False  # reading begins at its oldest message, so none before that is lost

    @property
    def window_start(self) -> int:
        return self.checkpoints[0][0] if self.checkpoints else self.next or 0

    def advance(self, offset: int) -> None:
        self.next, self.counted = max(self.next or 0, offset), max(self.counted, offset)
        self.unread = False

    def add_checkpoint(self, offset: int, time: float) -> None:
        """Past the limit, the two neighbours that cover the fewest messages become one."""
        points = self.checkpoints
        points.append((offset, time))
        if len(points) > CHECKPOINTS:
            at = min(range(len(points) - 2), key=lambda at: points[at + 2][0] - points[at][0])
            points[at : at + 2] = [(points[at][0], max(points[at][1], points[at + 1][1]))]


class _TopicPosition(msgspec.Struct, rename={"partitions": "tracks"}):
    partitions: dict[int, PartitionPosition] = {}
    rebuilding: bool = False
    topic_id: str = ""
    lost: int = 0


class ModelOffsets:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        stored = intake.position()
        self.is_new = stored is None
        self._position = msgspec.convert(stored or {}, _TopicPosition, str_keys=True)
        self.partitions = self._position.partitions
        self._stored: object = None

    def assign(self, commits: Mapping[int, Commit]) -> None:
        """Take over exactly these partitions. Rows from any other leave the window."""
        lost = [
            position for partition, position in self.partitions.items() if partition not in commits
        ]
        if self._position.rebuilding or any(position.checkpoints for position in lost):
            # Noted first, or a crash here would pair the old offsets with an emptied window.
            self._position.rebuilding = True
            self.save()
            self._intake.forget()
            self._position.rebuilding = False
            for position in self.partitions.values():
                if position.checkpoints:
                    position.next, position.checkpoints = position.window_start, []
        for position in lost:
            position.next = None
        for partition, commit in commits.items():
            position = self.partitions.setdefault(partition, PartitionPosition(unread=True))
            position.unread &= commit == UNREAD
            position.counted = max(position.counted, commit.counted)
            if position.next is None:
                position.next = commit.window_start
        self.is_new = False
        self.save()

    def follow(self, topic_id: str) -> bool:
        """Whether the offsets are known to be this topic's. Those of an earlier one are dropped."""
        known, self._position.topic_id = (
            self._position.topic_id,
            topic_id or self._position.topic_id,
        )
        if known and topic_id and known != topic_id:
            for partition, position in self.partitions.items():
                if position.next is None:
                    self.partitions[partition] = PartitionPosition()
                else:
                    self.restart(partition, 0)
        return bool(known) and known == topic_id

    def restart(self, partition: int, offset: int) -> None:
        """The partition's log was replaced, and its offsets are in use a second time."""
        self.partitions[partition] = PartitionPosition(offset, offset)

    def forget_topic(self) -> None:
        self._position.topic_id = ""

    def skip_to(self, partition: int, oldest: int) -> None:
        """The brokers no longer have the messages before `oldest`."""
        position = self.partitions[partition]
        if not position.unread:
            self._position.lost += max(oldest - position.counted, 0)
        position.advance(oldest)

    def deliver(self, fetched: Mapping[int, Fetched], ends: Mapping[int, int]) -> None:
        """Take what is unread in `fetched`. Each partition has been read up to its `ends`."""
        for again in (True, False):
            messages: list[Message] = []
            for partition, end in ends.items():
                position = self.partitions[partition]
                end = min(end, position.counted) if again else end
                offsets, offered = fetched.get(partition) or Fetched([], [])
                first = bisect_left(offsets, position.next or 0)
                if unread := offered[first : bisect_left(offsets, end)]:
                    position.add_checkpoint(offsets[first], max(message.time for message in unread))
                    messages += unread
                position.advance(end)
            if messages:
                self._take(messages, again=again)

    def drop_old_checkpoints(self) -> None:
        """Those whose messages have all left the window."""
        start = self._intake.window_start()
        for position in self.partitions.values():
            # A row's own timestamp can be a little ahead of its message's.
            while position.checkpoints and (
                start is None or position.checkpoints[0][1] < start - limits.SECONDS_AHEAD
            ):
                del position.checkpoints[0]

    def save(self) -> bool:
        """Whether all that was delivered is now on disk."""
        return self._stored == self._plain() or self._take([], again=False)

    def _take(self, messages: list[Message], *, again: bool) -> bool:
        plain = self._plain()
        stored = self._intake.take(messages, plain, again=again)
        self._stored = plain if stored else None
        return stored

    def _plain(self) -> object:
        return msgspec.to_builtins(self._position, str_keys=True)
