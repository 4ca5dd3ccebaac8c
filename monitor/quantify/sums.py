"""Sums over rows. They add up, so any run of rows is described by the sum of its parts' sums.

A row has the weight w, and for each class the score s: its calibrated probability under the
reference's expected mix. Every array has the runs of rows on its leading axes.
"""

from typing import Any, ClassVar, Self

import numpy as np

from monitor.arrays import Floats

# Resource caps on the size of a ledger. The largest classes are tested for drift. The misfit test
# has so many cells, in 2 to 6 bands of confidence for each class.
TESTED_CLASSES, CELLS = 32, 160
FEATURES = 3  # of a tested class's score: see `profile.features`
HALF = np.triu_indices(4)  # see `JudgeSums.moments`
_TINY = 1e-300


def bands(classes: int) -> int:
    return min(max(CELLS // classes, 2), 6)


class Term:
    """One named part of a vector of sums: a single total, or some for each class."""

    def __init__(self, kind: str = "class") -> None:
        self._kind, self.places = kind, dict[int, slice]()

    def size(self, classes: int) -> int:
        residuals, cells = FEATURES * min(classes, TESTED_CLASSES), classes * bands(classes)
        sizes = {"total": 1, "class": classes, "residual": residuals, "cell": cells}
        return (sizes | {"moments": len(HALF[0]) * classes})[self._kind]

    def order(self, order: list[int]) -> list[int]:
        """Its entries, with class `order[i]` moved to position i."""
        size = self.size(len(order))
        if self._kind in ("total", "residual"):
            return list(range(size))
        return [at for old in np.arange(size).reshape(len(order), -1)[order] for at in old]

    def __get__(self, sums: "Terms", _: Any = None) -> Floats:
        return sums.values[..., self.places[sums.classes]]

    def __set__(self, sums: "Terms", value: Floats | float) -> None:
        sums.values[..., self.places[sums.classes]] = value


class Terms:
    """A flat vector for each run of rows, whose parts have names."""

    _widths: ClassVar[dict[tuple[type, int], int]] = {}
    weight: Term
    weight_squares: Term

    def __init__(self, values: Floats, classes: int) -> None:
        self.values, self.classes = values, classes
        self.width(classes)

    @classmethod
    def _terms(cls) -> list[Term]:
        return [each for each in vars(cls).values() if isinstance(each, Term)]

    @classmethod
    def width(cls, classes: int) -> int:
        if (cls, classes) not in cls._widths:
            end = 0
            for term in cls._terms():
                term.places[classes] = slice(end, end := end + term.size(classes))
            cls._widths[cls, classes] = end
        return cls._widths[cls, classes]

    @classmethod
    def zeros(cls, runs: int, classes: int) -> Self:
        return cls(np.zeros((runs, cls.width(classes))), classes)

    def __getitem__(self, runs: Any) -> Self:
        return type(self)(self.values[runs], self.classes)

    def __len__(self) -> int:
        return len(self.values)

    def mean(self, term: Floats) -> Floats:
        return term / (self.weight + _TINY)

    @property
    def effective(self) -> Floats:
        """Kish's number of rows."""
        return self.weight**2 / (self.weight_squares + _TINY)

    def reordered(self, order: list[int]) -> Self:
        starts = ((term, term.places[self.classes].start) for term in self._terms())
        return self[..., [start + at for term, start in starts for at in term.order(order)]]


class Sums(Terms):
    """The order of the terms is part of the stored format."""

    rows = Term("total")
    weight = Term("total")
    weight_squares = Term("total")
    weight_powers = Term("total")  # w**2.5, which shows the heaviest rows. Cubes would overflow
    scores = Term()  # w s
    score_squares = Term()  # w s s
    calls_by_cell = Term("cell")  # w, by the decided class and the confidence in it
    votes = Term()  # w times the row's unbiased guess at the mix
    residuals = Term("residual")  # w times a feature, less what the row's votes imply for it

    # The rows of one entity are alike, so noise is measured on their sums W and S of w and w s.
    entity_weights = Term("total")  # W W
    entity_products = Term()  # W S
    entity_squares = Term()  # S S

    # For the alerts a row counts by e, which is w less a discount for bursts.
    evidence = Term("total")  # e
    evidence_weights = Term("total")  # w e
    anonymous = Term("total")  # e, where no entity is named
    evidence_scores = Term()  # e s
    evidence_products = Term()  # w e s
    evidence_squares = Term()  # w e s s

    # The weight of the rows that a guard applies to.
    certain = Term("total")  # every score is 0 or 1
    off_prior = Term("total")  # they came while the scores contradicted a stated prior
    stuck = Term("total")  # they share one exact score, far more often than in the reference
    stuck_scores = Term()  # w times that score, as the model gave it
    misordered = Term("total")  # they came while the scores fitted far better in another order
    strange = Term("total")  # they are surer, or less sure, than any of the reference's
    strange_scores = Term()  # w times the score as the model gave it

    @property
    def calls(self) -> Floats:
        """The share of the weight that is taken for each class."""
        cells = self.calls_by_cell
        return self.mean(
            cells.reshape(*cells.shape[:-1], self.classes, bands(self.classes)).sum(axis=-1)
        )

    def effective_rows(self) -> Floats:
        """For each class, how many plain rows would give its mean score as precisely.

        Weights often follow the scores, and an entity's rows are alike, so that can be more or
        fewer than Kish's number for the weights.
        """
        mean, kish = self.mean(self.scores), self.effective + 1e-9
        plain = np.maximum(self.mean(self.score_squares) - mean**2, 0) + 1e-7
        seen = self.entity_squares - 2 * mean * self.entity_products + mean**2 * self.entity_weights
        seen = np.maximum(seen, 0) / (self.weight**2 + _TINY) + 1e-7 / kish
        # A gain over Kish's number is not believed where few entities hold the rows, or where the
        # heavy rows may only have missed the class: by the rule of three, if under 3 are expected.
        grouped = 1 - self.weight_squares / (self.entity_weights + _TINY)
        doubt = np.maximum(3 / (3 + kish * mean * (1 - mean)), grouped)
        rows: Floats = plain / np.maximum(seen, seen + doubt * (plain / kish - seen))
        return rows

    def tested_rows(self, effective: Floats | None = None) -> Floats:
        """As `effective_rows`, for a test far out in the tail, which the heaviest rows decide."""
        heavy = (self.weight_powers / (self.weight_squares + _TINY)) ** 2
        by_class = (self.effective_rows() if effective is None else effective).max(
            axis=-1, keepdims=True
        )
        rows: Floats = np.minimum(self.weight / (heavy + _TINY), by_class) + 1e-9
        return rows


class LabelSums(Terms):
    """Over the labelled rows. A label stands for the weight a, and y is 1 for its class."""

    labels = Term("total")
    known = Term("total")  # w: the weight of the labelled rows themselves
    weight = Term("total")  # a
    weight_squares = Term("total")
    truths = Term()  # a y
    scores = Term()  # a s
    hits = Term()  # a y, where the class was decided on
    calls = Term()  # a, where it was
    # These have the weight a a, and give the noise.
    noisy_truths = Term()  # y
    noisy_scores = Term()  # s
    noisy_products = Term()  # y s
    noisy_squares = Term()  # s s
    weight_by_cell = Term("cell")  # what they stand for by their known chances alone
    # Rows that someone looked at, and could not tell, are only in that term and in these.
    unsure = Term("total")  # a
    unsure_scores = Term()  # a s

    @property
    def unsure_share(self) -> Floats:
        return self.unsure / (self.weight + self.unsure + 1e-30)

    @property
    def squares_with_unsure(self) -> Floats:
        """Unsure rows are taken to weigh as the others do. Without others, they count as one."""
        typical = np.where(
            self.weight > 0, self.weight_squares / (self.weight + 1e-30), self.unsure
        )
        squares: Floats = self.weight_squares + typical * self.unsure
        return squares

    def left_open(self, follow: Floats | float = 1) -> tuple[Floats, Floats]:
        """How far down and up the unsure rows may take each share. They are no random sample."""
        share, error = self.unsure_share, self.mean(self.truths - follow * self.scores)
        # The estimate gives them their scores, and the mean error of the other labels.
        given = follow * self.unsure_scores / (self.weight + self.unsure + 1e-30) + share * error
        most = share + np.sqrt(share / (self.effective + 1e-9))  # A sample may hold too few.
        return given.clip(0), (most - given).clip(0)

    def scatter(self, follow: Floats | float = 1) -> Floats:
        """The variance of one label's `y - follow * s`, as it counts in their mean."""
        mean = self.mean(self.truths - follow * self.scores)
        squares = self.noisy_truths + follow * (
            follow * self.noisy_squares - 2 * self.noisy_products
        )
        about_mean = squares - 2 * mean * (self.noisy_truths - follow * self.noisy_scores)
        return np.maximum(about_mean / (self.weight_squares + _TINY) + mean**2, 0)


class JudgeSums(Terms):
    """Over the rows that a judge has labelled. j is 1 for the class that it named."""

    labels = Term("total")
    known = Term("total")  # w
    weight = Term("total")  # a
    weight_squares = Term("total")
    said = Term()  # a j
    scores = Term()  # a s
    # Over the rows with a true label too, by what that stands for.
    pairs = Term("total")
    pair_squares = Term("total")  # a a
    moments = Term("moments")  # for each class, the upper half of a x x', with x = (1, y, j, s)

    @property
    def effective_pairs(self) -> Floats:
        return self.moments[..., :1] ** 2 / (self.pair_squares + _TINY)

    def pair_means(self) -> Floats:
        """(..., k, 4, 4)"""
        halves = self.moments / (self.moments[..., :1] + _TINY)
        halves = halves.reshape(*halves.shape[:-1], self.classes, -1)
        means = np.zeros((*halves.shape[:-1], 4, 4))
        means[..., *HALF] = means[..., *HALF[::-1]] = halves
        return means


def deviance(observed: Floats, expected: Floats) -> Floats:
    """Each cell's term of the G statistic, whose far tail holds for small counts."""
    terms: Floats = 2 * observed * np.log((observed + _TINY) / (expected + _TINY))
    return terms


def two_sample_deviance(one: Floats, rows: Floats, other: Floats, other_rows: Floats) -> Floats:
    """G for two shares, each seen in so many tosses of a coin."""
    pooled = (rows * one + other_rows * other) / (rows + other_rows)
    rest = 1 - pooled
    statistic = rows * (deviance(one, pooled) + deviance(1 - one, rest))
    statistic += other_rows * (deviance(other, pooled) + deviance(1 - other, rest))
    return np.maximum(statistic, 0)
