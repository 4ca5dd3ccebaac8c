"""Rows and references that carry weights and entities."""

import numpy as np
import pytest

from monitor.alerts.changes import ChangeDetector
from monitor.config.model import LabelsConfig, ModelConfig
from monitor.errors import ConfigError
from monitor.formats.tables.reference import read_reference
from monitor.model import fit_model
from monitor.rows import Rows
from tests.driver import Driver, column, model_for
from tests.support import draw
from tests.trials import labelling
from tests.trials.populations import Population

FIELDS = ("prevalence", "lower", "upper", "predicted", "expected_precision", "expected_recall")


def figures(report):
    return np.array([column(report, field) for field in FIELDS])


def width(report):
    return report.classes["c1"].upper - report.classes["c1"].lower


@pytest.mark.slow
@pytest.mark.parametrize("log", labelling.LOGS.values())
def test_weighted_logs_are_unbiased_and_covered(log):
    population = Population.generated([0.95, 0.05], separation=1.8)
    truth, bias, coverage, misfit = labelling.weighted(population, log, 40, rows=4000)
    assert (abs(bias) < 0.1 * truth, coverage >= 0.9, misfit) == (True, True, 0)


@pytest.mark.parametrize("scale", [1e-9, 0.001, 1e6])
def test_the_scale_of_weights_does_not_matter(model, rows, rng, scale):
    scores = rows(0.3, 2000)
    for weights in (np.ones(2000), rng.lognormal(size=2000)):
        plain, scaled = (model(window="1h").tick(scores, weights=weights * by) for by in (1, scale))
        assert figures(scaled) == pytest.approx(figures(plain), abs=1e-4)
        assert (scaled.rows, scaled.shift) == (2000, plain.shift)


def test_a_whole_weight_is_so_many_rows_but_less_sure(model, rows, rng):
    scores, weights = rows(0.3, 2000), rng.integers(5, size=2000)
    weighted = model(window="1h").tick(scores, weights=weights)
    repeated = model(window="1h").tick(scores.repeat(weights, axis=0))
    assert column(weighted, "emq") == pytest.approx(column(repeated, "emq"), abs=1e-4)
    assert column(weighted, "predicted") == pytest.approx(column(repeated, "predicted"))
    assert width(weighted) > 1.4 * width(repeated)


def test_rows_that_all_weigh_nothing_give_no_estimate(model, rows):
    driver = model()
    assert driver.tick(rows(0.2, 500), weights=np.zeros(500)).state == "too_few_rows"
    assert driver.tracker.status([]).rows == {"http": 500}


def test_keeping_every_flagged_row_is_worth_more_than_a_plain_tenth(model, rows, rng):
    scores = rows(0.04, 20_000)
    chances = np.where(scores[:, 1] > 0.2, 1, 0.1)
    kept = rng.random(20_000) < chances
    logged = model(window="1h").tick(scores[kept], weights=1 / chances[kept])
    assert logged.classes["c1"].prevalence == pytest.approx(0.04, abs=0.005)
    assert width(logged) < 0.7 * width(model(window="1h").tick(scores[:2000]))


@pytest.mark.parametrize("heavy", [100, 1e3, 1e9])
def test_one_huge_weight_widens_the_interval_and_raises_nothing(model, rows, heavy):
    driver, weights = model(window="3000"), np.r_[np.ones(499), heavy]
    for _ in range(8):
        before = driver.tick(rows(0.2, 500))
    reports = [driver.tick(np.r_[rows(0.2, 499), [[0.001, 0.999]]], weights=weights)]
    reports += [driver.tick(rows(0.2, 500)) for _ in range(8)]
    assert not any(each.alerting or each.change_points for each in reports)
    assert width(reports[0]) > 1.5 * width(before)
    assert reports[0].classes["c1"].lower < 0.21


def test_an_entity_s_rows_count_as_one(model, rows):
    scores = rows(0.3, 300)
    names = np.arange(300).repeat(10).astype(str)
    grouped = model(window="1h").tick(scores.repeat(10, axis=0), entities=names)
    assert width(grouped) == pytest.approx(width(model(window="1h").tick(scores)), rel=0.1)


