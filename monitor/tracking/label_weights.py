"""How much of the traffic each label stands for, under every sampling."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, take_rows
from monitor.config.model import LabelsConfig
from monitor.quantify.sampling import GAP_ROWS, gaps, in_gaps, places, stratum_factors
from monitor.rows import Rows
from monitor.tracking.waiting import Waiting

SAMPLE_CELLS = 400_000  # of the rows without a label, which show how common each score is
# The share of the queue that gets a label may differ by score and by time. It is measured over
# so many labels at a time.
RESPONSE_LABELS = 20


class Sample(NamedTuple):
    labelled: Integers  # indexes into the rows that wait, in order of time
    weights: Floats  # the weight of all the rows that each stands for
    unreached: Floats  # the ranges of `places` that no label comes near, and so none stands for


def label_weights(waiting: Waiting, config: LabelsConfig) -> tuple[Integers, Floats] | None:
    """The labelled rows and their weights. None where they cannot stand for all of the members."""
    sample = labelled_sample(waiting, config)
    return None if sample is None or len(sample.unreached) else (sample.labelled, sample.weights)


def labelled_sample(waiting: Waiting, config: LabelsConfig) -> Sample | None:
    rows, labelled, queue = waiting.rows, waiting.at(waiting.labelled), config.sampling == "queue"
    if not (count := len(labelled)):
        return None
    passed_over, stride = _passed_over(waiting, config)
    own_copies = take_rows(rows.copies, labelled).astype(float)
    copies = take_rows(rows.copies, passed_over) * float(stride)
    weights = take_rows(rows.weights, labelled) * own_copies
    weights /= rows.chances[labelled] if queue else 1

    step, place = count // GAP_ROWS | 1, _places(rows, passed_over)
    marks = _places(rows, labelled[::step])
    if len(ranges := gaps(marks, np.r_[marks, place], np.r_[own_copies[::step] * step, copies])):
        copies *= ~in_gaps(place, ranges)
    elif config.sampling == "random":
        return Sample(labelled, weights * (1 + copies.sum(dtype=float) / own_copies.sum()), ranges)
    place, copies = np.r_[_places(rows, labelled), place], np.r_[own_copies, copies]
    own = np.arange(count)
    if queue:
        factors = stratum_factors(place, copies, own, RESPONSE_LABELS)
        times = rows.times[np.r_[labelled, passed_over]]
        factors *= stratum_factors(times, copies, own, RESPONSE_LABELS)
        factors *= copies.sum() / (factors @ own_copies)
    else:
        factors = stratum_factors(place, copies, own)
    return Sample(labelled, weights * factors, ranges)


def _passed_over(waiting: Waiting, config: LabelsConfig) -> tuple[Integers, int]:
    """One in so many of the rows that could have had a label, in the time of those that have."""
    rows, labelled = waiting.rows, waiting.labelled
    began, ended = rows.times[waiting.at(labelled[[0, -1]])]
    span = np.array([rows.times.searchsorted(began), rows.times.searchsorted(ended, "right")])
    first, end = waiting.before(span).tolist()
    most = max(SAMPLE_CELLS // rows.scores.shape[1], GAP_ROWS)
    if config.sampling == "queue":
        drawn = rows.chances[waiting.between(first, end)] > 0
        drawn[labelled - first] = False
        found = first + drawn.nonzero()[0]
        return waiting.at(found[:: (stride := len(found) // most | 1)]), stride
    # The n-th row without a label is found by counting the labels before it.
    total = end - first - len(labelled)
    stride = total // (GAP_ROWS if config.sampling == "random" else most) | 1
    wanted = np.arange(first, first + total, stride)
    earlier = (labelled - np.arange(len(labelled))).searchsorted(wanted, "right")
    return waiting.at(wanted + earlier), stride


def _places(rows: Rows, indexes: Integers) -> Floats:
    return places(rows.scores.take(indexes, axis=0))
