"""A wall clock that steps, while the daemon runs or while it is stopped."""

import pytest

from monitor.ledger.calendar import Period
from tests.tracking.test_unusual import DAY, HOUR, Stream, fitted, nightly, pages, remembered


def learnt(**settings):
    return Stream(fitted(interval="15m", **settings), wall_clock=True)


@pytest.mark.parametrize("stepped", [True, False], ids=["step", "paused machine"])
@pytest.mark.parametrize("leap", [2.5 * HOUR, 15 * HOUR, 3 * DAY + 9 * HOUR])
def test_a_leap_pages_nobody_and_a_later_wave_does(leap, stepped):
    (stream := learnt()).run(10)
    stream.driver.step(leap)
    stream.rhythm = lambda times: nightly(times - leap * stepped)
    assert {report.unusual for report in stream.run(30, tick=900)} == {False}
    days = stream.driver.tracker.periods(Period(1, "day"), "")
    assert sum(day.rows for day in days) == 400 * (14 * 24 + 40)
    assert days[-1].start.timestamp() == stream.driver.now // DAY * DAY
    assert pages(stream.run(3, odds=8, tick=900))


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize("step", [-3650 * DAY, -5 * HOUR, 40 * DAY, 3650 * DAY])
def test_a_step_that_is_put_right_again_erases_nothing_and_pages_nobody(step, running):
    (stream := learnt()).run(3)
    reports = []
    for seconds, ahead in ((step, step), (-step, 0)):
        if running:
            stream.driver.step(seconds)
        else:
            stream.driver = stream.driver.restarted(after=seconds)
        stream.rhythm = lambda times, ahead=ahead: nightly(times - ahead)
        reports += stream.run(30, tick=1800)
    assert {report.unusual for report in reports} == {False}
    assert remembered(stream.driver.tracker) == 400 * (14 * 24 + 63)


def test_the_rhythm_is_learnt_anew_after_a_step():
    stream = learnt()
    stream.driver.step(5 * HOUR)
    stream.rhythm = lambda times: nightly(times - 5 * HOUR)
    assert not pages(stream.run(9 * 24, tick=3 * HOUR))
    assert 5 <= stream.driver.tracker.usual()["c1"].highest_hour % 24 < 11


@pytest.mark.parametrize("step", [9 * HOUR, -HOUR / 2])
def test_a_step_while_it_was_stopped_shows_if_the_machine_was_not_restarted(step):
    stream = learnt()
    stream.driver.boot = "the same"
    stream.driver = stream.driver.restarted()
    stream.run(2)
    stream.driver = stream.driver.restarted(after=HOUR, step=step)
    stream.rhythm = lambda times: nightly(times - step)
    assert {report.unusual for report in stream.run(24, tick=1800)} == {False}
    assert remembered(stream.driver.tracker) == 400 * (14 * 24 + 26)


def test_a_wave_after_an_outage_is_not_taken_for_a_step():
    (stream := learnt()).run(1)
    stream.driver = stream.driver.restarted(after=7 * HOUR)
    assert pages(stream.run(4, odds=3, tick=900))  # just what the night would have brought


def test_a_replica_with_a_share_of_the_stream_has_that_share_of_the_false_alarms():
    def first_page(share, every):
        stream = learnt(alert={"false_alarm_every": every})
        stream.driver.tracker.share = share
        return pages(stream.run(24, odds=1.7, tick=900))[0]

    assert first_page(1, "1d") < first_page(1 / 500, "1d") == first_page(1, "500d")
