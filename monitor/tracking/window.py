"""One model's recent rows, calibrated, in capped memory."""

from collections.abc import Sequence

import numpy as np

from monitor import limits
from monitor.arrays import Floats, Selection
from monitor.quantify.misfit import predictions
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.scores import spread_sample
from monitor.rows import WHOLE, Rows
from monitor.span import Span
from monitor.tracking.clock import Gap, without_gaps

ROWS_TO_SHOW_ROUNDING = 20
FILL = 0.9  # of the cap, after thinning, which leaves room for the next rows

Parts = dict[int, Selection]


class Window:
    """`rows` may hold more than the windows do, after an edit or a step of the clock."""

    def __init__(self, quantifier: Quantifier, span: Span, cap: int) -> None:
        self._span, self._cap = span, cap
        self._exact = self.quantifier = quantifier
        self._rng = np.random.default_rng(0)
        self.rows = calibrated(Rows.empty(len(quantifier.classes)), quantifier)
        self.strides: Floats | None = None  # by which the rows are thinned, if they are
        # Spans that were edited away, each with when. They hold until their rows are gone.
        self.earlier_spans: list[tuple[Span, float]] = []
        self._parts: Parts = {}  # each segment's window, within `rows`

    def rows_of(self, code: int) -> Rows:
        """The window of the whole or of one segment, as of the last `expire`."""
        if self._is_shed:
            self.rows = calibrated(self.rows, self.quantifier)
        return self.rows[self._parts.get(code, slice(0))]

    def shed(self) -> None:
        """Free what is worked out from the scores, half of the memory, until it is next read."""
        self.rows = self.rows.uncalibrated()

    @property
    def _is_shed(self) -> bool:
        return not self.rows.calibrated.shape[1]

    def start(self) -> float | None:
        """The time of the oldest row in any segment's window."""
        firsts = (self.rows.times[part][:1] for part in self._parts.values())
        return min((float(first[0]) for first in firsts if len(first)), default=None)

    def add(self, arrived: Sequence[Rows]) -> Rows:
        """Take rows in, and give them back calibrated and in order of time."""
        rows = Rows.join(arrived)
        self._match_rounding(rows)
        fresh = calibrated(rows, self.quantifier)
        self.rows = Rows.join([self.rows, fresh.uncalibrated() if self._is_shed else fresh])
        return fresh

    def expire(self, now: float, gaps: tuple[Gap, ...]) -> None:
        """Let old rows go, thin the rest to the cap, and find each segment's window."""
        rows, members = self.rows, dict(self.rows.by_segment())
        parts = _windows(rows.times, rows, members, self._span, now)
        others = []
        if len(rows) and (self.earlier_spans or (gaps and rows.times[0] < sum(gaps[-1]))):
            times = without_gaps(rows.times, gaps)
            spans = (self._span, *(span for span, _ in self.earlier_spans))
            others = [_windows(times, rows, members, span, now) for span in spans]
        rows, self._parts = _keep(rows, parts, others)
        oldest = rows.times[0] if len(rows) else np.inf
        self.earlier_spans = [each for each in self.earlier_spans if oldest <= each[1]]

        self.strides = self._even_strides(rows) if rows.count() > self._cap else None
        if self.strides is not None and len(rows) > self._cap:
            rows = rows.thin(self.strides, self._rng)
            self._parts = _windows(rows.times, rows, dict(rows.by_segment()), self._span, now)
        self.rows = rows

    def _match_rounding(self, arrived: Rows) -> None:
        sample = np.concatenate([spread_sample(rows.scores) for rows in (self.rows, arrived)])
        if len(sample) < ROWS_TO_SHOW_ROUNDING:
            return
        if (quantifier := self._exact.rounded_like(sample)) is not self.quantifier:
            self.quantifier = quantifier
            self.rows = calibrated(self.rows, quantifier)

    def _even_strides(self, rows: Rows) -> Floats:
        """Segments share the cap by the root of their size, so that small ones stay readable."""
        # Reserved places can take codes past the limit.
        roots = np.sqrt(np.bincount(rows.segments, rows.copies, 2 * limits.SEGMENTS + 1))
        needed = np.maximum(roots * roots.sum() / (FILL * self._cap), 1)
        # Powers of two merge rows in pairs, and so keep their copies alike.
        strides: Floats = 2 ** np.ceil(np.log2(needed))
        return strides


def calibrated(rows: Rows, quantifier: Quantifier) -> Rows:
    predicted, confidence = predictions(rows.scores)
    scores = quantifier.calibration.apply(rows.scores)
    return rows.replace(calibrated=scores, predicted=predicted, confidence=confidence)


def _windows(times: Floats, rows: Rows, members: Parts, span: Span, now: float) -> Parts:
    parts: Parts = {}
    for code, own in members.items():
        first = span.start(times[own], rows.copies[own], now)
        parts[code] = slice(first, None) if isinstance(own, slice) else own[first:]
    return parts


def _keep(rows: Rows, parts: Parts, others: list[Parts]) -> tuple[Rows, Parts]:
    """The rows that any of the windows holds, and where `parts` lie among them."""
    if len(parts) == 1 and not others:
        return rows[parts[WHOLE]], {WHOLE: slice(None)}
    # A quiet segment's window reaches further back than the whole's.
    needed = np.zeros(len(rows), bool)
    for windows in (parts, *others):
        for members in windows.values():
            needed[members] = True
    gone = len(rows) - int(np.count_nonzero(needed))
    if not gone:
        return rows, parts
    places = np.r_[0, needed.cumsum()]
    moved: Parts = {
        code: slice(int(places[own.start]), None) if isinstance(own, slice) else places[own]
        for code, own in parts.items()
    }
    return rows[gone:] if needed[gone:].all() else rows[needed], moved
