"""The HTML report in a browser, on made-up reports."""

import re
import subprocess
from datetime import timedelta

import numpy as np
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from monitor.export.html import Origin, render_report
from monitor.export.periods import PeriodsPanel
from monitor.ledger.calendar import Period
from monitor.status import RecentRejection
from tests.pages.scenes import (
    MARKUP,
    RAISED,
    START,
    USUAL,
    Recording,
    at,
    path,
    plotted,
    report,
    weeks,
)
from tests.support import ROOT, program

REDDISH_COLUMNS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 40, canvas.width, 1);
  return data.filter((red, index) => index % 4 == 0 && red > data[index + 2] + 20).length;
}"""


@pytest.fixture
def open_report(page, scene, tmp_path):
    def show(title="scores.csv", periods=None):
        status, file = scene.models["payments"], tmp_path / "report.html"
        whole = status.reports[0]
        steps = path(whole) if whole.state == "ok" else []
        file.write_text(
            render_report(
                Origin(title, "holdout.csv", START),
                status,
                scene.histories["payments"],
                steps,
                periods and PeriodsPanel(Period(1, "week"), periods),
            ),
            "utf-8",
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert requests == [file.as_uri()]
        assert page.locator("a:not([href^='#'], [download])").count() == 0
        return file

    return show


def test_one_estimate_is_drawn_against_its_baseline(page, scene, open_report):
    scene.tick(
        report(RAISED, firing=USUAL, window_start=None),
        rejected={"bad_sum": 3},
        recent_rejections=(RecentRejection(START, "file", "bad_sum", MARKUP, 3),),
    )
    open_report(MARKUP)
    expect(page).to_have_title(MARKUP)
    expect(page.locator("#history")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text("UTC")
    expect(page.locator("#rejected")).to_contain_text(f"Rows rejected as bad_sum {MARKUP}")
    fraud, ok = (
        float(dot.get_attribute("cx")[:-1]) for dot in page.locator("#classes circle").all()
    )
    assert fraud > 60
    assert ok == pytest.approx(100 - fraud, abs=0.1)
    assert plotted(page, "#convergence")[1][-1] == 0.061


def test_a_replay_that_ends_calm_still_tells_of_its_alert(page, scene, open_report):
    for tick in range(3000):
        state = {"mix": RAISED, "firing": USUAL} if tick == 60 else {}
        scene.tick(report(tick=tick, **state), report(tick=tick, segment="eu", misfit=tick == 9))
    open_report()
    expect(page.locator("#summary")).to_contain_text("The shift alert was on earlier.")
    expect(page.locator("#segments")).to_contain_text("The misfit alert was on earlier.")
    expect(page.locator("#events .event").first).to_have_text(
        "Shift from 2027-01-02 03:10 to 03:10 UTC: fraud peaked at 6.1%, "
        "against a baseline of 2.0%."
    )
    assert max(plotted(page, "#history")[3]) == 0.0671
    assert page.locator("#history canvas").evaluate(REDDISH_COLUMNS) in range(3, 12)
    page.get_by_text("More on eu").click()
    assert set(plotted(page, "#segments")[-1]) == {0.02}


def test_a_file_with_too_few_rows_says_so(page, scene, open_report):
    scene.tick(report(None, state="too_few_rows", reason="3 rows, 100 needed", rows=3))
    open_report()
    expect(page.locator(".verdict")).to_have_text("No estimate: 3 rows, 100 needed.")
    expect(page.locator("share-chart")).to_have_count(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "segments", "ticks"), [(12, 30, 600), (2000, 0, 64), (4, 500, 5)]
)
def test_the_size_is_bounded(scene, classes, segments, ticks):
    rng, names = np.random.default_rng(0), [f"class {index}" for index in range(classes)]
    for tick in range(ticks):
        mix = dict(zip(names, rng.dirichlet(np.ones(classes)).tolist(), strict=True))
        flags = {"tick": tick, "firing": set(names[tick % 2 :: 2]), "misfit": tick % 2 == 0}
        scene.tick(*(report(mix, mix, segment=str(s or ""), **flags) for s in range(segments + 1)))
    text = render_report(
        Origin("big", None, START), scene.models["payments"], scene.histories["payments"], []
    )
    assert len(text.encode()) < 3e6


def test_a_report_names_its_model_reference_and_date(page, scene, open_report):
    scene.tick(report())
    open_report()
    expect(page.locator("#origin")).to_have_text(
        "Model payments, with the reference holdout.csv. Made on 2027-01-02."
    )


def test_sixty_days_of_alerts_are_all_there_with_their_dates(page, scene, open_report):
    for hour in range(60 * 24):
        state = {"mix": RAISED, "firing": USUAL} if hour % 24 == 5 else {}
        scene.tick(report(tick=360 * hour, misfit=hour == 50, change_points=hour // 2, **state))
    open_report()
    lines = " ".join(page.locator("#events .event").all_text_contents())
    days = re.findall(r"Shift\s+from (\S+) 08:00 to 09:00 UTC", lines)
    assert days[::-1] == [str(START.date() + timedelta(day)) for day in range(60)]
    expect(page.locator("#events .event")).to_have_count(61)


def test_what_happened_has_a_line_for_each_alert_and_outage(page, scene, open_report):
    for tick, share in ((0, 0.02), (60, 0.06), (66, 0.2), (72, 0.1), (120, 0.02)):
        firing = {"firing": USUAL, "shift_since": at(30)} if share > 0.02 else {}
        scene.tick(report({"ok": 1 - share, "fraud": share}, tick=tick, **firing))
    scene.tick(report(None, tick=240, last_score=at(126), last_estimate=at(230)))
    scene.tick(report(tick=360))
    open_report()
    expect(page.locator(".event")).to_have_text(
        [
            "Outage from 2027-01-02 03:21 to 04:00 UTC: No rows came.",
            "Shift from 2027-01-02 03:05 to 03:20 UTC: fraud peaked at 20.0%, "
            "against a baseline of 2.0%.",
        ]
    )


def test_a_silence_breaks_the_line_however_old_it_is(page, scene, open_report):
    scene.tick(report(tick=20_279))
    scene.histories["payments"] = timeline = Recording()
    for tick in range(3000):
        timeline.add([report(tick=tick + 17_280 * (tick >= 100))], after_gap=tick == 100)
    open_report()
    times, *_, estimate = plotted(page, "#history")
    ((broken, _),) = [point for point in zip(times, estimate, strict=True) if point[1] is None]
    assert at(99).timestamp() < broken < at(17_380).timestamp()


def test_a_segment_that_alerted_earlier_is_named_at_the_top(page, scene, open_report):
    for tick in range(20):
        calm = [report(tick=tick, segment=name) for name in ["", *"abcdefghijkl"]]
        scene.tick(*calm, report(tick=tick, segment="z", firing=USUAL if tick == 5 else ()))
    open_report()
    expect(page.locator("#summary")).to_contain_text("Alerts were on earlier in z.")
    expect(page.locator("#segments h3").first).to_contain_text("z")


def test_a_printed_report_has_every_class_segment_and_event(page, scene, open_report, tmp_path):
    mix = {f"class{index:02}x": 1 / 40 for index in range(40)}
    for tick in range(40):
        flags = {"tick": 6 * tick, "firing": [f"class{tick:02}x"]}
        segments = (report(mix, mix, tick=6 * tick, segment=f"segment{n:02}x") for n in range(12))
        scene.tick(report(mix, mix, **flags), *segments)
    page.emulate_media(color_scheme="dark")
    open_report()
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output([program("pdftotext"), tmp_path / "report.pdf", "-"], text=True)
    text = " ".join(text.split())
    assert all(text.count(name) >= 13 for name in mix)
    assert all(f"segment{index:02}x" in text for index in range(12))
    assert all(f"class{tick:02}x fell to" in text for tick in range(40))
    expect(page.locator("details[open]")).to_have_count(0)


@pytest.mark.slow
def test_printed_charts_of_folded_segments_have_their_lines(page, scene, open_report, tmp_path):
    for tick in range(20):
        scene.tick(*(report(tick=tick, segment=name) for name in ["", *"abcdefghijkl"]))
    open_report()
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    subprocess.run([program("pdftoppm"), "-png", "report.pdf", "page"], cwd=tmp_path, check=True)
    lines = 0
    for image in map(imread, tmp_path.glob("page*.png")):
        blue_rows = (image[..., 2] - image[..., 0] > 0.4).mean(axis=1) > 0.25
        lines += (np.diff(np.flatnonzero(blue_rows), prepend=-99) > 20).sum()
    assert lines == 13


def binary(*shares):
    return [{"ok": 1 - share, "spam": share} for share in shares]


@pytest.mark.parametrize(
    ("shares", "badge", "headline"),
    [
        (
            (0.7, 0.71, 0.25, 0.26),
            "Changed",
            "spam fell from 71.0% to 25.0% (24.0% to 26.0%) in the week from 2027-01-18.",
        ),
        (
            np.linspace(0.4, 0.5, 11).tolist(),
            "Changed",
            "spam rose from 40.0% in the week from 2027-01-04 to 50.0% (49.0% to 51.0%) "
            "in the week from 2027-03-15.",
        ),
        (
            (0.5, 0.511, 0.5, 0.505),
            "No clear change",
            "No week differs clearly from the one before. spam was 50.5% (49.5% to 51.5%) "
            "in the week from 2027-01-25.",
        ),
    ],
)
def test_periods_are_headed_by_what_changed(page, scene, open_report, shares, badge, headline):
    scene.tick(report(*binary(0.49, 0.49), window_start=None))
    open_report(periods=weeks(*binary(*shares)))
    expect(page.locator(".verdict")).to_have_text(headline)
    expect(page.locator("#summary .badge")).to_have_text(badge)
    assert plotted(page, "#history")[-1][::2] == pytest.approx(shares)


def test_what_changed_comes_first_and_nothing_is_left_out_unsaid(
    page, scene, open_report, monkeypatch
):
    even = {f"c{index:02}": 0.05 for index in range(20)}
    tripled = dict.fromkeys(even, 0.85 / 19) | {"c09": 0.15}
    periods = weeks(even, tripled)
    for index in range(25):
        periods += weeks(even, tripled if index == 23 else even, segment=f"s{index:02}")
    scene.tick(report(even, even, window_start=None))
    open_report(periods=periods)
    expect(page.locator(".verdict")).to_contain_text("c09 rose from 5.0% to 15.0%")
    expect(page.locator("#periods h3:visible")).to_have_text(["c09", "c09 in segment s23"])
    expect(page.locator("#periods h3")).to_have_count(45)
    monkeypatch.setattr("monitor.export.periods.REPORT_LINES", 20)
    open_report(periods=periods)
    expect(page.locator("#periods")).to_contain_text("25 tables with less change left out")


def test_the_runbooks_steps_are_those_of_the_manual():
    template = ROOT / "monitor/export/templates/runbook.html"
    steps = re.findall(r"<li>(.*)</li>", template.read_text())
    manual = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", (ROOT / "docs/runbook.md").read_text())
    assert steps == re.findall(r"^\d\. (.*)", manual, re.MULTILINE)
