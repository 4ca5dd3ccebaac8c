"""Stretches of buckets, set against the mean scores that were expected of them.

Arrays have the classes first. Of two classes only one is watched, as the other mirrors it.
"""

from typing import NamedTuple, Self

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.ledger.buckets import SPOILT, Buckets
from monitor.quantify.estimator import are_unreadable
from monitor.quantify.profile import Profile
from monitor.quantify.sums import two_sample_deviance

# A bucket's terms, as in `Sums`: e, w e, e s, w e s and w e s s. Then, times e: the expected score,
# and the standard deviation of its log-odds where that is in doubt.
WEIGHT, WEIGHTS, SCORES, PRODUCTS, SQUARES, EXPECTED, DOUBT = range(7)
# As docs/alerts.md says: of the rows that name no entity, so many in so long may be one burst.
BURST_ROWS, BURST_SECONDS = 60, 600.0
BURST_Z = 1.5  # standard errors of an excess that are put down to chance. Tuned on generated months
_EDGE = 1e-7  # shares are kept this far from 0 and 1, which is about what float32 can tell


def inside(shares: Floats) -> Floats:
    return np.minimum(np.maximum(shares, _EDGE), 1 - _EDGE)


def logit(shares: Floats) -> Floats:
    shares = inside(shares)
    return np.log(shares / (1 - shares))


def expit(log_odds: Floats) -> Floats:
    return inside(1 / (1 + np.exp(-log_odds)))


def log_ratio(observed: Floats, expected: Floats, coins: Floats) -> Floats:
    """The log of the odds ratio. Half an event at the expected share keeps it finite."""
    added = 0.5 / (expected * (1 - expected))
    return logit((coins * observed + added * expected) / (coins + added)) - logit(expected)


def watched(profile: Profile) -> Integers:
    mix = profile.expected_mix
    return np.array([mix.argmin()]) if len(mix) == 2 else np.arange(len(mix))


def score_terms(buckets: Buckets, profiles: dict[int, Profile], lead: Profile) -> Floats:
    """(7, classes, buckets), with nothing expected yet. Scores are in the units of `lead`."""
    sums, classes = buckets.sums, watched(lead)
    terms = np.zeros((7, len(classes), len(buckets)))
    terms[WEIGHT], terms[WEIGHTS] = sums.evidence.T, sums.evidence_weights.T
    terms[SCORES] = sums.evidence_scores.T[classes]
    terms[PRODUCTS] = sums.evidence_products.T[classes]
    terms[SQUARES] = sums.evidence_squares.T[classes]
    for code in np.unique(buckets.references).tolist():
        profile, own = profiles[code], np.flatnonzero(buckets.references == code)
        if profile.reference != lead.reference and profile.has_reference and lead.has_reference:
            # By way of the share, which means the same to both.
            (floor, gain), (to_floor, to_gain) = profile.response, lead.response
            factor = (to_gain / gain)[classes, None]
            offset = to_floor[classes, None] - factor * floor[classes, None]
            weight, weights, scores, products, squares = terms[:EXPECTED, :, own]
            terms[SCORES][:, own] = offset * weight + factor * scores
            terms[PRODUCTS][:, own] = offset * weights + factor * products
            terms[SQUARES][:, own] = (
                offset * (offset * weights + 2 * factor * products) + factor**2 * squares
            )
        # Rows that allow no estimate are no evidence either.
        if sums.certain.any() or sums.misordered.any():
            terms[:, :, own[are_unreadable(profile, sums[own])]] = 0
    terms[..., buckets.marks[:, 0] & SPOILT > 0] = 0
    return terms


def label_terms(buckets: Buckets, classes: Integers) -> Floats:
    """The same, with each label as a score of 0 or 1. An unsure row keeps its own."""
    labels, terms = buckets.labels, np.zeros((7, len(classes), len(buckets)))
    terms[WEIGHT], terms[WEIGHTS] = (labels.weight + labels.unsure).T, labels.squares_with_unsure.T
    terms[SCORES] = (labels.truths + labels.unsure_scores).T[classes]
    terms[PRODUCTS] = terms[SQUARES] = labels.noisy_truths.T[classes]
    return terms


def effective_rows(terms: Floats) -> Floats:
    """By bucket: as how many independent rows of equal weight it counts."""
    rows: Floats = terms[WEIGHT, 0] ** 2 / (terms[WEIGHTS, 0] + 1e-300)
    return rows


def cumulative(terms: Floats) -> Floats:
    """Entry i sums the buckets before i."""
    before = np.zeros((*terms.shape[:-1], terms.shape[-1] + 1))
    np.cumsum(terms, axis=-1, out=before[..., 1:])
    return before


