"""Class shares with their 95% interval, and the noise that label shift gives them."""

from typing import NamedTuple, Self

import numpy as np

from monitor.arrays import Floats
from monitor.quantify.profile import Voting

Z95 = 1.959964


class Shares(NamedTuple):
    prevalence: Floats
    lower: Floats
    upper: Floats

    @property
    def width(self) -> Floats:
        return self.upper - self.lower

    @property
    def variance(self) -> Floats:
        """That of a normal error with so wide an interval."""
        variance: Floats = np.square(self.width / (2 * Z95))
        return variance

    def holding(self, lower: Floats, upper: Floats) -> "Shares":
        """With the interval widened to take in another."""
        return Shares(self.prevalence, np.minimum(self.lower, lower), np.maximum(self.upper, upper))


def around(mix: Floats, down: Floats, up: Floats) -> Shares:
    """An end that only float32's rounding keeps from 0 or 1 is put there."""
    lower, upper = mix - down, mix + up
    return Shares(mix, np.where(lower > 1e-7, lower, 0), np.where(upper < 1 - 1e-7, upper, 1))


def normalised(values: Floats) -> Floats:
    shares: Floats = values / (values.sum(axis=-1, keepdims=True) + 1e-300)
    return shares


class Spread(NamedTuple):
    """Variances of the vote for each class, among its own rows and among all the others."""

    own: Floats
    others: Floats
    # The same for the reference's mean vote.
    own_reference: Floats
    others_reference: Floats
    # What one more badly scored reference row would add to those.
    own_unseen: Floats
    others_unseen: Floats

    @classmethod
    def of(cls, voting: Voting, variances: Floats, mix: Floats) -> Self:
        """`variances` are each vote's within each class. The others are in the shares of `mix`."""
        classes, rows, heaviness = mix.shape[-1], voting.class_rows, voting.heaviness
        others = normalised((1 - np.eye(classes)) * (mix[..., None, :] + 1e-6))
        rounding = (1e-5 * np.abs(voting.inverse) @ voting.anchor) ** 2  # of a float32 mean
        # What is unknown of one class is shared among all that it could be taken for.
        rivals = classes - 1
        own_rows = rows / heaviness.diagonal()
        per_row = others * (heaviness / (rows + 1 - 1 / rivals))
        own, among_others = np.diagonal(variances, axis1=-2, axis2=-1), variances * others
        return cls(
            own=own,
            others=among_others.sum(axis=-1),
            own_reference=own / own_rows + rounding,
            others_reference=(among_others * per_row).sum(axis=-1) + rounding,
            own_unseen=voting.ranges / own_rows**2,
            others_unseen=voting.ranges * np.square(per_row).sum(axis=-1) / rivals,
        )

    def _reference_terms(self, z: float) -> tuple[Floats, Floats]:
        """A reference that happens to hold few mistakes looks surer than it is, so add some, as
        Agresti and Coull's interval does. At 95% that is half a row, like Jeffreys' prior."""
        unseen = z**2 / 8
        return (
            self.own_reference + unseen * self.own_unseen,
            self.others_reference + unseen * self.others_unseen,
        )

    def from_reference(self, share: Floats, z: float) -> Floats:
        own, others = self._reference_terms(z)
        return share**2 * own + (1 - share) ** 2 * others

    def about_realised(self, share: Floats, rows: Floats | float) -> Floats:
        """The estimate's variance about the shares that these very rows have."""
        in_rows = (share * self.own + (1 - share) * self.others) / rows
        return in_rows + self.from_reference(share, Z95)

    def interval(self, mix: Floats, rows: Floats | float) -> Shares:
        """The shares that lie within 1.96 of their own standard error of `mix`.

        As in Wilson's interval, the variance is that of the share being tried, so the interval
        is lopsided near 0 and 1, and reaches them where the reference cannot rule them out.
        """
        own, others = self._reference_terms(Z95)
        # (share - mix)**2 - Z95**2 * variance(share), as a quadratic in the step from mix.
        square = 1 - Z95**2 * (own + others - 1 / rows)
        tilt = (1 - 2 * mix + self.own - self.others) / rows + 2 * (mix * own - (1 - mix) * others)
        half = Z95**2 * tilt / 2
        constant = Z95**2 * (self.about_realised(mix, rows) + mix * (1 - mix) / rows)
        with np.errstate(invalid="ignore", divide="ignore"):
            root = np.sqrt(half**2 + square * constant)
            down = np.where(root + half > 0, constant / (root + half), 1)
            up = np.where(root - half > 0, constant / (root - half), 1)
        return Shares(mix, np.maximum(mix - down, 0), np.minimum(mix + up, 1))
