"""Up to when the labels are in. Among younger rows, one class's may have come before another's."""

import math

import numpy as np

from monitor.arrays import Selection
from monitor.config.model import LabelsConfig
from monitor.rows import Rows
from monitor.tracking.label_weights import has_label

SAMPLE_CELLS, SMALLEST_SAMPLE = 20_000, 1000  # of the labelled rows' scores, to bound the time
LOPSIDED_Z = 5.0  # a random sample passes it less than once in 10,000 looks
FAIR_LABELS = 50  # with fewer before them, lopsided labels are the rule, and not a matter of time


def members_until(waiting: Rows, members: Selection, until: float) -> Selection:
    """Those up to that time. A slice of members is all of the rows."""
    end = int(waiting.times.searchsorted(until, "right"))
    return slice(end) if isinstance(members, slice) else members[: members.searchsorted(end)]


def labelled_until(waiting: Rows, members: Selection, config: LabelsConfig, now: float) -> float:
    """`delay` before now, or earlier if the newest labels are plainly no random sample."""
    until = now - config.delay if config.delay else math.inf
    if config.sampling != "random":
        return until
    due = members_until(waiting, members, until)
    indexes = np.arange(due.stop) if isinstance(due, slice) else due
    labelled = np.flatnonzero(has_label(waiting, due, config))
    stride = len(labelled) // max(SAMPLE_CELLS // waiting.scores.shape[1], SMALLEST_SAMPLE) + 1
    if len(labelled := labelled[::stride]) <= FAIR_LABELS:
        return until
    # A randomly labelled row scores like the row beside it. The sides alternate, in case the rows
    # are sorted by score.
    beside = np.clip(labelled + np.resize([1, -1], len(labelled)), 0, len(indexes) - 1)
    leads = waiting.scores[indexes[labelled]].astype(float) - waiting.scores[indexes[beside]]
    from_here, squares = (each[::-1].cumsum(axis=0)[::-1] for each in (leads, leads**2))
    z = np.abs(from_here) / np.sqrt(squares + 1e-12)
    first, lopsided = np.unravel_index(z.argmax(), z.shape)
    if z.max() < LOPSIDED_Z or first * stride < FAIR_LABELS:
        return until
    if leads[:first, lopsided].mean() / leads[first:, lopsided].mean() > 1 / 2:
        return until  # The earlier labels lean the same way.
    return float(waiting.times[indexes[labelled[first - 1]]])
