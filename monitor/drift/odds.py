"""Small pieces of arithmetic on shares, which the alerts have in common."""

import numpy as np

from monitor.arrays import Floats

EDGE = 1e-7  # shares are kept this far from 0 and 1, which is about what float32 can tell
MEDIAN_OF_NORMAL = 0.6745  # of the size of a standard normal


def inside(shares: Floats) -> Floats:
    return np.minimum(np.maximum(shares, EDGE), 1 - EDGE)


def logit(shares: Floats) -> Floats:
    shares = inside(shares)
    return np.log(shares / (1 - shares))


def expit(log_odds: Floats) -> Floats:
    return inside(1 / (1 + np.exp(-log_odds)))


def tolerated(shares: Floats, odds_ratio: Floats | float) -> tuple[Floats, Floats]:
    """The shares whose odds are lower and higher by this ratio."""
    odds = inside(shares) / (1 - inside(shares))
    return odds / (odds + odds_ratio), odds / (odds + 1 / odds_ratio)


def log_ratio(observed: Floats, expected: Floats, coins: Floats) -> Floats:
    """The log of the odds ratio. Half an event is added at the expected share, to keep it finite.

    `coins` is the number of coin tosses that would be as noisy as the observed share.
    """
    added = 0.5 / (expected * (1 - expected))
    return logit((coins * observed + added * expected) / (coins + added)) - logit(expected)


def median(values: Floats) -> Floats:
    """Along the first axis, without NaNs, and 0 where there is nothing else.

    Between two values it takes the one nearer to 0: of two weeks, the quieter is the usual one.
    """
    ordered, places = np.sort(values, axis=0), ((~np.isnan(values)).sum(axis=0) - 1) / 2
    low, high = (
        np.take_along_axis(ordered, rounded(places).astype(int)[None], axis=0)[0]
        for rounded in (np.floor, np.ceil)
    )
    nearer: Floats = np.nan_to_num(np.minimum(np.maximum(low, 0), high))
    return nearer


def robust_spread(z: Floats) -> Floats:
    """By class, the standard deviation of the bulk of some z-scores, and at least 1."""
    spread: Floats = np.maximum(median(np.abs(z)) / MEDIAN_OF_NORMAL, 1)
    return spread
