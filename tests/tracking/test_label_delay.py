"""Labels of one class that come sooner than another's must bias no figure."""

import json

import numpy as np
import pytest

from monitor.batch import Batch, Label
from monitor.export.verdict import trust
from monitor.ledger.calendar import Period
from tests.driver import START, Driver, batch_of, model_for, periods_of, replayed
from tests.support import draw, run_command, write_table

DAY, MIX, ROWS = 86400, [0.95, 0.05], 40_000
REFERENCE = draw(np.random.default_rng(1), MIX, 4000, prior=MIX, separation=1.5)


def four_weeks(rng):
    """A tenth of the rows get a label: the rare class's at once, the other's in two weeks."""
    scores, labels = draw(rng, MIX, ROWS, prior=MIX, separation=1.5)
    ages = np.linspace(28 * DAY, 0, ROWS)
    known = (rng.random(ROWS) < 0.1) & ((labels == 1) | (ages > 14 * DAY))
    return scores, START - ages, np.where(known, np.array(["c0", "c1"])[labels], "").tolist()


@pytest.mark.parametrize("delay", ["14d", "0s"])
def test_a_files_weeks(rng, delay):
    scores, times, truths = four_weeks(rng)
    model = model_for(*REFERENCE, labels={"sampling": "random", "delay": delay})
    batch = batch_of(scores, times, truths=truths)
    weeks = periods_of(model, [batch], Period(1, "week"), START + 100 * DAY)[0]
    assert weeks[1].audit_labels > 500
    assert [week.classes["c1"].prevalence for week in weeks] == pytest.approx([0.05] * 5, abs=0.025)


def test_the_live_estimate_needs_no_delay_to_be_set(rng):
    scores, times, truths = four_weeks(rng)
    driver = Driver(model_for(*REFERENCE, window="30d", labels={"sampling": "random"}))
    driver.tracker.add(batch_of(scores, times, truths=truths), START, "http")
    share = driver.tracker.tick(START)[0].classes["c1"]
    assert (share.prevalence, share.audited) == pytest.approx((0.05, 0.05), abs=0.015)


def test_a_whole_file_uses_the_labels_that_are_in(rng, tmp_path):
    scores, times, truths = four_weeks(rng)
    write_table(tmp_path / "ref.csv", ["c0", "c1"], *REFERENCE)
    write_table(tmp_path / "s.csv", ["c0", "c1"], scores, timestamp=times.tolist(), label=truths)
    config = "models: {m: {reference: ref.csv, labels: {sampling: random, delay: 14d}}}"
    (tmp_path / "c.yaml").write_text(config)
    done = run_command("estimate", "--config", "c.yaml", "s.csv", "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert report["audit_labels"] == np.count_nonzero(np.array(truths[: ROWS // 2]) != "")
    assert report["classes"]["c1"]["audited"] == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("seed", range(12))
def test_random_labels_are_never_held_back(seed):
    rng = np.random.default_rng(seed)
    scores, labels = map(
        np.concatenate, zip(draw(rng, MIX, 3000), draw(rng, MIX[::-1], 500), strict=True)
    )
    order = scores[:, 1].argsort() if seed % 2 else np.arange(len(scores))
    known = rng.random(len(scores)) < (0.05, 0.5, 1)[seed % 3]
    truths = np.where(known, np.array(["c0", "c1"])[labels[order]], "").tolist()
    driver = Driver(model_for(*REFERENCE, labels={"sampling": "random"}))
    times = START - np.arange(len(scores))[::-1]
    driver.tracker.add(batch_of(scores[order], times, truths=truths), START, "http")
    assert driver.tracker.tick(START)[0].audit_labels == known.sum()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("delay", ["6h", "3d"])
def test_a_waves_late_labels_do_not_fire_its_alert_again(seed, delay):
    rng, mixes = np.random.default_rng(seed), [MIX] * 6 + [[0.7, 0.3]] + [MIX] * 7
    days = [draw(rng, mix, 3000, prior=MIX, separation=1.5) for mix in mixes]
    scores, labels = map(np.concatenate, zip(*days, strict=True))
    truths = np.where(rng.random(len(labels)) < 0.2, np.array(["c0", "c1"])[labels], "")
    batch = batch_of(scores, START + np.arange(len(scores)) * DAY / 3000, truths=truths)
    events = replayed(model_for(*REFERENCE, labels={"sampling": "random", "delay": delay}), batch)
    assert [each.turn for each in events[1] if each.subject == "shift"] == ["began", "ended"]


@pytest.mark.parametrize("left", [0, 5, None], ids=["all taken back", "most", "labels turned off"])
def test_a_shift_ends_with_the_labels_that_raised_it(rng, left):
    driver = Driver(model_for(*REFERENCE, labels={"sampling": "random"}))
    ids, scores = (
        [f"row-{at}" for at in range(2000)],
        draw(rng, MIX, 2000, prior=MIX, separation=1.5)[0],
    )
    truths = rng.choice(["c0", "c1"], 2000)
    driver.tick(scores, ids=ids, truths=truths)
    assert driver.tick(seconds=600).shift
    if left is None:
        driver.reload(model_for(*REFERENCE))
    else:
        taken = tuple(Label(0, name, None, False) for name in ids[left:])
        batch = Batch(np.empty((0, 2), np.float32), np.empty(0), np.arange(0), labels=taken)
        driver.tracker.add(batch, driver.now, "http")
    assert driver.tick(seconds=600).shift is False


def test_old_labels_are_said_to_be_so(rng):
    driver = Driver(model_for(*REFERENCE, labels={"sampling": "random"}))
    scores, labels = draw(rng, MIX, 3000, prior=MIX, separation=1.5)
    driver.tick(scores, truths=np.array(["c0", "c1"])[labels])
    assert trust(driver.tick(seconds=600)).endswith(" labels back this figure.")
    for _ in range(9):
        report = driver.tick(draw(rng, MIX, 3000, prior=MIX, separation=1.5)[0], seconds=DAY)
    assert "labels, on rows at least 9 days old, back" in trust(report)


def test_labels_that_have_stopped_no_longer_narrow_the_interval(rng):
    model = model_for(*REFERENCE, labels={"sampling": "random"}, window="3000")
    taught, alone = Driver(model), Driver(model)
    scores, labels = draw(rng, MIX, 3000, prior=MIX, separation=1.5)
    taught.tick(scores, truths=np.array(["c0", "c1"])[labels])
    alone.tick(scores)
    for _ in range(5):
        scores = draw(rng, MIX, 3000, prior=MIX, separation=1.5)[0]
        old, none = (each.tick(scores, seconds=DAY).classes["c1"] for each in (taught, alone))
    assert old.lower <= none.lower + 1e-6
    assert old.upper >= none.upper - 1e-6
