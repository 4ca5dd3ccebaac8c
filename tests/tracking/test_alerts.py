import numpy as np
import pytest

from monitor.config.load import build_config
from monitor.export.verdict import advice
from monitor.loading import load_model
from tests.driver import START, Driver, batch_of, model_for
from tests.support import ROOT, draw, write_table

GIVEN = {"baseline": {"c0": 0.8, "c1": 0.2}}


def test_a_large_shift_fires_long_before_the_window_turns_over(model, rows):
    driver = model(window="50000")
    assert not driver.tick(rows(0.2, 50_000)).shift
    report = driver.tick(rows(0.6, 400))
    assert (report.shift, report.shift_since, report.change_points) == (True, report.time, 1)
    assert report.classes["c1"].prevalence == pytest.approx(0.2, abs=0.01)
    assert report.classes["c1"].recent == pytest.approx(0.6, abs=0.1)
    assert driver.tick(rows(0.6, 400)).shift_since == report.time


def test_the_alert_clears_when_the_mix_returns(model, rows):
    driver = model(window="2000")
    assert driver.tick(rows(0.5, 2000)).shift
    report = driver.tick(rows(0.2, 2000))
    assert (report.shift, report.shift_since, report.classes["c1"].recent) == (False, None, None)


def exact(share, count):
    """Rows of a perfect classifier, evenly mixed, so that no chance is involved."""
    return np.eye(2)[np.diff(np.floor(share * np.arange(count + 1))).astype(int)]


def perfect_model(**settings):
    return Driver(model_for(exact(0.2, 50_000), exact(0.2, 50_000).argmax(axis=1), **settings))


@pytest.mark.parametrize(("rows", "between"), [(400, 0.28), (100_000, 0.234)])
def test_between_the_thresholds_an_alert_stays_as_it_is(rows, between):
    """With 400 rows significance decides; with 100,000, the tolerance."""
    driver = perfect_model(window=str(rows))
    verdicts = [driver.tick(exact(share, rows)).shift for share in (between, 0.5, between, 0.2)]
    assert verdicts == [False, True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "fires"), [(1.25, False), (1.02, True)])
def test_a_trivial_departure_in_millions_of_rows(rng, tolerance, fires):
    driver = perfect_model(window="1h", alert={**GIVEN, "tolerance": tolerance})
    reports = [driver.tick(np.eye(2)[(rng.random(40_000) < 0.217) * 1]) for _ in range(50)]
    assert any(report.shift for report in reports) == fires


def test_a_share_just_past_the_tolerance_needs_more_than_luck():
    alert = {**GIVEN, "tolerance": 2}
    assert not perfect_model(alert=alert).tick(exact(0.34, 1000)).shift
    assert perfect_model(alert=alert).tick(exact(0.34, 100_000)).shift


def test_a_rarer_false_alarm_needs_more_evidence():
    fired = [
        perfect_model(alert={"false_alarm_every": every}).tick(exact(0.3, 400)).shift
        for every in ("1d", "300d")
    ]
    assert fired == [True, False]


def test_a_baseline_counted_from_few_labels_is_not_taken_as_exact():
    reference = exact(0.2, 200), exact(0.2, 200).argmax(axis=1)
    assert not Driver(model_for(*reference)).tick(exact(0.3, 100_000)).shift
    assert Driver(model_for(*reference)).tick(exact(0.45, 100_000)).shift


def test_a_given_baseline_still_allows_for_mistakes_that_the_reference_missed():
    reference = exact(0.2, 100), exact(0.2, 100).argmax(axis=1)
    assert not Driver(model_for(*reference, alert=GIVEN)).tick(exact(0.28, 100_000)).shift
    assert Driver(model_for(*reference, alert=GIVEN)).tick(exact(0.5, 100_000)).shift


def test_segments_share_the_false_alarm_budget():
    def fires(others):
        driver = perfect_model(window="400", alert={"segment_baselines": {"eu": GIVEN["baseline"]}})
        driver.add(exact(0.2, others), segments=list(map(str, range(others))))
        driver.tick(exact(0.32, 400), segments=["eu"] * 400)
        return driver.reports[-1].shift

    assert [fires(0), fires(400)] == [True, False]


