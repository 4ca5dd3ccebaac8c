"""Calendar periods as a table: for a terminal, a page, a spreadsheet or a data frame."""

import csv
import io
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby, pairwise, product
from operator import attrgetter
from typing import Any

import msgspec

from monitor.export.panel import REPORT_SEGMENTS, Panel
from monitor.export.text import table
from monitor.export.timeline import Timeline
from monitor.export.verdict import interval, percent
from monitor.names import as_cell
from monitor.periods import Period
from monitor.report import PeriodClass, PeriodReport

REPORT_COLUMNS = ("end", "rows", "state", "basis", "audit_labels")
CLASS_COLUMNS = (
    *("prevalence", "lower", "upper", "change", "change_lower", "change_upper"),
    *("audited", "audited_lower", "audited_upper", "predicted", "training_prior", "baseline"),
)
IN_DOUBT = "In doubt: more than the class mix has changed. Go by the interval, or add labels."
LIVE_PERIODS, REPORT_PERIODS = 60, 200
_segment = attrgetter("segment")


def columns(reports: Sequence[PeriodReport]) -> dict[str, list[Any]]:
    """A row for each period, segment and class."""
    rows = [(report, *each) for report in reports for each in report.classes.items()]
    return {
        "start": [report.start for report, _, _ in rows],
        "segment": [report.segment for report, _, _ in rows],
        "class": [name for _, name, _ in rows],
        **{field: [getattr(share, field) for _, _, share in rows] for field in CLASS_COLUMNS},
        **{field: [getattr(report, field) for report, _, _ in rows] for field in REPORT_COLUMNS},
    }


def as_csv(reports: Sequence[PeriodReport]) -> bytes:
    """With a byte order mark, without which Excel misreads names that are not ASCII."""
    found, text = columns(reports), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(found)
    writer.writerows(zip(*(map(_cell, column) for column in found.values()), strict=True))
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_cell(value)
    return value.isoformat() if isinstance(value, datetime) else value


def points(difference: float | None) -> str:
    """A difference of shares in percentage points.

    >>> [points(difference) for difference in (0.031, -0.0004, 0)]
    ['+3.1', '-0.04', '0']
    """
    if difference is None:
        return ""
    return ("+" if difference > 0 else "-" if difference else "") + percent(abs(difference))[
        :-1
    ].lstrip("<>")


def direction(share: PeriodClass) -> str:
    """Only where the change's interval leaves no doubt."""
    return (
        "up" if (share.change_lower or 0) > 0 else "down" if (share.change_upper or 0) < 0 else ""
    )


def describe(reports: Sequence[PeriodReport], classes: Sequence[str]) -> list[str]:
    header = ("from", "segment", "class", "rows", "labels", "estimate", "95% interval")
    rows = [
        [
            *(f"{report.start:%Y-%m-%d}", report.segment, name),
            *(f"{report.rows:,}", f"{report.audit_labels:,}" if report.audit_labels else ""),
            "too few rows"
            if share.prevalence is None
            else percent(share.prevalence) + "*" * (report.basis == "scores"),
            *(interval(share.lower, share.upper), points(share.change)),
            ""
            if share.change is None
            else f"{points(share.change_lower)} to {points(share.change_upper)}",
            direction(share),
        ]
        for _, together in groupby(sorted(reports, key=_segment), key=_segment)
        for name, report in product(classes, together)
        for share in [report.classes[name]]
    ]
    doubts = ["", f"* {IN_DOUBT}"] if any(each.basis == "scores" for each in reports) else []
    return [*table((*header, "change, points", "95% interval", ""), rows), *doubts]


@dataclass
class PeriodsPanel:
    """The periods on a page. Without a `link` to the CSV, the page holds that too."""

    period: Period
    reports: Sequence[PeriodReport]
    link: str | None = None
    in_doubt = IN_DOUBT

    @property
    def zone(self) -> str:
        return str(self.reports[0].start.tzinfo)

    @property
    def download(self) -> str:
        return self.link or f"data:text/csv;base64,{b64encode(as_csv(self.reports)).decode()}"

    @cached_property
    def by_segment(self) -> dict[str, list[PeriodReport]]:
        """The whole and the first few segments, each with its newest periods first."""
        found: dict[str, list[PeriodReport]] = {}
        for report in sorted(self.reports, key=_segment):
            found.setdefault(report.segment, []).append(report)
        shown = LIVE_PERIODS if self.link else REPORT_PERIODS
        return {name: found[name][::-1][:shown] for name in list(found)[: 1 + REPORT_SEGMENTS]}

    @cached_property
    def panel(self) -> Panel:
        """For a chart of the whole."""
        timeline, whole = (
            Timeline(endless=True),
            [report for report in self.reports if not report.segment],
        )
        for before, report in pairwise([whole[0], *whole]):
            point = msgspec.structs.replace(report, time=report.start)
            timeline.add([point], after_gap=before.end < report.start)
        return Panel(whole[-1], timeline)
