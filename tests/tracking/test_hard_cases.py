"""Streams on which a plausible shortcut gives a confident wrong answer."""

import json

import numpy as np
import pandas as pd
import pytest

from monitor.tracking.offline import heap_of
from tests.driver import START, Driver, batch_of, model_for, replayed
from tests.support import DATA, draw, run_command, write_table
from tests.tracking.test_unusual import MIX, SEGMENTS, Stream
from tests.trials.populations import MORE_STREAMS, NEWER_STREAMS, Population
from tests.trials.streams import Trial

RANDOM = {"sampling": "random"}
CASES = DATA.parent / "cases"


def shared(folder):
    return folder if folder.is_dir() else pytest.skip(f"the data folder {folder.name} is absent")


@pytest.mark.parametrize("shuffled", [False, True])
def test_with_more_labels_the_estimate_goes_to_their_share(rng, shuffled):
    model = model_for(*draw(rng, MIX, 3000, prior=MIX), labels=RANDOM)
    scores, labels = draw(rng, MIX, 100_000, prior=MIX, temperature=1.3)
    labels[:50_000] &= rng.random(50_000) < 0.5  # unseen by the model
    order, errors = rng.permutation(100_000) if shuffled else np.arange(100_000), []
    for share in (0.02, 0.5, 1):
        truths = [f"c{k}" if rng.random() < share else "" for k in labels[order]]
        batch = batch_of(scores[order], truths=truths)
        found = heap_of(model, [batch], START).tick(START)[0].classes["c1"]
        assert found.lower < labels.mean() < found.upper
        errors.append(abs(found.prevalence - labels.mean()))
    assert (errors[1] < 1e-3, errors[2] < 1e-5) == (True, True)


def bank(labelled):
    stream = Population.read("bank", shared(MORE_STREAMS))
    pool, rows = pd.read_csv(MORE_STREAMS / "bank/pool.csv.gz"), slice(stream.reference_rows, None)
    times = (pd.to_datetime(pool["timestamp"]) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    rng = np.random.default_rng(0)
    truths = [f"c{k}" if rng.random() < labelled else "" for k in stream.labels[rows]]
    batch = batch_of(stream.scores[rows], times.to_numpy(), truths=truths)
    tracker, events = replayed(model_for(*stream.reference, labels=RANDOM), batch)
    return tracker.tick(tracker.inbox.time())[0], events


@pytest.mark.parametrize("labelled", [1, 0.05])
def test_a_shift_that_only_labels_show_is_a_shift(labelled):
    report, _ = bank(labelled)
    assert (report.shift, report.classes["c1"].prevalence > 0.3) == (True, True)


def test_on_a_thin_stream_the_audit_reaches_back_for_its_labels():
    report, _ = bank(0.02)
    assert report.audit_labels >= 50
    assert report.classes["c1"].audited_lower > 0.2


@pytest.mark.slow
def test_a_forest_that_is_certain_in_a_flood_has_an_estimate_and_an_alert():
    trial = Trial.real(Population.read("kdd99", shared(MORE_STREAMS)))
    reports = list(trial.reports())
    assert {report.state for report in reports} == {"ok"}
    floods = [np.isin(scores, (0, 1)).all() for scores, _ in trial.windows]
    assert np.mean([report.shift for report in np.array(reports)[floods]]) > 0.9


def test_a_sudden_flood_pages_once_it_is_no_burst_and_is_dated_to_the_minute():
    stream = Stream()
    stream.run(12 + 2 / 60, tick=120)
    onset, driver = stream.driver.now, stream.driver
    for _ in range(30):
        times = driver.now + np.arange(30) / 3
        if (report := driver.tick(stream.scores([0.7, 0.3], 30), times=times)).unusual:
            break
    # The first 60 rows of the class may be one burst.
    assert 60 < 0.28 * 3 * (driver.now - onset) < 100
    assert report.unusual_from.timestamp() == pytest.approx(onset, abs=60)


def test_a_flood_in_one_segment_names_it():
    stream = Stream(segments=SEGMENTS)
    stream.run(2)
    for _ in range(6):
        stream.driver.add(stream.scores([0, 1], 2000), segments=["us"] * 2000)
        report = stream.run(1 / 60, tick=60)[-1]
    assert (report.unusual, report.unusual_segments) == (True, ("us",))


def test_a_model_that_gives_every_row_one_score_has_no_expected_accuracy(rng):
    scores, labels = np.tile([0.925, 0.075], (3000, 1)), (rng.random(3000) < 0.075) * 1
    report = Driver(model_for(scores, labels)).tick(scores)
    share = report.classes["c1"]
    assert (report.expected_accuracy, share.lower, share.upper) == (None, 0, 1)
    assert share.prevalence == pytest.approx(labels.mean(), abs=1e-3)


def test_check_promises_the_interval_that_a_large_file_gets(rng, tmp_path):
    mix = [0.999, 0.001]
    write_table(tmp_path / "r.csv", ["ok", "bad"], *draw(rng, mix, 10_000, prior=mix))
    write_table(tmp_path / "s.csv", ["ok", "bad"], draw(rng, mix, 200_000, prior=mix)[0])
    done = run_command("estimate", "s.csv", "--reference", "r.csv", "--json", cwd=tmp_path)
    upper = json.loads(done.stdout)["classes"]["bad"]["upper"]
    lines = run_command("check", "--reference", "r.csv", cwd=tmp_path).stdout.splitlines()
    promised = next(line for line in lines if line.split()[:1] == ["bad"]).split()[5]
    assert float(promised.rstrip("%")) / 100 == pytest.approx(upper, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", NEWER_STREAMS)
def test_no_real_stream_gets_a_raw_warning(name):
    files = [shared(MORE_STREAMS) / name / f"{part}.csv.gz" for part in ("pool", "reference")]
    for command in (["estimate"], ["replay", "--every", "500", "--json"]):
        done = run_command(
            *command, files[0], "--reference", files[1], "--label-sampling", "random"
        )
        assert (done.returncode, "Warning" in done.stderr) == (0, False)
