"""Calendar periods as a table: for a terminal, a page, a spreadsheet or a data frame."""

import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain, pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

from monitor.export.charts import Chart, periods_chart
from monitor.export.panel import REPORT_CHARTS
from monitor.export.sheets import csv_file
from monitor.export.text import printable, table
from monitor.export.verdict import (
    amount,
    called,
    doubted,
    interval,
    percent,
    points,
    sentence,
    trust,
    why_none,
)
from monitor.figure import as_seen_by, is_mirrored, surprise, watched
from monitor.ledger.calendar import Period
from monitor.names import as_cell
from monitor.report import PeriodClass, PeriodReport

REPORT_COLUMNS = (
    "end",
    "rows",
    "state",
    "basis",
    "audit_labels",
    "partial",
    "misfit",
    "rejected_share",
)
CLASS_COLUMNS = (
    *("prevalence", "lower", "upper", "change", "change_lower", "change_upper"),
    *("audited", "audited_lower", "audited_upper", "predicted", "training_prior", "baseline"),
)
IN_DOUBT = "* In doubt: the truth may lie outside the interval. Labels would tell."
NO_FIGURE = {"too_few_rows": "too few rows", "error": "no estimate"}
LIVE_PERIODS, REPORT_PERIODS = 60, 200
REPORT_LINES = 4000  # in the tables of classes, and again in those of segments


def columns(reports: Sequence[PeriodReport]) -> dict[str, list[Any]]:
    """A row for each period, segment and class."""
    rows = [
        (as_seen_by(report, name), name, share)
        for report in reports
        for name, share in report.classes.items()
    ]
    return {
        "start": [report.start for report, _, _ in rows],
        "segment": [report.segment for report, _, _ in rows],
        "class": [name for _, name, _ in rows],
        **{field: [getattr(share, field) for _, _, share in rows] for field in CLASS_COLUMNS},
        **{field: [getattr(report, field) for report, _, _ in rows] for field in REPORT_COLUMNS},
    }


def as_csv(reports: Sequence[PeriodReport]) -> bytes:
    found = columns(reports)
    return csv_file(found, zip(*(map(_cell, column) for column in found.values()), strict=True))


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_cell(value)
    return value.isoformat() if isinstance(value, datetime) else value


def direction(share: PeriodClass) -> str:
    """Only where the change's interval leaves no doubt."""
    return (
        "up" if (share.change_lower or 0) > 0 else "down" if (share.change_upper or 0) < 0 else ""
    )


def _has_share(report: PeriodReport, name: str) -> bool:
    return name in report.classes and report.classes[name].prevalence is not None


class Change(NamedTuple):
    """One class in two periods of one segment."""

    name: str
    before: PeriodReport
    after: PeriodReport

    @property
    def shares(self) -> tuple[float, float]:
        before, after = (each.classes[self.name].prevalence for each in (self.before, self.after))
        return before or 0, after or 0

    @property
    def size(self) -> float:
        return surprise(*reversed(self.shares))

    def is_clear(self, tried: int) -> bool:
        """Whether chance would seldom give it, in any of so many comparisons."""
        old, new = self.before.classes[self.name], self.after.classes[self.name]
        before, after = self.shares
        if new.change is not None and math.isclose(new.change, after - before, abs_tol=1e-9):
            margin = abs(
                new.change - ((new.change_lower if after > before else new.change_upper) or 0)
            )
        else:
            low, high = (old, new) if after > before else (new, old)
            reaches = (low.upper or 0) - min(before, after), max(before, after) - (high.lower or 0)
            margin = math.hypot(*reaches)
        return abs(after - before) > margin / 1.96 * NormalDist().inv_cdf(1 - 0.025 / tried)


