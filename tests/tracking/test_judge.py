"""A judge's labels narrow the interval, once true labels have shown its bias."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.batch import Batch, Label
from monitor.config.values import DAY
from monitor.ledger.calendar import Period
from monitor.model import fit_model
from monitor.reference import Reference
from tests.driver import START, Driver, batch_of, model_for, periods_of, whole_of
from tests.support import draw
from tests.tracking import test_multi_label as multi
from tests.trials.judging import RANDOM, careless, cells

ROWS, SHARE, DAYS = 10_000, 0.03, 5
WEAK = {"prior": [1 - SHARE, SHARE], "separation": 0.7}  # so that the scores leave much open
REFERENCE = draw(np.random.default_rng(1), [1 - SHARE, SHARE], 3000, **WEAK)
SETTINGS = {"labels": RANDOM, "window": str(ROWS)}
MODEL = model_for(*REFERENCE, **SETTINGS)


def days(seed=0, checked=0.02, wrong=(0.05,) * DAYS, share=SHARE):
    """Each day's scores, true classes, true labels, and judge's labels on a fifth of the rows."""
    rng = np.random.default_rng(seed)
    for rate in wrong:
        (scores, labels), luck = draw(rng, [1 - share, share], ROWS, **WEAK), rng.random(ROWS)
        judged = cells(careless(rng, labels, 2, rate), luck < 0.2)
        yield scores, labels, cells(labels, luck < checked), judged


def last_report(stream, model=MODEL, judge=True):
    driver = Driver(model)
    for scores, _, truths, judged in stream:
        report = driver.tick(scores, DAY, truths=truths, **({"judged": judged} if judge else {}))
    return report


def figures(report, name="c1"):
    own = report.classes[name]
    return own.lower, own.prevalence, own.upper


def width(report, name="c1"):
    return np.ptp(figures(report, name))


def holds(report, share=SHARE, name="c1"):
    return report.classes[name].lower <= share <= report.classes[name].upper


def send(driver, labels, by_judge=True):
    given = tuple(Label(0, name, said, by_judge) for name, said in labels.items())
    nothing = Batch(np.empty((0, 2), np.float32), np.empty(0), np.arange(0), labels=given)
    return driver.tracker.add(nothing, driver.now, "http")


def test_a_biased_judge_misleads_as_the_truth_and_helps_as_a_judge():
    as_truth = last_report(((s, y, said, said) for s, y, _, said in days()), judge=False)
    assert as_truth.classes["c1"].lower > SHARE + 0.005
    judged = [last_report(days(seed)) for seed in range(6)]
    alone = [last_report(days(seed), judge=False) for seed in range(6)]
    assert sum(map(holds, judged)) >= 5
    assert np.mean([figures(each)[1] for each in judged]) == pytest.approx(SHARE, abs=0.005)
    assert sum(map(width, judged)) < 0.85 * sum(map(width, alone))


def test_the_report_counts_the_judges_labels_and_its_agreement():
    stream = list(days())
    truths, judged = (np.concatenate(each) for each in list(zip(*stream, strict=True))[2:])
    report = last_report(stream)
    assert report.judge_labels == (judged[-ROWS:] != "").sum()
    assert report.judge_agreement == pytest.approx(np.mean((truths == judged)[truths != ""]))
    assert report.judge_reason is None


def test_with_no_true_label_it_changes_nothing_and_says_what_is_missing():
    judged, alone = (last_report(days(checked=0), judge=judge) for judge in (True, False))
    assert figures(judged) == pytest.approx(figures(alone), abs=1e-4)
    assert (judged.judge_agreement, judged.basis) == (None, alone.basis)
    assert "0 of their rows have a true label" in judged.judge_reason


def test_true_labels_on_other_rows_do_not_check_it():
    apart = [(s, y, truths, np.where(truths == "", said, "")) for s, y, truths, said in days()]
    judged, alone = (last_report(apart, judge=judge) for judge in (True, False))
    assert figures(judged) == pytest.approx(figures(alone), abs=1e-3)
    assert "not used yet" in judged.judge_reason


def test_pairs_in_the_reference_suffice():
    said = careless(np.random.default_rng(2), REFERENCE[1], 2, 0.05)
    reference = Reference(MODEL.classes, *REFERENCE, judged=said)
    model = fit_model("m", MODEL.config, reference)
    judged, alone = (last_report(days(checked=0, share=0.1), model, each) for each in (True, False))
    assert holds(judged, 0.1)
    assert width(judged) < 0.9 * width(alone)
    assert judged.judge_agreement == pytest.approx(np.mean(said == REFERENCE[1]))
    assert "only the reference has checked" in judged.judge_reason
    moved = (days(seed, checked=0, wrong=(0.15,) * DAYS) for seed in range(6))
    assert sum(holds(last_report(stream, model)) for stream in moved) >= 5


@pytest.mark.parametrize("says", ["anything", "always c1", "always c0", "what the model does"])
def test_a_useless_judge_does_no_harm(says):
    def useless(scores, labels, truths, judged):
        said = {"always c1": "c1", "always c0": "c0"}.get(says, judged)
        said = np.where(scores[:, 1] > 0.1, "c1", "c0") if "model" in says else said
        return scores, labels, truths, np.where(judged != "", said, "")

    stream = [useless(*day) for day in days(wrong=(1,) * DAYS)]
    judged, alone = (last_report(stream, judge=judge) for judge in (True, False))
    assert figures(judged) == pytest.approx(figures(alone), abs=0.1 * width(alone))


def test_a_changed_judge_is_reported_and_the_estimate_recovers():
    report = last_report(days(wrong=(0.05,) * 4 + (0.4,) * 4))
    assert report.judge_agreement == pytest.approx(0.8, abs=0.04)
    assert "since 2027-01-20" in report.judge_reason  # the fifth day
    assert holds(report)


def test_a_judge_of_only_the_top_scores_does_not_mislead():
    def of_top(scores, labels, truths, _):
        top = scores[:, 1] > np.quantile(scores[:, 1], 0.8)
        return scores, labels, truths, cells(labels, top)

    stream = [of_top(*day) for day in days()]
    judged, alone = (last_report(stream, judge=judge) for judge in (True, False))
    assert figures(judged) == pytest.approx(figures(alone), abs=0.2 * width(alone))


def with_ids(stream):
    """A driver that has the rows and their true labels, and the judge's labels by id."""
    driver, later = Driver(MODEL), {}
    for day, (scores, _, truths, judged) in enumerate(stream):
        ids = [f"{day}-{row}" for row in range(ROWS)]
        driver.tick(scores, DAY, truths=truths, ids=ids)
        later |= {ids[row]: str(judged[row]) for row in np.flatnonzero(judged != "")}
    return driver, later


