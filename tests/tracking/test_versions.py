"""Versions of a model side by side: one mix, one history and one set of alerts."""

import numpy as np
import pytest

from monitor.config.load import build_config
from monitor.config.values import DAY, HOUR
from monitor.ledger.calendar import Period
from monitor.model import fit_model
from monitor.reference import Reference
from tests.driver import START, Driver, periods_of, replayed, whole_of
from tests.support import ROOT
from tests.tracking.test_judge import figures, holds
from tests.trials import rollouts
from tests.trials.judging import RANDOM, cells
from tests.trials.populations import Population
from tests.trials.rollouts import batch_with, versioned, weaker

SHARE, MIDNIGHT, DAILY = 0.1, START // DAY * DAY, Period(1, "day")
FIRST = Population.generated([1 - SHARE, SHARE], prior=[1 - SHARE, SHARE])
SECOND = weaker(FIRST)
KNOWN = {"old": FIRST, "new": SECOND, "next": weaker(FIRST, lean=-1)}


def model_of(*names, **settings):
    """With no names, the old model as a plain `reference`."""
    named = {"versions": dict.fromkeys(names, "unread")} if names else {"reference": "unread"}
    settings = {"window": "4000"} | named | settings
    config = build_config({"models": {"m": settings}}, ROOT, "test").models["m"]
    first, *later = (Reference(("c0", "c1"), *KNOWN[name].reference) for name in names or ["old"])
    return fit_model("m", config, first, later=later)


def traffic(rng, times, later, share=SHARE, fault=None, labelled=0):
    """`later` is each row's chance of the second version, whose scores a `fault` may spoil."""
    labels = (rng.random(len(times)) < share).astype(int)
    versions = (rng.random(len(times)) < later).astype(int)
    scores = versioned(rng, (FIRST, SECOND), labels, versions)
    if fault:
        scores[versions == 1] = FAULTS[fault](rng, scores[versions == 1])
    truths = cells(labels, rng.random(len(times)) < labelled)
    return batch_with(scores, versions, times, truths=truths)


def _lifted(_, scores):
    lifted = scores * [1, 12]
    return lifted / lifted.sum(axis=1, keepdims=True)


FAULTS = {
    "lifted": _lifted,
    "noise": lambda rng, scores: rng.dirichlet([2, 2], len(scores)),
    "stuck": lambda rng, scores: np.where(rng.random((len(scores), 1)) < 0.4, [0.2, 0.8], scores),
    "swapped": lambda _, scores: scores[:, ::-1],
}


def hours(driver, rng, count, later, **how):
    """A report for each hour of 1,000 rows."""
    reports = []
    for chance in np.broadcast_to(later, count):
        times = driver.now + HOUR * (np.arange(1000) + 0.5) / 1000
        driver.now += HOUR
        driver.tracker.add(traffic(rng, times, chance, **how), driver.now, "http")
        reports.append(driver.tick(seconds=0))
    return reports


def days(first, end, rows=3000):
    return MIDNIGHT + DAY * (first - 30 + (np.arange((end - first) * rows) + 0.5) / rows)


def begun(model, batch):
    return [event for event in replayed(model, batch)[1] if event.turn == "began"]


def test_a_rollout_and_its_way_back_empty_nothing_and_raise_nothing(rng):
    ramp = np.r_[[0] * 4, 0.002, 0.01, 0.1, 0.5, 0.9, [1] * 5, 0.5, 0.01, [0] * 5]
    reports = hours(Driver(model_of("old", "new")), rng, len(ramp), ramp)[3:]
    assert {(each.state, each.rows, each.alerting) for each in reports} == {("ok", 4000, False)}
    assert np.mean([holds(each, SHARE) for each in reports]) >= 0.9
    for report in reports:
        assert sum(own.rows for own in report.versions.values()) == 4000
    assert [own.rows for own in reports[10].versions.values()] == [0, 4000]
    assert [own.state for own in reports[-1].versions.values()] == ["ok", "too_few_rows"]


