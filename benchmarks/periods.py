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
from benchmarks.printing import print_table
from tests.support import RunningDaemon, draw
from tests.trials.periods import DAY, on_a_stream, under_label_shift
from tests.trials.populations import real_populations, real_streams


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
