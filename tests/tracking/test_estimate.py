"""The live estimate under drift, and what labels teach it."""

import numpy as np
import pytest

from monitor import Quantifier
from monitor.quantify.interval import Shares
from tests.driver import Driver, column, model_for
from tests.support import draw
from tests.tracking.test_audit import label
from tests.trials.populations import (
    MORE_STREAMS,
    NEWER_STREAMS,
    Population,
    geometric_mean,
    real_streams,
)
from tests.trials.streams import Trial

RANDOM = {"sampling": "random"}


def moved(rng, rows, centre=0.0, spread=1.0, offset=0.0):
    """A weak model whose inputs move. It stays calibrated but for an `offset` in log-odds."""
    logits = rng.normal(centre - 1, spread, rows)
    said, true = (1 / (1 + np.exp(-each)) for each in (logits, logits + offset))
    return np.c_[1 - said, said], (rng.random(rows) < true).astype(int)


def drifting(rng, windows=16, **more):
    return [
        moved(rng, 1000, rng.normal(0, 0.4), rng.uniform(0.5, 1.5), **more) for _ in range(windows)
    ]


def cells(labels, chosen):
    return np.where(chosen, np.char.add("c", labels.astype(str)), "").tolist()


def test_when_the_inputs_move_it_leans_on_the_mean_score_and_says_so(rng):
    trial = Trial(moved(rng, 5000), drifting(rng))
    ours, on_trust = trial.misses(trial.tracked()), trial.misses(trial.label_shift)
    assert ours.error < 0.4 * on_trust.error
    assert on_trust.coverage < 0.5 < 0.9 < ours.coverage
    *_, report = trial.reports()
    scores, labels = trial.windows[-1]
    assert report.basis == "scores"
    assert column(report, "emq") == pytest.approx(trial.quantifier.estimate(scores).emq, abs=1e-4)
    assert report.expected_accuracy == pytest.approx(np.mean(scores.argmax(1) == labels), abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "reference_rows"), [(1000, 3000), (20_000, 1000)])
def test_under_label_shift_next_to_nothing_changes(rng, rows, reference_rows):
    source = Population.generated([0.7, 0.2, 0.1], 50_000, separation=1.5)
    ratios = []
    for _ in range(5):
        trial = Trial.pure(source, rng, rows, reference_rows)
        ours, on_trust = trial.misses(trial.tracked()), trial.misses(trial.label_shift)
        ratios.append([ours.error / on_trust.error, ours.width / on_trust.width])
    assert np.mean(ratios, axis=0) == pytest.approx(1, abs=0.04)


def test_a_lone_window_is_the_same_in_python_and_in_the_tracker(rng):
    reference, (scores, _) = moved(rng, 5000), moved(rng, 3000, 0.5, 0.5)
    estimate = Quantifier.from_reference(*reference).estimate(scores)
    report = Driver(model_for(*reference)).tick(scores)
    assert (estimate.basis, estimate.misfit) == (report.basis, report.misfit) == ("scores", True)
    for field in Shares._fields:
        assert column(report, field) == pytest.approx(getattr(estimate, field), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [False, True])
