"""Apache Kafka's own broker, on loopback. `.ci/kafka.xml` says how to fetch its jars."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AclBinding, AdminClient, NewTopic

from tests.sources.brokers import KafkaFeed, Server
from tests.support import eventually, free_port, program

CLUSTER_ID = "cHJldmFsZW5jZS10ZXN0cw"
USER, PASSWORD = "monitor", "right-horse-battery"
START_SECONDS = 180
# Each listener's protocol. Through NO1 and NO2, that node advertises a port that is closed.
LISTENERS = {"PLAIN": "PLAINTEXT", "TLS": "SSL", "SASL": "SASL_SSL"}
LISTENERS |= {"NO1": "PLAINTEXT", "NO2": "PLAINTEXT"}
JAVA = ("-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",  # everyone but USER, who has only the rights that tests grant
    "auto.create.topics.enable": "false",
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,  # A killed broker cannot return sooner.
    "controller.listener.names": "CONTROLLER",
    "create.topic.policy.class.name": "Limits",
    "inter.broker.listener.name": "PLAIN",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 2**23,
    "log.index.size.max.bytes": 2**18,
    "log.initial.task.delay.ms": 0,
    "log.retention.ms": -1,
    "log.retention.check.interval.ms": 500,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "sasl.enabled.mechanisms": "SCRAM-SHA-512",
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
    "ssl.keystore.type": "PEM",
}


class Node(Server):
    """One broker. The first is also the cluster's controller."""

    def __init__(self, folder, number, controller, keys):
        jars = os.environ.get("KAFKA_JARS") or pytest.skip("KAFKA_JARS names no Kafka broker")
        if not (folder / "Limits.class").exists():
            policy = Path(__file__).with_name("Limits.java")
            compiler = [program("javac"), "-proc:none", "-cp", f"{jars}/*", "-d", folder]
            subprocess.run([*compiler, policy], check=True)
        self._java = [program("java"), *JAVA, "-cp", f"{jars}/*:{folder}"]
        self._config, self.log = folder / f"{number}.properties", folder / f"{number}.log"
        self._closed = socket.socket()  # bound and not listening, so that it refuses
        self._closed.bind(("127.0.0.1", 0))
        ports = set()
        while len(ports - {controller}) < len(LISTENERS):
            ports.add(free_port())
        self.at = {
            name: f"127.0.0.1:{port}"
            for name, port in zip(LISTENERS, ports - {controller}, strict=True)
        }
        self.nowhere = f"127.0.0.1:{self._closed.getsockname()[1]}"
        listening = self.at | ({"CONTROLLER": f"127.0.0.1:{controller}"} if number == 1 else {})
        settings = SETTINGS | {
            "node.id": number,
            "process.roles": "broker,controller" if number == 1 else "broker",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "listeners": _listed(listening, "://"),
            "advertised.listeners": _listed(self.at | {f"NO{number}": self.nowhere}, "://"),
            "listener.security.protocol.map": _listed(LISTENERS | {"CONTROLLER": "PLAINTEXT"}, ":"),
            "log.dirs": folder / f"{number}.data",
            "ssl.keystore.location": keys,
        }
        self._config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        user = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        format_ = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._config]
        subprocess.run([*self._java, *format_, "-S", user], check=True, capture_output=True)
        self.come_back()

    def go_away(self):
        """As by `kill -9`."""
        self.__exit__()

    def leave(self):
        """In good order, so that clients are no longer sent to it."""
        self.process.terminate()
        self.process.wait(START_SECONDS)

    def come_back(self):
        with self.log.open("w") as log:
            command = [*self._java, "kafka.Kafka", self._config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            eventually(self._started, START_SECONDS)
        except BaseException:
            self.go_away()
            raise

    def _started(self):
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        return "Kafka Server started" in self.log.read_text()


class ApacheKafka(Node):
    """A cluster of one, to which `second_node` adds. Topics stay on the first unless told."""

    GROUP = ()  # the daemon's own settings

    def __init__(self, folder):
        self._folder, self._controller = Path(folder), free_port()
        self.certificate, self._keys = self._folder / "kafka.crt", self._folder / "kafka.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kafka"
        files = ["-keyout", self._keys, "-out", self.certificate]
        command = [program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*command, *files], check=True, capture_output=True)
        self._keys.write_text(self._keys.read_text() + self.certificate.read_text())
        super().__init__(self._folder, 1, self._controller, self._keys)
        self.brokers = self.at["PLAIN"]
        self.admin = AdminClient({"bootstrap.servers": self.brokers, "log_level": 0})
        self.producer = self.new_producer()

    def new_producer(self, **settings):
        own = {"bootstrap.servers": self.brokers, "enable.idempotence": True, "log_level": 0}
        return Producer(own | {"reconnect.backoff.max.ms": 500} | settings)

    def login(self, password=PASSWORD):
        """A source's keys for logging in as USER."""
        settings = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(self.certificate)}
        settings |= {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": USER}
        return {"brokers": self.at["SASL"], "settings": settings | {"sasl.password": password}}

    def allow(self, user, operation, kind, name):
        right = AclBinding(kind, name, "LITERAL", f"User:{user}", "*", operation, "ALLOW")
        self.admin.create_acls([right])[right].result(60)

    def second_node(self):
        return Node(self._folder, 2, self._controller, self._keys)

    def create(self, topic, leaders=(1, 1, 1, 1), **config):
        places = [[node] for node in leaders]
        new = NewTopic(topic, len(places), replica_assignment=places, config=config)
        self.admin.create_topics([new])[topic].result(60)
        self.wait_for(topic, len(leaders))

    def wait_for(self, topic, partitions):
        def led():
            with suppress(KafkaException):
                found = self.producer.list_topics(topic, 10).topics[topic].partitions.values()
                return sum(each.leader > 0 for each in found) == partitions

        eventually(led)

    def feed(self, **topic):
        return KafkaFeed(self, **topic)


def _listed(values, between):
    return ",".join(f"{name}{between}{value}" for name, value in values.items())
