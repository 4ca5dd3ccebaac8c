"""What late labels say of the real streams."""

import numpy as np

from tests.driver import Driver, column, model_for

WINDOW = 1000
BADLY_WRONG = 0.10


def reference_model(population, **settings):
    return model_for(*population.reference, window=str(WINDOW), **settings)


def label_cells(rng, labels, chances):
    chosen = rng.random(len(labels)) < chances
    return np.where(chosen, np.char.add("c", labels.astype(str)), "").tolist(), chosen


def with_labels(population, sampling, draws):
    """For each window and draw: the errors of the audit and the plain mean, coverage, misfit."""
    rng, found = np.random.default_rng(7), []
    model = reference_model(population, labels={"sampling": sampling})
    for scores, labels in population.windows(WINDOW):
        truth, chances = population.shares(labels), 0.1
        if sampling == "by_score":
            chances = np.where(scores[:, -1] > np.quantile(scores[:, -1], 0.7), 0.25, 0.05)
        for _ in range(draws):
            cells, chosen = label_cells(rng, labels, chances)
            report = Driver(model).tick(scores, truths=cells)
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
        model = model_for(*reference, window=str(WINDOW), labels={"sampling": "random"})
        for _ in range(windows_each):
            scores, labels = population.draw(rng, WINDOW, population.shifted(rng, "strong"))
            raised += Driver(model).tick(scores, truths=label_cells(rng, labels, 0.1)[0]).misfit
    return raised
