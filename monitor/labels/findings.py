"""What a ledger's labels say beside the mix: of the judge, of the versions, and of more labels."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, firsts_of
from monitor.ledger.stretches import Stretches
from monitor.quantify.estimator import Estimates
from monitor.quantify.interval import Z95
from monitor.quantify.judge import FEWEST_PAIRS, SAID, TRUTH
from monitor.quantify.sums import JudgeSums, two_sample_deviance
from monitor.quantify.teaching import FEW_LABELS

# Derived: the best split of a steady judge's thousand pairs passes it about once in 500 ledgers.
CHANGE_Z = 4.2
# Measured on real streams by the benchmark `labelling`: earlier windows' labels make a window's own
# worth so many times as much.
MEMORY = 2.0
# An interval is wide if it spans over a point, and this part of a share's binomial variance: about
# a quarter of a small share to each side.
NARROW, WIDE = 0.01, 0.5
_STEPS = np.linspace(0, 1, 200)


class Agreement(NamedTuple):
    share: float | None
    reason: str | None


def agreement(past: Stretches, reference: Floats | None) -> Agreement:
    """How often the judge names the true class: since that last changed, if it has."""
    buckets = past.buckets[past.buckets.judged.pairs[:, 0] > 0]
    pairs = buckets.judged
    kept = JudgeSums(0 * pairs.values.sum(axis=0) if reference is None else reference, past.classes)
    if (count := round(pairs.pairs.sum() + kept.pairs[0])) < FEWEST_PAIRS:
        return Agreement(
            None,
            f"the judge's labels are not used yet: {count} of their rows have a true label too, "
            f"and it takes {FEWEST_PAIRS} to check them",
        )
    values = np.vstack([kept.values, pairs.values], dtype=float)
    older = values.cumsum(axis=0)
    newer = older[-1] - older
    (before, earlier), (since, later) = (_agreed(each, past.classes) for each in (older, newer))
    enough = np.minimum(earlier, later) >= FEWEST_PAIRS
    sizes = two_sample_deviance(before, earlier + 1e-9, since, later + 1e-9) * enough
    if sizes.max() < CHANGE_Z**2:
        unchecked = "only the reference has checked the judge. Label a few of its live rows too"
        return Agreement(float(before[-1]), None if len(buckets) else unchecked)
    at = sizes.argmax()
    day = datetime.fromtimestamp(buckets.starts[at], UTC).date()
    return Agreement(
        float(since[at]),
        f"the judge has agreed with the true labels on {since[at]:.0%} of rows since {day}, "
        f"and on {before[at]:.0%} before",
    )


def _agreed(values: Floats, classes: int) -> tuple[Floats, Floats]:
    """The share, and how many pairs it rests on."""
    sums = JudgeSums(values, classes)
    share = sums.pair_means()[..., TRUTH, SAID].sum(axis=-1)
    return share.clip(0, 1), sums.effective_pairs[..., 0]


def accuracy_change(past: Stretches, first: int, other: int, end: int) -> Sequence[float] | None:
    """One version's accuracy less another's, with its interval, by the labels before bucket `end`.

    They are compared day by day, as by Mantel and Haenszel, since a rollout gives the later version
    more of the later days. A version with a new reference may have been mended, and starts anew.
    """
    if not len(buckets := past.buckets[:end]):
        return None
    days, labels = firsts_of(buckets.days), buckets.labels
    terms = np.c_[labels.hits.sum(axis=1), labels.weight, labels.weight_squares].astype(float)

    def by_day(version: int) -> Floats:
        newest = past.buckets.references[past.buckets.versions == version][-1:].tolist()
        names = {past.profiles[code].reference for code in newest}
        alike = [code for code in past.codes if past.profiles[code].reference in names]
        own = (buckets.versions == version) & np.isin(buckets.references, alike)
        return np.add.reduceat(terms * own[:, None], days)

    hits, weights, squares = np.array([by_day(first), by_day(other)]).transpose(2, 0, 1)
    if not (both := weights.all(axis=0)).any():
        return None
    accuracies, counts = hits[:, both] / weights[:, both], weights[:, both] ** 2 / squares[:, both]
    shares = 1 / (1 / counts).sum(axis=0)
    shares /= shares.sum()
    means, worth = accuracies @ shares, 1 / (shares**2 / counts).sum(axis=1)
    # One right and one wrong label are added to each, as in Agresti and Caffo's interval.
    pulled = (means * worth + 1) / (worth + 2)
    margin = Z95 * math.sqrt((pulled * (1 - pulled) / (worth + 2)).sum())
    change, middle = float(means[1] - means[0]), float(pulled[1] - pulled[0])
    return change, max(min(middle - margin, change), -1), min(max(middle + margin, change), 1)


def labels_to_halve(found: Estimates, rows: float, rows_a_day: float | None) -> int | None:
    """For one run of so many rows, if its interval is wide and labels could halve it.

    They are a day's for a stream. Without `rows_a_day` the run stands alone, and they are its own.
    """
    widths, binomial = found.upper - found.lower, found.prevalence * (1 - found.prevalence)
    wide = widths > np.maximum(WIDE * binomial, NARROW)
    k = (widths * wide).argmax()
    if not wide[k] or found.unreached:
        return None
    counts, variance = rows**_STEPS, (widths[k] / 2 / Z95) ** 2
    # No label takes away the noise of the rows themselves.
    taught = found.label_variance[k] * (1 / counts - 1 / rows) + binomial[k] / rows
    # The scores' own interval gives way only as labels come, as in `teach`.
    kept = (FEW_LABELS / (counts + FEW_LABELS)) ** 2
    enough = kept * variance + (1 - kept) * taught <= variance / 4
    if not enough[first := enough.argmax()]:
        return None
    labels = counts[first]
    wanted = labels if rows_a_day is None else labels / MEMORY * rows_a_day / rows
    return max(round(float(f"{wanted:.2g}")), 1)
