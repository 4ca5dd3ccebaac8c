"""The daemon under long load, at scale, at its start, and with a store that fails."""

import json
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import msgspec
import numpy as np
import pandas as pd

from benchmarks import load
from benchmarks.printing import print_table
from monitor.config.load import load_config
from monitor.loading import load_model
from tests.support import RunningDaemon, eventually

LIBRARIES = "aiohttp.web, apscheduler.schedulers.background, jinja2, prometheus_client, uvloop"
LIBRARIES += ", pyarrow.csv, river.base, scipy.special, yaml"


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def daemon_in(folder, models):
    return RunningDaemon(tempfile.mkdtemp(dir=folder), models)


def megabytes(daemon):
    return load.process_metric(daemon, "resident_memory_bytes") / 2**20


def spread(seconds):
    return f"median {1000 * median(seconds):.0f} ms, worst {1000 * max(seconds):.0f} ms"


def full_load(folder, minutes):
    scores = load.rows(100, 20_000, mix=np.r_[0.2, np.full(99, 0.8 / 99)])[0]
    model = load.reference(folder, 100) | {"window": "1h"}
    memory, scrapes, ticks = [], [], set()
    with daemon_in(folder, {"m": model}) as daemon:
        with load.wrk(folder, daemon.url, load.bodies(scores, 100), int(60 * minutes), 16) as run:
            while run.poll() is None:
                time.sleep(1)
                scrapes.append(timed(daemon.request, "/metrics"))
                memory.append(megabytes(daemon))
                ticks.add(datetime.fromisoformat(daemon.report("m")["time"]).timestamp())
            rate = 100 * load.requests_per_second(run)
        report = daemon.report_when("m", lambda now: now["rows"] == daemon.metric("rows_total"))
        disk = sum(path.stat().st_size for path in daemon.folder.glob("prevalence-state/*"))
    # wrk sends the same rows over and over, so the unthinned window has just their mix.
    quantifier = load_model("m", load_config(daemon.config).models["m"]).model.quantifier
    unthinned = zip(quantifier.classes, quantifier.estimate(scores).prevalence, strict=True)
    classes = report["classes"]
    inside = sum(classes[k]["lower"] <= share <= classes[k]["upper"] for k, share in unthinned)
    peaks = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 4))
    yield f"{minutes:g} minutes of full load, 100 classes", f"{rate:,.0f} rows/s"
    yield "Most memory in each quarter of that time", f"{peaks} MB"
    yield "State on disk", f"{disk / 2**20:.0f} MB for {report['rows']:,} rows"
    yield "Longest time between ticks, set to 10 s", f"{np.diff(sorted(ticks)).max():.1f} s"
    yield "Scrape", spread(scrapes)
    yield "Thinned intervals that hold the unthinned estimate", f"{inside} of 100"


def fill(daemon, model, scores, segments=0):
    """A window as after an hour of even traffic."""
    body = {"scores": scores.tolist()}
    body["timestamp"] = np.linspace(time.time() - 3500, time.time(), len(scores)).tolist()
    if segments:
        body["segment"] = [f"s{row % segments}" for row in range(len(scores))]
    assert daemon.post(model, msgspec.json.encode(body))[1]["accepted"] == len(scores)