@dataclass
class PeriodsPanel:
    """Periods, oldest first. Without a `link` to the CSV, the page holds that too."""

    period: Period
    reports: Sequence[PeriodReport]
    link: str | None = None

    @property
    def download(self) -> str:
        return self.link or f"data:text/csv;base64,{b64encode(as_csv(self.reports)).decode()}"

    @cached_property
    def by_segment(self) -> dict[str, list[PeriodReport]]:
        found: dict[str, list[PeriodReport]] = {}
        for report in sorted(self.reports, key=lambda report: report.segment):
            found.setdefault(report.segment, []).append(report)
        return found

    @cached_property
    def names(self) -> list[str]:
        """The other of two classes is the same figures upside down."""
        newest_first = {tuple(each.classes): each for each in reversed(self.reports)}.values()
        names = ([watched(each)] if is_mirrored(each) else each.classes for each in newest_first)
        return list(dict.fromkeys(chain.from_iterable(names)))

    @cached_property
    def changes(self) -> list[Change]:
        """The largest clear one of each class and segment: the whole's first, then by size."""
        found = []
        for segment, reports in self.by_segment.items():
            full = [report for report in reports if report.state == "ok" and not report.partial]
            tried = len(full) * len(self.names) * (len(self.by_segment) if segment else 1)
            for name in self.names:
                known = [each for each in full if _has_share(each, name)]
                if len(known := [each for each in known if not each.classes[name].partial]) < 2:
                    continue
                steps = (Change(name, *pair) for pair in pairwise(known))
                best = sorted((c for c in steps if c.is_clear(tried)), key=lambda c: c.size)
                # A slow change has no one step. A quarter of the size is about half as far.
                low, *_, high = sorted(known, key=lambda each: each.classes[name].prevalence or 0)
                slow = Change(name, *sorted((low, high), key=lambda each: each.start))
                sudden = best and best[-1].size > slow.size / 4
                found += [slow] if slow.is_clear(tried * len(known)) and not sudden else best[-1:]
        return sorted(found, key=lambda change: (bool(change.after.segment), -change.size))

    def ranked(self, segment: str, order: Sequence[str] = ()) -> list[str]:
        """The classes that changed clearly, and then the others in that `order`."""
        moved = [change.name for change in self.changes if change.after.segment == segment]
        held = set(self.names)
        return list(dict.fromkeys([*moved, *(name for name in order if name in held), *self.names]))

    @cached_property
    def segments(self) -> list[str]:
        moved = (change.after.segment for change in self.changes)
        return [segment for segment in dict.fromkeys([*moved, *self.by_segment]) if segment]

    @cached_property
    def subject(self) -> PeriodReport:
        """The period that the headline is about."""
        whole = self.by_segment[""]
        latest = max(reversed(whole), key=lambda each: (each.state == "ok", not each.partial))
        return self.changes[0].after if self.changes else latest

    def headline(self) -> list[str]:
        """What changed most and in which period, and whether to believe it."""
        report, change = self.subject, self.changes[0] if self.changes else None
        held = [name for name in self.names if name in report.classes]
        name = change.name if change else max(held, key=lambda name: _has_share(report, name))
        own = report.classes[name]
        if own.prevalence is None:
            return [f"No estimate: {why_none(report)}."]
        share = f"{amount(report, own.prevalence, own.lower, own.upper)} {self._when(report)}"
        if change is None:
            full = "full " if self.by_segment[""][-1].partial else ""
            calm = f"No {full}{self.period.unit} differs clearly from the one before. "
            several = (
                sum(each.state == "ok" and not each.partial for each in self.by_segment[""]) > 1
            )
            return [f"{calm if several else ''}{called(name)} was {share}.", trust(report, name)]
        before, after = change.shares
        since = "" if change.before.end == report.start else f" {self._when(change.before)}"
        place = f"In {report.segment}, " if report.segment else ""
        moved = f"{'rose' if after > before else 'fell'} from {percent(before)}{since}"
        return [f"{place}{called(name)} {moved} to {share}.", trust(report, name)]

    def _when(self, report: PeriodReport) -> str:
        day = report.start.date()
        return {"day": f"on {day}", "month": f"in {day:%B %Y}"}.get(
            str(self.period), f"in the {self.period} from {day}"
        )

    @property
    def badge(self) -> str:
        if self.subject.state != "ok":
            return "too_few_rows"
        if self.changes:
            return "changed"
        return "in_doubt" if any(map(doubted, self.by_segment[""])) else "steady"

    @cached_property
    def _doubted(self) -> set[tuple[str, datetime, str]]:
        return {(each.segment, each.start, name) for each in self.reports for name in doubted(each)}

    @cached_property
    def notes(self) -> list[str]:
        """Why some periods are in doubt, or have no estimate."""
        whole = self.by_segment[min(self.by_segment)]
        notes = [IN_DOUBT] if self._doubted else []
        if (worst := max(self.reports, key=lambda each: each.rejected_share or 0)).many_rejected:
            place = f" in {worst.segment}" if worst.segment else ""
            lost = percent(worst.rejected_share or 0)
            notes.append(f"Rows were rejected: as many as {lost}{place} {self._when(worst)}.")
        for cause in ("misfit_reason", "reason"):
            faulty = (each for each in reversed(whole) if each.state != "too_few_rows")
            if last := next((each for each in faulty if getattr(each, cause)), None):
                notes.append(sentence(f"{self._when(last)}, {getattr(last, cause)}"))
        return notes

    def notes_on(self, names: Sequence[str]) -> list[str]:
        """Where only these classes are shown."""
        starred = not {name for _, _, name in self._doubted}.isdisjoint(names)
        return [note for note in self.notes if starred or note != IN_DOUBT]

    def in_doubt(self, report: PeriodReport, name: str) -> bool:
        return (report.segment, report.start, name) in self._doubted

    def latest(self, segment: str, name: str = "") -> list[PeriodReport]:
        own = [each for each in self.by_segment[segment] if not name or name in each.classes]
        return own[::-1][: LIVE_PERIODS if self.link else REPORT_PERIODS]

    @property
    def most_tables(self) -> int:
        return REPORT_LINES // len(self.latest(min(self.by_segment)))

    def charts(self) -> dict[str, Chart]:
        whole = self.by_segment[""]
        names = self.ranked("")[:REPORT_CHARTS] if self.subject.state == "ok" else []
        return {
            name: periods_chart([each for each in whole if name in each.classes], name)
            for name in names
        }

    def describe(self) -> list[str]:
        """For a terminal."""
        unit = self.reports[0].weighted_by
        heading = f"share of {unit}" if unit else "share"
        header = ("from", "segment", "class", "rows", "labels", heading, "95% interval")
        rows = [
            [
                *(f"{report.start:%Y-%m-%d}{' (part)' * share.partial}", segment, name),
                *(f"{own.rows:,}", f"{own.audit_labels:,}" if own.audit_labels else ""),
                NO_FIGURE[own.state]
                if share.prevalence is None
                else percent(share.prevalence) + "*" * self.in_doubt(report, name),
                *(interval(share.lower, share.upper), points(share.change)),
                ""
                if share.change is None
                else f"{points(share.change_lower)} to {points(share.change_upper)}",
                direction(share),
            ]
            for segment in ("", *self.segments)
            for name in self.ranked(segment)
            for report in self.by_segment[segment]
            if (share := report.classes.get(name))
            for own in [as_seen_by(report, name)]
        ]
        lines = table((*header, "change, points", "95% interval", ""), rows)
        return [
            *map(printable, self.headline()),
            "",
            *lines,
            *[""] * bool(self.notes),
            *map(printable, self.notes),
        ]
