"""From scores to a page, through a real Prometheus and Alertmanager."""

import re
import time

import msgspec
import numpy as np
import pytest

from monitor.export.verdict import Clock, advice, verdict
from monitor.report import Report
from tests.deploy.servers import Monitoring, ScriptedDaemon, output
from tests.support import RunningDaemon, dataset, draw, eventually, write_table

pytestmark = pytest.mark.slow

ROWS = 3000


def test_a_shift_in_cifar10_pages_once_with_the_right_figures_and_resolves(tmp_path):
    folder = dataset("cifar10_alexandari")
    header, *pool = np.loadtxt(folder / "pool.csv.gz", str, delimiter=",")
    labels, scores = np.array(pool)[:, 0], np.array(pool)[:, 1:].astype(float)
    classes = [name.removeprefix("p_") for name in header[1:]]
    rng = np.random.default_rng(0)

    def send(cats):
        counts = {
            name: round(ROWS * (cats if name == "cat" else (1 - cats) / 9)) for name in classes
        }
        rows = [rng.choice(scores[labels == name], count) for name, count in counts.items()]
        body = {"scores": rng.permutation(np.concatenate(rows)).tolist()}
        assert daemon.post("cifar", body)[1]["accepted"] == ROWS

    def near(truth):
        estimate = monitoring.value('prevalence_estimate_ratio{model="cifar", class="cat"}')
        return estimate is not None and abs(estimate - truth) < 0.02 and estimate

    model = {
        "reference": folder / "reference.csv.gz",
        "training_prior": dict.fromkeys(classes, 0.1),
        "window": ROWS,
        "interval": "200ms",
    }
    firing = 'ALERTS{alertname="PrevalenceShift", alertstate="firing"}'
    with (
        RunningDaemon(tmp_path, {"cifar": model}) as daemon,
        Monitoring(tmp_path, [daemon]) as monitoring,
    ):
        send(cats=0.1)
        eventually(lambda: near(0.1))
        eventually(lambda: monitoring.value("max(model:prevalence_shift_alert:max)") == 0)
        assert not monitoring.query(firing)

        send(cats=0.4)
        estimate = eventually(lambda: near(0.4))
        (alert,) = eventually(lambda: monitoring.notified("PrevalenceShift", "firing"))
        assert monitoring.value(firing) == 1
        assert monitoring.value("sum(prevalence_shift_alert)") > 1
        output("promtool", "check", "metrics", input=daemon.request("/metrics")[1].decode())

        report = daemon.report("cifar")
        cat, text = report["classes"]["cat"], alert["annotations"]
        assert cat["prevalence"] == pytest.approx(estimate)
        # The rules and the daemon say the same.
        made = msgspec.convert(report, Report)
        assert text["summary"] == f"cifar: {verdict(made, Clock())}"
        assert text["description"].splitlines()[1] == advice(made)

        send(cats=0.1)
        eventually(lambda: monitoring.notified("PrevalenceShift", "resolved"))
        assert near(0.1)
        assert not monitoring.query(firing)
        assert [each["status"] for each in monitoring.notifications] == ["firing", "resolved"]


def test_an_unusual_alert_opens_a_new_incident_each_time_that_it_fires_anew(tmp_path):
    def incidents(status):
        """A pager keeps one for each of Alertmanager's groups."""
        return {
            each["groupKey"]: (each["commonLabels"]["alertname"], each["commonLabels"]["severity"])
            for each in list(monitoring.notifications)
            if each["status"] == status
        }

    warning, page = ("PrevalenceShift", "warning"), ("PrevalenceUnusual", "critical")
    with ScriptedDaemon() as daemon, Monitoring(tmp_path, [daemon]) as monitoring:
        eventually(lambda: incidents("firing"))
        for pages, since in enumerate((1_800_000_000, 1_800_000_060), 1):
            daemon.unusual_since = since
            eventually(lambda pages=pages: len(incidents("firing")) > pages)
        daemon.unusual_since = None
        eventually(lambda: len(incidents("resolved")) == 2)
    assert list(incidents("firing").values()) == [warning, page, page]
    assert list(incidents("resolved").values()) == [page, page]


