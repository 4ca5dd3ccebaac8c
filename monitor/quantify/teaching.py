"""The one place where labels enter an estimate.

The labels of a run of rows, this one or an earlier one, measure how far its estimate was off, with
known noise. Those errors are taken to be a Gaussian process over the runs, for each class. Three
forms of it are weighed by how well they explain the labels: one for label shift, and two for
mild and strong drift. A labelled row is known, so the noise is that of the unlabelled rest alone.

A judge's labels join the same process, beside a second one for its bias: see `judge`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.quantify.interval import Z95, Shares, around, normalised
from monitor.quantify.judge import UNSEEN, Judge
from monitor.quantify.profile import Profile
from monitor.quantify.reach import beyond_labels
from monitor.quantify.sums import JudgeSums, LabelSums, Sums, Terms

# All are tuned on real streams: see the benchmark `constants`.
# The standard deviation of mild and of strong drift, in those of one label about its score.
DRIFT_SIZES = (0.12, 0.5)
FADING = 4.0  # runs, over which drift fades, and with it what a label has shown
# Drift may also scale the mean score's move, or the step from there, by this standard deviation.
SCALING = 1.0
# The chance of label shift before any label: where the scores show no strain, and where they do.
TRUSTED, DOUBTED = 0.95, 0.15
# The same two sizes for a judge's bias, in standard deviations of one label about its fit, and the
# chance of the first. The reference's pairs count as so many runs older than any others.
BIAS_SIZES, STEADY, REFERENCE_AGE = (0.06, 0.5), 0.8, 40.0
UNCHECKED = 0.2  # the most of the interval that a judge takes off, once true labels have stopped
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
    judged: JudgeSums | None  # of the earlier runs, and then of the run itself

    def take(self, runs: slice) -> "Labelling":
        return Labelling._make(
            each if each is None or isinstance(each, Profile) else each[runs] for each in self
        )

    @classmethod
    def join(cls, parts: Sequence["Labelling"]) -> "Labelling":
        """They share a profile, and all or none have a judge."""

        def joined(cuts: Any) -> Any:
            if isinstance(first := cuts[0], Terms):
                return type(first)(np.concatenate([cut.values for cut in cuts]), first.classes)
            return np.concatenate(cuts) if isinstance(first, np.ndarray) else first

        return cls._make(map(joined, zip(*parts, strict=True)))

    @property
    def has_any(self) -> bool:
        own, earlier = self.own, self.earlier_labels
        return bool(own.values.any() or earlier.values.any() or self.judged is not None)


class Scores(NamedTuple):
    """What the scores alone say."""

    shares: Shares
    rows: Floats  # their effective number
    noise: Floats  # the variance under label shift, about the realised shares
    of_reference: Floats  # the part of that which all runs share
    doubt: Floats  # of label shift, from 0 to 1
    earlier: Floats  # the earlier runs' estimates
    profile: Profile


class Taught(NamedTuple):
    shares: Shares
    by_labels: Mask  # the labels make label shift less likely than drift, for some class
    unreached: Floats  # the share of the rows for which no label speaks
    variance: Floats  # of one label about its score


class _Measures(NamedTuple):
    """What labels measured, and how under each form of the process that would vary."""

    values: Floats  # (runs, k, measures)
    covariances: Floats  # (forms, runs, k, measures, measures)
    cross: Floats  # of each measure with the run's own error
    variances: Floats  # of that error
    chances: Floats  # of each form, beforehand
    shifted: Mask  # the forms that are label shift


def teach(sums: Sums, scores: Scores, labelling: Labelling) -> Taught:
    """The estimate from scores and labels together."""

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
    foreseen = np.maximum(sums.mean(sums.scores - sums.score_squares), 1e-9)
    scatter = (effective * labels.scatter()).sum(axis=1) + FEW_LABELS * foreseen
    variance = scatter / (count - seen.sum(axis=1) + FEW_LABELS)
    unlabelled = np.clip(1 - rows.mean(labels.known), 1e-9, 1)
    noises = np.where(seen, variance[:, None] * unlabelled / (effective + 1e-9), UNSEEN)
    # Labels on the run's first part alone miss how the rest has drifted.
    noises[:, -1] += (labelling.awaited * DRIFT_SIZES[0]) ** 2 * variance

    judge, worth = None, 0 * count
    if labelling.judged is not None:
        judge = Judge.of(labelling.judged, rows, scores.profile.pairs, variance)
        count, worth = count + judge.worth, judge.worth

    mean_scores = rows.mean(rows.scores)
    steps = with_own(scores.earlier, scores.shares.prevalence) - mean_scores
    errors = (labels.mean(labels.truths - labels.scores) - steps) * seen

    lengths = np.maximum(rows.rows / (sums.rows[:, None] + 1e-9), 1e-3)[..., 0]
    ages = with_own(labelling.ages, np.zeros(len(sums)))
    moves = (mean_scores - scores.profile.expected_mix, steps)
    processes = _covariances(scores, ages, lengths, variance, moves)
    trust = TRUSTED + (DOUBTED - TRUSTED) * scores.doubt
    measured = _Measures(
        errors.swapaxes(1, 2),
        processes + _diagonal(noises),
        processes[..., -1],
        processes[..., -1, -1],
        np.stack([trust, *[(1 - trust) / len(DRIFT_SIZES)] * len(DRIFT_SIZES)]),
        np.arange(len(processes)) == 0,
    )
    if judge and worth.any():
        measured = _with_judge(measured, processes, judge, steps, ages)
    error, error_variance, shifted = _posterior(measured)

    mix = normalised(np.maximum(scores.shares.prevalence + error, 0) + 1e-12)
    # The scores' own interval gives way as labels come, so that one label changes little.
    kept = (FEW_LABELS / (count + FEW_LABELS)) ** 2
    taught = _interval(scores.shares, mix, error_variance, scores.rows, kept, shifted)
    # It returns as the newest true label grows old: drift, or a judge, may since have changed.
    age = np.where(seen, ages[..., None], FADING).min(axis=1)
    stale = np.minimum(age / FADING, 1 - UNCHECKED * worth / (worth + FEW_LABELS))
    taught = taught.holding(*(mix + stale * (end - mix) for end in scores.shares[1:]))
    some = (count > 0).any(axis=1, keepdims=True)
    taught = Shares(*map(np.where, [some] * 3, taught, scores.shares))

    # Labels speak only for the scores that they reach. Rows beyond may be of any class, since a
    # fault there looks just like a wave. So may those that `unsure` labels stand for.
    mix, beyond = taught.prevalence, np.zeros_like(sums.weight)
    down, up = (pooled := LabelSums(labels.values.sum(axis=1), sums.classes)).left_open()
    if labelling.unreached.any():
        untaught = scores.shares.prevalence
        beyond, guess = beyond_labels(scores.profile, sums, labelling.unreached, untaught)
        mix = mix + beyond * (untaught - mix)
        # The estimate may have given a class more or less of them than the reference would.
        given = np.clip(mix - (1 - beyond) * pooled.mean(pooled.truths), 0, 2 * beyond)
        down, up = down + np.maximum(guess, given), up + beyond - np.minimum(guess, given)
    shares = around(
        mix, taught.prevalence - taught.lower + down, taught.upper - taught.prevalence + up
    )
    return Taught(shares, some[:, 0] & (shifted.min(axis=1) <= 1 / 2), beyond, variance)


def _diagonal(noises: Floats) -> Floats:
    """From (runs, times, k) to (runs, k, times, times)."""
    matrices: Floats = noises.swapaxes(1, 2)[..., None] * np.eye(noises.shape[1])
    return matrices


def _drift(ages: Floats) -> Floats:
    """(runs, 1, times, times): how alike the drift of any two runs is."""
    apart = np.abs(ages[:, None] - ages[..., None])
    alike: Floats = 1 / np.sqrt(1 + apart / FADING)[:, None]
    return alike


def _with_judge(
    seen: _Measures, processes: Floats, judge: Judge, steps: Floats, ages: Floats
) -> _Measures:
    """The judge's views and its biases are further measures. Each form comes with each size of
    the bias's drift."""
    times, response = ages.shape[1], judge.response[..., None, None]
    ages = np.c_[ages, ages.max(axis=1) + REFERENCE_AGE]
    drift = judge.scatter[..., None, None] * _drift(ages)
    # How each measure follows the errors, and the bias, at each time.
    follows = np.tile(np.eye(times + 1), (3, 1))[
        np.r_[:times, times + 1 : 2 * times + 1, -times - 1 : 0]
    ]
    by_truth = np.repeat([1, 0, 0], [times, times, times + 1])[:, None]
    by_views = np.repeat([0, 1, 0], [times, times, times + 1])[:, None]
    of_errors = follows[:, :times] * (by_truth + response * by_views)
    of_bias = follows * (1 - by_truth)

    # The bias's level is unknown, and an error in the response passes for a part of it.
    doubt = np.pad(
        judge.response_variance[..., None, None] * processes, [(0, 0)] * 3 + [(0, 1)] * 2
    )
    bias = np.concatenate([1 + doubt + size**2 * drift for size in BIAS_SIZES])
    copies = (len(BIAS_SIZES), 1, 1, 1, 1)
    covariances = np.tile(of_errors @ processes @ of_errors.swapaxes(-1, -2), copies)
    covariances += of_bias @ bias @ of_bias.T
    covariances[..., :times, :times] = np.tile(seen.covariances, copies)
    covariances[..., times:, times:] += _diagonal(np.hstack([judge.view_noises, judge.bias_noises]))
    views = judge.views - judge.response[:, None] * steps
    return _Measures(
        np.concatenate([seen.values, np.hstack([views, judge.biases]).swapaxes(1, 2)], axis=-1),
        covariances,
        np.tile(of_errors @ processes[..., -1:], copies)[..., 0],
        np.tile(seen.variances, copies[:3]),
        np.concatenate([STEADY * seen.chances, (1 - STEADY) * seen.chances]),
        np.tile(seen.shifted, len(BIAS_SIZES)),
    )


