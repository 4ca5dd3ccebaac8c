"""A multi-label model, beside a model of two classes for each of its classes."""

import dataclasses
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec.structs import asdict

from monitor import limits
from monitor.batch import NO_TRUTH, UNSURE_WORD, Batch, Label
from monitor.config.load import build_config
from monitor.errors import ConfigError
from monitor.events import changes, in_turn
from monitor.export.periods import PeriodsPanel, columns
from monitor.export.verdict import advice
from monitor.ledger.calendar import Period
from monitor.model import fit_model
from monitor.reference import Reference
from monitor.tracking.arrival import prepare
from tests.driver import START, Driver, batch_of, give_history, periods_of, replayed
from tests.support import ROOT
from tests.trials.multi_label import holds, shifted_in_turn

HOUR, DAY = 3600, 86400
MIDNIGHT = START // DAY * DAY
CLASSES, SHARES = ("toxic", "spam", "scam"), np.array([0.1, 0.3, 0.05])


def draw(rng, rows, shares=SHARES, sharpness=1.0):
    """Scores and labels. The shares may differ from row to row."""
    labels = rng.random((rows, 3)) < shares
    logits = 3 * (rng.normal(size=(rows, 3)) + 3 * labels - 1.5) + np.log(SHARES / (1 - SHARES))
    return 1 / (1 + np.exp(-sharpness * logits)), labels.astype(np.int16)


HELD_OUT = draw(np.random.default_rng(1), 4000)


def config_of(**settings):
    named = {} if "versions" in settings else {"reference": "unread"}
    return build_config({"models": {"m": named | settings}}, ROOT, "test").models["m"]


def guard(classes=CLASSES, later=(), **settings):
    own = list(map(CLASSES.index, classes))
    first, *later = (
        Reference(classes, *(each[:, own] for each in rows)) for rows in (HELD_OUT, *later)
    )
    return fit_model("m", config_of(**settings), first, later=later)


def alone(at, **settings):
    scores, labels = HELD_OUT
    reference = Reference(("no", "yes"), pair(scores[:, at]), labels[:, at].astype(int))
    return fit_model("m", config_of(**settings), reference, "yes")


def pair(scores):
    return np.c_[1 - scores.astype(np.float32), scores.astype(np.float32)]


def figures(share):
    return pytest.approx((share.prevalence, share.lower, share.upper), abs=1e-5)


def named(rows, first=0):
    return [f"row-{row}" for row in range(first, first + rows)]


def label(driver, labels, by_judge=False):
    given = tuple(Label(0, name, value, by_judge) for name, value in labels.items())
    empty = Batch(np.empty((0, 3), np.float32), np.empty(0), np.arange(0), labels=given)
    return driver.tracker.add(empty, driver.now, "http")


def one_by_one(scores):
    """A row for each class of each row, as OpenTelemetry's events give them."""
    return np.where(np.tile(np.eye(3, dtype=bool), (len(scores), 1)), scores.repeat(3, 0), np.nan)


def days_of(rng, days, rows, waves=()):
    """A batch that ends at midnight. Each wave has its class, its share, and its days."""
    times = MIDNIGHT - DAY * days + DAY * (np.arange(days * rows) + 0.5) / rows
    shares = np.tile(SHARES, (len(times), 1))
    for name, share, first, end in waves:
        shares[int(first * rows) : int(end * rows), CLASSES.index(name)] = share
    scores, labels = draw(rng, len(times), shares)
    return batch_of(scores, times, segments=rng.choice(["en", "de"], len(times))), labels


def of_class(batch, at):
    return dataclasses.replace(batch, scores=pair(batch.scores[:, at]))


def test_each_class_has_the_figures_of_its_own_model(rng):
    scores, segments = draw(rng, 3000, [0.4, 0.3, 0.01])[0], rng.choice(["en", "de"], 3000)
    scores[:2000, 0] = scores[2500:, 1] = np.nan
    (driver := Driver(guard())).tick(scores, segments=segments)
    for at, name in enumerate(CLASSES):
        known = ~np.isnan(scores[:, at])
        (other := Driver(alone(at))).tick(pair(scores[known, at]), segments=segments[known])
        for ours, theirs in zip(driver.reports, other.reports, strict=True):
            own = ours.classes[name]
            assert (own.prevalence, own.lower, own.upper) == figures(theirs.classes["yes"])
            assert (own.rows, own.basis, own.misfit) == (theirs.rows, theirs.basis, theirs.misfit)
        end = other.tracker.convergence("")[-1][1]
        assert driver.tracker.convergence("")[-1][at] == pytest.approx(end, abs=1e-5)
    report = driver.reports[0]
    assert (tuple(report.classes), report.rows, report.multi_label) == (CLASSES, 3000, True)
    assert driver.tracker.status(()).rows == {"http": 3000}


