"""The past reports of one segment, in a fixed number of points."""

from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor import limits
from monitor.config.values import DAY
from monitor.export.verdict import many_rejected
from monitor.report import Report

Points = NDArray[np.void]

LINES = ("prevalence", "predicted", "baseline")
SHARES = (*LINES, "lower", "upper", "usual_lower", "usual_upper")
FLAGS = ("unusual", "shift", "misfit", "rejecting", "change", "gap")
CLASS_FLAGS = ("class_unusual", "class_shift")
LONG_GAPS = 200  # a gap is long if fewer than this many would fill the whole span


class SavedTrace(msgspec.Struct):
    classes: tuple[str, ...]
    capacity: int
    columns: dict[str, bytes]


class Trace:
    """A point stands for one tick, or for a run of older ticks with all of their flags."""

    def __init__(
        self, classes: tuple[str, ...], capacity: int, days: float = limits.HISTORY_DAYS
    ) -> None:
        self._seconds = days * DAY
        self.classes, self.class_set = classes, set(classes)
        self._points: Points = np.empty(capacity, _point_type(len(classes)))
        self._size, self._resumed = 0, False
        self._last: Report | None = None
        self._skipped = 0  # the ticks since then

    def points(self) -> Points:
        """A copy, oldest first. A share that was not known is NaN."""
        return self._points[: self._size].copy()

    @classmethod
    def resumed(cls, saved: SavedTrace) -> "Trace":
        """As it was saved. The time until its next point is a gap."""
        trace = cls(saved.classes, saved.capacity)
        for name, data in saved.columns.items():
            column = trace._points[name]
            values = np.frombuffer(data, column.dtype).reshape(-1, *column.shape[1:])
            column[: len(values)], trace._size = values, len(values)
        trace._resumed = True
        return trace

    def saved(self) -> SavedTrace:
        points = self._points[: self._size]
        columns = {name: points[name].tobytes() for name in points.dtype.names or ()}
        return SavedTrace(self.classes, len(self._points), columns)

    def add(self, report: Report, changed: bool, after_gap: bool, ticks: int = 1) -> None:
        """The same report again is one for which `replay` has skipped these ticks."""
        if report is self._last:
            self._skipped += ticks
            return
        self._last, ticks, self._skipped = report, max(ticks + self._skipped, 1), 0
        time, held = report.time.timestamp(), self._points[: self._size]
        # Charts need times in order, even if the clock steps back.
        if self._size and (latest := held["end"][-1]) > time:
            if latest - held["start"][held["end"] > time][0] < (latest - time) / 2:
                # The points that lie ahead are those of a short leap into the future.
                for name in ("start", "end"):
                    np.minimum(held[name], time, out=held[name])
            else:
                time = latest
        if self._size and (after_gap or self._resumed):
            gap = held[-1:].copy()  # The alerts keep their last value.
            gap["start"], gap["end"] = gap["end"], (gap["end"] + time) / 2
            gap["ticks"], gap["gap"], gap["change"] = 0, True, False
            for name in SHARES:
                gap[name] = np.nan
            self._append(gap[0])
        self._resumed = False
        shares = [report.classes[name] for name in self.classes]
        alerts = (report.unusual, report.shift, report.misfit, many_rejected(report))
        flags = (*alerts, changed, report.state != "ok")
        self._append(
            (
                *(time, time, ticks, *map(bool, flags)),
                [bool(share.unusual) for share in shares],
                [bool(share.shift) for share in shares],
                *([getattr(share, field) for share in shares] for field in SHARES),
            )
        )

    def _append(self, point: Any) -> None:
        if self._size == len(self._points):
            ends = self._points["end"]
            # By the middle point, so that one wrong reading of the clock erases nothing.
            kept = _thin(self._points[ends > ends[len(ends) // 2] - self._seconds])
            self._size = len(kept)
            self._points[: self._size] = kept
        self._points[self._size] = point
        self._size += 1


@cache
def _point_type(classes: int) -> np.dtype[np.void]:
    fields: list[Any] = [("start", "f8"), ("end", "f8"), ("ticks", "i8")]
    fields += [(name, "?") for name in FLAGS]
    fields += [(name, "?", (classes,)) for name in CLASS_FLAGS]
    fields += [(name, "f4", (classes,)) for name in SHARES]
    return np.dtype(fields)


def _thin(points: Points) -> Points:
    """Merge a quarter of the pairs of neighbours: those that are narrowest for their age.

    Age counts only up to a fifth of the whole, so both the latest minutes and the whole span
    keep enough points for a chart.
    """
    ticks = points["ticks"]
    age = np.minimum(np.cumsum(ticks[::-1])[::-1], ticks.sum() / 5)
    firsts = np.arange(0, len(points) - 2, 2)
    widths = (ticks[firsts] + ticks[firsts + 1]) / np.maximum(age[firsts + 1], 1)
    # A long gap must stay a point of its own, or the line would be drawn across it.
    gaps = np.isnan(points["prevalence"]).all(axis=1)
    lengths = np.diff(points["start"], append=points["end"][-1]) * gaps
    long_gap = (
        np.maximum(lengths[firsts], lengths[firsts + 1]) > np.ptp(points["start"]) / LONG_GAPS
    )
    widths[long_gap & (gaps[firsts] != gaps[firsts + 1])] = np.inf
    firsts = firsts[np.argsort(widths, kind="stable")[: len(points) // 8]]

    merged, later = points[firsts], points[firsts + 1]
    # A real tick stands for the run. Means would make the past look calmer than the present.
    for name in LINES:
        merged[name] = np.where(np.isnan(later[name]), merged[name], later[name])
    for name in (*FLAGS, *CLASS_FLAGS):
        merged[name] |= later[name]
    # A band spans all of its ticks, so that a brief spike still shows.
    for lower, upper in (("lower", "upper"), ("usual_lower", "usual_upper")):
        merged[lower] = np.fmin(merged[lower], later[lower])
        merged[upper] = np.fmax(merged[upper], later[upper])
    merged["ticks"] += later["ticks"]
    merged["end"] = later["end"]
    points[firsts] = merged
    return np.delete(points, firsts + 1)
