"""The label queue: how many rows it draws, and what their labels then say."""

import numpy as np
import pytest

from monitor import limits
from monitor.config.values import DAY
from monitor.store.codec import pack
from tests.driver import Driver, column, model_for
from tests.support import draw
from tests.trials import labelling
from tests.trials.labelling import send_labels
from tests.trials.populations import Population


def queue_model(model, per_day=100, **settings):
    return model(labels={"sampling": "queue", "per_day": per_day, **settings}, window="1d")


def arrive(driver, scores, seconds, weights=None):
    """Rows that come at once, `seconds` after the last. Gives their ids."""
    driver.now += seconds
    ids = [f"row-{driver.now}-{row}" for row in range(len(scores))]
    driver.add(scores, ids=ids, weights=weights)
    driver.tracker.settle(driver.now)
    return ids


def queue(driver):
    return driver.tracker.inbox.queue()


@pytest.mark.slow
@pytest.mark.parametrize(("batches", "size"), [(400, 1), (96, 300), (1, 20_000), (24, 2000)])
def test_about_per_day_are_drawn_at_any_traffic(model, rows, batches, size):
    driver, totals = queue_model(model), [0]
    for _ in range(3):
        for _ in range(batches):
            arrive(driver, rows(0.2, size), DAY / batches)
        totals.append(len(queue(driver)))
    first, *later = np.diff(totals)
    assert 40 < first < 150
    assert np.mean(later) == pytest.approx(100, abs=35)


def test_a_first_rush_of_batches_gives_a_useful_audit(model, rng):
    driver = queue_model(model, 200)
    for _ in range(40):
        scores, truths = draw(rng, [0.7, 0.3], 1000)
        known = dict(zip(arrive(driver, scores, 1), truths, strict=True))
        send_labels(driver, {name: known[name] for name in queue(driver)})
    share = driver.tick().classes["c1"]
    assert 0.1 < share.audited_lower < 0.3 < share.audited_upper < 0.5


def test_a_flood_or_a_huge_weight_does_not_upset_the_pace(model, rows):
    driver = queue_model(model)
    for _ in range(48):
        arrive(driver, rows(0.2, 30), DAY / 24)
    before = len(queue(driver))
    arrive(driver, rows(0.2, 1), 1, weights=np.array([1e12]))
    for _ in range(48):
        arrive(driver, rows(0.2, 2000), DAY / 24)
    assert 150 < len(queue(driver)) - before < 400


def test_thin_traffic_is_drawn_whole(model, rows):
    driver = queue_model(model, 1000)
    sent = [arrive(driver, rows(0.2, 1), 3600)[0] for _ in range(24)]
    assert set(queue(driver)) >= set(sent[1:])


def test_only_the_drawn_ids_are_stored_and_they_outlast_a_restart(model, rows):
    driver = queue_model(model, horizon="2d")
    ids = arrive(driver, rows(0.2, 2000), 10)
    drawn = queue(driver)
    send_labels(driver, {drawn[0]: 1})
    stored = b"".join(map(pack, driver.tracker.snapshot(driver.now)))
    assert {name for name in ids if name.encode() + b"\xcb" in stored} == set(drawn)
    driver = driver.restarted()
    assert queue(driver) == drawn[1:]
    arrive(driver, rows(0.2, 2000), 10)
    assert len(queue(driver)) < 1.6 * len(drawn)  # The first rows' advance is not given twice.
    driver.tick(seconds=3 * DAY)
    assert queue(driver) == []


def test_a_row_whose_label_came_first_does_not_wait(model, rows):
    driver = queue_model(model)
    send_labels(driver, {f"early/{row}": 0 for row in range(500)})
    driver.tick(rows(0.2, 500), ids=[f"early/{row}" for row in range(500)])
    assert queue(driver) == []


@pytest.mark.slow
@pytest.mark.parametrize("part", [slice(None), slice(40), slice(-40, None)])
def test_any_part_of_the_list_gives_the_truth(rng, part):
    population = Population.generated([0.9, 0.1], separation=1.5)
    errors, plain, held = [], [], []
    for _ in range(5):
        days = labelling.queue_days(population, rng, 5, 4000, lambda ids: ids[part])
        for report, _, truths, mix in days:
            errors.append(report.classes["c1"].audited - truths.mean())
            plain.append(truths.var() / report.audit_labels)
            held.append(labelling.holds(report, mix, "audited_")[1])
    assert abs(np.mean(errors)) < 0.01
    assert np.mean(np.square(errors)) < np.mean(plain)
    assert np.mean(held) >= 0.85


def labelled_day(model, rng, answer):
    """The model has gone blind to a third of the class c1, which is at 30%."""
    driver = queue_model(model, 2000)
    arrive(driver, draw(rng, [1, 0], 1)[0], 0)
    scores, truths = draw(rng, [0.7, 0.3], 20_000)
    hidden = (truths == 1) & (rng.random(20_000) < 1 / 3)
    scores[hidden] = draw(rng, [1, 0], hidden.sum())[0]
    ids = np.array(arrive(driver, scores, DAY))
    answered = answer(np.isin(ids, queue(driver)), scores[:, 1], truths)
    send_labels(driver, dict(zip(ids[answered].tolist(), truths[answered], strict=True)))
    return driver.tick()


def test_labels_for_other_rows_change_nothing(model):
    plain, with_complaints = (
        labelled_day(model, np.random.default_rng(0), answer)
        for answer in (lambda drawn, *_: drawn, lambda drawn, _, truths: drawn | (truths == 1))
    )
    assert with_complaints == plain
    for field in ("audited", "prevalence"):
        assert column(plain, field)[1] == pytest.approx(0.3, abs=0.04)


def test_people_who_prefer_high_scores_do_not_bias_it(model, rng):
    def answer(drawn, scores, _):
        return drawn & (rng.random(len(drawn)) < np.where(scores > 0.5, 1, 0.3))

    report = labelled_day(model, rng, answer)
    assert report.classes["c1"].audited == pytest.approx(0.3, abs=0.03)
    assert report.classes["c1"].recall == pytest.approx(0.64, abs=0.12)


def test_drawn_rows_outlast_the_cap(model, rng, monkeypatch):
    monkeypatch.setattr(limits, "waiting_rows", lambda _: 2500)
    drawn = []
    report = labelled_day(model, rng, lambda chosen, *_: drawn.append(chosen.sum()) or chosen)
    assert report.audit_labels == drawn[0]
    assert report.classes["c1"].audited == pytest.approx(0.3, abs=0.04)


def test_labels_draw_the_queue_to_confident_mistakes(rng):
    def sure_share(wrong):
        reference = draw(rng, [0.5, 0.5], 3000)
        driver = Driver(model_for(*reference, labels={"sampling": "queue", "per_day": 500}))
        for _ in range(4):
            scores, truths = draw(rng, [0.5, 0.5], 5000)
            truths ^= rng.random(5000) < wrong
            ids = np.array(arrive(driver, scores, DAY))
            drawn = np.isin(ids, queue(driver))
            send_labels(driver, dict(zip(ids[drawn].tolist(), truths[drawn], strict=True)))
            driver.tick()
        return np.mean(scores[drawn].max(axis=1) > 0.99)

    assert sure_share(0.2) > 1.4 * sure_share(0)
