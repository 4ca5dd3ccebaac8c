"""Counting and sampling rows."""

import numpy as np

from monitor.arrays import Floats, Integers


def class_shares(labels: Integers, classes: int) -> Floats:
    """The labels' shares. A class without rows counts as half a row, as priors are divided by."""
    counts = np.maximum(np.bincount(labels, minlength=classes), 0.5)
    shares: Floats = counts / counts.sum()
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


def effective_rows(rows: int, weights: Floats | None) -> float:
    """Kish's effective sample size."""
    if weights is None:
        return rows
    return float(weights.sum(dtype=float) ** 2 / np.square(weights, dtype=float).sum())
