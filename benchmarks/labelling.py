"""Weights, the label queue, a cold start from chosen rows, and the user's threshold."""

import numpy as np

from benchmarks.printing import print_table
from tests.trials.judging import halving
from tests.trials.labelling import (
    LOGS,
    RARE,
    at_threshold,
    cold_start,
    queued,
    weighted,
)
from tests.trials.populations import geometric_mean, real_populations, real_streams


def weights_table(populations):
    rows = []
    for name, log in LOGS.items():
        truth, bias, held, misfit = np.transpose([weighted(each, log, 48) for each in populations])
        biases = (f"{np.mean(bias / truth):+.1%}", f"{np.abs(bias / truth).max():.1%}")
        rows.append(
            [name, *biases, *(f"{x:.1%}" for x in (held.mean(), held.min(), misfit.mean()))]
        )
    header = ["Log", "Relative bias", "Largest", "Coverage", "Lowest", "Misfit"]
    print_table("Weights: the rarest class of ten sets, at doubled odds", header, rows)


def queue_table(populations):
    from benchmarks.peers import ppi

    # A day of many classes is many errors, so it needs fewer runs.
    found = {each.name: queued(each, 24 // each.classes or 1, ppi) for each in populations}
    columns = np.transpose(list(found.values()))
    found["all"] = [*map(geometric_mean, columns[:4]), *columns[4:].mean(axis=1)]
    rows = [
        [name, *(f"{x:.2f}" for x in row[:4]), *(f"{x:.1%}" for x in row[4:6]), f"{row[6]:.0f}"]
        for name, row in found.items()
    ]
    header = [
        "Set",
        "Audit: random",
        "Audit: ppi-python",
        "Estimate: random",
        "Estimate: ppi-python",
    ]
    header += ["Audit's coverage", "Estimate's coverage", "Labels a day"]
    print_table("The queue: how many times as many labels give the same error", header, rows)


def cold_start_table(populations, draws=100):
    rows = []
    for each in populations:
        for factor in (1, 4) if each.classes == 2 and each.mix.min() < RARE else ():
            widths, held, errors = cold_start(each, draws, factor)
            points = (f"{100 * x:.2f}" for x in (*widths, *errors))
            ratio = f"{widths[0] / widths[1]:.2f}"
            rows.append([each.name, factor, ratio, *points, *(f"{x:.1%}" for x in held)])
    header = ["Set", "Odds times", "Width over random's", "Width", "Random's", "Error", "Random's"]
    header += ["Coverage", "Random's"]
    print_table("A cold start from 400 chosen labels, in points", header, rows)


def threshold_table(populations):
    rows = []
    for each in populations:
        rare = int(each.mix.argmin())
        if each.mix[rare] * each.reference_rows >= 200:
            for threshold in (0.1, 0.5, 0.9):
                if np.sum(each.reference[0][:, rare] >= threshold) < 20:
                    continue
                errors = (f"{100 * x:.1f}" for x in at_threshold(each, threshold, 16))
                rows.append([each.name, threshold, *errors])
    header = ["Set", "Threshold", "Rise: precision", "Rise: recall", "Fall: precision"]
    header += ["Fall: recall", "Precision lacking at the restoring threshold"]
    print_table("Mean error in points, after a fourfold rise or fall in odds", header, rows)


def main():
    populations = real_populations()
    for table in (weights_table, queue_table, cold_start_table, threshold_table):
        table(populations)
    widths = np.nanquantile(list(map(halving, real_streams())), [0.5, 0, 1])
    text = (
        "\nThe labels that `labels_to_halve` asks for leave {:.2f} of the width ({:.2f} to {:.2f})."
    )
    print(text.format(*widths))
