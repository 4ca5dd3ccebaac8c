"""A model that moves between replicas keeps its alerts and its ledger."""

import json
import random
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

from monitor.sources.kafka import handover, state_topic
from monitor.sources.kafka.state_topic import Publication, StateTopic, UnusableError
from tests.daemon.daemons import PLAIN
from tests.sources.apache import USER
from tests.sources.intake import FakeIntake, bodies
from tests.support import RunningDaemon, draw, eventually, write_table
from tests.trials.recovery import Pager, open_state_topic, published_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def feed(apache_kafka):
    return apache_kafka.feed()


def summed(intake):
    return sorted(json.loads(body)["id"] for body in intake.summed)


def test_a_large_publication_is_split_and_one_that_is_cut_short_spoils_nothing(feed):
    first, second, third = (
        Publication("m", "", [0], {0: turn}, random.Random(turn).randbytes(3_000_000))
        for turn in range(3)
    )
    with open_state_topic(feed) as topic:
        for publication in (first, second):
            topic.refresh()
            topic.publish([publication])
        topic.refresh()
        with pytest.MonkeyPatch.context() as patch:  # as by a kill after the first piece
            patch.setattr(state_topic, "enumerate", lambda _: [(0, 0)], raising=False)
            topic.publish([third])
        feed.producer.produce(topic.name, b"another program's", b"key")
        feed.producer.flush(60)
    with open_state_topic(feed) as topic:
        topic.refresh()
        assert [each.publication for each in topic.published("m")] == [second]


def test_a_model_goes_back_and_forth_and_each_row_is_summed_once(start, feed):
    replicas, sent = [FakeIntake(), FakeIntake()], 0
    replicas[0].firing = "an alert"
    for turn in range(4):
        intake = replicas[turn % 2]
        runner = start(feed.source, m=intake)
        feed.send(bodies(range(sent, sent := sent + 5)), partition=1)
        intake.wait_for(range(sent))
        runner.stop()
        assert (summed(intake), intake.firing) == (list(range(sent)), "an alert")
        assert not intake.paused
    assert [each.counted for each in replicas] == [10, 10]


def test_after_a_kill_the_rows_since_the_last_publication_are_summed_and_not_counted(
    start, feed, monkeypatch
):
    feed.send(bodies([0]), partition=1)
    runner = start(feed.source, m=(first := FakeIntake()))
    eventually(lambda: (first.position() or {}).get("publication"))
    with monkeypatch.context() as patch:
        patch.setattr(handover.Handover, "keep_up", lambda *_, **__: None)
        feed.send(bodies(range(1, 9)), partition=1, timestamp=int(1000 * (time.time() - 60)))
        eventually(lambda: feed.commits()[1][0] == 9)
        runner.stop()
    start(feed.source, m=(second := FakeIntake()))
    second.wait_for(range(9))
    assert (summed(second), second.counted) == (list(range(9)), 0)


def test_a_replica_gives_up_the_models_that_another_takes(start, feed):
    first, second = ({name: FakeIntake() for name in "ab"} for _ in range(2))
    for number, name in enumerate("ab"):
        feed.send(bodies([number]), key=name, partition=3 * number)
    start(feed.source, **first)
    for number, name in enumerate("ab"):
        first[name].wait_for([number])
        first[name].firing = name
    start(feed.source, **second)
    moved = eventually(lambda: [name for name in "ab" if second[name].firing and second[name].ids])
    eventually(lambda: [name for name in "ab" if not first[name].firing] == moved)
    assert [summed(second[name]) for name in moved] == [["ab".index(moved[0])]]
    assert (first[moved[0]].summed, first[moved[0]].ids) == ([], [])


def test_a_model_whose_key_goes_to_another_partition_is_known_there(start, feed):
    with open_state_topic(feed) as topic:
        topic.refresh()
        topic.publish([Publication("m", "", [7], {7: 1}, b'[["{\\"id\\": 0}"], "an alert"]')])
    feed.send(bodies([1]))
    start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for([1])
    assert (summed(intake), intake.firing) == ([0, 1], "an alert")


def test_a_passing_fault_does_not_replace_the_ledger(start, feed, monkeypatch):
    def fail(_):
        raise UnusableError("its leader is away")

    feed.send(bodies(range(4)), partition=1)
    runner = start(feed.source, m=(first := FakeIntake()))
    first.wait_for(range(4))
    first.firing = "an alert"
    runner.stop()
    with monkeypatch.context() as patch:
        patch.setattr(StateTopic, "refresh", fail)
        start(feed.source, m=(second := FakeIntake()))
        second.wait_for(range(4))
    eventually(lambda: second.firing == "an alert")
    assert summed(second) == list(range(4))