def test_late_labels_count_as_those_on_the_rows_until_they_are_taken_back():
    stream = list(days(wrong=(0.05,) * 3))
    driver, later = with_ids(stream)
    send(driver, dict.fromkeys(later, "c1"))
    assert driver.tick().judge_agreement < 0.1
    assert send(driver, later).joined.all()
    assert figures(driver.tick()) == pytest.approx(figures(last_report(stream)), abs=5e-4)
    assert driver.tracker.status(()).labels.replaced == 0
    send(driver, dict.fromkeys(later))
    report, alone = driver.tick(), last_report(stream, judge=False)
    assert figures(report) == pytest.approx(figures(alone), abs=5e-4)
    assert (report.judge_agreement, report.audit_labels) == (None, alone.audit_labels)
    assert not report.judge_labels


def test_they_outlast_a_restart_and_a_new_order_of_classes():
    stream = list(days(wrong=(0.05,) * 3))
    (driver, later), expected = with_ids(stream), last_report(stream)
    send(driver, dict(list(later.items())[::2]))
    driver.tick()
    driver = driver.restarted()
    send(driver, dict(list(later.items())[1::2]))
    reordered = model_for(*REFERENCE, **SETTINGS, classes=["c1", "c0"])
    for report in (driver.reload(reordered).tick(), driver.restarted(MODEL).tick()):
        assert figures(report) == pytest.approx(figures(expected), abs=5e-4)
        assert report.judge_labels == expected.judge_labels
        assert report.judge_agreement == pytest.approx(expected.judge_agreement)


