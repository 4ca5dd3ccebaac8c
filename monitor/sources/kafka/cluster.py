"""Ask the brokers about a topic. A consumer cannot tell an idle topic from an unreachable one."""

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from monitor.config.secrets import Secrets
from monitor.config.sources import KafkaConfig

TIMEOUT = 5.0
SURVEY_EVERY = 2.0
_SECRET_KEY = re.compile("password|passphrase|secret|token$|jaas|key.pem|oauthbearer.config")
_NO_TOPIC_ID = "A" * 22  # zero, from a broker before 2.8


class Survey(NamedTuple):
    topic_id: str  # changes when a topic is made anew; empty if the brokers do not tell
    ends: Mapping[int, int]  # by partition, the offset up to which it can be read
    faults: Mapping[int, str]  # why each of the other partitions cannot
    has_controller: bool  # without one, no topic can be described or created


class ClientErrors:
    """A client's `error_cb`. It keeps the cause that a timeout does not give."""

    def __init__(self) -> None:
        self.latest: KafkaError | None = None

    def __call__(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # The one before it says why.
            self.latest = error

    def explain(self, fault: str) -> str:
        return f"{fault}: {self.latest.str()}" if self.latest else fault


def client_settings(config: KafkaConfig, secrets: Secrets) -> dict[str, Any]:
    settings = {key: secrets.resolve(value) for key, value in config.settings.items()}
    secrets.hide(*(value for key, value in settings.items() if _SECRET_KEY.search(key)))
    defaults = {
        "client.id": "prevalence-monitor",
        "allow.auto.create.topics": "false",
        "reconnect.backoff.max.ms": "5000",
        "log_level": "0",  # its errors reach our log through the callback, with secrets removed
    }
    return defaults | settings | {"bootstrap.servers": secrets.resolve(config.servers)}


class Cluster:
    """Surveys the topic on a thread of its own, as a dead broker is slow."""

    def __init__(self, topic: str, settings: Mapping[str, Any]) -> None:
        self._topic, self._errors = topic, ClientErrors()
        own: dict[str, Any] = {"error_cb": self._errors}
        self.admin = AdminClient(dict(settings) | own)
        self._closed = threading.Event()
        self.latest = self.survey()
        self.failure: str | None = None  # of the last survey, while `latest` is an earlier one
        threading.Thread(target=self._watch, name="kafka-survey", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def survey(self) -> Survey:
        try:
            metadata = self.admin.list_topics(self._topic, timeout=TIMEOUT)
        except KafkaException:
            raise ConnectionError(self._explain("no broker answers")) from None
        topic = metadata.topics[self._topic]
        if topic.error:
            raise ConnectionError(f"the topic cannot be read: {topic.error.str()}")
        leaders = {
            number: metadata.brokers.get(partition.leader)
            for number, partition in topic.partitions.items()
        }
        has_controller = metadata.controller_id in metadata.brokers
        topic_id = self._topic_id() if has_controller else ""
        ends = self._ends([number for number, leader in leaders.items() if leader])
        faults = {
            number: self._explain(f"its leader at {leader.host}:{leader.port} does not answer")
            if leader
            else "it has no leader"
            for number, leader in leaders.items()
            if number not in ends
        }
        if not faults:
            self.admin.poll(0)
            self._errors.latest = None
        return Survey(topic_id, ends, faults, has_controller)

    def _topic_id(self) -> str:
        asked = self.admin.describe_topics(TopicCollection([self._topic]), request_timeout=TIMEOUT)
        with suppress(KafkaException):
            return str(asked[self._topic].result().topic_id).replace(_NO_TOPIC_ID, "")
        return ""

    def _ends(self, partitions: list[int]) -> dict[int, int]:
        if not partitions:
            return {}
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        answers = self.admin.list_offsets(
            {TopicPartition(self._topic, number): latest for number in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=TIMEOUT,
        )
        return {
            asked.partition: answer.result().offset
            for asked, answer in answers.items()
            if not answer.exception() and answer.result().offset >= 0
        }

    def _explain(self, fault: str) -> str:
        self.admin.poll(0)  # Runs the error callback.
        return self._errors.explain(fault)

    def _watch(self) -> None:
        while not self._closed.wait(SURVEY_EVERY):
            try:
                self.latest, self.failure = self.survey(), None
            except Exception as error:
                self.failure = str(error)
