"""The class mix from a labelled sample, with the scores as a control variate.

This is prediction-powered inference (Angelopoulos and others, 2023): the scores only narrow the
interval, so it holds however wrong they are.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.correction import Z95
from monitor.quantify.misfit import CLEARING
from monitor.quantify.performance import Performance, realised_performance
from monitor.quantify.quantifier import Estimate
from monitor.quantify.reference import effective_rows
from monitor.quantify.sampling import GAP_ROWS, gaps, places, stratum_factors

UNLABELLED = -1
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


def audit(
    posteriors: Floats, predicted: Integers, truths: Integers, weights: Floats, *, by_score: bool
) -> Audit:
    """posteriors: (n, k) of every row in the stretch. truths: (n,) classes, or UNLABELLED."""
    labelled, sample = (
        np.flatnonzero(truths != UNLABELLED),
        slice(None, None, len(truths) // GAP_ROWS | 1),
    )
    marks, others = (places(posteriors[rows], predicted[rows]) for rows in (labelled, sample))
    if not len(ranges := gaps(marks, others, weights[sample])):
        place = places(posteriors, predicted) if by_score else None
        return _audit(posteriors, predicted, truths, weights, place)

    # Labels say nothing of the rows that they do not reach, which could all be of any class.
    place = places(posteriors, predicted)
    beyond = ((ranges[:, :1] < place) & (place < ranges[:, 1:])).any(axis=0)
    within = ~beyond
    found = _audit(
        posteriors[within], predicted[within], truths[within], weights[within], place[within]
    )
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


def _audit(
    posteriors: Floats, predicted: Integers, truths: Integers, weights: Floats, place: Floats | None
) -> Audit:
    """`place` is given where a row's chance of a label depends on it."""
    rows, classes = posteriors.shape
    labelled = np.flatnonzero(truths != UNLABELLED)
    weights = weights / weights.sum(dtype=float)
    shares = weights[labelled]
    if place is not None:
        shares = shares * stratum_factors(place, weights, labelled)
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
    # If every label agrees with its score, the sample variance is 0. Add that of two labels that
    # disagree, as in Agresti and Coull's interval.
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


def contradicted(audit: Audit, estimate: Estimate, rows: float, firing: bool) -> int | None:
    """The class whose labels most clearly rule out the estimate for the same rows, if any."""
    if audit.unreached:
        return None
    # Labels must rule out all from the estimate to label shift's, which it may have left in error.
    ends = np.sort([estimate.prevalence, estimate.if_shifted], axis=0)
    mix, spread = audit.prevalence.clip(*ends), estimate.spread
    normal = NormalDist()
    z = -normal.inv_cdf(normal.cdf(-AUDIT_Z) / (1 if len(mix) == 2 else len(mix)))
    variance = audit.label_variance + (z / 2 / audit.labels) ** 2
    variance += spread.about_realised(mix, rows, z)
    distances = np.abs(audit.prevalence - mix) / np.sqrt(variance)
    worst = 1 if len(mix) == 2 else int(distances.argmax())
    return worst if distances.max() > z * (CLEARING if firing else 1) else None
