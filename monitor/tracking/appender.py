"""Adds rows to the end of a long table, without copying all of it each time."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.arrays import is_constant, join_rows
from monitor.rows import Rows

SPARE = 1 / 8  # of a column's length, left free after it


class Appender:
    """No table that it has given ever changes, as it writes only past the longest."""

    def __init__(self) -> None:
        self._rooms: dict[int, tuple[NDArray[Any], int]] = {}  # by column, and how far filled

    def join(self, rows: Rows, new: Rows) -> Rows:
        """As `Rows.join`, for two tables that are each in order of time."""
        if not len(rows) or not len(new) or new.times[0] < rows.times[-1]:
            self._rooms = {}
            return Rows.join([rows, new])
        columns = zip(*map(msgspec.structs.astuple, (rows, new)), strict=True)
        return Rows(*(self._extended(at, *pair) for at, pair in enumerate(columns)))

    def _extended(self, at: int, column: NDArray[Any], more: NDArray[Any]) -> NDArray[Any]:
        if is_constant(column) or not column.size:
            return join_rows([column, more])
        room, filled = self._rooms.get(at, (more[:0], 0))
        first, end = len(column), len(column) + len(more)
        # `replay` goes back, and adds the same rows again.
        known = room[first : min(filled, end)]
        fits = end <= len(room) and np.may_share_memory(column[:1], room[:1])
        if not (fits and np.array_equal(known, more[: len(known)])):
            room, filled = (
                np.empty((int(end * (1 + SPARE)), *column.shape[1:]), column.dtype),
                first,
            )
            room[:first] = column
        room[filled:end] = more[filled - first :]
        self._rooms[at] = room, max(filled, end)
        return room[:end]
