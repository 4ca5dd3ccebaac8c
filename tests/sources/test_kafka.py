import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.formats.message import Message
from monitor.sources.kafka.cluster import ClientErrors, Survey
from monitor.sources.kafka.health import Health
from monitor.sources.kafka.offsets import (
    CHECKPOINTS,
    Commit,
    Fetched,
    ModelOffsets,
    PartitionPosition,
)
from tests.sources.intake import FakeIntake, bodies
from tests.support import eventually


@pytest.fixture(params=["kafka_cluster", pytest.param("apache_kafka", marks=pytest.mark.slow)])
def feed(request):
    return request.getfixturevalue(request.param).feed()


def test_messages_keep_their_time_and_event_headers(start, feed):
    headers = {"ce_id": "r1", "empty": None, "binary": b"\xff"}
    feed.send(bodies([0]), timestamp=1700000000500, headers=headers, key="any")
    runner = start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for([0])
    assert (intake.messages[0].time, intake.messages[0].headers["ce-id"]) == (1700000000.5, "r1")
    eventually(lambda: runner.statuses()[0].lag == 0)


@pytest.mark.slow
def test_a_tombstone_is_no_message(start, feed, caplog):
    for key in ("m", "other"):
        feed.producer.produce(feed.topic, None, key=key, partition=0)
    feed.send([*bodies([0]), b""], key="m", partition=0)
    feed.producer.produce(feed.topic, None, key="m", partition=0)
    feed.producer.flush(60)
    start(feed.source | {"by_key": True}, m=(intake := FakeIntake()))
    eventually(lambda: feed.commits()[0][0] == 5)
    assert [message.body for message in intake.messages] == [b'{"score": 0.5, "id": 0}', b""]
    assert "names no model" not in caplog.text


def test_a_position_of_format_1_is_read():
    stored = {"tracks": {"0": {"next": 9, "counted": 9, "marks": [[4, 1.0]]}}, "rebuilding": False}
    (intake := FakeIntake()).take([], stored)
    offsets = ModelOffsets(intake)
    assert offsets.partitions[0].window_start == 4
    assert (offsets.partitions[0].next, offsets.partitions[0].unread) == (9, False)


@pytest.mark.slow
def test_keys_choose_the_model_and_a_later_model_gets_its_backlog(start, feed, caplog):
    for index, key in enumerate(["a", "b", "c", None]):
        feed.send(bodies([index]), key=key, partition=0)
    a, b, c = FakeIntake(), FakeIntake(), FakeIntake()
    a.start = b.start = time.time() + 3600  # Nothing here is in their windows.
    runner = start(feed.source, a=a, b=b)
    a.wait_for([0])
    b.wait_for([1])
    assert "its key 'c' names no model" in caplog.text
    runner.stop()
    feed.send(bodies([4]), key="a", partition=0)
    start(feed.source, a=a, c=c)
    a.wait_for([0, 4])
    c.wait_for([2])
    assert (a.counted, c.counted, a.rebuilds) == (2, 1, 0)


@pytest.mark.slow
def test_a_successor_rebuilds_the_window_and_counts_only_what_is_new(start, feed):
    first, second = FakeIntake(), FakeIntake()
    first.start = time.time() - 3600
    feed.send(bodies(range(8)), timestamp=int(1000 * (time.time() - 7200)))
    runner = start(feed.source, m=first)
    first.wait_for(range(8))
    feed.send(bodies(range(8, 16)))
    first.wait_for(range(16))
    eventually(lambda: feed.commits() == [(4, "window_start=2")] * 4)
    runner.stop()
    feed.send(bodies(range(16, 20)))
    start(feed.source, m=second)
    second.wait_for(range(8, 20))
    assert second.counted == 4


def test_stored_offsets_past_the_end_of_a_new_topic(start, feed, caplog):
    intake = FakeIntake()
    ModelOffsets(intake).assign({partition: Commit(900, 900) for partition in range(4)})
    feed.send(bodies(range(8)))
    start(feed.source, m=intake)
    intake.wait_for(range(8))
    assert intake.counted == 8
    assert "cut back or replaced" in caplog.text


