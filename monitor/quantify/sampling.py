"""Which rows a sample of labels stands for, when a row's chance of a label follows its score."""

import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.quantify.scores import highest

LABELS_PER_STRATUM, MOST_STRATA = 6, 500
# With the rows in order of score, labels do not reach a run without any that holds this share of
# them, unless there are so few labels that a random sample leaves such a run with this chance.
WIDEST_GAP, GAP_CHANCE = 0.25, 1e-4
GAP_ROWS = 1000  # a sample of this many shows a run that wide


def places(posteriors: Floats) -> Floats:
    """Put rows on one line, by predicted class and confidence."""
    predicted, confidence = highest(posteriors)
    # Alternate directions, so that two classes line up as one score from 0 to 1.
    place: Floats = (
        predicted + np.where(predicted % 2, confidence, 1 - confidence).astype(float) / 2
    )
    return place


def stratum_factors(
    place: Floats, weights: Floats, labelled: Integers, labels_each: int = LABELS_PER_STRATUM
) -> Floats:
    """How many rows each label stands for, among rows with scores like its own."""
    ranked = np.sort(place[labelled])
    size = max(labels_each, len(ranked) // MOST_STRATA)
    after = np.arange(size, len(ranked) - size + 1, size)
    cuts = np.unique((ranked[after - 1] + ranked[after]) / 2)
    strata = np.searchsorted(cuts, place)
    whole = np.bincount(strata, weights)
    seen = np.bincount(strata[labelled], weights[labelled], len(whole))
    factors: Floats = whole[strata[labelled]] / seen[strata[labelled]]
    return factors


def gaps(labelled: Floats, place: Floats, weights: Floats) -> Floats:
    """(gaps, 2): the open ranges that labels never come near, as when only the top are reviewed.

    labelled: the labels' places. place: those of all rows, or of a fair sample.
    """
    marks = np.r_[-np.inf, np.sort(labelled), np.inf]
    above = marks.searchsorted(place)
    between = weights * (marks[above] != place)
    widths = np.bincount(above, between) / weights.sum(dtype=float)
    wide = np.flatnonzero(widths > WIDEST_GAP)
    wide = wide[len(marks) * np.maximum(1 - widths[wide], 0) ** len(labelled) < GAP_CHANCE]
    return np.stack([marks[wide - 1], marks[wide]], axis=1)


def in_gaps(place: Floats, ranges: Floats) -> Mask:
    inside: Mask = np.logical_or.reduce((ranges[:, :1] < place) & (place < ranges[:, 1:]))
    return inside
