"""Finds short runs of rows that are unlike those around them, which a stride would dilute."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from monitor.arrays import Floats, Integers
from monitor.drift.history import FINEST
from monitor.drift.odds import robust_spread
from monitor.model import Model
from monitor.quantify.deviance import binomial_deviance
from monitor.tracking.replay import Ticks

RUNS = 16 * 2 ** np.arange(9)  # their rows: from fewer than any alert reads, to a whole stride
OVERLAP = 4  # runs of one length that hold each row
AROUND = 8  # times its own rows, on each side of a run
# Of a run that stands out by chance, over all classes and segments. It costs only time, and is
# hundreds of times an alert's.
CHANCE = 5e-5
TINY = 1e-12


class Bursts(NamedTuple):
    """The last rows of one segment's runs."""

    beyond_chance: Integers
    beyond_usual: (
        Integers  # of those, the ones that history would blur, and are rare for the stream
    )


def bursts(model: Model, ticks: Ticks, rows: dict[str, Integers]) -> Iterator[tuple[str, Bursts]]:
    """For each segment that has enough `rows`."""
    batch, span = ticks.batch[: len(rows[""])], model.span
    rows = {name: own for name, own in rows.items() if len(own) > RUNS[0]}
    if not rows:
        return
    scores = model.quantifier.calibration.apply(batch.scores)
    scores = scores[:, :1] if len(model.classes) == 2 else scores
    weights = np.ones(len(batch)) if batch.weights is None else batch.weights
    clock = ticks.clock()
    critical = scipy.special.chdtri(1, CHANCE / scores.shape[1] / len(rows))
    for name, own in rows.items():
        found, times = [], clock[own]
        for firsts, lasts, deviances in _runs(scores[own].astype(float), weights[own]):
            # A longer run than the segment's round shows at the end of one.
            shown = span.half_turned((lasts - firsts).astype(float), times[lasts] - times[firsts])
            spread = robust_spread(np.sqrt(np.maximum(deviances, 0))) ** 2
            stand_out = [(deviances > critical * each).any(axis=1) for each in (1, spread)]
            stand_out[1] &= times[lasts] - times[firsts] < 2 * FINEST
            found.append([own[lasts[each & ~shown]] for each in stand_out])
        yield name, Bursts(*map(np.concatenate, zip(*found, strict=True)))


def _runs(scores: Floats, weights: Floats) -> Iterator[tuple[Integers, Integers, Floats]]:
    """For each length: the runs' first rows, their last, and how far each class stands out."""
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
        yield ends - length, ends - 1, deviances
