"""False alerts, delay and misfit, beside river's detectors and a KS test."""

import numpy as np

from benchmarks.printing import print_table
from tests.trials.alerts import (
    ADWIN_DELTA,
    CHANCE,
    delays,
    false_alerts,
    misfit_rates,
    peer_false_alerts,
    weak_population,
)
from tests.trials.populations import geometric_mean, real_populations


def print_false_alerts(populations):
    ticks, shifts, misfits = sum(false_alerts(each, 9) for each in populations)
    peers = np.mean([peer_false_alerts(each, 2_000_000) for each in populations], axis=0)
    rows = [
        ["Shift alert", f"{shifts} in {ticks:,} ticks"],
        ["Misfit alert", f"{misfits} in {ticks:,} ticks"],
        ["Budget for both", f"{ticks * CHANCE:.1f}"],
        ["ADWIN, default", f"{peers[0]:.2f} per million rows and class"],
        [f"ADWIN, delta {ADWIN_DELTA:g}", f"{peers[1]:.2f} per million rows and class"],
        ["Page-Hinkley, default", f"{peers[2]:.0f} per million rows and class"],
        ["KS test at 5%", f"{peers[3]:.1%} of windows"],
    ]
    print_table("False alerts on stable streams", ["Detector", "False alerts"], rows)


def print_delays(populations):
    factors = {"Odds times 2": 2, "Times 4": 4, "Times 1/3": 1 / 3}
    found = np.array([[delays(each, f, 21) for f in factors.values()] for each in populations])
    rows = [
        [each.name, *(" / ".join(f"{n:.0f}" for n in cell).replace("inf", "never") for cell in row)]
        for each, row in zip(populations, found, strict=True)
    ]
    for peer, name in ((1, f"delta {ADWIN_DELTA:g}"), (2, "default delta")):
        pairs = [
            [cell for cell in column if cell.max() < np.inf] for column in found.swapaxes(0, 1)
        ]
        ratios = [geometric_mean(cell[0] / cell[peer] for cell in column) for column in pairs]
        label = f"ours over {name}, pooled {geometric_mean(ratios):.2f}"
        rows.append([label, *(f"{ratio:.2f}" for ratio in ratios)])
    title = f"Median rows until the alert: ours / ADWIN at delta {ADWIN_DELTA:g} / at its default"
    print_table(title, ["Set", *factors], rows)


def print_weak_delays():
    rows = []
    for separation in (0.65, 0.8, 1.2):
        population = weak_population(separation)
        accuracy = np.mean(population.scores.argmax(axis=1) == population.labels)
        ours, theirs, _ = delays(population, 2, 30, moved=0)
        rows.append([f"{accuracy:.0%}", f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"])
    header = ["Accuracy", "Ours", f"ADWIN, delta {ADWIN_DELTA:g}", "Ratio"]
    print_table(
        "Median rows until the alert: eight classes, the largest's odds doubled", header, rows
    )


def print_misfit(populations):
    found = np.array([misfit_rates(each, 30) for each in populations])
    names = ["Temperature doubled", "Temperature halved", "15% of rows stuck", "Pure shift"]
    rows = [
        [name, f"{rates.mean():.1%}", f"{rates.min():.0%} to {rates.max():.0%}"]
        for name, rates in zip(names, found.T, strict=True)
    ]
    print_table("Windows that raise misfit", ["Window", "Pooled", "Range over the sets"], rows)


def main():
    populations = real_populations()
    print_false_alerts(populations)
    print_delays(populations)
    print_weak_delays()
    print_misfit(populations)
