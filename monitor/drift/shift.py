"""Has a class really moved from its baseline? Tested on nested recent parts of the window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.drift.deviance import binomial_deviance
from monitor.quantify.correction import ClassProfiles, Correction

# An alert clears this far below the z at which it fired, or within this power of the tolerance.
CLEARING_Z = 2.0
CLEARING_TOLERANCE = 0.7
# Standard errors of the window by which a share must pass the tolerance. Without them, noise
# would sooner or later carry a trivial departure across it.
PAST_TOLERANCE_Z = 2.0
FIGURE_ROWS = 100


@dataclass(frozen=True)
class Shift:
    firing: Mask
    # How far each class's share, in the part that speaks most strongly, is from the longest's.
    lead: Floats


def shortest_part(min_rows: int) -> int:
    return max(min_rows // 3, 20)


def nested_starts(rows: int, shortest: int) -> list[int]:
    """Where each part begins: all of the rows, then ever fewer of the newest."""
    parts = 1 + max(int(2 * math.log2(rows / shortest)), 0)
    return sorted({rows - round(rows / 2 ** (part / 2)) for part in range(parts)})


def threshold(chance: float, classes: int, renewed: Floats) -> float:
    """The z at which a false alert begins with `chance`, over all parts and classes, both ways.

    `renewed` is the share of each part that is new since the last tick. A part that has hardly
    changed is hardly a new test: its moving sum crosses a high level z anew only about
    `z**2 * renewed` times as often as it lies beyond it.
    """
    crossings = 25 * renewed
    parts = float((crossings / (1 + crossings)).sum())
    tests = 2 * max(parts, 1) * (1 if classes == 2 else classes)
    return -NormalDist().inv_cdf(min(chance / tests, 1e-4))


class ShiftTest:
    """Compares rows' votes for each class with those of the reference at the baseline mix.

    A vote is treated as a coin with the same mean, variance and skew, so that a two-sample
    likelihood ratio applies: it holds the reference's error, and rare classes' long tails.
    """

    def __init__(self, profiles: ClassProfiles, baseline: Floats, counted_from: float) -> None:
        """`counted_from` is the number of labels behind the baseline: infinite for a given one."""
        correction = Correction(profiles, baseline)
        self.baseline, self._prior, self._inverse = baseline, profiles.prior, correction.inverse
        self._spread = correction.spread(baseline)
        self._counting = baseline * (1 - baseline) / counted_from
        centred = correction.votes - baseline
        # One more row is imagined at each end, in case the reference missed the most extreme votes.
        ends = np.stack([self._inverse.min(axis=1), self._inverse.max(axis=1)]) - baseline
        seen = np.stack([centred.min(axis=0), centred.max(axis=0)])
        unseen = [(ends**power - seen**power).sum(axis=0) / profiles.rows.sum() for power in (2, 3)]
        self._variance = self._spread.per_row(baseline) + np.maximum(unseen[0], 0)
        third = (profiles.membership @ baseline) @ (centred * centred * centred) + unseen[1]
        skew = third / self._variance**1.5
        self._heads = np.clip((1 - skew / np.sqrt(skew**2 + 4)) / 2, 1e-9, 1 - 1e-9)
        self._step = np.sqrt(self._variance / (self._heads * (1 - self._heads)))

    def judge(
        self,
        scores: Floats,
        weights: Floats | None,
        starts: Sequence[int],
        new_rows: float,
        firing: Mask,
        tolerance: float,
        chance: float,
    ) -> Shift:
        """Fire or clear each class's alert, at `chance` of a false one on this tick."""
        shares, rows = self._parts(scores, weights, starts)
        z = threshold(chance, len(firing), new_rows / (len(scores) - np.array(starts)))
        evidence = self.evidence(shares, rows, z)
        margin = np.where(firing, 0, PAST_TOLERANCE_Z * np.sqrt(self._variance / rows))
        low, high = self.tolerated(np.where(firing, tolerance**CLEARING_TOLERANCE, tolerance))
        # A share cannot pass 0 or 1, so there the margin would never be met.
        beyond = (shares > np.minimum(high + margin, (high + 1) / 2)) | (
            shares < np.maximum(low - margin, low / 2)
        )
        evidence = np.where(beyond, evidence, 0)
        # The very shortest parts can raise an alert, but are too noisy to put a figure on it.
        part = np.maximum(evidence.argmax(axis=0), min((rows < FIGURE_ROWS).sum(), len(rows) - 1))
        lead = shares[part, np.arange(len(firing))] - shares[-1]
        return Shift(evidence.max(axis=0) > z - CLEARING_Z * firing, lead)

    def tolerated(self, odds_ratio: Floats | float) -> tuple[Floats, Floats]:
        odds = self.baseline / (1 - self.baseline)
        return odds / (odds + odds_ratio), odds / (odds + 1 / odds_ratio)

    def evidence(self, shares: Floats, rows: Floats | float, z: float) -> Floats:
        """The root of the likelihood ratio against the baseline, for shares seen in `rows`."""
        reference = self._counting + self._spread.from_reference(self.baseline, 0)
        reference = np.maximum(reference, self._spread.from_reference(self.baseline, 1.4 * z))
        reference_rows = self._variance / np.maximum(reference, 1e-12 * self._variance)
        heads = np.clip(self._heads + (shares - self.baseline) / self._step, 0, 1)
        pooled = (rows * heads + reference_rows * self._heads) / (rows + reference_rows)
        statistic = rows * binomial_deviance(heads, pooled)
        statistic += reference_rows * binomial_deviance(self._heads, pooled)
        root: Floats = np.sqrt(np.maximum(statistic, 0))
        return root

    def _parts(
        self, scores: Floats, weights: Floats | None, starts: Sequence[int]
    ) -> tuple[Floats, Floats]:
        """The (parts, k) shares and (parts, 1) effective rows, shortest part first."""
        ends, factors = [*starts[1:], len(scores)], self.baseline / self._prior
        scale = (1 if weights is None else weights) / (scores @ factors.astype(scores.dtype))
        sums = np.array([scale[piece] @ scores[piece] for piece in map(slice, starts, ends)], float)
        if weights is None:
            totals = squares = np.subtract(ends, starts)
        else:
            totals, squares = (
                np.add.reduceat(w, starts, dtype=float) for w in (weights, weights**2)
            )
        rows = totals[::-1].cumsum()[:, None]
        means = sums[::-1].cumsum(axis=0) * factors / rows
        return means @ self._inverse.T, rows**2 / squares[::-1].cumsum()[:, None]