def without_bursts(terms: Floats, anonymous: Floats, times: Floats, dispersion: Floats) -> Floats:
    """Rows that name their entity were discounted as they were summed. Among the others, a burst
    shows only as an excess that the time before it lacked. Up to a burst's worth is taken out."""
    if not anonymous.any():
        return terms
    before, ends = cumulative(terms[:DOUBT]), np.arange(1, len(times) + 1)
    firsts = times.searchsorted(times - BURST_SECONDS, "right")
    earlier = np.maximum(np.minimum(times.searchsorted(times - 3 * BURST_SECONDS), firsts - 1), 0)
    at_first = before[..., firsts]
    weight, weights, scores, products, squares, expected = before[..., 1:] - at_first + 1e-30
    excess, mean = scores - expected, inside(expected / weight)
    way, rises = np.sign(excess), excess > 0
    lasted = at_first - before[..., earlier]
    lasting = np.maximum(way * (lasted[SCORES] - lasted[EXPECTED]) / (lasted[WEIGHT] + 1e-30), 0)

    # The weight and the score of the rows that make the excess. In a sampled log they may be light.
    moment = np.maximum(np.where(rises, products, weights - products), 1e-30)
    row_weight = moment / np.maximum(np.where(rises, scores, weight - scores), 1e-30)
    score = np.clip(np.where(rises, squares, products - squares) / moment, 0, 1)
    step = np.abs(score - mean)
    level = inside(mean + way * lasting)
    variance = dispersion * np.maximum(mean * (1 - mean), level * (1 - level))
    by_chance = BURST_Z * np.sqrt(variance * np.abs([weights, terms[WEIGHTS]]))
    chance, own_chance = by_chance + row_weight * step
    own = np.maximum(way * (terms[SCORES] - terms[EXPECTED]) - lasting * terms[WEIGHT], 0)
    so_far = way * excess - lasting * weight - chance - own  # beyond chance, before this bucket
    nameless = cumulative(anonymous)
    most = np.minimum(BURST_ROWS * row_weight, nameless[ends] - nameless[firsts]) * step
    beyond = np.maximum(own + np.minimum(so_far, 0), own - own_chance)
    change = -way * np.clip(
        beyond, 0, np.minimum(most - np.clip(so_far, 0, most), anonymous * step)
    )

    # Those rows are given the expected score instead.
    calmed = terms.copy()
    calmed[SCORES] += change
    calmed[PRODUCTS] += change * row_weight
    calmed[SQUARES] += change * row_weight * (mean + score)
    return calmed


class Seen(NamedTuple):
    """By class and stretch."""

    rows: Floats  # effective, after weights and entities
    observed: Floats  # the mean score
    expected: Floats
    coins: Floats  # as many coin tosses as would be as noisy
    doubt: Floats  # the variance of the expected log-odds

    @classmethod
    def of(cls, sums: Floats, dispersion: Floats | float) -> Self:
        """`dispersion` is the scores' usual variance over a coin's."""
        weight, weights = np.maximum(sums[WEIGHT, :1], 1e-30), np.maximum(sums[WEIGHTS, :1], 1e-60)
        observed, rows = inside(sums[SCORES] / weight), weight * weight / weights
        own = dispersion_of(sums, observed)
        # A few very high scores among low ones are few events, however far they move the mean. The
        # way from the usual rows to these is ruled by a dispersion between theirs. One beyond a
        # coin's comes of a few heavy rows, and counts in full.
        coins = rows / np.maximum(dispersion, np.where(own > 1, own, (dispersion + own) / 2))
        return cls(
            rows, observed, inside(sums[EXPECTED] / weight), coins, np.square(sums[DOUBT] / weight)
        )

    def departure(self) -> Floats:
        return log_ratio(self.observed, self.expected, self.coins)

    def noise(self) -> Floats:
        """The variance that chance gives to the observed log-odds, where all is as expected."""
        return 1 / (self.coins * self.expected * (1 - self.expected))

    def z(self, against: Floats, spread: Floats | float = 1, doubt: Floats | float = 0) -> Floats:
        """The signed root of the likelihood ratio.

        The stream strays `spread` times as much as chance, by variance. `doubt` is the variance of
        the log-odds of `against`, which is taken to come from so many tosses too.
        """
        others = 1 / ((doubt + 1e-9) * against * (1 - against))
        deviance = two_sample_deviance(self.observed, self.coins / spread, against, others)
        return np.copysign(np.sqrt(deviance), self.observed - against)


def dispersion_of(sums: Floats, mean: Floats) -> Floats:
    variance = (sums[SQUARES] - 2 * mean * sums[PRODUCTS]) / np.maximum(sums[WEIGHTS], 1e-60)
    dispersion: Floats = (variance + mean * mean) / (mean * (1 - mean))
    return dispersion
