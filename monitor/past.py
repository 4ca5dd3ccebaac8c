"""What the charts draw of one segment."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.arrays import Integers, firsts_of
from monitor.report import Report

Points = NDArray[np.void]

SERIES = ("prevalence", "lower", "upper", "baseline", "usual_lower", "usual_upper")
FLAGS = ("unusual", "shift", "misfit", "rejecting", "gap")
# A misfit that marks no class is that of them all.
CLASS_FLAGS = ("class_unusual", "class_shift", "class_misfit")


class Past(NamedTuple):
    """Points are in order of time. A share that is not known is NaN."""

    classes: tuple[str, ...]
    points: Points

    @classmethod
    def empty(cls, classes: tuple[str, ...], count: int = 0) -> "Past":
        points = np.zeros(count, _point_type(len(classes)))
        for name in SERIES:
            points[name] = np.nan
        return cls(classes, points)

    def with_gaps(self, after: Integers) -> "Past":
        """With the silence that follows each of these points."""
        if not len(after):
            return self
        gaps = self.points[after]  # The alerts keep their last value.
        gaps["start"], gaps["gap"] = gaps["end"], True
        gaps["end"] = (gaps["start"] + self.points["start"][after + 1]) / 2
        for name in SERIES:
            gaps[name] = np.nan
        return Past(self.classes, np.insert(self.points, after + 1, gaps))

    def then(self, later: "Past") -> "Past":
        """With the other's points that end after these, and in its order of classes."""
        if set(self.classes) != set(later.classes) or not len(self.points):
            return later
        points, order = self.points.copy(), list(map(self.classes.index, later.classes))
        for name in (*SERIES, *CLASS_FLAGS):
            points[name] = points[name][:, order]
        newer = later.points[later.points["end"] > points["end"][-1]]
        newer["start"] = np.maximum(newer["start"], points["end"][-1])
        return Past(later.classes, np.concatenate([points, newer]))

    def up_to(self, report: Report) -> "Past":
        """With the report as its last point."""
        last, time = Past.empty(tuple(report.classes), 1), report.time.timestamp()
        point, shares = last.points, report.classes.values()
        earlier = self.points[self.points["end"] < time]
        point["gap"] = gap = report.state != "ok"
        point["start"], point["end"] = earlier["end"][-1] if gap and len(earlier) else time, time
        for name in SERIES:
            point[name] = [getattr(share, name) for share in shares]
        for alert in ("unusual", "shift"):
            on = [bool(getattr(share, alert)) and not share.recent_end for share in shares]
            point[f"class_{alert}"], point[alert] = on, any(on)
        point["class_misfit"] = [bool(share.misfit) for share in shares]
        point["misfit"], point["rejecting"] = bool(report.misfit), report.many_rejected
        return Past(self.classes, earlier).then(last)

    def thinned(self, most: int) -> "Past":
        """With one point for each of so many equal lengths of time. A gap stays one of its own."""
        if len(points := self.points) <= most:
            return self
        cells = (points["end"] - points["end"][0]) * most // (np.ptp(points["end"]) + 1e-3)
        firsts = firsts_of(cells, points["gap"])
        # A real estimate stands for the run. A mean would make the past look calmer than it was.
        merged = points[np.append(firsts[1:], len(points)) - 1]
        merged["start"] = points["start"][firsts]
        for name in (*FLAGS, *CLASS_FLAGS):
            merged[name] = np.logical_or.reduceat(points[name], firsts)
        # A band spans all of its estimates, so that a brief spike still shows.
        for lower, upper in (("lower", "upper"), ("usual_lower", "usual_upper")):
            merged[lower] = np.fmin.reduceat(points[lower], firsts)
            merged[upper] = np.fmax.reduceat(points[upper], firsts)
        return Past(self.classes, merged)


@cache
def _point_type(classes: int) -> np.dtype[np.void]:
    fields: list[Any] = [("start", "f8"), ("end", "f8"), *((name, "?") for name in FLAGS)]
    fields += [(name, "?", (classes,)) for name in CLASS_FLAGS]
    return np.dtype(fields + [(name, "f4", (classes,)) for name in SERIES])
