"""Single values, and columns of them, as numbers, times and text."""

import math
import re
import struct
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Texts
from monitor.config.values import DAY
from monitor.errors import RefusedError, show
from monitor.formats.schema import MISSING
from monitor.names import loose, plain_name

Faults = dict[int, RefusedError]  # by the index of the cell

ID_FIELDS = ("id", "entity_id")

_FLOATS = list[float]
_INVISIBLE = "\0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"  # padding, too
_YEAR_1980 = 315_532_800
_DATE_DIGITS = re.compile(r"(199\d|20\d\d)(\d\d)(\d\d)(?:(\d\d)(?:(\d\d)(?:(\d\d)(?:\d{3})?)?)?)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")  # 1,500 is one and a half in some countries
_LAST_SECOND = 1e10  # in the year 2286. Larger epochs are in smaller units.
_UNITS = np.array([1, 1e3, 1e6, 1e9])
_UNIT_STARTS = _UNITS[1:] * 1e8
# As in HTTP's and e-mail's dates. Other zones' names, AM and PM would be dropped unread.
_MONTH_NAME = re.compile(
    r"^(?:\w{3}, )?\d\d? [A-Za-z]+ \d{4}( [\d:]+(?: GMT| UTC| \+\d{4}| -(?!0000)\d{4})?)?$"
)
# As databases and spreadsheets write them: 2027/1/2 6:00, 02.01.2027, 1/13/2027 6:00 PM, 2027-01.
_DATE = re.compile(
    r"(\d{4}|\d\d?)([./-])(\d\d?)(?:\2(\d{4}|\d\d?))?(?!\d)"
    r"(?:,?[ T]+(\d\d?)(:[\d:.]+) ?([AP]M)?)?(.*)"
)
_SLASHED = re.compile(r"\s*(\d\d?)[/-](\d\d?)[/-]\d{4}")
_MONTHS = 12
# By the decimal mark: a number whose thousands are marked too.
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(?:[,'\s]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(?:[.'\s]\d{3})+(?:,\d*)?"),
}


class Miscount(NamedTuple):
    """Stands in each cell of a field whose list is not as long as the rows are many."""

    cells: int
    rows: int


def numbers(values: Sequence[Any] | Floats) -> Floats:
    """Cells as float64. Numbers in quotes count. Other text, booleans and null are NaN."""
    if isinstance(values, np.ndarray):
        return values
    try:
        values = msgspec.convert(values, _FLOATS, strict=False)
    except (ValueError, OverflowError):
        values = [value if type(value) is float else _number(value) for value in values]
    array = np.empty(len(values))
    struct.pack_into(f"{len(values)}d", array.data, 0, *values)  # Twice as quick as np.array.
    return array


def numbers_or_blanks(values: Sequence[Any] | Floats) -> Floats:
    """Where a cell may be empty: NaN for that, and infinity for any other that is no number."""
    found = numbers(values)
    if found is not values:
        for at in np.flatnonzero(np.isnan(found)).tolist():
            cell = values[at]
            if not (type(cell) is float or cell is None or loose(str(cell)) in MISSING):
                found[at] = math.inf
    return found


def is_number(value: Any) -> bool:
    return type(value) in (float, int) or (type(value) is str and not math.isnan(_number(value)))


def _number(cell: Any) -> float:
    if type(cell) is not str:
        return cell if type(cell) is int and abs(cell) < 1e300 else math.nan
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    # No score is in the thousands, so a comma can only be a decimal one.
    cell = cell.strip().replace(",", ".")
    try:
        return float(cell[:-1]) / 100 if cell.endswith("%") else float(cell)
    except ValueError:
        return math.nan


def _plain_text(name: str) -> str:
    return plain_name(name.strip().strip(_INVISIBLE))


def _plain_id(name: str) -> str:
    """A data frame writes 7 as 7.0 once its column has an empty cell."""
    name = _plain_text(name)
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def text(value: Any, field: str, limit: int) -> str:
    """A name or an id. Numbers and booleans become their JSON text, and null is none."""
    if value is None or value != value:
        return ""
    if isinstance(value, int | float):
        value = str(value).lower()
    elif not isinstance(value, str):
        raise RefusedError("malformed", f"{field} is {show(value)}. Send text or a number")
    value = _plain_id(value) if field in ID_FIELDS else _plain_text(value)
    if len(value) > limit:
        raise RefusedError("over_limit", f"{field} is over {limit} characters long. Shorten it")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise RefusedError("malformed", f"{field} {show(value)} is not UTF-8. Save it so") from None
    return str(value)


