from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import limits
from monitor.config.load import build_config
from monitor.loading import load_model
from monitor.rows import Rows
from tests.driver import Driver, batch_of, column, give_history, model_for
from tests.support import draw, write_table


def share(report):
    return report.classes["c1"].prevalence


def capped(driver, rows):
    return Driver(replace(driver.tracker.model, sample_rows=rows))


def test_a_time_window_holds_its_span(model, rows):
    driver = model(window="1m")
    reports = [driver.tick(rows(0.2 if tick < 10 else 0.7, 500)) for tick in range(16)]
    assert [report.rows for report in reports[:8]] == [500, 1000, 1500, 2000, 2500, *[3000] * 3]
    assert share(reports[9]) == pytest.approx(0.2, abs=0.03)
    assert share(reports[15]) == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("earlier", [5000, 700_000])
def test_of_one_large_batch_the_newest_rows_count(model, rows, earlier):
    report = model(window="1000").tick(np.vstack([rows(0.1, earlier), rows(0.9, 1000)]))
    assert report.rows == 1000
    assert share(report) == pytest.approx(0.9, abs=0.04)


def test_late_rows_take_their_place_in_time(model, rows):
    driver = model(window="1000")
    driver.add(rows(0.9, 1000), times=driver.now - 5)
    driver.add(rows(0.1, 1000), times=driver.now - 60)
    assert share(driver.tick()) == pytest.approx(0.9, abs=0.04)


def test_auto_is_an_hour_at_high_traffic_and_longer_at_low(model, rows):
    busy, quiet = model(), model()
    for _ in range(30):
        busy_report, quiet_report = busy.tick(rows(0.2, 100), 600), quiet.tick(rows(0.2, 10), 600)
    assert busy_report.rows == 600
    assert (quiet_report.state, quiet_report.rows) == ("ok", 150)  # 30 rows expected at 20%


def test_rows_outside_the_window_are_rejected_with_their_reason(model, rows):
    driver = model(window="1h")
    times = driver.now + np.array([0, 299, 301, -3599, -3601, -np.inf])
    receipt = driver.add(rows(0.2, 6), times)
    assert {each.reason: each.rows for each in receipt.rejections} == {"future": 1, "too_old": 2}
    status = driver.tracker.status([])
    assert (status.rows, status.rejected) == ({"http": 3}, {"future": 1, "too_old": 2})


def test_few_rows_and_stopped_traffic_give_no_number(model, rows):
    driver = model()
    assert (driver.tick().state, driver.tick(rows(0.2, 8)).state) == ("too_few_rows",) * 2
    assert driver.tick(rows(0.2, 500)).state == driver.tick(seconds=890).state == "ok"
    report = driver.tick(seconds=20)
    assert (report.state, report.reason) == ("stale", "no scores for 15.2m")
    assert share(report) is report.divergence is report.expected_accuracy is None
    assert driver.tick(rows(0.2, 10)).state == "ok"


def test_a_nightly_pause_is_not_stale_once_it_is_usual(model, rows):
    driver, hour = model(), 3600
    driver.tick(rows(0.2, 500))
    driver.tick(rows(0.2, 500), 8 * hour)
    assert driver.tick(seconds=23 * hour).state == "ok"
    assert driver.tick(seconds=2 * hour).state == "stale"


def test_hard_labels_are_an_error_but_sure_scores_are_not(model, rows):
    report = model().tick(rows(0.2, 500, temperature=0.01).round())
    assert (report.state, share(report)) == ("error", None)
    assert "predicted labels" in report.reason


