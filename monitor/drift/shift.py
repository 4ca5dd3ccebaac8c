"""Has a class really moved from its baseline? Tested on nested parts of the newest rows."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.drift.margin import leniency
from monitor.drift.odds import expit, logit, tolerated
from monitor.drift.recent import Recent
from monitor.drift.response import OneAgainstRest
from monitor.drift.unusual import OVER_PART, OVER_Z, WARY_PART
from monitor.drift.usual import FEWEST_ROWS, SHORTEST_ROWS
from monitor.quantify.correction import ClassProfiles
from monitor.quantify.deviance import binomial_deviance

# An alert clears this far below the z at which it fired, or within this power of the tolerance.
CLEARING_Z = 2.0
CLEARING_TOLERANCE = 0.7
# Standard errors of a part by which its share must pass the tolerance. Without them, noise
# would sooner or later carry a trivial departure across it.
PAST_TOLERANCE_Z = 2.0
UNEVEN_WEIGHTS = 2.0  # the ratio up to which weights are mere thinning, and Kish's size will do
STRAY_WEIGHTS = 2  # so many of the heaviest rows may be strays, and say nothing of the others
NO_ROWS = 1e-9  # for a part that is to count for nothing
ALIKE_Z = 2.0  # within which earlier rows are like the reference, and can stand beside it
ALIKE_WEIGHTS = 0.2  # the most by which the logs of the parts' mean weights then differ
FIGURE_ROWS = 100  # shorter parts can raise an alert, but are too noisy to put a figure on it
# A moving sum crosses a high level z anew about z**2 times while its rows are replaced once, for
# each time that a single test would. This is z**2 at the default budget.
CROSSINGS = 25
LARGEST_CHANCE = 1e-4  # of one test, however generous the budget: the coin fits only the far tail
# A reference that happens to hold few mistakes looks surer than it is, so `Spread` adds some
# badly scored rows to it. That suits an interval. This far out it takes twice as many.
UNSEEN_MISTAKES_Z = math.sqrt(2)


class Parts(NamedTuple):
    """Nested runs of rows that all end now, the shortest first."""

    means: Floats  # (parts, k) mean posteriors under the test's anchor
    rows: Floats  # effective, as a column or by class
    alike: bool = False  # whether all rows count alike, so that one part can be taken from another


class Shift(NamedTuple):
    """By class."""

    ways: Integers  # 1 for a rise, -1 for a fall, and 0 where the alert is off
    part: Integers  # that shows it best
    back: Integers  # a shorter part that is plainly back at the baseline, or -1


def shortest_part(min_rows: int) -> int:
    return max(min_rows // 3, SHORTEST_ROWS)


def nested_starts(rows: int, shortest: int) -> list[int]:
    """Where each part begins: all of the rows, then ever fewer of the newest."""
    parts = 1 + max(int(2 * math.log2(rows / shortest)), 0)
    return sorted({rows - round(rows / 2 ** (part / 2)) for part in range(parts)})


def threshold(chance: float, classes: int, renewed: Floats) -> float:
    """The z at which a false alert begins with `chance`, over all parts and classes, both ways.

    `renewed` is the share of each part that is new since the last tick. A part that has hardly
    changed is hardly a new test.
    """
    crossings = CROSSINGS * renewed
    parts = float((crossings / (1 + crossings)).sum())
    tests = 2 * max(parts, 1) * (1 if classes == 2 else classes)
    return -NormalDist().inv_cdf(min(chance / tests, LARGEST_CHANCE))


class ShiftTest:
    """Compares rows' votes for each class with those of the reference at the baseline mix.

    A vote is treated as a coin with the same mean, variance and skew, so that a two-sample
    likelihood ratio applies: it holds the reference's error, and rare classes' long tails.
    """

    def __init__(
        self, profiles: ClassProfiles, baseline: Floats, counted_from: float, anchor: Floats
    ) -> None:
        """`counted_from` is the number of labels behind the baseline: infinite for a given one."""
        votes = OneAgainstRest(profiles, anchor, baseline)
        self.baseline, self._factors = baseline, anchor / profiles.prior
        self._floor, self._gain, self._unmixing = votes.floor, votes.gain, votes.unmixing
        self._confusion, self._spread = votes.confusion, votes.spread(baseline)
        self._counting = baseline * (1 - baseline) / counted_from
        centred = votes.votes - baseline
        # One more row is imagined at each end, in case the reference missed the most extreme votes.
        ends = (np.array([[0], [1]]) - self._floor) / self._gain - baseline
        seen = np.stack([centred.min(axis=0), centred.max(axis=0)])
        unseen = [(ends**power - seen**power).sum(axis=0) / profiles.rows.sum() for power in (2, 3)]
        self._variance = self._spread.per_row(baseline) + np.maximum(unseen[0], 0)
        third = (profiles.membership @ baseline) @ (centred * centred * centred) + unseen[1]
        skew = third / self._variance**1.5
        self._heads = np.clip((1 - skew / np.sqrt(skew**2 + 4)) / 2, 1e-9, 1 - 1e-9)
        self._step = np.sqrt(self._variance / (self._heads * (1 - self._heads)))
        self._worth: dict[float, Floats] = {}

    def judge(
        self,
        parts: Parts,
        z: Floats | float,
        firing: Mask,
        ways: Integers,
        tolerance: float,
        margin: Floats | float = 0,
    ) -> Shift:
        """Fire or clear each class. `ways` are those of the classes that are firing, if known."""
        shares = (parts.means - self._floor) / self._gain
        evidence = self.evidence(shares, parts.rows, float(np.max(z)))
        if parts.alike and evidence.max() > np.max(z) / 2:
            evidence = np.maximum(
                evidence, self._with_earlier_rows(shares, parts.rows, float(np.max(z)))
            )
        if not (evidence > z - CLEARING_Z * np.maximum(firing, margin)).any():
            return Shift(*np.zeros((3, len(firing)), int))
        signs, classes = np.sign(shares - self.baseline).astype(int), np.arange(len(firing))
        kept = firing & (signs * ways >= 0)
        lenient = leniency(kept, margin)
        odds = tolerance ** (CLEARING_TOLERANCE**lenient)
        beyond = self.beyond(shares, odds, np.where(kept, np.inf, parts.rows))
        # A class's own score also moves with a class that is like it, where its share does not.
        unmixed = self.unmixed(parts.means)
        beyond &= self.beyond(unmixed, odds, np.inf) & (signs * (unmixed - self.baseline) > 0)
        shown = beyond & (evidence > z - CLEARING_Z * lenient)

        # Where the parts disagree, the newest rows say which way it has gone.
        ways = signs[shown.argmax(axis=0), classes] * shown.any(axis=0)
        part = (evidence * (shown & (signs == ways))).argmax(axis=0)
        part = np.maximum(part, np.minimum((parts.rows < FIGURE_ROWS).sum(axis=0), len(shares) - 1))
        short = self.shortfall(shares, parts.rows, shares[part, classes])
        moved = ways * (shares - self.baseline)
        short *= (np.arange(len(shares))[:, None] < part) & (
            moved < OVER_PART * moved[part, classes]
        )
        short *= ~shown | (signs != ways)
        over = (short > OVER_Z * (1 - WARY_PART * margin)).any(axis=0)
        return Shift(ways, part, np.where(over, short.argmax(axis=0), -1))

    def unmixed(self, means: Floats) -> Floats:
        """The mean votes that hold whatever the other classes do."""
        return means @ self._unmixing.T

    def mixed(self, votes: Floats) -> Floats:
        """The mean posteriors that have those votes."""
        means: Floats = votes @ self._confusion.T
        return means

    def beyond(self, shares: Floats, odds_ratio: Floats | float, rows: Floats | float) -> Mask:
        """Whether shares seen in so many rows are surely past this ratio of the baseline's odds."""
        low, high = tolerated(self.baseline, odds_ratio)
        margin = PAST_TOLERANCE_Z * np.sqrt(self._variance / rows)
        # A share cannot pass 0 or 1, so there the margin would never be met.
        above: Mask = shares > np.minimum(high + margin, (high + 1) / 2)
        below: Mask = shares < np.maximum(low - margin, low / 2)
        return above | below

    def evidence(self, shares: Floats, rows: Floats | float, z: float) -> Floats:
        """The root of the likelihood ratio against the baseline, for shares seen in `rows`."""
        return _two_sample(self._as_coin(shares), rows, self._heads, self._reference_rows(z))

    def shortfall(self, shares: Floats, rows: Floats, shifted: Floats) -> Floats:
        """As a z, how surely shares seen in `rows` are back from `shifted` towards the baseline."""
        there = np.clip(self._as_coin(shifted), 1e-3 * self._heads, 1 - 1e-3 * (1 - self._heads))
        statistic = rows * binomial_deviance(self._as_coin(shares), there)
        towards = (shifted - shares) * (shifted - self.baseline) > 0
        root: Floats = np.sqrt(np.maximum(statistic, 0)) * towards
        return root

    def parts_of_rows(
        self, scores: Floats, weights: Floats | None, novelty: Floats | None, starts: Sequence[int]
    ) -> Parts:
        """From calibrated scores, and the rows at which the parts begin, the longest first."""
        pieces = list(map(slice, starts, [*starts[1:], len(scores)]))
        scale = 1 / (scores @ self._factors.astype(scores.dtype))

        def sums(by_row: Floats, columns: Floats) -> Floats:
            each: Floats = np.array([by_row[at] @ columns[at] for at in pieces[::-1]], float)
            return each.cumsum(axis=0)

        if weights is None and novelty is None:
            rows = len(scores) - np.array(starts[::-1], float)[:, None]
            return Parts(sums(scale, scores) * self._factors / rows, rows, alike=True)
        own = np.ones(len(scores)) if weights is None else weights.astype(float)
        counted = own if novelty is None else own * novelty
        weight, squares = sums(counted, np.c_[np.ones(len(own)), own]).T[:, :, None]
        means, rows = sums(counted * scale, scores) * self._factors / weight, weight**2 / squares
        alike = bool(np.ptp(np.log(rows / weight)) < ALIKE_WEIGHTS)
        if own.max() > UNEVEN_WEIGHTS * own.min():
            # Weights may go with the scores, as when flagged rows are all logged and others are
            # not. Then the rows are worth more than their number, or a heavy outlier far less.
            posteriors = scores * scale[:, None] * self._factors
            plain = sums(counted, posteriors**2) / weight - means**2
            heavy = sums(counted * own, posteriors**2) - 2 * means * sums(counted * own, posteriors)
            worth = np.maximum(plain, 1e-12) / np.maximum(heavy / squares + means**2, 1e-12)
            alike &= bool(worth.min() > 1 / 2)
            # A gain is believed only as far as the longest part shows it too.
            rows = rows * np.minimum(worth, np.maximum(worth[-1] * (rows[-1] > FIGURE_ROWS), 1))
            # A run of light rows is no fair sample, however even their weights.
            squares = np.maximum(squares, _unit(own) * weight)
        return Parts(means, np.where(weight**2 / squares < FEWEST_ROWS, NO_ROWS, rows), alike)

    def parts_of_history(self, recent: Recent) -> Parts:
        """The recent stretches without their rhythm, and last of all the usual level.

        The anchor must be the score prior, as history's is.
        """
        seen, usual = recent.stretches, recent.usual
        means = expit(logit(seen.observed) - logit(seen.expected) + logit(usual.mean))
        # What the stream does by itself is no shift, unless it lasts.
        coins = seen.coins / (recent.spread**2 + usual.rhythm_doubt(seen) / seen.noise())
        level_coins = 1 / (usual.level_doubt * usual.mean * (1 - usual.mean))
        coins = np.vstack([np.where(seen.rows < FEWEST_ROWS, NO_ROWS, coins), level_coins])
        coins[-1] /= usual.allowances[-1] ** 2
        at_baseline = self._floor + self._gain * self.baseline
        dispersion = self._variance * self._gain**2 / (at_baseline * (1 - at_baseline))
        return Parts(np.vstack([means, usual.mean]), coins * np.minimum(dispersion, 1))

    def _reference_rows(self, z: float) -> Floats:
        """As many live rows as would be as noisy as the reference is."""
        if (z := round(z, 1)) not in self._worth:
            counted = self._spread.from_reference(self.baseline, 0) + self._counting
            unseen = self._spread.from_reference(self.baseline, UNSEEN_MISTAKES_Z * z)
            self._worth[z] = self._variance / (np.maximum(counted, unseen) + 1e-12 * self._variance)
        return self._worth[z]

    def _with_earlier_rows(self, shares: Floats, rows: Floats, z: float) -> Floats:
        """The evidence once the rows before each part join the reference, if they are like it."""
        reference_rows, earlier_rows = self._reference_rows(z), np.maximum(rows[-1] - rows, NO_ROWS)
        earlier = self._as_coin((rows[-1] * shares[-1] - rows * shares) / earlier_rows)
        alike = _two_sample(earlier, earlier_rows, self._heads, reference_rows) < ALIKE_Z
        joined_rows = reference_rows + alike * earlier_rows
        joined = self._heads + alike * earlier_rows / joined_rows * (earlier - self._heads)
        heads = self._as_coin(shares)
        away = (heads - self._heads) * (heads - joined) > 0
        return np.where(away, _two_sample(heads, rows, joined, joined_rows), 0)

    def _as_coin(self, shares: Floats) -> Floats:
        heads: Floats = self._heads + (shares - self.baseline) / self._step
        return np.minimum(np.maximum(heads, 0), 1)


def _unit(weights: Floats) -> float:
    """The weight that it takes to make one effective row."""
    place = max(len(weights) - 1 - STRAY_WEIGHTS, 0)
    capped = np.minimum(weights, np.partition(weights, place)[place])
    return float(capped @ capped / capped.sum())


def _two_sample(heads: Floats, rows: Floats | float, other: Floats, other_rows: Floats) -> Floats:
    pooled = (rows * heads + other_rows * other) / (rows + other_rows)
    statistic = rows * binomial_deviance(heads, pooled) + other_rows * binomial_deviance(
        other, pooled
    )
    root: Floats = np.sqrt(np.maximum(statistic, 0))
    return root
