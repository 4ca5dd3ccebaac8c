"""Requests under a key, cut into pieces anywhere and mixed with others."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from monitor.tracking.arrival import Progress, prepare
from tests.driver import Driver, batch_of, model_for
from tests.support import draw


@pytest.fixture(scope="module")
def fitted():
    return model_for(*draw(np.random.default_rng(0), [0.5, 0.5], 500), labels={"sampling": "queue"})


def put(driver, batch, attempts):
    """How many rows of each message are answered as accepted."""
    arrival = prepare(driver.tracker.model, batch, driver.now, "http")
    arrival = msgspec.structs.replace(arrival, attempts=attempts)
    receipts, _ = driver.tracker.inbox.put([arrival], driver.now, "http")
    return np.bincount(np.concatenate([each.accepted for each in receipts]), minlength=3)


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_attempts_add_each_row_once(fitted, seed):
    rng, driver = np.random.default_rng(seed), Driver(fitted)
    scores = draw(rng, [0.5, 0.5], 300)[0]
    origins, segments = np.arange(300) // 100, [f"s{row // 50}" for row in range(300)]
    whole = replace(batch_of(scores, segments=segments, truths=[""] * 300), origins=origins)
    # Two attempts run side by side. The first breaks off, and the middle message has no key.
    runs = [({0: Progress(1), 2: Progress(2**64 - 1)}, [0]) for _ in range(2)]
    answered = np.zeros((2, 3), int)
    while runs[1][1][-1] < 300:
        attempts, cuts = runs[which := rng.integers(2)]
        cuts.append(min(cuts[-1] + rng.integers(1, 80), (250, 300)[which]))
        answered[which] += put(driver, whole[cuts[-2] : cuts[-1]], attempts)
        driver = driver.restarted() if rng.random() < 0.3 else driver
    assert answered[1].tolist() == [100] * 3
    assert driver.tick().rows == 300 + answered[0, 1]
    by_segment = {report.segment: report.rows for report in driver.reports}
    assert [by_segment[name] for name in ("s0", "s1", "s4", "s5")] == [50] * 4


def test_the_oldest_keys_make_room(fitted, monkeypatch):
    monkeypatch.setattr("monitor.limits.REPEAT_REQUESTS", 5)
    driver, row = Driver(fitted), batch_of(np.array([[0.5, 0.5]]))
    for key in range(1, 10):
        put(driver, row, {0: Progress(key)})
        driver = driver.restarted() if key in (3, 7) else driver
    for key in range(5, 10):
        put(driver, row, {0: Progress(key)})
    assert driver.tick().rows == 9
    put(driver, row, {0: Progress(1)})
    assert driver.tick().rows == 10
