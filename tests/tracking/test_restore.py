from dataclasses import replace

import numpy as np
import pytest

from tests.driver import batch_of, model_for
from tests.support import draw


@pytest.fixture
def running(model, rng):
    driver = model(window="5000", version="1", labels={"sampling": "random"})
    for mix in ([0.8, 0.2], [0.4, 0.6]):
        scores, labels = draw(rng, mix, 2500)
        driver.tick(scores, truths=[f"c{each}" for each in labels], segments=["eu"] * 2500)
    return driver


def test_a_restored_tracker_reports_the_same(running):
    restored = running.restarted(running.tracker.model)
    expected, report = running.tick(), restored.tick()
    assert (report.shift, report.change_points) == (True, 1)
    for field in ("rows", "shift_since", "last_change", "window_start", "audit_labels"):
        assert getattr(report, field) == getattr(expected, field)
    assert report.classes["c1"].prevalence == pytest.approx(expected.classes["c1"].prevalence, 1e-4)
    assert [each.segment for each in restored.reports] == ["", "eu"]


def test_rows_follow_their_classes_into_a_new_order(running, rng):
    reference = draw(rng, [0.8, 0.2], 5000)
    model = model_for(*reference, classes=["c1", "c0"], version="1", labels={"sampling": "random"})
    share = running.restarted(model).tick().classes["c1"]
    assert (share.prevalence, share.audited) == pytest.approx((0.4, 0.4), abs=0.03)


@pytest.mark.parametrize(
    ("version", "same_reference", "kept"),
    [("1", False, True), ("2", True, False), (None, True, True), (None, False, False)],
)
def test_rows_are_kept_only_while_they_mean_the_same(running, version, same_reference, kept):
    model = running.tracker.model
    (old,) = model.versions
    reference = old.identity.reference if same_reference else "another"
    identity = type(old.identity)(model.classes, None, version, reference)
    restored = running.restarted(replace(model, versions=(replace(old, identity=identity),)))
    report = restored.tick()
    assert (report.rows, report.shift) == (5000 if kept else 0, True)
    assert restored.tracker.status([]).rows == {"http": 5000}


def test_a_reference_in_another_order_is_the_same_reference(rng):
    scores, labels = draw(rng, np.full(3, 1 / 3), 300)
    identity = model_for(scores, labels).versions[0].identity
    assert (
        model_for(scores[::-1], labels[::-1], classes=["c2", "c0", "c1"])
        .versions[0]
        .identity.continues(identity)
    )
    assert not model_for(scores, np.roll(labels, 1)).versions[0].identity.continues(identity)


def test_a_new_baseline_is_applied_without_waiting_for_rows(model, rows):
    driver = model()
    assert driver.tick(rows(0.5, 3000)).shift
    accepted = model(alert={"baseline": {"c0": 0.5, "c1": 0.5}}).tracker.model
    assert not driver.restarted(accepted).tick().shift


def test_forgetting_one_source_keeps_the_others(model, rows):
    driver = model()
    for source, share in (("kafka:a/scores", 0.9), ("kafka:a/more", 0.2), ("http", 0.2)):
        driver.tracker.add(batch_of(rows(share, 1000)), driver.now, source)
    driver.tracker.inbox.forget("kafka:a/scores")
    report = driver.tick()
    assert (report.rows, round(report.classes["c1"].prevalence, 1)) == (2000, 0.2)
    assert driver.tracker.status([]).rows == {"kafka": 2000, "http": 1000}


def test_setting_a_cycle_silences_the_swing_until_a_whole_one_is_known(model, rows):
    driver, swing = model(), 0.2 + 0.15 * np.sin(np.arange(24) * np.pi / 12)
    assert [driver.tick(rows(share, 1000), 3600) for share in [*swing, *swing[:7]]][-1].shift
    driver = driver.restarted(model(alert={"cycle": "1d"}).tracker.model)
    reports = [driver.tick(rows(share, 1000), 3600) for share in [*swing[7:], *swing]]
    assert not any(report.shift for report in reports)
    assert reports[-1].reason is None

    driver.now += 3 * 86400
    assert not any(driver.tick(rows(share, 1000), 3600).shift for share in swing[5:])
