"""The list of alerts and outages. Older formats' events are in tests/daemon/test_format.py."""

from tests.pages.scenes import RAISED, USUAL, Recording, at, report


def test_a_segments_alert_ends_when_it_clears_or_is_gone():
    history = Recording()
    for tick, names in enumerate(["ab", "b", ""]):
        firing = (report(RAISED, tick=tick, segment=name, firing=USUAL) for name in names)
        history.add([report(tick=tick), *firing, *[report(tick=tick, segment="a")] * tick])
    assert [(e.segment, e.end, e.text[:20]) for e in history.events()[0]] == [
        ("b", at(2), "fraud peaked at 6.1%"),
        ("a", at(1), "fraud peaked at 6.1%"),
    ]


def spans(history):
    return [(entry.subject, entry.start, entry.end) for entry in reversed(history.events()[0])]


def test_an_alert_is_one_entry_through_a_restart_which_is_an_outage():
    history, firing = Recording(), {"firing": USUAL, "shift_since": at(1)}
    history.add([report({"ok": 0.8, "fraud": 0.2}, tick=3, **firing)])
    history = Recording(history.stored())
    history.add([report(RAISED, tick=90, **firing)])
    history.add([report(tick=95)])
    history = Recording(history.stored())
    history.add([report(tick=96)])
    assert spans(history) == [("shift", at(1), at(95)), ("outage", at(3), at(90))]
    assert "peaked at 20.0%" in history.events()[0][-1].text


def test_the_wait_for_the_first_estimate_is_no_outage():
    history = Recording()
    history.add([report(None, state="too_few_rows")])
    history.add([report(tick=1)])
    assert spans(history) == []
