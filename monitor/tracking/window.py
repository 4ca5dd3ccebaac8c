"""One model's recent rows, in capped memory."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap

import numpy as np

from monitor import limits
from monitor.arrays import Floats, Selection
from monitor.clock import Hold
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.scores import spread_sample, steps_of
from monitor.rows import WHOLE, Rows
from monitor.span import Span

# Resource caps: thinning leaves room for the next rows, and so many windows are set aside.
FILL, WINDOWS_SET_ASIDE = 0.9, 3

Parts = dict[int, Selection]


class Window:
    def __init__(
        self, classes: int, quantifiers: dict[int, Quantifier], span: Span, cap: int
    ) -> None:
        """`quantifiers` are those of the running versions, by their codes."""
        self._span, self._cap, self._exact = span, cap, quantifiers
        self.quantifiers = dict(quantifiers)  # refitted, where scores come rounded
        self._rng = np.random.default_rng(0)
        self.rows = self.aside = Rows.empty(classes)
        # Rows that an edit or a step of the clock pushed out wait `aside`, in case it is undone.
        self.hold = Hold()
        self.strides: Floats | None = None  # by which the rows are thinned, if they are
        self._parts: Parts = {}  # each segment's window, within `rows`
        self._valid_until = -math.inf  # without new rows, no window changes before this

    def rows_of(self, codes: Sequence[int]) -> list[Rows]:
        """The windows of the whole or of segments, calibrated, as of the last `expire`."""
        self.calibrate()
        parts = [self._parts.get(code, slice(0)) for code in codes]
        # Segments' rows are picked out together, so that each column is read from memory once.
        scattered = [own for own in parts if not isinstance(own, slice)]
        picked = self.rows[np.concatenate(scattered) if scattered else slice(0)]
        places = starmap(slice, pairwise(accumulate(map(len, scattered), initial=0)))
        return [self.rows[own] if isinstance(own, slice) else picked[next(places)] for own in parts]

    def calibrate(self) -> None:
        if not self.rows.calibrated.shape[1]:
            self.rows = self.calibrated(self.rows)

    def extent(self, code: int) -> object:
        """It changes when rows leave that window, or are read otherwise."""
        own, times = self._parts.get(code, slice(0)), self.rows.times
        size = len(times[own] if isinstance(own, slice) else own)
        first = (own.start or 0) if isinstance(own, slice) else own[:1].sum()
        return size, size and times.item(first), *self.quantifiers.values()

    def rows_at(self, code: int, time: float) -> Rows:
        """The same at some time since then."""
        rows = self.rows[: int(self.rows.times.searchsorted(time))]
        own = np.flatnonzero(rows.segments == code) if code else slice(None)
        first = self._span.start(rows.times[own], rows.copies[own], time)
        rows = rows[first:] if isinstance(own, slice) else rows[own[first:]]
        return rows if rows.calibrated.shape[1] else self.calibrated(rows)

    def shed(self) -> None:
        """Free the calibrated scores, half of the memory, until they are next read."""
        self.rows = self.rows.uncalibrated().replace(steps=self.rows.steps)

    def start(self) -> float | None:
        """The time of the oldest row in any segment's window."""
        return float(self.rows.times[0]) if len(self.rows) else None

    def add(self, rows: Rows) -> None:
        """They are in order of time."""
        running = []
        for version, members in rows.by_version():
            if version in self._exact:
                running.append(rows if isinstance(members, slice) else rows[members])
                self._match_rounding(version, running[-1])
            else:
                self.aside = Rows.join([self.aside, rows[members]])
        if running:
            new = self._with_steps(Rows.join(running))
            self.rows = Rows.join(
                [self.rows, self.calibrated(new) if self.rows.calibrated.shape[1] else new]
            )
            self._valid_until = -math.inf

    def replace(self, rows: Rows, aside: Rows) -> None:
        """After an edit, some of those that were set aside may fit again."""
        self.rows = self._with_steps(rows.uncalibrated())
        self.aside, self._valid_until = aside[:0], -math.inf
        self.add(aside)

    def expire(self, now: float) -> None:
        """Let old rows go, thin the rest, and find each window."""
        if len(self.aside) and now >= self.hold.until:
            self.aside = self.aside[np.arange(0)]
        if now < self._valid_until:
            return
        parts = _windows(self.rows, self._span, now)
        rows, gone, self._parts = _keep(self.rows, parts)
        if (held := self.hold.keeps(now)) > -math.inf and len(left := self.rows[gone]):
            left = left[left.times <= held].uncalibrated()
            self.aside = Rows.join([self.aside, left])[-WINDOWS_SET_ASIDE * self._cap :]

        self.strides = self._even_strides(rows) if rows.count() > self._cap else None
        if self.strides is not None and len(rows) > self._cap:
            rows = rows.thin(self.strides, self._rng)
            self._parts = _windows(rows, self._span, now)
        self.rows = rows
        self._valid_until = min(
            (
                self._span.lasts_until(rows.times[own], rows.copies[own], now)
                for own in self._parts.values()
            ),
            default=math.inf,
        )

    def calibrated(self, rows: Rows) -> Rows:
        scores = np.empty(rows.scores.shape, np.float32, "F")
        for version, members in rows.by_version():
            scores[members] = self.quantifiers[version].calibration.apply(rows.scores[members])
        return rows.replace(calibrated=scores)

    def _with_steps(self, rows: Rows) -> Rows:
        steps = np.empty(len(rows), np.int32)
        for version, members in rows.by_version():
            steps[members] = steps_of(rows.scores[members], self._exact[version].threshold)
        return rows.replace(steps=steps)

    def _match_rounding(self, version: int, arrived: Rows) -> None:
        held = spread_sample(self.rows.scores)[spread_sample(self.rows.versions) == version]
        quantifier = self._exact[version].rounded_like(
            np.concatenate([held, spread_sample(arrived.scores)])
        )
        if quantifier is not self.quantifiers[version]:
            self.quantifiers[version] = quantifier
            self.shed()

    def _even_strides(self, rows: Rows) -> Floats:
        """Segments share the cap by the root of their size, so that small ones stay readable."""
        # Reserved places can take codes past the limit.
        roots = np.sqrt(np.bincount(rows.segments, rows.copies, 2 * limits.SEGMENTS + 1))
        needed = np.maximum(roots * roots.sum() / (FILL * self._cap), 1)
        # Powers of two merge rows in pairs, and so keep their copies alike.
        strides: Floats = 2 ** np.ceil(np.log2(needed))
        return strides


def _windows(rows: Rows, span: Span, now: float) -> Parts:
    parts: Parts = {}
    for code, own in rows.by_segment():
        first = span.start(rows.times[own], rows.copies[own], now)
        parts[code] = slice(first, None) if isinstance(own, slice) else own[first:]
    return parts


def _keep(rows: Rows, parts: Parts) -> tuple[Rows, Selection, Parts]:
    """The rows that any of the windows holds, the others, and where `parts` lie among the first."""
    if len(parts) == 1:
        whole = parts[WHOLE]
        assert isinstance(whole, slice)
        return rows[whole], slice(whole.start), {WHOLE: slice(None)}
    # A quiet segment's window reaches further back than the whole's.
    needed = np.zeros(len(rows), bool)
    for members in parts.values():
        needed[members] = True
    gone, places = np.flatnonzero(~needed), np.r_[0, needed.cumsum()]
    moved: Parts = {
        code: slice(int(places[own.start]), None) if isinstance(own, slice) else places[own]
        for code, own in parts.items()
    }
    return rows[len(gone) :] if needed[len(gone) :].all() else rows[needed], gone, moved
