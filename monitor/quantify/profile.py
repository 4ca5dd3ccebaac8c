"""A fitted reference in brief: all that it takes to sum rows, and to read those sums.

Take the posteriors under any fixed mix, the anchor. Their mean over some rows is `M @ mix`, where
column j of M is their mean over class j, whether or not they are calibrated. So each row has an
unbiased vote `inverse(M) @ posterior` for the mix. With EMQ's result as the anchor, the mean vote
is EMQ corrected for its errors on the reference.

A ledger stores the profile of each reference that it has used, so no new one alters its past.
"""

from functools import cached_property
from itertools import combinations_with_replacement

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.quantify.bounds import Bounds
from monitor.quantify.calibration import Calibration
from monitor.quantify.em import adjust
from monitor.quantify.reference import Classes
from monitor.quantify.scores import Threshold
from monitor.quantify.sums import FEATURES, TESTED_CLASSES, JudgeSums, bands


class Voting(msgspec.Struct, frozen=True, eq=False):
    """How rows vote at one anchor, and how the votes vary. Last axes are reference classes."""

    anchor: Floats
    class_rows: Floats  # the labelled rows behind each class; infinite without a reference
    confusion: Floats  # M
    inverse: Floats
    variances: Floats  # (k, k) of each vote within each class
    ranges: Floats  # the square of each vote's range
    heaviness: Floats  # (k, k): with weights, how heavy the rows are that make it vary
    tested: Integers  # the classes that have features
    slopes: Floats  # (2, tested): how two features move with the first when only the mix does
    feature_means: Floats  # (3, tested, k)
    covariances: Floats  # (tested, 4, 4, k), of a class's vote and its three residuals
    # The directions in which the mix can move without showing, as with fewer verdicts than classes.
    # The mean vote is then only the mix nearest to the anchor among those that fit.
    blind: int = 0

    @classmethod
    def of(cls, classes: Classes, anchor: Floats, blind: int = 0) -> "Voting":
        posteriors = adjust(classes.scores, classes.prior, anchor).T
        confusion = classes.means(posteriors)
        inverse, count = invert(confusion, anchor, blind), len(anchor)
        votes = inverse.astype(np.float32) @ posteriors
        centres = np.square(inverse @ confusion) if blind else np.eye(count)
        variances = np.maximum(classes.means(np.square(votes)) - centres, 0)
        # Without a reference nothing is known of the features but what calibration says.
        most = TESTED_CLASSES if np.isfinite(classes.rows[0]) else 0
        tested = np.sort(np.argsort(-classes.rows, kind="stable")[:most])

        found = features(classes.scores, classes.prior, tested)
        means = classes.means(found)
        others = (np.arange(count) != tested[:, None]) * anchor
        moves = means[:, np.arange(len(tested)), tested] - (means * others).sum(2) / others.sum(1)
        slopes = moves[1:] / np.maximum(moves[0], 1e-3)
        found -= means.astype(np.float32) @ votes
        found[1:] -= (slopes[..., None] * found[0]).astype(np.float32)
        terms = [votes[tested], *found]
        covariances = np.empty((len(tested), 1 + FEATURES, 1 + FEATURES, count))
        for one, other in combinations_with_replacement(range(len(terms)), 2):
            covariances[:, one, other] = classes.means(terms[one] * terms[other])
            covariances[:, other, one] = covariances[:, one, other]
        covariances[:, 0, 0] = variances[tested]
        ranges = np.square(np.ptp(votes, axis=1).astype(float))
        heaviness = _heaviness(classes, votes)
        fields = (variances, ranges, heaviness, tested, slopes, means, covariances)
        return cls(anchor, classes.rows, confusion, inverse, *fields, blind)


def _heaviness(classes: Classes, votes: Floats) -> Floats:
    if classes.heaviness is None:
        return np.ones((len(votes), len(votes)))
    squares, own_squares = np.square(votes), np.square(votes - 1)

    def total(shares: Floats) -> Floats:
        sums: Floats = (squares @ shares).astype(float)
        np.fill_diagonal(sums, (own_squares.T * shares).sum(axis=0))
        return np.maximum(sums, 1e-10)

    return total(classes.membership * classes.heaviness) / total(classes.membership)


