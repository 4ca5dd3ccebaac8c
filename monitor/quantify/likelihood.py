"""How likely some scores are under a class mix: the passes over them that EMQ makes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from monitor.arrays import Floats, Selection, take_rows

BLOCK_ROWS = 16_000  # keeps temporaries in the cache, and float32 sums short
BLOCK_BYTES = 2**19  # of scores, which are then still in the cache for their second product
# The curvature comes from a sample of about so many rows, which makes it right to a tenth or so.
SAMPLE_ROWS, SAMPLE_ROWS_A_CLASS, MOST_SAMPLE_ROWS = 4000, 60, 10_000
FEW_ROWS = 10  # of a class in an even sample, below which its curvature is a matter of luck
BY_COLUMN = 16  # below which a sample is quicker stored by column
# In place of random numbers: multiples of the golden ratio spread evenly between 0 and 1.
_LOTS = (np.arange(1, 4100) * (1 + 5**0.5) / 2 % 1).astype(np.float32)
_NO_DENORMALS = 1e-17  # added to a sample's scores, as float32 is slow on far smaller squares

Check = Callable[[Floats, int], None]  # of some scores, and the number of their first row


@dataclass(frozen=True)
class Likelihood:
    """How likely (n, k) scores are under a mix. A row may stand for `weights` rows."""

    scores: Floats
    prior: Floats
    weights: Floats | None = None

    def _factors(self, mix: Floats) -> Floats:
        return (mix / self.prior).astype(self.scores.dtype)

    def _blocks(self) -> Iterator[slice]:
        # Scores that are stored by column need long runs, to be read at full speed.
        by_row = self.scores.strides[0] > self.scores.strides[1]
        rows = min(BLOCK_BYTES // self.scores[0].nbytes + 1, BLOCK_ROWS) if by_row else BLOCK_ROWS
        return (slice(first, first + rows) for first in range(0, len(self.scores), rows))

    def value(self, mix: Floats) -> float:
        logs = np.log(self.scores @ self._factors(mix), dtype=float)
        return float(np.average(logs, weights=self.weights))

    def gain(self, mix: Floats) -> Floats:
        """The gradient. Times `mix`, it is the mean posterior under that mix."""
        return self.survey(mix)[0]

    def survey(
        self, mix: Floats, check: Check | None = None, *, rarity: bool = False
    ) -> tuple[Floats, Floats | None]:
        """In one pass: the gain, the `check` of each block, and perhaps each row's rarity.

        That is its posterior for each class over that class's share, summed.
        """
        factors, total, rarities = self._factors(mix), np.zeros(len(mix)), []
        flat = self._factors(np.ones(len(mix))) if rarity else None
        for rows in self._blocks():
            block, weights = self.scores[rows], 1 if self.weights is None else self.weights[rows]
            if check:
                check(block, rows.start)
            likelihoods = block @ factors
            if flat is not None:
                rarities.append(block @ flat / likelihoods)
            total += np.divide(weights, likelihoods, out=likelihoods) @ block
        total /= self.prior
        return total / (total @ mix), np.concatenate(rarities) if rarity else None

    def _sample_rows(self, effort: int) -> int:
        rows = min(SAMPLE_ROWS + SAMPLE_ROWS_A_CLASS * len(self.prior), MOST_SAMPLE_ROWS)
        return int(rows * 3 ** max(effort - 1, 0))

    def needs_rarity(self, mix: Floats, effort: int) -> bool:
        """Whether an even sample will not do. With two classes, another pass is cheaper."""
        wanted = self._sample_rows(effort)
        even = effort == 0 and (len(mix) == 2 or mix.min() * wanted > FEW_ROWS)
        return not even and wanted <= len(self.scores) / 2

    def sample(self, effort: int, rarity: Floats | None) -> "Likelihood":
        """Rows that stand for all of these, and grow in number with `effort`."""
        count, wanted = len(self.scores), self._sample_rows(effort)
        # An odd stride, so that traffic that alternates between classes shows them all.
        picked: Selection = slice(None, None, count // wanted | 1)
        weights = None if self.weights is None else self.weights[picked]
        if rarity is not None:
            # About as many rows of each class, since the rare ones are where a plain sample fails.
            certain = np.minimum(rarity, count / 100).sum() / wanted  # the rarity of a sure pick
            picked = (rarity > np.resize(_LOTS * certain, count)).nonzero()[0]
            weights = np.maximum(certain / rarity[picked], 1)
            weights = weights if self.weights is None else weights * self.weights[picked]
        order: Literal["F", "C"] = "F" if len(self.prior) < BY_COLUMN else "C"
        rows = np.add(take_rows(self.scores, picked), _NO_DENORMALS, dtype="f4", order=order)
        return Likelihood(rows, self.prior, None if weights is None else weights.astype("f4"))

    def curvature(self, mix: Floats, gain: Floats) -> Floats:
        """The negated Hessian of the rows that these are a sample of, which have this `gain`."""
        scale = 1 / (self.scores @ self._factors(mix))
        scale *= np.sqrt(
            1 / len(scale) if self.weights is None else self.weights / self.weights.sum()
        )
        scaled = self.scores * scale[:, None]
        sampled = scaled.T @ scaled / np.outer(self.prior, self.prior)
        # Over all rows, `curvature @ mix` is the gain. That undoes most of a sample's luck.
        match = np.sqrt(gain / np.maximum(sampled @ mix, 1e-3 * gain + 1e-300))
        curvature: Floats = sampled * np.outer(match, match)
        return curvature
