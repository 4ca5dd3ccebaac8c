"""`demo`: a small model, the real daemon, and a class mix that keeps moving."""

import asyncio
import logging
import tempfile
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import uvloop
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from monitor.arrays import Floats, Integers
from monitor.cli.options import single_model_config
from monitor.client import Reporter
from monitor.daemon.service import Daemon
from monitor.report import Report

CLASSES = ("negative", "positive")
SHARES = (0.5, 0.8)
PHASE_SECONDS, FIRST_PHASE_SECONDS = 20, 8
BATCH_ROWS, BATCHES_PER_SECOND = 100, 10
REFERENCE_ROWS = 10_000
HEADER = "  time   truth   estimate  95% interval    predicted   alert"


def model_scores() -> tuple[Floats, Integers]:
    """Held-out scores and labels of a logistic regression that was trained at 50/50."""
    features, labels = make_classification(
        60_000, n_informative=5, class_sep=0.9, flip_y=0, weights=[0.5], random_state=1
    )
    model = LogisticRegression().fit(features[:10_000], labels[:10_000])
    return model.predict_proba(features[10_000:]), labels[10_000:]


def main(arguments: Namespace) -> None:
    logging.getLogger().setLevel(logging.ERROR)
    scores, labels = model_scores()
    with tempfile.TemporaryDirectory() as folder:
        reference = Path(folder, "reference.csv")
        rows = np.c_[np.take(CLASSES, labels), scores][:REFERENCE_ROWS]
        np.savetxt(reference, rows, "%s", ",", header=",".join(["label", *CLASSES]), comments="")
        model = {"reference": str(reference), "window": "5s", "interval": "500ms"}
        daemon = Daemon(partial(single_model_config, "demo", model, arguments, keep_state=False))
        uvloop.run(_run(daemon, scores[REFERENCE_ROWS:], labels[REFERENCE_ROWS:]))


async def _run(daemon: Daemon, scores: Floats, labels: Integers) -> None:
    traffic = asyncio.create_task(_send_traffic(daemon, scores, labels))
    traffic.add_done_callback(lambda _: daemon.stopping.set())
    await daemon.run()
    if traffic.done():
        traffic.result()


async def _send_traffic(daemon: Daemon, scores: Floats, labels: Integers) -> None:
    await daemon.ready.wait()
    url = daemon.url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    print(
        "A logistic regression was trained at 50/50. The true share of positives now goes from\n"
        "50% to 80% and back. The daemon sees only the scores of the last 5 seconds.\n\n"
        f"Status page: {url}/    Metrics: {url}/metrics    Ctrl-C stops it.\n\n{HEADER}",
        flush=True,
    )
    rng, reporter, began = np.random.default_rng(), Reporter(url, model="demo"), time.monotonic()
    try:
        while not daemon.stopping.is_set():
            elapsed = time.monotonic() - began
            truth = SHARES[int(elapsed + PHASE_SECONDS - FIRST_PHASE_SECONDS) // PHASE_SECONDS % 2]
            chances = (np.array([1 - truth, truth]) / np.bincount(labels))[labels]
            drawn = rng.choice(scores, (BATCHES_PER_SECOND, BATCH_ROWS), p=chances)
            for batch in drawn:
                reporter.record(batch)
                await asyncio.sleep(1 / BATCHES_PER_SECOND)
                if daemon.stopping.is_set():
                    return
            print(_line(elapsed + 1, truth, daemon.models()["demo"].reports[0]), flush=True)
    finally:
        await asyncio.to_thread(reporter.close)


def _line(seconds: float, truth: float, report: Report) -> str:
    share, start = report.classes["positive"], f"{seconds:5.0f}s  {truth:6.0%}"
    if share.prevalence is None:
        return f"{start}   {report.reason}"
    estimate = f"{share.prevalence:8.1%}  {share.lower:.1%} to {share.upper:.1%}"
    return f"{start}   {estimate}  {share.predicted:9.1%}   {'SHIFT' if report.shift else '-'}"
