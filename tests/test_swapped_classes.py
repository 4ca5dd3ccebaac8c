"""Scores that come in another order than the reference's give no estimate, through any door."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import monitor
from monitor.cli import main
from tests.driver import Driver, model_for
from tests.support import dataset, draw, write_table

SAID = "far better in another order"


@pytest.fixture(scope="module")
def fraud():
    """A real model's scores of ok and fraud, and the labels: 2% are fraud."""
    rows, labels = make_classification(30_000, weights=[0.98], flip_y=0, random_state=0)
    model = LogisticRegression().fit(rows[:10_000], labels[:10_000])
    return model.predict_proba(rows[10_000:]), labels[10_000:]


@pytest.mark.parametrize("rows_a_tick", [1, 30, 2000])
def test_the_tracker_says_so_and_raises_no_shift(fraud, rows_a_tick):
    scores, labels = fraud
    driver = Driver(model_for(scores[:10_000], labels[:10_000], interval="10m"))
    batches = scores[10_000:, ::-1][: max(2 * rows_a_tick, 240)].reshape(-1, rows_a_tick, 2)
    reports = [driver.tick(batch, 600) for batch in batches]
    assert (reports[-1].state, SAID in reports[-1].reason) == ("error", True)
    assert {report.classes["c1"].prevalence for report in reports} == {None}
    assert not any(report.shift for report in reports)

    mended = [driver.tick(batch, 600) for batch in scores[15_000:].reshape(10, -1, 2)]
    assert mended[-1].classes["c1"].prevalence == pytest.approx(0.02, abs=0.012)
    assert not any(report.shift for report in mended)


def test_a_file_its_periods_a_frame_and_the_library_say_so(fraud, tmp_path, capsys):
    scores, labels = fraud
    classes, swapped = ["ok", "fraud"], scores[10_000:, ::-1]
    reference = write_table(tmp_path / "ref.csv", classes, scores[:10_000], labels[:10_000])
    times = 1.7e9 // 86400 * 86400 + 86400 * np.arange(10_000) / 2000
    live = write_table(tmp_path / "live.csv", classes, swapped, timestamp=times)
    for options, count in (([], 1), (["--by", "1d"], 5)):
        main(["estimate", "--reference", str(reference), str(live), "--json", *options])
        reports = list(map(json.loads, capsys.readouterr().out.splitlines()))
        assert [SAID in report["reason"] for report in reports] == [True] * count
        assert {report["classes"]["fraud"]["prevalence"] for report in reports} == {None}
    assert monitor.track(pd.read_csv(live), reference)["prevalence"].isna().all()
    with pytest.raises(ValueError, match=SAID):
        monitor.Quantifier.from_reference(scores[:10_000], labels[:10_000]).estimate(swapped)


def test_three_classes_in_any_order():
    rng, mix = np.random.default_rng(0), [0.85, 0.12, 0.03]
    scores, labels = draw(rng, mix, 10_000, prior=mix, separation=1.2)
    quantifier = monitor.Quantifier.from_reference(scores[:8000], labels[:8000])
    for order in ([1, 0, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]):
        with pytest.raises(ValueError, match=SAID):
            quantifier.estimate(scores[8000:, order])


@pytest.mark.parametrize("rows", [100, 3000])
@pytest.mark.parametrize("share", [0.6, 0.98, 1])
@pytest.mark.parametrize("name", ["cover_rare_lr", "mammography_hgb_balanced", "tweets_stream_lr"])
def test_a_true_wave_of_one_class_is_estimated(name, share, rows):
    reference, pool = (pd.read_csv(dataset(name) / f"{f}.csv.gz") for f in ("reference", "pool"))
    names = [column for column in pool if column.startswith("p_")]
    quantifier = monitor.Quantifier.from_reference(
        reference[names].to_numpy(), reference["label"].astype(str), [n[2:] for n in names]
    )
    for k, label in enumerate(quantifier.classes):
        own = pool[pool["label"].astype(str) == label]
        # An attack may also be of the kind that the model is surest of.
        for wave in (own, own.nlargest(len(own) // 4, names[k])):
            parts = wave.sample(int(share * rows), replace=True, random_state=0)
            others = pool.sample(rows - len(parts), random_state=0)
            found = quantifier.estimate(pd.concat([parts, others])[names].to_numpy())
            assert found.upper[k] > share / 2
