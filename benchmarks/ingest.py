"""Rows over HTTP, beside FastAPI on uvicorn, with and without further fields."""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import load
from benchmarks.printing import print_table
from tests.support import ROOT, RunningDaemon, eventually, free_port

SHAPES = ((2, 1), (2, 1000), (10, 1000))  # classes, and rows in a request


@contextmanager
def fastapi():
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.fastapi_peer:app", f"--port={port}"]
    command += ["--loop=uvloop", "--http=httptools", "--no-access-log", "--log-level=warning"]

    def listening():
        assert process.poll() is None, "install fastapi, uvicorn and httptools"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            eventually(listening)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()


@contextmanager
def ours(folder, model, **settings):
    with RunningDaemon(tempfile.mkdtemp(dir=folder), {"m": model}, **settings) as daemon:
        yield daemon.url, daemon.process


def throughput(folder, classes, rows, seconds, rounds):
    """The servers take turns, so that a busy moment on the machine favours none."""
    model, scores = load.reference(folder, classes), load.rows(classes, max(20 * rows, 2000))[0]
    plain, with_ids = load.bodies(scores, rows), load.bodies(scores, rows, id=load.FRESH_ID)
    rng = np.random.default_rng(0)
    with_all = [
        body
        | {"entity_id": [f"u{user}" for user in rng.integers(50_000, size=rows)]}
        | {"sample_weight": rng.integers(1, 100, rows).tolist()}
        for body in with_ids
    ]
    servers = [
        (lambda: ours(folder, model), plain),
        (fastapi, plain),
        (lambda: ours(folder, model | {"labels": {"sampling": "random"}}), with_ids),
        (lambda: ours(folder, model), with_all),
    ]
    runs = [[measure(folder, *each, seconds) for each in servers] for _ in range(rounds)]
    rates, costs = np.median(runs, axis=0).T
    rate, peer, ids, everything = rates
    return [
        *(f"{rows:,}", str(classes), f"{rate:,.0f}", f"{rate * rows:,.0f}", f"{peer:,.0f}"),
        *(f"{rate / peer:.1f}", f"{costs[1] / costs[0]:.1f}"),
        *(f"{ids / rate:.0%}", f"{everything / rate:.0%}"),
    ]


def measure(folder, server, bodies, seconds):
    """Requests a second, and the server's CPU time for each."""
    with server() as (url, process):
        spent = load.cpu_seconds(process)
        with load.wrk(folder, url, bodies, seconds, 64) as run:
            rate = load.requests_per_second(run)
        return rate, (load.cpu_seconds(process) - spent) / (rate * seconds)


def labels_join(folder):
    """Seconds until 10,000 labels are answered as joined, and then for the tick that uses them."""
    model = load.reference(folder, 2) | {"labels": {"sampling": "random"}, "interval": "1s"}
    scores, truths = load.rows(2, 10_000)
    with RunningDaemon(tempfile.mkdtemp(dir=folder), {"m": model}) as daemon:
        for batch in range(100):
            daemon.post("m", {"scores": scores.tolist(), "id": f"b{batch}"})
        daemon.report_when("m", lambda report: report["rows"] == 1_000_000)
        labels = {f"b{row % 100}/{row}": f"c{truth}" for row, truth in enumerate(truths)}
        began = time.perf_counter()
        answer = daemon.post("m", {"labels": labels}, "labels")[1]
        answered = time.perf_counter() - began
        assert answer["joined"] == 10_000, answer
        daemon.report_when("m", lambda report: report["audit_labels"])
        return answered, daemon.metric("tick_duration_seconds")


def main(seconds: int = 11, rounds: int = 1) -> None:
    """A run outlasts the default interval, so that it includes a tick."""
    with tempfile.TemporaryDirectory() as name:
        header = ["Rows a request", "Classes", "Requests/s", "Rows/s", "FastAPI, requests/s"]
        header += ["Times FastAPI", "The same by CPU time"]
        header += ["Share kept with ids and labels on", "With ids, entities and weights"]
        rows = [throughput(Path(name), *shape, seconds, rounds) for shape in SHAPES]
        print_table("HTTP, driven by wrk on 64 connections", header, rows)
        answered, tick = labels_join(Path(name))
    print(
        f"\n10,000 labels among a million waiting ids: answered in {1000 * answered:.0f} ms; "
        f"the tick that audits them takes {1000 * tick:.0f} ms."
    )
