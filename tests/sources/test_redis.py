import gzip
import json
import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.sources.entries import entry_body
from monitor.sources.trimming import Tally
from tests.sources.brokers import RedisServer
from tests.sources.intake import FakeIntake, bodies
from tests.support import eventually, free_port

GROUP = "prevalence:m"


@pytest.fixture
def feed(redis_server):
    return redis_server.feed()


def pending(feed):
    return feed.client.xpending(feed.stream, GROUP)["pending"]


PAIRS = b'[{"label": "1", "score": 0.75}, {"label": "0", "score": 0.25}]'


@pytest.mark.parametrize(
    "fields",
    [
        {b"score": b"0.75"},
        {b"score": b"0.75", b"features": b'{"data": 1}', b"note": b"[unclosed"},
        {b"scores": b"[0.25, 0.75]"},
        {b"scores": b'{"0": 0.25, "1": 0.75}'},
        {b"scores": b'{"scores": [0.25, 0.75]}'},
        {b"scores": PAIRS, b"segment": b"eu"},
        {b"p_0": b"0.25", b"p_1": b"7.5e-1"},
        {b"predictions": b"[[0.25, 0.75]]"},
        {b"anything": b'{"predictions": [[0.25, 0.75]]}'},
        {b"anything": b'{"p_0": 0.25, "p_1": 0.75}'},
        {b"data": PAIRS},
        {b"data": PAIRS, b"segment": b"eu"},
        {b"data": gzip.compress(b'{"score": 0.75}')},
        {b"model": b"m", b"payload": b'{"score": 0.75}', b"segment": b"eu"},
    ],
)
def test_entries_as_people_write_them(fields):
    batch = decode([Message(entry_body(fields))], Schema(("0", "1"), positive="1"))
    assert batch.scores.tolist() == [[0.25, 0.75]]
    assert (batch.segments is not None) == (b"segment" in fields)


@given(st.dictionaries(st.binary(max_size=5), st.binary(max_size=20)), st.text())
def test_no_field_can_spoil_the_others(others, segment):
    fields = others | {b"score": b"0.75", b"segment": segment.encode()}
    body = json.loads(entry_body(fields))
    assert (body["score"], body["segment"]) == (0.75, segment)


def test_a_backlog_keeps_its_entries_time(start, feed):
    feed.client.xadd(feed.stream, {"score": 0.5, "id": 0}, id="1700000000500-0")
    runner = start(feed.source, m=(intake := FakeIntake()))
    assert eventually(lambda: intake.messages)[0].time == 1700000000.5
    eventually(lambda: runner.statuses()[0].lag == 0 and pending(feed) == 0)


@pytest.mark.parametrize("first", [1, 1_700_000_000, 1_700_000_000 * 10**9])
def test_ids_numbered_by_hand_are_no_times(start, feed, first):
    intake = FakeIntake()

    def add(number):
        feed.client.xadd(feed.stream, {"score": 0.5, "id": number}, id=f"{first + number}-1")

    def read(count):
        runner = start(feed.source, m=intake)
        eventually(lambda: len(intake.messages) == count)
        return runner

    add(0)  # before the first start
    runner = read(1)
    add(1)
    eventually(lambda: len(intake.messages) == 2)
    runner.stop()
    add(2)  # during a restart
    read(3).stop()
    add(3)  # during an hour's outage
    intake.take([], {"looked": intake.position()["looked"] - 3600})
    read(4)
    expected = [-math.inf, math.nan, math.nan, -math.inf]  # NaN stands for the time of arrival
    assert [message.time for message in intake.messages] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("entity", ["1.50", "1e5", "[1]", "12345678901234567890123"])
def test_an_entity_id_stays_text(entity):
    body = entry_body({b"score": b"0.75", b"entity_id": entity.encode()})
    assert json.loads(body)["entity_id"] == entity


def test_a_crash_leaves_pending_entries_on_both_sides_of_the_position(start, feed):
    intake = FakeIntake()
    intake.healthy = False
    feed.send(bodies(range(5)))
    runner = start(feed.source, m=intake)
    intake.wait_for(range(5))
    runner.stop()
    feed.send(bodies(range(5, 10)))
    feed.client.xreadgroup(GROUP, intake.position()["consumer"], {feed.stream: ">"})
    assert pending(feed) == 10
    intake.healthy = True
    start(feed.source, m=intake)
    intake.wait_for(range(10))
    eventually(lambda: pending(feed) == 0)


@pytest.mark.parametrize("group_place", ["0", "$", None])
def test_the_stored_position_wins_over_the_groups(start, feed, group_place):
    feed.send(bodies(range(5)))
    runner = start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for(range(5))
    runner.stop()
    feed.send(bodies(range(5, 10)))
    if group_place:
        feed.client.xgroup_setid(feed.stream, GROUP, group_place)
    else:
        feed.client.xgroup_destroy(feed.stream, GROUP)
    start(feed.source, m=intake)
    intake.wait_for(range(10))


