"""Runs of history's buckets, set against the mean scores that were expected of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from monitor.arrays import Floats
from monitor.drift import history
from monitor.drift.history import Buckets
from monitor.drift.odds import inside, log_ratio
from monitor.quantify.deviance import binomial_deviance

# Among rows that name no entity, up to this many in one bucket may be a single burst.
BURST_ROWS = 60
# A bucket is taken for a burst when it is this many standard deviations, and one row, further out
# than its neighbours.
BURST_Z = 2.0

# The sums that describe a run. All are weighted as evidence.
_WEIGHT, _WEIGHT_SQUARES, _EXPECTED, _DOUBT, _SIGNAL, _PRODUCTS, _SQUARES = range(7)


@dataclass(frozen=True)
class Stretches:
    """By stretch and class."""

    rows: Floats  # effective, after weights and entities
    observed: Floats  # the mean calibrated score
    expected: Floats
    coins: Floats  # as many coin tosses as would be as noisy
    doubt: Floats  # the variance of the rhythm's log-odds, on one of its days

    @classmethod
    def of(cls, sums: Floats, dispersion: Floats) -> Self:
        """`dispersion` is the scores' usual variance over a coin's."""
        weight, weight_squares, expected, doubt, signal, products, squares = sums.swapaxes(0, 1)
        weight, weight_squares = np.maximum(weight, 1e-30), np.maximum(weight_squares, 1e-60)
        observed, rows = inside(signal / weight), weight**2 / weight_squares
        variance = (squares - 2 * observed * products) / weight_squares + observed**2
        # A few very high scores among low ones are few events, however far they move the mean. The
        # way from the usual rows to these is ruled by a dispersion between theirs. One beyond a
        # coin's comes of a few heavy rows, and counts in full.
        own = variance / (observed * (1 - observed))
        coins = rows / np.maximum(dispersion, np.where(own > 1, own, (dispersion + own) / 2))
        return cls(rows, observed, inside(expected / weight), coins, doubt / weight)

    def noise(self) -> Floats:
        """The variance that chance gives to the observed log-odds, where all is as expected."""
        return 1 / (self.coins * self.expected * (1 - self.expected))

    def departure(self) -> Floats:
        """The log of the odds ratio of observed to expected."""
        return log_ratio(self.observed, self.expected, self.coins)

    def z(self, against: Floats, spread: Floats | float = 1, doubt: Floats | float = 0) -> Floats:
        """The signed root of the likelihood ratio, less the stream's own spread and any doubt."""
        deviance = np.maximum(binomial_deviance(self.observed, against), 0)
        middle = (self.observed + against) / 2
        variance = spread**2 / self.coins + doubt * middle * (1 - middle)
        return np.copysign(np.sqrt(deviance / variance), self.observed - against)


def bucket_terms(buckets: Buckets, expected: Floats, doubts: Floats, dispersion: Floats) -> Floats:
    """Each bucket's part in the sums that `Stretches.of` takes, without its bursts."""
    terms = np.empty((len(buckets), 7, expected.shape[1]))
    terms[:, _WEIGHT] = weight = buckets.totals[:, history.WEIGHT, None]
    terms[:, _WEIGHT_SQUARES] = buckets.totals[:, history.WEIGHT_SQUARES, None]
    terms[:, _EXPECTED], terms[:, _DOUBT] = weight * expected, weight * doubts
    terms[:, _SIGNAL:] = buckets.sums
    if (anonymous := buckets.totals[:, history.ANONYMOUS]).any():
        _remove_bursts(terms, anonymous, expected, dispersion)
    return terms


def _remove_bursts(terms: Floats, anonymous: Floats, expected: Floats, dispersion: Floats) -> None:
    """A shift lasts and a burst does not, so a bucket that stands out alone loses some rows."""
    excess = terms[:, _SIGNAL] - terms[:, _EXPECTED]
    chance = BURST_Z * np.sqrt(dispersion * expected * (1 - expected) * terms[:, _WEIGHT_SQUARES])
    at, k = (np.abs(excess) > chance).nonzero()
    weight, weight_squares, _, _, signal, products, squares = terms[at, :, k].T
    way = np.sign(excess[at, k])
    # Of the rows that make the excess. In a log that is sampled by score, they may be light.
    own = np.where(way > 0, [products, signal], [weight_squares - products, weight - signal])
    row_weight = np.maximum(own[0], 1e-30) / np.maximum(own[1], 1e-30)

    # The nearest neighbours may hold the same burst. Two further ones on a side must agree.
    rates = np.zeros((len(terms) + 6, excess.shape[1]))
    rates[3:-3] = excess / terms[:, _WEIGHT]
    near = way * rates[at + np.array([[[0], [1]], [[5], [6]]]), k]
    lasting = np.maximum(near.min(axis=1).max(axis=0), 0) * weight

    # The score of the rows that make the excess: the mean, weighted towards that end.
    high = squares / np.maximum(products, 1e-30)
    low = (products - squares) / np.maximum(weight_squares - products, 1e-30)
    score = np.clip(np.where(way > 0, high, low), 0, 1)
    step = np.maximum(np.abs(score - expected[at, k]), 1e-12)
    unexplained = (np.abs(excess[at, k]) - chance[at, k] - lasting) / step - row_weight
    most = np.minimum(BURST_ROWS * row_weight, np.minimum(anonymous[at], weight - row_weight))
    burst = np.maximum(np.minimum(unexplained, most), 0)
    # Those rows are given the expected score instead.
    change = burst * (expected[at, k] - score)
    terms[at, _SIGNAL, k] = signal + change
    terms[at, _PRODUCTS, k] = products + change * row_weight
    terms[at, _SQUARES, k] = squares + change * row_weight * (expected[at, k] + score)
