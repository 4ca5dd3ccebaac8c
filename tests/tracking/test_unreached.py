"""Rows for which no label speaks, as they were blocked or left a reviewer unsure."""

import numpy as np
import pytest

from monitor.config.values import DAY
from monitor.export.verdict import message, on_labels
from monitor.ledger.calendar import Period
from tests.driver import START, Driver, batch_of, model_for, periods_of, whole_of
from tests.support import draw
from tests.tracking.test_judge import holds, send, width
from tests.trials.judging import RANDOM, cells

ROWS, SHARE, EDGE = 10_000, 0.02, 0.3  # 1.8% of the rows score above the edge
MIX = [1 - SHARE, SHARE]
REFERENCE = draw(np.random.default_rng(1), MIX, 20_000, prior=MIX, separation=2.2)
ACTING = {"threshold": EDGE, "positive_class": "c1"}


def payments(rng, fault=False, let_through=0.0, labelled=1.0):
    """Scores, classes and labels. A `fault` gives 2% of the honest rows high scores."""
    scores, classes = draw(rng, MIX, ROWS, prior=MIX, separation=2.2)
    hit = (rng.random(ROWS) < 0.02 * fault) & (classes == 0)
    scores[hit] = rng.choice(scores[scores[:, 1] >= EDGE], hit.sum())
    chances = np.where(scores[:, 1] >= EDGE, let_through, 1) * labelled
    return scores, classes, cells(classes, rng.random(ROWS) < chances)


def fourth_day(rng, sampling="random", settings=ACTING, fault=False, **how):
    """The report, and that day's scores and classes. A fault begins on the third."""
    model = model_for(*REFERENCE, window=str(ROWS), labels={"sampling": sampling}, **settings)
    driver = Driver(model)
    for day in range(4):
        scores, classes, truths = payments(rng, fault and day > 1, **how)
        report = driver.tick(scores, DAY, truths=truths)
    return report, scores, classes


@pytest.mark.parametrize("sampling", ["random", "by_score"])
@pytest.mark.parametrize("settings", [ACTING, {}], ids=["threshold", "none"])
@pytest.mark.parametrize("fault", [False, True])
def test_blocked_rows_may_be_of_any_class(rng, sampling, settings, fault):
    report, scores, classes = fourth_day(rng, sampling, settings, fault)
    blocked, own = scores[:, 1] >= EDGE, report.classes["c1"]
    known = np.mean(classes * ~blocked)
    for lower, upper in ((own.lower, own.upper), (own.audited_lower, own.audited_upper)):
        assert lower < known + 0.002
        assert known + blocked.mean() - 0.002 < upper < known + blocked.mean() + 0.02
    assert report.unreached_share == pytest.approx(blocked.mean(), rel=0.3)
    withheld = (report.accuracy, report.expected_accuracy, own.precision, own.recall)
    withheld += (own.expected_precision, own.expected_recall, own.restoring_threshold)
    assert set(withheld) == {None}
    told = " ".join(message(report))
    assert "let a small random part through" in told
    assert "Trust the labels" not in told


@pytest.mark.parametrize("sampling", ["random", "by_score"])
@pytest.mark.parametrize("fault", [False, True])
def test_letting_a_part_through_narrows_it_again(rng, sampling, fault):
    before = fourth_day(rng, sampling, fault=fault)[0]
    report, scores, classes = fourth_day(rng, sampling, fault=fault, let_through=0.2)
    assert holds(report, classes.mean())
    assert width(report) < (0.7 if sampling == "by_score" else 1) * width(before)
    if sampling == "by_score":
        precision = classes[scores[:, 1] >= EDGE].mean()
        assert report.unreached_share is None
        assert report.classes["c1"].precision == pytest.approx(precision, abs=0.15)


@pytest.mark.parametrize("settings", [ACTING, {}], ids=["threshold", "none"])
def test_a_reference_without_the_blocked_rows_says_nothing_of_them(rng, settings):
    kept = REFERENCE[0][:, 1] < EDGE
    model = model_for(*(each[kept] for each in REFERENCE), window=str(ROWS), **settings)
    for fault in (False, True):
        scores, classes, _ = payments(rng, fault)
        report = Driver(model).tick(scores)
        assert holds(report, classes.mean())
        assert report.unreached_share == pytest.approx(np.mean(scores[:, 1] >= EDGE), rel=0.3)
        assert report.classes["c1"].restoring_threshold is None


def test_a_file_and_its_periods_allow_for_them(rng):
    days = [payments(rng, fault=True) for _ in range(3)]
    batches = [
        batch_of(scores, START - (5 - at) * DAY, truths=truths)
        for at, (scores, _, truths) in enumerate(days)
    ]
    model = model_for(*REFERENCE, labels=RANDOM, **ACTING)
    periods = periods_of(model, batches, Period(1, "day"), START)[0]
    for report in (whole_of(model, batches), *periods):
        assert holds(report)
        assert report.unreached_share == pytest.approx(0.038, rel=0.3)
        assert report.accuracy is None


def honest(classes, labels, runs):
    """Reports on windows of which so many random rows have a label."""
    rng, mix = np.random.default_rng([classes, labels]), np.full(classes, 1 / classes)
    rows, shape = max(2000, 2 * labels), {"separation": 2.0}
    for run in range(runs):
        if not run % 10:
            model = model_for(*draw(rng, mix, 3000, **shape), labels=RANDOM, window=str(rows))
        scores, truths = draw(rng, mix, rows, **shape)
        yield Driver(model).tick(scores, truths=cells(truths, np.arange(rows) < labels))


