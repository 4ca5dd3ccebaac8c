"""A running model whose wall clock leaps, or which has only a share of its stream."""

import time
from types import SimpleNamespace

import pytest

from monitor.formats.schema import Schema
from monitor.live.model import LiveModel
from monitor.loading import Loaded
from monitor.periods import Period
from tests.driver import batch_of
from tests.tracking.test_unusual import DAY, HOUR, Stream, fitted, nightly


class Running:
    """Two weeks of a nightly rhythm have been learnt. The test sets both clocks."""

    def __init__(self, monkeypatch, **settings):
        self.stream = Stream(model := fitted(interval="15m", **settings))
        self.now, self.ran = self.stream.driver.now, 0.0
        clocks = {"time": lambda: self.now, "monotonic": lambda: self.ran}
        monkeypatch.setattr("monitor.live.model.time", SimpleNamespace(**vars(time) | clocks))
        self.model = LiveModel(Loaded(model, Schema(model.classes)), None, lambda _: None)
        self.model._tracker.learn([self.stream.past], self.now)

    def run(self, hours, odds=1):
        """Whether the unusual alert was on, at each tick."""
        fired = []
        for _ in range(4 * hours):
            batch = batch_of(**self.stream.rows(self.now, HOUR / 4, odds))
            self.now, self.ran = self.now + HOUR / 4, self.ran + HOUR / 4
            self.model._tracker.add(batch, self.now, "http")
            self.model.tick()
            assert self.model.reports[0].state != "error"
            fired.append(self.model.reports[0].unusual)
        return fired


@pytest.mark.parametrize("stepped", [True, False], ids=["step", "paused machine"])
@pytest.mark.parametrize("leap", [2.5 * HOUR, 15 * HOUR, 3 * DAY + 9 * HOUR])
def test_a_leap_pages_nobody_and_a_later_wave_does(monkeypatch, leap, stepped):
    running = Running(monkeypatch)
    running.run(10)
    running.now += leap
    running.stream.rhythm = lambda times: nightly(times - leap * stepped)
    assert set(running.run(30)) == {False}
    days = running.model.periods(Period(1, "day"), "")
    assert sum(day.rows for day in days) == 400 * (14 * 24 + 40)
    assert days[-1].start.timestamp() == running.now // DAY * DAY
    assert any(running.run(3, odds=5))


def test_a_clock_that_is_put_right_again_takes_the_rhythm_back(monkeypatch):
    running = Running(monkeypatch)
    for leap, ahead in ((0, 0), (5 * HOUR, 5 * HOUR), (-5 * HOUR, 0)):
        running.now += leap
        running.stream.rhythm = lambda times, ahead=ahead: nightly(times - ahead)
        assert set(running.run(26)) == {False}


def test_a_wave_after_a_known_outage_is_not_taken_for_a_step(monkeypatch):
    running = Running(monkeypatch)
    running.run(1)
    running.now, running.ran = running.now + 7 * HOUR, running.ran + 7 * HOUR
    assert any(running.run(4, odds=3))  # just what the night would have brought


def test_a_replica_with_a_share_of_the_stream_has_that_share_of_the_false_alarms(monkeypatch):
    source = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "unread"}

    def first_page(share, every):
        running = Running(monkeypatch, sources=[source], alert={"false_alarm_every": every})
        identity = running.model.loaded.model.config.sources[0].identity
        running.model.take([], identity, {identity: {"share": share}})
        return running.run(12, odds=1.7).index(True)

    assert first_page(1, "1d") < first_page(1 / 500, "1d") == first_page(1, "500d")