def test_the_judges_list_holds_the_reviewers_rows_and_both_answers_give_the_truth():
    labels = {"sampling": "queue", "per_day": 200, "judge_per_day": 2000}
    model, rng = model_for(*REFERENCE, labels=labels, window=str(ROWS)), np.random.default_rng(3)
    judged, alone = Driver(model), Driver(model)
    for day, (scores, classes, _, _) in enumerate(days(share=0.06)):
        ids = [f"{day}-{row}" for row in range(ROWS)]
        truths = dict(zip(ids, cells(classes, True).tolist(), strict=True))
        said = dict(zip(ids, cells(careless(rng, classes, 2, 0.05), True).tolist(), strict=True))
        for driver in (judged, alone):
            driver.tick(scores, DAY, ids=ids)
        queue = judged.tracker.inbox.queue()
        for_judge = [row.id for row in judged.tracker.inbox.waiting(by_judge=True)]
        assert set(queue) < set(for_judge)
        send(judged, {name: said[name] for name in for_judge})
        assert judged.tracker.inbox.queue() == queue
        assert not judged.tracker.inbox.waiting(by_judge=True)
        for driver in (judged, alone):
            send(driver, {name: truths[name] for name in queue}, by_judge=False)
    assert (len(queue), len(for_judge)) == pytest.approx((200, 2000), rel=0.3)
    assert holds(report := judged.tick(), 0.06)
    assert width(report) < 0.9 * width(alone.tick())


def test_it_narrows_a_file_and_its_periods():
    scores, labels, truths, judged = map(np.concatenate, zip(*days(1, 0.03), strict=True))
    times = START // DAY * DAY + DAY * ((np.arange(len(scores)) + 0.5) / ROWS - DAYS)
    batch = batch_of(scores, times, truths=truths, judged=judged)
    found = []
    for each in (batch, replace(batch, judged=None)):
        whole = whole_of(MODEL, [each])
        found.append([whole, *periods_of(MODEL, [each], Period(1, "day"), START)[0]])
    with_judge, alone = found
    assert with_judge[0].judge_labels == (judged != "").sum()
    assert holds(with_judge[0])
    assert sum(map(holds, with_judge[1:], labels.reshape(DAYS, -1).mean(axis=1))) >= DAYS - 1
    assert width(with_judge[0]) < 0.9 * width(alone[0])
    assert sum(map(width, with_judge[1:])) < 0.9 * sum(map(width, alone[1:]))


def test_each_class_of_a_multi_label_model_has_its_own_judge(rng):
    drivers = [Driver(multi.guard(**SETTINGS)) for _ in range(2)]
    for _ in range(3):
        (scores, labels), luck = multi.draw(rng, ROWS), rng.random((ROWS, 1))
        labels[:, 1] |= rng.random(ROWS) < 0.2  # a new kind of spam, which no score shows
        said = np.where(luck < 0.2, labels | (rng.random((ROWS, 3)) < 0.03), -1).astype(np.int16)
        said[:, 2] = -1
        batch = replace(batch_of(scores), truths=np.where(luck < 0.03, labels, -1).astype(np.int16))
        for driver, judged in zip(drivers, (said, None), strict=True):
            driver.now += DAY
            driver.tracker.add(replace(batch, judged=judged), driver.now, "http")
    judged, alone = (driver.tick() for driver in drivers)
    assert all(
        holds(judged, *each) for each in zip(labels.mean(axis=0), multi.CLASSES, strict=True)
    )
    assert width(judged, "spam") < 0.9 * width(alone, "spam")
    assert figures(judged, "scam") == figures(alone, "scam")
    assert judged.judge_agreement == pytest.approx(0.978, abs=0.01)
