"""The class mix from a labelled sample, with the scores as a control variate.

This is prediction-powered inference (Angelopoulos and others, 2023): the scores only narrow the
interval, so it holds however wrong they are.
"""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.correction import Z95
from monitor.quantify.performance import Performance, realised_performance
from monitor.quantify.quantifier import effective_rows

UNLABELLED = -1
LABELS_PER_STRATUM = 6


@dataclass(frozen=True)
class Audit:
    prevalence: Floats
    lower: Floats
    upper: Floats
    performance: Performance
    labels: float  # their effective number
    label_variance: Floats  # of `prevalence`, from labelling only some of the rows


def audit(
    posteriors: Floats, predicted: Integers, truths: Integers, weights: Floats, *, by_score: bool
) -> Audit:
    """posteriors: (n, k) of every row in the stretch. truths: (n,) classes, or UNLABELLED."""
    rows, classes = posteriors.shape
    labelled = np.flatnonzero(truths != UNLABELLED)
    weights = weights / weights.sum(dtype=float)
    shares = weights[labelled]
    if by_score:
        shares = shares * _stratum_factors(posteriors, predicted, weights, labelled)
    shares = shares / shares.sum()
    labels = effective_rows(len(shares), shares)

    said = posteriors[labelled].astype(float)
    actual = (truths[labelled, None] == np.arange(classes)).astype(float)
    said_mean, actual_mean = shares @ said, shares @ actual
    said, actual = said - said_mean, actual - actual_mean
    # How far to follow the scores. With few labels of a class, it leans towards all the way.
    lean = 0.5 / labels
    follow = np.clip((shares @ (said * actual) + lean) / (shares @ said**2 + lean), 0, 2)
    mix = np.maximum(actual_mean + follow * (weights @ posteriors - said_mean), 0)
    mix /= mix.sum()

    label_variance = shares**2 @ (actual - follow * said) ** 2 * labels / max(labels - 2, 1)
    all_rows = effective_rows(rows, weights)
    unlabelled = max(1 - labels / all_rows, 0)
    # Two imagined surprises keep the interval open where no label disagreed with its score.
    variance = unlabelled * label_variance + mix * (1 - mix) / all_rows + 2 / labels**2
    margin = Z95 * np.sqrt(variance)
    return Audit(
        mix,
        np.maximum(mix - margin, 0),
        np.minimum(mix + margin, 1),
        realised_performance(predicted[labelled], truths[labelled], shares, classes),
        labels,
        label_variance,
    )


def _stratum_factors(
    posteriors: Floats, predicted: Integers, weights: Floats, labelled: Integers
) -> Floats:
    """How many rows each label stands for, among rows with scores like its own."""
    confidence = posteriors[np.arange(len(predicted)), predicted]
    # Alternate directions, so that two classes line up as one score from 0 to 1.
    place = predicted + np.where(predicted % 2, confidence, 1 - confidence).astype(float) / 2
    ranked = np.sort(place[labelled])
    after = np.arange(LABELS_PER_STRATUM, len(ranked) - LABELS_PER_STRATUM + 1, LABELS_PER_STRATUM)
    cuts = np.unique((ranked[after - 1] + ranked[after]) / 2)
    strata = np.searchsorted(cuts, place)
    whole = np.bincount(strata, weights)
    seen = np.bincount(strata[labelled], weights[labelled], len(whole))
    factors: Floats = whole[strata[labelled]] / seen[strata[labelled]]
    return factors
