"""The usual and its alert, through the tracker, on weeks of generated traffic."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from monitor.config.load import build_config
from monitor.model import fit_model
from monitor.store.codec import pack, unpack
from monitor.tracking.change import Change, TrackerState
from monitor.tracking.inbox import Inbox
from monitor.tracking.tracker import Tracker
from tests.driver import Driver, batch_of, give_history, model_for, replayed
from tests.support import ROOT, draw

HOUR, DAY = 3600, 86400
MONDAY = datetime(2027, 1, 18, tzinfo=UTC).timestamp()
MIX = np.array([0.97, 0.03])


def nightly(times, zone=UTC):
    """Odds that are three times as high before six in the morning."""
    offset = datetime.fromtimestamp(times[0], zone).utcoffset().total_seconds()
    return np.where((times + offset) % DAY < 6 * HOUR, 2, 2 / 3)


def fitted(mix=MIX, seed=0, separation=2.5, **settings):
    rng = np.random.default_rng(seed)
    return model_for(*draw(rng, mix, 20_000, prior=mix, separation=separation), **settings)


def remembered(tracker):
    """The rows in the whole's ledger."""
    return tracker.running[0].all_buckets("").rows.sum()


class Stream:
    """400 rows an hour, of which the last class follows `rhythm`."""

    def __init__(self, model=None, mix=MIX, rhythm=nightly, days=14, segments=None, **driver):
        self.rng, self.mix, self.rhythm, self.separation = (
            np.random.default_rng(1),
            mix,
            rhythm,
            2.5,
        )
        self.driver, self.segments = Driver(model or fitted(mix), **driver), segments
        self.driver.now = MONDAY + days * DAY
        if days:
            self.past = batch_of(**self.rows(MONDAY, days * DAY))
            give_history(self.driver.tracker, [self.past], self.driver.now)

    def rows(self, start, seconds, odds=1, only=None, traffic=None):
        """`odds` are the last class's or every class's, in all segments or `only` in one."""
        times = np.sort(start + seconds * self.rng.random(round(400 * seconds / HOUR)))
        chances, texts = np.tile(self.mix, (len(times), 1)), {}
        chances[:, -1] *= self.rhythm(times)
        moved = slice(None)
        if self.segments:
            names = self.rng.choice(list(self.segments), len(times), p=traffic)
            chances[:, -1] *= [self.segments[name] for name in names]
            texts, moved = {"segments": names.tolist()}, names == only if only else moved
        chances[moved] *= odds if np.ndim(odds) else np.r_[np.ones(len(self.mix) - 1), odds]
        picks = self.rng.random((len(times), 1)) * chances.sum(axis=1, keepdims=True)
        labels, scores = (chances.cumsum(axis=1) < picks).sum(axis=1), np.empty_like(chances)
        for label, pure in enumerate(np.eye(len(self.mix))):
            scores[labels == label] = self.scores(pure, (labels == label).sum())
        return {"scores": scores, "times": times, **texts}

    def scores(self, mix, rows):
        return draw(self.rng, mix, rows, prior=self.mix, separation=self.separation)[0]

    def run(self, hours, odds=1, tick=HOUR, **how):
        count = round(hours * HOUR / tick)
        rows = (self.rows(self.driver.now, tick, odds, **how) for _ in range(count))
        return [self.driver.tick(seconds=tick, **each) for each in rows]


def pages(reports):
    return sorted({report.unusual_since for report in reports} - {None})


def test_until_it_is_learnt_the_report_says_what_is_missing():
    reports = Stream(days=0).run(4 * 24, tick=3 * HOUR)
    assert (reports[10].unusual, reports[10].classes["c1"].usual) == (None, None)
    assert "1 of the 3 days" in reports[10].unusual_reason
    assert (reports[-1].unusual, reports[-1].unusual_reason) == (False, None)


def test_a_learnt_rhythm_raises_neither_alert_and_shows_in_the_usual():
    assert any(report.shift for report in Stream(fitted(window="2400"), days=0).run(48))
    reports = Stream(fitted(alert={"false_alarm_every": "365d"})).run(7 * 24)
    assert {(report.unusual, report.shift) for report in reports} == {(False, False)}
    night, noon = (reports[hour].classes["c1"] for hour in (3, 12))
    assert (night.usual, noon.usual) == pytest.approx((0.058, 0.02), rel=0.15)
    shares = [report.classes["c1"] for report in reports]
    assert (
        np.mean([each.usual_lower <= each.prevalence <= each.usual_upper for each in shares]) > 0.95
    )
    assert noon.usual_upper < night.usual


