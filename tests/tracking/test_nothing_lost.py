"""No edit, reload or step of the clock erases rows, labels or alert state."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.batch import Label
from monitor.identity import Identity
from monitor.reference import Reference
from monitor.tracking.change import Seen
from tests.driver import Driver, batch_of, model_for
from tests.support import draw

DAY = 86400
LABELS = {"labels": {"sampling": "random"}}
OLD, NEW = (draw(np.random.default_rng(seed), [0.8, 0.2], 3000) for seed in (1, 2))
SCORES, TRUTHS = draw(np.random.default_rng(3), [0.4, 0.6], 2000)
IDS = [f"row {row}" for row in range(2000)]


def label(driver, rows):
    sent = tuple(Label(0, IDS[row], f"c{TRUTHS[row]}") for row in rows)
    return driver.tracker.add(replace(batch_of(np.empty((0, 2))), labels=sent), driver.now, "http")


def running(**settings):
    """2,000 rows with a firing shift alert, and labels for half of them."""
    driver = Driver(model_for(*OLD, **LABELS | settings), wall_clock=True)
    driver.tick(SCORES, ids=IDS, segments=["eu"] * 2000)
    label(driver, range(0, 2000, 2))
    assert driver.tick(seconds=300).shift
    return driver


def picture(driver):
    report, labels = driver.tick(), driver.tracker.status([]).labels
    rows = [each.rows for each in driver.reports]
    return rows, report.shift_since, labels.joined, round(report.classes["c1"].emq, 4)


@pytest.fixture(params=["reload", "restarted"])
def under(request):
    """Goes on under another model, in either way."""
    return lambda driver, model: getattr(driver, request.param)(model)


EDITS = {
    "reference": lambda: model_for(*NEW, **LABELS),
    "version": lambda: model_for(*NEW, version="2", **LABELS),
    "classes": lambda: model_for(*draw(np.random.default_rng(0), [0.3, 0.3, 0.4], 900), **LABELS),
    "class order": lambda: model_for(*NEW, classes=["c1", "c0"], **LABELS),
    "no labels": lambda: model_for(*OLD),
    "short window": lambda: model_for(*OLD, window="1s", **LABELS),
    "few rows": lambda: model_for(*OLD, window="100", **LABELS),
    "short horizon": lambda: model_for(*OLD, labels={"sampling": "random", "horizon": "1s"}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_is_undone_changes_nothing(under, edit):
    driver = running()
    before, model = picture(driver), driver.tracker.model
    for _ in range(2):
        driver = under(driver, EDITS[edit]())
        driver.tick()
    driver = under(driver, model)
    assert picture(driver) == before
    assert label(driver, range(1, 2000, 2)).joined.all()


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([*EDITS]), st.booleans()), max_size=3))
def test_nor_do_several(edits):
    driver = running()
    before, model = picture(driver), driver.tracker.model
    for edit, restart in edits:
        driver = (driver.restarted if restart else driver.reload)(EDITS[edit]())
        driver.tick()
    assert picture(driver.reload(model)) == before


def test_labels_for_an_earlier_versions_rows_still_join_and_are_audited(under):
    driver = under(running(version="1"), model_for(*NEW, version="2", **LABELS))
    assert label(driver, range(1, 2000, 2)).joined.all()
    report = driver.tick()
    assert (report.rows, report.audit_labels, report.misfit) == (0, 2000, False)
    assert report.classes["c1"].audited == pytest.approx(TRUTHS.mean(), abs=1e-6)
    assert report.classes["c1"].audit_estimate == pytest.approx(0.6, abs=0.03)


def test_labels_outlast_their_removal_for_as_long_as_their_own_horizon(under):
    driver = running(labels={"sampling": "random", "horizon": "90d"}, interval="1d")
    model = driver.tracker.model
    driver = under(driver, model_for(*OLD, interval="1d"))
    for _ in range(60):
        driver.tick(seconds=DAY)
    assert under(driver, model).tick().audit_labels == 1000


def test_what_is_set_aside_expires(under):
    driver = running(window="1h", interval="1h")
    model = driver.tracker.model
    driver = under(driver, model_for(*NEW, window="1h", interval="1h"))
    for _ in range(2):
        driver.tick(seconds=3600)
    assert not any(change.rows for change in driver.tracker.snapshot(driver.now))
    assert under(driver, model).tick().rows == 0


def identity(scores, labels):
    return Identity.of(("a", "b"), None, None, Reference(("a", "b"), scores, labels))


@pytest.mark.parametrize("rows", [100, 3000, 100_000])
def test_a_reference_that_only_grew_is_the_same_models(rng, rows):
    scores, labels = draw(rng, [0.8, 0.2], rows)
    whole = identity(scores, labels)
    for share in (0.1, 0.5, 0.99):
        part = identity(scores[: int(share * rows)], labels[: int(share * rows)])
        assert (whole.continues(part), whole.is_part_of(part)) == (True, False)
    assert identity(scores[: rows // 2], labels[: rows // 2]).is_part_of(whole)
    assert not identity(*draw(rng, [0.8, 0.2], 2 * rows)).continues(whole)


def test_a_retrained_forests_coarse_scores_are_another_models(rng):
    (old, labels), (new, _) = (draw(rng, [0.8, 0.2], 3000) for _ in range(2))
    assert not identity(new.round(1), labels).continues(identity(old.round(1), labels))


@pytest.mark.parametrize("window", ["auto", "1h", "2000"])
@pytest.mark.parametrize("step", [31 * DAY, 3650 * DAY, -31 * DAY, 7200])
@pytest.mark.parametrize("restart", [False, True])
def test_a_clock_that_jumps_and_comes_back(window, step, restart):
    driver = running(window=window)
    before = picture(driver)
    for jump in (step, -step):
        driver = driver.restarted() if restart else driver
        driver.now += jump
        for _ in range(3):
            driver.tick()
    assert picture(driver) == before
    assert driver.tick(seconds=900).state == "stale"


def test_rows_that_come_while_the_clock_is_wrong_are_kept_too(rows):
    driver = running(window="1h")
    driver.now += 31 * DAY
    assert driver.tick(rows(0.6, 500)).rows == 500
    driver.add(rows(0.6, 100))
    driver.now -= 31 * DAY
    assert driver.tick(rows(0.6, 10)).rows == 2610
    assert driver.tick(seconds=3600).rows == 0


@pytest.mark.parametrize("ids", [None, IDS[:200]])
def test_rows_that_are_read_again_bring_no_label_twice(ids):
    driver = Driver(model_for(*OLD, **LABELS))
    cells = {"truths": [f"c{truth}" for truth in TRUTHS[:200]]} | ({"ids": ids} if ids else {})
    batch = batch_of(SCORES[:200].round(1), driver.now, **cells)
    driver.tracker.add(batch, driver.now, "kafka:a/scores")
    driver.tick()
    driver.tracker.inbox.forget("kafka:a/scores")
    driver.tracker.add(batch, driver.now, "kafka:a/scores", Seen.COUNTED)
    report = driver.tick()
    assert (report.rows, report.audit_labels) == (200, 200)


def test_a_backdated_row_does_not_put_off_stale(model, rows):
    driver = model()
    driver.add(rows(0.2, 1), driver.now - 20 * DAY)
    driver.tick(rows(0.2, 500))
    assert driver.tick(seconds=910).state == "stale"
