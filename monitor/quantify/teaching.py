"""Late labels teach the live estimate.

The labels of a window, now or past, measure how far its estimate was off, with known noise. Those
errors are taken to be a Gaussian process over the windows, for each class. Three versions of it
are weighed by how well they explain the labels: one for label shift, and two for mild and strong
drift. Labels are summed afresh each time, so their order, repeats and corrections cannot matter.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.correction import Z95
from monitor.quantify.hedge import Shares, around
from monitor.quantify.quantifier import Estimate, Hedged

MOST_STRETCHES = 24  # of the past; the older, the more windows each holds
# The standard deviation of mild and of strong drift, in those of one label about its score.
DRIFT_SIZES = (0.12, 0.5)
# The share of that variance that is new in each window, and the windows over which the rest fades.
FLEETING, FADING = 0.05, 4.0
# Drift may also scale the mean score's move, or the step from there, by this standard deviation.
SCALING = 0.5
# The chance of label shift before any label: where the scores show no strain, and where they do.
TRUSTED, DOUBTED = 0.95, 0.15
# The step from the mean score is a bet on a wave. On a drifting stream, labels can show a wave
# better, so up to this part of the step is taken back as they come.
TAKEN_BACK = 0.7
FEW_LABELS = 20.0  # as many as this count as much as what the scores alone suggest


class Past(msgspec.Struct, frozen=True, array_like=True):
    """What the scores said of earlier stretches, oldest first, for the labels that come late."""

    ends: Floats  # the time of each one's newest row
    windows: Floats  # its length
    mean_scores: Floats  # (stretches, k)
    estimates: Floats

    @classmethod
    def empty(cls, classes: int) -> "Past":
        nothing = np.empty((0, classes), np.float32)
        return cls(np.empty(0), np.empty(0), nothing, nothing)

    def reordered(self, order: Integers) -> "Past":
        return Past(self.ends, self.windows, self.mean_scores[:, order], self.estimates[:, order])

    def plus(self, end: float, hedged: Hedged) -> "Past":
        """With one more window. To stay small, it merges the two shortest for their age."""
        ends = np.append(np.minimum(self.ends, end), end)
        windows = np.append(self.windows, 1)
        means, estimates = (
            np.vstack([earlier, newest], dtype=np.float32)
            for earlier, newest in [
                (self.mean_scores, hedged.mean_score),
                (self.estimates, hedged.estimate.prevalence),
            ]
        )
        if len(ends) <= MOST_STRETCHES:
            return Past(ends, windows, means, estimates)
        at = int(((windows[:-1] + windows[1:]) / windows[::-1].cumsum()[:0:-1]).argmin())
        pair = slice(at, at + 2)
        for shares in (means, estimates):
            shares[at + 1] = np.average(shares[pair], axis=0, weights=windows[pair])
        windows[at + 1] += windows[at]
        return Past(*(np.delete(part, at, axis=0) for part in (ends, windows, means, estimates)))


class LabelledRows(NamedTuple):
    """In order of time."""

    times: Floats
    surprises: Floats  # (m, k): 1 for the true class and 0 for others, less the posterior
    weights: Floats  # the rows that each stands for


class WindowFacts(NamedTuple):
    """The rows that the estimate is for."""

    rows: Floats  # their effective number, for each class
    labels: int  # how many of the newest labels are theirs
    unlabelled: float  # the share of them without a label
    awaited: float  # the share of them that came after the newest label
    overlap: float  # the share of them that the newest stretch of the past holds too
    unsure: Floats  # the variance of a label, as their scores have it


def teach(
    hedged: Hedged, prior: Floats, window: WindowFacts, past: Past, labels: LabelledRows
) -> Estimate:
    """The estimate from scores and labels together. `prior` is what the mean score assumes."""
    estimate = hedged.estimate
    # The window comes last, after a past of one stretch or more.
    now, surprises, weights = len(past.ends), labels.surprises, labels.weights
    stretch = np.minimum(past.ends.searchsorted(labels.times), now - 1)
    stretch[len(stretch) - window.labels :] = now
    seen, firsts, counts = np.unique(stretch, return_index=True, return_counts=True)
    totals = np.add.reduceat(weights, firsts)
    shares = weights / totals.repeat(counts)
    surprise = np.add.reduceat(surprises * shares[:, None], firsts)
    noise = np.add.reduceat(shares**2, firsts)
    count = float((1 / noise).sum())

    # The variance of one label about its stretch's mean, leaning on the scores while they are few.
    about_mean = np.square(surprises - surprise.repeat(counts, axis=0))
    squares = (shares**2 / np.square(noise).repeat(counts)) @ about_mean
    # Where doubtful rows are labelled more often, the labels' noise is less than that variance.
    variance, noise_variance = (
        (each + FEW_LABELS * window.unsure) / (count - len(seen) + FEW_LABELS)
        for each in ((shares / noise.repeat(counts)) @ about_mean, squares)
    )
    if seen[-1] == now:  # Once every row has a label, the window's shares are known.
        noise[-1] *= max(window.unlabelled, 1e-3)

    # From here on: one row for each stretch with labels, then one for the window's estimate.
    taken = np.append(seen, now)
    mean_scores = np.vstack([past.mean_scores, hedged.mean_score])[taken]
    steps = np.vstack([past.estimates, estimate.prevalence])[taken] - mean_scores
    weakness = 1 - hedged.drift.strength if hedged.drift else 0
    guesses = steps * (1 - TAKEN_BACK * hedged.doubt * weakness * count / (count + FEW_LABELS))
    lengths = np.append(past.windows, 1)
    ages = lengths[::-1].cumsum()[::-1] - lengths / 2
    ages[-1] += window.overlap

    processes = _covariances(
        estimate, window, ages[taken], lengths[taken], variance, mean_scores - prior, steps
    )
    noises = np.eye(len(seen)) * np.outer(noise_variance, noise)[:, None]
    if seen[-1] == now:  # Labels on the window's first part alone miss how the rest has drifted.
        noises[:, -1, -1] += (window.awaited * DRIFT_SIZES[0]) ** 2 * variance
    trust = TRUSTED + (DOUBTED - TRUSTED) * hedged.doubt
    error, error_variance, shifted = _posterior(
        processes, noises, (surprise - guesses[:-1]).T, trust
    )

    mix = np.maximum(hedged.mean_score + guesses[-1] + error, 0) + 1e-12
    mix /= mix.sum()
    taught = _interval(estimate.shares, mix, error_variance, window.rows, count, shifted)
    return estimate.moved(taught, estimate.basis if shifted.min() > 0.5 else "labels")


def _covariances(
    estimate: Estimate,
    window: WindowFacts,
    ages: Floats,
    lengths: Floats,
    variance: Floats,
    *moves: Floats,
) -> Floats:
    """(versions, k, stretches, stretches): of the estimates' errors. Label shift comes first."""
    apart = np.abs(ages - ages[:, None])
    own = (apart == 0) / lengths
    of_reference = estimate.spread.from_reference(estimate.prevalence, Z95)
    in_all = estimate.spread.about_realised(estimate.prevalence, window.rows)
    # No error is larger than the interval allows, however weak the model.
    cap = np.minimum(np.square((estimate.upper - estimate.lower) / 2 / Z95) / in_all, 1)
    shift = np.multiply.outer(cap * (in_all - of_reference), own)
    shift += (cap * of_reference)[:, None, None]
    scaled = sum(SCALING**2 * move.T[:, None] * move.T[:, :, None] for move in moves)
    lasting = (1 - FLEETING) / np.sqrt(1 + apart / FADING)
    drift = np.multiply.outer(variance, FLEETING * own + lasting)
    return np.stack([shift, *(shift + scaled + size**2 * drift for size in DRIFT_SIZES)])


