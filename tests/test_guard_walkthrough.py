"""The guard model's walkthrough runs as it is written, and finds what was planted in the data."""

import json
import re
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.support import RunningDaemon, eventually
from tests.test_docs import blocks, page
from tests.test_walkthroughs import run
from tests.trials.recovery import Pager

DAY, DAILY_ROWS = 86400, 2000
TEXT = page("docs/guard-walkthrough.md")
POLICIES, SHARES = ["hate", "scam", "violence"], np.array([0.04, 0.02, 0.08])


def messages(rng, rows, german=SHARES):
    """A third are in German, at the given shares. The scores are too sure of themselves."""
    languages = rng.choice(["de", "en", "en"], rows)
    labels = rng.random((rows, 3)) < np.where((languages == "de")[:, None], german, SHARES)
    scores = 1 / (1 + np.exp(-4 * (rng.normal(size=(rows, 3)) + 3 * labels - 2)))
    return *(pd.DataFrame(each, columns=POLICIES) for each in (scores, 1 * labels)), languages


@pytest.mark.slow
def test_a_guard_from_its_hold_out_to_weekly_figures_and_a_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PAGER_URL", raising=False)
    rng = np.random.default_rng(0)
    scores, labels, _ = messages(rng, 8000)
    scores.add_prefix("p_").join(labels.add_prefix("label_")).to_csv("holdout.csv", index=False)
    times = pd.to_datetime(
        np.linspace(time.time() - 28 * DAY, time.time() - 60, 28 * DAILY_ROWS), unit="s"
    )
    scores, labels, languages = messages(rng, len(times), german=[0.1, 0.02, 0.08])
    scores.add_prefix("p_").assign(timestamp=times, language=languages).to_csv(
        "log.csv", index=False
    )
    (tmp_path / "guard.yaml").write_text(*blocks(TEXT, "yaml"))
    check, estimate, _ = blocks(TEXT, "sh")

    assert set(POLICIES) <= set(re.findall(r"\w+", run(check)))

    weeks = [json.loads(line) for line in run(estimate, "--json").splitlines()]
    weeks = [week for week in weeks if not week["partial"]]
    assert len(weeks) >= 9
    covered = []
    for week in weeks:
        own = (times >= week["start"][:10]) & (times < week["end"][:10])
        truths = labels[own & ((languages == week["segment"]) | (not week["segment"]))].mean()
        for policy, share in week["classes"].items():
            assert share["prevalence"] == pytest.approx(truths[policy], abs=0.015)
            covered.append(share["lower"] < truths[policy] < share["upper"])
    assert np.mean(covered) > 0.9
    assert "By week" in (tmp_path / "weeks.html").read_text("utf-8")

    config = yaml.safe_load(*blocks(TEXT, "yaml"))
    config["models"]["guard"]["interval"] = "200ms"
    with (
        closing(Pager()) as pager,
        RunningDaemon(tmp_path, **config, env={"PAGER_URL": pager.url}) as daemon,
    ):
        daemon.report_when("guard", lambda report: report["unusual"] is False, "de")
        (send,) = blocks(TEXT.replace("http://127.0.0.1:19464", daemon.url), "python")

        def pages_after(german):
            scores, _, languages = messages(rng, 3000, german)
            pager.notices.clear()
            exec(send, {"scores": scores, "languages": languages})
            return eventually(lambda: [n for n in pager.notices if "unusual" in n["title"]])

        (first,) = pages_after([0.1, 0.3, 0.08])
        (second,) = pages_after([0.1, 0.3, 0.6])
    assert first["title"] == "guard: unusual alert fired (scam up)"
    assert re.search(r"\bde\b", first["message"])
    assert second["title"] == "guard: unusual alert fired anew (violence up)"
