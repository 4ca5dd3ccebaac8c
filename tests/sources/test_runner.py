import logging
import socket
import time

import pytest

from monitor.errors import ConfigError
from monitor.sources.runner import CLIENTS, Runner
from tests.sources.brokers import FileFeed
from tests.sources.intake import FakeIntake, Stoppable, bodies, source_config
from tests.support import eventually

KAFKA = {"type": "kafka", "brokers": "127.0.0.1:9092", "topic": "scores"}


def redis_at(url):
    return {"type": "redis", "url": url, "stream": "scores"}


@pytest.mark.parametrize(
    "url",
    [
        "redis://127.0.0.1:6379",
        "rediss://user:hunter2@127.0.0.1:6379/",
        "redis://:hun/ter2@#?@127.0.0.1:6379",
        "redis://:hunter2?a=b@127.0.0.1:6379",
        "redis://:${file:/run/secrets/redis}@127.0.0.1:6379",
        "redis://127.0.0.1:6379?password=hunter2",
        "redis://127.0.0.1:6379?password=a@hunter2",
    ],
)
def test_a_password_is_no_part_of_a_sources_name(url):
    config = source_config(redis_at(url))
    assert (config.kind, config.target) == ("redis", "127.0.0.1:6379/scores")
    assert "ter2" not in config.identity + repr(config)


def test_client_settings_change_a_source_and_keep_its_position():
    plain = source_config(KAFKA)
    secure = source_config(KAFKA | {"settings": {"sasl.password": "hunter2"}})
    assert plain == source_config(KAFKA) != secure
    assert plain.identity == secure.identity
    assert "hunter2" not in repr(secure)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (redis_at("127.0.0.1:6379"), "not a Redis URL"),
        (redis_at("redis://user:hunter2"), "not a Redis URL"),
        (redis_at("redis://:${hunter2}@127.0.0.1"), "Write ${env:NAME}"),
        (redis_at("redis://:${file:secret}@127.0.0.1"), "absolute path"),
        (KAFKA | {"brokers": "user:hunter2@127.0.0.1:9092"}, "under settings"),
        (KAFKA | {"topic": "a,b"}, "Name one topic"),
        (KAFKA | {"settings": {"enable.auto.commit": "true"}}, "set by the daemon"),
    ],
)
def test_bad_settings_are_refused_without_their_secrets(settings, cause):
    with pytest.raises(ConfigError) as refusal:
        source_config(settings)
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(CLIENTS, "kafka", "not_installed")
    with pytest.raises(ConfigError, match=r'pip install "\.\[kafka\]"'):
        Runner(source_config(KAFKA), {})


def test_a_failure_is_logged_once_and_so_is_the_recovery(start, redis_server, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    feed = redis_server.feed()
    runner = start(feed.source | {"url": "${env:LATE_URL}"}, m=FakeIntake())
    eventually(lambda: runner.statuses()[0].failures >= 3)
    assert "LATE_URL is not set" in runner.statuses()[0].error
    monkeypatch.setenv("LATE_URL", redis_server.url)
    eventually(lambda: runner.statuses()[0].up)
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_a_failed_take_is_repeated_from_the_stored_position(start, tmp_path):
    class Failing(FakeIntake):
        failed = False

        def take(self, messages, position, *_):
            if messages and not self.failed:
                self.failed = True
                raise MemoryError
            return super().take(messages, position)

    feed, intake = FileFeed(tmp_path), Failing()
    start(feed.source, m=intake)
    feed.send(bodies(range(3)))
    intake.wait_for(range(3))


def test_stop_does_not_wait_for_a_silent_server(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=600"
        runner = start(redis_at(url), m=FakeIntake())
        with silent.accept()[0]:
            began = time.monotonic()
            runner.stop()
            assert time.monotonic() - began < 60


def test_stop_is_safe_before_start():
    runner = Runner(source_config(KAFKA), {"m": Stoppable(FakeIntake())})
    runner.stop()
    assert not runner.statuses()[0].up