def test_between_its_thresholds_misfit_stays_as_it_is(rng):
    scores, labels = draw(rng, [0.5, 0.5], 100_000)
    driver = Driver(model_for(scores, labels, window="100000"))
    near = np.c_[(low := rng.uniform(0.39, 0.41, 100_000)), 1 - low]

    def misfit(stuck):
        return driver.tick(np.where(rng.random((100_000, 1)) < stuck, near, scores)).misfit

    assert [misfit(stuck) for stuck in (0.047, 0.15, 0.047, 0.02)] == [False, True, True, False]


def test_a_baseline_replaces_the_training_prior(model, rows):
    driver = model(window="3000", alert={"baseline": {"c1": 0.5, "c0": 0.5}})
    report = driver.tick(rows(0.5, 3000))
    assert (report.shift, report.classes["c1"].training_prior) == (False, 0.2)
    assert report.divergence == pytest.approx(0.3, abs=0.03)
    assert driver.tick(rows(0.2, 3000)).shift


def test_without_data_an_alert_keeps_its_value(model, rows):
    driver = model(window="1m")
    driver.tick(rows(0.6, 2000))
    driver.tick(rows(0.6, 200), 30)
    reports = [driver.tick(seconds=seconds) for seconds in (40, 60, 3600)]
    assert [(each.state, each.shift) for each in reports] == [
        ("ok", True),
        ("too_few_rows", True),
        ("stale", True),
    ]


@pytest.mark.parametrize(("cycle", "swing_fires"), [("1d", False), (None, True)])
def test_a_daily_swing_is_no_shift_but_a_lasting_one_is(model, rows, cycle, swing_fires):
    driver = model(alert={"cycle": cycle})
    swing = 0.2 + 0.15 * np.sin(np.arange(48) * np.pi / 24)
    days = [driver.tick(rows(share, 300), 1800) for share in np.tile(swing, 4)]
    assert any(report.shift for report in days) == swing_fires
    assert cycle is None or days[-1].rows == 48 * 300
    assert [driver.tick(rows(share + 0.15, 300), 1800) for share in swing][-1].shift or not cycle


def test_misfit_fires_and_clears_and_never_hides_a_shift(model, rows):
    driver = model(window="5000")
    report = driver.tick(rows(0.6, 5000, temperature=3))
    assert (report.misfit, report.shift) == (True, True)
    assert "fit no mix of the reference's classes" in report.misfit_reason
    assert driver.tick(rows(0.6, 5000)).misfit is False


def test_rounding_in_production_is_no_misfit(model, rows):
    report = model().tick(rows(0.4, 10_000).round(2))
    assert (report.state, report.misfit) == ("ok", False)
    assert report.classes["c1"].prevalence == pytest.approx(0.4, abs=0.02)


def test_a_misfit_too_small_to_matter_is_left_alone(rng):
    driver = Driver(model_for(*draw(rng, [0.5, 0.5], 100_000)))
    assert not driver.tick(draw(rng, [0.5, 0.5], 200_000, temperature=1.02)[0]).misfit
    assert driver.tick(draw(rng, [0.5, 0.5], 500_000, temperature=1.5)[0]).misfit


def test_a_model_without_a_reference_alerts_too(rng, tmp_path):
    prior = {"no": 0.8, "yes": 0.2}
    settings = {"classes": list(prior), "training_prior": prior, "calibration": "none"}
    config = build_config({"models": {"m": {**settings, "window": "3000"}}}, tmp_path, "test")
    driver = Driver(load_model("m", config.models["m"]).model)
    for mix, shift in (
        ([0.8, 0.2], False),
        ([0.6, 0.4], True),
        ([1, 0], True),
        ([0.8, 0.2], False),
    ):
        report = driver.tick(draw(rng, mix, 3000, prior=[0.8, 0.2])[0])
        assert (report.shift, report.misfit) == (shift, None)
        assert report.classes["yes"].prevalence == pytest.approx(mix[1], abs=0.03)