class Profile(msgspec.Struct, frozen=True, eq=False, dict=True):
    code: int
    reference: str  # names the labelled rows. Profiles that share them share their errors
    calibration: Calibration
    threshold: Threshold | None
    score_prior: Floats  # the mix that calibrated scores assume
    expected_mix: Floats  # the mix that traffic is expected to have
    voting: Voting
    score_means: Floats  # (k, k): each class's mean score among the rows of each class
    score_variances: Floats
    strength: Floats  # the share of a label's variance that the scores explain
    band_of: Integers  # (k, STEPS): each step of confidence's band
    cell_counts: Floats  # (cells, k): the reference's rows
    certain: Floats  # (2, k): each class's share of rows with only 0s and 1s; and once rounded
    of_verdicts: bool = False  # then no user has seen the scores
    reach: Integers | None = None  # (k, 2): the reference's lowest and highest step of confidence
    pairs: Floats | None = None  # the `JudgeSums` of its rows, if a judge has labelled any

    @property
    def has_reference(self) -> bool:
        return bool(np.isfinite(self.voting.class_rows[0]))

    @cached_property
    def response(self) -> tuple[Floats, Floats]:
        """With the other classes in their expected proportions, a mean score is
        `floor + gain * share`."""
        mix, at_mix = self.expected_mix, self.score_means @ self.expected_mix
        gain = np.maximum((self.score_means.diagonal() - at_mix) / (1 - mix + 1e-12), 1e-6)
        return at_mix - gain * mix, gain

    @cached_property
    def unmixing(self) -> Floats:
        """Turns mean scores into votes, which hold whatever the other classes do."""
        return invert(self.score_means, self.expected_mix, self.voting.blind)

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds.of(self.cell_counts, self.expected_mix)

    def scores_of(self, calibrated: Floats) -> Floats:
        return adjust(calibrated, self.score_prior, self.expected_mix)

    def cells_of(self, steps: Integers) -> Integers:
        """From `scores.steps_of`."""
        cells: Integers = self._cells.take(steps)
        return cells

    def are_strange(self, steps: Integers) -> Mask:
        """Whether the reference has no row that reaches as far."""
        strange: Mask = self._strange.take(steps)
        return strange

    @cached_property
    def _strange(self) -> Mask:
        if self.reach is None:
            return np.zeros(self.band_of.size, bool)
        steps = np.arange(self.band_of.shape[1])
        return ((steps < self.reach[:, :1]) | (steps > self.reach[:, 1:])).ravel()

    @cached_property
    def _cells(self) -> Integers:
        classes = len(self.band_of)
        return (self.band_of + bands(classes) * np.arange(classes)[:, None]).ravel()

    def reordered(self, order: list[int]) -> "Profile":
        """With class `order[i]` moved to position i."""
        both, places, voting = np.ix_(order, order), np.argsort(order), self.voting
        bias, threshold, classes = self.calibration.bias, self.threshold, len(order)
        counts = self.cell_counts.reshape(classes, -1, classes)[order][..., order]
        return Profile(
            self.code,
            self.reference,
            msgspec.structs.replace(self.calibration, bias=bias[order] if len(bias) else bias),
            threshold and threshold._replace(positive=int(places[threshold.positive])),
            self.score_prior[order],
            self.expected_mix[order],
            Voting(
                voting.anchor[order],
                voting.class_rows[order],
                voting.confusion[both],
                voting.inverse[both],
                voting.variances[both],
                voting.ranges[order],
                voting.heaviness[both],
                places[voting.tested],
                voting.slopes,
                voting.feature_means[..., order],
                voting.covariances[..., order],
                voting.blind,
            ),
            self.score_means[both],
            self.score_variances[both],
            self.strength[order],
            self.band_of[order],
            counts.reshape(-1, classes),
            self.certain[:, order],
            self.of_verdicts,
            None if self.reach is None else self.reach[order],
            None if self.pairs is None else JudgeSums(self.pairs, classes).reordered(order).values,
        )


def invert(confusion: Floats, anchor: Floats, blind: int) -> Floats:
    inverse: Floats
    if blind:  # Scaled so, the matrix is about symmetric.
        root = np.sqrt(anchor)
        left, sizes, right = np.linalg.svd(confusion * root / root[:, None])
        inverse = (
            right[:-blind].T / (sizes[:-blind] + 1e-6) @ left.T[:-blind] * root[:, None] / root
        )
    else:  # The ridge is the rounding of float32. It decides only where scores say nothing.
        inverse = np.linalg.inv(confusion + 1e-6 * np.diag(confusion.diagonal() + 1e-9))
    return inverse


def features(calibrated: Floats, prior: Floats, tested: Integers) -> Floats:
    """(3, tested, n): smooth functions of a class's score. Counts in bands would also react to
    harmless moves far from any boundary.

    The first is its posterior under an even mix, where a rare class's spreads from 0 to 1 too. The
    others are that posterior's first two derivatives by the class's log-odds.
    """
    evenly = (1 / prior).astype(np.float32)
    found = np.empty((FEATURES, len(tested), len(calibrated)), np.float32)
    posterior = np.multiply(calibrated.T[tested], evenly[tested, None], out=found[0])
    posterior /= calibrated @ evenly
    np.multiply(posterior, 1 - posterior, out=found[1])
    np.multiply(found[1], 2 * posterior - 1, out=found[2])
    return found


def residuals(feature_sums: Floats, votes: Floats, voting: Voting) -> Floats:
    """(..., 3, tested). Under label shift their mean is 0 at any mix.

    The last two are taken net of the first, so that they show only what no change of the class's
    own share could do.
    """
    left = feature_sums - over_classes(votes, voting.feature_means)
    left[..., 1:, :] -= voting.slopes * left[..., :1, :]
    return left


def over_classes(weights: Floats, table: Floats) -> Floats:
    """As `np.tensordot` over the last axis of each, which takes five times as long for one run."""
    flat: Floats = weights @ table.reshape(-1, table.shape[-1]).T
    return flat.reshape(*weights.shape[:-1], *table.shape[:-1])
