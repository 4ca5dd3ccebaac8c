"""Repeats, the places of segments, and threads."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import limits
from monitor.batch import Label
from monitor.hashing import combine
from monitor.tracking.arrival import prepare
from monitor.tracking.repeats import Repeats, Sent
from tests.driver import batch_of

DAY = 86400


def ids(count, stem="r"):
    return [f"{stem}/{row}" for row in range(count)]


def test_a_batch_that_is_sent_a_hundred_times_counts_once(model, rows):
    driver, hot = model(window="1h"), rows(0.9, 20)
    before = driver.tick(np.vstack([rows(0.2, 5000), hot]), ids=ids(5000, "old") + ids(20))
    for _ in range(10):
        driver = driver.restarted()
        assert all(driver.add(hot, ids=ids(20)).repeated.all() for _ in range(10))
        report = driver.tick()
    assert (report.rows, report.shift, before.shift) == (5020, False, False)
    status = driver.tracker.status([])
    assert (status.rows, status.repeated) == ({"http": 5020}, 2000)


def test_a_repeat_has_the_same_id_scores_and_stated_time_within_15_minutes(model, rows):
    driver, (first, other) = model(window="1h"), (rows(0.2, 10), rows(0.2, 10))

    def counts(scores, stem, times=np.nan):
        before = driver.tick(seconds=1).rows
        driver.add(scores, times, ids=ids(10, stem) if stem else [""] * 10)
        return driver.tick(seconds=1).rows - before

    assert [counts(first, "a"), counts(first, "a"), counts(first, "b")] == [10, 0, 10]
    assert [counts(other, "a"), counts(other, "a"), counts(first, "a")] == [10, 0, 0]
    then = driver.now
    assert [counts(first, "c", time) for time in (then, then, then - 1)] == [10, 0, 10]
    assert [counts(first, ""), counts(first, "")] == [10, 10]
    driver.tick(seconds=900)
    assert counts(first, "b") == 10


@pytest.mark.parametrize("batch", [1, 300])
def test_an_id_that_serves_many_requests_loses_no_row(model, rows, batch):
    driver, scores = model(), np.vstack([rows(0.2, 3), rows(0.2, 297).round(1)])
    for first in range(0, 300, batch):
        driver.add(scores[first : first + batch], ids=["checkout"] * batch)
    assert driver.tick().rows == 300


def test_a_row_that_is_sent_again_with_its_label_brings_the_label(model, rows):
    driver, scores = model(labels={"sampling": "random"}), rows(0.2, 100)
    driver.tick(scores, ids=ids(100))
    report = driver.tick(scores, ids=ids(100), truths=["c1"] * 100)
    assert (report.rows, report.audit_labels) == (100, 100)


@given(st.lists(st.lists(st.integers(1, 3000), max_size=400), max_size=12))
def test_the_table_of_ids_agrees_with_a_set(batches):
    repeats, seen = Repeats(), set()
    for batch in batches:
        keys = combine(np.array(batch, np.uint64)) if batch else np.empty(0, np.uint64)
        found = repeats.find(Sent(np.full(len(batch), 1e9), keys, keys.astype(np.uint32)))
        expected = [key in seen or bool(seen.add(key)) for key in batch]
        assert ([False] * len(batch) if found is None else found.tolist()) == expected


@pytest.mark.parametrize("seed", range(3))
def test_repeats_agree_with_a_dict_through_expiry_and_restarts(seed):
    rng, repeats, now, first_came = np.random.default_rng(seed), Repeats(), 1e9, {}
    for _ in range(400):
        now += rng.choice([0, 1, 100, 500], p=[0.5, 0.3, 0.15, 0.05])
        batch, expected = rng.integers(3000, size=rng.choice([1, 30, 300]), dtype=np.uint64), []
        for name in batch.tolist():
            expected.append(now - first_came.get(name, 0) < 900)
            if not expected[-1]:
                first_came[name] = now
        keys = combine(batch)
        found = repeats.find(Sent(np.full(len(batch), now), keys, keys.astype(np.uint32)))
        assert ([False] * len(batch) if found is None else found.tolist()) == expected
        if rng.random() < 0.1:
            (stored, _), repeats = repeats.stored(), Repeats()
            assert all(repeats.find(sent) is None for sent in stored)


def test_the_ids_that_are_remembered_are_capped(model, rows, monkeypatch):
    monkeypatch.setattr(limits, "REPEAT_IDS", 1000)
    driver, scores = model(), rows(0.2, 500)
    for stem in "abcdef":
        driver.add(scores, ids=ids(500, stem))
    assert driver.add(scores, ids=ids(500, "e")).repeated.all()
    assert driver.add(scores, ids=ids(500, "a")).repeated is None


@pytest.mark.parametrize("batch", [1, 200])
def test_places_go_to_segments_with_traffic(model, rows, batch):
    driver = model()
    driver.tick(rows(0.2, 600), segments=[f"stray {number}" for number in range(600)])
    assert driver.tracker.inbox.lacks_place("stray 599")
    driver = driver.restarted()
    for _ in range(200 // batch):
        driver.add(rows(0.2, batch), segments=["real"] * batch)
    driver.tick()
    held = {report.segment: report.rows for report in driver.reports}
    assert (len(held), held[""]) == (501, 800)
    assert 190 <= held["real"] <= 200


@pytest.mark.parametrize("restart", [False, True])
def test_a_segment_never_inherits_the_rows_of_one_that_gave_up_its_place(
    model, rows, monkeypatch, restart
):
    monkeypatch.setattr(limits, "SEGMENTS", 1)
    driver = model(labels={"sampling": "random"})
    driver.tick(rows(0.9, 60), segments=["old"] * 60, truths=["c1"] * 60)
    driver.add(rows(0.9, 10), segments=["old"] * 10)  # not yet taken in when it loses its place
    driver.add(rows(0.1, 500), segments=["new"] * 500)
    driver = driver.restarted() if restart else driver
    driver.tick()
    found = [(each.segment, each.rows, each.audit_labels) for each in driver.reports]
    assert found == [("", 570, 60), ("new", 500, None)]


def test_a_segment_that_wakes_as_it_is_retired_keeps_its_new_rows(model, rows):
    driver = model(window="1000")
    driver.tick(rows(0.9, 300), segments=["eu"] * 300)
    driver.tick(seconds=31 * DAY)
    driver.tick(rows(0.9, 50), segments=["eu"] * 50)
    assert [each.rows for each in driver.reports] == [350, 350]


def test_rows_that_were_read_before_a_reload_keep_their_classes(model, rows):
    driver, scores = model(), rows(0.9, 500)
    arrival = prepare(driver.tracker.model, batch_of(scores), driver.now, "http")
    driver.reload(model(classes=["c1", "c0"]).tracker.model)
    driver.tracker.inbox.put([arrival], driver.now, "http")
    assert driver.tick().classes["c1"].emq == pytest.approx(0.9, abs=0.05)


@pytest.fixture
def switching_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_threads_that_add_during_ticks_and_reloads_lose_nothing(model, rows, switching_often):
    driver, scores = model(window="1h", labels={"sampling": "random"}), rows(0.2, 5)
    inbox, fitted, now = driver.tracker.inbox, driver.tracker.model, driver.now
    driver.add(scores, now - 100)
    done = threading.Event()

    def put(batch):
        return inbox.put([prepare(fitted, batch, now, "http")], now, "http")[0][0]

    def send(thread):
        for turn in range(100):
            names = ids(5, f"{thread} {turn}")
            put(batch_of(scores, ids=names, segments=[f"{thread} {turn % 5}"] * 5))
            labels = replace(batch_of(scores[:0]), labels=(Label(0, names[1], "c0"),))
            assert put(labels).joined.all()
            assert inbox.window_start() == now - 100

    def tick():
        while not done.is_set():
            driver.tick(seconds=0)
            driver.reload(fitted)

    with ThreadPoolExecutor(4) as pool:
        ticking = pool.submit(tick)
        try:
            list(pool.map(send, range(3)))
        finally:
            done.set()
        ticking.result()
    driver.tick(seconds=0)
    assert [each.rows for each in driver.reports] == [1505] + [100] * 15
    status = driver.tracker.status([])
    assert (status.rows, status.labels.joined, status.labels.waiting) == ({"http": 1505}, 300, 0)
