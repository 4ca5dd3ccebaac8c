"""A ledger's sums, against the same sums taken straight from the rows."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from monitor import limits
from monitor.ledger.buckets import ENOUGH_ROWS, SLOT, cut
from monitor.ledger.calendar import local, week_hours
from monitor.ledger.entities import REMEMBERED, Entities
from tests.driver import Driver, batch_of, model_for, replayed
from tests.support import draw

DAY = 86400
START = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
ZONES = ["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]
MIX = [0.2, 0.3, 0.5]


def fitted(**settings):
    return model_for(*draw(np.random.default_rng(0), MIX, 2000), **settings)


@pytest.mark.parametrize("zone", ZONES)
def test_local_time_is_the_standard_librarys(zone):
    times = START + np.random.default_rng(0).uniform(0, 365 * DAY, 5000).round()
    shown = [datetime.fromtimestamp(time, ZoneInfo(zone)) for time in times]
    assert local(times, zone).tolist() == [each.replace(tzinfo=UTC).timestamp() for each in shown]
    assert week_hours(local(times, zone)).tolist() == [24 * s.weekday() + s.hour for s in shown]


@pytest.mark.parametrize("interval", [0.2, 10, 77, 3600])
@pytest.mark.parametrize("rate", [0.01, 0.3, 50])
def test_a_bucket_ends_at_the_first_tick_with_enough_rows_or_with_its_slot(interval, rate):
    times = START + np.random.default_rng(0).exponential(1 / rate, 3000).cumsum()
    firsts, ends = cut(times, np.ones(3000), interval)
    for first, following, end in zip(firsts, [*firsts[1:], 3000], ends, strict=True):
        enough = times[first + ENOUGH_ROWS - 1 :][:1]
        tick = (enough[0] // interval + 1) * interval if len(enough) else np.inf
        assert end == pytest.approx(min(tick, (times[first] // SLOT + 1) * SLOT), abs=1e-4)
        assert following == times.searchsorted(end)


@pytest.mark.parametrize("zone", ZONES)
def test_each_days_sums_are_right_in_whatever_order_and_batches_the_rows_came(zone):
    rng, driver = np.random.default_rng(1), Driver(model := fitted(timezone=zone, window="500"))
    times, scores = START + rng.uniform(0, 120 * DAY, 20_000), draw(rng, MIX, 20_000)[0]
    weights, driver.now = rng.lognormal(0, 1, 20_000), START
    for batch in np.array_split(np.argsort(times + rng.exponential(5 * DAY, 20_000)), 30):
        driver.now = max(driver.now, times[batch].max() + 600)
        driver.tracker.add(
            batch_of(scores[batch], times[batch], weights[batch]), driver.now, "http"
        )
        driver.tracker.settle(driver.now)
    buckets, profile = driver.tracker.running[0].ledgers[""].buckets, model.quantifier.profile
    assert (buckets.rows.sum(), len(buckets) < 2000) == (20_000, True)
    days, calibrated = (
        local(times, zone) // DAY,
        profile.scores_of(profile.calibration.apply(scores)),
    )
    for day in np.unique(days):
        sums, expected = buckets[buckets.days == day].sums, (weights * (days == day)) @ calibrated
        assert sums.scores.sum(axis=0) == pytest.approx(expected, rel=1e-3)


def test_three_years_keep_their_last_thirteen_months_in_bounded_space():
    times = START + np.arange(0, 3 * 365 * DAY, DAY / 8)
    scores = draw(np.random.default_rng(0), MIX, len(times))[0]
    buckets = replayed(fitted(), batch_of(scores, times))[0].running[0].ledgers[""].buckets
    assert limits.HISTORY_DAYS <= len(np.unique(buckets.days)) < 1.05 * limits.HISTORY_DAYS
    assert (buckets.rows[buckets.days == buckets.days[0]].sum(), len(buckets) < 1000) == (8, True)


def test_a_flood_of_ticks_keeps_few_buckets_and_every_row():
    times = START + np.arange(200_000) / 40
    scores = draw(np.random.default_rng(0), MIX, len(times))[0]
    buckets = (
        replayed(fitted(interval="1s"), batch_of(scores, times))[0].running[0].ledgers[""].buckets
    )
    assert (buckets.rows.sum(), buckets.rows[-1], len(buckets) < 700) == (200_000, 40, True)


def test_an_entitys_rows_count_the_same_however_they_are_batched():
    rng = np.random.default_rng(2)
    times = START + np.sort(rng.uniform(0, 2 * DAY, 12_000))
    keys = rng.zipf(1.5, 12_000).astype(np.uint64) * (rng.random(12_000) < 0.9)
    at_once, entities, pieces = Entities().count(times, keys)[1], Entities(), []
    for rows in np.array_split(range(12_000), 300):
        entities, repeats = entities.count(times[rows], keys[rows])
        pieces += repeats.tolist()
    assert pieces == at_once.tolist()
    assert not at_once[keys == 0].any()
    assert Entities().count(np.full(30, START), np.ones(30, np.uint64))[1].tolist() == [*range(30)]


def test_the_memory_of_entities_is_bounded():
    keys = np.arange(1, 100_001, dtype=np.uint64)
    entities, repeats = Entities().count(START + np.arange(100_000) / 100, keys)
    assert (repeats.any(), len(entities.keys)) == (False, REMEMBERED)
