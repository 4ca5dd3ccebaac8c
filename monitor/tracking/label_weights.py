"""Which labels count, and how much of the traffic each stands for, under every sampling."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask, Selection
from monitor.config.model import LabelsConfig
from monitor.quantify.sampling import GAP_ROWS, gaps, in_gaps, places, stratum_factors
from monitor.rows import NO_TRUTH, Rows

SAMPLE_CELLS = 400_000  # of the rows without a label, which show how common each score is
# The share of the queue that gets a label may differ by score and by time. It is measured over
# so many labels at a time.
RESPONSE_LABELS = 20


class Sample(NamedTuple):
    labelled: Integers  # indexes into the rows that wait, in order of time
    weights: Floats  # the weight of all the rows that each stands for
    unreached: Floats  # the ranges of `places` that no label comes near, and so none stands for


def label_weights(
    waiting: Rows, members: Selection, config: LabelsConfig
) -> tuple[Integers, Floats] | None:
    """The labelled rows and their weights. None where they cannot stand for all of `members`."""
    sample = labelled_sample(waiting, members, config)
    return None if sample is None or len(sample.unreached) else (sample.labelled, sample.weights)


def has_label(waiting: Rows, members: Selection, config: LabelsConfig) -> Mask:
    """For each member, whether it has a label that was chosen the way that `config` says."""
    labelled: Mask = waiting.truths[members] != NO_TRUTH
    labelled &= (waiting.chances[members] > 0) == (config.sampling == "queue")
    return labelled


def labelled_sample(waiting: Rows, members: Selection, config: LabelsConfig) -> Sample | None:
    indexes = np.arange(len(waiting))[members]
    marked = has_label(waiting, members, config)
    if not len(labelled := indexes[marked]):
        return None
    times = waiting.times[members]
    first, last = waiting.times[labelled[[0, -1]]]
    span = slice(times.searchsorted(first), times.searchsorted(last, "right"))
    passed_over = indexes[span][~marked[span]]
    if queue := config.sampling == "queue":
        passed_over = passed_over[waiting.chances[passed_over] > 0]
    most = max(SAMPLE_CELLS // waiting.scores.shape[1], GAP_ROWS)
    stride = len(passed_over) // (GAP_ROWS if config.sampling == "random" else most) | 1
    rows, count = waiting[np.r_[labelled, passed_over[::stride]]], len(labelled)
    copies = np.r_[rows.copies[:count], rows.copies[count:] * stride].astype(float)
    weights = rows.weights[:count] * copies[:count] / (rows.chances[:count] if queue else 1)

    place = places(rows.scores, rows.scores.argmax(axis=1))
    if len(ranges := gaps(place[: count : count // GAP_ROWS | 1], place, copies)):
        copies[count:] *= ~in_gaps(place[count:], ranges)
    own = np.arange(count)
    if queue:
        factors = stratum_factors(place, copies, own, RESPONSE_LABELS)
        factors *= stratum_factors(rows.times, copies, own, RESPONSE_LABELS)
        factors *= copies.sum() / (factors @ copies[:count])
    elif config.sampling == "by_score" or len(ranges):
        factors = stratum_factors(place, copies, own)
    else:
        factors = np.full(count, copies.sum() / copies[:count].sum())
    return Sample(labelled, weights * factors, ranges)
