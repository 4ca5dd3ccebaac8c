"""Quick forms of the benchmark's rows, on generated scores."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency, norm

from monitor.alerts.changes import ChangeDetector
from monitor.alerts.detector import normal_quantile
from monitor.ledger.evidence import Seen
from tests.driver import Driver, model_for
from tests.support import draw
from tests.trials import alerts
from tests.trials.populations import Population, geometric_mean

POPULATIONS = [
    Population.generated([0.7, 0.3], separation=1.5, temperature=0.6),
    Population.generated([0.97, 0.03], 10_000, prior=[0.97, 0.03], separation=1.2),
    Population.generated(np.full(5, 0.2), temperature=2),
]
each_population = pytest.mark.parametrize("population", POPULATIONS, ids=["even", "rare", "five"])


@pytest.mark.slow
@each_population
def test_stable_streams_raise_no_alert(population):
    plan = [(1000, 200, 100), (50_000, 5000, 5)]
    assert alerts.false_alerts(population, 20, plan).tolist() == [2100, 0, 0]


def test_one_row_more_extreme_than_any_in_the_reference_is_no_shift():
    rng, model = np.random.default_rng(0), {"prior": [0.99, 0.01], "separation": 1}
    scores = np.vstack([draw(rng, [1, 0], 260, **model)[0], [0.98, 0.02]])
    window = np.vstack([draw(rng, [1, 0], 32, **model)[0], [0.001, 0.999]])
    driver = Driver(model_for(scores, np.r_[[0] * 260, 1], min_rows=30))
    assert driver.tick(window).shift is False


@pytest.mark.slow
def test_a_generous_budget_is_kept_and_used():
    alert = {"false_alarm_every": "5000s", "tolerance": 1}
    ticks, shifts, misfits = alerts.false_alerts(POPULATIONS[0], 60, [(500, 500, 200)], alert=alert)
    assert 1 <= shifts + misfits <= 0.002 * ticks


def test_the_alert_comes_sooner_than_adwins():
    delays = [alerts.delays(POPULATIONS[0], factor, 15, 3000) for factor in (2, 4, 1 / 3)]
    assert geometric_mean(ours / theirs for ours, theirs, _ in delays) <= 0.8


def test_a_weak_model_with_many_classes_is_not_much_slower_than_adwin():
    ours, theirs, _ = alerts.delays(alerts.weak_population(), 2, 9, 8000, moved=0)
    assert ours <= 1.2 * theirs


@each_population
def test_misfit_tells_a_changed_model_from_a_changed_mix(population):
    assert alerts.misfit_rates(population, 5).tolist() == [1, 1, 1, 0]


def test_for_a_perfect_classifier_the_statistic_is_the_two_sample_g_test():
    seen = Seen(*np.array([500, 0.12, 0.05, 500, 0]))
    expected = chi2_contingency([[1900, 100], [440, 60]], False, "log-likelihood").statistic
    z = seen.z(0.05, doubt=1 / (2000 * 0.05 * 0.95))
    assert z**2 == pytest.approx(expected, rel=1e-3)


def test_the_normal_quantile_is_near_scipys():
    chances = np.geomspace(1e-15, 1e-3, 50)
    assert normal_quantile(chances) == pytest.approx(norm.isf(chances), abs=0.04)


@pytest.mark.parametrize("classes", [2, 10])
def test_one_change_is_one_change_point_however_the_rows_are_batched(classes):
    rng, even = np.random.default_rng(0), np.full(classes, 1 / classes)
    mixes = (even, 0.6 * even + 0.4 * np.eye(classes)[1])
    scores = np.vstack([draw(rng, mix, 20_000)[0] for mix in mixes]).astype(np.float32)
    (row,) = ChangeDetector(classes).update(scores, np.ones(40_000))
    assert 20_000 < row < 21_000
    detector, ones = ChangeDetector(classes), np.ones(25)
    starts = range(0, 40_000, 25)
    assert [at + r for at in starts for r in detector.update(scores[at : at + 25], ones)] == [row]


def test_thinning_one_segment_is_no_change_point():
    rng = np.random.default_rng(0)
    # Half of the traffic scores 0.9 throughout. Later, one of its rows stands for three.
    later = rng.random(20_000) < 0.25
    high = np.r_[rng.random(20_000) < 0.5, later]
    scores = np.where(high[:, None], [0.9, 0.1], [0.1, 0.9])
    assert ChangeDetector(2).update(scores, np.r_[np.ones(20_000), 1 + 2 * later]) == []
