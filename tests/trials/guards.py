"""Trials of verdicts and of multi-label scores."""

import numpy as np
import pandas as pd

from monitor import Quantifier
from tests.support import DATA
from tests.trials.populations import Population

GUARDS = DATA.parent / "guards"


def joined(name):
    """A set's reference and pool, and how many rows the first has."""
    parts = [pd.read_csv(GUARDS / name / f"{part}.csv.gz") for part in ("reference", "pool")]
    return pd.concat(parts, ignore_index=True), len(parts[0])


def judge(column, relevant_from=None):
    """A judge's grades or, from some grade on, its yes or no. They stand in place of scores."""
    table, rows = joined("judge_relevance")
    verdicts, labels = table[column].to_numpy(), table["label"].to_numpy()
    if relevant_from is not None:
        verdicts, labels = (1 * (each >= relevant_from) for each in (verdicts, labels))
    return Population(column, verdicts[:, None].repeat(labels.max() + 1, axis=1), labels, rows)


def as_verdicts(rows):
    return {"verdict": rows[:, 0]}


def as_winners(scores):
    return {"verdict": scores.argmax(axis=1), "confidence": scores.max(axis=1)}


def through(form):
    """A method: from a reference and a window to shares and their interval."""

    def fit(scores, labels):
        quantifier = Quantifier.from_reference(form(scores), labels, range(scores.shape[1]))

        def estimate(window):
            found = quantifier.estimate(form(window))
            return found.prevalence, found.lower, found.upper

        return estimate

    return fit


def resampled(population, methods, references, rows=2000, reference_rows=None):
    """Each method's coverage, mean absolute error and width, under mild and strong shifts."""
    rng, found = np.random.default_rng(0), {name: [] for name in methods}
    for _ in range(references):
        reference = population.draw(rng, reference_rows or population.reference_rows)
        fitted = {name: fit(*reference) for name, fit in methods.items()}
        for shift in ("mild", "strong"):
            scores, labels = population.draw(rng, rows, mix := population.shifted(rng, shift))
            for name, estimate in fitted.items():
                share, lower, upper = estimate(scores)
                holds = (lower <= mix + 1e-9) & (mix - 1e-9 <= upper)
                error = np.abs(share - population.shares(labels))
                found[name].append((holds.mean(), error.mean(), (upper - lower).mean()))
    return {name: np.mean(each, axis=0) for name, each in found.items()}
