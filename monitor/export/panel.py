"""What a page says about one model or segment: which classes it charts, and over what span."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property

import numpy as np

from monitor.export.charts import Chart, convergence_chart, history_chart
from monitor.export.timeline import Entry, Timeline
from monitor.export.verdict import Clock
from monitor.figure import figure, is_mirrored, leading
from monitor.past import Past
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
ENOUGH_POINTS, ENOUGH_WINDOWS = 60, 3  # a chart opens on the shortest span that holds so many
DRAWN_POINTS = 600  # a report has many charts of segments, each with a fifth as many
FEW_CLASSES = 4  # so few are all charted, and keep their order
# A report cannot fetch more on a click, so it holds more than the page does, within a size.
REPORT_CHARTS, REPORT_SEGMENTS = 12, 20
LIVE_EVENTS, REPORT_EVENTS = 100, 2000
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
    most_points: int = DRAWN_POINTS

    @cached_property
    def _whole_past(self) -> Past:
        past = self.timeline.past(self.report.segment)
        return past.up_to(self.report) if len(past.points) or self.report.window_start else past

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
        """Unless the reader chose: one with the alert's start, or else with the weekly rhythm."""
        if self.span in self.spans:
            return self.span
        report, ends = self.report, self._whole_past.points["end"]
        if onset := leading(report).start:
            least = 1.2 * (report.time - onset).total_seconds()
        elif report.unusual is not None:
            least = SPANS["7d"]
        else:
            first = report.window_start or report.time
            least = ENOUGH_WINDOWS * (report.time - first).total_seconds()
        for name in self.spans[:-1]:
            if SPANS[name] >= least and (ends >= ends[-1] - SPANS[name]).sum() >= ENOUGH_POINTS:
                return name
        return "all"

    @cached_property
    def past(self) -> Past:
        classes, points = self._whole_past
        start = points["end"].max(initial=0) - SPANS[self.shown_span]
        return Past(classes, points[points["end"] >= start]).thinned(self.most_points)

    @cached_property
    def daily_until(self) -> date | None:
        """The last day that is one point, if finer ones follow, which look less calm."""
        points = self.past.points[~self.past.points["gap"]]
        days = np.flatnonzero(points["end"] - points["start"] > 0.9 * SPANS["1d"])
        if len(days) < 2 or len(points) - days[-1] < ENOUGH_POINTS:
            return None
        return datetime.fromtimestamp(points["start"][days[-1]], UTC).date()

    @cached_property
    def ranked(self) -> list[str]:
        """The classes: the one that the verdict names, then alerts, then the largest real moves."""
        report, classes = self.report, self.report.classes
        top = leading(report)
        if len(classes) <= FEW_CLASSES:
            first = top.name if top.firing or is_mirrored(report) else None
            return sorted(classes, key=lambda name: name != first)
        names, points = self.past
        moves: dict[str, float] = {}
        fired: set[str] = set()
        if len(points):
            # Only what lies beyond the interval, and by how long it lasted. The first estimates
            # are far off by chance.
            beyond = np.fmax(
                points["lower"] - points["baseline"], points["baseline"] - points["upper"]
            )
            seconds = points["end"] - points["start"] + 1
            moves = dict(zip(names, (seconds @ np.fmax(beyond, 0)).tolist(), strict=True))
            alerted = (points["class_shift"] | points["class_unusual"]).any(axis=0)
            fired = {names[index] for index in np.flatnonzero(alerted)}

        def rank(name: str) -> tuple[bool, bool, bool, float, float]:
            own = figure(report, name)
            named = top.firing and name == top.name
            return named, own.firing, name in fired, moves.get(name, 0), own.surprise

        return sorted(classes, key=rank, reverse=True)

    @cached_property
    def charted(self) -> list[str]:
        most = 1 if is_mirrored(self.report) else self.most_charts
        chosen = [self.chosen] if self.chosen in self.report.classes else []
        return list(dict.fromkeys([*chosen, *self.ranked]))[:most]

    def charts(self, clock: Clock) -> dict[str, Chart]:
        names, points = self.past
        if np.isnan(points["prevalence"]).all() and np.isnan(points["usual_lower"]).all():
            return {}
        return {n: history_chart(self.past, n, clock) for n in self.charted if n in names}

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

    def events(self, live: bool) -> tuple[list[tuple[Entry, list[str]]], int]:
        """The latest, each with the segments that shared it, and how many are left out."""
        entries, total = self.timeline.events()
        if self.report.segment:
            entries = [entry for entry in entries if entry.segment == self.report.segment]
            total = len(entries)
        entries = entries[:REPORT_EVENTS]
        wholes = [(entry, list[str]()) for entry in entries if not entry.segment]
        lines = wholes.copy()
        for entry in (entry for entry in reversed(entries) if entry.segment):
            shared = next((names for whole, names in wholes if _shares(entry, whole)), None)
            if shared is None:
                lines.append((entry, []))
            elif entry.segment not in shared:
                shared.append(entry.segment)
        lines.sort(key=lambda line: (not line[0].end, line[0].start), reverse=True)
        shown = lines[:LIVE_EVENTS] if live else lines
        return shown, total - len(entries) + len(lines) - len(shown)

    @cached_property
    def movement(self) -> float:
        """How far any class's interval is from its usual band, or from where it used to be."""
        if self.report.state != "ok":
            return 0.0
        shares = self.report.classes.values()
        lower, upper, *band = np.array(
            [(own.lower, own.upper, own.usual_lower, own.usual_upper) for own in shares], float
        ).T
        normals = (
            [np.array(band)] if np.isfinite(band).all() else self.timeline.normals(self.report)
        )
        return float(
            np.fmax.reduce([np.fmax(lower - b, a - upper) for a, b in normals], None, initial=0)
        )


def _shares(part: Entry, whole: Entry) -> bool:
    """Whether a segment's alert is one incident with the whole's."""
    later = whole.end and (not part.end or whole.end < part.start)
    apart = later or (part.end and part.end < whole.start)
    return not apart and (part.subject, part.move) == (whole.subject, whole.move)
