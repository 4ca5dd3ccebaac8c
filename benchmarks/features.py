"""Each kind of input, through the daemon and `estimate`, at a usual size and ten times that."""

import io
import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import load
from benchmarks.printing import print_table
from tests.formats.test_otlp import event, export
from tests.support import RunningDaemon, run_command

SIZES, BODY_ROWS, REFERENCE_ROWS = (20_000, 200_000), 1000, 5000
POLICIES = [f"policy{index}" for index in range(8)]
SAMPLED = {"labels": {"sampling": "random"}}


def table(rows, seed=1):
    scores, labels = load.rows(2, rows, seed)
    names = np.array(["ok", "bad"])[labels]
    return pd.DataFrame({"p_ok": scores[:, 0], "p_bad": scores[:, 1], "label": names})


def some(cells, share):
    """The first rows of a random order, so that a smaller share lies within a larger."""
    return cells.where(np.random.default_rng(0).random(len(cells)) < share, "")


# Each kind gives a reference, the live rows, and the model's settings.


def plain(rows):
    return table(REFERENCE_ROWS, 0), table(rows).drop(columns="label"), {}


def multi_label(rows):
    def joined(count, seed):
        parts = {name: table(count, seed + at) for at, name in enumerate(POLICIES)}
        scores = {f"p_{name}": part["p_bad"] for name, part in parts.items()}
        labels = {f"label_{name}": 1 * (part["label"] == "bad") for name, part in parts.items()}
        return pd.DataFrame(scores), pd.DataFrame(labels)

    return pd.concat(joined(REFERENCE_ROWS, 0), axis=1), joined(rows, 100)[0], {}


def verdicts(rows):
    def graded(scored):
        return scored.drop(columns=["p_ok", "p_bad"]).assign(verdict=(4 * scored["p_bad"]).round())

    return *(graded(each).astype({"verdict": int}) for each in plain(rows)[:2]), {}


def judge(rows):
    live = table(rows)
    judged = live["label"].where(live.index % 10 > 0, "bad")
    live = live.assign(label=some(live["label"], 0.005), judge_label=some(judged, 0.1))
    return table(REFERENCE_ROWS, 0), live, SAMPLED


def versions(rows):
    reference, live, _ = plain(rows)
    live["version"] = np.where(live.index % 10, "v1", "v2")
    return reference, live, {"reference": None, "versions": {"v1": "r.csv", "v2": "r.csv"}}


def as_json(part):
    scores = part.filter(like="p_")
    body = part.drop(columns=scores.columns).to_dict("list")
    if len(scores.columns):
        body |= {"scores": scores.to_numpy().tolist(), "classes": [n[2:] for n in scores.columns]}
    return "scores", json.dumps(body).encode(), {}


def as_otlp(part):
    events = [event(name="bad", value=score) for score in part["p_bad"]]
    return "v1/logs", export(events), {"Content-Type": "application/x-protobuf"}


KINDS = {
    "Two classes' scores": (plain, as_json),
    "Multi-label, eight classes": (multi_label, as_json),
    "Verdicts": (verdicts, as_json),
    "OTLP events": (plain, as_otlp),
    "A judge on 10%, labels on 0.5%": (judge, as_json),
    "Two versions": (versions, as_json),
}


def milliseconds(work):
    began = time.perf_counter()
    work()
    return f"{1000 * (time.perf_counter() - began):,.0f}"


def running(folder, reference, settings):
    reference.to_csv(folder / "r.csv", index=False)
    model = {"reference": "r.csv", "positive_class": "bad", "interval": "1s"} | settings
    if "label" not in reference:
        del model["positive_class"]
    return RunningDaemon(folder, {"m": model})


def timings(folder, kind, form, rows):
    """Until all posts are answered; the daemon's CPU time until it reports them; `estimate`."""
    reference, live, settings = kind(rows)
    posts = [form(live[first : first + BODY_ROWS]) for first in range(0, rows, BODY_ROWS)]

    def post():
        for route, body, headers in posts:
            assert daemon.request(f"/v1/models/m/{route}", body, headers)[0] == 200

    with running(folder, reference, settings) as daemon:
        spent, posting = load.cpu_seconds(daemon.process), milliseconds(post)
        daemon.report_when("m", lambda report: report["rows"] == rows and report["state"] == "ok")
        spent = load.cpu_seconds(daemon.process) - spent
    live.to_csv(path := folder / "live.csv", index=False)
    command = ("estimate", "--config", daemon.config, path)
    file = milliseconds(lambda: run_command(*command).check_returncode()) if form is as_json else ""
    return posting, f"{1000 * spent:,.0f}", file


def sheet(folder, rows):
    """The queue's rows, the time to download them, and the time to post them back filled."""
    reference, live, _ = plain(rows)
    with running(
        folder, reference, {"labels": {"sampling": "queue", "per_day": rows // 5}}
    ) as daemon:
        daemon.post("m", as_json(live.assign(id=live.index.astype(str)))[1])
        daemon.report_when("m", lambda report: report["rows"] == rows)
        download = partial(daemon.request, "/v1/models/m/queue?format=csv")
        downloading, queue = milliseconds(download), pd.read_csv(io.BytesIO(download()[1]))
        filled = queue.assign(label="ok").to_csv(index=False).encode()
        posting = milliseconds(lambda: daemon.post("m", filled, "labels"))
        assert daemon.metric("labels_total") == len(queue)
    return f"{len(queue):,}", downloading, posting


def main():
    with tempfile.TemporaryDirectory() as root:

        def folder():
            return Path(tempfile.mkdtemp(dir=root))

        rows = [
            [name, *map(" / ".join, zip(*(timings(folder(), *how, n) for n in SIZES), strict=True))]
            for name, how in KINDS.items()
        ]
        header = ["Input", "Posting", "The daemon's CPU, with its estimate", "`estimate` of a file"]
        print_table(f"Milliseconds for {SIZES[0]:,} / {SIZES[1]:,} rows", header, rows)
        header = ["Rows", "Download", "Posting it filled"]
        print_table("The review sheet, ms", header, [sheet(folder(), rows) for rows in SIZES])
