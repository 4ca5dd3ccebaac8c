"""What the charts draw of a real ledger."""

import dataclasses
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.export.panel import DRAWN_POINTS, Panel
from monitor.export.timeline import Timeline
from monitor.export.verdict import Clock
from monitor.past import Past
from monitor.tracking import replay
from monitor.tracking.tracker import Tracker
from tests.driver import START, Driver, batch_of, give_history, model_for
from tests.pages.scenes import RAISED, USUAL, at, report
from tests.support import draw

HOUR, DAY, MIX = 3600, 86400, [0.9, 0.1]
TICKS = 2000
some_ticks = st.sets(st.integers(1, TICKS - 1), max_size=5)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def model(rng):
    return model_for(*draw(rng, MIX, 10_000, prior=MIX))


def rows(rng, shares):
    each = [draw(rng, mix, len(shares), prior=MIX)[0] for mix in ([1, 0], [0, 1])]
    return np.where((rng.random(len(shares)) < shares)[:, None], each[1], each[0])


def panel(tracker, latest, span=None):
    charts = tracker.charts()
    return Panel(latest, Timeline(lambda segment: charts[segment]()), span=span)


def played(model, batch, **changed):
    tracker = Tracker(dataclasses.replace(model, thins_arrivals=False, replayed=True, **changed))
    *_, last = replay.play(tracker, [(batch, batch.times)], every_tick=False)
    return tracker, last.reports[0]


def drawn(shown):
    return {
        key: np.array(each, float)
        for key, each in shown.charts(Clock())["c1"].items()
        if key != "kind"
    }


@settings(max_examples=5)
@given(some_ticks, some_ticks, some_ticks)
def test_thinning_neither_hides_nor_invents(shifts, misfits, gaps):
    def point(tick):
        mix = None if tick in gaps else RAISED if tick in shifts else USUAL
        made = report(
            mix, tick=tick, firing=USUAL if tick in shifts else (), misfit=tick in misfits
        )
        return Past.empty(()).up_to(made).points

    _, points = Past(tuple(USUAL), np.concatenate([*map(point, range(TICKS))])).thinned(600)
    assert len(points) <= 600 + 2 * len(gaps)

    def holding(ticks):
        times = [at(tick).timestamp() for tick in ticks]
        return [any(p["start"] <= time <= p["end"] for time in times) for p in points]

    for flag, ticks in {"shift": shifts, "misfit": misfits, "gap": gaps}.items():
        assert points[flag].tolist() == holding(ticks)
    assert points["class_shift"][:, 1].tolist() == holding(shifts)
    assert (points["upper"][:, 1] > 0.06).tolist() == holding(shifts - gaps)


def test_a_long_run_keeps_detail_both_lately_and_throughout(rng, model):
    times = START + np.arange(0, 2 * DAY, 1 / 4)
    tracker, last = played(model, batch_of(rows(rng, np.full(len(times), 0.1)), times))
    steps = np.diff(drawn(panel(tracker, last, "all"))["times"])
    assert (steps.max(), steps.sum()) == (HOUR, pytest.approx(2 * DAY, abs=HOUR))
    assert np.diff(drawn(panel(tracker, last, "5m"))["times"]).tolist() == [10] * 30
    assert panel(tracker, last).shown_span == "6h"
    onset = datetime.fromtimestamp(times[-1] - 14 * HOUR, UTC)
    old_alert = report(
        *[{"c0": 0.7, "c1": 0.3}] * 2, firing=["c1"], shift_since=onset, time=last.time
    )
    assert panel(tracker, old_alert).shown_span == "1d"


def test_a_replays_chart_shows_a_brief_wave_and_a_silence_however_old(rng, model):
    times = START + np.arange(0, 70 * DAY, 60.0)
    times = times[(times < START + 12 * DAY + HOUR) | (times > START + 12 * DAY + 9 * HOUR)]
    wave = (times > START + 9 * DAY + HOUR) & (times < START + 9 * DAY + 7 * HOUR)
    batch = batch_of(rows(rng, np.where(wave, 0.7, 0.1)), times)
    chart = drawn(panel(*played(model, batch, keeps_old_days=True), "all"))
    hours = (chart["times"] - START) / HOUR
    assert DRAWN_POINTS * 0.9 < len(hours) < DRAWN_POINTS * 1.1
    assert np.nanmax(chart["prevalence"]) == pytest.approx(0.7, abs=0.1)
    assert (chart["unusual"] - START) / HOUR - 9 * 24 == pytest.approx(np.array([[1, 7]]), abs=4)
    assert (chart["gap"][-1] - START) / HOUR - 12 * 24 == pytest.approx([1, 9], abs=0.1)
    calm = (hours > 14 * 24) & ~np.isnan(chart["usual_lower"])
    inside = (chart["usual_lower"] <= chart["prevalence"]) & (
        chart["prevalence"] <= chart["usual_upper"]
    )
    assert (calm.mean() > 0.7, inside[calm].mean() > 0.97) == (True, True)


