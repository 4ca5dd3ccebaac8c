"""The numbers that assets/charts.js draws, and the positions of the tables' interval bars."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.export.timeline import Past
from monitor.export.trace import SHARES, Points
from monitor.export.verdict import baseline_of
from monitor.report import ClassReport

Chart = dict[str, Any]
WIDEST_ODDS = 10  # the ends of an interval bar, as an odds ratio either way


def history_chart(past: Past, name: str) -> Chart:
    points, column = past.points, past.classes.index(name)
    times = points["end"]
    return {
        "kind": "history",
        "has_usual": bool(np.isfinite(points["usual_lower"][:, column]).any()),
        "times": times.round(3).tolist(),
        **{field: _numbers(points[field][:, column]) for field in SHARES},
        "shift": _spans(points, points["class_shift"][:, column]),
        "unusual": _spans(points, points["class_unusual"][:, column]),
        "rejecting": _spans(points, points["rejecting"]),
        "misfit": _spans(points, points["misfit"]),
        "gap": _spans(points, points["gap"]),
        "changes": times[points["change"]].round(3).tolist(),
    }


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


def bar_position(share: ClassReport, value: float) -> str:
    """Where `value` lies on a bar whose middle is the class's baseline.

    The scale is of odds ratios, as the alert's tolerance is, so rare and common classes compare.
    """
    offset = (_log_odds(value) - _log_odds(baseline_of(share))) / math.log(WIDEST_ODDS)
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