def test_a_segment_is_judged_by_its_own_reference_rows(rng, tmp_path):
    """The model knows the region, so it scores every class higher in the riskier one."""

    def region(name, share, count):
        usual = {"eu": 0.1, "us": 0.6, "new": 0.5}[name]
        return draw(rng, [1 - share, share], count, prior=[1 - usual, usual], separation=1)

    parts = zip(region("eu", 0.1, 4000), region("us", 0.6, 4000), strict=True)
    segments = ["eu"] * 4000 + ["us"] * 4000
    write_table(tmp_path / "r.csv", ["a", "b"], *map(np.concatenate, parts), segment=segments)
    config = build_config({"models": {"m": {"reference": "r.csv"}}}, tmp_path, "test")
    driver = Driver(load_model("m", config.models["m"]).model)
    for name, share in (("eu", 0.3), ("us", 0.6), ("new", 0.5)):
        driver.tick(region(name, share, 10_000)[0], segments=[name] * 10_000)
    _, eu, new, us = driver.reports
    assert (eu.shift, us.shift, new.shift, us.misfit) == (True, False, None, False)
    assert [each.classes["b"].prevalence for each in (eu, us)] == pytest.approx(
        [0.3, 0.6], abs=0.05
    )


@pytest.mark.parametrize("segment_rows", [60, 270, 2000])
def test_a_segment_without_a_class_borrows_it_from_the_whole(rng, tmp_path, segment_rows):
    model = {"prior": [0.98, 0.02], "separation": 2}
    parts = draw(rng, [1, 0], segment_rows, **model), draw(rng, [0.97, 0.03], 4000, **model)
    segments = ["eu"] * segment_rows + [""] * 4000
    reference = map(np.concatenate, zip(*parts, strict=True))
    write_table(tmp_path / "r.csv", ["a", "b"], *reference, segment=segments)
    config = build_config({"models": {"m": {"reference": "r.csv"}}}, tmp_path, "test")
    driver = Driver(load_model("m", config.models["m"]).model)
    driver.tick(draw(rng, [0.995, 0.005], 5000, **model)[0], segments=["eu"] * 5000)
    eu = driver.reports[1].classes["b"]
    assert eu.prevalence == pytest.approx(0.005, abs=0.01)
    assert (eu.upper < 0.2, eu.shift) == (True, False)


def test_a_backlog_is_no_change_point(model, rows):
    driver = model(window="1000")
    driver.tick(rows(0.2, 3000))
    driver.add(rows(0.8, 3000), times=driver.now - 20 * 86400)
    assert driver.tick().change_points == 0


def test_the_wait_for_a_first_cycle_is_no_all_clear(model, rows):
    driver = model(alert={"cycle": "1d"})
    first, *_, last = [driver.tick(rows(0.6, 500), 3600) for _ in range(25)]
    assert advice(first).startswith("The shift alert is waiting for a whole cycle of 1d")
    assert (first.shift, last.shift, last.reason) == (False, True, None)


def test_each_class_and_direction_has_its_own_start(rng):
    even = np.full(4, 0.25)
    driver = Driver(model_for(*draw(rng, even, 20_000), window="3000"))
    mixes = ([0.4, 0.1, 0.25, 0.25], [0.4, 0.25, 0.1, 0.25], [0.1, 0.25, 0.4, 0.25])
    first, second, third = (driver.tick(draw(rng, mix, 3000)[0]) for mix in mixes)
    starts = [[share.shift_since for share in each.classes.values()] for each in (second, third)]
    assert starts == [[first.time, None, second.time, None], [third.time, None, third.time, None]]
    assert third.shift_since == first.time


def test_a_spike_that_has_ended_is_told_as_over_with_its_own_share(model, rows):
    driver = model(window="10000")
    driver.tick(rows(0.2, 6000))
    spike = driver.tick(rows(0.7, 1500))
    assert spike.classes["c1"].recent_end is None
    assert driver.tick(rows(0.2, 1500)).classes["c1"].recent is None
    share = driver.tracker.turns()[-1].classes["c1"]
    assert share.shift is False
    assert share.recent_start <= spike.time
    assert abs((spike.time - share.recent_end).total_seconds()) < 10
    assert share.recent == pytest.approx(0.7, abs=0.06)


