"""Accuracy, precision and recall: expected from posteriors, or realised from labels."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.capped import capped
from monitor.quantify.em import adjust
from monitor.quantify.hedge import SAMPLE_CELLS
from monitor.quantify.weights import weighted_sample

# A precision or recall from fewer rows than this is not given.
MIN_ROWS = 5
FITTING_STEPS, CLOSE_ENOUGH = 12, 5e-4  # for `mix_giving`; it seldom needs more than four


@dataclass(frozen=True)
class Performance:
    accuracy: float
    precision: Floats  # NaN where unknown
    recall: Floats


def expected_performance(
    scores: Floats,
    prior: Floats,
    mix: Floats,
    shares: Floats,
    predicted: Integers,
    weights: Floats | None,
    known: tuple[int, float] | None = None,
) -> Performance:
    """A prediction is right as often as its posterior under `mix` says.

    shares: what those posteriors sum to. EMQ's fixed point is both `mix` and `shares`.
    known: a class, and the factor by which the odds that its calls are right differ from that.
    """
    rows, classes = scores.shape
    factors = (mix / prior).astype(scores.dtype)
    right = scores[np.arange(rows), predicted] / (scores @ factors)
    total = rows if weights is None else weights.sum(dtype=float)
    hits = np.bincount(predicted, right if weights is None else right * weights, classes) * factors
    calls = np.bincount(predicted, weights, classes)
    if known and hits[own := known[0]]:
        said = hits[own]
        hits[own] = calls[own] * said * known[1] / (said * known[1] + max(calls[own] - said, 0))
        if classes == 2:  # Each row that it gains is one of the other class that it does not hold.
            hits[1 - own] = max(hits[1 - own] + hits[own] - said, 0)
    return Performance(
        min(float(hits.sum() / total), 1),
        _ratio(hits, calls, calls if weights is None else np.bincount(predicted, None, classes)),
        _ratio(hits, shares * total, shares * rows),
    )


def mix_giving(shares: Floats, scores: Floats, prior: Floats, weights: Floats | None) -> Floats:
    """The mix under which the scores' mean posterior is about `shares`."""
    rows = max(SAMPLE_CELLS // len(prior), 1000)
    picked, weights = weighted_sample(len(scores), weights, rows)
    scores = scores[picked]
    weights = np.ones(len(scores)) if weights is None else weights
    weights, wanted = weights / weights.sum(), np.maximum(shares, 1e-6)
    logs = np.log(wanted)
    for _ in capped(FITTING_STEPS, "expected accuracy"):
        posteriors = adjust(scores, prior, np.exp(logs - logs.max()))
        mean = weights @ posteriors + 1e-12
        if np.abs(wanted - mean).max() < CLOSE_ENOUGH:
            break
        # Newton's step for each class alone. The others move too, so it goes only part of the way.
        slope = (mean - weights @ np.square(posteriors)) / mean + 1e-6
        logs += (np.log(wanted / mean) / slope * (1 - mean)).clip(-1, 1)
    mix: Floats = np.maximum(np.exp(logs - logs.max()), 1e-9)
    return mix


def realised_performance(
    predicted: Integers, truths: Integers, shares: Floats, classes: int
) -> Performance:
    """Each labelled row stands for its share of the stretch."""
    hits = np.bincount(truths, shares * (predicted == truths), classes)
    precision, recall = (
        _ratio(hits, np.bincount(side, shares, classes), np.bincount(side, minlength=classes))
        for side in (predicted, truths)
    )
    return Performance(min(float(hits.sum()), 1), precision, recall)


def _ratio(hits: Floats | Integers, totals: Floats | Integers, rows: Floats | Integers) -> Floats:
    unknown = np.full(len(hits), np.nan)
    ratio: Floats = np.minimum(np.divide(hits, totals, out=unknown, where=rows >= MIN_ROWS), 1)
    return ratio
