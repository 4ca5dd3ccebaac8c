"""What a multi-label model's heads yield, as one model's. A head's negative class is left out."""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Floats, Integers
from monitor.events import firing
from monitor.past import CLASS_FLAGS, FLAGS, SERIES, Past
from monitor.report import PeriodReport, Report
from monitor.tracking.segment import SHORTEST_STALE

AnyReport = TypeVar("AnyReport", bound=Report)

MOST_NAMED = 5  # classes, in a reason
_STATES = ("ok", "error", "too_few_rows", "stale")  # the first that any head has is the model's
_BASES = ("label_shift", "scores", "labels")  # and the last of these
# What a class takes from its head's report.
_OWN = (
    "rows",
    "basis",
    "misfit",
    "unusual_since",
    "audit_labels",
    "unreached_share",
    "unusual_segments",
)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


# How a field follows from the heads that know it. Any other is that of the head with most rows.
_RULES: dict[str, Callable[[Any], Any]] = {
    "time": max,
    "state": lambda states: min(states, key=_STATES.index),
    "window_start": min,
    "last_score": max,
    "last_estimate": max,
    "basis": lambda bases: max(bases, key=_BASES.index),
    "unusual": any,
    "unusual_since": max,
    "unusual_from": max,
    "unusual_segments": lambda each: tuple(dict.fromkeys(n for names in each for n in names)),
    "shift": any,
    "shift_since": max,
    "misfit": any,
    "misfit_since": max,
    "change_points": sum,
    "last_change": max,
    "divergence": max,
    "expected_accuracy": _mean,
    "em_iterations": max,
    "em_converged": all,
    "audit_start": min,
    "audit_end": max,
    "audit_labels": max,
    "accuracy": _mean,
    "labels_differ": any,
    "unreached_share": max,
    "labels_to_halve": max,
    "judge_labels": max,
    "judge_agreement": _mean,
    "accuracy_change": _mean,
    # The heads share their rows, so their errors may all lie to one side.
    "accuracy_change_lower": _mean,
    "accuracy_change_upper": _mean,
}


def merge_reports(heads: Sequence[AnyReport]) -> AnyReport:
    """Those of one segment. An alert fires if it does for any class."""
    named = {list(head.classes)[1]: head for head in heads}
    fields: dict[str, Any] = {"multi_label": True}
    for field, rule in _RULES.items():
        known = [value for head in heads if (value := getattr(head, field)) is not None]
        fields[field] = rule(known) if known else None
    for field in ("reason", "unusual_reason", "judge_reason"):
        fields[field] = _reasons(named, field, always_named=False)
    if fields["unusual"]:  # What another class has yet to learn does not explain this.
        moved = {name: head for name, head in named.items() if head.unusual}
        fields["unusual_reason"] = _reasons(moved, "unusual_reason", always_named=False)
    fields["misfit_reason"] = _reasons(named, "misfit_reason", always_named=True)
    fields["classes"] = {
        name: replace(head.classes[name], **{field: getattr(head, field) for field in _OWN})
        for name, head in named.items()
    }
    fields["versions"] = {
        version: merge_reports([h.versions[version] for h in heads if version in h.versions])
        for version in dict.fromkeys(version for head in heads for version in head.versions)
    }
    return replace(max(heads, key=lambda head: head.rows), **fields)


def _reasons(heads: dict[str, AnyReport], field: str, *, always_named: bool) -> str | None:
    """Each after the classes that have it, unless all have the same."""
    classes: dict[str, list[str]] = {}
    for name, head in heads.items():
        if reason := getattr(head, field):
            classes.setdefault(reason, []).append(name)
    if not always_named and [*classes.values()] == [[*heads]]:
        return next(iter(classes))
    told = [f"for {_listed(names)}, {reason}" for reason, names in classes.items()]
    if rest := [name for names in [*classes.values()][MOST_NAMED:] for name in names]:
        told[MOST_NAMED:] = [f"and the like for {_listed(rest)}"]
    return "; ".join(told) or None


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(f'"{name}"' for name in names[:MOST_NAMED]) + more


def with_latest_since(report: Report, kept: dict[str, dict[str, float]]) -> Report:
    """An alert fires anew for a class whose move began after it last fired, and for no other.

    A wave in one class also moves the scores of others, which is no news. `kept` has each
    segment's times so far, and gets the new ones.
    """
    before, since = kept.pop(report.segment, {}), dict[str, float]()
    for alert, time in firing(report).items():
        if time and alert in before and alert != "misfit":
            later = (
                fired.timestamp()
                for own in report.classes.values()
                if (fired := getattr(own, f"{alert}_since"))
                and own.recent_start
                and own.recent_start.timestamp() >= before[alert]
            )
            since[alert] = max([before[alert], *later])
        elif time:
            since[alert] = max(time.timestamp(), before.get(alert, -math.inf))
    if not since:
        return report
    kept[report.segment] = since
    return replace(
        report, **{f"{alert}_since": datetime.fromtimestamp(at, UTC) for alert, at in since.items()}
    )


def merge_periods(heads: Iterable[PeriodReport]) -> list[PeriodReport]:
    """Each period has the classes that were tracked in it."""
    alike: dict[object, list[PeriodReport]] = {}
    for head in heads:
        alike.setdefault((head.segment, head.start, head.end), []).append(head)
    return [
        replace(merge_reports(each), partial=all(head.partial for head in each if head.rows))
        if any(head.rows for head in each)
        else merge_reports(each)
        for each in alike.values()
    ]


def merge_paths(paths: Sequence[list[list[float]]]) -> list[list[float]]:
    """EM's. A head stays where it has converged, and one without a path is NaN."""
    return [
        [path[min(step, len(path) - 1)][1] if path else math.nan for path in paths]
        for step in range(max(map(len, paths)))
    ]


def merge_charts(charts: Sequence[Callable[[], Past]]) -> Past:
    """With a point wherever any head has one."""
    heads = [chart() for chart in charts]
    ends = np.unique(np.concatenate([head.points["end"] for head in heads]))
    merged = Past.empty(tuple(head.classes[1] for head in heads), len(ends))
    points = merged.points
    points["end"], points["start"], points["gap"] = ends, ends, True
    for column, head in enumerate(heads):
        at, own = _points_at(head.points["start"], head.points["end"], ends)
        found = head.points[own]
        for name in (*SERIES, *CLASS_FLAGS):
            points[name][at, column] = found[name][:, 1]
        points["class_misfit"][at, column] = found["misfit"]
        for name in FLAGS:
            rule = np.logical_and if name == "gap" else np.logical_or
            points[name][at] = rule(points[name][at], found[name])
        covers = found["end"] >= ends[at]
        points["start"][at[covers]] = np.minimum(points["start"][at], found["start"])[covers]
    points["start"][1:] = np.maximum(points["start"][1:], ends[:-1])
    return merged


def _points_at(starts: Floats, ends: Floats, times: Floats) -> tuple[Integers, Integers]:
    """The times for which a head has a point, and that point: the one around it, or the last."""
    own = ends.searchsorted(times)
    around = (np.append(starts, np.inf)[own] < times) | (np.append(ends, np.inf)[own] == times)
    own -= ~around
    at = np.flatnonzero((own >= 0) & (times < ends.max(initial=-np.inf) + SHORTEST_STALE))
    return at, own[at]