def test_weeks_with_a_rollout_page_for_a_wave_alone(rng):
    times = days(0, 20)
    day = (times - times[0]) / DAY
    later = np.interp(day, [10, 13, 15, 17], [0, 1, 1, 0])
    assert begun(model_of("old", "new"), traffic(rng, times, later)) == []
    wave = np.where((day > 11.5) & (day < 12.5), 3 * SHARE, SHARE)
    events = begun(model_of("old", "new"), traffic(rng, times, later, wave))
    assert sorted(event.subject for event in events) == ["shift", "unusual"]
    assert all(11.5 < (each.report.time.timestamp() - times[0]) / DAY < 11.7 for each in events)


@pytest.mark.parametrize("start", [12.2, 12.6])
@pytest.mark.parametrize("back", [False, True])
def test_a_wave_in_a_versions_first_hours_does_not_become_the_usual(rng, start, back):
    times = days(0, 17)
    day = (times - times[0]) / DAY
    wave, model = (day > start) & (day < start + 0.3), model_of("old", "new")
    batch = traffic(rng, times, wave if back else day > start, np.where(wave, 4 * SHARE, SHARE))
    assert [each.subject for each in begun(model, batch)].count("unusual") == 1
    next_day = replayed(model, batch[: (day < 13.5).sum()])[0]
    assert next_day.usual()["c1"].mean == pytest.approx(SHARE, abs=0.02)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_version_stays_named_for_as_long_as_it_is_left_out(rng, fault):
    driver = Driver(model_of("old", "new"))
    hours(driver, rng, 4, 0.3)
    reports = hours(driver, rng, 40, 0.3, fault=fault)[4:]
    assert all(each.versions["new"].misfit for each in reports)
    assert len({each.misfit_since for each in reports}) == 1


def test_a_version_with_a_new_reference_is_compared_anew(rng):
    driver = Driver(model_of("old", "new", labels=RANDOM))
    broken = hours(driver, rng, 8, 0.5, fault="noise", labelled=0.3)[-1].versions["new"]
    assert broken.accuracy_change_upper < -0.1
    config, references = driver.tracker.model.config, [FIRST.reference, SECOND.draw(rng, 3000)]
    first, second = (Reference(("c0", "c1"), *each) for each in references)
    driver.reload(fit_model("m", config, first, later=[second]))
    assert hours(driver, rng, 8, 0.5, labelled=0.3)[-1].versions["new"].accuracy_change > -0.05


@pytest.mark.parametrize("labelled", [0, 0.05])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_version_that_misfits_is_named_and_left_out_of_the_window(rng, fault, labelled):
    driver = Driver(model_of("old", "new", labels=RANDOM))
    hours(driver, rng, 4, 0.3, labelled=labelled)
    report = hours(driver, rng, 5, 0.3, fault=fault, labelled=labelled)[-1]
    assert report.misfit_reason.startswith('in version "new"')
    assert [own.misfit for own in report.versions.values()] == [False, True]
    assert figures(report) == pytest.approx(figures(report.versions["old"]))
    assert holds(report, SHARE)


@pytest.mark.parametrize("fault", FAULTS)
def test_it_is_left_out_of_a_file_and_its_periods(rng, fault):
    model, batch = model_of("old", "new"), traffic(rng, days(0, 3), 0.3, fault=fault)
    for report in (whole_of(model, [batch]), *periods_of(model, [batch], DAILY, START)[0]):
        assert figures(report) == pytest.approx([SHARE] * 3, abs=0.03)
        assert report.misfit
        assert 'version "new"' in report.misfit_reason
        assert not report.shift


