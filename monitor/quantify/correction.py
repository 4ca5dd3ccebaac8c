"""The correction of EMQ, and how far noise in the window and the reference can move it.

Take the posteriors under any fixed mix, the anchor. Their mean over a window is `M @ mix`, where
column j of M is their mean over class j, whether or not they are calibrated. So each row has an
unbiased vote `inverse(M) @ posterior` for the mix, and the votes' spread gives the interval.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from monitor.arrays import Floats
from monitor.quantify.bounded import bounded_step
from monitor.quantify.em import adjust
from monitor.quantify.reference import Labelled, class_shares

Z95 = 1.959964
# A class with this many reference rows is described half by them and half by the calibration.
HALF_TRUST = 20.0
# Badly scored rows added to each class, for each unit of z**2, as in Agresti and Coull's interval.
# At 95% that is half a row, as much as Jeffreys' prior adds.
UNSEEN_MISTAKES = 1 / 8
# The relative error of a mean of float32 posteriors. It decides only where scores say nothing.
ROUNDING = 1e-5
# Weights may follow the score or the class. So a row that a class has not yet shown is taken to
# weigh what others with its score do, up to this many times the class's heaviest.
UNSEEN_WEIGHT = 2.0
# The anchor takes a class of 10 reference rows to be about twice as common, one of 100 as it is.
THIN_LIFT, THIN_ROWS = 9.0, 6.0


@dataclass(frozen=True)
class ClassProfiles:
    """What each class's calibrated scores look like: a weighting of the reference's rows."""

    scores: Floats  # (m, k)
    prior: Floats  # the score prior
    membership: Floats  # (m, k), each column summing to 1
    rows: Floats  # the labelled rows behind each column; with weights, their effective number
    # Only with weights that differ within a class: what each row counts for in a fit, and (m, k)
    # the weight that a row like it would have in each class, relative to that class's typical one.
    evidence: Floats | None = None
    heaviness: Floats | None = None

    @classmethod
    def from_labels(cls, reference: Labelled, prior: Floats) -> "ClassProfiles":
        """The reference's scores are calibrated."""
        (scores, labels, weights, _), evidence = reference, reference.evidence()
        counts = np.bincount(labels, evidence, len(prior))
        posteriors = adjust(scores, prior, class_shares(labels, len(prior), evidence))
        membership = _posterior_membership(posteriors, evidence) * np.float32(HALF_TRUST)
        membership[np.arange(len(labels)), labels] += 1 if evidence is None else evidence
        membership /= (counts + HALF_TRUST).astype(np.float32)
        heaviness = None
        if weights is not None and evidence is not None:
            totals, squares = (np.bincount(labels, w, len(prior)) for w in (weights, weights**2))
            heaviest = np.zeros(len(prior))
            np.maximum.at(heaviest, labels, weights)
            like = np.minimum(weights[:, None], UNSEEN_WEIGHT * heaviest)
            heaviness = np.where(totals > 0, like * totals / (squares + 1e-300), 1).astype("f4")
        return cls(scores, prior, membership, np.maximum(counts, 0.1), evidence, heaviness)

    @classmethod
    def from_window(cls, scores: Floats, prior: Floats, mix: Floats) -> "ClassProfiles":
        """For scores that are taken to be calibrated, which need no labels and add no noise."""
        membership = _posterior_membership(adjust(scores, prior, mix))
        return cls(scores, prior, membership, np.full(len(prior), np.inf))

    def by_posterior(self) -> Floats:
        """As `membership`, but by the calibration alone."""
        mix = self.rows / self.rows.sum()
        return _posterior_membership(adjust(self.scores, self.prior, mix), self.evidence)

    def best_anchor(self, mix: Floats, window_rows: float) -> Floats:
        """The anchor with the least noise: it weighs each class by the variance that it brings."""
        # Posteriors under a share of 0 would be blind to that class.
        mix = mix + 1 / window_rows + 1 / self.rows.sum()
        # A class with few rows may be much commoner than it seems. An anchor that is best for its
        # estimate would hang on a handful of them, and so could not rule that out.
        mix = mix * (1 + THIN_LIFT / (1 + self.rows / THIN_ROWS) ** 2)
        variances: Floats = mix / window_rows + mix**2 / (self.rows + HALF_TRUST)
        return variances / float(variances.sum())


def _posterior_membership(scores: Floats, evidence: Floats | None = None) -> Floats:
    membership: Floats = scores + np.float32(1e-20)
    if evidence is not None:
        membership *= evidence.astype(np.float32)[:, None]
    membership /= membership.sum(axis=0)
    return membership


