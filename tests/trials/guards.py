"""Trials of verdicts: real judges' grades, and real models cut down to their winners."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from monitor import Quantifier
from tests.support import dataset
from tests.trials.populations import Population

JUDGES = ("verdict", "weak_verdict")
RELEVANT = 2  # the lowest grade that counts as a yes


class Figures(NamedTuple):
    coverage: float  # of the mix that the window was drawn from
    error: float  # mean absolute, against the window's own shares
    width: float

    def __str__(self):
        return f"{self.coverage:.1%} | {100 * self.error:.2f} | {100 * self.width:.1f}"


def judge(column, *, yes_or_no=False):
    """A judge's grades stand in place of scores, and the assessors' are the labels."""
    folder = dataset("../guards/judge_relevance")
    parts = [pd.read_csv(folder / f"{part}.csv.gz") for part in ("reference", "pool")]
    grades, labels = pd.concat(parts)[[column, "label"]].to_numpy().T
    labels = 1 * (labels >= RELEVANT) if yes_or_no else labels
    return Population(column, grades[:, None].repeat(labels.max() + 1, 1), labels, len(parts[0]))


def grades(rows):
    return {"verdict": rows[:, 0]}


def passes(rows):
    return {"verdict": 1 * (rows[:, 0] >= RELEVANT)}


def winners(scores):
    return {"verdict": scores.argmax(axis=1)}


def winners_with_confidence(scores):
    return winners(scores) | {"confidence": scores.max(axis=1)}


def through(form):
    """A method takes a reference, and gives what turns a window into shares and their interval."""

    def fit(scores, labels):
        quantifier = Quantifier.from_reference(form(scores), labels, range(scores.shape[1]))

        def estimate(window):
            found = quantifier.estimate(form(window))
            return found.prevalence, found.lower, found.upper

        return estimate

    return fit


def counting(form):
    """The verdicts' shares, with the usual binomial interval."""

    def estimate(window):
        shares = np.bincount(form(window)["verdict"], minlength=window.shape[1]) / len(window)
        margin = 1.96 * np.sqrt(shares * (1 - shares) / len(window))
        return shares, shares - margin, shares + margin

    return lambda *_: estimate


def resampled(population, methods, references, shifts=("mild", "strong"), reference_rows=None):
    """Each method's figures, on the same references and windows of 2,000 rows. None is no shift."""
    rng, found = np.random.default_rng(0), {name: [] for name in methods}
    for _ in range(references):
        reference = population.draw(rng, reference_rows or population.reference_rows)
        fitted = {name: fit(*reference) for name, fit in methods.items()}
        for shift in shifts:
            mix = population.shifted(rng, shift) if shift else population.mix
            scores, labels = population.draw(rng, 2000, mix)
            for name, estimate in fitted.items():
                share, lower, upper = estimate(scores)
                holds = (lower <= mix + 1e-9) & (mix - 1e-9 <= upper)
                error = np.abs(share - population.shares(labels))
                found[name].append((holds.mean(), error.mean(), (upper - lower).mean()))
    return {name: Figures(*np.mean(each, axis=0)) for name, each in found.items()}


def judge_trial(column, references, *, yes_or_no, peers=None, **settings):
    methods = {"Grades": through(grades), "Counting": counting(passes if yes_or_no else grades)}
    methods |= {"Yes or no": through(passes)} if yes_or_no else {}
    population = judge(column, yes_or_no=yes_or_no)
    return resampled(population, methods | (peers or {}), references, **settings)


def winner_trial(population, references):
    forms = {
        "All scores": np.asarray,
        "With confidence": winners_with_confidence,
        "Winner": winners,
    }
    return resampled(population, {name: through(form) for name, form in forms.items()}, references)
