"""A model's labelled scores on held-out data, in memory."""

from dataclasses import dataclass

from monitor.arrays import Floats, Integers, Texts
from monitor.batch import Rejection


@dataclass(frozen=True, eq=False)
class Reference:
    classes: tuple[str, ...]
    scores: Floats  # (n, k) float64, not renormalised
    labels: Integers  # indexes into classes
    segments: Texts | None = None  # "" for none
    skipped: tuple[Rejection, ...] = ()
    entities: Texts | None = None  # "" for none
