"""History's sums, against the same sums taken straight from the rows."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from monitor.drift.entities import REMEMBERED, Entities
from monitor.drift.history import KEPT_DAYS, MOST_BUCKETS, Buckets
from monitor.drift.local_time import day_of, day_start, local, week_hours

DAY = 86400
START = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
ZONES = ["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]


def buckets_of(times, scores, weights=None):
    ones = np.ones(len(times))
    weights = ones if weights is None else weights
    return Buckets.of_rows(times, scores, weights, ones, np.zeros(len(times), np.uint64), ones)


@pytest.mark.parametrize("zone", ZONES)
def test_local_time_is_the_standard_librarys(zone):
    times = START + np.random.default_rng(0).uniform(0, 365 * DAY, 5000).round()
    shown = [datetime.fromtimestamp(time, ZoneInfo(zone)) for time in times]
    assert local(times, zone).tolist() == [each.replace(tzinfo=UTC).timestamp() for each in shown]
    assert week_hours(local(times, zone)).tolist() == [24 * s.weekday() + s.hour for s in shown]
    midnight = day_start(times[0], zone)
    assert day_of(midnight - 1, zone) + 1 == day_of(midnight, zone) == day_of(times[0], zone)


@pytest.mark.parametrize("zone", ZONES)
def test_each_days_sums_are_right_in_whatever_order_and_batches_the_rows_came(zone):
    rng = np.random.default_rng(1)
    times, scores = START + rng.uniform(0, 120 * DAY, 20_000), rng.dirichlet([1, 2, 3], 20_000)
    weights, buckets = rng.lognormal(0, 1, 20_000), Buckets.empty(3)
    late = np.argsort(times + rng.exponential(5 * DAY, 20_000))
    for batch in np.array_split(late, 60):
        batch = batch[times[batch].argsort()]
        buckets = buckets.plus(buckets_of(times[batch], scores[batch], weights[batch]), -np.inf)
        buckets = buckets.coarsened(day_of(buckets.starts[-1], zone), zone)
    assert (buckets.count(), len(buckets) < MOST_BUCKETS) == (20_000, True)
    days, held = local(times, zone) // DAY, local(buckets.starts, zone) // DAY
    for day in np.unique(days):
        expected = np.average(scores[days == day], 0, weights[days == day])
        assert buckets[held == day].mean() == pytest.approx(expected, rel=1e-4)


def test_sixteen_years_keep_their_last_thirteen_months_in_bounded_space():
    times = START + np.arange(0, 16 * 365 * DAY, 1800.0)
    buckets = buckets_of(times, np.full((len(times), 2), 0.5)).coarsened(
        day_of(times[-1], "UTC"), "UTC"
    )
    assert (buckets.count(), len(buckets) < MOST_BUCKETS) == (KEPT_DAYS * 48, True)
    assert buckets.starts[0] < times[-1] - 13 * 30.5 * DAY


def test_a_flood_of_ticks_keeps_few_buckets_and_every_row():
    buckets, scores = Buckets.empty(2), np.full((600, 2), 0.5)
    for tick in range(600):
        buckets = buckets.plus(buckets_of(np.full(600, START + tick), scores), -np.inf)
    assert (buckets.count(), len(buckets) < 40) == (360_000, True)
    assert buckets[-1:].count() == 600


def test_an_entitys_rows_count_the_same_however_they_are_batched():
    rng = np.random.default_rng(2)
    times = START + np.sort(rng.uniform(0, 2 * DAY, 5000))
    keys = rng.zipf(1.5, 5000).astype(np.uint64) * (rng.random(5000) < 0.9)
    at_once, entities = Entities().novelty(times, keys), Entities()
    pieces = [
        entities.novelty(times[rows], keys[rows]) for rows in np.array_split(range(5000), 300)
    ]
    assert np.concatenate(pieces).tolist() == at_once.tolist()
    assert (at_once[keys == 0] == 1).all()
    assert 1.5 < Entities().novelty(np.full(30, START), np.ones(30, np.uint64)).sum() < 2


def test_the_memory_of_entities_is_bounded():
    entities, keys = Entities(), np.arange(1, 100_001, dtype=np.uint64)
    assert (entities.novelty(START + np.arange(100_000) / 100, keys) == 1).all()
    assert len(entities.keys) == REMEMBERED
