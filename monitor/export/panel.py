"""What a page says about a model or segment, and in which order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.export.charts import Chart, convergence_chart, history_chart
from monitor.export.timeline import Past, Timeline
from monitor.export.verdict import leading_classes, usual
from monitor.report import Report
from monitor.status import DaemonStatus, ModelStatus

# Worst first. The keys are also CSS classes.
BADGES = {
    "error": "Error",
    "misfit": "Misfit",
    "shift": "Shift",
    "stale": "Stale",
    "too_few_rows": "Too few rows",
    "no_baseline": "No baseline",
    "ok": "No alert",
}
SPANS = {"5m": 300, "1h": 3600, "6h": 21_600, "1d": 86_400, "7d": 604_800, "all": np.inf}
USUAL_TICKS = 500  # a chart opens on the shortest span that holds this many
FEW_CLASSES = 4  # so few are all charted, and keep their order


def badges(report: Report) -> list[str]:
    found = {
        report.state: report.state != "ok",
        "shift": report.shift,
        "misfit": report.misfit,
    }
    calm = "no_baseline" if report.shift is None else "ok"
    return [badge for badge in BADGES if found.get(badge)] or [calm]


def alerting(reports: Iterable[Report]) -> list[Report]:
    return [report for report in reports if report.shift or report.misfit]


def worst_segments(model: ModelStatus) -> list[Report]:
    def rank(report: Report) -> tuple[bool, int, str]:
        # A quiet segment is no trouble, so those with an estimate come before it.
        return not alerting([report]), report.state != "ok", report.segment

    return sorted(model.reports[1:], key=rank)


def worst_models(status: DaemonStatus) -> list[ModelStatus]:
    down = {source.model for source in status.sources if not source.up}
    order = list(BADGES)

    def rank(model: ModelStatus) -> tuple[float, str]:
        place: float = order.index(badges(model.reports[0])[0])
        if model.name in down or alerting(model.reports[1:]):
            place = min(place, order.index("stale") - 0.5)
        return place, model.name

    return sorted(status.models, key=rank)


@dataclass
class Panel:
    """One report with its past. `span` and `chosen` (a class) are the reader's choices."""

    report: Report
    timeline: Timeline
    path: Sequence[Sequence[float]] = ()
    span: str | None = "all"
    chosen: str | None = None
    most_charts: int = FEW_CLASSES

    @cached_property
    def _whole_past(self) -> Past:
        return self.timeline.past(self.report.segment)

    @cached_property
    def spans(self) -> list[str]:
        """The spans that would give different charts."""
        ends = self._whole_past.points["end"]
        if len(ends) < 2:
            return ["all"]
        shortest, longest = ends[-1] - ends[-2], ends[-1] - ends[0]
        return [*(name for name, length in SPANS.items() if shortest < length < longest), "all"]

    @cached_property
    def shown_span(self) -> str:
        if self.span in self.spans:
            return self.span
        points, since = self._whole_past.points, self.report.shift_since
        for name in self.spans[:-1]:
            start = points["end"][-1] - SPANS[name]
            shows_onset = not (self.report.shift and since) or start < since.timestamp()
            if shows_onset and points["ticks"][points["end"] >= start].sum() >= USUAL_TICKS:
                return name
        return "all"

    @cached_property
    def past(self) -> Past:
        classes, points = self._whole_past
        start = points["end"].max(initial=0) - SPANS[self.shown_span]
        return Past(classes, points[points["end"] >= start])

    @cached_property
    def ranked(self) -> list[str]:
        """The classes, those that the verdict names first, then alerts, then the largest moves."""
        classes = self.report.classes
        leading = leading_classes(self.report)
        if len(classes) == 2:
            return sorted(classes, key=lambda name: name not in leading)
        if len(classes) <= FEW_CLASSES:
            return list(classes)
        moves = {
            name: abs(share.prevalence - usual(share))
            for name, share in classes.items()
            if share.prevalence is not None
        }
        # Peaks over the whole chart hold the order still from one tick to the next.
        names, points = self.past
        fired: set[str] = set()
        if names:
            peaks = np.fmax.reduce(np.abs(points["prevalence"] - points["baseline"]), initial=0)
            moves |= {name: peak for name, peak in zip(names, peaks.tolist(), strict=True) if peak}
            fired = {names[index] for index in np.flatnonzero(points["class_shift"].any(axis=0))}
        first = leading if self.report.shift and self.report.state == "ok" else []

        def rank(name: str) -> tuple[bool, bool, bool, float]:
            return name in first, bool(classes[name].shift), name in fired, moves.get(name, 0)

        return sorted(classes, key=rank, reverse=True)

    @cached_property
    def charted(self) -> list[str]:
        # The second of two classes is the first one upside down.
        names = self.ranked[: 1 if len(self.ranked) == 2 else self.most_charts]
        if self.chosen in self.report.classes and self.chosen not in names:
            return [self.chosen, *names[:-1]]
        return names

    @cached_property
    def charts(self) -> dict[str, Chart]:
        names, points = self.past
        if len(points) < 2 or points["end"][-1] == points["start"][0]:
            return {}
        if np.isnan(points["prevalence"]).all():
            return {}
        return {name: history_chart(self.past, name) for name in self.charted if name in names}

    @cached_property
    def convergence(self) -> Chart | None:
        if self.report.state != "ok":
            return None
        return convergence_chart(self.path, list(self.report.classes), self.charted[:FEW_CLASSES])

    @property
    def cleared(self) -> list[str]:
        """The alerts that were on earlier, but are not now."""
        return [
            alert
            for alert in ("shift", "misfit")
            if self.past.points[alert].any() and not getattr(self.report, alert)
        ]