def _posterior(
    processes: Floats, noises: Floats, errors: Floats, trust: float
) -> tuple[Floats, Floats, Floats]:
    """For each class: the window's error, its variance, and the chance of label shift."""
    observed, cross = processes[..., :-1, :-1] + noises, processes[..., :-1, -1]
    solved = np.linalg.solve(observed, np.stack(np.broadcast_arrays(errors, cross), axis=-1))
    means = (solved[..., 1] * errors).sum(axis=-1)
    variances = np.maximum(processes[..., -1, -1] - (solved[..., 1] * cross).sum(axis=-1), 1e-18)
    fit = -((solved[..., 0] * errors).sum(axis=-1) + np.linalg.slogdet(observed)[1]) / 2
    before = np.r_[trust, np.full(len(DRIFT_SIZES), (1 - trust) / len(DRIFT_SIZES))]
    chances = before[:, None] * np.exp(fit - fit.max(axis=0))
    chances /= chances.sum(axis=0)
    # Weighing the versions by their density comes near the median, whose absolute error is least.
    error = np.average(means, axis=0, weights=chances / np.sqrt(variances))
    return error, (chances * (variances + (means - error) ** 2)).sum(axis=0), chances[0]


def _interval(
    untaught: Shares, mix: Floats, variance: Floats, rows: Floats, labels: float, shifted: Floats
) -> Shares:
    """`shifted` is each class's chance of label shift, given the labels."""
    binomial = mix * (1 - mix)
    taught = Z95**2 * (variance + binomial / rows)
    # As in Wilson's interval, the end that is nearer to one half has that end's larger variance.
    tilt = np.sqrt(taught) * (1 - 2 * mix) / (binomial + 1e-12)
    # The scores' own interval gives way as labels come, so that one label changes little.
    kept = (FEW_LABELS / (labels + FEW_LABELS)) ** 2
    # Labels that bear out label shift may narrow it, but do not widen it.
    borne_out = np.clip(2 * shifted - 1, 0, 1)

    def half_width(end: Floats, wider: Floats) -> Floats:
        before = np.square(end - untaught.prevalence)
        after = kept * before + (1 - kept) * taught * wider.clip(1, 3)
        half: Floats = np.sqrt(after - borne_out * np.maximum(after - before, 0))
        return half

    return around(mix, half_width(untaught.lower, 1 - tilt), half_width(untaught.upper, 1 + tilt))
