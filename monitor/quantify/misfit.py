"""Has something other than the class mix changed?

Under pure label shift, the window is a mixture of the reference's classes. Both are counted in
cells, by predicted class and confidence, and the best mixture is tested against the window.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import scipy

from monitor.arrays import Floats, Integers, Mask
from monitor.quantify.capped import capped
from monitor.quantify.deviance import binomial_deviance, deviance
from monitor.quantify.scores import highest, spread_sample
from monitor.quantify.weights import cautious_rows

CONFIDENCE_BANDS = 6
MIN_CELL_ROWS = 5
MAX_CELLS = 2000
MAX_STEPS = 2000
# A misfit is worth an alert once no mixture explains this share of all rows, or of one class's.
SMALLEST_MISFIT, SMALLEST_CLASS_MISFIT = 0.05, 0.25
CLEARING = 0.7  # of the thresholds at which it fired

# Rows that share one exact score. Its share matters sooner, as all of it pulls the same way.
SMALLEST_STUCK = 0.02
# Chance takes one value past it once in a billion. That leaves room for a forest's scores, which
# have hundreds of repeated values, any of which the reference may happen to lack.
STUCK_DEVIANCE = 36.0
STUCK_CELLS, COMMONEST = 20_000, 4  # the scores searched, and the repeated values tested
_SAME = 1e-6  # scores this close are one value, written to different precisions

# Without a reference: the share from which EMQ's answer is checked against the scores' own prior,
# and the mean likelihood ratio below which they cannot be calibrated to it.
NEARLY_ALL, LOWEST_RATIO = 0.9, 0.5

# Confidence goes in steps of its log-odds, so that a cut can lie between two values that many
# rows share, and never on one, where a last digit would send them all to the other side.
_STEPS, _STEPS_PER_UNIT, _MOST_ODDS = 400, 20, 9.2
_OFF_ROUND = 0.37  # of a step. Any odd part keeps a round score, such as 0.5, off a step's edge


def predictions(scores: Floats) -> tuple[Integers, Integers]:
    """Each row's predicted class, and the step of its confidence."""
    predicted, top = highest(scores)
    rest = scores @ np.ones(scores.shape[1], scores.dtype) - top
    odds = np.log(top / np.maximum(rest, 1e-9)).clip(-_MOST_ODDS, _MOST_ODDS)
    step = _STEPS_PER_UNIT * odds + _STEPS / 2 + _OFF_ROUND
    return predicted, step.astype(np.uint16)


class Unexplained(NamedTuple):
    """Rows that no mix of the reference's classes explains."""

    share: float
    # Where the largest excess lies: the class that those rows score highest, and that score.
    predicted: int
    lowest: float
    highest: float


class Stuck(NamedTuple):
    """More rows have one exact score than any class could give."""

    share: float
    row: Floats  # their scores
    evidence: float = 0  # over its threshold

    def among(self, scores: Floats) -> Mask:
        top = int(self.row.argmax())
        same: Mask = np.abs(scores[:, top] - self.row[top]) <= _SAME
        return same


