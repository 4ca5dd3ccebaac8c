"""Read a Kafka topic as one member of a consumer group."""

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from monitor.config.secrets import Secrets
from monitor.config.sources import FIXED_KAFKA_SETTINGS, KafkaConfig
from monitor.formats.message import Message
from monitor.live.intake import Intake
from monitor.sources.offsets import Commit, Fetched, ModelOffsets

log = logging.getLogger(__name__)

BATCH = 10_000
TIMEOUT = 5.0
COMMIT_EVERY = 1.0
PROBE_AFTER = 2.0  # seconds of silence, which an idle topic and a dead broker share
DEFAULT_SETTINGS = {
    "client.id": "prevalence-monitor",
    "session.timeout.ms": "10000",  # how long a killed replica keeps its partitions
    "heartbeat.interval.ms": "1000",
    "fetch.queue.backoff.ms": "10",  # the default idles for a second whenever the queue fills
    "log_level": "0",  # its errors reach our log through the callback, with secrets removed
}
_SECRET_KEY = re.compile("password|passphrase|secret|token$|jaas|key.pem|oauthbearer.config")
_METADATA = re.compile(r"window_start=(\d+)")


class KafkaSource:
    problem: str | None = None

    def __init__(self, config: KafkaConfig, intakes: Mapping[str, Intake], secrets: Secrets):
        self._topic = config.topic
        self._models = {name.encode(): ModelOffsets(intake) for name, intake in intakes.items()}
        self._only = None if config.by_key or len(intakes) > 1 else next(iter(self._models))
        self._fetching: dict[int, int] = {}  # the next offset of each partition that is ours
        self._granted: list[int] | None = None  # an assignment that we have yet to act on
        self._heard = self._commit_time = time.monotonic()
        self._strays, self._strays_logged = 0, -math.inf
        self._client_error: KafkaError | None = None
        self.lag: float | None = None

        settings = {key: secrets.resolve(value) for key, value in config.settings.items()}
        secrets.hide(*(value for key, value in settings.items() if _SECRET_KEY.search(key)))
        own: dict[str, Any] = {
            "bootstrap.servers": secrets.resolve(config.servers),
            "group.id": config.group,
            "error_cb": self._note_error,
        }
        try:
            self._consumer = Consumer(DEFAULT_SETTINGS | settings | FIXED_KAFKA_SETTINGS | own)
        except KafkaException as error:
            raise ValueError(f"{error.args[0].str()}. Mend the source's settings") from None
        self._subscribed = False

    def read(self) -> bool:
        if not self._subscribed:
            self._probe()
            self._consumer.subscribe([self._topic], self._on_assign, self._on_revoke)
            self._subscribed = True
        records = self._consumer.consume(BATCH, 0.1)
        if self._granted is not None:
            self._assign(self._granted)  # Any records predate it, and will be fetched again.
        elif records:
            self._deliver(records)
        elif time.monotonic() - self._heard > PROBE_AFTER:
            self._probe()
        if self._client_error and self._client_error.fatal():
            raise ConnectionError(self._client_error.str())
        if time.monotonic() - self._commit_time > COMMIT_EVERY:
            self._commit()
        self.lag = self._unread()
        return True  # `consume` has waited already

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # The one before it says why.
            self._client_error = error

    def _probe(self) -> None:
        try:
            error = self._consumer.list_topics(self._topic, TIMEOUT).topics[self._topic].error
        except KafkaException as failure:
            self._consumer.poll(0)  # Runs the error callback.
            cause = self._client_error or failure.args[0]
            raise ConnectionError(f"no broker answers: {cause.str()}") from None
        if error:
            raise ConnectionError(f"the topic cannot be read: {error.str()}")
        self._heard, self._client_error = time.monotonic(), None

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._granted = [each.partition for each in partitions]
        consumer.assign([])

    def _on_revoke(self, _: Consumer, __: list[TopicPartition]) -> None:
        try:
            self._commit()
        finally:
            self._fetching, self._granted = {}, None

    def _assign(self, partitions: list[int]) -> None:
        asked = [TopicPartition(self._topic, partition) for partition in partitions]
        commits = dict.fromkeys(partitions, Commit())
        for each in self._consumer.committed(asked, TIMEOUT) if asked else ():
            if each.error:
                raise ConnectionError(f"the group's offsets cannot be read: {each.error.str()}")
            if ours := _METADATA.fullmatch(each.metadata or ""):
                commits[each.partition] = Commit(each.offset, int(ours[1]))
        models = self._models.values()
        joining = all(model.is_new for model in models)
        for model in models:
            # The commits say nothing of a model that has just been added beside others.
            added = model.is_new and not joining
            model.assign(dict.fromkeys(commits, Commit()) if added else commits)
        self._fetching = {
            partition: min(model.partitions[partition].next or 0 for model in models)
            for partition in partitions
        }
        self._granted = None
        self._consumer.assign(
            [
                TopicPartition(self._topic, partition, offset or OFFSET_BEGINNING)
                for partition, offset in self._fetching.items()
            ]
        )
        log.info("Reading the partitions %s of the topic %r.", partitions, self._topic)

    def _deliver(self, records: list[Any]) -> None:
        self._heard, now, fetching = time.monotonic(), time.time(), self._fetching
        fetched = {key: defaultdict[int, Fetched](lambda: Fetched([], [])) for key in self._models}
        for record in records:
            error, partition, offset = record.error(), record.partition(), record.offset()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise ConnectionError(error.str())
            if partition not in fetching:
                continue  # It was revoked while this batch gathered.
            if offset < fetching[partition]:
                log.warning("Partition %d of %r was cut back or replaced.", partition, self._topic)
                for key, model in self._models.items():
                    model.restart(partition, offset)
                    fetched[key].pop(partition, None)
            fetching[partition] = offset if error else offset + 1
            if error or (body := record.value()) is None:
                continue  # The partition's end, or a tombstone, which only deletes its key.
            if (own := fetched.get(self._only or record.key())) is None:
                self._note_stray(record.key())
                continue
            stamp, headers, unread = record.timestamp()[1], record.headers(), own[partition]
            unread.offsets.append(offset)
            unread.messages.append(
                Message(
                    body,
                    stamp / 1000 if stamp > 0 else now,
                    _http_headers(headers) if headers else None,
                )
            )
        for key, model in self._models.items():
            model.deliver(fetched[key], fetching)

    def _note_stray(self, key: bytes | None) -> None:
        self._strays += 1
        if time.monotonic() - self._strays_logged > 60:
            self._strays_logged = time.monotonic()
            log.warning(
                "Skipped a message on %r: its key %.80r names no model that lists this source "
                "(%d skipped so far). Key each message by its model's name.",
                self._topic,
                key and key.decode(errors="replace"),
                self._strays,
            )

    def _commit(self) -> None:
        """For whoever reads these partitions next. Our own restart uses the stored offsets."""
        self._commit_time = time.monotonic()
        if not self._fetching:
            return
        for model in self._models.values():
            model.drop_old_checkpoints()
            if not model.save():
                return
        commits = {}
        for partition in self._fetching:
            positions = [model.partitions[partition] for model in self._models.values()]
            commits[partition] = Commit(
                min(position.counted for position in positions),
                min(position.window_start for position in positions),
            )
        self._consumer.commit(
            offsets=[
                TopicPartition(self._topic, partition, counted, f"window_start={start}")
                for partition, (counted, start) in commits.items()
            ]
        )

    def _unread(self) -> int:
        unread = 0
        for partition, offset in self._fetching.items():
            asked = TopicPartition(self._topic, partition)
            _, end = self._consumer.get_watermark_offsets(asked, cached=True)
            unread += max(end - offset, 0)
        return unread


def _http_headers(headers: list[tuple[str, bytes | None]]) -> dict[str, str]:
    """CloudEvents spell `ce-id` as `ce_id` on Kafka."""
    return {
        name.lower().replace("_", "-"): value.decode(errors="replace")
        for name, value in headers
        if value is not None
    }
