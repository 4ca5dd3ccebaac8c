"""What a page says about one model or segment: which classes it charts, and over what span."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from monitor.export.charts import Chart, convergence_chart, history_chart
from monitor.export.timeline import Entry, Past, Timeline
from monitor.export.verdict import leading_classes, surprise
from monitor.report import Report

SPANS = {
    "5m": 300,
    "1h": 3600,
    "6h": 21_600,
    "1d": 86_400,
    "7d": 604_800,
    "30d": 2_592_000,
    "all": np.inf,
}
USUAL_TICKS = 500  # a chart opens on the shortest span that holds this many
FEW_CLASSES = 4  # so few are all charted, and keep their order
# A report cannot fetch more on a click, so it holds more than the page does, within a size.
REPORT_CHARTS, REPORT_SEGMENTS = 12, 20
LIVE_EVENTS, REPORT_EVENTS = 100, 5000
OTHER_EVENTS = 30  # change points and pauses, in a report
ALERTS = ("unusual", "shift", "misfit")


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
        report, points = self.report, self._whole_past.points
        onset = report.unusual_from or report.unusual_since or report.shift_since
        for name in self.spans[:-1]:
            start = points["end"][-1] - SPANS[name]
            shows_onset = onset is None or start < onset.timestamp()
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
        """The classes: those that the verdict names, then alerts, then the largest real moves."""
        report, classes = self.report, self.report.classes
        leading = leading_classes(report)
        if len(classes) == 2:
            return sorted(classes, key=lambda name: name not in leading)
        if len(classes) <= FEW_CLASSES:
            return list(classes)
        names, points = self.past
        moves: dict[str, float] = {}
        fired: set[str] = set()
        if len(points):
            # Only what lies beyond the interval, and by how long it lasted. The first estimates
            # are far off by chance.
            beyond = np.fmax(
                points["lower"] - points["baseline"], points["baseline"] - points["upper"]
            )
            moves = dict(zip(names, (points["ticks"] @ np.fmax(beyond, 0)).tolist(), strict=True))
            alerted = (points["class_shift"] | points["class_unusual"]).any(axis=0)
            fired = {names[index] for index in np.flatnonzero(alerted)}
        first = leading if (report.shift or report.unusual) and report.state == "ok" else []

        def rank(name: str) -> tuple[bool, bool, bool, float, float]:
            share = classes[name]
            firing = bool(share.shift or share.unusual)
            return name in first, firing, name in fired, moves.get(name, 0), surprise(share)

        return sorted(classes, key=rank, reverse=True)

    @cached_property
    def charted(self) -> list[str]:
        # The second of two classes is the first one upside down.
        most = 1 if len(self.ranked) == 2 else self.most_charts
        chosen = [self.chosen] if self.chosen in self.report.classes else []
        return list(dict.fromkeys([*chosen, *self.ranked]))[:most]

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

    @cached_property
    def cleared(self) -> list[str]:
        """The alerts that were on earlier, but are not now."""
        points = self.past.points
        return [
            alert for alert in ALERTS if points[alert].any() and not getattr(self.report, alert)
        ]

    def events(self, live: bool) -> tuple[list[Entry], int, bool]:
        """Those to list, newest first; how many there were; and whether every alert is listed."""
        entries, total = self.timeline.events()
        complete = total == len(entries)
        if self.report.segment:
            entries = [entry for entry in entries if entry.segment == self.report.segment]
            total = len(entries)
        if live:
            return entries[:LIVE_EVENTS], total, False
        others = count()
        entries = [entry for entry in entries if entry.alert or next(others) < OTHER_EVENTS]
        return entries[:REPORT_EVENTS], total, complete and len(entries) <= REPORT_EVENTS

    @cached_property
    def movement(self) -> float:
        """How far the latest interval of any class is from what its past intervals mostly held."""
        points = self._whole_past.points
        points = points[~np.isnan(points["prevalence"]).any(axis=1)]
        if len(points) < 2 or self.report.state != "ok":
            return 0.0
        lower, upper = np.median([points["lower"], points["upper"]], axis=1)
        apart = np.maximum(points["lower"][-1] - upper, lower - points["upper"][-1])
        return max(float(apart.max()), 0.0)