class MisfitTest:
    def __init__(self, scores: Floats, labels: Integers, evidence: Floats | None = None) -> None:
        """Takes the reference's scores as the model gave them, and what each row counts for."""
        self._scores, classes = scores, scores.shape[1]
        self._evidence = np.ones(len(labels)) if evidence is None else evidence
        predicted, steps = predictions(scores)
        places = predicted.astype(int) * _STEPS + steps
        # Half of the weight goes by class, so that a rare class's range is cut finely too.
        weights = 1 / len(labels) + 1 / (classes * np.bincount(labels)[labels])
        weighed = np.bincount(places, weights, classes * _STEPS).reshape(classes, _STEPS)
        most = np.bincount(predicted, minlength=classes) // MIN_CELL_ROWS
        most = np.minimum(most, min(CONFIDENCE_BANDS, MAX_CELLS // classes))
        bands = np.array(list(map(_bands, weighed, most)))
        sizes = bands[:, -1] + 1
        self._cell_of = bands + (sizes.cumsum() - sizes)[:, None]
        cells = self._cell_of[predicted, steps] * classes + labels
        self._counts = np.bincount(cells, evidence, sizes.sum() * classes).reshape(-1, classes)
        self._class_rows = self._counts.sum(axis=0)
        self._as_counted = self._counts / np.maximum(self._class_rows, 1)
        self._sure = np.bincount(labels, _one_hot(scores.round(2)) * self._evidence, classes)

    def unexplained(
        self,
        predicted: Integers,
        steps: Integers,
        weights: Floats | None,
        rows: float,
        mix: Floats,
        bar: float,  # multiplies the thresholds
        chance: float,
    ) -> Unexplained | None:
        """The part of the window that no mixture explains, if that is more than noise."""
        counts = self._counts
        window = np.bincount(self._cell_of[predicted, steps], weights, len(counts))
        window = window / window.sum()
        if self._size(window, self._as_counted, mix) < bar:
            return None

        # Beyond a few times the reference's size, more rows add no power and only slow the fit.
        rows = min(rows, 4 * counts.sum())
        freedom = len(counts) - 1
        # A normal's tail is the shorter. Most windows pass by it, and need not load scipy.
        least = bar * (freedom - NormalDist().inv_cdf(chance) * math.sqrt(2 * freedom))
        class_rows = self._class_rows
        profiles = (counts + window[:, None]) / (class_rows + 1)
        mix = mix + 1 / rows
        previous = np.inf
        # EM on both samples together: the reference's cells are uncertain too.
        for _ in capped(MAX_STEPS, "the misfit test"):
            expected = profiles @ mix
            statistic = rows * deviance(window, expected / expected.sum()).sum()
            held = counts > 0
            statistic += deviance(counts[held], (profiles * class_rows)[held]).sum()
            if statistic < least:
                return None
            if statistic < (critical := bar * scipy.special.chdtri(freedom, chance)):
                return None
            if previous - statistic < 1e-3 * (statistic - critical):
                break
            assigned = profiles * mix * (rows * window / (expected + 1e-300))[:, None]
            mix, previous = assigned.sum(axis=0) / rows, statistic
            profiles = (counts + assigned) / (class_rows + rows * mix + 1e-300)
        profiles = np.where(class_rows > 0, self._as_counted, profiles)
        if self._size(window, profiles, mix) < bar:
            return None
        excess = window - profiles @ mix
        in_cell = self._cell_of[predicted, steps] == excess.argmax()
        odds = np.exp((steps[in_cell] - _STEPS / 2) / _STEPS_PER_UNIT)
        lowest, highest = np.quantile(odds / (1 + odds), [0.05, 0.95]).tolist()
        share = float(np.abs(excess).sum() / 2)
        return Unexplained(share, int(predicted[in_cell.argmax()]), lowest, highest)

    def _size(self, window: Floats, profiles: Floats, mix: Floats) -> float:
        """How far the window is from a mixture, where 1 is the least that matters."""
        expected = profiles @ mix
        apart = np.abs(window - expected) / 2
        # A class that has all but gone from the window is measured by its share of the reference.
        present = mix / np.maximum(mix, (self._class_rows + 1) / self._class_rows.sum())
        by_class = (apart / (np.maximum(expected, window) + 1e-12)) @ profiles * present
        return float(max(apart.sum() / SMALLEST_MISFIT, by_class.max() / SMALLEST_CLASS_MISFIT))

    def stuck(self, scores: Floats, weights: Floats | None, mix: Floats) -> Stuck | None:
        """The commonest exact score that the reference rules out, whichever class had it."""
        wanted = max(STUCK_CELLS // len(mix), 1000)
        scores = spread_sample(scores, wanted)
        weights = None if weights is None else spread_sample(weights, wanted)
        rows = cautious_rows(len(scores), weights)
        predicted, top = highest(scores)
        places = predicted + top.astype(float) / 2
        values, counts = np.unique(places, return_counts=True)
        rarest = np.maximum(mix, self._class_rows / self._class_rows.sum()).min()
        smallest = min(SMALLEST_STUCK, SMALLEST_CLASS_MISFIT * rarest)
        common = np.flatnonzero(counts >= max(MIN_CELL_ROWS, smallest * len(scores)))
        for value in values[common[np.argsort(-counts[common])[:COMMONEST]]]:
            same = places == value
            stuck = Stuck(float(np.average(same, weights=weights)), scores[same.argmax()].copy())
            if (evidence := self._deviance_of(stuck, mix, rows) / STUCK_DEVIANCE) > 1:
                return stuck._replace(evidence=evidence)
        return None

    def _deviance_of(self, stuck: Stuck, mix: Floats, rows: float) -> float:
        """The two-sample G for the class that could most easily have given all those rows."""
        known = self._class_rows > 0
        then, now = self._class_rows[known], np.maximum(mix[known], stuck.share) * rows + 1e-9
        had, has = np.minimum(stuck.among(self._scores) @ self._evidence, then), stuck.share * rows
        pooled = (had + has) / (then + now)
        statistic = then * binomial_deviance(had / then, pooled)
        statistic += now * binomial_deviance(has / now, pooled)
        return float(np.where(has / now > had / then, statistic, 0).min())

    def are_hard_labels(self, scores: Floats) -> bool:
        """Whether rows hold only 0s and 1s, which even the surest class would not give."""
        if not _one_hot(scores[-20:]).all():
            return False
        surest = (self._sure + 0.5) / (self._class_rows + 0.5)
        chance = surest[self._counts.any(axis=0)].max() ** len(scores)
        return bool(chance < 1e-6 and _one_hot(scores).all())


def contradicts_prior(scores: Floats, prior: Floats, emq: Floats) -> bool:
    """Whether EMQ gives nearly all rows to one class only because `prior` is not the scores' own.

    It is the one check that needs no reference.
    """
    top = int(emq.argmax())
    if emq[top] < NEARLY_ALL:
        return False
    said = spread_sample(scores, 5000)[:, top].astype(float).clip(1e-7, 1 - 1e-7)
    if prior[top] < 1 - NEARLY_ALL and said.mean() < 0.5:
        return True  # A rare class has taken over, though the model mostly says otherwise.
    # Over rows of one class, the likelihood ratio against it has mean 1. A sample's own mean is
    # mostly too low, as rare rows carry it, so that of a log-normal must agree.
    logs = np.log((1 - said) / said * prior[top] / (1 - prior[top]))
    error = np.sqrt((logs.var() + logs.var() ** 2 / 2) / len(logs))
    too_low = max(np.log(np.exp(logs).mean()), logs.mean() + logs.var() / 2 + 3 * error)
    return bool(too_low < np.log(LOWEST_RATIO) and said.mean() < 0.995)


def _bands(counts: Floats | Integers, bands: int) -> Integers:
    """Number the steps of confidence by quantile of one predicted class's reference rows."""
    if bands < 2 or len(used := np.flatnonzero(counts)) < 2:
        return np.zeros(_STEPS, int)
    below = counts[used].cumsum()[:-1] / counts.sum()
    gaps = np.unique(np.abs(below - np.arange(1, bands)[:, None] / bands).argmin(axis=1))
    return np.searchsorted((used[gaps] + used[gaps + 1]) / 2, np.arange(_STEPS))


def _one_hot(scores: Floats) -> Mask:
    sure: Mask = ((scores < 1e-30) | (scores == 1)).all(axis=1)
    return sure
