"""What makes a row of scores usable."""

import numpy as np
from numpy.typing import ArrayLike

from monitor.arrays import Floats, Mask
from monitor.errors import ScoreError


def sum_tolerance(classes: int) -> float:
    """How far from 1 the sum of a row of rounded scores may be."""
    return min(0.2, max(0.02, 0.005 * classes))


def unusable(scores: Floats) -> Mask:
    """Mark the rows of (n, k) scores that are not probabilities, even allowing for rounding."""
    classes = scores.shape[1]
    with np.errstate(invalid="ignore", over="ignore"):
        totals = scores @ np.ones(classes, scores.dtype)
        slack = sum_tolerance(classes) + 1e-6
        faulty: Mask = ~((totals >= 1 - slack) & (totals <= 1 + slack))
        # The whole array's minimum is far quicker to find than each row's.
        if len(scores) and not scores.min() >= 0:
            faulty |= (scores < 0).any(axis=1)
    return faulty


def diagnose(row: Floats) -> tuple[str, str]:
    """Give an unusable row's rejection reason, and its likely cause in words."""
    if not np.isfinite(row).all():
        return "not_a_number", "a score is missing, NaN, infinite or not a number"
    if row.min() < 0:
        return "negative", (
            f"a score is negative ({row.min():.3g}). If these are logits or log-probabilities, "
            "apply softmax or set input.logits: true"
        )
    total = sum(row.tolist())
    if abs(total / 100 - 1) <= sum_tolerance(len(row)):
        cause = "These look like percentages: divide them by 100"
    elif row.max() > 1:
        cause = "If these are logits, apply softmax or set input.logits: true"
    elif total < 1:
        cause = "If these are the top few classes, ask for all of them (top_k=None)"
    else:
        cause = "Multi-label scores are no class mix: use softmax, or one model per label"
    return "bad_sum", f"scores sum to {total:.4g}, expected 1. {cause}"


def as_scores(values: ArrayLike, classes: int) -> Floats:
    """Check a caller's scores. For two classes, a flat array is the second one's score."""
    try:
        scores = np.asarray(values)
        scores = scores if scores.dtype == np.float32 else scores.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ScoreError(f"scores must be rows of numbers: {error}") from None
    if scores.ndim == 1 and classes == 2:
        scores = np.stack([1 - scores, scores]).T
    if scores.ndim != 2 or scores.shape[1] != classes or not len(scores):
        raise ScoreError(f"scores have shape {scores.shape}, expected rows of {classes} classes")
    if (faulty := unusable(scores)).any():
        row = faulty.argmax()
        raise ScoreError(f"row {row}: {diagnose(scores[row])[1]}")
    return scores


def as_mix(values: ArrayLike, name: str, classes: int | None = None) -> Floats:
    mix = np.asarray(values, float)
    if mix.ndim != 1 or len(mix) < 2 or classes not in (None, len(mix)):
        raise ScoreError(f"{name} has shape {mix.shape}, expected one share for each class")
    if unusable(mix[None])[0]:
        raise ScoreError(f"{name} sums to {mix.sum():.4g}. Give shares of 0 or more, summing to 1")
    normalised: Floats = mix / mix.sum()
    return normalised


def spread_sample(scores: Floats, rows: int = 200) -> Floats:
    return scores[:: len(scores) // rows | 1]


def decimals(scores: Floats) -> int | None:
    """The places, 2 to 4, to which the scores were all rounded, if they were."""
    sample = spread_sample(scores).astype(np.float32)
    for places in (2, 3, 4):
        # The slack is for a sender's 1 - p, worked out in float32.
        slack = np.where(sample < 0.5 * 10.0**-places, 0, 2e-7)
        if (np.abs(sample - sample.round(places)) <= slack).all():
            return places
    return None
