import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss

from monitor import Quantifier, emq
from monitor.errors import ScoreError
from monitor.quantify.estimator import under_label_shift
from tests.support import draw

EVEN = np.full(3, 1 / 3)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def bent(scores):
    """Miscalibrated in a way that no temperature repairs."""
    scores = np.where(scores < 0.1, 0, scores) ** 3 + 0.02 * scores * [1, 2, 4]
    return scores / scores.sum(axis=1, keepdims=True)


def test_bcts_recovers_a_planted_temperature_and_bias(rng):
    exact, labels = draw(rng, EVEN, 20_000, separation=1.5)
    distorted = exact**2.5 * [1, 3, 0.5]
    distorted /= distorted.sum(axis=1, keepdims=True)
    quantifier = Quantifier.from_reference(distorted, labels, calibration="bcts")
    assert quantifier.calibration.slopes == pytest.approx([0.4], abs=0.02)
    assert np.abs(quantifier.adjust(distorted, EVEN) - exact).mean() < 0.006


def test_auto_bends_the_curve_only_where_that_helps(rng):
    exact, labels = draw(rng, EVEN, 10_000, separation=1.5)
    assert Quantifier.from_reference(bent(exact), labels).calibration.kind == "spline"
    assert Quantifier.from_reference(exact, labels).calibration.kind != "spline"


def test_the_left_out_loss_is_that_of_fresh_rows(rng):
    mix, said, found = np.full(10, 0.1), [], []
    fresh, fresh_labels = draw(rng, mix, 20_000, separation=1.5, temperature=0.5)
    for _ in range(150):
        reference = draw(rng, mix, 150, separation=1.5, temperature=0.5)
        calibration = Quantifier.from_reference(
            *reference, range(10), calibration="bcts"
        ).calibration
        said.append(calibration.loss_after)
        found.append(-np.log(calibration.apply(fresh)[np.arange(20_000), fresh_labels]).mean())
    # Ten free parameters on 150 rows make the training loss about 0.07 too low.
    assert np.mean(said) == pytest.approx(np.mean(found), abs=0.03)


def test_error_is_far_below_that_of_plain_emq_and_of_emq_with_bcts(rng):
    errors = []
    for _ in range(12):
        reference, labels = draw(rng, EVEN, 20_000, separation=1.2)
        ours = Quantifier.from_reference(bent(reference), labels)
        bcts = Quantifier.from_reference(bent(reference), labels, calibration="bcts")
        scores, labels = draw(rng, rng.dirichlet(np.ones(3)), 50_000, separation=1.2)
        scores = bent(scores)
        estimates = [ours.estimate(scores).prevalence, emq(scores, EVEN).prevalence]
        estimates.append(bcts.estimate(scores).emq)
        errors.append(np.abs(estimates - np.bincount(labels) / 50_000).mean(axis=1))
    ours, plain, with_bcts = np.mean(errors, axis=0)
    assert ours < plain / 3
    assert ours < 0.8 * with_bcts


def test_the_correction_mends_scores_that_are_left_uncalibrated(rng):
    model = {"separation": 1.5, "temperature": 2.5}
    quantifier = Quantifier.from_reference(*draw(rng, EVEN, 20_000, **model), calibration="none")
    estimate = quantifier.estimate(draw(rng, [0.45, 0.3, 0.25], 50_000, **model)[0])
    assert abs(estimate.emq[0] - 0.45) > 0.1
    assert estimate.prevalence == pytest.approx([0.45, 0.3, 0.25], abs=0.015)


