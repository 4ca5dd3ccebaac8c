"""Which notices a run of made-up reports gives. They go to a server on loopback."""

import json

import msgspec
import pytest

from monitor.daemon.notices import Incidents, Notices
from monitor.events import changes
from monitor.export.services import Notice
from monitor.store.migration import records
from tests.daemon.test_notify import hook  # noqa: F401
from tests.pages.scenes import RAISED, USUAL, at, report
from tests.support import eventually

SEGMENTS = [f"s{index:02}" for index in range(40)]
FALLEN = {"ok": 0.999, "fraud": 0.001}


def tick(now, firing, mixes=None, **fields):
    """`firing` says since which tick each segment's shift fires. "" is the whole."""
    return [
        report(
            (mixes or {}).get(name, RAISED),
            firing=USUAL,
            shift_since=at(firing[name]),
            tick=now,
            segment=name,
            **(fields if not name else {}),
        )
        if name in firing
        else report(tick=now, segment=name)
        for name in ["", *SEGMENTS]
    ]


def told(*ticks, incidents=None):
    incidents, pairs = incidents or Incidents(), zip([(), *ticks], ticks, strict=False)
    return [notice for pair in pairs for _, notice in incidents.update(changes(*pair))]


def test_the_whole_and_forty_segments_give_one_notice_and_one_end(hook):  # noqa: F811
    notices, before = Notices(None), ()
    notices.catch_up((), [hook.url])
    every = dict.fromkeys(["", *SEGMENTS], 1)
    for reports in (tick(1, every), tick(9, dict.fromkeys(SEGMENTS[:5], 1))):
        notices.tell(changes(before, reports))
        notices.catch_up(before := reports, [hook.url])
    assert len(notices.notifier.firing) == 1
    notices.tell(changes(before, tick(10, {})))
    eventually(lambda: notices.notifier.pending == 0)
    notices.notifier.close()
    began, ended = hook.notices
    assert began["title"] == "payments: shift alert fired (fraud up)"
    assert all(name in began["message"] for name in SEGMENTS)
    assert began["message"].count("%") == 4
    assert (ended["title"], ended["type"]) == ("payments: shift alert cleared", "success")
    assert (ended["alert"], ended["since"]) == (began["alert"], began["since"])


def test_segments_without_the_whole_share_one_that_quotes_the_worst():
    firing, worst = dict.fromkeys(SEGMENTS[:12], 1), {"s07": {"ok": 0.5, "fraud": 0.5}}
    began, ended = told(tick(1, firing, worst), tick(2, {}))
    assert began.title == "payments, 12 segments: shift alert fired (fraud up)"
    assert began.body.startswith("In s07: fraud is 50.0%")
    assert ended.title == "payments, 12 segments: shift alert cleared"


@pytest.mark.parametrize(
    ("first", "second", "mixes", "fields", "notices"),
    [
        ({"": 1}, {"s00": 900}, {}, {}, 1),
        ({"s00": 1}, {"s01": 30, "": 30}, {}, {}, 1),
        ({"s00": 1}, {"s01": 900}, {}, {}, 2),
        ({"s00": 1}, {"": 900, "s01": 900}, {}, {}, 2),
        ({"": 1}, {"s00": 2}, {"s00": FALLEN}, {}, 2),
        ({"": 1}, {"s00": 2}, {}, {"unusual": False}, 2),
    ],
    ids=["under the whole", "soon after", "much later", "whole later", "other way", "more severe"],
)
def test_a_later_alert_is_told_only_if_it_is_news(first, second, mixes, fields, notices):
    ticks = tick(1, first, **fields), tick(900, first | second, mixes, **fields), tick(901, {})
    assert [notice.ended for notice in told(*ticks)] == [False] * notices + [True] * notices


def test_an_alert_that_fires_anew_is_told_again_and_ends_once():
    ticks = [tick(now, dict.fromkeys(["", "s00"], now)) for now in (1, 5)]
    first, second, end = told(*ticks, tick(9, {}))
    assert (first.key, second.since, end.ended) == (second.key, at(5).timestamp(), True)


def test_another_replica_gives_the_incident_the_same_name():
    later = tick(5, {"s09": 1, "s00": 5, "": 5})
    (here,), (there,) = told(tick(1, {"s09": 1}), later), told(later)
    assert (here.key, here.since) == (there.key, there.since)


def test_a_segment_that_is_dropped_ends_its_notice():
    _, ended = told(tick(1, {"s39": 1}), tick(2, {})[:-1])
    assert (ended.ended, ended.body) == (True, "In s39: No more rows arrive here.")


def test_a_silent_segment_holds_up_no_end_and_is_told_of_if_it_returns():
    def silent(reports):
        return [msgspec.structs.replace(r, state="stale") if r.shift else r for r in reports]

    own = tick(5, {"s00": 1})
    notices = told(tick(1, {"": 1, "s00": 1}), own, silent(own), own, silent(own), own, tick(9, {}))
    assert [notice.title for notice in notices] == [
        "payments: shift alert fired (fraud up)",
        "payments: shift alert cleared",
        "payments, segment s00: shift alert goes on (fraud up)",
        "payments, segment s00: shift alert cleared",
    ]


def test_notices_of_state_format_2_are_not_repeated_and_each_gets_its_end():
    keys = [json.dumps(["payments", name, "shift"]) for name in ("", "s00")]
    old = {"title": "payments: shift alert fired", "body": "", "severity": "critical"}
    state = {"firing": {key: old | {"key": key, "since": at(1).timestamp()} for key in keys}}
    state = json.loads(records.translate("notifications", json.dumps(state).encode()))
    stored = msgspec.convert(list(state["firing"].values()), list[Notice])
    ends = told(tick(2, {"": 1, "s00": 1}), tick(3, {}), incidents=Incidents(stored))
    assert [(notice.key, notice.ended) for notice in ends] == [(key, True) for key in keys]
