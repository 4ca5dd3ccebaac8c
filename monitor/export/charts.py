"""The numbers that assets/charts.js draws, and the positions of the tables' interval bars."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.export.verdict import Clock, RowClock
from monitor.figure import Figure
from monitor.past import SERIES, Past, Points
from monitor.report import PeriodReport

Chart = dict[str, Any]
WIDEST_ODDS = 10  # the ends of an interval bar, as an odds ratio either way


def history_chart(past: Past, name: str, clock: Clock) -> Chart:
    points, column = past.points, past.classes.index(name)
    if isinstance(clock, RowClock):
        points = points.copy()
        for edge in ("start", "end"):
            points[edge] = list(map(clock.row, points[edge]))
    own = points["class_misfit"]
    return {
        "kind": "history",
        "by_row": isinstance(clock, RowClock),
        "times": points["end"].round(3).tolist(),
        **{field: _numbers(points[field][:, column]) for field in SERIES},
        "shift": _spans(points, points["class_shift"][:, column]),
        "unusual": _spans(points, points["class_unusual"][:, column]),
        "misfit": _spans(points, points["misfit"] & (own[:, column] | ~own.any(axis=1))),
        **{flag: _spans(points, points[flag]) for flag in ("rejecting", "gap")},
    }


def periods_chart(reports: Sequence[PeriodReport], name: str) -> Chart:
    """Each period is a level step, and one that is missing breaks the line."""
    times, values = [], []
    for report, following in zip(reports, [*reports[1:], reports[-1]], strict=True):
        times += [report.start.timestamp(), report.end.timestamp() - 1]
        values += [[getattr(report.classes[name], field) for field in SERIES]] * 2
        if following.start > report.end:
            times.append(report.end.timestamp())
            values.append([None] * len(SERIES))
    series = zip(SERIES, map(_numbers, np.array(values, float).T), strict=True)
    return {"kind": "history", "times": times, **dict(series)}


def convergence_chart(
    path: Sequence[Sequence[float]], classes: list[str], names: list[str]
) -> Chart | None:
    """EM's path for the classes in `names`. Its columns follow `classes`."""
    # A reload may have changed the classes since the report was made.
    if len(path) < 2 or len(path[0]) != len(classes):
        return None
    shares = np.asarray(path)
    lines = [_numbers(shares[:, classes.index(name)]) for name in names]
    return {"kind": "convergence", "names": names, "lines": lines}


def bar_position(figure: Figure, value: float) -> str:
    """Where `value` lies on a bar whose middle is the class's normal share.

    The scale is of odds ratios, as the alert's tolerance is, so rare and common classes compare.
    """
    offset = (_log_odds(value) - _log_odds(figure.normal)) / math.log(WIDEST_ODDS)
    return f"{50 + 47 * min(max(offset, -1), 1):.1f}%"


def _log_odds(share: float) -> float:
    return math.log((share + 1e-9) / (1 - share + 1e-9))


def _numbers(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.4g}") for value in values.tolist()]


def _spans(points: Points, flagged: Mask) -> list[list[float]]:
    """The start and end of each run of flagged points. A flag holds until the next tick."""
    edges = np.flatnonzero(np.diff(flagged, prepend=False, append=False))
    times = np.append(points["start"], points["end"][-1])
    spans: list[list[float]] = times[edges].reshape(-1, 2).round(3).tolist()
    return spans
