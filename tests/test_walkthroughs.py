"""The walkthroughs run as they are written, and find what was planted in the data."""

import json
import shlex
import sqlite3
import time
from contextlib import closing

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.linear_model import LogisticRegression

from monitor import Reporter
from tests.support import RunningDaemon, draw, eventually, run_command, write_table
from tests.test_docs import blocks, page

DAY = 86400
FRAUD, SAFETY = page("docs/walkthroughs.md").split("\n## ")[1:]
FRAUD, CANARY, NIGHTLY = FRAUD.split("\n### ")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def daily(rng, shares, rows, start):
    """Scores, labels and times, with `rows` rows on each day."""
    days = [draw(rng, [1 - share, share], rows, prior=[0.97, 0.03]) for share in shares]
    scores, labels = map(np.concatenate, zip(*days, strict=True))
    times = start + DAY * np.arange(len(scores)) / rows
    return scores, labels, pd.to_datetime(times, unit="s").strftime("%Y-%m-%dT%H:%M:%SZ")


def run(line, *more):
    done = run_command(*shlex.split(line)[1:], *more)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Payments:
    """A real model, whose classes are in another order than the walkthrough's files."""

    def __init__(self, separation=2):
        self.rng, self.separation = np.random.default_rng(0), separation
        self.model = LogisticRegression().fit(*self.draw(0.03, 20_000))
        assert self.model.classes_.tolist() == ["fraud", "ok"]

    def draw(self, shares, rows):
        fraud = self.rng.random(rows) < shares
        features = self.rng.normal(size=(rows, 3)) + self.separation * fraud[:, None]
        return features, np.where(fraud, "fraud", "ok")

    def table(self, shares, rows):
        features, labels = self.draw(shares, rows)
        scores = pd.DataFrame(self.model.predict_proba(features), columns=self.model.classes_)
        return scores[["ok", "fraud"]].add_prefix("p_").assign(label=labels)

    def log(self, shares, start):
        """2,000 rows on each day."""
        table = self.table(np.repeat(shares, 2000), 2000 * len(shares)).drop(columns="label")
        times = pd.to_datetime(start + DAY * table.index / 2000, unit="s")
        return table.assign(timestamp=times.strftime("%Y-%m-%dT%H:%M:%SZ"))


@pytest.fixture
def payments():
    (made := Payments()).table(0.03, 10_000).to_csv("holdout.csv", index=False)
    return made


