"""The one estimator: from sums to class shares, their interval, and what they rest on.

A window, a file, a period, an alert's stretch and a chart's point differ only in their sums. Each
function takes many runs of rows at once, on the leading axes. There are four steps.

1. Under label shift, the votes give the mix, and the reference says how far noise can move them.
2. Where the scores show drift that is no label shift, the estimate moves towards the mean score.
3. Guards widen the interval, or withhold the estimate, for faults that the sums have marked.
4. Labels correct the result: see `teaching`.
"""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.quantify.em import adjust, bounded_step
from monitor.quantify.interval import Z95, Shares, Spread, around, normalised
from monitor.quantify.misfit import FEWEST_ROWS, MISORDERED, PREDICTED_CLASSES, misfit, swapped
from monitor.quantify.profile import Profile, Voting, over_classes
from monitor.quantify.reference import HALF_TRUST
from monitor.quantify.sums import FEATURES, Sums
from monitor.quantify.teaching import Labelling, Scores, teach
from monitor.report import Basis

# Tuned on real streams: see the benchmark `constants`.
# How much drift it takes to halve the step from the mean score to EMQ. A higher value suits
# ordinary drift better, and a wave of one class worse.
CAUTION = 40.0
# Half-widths that drift adds to the interval. The first is in units of the drift that the scores
# show. The second is for drift that none shows, in units of the variance that they leave.
SEEN_DRIFT, UNSEEN_DRIFT = 1.3, 1.1
# Standard deviations by which strain must exceed what label shift gives: in the mean of many runs
# of rows, and in a lone run.
MANY_RUNS_Z, LONE_RUN_Z = 0.8, 2.3

HOLE = 5.0  # derived: with the two that are usual, a gap of so many rows is left once in 1,000
WIDENED = 1.25  # an interval this many times as wide as under label shift no longer rests on that
_ROOT_VARIANCE = 1 - math.pi / 4  # of the root of half a chi-square with two degrees of freedom
_IDENTITY = np.eye(FEATURES)
_CELLS_AT_ONCE = 2_000_000  # a cap on the size of the arrays of one step


class Estimates(NamedTuple):
    """By run of rows and class."""

    prevalence: Floats
    lower: Floats
    upper: Floats
    if_shifted: Floats  # `prevalence`, were it all label shift
    mean_score: Floats
    believed: Floats  # how much of the step from the one to the other the scores bear out
    taught: Floats  # what labels add to that
    noise: Floats  # the variance of `if_shifted` about these very rows' shares
    variance: Floats  # of the errors that are the run's own
    reference_error: Floats  # the standard error that it shares with all runs of its reference
    label_variance: Floats  # of one label about its score
    # By run alone.
    unreached: Floats  # the share of the rows for which no label speaks, live or in the reference
    by_scores: Mask  # label shift is in doubt, and the interval is wider for it
    by_labels: Mask
    refused: Mask  # the reference cannot read the rows: see `refusal`
    misordered: Mask

    @property
    def shares(self) -> Shares:
        return Shares(self.prevalence, self.lower, self.upper)

    def take(self, runs: int | slice) -> "Estimates":
        return Estimates._make(column[runs] for column in self)

    @property
    def basis(self) -> Basis:
        """Of one run."""
        return "labels" if self.by_labels else "scores" if self.by_scores else "label_shift"

    @property
    def refusal(self) -> str:
        """Of one run that is refused."""
        return MISORDERED if self.misordered else PREDICTED_CLASSES


