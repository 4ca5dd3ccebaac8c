"""Labelled rows: counting and sampling them, and what each class looks like in them."""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.em import adjust

HALF_TRUST = 20.0  # a class of so many reference rows is described half by the calibration


class Labelled(NamedTuple):
    scores: Floats
    labels: Integers  # each row's class
    weights: Floats | None = None  # above 0
    entities: Integers | None = None  # 0 for none

    def take(self, rows: Integers) -> "Labelled":
        scores, labels, weights, entities = self
        return Labelled(
            scores[rows],
            labels[rows],
            None if weights is None else weights[rows],
            None if entities is None else entities[rows],
        )

    def shares(self) -> Floats:
        weights = None if self.weights is None else self.weights / self.weights.mean()
        return class_shares(self.labels, self.scores.shape[1], weights)

    def counted_from(self) -> float:
        """How many plain labels would give `shares` as precisely, for the worst class."""
        if self.weights is None and self.entities is None:
            return len(self.labels)
        return min(self._worth(self.labels == own, slice(None)) for own in np.unique(self.labels))

    def evidence(self) -> Floats | None:
        """What each row counts for in a fit, if not 1.

        Within a class that follows the weights, and it sums to the class's effective rows. So a
        rare class that was sampled more often counts by its rows, and not by its small weight.
        """
        scores, labels, weights, entities = self
        if weights is None and entities is None:
            return None
        evidence = np.ones(len(labels)) if weights is None else weights.astype(float)
        for index in np.unique(labels).tolist():
            own = np.flatnonzero(labels == index)
            shares = evidence[own] / evidence[own].sum()
            rows = 1 / (shares @ shares)
            if entities is not None:
                apart = self._replace(entities=None)._worth(scores[own, index], own)
                rows *= min(self._worth(scores[own, index], own) / apart, 1)
            evidence[own] = shares * rows
        return None if np.allclose(evidence, 1) else evidence

    def _worth(self, values: Floats, rows: Integers | slice) -> float:
        """How many plain rows would give the mean of these rows' values as precisely."""
        shares = np.ones(len(values)) if self.weights is None else self.weights[rows].astype(float)
        shares /= shares.sum()
        apart, groups = values - shares @ values, np.arange(len(values))
        if self.entities is not None:
            named = np.unique(entities := self.entities[rows], return_inverse=True)[1]
            groups = np.where(entities > 0, named + len(values), groups)
        together, sizes = np.bincount(groups, apart * shares), np.bincount(groups, shares)
        # A few entities cannot show how they differ, so their rows are taken to be copies.
        plain = shares @ apart**2 + 1e-30
        return float(plain / (together @ together + plain * (sizes @ sizes) ** 2))


class Classes(msgspec.Struct, frozen=True, eq=False):
    """What each class's calibrated scores look like: a weighting of some rows."""

    scores: Floats  # (m, k)
    prior: Floats  # the mix that they assume
    membership: Floats  # (m, k), each column summing to 1
    rows: Floats  # the labelled rows behind each column; with weights, their effective number
    # Only with weights that differ within a class: what each row counts for in a fit, and (m, k)
    # the weight that a row like it would have in each class, relative to that class's typical one.
    evidence: Floats | None = None
    heaviness: Floats | None = None

    @classmethod
    def from_labels(cls, reference: Labelled, prior: Floats) -> Self:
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
            # Weights may follow the score or the class. So a row that a class has not yet shown is
            # taken to weigh what others with its score do, up to twice the class's heaviest.
            like = np.minimum(weights[:, None], 2 * heaviest)
            heaviness = np.where(totals > 0, like * totals / (squares + 1e-300), 1).astype("f4")
        return cls(scores, prior, membership, np.maximum(counts, 0.1), evidence, heaviness)

    @classmethod
    def from_scores(
        cls, scores: Floats, weights: Floats | None, prior: Floats, mix: Floats
    ) -> Self:
        """For rows of about this mix that are taken to be calibrated, and so need no labels."""
        membership = _posterior_membership(adjust(scores, prior, mix), weights)
        return cls(scores, prior, membership, np.full(len(prior), np.inf))

    def by_posterior(self) -> Floats:
        """As `membership`, but by the calibration alone."""
        mix = self.rows / self.rows.sum()
        return _posterior_membership(adjust(self.scores, self.prior, mix), self.evidence)

    def means(self, values: Floats) -> Floats:
        """Of (..., m) values, within each class."""
        return (values @ self.membership).astype(float)


def _posterior_membership(scores: Floats, evidence: Floats | None) -> Floats:
    membership: Floats = scores + np.float32(1e-20)
    if evidence is not None:
        membership *= (evidence / evidence.max()).astype(np.float32)[:, None]
    membership /= membership.sum(axis=0)
    return membership


def class_shares(labels: Integers, classes: int, weights: Floats | None = None) -> Floats:
    """The labels' shares. A class without rows counts as half a row, as priors are divided by."""
    counts = np.bincount(labels, weights, classes)
    half = 0.5 if weights is None else 0.5 * min(counts[counts > 0].min(), 1)
    shares: Floats = np.maximum(counts, half) / np.maximum(counts, half).sum()
    return shares


def even_sample(labels: Integers, rows: int) -> Integers:
    """Indexes of about `rows` rows, taken at random but sparing the rare classes."""
    counts = np.bincount(labels)
    ordered = np.sort(counts)
    # The cap on each class that brings their sum down to `rows`.
    caps = (rows - np.cumsum(ordered) + ordered) / np.arange(len(counts), 0, -1)
    cap = float(caps[caps < ordered][0]) if len(labels) > rows else np.inf
    return np.flatnonzero(np.random.default_rng(0).random(len(labels)) < cap / counts[labels])
