"""Real Redis and librdkafka's test cluster on loopback, and one way to write to each source."""

import json
import subprocess
import sys
import uuid
from contextlib import closing, suppress
from types import MappingProxyType

import redis
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support import eventually, free_port, program

_CLUSTER = """
import sys
from confluent_kafka import Producer
host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
print(*(f"{b.host}:{b.port}" for b in host.list_topics(timeout=30).brokers.values()), flush=True)
sys.stdin.read()
"""


def encoded(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


class Server:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


class RedisServer(Server):
    def __init__(self, folder, password=None, options=()):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, retry=None)
        self._command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--dir", str(folder), "--save", "", "--requirepass", password or ""]
        self._command += options
        self.come_back()

    def go_away(self):
        self.client.save()
        self.__exit__()

    def come_back(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def feed(self):
        return RedisFeed(self)


class KafkaCluster(Server):
    """Four partitions to a topic, each keeping its last 5 MB."""

    # It rebalances for a whole session timeout, so a short one keeps trials quick.
    GROUP = MappingProxyType({"session.timeout.ms": "3000", "heartbeat.interval.ms": "300"})

    def __init__(self):
        self.process = subprocess.Popen(
            [sys.executable, "-c", _CLUSTER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.brokers = self.process.stdout.readline().decode().strip()
        settings = {"enable.idempotence": True, "compression.type": "zstd", "log_level": 0}
        self.producer = Producer({"bootstrap.servers": self.brokers, **settings})

    def create(self, topic):
        self.producer.list_topics(topic, timeout=30)

    def feed(self):
        return KafkaFeed(self)


class FileFeed:
    def __init__(self, folder):
        self.path, self._rotations = folder / "logs" / "scores.jsonl", 0
        self.path.parent.mkdir()
        self.source = {"type": "file", "path": f"{self.path}*"}

    def send(self, bodies):
        with self.path.open("ab") as log:
            log.write(b"".join(encoded(body) + b"\n" for body in bodies))

    def rotate(self):
        self._rotations += 1
        self.path.rename(f"{self.path}.{self._rotations}")


class RedisFeed:
    def __init__(self, server):
        self.client, self.stream = server.client, uuid.uuid4().hex
        self.source = {"type": "redis", "url": server.url, "stream": self.stream}

    def send(self, bodies):
        pipeline = self.client.pipeline(transaction=False)
        for body in bodies:
            pipeline.xadd(self.stream, {"body": encoded(body)})
        return pipeline.execute()


class KafkaFeed:
    def __init__(self, cluster, **topic):
        self.cluster, self.producer, self.topic = cluster, cluster.producer, uuid.uuid4().hex
        cluster.create(self.topic, **topic)
        self.source = {"type": "kafka", "brokers": cluster.brokers, "topic": self.topic}
        self.source |= {"group": self.topic, "settings": dict(cluster.GROUP)}

    def send(self, bodies, **options):
        """Without a key or a partition, messages go to each partition in turn."""
        for index, body in enumerate(bodies):
            spread = {} if "key" in options else {"partition": index % 4}
            self.producer.produce(self.topic, encoded(body), **spread | options)
        assert self.producer.flush(240) == 0

    def oldest(self):
        """The first offset that each partition still has."""
        with closing(self._consumer()) as consumer:
            partitions = [TopicPartition(self.topic, index) for index in range(4)]
            return [consumer.get_watermark_offsets(each, 30)[0] for each in partitions]

    def _consumer(self):
        return Consumer({"bootstrap.servers": self.source["brokers"], "group.id": self.topic})

    def commits(self):
        """The group's offset and window start for each partition."""
        with closing(self._consumer()) as consumer:
            partitions = [TopicPartition(self.topic, index) for index in range(4)]
            found = consumer.committed(partitions, 30)
            return [(each.offset, (each.metadata or "").partition(" ")[0]) for each in found]
