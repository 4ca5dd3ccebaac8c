"""The likelihood-ratio statistic, whose far tail holds for small counts where a normal's fails."""

import numpy as np

from monitor.arrays import Floats, Integers

_TINY = 1e-300


def deviance(observed: Floats | Integers, expected: Floats) -> Floats:
    """Each cell's term of the G statistic. Over cells with equal totals they sum to G."""
    terms: Floats = 2 * observed * (np.log(observed + _TINY) - np.log(expected + _TINY))
    return terms


def binomial_deviance(observed: Floats, expected: Floats) -> Floats:
    """G for one row's worth of a share."""
    return deviance(observed, expected) + deviance(1 - observed, 1 - expected)
