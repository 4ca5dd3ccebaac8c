import tracemalloc

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.export.panel import Panel
from tests.pages.scenes import RAISED, USUAL, Recording, at, report

TICKS = 2000
some_ticks = st.sets(st.integers(1, TICKS - 1), max_size=5)


@settings(max_examples=10)
@given(some_ticks, some_ticks, some_ticks, some_ticks)
def test_thinning_neither_hides_nor_invents(shifts, misfits, changes, gaps):
    history = Recording()
    for tick in range(TICKS):
        made = report(
            None if tick in gaps else RAISED if tick in shifts else USUAL,
            tick=tick,
            firing=USUAL if tick in shifts else (),
            misfit=tick in misfits,
            change_points=sum(change <= tick for change in changes),
        )
        history.add([made])
    classes, points = history.past()
    assert len(points) < TICKS / 3
    assert points["ticks"].sum() == TICKS

    def holding(ticks):
        times = [at(tick).timestamp() for tick in ticks]
        return [any(p["start"] <= time <= p["end"] for time in times) for p in points]

    for flag, ticks in {"shift": shifts, "misfit": misfits, "change": changes, "gap": gaps}.items():
        assert points[flag].tolist() == holding(ticks)
    fraud = classes.index("fraud")
    assert points["class_shift"][:, fraud].tolist() == holding(shifts)
    assert (points["upper"][:, fraud] > 0.06).tolist() == holding(shifts - gaps)


def test_a_long_run_keeps_detail_both_lately_and_throughout():
    history = Recording()
    for tick in range(30_000):
        history.add([last := report(tick=tick)])
    ticks = history.past().points["ticks"]
    assert ticks.max() <= 30_000 / 100
    assert (ticks[-30:] == 1).all()
    assert Panel(last, history, span=None).shown_span == "6h"
    old_alert = report(RAISED, tick=30_000, firing=USUAL, shift_since=at(25_000))
    assert Panel(old_alert, history, span=None).shown_span == "1d"


@pytest.mark.parametrize(
    ("classes", "segments", "megabytes"),
    [(10, 0, 0.3), (10, 8, 0.6), (10, 500, 25), (1000, 20, 35)],
)
def test_memory_is_small(classes, segments, megabytes):
    mix = {str(index): 1 / classes for index in range(classes)}
    reports = [report(mix, mix, segment=str(index or "")) for index in range(segments + 1)]
    tracemalloc.start()
    try:
        history = Recording()
        for _ in range(3):
            history.add(reports)
        assert tracemalloc.get_traced_memory()[0] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def test_every_segment_keeps_its_alerts_until_it_is_gone():
    history = Recording()
    calm = [report(segment=str(index or "")) for index in range(100)]
    history.add([*calm, report(RAISED, segment="last", firing=USUAL)])
    for _ in range(100):
        history.add([*calm, report(segment="last")])
    assert history.past("last").points["shift"].sum() == 1
    ((segment, subject, text),) = [(e.segment, e.subject, e.text) for e in history.events()[0]]
    assert (segment, subject, text[:20]) == ("last", "shift", "fraud peaked at 6.1%")
    history.add(calm)
    assert len(history.past("last").points) == 0


def test_reordered_classes_keep_their_past_and_new_ones_start_afresh():
    history = Recording()
    history.add([report()])
    history.add([report(baseline=dict(reversed(USUAL.items())), tick=1)])
    classes, points = history.past()
    assert points["prevalence"][:, classes.index("fraud")] == pytest.approx([0.02, 0.02])
    pets = {"cat": 0.5, "dog": 0.3, "eel": 0.2}
    history.add([report(pets, pets, tick=2)])
    classes, points = history.past()
    assert (classes, len(points)) == (tuple(pets), 1)


def test_times_stay_in_order_when_the_clock_steps_back():
    history = Recording()
    for tick in (5, 6, 2, 7):
        history.add([report(tick=tick)])
    assert (np.diff(history.past().points["end"]) >= 0).all()


def spans(history):
    return [(entry.subject, entry.start, entry.end) for entry in reversed(history.events()[0])]


def test_an_alert_is_one_entry_through_a_restart_which_is_an_outage():
    history, firing = Recording(), {"firing": USUAL, "shift_since": at(1)}
    history.add([report({"ok": 0.8, "fraud": 0.2}, tick=3, **firing)])
    history = Recording(*history.dump())
    history.add([report(RAISED, tick=90, **firing)])
    history.add([report(tick=95)])
    history = Recording(*history.dump())
    history.add([report(tick=96)])
    assert spans(history) == [("shift", at(1), at(95)), ("outage", at(3), at(90))]
    assert "peaked at 20.0%" in history.events()[0][-1].text


def test_the_wait_for_the_first_estimate_is_no_outage():
    history = Recording()
    history.add([report(None, state="too_few_rows")])
    history.add([report(tick=1)])
    assert spans(history) == []


def test_the_events_of_state_format_2_are_kept():
    old = (at(0), "eu", "Shift alert fired", 'Shift: "fraud" has risen.', True, None)
    history = Recording(None, msgspec.msgpack.encode((7, [old])))
    (entry,), total = Recording(*history.dump()).events()
    assert (entry.start, entry.segment, total) == (at(0), "eu", 7)
    assert entry.text == 'Shift alert fired. Shift: "fraud" has risen.'
