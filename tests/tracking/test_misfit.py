import numpy as np
import pytest

from monitor import Quantifier
from monitor.config.load import build_config
from monitor.export.verdict import trust
from monitor.model import fit_model
from tests.driver import Driver, model_for
from tests.support import ROOT, draw

RARE = [0.995, 0.005]


def fraud(rng, rows, mix=RARE):
    return draw(rng, mix, rows, prior=RARE)


def with_rows(rng, scores, share, low, high):
    """A share of the rows gets a fraud score between `low` and `high`."""
    odd = rng.uniform(low, high, len(scores))
    return np.where(rng.random((len(scores), 1)) < share, np.c_[1 - odd, odd], scores)


@pytest.mark.parametrize("reference_rows", [4000, 50_000])
@pytest.mark.parametrize("value", [0.97, 0.3])
def test_a_few_stuck_rows_fire_and_the_interval_holds_the_rare_class(rng, reference_rows, value):
    reference, scores = fraud(rng, reference_rows), fraud(rng, 10_000)[0]
    stuck = with_rows(rng, scores, 0.03, value, value)
    report = Driver(model_for(*reference, window="10000")).tick(stuck)
    assert f'3% of rows have exactly {value} for "c1"' in report.misfit_reason
    assert report.classes["c1"].lower < 0.005 < report.classes["c1"].upper
    assert report.basis == "scores"
    quantifier = Quantifier.from_reference(*reference)
    assert [quantifier.estimate(each).misfit for each in (scores, stuck)] == [False, True]


def test_an_excess_that_is_large_only_for_the_rare_class_fires_and_is_located(rng):
    driver = Driver(model_for(*fraud(rng, 100_000), window="50000"))
    report = driver.tick(with_rows(rng, fraud(rng, 50_000)[0], 0.02, 0.9, 0.92))
    assert "fit no mix" in report.misfit_reason
    low, high = map(float, report.misfit_reason.split(" from ")[1].split()[:3:2])
    assert 0.85 < low < high < 0.95


@pytest.mark.parametrize("places", [1, 2, 8])
def test_pure_shifts_are_no_misfit_even_where_scores_repeat(rng, places):
    for reference_rows in (600, 20_000):
        scores, labels = fraud(rng, reference_rows)
        driver = Driver(model_for(scores.round(places), labels, window="3000"))
        for share in rng.choice([0, 0.005, 0.05, 0.5, 1], 25):
            assert not driver.tick(fraud(rng, 3000, [1 - share, share])[0].round(places)).misfit


def test_a_lasting_misfit_is_news_only_at_first_and_when_much_worse(rng):
    driver = Driver(model_for(*fraud(rng, 20_000), window="4000"))

    def window(stuck):
        return driver.tick(with_rows(rng, fraud(rng, 4000)[0], stuck, 0.97, 0.97))

    assert not window(0).misfit
    reports = [window(0.03) for _ in range(12)]
    assert [report.misfit for report in reports] == [True] * 5 + [False] * 7
    assert len({report.misfit_since for report in reports[:5]}) == 1
    assert reports[-1].classes["c1"].lower < 0.005
    driver = driver.restarted()
    assert not window(0.04).misfit
    assert (worse := window(0.15)).misfit_since == worse.time
    assert not any(window(0).misfit for _ in range(25))
    assert window(0.03).misfit


def test_a_marginal_misfit_does_not_come_and_go_with_each_tick(rng):
    driver = Driver(model_for(*fraud(rng, 20_000), window="2000"))
    # About as many stuck rows as it takes to fire, for 20 windows.
    ticks = (with_rows(rng, fraud(rng, 100)[0], 0.013, 0.01, 0.01) for _ in range(400))
    turns = np.flatnonzero(np.diff([bool(driver.tick(scores).misfit) for scores in ticks]))
    assert len(turns) >= 2
    assert np.diff(turns).min() >= 10  # half a window


@pytest.mark.parametrize(("rows", "lowest", "pages"), [(2500, 0.002, False), (300, 0.9, True)])
def test_a_misfit_that_is_plain_or_behind_a_page_is_told_at_once(rng, rows, lowest, pages):
    driver = Driver(model_for(*fraud(rng, 100_000), window="10000"))
    assert not driver.tick(fraud(rng, 10_000)[0]).misfit
    report = driver.tick(with_rows(rng, fraud(rng, rows)[0], 1, lowest, 1.05 * lowest))
    assert (report.misfit, report.shift) == (True, pages)


def test_an_early_misfit_clears_long_before_a_large_window_is_full(rng):
    driver = Driver(model_for(*fraud(rng, 20_000), window="500000"))
    assert driver.tick(with_rows(rng, fraud(rng, 200)[0], 0.1, 0.3, 0.3)).misfit
    for _ in range(40):
        report = driver.tick(fraud(rng, 1000)[0])
    assert not report.misfit


def test_what_is_learnt_does_not_depend_on_how_often_it_ticks(rng):
    model = model_for(*fraud(rng, 20_000), window="4000")
    scores = with_rows(rng, fraud(rng, 40_000)[0], 0.1, 0.1, 0.6)
    found = []
    for ticks in (40, 200):
        (driver := Driver(model)).tick(scores[-4000:])
        reports = [driver.tick(part) for part in np.split(scores, ticks)][ticks // 20 - 1 :]
        found.append([(r.misfit, r.classes["c1"].upper) for r in reports[:: ticks // 20]][5:])
    assert {misfit for misfit, _ in found[0]} == {True, False}
    assert np.array(found[0]) == pytest.approx(np.array(found[1]), rel=0.05)


def without_reference(prior):
    settings = {"classes": ["ok", "fraud"], "training_prior": prior, "calibration": "none"}
    return fit_model("m", build_config({"models": {"m": settings}}, ROOT, "t").models["m"], None)


@pytest.mark.parametrize(("stated", "true"), [(0.02, 0.5), (0.5, 0.02), (0.98, 0.02)])
def test_scores_that_contradict_the_stated_prior_get_a_doubt(rng, stated, true):
    scores = draw(rng, [0.98, 0.02], 5000, prior=[1 - true, true], separation=1.2)[0]
    driver = Driver(without_reference({"ok": 1 - stated, "fraud": stated}))
    report = [driver.tick(scores) for _ in range(10)][-1]
    share = report.classes["fraud"]
    assert abs(share.emq - 0.5) > 0.499
    assert share.lower < 0.02 < share.upper
    assert "training_prior" in report.misfit_reason
    assert report.shift is False
    assert trust(report) == "The model's answers allow any mix, so this is only a guess."


@pytest.mark.parametrize("separation", [0.7, 1.5, 3])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_calibrated_scores_get_none(rng, separation, share):
    for prior in ([0.98, 0.02], [0.5, 0.5]):
        scores = draw(rng, [1 - share, share], 5000, prior=prior, separation=separation)[0]
        estimate = Quantifier.from_prior(dict(enumerate(prior))).estimate(scores)
        assert (estimate.misfit, estimate.basis) == (None, "label_shift")
