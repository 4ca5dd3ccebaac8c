"""Reports for a terminal or a log."""

from collections.abc import Sequence

from monitor.errors import ScoreError
from monitor.export.badges import BADGES, alerting, badges
from monitor.export.services import Notice
from monitor.export.verdict import (
    NO_ESTIMATE,
    Clock,
    at_threshold,
    doubted,
    interval,
    listed,
    message,
    on_labels,
    percent,
    sentence,
    verdict,
)
from monitor.export.versions import compare
from monitor.figure import figure, is_mirrored
from monitor.report import Report
from monitor.status import ModelStatus


def printable(text: str) -> str:
    """Users' text cannot start a line of its own, or steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned lines, without the columns that are empty."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["   ".join(row).rstrip() for row in zip(*padded, strict=True)]


def describe(report: Report, clock: Clock | None = None) -> list[str]:
    """The message, then a table of any classes and versions that it does not cover."""
    _, *rest = message(report, clock)
    sentences = filter(None, [*rest, at_threshold(report), *on_labels(report)])
    lines = [headline(report, clock), *map(printable, sentences)]
    if report.state == "ok" and len(report.classes) > 1 and not is_mirrored(report):
        lines += ["", *_classes(report)]
    if versions := compare(report):
        lines += ["", *_versions(report, versions.name), *map(printable, versions.findings)]
    return lines


def _classes(report: Report) -> list[str]:
    figures = [figure(report, name) for name in report.classes]
    figures.sort(key=lambda each: (each.firing, each.surprise), reverse=True)
    share = f"share of {report.weighted_by}" if report.weighted_by else "share"
    in_doubt = doubted(report) if report.multi_label else []
    rows = [
        [
            own.name,
            "no estimate" if own.share is None else percent(own.share),
            interval(own.lower, own.upper),
            percent(own.normal),
            "in doubt" if own.name in in_doubt else "",
        ]
        for own in figures
    ]
    return table(("class", share, "95% interval", figures[0].against, ""), rows)


def _versions(report: Report, name: str) -> list[str]:
    def cell(share: float | None) -> str:
        return "" if share is None else percent(share)

    rows = [
        [
            *(version, f"{own.rows:,}"),
            *(cell(share.prevalence) or "no estimate", interval(share.lower, share.upper)),
            *(cell(share.predicted), cell(own.accuracy)),
        ]
        for version, own in report.versions.items()
        for share in [own.classes[name]]
    ]
    return table(("version", "rows", name, "95% interval", "predicted", "recent accuracy"), rows)


def summary(status: ModelStatus, clock: Clock | None = None) -> list[str]:
    """The whole in full, and each segment in a line, alerts first."""
    whole, *segments = status.reports
    shown = [each for each in segments if each.state == "ok" or alerting([each])]
    lines = [headline(each, clock) for each in sorted(shown, key=lambda each: not each.alerting)]
    if rest := [each.segment for each in segments if each not in shown]:
        lines.append(printable(f"No estimate in {count(len(rest), 'segment')}: {listed(rest)}."))
    return [*describe(whole, clock), *[""] * bool(lines), *lines]


def require_rows(status: ModelStatus, origin: object) -> None:
    if status.rejected and not any(status.rows.values()):
        raise ScoreError(f"{origin} has no usable row. {' '.join(rejections(status))}")
    # What is left may be nothing like the whole. Another version's rows were never part of it.
    unusable = sum(rows for reason, rows in status.rejected.items() if reason != "wrong_version")
    if unusable > (usable := sum(status.rows.values())):
        finding = (
            f"{unusable:,} of {usable + unusable:,} rows are unusable, so there is no estimate"
        )
        raise ScoreError(f"{origin}: {finding}. {' '.join(rejections(status))}")


def rejections(status: ModelStatus) -> list[str]:
    details = {each.reason: each.detail for each in status.recent_rejections if not each.labels}
    lines = [
        f"Rejected {rows:,} of the rows ({reason}): {details.get(reason, 'see docs/metrics.md')}"
        for reason, rows in status.rejected.items()
    ]
    if status.labels and (labels := status.labels.rejected):
        why = "; ".join(each.detail for each in status.recent_rejections if each.labels)
        lines.append(f"Rejected {labels:,} of the labels: {why}")
    if rows := status.rows_past_segment_cap:
        lines.append(
            f"Left out, as past the limit: at least {count(status.segments_past_cap, 'segment')}, "
            f"whose {rows:,} rows count only in the whole."
        )
    if status.repeated:
        lines.append(
            f"Counted once: {status.repeated:,} rows that repeat an earlier one and its id."
        )
    return list(map(printable, lines))


def told(model: str, notice: Notice) -> str:
    """A notice in one line."""
    title = notice.title.removeprefix(model).lstrip(":, ")
    return printable(f"{sentence(title)} {notice.body.splitlines()[0]}")


def headline(report: Report, clock: Clock | None = None) -> str:
    """One line: the segment, the badges and the verdict."""
    place = f"Segment {report.segment}. " if report.segment else ""
    marks = [BADGES[badge].lower() for badge in badges(report) if badge not in NO_ESTIMATE]
    state = f"{', '.join(marks).capitalize()}: " if marks else ""
    return printable(place + state + verdict(report, clock))
