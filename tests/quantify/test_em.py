import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

from monitor import emq
from monitor.cli.demo import model_scores
from monitor.errors import ScoreError
from monitor.quantify import em
from monitor.quantify.em import bounded_step
from monitor.quantify.likelihood import Likelihood
from tests.support import draw


def textbook(scores, prior):
    mix = prior
    for _ in range(200_000):
        posteriors = scores * mix / prior
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        mix, before = posteriors.mean(axis=0), mix
        if np.abs(mix - before).max() < 1e-10:
            break
    return mix


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    classes=st.integers(2, 8),
    separation=st.sampled_from([0.7, 1.5, 4]),
    alpha=st.sampled_from([0.1, 1, 10]),
)
def test_agrees_with_the_textbook_loop_from_any_start(seed, classes, separation, alpha):
    rng = np.random.default_rng(seed)
    prior, mix = rng.dirichlet(np.full(classes, 5)), rng.dirichlet(np.full(classes, alpha))
    scores, _ = draw(rng, mix, 400, prior=prior, separation=separation)
    expected = textbook(scores, prior)
    for start in (None, np.eye(classes)[0], rng.dirichlet(np.full(classes, 0.05)), expected):
        fit = emq(scores, prior, start)
        assert fit.converged
        assert fit.prevalence == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sampled_curvature_gives_the_same_answer(dtype):
    rng, prior = np.random.default_rng(0), np.full(4, 0.25)
    scores, _ = draw(rng, [0.9, 0.0995, 0.0005, 0], 40_000)
    fit = emq(scores.astype(dtype), prior)
    assert fit.prevalence == pytest.approx(textbook(scores, prior), abs=2e-5)
    assert fit.iterations < 30


@pytest.mark.parametrize("order", ["C", "F"])
def test_rounding_in_long_float32_sums_does_not_pass_for_non_convergence(order):
    prior = np.array([0.01, 0.3, 0.69])
    for seed in range(12):
        scores, _ = draw(np.random.default_rng(seed), [0.7, 0.29, 0.01], 30_000, separation=8)
        fit = emq(np.asarray(scores, np.float32, order), prior)
        assert fit.converged
        assert fit.prevalence == pytest.approx(scores.mean(axis=0), abs=2e-4)


def test_a_class_that_was_absent_is_seen_when_it_returns():
    rng, prior = np.random.default_rng(1), np.full(3, 1 / 3)
    quiet = emq(draw(rng, [0.5, 0.5, 0], 5000, separation=5)[0], prior)
    assert quiet.prevalence[2] < 1e-3
    scores, _ = draw(rng, [0.45, 0.45, 0.1], 5000, separation=5)
    for start in (quiet.prevalence, [0.5, 0.5, 0], [0.5, 0.5, 1e-20]):
        assert emq(scores, prior, start).prevalence[2] == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("seed", range(4))
def test_classes_near_zero_cost_a_warm_start_few_passes(seed):
    rng, prior = np.random.default_rng(seed), np.full(20, 0.05)
    mix = rng.dirichlet(np.full(20, 5)) * np.resize([1, 1e-3, 1, 0], 20)
    scores, _ = draw(rng, mix / mix.sum(), 32_000, separation=3)
    scores[-1] = np.eye(20)[3]  # an absent class returns
    fit = emq(scores[2000:], prior, emq(scores[:30_000], prior).prevalence)
    # At the optimum, no class would grow under the textbook step.
    ratios = scores[2000:] / (scores[2000:] @ fit.prevalence)[:, None]
    assert ratios.mean(axis=0).max() < 1.001
    assert fit.prevalence[3] > 0.5 / 30_000
    assert fit.iterations <= 7


def test_a_bad_row_far_into_the_scores_is_named():
    scores = np.full((50_000, 2), 0.5)
    scores[41_234] = 0
    with pytest.raises(ScoreError, match="row 41234: scores sum to 0"):
        emq(scores, [0.5, 0.5])


def test_a_trace_of_an_absent_class_is_not_left_behind():
    scores = np.tile([0.501, 0.499], (100, 1))
    assert emq(scores, [0.5, 0.5], [0.9998, 0.0002]).prevalence[1] < 1e-5


def test_a_warm_start_takes_fewer_passes():
    prior = np.full(10, 0.1)
    scores, _ = draw(np.random.default_rng(2), np.r_[0.55, np.full(9, 0.05)], 21_000)
    earlier = emq(scores[:20_000], prior).prevalence
    assert emq(scores[1000:], prior, earlier).iterations < emq(scores[1000:], prior).iterations


def test_exact_zeros_and_ones_are_counted():
    scores = np.eye(3)[[0] * 7 + [1] * 3]
    for start in (None, [0, 0, 1]):
        fit = emq(scores, [0.1, 0.2, 0.7], start)
        assert fit.prevalence == pytest.approx([0.7, 0.3, 0], abs=1e-5)


def test_the_demo_model_goes_from_half_to_four_fifths():
    scores, labels = model_scores()
    window = np.vstack([scores[labels == 1][:4000], scores[labels == 0][:1000]])
    fit = emq(window, [0.5, 0.5])
    assert fit.path[0][1] == 0.5
    assert fit.prevalence[1] == pytest.approx(0.8, abs=0.04)


def test_stopping_early_is_reported(monkeypatch):
    monkeypatch.setattr(em, "MAX_PASSES", 2)
    scores, _ = draw(np.random.default_rng(3), [0.9, 0.1, 0], 1000, separation=1)
    assert not emq(scores, np.full(3, 1 / 3)).converged


def test_weights_count_as_repeated_rows():
    rng, prior = np.random.default_rng(4), np.array([0.3, 0.7])
    scores, labels = draw(rng, [0.5, 0.5], 500, prior=prior)
    weights = 1 + 4 * labels
    fit = em.maximise(Likelihood(scores, prior, weights.astype(float)), prior)
    assert fit.prevalence == pytest.approx(textbook(scores.repeat(weights, 0), prior), abs=1e-5)


@pytest.mark.parametrize(
    ("scores", "prior", "message"),
    [
        ([[0.5, 0.5], [np.nan, 1]], [0.5, 0.5], "row 1: a score is missing, NaN"),
        ([[2.1, -1.3]], [0.5, 0.5], "logits"),
        ([[90, 10]], [0.5, 0.5], "percentages"),
        ([[0.2, 0.3, 0.5]], [0.5, 0.5], "expected rows of 2 classes"),
        ([], [0.5, 0.5], "expected rows"),
        ([[0.5, "x"]], [0.5, 0.5], "rows of numbers"),
        ([[0.5, 0.5]], [0.5, 0.6], "prior sums to 1.1"),
        ([[0.5, 0.5]], [1, 0], "share of 0"),
    ],
)
def test_bad_input_names_its_cause(scores, prior, message):
    with pytest.raises(ScoreError, match=message):
        emq(scores, prior)


@given(st.integers(0, 10**6))
def test_a_bounded_step_is_non_negative_least_squares(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(30, 6)), rng.normal(size=30)
    step = bounded_step(design.T @ design, design.T @ target, np.zeros(6))
    assert step == pytest.approx(nnls(design, target)[0], abs=1e-6)