def test_balanced_class_weights_do_not_inflate_a_rare_class(rng):
    reference = draw(rng, [0.98, 0.02], 10_000, prior=[0.5, 0.5], separation=1.5)
    quantifier = Quantifier.from_reference(*reference, training_prior=[0.98, 0.02])
    scores, _ = draw(rng, [0.95, 0.05], 20_000, prior=[0.5, 0.5], separation=1.5)
    assert quantifier.estimate(scores).prevalence[1] == pytest.approx(0.05, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference_rows", "rows", "mix"),
    [
        (200, 5000, [0.7, 0.2, 0.1]),
        (200, 2000, [0.5, 0.5, 0]),
        (3000, 150, [0.6, 0.3, 0.1]),
        (2000, 2000, [0.02, 0.49, 0.49]),
    ],
)
def test_the_interval_covers_the_true_mix(rng, reference_rows, rows, mix):
    model, held = {"separation": 1.5, "temperature": 0.7}, []
    for _ in range(200):
        quantifier = Quantifier.from_reference(*draw(rng, EVEN, reference_rows, **model))
        estimate = quantifier.estimate(draw(rng, mix, rows, **model)[0])
        held.append((estimate.lower <= mix) & (mix <= estimate.upper))
    assert np.mean(held, axis=0).min() >= 0.9
    # Knowing that a share cannot be negative makes the interval safer than it need be.
    assert 0.93 <= np.mean(held) <= (0.985 if min(mix) else 1)


def test_a_perfect_classifier_gets_wilsons_interval():
    estimate = Quantifier.from_prior({"a": 0.5, "b": 0.5}).estimate(np.eye(2)[[0] * 90 + [1] * 10])
    assert (estimate.lower[1], estimate.upper[1]) == pytest.approx((0.0552, 0.1744), abs=1e-3)


def test_a_small_flawless_reference_does_not_prove_a_flawless_model():
    labels = np.repeat([0, 1], 30)
    quantifier = Quantifier.from_reference(np.eye(2)[labels], labels, calibration="none")
    estimate = quantifier.estimate(np.eye(2)[np.repeat([0, 1], [96_000, 4000])])
    # At 4% false positives, 30 negatives in a row are all right three times in ten.
    assert estimate.lower[1] == 0


def test_a_negative_share_is_taken_from_the_class_that_it_is_confused_with():
    def scores(*counts):
        return np.array([[0.8, 0.2, 0], [0.2, 0.8, 0], [0, 0, 1]]).repeat(counts, axis=0)

    labels = np.repeat([0, 1, 0, 1, 2], [4000, 1000, 1000, 4000, 5000])
    quantifier = Quantifier.from_reference(scores(5000, 5000, 5000), labels)
    # Solved freely this is 2/3, -1/6 and 1/2. Clipping would shrink the third class too.
    estimate = under_label_shift(
        *quantifier.anchored(quantifier.scored(scores(500, 0, 500)))[1:]
    ).shares
    assert estimate.prevalence[0] == pytest.approx([0.5, 0, 0.5], abs=0.01)


def test_the_score_prior_is_the_references_whatever_the_training_prior(rng):
    reference = draw(rng, [0.5, 0.5], 10_000, prior=[0.9, 0.1], separation=1.2)
    quantifier = Quantifier.from_reference(
        *reference, training_prior=[0.9, 0.1], calibration="bcts"
    )
    scores, _ = draw(rng, [0.7, 0.3], 10_000, prior=[0.9, 0.1], separation=1.2)
    assert quantifier.estimate(scores).emq[1] == pytest.approx(0.3, abs=0.02)


def test_without_a_reference_it_is_plain_emq(rng):
    scores, _ = draw(rng, [0.7, 0.3], 3000, prior=[0.98, 0.02])
    estimate = Quantifier.from_prior({"ok": 0.98, "fraud": 0.02}).estimate(scores)
    assert estimate.prevalence == pytest.approx(emq(scores, [0.98, 0.02]).prevalence, abs=1e-5)


def test_scores_that_say_nothing_get_an_interval_that_says_so(rng):
    def noise(rows):
        return rng.dirichlet([5, 5], rows)

    widths = []
    for _ in range(20):
        quantifier = Quantifier.from_reference(noise(1000), rng.integers(2, size=1000))
        estimate = quantifier.estimate(noise(5000))
        widths.append(estimate.upper[0] - estimate.lower[0])
    assert np.mean(widths) > 0.9


