"""Accuracy, precision and recall: expected from posteriors, or realised from labels."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Integers

# A precision or recall from fewer rows than this is not given.
MIN_ROWS = 5


@dataclass(frozen=True)
class Performance:
    accuracy: float
    precision: Floats  # NaN where unknown
    recall: Floats


def expected_performance(
    scores: Floats, prior: Floats, mix: Floats, predicted: Integers, weights: Floats | None
) -> Performance:
    """A prediction is right as often as its posterior under the current mix says."""
    rows, classes = scores.shape
    factors = (mix / prior).astype(scores.dtype)
    right = scores[np.arange(rows), predicted] / (scores @ factors)
    total = rows if weights is None else weights.sum(dtype=float)
    hits = np.bincount(predicted, right if weights is None else right * weights, classes) * factors
    calls = np.bincount(predicted, weights, classes)
    return Performance(
        min(float(hits.sum() / total), 1),
        _ratio(hits, calls, calls),
        _ratio(hits, mix * total, mix * total),
    )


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
