"""A two-class model with a generated reference, and what the daemon's tests ask of it."""

import subprocess
import time
from datetime import datetime

import numpy as np
from scipy.optimize import minimize_scalar

from tests.support import draw, eventually, program, write_table

CLASSES = ["ok", "fraud"]
PRIOR = [0.8, 0.2]
# Needs no reference, and its EMQ can be checked by `likeliest_share`.
PLAIN = {
    "classes": CLASSES,
    "training_prior": {"ok": 0.8, "fraud": 0.2},
    "positive_class": "fraud",
    "calibration": "none",
    "interval": "100ms",
}


def labelled(share, rows, seed=1):
    scores, labels = draw(np.random.default_rng(seed), [1 - share, share], rows, prior=PRIOR)
    return scores.round(6), labels


def batch(share, rows, seed=1, **fields):
    return {"scores": labelled(share, rows, seed)[0].tolist(), **fields}


def referenced(folder, name="reference.csv", seed=0, **settings):
    path = write_table(folder / name, CLASSES, *labelled(0.2, 3000, seed))
    return {"reference": str(path), "positive_class": "fraud", "interval": "100ms", **settings}


def likeliest_share(*bodies):
    """The share of fraud that EMQ must find for exactly these rows, by another method."""
    ratios = np.concatenate([body["scores"] for body in bodies]) / PRIOR

    def loss(share):
        return -np.log(ratios @ [1 - share, share]).sum()

    return minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-9}).x


def send(daemon, model, body):
    """Post rows, and give the first report that has seen them."""
    status, answer = daemon.post(model, body)
    assert (status, answer["rejected"]) == (200, 0), answer
    return next_report(daemon, model)


def next_report(daemon, model):
    now = time.time()
    return daemon.report_when(model, lambda report: moment(report) > now)


def moment(report):
    return datetime.fromisoformat(report["time"]).timestamp()


def fraud(report):
    return report["classes"]["fraud"]


def reloaded(daemon, change=None):
    """Make a change on disk, by default to the config, and wait until it is in force."""
    before = daemon.metric("last_reload_timestamp_seconds")
    (change or daemon.write_config)()
    eventually(lambda: daemon.metric("last_reload_timestamp_seconds") > before)


def with_code(folder, code):
    """An environment in which the daemon runs `code` first, to plant a fault in it."""
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder / "site")}


def with_clock(clock):
    """An environment in which the wall clock is off by the seconds that this file holds."""
    clock.write_text("+0")
    asking = [program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    return {
        "LD_PRELOAD": subprocess.check_output(asking, text=True).strip(),
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
    }


def step(clock, offset):
    clock.with_name("step").write_text(f"{offset:+}")
    clock.with_name("step").replace(clock)


def refusal(result):
    """The one line with which a command gave up."""
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]
