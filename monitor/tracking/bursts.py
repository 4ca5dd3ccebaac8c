"""Finds short runs of rows that are unlike those around them, which a stride would dilute."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtri

from monitor.arrays import Floats, Integers, Mask
from monitor.batch import Batch
from monitor.model import Model
from monitor.quantify.deviance import binomial_deviance

RUNS = 16 * 2 ** np.arange(9)  # their rows: from fewer than any alert reads, to a whole stride
OVERLAP = 4  # runs of one length that hold each row
AROUND = 8  # times its own rows, on each side of a run
# Of a run that stands out by chance, over all classes and segments. It costs only time, and is
# hundreds of times an alert's.
CHANCE = 5e-5
TINY = 1e-12


def bursts(model: Model, batch: Batch, furthest: Integers) -> Mask:
    """The last row of each such run. A stride from row i ends before row `furthest[i]`."""
    found, batch = np.zeros(len(furthest), bool), batch[: len(furthest)]
    if not len(batch):
        return found
    scores = model.quantifier.calibration.apply(batch.scores)
    scores = scores[:, :1] if len(model.classes) == 2 else scores
    weights = np.ones(len(batch)) if batch.weights is None else batch.weights
    segments = [rows for rows in _segments(batch) if len(rows) > RUNS[0]]
    for rows in segments:
        critical = chdtri(1, CHANCE / scores.shape[1] / len(segments))
        for firsts, lasts, deviances in _runs(scores[rows].astype(float), weights[rows]):
            found[rows[lasts[(deviances > critical) & (rows[lasts] < furthest[rows[firsts]])]]] = 1
    return found


def _segments(batch: Batch) -> Iterator[Integers]:
    yield np.arange(len(batch))
    if batch.segments is not None:
        by_name: dict[str, list[int]] = {}
        for row, name in enumerate(batch.segments.tolist()):
            by_name.setdefault(name, []).append(row)
        yield from (np.array(rows) for name, rows in by_name.items() if name)


def _runs(scores: Floats, weights: Floats) -> Iterator[tuple[Integers, Integers, Floats]]:
    """For each length: the runs' first rows, their last, and how far any class stands out."""
    mean = scores.mean(axis=0)
    dispersion = np.maximum(scores.var(axis=0), TINY) / np.maximum(mean * (1 - mean), TINY)
    sums = np.zeros((len(scores) + 1, scores.shape[1] + 2))
    np.cumsum(np.c_[weights, weights**2, weights[:, None] * scores], axis=0, out=sums[1:])

    def measured(firsts: Integers, ends: Integers) -> tuple[Floats, Floats]:
        own = sums[ends.clip(max=len(scores))] - sums[firsts.clip(min=0)] + TINY**3
        return (own[:, 2:] / own[:, :1]).clip(0, 1), own[:, :1] ** 2 / own[:, 1:2]

    for length in RUNS[len(scores) > RUNS].tolist():
        ends = np.arange(length, len(scores) + 1, length // OVERLAP)
        seen, rows = measured(ends - length, ends)
        around, _ = measured(ends - (AROUND + 1) * length, ends + AROUND * length)
        deviances = rows * binomial_deviance(seen, around) / dispersion
        yield ends - length, ends - 1, deviances.max(axis=1)