def test_trimmed_entries_are_counted_and_block_nothing(start, feed, caplog):
    feed.send(bodies([0]))
    runner = start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for([0])
    runner.stop()
    feed.send(bodies(range(1, 6)))
    feed.client.xreadgroup(GROUP, intake.position()["consumer"], {feed.stream: ">"}, count=2)
    feed.client.xtrim(feed.stream, 2, approximate=False)
    runner = start(feed.source, m=intake)
    intake.wait_for([0, 4, 5])
    eventually(lambda: pending(feed) == 0 and runner.statuses()[0].lag == 0)
    assert runner.statuses()[0].lost == 3
    eventually(lambda: "were removed from the redis source" in caplog.text)


@pytest.mark.parametrize("shared", [False, True])
def test_maxlen_loses_what_was_never_read_and_leaves_no_lag(start, feed, shared):
    feed.send(bodies(range(-20, 10)))
    feed.client.xtrim(feed.stream, 10, approximate=False)  # before the first start, so no loss
    runner = start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for(range(10))
    eventually(lambda: runner.statuses()[0].lag == 0)
    runner.stop()
    if shared:
        feed.send(bodies(range(-5, 0)))
        feed.client.xreadgroup(GROUP, "another", {feed.stream: ">"})
    feed.send(bodies(range(10, 5010)))
    feed.client.xtrim(feed.stream, 1000, approximate=False)
    for _ in range(2):
        runner = start(feed.source, m=intake)
        intake.wait_for([*range(10), *range(4010, 5010)])
        eventually(lambda runner=runner: runner.statuses()[0].lag == 0)
        assert runner.statuses()[0].lost == 4000
        runner.stop()


@given(st.lists(st.tuples(st.sampled_from(["add", "trim", "read", "look"]), st.integers(0, 9))))
def test_every_entry_is_read_or_lost_whenever_the_looks_come(steps):
    tally, kept, added, last, read = Tally(), [], 0, 0, 0
    for step, size in [("look", 0), *steps, ("read", 10**6), ("look", 0)]:
        unread = [number for number in kept if number > last]
        if step == "add":
            kept, added = [*kept, *range(added + 1, added + size + 1)], added + size
        elif step == "trim":
            kept = kept[size:]
        elif step == "read" and (given := unread[:size]):
            tally.note_read(len(given))
            last, read = given[-1], read + len(given)
        elif step == "look":
            stream = {"entries-added": added, "length": len(kept)}
            stream |= {"last-generated-id": f"{added}-0", "first-entry": kept and [f"{kept[0]}-0"]}
            assert tally.look(stream, {}, f"{last}-0") >= len(unread)
            assert tally.lost <= added - read - len(unread)
    assert tally.lost == added - read


def test_lag_is_known_after_a_crash(start, feed):
    class Slow(FakeIntake):
        def take(self, messages, position, *_):
            time.sleep(0.3 * bool(messages))
            return super().take(messages, position)

    feed.send(bodies([0]))
    runner = start(feed.source, m=(intake := Slow()))
    intake.wait_for([0])
    runner.stop()
    feed.send(bodies(range(1, 3000)))
    feed.client.xreadgroup(GROUP, intake.position()["consumer"], {feed.stream: ">"}, count=2)
    runner = start(feed.source, m=intake)
    assert 2000 < eventually(lambda: runner.statuses()[0].lag) < 3000
    intake.wait_for(range(3000))
    assert eventually(lambda: feed.client.xinfo_groups(feed.stream)[0]["lag"] == 0)
    assert runner.statuses()[0].lost == 0


def test_a_redis_at_maxmemory_is_read(start, tmp_path):
    with RedisServer(tmp_path) as server:
        feed = server.feed()
        feed.send(bodies([0]))
        runner = start(feed.source, m=(intake := FakeIntake()))
        intake.wait_for([0])
        runner.stop()
        feed.send(bodies(range(1, 100)))
        feed.client.xreadgroup(GROUP, intake.position()["consumer"], {feed.stream: ">"}, count=2)
        feed.client.config_set("maxmemory", 1)
        runner = start(feed.source, m=intake)
        intake.wait_for(range(100))
        eventually(lambda: runner.statuses()[0].up and runner.statuses()[0].lag == 0)
        newcomer = start(feed.source | {"group": "new"}, m=FakeIntake())
        eventually(lambda: "maxmemory" in newcomer.statuses()[0].error)


def test_a_stream_that_is_deleted_and_begun_again(start, feed):
    feed.send(bodies([0]))
    start(feed.source, m=(intake := FakeIntake()))
    intake.wait_for([0])
    again = feed.client.pipeline().delete(feed.stream)
    again.xadd(feed.stream, {"body": '{"id": 1}'}, id="1-1").execute()
    intake.wait_for([0, 1])


