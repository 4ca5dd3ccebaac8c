"""The estimator and the commands, each beside its peer in the same run."""

import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.printing import print_table
from monitor import Quantifier, emq
from monitor.config.values import DAY
from monitor.quantify.likelihood import Likelihood
from tests.driver import START, Driver, model_for
from tests.support import COMMAND, draw, write_table
from tests.trials.populations import MORE_STREAMS, Population

ROWS, SLIDE, MONTH_ROWS, WEEKS_ROWS = 100_000, 5000, 600_000, 195_000


def seconds(work, repeats=5):
    """The best of several runs, which is the one least disturbed."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def mean_seconds(work, repeats=60):
    """For work that is only done in full now and then."""
    return timeit.timeit(work, number=repeats) / repeats


def row(work, ours, theirs=None):
    beside = ["", ""] if theirs is None else [f"{1000 * theirs:,.1f}", f"{theirs / ours:,.1f}"]
    return [work, f"{1000 * ours:,.2f}", *beside]


def command(*arguments, repeats=3):
    line = [*map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return seconds(lambda: subprocess.run(line, check=True, **quiet), repeats)


def warm_emq(population, rng, mix):
    """Our seconds and the faster peer's, after the window has slid."""
    scores, _ = population.draw(rng, ROWS + SLIDE, mix)
    prior, window = population.mix, scores[SLIDE:]
    start = emq(scores[:ROWS], prior).prevalence
    value, others = Likelihood(window, prior).value, peers.plain_ems(window, prior)
    assert all(value(emq(window, prior, start).prevalence) >= value(em()) - 1e-9 for em in others)
    return seconds(lambda: emq(window, prior, start), 15), min(seconds(em, 2) for em in others)


