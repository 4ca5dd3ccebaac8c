"""How fast the daemon reads each source, beside its bare client, and what `record` costs."""

import tempfile
import time
import timeit
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pandas as pd
from confluent_kafka import Consumer, TopicPartition

from monitor import Reporter
from tests.sources.apache import ApacheKafka
from tests.sources.brokers import encoded
from tests.support import RunningDaemon, eventually
from tests.trials.recovery import MODEL, counted, open_feed, scores

SHAPES = ((300_000, 1), (4_000, 1_000))  # messages, and rows in each
SCALE_SHAPES = ((600_000, 1), (40_000, 100))
CHUNK = 10_000


def bare_file(feed):
    with feed.path.open("rb") as log:
        while lines := log.readlines(2**19):
            yield len(lines)


def bare_redis(feed):
    client, stream = feed.client, feed.stream
    client.xgroup_create(stream, "bare", "0")
    while True:
        entries = client.xreadgroup("bare", "bare", {stream: ">"}, CHUNK // 10)[0][1]
        client.xack(stream, "bare", *(entry_id for entry_id, _ in entries))
        yield len(entries)


def bare_kafka(feed):
    settings = {"bootstrap.servers": feed.source["brokers"], "group.id": "bare"}
    with closing(Consumer(settings | {"fetch.queue.backoff.ms": 10})) as consumer:
        consumer.assign([TopicPartition(feed.topic, index, 0) for index in range(4)])
        while True:
            yield len([message.value() for message in consumer.consume(CHUNK // 10, 0.1)])


BARE = {"file": bare_file, "redis": bare_redis}  # Kafka is timed on a real broker, below.


def rate(arrivals, total):
    """Arrivals a second, from the first on, so that joining a group does not count."""
    first, done = None, 0
    for count in arrivals:
        done += count
        if done and first is None:
            first, began = done, time.perf_counter()
        if done >= total:
            return (done - first) / (time.perf_counter() - began)
    raise AssertionError(f"only {done} of {total} arrived")


def through_daemon(feed, folder, rows):
    def arrivals():
        seen = 0
        for _ in range(1200):
            now = counted(daemon)
            yield now - seen
            seen = now
            time.sleep(0.1)

    model = MODEL | {"interval": "10s", "sources": [feed.source]}
    with RunningDaemon(folder, {"m": model}) as daemon:
        return rate(arrivals(), rows)


def throughput():
    print(
        "| Source | Rows a message | Rows a second | Bare client | Share |\n|---|--:|--:|--:|--:|"
    )
    for kind in BARE:
        for messages, rows in SHAPES:
            values = scores(0, rows)
            body = {"scores": np.c_[1 - values, values].round(4).tolist(), "timestamp": time.time()}
            with tempfile.TemporaryDirectory() as folder, open_feed(kind, Path(folder)) as feed:
                for sent in range(0, messages, CHUNK):
                    feed.send([body] * min(CHUNK, messages - sent))
                with closing(BARE[kind](feed)) as arrivals:
                    bare = rows * rate(arrivals, messages)
                ours = through_daemon(feed, Path(folder), messages * rows)
            print(f"| {kind} | {rows:,} | {ours:,.0f} | {bare:,.0f} | {ours / bare:.0%} |")


def cpu_seconds(daemon):
    lines = daemon.request("/metrics")[1].decode().splitlines()
    return next(float(each.split()[1]) for each in lines if each.startswith("process_cpu_seconds"))


def through_replicas(feed, folder, replicas, rows):
    """Rows a second, and a second of CPU, while a group reads the backlog of four models."""
    source = feed.source | {"group": f"of{replicas}"}
    models = {f"m{at}": MODEL | {"interval": "10s", "sources": [source]} for at in range(4)}
    with ExitStack() as running:
        daemons = []
        for _ in range(replicas):
            daemons.append(
                running.enter_context(RunningDaemon(tempfile.mkdtemp(dir=folder), models))
            )
        eventually(lambda: all(each.metric("source_up") == 4 for each in daemons))
        used = -sum(map(cpu_seconds, daemons))
        feed.producer.commit_transaction(60)
        began = time.perf_counter()
        while sum(each.metric("rows_total") for each in daemons) < rows:
            assert time.perf_counter() - began < 300
            time.sleep(0.25)
        return rows / (time.perf_counter() - began), rows / (used + sum(map(cpu_seconds, daemons)))


def scale_out():
    print("\n| Rows a message | Reader | Rows a second | Per core |\n|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as cluster:
        for messages, rows in SCALE_SHAPES:
            values = scores(0, rows)
            body = encoded({"scores": np.c_[1 - values, values].round(4).tolist()})
            for replicas in (1, 2):
                feed = cluster.feed()
                # A transaction's messages show all at once, so sending is not in the figure.
                settings = {"transactional.id": feed.topic, "transaction.timeout.ms": 600_000}
                feed.producer = cluster.new_producer(**settings)
                feed.producer.init_transactions(60)
                feed.producer.begin_transaction()
                for sent in range(0, messages, CHUNK):
                    for at in range(4):
                        chunk = [body] * (min(CHUNK, messages - sent) // 4)
                        feed.send(chunk, key=f"m{at}", partition=at)
                speed, per_core = through_replicas(feed, folder, replicas, messages * rows)
                print(f"| {rows:,} | {replicas} replica(s) | {speed:,.0f} | {per_core:,.0f} |")
            began = time.process_time()
            with closing(bare_kafka(feed)) as arrivals:
                speed = rows * rate(arrivals, messages)
            per_core = messages * rows / (time.process_time() - began)
            print(f"| {rows:,} | bare client | {speed:,.0f} | {per_core:,.0f} |", flush=True)


def record_cost():
    row = np.array([[0.123456789, 0.876543211]])
    calls = {
        "a float": lambda record: record(0.87),
        "one row of `predict_proba`": lambda record: record(row),
        "the same, with segment and id": lambda record: record(row, segment="eu", id="r1"),
        "a mapping": lambda record: record({"0": 0.12, "1": 0.88}),
    }
    print("\n| `record` of | Microseconds, with the sending thread's share |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder, RunningDaemon(folder, {"m": MODEL}) as daemon:
        with Reporter(daemon.url, "m") as reporter:
            for name, call in calls.items():
                runs = []
                for _ in range(3):
                    timer = timeit.Timer(
                        lambda call=call: call(reporter.record), "import gc; gc.enable()"
                    )
                    runs.append(timer.timeit(20_000) * 50)
                    assert reporter.flush(60)
                print(f"| {name} | {min(runs):.1f} |")
        eventually(lambda: counted(daemon) == 60_000 * len(calls))


def frame_cost(rows=200_000):
    """Five calls at a time follow each other closely, so that their copies pile up."""
    share, runs = np.random.default_rng(0).random(rows), []
    frame = pd.DataFrame({"0": 1 - share, "1": share})
    with (
        tempfile.TemporaryDirectory() as folder,
        RunningDaemon(folder, {"m": MODEL}) as daemon,
        Reporter(daemon.url, "m") as reporter,
    ):
        for _ in range(6):
            for _ in range(5):
                runs.append(1000 * timeit.timeit(lambda: reporter.record(frame), number=1))
                time.sleep(0.03)
            assert reporter.flush(60)
    print(f"\n`record` of a frame of {rows:,} rows, in ms: ", end="")
    print(f"median {np.median(runs):.1f}, longest {max(runs):.1f}")


def main() -> None:
    throughput()
    scale_out()
    record_cost()
    frame_cost()