def test_a_history_and_its_rhythm_are_drawn_before_any_live_row(rng, model):
    def share(times):
        return 0.15 + 0.1 * np.cos(2 * np.pi * times / DAY)

    driver, times = Driver(model), START - np.arange(14 * DAY, 0, -10.0)
    give_history(driver.tracker, [batch_of(rows(rng, share(times)), times)], driver.now)
    shown = panel(driver.tracker, driver.tick())
    assert shown.shown_span == "7d"
    chart = {key: values[:-1] for key, values in drawn(shown).items() if values.ndim}
    truth = share(chart["times"] - HOUR / 2)
    assert np.abs(chart["prevalence"] - truth).mean() < 0.02
    assert np.abs((chart["usual_lower"] + chart["usual_upper"]) / 2 - truth).mean() < 0.02


def test_the_page_says_up_to_when_a_point_is_a_whole_day(rng, model):
    driver, times = Driver(model), START - np.arange(40 * DAY, 0, -60.0)
    give_history(driver.tracker, [batch_of(rows(rng, np.full(len(times), 0.1)), times)], driver.now)
    latest = driver.tick()
    assert (latest.time.date() - panel(driver.tracker, latest, "all").daily_until).days == 29
    assert panel(driver.tracker, latest, "7d").daily_until is None


def test_a_short_outage_breaks_the_line_unless_its_rows_came_later(rng, model):
    for caught_up, breaks in ((False, 1), (True, 0)):
        driver = Driver(model)
        timeline = Timeline(lambda segment, driver=driver: driver.tracker.charts()[segment]())
        for seconds in (10, 10, 600, 10):
            times = driver.now + np.linspace(0 if caught_up else seconds - 1, seconds - 0.1, 200)
            latest = driver.tick(rows(rng, np.full(200, 0.1)), seconds, times=times)
            timeline.note_tick(latest, after_gap=seconds > 10)
        assert timeline.past().points["gap"].sum() == breaks


def test_a_regular_pause_is_an_outage_only_at_first():
    days = np.r_[np.arange(10), 15]
    times = START + (DAY * days[:, None] + np.arange(0, 8 * HOUR, 30)).ravel()
    pauses = replay.Pauses()
    list(pauses.noting((None, part) for part in np.array_split(times, 7)))
    assert [(end.timestamp() - START) / DAY for _, end in pauses.outages(None)] == [1, 15]
    assert len(list(pauses.outages(HOUR))) == 10


@pytest.mark.parametrize("seconds", [-HOUR, HOUR, -40 * DAY])
def test_a_step_of_the_clock_moves_the_chart_whole(rng, model, seconds):
    driver = Driver(model, wall_clock=True)
    for tick in range(10):
        driver.step(seconds * (tick == 5))
        latest = driver.tick(rows(rng, np.full(200, 0.1)))
    chart = drawn(panel(driver.tracker, latest, "all"))
    assert np.diff(chart["times"]) == pytest.approx([10] * 9)
    assert not np.isnan(chart["prevalence"]).any()


def test_reordered_classes_keep_their_past_and_new_ones_start_afresh():
    past = Past.empty(()).up_to(report())
    classes, points = past.up_to(report(baseline=dict(reversed(USUAL.items())), tick=1))
    assert points["prevalence"][:, classes.index("fraud")] == pytest.approx([0.02, 0.02])
    pets = {"cat": 0.5, "dog": 0.3, "eel": 0.2}
    classes, points = past.up_to(report(pets, pets, tick=2))
    assert (classes, len(points)) == (tuple(pets), 1)


def test_a_model_with_many_classes_has_few_points_and_all_of_its_alerts(rng):
    even = np.full(300, 1 / 300)
    driver = Driver(model_for(*draw(rng, even, 9000, separation=4), window="3000"))
    for tick in range(150):
        mix = np.r_[0.5, even[1:] / even[1:].sum() / 2] if tick == 100 else even
        driver.add(draw(rng, mix, 100, separation=4)[0])
        driver.now += 10
    driver.tick()
    points = driver.tracker.charts()[""]().points
    assert len(points) <= 110
    assert points["start"][points["shift"]].min() == pytest.approx(START + 1000, abs=1)
