"""Periods as a record: each row counts once, and a closed period stays as it was."""

from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from monitor import limits
from monitor.events import changes, in_turn
from monitor.ledger.calendar import Period
from monitor.store.codec import pack, unpack
from monitor.tracking.change import Change, TrackerState
from monitor.tracking.inbox import Inbox
from monitor.tracking.tracker import Tracker
from tests.driver import START, Driver, batch_of, column, give_history, model_for, periods_of
from tests.support import draw

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
MONDAY = 1_800_230_400.0
BY_DAY, BY_WEEK, MIX = Period(1, "day"), Period(1, "week"), [0.7, 0.3]


def fitted(seed=0, rows=1000, mix=MIX, **settings):
    return model_for(*draw(np.random.default_rng(seed), mix, rows, separation=1.5), **settings)


def traffic(rng, start, seconds, rows, mix=MIX, **texts):
    times = start + seconds * (np.arange(rows) + 0.5) / rows
    return batch_of(draw(rng, mix, rows, separation=1.5)[0], times, **texts)


def post(driver, batch):
    driver.now = max(driver.now, batch.times[-1])
    driver.tracker.add(batch, driver.now, "http")
    return driver.tick(seconds=300)


def started(model):
    (driver := Driver(model)).now = MONDAY
    return driver


def rows_by_day(driver, segment=""):
    return [each.rows for each in driver.tracker.periods(BY_DAY, segment)]


def test_a_fresher_reference_is_seldom_a_change():
    found = 0
    for seed in range(40):
        rng, driver = np.random.default_rng(seed), started(fitted(seed + 100, version="1"))
        post(driver, traffic(rng, MONDAY, WEEK, 20_000))
        driver.reload(fitted(seed + 200, version="1"))
        post(driver, traffic(rng, MONDAY + WEEK + 600, WEEK - 1200, 20_000))
        share = driver.tracker.periods(BY_WEEK, "")[1].classes["c1"]
        found += not share.change_lower <= 0 <= share.change_upper
    assert found <= 5


