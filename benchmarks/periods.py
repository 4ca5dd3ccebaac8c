"""Calendar periods: how often their intervals hold, and how quickly they come."""

import json
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import monitor
from benchmarks.populations import print_table, real_populations, real_streams
from monitor.periods import Period
from monitor.tracking.offline import periods_of
from tests.driver import batch_of, column, plan_for
from tests.support import RunningDaemon, draw

DAY = 86400.0
START = 20_000 * DAY


def days_of(model, scores, days, labels=None, by="1d"):
    """The reports on rows whose days are given. `labels` has -1 for a row without one."""
    cells = {} if labels is None else {"truths": ["" if k < 0 else f"c{k}" for k in labels]}
    batch = batch_of(scores, START + DAY * days, **cells)
    return periods_of(model, [batch], Period.parse(by), 2 * START).reports


def holds(reports, truths):
    """For the share and for its change: coverage, the interval's width, and the error."""
    found = []
    for fields, actual, among in (
        (("prevalence", "lower", "upper"), truths, reports),
        (("change", "change_lower", "change_upper"), np.diff(truths, axis=0), reports[1:]),
    ):
        value, lower, upper = (np.array([column(each, f) for each in among]) for f in fields)
        inside = (lower <= actual) & (actual <= upper)
        found += [inside.mean(), (upper - lower).mean(), np.abs(value - actual).mean()]
    return found


def under_label_shift(population, references, rows, labelled=0.0, periods=8):
    rng, found = np.random.default_rng(0), []
    for _ in range(references):
        settings = {"labels": {"sampling": "random"}} if labelled else {}
        model = plan_for(*population.draw(rng, population.reference_rows), **settings)
        mixes = np.array([population.shifted(rng, "mild") for _ in range(periods)])
        scores, labels = map(
            np.concatenate, zip(*(population.draw(rng, rows, mix) for mix in mixes), strict=True)
        )
        labels = np.where(rng.random(len(labels)) < labelled, labels, -1) if labelled else None
        found.append(holds(days_of(model, scores, np.arange(len(scores)) // rows, labels), mixes))
    return np.mean(found, axis=0)


def on_a_stream(population, rows, labelled, draws=4):
    """Consecutive runs of the pool are the days, and their realised shares the truth."""
    rng, windows = np.random.default_rng(0), population.windows(rows)
    settings = {"labels": {"sampling": "random"}} if labelled else {}
    model, found = plan_for(*population.reference, **settings), []
    scores, labels = map(np.concatenate, zip(*windows, strict=True))
    truths = np.array([population.shares(own) for _, own in windows])
    for _ in range(draws if labelled else 1):
        cells = np.where(rng.random(len(labels)) < labelled, labels, -1) if labelled else None
        found.append(holds(days_of(model, scores, np.arange(len(scores)) // rows, cells), truths))
    return np.mean(found, axis=0)


def summary(name, found):
    share, width, error, change, change_width, _ = np.mean(found, axis=0)
    lowest = np.min(found, axis=0)
    return [
        *(name, f"{share:.1%}", f"{lowest[0]:.1%}", f"{100 * width:.1f}", f"{100 * error:.2f}"),
        *(f"{change:.1%}", f"{lowest[3]:.1%}", f"{100 * change_width:.1f}"),
    ]


def timings(classes, folder):
    """Milliseconds for a year of a million rows: `track` by day, and the daemon's weeks."""
    rng, names = np.random.default_rng(0), [f"c{k}" for k in range(classes)]
    mix, reference = np.full(classes, 1 / classes), folder / "reference.parquet"
    scores, labels = draw(rng, mix, 5000)
    pd.DataFrame(scores, columns=names).assign(label=np.array(names)[labels]).to_parquet(reference)
    year = pd.DataFrame(draw(rng, mix, 1_000_000)[0], columns=names)
    year["timestamp"] = time.time() - DAY * np.linspace(366, 1, len(year))
    year.to_parquet(history := folder / "year.parquet")

    def slowest(work, runs):
        return f"{1000 * max(timeit.repeat(work, number=1, repeat=runs)):.0f}"

    tracked = slowest(lambda: monitor.track(year, reference), 3)
    models = {"m": {"reference": reference, "history": history}}
    with RunningDaemon(folder, models, keep_state=False) as daemon:
        weeks = partial(daemon.request, "/v1/models/m/periods?by=1w")
        served = slowest(weeks, 10)
        assert len(json.loads(weeks()[1])) >= 52
    return [classes, tracked, served]


def main():
    sets, streams, rows = real_populations(), real_streams(), []
    for size, labelled in ((1000, 0), (20_000, 0), (5000, 0.02)):
        found = [under_label_shift(each, 30, size, labelled) for each in sets]
        rows.append(summary(f"Label shift, {size:,} rows, {labelled:.0%} labelled", found))
    for size, labelled in ((1000, 0), (1000, 0.02), (2500, 0.02), (2500, 0.1)):
        found = [on_a_stream(each, size, labelled) for each in streams]
        rows.append(summary(f"Real streams, {size:,} rows, {labelled:.0%} labelled", found))
    header = ["Periods", "Coverage", "Lowest set", "Width, points", "Error, points"]
    print_table("Periods", [*header, "Of the change", "Lowest set", "Width, points"], rows)
    with tempfile.TemporaryDirectory() as folder:
        rows = [timings(classes, Path(folder)) for classes in (2, 10)]
    print_table("The slowest run, ms", ["Classes", "`track` by day", "The daemon's weeks"], rows)
