"""One model's recent rows, in capped memory."""

from typing import TypeVar

import numpy as np

from monitor import limits
from monitor.arrays import Floats, Selection
from monitor.drift.misfit import predictions
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.scores import spread_sample
from monitor.tracking.rows import WHOLE, Prepared, Rows
from monitor.tracking.span import Span

ROWS_TO_SHOW_ROUNDING = 20
Kind = TypeVar("Kind", bound=Rows)


class Window:
    """Rows wait in `arrivals` until `settle` merges them into `rows`.

    One thread may append while another settles: `rows` is replaced, never changed.
    """

    def __init__(self, quantifier: Quantifier, span: Span, cap: int) -> None:
        classes = len(quantifier.classes)
        self.span, self.cap = span, cap
        self._exact = self.quantifier = quantifier
        self._rng = np.random.default_rng(0)
        self._strides: Floats | None = None
        self.arrivals: list[Rows] = []
        self._arrived_rows = 0
        self.rows = self._prepare(
            Rows(
                np.empty(0),
                np.empty((0, classes), np.float32),
                np.empty(0, np.float32),
                np.empty(0, np.uint16),
                np.empty(0, np.uint16),
            )
        )
        self._segment_parts: dict[int, Selection] = {}  # each segment's window, within `rows`

    def rows_of(self, code: int) -> Prepared:
        """The window of the whole or of one segment, as last settled."""
        return self.rows[self._segment_parts.get(code, slice(0))]

    def sample(self, rows: Rows) -> Rows:
        """What to keep of arriving rows. All, except in a flood: new rows show a shift first."""
        strides = self._strides
        if strides is None or self._arrived_rows + len(rows) < self.cap // 10:
            return rows
        return rows.thin(strides, self._rng)

    def append(self, rows: Rows) -> None:
        self.arrivals.append(rows)
        self._arrived_rows += len(rows)

    @property
    def crowded(self) -> bool:
        return self._arrived_rows > self.cap // 2 or len(self.arrivals) > 5000

    def settle(self, now: float) -> Prepared:
        """Take in the arrivals, let old rows go, and return the arrivals prepared."""
        count, self._arrived_rows = len(self.arrivals), 0
        arrived = self.arrivals[:count]
        del self.arrivals[:count]
        raw = Rows.join(arrived or [self.rows.raw()[:0]])
        if len(raw) > self.cap:
            raw = self._within_cap(self._unexpired(raw, now))
        if len(raw):
            self._match_rounding(raw)
        fresh = self._prepare(raw) if len(raw) else self.rows[:0]

        rows = self._unexpired(Prepared.join([self.rows, fresh]), now)
        self.rows = self._within_cap(rows)
        self._segment_parts = self._parts(self.rows, now)
        self._strides = self._even_strides(rows) if rows.total() > self.cap else None
        return fresh

    def move_clock(self, step: float, now: float) -> None:
        self.rows = self.rows.replace(times=self.rows.times + step)
        for index, rows in enumerate(self.arrivals[:]):
            # Those that arrived after the step are on the new clock already.
            if rows.times[-1] > now - step / 2:
                self.arrivals[index] = rows.replace(times=np.minimum(rows.times + step, now))

    def _match_rounding(self, arrived: Rows) -> None:
        sample = np.concatenate([spread_sample(rows.scores) for rows in (self.rows, arrived)])
        if len(sample) < ROWS_TO_SHOW_ROUNDING:
            return
        if (quantifier := self._exact.rounded_like(sample)) is not self.quantifier:
            self.quantifier = quantifier
            self.rows = self._prepare(self.rows.raw())

    def _prepare(self, rows: Rows) -> Prepared:
        return Prepared(
            *(rows.times, rows.scores, rows.weights, rows.segments, rows.sources),
            self.quantifier.calibration.apply(rows.scores),
            *predictions(rows.scores),
        )

    def _parts(self, rows: Rows, now: float) -> dict[int, Selection]:
        parts: dict[int, Selection] = {}
        for code, members in rows.by_segment():
            first = self.span.start(rows.times[members], rows.weights[members], now)
            parts[code] = slice(first, None) if isinstance(members, slice) else members[first:]
        return parts

    def _unexpired(self, rows: Kind, now: float) -> Kind:
        parts = self._parts(rows, now)
        if len(parts) == 1 or not self.span.rows:
            return rows[parts[WHOLE]]
        # A quiet segment's window reaches further back than the whole's.
        needed = np.zeros(len(rows), bool)
        for members in parts.values():
            needed[members] = True
        return rows if needed.all() else rows[needed]

    def _within_cap(self, rows: Kind) -> Kind:
        return rows if len(rows) <= self.cap else rows.thin(self._even_strides(rows), self._rng)

    def _even_strides(self, rows: Rows) -> Floats:
        """Segments share the cap by the root of their size, so that small ones stay readable."""
        roots = np.sqrt(np.bincount(rows.segments, rows.weights, limits.SEGMENTS + 1))
        # Powers of two merge rows in pairs, and so keep their weights alike.
        strides: Floats = 2 ** np.ceil(
            np.log2(np.maximum(roots * roots.sum() / (0.9 * self.cap), 1))
        )
        return strides
