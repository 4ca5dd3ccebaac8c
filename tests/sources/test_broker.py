"""What only a real broker does: logins, transactions, retention, and going wrong in parts."""

import json
import time
import uuid

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from monitor.sources.kafka import health
from tests.sources.apache import PASSWORD, USER
from tests.sources.brokers import encoded
from tests.sources.intake import FakeIntake, bodies
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def feed(apache_kafka):
    return apache_kafka.feed()


@pytest.fixture(scope="module")
def second(apache_kafka):
    apache_kafka.feed().commits()  # so that the groups' coordinator is the first node
    with apache_kafka.second_node() as node:
        yield node
        node.leave()


def status_when(runner, check):
    return eventually(lambda: check(status := runner.statuses()[0]) and status)


def down_with(runner, cause):
    return status_when(runner, lambda status: cause in (status.error or ""))


def caught_up(runner):
    return status_when(runner, lambda status: status.up and status.lag == 0)


def test_tls_needs_a_certificate_that_is_trusted(start, apache_kafka, feed):
    feed.send(bodies(range(8)))
    source, tls = feed.source | {"brokers": apache_kafka.at["TLS"]}, {"security.protocol": "SSL"}
    down_with(start(source | {"settings": tls}, m=FakeIntake()), "certificate verify failed")
    trusting = tls | {"ssl.ca.location": str(apache_kafka.certificate)}
    start(source | {"settings": trusting}, m=(intake := FakeIntake()))
    intake.wait_for(range(8))


def test_a_wrong_password_or_a_missing_right_shows_until_it_is_mended(
    start, apache_kafka, feed, tmp_path, caplog
):
    feed.send(bodies(range(8)))
    (secret := tmp_path / "secret").write_text("wrong-horse\n")
    source = feed.source | apache_kafka.login(f"${{file:{secret}}}")
    runner = start(source, m=(intake := FakeIntake()))
    shown = down_with(runner, "Authentication failed").error
    secret.write_text(PASSWORD)
    shown += down_with(runner, "Topic authorization failed").error
    apache_kafka.allow(USER, "READ", "TOPIC", feed.topic)
    shown += down_with(runner, "Group authorization failed").error
    apache_kafka.allow(USER, "READ", "GROUP", feed.topic)
    intake.wait_for(range(8))
    caught_up(runner)
    assert "horse" not in shown + caplog.text


def test_only_committed_transactions_count(start, apache_kafka, feed):
    producer = apache_kafka.new_producer(**{"transactional.id": uuid.uuid4().hex})
    producer.init_transactions(60)
    runner = start(feed.source, m=(intake := FakeIntake()))
    for number in range(5):
        producer.begin_transaction()
        producer.produce(feed.topic, encoded(bodies([number])[0]), partition=0)
        producer.flush(60)
        (producer.commit_transaction if number % 2 else producer.abort_transaction)(60)
    eventually(lambda: feed.commits()[0][0] == 10)  # five messages, and five markers
    assert (intake.ids, caught_up(runner).lost) == ([1, 3], 0)


def test_every_compression(start, apache_kafka, feed):
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        feed.producer = apache_kafka.new_producer(**{"compression.type": codec, "linger.ms": 100})
        feed.send(bodies(range(100 * number, 100 * number + 100)))
    start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for(range(400))


def test_an_added_partition_is_read_from_its_start(start, apache_kafka, feed):
    feed.send(bodies(range(4)))
    quick = {"settings": {"topic.metadata.refresh.interval.ms": "500"}}
    start(feed.source | quick, m=(intake := FakeIntake()))
    intake.wait_for(range(4))
    apache_kafka.admin.create_partitions([NewPartitions(feed.topic, 5, [[1]])])[feed.topic].result()
    apache_kafka.wait_for(feed.topic, 5)
    feed.send(bodies(range(4, 8)), partition=4)
    intake.wait_for(range(8))
    assert intake.counted == 8


@pytest.mark.parametrize(("running", "later"), [(False, 4), (False, 40), (True, 4)])
def test_a_topic_that_is_made_anew_is_read_from_its_start(
    start, apache_kafka, feed, running, later
):
    feed.send(bodies(range(20)))
    runner = start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for(range(20))
    if not running:
        runner.stop()
    apache_kafka.admin.delete_topics([feed.topic])[feed.topic].result(60)
    feed.producer = apache_kafka.producer = apache_kafka.new_producer()
    apache_kafka.create(feed.topic)
    feed.send(bodies(range(20, 20 + later)))
    runner = runner if running else start(feed.source, m=intake)
    intake.wait_for(range(20 + later))
    assert (caught_up(runner).lost, intake.counted) == (0, 20 + later)


