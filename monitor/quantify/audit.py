"""The class mix from a labelled sample, with the scores as a control variate.

This is prediction-powered inference (Angelopoulos and others, 2023): the scores only narrow the
interval, so it holds however wrong they are.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.quantify.correction import Z95
from monitor.quantify.performance import Performance, realised_performance
from monitor.quantify.quantifier import Estimate
from monitor.quantify.weights import effective_rows, rows_by_column

AUDIT_Z = 4.5  # standard errors by which labels must differ from the scores to contradict them


@dataclass(frozen=True)
class Audit:
    prevalence: Floats
    lower: Floats
    upper: Floats
    performance: Performance
    labels: float  # their effective number
    label_variance: Floats  # of `prevalence`, from labelling only some of the rows
    unreached: float = 0  # the share of rows with scores that no label comes near


class Stretch(NamedTuple):
    """All of the rows that an audit describes."""

    posteriors: Floats
    predicted: Integers
    truths: Integers  # only those of the labelled rows are read
    weights: Floats
    entities: Integers  # 0 for none


def audit(
    stretch: Stretch, labelled: Integers, stands_for: Floats, beyond: Mask | None = None
) -> Audit:
    """Each `labelled` row `stands_for` some weight of the rows, but for none of those `beyond`."""
    if beyond is None:
        return _audit(stretch, labelled, stands_for)

    # Labels say nothing of the rows that they do not reach, which could all be of any class.
    posteriors, predicted, _, weights, _ = stretch
    found = _audit(stretch._replace(weights=weights * ~beyond), labelled, stands_for)
    rest = float(np.average(beyond, weights=weights))
    guess = np.average(posteriors[beyond], axis=0, weights=weights[beyond])
    missed = np.bincount(predicted[beyond], minlength=len(guess)) > 0
    precision = np.where(missed, np.nan, found.performance.precision)
    return replace(
        found,
        prevalence=(1 - rest) * found.prevalence + rest * guess / guess.sum(),
        lower=(1 - rest) * found.lower,
        upper=(1 - rest) * found.upper + rest,
        performance=Performance(np.nan, precision, np.full(len(guess), np.nan)),
        unreached=rest,
    )


def _audit(stretch: Stretch, labelled: Integers, stands_for: Floats) -> Audit:
    posteriors, predicted, truths, weights, entities = stretch
    rows, classes = posteriors.shape
    weights, shares = weights / weights.sum(dtype=float), stands_for / stands_for.sum(dtype=float)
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

    terms = (actual - follow * said) * shares[:, None]
    label_variance = np.square(terms).sum(axis=0) * labels / max(labels - 2, 1)
    # A label adds no noise for the part of its share that is its own row's.
    others = np.sqrt(np.maximum(1 - weights[labelled] / shares, 0))
    sampled = np.square(terms * others[:, None]).sum(axis=0) * labels / max(labels - 2, 1)
    all_rows: Floats | float = effective_rows(rows, weights)
    if entities.any() or weights.max() > 1.01 * weights.min():
        counted = weights > 0
        all_rows = rows_by_column(posteriors[counted], weights[counted], entities[counted])
    # If every label agrees with its score, the sample variance is 0. Add that of two labels that
    # disagree, as in Agresti and Coull's interval.
    variance = sampled + mix * (1 - mix) / all_rows + 2 / labels**2
    margin = Z95 * np.sqrt(variance)
    return Audit(
        mix,
        np.maximum(mix - margin, 0),
        np.minimum(mix + margin, 1),
        realised_performance(predicted[labelled], truths[labelled], shares, classes),
        labels,
        label_variance,
    )


def contradicted(audit: Audit, estimate: Estimate, bar: float) -> int | None:
    """The class whose labels most clearly rule out the estimate for the same rows, if any.

    `bar` multiplies the threshold.
    """
    if audit.unreached:
        return None
    # Labels must rule out all from the estimate to label shift's, which it may have left in error.
    ends = np.sort([estimate.prevalence, estimate.if_shifted], axis=0)
    mix, spread = audit.prevalence.clip(*ends), estimate.spread
    normal = NormalDist()
    z = -normal.inv_cdf(normal.cdf(-AUDIT_Z) / (1 if len(mix) == 2 else len(mix)))
    variance = audit.label_variance + (z / 2 / audit.labels) ** 2
    variance += spread.about_realised(mix, estimate.rows, z)
    distances = np.abs(audit.prevalence - mix) / np.sqrt(variance)
    worst = 1 if len(mix) == 2 else int(distances.argmax())
    return worst if distances.max() > z * bar else None
