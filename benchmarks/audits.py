"""The audit by late labels, and its verdict on the scores, on four streams in time order."""

import numpy as np

from benchmarks.populations import STREAMS, Population, print_table, real_populations
from tests.driver import Driver, column, plan_for

WINDOW = 1000
BADLY_WRONG = 0.10


def reference_plan(population, **settings):
    return plan_for(*population.reference, window=str(WINDOW), **settings)


def label_cells(rng, labels, chances):
    chosen = rng.random(len(labels)) < chances
    return np.where(chosen, np.char.add("c", labels.astype(str)), "").tolist(), chosen


def with_labels(population, sampling, draws):
    """For each window and draw: the errors of the audit and the plain mean, coverage, misfit."""
    rng, found = np.random.default_rng(7), []
    plan = reference_plan(population, labels={"sampling": sampling})
    for scores, labels in population.windows(WINDOW):
        truth, chances = population.shares(labels), 0.1
        if sampling == "by_score":
            chances = np.where(scores[:, -1] > np.quantile(scores[:, -1], 0.7), 0.25, 0.05)
        for _ in range(draws):
            cells, chosen = label_cells(rng, labels, chances)
            report = Driver(plan).tick(scores, truths=cells)
            holds = (column(report, "audited_lower") <= truth) & (
                truth <= column(report, "audited_upper")
            )
            guesses = (column(report, "audited"), population.shares(labels[chosen]))
            errors = [np.abs(guess - truth).mean() for guess in (*guesses, column(report, "emq"))]
            found.append([*errors, holds.mean(), report.misfit])
    return np.array(found)


def false_contradictions(population, references, windows_each):
    """How many windows of pure label shift, a tenth of them labelled, raise misfit."""
    rng, raised = np.random.default_rng(8), 0
    for _ in range(references):
        reference = population.draw(rng, population.reference_rows)
        plan = plan_for(*reference, window=str(WINDOW), labels={"sampling": "random"})
        for _ in range(windows_each):
            scores, labels = population.draw(rng, WINDOW, population.shifted(rng, "strong"))
            raised += Driver(plan).tick(scores, truths=label_cells(rng, labels, 0.1)[0]).misfit
    return raised


def main():
    streams = [Population.read(name) for name in STREAMS]
    rows, wrong = [], []
    for stream in streams:
        found, queued = (with_labels(stream, how, 100) for how in ("random", "by_score"))
        wrong += found[found[:, 2] > BADLY_WRONG, 4].tolist()
        errors = [f"{100 * error:.2f}" for error in found.mean(axis=0)[:3]]
        rows.append([stream.name, *errors, *(f"{f[:, 3].mean():.1%}" for f in (found, queued))])
    header = ["Stream", "Audit", "Labels' mean", "EMQ", "Coverage", "Coverage, by_score"]
    print_table("Error in points, with a tenth of the rows labelled", header, rows)
    print(
        f"\nMisfit fired on {np.mean(wrong):.0%} of the windows where EMQ was over 10 points off,"
    )
    raised = sum(false_contradictions(each, 10, 100) for each in real_populations())
    print(f"and on {raised} of 10,000 windows of pure label shift.")