def test_a_bad_setting_is_explained_without_its_secret(start, feed, monkeypatch, caplog):
    monkeypatch.setenv("PROTOCOL", "hunter2")
    settings = {"security.protocol": "${env:PROTOCOL}"}
    runner = start(feed.source | {"settings": settings}, m=FakeIntake())
    eventually(lambda: "security.protocol" in runner.statuses()[0].error)
    assert "hunter2" not in runner.statuses()[0].error + caplog.text


def test_a_partition_that_has_messages_and_gives_none_shows_within_a_minute(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("monitor.sources.kafka.health.time", clock)
    now, survey = 1, Survey("", {0: 5, 1: 1000, 2: 9}, {}, True)
    (health := Health(ClientErrors())).joined()
    problems = []
    for now in range(1, 60):  # One is idle, one is slow, and one is stuck.
        problems.append(health.problem(survey, {0: 5, 1: now, 2: 3}))
    assert not any(problems[:10])
    assert problems[-1].startswith("partition 2 cannot be read")
    assert health.problem(survey, {0: 5, 1: 60, 2: 4}) is None
    health.left()
    assert health.problem(survey, {}) is None  # a rebalance
    now += 59
    assert "coordinator" in health.problem(survey, {})


def read(offsets, ends):
    """Offer each partition from its beginning. Ids are 100 * partition + offset."""
    fetched = {
        partition: Fetched(
            list(range(end)),
            [Message(b'{"id": %d}' % (100 * partition + at), 1.0) for at in range(end)],
        )
        for partition, end in ends.items()
    }
    offsets.deliver(fetched, ends)


@given(st.lists(st.tuples(st.sets(st.integers(0, 3)), st.integers(0, 9)), min_size=1, max_size=9))
def test_the_window_holds_exactly_the_assigned_partitions(turns):
    intake, end, counted = FakeIntake(), 0, {}
    for partitions, more in turns:
        offsets, end = ModelOffsets(intake), end + more
        offsets.assign(dict.fromkeys(partitions, Commit()))
        read(offsets, dict.fromkeys(partitions, end))
        counted |= dict.fromkeys(partitions, end)
        assert intake.ids == [100 * each + at for each in sorted(partitions) for at in range(end)]
        assert intake.counted == sum(counted.values())


def test_a_crash_in_a_rebuild_does_not_lose_the_window():
    class Crashing(FakeIntake):
        def forget(self):
            super().forget()
            if self.rebuilds == 1:
                raise SystemExit

    offsets, both = ModelOffsets(intake := Crashing()), {0: Commit(), 1: Commit()}
    offsets.assign(both)
    read(offsets, {0: 2, 1: 2})
    with pytest.raises(SystemExit):
        offsets.assign({0: Commit()})
    (offsets := ModelOffsets(intake)).assign(both)
    read(offsets, {0: 2, 1: 2})
    assert (intake.ids, intake.counted) == ([0, 1, 100, 101], 4)


def test_few_checkpoints_place_a_sliding_windows_start_closely():
    offsets = ModelOffsets(intake := FakeIntake())
    position = offsets.partitions[0] = PartitionPosition(0)
    for second in range(30_000):
        position.add_checkpoint(second, second)
        intake.start = second - 10_000
        offsets.drop_old_checkpoints()
        assert max(intake.start - 2000, 0) <= position.window_start <= max(intake.start, 0)
    assert len(position.checkpoints) <= CHECKPOINTS


@pytest.mark.slow
@pytest.mark.parametrize(("partitions", "shares"), [([0, 1, 3], [1 / 3, 2 / 3]), ([1], [1, 1])])
def test_replicas_know_their_share_of_a_model(start, apache_kafka, partitions, shares):
    feed, intakes = apache_kafka.feed(), [FakeIntake(), FakeIntake()]
    for partition in partitions:
        feed.send(bodies([partition]), partition=partition)
    for intake in intakes:
        start(feed.source, m=intake)
    eventually(
        lambda: sorted((each.position() or {}).get("share", 0) for each in intakes) == shares
    )
    eventually(lambda: sorted(intakes[0].ids + intakes[1].ids) == partitions)
