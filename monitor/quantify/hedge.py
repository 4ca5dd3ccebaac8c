"""An estimate between EMQ and the mean score, with an interval for what neither can know.

EMQ is right when only the class mix changes. The mean calibrated score is right when the inputs
move and the model stays calibrated. EMQ multiplies any drift that is no label shift, the more so
the weaker the model. The constants were chosen on real streams: see docs/method.md.
"""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.quantify.em import adjust
from monitor.quantify.weights import weighted_sample

# How much drift it takes to halve the step from the mean score to EMQ. A higher value suits
# ordinary drift better, and a wave of one class worse.
CAUTION = 70.0
# Half-widths that drift adds to the interval. The first is in units of the drift that the strain
# shows. The second is for drift that no score shows, in units of the variance that scores leave.
SEEN_DRIFT, UNSEEN_DRIFT = 1.3, 1.1
# The excess strain from which the stream is taken to drift for certain.
CERTAIN_EXCESS = 1.0
ROUNDING = 1e-7  # of a share in float32
SAMPLE_CELLS = 20_000  # scores that a rough mean is taken from


class Shares(NamedTuple):
    """A class mix with its 95% interval."""

    prevalence: Floats
    lower: Floats
    upper: Floats

    def holding(self, lower: Floats, upper: Floats) -> "Shares":
        """With the interval widened to take in another."""
        return Shares(self.prevalence, np.minimum(self.lower, lower), np.maximum(self.upper, upper))


class Drift(NamedTuple):
    """What the scores show of drift that is no label shift. Arrays are by class."""

    excess: float  # of the strain
    noise: Floats  # the variance of the estimate under label shift, about the realised shares
    prior: Floats  # the mix that the mean score assumes
    unsure: Floats  # the window's `uncertainty`, under that mix
    strength: Floats  # the share of a label's variance that scores explain in the reference


def around(mix: Floats, down: Floats, up: Floats) -> Shares:
    """An end that only rounding keeps from 0 or 1 is put there."""
    lower, upper = mix - down, mix + up
    return Shares(
        mix, np.where(lower > ROUNDING, lower, 0), np.where(upper < 1 - ROUNDING, upper, 1)
    )


def doubt(excess: float) -> float:
    """From 0 where the evidence says label shift, to 1 where it rules that out."""
    return min(excess / CERTAIN_EXCESS, 1)


def uncertainty(scores: Floats, weights: Floats | None, prior: Floats, mix: Floats) -> Floats:
    """Each class's mean `p * (1 - p)` under `mix`: the variance of a label, given its scores."""
    rows = max(SAMPLE_CELLS // len(mix), 1000)
    picked, weights = weighted_sample(len(scores), weights, rows)
    sample = adjust(scores[picked], prior, mix)
    mean: Floats = np.average(sample * (1 - sample), axis=0, weights=weights).astype(float)
    return np.maximum(mean, 1e-9)


def hedge(shifted: Shares, mean_score: Floats, known: Drift) -> Shares:
    """Move the estimate under label shift towards the mean score, as far as the strain asks."""
    excess, noise, prior, unsure, strength = known
    # Drift along a change of mix cannot be seen. Take it to be as large as that across it.
    drift = excess * noise
    step = shifted.prevalence - mean_score
    # A true change can be large only where there is room for it: a rare class can rise far, but
    # not fall far. A step of many units of log-odds is more often drift than a small one is.
    room = np.where(step > 0, 1 - prior, prior)
    believed = 1 / (1 + CAUTION * drift * np.hypot(1, step / unsure) / room**3)
    # The better the model separates a class, the less drift can pass for a change in its share.
    mix = mean_score + step * np.maximum(believed, strength)
    mix /= mix.sum()

    # The variance of a label that the scores leave unexplained, at the estimated share.
    left = np.minimum(unsure / np.maximum(mean_score * (1 - mean_score), 1e-9), 1) * mix * (1 - mix)
    unseen = (UNSEEN_DRIFT * doubt(excess)) ** 2 * left
    both_ways = SEEN_DRIFT**2 * drift + unseen * left
    # Unseen drift mostly makes a rare class less rare.
    down = (shifted.prevalence - shifted.lower) ** 2 + unseen * np.maximum(2 * mix - 1, 0) ** 2
    up = (shifted.upper - shifted.prevalence) ** 2 + unseen * np.maximum(1 - 2 * mix, 0) ** 2
    hedged = around(mix, np.sqrt(down + both_ways), np.sqrt(up + both_ways))
    # Either may yet be right: EMQ always, and the mean score as far as label shift is in doubt.
    scores_end = mix + doubt(excess) * (mean_score - mix)
    return hedged.holding(*np.sort([shifted.prevalence, scores_end], axis=0))
