"""Expected accuracy, precision and recall, and the threshold that would keep a precision."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Selection
from monitor.quantify.em import adjust
from monitor.quantify.reference import Classes
from monitor.quantify.scores import Threshold

# A precision or recall from fewer rows than this is not given.
MIN_ROWS = 5
SAMPLE_CELLS = 20_000  # a cap on the scores that `mix_giving` reads


class Performance(NamedTuple):
    accuracy: float
    precision: Floats  # NaN where unknown
    recall: Floats


def expected_performance(
    scores: Floats,
    prior: Floats,
    mix: Floats,
    shares: Floats,
    predicted: Integers,
    weights: Floats | None,
    known: tuple[int, float] | None = None,
) -> Performance:
    """A prediction is right as often as its posterior under `mix` says.

    shares: what those posteriors sum to. EMQ's fixed point is both `mix` and `shares`.
    known: a class, and the factor by which the odds that its calls are right differ from that.
    """
    rows, classes = scores.shape
    factors = (mix / prior).astype(scores.dtype)
    right = scores[np.arange(rows), predicted] / (scores @ factors)
    total = rows if weights is None else weights.sum(dtype=float)
    hits = np.bincount(predicted, right if weights is None else right * weights, classes) * factors
    calls = np.bincount(predicted, weights, classes)
    if known and hits[own := known[0]]:
        said = hits[own]
        hits[own] = calls[own] * said * known[1] / (said * known[1] + max(calls[own] - said, 0))
        if classes == 2:  # Each row that it gains is one of the other class that it does not hold.
            hits[1 - own] = max(hits[1 - own] + hits[own] - said, 0)
    return Performance(
        min(float(hits.sum() / total), 1),
        ratio_of(hits, calls, calls if weights is None else np.bincount(predicted, None, classes)),
        ratio_of(hits, shares * total, shares * rows),
    )


def mix_giving(shares: Floats, scores: Floats, prior: Floats, weights: Floats | None) -> Floats:
    """The mix under which the scores' mean posterior is as near to `shares` as a few steps get."""
    rows = max(SAMPLE_CELLS // len(prior), 1000)
    if weights is None:
        picked: Selection = slice(None, None, len(scores) // rows | 1)
        weights = np.ones(len(scores[picked]))
    else:  # Evenly spread by weight.
        line = weights.cumsum(dtype=float)
        steps = np.diff(np.floor(line * (rows / line[-1]) + 0.5), prepend=0)
        picked, weights = np.flatnonzero(steps), steps[steps > 0]
    scores, weights, wanted = scores[picked], weights / weights.sum(), np.maximum(shares, 1e-6)
    logs = np.log(wanted)
    for _ in range(12):  # It seldom needs more than four.
        posteriors = adjust(scores, prior, np.exp(logs - logs.max()))
        mean = weights @ posteriors + 1e-12
        if np.abs(wanted - mean).max() < 5e-4:
            break
        # Newton's step for each class alone. The others move too, so it goes only part of the way.
        slope = (mean - weights @ np.square(posteriors)) / mean + 1e-6
        logs += (np.log(wanted / mean) / slope * (1 - mean)).clip(-1, 1)
    mix: Floats = np.maximum(np.exp(logs - logs.max()), 1e-9)
    return mix


def ratio_of(hits: Floats | Integers, totals: Floats | Integers, rows: Floats | Integers) -> Floats:
    unknown = np.full(len(hits), np.nan)
    ratio: Floats = np.minimum(np.divide(hits, totals, out=unknown, where=rows >= MIN_ROWS), 1)
    return ratio


class Restored(NamedTuple):
    precision: float  # the reference's, at the user's threshold
    threshold: float | None  # that gives it under another mix, if any does
    # By this factor, the labels put the odds of a right call above those that the posteriors give.
    odds: float


class PrecisionCurve:
    """The reference's precision at each threshold, under any mix.

    It starts from the posteriors, which are smooth where the rows are few, and follows the labels
    as far as those clearly differ.
    """

    def __init__(self, threshold: Threshold, scores: Floats, classes: Classes) -> None:
        """`scores` are the reference's as the model gave them."""
        order = np.argsort(-scores[:, threshold.positive], kind="stable")
        ranked = scores[order, threshold.positive]
        lasts = np.flatnonzero(np.diff(ranked, append=-1))  # of each run of equal scores
        lasts = lasts[lasts >= MIN_ROWS - 1]
        self._threshold, self._scores = threshold, ranked[lasts]
        smooth, seen = (
            each[order].cumsum(axis=0, dtype=float)[lasts]
            for each in (classes.by_posterior(), classes.membership)
        )
        most = np.maximum(smooth, seen)
        noise = most * (1 - np.minimum(smooth, seen)).clip(0) / classes.rows + 1e-30
        apart = np.square(seen - smooth)
        # The share of each class's rows that lies above each score.
        self._smooth, self._above = smooth, smooth + (seen - smooth) * apart / (apart + noise)
        self._at = int(np.count_nonzero(self._scores >= np.float32(threshold.score))) - 1

    def restored(self, before: Floats, now: Floats) -> Restored | None:
        """The threshold nearest the user's that is as precise `now` as that was `before`."""
        if (at := self._at) < 0:
            return None
        wanted = float(self._precision(self._above[at], before))
        curve = self._precision(self._above, now)
        said = self._precision(self._smooth[at], now)
        odds = float(
            (curve[at] / (1 - curve[at] + 1e-9) + 1e-9) / (said / (1 - said + 1e-9) + 1e-9)
        )
        enough = curve >= wanted - 1e-6
        if enough[at]:
            place = at + int(np.append(enough[at:], False).argmin()) - 1
        elif enough[:at].any():
            place = int(np.flatnonzero(enough[:at])[-1])
        else:
            return Restored(wanted, None, odds)
        found = self._threshold.score if place == at else float(str(self._scores[place]))
        return Restored(wanted, found, odds)

    def _precision(self, above: Floats, mix: Floats) -> Floats:
        positive = self._threshold.positive
        precision: Floats = above[..., positive] * mix[positive] / (above @ mix + 1e-30)
        return precision
