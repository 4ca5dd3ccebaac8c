"""The past reports of one segment, in a fixed number of points."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.report import Report

Points = NDArray[np.void]

LINES = ("prevalence", "predicted", "baseline")
SHARES = (*LINES, "lower", "upper")
FLAGS = ("shift", "misfit", "change", "gap")


class Trace:
    """A point stands for one tick, or for a run of older ticks with all of their flags."""

    def __init__(self, classes: tuple[str, ...], capacity: int) -> None:
        self.classes = classes
        self._points: Points = np.empty(capacity, _point_type(len(classes)))
        self._size = 0
        self._time = -np.inf

    def points(self) -> Points:
        """A copy, oldest first. A share that was not known is NaN."""
        return self._points[: self._size].copy()

    def add(self, report: Report, changed: bool) -> None:
        if self._size == len(self._points):
            kept = _thin(self._points)
            self._size = len(kept)
            self._points[: self._size] = kept
        # Charts need times in order, even if the wall clock steps back.
        self._time = max(self._time, report.time.timestamp())
        shares = [report.classes[name] for name in self.classes]
        self._points[self._size] = (
            *(self._time, self._time, 1),
            *(bool(report.shift), bool(report.misfit), changed, report.state != "ok"),
            [bool(share.shift) for share in shares],
            *([getattr(share, field) for share in shares] for field in SHARES),
        )
        self._size += 1


@cache
def _point_type(classes: int) -> np.dtype[np.void]:
    fields: list[Any] = [("start", "f8"), ("end", "f8"), ("ticks", "i8")]
    fields += [(name, "?") for name in FLAGS]
    fields += [("firing", "?", (classes,))]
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
    widths = (ticks[firsts] + ticks[firsts + 1]) / age[firsts + 1]
    firsts = firsts[np.argsort(widths, kind="stable")[: len(points) // 8]]

    merged, later = points[firsts], points[firsts + 1]
    # A real tick stands for the run. Means would make the past look calmer than the present.
    for name in LINES:
        merged[name] = np.where(np.isnan(later[name]), merged[name], later[name])
    for name in (*FLAGS, "firing"):
        merged[name] |= later[name]
    # The band spans all of its ticks, so that a brief spike still shows.
    merged["lower"] = np.fmin(merged["lower"], later["lower"])
    merged["upper"] = np.fmax(merged["upper"], later["upper"])
    merged["ticks"] += later["ticks"]
    merged["end"] = later["end"]
    points[firsts] = merged
    return np.delete(points, firsts + 1)
