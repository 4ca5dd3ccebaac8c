from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from monitor import limits
from monitor.batch import Label
from tests.driver import Driver, batch_of, column, model_for
from tests.support import draw
from tests.trials import audits
from tests.trials.populations import Population

RANDOM = {"sampling": "random"}


def label(driver, labels):
    sent = tuple(Label(0, *pair) for pair in labels.items())
    batch = replace(batch_of(np.empty((0, 2))), labels=sent)
    return driver.tracker.add(batch, driver.now, "http")


def names(labels, prefix=""):
    return {f"{prefix}{row}": f"c{truth}" for row, truth in enumerate(labels)}


def counts(driver):
    driver.tick()
    return driver.tracker.status([]).labels


@pytest.fixture(scope="module")
def broken_stream():
    """After the reference, every score leans towards one class, which fools EMQ."""
    rng = np.random.default_rng(0)
    reference = draw(rng, [0.5, 0.5], 3000, separation=1.2)
    later = draw(rng, [0.7, 0.3], 3000, prior=[0.1, 0.9], separation=1.2)
    return Population("broken", *map(np.concatenate, zip(reference, later, strict=True)), 3000)


def test_the_audit_is_right_where_emq_is_wrong(broken_stream):
    error, plain_mean, emq, coverage, misfit = audits.with_labels(broken_stream, "random", 60).mean(
        0
    )
    assert emq > 0.2
    assert error < min(0.035, 0.9 * plain_mean)
    assert 0.92 <= coverage < 1
    assert misfit > 0.75


def test_a_review_queue_is_weighted_by_score(broken_stream):
    error, plain_mean, _, coverage, _ = audits.with_labels(broken_stream, "by_score", 60).mean(0)
    assert error < 0.05 < 0.15 < plain_mean
    assert coverage >= 0.9


def test_pure_shifts_are_not_contradicted():
    population = Population.generated([0.9, 0.07, 0.03], separation=1.5)
    assert audits.false_contradictions(population, 5, 40) == 0


def test_labels_that_all_agree_leave_the_rule_of_three():
    labels = np.repeat([0, 1], 1000)
    driver = Driver(model_for(np.eye(2)[labels], labels, labels=RANDOM))
    report = driver.tick(np.tile([1.0, 0], (10_000, 1)), truths=["c0"] * 100 + [""] * 9900)
    assert report.classes["c1"].audited_upper == pytest.approx(3 / 100, abs=0.003)


def test_a_label_counts_for_the_rows_that_its_row_stands_for(model):
    truths, weights = ["c0"] * 100 + ["c1"] * 100, np.repeat([1.0, 4], 100)
    report = model(labels=RANDOM).tick(np.full((200, 2), 0.5), truths=truths, weights=weights)
    assert report.classes["c1"].audited == pytest.approx(0.8)


def test_labels_alone_can_raise_misfit(model, rng):
    driver = model(window="2000", labels=RANDOM)
    scores, labels = draw(rng, [0.8, 0.2], 2000)
    assert driver.tick(scores, ids=list(names(labels))).misfit is False
    label(driver, names(1 - labels[:2000]))
    report = driver.tick()
    assert report.misfit
    assert report.misfit_reason.startswith('late labels put "c1" at ')
    label(driver, names(labels))
    assert driver.tick().misfit is False


def test_realised_and_expected_performance_match_the_truth(rng):
    model = {"separation": 1.3, "temperature": 0.5}
    driver = Driver(model_for(*draw(rng, np.full(3, 1 / 3), 30_000, **model), labels=RANDOM))
    scores, labels = draw(rng, [0.75, 0.2, 0.05], 30_000, **model)
    report, said = driver.tick(scores, truths=list(names(labels).values())), scores.argmax(axis=1)
    assert report.accuracy == pytest.approx(np.mean(said == labels))
    assert report.expected_accuracy == pytest.approx(report.accuracy, abs=0.01)
    for name, score in (("precision", precision_score), ("recall", recall_score)):
        actual = score(labels, said, average=None)
        assert column(report, name) == pytest.approx(actual)
        assert column(report, f"expected_{name}") == pytest.approx(actual, abs=0.03)
    assert column(report, "audited") == pytest.approx(np.bincount(labels) / 30_000)
    assert column(report, "predicted") == pytest.approx(np.bincount(said) / 30_000)


