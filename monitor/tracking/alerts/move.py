"""The figure that an alert puts on one class."""

from collections.abc import Callable

import msgspec

from monitor.arrays import Floats
from monitor.drift.history import Buckets
from monitor.drift.response import Response
from monitor.quantify.hedge import Shares

# From some rows' mean calibrated score and their estimate under label shift, the best estimate.
Hedge = Callable[[Floats, Shares], Shares]


class Move(msgspec.Struct, frozen=True, omit_defaults=True):
    """A class's share over the stretch that shows it."""

    share: float
    lower: float
    upper: float
    start: float
    end: float | None = None  # once the newest rows are back to normal

    @classmethod
    def of(cls, shares: Shares, index: int, start: float, end: float | None = None) -> "Move":
        share, lower, upper = (float(values[index]) for values in shares)
        return cls(share, lower, upper, start, end)


def measure(buckets: Buckets, response: Response, hedge: Hedge) -> Shares:
    mean = buckets.mean()
    return hedge(mean, response.shares(response.votes(mean), buckets.together()))