def test_thinning_keeps_the_span_the_count_and_a_bursts_weight(model, rows):
    whole, thinned = model(window="1h"), capped(model(window="1h"), 4000)
    for tick in range(40):
        scores = rows(0.8, 60_000) if tick == 5 else rows(0.1, 2000)
        exact, report = whole.tick(scores), thinned.tick(scores)
    assert sum(len(entry.rows or ()) for entry in thinned.tracker.snapshot(thinned.now)) <= 4000
    assert report.rows == exact.rows == 138_000
    assert (report.window_start, report.state) == (exact.window_start, "ok")
    wide, narrow = report.classes["c1"], exact.classes["c1"]
    assert wide.lower < narrow.prevalence < wide.upper
    assert wide.upper - wide.lower > 2 * (narrow.upper - narrow.lower)


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 16, 4096]))
def test_thinning_conserves_each_segments_and_sources_weight(seed, stride):
    rng, count = np.random.default_rng(seed), 300
    segments, sources = rng.integers(3, size=(2, count))
    weights = 2.0 ** rng.integers(4, size=count)
    before = Rows.of(
        np.arange(count, dtype=float),
        np.zeros((count, 2)),
        copies=weights,
        segments=segments.astype(np.uint16),
        sources=sources.astype(np.uint8),
    )
    after = before.thin(np.full(3, stride), rng)
    totals = [
        np.bincount(3 * each.segments + each.sources, each.copies) for each in (before, after)
    ]
    assert totals[0].tolist() == totals[1].tolist()
    assert (np.diff(after.times) > 0).all()
    assert len(after) <= weights.sum() / stride + 10