def test_thinning_keeps_the_weight_and_the_heavy_rows(rng):
    weights = np.r_[rng.random(999) + 0.1, 1e6].astype(np.float32)
    table = Rows.of(np.arange(1000.0), rng.random((1000, 2)), weights=weights)
    thinned = table.thin(np.array([8.0]), rng)
    assert (len(thinned), thinned.count(), thinned.times[-1]) == (125, 1000, 999)
    assert thinned.weighting().sum() == pytest.approx(weights.sum())


@pytest.mark.parametrize("by", ["score", "class"])
def test_a_sampled_reference_is_read_as_the_whole(rng, by):
    scores, labels = draw(rng, [0.95, 0.05], 60_000, separation=1.5, temperature=2)
    chances = np.where(scores[:, 1] > 0.6 if by == "score" else labels, 1, 0.1)
    kept = rng.random(60_000) < chances
    model = model_for(scores[kept], labels[kept], 1e-3 / chances[kept], window="1h")
    window = draw(rng, [0.8, 0.2], 30_000, separation=1.5, temperature=2)[0]
    share = Driver(model).tick(window).classes["c1"]
    assert (share.training_prior, share.baseline) == pytest.approx((0.05, 0.05), abs=0.004)
    assert share.lower < 0.2 < share.upper < share.lower + 0.05
    unmoved = Driver(model).tick(draw(rng, [0.95, 0.05], 30_000, separation=1.5, temperature=2)[0])
    assert (unmoved.alerting, unmoved.basis) == (False, "label_shift")


def test_copies_of_an_entity_make_a_reference_no_surer(rng):
    scores, labels = draw(rng, [0.7, 0.3], 500, separation=1.5)
    window = draw(rng, [0.5, 0.5], 50_000, separation=1.5)[0]
    names = np.arange(500).repeat(20).astype(str).astype(object)
    copied = model_for(scores.repeat(20, axis=0), labels.repeat(20), None, names, window="1h")
    plain = model_for(scores, labels, window="1h")
    assert width(Driver(copied).tick(window)) == pytest.approx(
        width(Driver(plain).tick(window)), rel=0.1
    )
    assert copied.baselines[""].counted_from == pytest.approx(500, rel=0.1)


def test_weights_refit_a_reference_but_set_no_window_aside(rng):
    reference = draw(rng, [0.7, 0.3], 500)
    plain, weighted = (model_for(*reference, w) for w in (None, rng.random(500) + 0.1))
    assert weighted.versions[0].identity.continues(plain.versions[0].identity)
    assert weighted.quantifier is not plain.quantifier
    assert not weighted.same_as(plain)


def partly_labelled(rng, chances, sampling):
    scores, labels = draw(rng, [0.9, 0.1], 20_000, prior=[0.9, 0.1], separation=1.5)
    cells = np.where(rng.random(20_000) < chances(scores[:, 1]), labels.astype(str), "")
    config = ModelConfig(reference="unread", labels=LabelsConfig(sampling=sampling))
    frame = {"score": scores[:, 1], "label": cells.tolist()}
    return fit_model("m", config, read_reference(config, frame))


@pytest.mark.parametrize(
    ("sampling", "chances"), [("random", lambda _: 0.1), ("by_score", lambda s: 0.04 + s / 2)]
)
def test_a_partly_labelled_log_is_a_reference(rng, sampling, chances):
    model = partly_labelled(rng, chances, sampling)
    assert model.quantifier.training_prior[1] == pytest.approx(0.1, abs=0.015)
    with pytest.raises(ConfigError, match="--label-sampling"):
        partly_labelled(rng, chances, None)


def test_a_log_with_only_its_top_labelled_is_refused(rng):
    with pytest.raises(ConfigError, match="no labelled row comes near"):
        partly_labelled(rng, lambda scores: scores > 0.3, "by_score")


def test_the_size_of_a_sampled_log_s_batches_is_no_change(rng):
    scores = draw(rng, [0.9, 0.1], 200_000)[0].astype(np.float32)
    weights = np.where(scores[:, 1] > 0.5, 1.0, 10)
    kept = rng.random(200_000) < 1 / weights
    detector, cuts = ChangeDetector(2), [*range(1, 4000), 20_000]
    batches = zip(np.split(scores[kept], cuts), np.split(weights[kept], cuts), strict=True)
    assert not any(detector.update(*batch) for batch in batches)