def steady(folder, models, window_rows, seconds, segments=0, per_request=10):
    """Cores, megabytes and scrape times, while requests keep hour-long windows full."""
    names = [f"m{index}" for index in range(models)]
    settings = dict.fromkeys(names, load.reference(folder, 10))
    scores = load.rows(10, window_rows)[0]
    bodies = [
        json.dumps(body | ({"segment": f"s{index % segments}"} if segments else {}))
        for index, body in enumerate(load.bodies(scores[:10_000], per_request))
    ]
    rate, scrapes, memory = models * window_rows / 3600 / per_request, [], []
    posts = list(islice(zip(cycle(names), cycle(bodies)), int(rate * seconds)))
    with daemon_in(folder, settings) as daemon, ThreadPoolExecutor(1) as pool:
        for name in names:
            for part in np.array_split(scores, -(-window_rows // 100_000)):
                fill(daemon, name, part, segments)
        eventually(lambda: all(daemon.report(name)["rows"] > 0.9 * window_rows for name in names))
        spent, began = load.cpu_seconds(daemon.process), time.monotonic()
        sending = pool.submit(timed, load.paced, daemon, posts, rate, 64)
        for step in range(7, 7 * seconds):  # out of step with the ticks, to catch the peaks
            time.sleep(max(began + step / 7 - time.monotonic(), 0))
            memory.append(load.resident_megabytes(daemon.process))
            if step % 70 == 35:
                scrapes.append(timed(daemon.request, "/metrics"))
        took = sending.result()
        time.sleep(max(began + seconds - time.monotonic(), 0))
        # By the time that the requests should have taken, so that falling behind is no saving.
        cores = (load.cpu_seconds(daemon.process) - spent) / seconds
        peak = load.peak_megabytes(daemon.process)
    cost = f"{cores:.3f} cores, {max(memory):.0f} MB ({peak:.0f} while filling)"
    cost += f", scrape {spread(scrapes)}"
    return f"{per_request * len(posts) / max(took, seconds):,.0f} rows/s: {cost}"


def quiet(folder, models, seconds):
    """Cores and megabytes while every model has an estimate, and no rows come."""
    names, scores = [f"m{index}" for index in range(models)], load.rows(2, 500)[0].tolist()
    with daemon_in(folder, dict.fromkeys(names, load.reference(folder, 2))) as daemon:
        for name in names:
            daemon.post(name, {"scores": scores})
        time.sleep(20)  # two ticks, by which every model has read its rows
        assert daemon.report(names[-1])["state"] == "ok"
        spent = load.cpu_seconds(daemon.process)
        time.sleep(seconds)
        cores = (load.cpu_seconds(daemon.process) - spent) / seconds
        return f"{cores:.3f} cores, {megabytes(daemon):.0f} MB"


def scale(folder, seconds=20):
    result = steady(folder, 100, 72_000, seconds, per_request=1)
    yield "100 models of 10 classes, 72,000 rows each, one row a request", result
    yield "One such model, 100 segments", steady(folder, 1, 72_000, seconds, 100)
    yield "1,000 quiet models", quiet(folder, 1000, seconds)


def long_history(folder, classes=100, segments=200, rows=400_000):
    """A start with 400 days of `history`."""
    names, rng = [f"c{index}" for index in range(classes)], np.random.default_rng(0)
    past = pd.DataFrame(load.rows(classes, rows)[0].astype(np.float32), columns=names)
    past["timestamp"] = time.time() - 86400 * np.linspace(399, 0.01, rows)
    past["segment"] = np.char.add("s", rng.integers(segments, size=rows).astype(str))
    past.to_parquet(history := folder / "history.parquet")
    daemon = daemon_in(folder, {"m": load.reference(folder, classes) | {"history": history}})
    began = time.perf_counter()
    with daemon:
        assert daemon.post("m", {"scores": load.rows(classes, 10)[0].tolist()})[1]["accepted"]
        taking = time.perf_counter() - began
        eventually(lambda: daemon.report("m").get("unusual") is not None, 300)
        learnt, peak = time.perf_counter() - began, load.peak_megabytes(daemon.process)
    return (
        f"takes rows after {taking:.1f} s, has learnt after {learnt:.0f} s, at most {peak:.0f} MB"
    )


def starts(folder):
    importing = [sys.executable, "-c", f"import {LIBRARIES}"]
    imports = min(timed(subprocess.check_call, importing) for _ in range(3))
    yield "Importing the libraries", f"{imports:.2f} s"
    for classes, rows in ((10, 500_000), (100, 50_000)):
        daemon = daemon_in(folder, {"m": load.reference(folder, classes)})
        empty = timed(daemon.start)
        try:
            for part in np.array_split(load.rows(classes, rows)[0], 10):
                fill(daemon, "m", part)
            daemon.kill()
            full = timed(daemon.start)
            assert daemon.report("m")["rows"] == rows
        finally:
            stopping = timed(daemon.stop)
        result = f"{empty:.2f} s; {full:.2f} s with {rows:,} rows stored; stops in {stopping:.2f} s"
        yield f"Start to ready, {classes} classes", result
    yield "400 days of history, 100 classes and 200 segments", long_history(folder)


def failing_store(folder):
    def answers():
        times, end = [], time.monotonic() + 5
        while time.monotonic() < end:
            times.append(timed(daemon.post, "m", body))
        assert daemon.metric("store_healthy") == 0
        return spread(times)

    body = {"scores": load.rows(10, 10)[0].tolist()}
    with daemon_in(folder, {"m": load.reference(folder, 10)}) as daemon:
        with closing(sqlite3.connect(daemon.folder / "prevalence-state/state.sqlite")) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield "Answers with the store locked", answers()
        eventually(lambda: daemon.metric("store_healthy"))
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
        yield "Answers with the disk full", answers()


def main(minutes: float = 0.5) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, header = Path(name), ["Trial", "Result"]
        print_table("Full load", header, full_load(folder, minutes))
        print_table("Scale, with a tick every 10 s", header, scale(folder))
        print_table("Start and stop", header, starts(folder))
        print_table("A failing store", header, failing_store(folder))
