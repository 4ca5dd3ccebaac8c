"""Days, weeks and months, by the numbers of a model's local days."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from monitor.arrays import Integers
from monitor.errors import ConfigError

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
