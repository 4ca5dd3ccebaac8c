"""Times on a model's own wall clock, which governs its days and weeks."""

from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.config.values import DAY, HOUR

WEEK_HOURS = 168
_EPOCH_HOUR = 72  # 1970 began on a Thursday, and weeks begin on Monday
_QUARTER = HOUR / 4  # clocks change on the quarter hour


def local(times: Floats, timezone: str) -> Floats:
    """Seconds since 1970 as the zone's clocks show them. Times in order are quickest."""
    if timezone == "UTC" or not len(times):
        return times
    days = times // DAY
    firsts = np.flatnonzero(np.diff(days, prepend=np.nan))
    ends = np.array([_offsets_of_day(day, timezone) for day in days[firsts].tolist()])
    offsets, at_end = np.repeat(ends, np.diff(firsts, append=len(times)), axis=0).T
    if (changing := offsets != at_end).any():
        quarters, places = np.unique(times[changing] // _QUARTER, return_inverse=True)
        offsets[changing] = np.array([_offset(q * _QUARTER, timezone) for q in quarters])[places]
    shown: Floats = times + offsets
    return shown


def day_of(time: float, timezone: str) -> int:
    """The number of the local day."""
    return int((time + (0 if timezone == "UTC" else _offset(time, timezone))) // DAY)


def day_start(time: float, timezone: str) -> float:
    """The last local midnight."""
    zone = ZoneInfo(timezone) if timezone != "UTC" else UTC
    return datetime.fromtimestamp(time, zone).replace(hour=0, minute=0, second=0).timestamp() // 1


def week_hours(local_times: Floats) -> Integers:
    """From 0, for the first hour of Monday, to 167."""
    return ((local_times // HOUR).astype(np.int64) + _EPOCH_HOUR) % WEEK_HOURS


@lru_cache(maxsize=4096)
def _offsets_of_day(day: float, timezone: str) -> tuple[float, float]:
    return _offset(day * DAY, timezone), _offset((day + 1) * DAY, timezone)


def _offset(time: float, timezone: str) -> float:
    offset = datetime.fromtimestamp(time, ZoneInfo(timezone)).utcoffset()
    return offset.total_seconds() if offset else 0
