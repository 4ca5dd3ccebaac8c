"""Every way in, through the real daemon."""

import json
import os
import time

import pytest

from monitor import Reporter
from tests.sources.brokers import FileFeed
from tests.support import RunningDaemon, eventually
from tests.trials.recovery import MODEL, check_window, counted, one_by_one, scores

pytestmark = pytest.mark.slow

KINDS = ["file", "redis", "kafka"]
VALUES = scores(0, 400)


@pytest.fixture(scope="module")
def running(tmp_path_factory, redis_server, kafka_cluster):
    folder = tmp_path_factory.mktemp("daemon")
    feeds = {"file": FileFeed(folder), "redis": redis_server.feed(), "kafka": kafka_cluster.feed()}
    audited = MODEL | {"labels": {"sampling": "random"}}
    models = {kind: audited | {"sources": [feed.source]} for kind, feed in feeds.items()}
    with RunningDaemon(folder, models | {"reporter": audited}) as daemon:
        yield daemon, feeds


def check_audit(daemon, model):
    """Every row is labelled, a quarter of them as class 1."""
    eventually(lambda: daemon.report(model)["classes"]["1"]["audited"] == pytest.approx(0.25))


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_carries_scores_and_labels_past_bad_messages(running, kind):
    daemon, feeds = running
    rows = [row | {"id": f"r{index}"} for index, row in enumerate(one_by_one(VALUES))]
    labels = [{"labels": {f"r{index}": str(int(index % 4 == 0))}} for index in range(len(rows))]
    bad = [b"\xff not JSON", b'{"score": 0.5', b'{"scores": [0.9, 0.9]}', b"[" * 5000]
    feeds[kind].send([*labels[:100], *rows[:200], *bad, *rows[200:], *labels[100:]])
    check_window(daemon, kind, VALUES)
    check_audit(daemon, kind)
    assert daemon.metric("rows_total", model=kind, source=kind) == len(rows)
    assert daemon.metric("rejected_rows_total", model=kind) == len(bad)
    assert daemon.metric("source_up", model=kind) == 1


def test_the_reporter_carries_scores_and_labels(running):
    daemon, _ = running
    with Reporter(daemon.url, "reporter") as reporter:
        for index, value in enumerate(VALUES):
            reporter.record(value, id=index)
            reporter.label(index, int(index % 4 == 0))
        assert reporter.flush(60)
    assert (reporter.sent, reporter.rejected, reporter.dropped) == (2 * len(VALUES), 0, 0)
    check_window(daemon, "reporter", VALUES)
    check_audit(daemon, "reporter")


def test_a_backlog_never_counts_as_now(tmp_path, redis_server, kafka_cluster):
    file, redis, kafka = FileFeed(tmp_path), redis_server.feed(), kafka_cluster.feed()
    old, recent = time.time() - 7200, time.time() - 60
    file.send([{"score": 0.9}, {"score": VALUES.tolist(), "timestamp": recent}])
    for stamp, body in ((old, {"score": 0.9}), (recent, {"score": VALUES.tolist()})):
        redis.client.xadd(redis.stream, {"body": json.dumps(body)}, id=f"{int(1000 * stamp)}-0")
        kafka.send([body], timestamp=int(1000 * stamp))
    feeds = dict(zip(KINDS, (file, redis, kafka), strict=True))
    models = {kind: MODEL | {"sources": [feed.source]} for kind, feed in feeds.items()}
    with RunningDaemon(tmp_path, models) as daemon:
        for kind in KINDS:
            check_window(daemon, kind, VALUES)
            assert counted(daemon, kind) == len(VALUES)


def test_an_old_untimed_log_that_is_moved_in_is_counted_as_too_old(tmp_path):
    feed, old = FileFeed(tmp_path), tmp_path / "old"
    old.write_text('{"score": 0.99}\n' * 1000)
    os.utime(old, (0, time.time() - 1200))  # inside the window
    with RunningDaemon(tmp_path, {"m": MODEL | {"sources": [feed.source]}}) as daemon:
        feed.send(one_by_one(VALUES))
        old.rename(f"{feed.path}.old")
        eventually(lambda: daemon.metric("rejected_rows_total", reason="too_old") == 1000)
        check_window(daemon, "m", VALUES)


def test_600_files_count_once_through_a_kill(tmp_path):
    feed, values = FileFeed(tmp_path), scores(1, 602)

    def append(number, value):
        with (path := feed.path.with_suffix(f".jsonl.{number}")).open("a") as log:
            print(json.dumps({"score": value, "timestamp": time.time(), "id": number}), file=log)
        return path

    paths = [append(number, value) for number, value in enumerate(values[:600].tolist())]
    with RunningDaemon(tmp_path, {"m": MODEL | {"sources": [feed.source]}}) as daemon:
        check_window(daemon, "m", values[:600])
        daemon.kill()
        for path in paths:
            os.utime(path)
        append(0, values[600].item())
        os.utime(append(600, values[601].item()), (0, time.time() - 86_400))
        daemon.start()
        check_window(daemon, "m", values)
        assert (counted(daemon), daemon.metric("repeated_rows_total")) == (602, 0)


def test_a_changed_glob_or_address_reads_nothing_twice(tmp_path, redis_server, kafka_cluster):
    made = (FileFeed(tmp_path), redis_server.feed(), kafka_cluster.feed())
    feeds = dict(zip(KINDS, made, strict=True))
    models = {kind: MODEL | {"sources": [dict(feed.source)]} for kind, feed in feeds.items()}
    with RunningDaemon(tmp_path, models) as daemon:
        for kind, feed in feeds.items():
            feed.send([{"score": VALUES[:200].tolist(), "timestamp": time.time()}])
            check_window(daemon, kind, VALUES[:200])
        loaded = daemon.metric("last_reload_timestamp_seconds")
        for kind, key in zip(KINDS, ("path", "url", "brokers"), strict=True):
            (source,) = models[kind]["sources"]
            edited = str(source[key]).replace("127.0.0.1", "localhost")
            source[key] = edited + "*" * (kind == "file")
        daemon.write_config()
        eventually(lambda: daemon.metric("last_reload_timestamp_seconds") > loaded)
        for kind, feed in feeds.items():
            feed.send([{"score": VALUES[200:].tolist()}])
            check_window(daemon, kind, VALUES)


def test_a_bad_label_is_no_rejected_row(running):
    daemon, _ = running
    status, answer = daemon.post("reporter", {"labels": {"x": "no class", "y": "1"}}, "labels")
    assert (status, answer["waiting"], answer["rejected"]) == (200, 1, 1)
    assert daemon.metric("rejected_labels_total", model="reporter") == 1
    assert daemon.metric("rejected_rows_total", model="reporter") == 0
