"""With fewer verdicts than classes, many mixes give the same verdicts. This bounds them all.

Take a value for each verdict, whose mean is at least 1 among the rows of one class, and at least 0
among those of every other. Its mean over any rows is then at least that class's share of them. The
lowest such bound is a linear programme's dual. It is solved once, for a few mixes, and each
solution holds at every mix.
"""

from typing import NamedTuple

import numpy as np
import scipy  # which loads each of its parts only when that is used

from monitor.arrays import Floats

MOST_CLASSES = 100  # a resource cap. With more, every share may be anything


class Bounds(NamedTuple):
    values: Floats  # (sides, tries, k, cells). The first side bounds the share's negative
    variances: Floats  # (sides, tries, k, k): of the values' mean in each class of the reference

    @classmethod
    def of(cls, counts: Floats, mix: Floats) -> "Bounds":
        """`counts` are the reference's rows, by cell and class. `mix` is the expected one."""
        (cells, classes), class_rows = counts.shape, counts.sum(axis=0)
        used, known = counts.any(axis=1), class_rows > 0
        chances = counts / np.maximum(class_rows, 1e-9)
        if classes > MOST_CLASSES:
            return cls(np.zeros((2, 0, 1, cells)), np.zeros((2, 0, 1, classes)))
        values = np.zeros((2, 2, classes, cells))
        values[1] = 1
        for side, raised, k in np.ndindex(values.shape[:3]):
            own = np.eye(classes)[k]
            seen = chances[used] @ ((mix + raised * own) / (1 + raised))
            least = ((2 * side - 1) * own)[known]
            if known[k]:
                values[side, raised, k, used] = _lowest(
                    chances[used][:, known], least, seen, counts.sum()
                )
        # A class with no rows may be in any cell.
        values = values if known.all() else np.maximum(values, 0)
        # As elsewhere, half a row is added for what the reference happens to lack.
        unseen = np.ptp(values, axis=-1, keepdims=True) ** 2 / (2 * class_rows + 1)
        spread = np.square(values) @ chances - np.square(values @ chances) + unseen
        return cls(values, np.maximum(spread, 0) / np.maximum(class_rows, 1))

    def at(self, seen: Floats, rows: Floats, z: float) -> tuple[Floats, Floats]:
        """The ends of the interval, for (..., cells) shares of so many rows."""
        means, squares = (np.tensordot(seen, v, (-1, -1)) for v in (self.values, self.values**2))
        rows = rows[..., None, None, :]
        most = np.clip(means[..., 1, :, :].min(axis=-2, initial=1), 0, 1)
        most = np.broadcast_to(most, (*seen.shape[:-1], self.variances.shape[-1]))
        unseen = np.square(z * np.ptp(self.values, axis=-1) / rows)
        variances = np.maximum(squares - means**2, 0) / rows + unseen
        ends = means + z * np.sqrt(variances + np.tensordot(most**2, self.variances, (-1, -1)))
        ends = ends.min(axis=-2, initial=1)
        return np.clip(0 - ends[..., 0, :], 0, 1), np.clip(ends[..., 1, :], 0, 1)


def _lowest(chances: Floats, least: Floats, seen: Floats, rows: float) -> Floats:
    """The values are a constant and a part up or down, which costs about the noise that it adds."""
    noise, terms = np.sqrt(seen / rows), np.c_[np.ones(len(least)), chances.T, -chances.T]
    costs = np.r_[seen.sum(), seen + noise, noise - seen]
    limits = [(None, None)] + [(0, None)] * (2 * len(seen))
    found = scipy.optimize.linprog(costs, -terms, -least, bounds=limits)
    if not found.success:
        return np.full(len(seen), least.max())
    constant, up, down = np.split(found.x, [1, 1 + len(seen)])
    values: Floats = constant + up - down
    return values
