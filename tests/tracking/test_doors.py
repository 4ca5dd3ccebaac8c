"""The same rows give the same answer through every door, and `replay` has the daemon's events."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from monitor import Quantifier, track
from monitor.config.load import build_config
from monitor.events import changes, in_turn
from monitor.ledger.calendar import Period
from monitor.model import fit_model
from monitor.tracking import replay
from monitor.tracking.offline import heap_of
from monitor.tracking.tracker import Tracker
from tests.driver import Driver, batch_of, column, model_for, replayed
from tests.support import ROOT, draw

HOUR, DAY = 3600, 86400
START = 20_000.0 * DAY


def through_each_door(model, batch):
    """The reports of a window, of its day in the daemon, of a file, and of that file's day."""
    driver, day = Driver(model), Period(1, "day")
    driver.now = batch.times[0]
    for part in np.array_split(np.arange(len(batch)), 7):
        driver.now = batch.times[part[-1]]
        driver.tracker.add(batch[part[0] : part[-1] + 1], driver.now, "http")
        window = driver.tick(seconds=0)
    driver.tick(seconds=300)
    whole = heap_of(model, [batch], START + DAY).tick(START + DAY)[0]
    by_day = heap_of(model, [batch], START + DAY, by_period=True).periods(day, "")
    return [window, *driver.tracker.periods(day, ""), whole, *by_day]


def assert_alike(reports):
    figures = np.array([[column(r, f) for f in ("prevalence", "lower", "upper")] for r in reports])
    assert len({(each.state, each.reason) for each in reports}) == 1
    if reports[0].state == "ok":
        width = (figures[:, 2] - figures[:, 1]).mean(axis=0)
        # A window takes its sums at EMQ's result where that is clearly better. A period cannot.
        assert (np.ptp(figures, axis=0) <= width / (8 if len(width) == 2 else 5) + 1e-4).all()


@pytest.mark.parametrize("seed", range(40))
def test_every_door_gives_the_same_rows_the_same_answer(seed):
    rng = np.random.default_rng(seed)
    mix = rng.dirichlet(np.full(rng.choice([2, 2, 3, 8]), 3))
    scoring = {"prior": mix, "separation": rng.choice([1.2, 2.5])}
    labelled, rows = rng.choice([0, 0, 0.05, 1]), rng.choice([600, 5000])
    settings = {"labels": {"sampling": "random"}} if labelled else {}
    model = model_for(
        *draw(rng, mix, rng.choice([1000, 10_000]), **scoring), window="1d", **settings
    )
    moved = mix * rng.lognormal(0, 0.7, len(mix))
    scores, labels = draw(
        rng, moved / moved.sum(), rows, temperature=rng.choice([1, 1.5]), **scoring
    )
    columns = {"truths": [f"c{k}" if rng.random() < labelled else "" for k in labels]}
    weights = rng.lognormal(0, 0.5, rows) if rng.random() < 0.3 else None
    times = START + np.sort(rng.uniform(0, 20 * HOUR, rows))
    assert_alike(through_each_door(model, batch_of(scores, times, weights, **columns)))


def one_day(scores):
    return batch_of(scores, START + np.linspace(0, 20 * HOUR, len(scores)))


def tracked(scores, reference, **settings):
    frame = pd.DataFrame(scores, columns=["p_c0", "p_c1"]).assign(timestamp=one_day(scores).times)
    labelled = pd.DataFrame(reference[0], columns=["p_c0", "p_c1"])
    return track(frame, labelled.assign(label=[f"c{k}" for k in reference[1]]), **settings).iloc[1]


def test_a_wrong_prior_gets_the_same_warning_and_no_figure_anywhere(rng):
    prior = {"c0": 0.98, "c1": 0.02}
    settings = {"classes": list(prior), "training_prior": prior, "calibration": "none"}
    config = build_config({"models": {"m": settings | {"window": "1d"}}}, ROOT, "test")
    scores = draw(rng, [0.98, 0.02], 5000, separation=1.2)[0]
    reports = through_each_door(fit_model("m", config.models["m"], None), one_day(scores))
    assert all("training_prior" in each.misfit_reason for each in reports)
    assert {(each.classes["c1"].lower, each.classes["c1"].upper) for each in reports} == {(0, 1)}
    assert_alike(reports)


def test_stuck_scores_get_the_same_warning_and_an_interval_that_holds(rng):
    mix = [0.97, 0.03]
    reference, (scores, labels) = draw(rng, mix, 8000, prior=mix), draw(rng, mix, 8000, prior=mix)
    scores[rng.random(8000) < 0.1] = [0.25, 0.75]
    reports = through_each_door(model_for(*reference, window="1d"), one_day(scores))
    assert all('of rows have exactly 0.75 for "c1"' in each.misfit_reason for each in reports)
    assert all(r.classes["c1"].lower < labels.mean() < r.classes["c1"].upper for r in reports)
    assert_alike(reports)
    row = tracked(scores, reference)
    assert (row["upper"], row["misfit"]) == (pytest.approx(reports[-1].classes["c1"].upper), True)
    assert Quantifier.from_reference(*reference).estimate(scores).misfit


def test_predicted_classes_are_refused_everywhere(rng):
    reference, scores = draw(rng, [0.8, 0.2], 3000), draw(rng, [0.8, 0.2], 3000)[0].round()
    reports = through_each_door(model_for(*reference, window="1d"), one_day(scores))
    assert all("sending predicted labels" in each.reason for each in reports)
    row = tracked(scores, reference)
    assert (row["state"], np.isnan(row["prevalence"])) == ("error", True)


