"""A model's versions side by side, for the page and the terminal."""

from typing import NamedTuple

from monitor.export.verdict import points, sentence
from monitor.figure import leading
from monitor.report import Report


class Comparison(NamedTuple):
    name: str  # the class that the message names
    findings: list[str]


def compare(report: Report) -> Comparison | None:
    if len(report.versions) < 2:
        return None
    (first, _), *later = report.versions.items()
    findings = [
        f"Version {version} misfits. {sentence(own.misfit_reason)}".strip()
        for version, own in report.versions.items()
        if own.misfit
    ]
    findings += [_which_is_better(own, version, first) for version, own in later]
    return Comparison(leading(report).name, findings)


def _which_is_better(own: Report, version: str, first: str) -> str:
    lower, upper = own.accuracy_change_lower or 0, own.accuracy_change_upper or 0
    finding = f"Labels cannot tell yet whether {version} is more accurate than {first}"
    if own.accuracy_change is None:
        return f"{finding}."
    if not lower <= 0 <= upper:
        way = "more" if lower > 0 else "less"
        finding = f"By all labels so far, {version} is {way} accurate than {first}"
    return f"{finding}: {points(own.accuracy_change)} points ({points(lower)} to {points(upper)})."
