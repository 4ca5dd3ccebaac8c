"""Which scores the labels do not reach, such as those of payments that were blocked.

A cell holds the rows of one decided class, in one band of confidence.
"""

import math

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.quantify.profile import Profile
from monitor.quantify.sums import LabelSums, Sums, deviance

UNREACHED_Z = 3.7  # derived: a random sample leaves under one cell in 10,000 so empty
# Blocking takes a class's highest scores, so a lack of labels there needs less proof. This is about
# the chance of finding one falsely in some class, which happens only while labels are few.
TOP_CHANCE = 0.1


def unreached(sums: Sums, labels: LabelSums, sampling: str | None) -> Floats:
    """By cell, the share of the rows for which no label speaks.

    Where labels are chosen by score, those are the cells that get none. Otherwise they are the
    part that a cell lacks.
    """
    count = labels.effective * (1 + labels.unsure / (labels.weight + 1e-300))
    expected = sums.mean(sums.calls_by_cell) * count
    seen = labels.weight_by_cell / (labels.weight_by_cell.sum(-1, keepdims=True) + 1e-300) * count
    empty, chance = seen == 0, np.exp(-expected)
    lacking = _shortfall(seen, expected) > UNREACHED_Z**2
    if sampling != "queue":  # which draws few of the surest rows on purpose
        lacking |= _thin_tops(seen, expected, sums.classes)
    # Cells that are each too small to tell may together be far emptier than chance leaves them.
    excess = (expected * (empty - chance)).sum(axis=-1, keepdims=True)
    variance = (expected**2 * chance * (1 - chance)).sum(axis=-1, keepdims=True)
    lacking |= empty & (excess > UNREACHED_Z * np.sqrt(variance + 1))
    if sampling == "by_score":
        lacking &= empty
    # The cells that do get labels have more than their share of them.
    fair = (seen * ~lacking).sum(-1, keepdims=True) / (
        (expected * ~lacking).sum(-1, keepdims=True) + 1e-9
    )
    # The edge of a hole lies within some cell, which may lack a standard error more than it shows.
    lacks = (1 - (seen - np.sqrt(seen)) / (expected * fair + 1e-9)).clip(0, 1)
    shares: Floats = _with_edges(lacking, expected, sums.classes) * lacks
    return shares


def _shortfall(seen: Floats, expected: Floats) -> Floats:
    """The square of how many standard errors a count falls short by."""
    return np.where(seen < expected, deviance(seen, expected) + 2 * (expected - seen), 0)


def _thin_tops(seen: Floats, expected: Floats, classes: int) -> Mask:
    """The highest scores of each class, as far down as they lack half of their labels."""
    order = np.arange(seen.shape[-1]).reshape(classes, -1)[:, ::-1]
    if classes == 2:  # A rare class's highest scores may all be under a half.
        order = np.c_[order, order[::-1, -1]]
    so_far, due = seen[..., order].cumsum(axis=-1), expected[..., order].cumsum(axis=-1)
    thin = (_shortfall(so_far, due) > 2 * math.log(classes / TOP_CHANCE)) & (2 * so_far < due)
    thin = np.logical_or.accumulate(thin[..., ::-1], axis=-1)[..., ::-1]
    found = np.zeros(seen.shape, bool)
    for depth, cells in enumerate(order.T):
        found[..., cells] |= thin[..., depth]
    return found


def _with_edges(lacking: Mask, expected: Floats, classes: int) -> Mask:
    """Adds the next less confident cell to each hole.

    With two classes, their least confident cells are neighbours.
    """
    holes = (lacking & (expected > 0)).reshape(*lacking.shape[:-1], classes, -1)
    edges = holes.copy()
    edges[..., :-1] |= holes[..., 1:]
    if classes == 2:
        edges[..., 0] |= holes[..., ::-1, 0]
    return lacking | edges.reshape(lacking.shape)


def beyond_labels(
    profile: Profile, sums: Sums, unreached: Floats, mix: Floats
) -> tuple[Floats, Floats]:
    """The share of the rows that no label reaches, and each class's part of it under `mix`."""
    by_cell = sums.mean(sums.calls_by_cell) * unreached
    likelihoods = profile.cell_counts / (profile.cell_counts.sum(axis=0) + 1e-9) + 1e-9
    guess = (by_cell / (mix @ likelihoods.T + 1e-300)) @ likelihoods * mix
    return by_cell.sum(axis=-1, keepdims=True), guess