@pytest.mark.slow
def test_real_scores_under_a_shift_of_each_class_are_covered():
    ours, theirs, truths, moved = shifted_in_turn(references=4)
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert min(holds(ours, truths)[own].mean() for own in (moved, ~moved)) >= 0.93


def test_a_class_without_rows_is_named_and_holds_up_no_other(rng):
    driver, scores = Driver(guard()), draw(rng, 500)[0]
    assert driver.tick().reason == "the window has 0 of the 100 rows needed"
    scores[20:, 1] = np.nan
    report = driver.tick(scores)
    assert report.state == "ok"
    assert report.reason == 'for "spam", the window has 20 of the 100 rows needed'
    assert [own.prevalence is None for own in report.classes.values()] == [False, True, False]
    assert driver.tick(seconds=DAY).state == "stale"


def test_a_mix_may_give_some_classes_and_need_not_sum_to_one(rng):
    alert = {"baseline": {"toxic": 0.6, "spam": 0.7}, "segment_baselines": {"de": {"scam": 0.2}}}
    driver = Driver(guard(alert=alert, training_prior={"spam": 0.25}))
    whole = driver.tick(draw(rng, 300)[0], segments=["de"] * 300)
    counted = HELD_OUT[1].mean(axis=0)
    baselines, priors = zip(
        *((c.baseline, c.training_prior) for c in whole.classes.values()), strict=True
    )
    assert baselines == pytest.approx([0.6, 0.7, counted[2]], abs=1e-3)
    assert priors == pytest.approx([counted[0], 0.25, counted[2]], abs=1e-3)
    assert [own.baseline for own in driver.reports[1].classes.values()] == [None, None, 0.2]
    with pytest.raises(ConfigError, match=r"alert\.baseline names 'toxik'"):
        guard(alert={"baseline": {"toxik": 0.1}})


def test_the_manual_has_the_caps():
    model, text = guard(), (ROOT / "docs" / "limits.md").read_text("utf-8")
    assert (model.most_segments, model.sample_rows) == (333, limits.sample_rows(6))
    for heads in (8, limits.HEADS):
        rows = (cap(2 * heads) for cap in (limits.sample_rows, limits.waiting_rows))
        figures = " | ".join(f"{each:,}" for each in (limits.head_segments(heads), *rows))
        assert f"| {heads}, multi-label | {figures} |" in text


def test_too_many_classes_are_refused():
    shape = (50, limits.HEADS + 1)
    reference = Reference(tuple(map(str, range(shape[1]))), np.zeros(shape), np.zeros(shape, int))
    with pytest.raises(ConfigError, match=r"201 label columns.* may have 200 classes"):
        fit_model("m", config_of(), reference)


def test_one_budget_of_false_alarms_covers_all_classes(rng):
    batch, _ = days_of(rng, 8, 1500, [("scam", 0.09, 6, 8)])

    def fired(model, batch):
        events = replayed(model, batch)[1]
        return [(e.report.time, e.report.segment, e.subject) for e in events if e.fires]

    ours = fired(guard(alert={"false_alarm_every": "30d"}), batch)
    assert ours == fired(alone(2, alert={"false_alarm_every": "90d"}), of_class(batch, 2)) != []