def test_a_real_daemon_that_knows_the_usual_pages_on_a_wave(tmp_path):
    rng, now, rows = np.random.default_rng(0), time.time(), 300_000
    classes, usual = ["ok", "fraud"], [0.95, 0.05]
    reference = write_table(
        tmp_path / "reference.csv", classes, *draw(rng, usual, 20_000, prior=usual)
    )
    times = np.linspace(now - 15 * 86_400, now - 60, rows).tolist()
    past = draw(rng, usual, rows, prior=usual)[0]
    history = write_table(tmp_path / "past.csv", classes, past, timestamp=times)
    model = {"reference": reference, "history": history, "window": "1h", "interval": "200ms"}
    with (
        RunningDaemon(tmp_path, {"payments": model}) as daemon,
        Monitoring(tmp_path, [daemon]) as monitoring,
    ):
        daemon.post("payments", {"scores": draw(rng, usual, 200, prior=usual)[0].tolist()})
        eventually(lambda: monitoring.value("max(model:prevalence_unusual_alert:max)") == 0)
        daemon.post("payments", {"scores": draw(rng, [0.5, 0.5], 2000, prior=usual)[0].tolist()})
        (alert, *_) = eventually(lambda: monitoring.notified("PrevalenceUnusual", "firing"))
        paged = monitoring.query('ALERTS{severity="critical"}')
    assert {each["metric"]["alertname"] for each in paged} == {"PrevalenceUnusual"}
    summary = alert["annotations"]["summary"]
    assert summary.startswith("payments: fraud is ")
    recent, lower, upper, normal = percentages(summary)
    assert normal < lower < recent < upper
    assert (recent, normal) == (pytest.approx(0.45, abs=0.1), pytest.approx(usual[1], abs=0.01))


def test_a_wave_that_is_over_in_a_nightly_load_pages_once_with_its_figures(tmp_path):
    rng, usual, midnight = np.random.default_rng(0), [0.95, 0.05], time.time() // 86_400 * 86_400
    reference = write_table(
        tmp_path / "reference.csv", ["ok", "fraud"], *draw(rng, usual, 20_000, prior=usual)
    )
    mixes = [[0.7, 0.3] if hour == 9 * 24 + 12 else usual for hour in range(10 * 24)]
    scores = np.vstack([draw(rng, mix, 400, prior=usual)[0] for mix in mixes])
    times = midnight - np.arange(len(scores), 0, -1) * 9
    with (
        RunningDaemon(tmp_path, {"payments": {"reference": reference, "interval": "1s"}}) as daemon,
        Monitoring(tmp_path, [daemon]) as monitoring,
    ):
        for part in (slice(9 * 9600), slice(9 * 9600, None)):
            daemon.post(
                "payments", {"scores": scores[part].tolist(), "timestamp": times[part].tolist()}
            )
            eventually(lambda: monitoring.query("model:prevalence_unusual_alert:max"))
        eventually(lambda: monitoring.notified("PrevalenceUnusual", "firing"))
        (alert,) = monitoring.notified("PrevalenceUnusual", "firing")
        assert daemon.report("payments")["state"] == "ok"
    summary = alert["annotations"]["summary"]
    assert re.match(r"payments: fraud was .* from \S+ 1[12]:\d\d to \S+ 1[34]:\d\d UTC", summary)
    _, lower, upper, normal = percentages(summary)
    assert (lower < 0.3 < upper, normal) == (True, pytest.approx(0.05, abs=0.01))


def percentages(text):
    return [float(number) / 100 for number in re.findall(r"([\d.]+)%", text)]


def test_a_model_split_over_replicas_is_merged_by_rows(tmp_path):
    rng = np.random.default_rng(1)
    reference = write_table(tmp_path / "reference.csv", ["a", "b"], *draw(rng, [0.5, 0.5], 4000))
    models = {"m": {"reference": reference, "window": "1h", "interval": "200ms"}}
    for name in ("busy", "quiet"):
        (tmp_path / name).mkdir()
    with (
        RunningDaemon(tmp_path / "busy", models) as busy,
        RunningDaemon(tmp_path / "quiet", models) as quiet,
        Monitoring(tmp_path, [busy, quiet]) as monitoring,
    ):
        truths = []
        for daemon, mix, rows in ((busy, [0.8, 0.2], 4500), (quiet, [0.2, 0.8], 500)):
            scores, labels = draw(rng, mix, rows)
            daemon.post("m", {"scores": scores.tolist()})
            truths.extend(labels)
        # Rules run in order, so a later one's time shows that the means have seen both replicas.
        share = "instance:prevalence_window_rows:share"
        seen = eventually(lambda: monitoring.value(f"max(timestamp({share}) and {share} < 1)"))
        later = "timestamp(model:prevalence_departure:rank)"
        eventually(lambda: monitoring.query(f"{later} >= {seen}"))
        lower, estimate, upper = (
            monitoring.value(f'model:prevalence_{name}_ratio:mean{{class="b"}}')
            for name in ("lower", "estimate", "upper")
        )
    assert lower < np.mean(truths) < upper
    assert estimate == pytest.approx(np.mean(truths), abs=0.01)