@pytest.mark.parametrize("rows_of_class", [0, 1, 3])
@pytest.mark.parametrize("prior", [None, [0.4, 0.4, 0.2]])
def test_a_class_that_the_reference_hardly_holds_gets_a_wide_interval(rng, rows_of_class, prior):
    scores, labels = draw(rng, [0.4, 0.4, 0.2], 2000, prior=[0.4, 0.4, 0.2], separation=1.8)
    kept = (labels != 2) | ((labels == 2).cumsum() <= rows_of_class)
    quantifier = Quantifier.from_reference(scores[kept], labels[kept], "abc", training_prior=prior)
    window, _ = draw(rng, [0.35, 0.35, 0.3], 5000, prior=[0.4, 0.4, 0.2], separation=1.8)
    estimate = quantifier.estimate(window)
    assert estimate.lower[2] < 0.3 < estimate.upper[2]
    assert estimate.upper[2] - estimate.lower[2] > 0.15


def test_the_intervals_of_two_classes_mirror_each_other(rng):
    quantifier = Quantifier.from_reference(*draw(rng, [0.98, 0.02], 200, prior=[0.98, 0.02]))
    estimate = quantifier.estimate(draw(rng, [0.9, 0.1], 5000, prior=[0.98, 0.02])[0])
    assert estimate.lower == pytest.approx(1 - estimate.upper[::-1], abs=1e-3)


def test_one_class_alone_is_estimated_near_one(rng):
    quantifier = Quantifier.from_reference(*draw(rng, EVEN, 3000))
    assert quantifier.estimate(draw(rng, [0, 1, 0], 2000)[0]).prevalence[1] > 0.98


def test_rounded_scores_give_the_same_estimate(rng):
    model = {"separation": 1.3, "temperature": 0.15}
    quantifier = Quantifier.from_reference(*draw(rng, EVEN, 20_000, **model))
    scores, _ = draw(rng, [0.8, 0.15, 0.05], 20_000, **model)
    exact = quantifier.estimate(scores).prevalence
    assert quantifier.estimate(scores.round(2)).prevalence == pytest.approx(exact, abs=0.01)


def test_a_large_reference_is_sampled_without_bias(rng):
    quantifier = Quantifier.from_reference(*draw(rng, [0.99, 0.01], 700_000, separation=1.5))
    assert quantifier.training_prior[1] == pytest.approx(0.01, abs=5e-4)
    estimate = quantifier.estimate(draw(rng, [0.9, 0.1], 3000, separation=1.5)[0])
    assert estimate.prevalence[1] == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("classes", [["10", "2", "1"], [10, 2, 1], ["yes", "no", "null"]])
def test_arrays_follow_the_given_classes(rng, classes):
    scores, labels = draw(rng, EVEN, 3000)
    window, _ = draw(rng, [0.7, 0.2, 0.1], 3000)
    quantifier = Quantifier.from_reference(scores, np.take(classes, labels), classes=classes)
    assert quantifier.classes == classes
    assert quantifier.estimate(window).prevalence == pytest.approx([0.7, 0.2, 0.1], abs=0.03)


def test_a_single_score_is_the_second_class(rng):
    scores, labels = draw(rng, [0.5, 0.5], 3000)
    quantifier = Quantifier.from_reference(scores[:, 1], labels, classes=["ok", "fraud"])
    window, _ = draw(rng, [0.9, 0.1], 3000)
    assert quantifier.estimate(window[:, 1]).prevalence[1] == pytest.approx(0.1, abs=0.02)


def test_from_estimator_does_not_trust_training_scores():
    features, labels = make_classification(8000, n_informative=6, flip_y=0, random_state=0)
    names, forest = np.array(["ok", "spam"])[labels], RandomForestClassifier(20, random_state=0)
    quantifier = Quantifier.from_estimator(forest, features[:2000], names[:2000])
    scores, later = (
        forest.fit(features[:2000], names[:2000]).predict_proba(features[2000:]),
        labels[2000:],
    )
    window = np.vstack([scores[later == 1][:2400], scores[later == 0][:600]])
    assert quantifier.classes == ["ok", "spam"]
    assert quantifier.estimate(window).prevalence[1] == pytest.approx(0.8, abs=0.03)


def test_a_mix_may_be_given_by_class_as_in_a_report():
    quantifier, mix = Quantifier.from_prior({1: 0.5, 0: 0.5}), {"0": 0.8, "1": 0.2}
    for stated in (mix, pd.Series(mix), {name: {"prevalence": mix[name]} for name in mix}):
        assert quantifier.adjust([[0.8, 0.2]], stated)[0] == pytest.approx([0.5, 0.5])
    with pytest.raises(ScoreError, match="the classes are"):
        quantifier.adjust([[0.8, 0.2]], {"ok": 0.8, "1": 0.2})


