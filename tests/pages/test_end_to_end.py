"""The real commands on generated scores, read in a browser and compared with the true mix."""

import json
import re

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

from tests.pages.scenes import plotted
from tests.support import RunningDaemon, draw, run_command, write_table

pytestmark = pytest.mark.slow

CLASSES = ["ok", "<b>fraud</b>"]
PRIOR, RAISED = [0.9, 0.1], [0.7, 0.3]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def reference(tmp_path, rng):
    return write_table(tmp_path / "reference.csv", CLASSES, *draw(rng, PRIOR, 4000, prior=PRIOR))


def expect_the_rise(page):
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text(re.compile(r"<b>fraud</b> is (2[89]|3[012])\S+ \("))
    estimate, *_, baseline = map(float, re.findall(r"([\d.]+)%", verdict.inner_text()))
    assert (estimate, baseline) == pytest.approx((30, 10), abs=2.5)
    path = plotted(page, "#convergence")[1]
    assert (path[0], path[-1]) == pytest.approx((0.1, 0.3), abs=0.025)


def test_the_page_follows_a_daemon_that_wants_a_password(page, tmp_path, rng, reference):
    models = {"payments": {"reference": reference, "interval": "200ms"}}
    (tmp_path / "token").write_text(token := "a-token-made-up-for-this-test")
    headers = {"Authorization": f"Bearer {token}"}
    with RunningDaemon(tmp_path, models, token_file="token") as daemon:
        page.goto(daemon.url.replace("://", f"://me:{token}@"))
        expect(page.locator(".verdict")).to_contain_text("No estimate")
        rows = [*draw(rng, RAISED, 5000, prior=PRIOR)[0].tolist(), [3, 4]]
        daemon.post("payments", {"scores": rows, "segment": "<i>eu</i>"}, headers=headers)
        expect_the_rise(page)
        assert plotted(page, "#history")[-1][-1] == pytest.approx(0.3, abs=0.025)
        expect(page.locator("#segments a")).to_have_text("<i>eu</i>")
        expect(page.locator("#input")).to_contain_text("5,000 rows accepted, 1 rejected: 1 bad_sum")
        assert token not in page.content()
        page.locator("#segments a").click()
        expect(page.locator("#summary h2")).to_contain_text("segment <i>eu</i>")
        page.close()


def test_the_report_of_estimate(page, tmp_path, rng, reference):
    rows = np.vstack([draw(rng, RAISED, 5000, prior=PRIOR)[0], [3, 4]])
    scores, report = write_table(tmp_path / "scores.csv", CLASSES, rows), tmp_path / "out.html"
    run_command("estimate", "--reference", reference, scores, "--report", report).check_returncode()
    page.goto(report.as_uri())
    expect_the_rise(page)
    expect(page.locator("#input")).to_contain_text("1 rejected: 1 bad_sum")
    expect(page.locator("main")).not_to_contain_text("UTC")


def test_the_report_of_replay(page, tmp_path, rng, reference):
    rows = np.vstack([draw(rng, mix, 6000, prior=PRIOR)[0] for mix in (PRIOR, RAISED)])
    scores, report = write_table(tmp_path / "scores.csv", CLASSES, rows), tmp_path / "out.html"
    config = tmp_path / "config.yaml"
    config.write_text(
        yaml.safe_dump({"models": {"m": {"reference": reference.name, "window": 4000}}})
    )
    done = run_command("replay", config, scores, "--every", 1000, "--report", report)
    page.goto(report.as_uri())
    expect_the_rise(page)
    estimates = plotted(page, "#history")[-1]
    assert (estimates[5], estimates[-1]) == pytest.approx((0.1, 0.3), abs=0.025)
    assert plotted(page, "#history")[0] == list(range(1000, 12_001, 1000))
    start = re.search(r"Shift since row ([\d,]+):", page.inner_text("#events"))[1]
    assert 5000 <= int(start.replace(",", "")) <= 7000
    assert not re.search("UTC|2000-", page.text_content("main") + done.stdout)


def test_a_restart_with_the_page_open_keeps_it_all(page, errors, tmp_path, rng, reference):
    models = {"payments": {"reference": reference, "interval": "200ms"}}
    with RunningDaemon(tmp_path, models) as daemon:
        daemon.post(
            "payments", {"scores": [*draw(rng, RAISED, 5000, prior=PRIOR)[0].tolist(), [3, 4]]}
        )
        page.goto(daemon.url)
        expect_the_rise(page)
        events, first = (
            page.locator(".event:has(.shift) b").all_inner_texts(),
            plotted(page, "#history")[0][0],
        )
        daemon.stop()
        expect(page.get_by_role("alert")).to_be_visible()
        daemon.start()
        expect(page.get_by_role("alert")).to_be_hidden()
        expect_the_rise(page)
        assert page.locator(".event:has(.shift) b").all_inner_texts() == events
        expect(page.locator("#rejected")).to_contain_text("Rows rejected as bad_sum")
        times, *_, estimates = plotted(page, "#history")
        assert (times[0], estimates[-1] is not None) == (first, True)
        page.close()
    assert daemon.log.read_text().count("Shift: ") == 1
    errors[:] = [error for error in errors if "net::ERR_" not in error]


def test_a_report_has_the_audit_the_segments_and_the_files_counts(page, tmp_path, rng, reference):
    rows, labels = draw(rng, RAISED, 3000, prior=PRIOR)
    rows[1::4] = 7
    cells = {"label": [CLASSES[k] for k in labels], "segment": ["eu", "eu", "eu", "eu", "us"] * 600}
    scores, report = write_table(tmp_path / "s.csv", CLASSES, rows, **cells), tmp_path / "out.html"
    options = ["--reference", reference, scores, "--label-sampling", "random", "--report", report]
    found = json.loads(run_command("estimate", *options, "--json").stdout)
    assert {name: each["rows"] for name, each in found["segments"].items()} == {
        "eu": 1800,
        "us": 450,
    }
    page.goto(report.as_uri())
    expect(page.locator("#accuracy")).to_contain_text("Audit of 2,250 labels: accuracy")
    expect(page.locator(".trust")).to_contain_text("25.0% of the rows were rejected")

    config = tmp_path / "config.yaml"
    model = {"reference": reference.name, "window": 200, "labels": {"sampling": "random"}}
    config.write_text(yaml.safe_dump({"models": {"m": model}}))
    run_command("replay", config, scores, "--every", 50, "--report", report).check_returncode()
    page.goto(report.as_uri())
    expect(page.locator("#summary")).to_contain_text("25.0% of the file's rows were rejected")
    expect(page.locator("#accuracy")).to_contain_text("Labels: 2,250 received")


@pytest.mark.parametrize("command", ["estimate", "estimate --by 1w", "replay"])
def test_a_weight_column_is_named_with_each_figure(page, tmp_path, rng, reference, command):
    rows, times = draw(rng, RAISED, 3000, prior=PRIOR)[0], 1.7e9 + 600 * np.arange(3000)
    cells = {"views": rng.integers(1, 9, 3000), "timestamp": times, "segment": ["eu"] * 3000}
    scores, report = write_table(tmp_path / "s.csv", CLASSES, rows, **cells), tmp_path / "out.html"
    options = ["--reference", reference, scores, "--weight-column", "views", "--report", report]
    assert "% of views (" in run_command(*command.split(), *options).stdout
    page.goto(report.as_uri())
    figures = ".verdict, figcaption, :is(.classes, .periods) thead, .event:has(.shift)"
    texts = page.locator(f"{figures}, #segments .item > p:first-of-type").all_text_contents()
    assert len(texts) >= 3
    assert all("of views" in text for text in texts)
