"""The compacted topic in which a group's replicas leave what they have learnt of each model."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]
from xxhash import xxh3_64_hexdigest

from monitor.config.sources import FIXED_KAFKA_SETTINGS, KafkaConfig
from monitor.sources.kafka.cluster import TIMEOUT, Cluster

PIECE_BYTES = 500_000  # half of what a broker takes by default
# Only closed segments are compacted, and every replica reads the whole topic as it starts.
TOPIC_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(50 * 2**20),  # the least that Confluent Cloud allows
    "segment.ms": "3600000",
    "max.message.bytes": str(2 * PIECE_BYTES),
}
_LEAST_SETTINGS = {"cleanup.policy": "compact"}  # for a cluster whose policy refuses those
_DENIALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
)


class UnusableError(Exception):
    """The topic cannot be used. If that is `lasting`, it is for want of a right."""

    def __init__(self, cause: str, *, lasting: bool = False) -> None:
        super().__init__(cause)
        self.lasting = lasting

    @classmethod
    def of(cls, error: KafkaError) -> "UnusableError":
        return cls(error.str(), lasting=error.code() in _DENIALS)


class Publication(msgspec.Struct, frozen=True):
    model: str
    topic_id: str
    partitions: list[int]  # where its writer was getting the model's messages
    offsets: dict[int, int]  # by partition: `state` holds the messages before this
    state: bytes = msgspec.field(name="learnt")


class Published(NamedTuple):
    digest: str
    publication: Publication


class _Key(NamedTuple):
    """Writes take turns at two slots, so one that is cut short leaves the last one whole."""

    model: str
    partition: int  # the writer's first, as several replicas may each have a share of a model
    slot: int
    piece: int


class _Piece(msgspec.Struct, array_like=True):
    digest: str  # of the whole publication
    pieces: int
    data: bytes


def state_topic_name(config: KafkaConfig) -> str:
    name = f"{config.group}.{config.topic}.state"
    legal = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)[-200:]
    return name if legal == name else f"{legal}-{xxh3_64_hexdigest(name.encode())}"


class StateTopic:
    """Its methods raise UnusableError."""

    def __init__(self, config: KafkaConfig, settings: Mapping[str, Any], cluster: Cluster) -> None:
        self.name, self._cluster = state_topic_name(config), cluster
        reading = {"group.id": config.group, "auto.offset.reset": "earliest"}  # It never joins.
        self._reader = Consumer({**settings, **FIXED_KAFKA_SETTINGS, **reading})
        self._writer = Producer({**settings, "message.timeout.ms": int(6000 * TIMEOUT)})
        self._next = 0
        self._pieces: defaultdict[str, dict[_Key, _Piece]] = defaultdict(dict)  # oldest first

    def close(self) -> None:
        self._writer.purge(blocking=False)
        with suppress(KafkaException):
            self._reader.close()

    def refresh(self) -> None:
        """Read up to the topic's end. It is made if need be."""
        try:
            self._make_if_missing()
            end = self._end()
            if end < self._next:  # It was deleted and made anew.
                self._next = 0
                self._pieces.clear()
            if self._next < end:
                self._reader.assign([TopicPartition(self.name, 0, self._next or OFFSET_BEGINNING)])
                try:
                    self._read_to(end)
                finally:
                    self._reader.unassign()
        except KafkaException as error:
            raise UnusableError.of(error.args[0]) from None

    def published(self, model: str) -> list[Published]:
        """As of the last refresh, the newest first."""
        return [each for _, each in self._whole(model)]

    def publish(self, publications: Sequence[Publication]) -> list[str]:
        """Returns their digests, once the brokers have them all. A refresh must come before."""
        digests, errors = [], list[KafkaError | None]()
        try:
            for publication in publications:
                model, first = publication.model, min(publication.partitions)
                slots = (key.slot for key, _ in self._whole(model) if key.partition == first)
                slot, data = 1 - next(slots, 1), msgspec.msgpack.encode(publication)
                digests.append(xxh3_64_hexdigest(data))
                starts = range(0, len(data), PIECE_BYTES)
                for number, start in enumerate(starts):
                    piece = _Piece(digests[-1], len(starts), data[start : start + PIECE_BYTES])
                    self._writer.produce(
                        self.name,
                        msgspec.msgpack.encode(piece),
                        msgspec.json.encode(_Key(model, first, slot, number)),
                        partition=0,
                        on_delivery=lambda error, _: errors.append(error),
                    )
            waiting = len(self._writer)
            while left := self._writer.flush(TIMEOUT):
                if left == waiting:
                    raise UnusableError("it takes no messages")
                waiting = left
        except KafkaException as error:
            raise UnusableError.of(error.args[0]) from None
        except BufferError as error:
            raise UnusableError(str(error)) from None
        finally:
            self._writer.purge(blocking=False)  # Sent later, they would pass for the newest.
        if refusal := next(filter(None, errors), None):
            raise UnusableError.of(refusal)
        return digests

    def _make_if_missing(self) -> None:
        admin = self._cluster.admin
        error = admin.list_topics(self.name, timeout=TIMEOUT).topics[self.name].error
        if error and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise UnusableError.of(error)
        if error:
            if not self._cluster.latest.has_controller:
                raise UnusableError("it is missing, and the cluster makes no topics", lasting=True)
            for settings in (TOPIC_SETTINGS, _LEAST_SETTINGS):
                new = NewTopic(self.name, 1, config=settings)
                refusal = admin.create_topics([new], request_timeout=TIMEOUT)[self.name].exception()
                if not refusal or refusal.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
                    return
                reason = refusal.args[0].str()
            raise UnusableError(f"it cannot be made: {reason}", lasting=True)

    def _end(self) -> int:
        """A topic that was just made takes a moment to get a leader."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                return self._reader.get_watermark_offsets(TopicPartition(self.name, 0), TIMEOUT)[1]
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def _read_to(self, end: int) -> None:
        while self._next < end:
            if (record := self._reader.poll(TIMEOUT)) is None:
                raise UnusableError("it gives no messages")
            error, offset = record.error(), record.offset() or 0
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise UnusableError.of(error)
            self._next = offset if error else offset + 1
            with suppress(msgspec.DecodeError):  # the end, or another program's message
                key = msgspec.json.decode(record.key() or b"", type=_Key)
                self._pieces[key.model].pop(key, None)
                piece = msgspec.msgpack.decode(record.value() or b"", type=_Piece)
                self._pieces[key.model][key] = piece

    def _whole(self, model: str) -> list[tuple[_Key, Published]]:
        pieces, whole = self._pieces[model], []
        for key, first in reversed(pieces.items()):
            if key.piece == 0 and first.pieces <= len(pieces):
                parts = (pieces.get(key._replace(piece=each)) for each in range(first.pieces))
                data = b"".join(part.data for part in parts if part)
                if xxh3_64_hexdigest(data) == first.digest:
                    with suppress(msgspec.DecodeError):
                        publication = msgspec.msgpack.decode(data, type=Publication)
                        whole.append((key, Published(first.digest, publication)))
        return whole
