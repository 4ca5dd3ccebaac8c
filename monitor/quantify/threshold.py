"""The user's own threshold: the decision it gives, and the one that would keep its precision."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.correction import ClassProfiles

FEWEST_ROWS = 5  # of the reference above a threshold, for its precision there to mean anything


class Threshold(NamedTuple):
    positive: int
    score: float

    def decide(self, scores: Floats) -> Integers:
        """The positive class from the threshold up, and else the best of the others."""
        others = np.delete(np.arange(scores.shape[1]), self.positive)
        best = others[0] if len(others) == 1 else others[scores[:, others].argmax(axis=1)]
        # In float32, as scores are kept, or a score of exactly 0.9 would fall short of 0.9.
        acted = scores[:, self.positive].astype(np.float32) >= np.float32(self.score)
        return np.where(acted, self.positive, best).astype(np.uint16)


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

    def __init__(self, threshold: Threshold, scores: Floats, profiles: ClassProfiles) -> None:
        """`scores` are the reference's as the model gave them."""
        order = np.argsort(-scores[:, threshold.positive], kind="stable")
        ranked = scores[order, threshold.positive]
        lasts = np.flatnonzero(np.diff(ranked, append=-1))  # of each run of equal scores
        lasts = lasts[lasts >= FEWEST_ROWS - 1]
        self._threshold, self._scores = threshold, ranked[lasts]
        smooth, seen = (
            each[order].cumsum(axis=0, dtype=float)[lasts]
            for each in (profiles.by_posterior(), profiles.membership)
        )
        most = np.maximum(smooth, seen)
        noise = most * (1 - np.minimum(smooth, seen)).clip(0) / profiles.rows + 1e-30
        apart = np.square(seen - smooth)
        # The share of each class's rows that lies above each score.
        self._smooth, self._above = smooth, smooth + (seen - smooth) * apart / (apart + noise)
        self._at = int(np.count_nonzero(self._scores >= np.float32(threshold.score))) - 1

    def restored(self, before: Floats, now: Floats) -> Restored | None:
        """The threshold nearest the user's that is as precise `now` as that was `before`."""
        if (at := self._at) < 0:
            return None
        wanted, curve = (
            float(self._precision(self._above[at], before)),
            self._precision(self._above, now),
        )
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
