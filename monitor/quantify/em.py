"""EMQ (Saerens, Latinne and Decaestecker, 2002), accelerated by Newton steps.

It maximises the concave `mean(log(scores @ (mix / prior)))` over the simplex. With `gain` the
gradient, an EM step is `mix * gain`, and `max(gain) - 1` bounds the likelihood still to be won.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from monitor.arrays import Floats
from monitor.errors import ScoreError
from monitor.quantify.arguments import as_mix, as_rows, check_rows
from monitor.quantify.likelihood import Check, Likelihood

MAX_PASSES = 200
SMALLEST_SHARE = 1e-12
FAR_GAP = 0.1  # from which the curvature of an even sample mostly leads astray
NEAR_GAP = 0.03  # below which slow progress is the sample's fault, and a larger one is taken
# Steps on the sample alone are worth taking from this gap. They end after so many, or once they
# have cut it by so much.
SAMPLE_GAP, SAMPLE_STEPS, SAMPLE_CUT = 3e-3, 6, 30
STALE_CUT = 8  # after a step that cuts the gap by less, they take the curvature anew
# A Newton step from a curvature that has just served well is the error that is left. One this
# small in each of these ways is taken as the last, without a pass to check it.
LAST_STEP, LAST_RISE, LAST_GAP = 2e-5, 2e-8, 1e-3  # of a share, of the likelihood, of `_gap`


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
    return maximise(Likelihood(as_rows(scores, len(prior)), prior), first, check_rows)


def maximise(likelihood: Likelihood, start: Floats, check: Check | None = None) -> Fit:
    rounding = float(np.finfo(likelihood.scores.dtype).eps)
    tolerance = max(1e-6, 32 * rounding)
    mix = _inside(start)
    gain, rarity = likelihood.survey(mix, check, rarity=likelihood.needs_rarity(mix, 0))
    path, passes, best_gap = [start], 1, np.inf
    curvature, effort = None, 0

    while (gap := _gap(mix, gain)) > tolerance and passes < MAX_PASSES:
        best_gap = min(best_gap, gap)
        moved = None
        # A class that is far too small grows faster under EM than under Newton.
        if gap < 1:
            proven = curvature is not None
            if curvature is None:
                effort = max(effort, gap > FAR_GAP and len(mix) > 2)
                if not likelihood.needs_rarity(mix, effort):
                    rarity = None
                elif passes > 1 or rarity is None:
                    rarity = likelihood.survey(mix, rarity=True)[1]
                sample = likelihood.sample(effort, rarity)
                curvature = sample.curvature(mix, gain)
            moved = _newton_step(mix, gain, curvature)
            if proven and gap < LAST_GAP and _is_last(moved - mix, gain):
                return Fit(moved, passes, True, [*path, moved])
            if rarity is not None and gap > SAMPLE_GAP:
                moved, curvature = _further(sample, mix, gain, moved, curvature)
            for _ in range(4):
                moved_gain, passes = likelihood.gain(moved), passes + 1
                if _gap(moved, moved_gain) < best_gap / 3:
                    break
                # Slow progress: the curvature is out of date, or too rough.
                curvature, effort = None, effort + 1 if gap < NEAR_GAP else 1
                if moved_gain @ (moved - mix) >= 0 or (
                    likelihood.value(moved) > likelihood.value(mix)
                ):
                    break
                moved = 0.7 * mix + 0.3 * moved
            else:
                moved = None
        if moved is None:
            moved, curvature = _em_step(likelihood, mix, gain), None
            moved_gain, passes = likelihood.gain(moved), passes + 1
        mix, gain = moved, moved_gain
        path.append(mix)
        if effort > 3:  # slow even with a good curvature: long float32 sums can be this far off
            tolerance = max(tolerance, 2000 * rounding)
    return Fit(mix, passes, bool(gap <= tolerance), path)


def _further(
    sample: Likelihood, mix: Floats, gain: Floats, moved: Floats, curvature: Floats
) -> tuple[Floats, Floats]:
    """More steps from `moved`, by how the sample's gain has changed since `mix`.

    Near a share of 0 one Newton step falls short, and these cost far less than a pass each.
    """
    luck, gap = gain / sample.gain(mix), _gap(mix, gain)
    enough, best = gap / SAMPLE_CUT, moved
    for _ in range(SAMPLE_STEPS):
        guess = sample.gain(moved) * luck
        guess /= guess @ moved
        if (left := _gap(moved, guess)) >= gap:
            return best, curvature
        if left > gap / STALE_CUT:
            curvature = sample.curvature(moved, guess)
        best, moved, gap = moved, _newton_step(moved, guess, curvature), left
        if left < enough:
            break
    return moved, curvature


def _gap(mix: Floats, gain: Floats) -> float:
    """Zero only at the optimum: no class wants to grow, and those that want to shrink are gone."""
    return float(np.abs(np.minimum(mix, 1 - gain)).max())


def _is_last(step: Floats, gain: Floats) -> bool:
    return bool(np.abs(step).max() < LAST_STEP and step @ (gain - 1) < LAST_RISE)


def _em_step(likelihood: Likelihood, mix: Floats, gain: Floats) -> Floats:
    """A class that would double has half a row at least, and need not climb there from nothing."""
    weights = likelihood.weights
    row = (
        1 / len(likelihood.scores) if weights is None else weights.min() / weights.sum(dtype=float)
    )
    return _inside(np.maximum(mix * gain, (gain >= 2) * row / 2))


def _newton_step(mix: Floats, gain: Floats, curvature: Floats) -> Floats:
    # Off the simplex, `value - sum(mix)` peaks at the same place, so bounds are all that is needed.
    # The extra curvature stops a shrinking class from overshooting towards zero.
    damped = _plus_diagonal(curvature, np.maximum(1 - gain, 0) / mix)
    return _inside(mix + bounded_step(damped, gain - 1, -0.99 * mix))


def bounded_step(curvature: Floats, slope: Floats, lowest: Floats) -> Floats:
    """Maximise `slope @ step - step @ curvature @ step / 2` where `step >= lowest`.

    `slope` and `lowest` may have leading axes, for many problems with one curvature.
    """
    # The ridge keeps classes that the scores cannot tell apart from making this singular.
    curvature = _plus_diagonal(curvature, 1e-9 * np.abs(curvature.diagonal()) + 1e-12)
    step = np.linalg.solve(curvature, slope.T).T
    held = step < lowest
    # Where the search circles among such classes, any step within the bounds is about as good.
    for _ in range(20 if np.count_nonzero(held) else 0):
        system = np.where(held[..., None], np.eye(len(curvature)), curvature)
        step = np.linalg.solve(system, np.where(held, lowest, slope)[..., None])[..., 0]
        should_hold = np.where(held, step @ curvature > slope, step < lowest)
        if (should_hold == held).all():
            break
        held = should_hold
    bounded: Floats = np.maximum(step, lowest)
    return bounded


def _plus_diagonal(matrix: Floats, diagonal: Floats) -> Floats:
    added = matrix.astype(float)
    added.flat[:: len(matrix) + 1] += diagonal
    return added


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