@pytest.mark.parametrize("classes", [2, 26])
def test_honest_labels_are_seldom_doubted(classes):
    reports = list(honest(classes, 500, 40))
    assert sum(bool(each.unreached_share) for each in reports) <= 2
    assert sum(each.labels_differ for each in reports) <= 4


@pytest.mark.parametrize("given_up", [0.25, 0.6])
def test_unsure_rows_may_be_of_any_class_and_raise_no_alert(rng, given_up):
    """The reviewers give up on some rows of one class, so the rest are no random sample."""
    mix, shape = [0.8, 0.2], {"separation": 1.2}
    model = model_for(*draw(rng, mix, 5000, **shape), labels=RANDOM, window="5000")
    sure, unsure = Driver(model), Driver(model)
    for _ in range(6):
        scores, classes = draw(rng, mix, 5000, **shape)
        truths = cells(classes, rng.random(5000) < 0.2)
        hard = (truths == "c1") & (rng.random(5000) < given_up)
        plain = sure.tick(scores, DAY, truths=truths)
        report = unsure.tick(scores, DAY, truths=np.where(hard, "unsure", truths))
        assert not report.alerting
        assert holds(report, classes.mean())
    own = report.classes["c1"]
    assert own.audited_lower < classes.mean() < own.audited_upper
    assert width(report) > 1.5 * width(plain)


def test_a_row_leaves_the_queue_with_any_answer_and_returns_when_that_is_taken_back(model, rows):
    driver = model(labels={"sampling": "queue"})
    ids = [f"row-{row}" for row in range(3000)]
    driver.tick(rows(0.2, 3000), ids=ids)
    driver.tick(seconds=600)
    queue = driver.tracker.inbox.queue()
    first, second, *rest = queue

    def counts():
        driver.tick(seconds=0)
        found = driver.tracker.status(()).labels
        return found.queued, found.joined, found.replaced

    assert driver.tracker.status(()).labels.queue_age == pytest.approx(600, abs=1)
    other = next(name for name in ids if name not in queue)
    receipt = send(driver, {first: "unsure", second: "c1", other: "c1"}, by_judge=False)
    assert receipt.not_drawn.tolist() == [False, False, True]
    assert (driver.tracker.inbox.queue(), counts()) == (rest, (len(rest), 2, 0))
    for said in ("c1", "c0"):
        send(driver, {second: said}, by_judge=False)
        assert counts() == (len(rest), 2, said == "c0")
    send(driver, {first: None, second: None}, by_judge=False)
    assert counts() == (len(queue), 0, 1)
    driver = driver.restarted()
    assert (driver.tracker.inbox.queue(), counts()[:2]) == (queue, (len(queue), 0))
    send(driver, dict.fromkeys(queue, "c0"), by_judge=False)
    assert counts()[:2] == (0, len(queue))
    assert driver.tracker.status(()).labels.queue_age is None


@pytest.mark.parametrize("mix", [[0.8, 0.2], [0.99, 0.01]])
def test_as_many_labels_as_it_asks_for_halve_the_interval(rng, mix):
    shape = {"prior": mix, "separation": 0.6}
    model = model_for(*draw(rng, mix, 1000, **shape), labels=RANDOM, window=str(ROWS))
    days = [draw(rng, mix, ROWS, **shape) for _ in range(6)]

    def stream(labels):
        driver = Driver(model)
        chosen = np.arange(ROWS) < labels
        return [driver.tick(scores, DAY, truths=cells(y, chosen)) for scores, y in days][-1]

    def file(labels):
        scores, classes = days[0]
        return whole_of(model, [batch_of(scores, truths=cells(classes, np.arange(ROWS) < labels))])

    for report, when in ((stream, "a day"), (file, "in all")):
        before = report(0)
        assert f"labels {when} would halve" in on_labels(before)[0]
        assert 0.15 < width(report(before.labels_to_halve)) / width(before) < 0.6


def test_a_bucket_may_have_no_label_but_an_unsure_one():
    rng, mix = np.random.default_rng(0), [0.8, 0.2]
    driver = Driver(model_for(*draw(rng, mix, 2000), labels=RANDOM))
    for hour in range(4):
        scores, classes = draw(rng, mix, 300)
        truths = ["unsure"] + [""] * 299 if hour == 1 else cells(classes, True)
        report = driver.tick(scores, 3600, truths=truths)
        assert (report.state, report.alerting) == ("ok", False)


def test_a_change_leans_as_its_days_intervals_do(rng):
    """Stuck rows raise the second day's estimate, and stretch its interval down alone."""
    first, second = (draw(rng, MIX, ROWS, prior=MIX, separation=2.2)[0] for _ in range(2))
    second[::5] = [0.01, 0.99]
    times = (START // DAY - 3 + (np.arange(2 * ROWS) + 0.5) / ROWS) * DAY
    batch = batch_of(np.r_[first, second], times)
    days = periods_of(model_for(*REFERENCE), [batch], Period(1, "day"), START)[0]
    before, after = (day.classes["c1"] for day in days)
    assert after.prevalence - after.lower > 2 * (after.upper - after.prevalence)
    ends = after.lower - before.prevalence, after.upper - before.prevalence
    assert (after.change_lower, after.change_upper) == pytest.approx(ends, abs=0.01)
