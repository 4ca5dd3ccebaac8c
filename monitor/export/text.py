"""Reports for a terminal or a log."""

from collections.abc import Sequence

from monitor.errors import ScoreError
from monitor.export.verdict import agreement, at_threshold, grounds, interval, percent, verdict
from monitor.report import ClassReport, Report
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


def describe(report: Report) -> list[str]:
    sentences = [
        verdict(report),
        *grounds(report),
        *filter(None, [at_threshold(report), agreement(report)]),
    ]
    lines = list(map(printable, sentences))
    if report.state == "ok" or report.audit_labels:
        header = ("class", "estimate", "95% interval", "predicted", "baseline", "usual")
        header_of_audit = ("audited", "95% interval", "alert")
        rows = [_class_row(name, share) for name, share in report.classes.items()]
        lines += ["", *table(header + header_of_audit, rows), ""]
    facts = [count(report.rows, "row")]
    if report.expected_accuracy is not None:
        facts.append(f"expected accuracy {percent(report.expected_accuracy)}")
    if report.accuracy is not None:
        facts.append(f"accuracy {percent(report.accuracy)} on {report.audit_labels:,} labels")
    return [*lines, f"{', '.join(facts)}."]


def _class_row(name: str, share: ClassReport) -> list[str]:
    def shown(value: float | None) -> str:
        return "" if value is None else percent(value)

    return [
        *(name, shown(share.prevalence), interval(share.lower, share.upper)),
        *(shown(share.predicted), shown(share.baseline)),
        interval(share.usual_lower, share.usual_upper),
        *(shown(share.audited), interval(share.audited_lower, share.audited_upper)),
        ", ".join(["unusual"] * bool(share.unusual) + ["shift"] * bool(share.shift)),
    ]


def summary(status: ModelStatus) -> list[str]:
    """The whole in full, and each segment in a sentence."""
    whole, *segments = status.reports
    lines = describe(whole)
    if segments:
        lines += ["", *(printable(headline(report)) for report in segments)]
    return lines


def require_rows(status: ModelStatus, origin: object) -> None:
    if status.rejected and not any(status.rows.values()):
        raise ScoreError(f"{origin} has no usable row. {' '.join(rejections(status))}")


def rejections(status: ModelStatus) -> list[str]:
    details = {each.reason: each.detail for each in status.recent_rejections if not each.labels}
    lines = [
        f"Rejected {rows:,} of the rows ({reason}): {details.get(reason, 'see docs/metrics.md')}"
        for reason, rows in status.rejected.items()
    ]
    if status.labels and (labels := status.labels.rejected):
        why = "; ".join(each.detail for each in status.recent_rejections if each.labels)
        lines.append(f"Rejected {labels:,} of the labels: {why}")
    if status.repeated:
        lines.append(
            f"Counted once: {status.repeated:,} rows that repeat an earlier one and its id."
        )
    return list(map(printable, lines))


def headline(report: Report) -> str:
    return f"Segment {report.segment!r}: {verdict(report)}" if report.segment else verdict(report)