def estimate(
    profile: Profile, sums: Sums, drift: Floats, labelling: Labelling | None = None
) -> Estimates:
    """`drift` is what was known as each run began: see `DriftMemory.known`."""
    size = sums.classes + (0 if not labelling else 200 if labelling.judged is None else 3000)
    if len(sums) > (step := max(_CELLS_AT_ONCE // (sums.classes * size), 1)):
        cuts = (slice(first, first + step) for first in range(0, len(sums), step))
        parts = [
            estimate(profile, sums[at], drift[at], labelling and labelling.take(at)) for at in cuts
        ]
        return Estimates(*map(np.concatenate, zip(*parts, strict=True)))

    found = _from_scores(profile, sums, drift)
    shares, shifted, mean_score = found.shares, found.shifted, sums.mean(sums.scores)
    if sums.stuck.any():
        # They may be real, such as one attack's, or a default that says nothing.
        shares = shares.holding(*_without(profile, sums, found, sums.stuck, sums.stuck_scores)[1:])
    if (unreached := _beyond_reference(profile, sums, found)).any():
        # The reference says nothing of them, so they may be of any class.
        _, lower, upper = _without(profile, sums, found, sums.strange, sums.strange_scores)
        lower, upper = (1 - unreached) * lower, np.minimum((1 - unreached) * upper + unreached, 1)
        shares = shares.holding(*np.where(unreached > 0, [lower, upper], shares.prevalence))
    # An interval that holds nearly every share has no room to show the doubt.
    wide = WIDENED * shifted.width
    by_scores = np.asarray(np.where(wide < 1, shares.width > wide, found.doubt == 1).any(axis=-1))
    if (off_prior := sums.mean(sums.off_prior) > 1 / 2).any():
        # The decided classes need no prior, and nothing here bounds their error.
        shares = shares.holding(1 - off_prior * 1.0, off_prior * 1.0)
        shares = shares._replace(prevalence=np.where(off_prior, sums.calls, shares.prevalence))
        by_scores |= off_prior[:, 0]

    of_reference = found.spread.from_reference(shifted.prevalence, Z95)
    noise = found.spread.about_realised(shifted.prevalence, found.rows)
    untaught, by_labels = shares, np.zeros(len(sums), bool)
    label_variance = sums.mean(sums.scores - sums.score_squares).clip(0)
    if labelling and labelling.has_any:
        earlier = _from_scores(labelling.profile, labelling.earlier, drift[:, None])
        scores = Scores(
            shares,
            found.rows,
            noise,
            of_reference,
            found.doubt,
            earlier.shares.prevalence,
            profile,
        )
        shares, by_labels, beyond, label_variance = teach(sums, scores, labelling)
        unreached = np.maximum(unreached * ~by_labels[:, None], beyond)
    kept = np.minimum(shares.width / (untaught.width + 1e-18), 1) ** 2
    sampled = noise - of_reference + shifted.prevalence * (1 - shifted.prevalence) / found.rows
    shared = (
        kept**2 * (shifted.variance - sampled).clip(0, untaught.variance) * profile.has_reference
    )
    return Estimates(
        *shares,
        if_shifted=shifted.prevalence,
        mean_score=mean_score,
        believed=found.believed,
        taught=shares.prevalence - untaught.prevalence,
        noise=noise,
        variance=np.maximum(shares.variance - shared, 0),
        reference_error=np.sqrt(shared),
        label_variance=label_variance,
        unreached=unreached[:, 0],
        by_scores=by_scores,
        by_labels=by_labels,
        refused=are_unreadable(profile, sums),
        misordered=_are_misordered(sums),
    )


def spoilt(parts: Sequence[tuple[Profile, Sums]]) -> Mask:
    """(parts, runs): for versions that share the same traffic, those that misfit where another
    plainly does not. A canary's few rows may only be too few to show the same misfit."""

    def strength(profile: Profile, sums: Sums) -> Floats:
        causes = misfit(profile, sums).strengths().values()
        found: Floats = np.maximum.reduce([*causes, 1e9 * are_unreadable(profile, sums)])
        return found

    strengths = [strength(*part) for part in parts]
    found = (swaps := are_swapped(parts)).copy()
    for one, other in permutations(range(len(parts)), 2):
        (profile, sums), (_, theirs) = parts[one], parts[other]
        enough = theirs.rows[:, 0] >= FEWEST_ROWS * sums.calls_by_cell.shape[-1]
        fits = (strengths[other] < 1) & ~swaps[other] & enough
        if (fits & (strengths[one] >= 1)).any():
            part = np.minimum(theirs.rows / (sums.rows + 1e-9), 1)
            as_few = Sums(sums.values * part, sums.classes)
            found[one] |= fits & (strength(profile, as_few) >= np.maximum(2 * strengths[other], 1))
    return found


def are_swapped(parts: Sequence[tuple[Profile, Sums]]) -> Mask:
    """(parts, runs): see `misfit.swapped`."""
    total = np.sum([sums.values for _, sums in parts], axis=0)
    return np.array(
        [swapped(p, own, Sums(total - own.values, own.classes)) >= 1 for p, own in parts]
    )


def combine(parts: Sequence[tuple[Profile, Floats, Estimates]]) -> Estimates:
    """For runs whose rows were read by several references. Each part comes with its weights."""
    if len(parts) == 1:
        return parts[0][2]
    weights = np.array([weight for _, weight, _ in parts])
    weights /= weights.sum(axis=0) + 1e-300
    each = Estimates(*map(np.array, zip(*(part for *_, part in parts), strict=True)))

    def mean(values: Floats) -> Floats:
        total: Floats = (weights * values).sum(axis=0)
        return total

    def of_mean(variances: Floats) -> Floats:
        return mean(weights * variances)

    references = np.array([profile.reference for profile, *_ in parts])
    errors = weights * each.reference_error
    shared = sum(errors[references == name].sum(axis=0) ** 2 for name in set(references))
    # What drift adds to the intervals does not average out, so those parts' reaches add up.
    drifting = each.by_scores[..., None]
    down, up = (
        np.sqrt(
            of_mean(reach**2 * ~drifting)
            + mean(reach * drifting) ** 2
            + Z95**2 * (shared - np.square(errors).sum(axis=0)) * ~drifting.any(axis=0)
        )
        for reach in (each.prevalence - each.lower, each.upper - each.prevalence)
    )
    shares, main = around(mean(each.prevalence), down, up), weights[..., 0]
    return Estimates(
        *shares,
        if_shifted=mean(each.if_shifted),
        mean_score=mean(each.mean_score),
        believed=mean(each.believed),
        taught=mean(each.taught),
        noise=of_mean(each.noise),
        variance=np.maximum(shares.variance - shared, 0),
        reference_error=np.sqrt(shared),
        label_variance=mean(each.label_variance),
        unreached=(main * each.unreached).sum(axis=0),
        by_scores=(main * each.by_scores).sum(axis=0) > 1 / len(parts) / 2,
        by_labels=(main * each.by_labels).sum(axis=0) > 1 / 2,
        refused=(main * each.refused).sum(axis=0) > 1 / 2,
        misordered=each.misordered.sum(axis=0) > 0,
    )


# Steps 1 and 2.


class _Untaught(NamedTuple):
    shares: Shares
    shifted: Shares
    spread: Spread
    rows: Floats
    believed: Floats
    doubt: Floats  # of label shift, from 0 to 1


class Shifted(NamedTuple):
    shares: Shares
    spread: Spread
    rows: Floats
    tested_rows: Floats


def under_label_shift(profile: Profile, sums: Sums) -> Shifted:
    voting, rows = profile.voting, sums.effective_rows()
    votes, variances = _sharpened(voting, sums, tested_rows := sums.tested_rows(rows))
    spread = Spread.of(voting, variances, mix := _on_simplex(voting, votes))
    if not voting.blind:
        return Shifted(spread.interval(mix, rows), spread, rows, tested_rows)
    ends = profile.bounds.at(sums.mean(sums.calls_by_cell), rows, Z95)
    shares = Shares(mix, mix, mix).holding(*ends)
    # What the verdicts leave open is each run's own error, so that it cancels in no change.
    spread = spread._replace(own=shares.variance * rows, others=shares.variance * rows)
    return Shifted(shares, spread, rows, tested_rows)


def _from_scores(profile: Profile, sums: Sums, drift: Floats) -> _Untaught:
    shifted, spread, rows, tested_rows = under_label_shift(profile, sums)
    mix, mean_score = shifted.prevalence, sums.mean(sums.scores)

    # Scores that allow any mix say no more than their mean.
    useless = (shifted.width == 1).all(axis=-1, keepdims=True)
    believed, doubt = np.ones_like(mix) * ~useless, np.zeros_like(sums.weight)
    shares = shifted._replace(prevalence=np.where(useless, mean_score, mix))
    if profile.has_reference:
        known, known_rows = drift[..., :1], drift[..., 1:]
        excess = _excess(strain(profile, sums, tested_rows).size, LONE_RUN_Z, sums.classes)
        doubt = np.minimum(np.maximum(excess, known), 1)
        if doubt.any():
            # Drift along a change of mix cannot be seen. Take it to be as large as that across it.
            variance = np.maximum(
                excess * spread.about_realised(mix, tested_rows),
                known * spread.about_realised(mix, np.maximum(known_rows, 1)),
            )
            unexplained = np.maximum(sums.mean(sums.scores - sums.score_squares), 1e-9)
            shares, believed = _hedged(
                profile, shifted, mean_score, unexplained, variance, doubt, believed
            )
    return _Untaught(shares, shifted, spread, rows, believed, doubt)


def noise_weights(class_rows: Floats, mix: Floats, rows: Floats | float) -> Floats:
    """How much each class's own variance adds to that of a mean, by the rows and the reference.

    Normalised, this is also the anchor with the least noise.
    """
    # Posteriors under a share of 0 would be blind to that class.
    mix = mix + 1 / rows + 1 / class_rows.sum()
    # A class with few rows may be much commoner than it seems: one of 10 is taken to be twice so.
    # An anchor that is best for its estimate would hang on a handful, and could not rule that out.
    mix = mix * (1 + 9 / (1 + class_rows / 6) ** 2)
    weights: Floats = mix / rows + mix**2 / (class_rows + HALF_TRUST)
    return weights


def _sharpened(voting: Voting, sums: Sums, rows: Floats) -> tuple[Floats, Floats]:
    """The mean votes as they would be at the best anchor for them, and their variances by class.

    Residuals have mean 0, so they serve as control variates. That is why sums taken at one anchor
    give nearly the estimate that EMQ's anchor does.
    """
    votes, tested = sums.mean(sums.votes), voting.tested
    variances = voting.variances + np.zeros((*votes.shape, 1))
    if not len(tested):
        return votes, variances
    weights = normalised(noise_weights(voting.class_rows, votes.clip(0, 1), rows))
    covariance = over_classes(weights, voting.covariances)
    # The ridge keeps a residual that hardly varies in the reference from being trusted.
    ridged = covariance[..., 1:, 1:] * (1 + 0.01 * _IDENTITY) + 1e-5 * _IDENTITY
    factors = -np.linalg.solve(ridged, covariance[..., 1:, :1])[..., 0]
    votes[..., tested] += (factors * _residuals(sums)).sum(axis=-1)
    factors = np.concatenate([np.ones_like(factors[..., :1]), factors], axis=-1)
    products = (factors[..., None] * factors[..., None, :]).reshape(
        *factors.shape[:-1], 1, (1 + FEATURES) ** 2
    )
    by_class = products @ voting.covariances.reshape(len(tested), -1, sums.classes)
    variances[..., tested, :] = np.maximum(by_class[..., 0, :], 0)
    return votes, variances


def _residuals(sums: Sums) -> Floats:
    """(..., tested, 3)"""
    *runs, size = (means := sums.mean(sums.residuals)).shape
    return means.reshape(*runs, FEATURES, size // FEATURES).swapaxes(-1, -2)


def _on_simplex(voting: Voting, votes: Floats) -> Floats:
    """A negative share is taken from the classes that it is confused with."""
    mix = votes.reshape(-1, len(voting.anchor)).copy()
    if mix.shape[1] > 2 and (outside := mix.min(axis=1) < 0).any():
        information = voting.confusion / voting.anchor[:, None]
        # The constant is a steep penalty on a sum other than 1.
        metric, own = (information + information.T) / 2 + 1e3, mix[outside]
        slope = 1e3 * (1 - own.sum(axis=1, keepdims=True)) + 0 * own
        mix[outside] += bounded_step(metric, slope, -own)
    return normalised(np.maximum(mix, 0) + 1e-15 * voting.anchor).reshape(votes.shape)


def _hedged(
    profile: Profile,
    shifted: Shares,
    mean_score: Floats,
    unexplained: Floats,
    drift: Floats,
    doubt: Floats,
    believed: Floats,
) -> tuple[Shares, Floats]:
    """EMQ is right when only the mix changes, and multiplies any other drift. The mean score is
    right when the inputs move and the model stays calibrated.

    unexplained: the variance of a label, given its scores.
    drift: the variance that drift gives EMQ.
    """
    step = shifted.prevalence - mean_score
    # A true change can be large only where there is room for it: a rare class can rise far, but
    # not fall far. A step of many units of log-odds is more often drift than a small one is.
    room = np.where(step > 0, 1 - profile.expected_mix, profile.expected_mix) + 1e-9
    # The better the model separates a class, the less drift can pass for a change in its share.
    passing = drift * (1 - profile.strength) * np.hypot(1, step / unexplained) / room**3
    believed = believed / (1 + CAUTION * passing)
    mix = normalised(mean_score + step * believed)

    # The variance of a label that the scores leave unexplained, at the estimated share.
    left = (
        np.minimum(unexplained / np.maximum(mean_score * (1 - mean_score), 1e-9), 1)
        * mix
        * (1 - mix)
    )
    unseen = (UNSEEN_DRIFT * doubt) ** 2 * left
    both_ways = SEEN_DRIFT**2 * drift + unseen * left
    # Unseen drift mostly makes a rare class less rare.
    down = (shifted.prevalence - shifted.lower) ** 2 + unseen * np.maximum(2 * mix - 1, 0) ** 2
    up = (shifted.upper - shifted.prevalence) ** 2 + unseen * np.maximum(1 - 2 * mix, 0) ** 2
    hedged = around(mix, np.sqrt(down + both_ways), np.sqrt(up + both_ways))
    # Either may yet be right: EMQ always, and the mean score as far as label shift is in doubt.
    scores_end = mix + doubt * (mean_score - mix)
    hedged = hedged.holding(shifted.prevalence, shifted.prevalence).holding(scores_end, scores_end)
    return hedged.holding(*(np.where(doubt > 0, mix, end) for end in shifted[1:])), believed


class Strain(NamedTuple):
    """How far rows lie from the nearest mix of the reference's classes."""

    size: Floats  # in standard errors: near 1 under label shift
    reference_part: Floats  # of its noise. That part is drawn once, and never averages out


def strain(profile: Profile, sums: Sums, rows: Floats) -> Strain:
    voting, class_rows = profile.voting, np.maximum(profile.voting.class_rows, 1)
    mix = normalised(np.maximum(sums.mean(sums.votes), 0) + 1 / rows)
    of_reference, of_rows = (
        over_classes(weights, voting.covariances[:, 2:, 2:])
        for weights in (mix**2 / class_rows, mix / rows)
    )
    # A reference may lack the odd rows that live traffic holds. Allow for one that is 0.1 off.
    odd = 0.1**2 * (rows**-2 + np.square(mix / class_rows).sum(axis=-1, keepdims=True))
    both = of_reference + of_rows
    a, b, d = both[..., 0, 0] + odd, both[..., 0, 1], both[..., 1, 1] + odd
    x, y = (residuals := _residuals(sums))[..., 1], residuals[..., 2]
    determinant = 2 * x.shape[-1] * np.maximum(a * d - b * b, odd**2)

    def weighed(xx: Floats, xy: Floats, yy: Floats) -> Floats:
        """By the inverse of that covariance, for each degree of freedom."""
        each = (d * xx - 2 * b * xy + a * yy) / determinant
        mean: Floats = np.maximum(each.sum(axis=-1, keepdims=True), 0)
        return mean

    part = weighed(of_reference[..., 0, 0], of_reference[..., 0, 1], of_reference[..., 1, 1])
    return Strain(np.sqrt(weighed(x * x, x * y, y * y)), np.minimum(part, 1))


def _excess(size: Floats, z: float, classes: int) -> Floats:
    """The squared strain beyond what label shift may give. 0 while that assumption holds."""
    # The classes' scores move together, so they count as fewer tests than there are.
    variance = _ROOT_VARIANCE / math.sqrt(min(classes - 1, 16))
    excess: Floats = np.maximum(
        np.maximum(size - z * math.sqrt(variance), 0) ** 2 - (1 - variance), 0
    )
    return excess


class DriftMemory(NamedTuple):
    """The mean strain of a stream's recent runs of rows. One run shows little."""

    size: float = 0
    rows: float = 0  # of a run
    runs: float = 0
    reference_part: float = 0

    def after(self, size: float, reference_part: float, rows: float) -> "DriftMemory":
        # From 3 to 30 runs, the length of this memory makes little difference.
        runs = min(self.runs * min(self.rows / rows, 1) + 1, 20)
        share = 1 / runs
        return DriftMemory(
            self.size + share * (size - self.size),
            self.rows + share * (rows - self.rows),
            runs,
            reference_part,
        )

    def known(self, classes: int) -> tuple[float, float]:
        """The excess strain, and the rows that it holds for. Both are 0 while nothing is known."""
        lasting = self.reference_part**2
        left = lasting + (1 - lasting) / max(self.runs, 1)  # of the variance, after averaging
        z = (MANY_RUNS_Z + (LONE_RUN_Z - MANY_RUNS_Z) * left) * math.sqrt(left)
        return float(_excess(np.array(self.size), z, classes)), self.rows


# Step 3.


def _without(
    profile: Profile, sums: Sums, found: _Untaught, weight: Floats, scores: Floats
) -> Shares:
    """The shares of the other rows, given the weight of some and the sum of their scores."""
    voting, part = profile.voting, sums.mean(weight)
    calibrated = profile.calibration.apply(scores / (weight + 1e-300) + 1e-30)
    votes = adjust(calibrated, profile.score_prior, voting.anchor) @ voting.inverse.T
    others = np.maximum(1 - part, 1e-6)
    mix = _on_simplex(voting, (sums.mean(sums.votes) - part * votes) / others)
    rest = Spread.of(voting, voting.variances, mix).interval(mix, others * found.rows)
    return Shares(*np.where((part > 0) & (others > 1e-6), rest, found.shares.prevalence))


def _beyond_reference(profile: Profile, sums: Sums, found: _Untaught) -> Floats:
    """The share of the rows that lie past all of the reference's, where chance cannot explain it.

    A reference without the rows that were blocked has such a hole.
    """
    if not sums.strange.any():
        return 0 * sums.weight
    # By chance, about one row's worth lies past each of a class's two ends.
    gaps = found.shifted.upper / (profile.voting.class_rows + 1)
    allowed = 2 * gaps.sum(axis=-1, keepdims=True) + HOLE * gaps.max(axis=-1, keepdims=True)
    share, rows = sums.mean(sums.strange), found.rows.min(axis=-1, keepdims=True)
    return np.where(share > allowed + (3 * np.sqrt(allowed * rows) + 3) / rows, share, 0)


def _are_misordered(sums: Sums) -> Mask:
    return sums.mean(sums.misordered)[:, 0] > 1 / 2


def are_unreadable(profile: Profile, sums: Sums) -> Mask:
    """Whether rows are out of order, or hold only 0s and 1s where the reference's mostly do not."""
    exact, rounded = profile.certain
    certain = (sums.certain >= (1 - 1e-6) * sums.weight)[:, 0] & (sums.calls @ exact < 1 / 2)
    refused: Mask = certain & (rounded.max() ** sums.rows[:, 0] < 1e-6)
    return refused | _are_misordered(sums)