def em_rows(population, rng):
    """Medians over five mixes. Near zero, half of the classes have a thousandth of their share."""
    for name, factor in {"": 1, ", half near zero": 1e-3}.items():
        runs = []
        for _ in range(5):
            mix = population.shifted(rng, "mild")
            mix[rng.permutation(len(mix))[: len(mix) // 2]] *= factor
            runs.append(warm_emq(population, rng, mix / mix.sum()))
        yield row(f"Warm `emq`, {population.classes} classes{name}", *np.median(runs, axis=0))


def estimate_rows(population, rng):
    reference = population.draw(rng, population.reference_rows)
    mix = population.shifted(rng, "mild")
    quantifier, (window, _) = Quantifier.from_reference(*reference), population.draw(rng, ROWS, mix)
    theirs = min(seconds(each, 1) for each in peers.bootstraps(*reference, window[:10_000]))
    ours = seconds(lambda: quantifier.estimate(window[:10_000]), 15)
    yield row("Estimate with interval, 10,000 rows, beside a bootstrap", ours, theirs)

    model = model_for(*reference, window=str(ROWS))
    driver, fresh = Driver(model), [population.draw(rng, SLIDE, mix)[0] for _ in range(15)]
    driver.tick(window)
    theirs = seconds(lambda: peers.mlquantify_emq(*reference, window, "bcts"), 3)
    ours = seconds(lambda: driver.tick(fresh.pop()), 15)
    yield row("Whole tick, 5% new rows, beside mlquantify's EMQ with BCTS", ours, theirs)
    yield row("Whole tick, all rows new", seconds(lambda: Driver(model).tick(window)), theirs)
    yield row("Tick with no new rows", mean_seconds(driver.tick))

    driver, segments = Driver(model), [f"s{index % 200}" for index in range(ROWS)]
    driver.tick(window, segments=segments)
    ours = mean_seconds(lambda: driver.tick(window[:SLIDE], segments=segments[:SLIDE]), 20)
    yield row("Tick of 200 segments", ours)
    yield row("The same with no new rows", mean_seconds(driver.tick))


def command_rows(population, rng, folder):
    classes = [f"c{index}" for index in range(population.classes)]
    reference = population.draw(rng, population.reference_rows)
    scores, _ = population.draw(rng, 10 * ROWS)
    labelled = write_table(folder / "reference.csv", classes, *reference)
    small, large = folder / "small.csv", folder / "large.csv"
    for path, rows in ((small, scores[:ROWS]), (large, scores)):
        np.savetxt(path, rows, "%.6g", ",", header=",".join(classes), comments="")
    config = folder / "config.yaml"
    config.write_text("models: {m: {reference: reference.csv, window: 10000}}")

    ours = command(COMMAND, "estimate", "--reference", labelled, small)
    yield row("`estimate` of 100,000 rows, whole process", ours)
    script = (
        "import pandas as pd; from benchmarks.peers import cbpe;"
        f"r = pd.read_csv({str(labelled)!r}); y = r.pop('label').str[1:].astype(int);"
        f"cbpe(r.to_numpy(), y, 10_000)(pd.read_csv({str(large)!r}).to_numpy())"
    )
    ours = command(COMMAND, "replay", config, large, "--every", 10_000, "--json")
    theirs = command(sys.executable, "-c", script, repeats=2)
    yield row("`replay` of a million rows beside NannyML's CBPE, whole processes", ours, theirs)
    theirs = seconds(lambda: peers.cbpe(*reference, 10_000)(scores), 2)
    yield row("The same beside CBPE's fit and estimate alone, on rows in memory", ours, theirs)
    yield row("`--help`", command(COMMAND, "--help"))
    yield row("`import monitor`", command(sys.executable, "-c", "import monitor"))


def month_rows(rng, folder):
    """A class of 5% with a daily rhythm, six hours at three times its share, and a day at 1.6."""
    classes, days = ["ok", "fraud"], np.sort(rng.random(MONTH_ROWS)) * 30
    shares = 0.05 * (1 + 0.3 * np.sin(2 * np.pi * days))
    shares *= np.select([abs(days - 10) < 1 / 8, abs(days - 22) < 1 / 2], [3, 1.6], 1)
    usual, rare = (draw(rng, mix, MONTH_ROWS, separation=1.8)[0] for mix in ([1, 0], [0, 1]))
    truths = rng.random(MONTH_ROWS) < shares
    scores = np.where(truths[:, None], rare, usual).round(6)
    labels = np.where(rng.random(MONTH_ROWS) < 0.05, np.array(classes)[truths * 1], "")
    reference = draw(rng, [0.95, 0.05], 20_000, separation=1.8)
    labelled = write_table(folder / "labelled.csv", classes, *reference)
    for name, columns in {
        "": {},
        ", with `entity_id`": {"entity_id": rng.integers(50_000, size=MONTH_ROWS)},
        ", in five segments": {"segment": rng.choice(list("abcde"), MONTH_ROWS)},
        ", in 50 segments": {"segment": rng.integers(50, size=MONTH_ROWS)},
        ", 5% labelled": {"label": labels},
    }.items():
        times = (START + DAY * days).round(3).tolist()
        path = write_table(folder / "month.csv", classes, scores, timestamp=times, **columns)
        options = ["--label-sampling", "random"] if "label" in columns else []
        ours = command(COMMAND, "replay", "--reference", labelled, path, *options, repeats=1)
        yield row(f"`replay` of a month, {MONTH_ROWS:,} timed rows{name}", ours)
    # With --json every tick is read, so the time follows the ticks that have rows.
    chosen = np.sort(rng.choice(np.flatnonzero(days < 21), WEEKS_ROWS, replace=False))
    weeks = write_table(
        folder / "weeks.csv", classes, scores[chosen], timestamp=np.array(times)[chosen]
    )
    ours = command(COMMAND, "replay", "--reference", labelled, weeks, "--json", repeats=1)
    yield row(f"`replay --json` of three weeks, {WEEKS_ROWS:,} timed rows", ours)
    files = (MORE_STREAMS / "flights" / f"{part}.csv.gz" for part in ("reference", "pool"))
    ours = command(COMMAND, "replay", "--reference", *files, repeats=1)
    yield row("`replay` of `flights`, with its segments", ours)


def large_rows(rng):
    for classes, rows, window in ((10, 1_000_000, ROWS), (1000, 20_000, 20_000)):
        population = Population.generated(np.full(classes, 1 / classes), separation=3.5)
        reference, (scores, _) = population.draw(rng, rows), population.draw(rng, window)
        began, quantifier = time.perf_counter(), Quantifier.from_reference(*reference)
        yield row(f"Fit {rows:,} reference rows, {classes:,} classes", time.perf_counter() - began)
        ours = seconds(lambda: quantifier.estimate(scores), 1)  # noqa: B023 (called at once)
        yield row(f"Estimate {window:,} rows with that reference", ours)


def main():
    rng, cifar = np.random.default_rng(13), Population.read("cifar10_alexandari")
    sets = [Population.read("imdb_cleanlab"), cifar, Population.read("letter_rf")]
    sets.append(Population.generated(np.full(100, 0.01), separation=3))
    rows = [each for population in sets for each in em_rows(population, rng)]
    with tempfile.TemporaryDirectory() as folder:
        rows += [*estimate_rows(cifar, rng), *command_rows(cifar, rng, Path(folder))]
        rows += month_rows(rng, Path(folder))
    rows += large_rows(rng)
    print_table("Speed", ["Work", "Ours, ms", "Peer, ms", "Times faster"], rows)
