"""Days of state open whole, whichever release wrote them. The answers are that release's own."""

import pytest

from monitor.daemon.notices import Incidents
from monitor.live.intake import Intake
from monitor.store.database import FORMAT_VERSION
from tests.store.weeks import DAY, KILLED, USUAL, WAVE, Weeks

ALERTS = ("unusual", "unusual_since", "shift", "shift_since", "misfit", "misfit_since")


@pytest.fixture(params=range(2, FORMAT_VERSION + 1))
def weeks(request, tmp_path):
    with Weeks(tmp_path) as weeks:
        weeks.format = request.param
        weeks.said, weeks.published = weeks.unpack(request.param)
        yield weeks


def fields(reports, *names):
    return [[report[name] for name in ("segment", *names)] for report in reports]


def turns(weeks):
    alerts = (event for event in weeks.events if event.is_alert and event.turn != "changed")
    return sorted((event.report.segment, event.subject, event.turn) for event in alerts)


def assert_same_periods(periods, said):
    counts = ("start", "rows", "audit_labels")
    assert fields(periods, *counts) == fields(said, *counts)
    for period, before in zip(periods, said, strict=True):
        new, old = period["classes"]["fraud"], before["classes"]["fraud"]
        assert new["predicted"] == pytest.approx(old["predicted"], abs=1e-4)
        if old["prevalence"] is None:
            assert new["prevalence"] is None
            continue
        # Format 2 came with another way to use labels.
        width, slack = old["upper"] - old["lower"], 0.4 if before["audit_labels"] else 0.1
        for field in ("prevalence", "lower", "upper"):
            assert new[field] == pytest.approx(old[field], abs=slack * width)
        if old["audited"] is not None:
            assert old["audited_lower"] <= new["audited"] <= old["audited_upper"]


def test_it_says_what_it_said(weeks):
    now, said = weeks.start().answers(), weeks.said
    for part in ("counts", "position", "queue", "joined", "rejections"):
        assert now[part] == said[part]
        assert said[part]
    window = ("state", "rows", "window_start", "last_score", "change_points", *ALERTS)
    assert fields(now["reports"], *window) == fields(said["reports"], *window)
    for report, before in zip(now["reports"], said["reports"], strict=True):
        new, old = report["classes"]["fraud"], before["classes"]["fraud"]
        assert new["emq"] == pytest.approx(old["emq"], abs=1e-3)
        assert old["usual_lower"] < new["usual"] < old["usual_upper"]
    rejected = [each["reports"][0]["rejected_share"] for each in (now, said)]
    assert rejected[0] == pytest.approx(rejected[1]) != 0
    assert_same_periods(now["periods"], said["periods"])
    # The `history` file is in the config still, and counts once.
    days = [period for period in now["periods"][:-2] if not period["segment"]]
    assert sum(day["rows"] for day in days) == 1000 + said["counts"]["rows.kafka"]
    assert len(set(now["chart"]) & set(said["chart"])) > 0.9 * len(said["chart"])


def test_its_alerts_go_on_and_end_once(weeks):
    firing = [("", "shift"), ("", "unusual"), ("eu", "unusual")]
    weeks.start().run(WAVE, 1, 240, step=300)
    assert fields(weeks.answers()["reports"], *ALERTS) == fields(weeks.said["reports"], *ALERTS)
    assert turns(weeks) == []
    weeks.run(USUAL, 12, 240)
    assert turns(weeks) == [(*alert, "ended") for alert in firing]
    entries = [each for each in weeks.model.timeline.events()[0] if each.subject != "outage"]
    assert sorted((each.segment, each.subject) for each in entries) == firing
    assert all(each.start.timestamp() < KILLED < each.end.timestamp() for each in entries)