@pytest.mark.slow
def test_fraud_from_a_notebook_to_a_page(tmp_path, payments):
    shares = np.where(np.arange(14) == 9, 0.12, 0.03)
    (log := payments.log(shares, (time.time() // DAY - 14) * DAY)).to_csv("scores.csv", index=False)
    notebook, service = blocks(FRAUD, "python")
    replay, *_ = blocks(FRAUD, "sh")

    plt.switch_backend("agg")
    exec(notebook, names := {})
    assert plt.gca().lines[0].get_ydata() == pytest.approx(shares, abs=0.025)
    plt.close()

    pages = [line for line in run(replay).splitlines() if "Unusual alert fired" in line]
    assert pages[0].startswith(log["timestamp"][9 * 2000][:10])
    assert "fraud peaked at" in (tmp_path / "replay.html").read_text("utf-8")

    names |= {"payments": payments.draw(0.15, 2000)[0], "customer_ids": np.arange(2000)}
    names["model"] = payments.model
    with RunningDaemon(tmp_path, **yaml.safe_load(*blocks(FRAUD, "yaml"))) as daemon:
        daemon.report_when("fraud", lambda report: report["unusual"] is False)
        exec(service.replace("http://127.0.0.1:19464", daemon.url), names)
        eventually(lambda: names["reporter"].sent)
        report = daemon.report_when("fraud", lambda report: report["unusual"])
        assert b"fraud peaked at" in daemon.request("/")[1]
    assert report["classes"]["fraud"]["prevalence"] == pytest.approx(0.15, abs=0.03)


@pytest.mark.slow
def test_a_weaker_canary_pages_nobody_and_is_found_out(tmp_path, payments):
    payments.log([0.03] * 14, time.time() - 14 * DAY).to_csv("scores.csv", index=False)
    (weaker := Payments(separation=0.8)).table(0.03, 10_000).to_csv("holdout_v2.csv", index=False)
    with RunningDaemon(tmp_path, **yaml.safe_load(*blocks(FRAUD, "yaml"))) as daemon:
        reporter = Reporter(daemon.url, "fraud")
        reporter.record(payments.table(0.03, 1000).drop(columns="label"))
        daemon.report_when("fraud", lambda report: report["rows"] == 1000)

        daemon.settings |= yaml.safe_load(*blocks(CANARY, "yaml"))
        daemon.write_config()
        daemon.report_when("fraud", lambda report: report["versions"])
        for version, model, rows in (("v1", payments, 16_000), ("v2", weaker, 4000)):
            table = model.table(0.03, rows).rename(index=f"{version}-{{}}".format)
            labels = table.pop("label")[::2]
            names = {"scores": table, "payment_ids": table.index, "version": version}
            names |= {"reviewed_ids": labels.index.tolist(), "outcomes": labels.tolist()}
            exec(*blocks(CANARY, "python"), names | {"reporter": reporter})
        report = daemon.report_when("fraud", lambda report: (report["audit_labels"] or 0) >= 10_000)
        assert b"v2 is less accurate than v1" in daemon.request("/")[1]

        del daemon.settings["models"]["fraud"]["versions"]["v1"]
        daemon.write_config()
        after = daemon.report_when("fraud", lambda report: "v1" not in report["versions"])
    assert report["rows"] == 21_000
    assert report["versions"]["v2"]["accuracy_change_upper"] < 0
    for each in (report, after):
        assert each["classes"]["fraud"]["prevalence"] == pytest.approx(0.03, abs=0.01)
        assert (each["unusual"], each["shift"], each["misfit"]) == (False, False, False)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.03, 0.12])
def test_a_nightly_load_from_a_warehouse_and_its_gate(tmp_path, payments, share):
    log = payments.log([0.03] * 13 + [share], (time.time() // DAY - 14) * DAY)
    log[:-2000].to_csv("scores.csv", index=False)
    with closing(sqlite3.connect("warehouse.db")) as warehouse:
        log.sample(frac=1, random_state=0).to_sql("scores", warehouse)
    (tmp_path / "fraud.yaml").write_text(*blocks(FRAUD, "yaml"))
    with RunningDaemon(tmp_path, **yaml.safe_load(*blocks(FRAUD, "yaml"))) as daemon:
        daemon.report_when("fraud", lambda report: report["unusual"] is False)
        exec(*blocks(NIGHTLY, "python"), {"pd": pd, "reporter": Reporter(daemon.url, "fraud")})
        report = daemon.report_when("fraud", lambda report: report["state"] == "ok")
        assert daemon.metric("rows_total") == 2000
    assert report["classes"]["fraud"]["prevalence"] == pytest.approx(share, abs=0.025)
    assert report["unusual"] == (share > 0.03)
    gate = run_command(*shlex.split(*blocks(NIGHTLY, "sh"))[1:])
    assert gate.returncode == (share > 0.03), gate.stderr


def test_trust_and_safety_from_an_unlabelled_log_to_a_weekly_figure(tmp_path):
    rng, monday = np.random.default_rng(0), pd.Timestamp("2026-01-05").timestamp()
    scores, spam, times = daily(rng, np.repeat([0.03, 0.03, 0.09], 7), 2000, monday)
    views = np.ceil(rng.lognormal(2 + 0.7 * spam, 1)).astype(int)  # spam is seen twice as often
    ids = [f"post-{row}" for row in range(len(scores))]
    write_table(
        tmp_path / "posts.csv", ["ok", "spam"], scores, id=ids, timestamp=times, views=views
    )
    choose, estimate = blocks(SAFETY, "sh")

    run(choose)
    chosen = pd.read_csv("chosen.csv")
    chosen["label"] = chosen["id"].map(dict(zip(ids, np.array(["ok", "spam"])[spam], strict=True)))
    chosen.to_csv("chosen.csv", index=False)

    weeks = [json.loads(line)["classes"]["spam"] for line in run(estimate, "--json").splitlines()]
    truths = (views * spam).reshape(3, -1).sum(axis=1) / views.reshape(3, -1).sum(axis=1)
    for week, truth in zip(weeks, truths, strict=True):
        assert truth - 0.05 < week["lower"] < truth < week["upper"] < truth + 0.05
    assert weeks[1]["change_lower"] < 0 < weeks[1]["change_upper"]
    assert weeks[2]["change_lower"] > 0
    assert "By week" in (tmp_path / "weeks.html").read_text("utf-8")
