"""One model's place in a Kafka topic: what it has read, and where its window starts."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from monitor import limits
from monitor.formats.message import Message
from monitor.live.intake import Intake
from monitor.tracking.change import Seen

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


class PartitionPosition(msgspec.Struct, rename={"checkpoints": "marks", "summed": "learnt"}):
    next: int | None = None  # None while the partition is another replica's
    counted: int = 0  # messages before this are in some replica's counters
    # Offsets inside the window, each with the newest time of the messages up to the next one.
    checkpoints: list[tuple[int, float]] = []
    unread: bool = False  # reading begins at its oldest message, so none before that is lost
    # The ledger here holds the model's messages before this. None if it has had none.
    summed: int | None = None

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


class TopicPosition(msgspec.Struct, rename={"partitions": "tracks"}):
    partitions: dict[int, PartitionPosition] = {}
    rebuilding: bool = False
    topic_id: str = ""
    lost: int = 0
    publication: str = ""  # the digest of the last one that was written or adopted here
    provisional: bool = False  # learning began while it was unknown whether one exists
    share: float = 1  # of the partitions with the model's messages, those that are read here


class ModelOffsets:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        stored = intake.position()
        self.is_new = stored is None
        self.position = msgspec.convert(stored or {}, TopicPosition, str_keys=True)
        self.partitions = self.position.partitions
        self._stored: object = None
        self._to_refill = 0  # messages, when the estimates were last held back; -1 if not known
        for position in self.partitions.values():
            if position.checkpoints and position.summed is None:  # It predates that field.
                position.summed = position.counted

    @property
    def assigned(self) -> set[int]:
        return {number for number, each in self.partitions.items() if each.next is not None}

    @property
    def summed(self) -> dict[int, int]:
        return {n: each.summed for n, each in self.partitions.items() if each.summed is not None}

    @property
    def homes(self) -> set[int]:
        """Our partitions that carry this model's messages."""
        return self.assigned & self.summed.keys()

    def assign(self, commits: Mapping[int, Commit]) -> None:
        """Take over exactly these partitions. Rows from any other leave the window."""
        lost = [
            position for partition, position in self.partitions.items() if partition not in commits
        ]
        if self.position.rebuilding or any(position.checkpoints for position in lost):
            # Noted first, or a crash here would pair the old offsets with an emptied window.
            self.position.rebuilding = True
            self.save()
            self._to_refill = -1
            self._intake.pause(True)
            self._intake.forget()
            self.position.rebuilding = False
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
        known = self.position.topic_id
        self.position.topic_id = topic_id or self.position.topic_id
        if known and topic_id and known != topic_id:
            for partition, position in self.partitions.items():
                if position.next is None:
                    self.partitions[partition] = PartitionPosition()
                else:
                    self.restart(partition, 0)
        return bool(known) and known == topic_id

    def restart(self, partition: int, offset: int) -> None:
        """The partition's log was replaced, and its offsets are in use a second time."""
        summed = offset if partition in self.summed else None
        self.partitions[partition] = PartitionPosition(offset, offset, summed=summed)

    def replace_summed(self, offsets: Mapping[int, int], publication: str) -> None:
        """The ledger is now another replica's, and holds the messages before `offsets`."""
        for partition in self.partitions.keys() | offsets.keys():
            position = self.partitions.setdefault(partition, PartitionPosition())
            summed = offsets.get(partition)
            if position.checkpoints:  # The rows in the window will not come again.
                summed = max(summed or 0, position.next or 0)
            elif summed and position.next:
                position.next = min(position.next, summed)
            position.summed, position.counted = summed, max(position.counted, summed or 0)
        self.position.publication, self._to_refill = publication, -1
        self.save()
        self.pause_for_refill()

    def pause_for_refill(self) -> None:
        """Half a window would give a wrong estimate, and could end an alert."""
        homes = map(self.partitions.__getitem__, self.homes)
        left = sum(max(each.counted - (each.next or 0), 0) for each in homes)
        if left != self._to_refill:
            self._intake.pause(left > 0)
        self._to_refill = left

    def pause_to_leave(self) -> None:
        """Until the next `pause_for_refill`."""
        self._to_refill = -1
        self._intake.hold_alerts()

    def forget_topic(self) -> None:
        self.position.topic_id = ""

    def skip_to(self, partition: int, oldest: int) -> None:
        """The brokers no longer have the messages before `oldest`."""
        position = self.partitions[partition]
        if not position.unread:
            self.position.lost += max(oldest - position.counted, 0)
        position.advance(oldest)

    def deliver(self, fetched: Mapping[int, Fetched], ends: Mapping[int, int]) -> None:
        """Take what is unread in `fetched`. Each partition has been read up to its `ends`."""
        # First what only fills the window, then what another replica only counted, then the new.
        for seen in reversed(Seen):
            messages: list[Message] = []
            for partition, end in ends.items():
                position = self.partitions[partition]
                if seen:
                    end = min(
                        end, (position.summed or 0) if seen == Seen.SUMMED else position.counted
                    )
                offsets, offered = fetched.get(partition) or Fetched([], [])
                first, last = bisect_left(offsets, position.next or 0), bisect_left(offsets, end)
                if unread := offered[first:last]:
                    position.add_checkpoint(offsets[first], max(message.time for message in unread))
                    position.summed = max(position.summed or 0, offsets[last - 1] + 1)
                    messages += unread
                position.advance(end)
            if messages:
                self._take(messages, seen)
        self.pause_for_refill()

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
        return self._stored == self._plain() or self._take([])

    def _take(self, messages: list[Message], seen: Seen = Seen.NEVER) -> bool:
        plain = self._plain()
        stored = self._intake.take(messages, plain, seen)
        self._stored = plain if stored else None
        return stored

    def _plain(self) -> object:
        return msgspec.to_builtins(self.position, str_keys=True)
