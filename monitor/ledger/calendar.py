"""Hours, days, weeks and months on a model's own wall clock."""

import re
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from monitor.arrays import Floats, Integers, firsts_of
from monitor.config.values import DAY, HOUR
from monitor.errors import ConfigError

WEEK_HOURS = 168
_QUARTER = HOUR / 4  # clocks change on the quarter hour
_EPOCH = date(1970, 1, 1)
_MONDAY = -3  # the day number of one, as 1970 began on a Thursday
_UNITS: dict[str, Literal["day", "week", "month"]] = {
    **dict.fromkeys(("d", "day", "days"), "day"),
    **dict.fromkeys(("w", "week", "weeks"), "week"),
    **dict.fromkeys(("m", "mo", "month", "months"), "month"),
}


class Period(NamedTuple):
    """A length of calendar time."""

    length: int
    unit: Literal["day", "week", "month"]

    @classmethod
    def parse(cls, text: str) -> "Period":
        """
        >>> Period.parse("1w") == Period.parse("7d") == Period.parse("week")
        True
        """
        found = re.fullmatch(r"([1-9]\d{0,2})? ?([a-z]+)", text.strip().lower(), re.ASCII)
        if not found or found[2] not in _UNITS:
            raise ConfigError(f"{text[:50]!r} is no period. Write 1d, 1w or 1mo")
        length, unit = int(found[1] or 1), _UNITS[found[2]]
        return cls(length // 7, "week") if unit == "day" and not length % 7 else cls(length, unit)

    def __str__(self) -> str:
        return self.unit if self.length == 1 else f"{self.length} {self.unit}s"

    def numbers(self, days: Integers) -> Integers:
        """Each day's period. Neighbouring periods differ by 1."""
        if self.unit == "month":
            months: Integers = days.astype("datetime64[D]").astype("datetime64[M]").astype(int)
            return months // self.length
        return days // self.length if self.unit == "day" else (days - _MONDAY) // (7 * self.length)

    def start(self, number: int, timezone: str) -> datetime:
        count = number * self.length
        if self.unit == "month":
            first = date(_EPOCH.year + count // 12, count % 12 + 1, 1)
        else:
            first = _EPOCH + timedelta(count if self.unit == "day" else 7 * count + _MONDAY)
        return datetime.combine(first, time(), UTC if timezone == "UTC" else ZoneInfo(timezone))


def local(times: Floats, timezone: str) -> Floats:
    """Seconds since 1970 as the zone's clocks show them. Times in order are quickest."""
    if timezone == "UTC" or not len(times):
        return times
    days = times // DAY
    firsts = firsts_of(days)
    ends = np.array([_offsets_of_day(day, timezone) for day in days[firsts].tolist()])
    offsets, at_end = np.repeat(ends, np.diff(firsts, append=len(times)), axis=0).T
    if (changing := offsets != at_end).any():
        quarters, places = np.unique(times[changing] // _QUARTER, return_inverse=True)
        offsets[changing] = np.array([_offset(q * _QUARTER, timezone) for q in quarters])[places]
    shown: Floats = times + offsets
    return shown


def week_hours(local_times: Floats) -> Integers:
    """From 0, for the first hour of Monday, to 167."""
    return ((local_times // HOUR).astype(np.int64) - 24 * _MONDAY) % WEEK_HOURS


@lru_cache(maxsize=4096)
def _offsets_of_day(day: float, timezone: str) -> tuple[float, float]:
    return _offset(day * DAY, timezone), _offset((day + 1) * DAY, timezone)


def _offset(time: float, timezone: str) -> float:
    offset = datetime.fromtimestamp(time, ZoneInfo(timezone)).utcoffset()
    return offset.total_seconds() if offset else 0
