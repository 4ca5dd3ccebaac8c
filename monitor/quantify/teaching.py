"""The one place where labels enter an estimate.

The labels of a run of rows, this one or an earlier one, measure how far its estimate was off, with
known noise. Those errors are taken to be a Gaussian process over the runs, for each class. Three
versions of it are weighed by how well they explain the labels: one for label shift, and two for
mild and strong drift. A labelled row is known, so the noise is that of the unlabelled rest alone.
"""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.quantify.interval import Z95, Shares, around, normalised
from monitor.quantify.profile import Profile
from monitor.quantify.sums import LabelSums, Sums

# All are tuned on real streams: see the benchmark `constants`.
# The standard deviation of mild and of strong drift, in those of one label about its score.
DRIFT_SIZES = (0.12, 0.5)
# The share of that variance that is new in each run, and the runs over which the rest fades.
FLEETING, FADING = 0.05, 4.0
# Drift may also scale the mean score's move, or the step from there, by this standard deviation.
SCALING = 0.5
# The chance of label shift before any label: where the scores show no strain, and where they do.
TRUSTED, DOUBTED = 0.95, 0.15
# EMQ's move from the mean score is right only under label shift. Labels test that directly, so on
# a drifting stream they undo up to this part of it.
TAKEN_BACK = 0.7
FEW_LABELS = 20.0  # as many as this count as much as what the scores alone suggest


class Labelling(NamedTuple):
    """What labels say of each run of rows, and of the time before it."""

    own: LabelSums
    awaited: Floats  # the share of the run's rows that came after its newest label
    unreached: Floats  # by cell, the share of the rows for which no label speaks
    # Earlier runs, on a second axis, and how many of the run's own lengths ago their middles lie.
    profile: Profile
    earlier: Sums
    earlier_labels: LabelSums
    ages: Floats

    def take(self, runs: slice) -> "Labelling":
        own, awaited, unreached, profile, *earlier = self
        cut = (each[runs] for each in earlier)  # type: ignore[index]
        return Labelling(own[runs], awaited[runs], unreached[runs], profile, *cut)


class Scores(NamedTuple):
    """What the scores alone say."""

    shares: Shares
    rows: Floats  # their effective number
    noise: Floats  # the variance under label shift, about the realised shares
    of_reference: Floats  # the part of that which all runs share
    doubt: Floats  # of label shift, from 0 to 1
    earlier: Floats  # the earlier runs' estimates
    profile: Profile


def teach(sums: Sums, scores: Scores, labelling: Labelling) -> tuple[Shares, Mask]:
    """The estimate from scores and labels together, and whether the labels left label shift."""

    def with_own(earlier: Floats, own: Floats) -> Floats:
        """(runs, earlier runs and then the run itself, ...)"""
        return np.concatenate([earlier, own[:, None]], axis=1)

    rows = Sums(with_own(labelling.earlier.values, sums.values), sums.classes)
    labels = LabelSums(
        with_own(labelling.earlier_labels.values, labelling.own.values), sums.classes
    )
    effective, seen = labels.effective, labels.labels > 0
    count = effective.sum(axis=1)

    # The variance of one label about its score, leaning on the scores while labels are few.
    unsure = np.maximum(sums.mean(sums.scores - sums.score_squares), 1e-9)
    scatter = (effective * labels.scatter()).sum(axis=1) + FEW_LABELS * unsure
    variance = scatter / (count - seen.sum(axis=1) + FEW_LABELS)
    unlabelled = np.clip(1 - rows.mean(labels.known), 1e-9, 1)
    noises = np.where(seen, variance[:, None] * unlabelled / (effective + 1e-9), 1e6)
    # Labels on the run's first part alone miss how the rest has drifted.
    noises[:, -1] += (labelling.awaited * DRIFT_SIZES[0]) ** 2 * variance

    mean_scores = rows.mean(rows.scores)
    steps = with_own(scores.earlier, scores.shares.prevalence) - mean_scores
    undone = (
        TAKEN_BACK * scores.doubt * (1 - scores.profile.strength) * count / (count + FEW_LABELS)
    )
    guesses = steps * (1 - undone[:, None])
    errors = (labels.mean(labels.truths - labels.scores) - guesses) * seen

    lengths = np.maximum(rows.rows / (sums.rows[:, None] + 1e-9), 1e-3)[..., 0]
    ages = with_own(labelling.ages, np.zeros(len(sums)))
    moves = (mean_scores - scores.profile.expected_mix, steps)
    processes = _covariances(scores, ages, lengths, variance, moves)
    trust = TRUSTED + (DOUBTED - TRUSTED) * scores.doubt
    error, error_variance, shifted = _posterior(
        processes, noises.swapaxes(1, 2), errors.swapaxes(1, 2), trust
    )

    mix = normalised(np.maximum(mean_scores[:, -1] + guesses[:, -1] + error, 0) + 1e-12)
    taught = _interval(scores.shares, mix, error_variance, scores.rows, count, shifted)
    taught = _allowing_for_unreached(taught, scores, sums, labelling.unreached)
    some = count > 0
    shares = Shares(*map(np.where, [some] * 3, taught, scores.shares))
    return shares, some[:, 0] & (shifted.min(axis=1) <= 1 / 2)