def test_no_new_reference_alters_a_closed_period(rng):
    driver, weeks = started(fitted(rows=400, version="1")), []
    for week, rows in enumerate((20_000, 400, 5000)):
        post(driver, traffic(rng, MONDAY + week * WEEK + 600, WEEK - 1200, 8000))
        weeks.append(driver.tracker.periods(BY_WEEK, "")[0])
        driver = driver.restarted(fitted(week + 1, rows, version=str(1 + week // 2)))
    for field in ("prevalence", "lower", "upper"):
        assert np.ptp([column(each, field) for each in weeks], axis=0).max() < 1e-5


class Killable:
    """A tracker whose journal outlasts it."""

    def __init__(self, model):
        self.journal, self.now = [], MONDAY
        self.tracker = Tracker(model, Inbox(lambda change: self.journal.append(pack(change))))
        self.save()

    def save(self):
        snapshot = self.tracker.snapshot(self.now)
        self.journal[:], self.state = map(pack, snapshot), pack(self.tracker.state)

    def tick(self):
        self.tracker.tick(self.now)
        self.state = pack(self.tracker.state)

    def kill_and_start(self, model):
        stored, state = (
            [unpack(each, Change) for each in self.journal],
            unpack(self.state, TrackerState),
        )
        inbox = Inbox(lambda change: self.journal.append(pack(change)))
        inbox.restore(stored, state, max(state.number, stored[-1].number))
        self.tracker = Tracker(model, inbox)
        self.tracker.restore(stored, state, self.now)


@pytest.mark.parametrize("settings", [{"seed": 1}, {"version": "2"}, {"mix": [0.2, 0.3, 0.5]}])
def test_rows_that_a_kill_left_in_the_journal_are_in_a_period_under_any_model(rng, settings):
    daemon = Killable(fitted(version="1"))
    daemon.now += HOUR
    daemon.tracker.add(traffic(rng, MONDAY, HOUR, 5000), daemon.now, "http")
    daemon.kill_and_start(fitted(**settings))
    daemon.tick()
    (day,) = daemon.tracker.periods(BY_DAY, "")
    assert (day.rows, day.classes["c1"].prevalence) == (5000, pytest.approx(0.3, abs=0.06))


@pytest.mark.parametrize("history_first", [True, False])
def test_rows_that_a_history_file_has_too_count_once(rng, history_first):
    driver, rows = started(fitted()), traffic(rng, MONDAY, 4 * DAY, 4000)
    driver.now += 4 * DAY
    for step in ("history", "post")[:: 1 if history_first else -1]:
        if step == "post":
            post(driver, rows[1000:])
        else:
            give_history(driver.tracker, [rows[:3000]], driver.now)
    assert rows_by_day(driver) == [1000] * 4


def test_a_newer_history_file_replaces_the_older(rng):
    driver, rows = started(fitted()), traffic(rng, MONDAY, 2 * DAY, 4800)
    driver.now += 3 * DAY
    corrected = traffic(rng, MONDAY, 2 * DAY, 4000, [0.4, 0.6])
    for file, counts in ((rows[:2500], [2400, 100]), (rows, [2400] * 2), (corrected, [2000] * 2)):
        give_history(driver.tracker, [file], driver.now)
        driver = driver.restarted()
        assert rows_by_day(driver) == counts
    assert driver.tracker.periods(BY_DAY, "")[0].classes["c1"].prevalence > 0.5


def test_old_periods_keep_their_bounds_in_a_new_timezone(rng):
    driver = started(fitted())
    post(driver, traffic(rng, MONDAY, 3 * DAY - 600, 3000))
    before = [(each.start, each.end, each.rows) for each in driver.tracker.periods(BY_DAY, "")]
    driver = driver.restarted(fitted(timezone="America/Los_Angeles"))
    post(driver, traffic(rng, MONDAY + 3.5 * DAY, DAY, 1000))
    days = driver.tracker.periods(BY_DAY, "")
    assert [(each.start, each.end, each.rows) for each in days[:3]] == before
    assert days[-1].start == datetime(2027, 1, 22, tzinfo=ZoneInfo("America/Los_Angeles"))


def test_periods_keep_their_classes_when_one_is_added(rng):
    driver, three = started(fitted()), [0.2, 0.3, 0.5]
    post(driver, traffic(rng, MONDAY, 2 * DAY - 600, 2000))
    driver = driver.restarted(fitted(mix=three))
    post(driver, traffic(rng, MONDAY + 2 * DAY, DAY - 600, 1000, three))
    days = driver.restarted().tracker.periods(BY_DAY, "")
    assert [(len(each.classes), each.state) for each in days] == [(2, "ok"), (2, "ok"), (3, "ok")]


def test_a_silent_segment_keeps_its_periods_and_its_alert_ends(rng):
    driver = started(fitted(alert={"segment_baselines": {"eu": {"c0": 0.95, "c1": 0.05}}}))
    post(driver, traffic(rng, MONDAY, HOUR, 1000, segments=["eu"] * 1000))
    before, _ = driver.reports, driver.tracker.turns()
    post(driver, traffic(rng, MONDAY + 40 * DAY, HOUR, 1000))
    (turned,) = in_turn(before, driver.tracker.turns())
    assert [(e.report.segment, e.turn) for e in changes(before, turned)] == [("eu", "ended")]
    assert ([each.segment for each in driver.reports], rows_by_day(driver, "eu")) == ([""], [1000])


@pytest.mark.parametrize("room", [500, 5])
def test_a_listed_segment_of_a_file_has_all_of_its_rows(rng, monkeypatch, room):
    monkeypatch.setattr(limits, "SEGMENTS", room)
    names = (
        np.sort(rng.zipf(1.2, 20_000) % 600)[::-1].astype(str).tolist()
    )  # The largest come last.
    rows = traffic(rng, MONDAY, HOUR, 20_000, segments=names)
    parts = (rows[first : first + 1000] for first in range(0, 20_000, 1000))
    reports, status = periods_of(fitted(), parts, BY_DAY, MONDAY + DAY)
    assert all(each.rows == names.count(each.segment) for each in reports[1:])
    assert len(reports[1:]) + status.segments_past_cap == len(set(names))
    assert status.segments_past_cap == max(len(set(names)) - 10 * room, 0)


def test_partial_and_empty_periods_are_marked_and_are_no_change(rng):
    spells = [(6, 1, 0.6), (7, 7, 0.3), (21, 7, 0.3), (28, 1, 0.6)]  # first day, days and share
    parts = [traffic(rng, MONDAY + d * DAY, n * DAY, 1000 * n, [1 - p, p]) for d, n, p in spells]
    weeks = periods_of(fitted(), parts, BY_WEEK, MONDAY + 100 * DAY)[0]
    assert [each.rows for each in weeks] == [1000, 7000, 0, 7000, 1000]
    assert [each.partial for each in weeks] == [True, False, False, False, True]
    assert weeks[2].start - weeks[1].start == timedelta(7)
    shares = [each.classes["c1"] for each in weeks]
    assert [each.change is not None for each in shares] == [False, False, False, True, False]
    assert shares[3].change == pytest.approx(shares[3].prevalence - shares[1].prevalence)


@pytest.mark.parametrize("period", [BY_DAY, BY_WEEK])
def test_rows_that_have_only_dates_fill_their_days(rng, period):
    rows = traffic(rng, MONDAY, 2 * WEEK, 5000)
    dated = replace(rows, times=rows.times // DAY * DAY)
    assert not any(each.partial for each in periods_of(fitted(), [dated], period, 2 * START)[0])


@pytest.mark.parametrize("seed", range(8))
def test_whatever_happens_each_row_is_in_its_period_once(seed):
    rng, daemon, sent = np.random.default_rng(seed), Killable(fitted()), []

    def acknowledge(start, seconds):
        rows = int(rng.integers(1, 400))
        sent.append(
            traffic(rng, start, seconds, rows, segments=rng.choice(["a", "b"], rows).tolist())
        )
        daemon.tracker.add(sent[-1], daemon.now, "http")

    exported = MONDAY
    for step in rng.choice(
        ["post", "post", "backfill", "history", "reload", "kill", "tick", "save"], 40
    ):
        model = fitted(int(rng.integers(3)), version=str(rng.integers(2)))
        if step == "post":
            daemon.now += (seconds := rng.choice([10, HOUR, DAY]))
            acknowledge(daemon.now - seconds, seconds)
        elif step == "backfill" and daemon.now > exported:
            acknowledge(start := rng.uniform(exported, daemon.now), daemon.now - start)
        elif step == "history" and sent:  # An export of all that has been sent.
            give_history(daemon.tracker, sent, exported := daemon.now)
            daemon.save()
        elif step == "reload":
            snapshot, old = daemon.tracker.snapshot(daemon.now), daemon.tracker
            daemon.tracker = Tracker(model, old.inbox)
            daemon.tracker.restore(snapshot, old.state, daemon.now)
        elif step == "kill":
            daemon.kill_and_start(model)
        elif step in ("tick", "save"):
            getattr(daemon, step)()
    daemon.tick()
    for segment in ("", "a"):
        times = np.concatenate([b.times[(b.segments == segment) | (not segment)] for b in sent])
        days, counts = np.unique(times // DAY * DAY, return_counts=True)
        found = {
            r.start.timestamp(): r.rows for r in daemon.tracker.periods(BY_DAY, segment) if r.rows
        }
        assert found == dict(zip(days.tolist(), counts.tolist(), strict=True))