def eventful(rng, days, classes):
    """Rows with waves, a spell of changed scores, bursts, labels and a pause."""
    count, mix = (
        int(days * rng.choice([500, 2500])),
        np.r_[0.9, np.full(classes - 1, 0.1 / (classes - 1))],
    )
    times = np.sort(rng.uniform(0, days * DAY, count)).round(int(rng.choice([0, 3])))
    scores, labels = draw(rng, mix, count, prior=mix)
    for start in rng.uniform(0, days * DAY, 4):
        rows = np.flatnonzero((times > start) & (times < start + rng.choice([2, 20]) * HOUR))
        wave = rng.dirichlet(np.ones(classes))
        scores[rows], labels[rows] = draw(
            rng, wave, len(rows), prior=mix, temperature=rng.choice([1, 1, 4])
        )
    texts = {"truths": [f"c{k}" if rng.random() < 0.1 else "" for k in labels]}
    texts["segments"] = rng.choice(["eu", "us", ""], count).tolist() if rng.random() < 0.5 else None
    texts["entities"] = rng.zipf(1.1, count).astype(str).tolist() if rng.random() < 0.5 else None
    texts["ids"] = np.arange(count).astype(str).tolist()
    weights = rng.lognormal(0, 0.5, count) if rng.random() < 0.3 else None
    batch = batch_of(scores, START + times, weights, **{k: v for k, v in texts.items() if v})
    pause = rng.uniform(0, days * DAY)
    return draw(rng, mix, 3000, prior=mix), batch[(times < pause) | (times > pause + 5 * HOUR)]


def told(events):
    """`replay` has no tick that could see a segment fall silent."""
    return [
        (each.report.time, each.report.segment, each.subject, each.turn)
        for each in events
        if each.is_alert and each.turn != "changed"
    ]


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 16))]
)
def test_replay_has_the_daemons_events_for_any_config_and_any_batches(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    reference, batch = eventful(rng, 7, pick(2, 2, 4))
    # A queue's chances depend on the batches, so it draws other rows.
    labels = {"sampling": pick(None, "random", "by_score"), "delay": pick("0s", "6h")}
    alert = {"tolerance": pick(1.1, 1.25), "cycle": pick(None, None, "1d")}
    alert["segment_baselines"] = {
        "eu": {f"c{k}": 1 / len(batch.scores[0]) for k in range(len(batch.scores[0]))}
    }
    settings = {"window": pick("auto", "500", "6h"), "interval": pick("10s", "77s", "1h")}
    model = model_for(
        *reference, labels=labels, alert=alert, timezone=pick("UTC", "Asia/Kathmandu"), **settings
    )

    # The daemon gets the rows in batches of any size, and ticks at any time that they allow.
    tracker, latest, events, first = Tracker(model), (), [], 0
    while first < len(batch):
        end = min(first + int(rng.choice([1, 5, 40, 300])), len(batch))
        tracker.add(batch[first:end], batch.times[first:end], "http")
        now, first = batch.times[end] if end < len(batch) else batch.times[-1] + 300, end
        ticked = tracker.tick(now)
        for reports in (*in_turn(latest, tracker.turns()), ticked):
            events, latest = [*events, *changes(latest, reports)], reports
    assert len(told(events)) > 2
    assert sorted(told(replayed(model, batch)[1])) == sorted(told(events))


def figures_in(value):
    """Every leaf of a report. A misfit's size is worded anew only after each lot of buckets."""
    if isinstance(value, dict):
        return [leaf for k, v in value.items() if k != "misfit_reason" for leaf in figures_in(v)]
    return list(value) if isinstance(value, tuple) else [value]


@pytest.mark.parametrize("seed", range(3))
def test_replay_reads_each_tick_as_the_daemon_does(seed):
    rng = np.random.default_rng(seed)
    mix, rows = [[0.9, 0.1], [0.95, 0.05], [0.8, 0.1, 0.05, 0.05]][seed], 12_000
    reference, scores = (draw(rng, mix, count, prior=mix) for count in (3000, rows))
    scores[0][-700:-400] = draw(rng, mix[::-1], 300, prior=mix, temperature=1 + seed)[0]
    batch = batch_of(scores[0], START + np.sort(rng.uniform(0, 6.2 * DAY, rows)))
    past, live = batch[:-900], batch[-900:]
    model = model_for(*reference, window=["auto", "500", "6h"][seed], interval="5m")
    daemon, replaying = (Tracker(model.but(thins_arrivals=False)) for _ in range(2))
    for tracker in (daemon, replaying):
        tracker.add(past, past.times, "file")
        tracker.settle(past.times[-1])

    ticks, expected = (live.times // 300 + 1) * 300, []
    for tick in np.unique(ticks):
        daemon.add(live[ticks == tick], live.times[ticks == tick], "file")
        expected.append(daemon.tick(float(tick), [""])[0])
    lines = replay.play(replaying, [(live, live.times)], every_tick=True)
    found = [progress.reports[0] for progress in lines]
    assert len(found) == len(expected) > 50
    assert {each.unusual for each in found} >= {False, True}
    assert found[-1].change_points > found[0].change_points
    for ours, theirs in zip(found[:-1], expected, strict=False):
        ours, theirs = (figures_in(msgspec.to_builtins(each)) for each in (ours, theirs))
        assert ours == pytest.approx(theirs, abs=1e-4)