def test_each_wave_pages_once_by_its_own_name_and_the_first_end_is_no_new_page(rng):
    batch, _ = days_of(rng, 10, 1500, [("toxic", 0.5, 5, 8), ("scam", 0.2, 6, 7)])
    events = replayed(guard(), batch)[1]
    own = [e for e in events if e.subject == "unusual" and not e.report.segment]
    assert [e.title for e in own if e.turn != "changed"] == [
        "unusual alert fired (toxic up)",
        "unusual alert fired anew (scam up)",
        "unusual alert cleared",
    ]
    days = [(e.report.time.timestamp() - MIDNIGHT) // DAY + 10 for e in own]
    assert days == [5, 6, 7, 8]
    assert {advice(event.report) for event in events if not event.report.alerting} == {""}


@pytest.mark.slow
def test_a_replay_and_a_daemon_that_is_restarted_give_the_same_events(rng):
    batch, _ = days_of(rng, 8, 600, [("toxic", 0.5, 5, 7.5), ("scam", 0.4, 6, 6.5)])
    driver, latest, events = Driver(guard()), (), []
    driver.now = float(batch.times[0])
    for hour in range(8 * 24):
        rows = batch[25 * hour : 25 * hour + 25]
        driver.tracker.add(rows, rows.times, "http")
        driver.now = MIDNIGHT - 8 * DAY + HOUR * (hour + 1)
        driver.tick(seconds=0)
        for reports in (*in_turn(latest, driver.tracker.turns()), driver.reports):
            events, latest = events + changes(latest, reports), reports
        driver = driver.restarted() if hour > 120 and hour % 5 == 0 else driver

    def told(events):
        return [
            (e.report.time.date(), e.report.segment, e.title, e.since) for e in events if e.is_alert
        ]

    assert told(events) == told(replayed(guard(), batch)[1])
    assert sum(e.pages for e in events if not e.report.segment) == 2


def test_periods_are_those_of_each_class_alone(rng):
    batch, labels = days_of(rng, 3, 1500, [("spam", 0.6, 2, 3)])
    labels[rng.random(labels.shape) < 0.9] = NO_TRUTH
    settings, day = {"labels": {"sampling": "random"}}, Period(1, "day")
    ours = periods_of(guard(**settings), [dataclasses.replace(batch, truths=labels)], day, START)[0]
    for at, name in enumerate(CLASSES):
        cells = np.array(["no", "yes", ""], object)[labels[:, at]]
        rows = dataclasses.replace(of_class(batch, at), truths=cells)
        theirs = periods_of(alone(at, **settings), [rows], day, START)[0]
        assert len(ours) == len(theirs) == 9
        for one, other in zip(ours, theirs, strict=True):
            own, expected = asdict(one.classes[name]), asdict(other.classes["yes"])
            expected = {field: value for field, value in expected.items() if value is not None}
            expected |= {"rows": other.rows, "basis": other.basis, "misfit": other.misfit}
            assert {field: own[field] for field in expected} == pytest.approx(expected, abs=1e-4)
            assert own["audited"] is not None


def test_the_chart_has_each_class_wherever_its_own_model_has_it(rng):
    batch, _ = days_of(rng, 2, 2000, [("spam", 0.7, 1, 2)])
    batch.scores[rng.random(len(batch)) < 0.7, 0] = batch.scores[:2000, 2] = np.nan
    past = replayed(guard(), batch)[0].charts()[""]()
    points = past.points
    assert past.classes == CLASSES
    assert (points["start"][1:] >= points["end"][:-1]).all()
    for at in range(3):
        rows = of_class(batch[~np.isnan(batch.scores[:, at])], at)
        theirs = replayed(alone(at), rows)[0].charts()[""]().points[:-1]
        ours = points[np.isin(points["end"], theirs["end"])]
        np.testing.assert_allclose(ours["lower"][:, at], theirs["lower"][:, 1], atol=1e-5)
    assert np.isnan(points["prevalence"][points["end"] < MIDNIGHT - DAY, 2]).all()
    assert points["class_shift"].any(axis=0).tolist() == [False, True, False]


def test_adding_and_dropping_a_class_keeps_the_others_history(rng):
    batch, _ = days_of(rng, 6, 1000)
    driver = Driver(guard(CLASSES[:2]))
    driver.now = MIDNIGHT - DAY
    driver.tracker.add(
        dataclasses.replace(early := batch[:5000], scores=early.scores[:, :2]), early.times, "http"
    )
    before = driver.tick(seconds=0).classes["spam"]
    assert before.usual is not None

    after = driver.reload(guard(("scam", "spam"))).tick(seconds=0)
    assert (list(after.classes), after.classes["spam"]) == (["scam", "spam"], before)
    driver.tracker.add(
        dataclasses.replace(late := batch[5000:], scores=late.scores[:, [2, 1]]), late.times, "http"
    )
    driver.tick(seconds=DAY)
    days = (driver := driver.restarted()).tracker.periods(Period(1, "day"), "")
    assert [list(day.classes) for day in days] == [["spam", "toxic"]] * 5 + [["scam", "spam"]]
    assert [own.rows for day in days for own in day.classes.values()] == [1000] * 12
    assert list(driver.reload(guard()).tracker.usual()) == ["toxic", "spam"]


def test_rows_that_were_read_for_other_classes_are_refused(rng):
    driver = Driver(guard())
    arrival = prepare(driver.tracker.model, batch_of(draw(rng, 5)[0]), START, "http")
    (receipt,), _ = driver.reload(guard(CLASSES[::-1])).tracker.inbox.put([arrival], START, "http")
    assert [(each.reason, each.rows) for each in receipt.rejections] == [("wrong_version", 5)]


def test_one_ids_classes_may_come_apart_and_its_label_reaches_each(rng):
    scores, labels = draw(rng, 400)
    truths = dict(zip(named(400), map(tuple, labels.tolist()), strict=True))
    whole, apart = (Driver(guard(labels={"sampling": "random"})) for _ in range(2))
    whole.add(scores, ids=named(400))
    for _ in range(2):
        apart.add(one_by_one(scores), ids=np.repeat(named(400), 3))
    for driver in (whole, apart):
        assert label(driver, truths).joined.all()
    assert apart.tick().classes == whole.tick().classes
    assert [own.audited for own in apart.tick().classes.values()] == pytest.approx(
        labels.mean(axis=0), abs=0.01
    )
    assert apart.tracker.status(()).repeated == 1200


def test_a_label_changes_only_its_own_classes_until_it_is_taken_back(rng):
    driver = Driver(guard(labels={"sampling": "queue"}))
    driver.tick(draw(rng, 2000)[0], ids=named(2000))
    first, second, *rest = driver.tracker.inbox.queue()

    def after(labels):
        nonlocal driver
        label(driver, labels)
        (driver := driver.restarted()).tick(seconds=HOUR)
        return {row.id: row.label for row in driver.tracker.queue_labels()}

    unsure = dict.fromkeys(CLASSES, "unsure")
    given = after({first: (1, NO_TRUTH, NO_TRUTH), second: UNSURE_WORD})
    assert given == {first: {"toxic": "1"}, second: unsure}
    assert driver.tracker.inbox.queue() == rest
    assert after({first: (NO_TRUTH, NO_TRUTH, 0), second: None}) == {
        first: {"toxic": "1", "scam": "0"}
    }
    assert driver.tracker.inbox.queue() == [second, *rest]


def test_only_a_label_that_no_class_has_a_row_for_waits_and_is_unmatched(rng):
    driver, scores = Driver(guard(labels={"sampling": "random", "horizon": "5d"})), draw(rng, 9)[0]
    scores[:, 1] = np.nan
    driver.tick(scores, ids=named(9))
    driver.tick(seconds=3 * DAY)
    label(driver, dict.fromkeys(["row-1", "row-2", "early", "nobody"], (0, 1, 0)))
    counts = []
    for day in range(7):
        driver.tick(scores[:1], seconds=DAY, ids=["early" if day == 1 else f"day-{day}"])
        counts.append(driver.tracker.status(()).labels)
    assert [each.waiting for each in counts] == [2, 1, 1, 1, 1, 0, 0]
    assert (counts[1].joined, counts[-1].unmatched) == (3, 1)


@pytest.mark.parametrize("apart", [False, True])
def test_one_queue_favours_rows_in_doubt_for_any_class_and_its_labels_correct_each(rng, apart):
    driver = Driver(guard(labels={"sampling": "queue", "per_day": 300}, window="4d"))
    scores, labels = draw(rng, 24_000)
    labels[:, 1] |= rng.random(24_000) < 0.2  # which the scores do not show
    for first in range(0, 24_000, 250):
        rows, ids = scores[first : first + 250], named(250, first)
        driver.now += HOUR
        driver.add(one_by_one(rows) if apart else rows, ids=np.repeat(ids, 1 + 2 * apart))
    drawn = [int(name[4:]) for name in driver.tracker.inbox.queue()]
    assert len(drawn) == pytest.approx(4 * 300, rel=0.2)
    in_doubt = (scores > 0.2) & (scores < 0.8)
    assert (in_doubt[drawn].mean(axis=0) > 1.5 * in_doubt.mean(axis=0)).all()

    receipt = label(driver, {f"row-{row}": tuple(labels[row].tolist()) for row in drawn})
    assert not receipt.not_drawn.any()
    report = driver.tick()
    assert report.audit_labels == pytest.approx(len(drawn), rel=0.05)
    for own, truth in zip(report.classes.values(), labels.mean(axis=0), strict=True):
        assert own.audited_lower < truth < own.audited_upper < truth + 0.1


def test_a_flood_of_rows_with_different_classes_is_counted_exactly(rng):
    driver = Driver(guard().but(sample_rows=1000))
    for _ in range(4):
        report = driver.tick(one_by_one(draw(rng, 3000)[0]))
    assert [own.rows for own in report.classes.values()] == [12_000] * 3
    assert [own.prevalence for own in report.classes.values()] == pytest.approx(SHARES, abs=0.05)


def test_history_teaches_each_class_what_is_usual_and_brings_its_labels(rng):
    batch, labels = days_of(rng, 7, 1000, [("toxic", 0.3, 0, 7)])
    batch.scores[:5000, 2], batch.truths = np.nan, labels
    driver = Driver(guard(labels={"sampling": "random"}))
    assert give_history(driver.tracker, [batch], START) == 7000
    usual = driver.restarted().tracker.usual("de")
    assert {name: own.mean for name, own in usual.items()} == pytest.approx(
        {"toxic": 0.3, "spam": 0.3}, abs=0.03
    )
    last = driver.tracker.periods(Period(1, "day"), "")[-1]
    assert last.start == datetime.fromtimestamp(MIDNIGHT - DAY, UTC)
    audited = [own.audited for own in last.classes.values()]
    assert audited == pytest.approx(labels[6000:].mean(axis=0), abs=0.005)


@pytest.mark.parametrize("sampling", ["random", "queue"])
def test_history_brings_a_judges_labels_as_live_rows_do(rng, sampling):
    batch, labels = days_of(rng, 3, 3000)
    labels[:, 1] |= rng.random(len(labels)) < 0.3  # which the scores do not show
    luck = rng.random((len(labels), 1))
    batch.truths, batch.judged = (np.where(luck < share, labels, NO_TRUTH) for share in (0.02, 0.5))
    live = Driver(guard(labels={"sampling": "random"}))
    live.tracker.add(batch, START, "http")
    live.tick()
    past = Driver(
        guard(labels={"sampling": sampling, "judge_per_day": 500 * (sampling == "queue")})
    )
    give_history(past.tracker, [batch], START)
    theirs, ours = (each.tracker.periods(Period(1, "day"), "")[-1] for each in (live, past))
    assert ours.judge_labels == theirs.judge_labels == np.count_nonzero(luck[6000:] < 0.5)
    spam = ours.classes["spam"]
    assert labels[6000:, 1].mean() - 0.08 < spam.lower < labels[6000:, 1].mean() < spam.upper


@pytest.mark.parametrize("door", ["history", "live"])
def test_each_row_is_read_against_its_own_version(rng, door):
    """The second version gives far higher scores to the same rows."""
    lifted = (HELD_OUT[0] ** 0.2, HELD_OUT[1])
    driver = Driver(guard(later=[lifted], versions={"v1": "one", "v2": "two"}))
    batch, labels = days_of(rng, 2, 4000)
    batch.versions = rng.integers(2, size=len(batch))
    batch.scores[batch.versions == 1] **= 0.2
    if door == "history":
        give_history(driver.tracker, [batch], START)
    else:
        driver.tracker.add(batch, START, "http")
        driver.tick()
    last = driver.tracker.periods(Period(1, "day"), "")[-1]
    shares = [own.prevalence for own in last.classes.values()]
    assert shares == pytest.approx(labels[4000:].mean(axis=0), abs=0.015)


def test_a_class_that_stops_within_a_week_has_no_change_in_it(rng):
    batch, week = days_of(rng, 25, 2000, [("spam", 0.6, 18, 19)])[0], Period(1, "week")
    batch.scores[19 * 2000 :, 1] = np.nan  # after a Monday, with its peak
    panel = PeriodsPanel(week, periods_of(guard(), [batch], week, START)[0])
    assert panel.changes == []
    table = columns([each for each in panel.by_segment[""] if not each.partial][-1:])
    assert table["partial"] == [False, True, False]


def test_the_alert_of_a_class_whose_scores_stop_ends_after_a_month(rng):
    driver = Driver(guard())
    driver.tick(draw(rng, 3000, [0.1, 0.7, 0.05])[0])
    shifted = []
    for _ in range(4):
        scores = draw(rng, 500)[0] * [1, np.nan, 1]
        shifted.append(driver.tick(scores, seconds=9 * DAY).classes["spam"].shift)
    assert shifted == [True, True, True, False]
