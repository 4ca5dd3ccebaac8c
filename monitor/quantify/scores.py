"""What makes a row of scores usable, and how it was rounded."""

import numpy as np

from monitor.arrays import Floats, Integers, Mask

BLOCK_CELLS = 100_000  # worked on at once, so that the temporaries stay in the cache
# With so few classes and so many rows, numpy is several times quicker by column than by row.
FEW_CLASSES, MANY_ROWS = 32, 500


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
        cause = "Multi-label scores are no class mix: use softmax, or one model per label"
    return "bad_sum", f"scores sum to {total:.4g}, expected 1. {cause}"


def highest(scores: Floats) -> tuple[Integers, Floats]:
    """Each row's first class with the highest score, as uint16, and that score."""
    rows, classes = scores.shape
    if classes > FEW_CLASSES or rows < MANY_ROWS:
        found = scores.argmax(axis=1)
        return found.astype(np.uint16), scores[np.arange(rows), found]
    found, top = np.empty(rows, np.uint16), np.empty(rows, scores.dtype)
    from_last, step = np.arange(classes, 0, -1, dtype=np.uint8)[:, None], BLOCK_CELLS // classes
    for block in (slice(first, first + step) for first in range(0, rows, step)):
        columns = np.ascontiguousarray(scores[block].T)
        top[block] = columns.max(axis=0)
        found[block] = classes - ((columns == top[block]) * from_last).max(axis=0)
    return found, top


def spread_sample(scores: Floats, rows: int = 200) -> Floats:
    return scores[:: len(scores) // rows | 1]


def decimals(scores: Floats) -> int | None:
    """The places, 2 to 4, to which the scores were all rounded, if they were."""
    sample = spread_sample(scores).astype(np.float32)
    fewest = None
    for places in (4, 3, 2):  # Most scores are not rounded, which the first try shows.
        # The slack is for a sender's 1 - p, worked out in float32.
        slack = np.where(sample < 0.5 * 10.0**-places, 0, 2e-7)
        if not (np.abs(sample - sample.round(places)) <= slack).all():
            break
        fewest = places
    return fewest