def test_adjusted_posteriors_are_those_of_the_new_mix(rng):
    quantifier = Quantifier.from_prior({"a": 0.5, "b": 0.5})
    assert quantifier.adjust([[0.8, 0.2]], [0.2, 0.8]) == pytest.approx(np.array([[0.5, 0.5]]))
    scores, labels = draw(rng, [0.1, 0.9], 5000, separation=1)
    adjusted = quantifier.adjust(scores, quantifier.estimate(scores).emq)
    assert log_loss(labels, adjusted) < 0.6 * log_loss(labels, scores)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a", "c"], {"classes": ["a", "b"]}, "the label 'c' is none of the classes"),
        (["a", "a"], {}, "two or more"),
        (["a", "b", "a"], {}, "2 rows of scores"),
        (["a", "b"], {"training_prior": {"a": 0.5, "x": 0.5}}, "the prior names"),
    ],
)
def test_a_bad_reference_names_its_cause(labels, options, message):
    with pytest.raises(ScoreError, match=message):
        Quantifier.from_reference([[0.9, 0.1], [0.2, 0.8]], labels, **options)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    classes=st.integers(2, 6),
    sizes=st.tuples(st.sampled_from([1, 2, 5, 40, 300]), st.sampled_from([1, 3, 200])),
    separation=st.sampled_from([0, 0.3, 2, 12]),
    places=st.sampled_from([2, 20]),
    method=st.sampled_from(["auto", "bcts", "none"]),
)
def test_any_valid_input_gives_a_mix_inside_its_interval(
    seed, classes, sizes, separation, places, method
):
    rng = np.random.default_rng(seed)
    reference, (window, _) = (
        draw(rng, rng.dirichlet(np.full(classes, 0.5)), rows, separation=separation)
        for rows in sizes
    )
    quantifier = Quantifier.from_reference(*reference, range(classes), calibration=method)
    estimate = quantifier.estimate(window.round(places))
    assert estimate.prevalence.sum() == pytest.approx(1)
    steps = np.diff(
        [np.zeros(classes), estimate.lower, estimate.prevalence, estimate.upper], axis=0
    )
    assert (steps >= 0).all()
    assert (estimate.upper <= 1).all()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, monitor; print([name in sys.modules for name in ('numpy', 'scipy')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[False, False]\n"


def test_a_scarce_class_leaves_the_other_classes_intervals_useful(rng):
    mix = np.r_[0.6, 0.2, np.full(20, 0.01)]
    scores, labels = draw(rng, mix, 2000, prior=mix)
    kept = labels < 18
    quantifier = Quantifier.from_reference(scores[kept], labels[kept], range(22))
    estimate = quantifier.estimate(draw(rng, mix, 5000, prior=mix)[0])
    assert 0.53 < estimate.lower[0] < 0.6 < estimate.upper[0] < 0.65


def test_a_data_frames_columns_are_matched_by_name(rng):
    def frame(scores):
        return pd.DataFrame(scores, columns=["ok", "fraud"])

    scores, labels = draw(rng, [0.5, 0.5], 3000)
    quantifier = Quantifier.from_reference(
        frame(scores), pd.Series(np.take(["ok", "fraud"], labels))
    )
    estimate = quantifier.estimate(frame(draw(rng, [0.7, 0.3], 3000)[0])[["fraud", "ok"]])
    assert quantifier.classes == ["ok", "fraud"]
    assert estimate.prevalence == pytest.approx([0.7, 0.3], abs=0.03)


def test_a_flat_score_of_the_first_class_is_refused():
    scores, labels = draw(np.random.default_rng(0), [0.9, 0.1], 500)
    names = np.array(["ok", "fraud"])[labels]
    with pytest.raises(ValueError, match=r"backwards.*`classes`"):
        Quantifier.from_reference(scores[:, 1], names)
    assert Quantifier.from_reference(scores[:, 1], names, ["ok", "fraud"]).training_prior[1] < 0.2
