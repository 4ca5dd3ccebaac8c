"""Up to when the labels are in. Among younger rows, one class's may have come before another's."""

import numpy as np

from monitor.config.model import LabelsConfig
from monitor.tracking.waiting import Waiting

SAMPLE_CELLS, SMALLEST_SAMPLE = 20_000, 1000  # of the labelled rows' scores, to bound the time
LOPSIDED_Z = 5.0  # a random sample passes it less than once in 10,000 looks
FAIR_LABELS = 50  # with fewer before them, lopsided labels are the rule, and not a matter of time


def complete(waiting: Waiting, config: LabelsConfig, now: float) -> Waiting:
    """Up to `delay` before now, or earlier if the newest labels are plainly no random sample."""
    due = waiting.until(now - config.delay) if config.delay else waiting
    scores = due.rows.scores
    stride = len(due.labelled) // max(SAMPLE_CELLS // scores.shape[1], SMALLEST_SAMPLE) + 1
    if config.sampling != "random" or len(labelled := due.labelled[::stride]) <= FAIR_LABELS:
        return due
    # A randomly labelled row scores like the row beside it. The sides alternate, in case the rows
    # are sorted by score.
    beside = labelled + 1
    beside[1::2] -= 2
    beside[-1] = min(beside[-1], due.size - 1)
    leads = (scores.take(due.at(labelled), axis=0) - scores.take(due.at(beside), axis=0)).T
    # Newest first. Of two classes, either one's scores say it all.
    leads = np.array(leads[: 1 if len(leads) == 2 else None, ::-1], float, order="C")
    z = np.abs(leads.cumsum(axis=1)) / np.sqrt(np.square(leads).cumsum(axis=1) + 1e-12)
    lopsided, last = np.unravel_index(z.argmax(), z.shape)
    fair = len(labelled) - 1 - int(last)
    if z[lopsided, last] < LOPSIDED_Z or fair * stride < FAIR_LABELS:
        return due
    if leads[lopsided, last + 1 :].mean() / leads[lopsided, : last + 1].mean() > 1 / 2:
        return due  # The earlier labels lean the same way.
    return due.until(float(due.rows.times[due.at(labelled[fair - 1 : fair])][0]))
