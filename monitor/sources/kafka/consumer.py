"""Read a Kafka topic as one member of a consumer group."""

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from monitor.config.secrets import Secrets
from monitor.config.sources import FIXED_KAFKA_SETTINGS, KafkaConfig
from monitor.formats.message import Message
from monitor.live.intake import Intake
from monitor.sources.kafka.cluster import TIMEOUT, ClientErrors, Cluster, Survey, client_settings
from monitor.sources.kafka.handover import Handover
from monitor.sources.kafka.health import Health
from monitor.sources.kafka.offsets import UNREAD, Commit, Fetched, ModelOffsets
from monitor.sources.kafka.state_topic import StateTopic

log = logging.getLogger(__name__)

BATCH = 10_000
COMMIT_EVERY = 1.0
HANDOVER_EVERY = 0.5
DEFAULT_SETTINGS = {
    "session.timeout.ms": "10000",  # how long a killed replica keeps its partitions
    "heartbeat.interval.ms": "1000",
    "fetch.queue.backoff.ms": "10",  # the default idles for a second whenever the queue fills
    "topic.metadata.refresh.interval.ms": "10000",  # how soon an added partition is read
}
_END, _NO_SUCH_OFFSET = KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET
_METADATA = re.compile(r"window_start=(\d+)(?: topic=(\S+))?")


