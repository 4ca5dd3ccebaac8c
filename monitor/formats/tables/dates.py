"""Dates such as 21/11/2026, as spreadsheets save them. Only a whole column shows their order."""

import re
from typing import Any

from monitor.formats.tables.table import sampled

MONTHS = 12
_SLASHED = re.compile(
    r"\s*(\d\d?)[/-](\d\d?)[/-](\d{4})(?:,? +(\d\d?)(:[\d:.]+) ?([AP]M)?)?\s*", re.IGNORECASE
)


class SlashedDates:
    """The first chunk that has such dates decides for the file, so all are read or none."""

    def __init__(self) -> None:
        self._orders: set[int] | None = None  # the places in a date at which days were seen

    def as_iso(self, cells: Any) -> Any:
        if type(cells) is not list or not any(map(_match, sampled(cells, 20))):
            return cells
        dates = list(map(_match, cells))
        if self._orders is None:
            self._orders = {at for date in dates if date for at in (1, 2) if int(date[at]) > MONTHS}
        if len(self._orders) != 1:
            return cells
        (day,) = self._orders
        return [_iso(date, day) if date else cell for date, cell in zip(dates, cells, strict=True)]


def _match(cell: Any) -> re.Match[str] | None:
    return _SLASHED.fullmatch(cell) if type(cell) is str else None


def _iso(date: re.Match[str], day: int) -> str:
    year, hour, rest, half = date.groups()[2:]
    hours = int(hour or 0) % 12 + 12 * (half.upper() == "PM") if half else int(hour or 0)
    return f"{year}-{date[3 - day]:0>2}-{date[day]:0>2}T{hours:02}{rest or ':00'}"
