"""The HTML report in a browser, on made-up reports."""

import numpy as np
import pytest
from playwright.sync_api import expect

from monitor.export.html import render_report
from monitor.status import RecentRejection
from tests.pages.scenes import MARKUP, RAISED, START, USUAL, path, plotted, report

REDDISH_COLUMNS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 40, canvas.width, 1);
  return data.filter((red, index) => index % 4 == 0 && red > data[index + 2] + 40).length;
}"""


@pytest.fixture
def open_report(page, scene, tmp_path):
    def show(title="scores.csv"):
        status, file = scene.models["payments"], tmp_path / "report.html"
        whole = status.reports[0]
        steps = path(whole) if whole.state == "ok" else []
        file.write_text(render_report(title, status, scene.histories["payments"], steps), "utf-8")
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert requests == [file.as_uri()]
        assert page.locator("a").count() == 0
        return file

    return show


def test_one_estimate_is_drawn_against_its_baseline(page, scene, open_report):
    scene.tick(
        report(RAISED, firing=USUAL, window_start=None, shift_since=START),
        rejected={"bad_sum": 3},
        recent_rejections=(RecentRejection(START, "file", "bad_sum", MARKUP, 3),),
    )
    open_report(MARKUP)
    expect(page).to_have_title(MARKUP)
    expect(page.locator("#history")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text("UTC")
    expect(page.locator("#input")).to_contain_text(f"3 rejected as bad_sum {MARKUP}")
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
    expect(page.locator("#events h3")).to_contain_text(
        ["Shift alert cleared 03:10:10 UTC", "Shift alert fired 03:10:00 UTC"]
    )
    assert max(plotted(page, "#history")[1]) == 0.0671
    assert page.locator("#history canvas").evaluate(REDDISH_COLUMNS) in range(3, 12)
    page.get_by_text("Details").click()
    assert set(plotted(page, "#segments")[-1]) == {0.02}


def test_a_file_with_too_few_rows_says_so(page, scene, open_report):
    scene.tick(report(None, state="too_few_rows", reason="3 rows, 100 needed", rows=3))
    open_report()
    expect(page.locator(".verdict")).to_have_text("No estimate: 3 rows, 100 needed.")
    expect(page.locator("share-chart")).to_have_count(0)


@pytest.mark.parametrize(
    ("classes", "segments", "ticks"), [(12, 30, 600), (2000, 0, 64), (4, 500, 5)]
)
def test_the_size_is_bounded(scene, classes, segments, ticks):
    rng, names = np.random.default_rng(0), [f"class {index}" for index in range(classes)]
    for tick in range(ticks):
        mix = dict(zip(names, rng.dirichlet(np.ones(classes)).tolist(), strict=True))
        flags = {"tick": tick, "firing": set(names[tick % 2 :: 2]), "misfit": tick % 2 == 0}
        scene.tick(*(report(mix, mix, segment=str(s or ""), **flags) for s in range(segments + 1)))
    text = render_report("big", scene.models["payments"], scene.histories["payments"], [])
    assert len(text.encode()) < 3e6
