"""Days, weeks and months: their bounds, their figures and what outlasts what."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.batch import Label
from monitor.config.load import build_config
from monitor.errors import ConfigError
from monitor.ledger.calendar import Period
from monitor.model import fit_model
from tests.driver import START, Driver, batch_of, column, model_for, periods_of
from tests.support import ROOT, draw
from tests.trials import periods as trials
from tests.trials.populations import Population

DAY, BY_DAY = 86400, Period(1, "day")
REFERENCE = draw(np.random.default_rng(1), [0.8, 0.2], 4000)


@given(st.integers(3000, 30_000), st.sampled_from(["1d", "1w", "1mo"]))
def test_a_period_is_the_calendars(day, by):
    period, date = Period.parse(by), datetime.fromordinal(719_163 + day).date()
    number = int(period.numbers(np.array([day]))[0])
    start, end = (period.start(n, "Europe/Paris") for n in (number, number + 1))
    assert start.date() <= date < end.date()
    assert (start.hour, start.tzinfo) == (0, ZoneInfo("Europe/Paris"))
    assert {"1d": start.date() == date, "1w": start.weekday() == 0, "1mo": start.day == 1}[by]


@pytest.mark.parametrize("text", ["1h", "0d", "", "weekly-ish", "1.5w"])
def test_other_lengths_are_refused(text):
    with pytest.raises(ConfigError, match="Write 1d, 1w or 1mo"):
        Period.parse(text)


def test_weeks_begin_on_monday_in_the_models_zone(rows):
    model = model_for(*REFERENCE, timezone="Pacific/Auckland")
    monday = datetime(2026, 4, 6, tzinfo=ZoneInfo("Pacific/Auckland"))  # after a 25-hour Sunday
    times = monday.timestamp() + np.repeat([-1, 0], [300, 200])
    found = periods_of(model, [batch_of(rows(0.2, 500), times)], Period(1, "week"), START)[0]
    assert [(each.rows, each.start.date().isoformat()) for each in found] == [
        (300, "2026-03-30"),
        (200, "2026-04-06"),
    ]
    assert found[0].end == monday


@pytest.mark.slow
@pytest.mark.parametrize("mix", [[0.95, 0.05], [0.6, 0.3, 0.1]])
def test_intervals_hold_and_the_references_error_cancels_in_a_change(mix):
    population = Population.generated(mix, reference_rows=600, separation=1.5)
    share, width, _, change, change_width, _ = trials.under_label_shift(
        population, 40, 20_000, 0, 4
    )
    assert (0.9 <= share <= 0.995, 0.92 <= change <= 0.995) == (True, True)
    assert change_width < 0.7 * width


def test_labels_set_right_a_period_whose_scores_mislead(rng):
    model, shares = (
        model_for(*REFERENCE, labels={"sampling": "random"}),
        np.repeat([0.2, 0.5], 4000),
    )
    scores, labels = draw(rng, [0.8, 0.2], 8000)
    labels[4000:] |= rng.random(4000) < 0.375  # unseen by the model
    cells = np.where(rng.random(8000) < 0.1, labels, -1)
    _, later = trials.days_of(model, scores, shares > 0.3, cells)
    found = later.classes["c1"]
    assert (later.basis, later.audit_labels) == ("labels", np.count_nonzero(cells[4000:] >= 0))
    assert found.lower < 0.5 < found.upper < found.lower + 0.12
    assert found.change_lower < 0.3 < found.change_upper


def test_an_entitys_rows_are_not_independent(rows):
    scores, times = rows(0.2, 100).repeat(30, axis=0), np.full(3000, START)

    def width(**columns):
        batch = batch_of(scores, times, **columns)
        (report,) = periods_of(model_for(*REFERENCE), [batch], BY_DAY, START)[0]
        return report.classes["c1"].upper - report.classes["c1"].lower

    assert width(entities=[str(row // 30) for row in range(3000)]) > 4 * width()


def test_a_model_without_a_reference_has_periods(rng):
    prior = {"a": 0.8, "b": 0.2}
    settings = {"classes": list(prior), "training_prior": prior, "calibration": "none"}
    model = fit_model(
        "m", build_config({"models": {"m": settings}}, ROOT, "test").models["m"], None
    )
    scores = np.vstack([draw(rng, [1 - p, p], 4000, prior=[0.8, 0.2])[0] for p in (0.1, 0.5)])
    found = trials.days_of(model, scores, np.arange(8000) // 4000)
    assert [each.classes["b"].prevalence for each in found] == pytest.approx([0.1, 0.5], abs=0.025)


def a_week_of_traffic(rng, **settings):
    """A driver that has seen it, with labels a day late, and the same rows as a batch."""
    model = model_for(*REFERENCE, labels={"sampling": "random", "horizon": "2d"}, **settings)
    driver, parts, late = Driver(model), [], ()
    for part in range(28):
        scores, truths = draw(rng, [0.9 - part / 50, 0.1 + part / 50], 200)
        ids = [f"{part} {row}" for row in range(200)]
        driver.tick(scores, DAY / 4, ids=ids, segments=["eu", "us"] * 100)
        if part >= 4:
            late = tuple(Label(0, f"{part - 4} {n}", parts[-4][2][n]) for n in range(0, 200, 5))
            driver.tracker.add(replace(batch_of(scores[:0]), labels=late), driver.now, "http")
        cells = [f"c{k}" if row % 5 == 0 and part < 24 else "" for row, k in enumerate(truths)]
        parts.append((scores, np.full(200, driver.now), cells))
        driver = driver.restarted() if part % 9 == 0 else driver
    driver.tick(seconds=0)
    scores, times, cells = map(np.concatenate, zip(*parts, strict=True))
    return driver, batch_of(scores, times, truths=cells, segments=["eu", "us"] * 2800)


@pytest.mark.parametrize("segment", ["", "us"])
def test_the_daemons_periods_are_the_files_though_its_labels_have_expired(rng, segment):
    driver, batch = a_week_of_traffic(rng)
    assert driver.tracker.status([]).labels.joined < 400
    expected = periods_of(driver.tracker.model, [batch], BY_DAY, driver.now)[0]
    expected = [each for each in expected if each.segment == segment]
    found = driver.tracker.periods(BY_DAY, segment)
    assert len(found) == 8
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.start, ours.rows, ours.audit_labels) == (
            theirs.start,
            theirs.rows,
            theirs.audit_labels,
        )
        for field in ("prevalence", "lower", "change", "change_upper"):
            assert column(ours, field) == pytest.approx(
                column(theirs, field), abs=4e-3, nan_ok=True
            )


def test_periods_outlast_a_new_reference_and_other_classes(rng):
    driver, _ = a_week_of_traffic(rng)
    before, labels = driver.tracker.periods(BY_DAY, ""), {"sampling": "random", "horizon": "2d"}
    driver = driver.restarted(model_for(*draw(rng, [0.4, 0.3, 0.3], 900)))
    kept = driver.tracker.periods(BY_DAY, "")
    assert [column(each, "upper").tolist() for each in kept] == [
        column(each, "upper").tolist() for each in before
    ]
    retrained = model_for(*draw(rng, [0.8, 0.2], 4000), classes=["c1", "c0"], labels=labels)
    after = driver.reload(retrained).tracker.periods(BY_DAY, "")
    assert [(each.rows, each.audit_labels) for each in after] == [
        (each.rows, each.audit_labels) for each in before
    ]
    shares = [[each.classes["c1"].prevalence for each in found] for found in (before, after)]
    assert shares[1] == pytest.approx(shares[0], abs=0.04)
