"""What a request for a model's days, weeks or months asks for."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import tzinfo

from monitor.errors import ConfigError
from monitor.formats.cells import times
from monitor.report import PeriodReport


def between(
    reports: Sequence[PeriodReport], query: Mapping[str, str], zone: tzinfo
) -> list[PeriodReport]:
    """Those that overlap the time from the query's `start` up to its `end`."""

    def bound(key: str, default: float) -> float:
        if not query.get(key):
            return default
        # In a query, the + of an offset that was not escaped has become a space.
        (seconds,), faults = times([re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)", "+", query[key])], zone)
        if faults or math.isnan(seconds):
            raise ConfigError(f"{key} is {query[key][:50]!r}. Write a date like 2027-01-04")
        return float(seconds)

    start, end = bound("start", -math.inf), bound("end", math.inf)
    return [
        each for each in reports if each.end.timestamp() > start and each.start.timestamp() < end
    ]