@pytest.mark.parametrize("rights", [(), ("READ", "WRITE")])
def test_without_its_topic_the_source_reads_and_says_what_is_lost(
    start, apache_kafka, feed, rights, caplog
):
    apache_kafka.allow(USER, "READ", "TOPIC", feed.topic)
    apache_kafka.allow(USER, "READ", "GROUP", feed.topic)
    for right in rights:
        apache_kafka.allow(USER, right, "TOPIC", f"{feed.topic}.{feed.topic}.state")
    feed.send(bodies(range(4)))
    runner = start(feed.source | apache_kafka.login(), m=(intake := FakeIntake()))
    intake.wait_for(range(4))
    eventually(lambda: runner.statuses()[0].up)
    assert "loses its alerts and its history" in caplog.text
    eventually(lambda: "uthorization failed" in (runner.statuses()[0].handover_error or ""))
    if rights:  # Someone else makes it.
        apache_kafka.create(f"{feed.topic}.{feed.topic}.state", leaders=[1])
        eventually(lambda: intake.position()["publication"])
        eventually(lambda: runner.statuses()[0].handover_error is None)


def test_the_topic_is_made_where_its_segments_cannot_be_set(start, feed):
    feed.send(bodies(range(4)))
    start(feed.source | {"group": f"fixed-{feed.topic}"}, m=(intake := FakeIntake()))
    eventually(lambda: (intake.position() or {}).get("publication"))


def test_a_topic_that_cannot_be_made_is_exported_with_the_brokers_reason(tmp_path, feed):
    feed.send([{"score": 0.5}] * 4)
    model = PLAIN | {"sources": [feed.source | {"group": f"full-{feed.topic}"}]}
    reason = "it cannot be made: the cluster has no room for more partitions"
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        eventually(lambda: daemon.metric("state_topic_error", reason=reason))
        eventually(lambda: daemon.metric("rows_total") == 4 and daemon.metric("source_up") == 1)


def test_the_next_daemon_takes_the_labels_that_the_first_asked_for(tmp_path, feed):
    rng = np.random.default_rng(0)
    reference = write_table(tmp_path / "reference.csv", "ab", *draw(rng, [0.5, 0.5], 2000))
    model = {"reference": reference, "window": 500, "interval": "200ms", "sources": [feed.source]}
    model["labels"] = {"sampling": "queue", "per_day": 400}
    scores, truths = draw(rng, [0.7, 0.3], 5000)
    feed.send([{"scores": scores.tolist(), "id": list(range(5000))}], partition=1)

    def waiting(daemon):
        return json.loads(daemon.request("/v1/models/m/queue")[1])["ids"]

    def labels(ids):
        return {"labels": {name: "ab"[truths[int(name)]] for name in ids}}

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    with RunningDaemon(tmp_path / "first", {"m": model}) as first:
        drawn = eventually(lambda: waiting(first))
        first.post("m", labels(drawn[:20]), "labels")
        first.stop()
    with RunningDaemon(tmp_path / "second", {"m": model}) as second:
        eventually(lambda: waiting(second) == drawn[20:])
        feed.send([labels(drawn[20:])], partition=1)
        second.report_when("m", lambda report: (report["audit_labels"] or 0) >= 50)
        assert (second.metric("labels_joined"), waiting(second)) == (len(drawn), [])


def test_the_next_daemon_ends_the_alert_that_the_first_began(tmp_path, feed):
    rng = np.random.default_rng(0)
    reference = write_table(tmp_path / "reference.csv", "ab", *draw(rng, [0.5, 0.5], 4000))
    model = {"reference": reference, "window": 2000, "interval": "200ms", "sources": [feed.source]}

    def send(share):
        scores = draw(rng, [1 - share, share], 2000)[0].tolist()
        feed.send([{"scores": scores, "segment": "eu"}], partition=1)

    with ExitStack() as running:
        pager = running.enter_context(closing(Pager()))

        def start(name):
            (tmp_path / name).mkdir()
            daemon = RunningDaemon(tmp_path / name, {"m": model}, notify=[pager.url])
            return running.enter_context(daemon)

        first = start("first")
        send(0.9)
        began = first.report_when("m", lambda report: report["shift"])
        eventually(lambda: pager.notices)
        first.stop()
        second = start("second")
        taken = second.report_when("m", lambda report: report["rows"] == 2000)
        assert taken["shift_since"] == began["shift_since"]
        assert taken["classes"]["b"]["emq"] == pytest.approx(began["classes"]["b"]["emq"], abs=1e-4)
        assert second.report("m", "eu")["rows"] == 2000
        assert b"peaked at" in second.request("/?model=m")[1]
        second.kill()
        second.start()
        for _ in range(3):
            send(0.5)
        eventually(lambda: len(pager.notices) > 1)
        eventually(lambda: second.metric("rows_total", source="kafka") == 6000)
    assert [notice["type"] for notice in pager.notices] == ["failure", "success"]
    assert published_rows(feed, ["m"]) == {"m": 8000}