class KafkaSource:
    def __init__(self, config: KafkaConfig, intakes: Mapping[str, Intake], secrets: Secrets):
        self._topic = config.topic
        offsets = {name: ModelOffsets(intake) for name, intake in intakes.items()}
        self._models = {name.encode(): each for name, each in offsets.items()}
        self._only = None if config.by_key or len(intakes) > 1 else next(iter(self._models))
        self._fetching: dict[int, int] = {}  # the next offset of each partition that is ours
        self._granted: list[int] | None = None  # an assignment that we have yet to act on
        self._heard = self._commit_time = self._handover_time = -math.inf
        self._strays, self._strays_logged = 0, -math.inf
        self._errors = ClientErrors()
        self.problem: str | None = None
        self.lag: float | None = None

        settings = client_settings(config, secrets)
        own: dict[str, Any] = {"group.id": config.group, "error_cb": self._errors}
        try:
            self._cluster = Cluster(config.topic, settings)
            try:
                self._consumer = Consumer(DEFAULT_SETTINGS | settings | FIXED_KAFKA_SETTINGS | own)
                state_topic = StateTopic(config, settings, self._cluster)
            except BaseException:
                self._cluster.close()
                raise
        except KafkaException as error:
            raise ValueError(f"{error.args[0].str()}. Mend the source's settings") from None
        self._topic_id = self._cluster.latest.topic_id
        # Whether our offsets are known to come from this very topic.
        self._same_log = any([model.follow(self._topic_id) for model in self._models.values()])  # noqa: C419
        self._health, self._in_group = Health(self._errors), False
        self._handover = Handover(state_topic, intakes, offsets)
        self._consumer.subscribe([self._topic], self._on_assign, self._on_revoke, self._on_lost)

    @property
    def handover_error(self) -> str | None:
        return self._handover.error

    def read(self) -> bool:
        records = self._consumer.consume(BATCH, 0.1)
        survey = self._cluster.latest
        self._check_topic(survey)
        if self._granted is not None:
            self._assign(self._granted)  # Any records predate it, and will be fetched again.
        elif records:
            self._deliver(records)
        if self._cluster.failure and time.monotonic() - self._heard > TIMEOUT:
            raise ConnectionError(self._cluster.failure)
        if (error := self._errors.latest) and error.fatal():
            raise ConnectionError(error.str())
        if time.monotonic() - self._commit_time > COMMIT_EVERY:
            self._commit()
        if self._in_group and time.monotonic() - self._handover_time > HANDOVER_EVERY:
            self._handover.keep_up()
            self._handover_time = time.monotonic()
        if len(records) == BATCH:
            self._health.busy()
        self.problem, self.lag = self._health.problem(survey, self._fetching), self._unread(survey)
        return True  # `consume` has waited already

    def close(self) -> None:
        self._cluster.close()
        with suppress(KafkaException):
            self._consumer.close()
        self._handover.close()

    def _check_topic(self, survey: Survey) -> None:
        if survey.topic_id and survey.topic_id != self._topic_id:
            if self._topic_id:
                raise ConnectionError("the topic was deleted and made anew")
            # The brokers did not tell at first. Reading has gone on, whichever topic it is.
            self._topic_id = survey.topic_id
            for model in self._models.values():
                model.forget_topic()
                model.follow(survey.topic_id)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._granted = [each.partition for each in partitions]
        consumer.assign([])

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """The group waits for this, so whoever comes next finds all that is left for it."""
        try:
            self._commit()
            if self._in_group and not self._cluster.failure:
                self._handover.keep_up(leaving=True)
        finally:
            self._on_lost(consumer, partitions)

    def _on_lost(self, _: Consumer, __: list[TopicPartition]) -> None:
        self._fetching, self._granted, self._in_group = {}, None, False
        self._health.left()

    def _assign(self, partitions: list[int]) -> None:
        asked = [TopicPartition(self._topic, partition) for partition in partitions]
        commits = dict.fromkeys(partitions, UNREAD)
        for each in self._consumer.committed(asked, TIMEOUT) if asked else ():
            if each.error:
                raise ConnectionError(f"the group's offsets cannot be read: {each.error.str()}")
            ours = _METADATA.fullmatch(each.metadata or "")
            if ours and not (ours[2] and self._topic_id and ours[2] != self._topic_id):
                commits[each.partition] = Commit(each.offset, int(ours[1]))
        models = self._models.values()
        joining = all(model.is_new for model in models)
        for model in models:
            # The commits say nothing of a model that has just been added beside others.
            added = model.is_new and not joining
            model.assign(dict.fromkeys(commits, UNREAD) if added else commits)
        self._handover.assigned()
        self._granted, self._in_group = None, True
        self._fetch_from_positions(partitions)
        self._health.joined()
        log.info("Reading the partitions %s of the topic %r.", partitions, self._topic)

    def _fetch_from_positions(self, partitions: list[int]) -> None:
        self._fetching = {
            partition: min(model.partitions[partition].next or 0 for model in self._models.values())
            for partition in partitions
        }
        places = [TopicPartition(self._topic, *each) for each in self._fetching.items()]
        self._consumer.assign(places)

    def _find_place(self, partitions: set[int]) -> None:
        """The brokers have no message at our offset in these partitions."""
        self._check_topic(self._cluster.survey())
        for partition in partitions:
            asked = TopicPartition(self._topic, partition)
            oldest, end = self._consumer.get_watermark_offsets(asked, TIMEOUT)
            if cut := self._fetching[partition] > end:
                log.warning("Partition %d of %r was cut back or replaced.", partition, self._topic)
            for model in self._models.values():
                if cut:
                    model.restart(partition, end if self._same_log else oldest)
                else:
                    model.skip_to(partition, oldest)
        self._fetch_from_positions(list(self._fetching))
        self._commit()

    def _deliver(self, records: list[Any]) -> None:
        self._heard, now, fetching = time.monotonic(), time.time(), self._fetching
        fetched = {key: defaultdict[int, Fetched](lambda: Fetched([], [])) for key in self._models}
        ends, misplaced = dict[int, int](), set[int]()
        for record in records:
            error, partition, offset = record.error(), record.partition(), record.offset()
            if error and error.code() not in (_END, _NO_SUCH_OFFSET):
                raise ConnectionError(error.str())
            if partition not in fetching:
                continue  # It was revoked while this batch gathered.
            if error and error.code() == _NO_SUCH_OFFSET:
                misplaced.add(partition)
                continue
            ends[partition] = offset if error else offset + 1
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
        fetching |= ends
        if new := [key for key, model in self._models.items() if fetched[key] and not model.homes]:
            self._handover.first_heard([key.decode() for key in new])
        for key, model in self._models.items():
            model.deliver(fetched[key], ends)
        if misplaced:
            self._find_place(misplaced)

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
        # A model that its key names has one partition. One that gets every message may have many.
        filled = {number for number, end in self._cluster.latest.ends.items() if end and self._only}
        ours = len(filled & self._fetching.keys())
        for model in self._models.values():
            model.position.share = ours / len(filled) if ours else 1
            model.drop_old_checkpoints()
            if not model.save():
                return
        commits, topic = [], self._topic_id and f" topic={self._topic_id}"
        for partition in self._fetching:
            positions = [model.partitions[partition] for model in self._models.values()]
            if not any(position.unread for position in positions):
                counted = min(position.counted for position in positions)
                note = f"window_start={min(each.window_start for each in positions)}{topic}"
                commits.append(TopicPartition(self._topic, partition, counted, note))
        if commits:
            self._consumer.commit(offsets=commits)

    def _unread(self, survey: Survey) -> int | None:
        if not self._in_group or self._fetching.keys() & survey.faults.keys():
            return None
        unread = 0
        for partition, offset in self._fetching.items():
            asked = TopicPartition(self._topic, partition)
            _, fetched_end = self._consumer.get_watermark_offsets(asked, cached=True)
            unread += max(survey.ends.get(partition, 0) - offset, fetched_end - offset, 0)
        return unread


def _http_headers(headers: list[tuple[str, bytes | None]]) -> dict[str, str]:
    """CloudEvents spell `ce-id` as `ce_id` on Kafka."""
    return {
        name.lower().replace("_", "-"): value.decode(errors="replace")
        for name, value in headers
        if value is not None
    }