@pytest.mark.parametrize(("fault", "part"), [*((each, 0.3) for each in FAULTS), ("swapped", 0.05)])
def test_it_raises_no_other_alert_and_hides_no_wave(rng, fault, part):
    times = days(0, 16)
    day = (times - times[0]) / DAY
    share = np.where(day > 15, 3 * SHARE, SHARE)
    events = begun(model_of("old", "new"), traffic(rng, times, part * (day > 12), share, fault))
    found = [(each.subject, (each.report.time.timestamp() - times[0]) // DAY) for each in events]
    assert sorted(found) == [("misfit", 12), ("shift", 15), ("unusual", 15)]


def test_a_small_canary_with_swapped_classes_says_so_in_place_of_an_estimate(rng):
    report = hours(Driver(model_of("old", "new")), rng, 6, 0.05, fault="swapped")[-1]
    assert report.versions["new"].state == "error"
    assert "in another order" in report.versions["new"].reason
    assert "in another order" in report.misfit_reason
    assert holds(report, SHARE)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_canary_too_small_for_the_window_is_tested_and_a_rollback_ends_its_misfit(rng, fault):
    driver = Driver(model_of("old", "new", window="auto"))
    hours(driver, rng, 4, 0)
    during = hours(driver, rng, 8, 0.05, fault=fault)
    assert during[-1].versions["new"].state == "too_few_rows"
    assert all(each.misfit_reason.startswith('in version "new"') for each in during[3:])
    assert figures(during[-1]) == pytest.approx(figures(during[-1].versions["old"]))
    after = hours(driver, rng, 8, 0)
    assert not any(each.alerting for each in after[4:])


@pytest.mark.parametrize("later", [0.002, 0.05, 0.5, 0.998])
def test_a_flood_in_both_versions_is_no_swap(rng, later):
    driver = Driver(model_of("old", "new"))
    hours(driver, rng, 4, later)
    reports = hours(driver, rng, 6, later, share=0.9)
    assert not any(each.misfit for each in reports)
    assert all(each.shift for each in reports)
    assert holds(reports[-1], 0.9)


@pytest.mark.parametrize("points", [0, 3])
def test_the_change_in_accuracy_holds_the_truth(points):
    held, told_apart, withheld = rollouts.comparisons(FIRST, points, runs=20)
    assert held >= 0.85
    assert withheld <= 0.1
    assert told_apart >= 0.7 if points else told_apart <= 0.1


def by_version(report):
    return {name: (own.rows, *figures(own)) for name, own in report.versions.items() if own.rows}


def day_rows(driver):
    return sum(each.rows for each in driver.tracker.periods(DAILY, ""))


GOING_ON = pytest.mark.parametrize("go_on", [Driver.reload, Driver.restarted])


@GOING_ON
@pytest.mark.parametrize("names", [("old", "new"), ("new", "old"), ("next", "old", "new")])
def test_versions_may_be_reordered_or_added(rng, go_on, names):
    driver = Driver(model_of("old", "new", labels=RANDOM))
    before = hours(driver, rng, 6, 0.4, labelled=0.1)[-1]
    after = (driver := go_on(driver, model_of(*names, labels=RANDOM))).tick(seconds=1)
    assert tuple(after.versions) == names
    assert figures(after) == pytest.approx(figures(before), abs=1e-3)
    for name, expected in by_version(before).items():
        assert by_version(after)[name] == pytest.approx(expected, abs=1e-3)
    assert (day_rows(driver), after.audit_labels) == (6000, before.audit_labels)
    if names[0] == "new":
        change = before.versions["new"].accuracy_change
        assert after.versions["old"].accuracy_change == pytest.approx(-change)


@GOING_ON
@pytest.mark.parametrize("kept", ["old", "new"])
def test_a_removed_version_leaves_the_window_and_stays_in_the_history(rng, go_on, kept):
    driver = Driver(model_of("old", "new", labels=RANDOM))
    before = hours(driver, rng, 6, 0.4, labelled=0.1)[-1]
    after = (driver := go_on(driver, model_of(kept, labels=RANDOM))).tick(seconds=1)
    assert (after.state, after.alerting, list(after.versions)) == ("ok", False, [kept])
    assert before.versions[kept].rows <= after.rows <= 4000
    assert holds(after, SHARE)
    assert day_rows(driver) == 6000
    assert holds(driver.restarted().tracker.periods(DAILY, "")[0], SHARE)


@GOING_ON
@pytest.mark.parametrize("named", [{"version": "old"}, {}], ids=["named", "unnamed"])
def test_a_lone_reference_becomes_the_first_version(rng, go_on, named):
    driver = Driver(model_of(labels=RANDOM, **named))
    before = hours(driver, rng, 6, 0, labelled=0.1)[-1]
    after = (driver := go_on(driver, model_of("old", "new", labels=RANDOM))).tick(seconds=1)
    assert (after.rows, after.audit_labels, day_rows(driver)) == (4000, before.audit_labels, 6000)
    assert figures(after) == pytest.approx(figures(before), abs=1e-4)
    assert after.versions["old"].accuracy == before.accuracy
