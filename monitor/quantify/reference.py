"""Labelled rows: counting and sampling them."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.weights import by_entity, effective_rows, rows_by_column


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
        each = (
            rows_by_column((self.labels == own)[:, None] * 1.0, self.weights, self.entities)[0]
            for own in np.unique(self.labels)
        )
        return float(min(each))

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
            own = labels == index
            rows = effective_rows(int(own.sum()), evidence[own])
            shares = evidence[own] / evidence[own].sum()
            if entities is not None:
                rows /= _repetition(scores[own, index], shares, entities[own])
            evidence[own] = shares * rows
        return None if np.allclose(evidence, 1) else evidence


def _repetition(scores: Floats, shares: Floats, entities: Integers) -> float:
    """By how much the variance of a mean score grows, because one entity's rows are alike."""
    terms = np.c_[(scores - shares @ scores) * shares, shares]
    together, apart = (np.square(each).sum(axis=0) for each in (by_entity(terms, entities), terms))
    # A few entities cannot show how they differ, so their rows are taken to be copies.
    units, most = 1 / together[1], together[1] / apart[1]
    measured = (together[0] + 1e-30) / (apart[0] + 1e-30)
    return float(np.clip(measured + most / units, 1, most))


def class_shares(labels: Integers, classes: int, weights: Floats | None = None) -> Floats:
    """The labels' shares. A class without rows counts as half a row, as priors are divided by."""
    counts = np.bincount(labels, weights, classes)
    half = 0.5 if weights is None else 0.5 * min(counts[counts > 0].min(), 1)
    shares: Floats = np.maximum(counts, half) / np.maximum(counts, half).sum()
    return shares


def fair_share(sizes: Integers, total: int) -> float:
    """The cap on each group that brings their sum down to `total`; small groups stay whole."""
    ordered = np.sort(sizes)
    caps = (total - np.cumsum(ordered) + ordered) / np.arange(len(sizes), 0, -1)
    return float(caps[caps < ordered][0]) if sizes.sum() > total else np.inf


def even_sample(labels: Integers, rows: int) -> Integers:
    """Indexes of about `rows` rows, taken at random but sparing the rare classes."""
    counts = np.bincount(labels)
    chance = fair_share(counts, rows) / counts[labels]
    return np.flatnonzero(np.random.default_rng(0).random(len(labels)) < chance)
