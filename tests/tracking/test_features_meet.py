"""Where a history file or the label queue meets a restart, a reload or a step of the clock."""

import numpy as np
import pytest

from monitor.ledger.calendar import Period
from tests.driver import START, Driver, batch_of, column, give_history, model_for
from tests.support import draw

DAY, MIX = 86400, [0.8, 0.2]
REFERENCE = draw(np.random.default_rng(1), MIX, 2000)


def test_rows_that_come_while_a_history_is_learnt_step_no_clock(rng):
    driver = Driver(model_for(*REFERENCE, window="10m"), wall_clock=True)
    driver.tick(draw(rng, MIX, 500)[0])

    def slowly():
        for day in range(40):
            driver.now += 1
            driver.add(draw(rng, MIX, 1)[0])
            yield batch_of(draw(rng, MIX, 20)[0], START - (50 - day) * DAY, segments=["a"] * 20)

    give_history(driver.tracker, slowly(), driver.now)
    assert driver.tick().rows == 540


def test_a_history_counts_once_however_the_clock_has_stepped(rng):
    times = (START // DAY - 10) * DAY + 3600 * np.arange(5 * 24)
    past = batch_of(draw(rng, MIX, len(times))[0], times, segments=["a"] * len(times))
    driver = Driver(model_for(*REFERENCE), wall_clock=True)
    give_history(driver.tracker, [past], driver.now)
    driver.tick()
    driver.tick(seconds=-2 * DAY)
    tracker = driver.restarted().tracker
    give_history(tracker, [past], driver.now)
    assert [day.rows for day in tracker.periods(Period(1, "day"), "")] == [24] * 5
    assert tracker.inbox.traffic() == {"a": len(times)}
    assert tracker.periods(Period(1, "day"), "gone") == []


def test_the_queue_follows_its_rows(rng):
    model = model_for(*REFERENCE, labels={"sampling": "queue"})
    driver = Driver(model, wall_clock=True)
    driver.tick(draw(rng, MIX, 1500)[0], ids=list(map(str, range(1500))))
    assert len(ids := driver.tracker.inbox.queue()) > 10
    driver.tick(seconds=40 * DAY)
    driver = driver.restarted()
    driver.tick(seconds=-40 * DAY + 7200)
    assert driver.tracker.inbox.queue() == ids
    shorter = model_for(*REFERENCE, labels={"sampling": "queue", "horizon": "1h"})
    other_classes = model_for(*draw(rng, [0.5, 0.3, 0.2], 900), labels={"sampling": "queue"})
    for edited in (shorter, other_classes):
        driver.reload(edited).tick()
        assert driver.tracker.inbox.queue() == []
        driver.reload(model).tick()
        assert driver.tracker.inbox.queue() == ids


def test_labels_keep_their_age_through_a_step_back(rng):
    stepped = Driver(model_for(*REFERENCE, labels={"sampling": "random"}, window="1000"))
    for _ in range(8):
        scores, labels = draw(rng, MIX, 500)
        labels |= rng.random(500) < 0.15
        stepped.tick(scores, 60, truths=np.where(np.arange(500) % 5, "", [f"c{k}" for k in labels]))
    steady, later = stepped.restarted(), draw(rng, MIX, 1000)[0]
    stepped.tick(seconds=-3600)
    found, expected = (column(each.tick(later, 60), "upper") for each in (stepped, steady))
    assert found == pytest.approx(expected, abs=0.002)


def test_an_outage_does_not_undo_a_step_back_of_long_ago(rng):
    driver = Driver(model_for(*REFERENCE, window="30m"), wall_clock=True)
    driver.tick(draw(rng, MIX, 200)[0])
    driver.tick(seconds=-3600)
    for _ in range(40):
        driver.tick(draw(rng, MIX, 200)[0], seconds=7200)
    assert driver.tick(seconds=3700).rows == 0
