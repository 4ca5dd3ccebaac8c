"""What `estimate` and `replay` print and write."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from monitor.errors import ConfigError
from monitor.export import text
from monitor.export.periods import PeriodsPanel
from monitor.export.timeline import Timeline
from monitor.export.verdict import Clock
from monitor.report import Report
from monitor.status import ModelStatus
from monitor.tracking.tracker import Tracker


def as_json(report: Report, segments: Iterable[Report] | None = None) -> str:
    if segments is None:
        return msgspec.json.encode(report).decode()
    by_name = {each.segment: each for each in segments}
    return msgspec.json.encode(msgspec.structs.asdict(report) | {"segments": by_name}).decode()


def show(lines: Iterable[str]) -> None:
    print("\n".join(lines), flush=True)


def check_report_path(arguments: Namespace) -> None:
    """Before the work, so that none of it is wasted."""
    if (path := arguments.report) is None:
        return
    if path.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--report {path} would be overwritten by a page. Name an .html file.")
    if not path.parent.is_dir():
        raise ConfigError(f"--report {path}: no such folder. Create it, or name another.")


def tell_rejections(status: ModelStatus) -> None:
    for line in text.rejections(status):
        print(line, file=sys.stderr)


def write_report(
    arguments: Namespace,
    tracker: Tracker,
    status: ModelStatus,
    timeline: Timeline,
    periods: PeriodsPanel | None = None,
    clock: Clock | None = None,
) -> None:
    if arguments.report:
        from monitor.export.html import Origin, render_report

        reference = tracker.model.config.reference
        names = arguments.scores.name, reference.name if reference else None
        origin = Origin(*names, datetime.now(UTC), clock or Clock())
        page = render_report(origin, status, timeline, tracker.convergence(""), periods)
        try:
            arguments.report.write_text(page, encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"--report {arguments.report}: {error.strerror}.") from None
