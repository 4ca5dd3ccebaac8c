"""A file of past scores teaches the usual at once, to the daemon, `replay` and `check`."""

import json
import re
import time

import numpy as np
import pytest
import yaml

from tests.daemon.daemons import (
    CLASSES,
    batch,
    fraud,
    labelled,
    moment,
    referenced,
    refusal,
    reloaded,
    send,
    step,
    with_clock,
    with_code,
)
from tests.support import RunningDaemon, eventually, run_command, write_table

HOUR, HOURS, HOURLY_ROWS = 3600, 21 * 24, 200


def hourly_share(times):
    return 0.2 + 0.08 * np.cos(2 * np.pi * times / (24 * HOUR))  # highest at midnight


def traffic(path, start, hours, factor=1):
    times = start + np.arange(hours * HOURLY_ROWS) * HOUR / HOURLY_ROWS
    shares = factor * hourly_share(times[HOURLY_ROWS // 2 :: HOURLY_ROWS])
    drawn = [labelled(share, HOURLY_ROWS, n + factor * 1000)[0] for n, share in enumerate(shares)]
    return write_table(path, CLASSES, np.vstack(drawn), timestamp=times.round().tolist())


def has_learnt(daemon):
    return daemon.report_when("m", lambda report: report["unusual"] is False)


@pytest.fixture
def now():
    return time.time() // 60 * 60


@pytest.fixture
def model(tmp_path, now):
    return referenced(tmp_path, history=traffic(tmp_path / "past.csv", now - HOURS * HOUR, HOURS))


@pytest.mark.slow
def test_the_daemon_pages_at_once_and_keeps_the_incident_through_a_rollout(tmp_path, model, now):
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        has_learnt(daemon)
        calm = send(daemon, "m", batch(usual := hourly_share(now), 200))
        assert (calm["unusual"], daemon.metric("rows_total")) == (False, 200)
        assert fraud(calm)["usual"] == pytest.approx(usual, abs=0.04)
        since = send(daemon, "m", batch(0.8, 1000, seed=2))["unusual_since"]
        assert since is not None
        assert daemon.metric("unusual_alert", **{"class": "fraud"}) == 1
        daemon.kill()
        assert daemon.start().report("m")["unusual_since"] == since
        reloaded(daemon, lambda: referenced(tmp_path, seed=9))
        assert send(daemon, "m", batch(0.8, 300, seed=3))["unusual_since"] == since
        weeks = yaml.safe_load(daemon.request("/v1/models/m/periods?by=1w")[1])
        assert sum(week["rows"] for week in weeks) == HOURS * HOURLY_ROWS + 1500


@pytest.mark.slow
@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("hours", [-12, 12, 24 * 400 + 12])
def test_a_step_of_the_clock_erases_nothing_and_pages_nobody(tmp_path, model, now, hours, stopped):
    def kept():
        days = yaml.safe_load(daemon.request("/v1/models/m/periods?by=1mo")[1])
        spec = re.search(r"data-spec='(.*?)'", daemon.request("/?span=all")[1].decode())[1]
        drawn = [share for share in json.loads(spec)["prevalence"] if share is not None]
        return sum(day["rows"] for day in days), drawn[0], len(drawn) > 20

    def go_on(offset, seeds):
        eventually(lambda: abs(moment(daemon.report("m")) - time.time() - offset) < 5)
        for seed in seeds:  # The traffic keeps its own hour, whatever the clock says.
            daemon.post("m", batch(hourly_share(now), 100, seed))
            posted = time.time() + offset
            assert not daemon.report_when("m", lambda r, at=posted: moment(r) > at)["unusual"]

    model["alert"] = {"tolerance": 2}  # The rhythm alone is no shift.
    env = with_clock(clock := tmp_path / "clock")
    with RunningDaemon(tmp_path, {"m": model}, env=env) as daemon:
        has_learnt(daemon)
        go_on(0, range(3))
        rows, first, _ = kept()
        if stopped:
            daemon.stop()
        step(clock, hours * HOUR)
        if stopped:
            daemon.start()
        go_on(hours * HOUR, range(3, 13))
        assert kept() == (rows + 1000, pytest.approx(first, abs=0.1), True)
    assert not re.search("ERROR|Unusual|Shift", daemon.log.read_text())


@pytest.mark.slow
def test_a_history_that_takes_long_holds_up_neither_rows_nor_a_stop(tmp_path, model):
    endless = """
import itertools, time
from monitor.loading import Loaded

def past(self, past=Loaded.past):
    for batch in itertools.cycle(past(self)):
        time.sleep(0.1)
        yield batch

Loaded.past = past
"""
    with RunningDaemon(tmp_path, {"m": model}, env=with_code(tmp_path, endless)) as daemon:
        assert send(daemon, "m", batch(0.2, 200))["unusual"] is None
        assert daemon.stop() == 0
    daemon.env = {}
    with daemon:  # What was half read is read again.
        assert has_learnt(daemon)["rows"] == 200


def test_periods_wait_for_a_history_that_is_still_being_read(tmp_path, model):
    slow = """
import time
from monitor.tracking import history

read = history.read_history
history.read_history = lambda *arguments: time.sleep(3) or read(*arguments)
"""
    with RunningDaemon(tmp_path, {"m": model}, env=with_code(tmp_path, slow)) as daemon:
        days = json.loads(daemon.request("/v1/models/m/periods")[1])
    assert sum(day["rows"] for day in days) == HOURS * HOURLY_ROWS


def test_a_baseline_is_of_whole_days_and_not_of_this_hour(tmp_path, model, now):
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        has_learnt(daemon)
        send(daemon, "m", batch(hourly_share(now), 200))
        printed = yaml.safe_load(run_command("baseline", daemon.url).stdout)
    assert printed["models"]["m"]["alert"]["baseline"]["fraud"] == pytest.approx(0.2, abs=0.012)


def test_check_and_replay_tell_of_the_rhythm_and_the_pages(tmp_path, model, now):
    config = RunningDaemon(tmp_path, {"m": model | {"interval": "10m"}}).config
    scores = traffic(tmp_path / "live.csv", now - 20 * HOUR, 6, factor=3)
    checked, replayed = (
        run_command("check", config).stdout,
        run_command("replay", config, scores).stdout,
    )
    for out in (checked, replayed):
        low, high = re.search(r"\n *fraud .*\(\w+ (\d\d):00\).*\(\w+ (\d\d):00\) +\d", out).groups()
        assert (abs(int(low) - 12) <= 2, abs(int(high) - 12) >= 10) == (True, True)
    assert f"History: {HOURS * HOURLY_ROWS:,} rows." in checked
    assert re.search(r"had \d pages?:\n.*\n.*unusual alert fired \(fraud up", replayed)


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "No such file"), ("p_ok,p_fraud\n0.5,0.5\n", "has no timestamps")],
)
def test_a_history_that_cannot_be_used_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "past.csv").write_text(text)
    config = RunningDaemon(tmp_path, {"m": referenced(tmp_path, history="past.csv")}).config
    assert message in refusal(run_command("check", config))