@pytest.mark.parametrize(("start", "days"), [(5.3, 0.3), (5.1, 0.8), (6.3, 0.3), (3.85, 1)])
def test_a_wave_in_the_first_week_is_no_rhythm(start, days):
    def wave(times):
        return np.where(np.abs((times - MONDAY) / DAY - start - days / 2) < days / 2, 5, 1)

    rows = Stream(rhythm=wave, days=0).rows(MONDAY, 22 * DAY)
    events = replayed(fitted(), batch_of(**rows))[1]
    assert [each.turn for each in events if each.subject == "unusual"] == ["began", "ended"]


def test_a_weekend_is_learnt():
    stream = Stream(rhythm=lambda times: np.where((times - MONDAY) // DAY % 7 >= 5, 2.5, 0.6))
    reports = stream.run(7 * 24, tick=3 * HOUR)
    assert not pages(reports)
    assert reports[-4].classes["c1"].usual == pytest.approx(0.072, rel=0.15)


def test_the_rhythm_follows_local_time_across_a_change_of_clocks():
    zone = ZoneInfo("America/New_York")  # whose clocks change on the 55th day

    def rhythm(times):
        hours = [datetime.fromtimestamp(time, zone).hour for time in times]
        return np.where(np.equal(hours, 9), 10, 1)

    learnt = {
        name: Stream(fitted(timezone=name), rhythm=rhythm, days=55) for name in (zone.key, "UTC")
    }
    assert [bool(pages(each.run(24))) for each in learnt.values()] == [False, True]
    assert learnt[zone.key].driver.tracker.usual()["c1"].highest_hour % 24 == 9


def test_an_attack_pages_once_with_its_date_and_size_and_then_clears():
    stream = Stream()
    stream.run(10)
    onset, during = stream.driver.now, stream.run(6, 4, tick=600)
    (paged,) = pages([*during, *(after := stream.run(24, tick=1800))])
    assert 0 < paged.timestamp() - onset < 2 * HOUR
    assert during[-1].unusual_from.timestamp() == pytest.approx(onset, abs=HOUR / 2)
    share = during[-1].classes["c1"]
    assert share.unusual
    assert share.usual_upper < share.recent_lower < 0.076 < share.recent_upper
    assert (after[8].unusual, after[8].shift, after[8].classes["c1"].recent) == (False, False, None)


def test_the_page_hardly_depends_on_the_interval():
    def paged(tick):
        stream = Stream(fitted(interval=f"{tick}s"))
        rows = stream.rows(stream.driver.now, 2 * HOUR, 3)
        cuts = rows["times"].searchsorted(stream.driver.now + np.arange(0, 2 * HOUR + 1, tick))
        parts = ({name: cells[a:b] for name, cells in rows.items()} for a, b in pairwise(cuts))
        reports = (stream.driver.tick(seconds=tick, **part) for part in parts)
        return next(report.time.timestamp() for report in reports if report.unusual)

    assert paged(20) == pytest.approx(paged(300), abs=600)


def test_a_lasting_change_pages_once_and_in_a_week_is_the_new_level():
    stream = Stream()
    reports = stream.run(12 * 24, 2, tick=3 * HOUR)
    assert len(pages(reports)) == 1
    assert all(report.unusual for report in reports[8:56])
    assert (reports[-1].unusual, reports[-1].shift) == (False, True)
    assert reports[-4].classes["c1"].usual == pytest.approx(0.04, rel=0.15)


@pytest.mark.parametrize(("hours", "odds"), [(6, 4), (96, 6)])
def test_an_incident_in_the_history_is_not_learnt_as_normal(hours, odds):
    def rhythm(times):
        return nightly(times) * np.where(
            (times - MONDAY - 9.5 * DAY) // (hours * HOUR) == 0, odds, 1
        )

    stream = Stream(rhythm=rhythm, days=21)
    assert not pages(stream.run(2.5 * 24, tick=2 * HOUR))
    assert pages(stream.run(3, 4))


THREE = np.array([0.8, 0.1, 0.1])


@pytest.mark.parametrize(
    ("then", "anew"),
    [([1, 1, 2.2], False), ([1, 1, 15], True), ([1, 4, 2], True), ([1, 1, 0.2], True)],
    ids=["the same", "much larger", "another class", "the other way"],
)
def test_it_fires_anew_only_when_something_else_takes_over(then, anew):
    stream = Stream(mix=THREE)
    first = stream.run(12, [1, 1, 2], tick=1800)
    assert len(pages(first)) == 1
    later = stream.run(6, then, tick=1800)
    assert (len(pages(first + later)), later[-1].unusual) == (1 + anew, True)


def test_in_heavy_traffic_a_change_and_its_end_show_at_the_next_tick():
    stream = Stream()
    mixes = ([0.94, 0.06], [0.7, 0.3], [0.94, 0.06], [1, 0])
    reports = [stream.driver.tick(stream.scores(mix, 2000)) for mix in mixes]
    assert [report.unusual for report in reports] == [False, True, False, True]


@pytest.mark.parametrize(
    ("entities", "rows", "paged"),
    [("one", 30, False), ("one", 1000, False), ("none", 30, False), ("each", 30, True)],
)
def test_a_burst_is_one_piece_of_evidence(entities, rows, paged):
    stream = Stream()
    stream.run(12)
    names = {"one": ["a"] * rows, "none": [""] * rows, "each": list(map(str, range(rows)))}
    burst = stream.driver.tick(np.tile([0.02, 0.98], (rows, 1)), 299, entities=names[entities])
    reports = [burst, stream.driver.tick(seconds=1), *stream.run(1, tick=300)]
    assert (any(r.unusual for r in reports), any(r.shift for r in reports)) == (paged, paged)


def test_a_few_steady_entities_are_traffic_and_no_burst():
    stream = Stream(days=0)

    def tenants(rows):
        return rows | {"entities": stream.rng.choice(list("abc"), len(rows["times"])).tolist()}

    stream.driver.now += 7 * DAY
    give_history(
        stream.driver.tracker, [batch_of(**tenants(stream.rows(MONDAY, 7 * DAY)))], MONDAY + 7 * DAY
    )
    for odds in [1] * 3 + [5] * 3:
        report = stream.driver.tick(
            seconds=HOUR, **tenants(stream.rows(stream.driver.now, HOUR, odds))
        )
    assert report.unusual


SEGMENTS = {"eu": 0.7, "us": 0.7, "asia": 0.7, "risky": 3}


def test_a_segment_is_judged_without_a_baseline_and_named_in_the_whole():
    stream = Stream(segments=SEGMENTS)
    whole = stream.run(4 * 24, 6, tick=4 * HOUR, only="us")
    assert {each.segment for each in stream.driver.reports if each.unusual} == {"", "us"}
    assert len(pages(whole)) == 1
    assert whole[-1].unusual_reason.startswith('the segment "us" accounts for')


def test_it_says_when_the_traffic_moved_instead():
    stream = Stream(segments=SEGMENTS)
    whole = stream.run(12, tick=2 * HOUR, traffic=[0.05, 0.05, 0.05, 0.85])[-1]
    assert [each.segment for each in stream.driver.reports if each.unusual] == [""]
    assert "shares of traffic moved" in whole.unusual_reason
    assert '"risky" went from 25% to 85%' in whole.unusual_reason


def test_a_move_in_every_segment_names_none():
    assert Stream(segments=SEGMENTS).run(6, 4)[-1].unusual_reason == "no segment stands out"


def rolled_out(stream):
    stream.separation = 1.8
    stream.driver.reload(fitted(seed=5, separation=1.8))


def test_a_rollout_pages_nobody_and_costs_no_blind_day():
    calm, attacked = Stream(), Stream()
    for stream in (calm, attacked):
        stream.run(8)
        rolled_out(stream)
    assert {report.unusual for report in calm.run(3 * 24, tick=2 * HOUR)} == {False}
    attacked.run(1, tick=600)
    assert pages(attacked.run(4, 4, tick=1200))


def test_a_rollout_resolves_no_incident_but_its_end_does():
    stream = Stream()
    before = stream.run(12, 3)[-1]
    rolled_out(stream)
    after = [*stream.run(0.5, 3, tick=180), *stream.run(24, 3)]
    assert {(r.unusual_since, r.shift_since) for r in after} == {
        (before.unusual_since, before.shift_since)
    }
    assert None not in (before.unusual_since, before.shift_since)
    ended = stream.run(24)
    assert (pages(ended), ended[-1].unusual, ended[-1].shift) == (
        [before.unusual_since],
        False,
        False,
    )


def test_a_restart_changes_no_verdict_even_with_the_classes_in_another_order():
    streams = [Stream(mix=THREE) for _ in range(2)]
    for stream in streams:
        stream.run(30, [1, 2, 1], tick=2 * HOUR)
    streams[1].driver = streams[1].driver.restarted(fitted(THREE, classes=["c2", "c0", "c1"]))
    kept, restarted = (stream.driver.tick() for stream in streams)
    assert (restarted.unusual, restarted.unusual_since) == (True, kept.unusual_since)
    for name, share in kept.classes.items():
        other = restarted.classes[name]
        assert (other.unusual, other.usual) == (share.unusual, pytest.approx(share.usual, rel=1e-3))


def test_after_a_crash_each_row_is_in_the_history_once():
    stream, journal = Stream(days=0), []
    stream.driver.tracker = Tracker(model := fitted(), Inbox(journal.append))
    stream.run(2)
    snapshot = stream.driver.tracker.snapshot(stream.driver.now)
    journal.clear()
    stream.run(1, tick=90)
    state = unpack(pack(stream.driver.tracker.state), TrackerState)
    stream.driver.add(stream.scores(MIX, 7))
    changes, inbox = [unpack(pack(each), Change) for each in snapshot + journal], Inbox()
    inbox.restore(changes, state, changes[-1].number)
    (tracker := Tracker(model, inbox)).restore(changes, state, stream.driver.now)
    assert remembered(tracker) == 1207


def test_a_history_file_is_learnt_once_and_touches_nothing_else():
    stream = Stream(rhythm=lambda times: np.where(times > MONDAY + 13.9 * DAY, 10, 1))
    driver = stream.driver.restarted()
    give_history(driver.tracker, [stream.past], driver.now)
    assert remembered(driver.tracker) == len(stream.past)
    report = driver.tick()
    assert (report.rows, report.unusual, driver.tracker.status([]).rows) == (0, False, {"http": 0})


def test_history_waits_for_its_classes_to_return():
    stream = Stream()
    assert stream.driver.reload(fitted(THREE)).tick().unusual is None
    assert stream.driver.restarted().reload(fitted()).tick().unusual is False


def test_the_shift_alert_sees_further_than_a_short_window():
    def alerted(days):
        stream = Stream(fitted(window="300"), rhythm=np.ones_like, days=days)
        return np.mean([report.shift for report in stream.run(48, 1.7)[24:]])

    assert alerted(0) == alerted(14) == 1


def test_the_forecast_for_a_doubling_comes_true():
    stream = Stream(rhythm=np.ones_like)
    forecast = stream.driver.tracker.usual()["c1"]
    assert forecast.mean == pytest.approx(0.03, rel=0.1)
    first, delays = stream.driver, []
    for _ in range(5):
        stream.driver, onset = first.restarted(), first.now
        delays.append(pages(stream.run(8, 2, tick=1200))[0].timestamp() - onset)
    assert 0.5 < np.median(delays) / forecast.seconds_to_catch_doubling < 1.5


def test_a_model_without_a_reference_learns_its_usual_too():
    prior = {"c0": 0.97, "c1": 0.03}
    settings = {"classes": list(prior), "training_prior": prior, "calibration": "none"}
    config = build_config({"models": {"m": settings}}, ROOT, "test").models["m"]
    stream = Stream(fit_model("m", config, None))
    calm = stream.run(24)
    assert not pages(calm)
    assert calm[12].classes["c1"].usual == pytest.approx(0.02, rel=0.2)
    assert pages(stream.run(3, 4))


def test_scores_that_drift_are_not_told_as_a_share_that_they_cannot_bear():
    """A weak model's inputs move: it stays calibrated, and the truth goes from 10% to 20%."""
    rng = np.random.default_rng(0)

    def scores(count, centre, width):
        chances = 1 / (1 + np.exp(-rng.normal(centre, width, count)))
        return np.c_[1 - chances, chances]

    reference = scores(20_000, -2.3, 0.5)
    driver = Driver(model_for(reference, (rng.random(20_000) < reference[:, 1]) * 1))
    times = np.sort(driver.now - 7 * DAY * rng.random(50_000))
    give_history(driver.tracker, [batch_of(scores(50_000, -2.3, 0.5), times)], driver.now)
    share = [driver.tick(scores(300, -1.4, 0.1), HOUR) for _ in range(6)][-1].classes["c1"]
    assert (share.unusual, share.emq > 0.9) == (True, True)
    assert share.usual < share.recent < 0.4
    assert share.recent_lower < 0.2 < share.recent_upper


def test_a_heap_of_rows_has_no_usual():
    stream = Stream(replace(fitted(), in_time_order=False), days=0)
    report = stream.run(1)[-1]
    assert (report.unusual, report.unusual_reason) == (None, None)


def weighted(stream, rows, weights):
    stream.driver.now = (rows["times"][-1] // 300 + 1) * 300
    batch = replace(batch_of(**rows), weights=weights)
    stream.driver.tracker.add(batch, stream.driver.now, "http")
    return stream.driver.tick(seconds=0)


@pytest.mark.parametrize("days", [0, 14])
@pytest.mark.parametrize("heavy", [0, 5, 20, 400, 1e12])
def test_one_heavy_row_pages_nobody_and_hides_no_later_attack(days, heavy):
    mix = np.array([0.998, 0.002])
    stream = Stream(mix=mix, rhythm=np.ones_like, days=days)
    stream.run(3)
    rows = stream.rows(stream.driver.now, HOUR)
    rows["scores"][-30], weights = [0.01, 0.99], np.where(np.arange(400) == 370, heavy, 1.0)
    reports = [weighted(stream, rows, weights), *stream.run(48, tick=4 * HOUR)]
    assert not any(report.unusual or report.shift for report in reports)
    attacked = stream.run(3, 30)[-1]
    assert (attacked.shift, attacked.unusual) == (True, True if days else None)


@pytest.mark.parametrize("days", [0, 8])
def test_a_log_that_keeps_all_flagged_rows_is_as_sensitive_as_they_allow(days):
    stream = Stream(fitted(window="6h"), rhythm=np.ones_like, days=0)

    def logged(hours, odds):
        rows = stream.rows(stream.driver.now, hours * HOUR, odds)
        flagged = rows["scores"][:, 1] > 0.02
        kept = flagged | (stream.rng.random(len(flagged)) < 0.1)
        rows = {name: cells[kept] for name, cells in rows.items()}
        return weighted(stream, rows, np.where(flagged, 1.0, 10.0)[kept])

    calm = [logged(6, 1) for _ in range(4 * days + 2)]
    assert not any(report.unusual or report.shift for report in calm)
    report = logged(6, 2.7)
    assert report.unusual if days else report.shift


def test_an_attack_late_in_a_lasting_change_is_not_taken_for_the_new_level():
    stream = Stream()
    reports = stream.run(6.75 * 24, 2, tick=6 * HOUR) + stream.run(24, 20, tick=3 * HOUR)
    assert (len(pages(reports)), reports[-1].unusual) == (2, True)


def test_a_new_baseline_ends_a_lasting_shift_without_raising_the_opposite_one():
    stream = Stream(rhythm=np.ones_like)
    assert stream.run(24, 3, tick=3 * HOUR)[-1].shift
    stream.driver.reload(fitted(alert={"baseline": {"c0": 0.915, "c1": 0.085}}))
    assert not any(report.shift for report in stream.run(24, 3, tick=3 * HOUR))


@pytest.mark.parametrize(("level", "shifted"), [(1, False), (2.5, True)])
def test_in_a_restless_stream_the_shift_alert_follows_the_level_and_not_each_day(level, shifted):
    days = np.random.default_rng(3).lognormal(-0.08, 0.4, 60)
    stream = Stream(
        rhythm=lambda times: level * days[((times - MONDAY) // DAY).astype(int)], days=35
    )
    assert {report.shift for report in stream.run(20 * 24, tick=12 * HOUR)} == {shifted}


def sampled_by_score(rows, rng):
    """Every flagged row and one in fifty of the rest, with the weights that undo that."""
    flagged = rows["scores"][:, 1] > 0.5
    kept = flagged | (rng.random(len(flagged)) < 0.02)
    return {name: cells[kept] for name, cells in rows.items()}, np.where(flagged, 1.0, 50.0)[kept]


def test_a_run_of_light_rows_is_no_wave_but_a_wave_in_such_a_log_is():
    stream = Stream(mix=np.array([0.92, 0.08]), rhythm=np.ones_like, days=0)

    def logged(hours, odds):
        rows = stream.rows(stream.driver.now, hours * HOUR, odds)
        return weighted(stream, *sampled_by_score(rows, stream.rng))

    calm = [logged(2, 1) for _ in range(12 * 14)]
    assert not any(report.unusual or report.shift for report in calm)
    shares = [report.classes["c1"] for report in calm[12 * 5 :]]
    assert all(each.usual == pytest.approx(0.08, rel=0.2) for each in shares)
    assert np.mean([each.usual_lower < each.prevalence < each.usual_upper for each in shares]) > 0.9
    assert [logged(2, 4) for _ in range(4)][-1].unusual


@pytest.mark.parametrize(("retries", "paged"), [(30, False), (200, True)])
def test_a_burst_of_flagged_rows_in_a_sampled_log_counts_as_in_any_other(retries, paged):
    stream = Stream(mix=np.array([0.997, 0.003]), days=0)
    driver = stream.driver

    def logged(start, seconds):
        rows = stream.rows(start, seconds)
        flagged = rows["scores"][:, 1] > 0.01
        kept = flagged | (stream.rng.random(len(flagged)) < 0.04)
        weights = np.where(flagged, 1.0, 25.0)
        return {name: cells[kept] for name, cells in (rows | {"weights": weights}).items()}

    driver.now = MONDAY + 14 * DAY
    give_history(driver.tracker, [batch_of(**logged(MONDAY, 14 * DAY))], driver.now)
    reports = []
    for tick in range(24):
        if tick == 12:
            driver.add(np.tile([0.02, 0.98], (retries, 1)), weights=np.ones(retries))
        reports.append(driver.tick(seconds=300, **logged(driver.now, 300)))
    assert any(report.unusual for report in reports) == paged


@pytest.mark.parametrize(("days", "rows"), [(4, 20_000), (14, 6000), (28, 56_000)])
def test_a_flat_stream_has_no_rhythm(days, rows):
    model, found = fitted(), 0
    for seed in range(20):
        rng, tracker, now = np.random.default_rng(seed), Driver(model).tracker, MONDAY + days * DAY
        times = np.sort(rng.uniform(MONDAY, now, rows))
        give_history(
            tracker, [batch_of(draw(rng, MIX, rows, prior=MIX, separation=2.5)[0], times)], now
        )
        usual = tracker.usual()["c1"]
        found += usual.lowest < usual.highest
    assert found <= 1


def test_a_gentle_daily_rhythm_is_learnt_with_none_invented_for_the_week():
    stream = Stream(rhythm=lambda times: 1 + 0.25 * np.cos(2 * np.pi * times / DAY))
    usual = stream.driver.tracker.usual()["c1"]
    assert (usual.lowest, usual.highest) == pytest.approx((0.0225, 0.0375), rel=0.15)
    assert max(usual.lowest_hour, usual.highest_hour) < 24


def test_before_the_usual_is_learnt_a_run_of_light_rows_is_no_shift():
    stream = Stream(mix=np.array([0.92, 0.08]), rhythm=np.ones_like, days=0)
    weighted(stream, *sampled_by_score(stream.rows(stream.driver.now, 3 * HOUR), stream.rng))
    run = {"scores": np.tile([0.1, 0.9], (48, 1)), "times": stream.driver.now + np.arange(1, 49)}
    report = weighted(stream, run, np.ones(48))
    assert (report.state, report.shift) == ("ok", False)