class Correction:
    """Turns a window's mean posterior under `anchor` into a mix, with its variance."""

    def __init__(self, profiles: ClassProfiles, anchor: Floats) -> None:
        self.profiles, self.anchor = profiles, anchor
        posteriors = adjust(profiles.scores, profiles.prior, anchor)
        self.confusion = (posteriors.T @ profiles.membership).astype(float)
        ridge = ROUNDING / 10 * np.diag(self.confusion.diagonal() + 1e-9)
        self.inverse = np.linalg.inv(self.confusion + ridge)
        self.votes = self._votes(posteriors)

    def for_keeping(self) -> Self:
        """Without the reference's own votes, which take as much memory as its scores."""
        _ = self._vote_spreads, self._heaviness
        del self.votes
        return self

    def solve(self, mean_posterior: Floats) -> Floats:
        """The mix on the simplex that best explains the mean posterior."""
        mix = self.anchor + self.inverse @ (mean_posterior - self.confusion @ self.anchor)
        if mix.min() < 0:
            information = self.confusion / self.anchor[:, None]
            # The constant is a steep penalty on a sum other than 1.
            metric = (information + information.T) / 2 + 1e3
            mix = mix + bounded_step(metric, np.full(len(mix), 1e3 * (1 - mix.sum())), -mix)
        mix = np.maximum(mix, 0) if mix.max() > 0 else self.anchor
        on_simplex: Floats = mix / mix.sum()
        return on_simplex

    @cached_property
    def _vote_spreads(self) -> tuple[Floats, Floats]:
        """Each vote's variance within each class, and the square of its range."""
        squares = (np.square(self.votes).T @ self.profiles.membership).astype(float)
        by_class = np.maximum(squares - np.eye(len(squares)), 0)
        return by_class, np.square(np.ptp(self.votes, axis=0).astype(float))

    @cached_property
    def reference_errors(self) -> Floats:
        """(k, k): the variance of each vote's mean over each class of the reference."""
        return self._vote_spreads[0] * self._heaviness / self.profiles.rows

    def votes_of(self, calibrated: Floats) -> Floats:
        return self._votes(adjust(calibrated, self.profiles.prior, self.anchor))

    def _votes(self, posteriors: Floats) -> Floats:
        votes: Floats = (self.inverse.astype(np.float32) @ posteriors.T).T
        return votes

    @cached_property
    def _heaviness(self) -> Floats:
        """(k, k): how heavy the rows are that make each vote vary within each class."""
        membership, heaviness = self.profiles.membership, self.profiles.heaviness
        if heaviness is None:
            return np.ones_like(self.confusion)
        squares, own_squares = np.square(self.votes), np.square(self.votes - 1)

        def total(shares: Floats) -> Floats:
            sums: Floats = (squares.T @ shares).astype(float)
            np.fill_diagonal(sums, (own_squares * shares).sum(axis=0))
            return np.maximum(sums, ROUNDING**2)

        ratio: Floats = total(membership * heaviness) / total(membership)
        return ratio

    def spread(self, mix: Floats) -> "Spread":
        """Each class's noise, with the other classes in the proportions of `mix`."""
        rows, mix, (by_class, reach) = self.profiles.rows, mix + 1e-6, self._vote_spreads
        others = (1 - np.eye(len(mix))) * mix
        others /= others.sum(axis=1, keepdims=True)
        rounding = (ROUNDING * np.abs(self.inverse) @ self.anchor) ** 2
        # What is unknown of one class is shared among all that it could be taken for.
        rivals = len(mix) - 1
        other_rows = rows + 1 - 1 / rivals
        heaviness = self._heaviness
        own_rows, other_shares = rows / heaviness.diagonal(), heaviness / other_rows
        return Spread(
            own=by_class.diagonal(),
            others=(by_class * others).sum(axis=1),
            own_reference=by_class.diagonal() / own_rows + rounding,
            others_reference=(by_class * others**2 * other_shares).sum(axis=1) + rounding,
            own_unseen=reach / own_rows**2,
            others_unseen=reach * np.square(others * other_shares).sum(axis=1) / rivals,
        )


@dataclass(frozen=True)
class Spread:
    """Variances of the vote for each class, among its own rows and among all the others."""

    own: Floats
    others: Floats
    # The same for the reference's mean vote.
    own_reference: Floats
    others_reference: Floats
    # What one more badly scored reference row would add to those.
    own_unseen: Floats
    others_unseen: Floats

    def per_row(self, share: Floats) -> Floats:
        return share * (1 - share) + share * self.own + (1 - share) * self.others

    def reference_terms(self, z: float) -> tuple[Floats, Floats]:
        """A reference that happens to hold few mistakes looks surer than it is, so add some."""
        unseen = UNSEEN_MISTAKES * z**2
        return (
            self.own_reference + unseen * self.own_unseen,
            self.others_reference + unseen * self.others_unseen,
        )

    def from_reference(self, share: Floats, z: float) -> Floats:
        own, others = self.reference_terms(z)
        return share**2 * own + (1 - share) ** 2 * others

    def about_realised(self, share: Floats, rows: Floats | float, z: float = Z95) -> Floats:
        """The estimate's variance about the shares that these very rows have."""
        return (share * self.own + (1 - share) * self.others) / rows + self.from_reference(share, z)

    def interval(self, mix: Floats, rows: Floats | float) -> tuple[Floats, Floats]:
        """The shares that lie within 1.96 of their own standard error of `mix`.

        As in Wilson's interval, the variance is that of the share being tried, so the interval
        is lopsided near 0 and 1, and reaches them where the reference cannot rule them out.
        """
        own, others = self.reference_terms(Z95)
        # (share - mix)**2 - Z95**2 * variance(share), as a quadratic in the step from mix.
        square = 1 - Z95**2 * (own + others - 1 / rows)
        tilt = (1 - 2 * mix + self.own - self.others) / rows + 2 * (mix * own - (1 - mix) * others)
        half = Z95**2 * tilt / 2
        constant = Z95**2 * (self.per_row(mix) / rows + self.from_reference(mix, Z95))
        with np.errstate(invalid="ignore", divide="ignore"):
            root = np.sqrt(half**2 + square * constant)
            down = np.where(root + half > 0, constant / (root + half), 1)
            up = np.where(root - half > 0, constant / (root - half), 1)
        return np.maximum(mix - down, 0), np.minimum(mix + up, 1)