def texts(cells: Sequence[Any], field: str, limit: int) -> tuple[Texts, Faults]:
    with suppress(ValueError):  # Unless every cell is sound text, each is read on its own.
        cells = msgspec.convert(_integers_as_text(cells), _short_texts(limit))
        joined = "".join(cells)
        joined.encode()
        tidy = str.strip if joined.isascii() and "\0" not in joined else _plain_text
        if field in ID_FIELDS and "." in joined and ".0" in joined:  # One letter is found sooner.
            tidy = _plain_id
        return np.fromiter(map(tidy, cells), object, len(cells)), {}
    values, faults = each(lambda cell: text(cell, field, limit), cells, field, "")
    return np.fromiter(values, object, len(cells)), faults


def _integers_as_text(cells: Sequence[Any]) -> Sequence[Any]:
    if not len(cells) or type(cells[0]) is not int:
        return cells
    return msgspec.json.encode(msgspec.convert(cells, list[int]))[1:-1].decode().split(",")


@cache
def _short_texts(limit: int) -> Any:
    return list[Annotated[str, msgspec.Meta(max_length=limit)]]


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """A point or a comma, if these numbers show one. 1,500 alone does not.

    >>> decimal_mark(["1,500", "0,25"]), decimal_mark(["1,500.0"]), decimal_mark(["1,500"])
    (',', '.', None)
    """
    marks = {
        mark
        for cell in cells
        for mark, other in (".,", ",.")
        if type(cell) is str and cell.rfind(mark) > cell.rfind(other)
        if not _GROUPED[other].fullmatch(cell) and is_number(cell.replace(other, ""))
    }
    return marks.pop() if len(marks) == 1 else None


def with_points(cells: Sequence[Any], mark: str) -> list[Any]:
    """Numbers that were written with this decimal mark, without their marks for thousands."""
    grouped = _GROUPED[mark].fullmatch
    plain = (re.sub(f"[^0-9{mark}]", "", c) if type(c) is str and grouped(c) else c for c in cells)
    return [cell.replace(mark, ".") if type(cell) is str else cell for cell in plain]


def weights(cells: Sequence[Any]) -> tuple[Floats, Faults]:
    """An empty cell is a fault: among weights of any scale, no guess is safe."""
    values, (least, most) = numbers(cells), limits.WEIGHTS
    bad = np.flatnonzero(~((values >= least) & (values <= most) | (values == 0))).tolist()
    with suppress(TypeError):  # as a rule, the cells are all text or none is
        if "," in "".join(cells):
            bad += [at for at, cell in enumerate(cells) if _THOUSANDS.fullmatch(cell)]

    def refuse(cell: Any) -> None:
        shown = "empty" if cell is None or cell == "" else show(cell)
        raise RefusedError(
            "bad_weight",
            f"sample_weight is {shown}. Send 0, or a plain number from {least:g} to {most:g}",
        )

    refusals = each(refuse, [cells[at] for at in bad], "sample_weight", None)[1]
    return values, dict(zip(bad, refusals.values(), strict=True))


def times(
    cells: Sequence[Any], zone: tzinfo, day_first: bool | None = None
) -> tuple[Floats, Faults]:
    """Epoch seconds, NaN for an empty cell.

    >>> from datetime import UTC
    >>> times(["2027-01-02T06:00:00Z", 1798869600000, None], UTC)[0].tolist()
    [1798869600.0, 1798869600.0, nan]
    """
    faults: Faults = {}
    try:
        epochs = numbers(msgspec.convert(cells, _FLOATS, strict=False))
    except (ValueError, OverflowError):
        values, faults = each(
            lambda cell: _epoch(cell, zone, day_first), cells, "timestamp", math.nan
        )
        epochs = numbers(values)
    seconds = epochs / _UNITS[_UNIT_STARTS.searchsorted(epochs)]
    unlikely = ((seconds < _YEAR_1980) | (seconds > time.time() + DAY)).nonzero()[0]
    if len(unlikely):
        _read_dates(epochs, seconds, unlikely, zone)
        for index in ((seconds < 0) | (seconds > _LAST_SECOND)).nonzero()[0].tolist():
            faults[index] = _bad_time(cells[index])
    return seconds, faults