def test_a_daemon_that_lost_its_state_starts_at_the_oldest_entry(start, feed):
    feed.send(bodies(range(5)))
    for _ in range(2):
        runner = start(feed.source, m=(intake := FakeIntake()))
        intake.wait_for(range(5))
        runner.stop()


def test_replicas_share_a_stream(start, feed):
    first, second = FakeIntake(), FakeIntake()
    feed.send(bodies(range(5)))
    start(feed.source, m=first)
    first.wait_for(range(5))
    runner = start(feed.source, m=second)
    eventually(lambda: runner.statuses()[0].up)
    feed.send(bodies(range(5, 500)))
    eventually(lambda: len(first.ids + second.ids) >= 500)
    assert sorted(first.ids + second.ids) == list(range(500))


def test_models_share_a_stream_unless_an_entry_names_one(start, feed):
    for number, model in enumerate(["a", "b", None]):
        fields = {"body": json.dumps({"score": 0.5, "id": number})}
        feed.client.xadd(feed.stream, fields | ({"model": model} if model else {}))
    start(feed.source, a=(a := FakeIntake()), b=(b := FakeIntake()))
    a.wait_for([0, 2])
    b.wait_for([1, 2])


def test_passwords_from_a_file_the_environment_or_the_url(start, tmp_path, monkeypatch, caplog):
    password = "p@ss/w?rd#1"
    (secret := tmp_path / "secret").write_text("outdated-secret\n")
    monkeypatch.setenv("PASSWORD", password)
    with RedisServer(tmp_path, password) as server:
        feed = server.feed()
        feed.send(bodies([0]))
        monkeypatch.setenv("URL", server.url.replace("//", f"//:{password}@"))
        logins = [f"${{file:{secret}}}", "${env:PASSWORD}", password]
        urls = [*(server.url.replace("//", f"//:{login}@") for login in logins), "${env:URL}"]
        intakes = [FakeIntake() for _ in urls]
        runners = [
            start(feed.source | {"url": url, "group": str(id(intake))}, m=intake)
            for url, intake in zip(urls, intakes, strict=True)
        ]
        eventually(lambda: "invalid username-password" in runners[0].statuses()[0].error)
        shown = repr([runner.statuses() for runner in runners])
        secret.write_text(password + "\n")
        for intake in intakes:
            intake.wait_for([0])
    assert "outdated-secret" not in shown + caplog.text
    assert "rd#1" not in shown + caplog.text


def test_replicas_know_their_share_of_the_stream(start, feed, monkeypatch):
    monkeypatch.setattr("monitor.sources.redis.GONE_SECONDS", 2)
    intakes = [FakeIntake(), FakeIntake()]
    runners = [start(feed.source, m=intake) for intake in intakes]

    def shares():
        feed.send(bodies([0]))
        return [(intake.position() or {}).get("share") for intake in intakes]

    eventually(lambda: shares() == [0.5, 0.5])
    runners[1].stop()
    eventually(lambda: shares()[0] == 1)


@pytest.mark.slow
def test_a_cluster_is_followed_to_the_node_that_has_the_stream(start, tmp_path_factory):
    def node():
        options = ["--cluster-enabled", "yes", "--cluster-port", str(bus := free_port())]
        return RedisServer(tmp_path_factory.mktemp("node"), "p@ss", options), bus

    def cluster(server, *words):
        return server.client.execute_command("CLUSTER", *words)

    (seed, _), (home, bus) = node(), node()
    with seed, home:
        cluster(home, "ADDSLOTSRANGE", 0, 16383)
        cluster(seed, "MEET", "127.0.0.1", home.port, bus)
        eventually(lambda: all(b"cluster_state:ok" in cluster(n, "INFO") for n in (seed, home)))
        (feed := home.feed()).send(bodies(range(5)))
        url = f"redis://:p%40ss@127.0.0.1:{seed.port}"
        runner = start(feed.source | {"url": url}, m=(intake := FakeIntake()))
        intake.wait_for(range(5))

        slot, (new, old) = (
            cluster(seed, "KEYSLOT", feed.stream),
            (cluster(n, "MYID") for n in (seed, home)),
        )
        assert runner.statuses()[0].failures == 0
        cluster(seed, "SETSLOT", slot, "IMPORTING", old)
        cluster(home, "SETSLOT", slot, "MIGRATING", new)
        home.client.migrate("127.0.0.1", seed.port, feed.stream, 0, 5000, auth="p@ss")
        for server in (seed, home):
            cluster(server, "SETSLOT", slot, "NODE", new)
        feed.client = seed.client
        feed.send(bodies(range(5, 9)))
        intake.wait_for(range(9))