def _covariances(
    scores: Scores, ages: Floats, lengths: Floats, variance: Floats, moves: tuple[Floats, ...]
) -> Floats:
    """(forms, runs, k, times, times): of the estimates' errors. Label shift comes first."""

    def by_class(values: Floats) -> Floats:
        return values[..., None, None]

    own = (np.eye(ages.shape[1]) / lengths[:, None])[:, None]
    # No error is larger than the interval allows, however weak the model.
    cap = np.minimum(scores.shares.variance / (scores.noise + 1e-18), 1)
    shift = by_class(cap * (scores.noise - scores.of_reference) + 1e-12) * own
    shift += by_class(cap * scores.of_reference)
    across = [move.swapaxes(1, 2) for move in moves]
    scaled = sum(SCALING**2 * move[..., None] * move[..., None, :] for move in across)
    drift = by_class(variance) * _drift(ages)
    return np.stack([shift, *(shift + scaled + size**2 * drift for size in DRIFT_SIZES)])


def _posterior(seen: _Measures) -> tuple[Floats, Floats, Floats]:
    """For each class: the run's own error, its variance, and the chance of label shift."""
    values, covariances, cross = seen[:3]
    solved = np.linalg.solve(covariances, np.stack(np.broadcast_arrays(values, cross), axis=-1))
    means = (solved[..., 1] * values).sum(axis=-1)
    variances = np.maximum(seen.variances - (solved[..., 1] * cross).sum(axis=-1), 1e-18)
    fit = -((solved[..., 0] * values).sum(axis=-1) + np.linalg.slogdet(covariances)[1]) / 2
    chances = seen.chances * np.exp(fit - fit.max(axis=0))
    chances /= chances.sum(axis=0)
    # Weighing the forms by their density comes near the median, whose absolute error is least.
    error = np.average(means, axis=0, weights=chances / np.sqrt(variances))
    variance = (chances * (variances + (means - error) ** 2)).sum(axis=0)
    return error, variance, chances[seen.shifted].sum(axis=0)


def _interval(
    untaught: Shares, mix: Floats, variance: Floats, rows: Floats, kept: Floats, shifted: Floats
) -> Shares:
    """`shifted` is each class's chance of label shift, given the labels."""
    binomial = mix * (1 - mix)
    taught = Z95**2 * (variance + binomial / rows) + (Z95**2 / rows) ** 2
    # As in Wilson's interval, the end that is nearer to one half has that end's larger variance.
    tilt = np.sqrt(taught) * (1 - 2 * mix) / (binomial + 1e-12)
    # Labels that bear out label shift may narrow it, but do not widen it.
    borne_out = np.clip(2 * shifted - 1, 0, 1)

    def half_width(end: Floats, wider: Floats) -> Floats:
        before = np.square(end - untaught.prevalence)
        after = kept * before + (1 - kept) * taught * wider.clip(1, 3)
        half: Floats = np.sqrt(after - borne_out * np.maximum(after - before, 0))
        return half

    return around(mix, half_width(untaught.lower, 1 - tilt), half_width(untaught.upper, 1 + tilt))