def _covariances(
    scores: Scores, ages: Floats, lengths: Floats, variance: Floats, moves: tuple[Floats, ...]
) -> Floats:
    """(versions, runs, k, times, times): of the estimates' errors. Label shift comes first."""

    def by_class(values: Floats) -> Floats:
        return values[..., None, None]

    apart = np.abs(ages[:, None] - ages[..., None])[:, None]
    own = (np.eye(ages.shape[1]) / lengths[:, None])[:, None]
    # No error is larger than the interval allows, however weak the model.
    cap = np.minimum(scores.shares.variance / (scores.noise + 1e-18), 1)
    shift = by_class(cap * (scores.noise - scores.of_reference) + 1e-12) * own
    shift += by_class(cap * scores.of_reference)
    across = [move.swapaxes(1, 2) for move in moves]
    scaled = sum(SCALING**2 * move[..., None] * move[..., None, :] for move in across)
    drift = by_class(variance) * (FLEETING * own + (1 - FLEETING) / np.sqrt(1 + apart / FADING))
    return np.stack([shift, *(shift + scaled + size**2 * drift for size in DRIFT_SIZES)])


def _posterior(
    processes: Floats, noises: Floats, errors: Floats, trust: Floats
) -> tuple[Floats, Floats, Floats]:
    """For each class: the run's own error, its variance, and the chance of label shift."""
    observed = processes + noises[..., None] * np.eye(errors.shape[-1])
    cross = processes[..., -1]
    solved = np.linalg.solve(observed, np.stack(np.broadcast_arrays(errors, cross), axis=-1))
    means = (solved[..., 1] * errors).sum(axis=-1)
    variances = np.maximum(cross[..., -1] - (solved[..., 1] * cross).sum(axis=-1), 1e-18)
    fit = -((solved[..., 0] * errors).sum(axis=-1) + np.linalg.slogdet(observed)[1]) / 2
    before = np.stack([trust, *[(1 - trust) / len(DRIFT_SIZES)] * len(DRIFT_SIZES)])
    chances = before * np.exp(fit - fit.max(axis=0))
    chances /= chances.sum(axis=0)
    # Weighing the versions by their density comes near the median, whose absolute error is least.
    error = np.average(means, axis=0, weights=chances / np.sqrt(variances))
    return error, (chances * (variances + (means - error) ** 2)).sum(axis=0), chances[0]


def _interval(
    untaught: Shares, mix: Floats, variance: Floats, rows: Floats, labels: Floats, shifted: Floats
) -> Shares:
    """`shifted` is each class's chance of label shift, given the labels."""
    binomial = mix * (1 - mix)
    taught = Z95**2 * (variance + binomial / rows) + (Z95**2 / rows) ** 2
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


def _allowing_for_unreached(
    shares: Shares, scores: Scores, sums: Sums, unreached: Floats
) -> Shares:
    """Labels speak only for the scores that they reach. Rows beyond may be of any class, since a
    fault there looks just like a wave."""
    if not unreached.any():
        return shares
    beyond, guess = beyond_labels(scores.profile, sums, unreached, scores.shares.prevalence)
    mix = shares.prevalence + beyond * (scores.shares.prevalence - shares.prevalence)
    moved = around(mix, shares.prevalence - shares.lower, shares.upper - shares.prevalence)
    return around(mix, mix - moved.lower + guess, moved.upper - mix + beyond - guess)


def beyond_labels(
    profile: Profile, sums: Sums, unreached: Floats, mix: Floats
) -> tuple[Floats, Floats]:
    """The share of the rows that no label reaches, and each class's part of it under `mix`."""
    by_cell = sums.mean(sums.calls_by_cell) * unreached
    likelihoods = profile.cell_counts / (profile.cell_counts.sum(axis=0) + 1e-9) + 1e-9
    guess = (by_cell / (mix @ likelihoods.T + 1e-300)) @ likelihoods * mix
    return by_cell.sum(axis=-1, keepdims=True), guess