def test_a_log_that_was_cut_back_is_not_read_twice(start, feed, caplog):
    feed.send(bodies(range(8)))
    runner = start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for(range(8))
    runner.stop()
    position = intake.position()
    position["tracks"]["0"] |= {"next": 50, "counted": 50}
    intake.stored = json.dumps(position)
    start(feed.source, m=intake)
    eventually(lambda: intake.position()["tracks"]["0"]["next"] == 2)
    feed.send(bodies(range(8, 12)))
    intake.wait_for(range(12))
    assert "cut back" in caplog.text


def expire(feed, numbers):
    """Send messages that are past the topic's retention, and wait until they are gone."""
    feed.send(bodies(numbers), timestamp=int(1000 * (time.time() - 7200)))
    eventually(lambda: feed.oldest() == [numbers.stop // 4] * 4)


@pytest.mark.parametrize("successor", [False, True])
def test_messages_that_expire_unread_are_counted_as_lost(start, apache_kafka, successor, caplog):
    feed = apache_kafka.feed(**{"retention.ms": "3600000"})
    expire(feed, range(40))  # before the first start, so no loss
    runner = start(feed.source, m=(intake := FakeIntake()))
    eventually(lambda: [offset for offset, _ in feed.commits()] == [10] * 4)
    assert caught_up(runner).lost == 0
    runner.stop()
    expire(feed, range(40, 100))
    feed.send(bodies(range(100, 108)))
    runner = start(feed.source, m=(intake := FakeIntake() if successor else intake))
    intake.wait_for(range(100, 108))
    assert caught_up(runner).lost == 60
    eventually(lambda: "were removed from the kafka source" in caplog.text)
    runner.stop()
    assert caught_up(start(feed.source, m=intake)).lost == 60


def test_messages_that_were_read_and_then_deleted_are_no_loss(start, apache_kafka, feed):
    feed.send(bodies(range(8)))
    runner = start(feed.source, m=FakeIntake())
    eventually(lambda: feed.commits() == [(2, "window_start=0")] * 4)
    runner.stop()
    for done in apache_kafka.admin.delete_records([TopicPartition(feed.topic, 0, 2)]).values():
        done.result(60)
    runner = start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for([1, 2, 3, 5, 6, 7])
    assert caught_up(runner).lost == 0


def test_a_wrong_advertised_address_is_named(start, apache_kafka, feed, monkeypatch):
    monkeypatch.setattr(health, "LONGEST_REBALANCE", 3)
    runner = start(feed.source | {"brokers": apache_kafka.at["NO1"]}, m=FakeIntake())
    status = status_when(runner, lambda each: each.up or apache_kafka.nowhere in each.error)
    assert (status.up, status.lag) == (False, None)


def test_an_unreachable_coordinator_is_named(start, apache_kafka, second, monkeypatch):
    monkeypatch.setattr(health, "LONGEST_REBALANCE", 3)
    feed = apache_kafka.feed(leaders=(2, 2, 2, 2))
    runner = start(feed.source | {"brokers": second.at["NO1"]}, m=FakeIntake())
    status = status_when(runner, lambda each: each.up or "GroupCoordinator" in each.error)
    assert (status.up, status.lag) == (False, None)
    assert apache_kafka.nowhere in status.error


def test_an_unreachable_leader_is_named_while_the_rest_is_read(start, apache_kafka, second):
    feed = apache_kafka.feed(leaders=(1, 2, 1, 1))
    feed.send(bodies(range(8)))
    runner = start(feed.source | {"brokers": apache_kafka.at["NO2"]}, m=(intake := FakeIntake()))
    status = down_with(runner, f"partition 1 cannot be read, as its leader at {second.nowhere}")
    assert status.lag is None
    intake.wait_for([0, 2, 3, 4, 6, 7])


def test_a_leader_that_dies_shows_until_it_is_back(start, apache_kafka, second):
    feed = apache_kafka.feed(leaders=(1, 2, 1, 1))
    runner = start(feed.source, m=(intake := FakeIntake()))
    caught_up(runner)
    second.go_away()
    try:
        down_with(runner, "partition 1 cannot be read")
        feed.send(bodies([0]), partition=0)
        intake.wait_for([0])
    finally:
        second.come_back()
    feed.send(bodies([1]), partition=1)
    intake.wait_for([0, 1])
    caught_up(runner)