def test_a_class_is_not_named_for_being_like_the_one_that_moved(rng):
    def scores(mix, count):
        labels = rng.choice(3, count, p=mix)
        logits = rng.normal(centres[labels], 1)[:, None] * centres - centres**2 / 2
        return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), labels

    centres = np.array([-3.0, 1, 2.5])
    driver = Driver(model_for(*scores(np.full(3, 1 / 3), 60_000)))
    report = driver.tick(scores([0.07, 0.33, 0.6], 30_000)[0])
    assert [share.shift for share in report.classes.values()] == [True, False, True]


@pytest.mark.parametrize(("entities", "fires"), [(["a"] * 100, False), (range(100), True)])
def test_one_entitys_rows_are_no_shift(model, rows, entities, fires):
    driver = model()
    driver.tick(rows(0.2, 2000))
    assert driver.tick(rows(1, 100), entities=list(map(str, entities))).shift == fires


@pytest.mark.slow
@pytest.mark.parametrize("first_missing", [6, 30, 50])
@pytest.mark.parametrize("lasting", [0, 0.15])
def test_an_outage_does_not_skew_a_cycle(model, rows, first_missing, lasting):
    driver, hours = model(alert={"cycle": "1d"}), np.arange(96)
    shares = 0.2 + 0.19 * np.sign(np.sin((hours - first_missing + 2.5) * np.pi / 12))
    shares += lasting * (hours >= first_missing)
    out = (hours >= first_missing) & (hours < first_missing + 8)
    reports = [
        driver.tick(None if o else rows(s, 500), 3600) for s, o in zip(shares, out, strict=True)
    ]
    assert reports[first_missing + 34].shift if lasting else not any(r.shift for r in reports)


def test_a_rollout_does_not_clear_a_shift_that_few_rows_cannot_show(model, rows, rng):
    driver = model(window="5000")
    since = driver.tick(rows(0.32, 5000)).shift_since
    driver.reload(model_for(*draw(rng, [0.8, 0.2], 5000), window="5000"))
    assert {driver.tick(rows(0.32, 150)).shift_since for _ in range(20)} == {since} != {None}
    driver.reload(model_for(*draw(rng, [0.68, 0.32], 5000), window="5000"))
    assert not driver.tick(rows(0.32, 150)).shift


def test_a_shift_that_labels_confirm_fires_however_the_scores_drifted(rng):
    even, risen = np.full(12, 1 / 12), np.append(np.full(11, 0.05), 0.45)
    settings = {"calibration": "bcts", "window": "2000", "labels": {"sampling": "random"}}
    tracker = Driver(model_for(*draw(rng, even, 3000), **settings)).tracker
    tracker.add(batch_of(draw(rng, even, 2000)[0], START - 5), START, "http")
    tracker.tick(START)
    scores, labels = draw(rng, risen, 2000, temperature=3)
    tracker.add(batch_of(scores, START + 5, truths=[f"c{k}" for k in labels]), START + 5, "http")
    share = tracker.tick(START + 10)[0].classes["c11"]
    assert share.shift
    assert share.recent == pytest.approx(0.45, abs=0.06)


def test_a_model_without_a_reference_alerts_while_labels_teach_it(rng):
    plain = {"classes": ["c0", "c1"], "training_prior": {"c0": 0.8, "c1": 0.2}}
    plain |= {"calibration": "none", "labels": {"sampling": "random"}}
    config = build_config({"models": {"m": plain}}, ROOT, "test").models["m"]
    scores, labels = draw(rng, [0.5, 0.5], 2000, prior=[0.8, 0.2])
    labels |= rng.random(2000) < 0.2  # unseen by the model
    report = Driver(load_model("m", config).model).tick(scores, truths=[f"c{k}" for k in labels])
    assert (report.basis, report.shift) == ("labels", True)
    assert report.classes["c1"].recent == pytest.approx(0.6, abs=0.04)
