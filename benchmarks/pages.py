"""How fast the status page answers with 50 models, and how large a report on a million rows is."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from tests.support import RunningDaemon, draw, run_command, write_table

MODELS = 50
CLASSES = [f"class{index}" for index in range(10)]
EVEN = np.full(len(CLASSES), 1 / len(CLASSES))
WINDOW_ROWS = 5_000
FILE_ROWS = 1_000_000
REQUESTS = 100
PAGES = {
    "List of models": "/",
    "One model": "/?model=model0",
    "One model's update, with EM's path": "/?model=model0&update",
}


def page_times(folder: Path, reference: Path, rng: np.random.Generator) -> None:
    models = {f"model{index}": {"reference": reference} for index in range(MODELS)}
    models["model0"]["interval"] = "10ms"  # fills its history within seconds
    print(f"| Page, {MODELS} models of {len(CLASSES)} classes | Median ms | Worst ms | kB |")
    print("|---|---:|---:|---:|")
    with RunningDaemon(folder, models) as daemon:
        for name in models:
            daemon.post(name, {"scores": draw(rng, EVEN, WINDOW_ROWS)[0].tolist()})
        for name in models:
            daemon.report_when(name, lambda report: report["state"] == "ok")
        for title, path in PAGES.items():
            times = []
            for _ in range(REQUESTS):
                began = time.perf_counter()
                status, body = daemon.request(path)
                times.append(1000 * (time.perf_counter() - began))
                assert status == 200
            median = statistics.median(times)
            print(f"| {title} | {median:.0f} | {max(times):.0f} | {len(body) / 1000:.0f} |")


def report_sizes(folder: Path, reference: Path, rng: np.random.Generator) -> None:
    mixes = (EVEN, rng.dirichlet(np.full(len(CLASSES), 5)))
    rows = np.concatenate([draw(rng, mix, FILE_ROWS // 2)[0] for mix in mixes]).round(4)
    segments = rng.choice(["eu", "us", "apac"], FILE_ROWS)
    scores = write_table(folder / "scores.csv", CLASSES, rows, segment=segments)
    config, report = folder / "replay.yaml", folder / "report.html"
    config.write_text(
        yaml.safe_dump({"models": {"m": {"reference": str(reference), "window": "1m"}}})
    )
    print(f"\n| Report on {FILE_ROWS:,} rows of {len(CLASSES)} classes in 3 segments | kB |")
    print("|---|---:|")
    for command in (
        ("estimate", "--reference", reference, scores),
        ("replay", config, scores, "--every", 1000),
    ):
        run_command(*command, "--report", report).check_returncode()
        print(f"| `{command[0]}` | {report.stat().st_size / 1000:.0f} |")


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        reference = write_table(folder / "reference.csv", CLASSES, *draw(rng, EVEN, 2000))
        page_times(folder, reference, rng)
        report_sizes(folder, reference, rng)
