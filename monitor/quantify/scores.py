"""What a row of scores shows by itself: whether it is usable, its decision, and its rounding."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Floats, Integers, Mask

BLOCK_CELLS = 100_000  # worked on at once, so that the temporaries stay in the cache
# With so few classes and so many rows, numpy is several times quicker by column than by row.
NARROW, TALL = 32, 500
# Confidence goes in steps of its log-odds, so that a cut can lie between two values that many rows
# share, and never on one, where a last digit would send them all to the other side.
STEPS, _STEPS_A_UNIT = 369, 20
_MIDDLE = 184.37  # Any odd part keeps a round score, such as 0.5, off a step's edge.


class Threshold(NamedTuple):
    """The score from which the user takes a row for the positive class."""

    positive: int
    score: float


def sum_tolerance(classes: int) -> float:
    """How far from 1 the sum of a row of rounded scores may be."""
    return min(0.2, max(0.02, 0.005 * classes))


def unusable(scores: Floats) -> Mask:
    """Mark the rows of (n, k) scores that are not probabilities, even allowing for rounding."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals, (least, most) = _totals(scores)
        faulty: Mask = ~((totals >= least) & (totals <= most))
        # The whole array's minimum is far quicker to find than each row's.
        if len(scores) and not scores.min() >= 0:
            faulty |= (scores < 0).any(axis=1)
    return faulty


def all_usable(scores: Floats) -> bool:
    """Quicker than marking them, for one or more rows."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals, (least, most) = _totals(scores)
    return bool(scores.min() >= 0 and totals.min() >= least and totals.max() <= most)


def _totals(scores: Floats) -> tuple[Floats, tuple[float, float]]:
    slack = sum_tolerance(classes := scores.shape[1]) + 1e-6
    return scores @ np.ones(classes, scores.dtype), (1 - slack, 1 + slack)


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
        cause = "If they are multi-label, give the reference a column label_<class> for each class"
    return "bad_sum", f"scores sum to {total:.4g}, expected 1. {cause}"


def unusable_multi_label(scores: Floats) -> Mask:
    """Here NaN is a class that the row lacks."""
    if len(scores) and scores.min() >= 0 and scores.max() <= 1:
        return np.zeros(len(scores), bool)
    return np.asarray(((scores < 0) | (scores > 1)).any(axis=1) | np.isnan(scores).all(axis=1))


def diagnose_multi_label(row: Floats) -> tuple[str, str]:
    if np.isnan(row).all():
        return "not_a_number", "no class has a score or verdict. Name them as the reference does"
    if np.isinf(row).any():
        return "not_a_number", "a score is infinite or not a number"
    stray = row[(row < 0) | (row > 1)][0]
    return "negative" if (row < 0).any() else "bad_sum", (
        f"a score is {stray:.4g}, expected 0 to 1. If these are logits, set input.logits: true. "
        "Give grades as verdicts"
    )


def highest(scores: Floats) -> tuple[Integers, Floats]:
    """Each row's first class with the highest score, as uint16, and that score."""
    rows, classes = scores.shape
    if classes > NARROW or rows < TALL:
        found = scores.argmax(axis=1)
        return found.astype(np.uint16), scores[np.arange(rows), found]
    found, top = np.empty(rows, np.uint16), np.empty(rows, scores.dtype)
    from_last, step = np.arange(classes, 0, -1, dtype=np.uint8)[:, None], BLOCK_CELLS // classes
    for block in (slice(first, first + step) for first in range(0, rows, step)):
        columns = np.ascontiguousarray(scores[block].T)
        top[block] = columns.max(axis=0)
        found[block] = classes - ((columns == top[block]) * from_last).max(axis=0)
    return found, top


def steps_of(scores: Floats, threshold: Threshold | None) -> Integers:
    """Each row's decided class times STEPS, plus the step of its confidence in that class."""
    if threshold:
        # In float32, as scores are kept, or a score of exactly 0.9 would fall short of 0.9.
        own = scores[:, threshold.positive].astype(np.float32)
        others = scores.copy()
        others[:, threshold.positive] = np.where(own >= np.float32(threshold.score), 2, -1)
        decided = highest(others)[0]
        top = scores[np.arange(len(scores)), decided]
    else:
        decided, top = highest(scores)
    rest = scores @ np.ones(scores.shape[1], scores.dtype) - top
    odds = np.log(np.maximum(top, 1e-9) / np.maximum(rest, 1e-9))
    step = np.minimum(np.maximum(_STEPS_A_UNIT * odds + _MIDDLE, 0), STEPS - 1)
    steps: Integers = decided.astype(np.int32) * STEPS + step.astype(np.int32)
    return steps


def confidence_at(step: float) -> float:
    """Where a step begins."""
    return float(1 / (1 + np.exp((_MIDDLE - step) / _STEPS_A_UNIT)))


def are_certain(scores: Floats) -> Mask:
    """The rows that hold only 0s and 1s."""
    sure: Mask = ((scores < 1e-30) | (scores == 1)).all(axis=1)
    return sure


def spread_sample(column: NDArray[Any], rows: int = 200) -> NDArray[Any]:
    return column[:: len(column) // rows | 1]


def decimals(scores: Floats) -> int | None:
    """The places, 2 to 4, to which the scores were all rounded, if they were."""
    # Fewer rows may all be round by chance, and 0s and 1s show no places.
    if len(sample := spread_sample(scores).astype(np.float32)) < 20 or are_certain(sample).all():
        return None
    fewest = None
    for places in (4, 3, 2):  # Most scores are not rounded, which the first try shows.
        # The slack is for a sender's 1 - p, worked out in float32.
        slack = np.where(sample < 0.5 * 10.0**-places, 0, 2e-7)
        if not (np.abs(sample - sample.round(places)) <= slack).all():
            break
        fewest = places
    return fewest


def reach_of(steps: Integers, classes: int) -> Integers:
    """(k, 2): the lowest and highest step of the rows that are taken for each class."""
    seen = np.bincount(steps, minlength=classes * STEPS).reshape(classes, STEPS) > 0
    highest = np.where(seen.any(axis=1), STEPS - 1 - seen[:, ::-1].argmax(axis=1), -1)
    return np.stack([seen.argmax(axis=1), highest], axis=1)
