"""EMQ (Saerens, Latinne and Decaestecker, 2002), accelerated by Newton steps.

It maximises the concave `mean(log(scores @ (mix / prior)))` over the simplex. With `gain` the
gradient, an EM step is `mix * gain`, and `max(gain) - 1` bounds the likelihood still to be won.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from monitor.arrays import Floats, Selection, take_rows
from monitor.errors import ScoreError
from monitor.quantify.arguments import as_mix, as_scores
from monitor.quantify.bounded import bounded_step

MAX_PASSES = 200
SMALLEST_SHARE = 1e-12
BLOCK_ROWS = 16_000  # keeps temporaries in the cache, and float32 sums short
BLOCK_BYTES = 2**19  # of scores, which are then still in the cache for their second product
FEW_ROWS = 10  # of a class in an even sample, below which its curvature is a matter of luck
# A Newton step from a curvature that has just served well is the error that is left. One this
# small in each of these ways is taken as the last, without a pass to check it.
LAST_STEP, LAST_RISE, LAST_GAP = 2e-5, 2e-8, 1e-3  # of a share, of the likelihood, of `_gap`
# In place of random numbers: multiples of the golden ratio spread evenly between 0 and 1.
_LOTS = (np.arange(1, 4100) * (1 + 5**0.5) / 2 % 1).astype(np.float32)


@dataclass(frozen=True)
class Fit:
    prevalence: Floats
    iterations: int  # passes over the scores
    converged: bool
    path: list[Floats]  # the start, then each accepted step


def emq(scores: ArrayLike, prior: ArrayLike, start: ArrayLike | None = None) -> Fit:
    """Find the class mix that makes the scores most likely.

    scores: (n, k) posteriors that assume the (k,) class shares `prior`.
    start: an earlier prevalence. It changes the time taken, not the result.

    >>> emq([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9]], [0.5, 0.5]).prevalence.round(3)
    array([0.708, 0.292])
    """
    prior = as_mix(prior, "prior")
    if not prior.all():
        raise ScoreError("prior has a share of 0. EMQ divides by it: give every class a share")
    first = prior if start is None else as_mix(start, "start", len(prior))
    return maximise(Likelihood(as_scores(scores, len(prior)), prior), first)


@dataclass(frozen=True)
class Likelihood:
    """How likely (n, k) scores are under a mix. A row may stand for `weights` rows."""

    scores: Floats
    prior: Floats
    weights: Floats | None = None

    def _factors(self, mix: Floats) -> Floats:
        return (mix / self.prior).astype(self.scores.dtype)

    def _blocks(self) -> Iterator[slice]:
        # Scores that are stored by column need long runs, to be read at full speed.
        by_row = self.scores.strides[0] > self.scores.strides[1]
        rows = min(BLOCK_BYTES // self.scores[0].nbytes + 1, BLOCK_ROWS) if by_row else BLOCK_ROWS
        return (slice(first, first + rows) for first in range(0, len(self.scores), rows))

    def value(self, mix: Floats) -> float:
        logs = np.log(self.scores @ self._factors(mix), dtype=float)
        return float(np.average(logs, weights=self.weights))

    def gain(self, mix: Floats) -> Floats:
        """The gradient. Times `mix`, it is the mean posterior under that mix."""
        factors, total = self._factors(mix), np.zeros(len(mix))
        for rows in self._blocks():
            block, weights = self.scores[rows], 1 if self.weights is None else self.weights[rows]
            total += (weights / (block @ factors)) @ block
        total /= self.prior
        gain: Floats = total / (total @ mix)
        return gain

    def _sample(self, mix: Floats, effort: int) -> tuple[Selection, Floats | float]:
        """Rows to take the curvature from, and the chance that each had."""
        count, classes = self.scores.shape
        wanted = min(4000 + 60 * classes, 10_000) * 3 ** max(effort - 1, 0)
        # With few classes, another pass is cheaper than a better sample.
        even = effort == 0 and (classes == 2 or mix.min() * wanted > FEW_ROWS)
        if even or wanted > count / 2:
            # An odd stride, so that traffic that alternates between classes shows them all.
            return slice(None, None, count // wanted | 1), 1.0
        # About as many rows of each class, since the rare ones are where a plain sample fails.
        flat, factors = self._factors(np.ones(classes)), self._factors(mix)
        blocks = (self.scores[rows] for rows in self._blocks())
        rarity = np.concatenate([block @ flat / (block @ factors) for block in blocks])
        certain = np.minimum(rarity, count / 100).sum() / wanted  # the rarity of a sure pick
        picked = np.flatnonzero(rarity > np.resize(_LOTS * certain, count))
        return picked, np.minimum(rarity[picked] / certain, 1)

    def curvature(self, mix: Floats, gain: Floats, effort: int) -> Floats:
        """The negated Hessian, from a sample of the rows that grows with `effort`."""
        picked, chances = self._sample(mix, effort)
        rows = take_rows(self.scores, picked)
        rows = np.asfortranarray(rows) if len(mix) < 16 else rows
        weights = (np.ones(len(rows)) if self.weights is None else self.weights[picked]) / chances
        scale = np.sqrt(weights / weights.sum()) / (rows @ self._factors(mix))
        scaled = rows * scale.astype(rows.dtype)[:, None]
        sampled = scaled.T @ scaled / np.outer(self.prior, self.prior)
        # Over all rows, `curvature @ mix` is the gain. That undoes most of a sample's luck.
        match = np.sqrt(gain / np.maximum(sampled @ mix, 1e-3 * gain + 1e-300))
        curvature: Floats = sampled * np.outer(match, match)
        return curvature


def maximise(likelihood: Likelihood, start: Floats) -> Fit:
    rounding = float(np.finfo(likelihood.scores.dtype).eps)
    tolerance = max(1e-6, 32 * rounding)
    mix = _inside(start)
    gain = likelihood.gain(mix)
    path, passes, best_gap = [start], 1, np.inf
    curvature, effort = None, 0

    while (gap := _gap(mix, gain)) > tolerance and passes < MAX_PASSES:
        best_gap = min(best_gap, gap)
        moved = None
        # A class that is far too small grows faster under EM than under Newton.
        if gap < 1:
            proven = curvature is not None
            if curvature is None:
                curvature = likelihood.curvature(mix, gain, effort)
            moved = _newton_step(mix, gain, curvature)
            if proven and gap < LAST_GAP and _is_last(moved - mix, gain):
                return Fit(moved, passes, True, [*path, moved])
            for _ in range(4):
                moved_gain, passes = likelihood.gain(moved), passes + 1
                if _gap(moved, moved_gain) < best_gap / 3:
                    break
                # Slow progress: the curvature is out of date, or too rough.
                curvature, effort = None, effort + 1 if gap < 0.03 else 1
                if moved_gain @ (moved - mix) >= 0 or (
                    likelihood.value(moved) > likelihood.value(mix)
                ):
                    break
                moved = 0.7 * mix + 0.3 * moved
            else:
                moved = None
        if moved is None:
            moved, curvature = _inside(mix * gain), None
            moved_gain, passes = likelihood.gain(moved), passes + 1
        mix, gain = moved, moved_gain
        path.append(mix)
        if effort > 3:  # slow even with a good curvature: long float32 sums can be this far off
            tolerance = max(tolerance, 2000 * rounding)
    return Fit(mix, passes, bool(gap <= tolerance), path)


def _gap(mix: Floats, gain: Floats) -> float:
    """Zero only at the optimum: no class wants to grow, and those that want to shrink are gone."""
    return float(np.abs(np.minimum(mix, 1 - gain)).max())


def _is_last(step: Floats, gain: Floats) -> bool:
    return bool(np.abs(step).max() < LAST_STEP and step @ (gain - 1) < LAST_RISE)


def _newton_step(mix: Floats, gain: Floats, curvature: Floats) -> Floats:
    # Off the simplex, `value - sum(mix)` peaks at the same place, so bounds are all that is needed.
    # The extra curvature stops a shrinking class from overshooting towards zero.
    damped = curvature + np.diag(np.maximum(1 - gain, 0) / mix)
    return _inside(mix + bounded_step(damped, gain - 1, -0.99 * mix))


def _inside(mix: Floats) -> Floats:
    """Zero is absorbing under EM, so every class keeps a share."""
    mix = np.maximum(mix, SMALLEST_SHARE)
    inside: Floats = mix / mix.sum()
    return inside


def adjust(scores: Floats, prior: Floats, mix: Floats) -> Floats:
    """The posteriors that (n, k) scores made under `prior` become under `mix`."""
    factors = (np.maximum(mix, SMALLEST_SHARE) / prior).astype(scores.dtype)
    adjusted: Floats = scores * factors
    adjusted /= (scores @ factors)[:, None]
    return adjusted
