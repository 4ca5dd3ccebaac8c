"""A multi-label model on `goemotions`, beside a model of two classes for each of its eight."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import load
from benchmarks.printing import print_table
from tests.support import RunningDaemon, dataset, write_table
from tests.trials.multi_label import emotions, holds, pair, shifted_in_turn

ONE_SCORE = {"positive_class": "yes", "input": {"positive_only": True}}
FILLED_ROWS = 300_000  # that no window has to thin


def accuracy(references):
    ours, theirs, truths, moved = shifted_in_turn(references)
    rows = [
        [
            name,
            f"{holds(ours, truths)[own].mean():.1%}",
            f"{100 * np.abs(ours[..., 0] - truths)[own].mean():.2f}",
            f"{100 * (ours[..., 2] - ours[..., 1])[own].mean():.2f}",
            f"{100 * np.abs(ours - theirs)[own].max():.4f}",
        ]
        for name, own in (("The shifted class", moved), ("The others", ~moved))
    ]
    header = ["", "Coverage", "Error", "Width", "Largest difference from eight models"]
    print_table("Each class's odds tripled, and cut to a third. In points", header, rows)


def setups(folder):
    """For one model and for eight: their settings, and the scores that each is sent."""
    classes, scores, labels, size = emotions()
    reference = dataset("../guards/goemotions") / "reference.csv.gz"
    one = {"m": ({"reference": reference}, scores[size:])}
    eight = {}
    for at, name in enumerate(classes):
        held_out = pair(scores[:size, at]).round(5), labels[:size, at]
        path = write_table(folder / f"{name}.csv", ["no", "yes"], *held_out)
        eight[name] = ({"reference": path, **ONE_SCORE}, scores[size:, at])
    return one, eight


def daemon_of(folder, setup):
    return RunningDaemon(tempfile.mkdtemp(dir=folder), {n: each[0] for n, each in setup.items()})


def posts(setup, rows, count, **fields):
    """So many rows in each request, with the models in turn."""
    by_model = (load.bodies(scores[:count], rows, **fields) for _, scores in setup.values())
    return [each for turn in zip(*by_model, strict=True) for each in zip(setup, turn, strict=True)]


def speed(folder, setup, rows, seconds):
    """Rows a second, where a row has all eight scores, and seconds of CPU for each."""
    models, bodies = zip(*posts(setup, rows, max(20 * rows, 2000), id=load.FRESH_ID), strict=True)
    with daemon_of(folder, setup) as daemon:
        spent = load.cpu_seconds(daemon.process)
        with load.wrk(folder, daemon.url, bodies, seconds, 64, models) as run:
            rate = load.requests_per_second(run) * rows / len(setup)
        return rate, (load.cpu_seconds(daemon.process) - spent) / (rate * seconds)


def memory(folder, setup):
    """Megabytes once the windows are full and have been read, and at their peak."""
    with daemon_of(folder, setup) as daemon:
        for turn in range(FILLED_ROWS // 20_000):
            for at, (model, body) in enumerate(posts(setup, 1000, 20_000)):
                daemon.post(model, body | {"id": f"{turn}-{at // len(setup)}"})
        for model in setup:
            daemon.report_when(model, lambda report: report["rows"] == FILLED_ROWS)
        return load.resident_megabytes(daemon.process), load.peak_megabytes(daemon.process)


def main(references: int = 20, seconds: int = 11) -> None:
    accuracy(references)
    with tempfile.TemporaryDirectory() as name:
        both, table = setups(folder := Path(name)), []
        for rows in (1, 1000):
            (ours, cost), (theirs, their_cost) = (speed(folder, s, rows, seconds) for s in both)
            ratios = f"{ours / theirs:.1f}", f"{their_cost / cost:.1f}"
            table.append([f"{rows:,}", f"{ours:,.0f}", f"{theirs:,.0f}", *ratios])
        header = ["Rows a request", "One model", "Eight models", "Times", "The same by CPU time"]
        print_table("Rows a second over HTTP, with ids", header, table)
        table = [
            [title, *(f"{size:.0f}" for size in memory(folder, setup))]
            for title, setup in zip(header[1:3], both, strict=True)
        ]
        print_table(f"Megabytes with {FILLED_ROWS:,} rows", ["", "At the end", "Peak"], table)
