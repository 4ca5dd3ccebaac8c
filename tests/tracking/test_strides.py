"""Strides against every tick, which is what the daemon does."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from monitor.config.model import ModelConfig
from monitor.events import changes, firing
from monitor.formats.tables.scores import read_scores
from monitor.loading import load_model
from monitor.tracking import replay, strides
from monitor.tracking.checkpoint import Checkpoint
from monitor.tracking.tracker import Tracker
from tests.driver import START, Driver, batch_of, model_for
from tests.support import draw
from tests.trials.populations import MORE_STREAMS

HOUR, DAY = 3600, 86400


def fraud_model(**settings):
    return model_for(*draw(np.random.default_rng(0), [0.9, 0.1], 4000), **settings)


def rows_with(shares, rng):
    """A row for each share of the second class."""
    usual, rare = (draw(rng, mix, len(shares))[0] for mix in ([1, 0], [0, 1]))
    return np.where((rng.random(len(shares)) < shares)[:, None], rare, usual)


def played(play, model, batches):
    """The events, the ticks of each alert, the steps and the status."""
    tracker, before, events, alerts = Tracker(model), (), [], []
    paced = replay.by_timestamp(batches, model.config.interval, model.span.seconds)
    steps = list(play(tracker, replay.ticks_of(tracker, paced)))
    for step in steps:
        events += [
            (each.report.time.timestamp() - START, each.report.segment, each.title)
            for each in changes(before, step.reports)
        ]
        alerts += [set(firing(step.reports[0]))] * step.ticks
        before = step.reports
    return events, alerts, steps, tracker.status(before)


@pytest.mark.slow
def test_strides_give_the_events_of_every_tick():
    rng, model = np.random.default_rng(1), fraud_model(interval="1m")
    # Three thin days teach the usual. The fourth has an attack in one segment, and a short spike.
    attack, spike = 3 * DAY + 3 * HOUR, 3 * DAY + 8 * HOUR + 300
    busy = 3 * DAY + 10 * HOUR * rng.random(7000)
    times = np.sort(np.r_[np.arange(0, 3 * DAY, HOUR).repeat(100), busy])
    segments = rng.choice(["web", "app"], len(times))
    shares = np.full(len(times), 0.1)
    shares[(times > attack) & (times < attack + HOUR) & (segments == "app")] = 0.6
    shares[(times > spike) & (times < spike + 300)] = 0.9
    entities = np.arange(len(times)).astype(str)  # or a short spike might be one sender's
    whole = batch_of(rows_with(shares, rng), START + times, segments=segments, entities=entities)
    batches = [whole[:11_500], whole[11_500:]]

    events, alerts, ticks, _ = played(replay.play, model, batches)
    own_events, own_alerts, steps, _ = played(strides.stride, model, batches)
    pages = [(time, segment) for time, segment, title in events if "unusual alert fired" in title]
    assert any(attack < time < attack + HOUR and segment == "app" for time, segment in pages)
    assert any(spike < time < spike + 600 and not segment for time, segment in pages)
    assert [each[1:] for each in own_events] == [each[1:] for each in events]
    assert [each[0] for each in own_events] == pytest.approx([each[0] for each in events], abs=60)
    assert own_alerts == alerts
    assert len(steps) < 2 / 3 * len(ticks)
    ends = [each[-1].reports[0].classes["c1"].prevalence for each in (steps, ticks)]
    assert ends[0] == pytest.approx(ends[1], abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_strides_follow_thin_segments_through_new_days_and_a_misfit(seed):
    rng, model = np.random.default_rng(seed), fraud_model(interval="10m")
    times = np.sort(14 * DAY * rng.random(7000))
    segments = rng.choice(["web", "app", "rare"], len(times), p=[0.6, 0.38, 0.02])
    # A storm that is over within the segment's round, and that the next day's fit could learn.
    storm = (times > 8.6 * DAY) & (times < 8.95 * DAY) & (segments == "app")
    scores = rows_with(np.where(storm, 0.7, 0.1), rng)
    stuck = (abs(times - 10.5 * DAY) < DAY) & (segments == "web")
    scores[stuck & (rng.random(len(times)) < 0.15)] = 0.7, 0.3
    whole = batch_of(scores, START + times, segments=segments)
    batches = [whole[:3000], whole[3000:]]

    events, *_ = played(replay.play, model, batches)
    own_events, *_ = played(strides.stride, model, batches)
    titles = {(segment, title.partition(" (")[0]) for _, segment, title in events}
    assert {("app", "unusual alert fired"), ("web", "misfit alert cleared")} <= titles
    assert own_events == events


def real_stream(name, rows):
    if not MORE_STREAMS.is_dir():
        pytest.skip("the data folder streams is absent")
    loaded = load_model(name, ModelConfig(reference=MORE_STREAMS / name / "reference.csv.gz"))
    batch = next(read_scores(MORE_STREAMS / name / "pool.csv.gz", loaded.schema))
    assert len(batch) >= rows
    return loaded.model, [replace(batch[:rows], segments=None)]


@pytest.mark.slow
def test_strides_give_the_events_of_a_restless_real_stream():
    model, batches = real_stream("appliances", 3000)
    events, *_ = played(replay.play, model, batches)
    assert len(events) > 15
    assert played(strides.stride, model, batches)[0] == events


def test_a_replay_is_not_held_up_by_a_silence_that_the_daemon_would_tick_through():
    rng, model = np.random.default_rng(3), fraud_model()
    calm = np.arange(0, 4 * DAY, 2 * HOUR).repeat(64)
    # Too few rows to end a lap, in one bucket, and then none for an hour.
    spike = 4 * DAY + 10 + 5 * np.arange(50)
    times = START + np.r_[calm, spike, 4 * DAY + HOUR]
    shares = np.where((times > START + 4 * DAY) & (times < times[-1]), 1, 0.1)
    batch = batch_of(rows_with(shares, rng), times, entities=np.arange(len(times)).astype(str))

    driver, paged = Driver(model), None
    driver.tracker.learn([batch[: len(calm)]], START + 4 * DAY)
    for now in START + 4 * DAY + np.arange(10, HOUR, 10):
        driver.tracker.add(batch[(now - 10 < times) & (times <= now)], now, "file")
        paged = paged or driver.tracker.tick(now)[0].unusual_since
    events, *_ = played(strides.stride, model, [batch])
    (own,) = (time for time, _, title in events if "unusual alert fired" in title)
    assert own == pytest.approx(paged.timestamp() - START, abs=60)


def test_strides_count_rows_and_silences_as_every_tick_does():
    rng, model = np.random.default_rng(2), fraud_model(interval="1m", window="1h")
    times = START + 15.0 * np.arange(4500)
    times[2000:] += DAY
    times[[700, 1500, 2900, 3300]] += [7200, -3000, -7200, np.nan]
    ids = np.arange(4500).astype(str)
    scores = rows_with(np.full(4500, 0.1), rng)
    for column in (times, ids, scores):
        column[3901] = column[3900]
    batches = [batch_of(scores, times, ids=ids)]

    *_, ticks, expected = played(replay.play, model, batches)
    *_, steps, status = played(partial(strides.stride, charts=True), model, batches)
    assert (expected.rejected, expected.repeated) == ({"future": 1, "too_old": 1}, 1)
    assert (status.rows, status.rejected, status.repeated) == (expected.rows, expected.rejected, 1)
    assert 0.9 * strides.CHART_POINTS <= len(steps) < len(ticks) / 3
    (after,) = (index for index, step in enumerate(steps) if step.after_gap)
    around = [step.reports[0].time.timestamp() for step in steps[after - 1 : after + 1]]
    assert around == pytest.approx(times[[1999, 2000]], abs=60)


def test_rows_before_a_pause_longer_than_the_window_still_count():
    rng, model = np.random.default_rng(4), fraud_model(window="2h")
    times = START + np.cumsum(rng.exponential(3 * HOUR, 200))
    batches = [batch_of(rows_with(np.full(200, 0.1), rng), times)]
    *_, status = played(strides.stride, model, batches)
    assert (status.rows["file"], status.rejected) == (200, {})


def test_going_back_leaves_no_trace_of_the_rows_since():
    model = fraud_model(window="500", labels={"sampling": "random"})

    def feed(driver, seed, share):
        rng = np.random.default_rng(seed)
        for tick in range(12):
            scores, labels = draw(rng, [1 - share, share], 200)
            texts = {
                "ids": [f"{driver.now} {row}" for row in range(200)],
                "truths": [f"c{label}" for label in labels],
                "segments": rng.choice(["a", f"s{seed}"], 200),
                "entities": rng.integers(500, size=200).astype(str),
            }
            driver.tick(scores, 8 * HOUR if tick % 4 else 10, **texts)
        return driver.reports, driver.tracker.inbox.counts()

    straight, turned = Driver(model), Driver(model)
    assert feed(straight, 1, 0.1) == feed(turned, 1, 0.1)
    checkpoint, now = Checkpoint(turned.tracker), turned.now
    assert feed(turned, 2, 0.7)[0][0].alerting
    turned.tracker, turned.now = checkpoint.tracker(), now
    assert feed(straight, 3, 0.1) == feed(turned, 3, 0.1)
