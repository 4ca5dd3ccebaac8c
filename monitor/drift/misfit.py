"""Has something other than the class mix changed?

Under pure label shift, the window is a mixture of the reference's classes. Both are counted in
cells, by predicted class and confidence, and the best mixture is tested against the window.
"""

from statistics import NormalDist

import numpy as np
from scipy.special import chdtri

from monitor.arrays import Floats, Integers, Mask
from monitor.drift.deviance import deviance
from monitor.quantify.audit import Audit
from monitor.quantify.quantifier import Estimate

CONFIDENCE_BANDS = 6
MIN_CELL_ROWS = 5
MAX_CELLS = 2000
MAX_STEPS = 2000
# The share of rows that no mixture explains, below which a misfit is not worth an alert.
SMALLEST_MISFIT = 0.05
CLEARING = 0.7  # of the thresholds at which it fired
AUDIT_Z = 4.5

# Confidence goes in steps of its log-odds, so that a cut can lie between two values that many
# rows share, and never on one, where a last digit would send them all to the other side.
_STEPS, _STEPS_PER_UNIT, _MOST_ODDS = 400, 20, 9.2


def predictions(scores: Floats) -> tuple[Integers, Integers]:
    """Each row's predicted class, and the step of its confidence."""
    predicted = scores.argmax(axis=1)
    top = scores[np.arange(len(scores)), predicted]
    rest = scores @ np.ones(scores.shape[1], scores.dtype) - top
    odds = np.log(top / np.maximum(rest, 1e-9)).clip(-_MOST_ODDS, _MOST_ODDS)
    return predicted.astype(np.uint16), (_STEPS_PER_UNIT * odds + _STEPS / 2 + 0.37).astype(
        np.uint16
    )


class MisfitTest:
    def __init__(self, scores: Floats, labels: Integers) -> None:
        """Takes the reference's scores as the model gave them."""
        classes = scores.shape[1]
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
        self._counts = np.bincount(cells, minlength=sizes.sum() * classes).reshape(-1, classes)
        self._sure = np.bincount(labels, _one_hot(scores.round(2)), classes)

    def unexplained(
        self,
        predicted: Integers,
        steps: Integers,
        weights: Floats | None,
        rows: float,
        mix: Floats,
        firing: bool,
        chance: float,
    ) -> float | None:
        """The share of the window that no mixture explains, if that is more than noise."""
        counts = self._counts
        window = np.bincount(self._cell_of[predicted, steps], weights, len(counts))
        window = window / window.sum()
        leniency = CLEARING if firing else 1
        as_counted = counts / np.maximum(counts.sum(axis=0), 1)
        if _distance(window, as_counted @ mix) < leniency * SMALLEST_MISFIT:
            return None

        # Beyond a few times the reference's size, more rows add no power and only slow the fit.
        rows = min(rows, 4 * counts.sum())
        critical = leniency * chdtri(len(counts) - 1, chance)
        class_rows = counts.sum(axis=0)
        profiles = (counts + window[:, None]) / (class_rows + 1)
        mix = mix + 1 / rows
        previous = np.inf
        # EM on both samples together: the reference's cells are uncertain too.
        for _ in range(MAX_STEPS):
            expected = profiles @ mix
            statistic = rows * deviance(window, expected / expected.sum()).sum()
            held = counts > 0
            statistic += deviance(counts[held], (profiles * class_rows)[held]).sum()
            if statistic < critical:
                return None
            if previous - statistic < 1e-3 * (statistic - critical):
                break
            assigned = profiles * mix * (rows * window / (expected + 1e-300))[:, None]
            mix, previous = assigned.sum(axis=0) / rows, statistic
            profiles = (counts + assigned) / (class_rows + rows * mix + 1e-300)
        share = _distance(window, np.where(class_rows > 0, as_counted, profiles) @ mix)
        return share if share >= leniency * SMALLEST_MISFIT else None

    def are_hard_labels(self, scores: Floats) -> bool:
        """Whether rows hold only 0s and 1s, which even the surest class would not give."""
        if not _one_hot(scores[-20:]).all():
            return False
        surest = (self._sure + 0.5) / (self._counts.sum(axis=0) + 0.5)
        chance = surest[self._counts.any(axis=0)].max() ** len(scores)
        return bool(chance < 1e-6 and _one_hot(scores).all())


def contradicted(audit: Audit, estimate: Estimate, rows: float, firing: bool) -> int | None:
    """The class whose labels most clearly rule out the estimate for the same rows, if any."""
    mix, spread = estimate.prevalence, estimate.spread
    normal = NormalDist()
    z = -normal.inv_cdf(normal.cdf(-AUDIT_Z) / (1 if len(mix) == 2 else len(mix)))
    variance = audit.label_variance + (z / 2 / audit.labels) ** 2
    variance += (spread.per_row(mix) - mix * (1 - mix)) / rows + spread.from_reference(mix, z)
    distances = np.abs(audit.prevalence - mix) / np.sqrt(variance)
    worst = 1 if len(mix) == 2 else int(distances.argmax())
    return worst if distances.max() > z * (CLEARING if firing else 1) else None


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


def _distance(first: Floats, second: Floats) -> float:
    return float(np.abs(first - second).sum() / 2)
