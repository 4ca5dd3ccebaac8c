"""How many rows each label stands for."""

import numpy as np

from monitor.arrays import Floats, Integers, Selection
from monitor.config.model import LabelsConfig
from monitor.quantify.sampling import gaps, places, stratum_factors
from monitor.rows import NO_TRUTH, Rows


def label_weights(
    waiting: Rows, members: Selection, config: LabelsConfig
) -> tuple[Integers, Floats] | None:
    """The labelled rows among `members`, and their weights. None if they cannot stand for all."""
    rows = waiting[members]
    if not len(labelled := np.flatnonzero(rows.truths != NO_TRUTH)):
        return None
    place = places(rows.scores, rows.scores.argmax(axis=1))
    traffic = np.multiply(rows.copies, rows.weights, dtype=float)
    if len(gaps(place[labelled], place, traffic)):
        return None
    factors = stratum_factors(place, traffic, labelled) if config.sampling == "by_score" else 1
    return np.arange(len(waiting))[members][labelled], traffic[labelled] * factors