def test_labels_may_come_early_twice_or_corrected(model, rows):
    driver = model(labels=RANDOM)
    assert not label(driver, names([0] * 60)).joined.any()
    assert (counts(driver).waiting, counts(driver).joined) == (60, 0)
    driver.tick(rows(0.5, 60), ids=list(names([0] * 60)))
    assert label(driver, names([1] * 15)).joined.all()
    label(driver, names([1] * 15))
    report = driver.tick()
    assert (report.audit_labels, report.classes["c1"].audited) == (60, pytest.approx(0.25))
    assert (counts(driver).waiting, counts(driver).joined) == (0, 60)


def test_a_lone_row_has_two_names_but_a_batchs_first_row_has_one(model, rows):
    driver = model(labels=RANDOM)
    driver.add(rows(0.5, 4), ids=["a", "b", "batch/0", "batch/1"])
    receipt = label(driver, {"a": "c0", "b/0": "c0", "batch": "c0", "batch/1": "c1"})
    assert receipt.joined.tolist() == [True, True, False, True]
    assert (counts(driver).waiting, counts(driver).joined) == (1, 3)


def test_a_repeated_id_keeps_both_scores_and_is_one_label(model, rows):
    driver = model(labels=RANDOM)
    assert driver.tick(rows(0.5, 200), ids=["same"] * 200).rows == 200
    label(driver, {"same": "c1"})
    assert counts(driver).joined == 1


def test_an_unknown_class_is_named_and_the_other_labels_count(model):
    driver = model(labels=RANDOM)
    (refused,) = label(driver, {"a": "c0", "b": "froud", "c": "froud"}).refused_labels
    assert (refused.rows, refused.detail[:17]) == (2, "the label 'froud'")
    assert (counts(driver).received, counts(driver).rejected) == (1, 2)


def test_a_label_whose_row_never_comes_is_unmatched(model):
    driver = model(labels={**RANDOM, "horizon": "1h"})
    label(driver, {"ghost": "c0"})
    driver.tick(seconds=3600)
    assert (counts(driver).unmatched, counts(driver).waiting) == (1, 0)


def test_without_sampling_labels_are_refused_and_cells_left_aside(model, rows):
    driver = model()
    assert "labels.sampling" in label(driver, {"a": "c0"}).refused_labels[0].detail
    assert driver.tick(rows(0.2, 500), truths=["c0"] * 500).classes["c0"].audited is None


def test_the_stretch_is_the_newest_with_enough_labels(model, rows):
    driver = model(window="1000", labels={**RANDOM, "delay": "1h"})
    times = []
    for labelled in (0, 100, 30, 30):
        cells = ["c0" if labelled and row % (1000 // labelled) == 0 else "" for row in range(1000)]
        times.append(driver.tick(rows(0.2, 1000), 1800, truths=cells).time)
    for seconds, first, last, labels in ((10, 1, 1, 100), (3600, 2, 3, 62)):
        report = driver.tick(seconds=seconds)
        assert abs((report.audit_start - times[first]).total_seconds()) < 1
        assert (report.audit_end, report.audit_labels) == (times[last], labels)


def test_too_few_labels_give_no_number(model, rows):
    report = model(labels=RANDOM).tick(rows(0.2, 500), truths=["c0"] * 49 + [""] * 451)
    assert report.classes["c0"].audited is report.audit_start is report.accuracy is None


def test_past_its_cap_the_ledger_samples_rows_and_labels_alike(model, rng, monkeypatch):
    monkeypatch.setattr(limits, "waiting_rows", lambda _: 3000)
    driver, (scores, labels) = model(window="1h", labels=RANDOM), draw(rng, [0.6, 0.4], 20_000)
    for part in range(10):
        driver.tick(scores[part::10], ids=list(names(labels[part::10], f"{part}:")))
    assert sum(len(entry.waiting or ()) for entry in driver.tracker.snapshot(driver.now)) < 3200
    for part in range(10):
        label(driver, names(labels[part::10], f"{part}:"))
    share = driver.tick().classes["c1"]
    assert share.audited_lower < 0.4 < share.audited_upper < 0.45
    assert counts(driver).waiting == 0


def test_a_shift_that_only_labels_showed_ends_once_they_have_long_stopped(rng):
    settings = {"window": "1000", "labels": {"sampling": "random", "horizon": "5d"}}
    driver = Driver(model_for(*draw(rng, [0.8, 0.2], 5000), **settings))
    for _ in range(4):
        scores, labels = draw(rng, [0.8, 0.2], 1000)
        labels[rng.random(1000) < 0.3] = 1
        report = driver.tick(scores, seconds=86400, truths=[f"c{each}" for each in labels])
    assert report.shift
    shifts = [driver.tick(draw(rng, [0.8, 0.2], 1000)[0], seconds=86400).shift for _ in range(7)]
    assert shifts[0]
    assert not shifts[-1]