def _read_dates(epochs: Floats, seconds: Floats, unlikely: Integers, zone: tzinfo) -> None:
    """Where most of the unlikely times spell a date, as 20270102 does, take them for one."""

    def spelled(number: float) -> float:
        if found := _DATE_DIGITS.fullmatch(f"{number:.0f}"):
            with suppress(ValueError):
                year, month, day, hour, minute, second = map(int, found.groups("0"))
                return datetime(year, month, day, hour, minute, second, tzinfo=zone).timestamp()
        return -1.0

    sample = epochs[unlikely[:: len(unlikely) // 50 + 1]].tolist()
    if 4 * sum(spelled(number) > 0 for number in sample) >= 3 * len(sample):
        distinct, places = np.unique(epochs[unlikely], return_inverse=True)
        seconds[unlikely] = np.array(list(map(spelled, distinct.tolist())))[places]


def _epoch(cell: Any, zone: tzinfo, day_first: bool | None) -> float:
    try:
        if type(cell) is not str:
            if type(cell) is bool:
                raise TypeError
            return math.nan if cell is None else float(cell)
        if cell[4:5] != "-":
            with suppress(ValueError):
                return float(cell.strip().replace(",", ".") or "nan")
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            if worded := _MONTH_NAME.search(cell):
                moment = parsedate_to_datetime(cell if worded[1] else f"{cell} 00:00")
            else:
                moment = datetime.fromisoformat(_as_iso(cell, day_first))
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except (TypeError, ValueError, OverflowError):
        raise _bad_time(cell) from None
    if seconds > _LAST_SECOND:
        raise _bad_time(cell)
    return seconds


def _as_iso(cell: str, day_first: bool | None) -> str:
    if not (found := _DATE.fullmatch(cell := cell.strip().upper().replace(" UTC", "Z"))):
        return cell
    year, mark, month, day, hour, minutes, half, rest = found.groups("")
    if len(day) == len("YYYY"):
        if mark != "." and day_first is None:  # With dots, the day always comes first.
            return cell
        year, month, day = (day, month, year) if day_first or mark == "." else (day, year, month)
    hours = int(hour) % 12 + 12 * (half == "PM") if half else hour
    return f"{year}-{month:0>2}-{day or 1:0>2}" + (hour and f"T{hours:0>2}{minutes}") + rest


def is_slashed(cell: Any) -> bool:
    """Whether this is a date such as 1/2/2027, whose order only other dates can show."""
    return type(cell) is str and _SLASHED.match(cell) is not None


def is_day_first(cells: Iterable[Any]) -> bool | None:
    """By the days past the 12th. None if there are none, or they disagree.

    >>> is_day_first(["01/12/2026", "13/12/2026"]), is_day_first(["01/12/2026"])
    (True, None)
    """
    dates = filter(None, map(_SLASHED.match, {cell[:10] for cell in cells if type(cell) is str}))
    places = {place for date in dates for place in (1, 2) if int(date[place]) > _MONTHS}
    return places == {1} if len(places) == 1 else None


def _bad_time(cell: Any) -> RefusedError:
    return RefusedError(
        "bad_timestamp",
        f"timestamp {show(cell)} is neither ISO 8601 nor an epoch time, and day and month are "
        "never guessed. Write it like 2027-01-02T06:00:00Z",
    )


def each(
    convert: Callable[[Any], Any], cells: Sequence[Any], field: str, blank: Any
) -> tuple[list[Any], Faults]:
    values, faults = [], {}
    for cell in cells:
        try:
            if type(cell) is Miscount:
                raise RefusedError(
                    "malformed",
                    f"{field} has {cell.cells} values for {cell.rows} rows. Send one, or one each",
                )
            values.append(convert(cell))
        except RefusedError as refusal:
            faults[len(values)] = refusal.with_traceback(None)
            values.append(blank)
    return values, faults