@pytest.mark.parametrize("snapshot", [False, True])
def test_it_opens_the_same_a_second_time(weeks, snapshot):
    first = weeks.start().answers()
    if snapshot:
        weeks.snapshot()
    second = weeks.start().answers()
    assert (second["periods"], second["queue"]) == (first["periods"], first["queue"])
    assert fields(second["reports"], *ALERTS) == fields(first["reports"], *ALERTS)


def test_a_retry_is_still_known(weeks):
    weeks.version, weeks.now = "v2", KILLED
    retry = weeks.rows(WAVE, 20, 300)
    assert weeks.start().post(retry).repeated.all()


@pytest.mark.parametrize("restart", [False, True])
def test_late_labels_join_those_of_their_days(weeks, restart):
    def labels(periods):
        return sum(each["audit_labels"] or 0 for each in periods[-2:])

    weeks.start().label(weeks.said["queue"])
    if restart:  # before a tick has summed them
        weeks.model.reconfigure(weeks.loaded(min_rows=101))
    weeks.model.tick(on_time=False)
    assert min(weeks.said["queue"]) < str(KILLED - 3 * DAY)  # which the earlier version scored
    wanted = labels(weeks.said["periods"]) + len(weeks.said["queue"])
    assert labels(weeks.answers()["periods"]) == wanted


def test_the_version_that_was_set_aside_returns_with_its_window(weeks):
    now = weeks.start("v1").answers()
    assert now["reports"][0]["rows"] >= 300
    assert now["reports"][0]["unusual_since"] == weeks.said["reports"][0]["unusual_since"]
    counts = ("start", "rows", "audit_labels")
    assert fields(now["periods"], *counts) == fields(weeks.said["periods"], *counts)


def test_it_waits_while_a_model_with_other_classes_runs(weeks):
    prior, plain = {"a": 0.5, "b": 0.5}, dict.fromkeys(("reference", "history", "positive_class"))
    weeks.start(classes=[*prior], training_prior=prior, calibration="none", **plain).snapshot()
    assert weeks.model.reports[0].rows == 0
    now, said = weeks.start().answers(), weeks.said
    assert_same_periods(now["periods"], said["periods"])
    assert fields(now["reports"], "rows", *ALERTS) == fields(said["reports"], "rows", *ALERTS)


@pytest.mark.parametrize("settings", [{"classes": ["fraud", "ok"]}, {"timezone": "Pacific/Apia"}])
def test_an_edit_at_the_upgrade_loses_no_row(weeks, settings):
    def totals(periods):
        whole = [each for each in periods[:-2] if not each["segment"]]
        return [sum(each[field] or 0 for each in whole) for field in ("rows", "audit_labels")]

    now = weeks.start(history=None, **settings).answers()
    assert totals(now["periods"]) == totals(weeks.said["periods"])
    assert fields(now["reports"], *ALERTS) == fields(weeks.said["reports"], *ALERTS)
    if "classes" in settings:
        assert_same_periods(now["periods"], weeks.said["periods"])


def test_another_replica_takes_over_what_was_published(weeks):
    with Weeks(weeks.folder / "other") as other:
        intake = Intake(other.start().model, other.model.loaded.model.config.sources[0])
        assert intake.adopt(weeks.published)
        opened = {notice.key for _, notice in Incidents().update(other.events)}
        assert len(opened) == (3 if weeks.format == 2 else 2)  # as many as were told
        other.events.clear()
        now = other.answers()
        assert fields(now["reports"], *ALERTS) == fields(weeks.said["reports"], *ALERTS)
        assert (now["queue"], now["joined"]) == (weeks.said["queue"], weeks.said["joined"])
        assert_same_periods(now["periods"], weeks.said["periods"])
        assert len(set(now["chart"]) & set(weeks.said["chart"])) > 0.9 * len(weeks.said["chart"])
        intake.pause(False)
        other.run(WAVE, 1, 240, step=300)
        assert turns(other) == []
        other.run(USUAL, 12, 240)
        assert [turn for *_, turn in turns(other)] == ["ended"] * 3