def test_thinning_draws_rows_by_their_weight(rng):
    count = 8000
    copies = np.tile([1.0, 3.0], count // 2)
    rows = Rows.of(np.arange(count, dtype=float), np.zeros((count, 2)), copies=copies)
    assert (rows.thin(np.array([4]), rng).times % 2).mean() == pytest.approx(0.75, abs=0.03)


def test_a_small_segment_stays_readable_beside_a_flood(model, rows):
    driver = capped(model(window="1h"), 5000)
    for _ in range(20):
        driver.add(rows(0.1, 20_000), segments=["big"] * 20_000)
        whole = driver.tick(rows(0.8, 50), segments=["small"] * 50)
    _, big, small = driver.reports
    assert (whole.rows, big.rows, small.rows) == (401_000, 400_000, 1000)
    assert share(small) == pytest.approx(0.8, abs=0.1)
    assert share(whole) == pytest.approx(0.102, abs=0.02)


def test_each_segment_has_its_own_window_of_rows(model, rows):
    driver = model(window="500")
    driver.tick(rows(0.8, 600), segments=["quiet"] * 600)
    driver.tick(rows(0.1, 5000), segments=["busy"] * 5000)
    assert [(each.segment, each.rows, round(share(each), 1)) for each in driver.reports] == [
        ("", 500, 0.1),
        ("busy", 500, 0.1),
        ("quiet", 500, 0.8),
    ]


def test_rows_past_the_segment_cap_count_in_the_whole(model, rows):
    driver, cap = (
        model(alert={"segment_baselines": {"eu": {"c0": 0.5, "c1": 0.5}}}),
        limits.segments(2),
    )
    names = [*map(str, range(cap + 50)), "eu"]
    assert driver.tick(rows(0.2, len(names)), segments=names).rows == len(names)
    assert len(driver.reports) == 1 + cap
    assert driver.reports[-1].segment == "eu"
    assert driver.tracker.status([]).rows_past_segment_cap == 51


def test_a_long_silent_segment_gives_up_its_place(model, rows):
    driver = model(window="1000")
    driver.tick(rows(0.9, 300), segments=["old"] * 300)
    driver.tick(seconds=31 * 86400)
    driver.tick(rows(0.1, 200), segments=["new"] * 200)
    assert [(each.segment, each.rows) for each in driver.reports] == [("", 500), ("new", 200)]


def test_so_does_one_that_only_a_history_file_named(model, rows):
    driver = model(window="1000")
    past = batch_of(rows(0.1, 300), driver.now - 3600, segments=["old"] * 300)
    give_history(driver.tracker, [past], driver.now)
    named = []
    for _ in range(34):
        driver.tick(rows(0.1, 100), 86400)
        named.append("old" in [each.segment for each in driver.reports])
    assert named[:29] == [True] * 29
    assert not named[-1]


@pytest.mark.parametrize("window", ["1000", "1m"])
@pytest.mark.parametrize("step", [3600, -3600])
def test_new_rows_count_after_the_clock_steps(model, rows, window, step):
    driver = model(window=window)
    for _ in range(10):
        driver.tick(rows(0.2, 200))
    driver.now += step
    assert not any(driver.tick(rows(0.2, 200)).shift for _ in range(3))
    for _ in range(8):
        report = driver.tick(rows(0.7, 200))
    assert share(report) == pytest.approx(0.7, abs=0.05)


def test_a_fast_clock_neither_blocks_later_rows_nor_hides_silence(model, rows):
    driver = model(window="1000", stale_after="1m")
    driver.add(rows(0.1, 1000), times=driver.now + 280)
    assert share(driver.tick(rows(0.7, 1000))) == pytest.approx(0.7, abs=0.05)
    assert driver.tick(seconds=61).state == "stale"


def test_a_segments_em_path_ends_at_its_own_emq(rng, tmp_path):
    def region(usual, share, count):
        return draw(rng, [1 - share, share], count, prior=[1 - usual, usual], separation=1)

    parts = map(np.concatenate, zip(region(0.1, 0.1, 4000), region(0.6, 0.6, 4000), strict=True))
    write_table(tmp_path / "r.csv", ["a", "b"], *parts, segment=["eu"] * 4000 + ["us"] * 4000)
    config = build_config({"models": {"m": {"reference": "r.csv"}}}, tmp_path, "test")
    driver = Driver(load_model("m", config.models["m"]).model)
    whole = driver.tick(region(0.6, 0.2, 5000)[0], segments=["us"] * 5000).classes["b"].emq
    own = driver.reports[1].classes["b"].emq
    assert driver.tracker.convergence("us")[-1][1] == pytest.approx(own, abs=1e-4)
    assert own == pytest.approx(0.2, abs=0.05) != whole


def test_saving_memory_changes_no_estimate(model, rows):
    plain, frugal = model(window="1m"), model(window="1m")
    for tick in range(10):
        scores = rows(0.1 + tick / 20, 12_000) if tick != 7 else None
        expected, found = (
            driver.tick(scores, **{"segments": ["a", "b"] * 6000} if tick % 2 else {})
            for driver in (plain, frugal)
        )
        frugal.tracker.save_memory()
        assert found.rows == expected.rows
        assert list(map(share, frugal.reports)) == pytest.approx(list(map(share, plain.reports)))
    assert share(frugal.restarted().tick()) == pytest.approx(share(plain.tick()), abs=1e-4)


def test_segments_read_together_get_the_figures_that_each_would_alone(rng):
    model = model_for(*draw(rng, [0.6, 0.3, 0.1], 3000), labels={"sampling": "random"})
    parts = {name: draw(rng, rng.dirichlet([9, 6, 3]), 400) for name in "abcde"}
    together = Driver(model)
    given = {}
    for name, (scores, labels) in parts.items():
        given[name] = {"truths": [f"c{k}" if at % 9 == 0 else "" for at, k in enumerate(labels)]}
        given[name] |= {"segments": [name] * 400}
        if name == "c":
            scores[:60] = [0.3, 0.3, 0.4]
            given[name]["weights"] = rng.uniform(1, 3, 400)
        together.add(scores, **given[name])
    together.tick()
    for report in together.reports[1:]:
        (alone := Driver(model)).add(parts[report.segment][0], **given[report.segment])
        alone.tick()
        for field in ("prevalence", "lower", "upper", "predicted"):
            assert column(report, field) == pytest.approx(column(alone.reports[1], field), abs=1e-4)


def test_a_segment_with_no_new_rows_keeps_its_figures_until_rows_leave_its_window(rng):
    driver = Driver(model_for(*draw(rng, [0.7, 0.3], 2000), window="100s"))
    for _ in range(2):
        driver.tick(draw(rng, [0.7, 0.3], 300)[0], seconds=30, segments=["a"] * 300)
    rows = []
    for _ in range(3):
        driver.tick(draw(rng, [0.7, 0.3], 200)[0], seconds=40, segments=["b"] * 200)
        rows.append([report.rows for report in driver.reports])
    assert rows == [[800, 600, 200], [700, 300, 400], [600, 0, 600]]