def test_ticks_per_window_hardly_matter(rng, labelled):
    trial = Trial(moved(rng, 5000), drifting(rng, 10))
    how = {"chosen": trial.chosen(0)} if labelled else {}
    once, often = (trial.tracked(ticks=ticks, **how)[4:] for ticks in (1, 25))
    assert np.abs(once - often)[:, 0].mean() < 0.01
    assert np.ptp(once, axis=1).mean() == pytest.approx(np.ptp(often, axis=1).mean(), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("late", [0, 3, 40])
def test_labels_find_a_change_that_no_score_shows(rng, late):
    trial = Trial(moved(rng, 5000), [moved(rng, 1000, offset=1.2) for _ in range(late + 14)])
    trial.judged = (slice(-5, None), 1)
    taught, untaught = (
        trial.misses(trial.tracked(**how))
        for how in ({"chosen": trial.chosen(1), "late": late}, {})
    )
    assert untaught.error > 20
    assert taught.error < (16 if late == 40 else 7)
    assert taught.coverage > 0.7


def test_a_review_queue_teaches_by_the_rows_that_its_labels_stand_for(rng):
    driver = Driver(model_for(*moved(rng, 5000), window="5000", labels={"sampling": "by_score"}))
    errors = []
    for _ in range(25):
        scores, labels = moved(rng, 5000)
        # Only rows that score high have changed, and they are the ones mostly reviewed.
        labels[high := scores[:, 1] > 0.5] = 0
        report = driver.tick(scores, truths=cells(labels, rng.random(5000) < 0.02 + 0.5 * high))
        errors.append(report.classes["c1"].prevalence - labels.mean())
    assert report.basis == "labels"
    assert abs(np.mean(errors)) < 0.03  # the scores alone are 0.09 too high


@pytest.mark.parametrize("sampling", ["random", "by_score"])
def test_labels_on_the_top_scores_alone_give_no_accuracy_and_do_not_mislead(rng, sampling):
    reference, (scores, labels) = moved(rng, 5000), moved(rng, 3000)
    top = scores[:, 1] >= np.sort(scores[:, 1])[-100]
    plain = Driver(model_for(*reference)).tick(scores)
    report = Driver(model_for(*reference, labels={"sampling": sampling})).tick(
        scores, truths=cells(labels, top)
    )
    share = report.classes["c1"]
    assert (report.accuracy, share.recall, share.precision, report.misfit) == (*[None] * 3, False)
    assert share.audited_lower < labels.mean() < share.audited_upper
    assert share.prevalence == pytest.approx(plain.classes["c1"].prevalence, abs=0.002)


def test_repeated_and_corrected_labels_count_once(rng):
    model = model_for(*moved(rng, 5000), labels=RANDOM)
    scores, labels = moved(rng, 1000, offset=1.5)
    right = {str(row): f"c{labels[row]}" for row in range(0, 1000, 10)}
    wrong = dict.fromkeys(right, "c0")

    def after(*rounds):
        driver = Driver(model)
        driver.tick(scores, ids=list(map(str, range(1000))))
        for labels in rounds:
            label(driver, labels)
            share = driver.tick().classes["c1"]
        return share.prevalence, share.lower, share.upper

    assert after(wrong, right, right) == pytest.approx(after(right))
    assert after(wrong)[0] < 0.1 < 0.5 < after(right)[0]


def test_what_is_learnt_outlasts_a_restart_and_a_new_order_of_classes(rng):
    reference, settings = moved(rng, 5000), {"window": "1000", "labels": RANDOM}
    driver = Driver(model_for(*reference, **settings))
    for scores, labels in drifting(rng, 30, offset=1):
        before = driver.tick(scores, truths=cells(labels, rng.random(1000) < 0.03))
    scores = moved(rng, 1000)[0]
    again = driver.restarted()
    turned = driver.restarted(model_for(*reference, classes=["c1", "c0"], **settings))
    assert again.tick().classes["c1"].upper == pytest.approx(before.classes["c1"].upper, abs=1e-4)
    reports = driver.tick(scores), again.tick(scores), turned.tick(scores[:, ::-1])
    shares = [(report.classes["c1"].prevalence, report.classes["c1"].upper) for report in reports]
    assert np.array(shares[1:]) == pytest.approx(np.array([shares[0]] * 2), abs=6e-3)
    assert shares[0][0] > 0.42  # the scores alone say 0.3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_window_gives_a_mix_inside_its_interval(seed):
    rng = np.random.default_rng(seed)
    classes = int(rng.choice([2, 3, 30]))
    model = {"separation": rng.choice([0.01, 1, 8])}
    reference = draw(rng, rng.dirichlet(np.ones(classes)), rng.choice([60, 3000]), **model)
    driver = Driver(
        model_for(
            *reference, window="400", labels={"sampling": rng.choice(["random", "by_score"]).item()}
        )
    )
    for _ in range(8):
        mix = rng.dirichlet(np.full(classes, 0.2))
        scores, labels = draw(rng, mix, 400, temperature=rng.choice([0.3, 1, 3]), **model)
        scores[: rng.choice([0, 0, 40, 400])] = scores[-1]
        report = driver.tick(
            scores, truths=cells(labels, rng.random(400) < rng.choice([0, 0.003, 0.1, 1]))
        )
        if report.state == "ok":
            share, lower, upper = (column(report, field) for field in Shares._fields)
            assert share.sum() == pytest.approx(1)
            assert np.all((lower >= 0) & (lower <= share) & (share <= upper) & (upper <= 1))
            assert 0 <= (report.expected_accuracy or 0) <= 1


@pytest.mark.slow
def test_on_the_real_streams_it_is_nearer_and_its_interval_holds():
    if not MORE_STREAMS.is_dir():
        pytest.skip("the data folder streams is absent")
    trials = [Trial.real(each) for each in real_streams() if each.name not in NEWER_STREAMS]
    ours = [trial.misses(trial.tracked()) for trial in trials]
    on_trust = [trial.misses(trial.label_shift) for trial in trials]
    ratios = np.array(ours) / np.maximum(on_trust, 1e-9)
    assert geometric_mean(ratios[:, 0]) < 0.63
    assert geometric_mean(ratios[:, 3]) < 0.33
    assert np.mean([found.coverage for found in ours]) > 0.9


def test_an_interval_that_is_too_wide_to_widen_does_not_claim_label_shift(rng):
    # A weak model and a small window allow nearly any share, whatever has drifted.
    reference = draw(rng, [0.5, 0.5], 4000, separation=0.2)
    driver, bases = Driver(model_for(*reference, window="100")), []
    for _ in range(12):
        score = rng.uniform(0.1, 0.9, 100)  # far more spread than any class has
        bases.append(driver.tick(np.c_[1 - score, score]).basis)
    assert set(bases) == {"scores"}
