"""How far a stream strains the assumption that only the class mix changes.

Under label shift, any statistic of a window is the reference's classes mixed at the window's
shares. This compares three smooth functions of each class's posterior, and sets aside what a
change of that class's share would explain. Counts in bands would also react to harmless moves
far from any boundary.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.quantify.correction import ClassProfiles
from monitor.quantify.weights import cautious_rows

MOST_CLASSES = 16  # the largest are compared. More would cost time and add little power
MOST_CELLS, MOST_ROWS = 100_000, 20_000  # of a window, which bounds the time taken
# A reference may lack the odd rows that a window holds. Allow for one that is this far off.
ODD_ROW = 0.1
MEMORY = 20.0  # windows. From 3 to 30 it makes little difference
# Standard deviations by which the mean strain must exceed what label shift gives. A mean of many
# windows is nearly normal. One draw, of a lone window or of the reference, has a longer tail.
MANY_DRAWS_Z, ONE_DRAW_Z = 0.8, 2.3
SUDDEN_Z = 4.0  # the same for the newest window alone, so that a sudden break counts at once
# The root of a chi-square with two degrees of freedom, over 2: its variance under label shift.
_ROOT_VARIANCE = 1 - math.pi / 4


class Strain(NamedTuple):
    """One window's distance from the nearest mix of the reference's classes."""

    size: float  # in standard errors: near 1 under label shift
    reference_part: float  # of its noise. That part is drawn once, and never averages out
    tests: float  # about how many independent ones it pools
    rows: float  # the effective number that it was measured on


class StrainTest:
    def __init__(self, profiles: ClassProfiles) -> None:
        classes = len(profiles.prior)
        # With two classes, each one's posterior says the same.
        tested = 1 if classes == 2 else MOST_CLASSES
        self.tested = np.argsort(-profiles.rows, kind="stable")[:tested]
        self._evenly = (1 / profiles.prior).astype(np.float32)
        self._rows = np.maximum(profiles.rows, 1)
        means, squares = [], []
        for features in self.features(profiles.scores).astype(float).transpose(1, 0, 2):
            means.append(features @ profiles.membership)
            products = (features[:, None] * features).reshape(9, -1)
            squares.append((products @ profiles.membership).reshape(3, 3, classes))
        self.means = np.array(means)  # (tested, 3, k)
        self._covariances = np.array(squares) - self.means[:, None] * self.means[:, :, None]
        self._own = self.means[np.arange(len(self.tested)), :, self.tested]
        self._others = np.arange(classes) != self.tested[:, None]

    def features(self, scores: Floats) -> Floats:
        """(3, tested, n). Under an even mix, a rare class's posterior spreads from 0 to 1 too."""
        posterior = scores.T[self.tested] * self._evenly[self.tested, None]
        posterior /= scores @ self._evenly
        unsure = posterior * (1 - posterior)
        return np.stack([posterior, unsure, unsure * (2 * posterior - 1)])

    def measure(self, scores: Floats, weights: Floats | None, mix: Floats) -> Strain:
        """scores: (n, k), calibrated. mix: their estimate under label shift."""
        sample = slice(None, None, len(scores) // min(MOST_CELLS // len(self._own), MOST_ROWS) | 1)
        scores, weights = scores[sample], None if weights is None else weights[sample]
        rows = cautious_rows(len(scores), weights)
        shares = np.full(len(scores), 1 / rows) if weights is None else weights / weights.sum()
        residual = (self.features(scores) @ shares).T - self.means @ _with_every_class(mix, rows)
        return self.of_residual(residual, rows, mix)

    def of_residual(self, residual: Floats, rows: float, mix: Floats) -> Strain:
        """residual: (tested, 3), the mean features less those of the reference's classes."""
        mix = _with_every_class(mix, rows)
        of_reference = self._covariances @ (mix**2 / self._rows)
        odd = ODD_ROW**2 * (rows**-2 + np.square(mix / self._rows).sum())
        precision = np.linalg.inv(of_reference + self._covariances @ (mix / rows) + odd * np.eye(3))
        # Leave out the direction in which a change of the class's own share moves the features.
        others = self._others * mix
        shift = self._own - np.einsum("tfk,tk->tf", self.means, others / others.sum(1)[:, None])
        pull = np.einsum("tfg,tg->tf", precision, shift)
        length = (pull * shift).sum(axis=1) + 1e-30
        precision -= pull[:, None] * pull[:, :, None] / length[:, None, None]

        freedom = 2 * len(shift)
        statistic = np.einsum("tf,tfg,tg->", residual, precision, residual) / freedom
        part = float((precision * of_reference).sum()) / freedom
        # The classes' posteriors move together, so they count as fewer tests than there are.
        tests = math.sqrt(min(len(mix) - 1, MOST_CLASSES))
        return Strain(math.sqrt(max(statistic, 0)), min(part, 1), tests, rows)


def _with_every_class(mix: Floats, rows: float) -> Floats:
    return (mix + 1 / rows) / (1 + len(mix) / rows)


class StrainMemory(msgspec.Struct, frozen=True, array_like=True):
    """The mean strain of the recent past, in which each row counts once."""

    mean: float = 0
    weight: float = 0  # of the rows behind it, fading as the window turns over
    windows: float = 0  # that weight in windows

    def after(self, strain: Strain, new: float, total: float) -> "StrainMemory":
        """With the strain of a window of `total` rows, of which `new` were not yet counted."""
        new = min(new, total) if self.weight else total
        weight = self.weight * (1 - 1 / MEMORY) ** (new / total) + new
        mean = self.mean + (strain.size - self.mean) * new / weight
        # Two windows tell less than two if they overlap, or if one is much the smaller.
        windows = max(min(self.windows + new / total, weight / total, MEMORY), 1)
        return StrainMemory(mean, weight, windows)

    def excess(self, strain: Strain) -> float:
        """The squared strain beyond what label shift may give. 0 while that assumption holds."""
        usual = math.sqrt(1 - _ROOT_VARIANCE / strain.tests)
        spread = math.sqrt(_ROOT_VARIANCE / strain.tests)
        lasting = strain.reference_part**2
        left = lasting + (1 - lasting) / max(self.windows, 1)  # of the variance, after averaging
        bar = (MANY_DRAWS_Z + (ONE_DRAW_Z - MANY_DRAWS_Z) * left) * math.sqrt(left)
        mean = self.mean if self.weight else strain.size
        size = max(mean - bar * spread, strain.size - SUDDEN_Z * spread)
        return size**2 - usual**2 if size > usual else 0.0
