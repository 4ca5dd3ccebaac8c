"""Loops that should converge long before their cap."""

import warnings
from collections.abc import Iterator


def capped(cap: int, work: str) -> Iterator[int]:
    """As `range(cap)`, with a warning if the loop is not left early."""
    yield from range(cap)
    warnings.warn(f"{work} stopped after {cap} steps, so it is rough", RuntimeWarning, stacklevel=2)
