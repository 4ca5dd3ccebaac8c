"""What `estimate` and `replay` print and write."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Set
from datetime import UTC, datetime

import msgspec

from monitor.errors import ConfigError, ScoreError
from monitor.events import Event
from monitor.export import text
from monitor.export.periods import PeriodsPanel
from monitor.export.timeline import Timeline
from monitor.export.verdict import Clock, RowClock, listed, message, percent, why_none
from monitor.report import Report
from monitor.status import ModelStatus
from monitor.tracking.tracker import Tracker

UNTESTED = {
    "unusual": "the usual has not been learnt, which takes `replay` and three days of rows",
    "shift": "the model has no baseline",
    "misfit": "only labels could show one in this model's answers",
}


def as_json(report: Report, segments: Iterable[Report] | None = None) -> str:
    if segments is None:
        return msgspec.json.encode(report).decode()
    by_name = {each.segment: each for each in segments}
    return msgspec.json.encode(msgspec.structs.asdict(report) | {"segments": by_name}).decode()


def show(lines: Iterable[str]) -> None:
    print("\n".join(lines), flush=True)


def show_events(events: Iterable[Event], clock: Clock | None) -> None:
    for event in events:
        if event.fires or (event.is_alert and event.turn == "ended"):
            report = event.report
            lines = message(report, clock, event.subject)
            line: dict[str, object] = {
                "time": report.time,
                "segment": report.segment,
                "alert": event.subject,
                "event": "fired" if event.fires else "cleared",
                "message": " ".join(lines if event.fires else lines[:1]),
            }
            if isinstance(clock, RowClock):
                line |= {"time": None, "row": clock.row(report.time.timestamp())}
            print(msgspec.json.encode(line).decode())


def gate(arguments: Namespace, fired: Set[str], status: ModelStatus, min_rows: int) -> int:
    """The exit status. A file that allows no verdict does not pass."""
    if not arguments.fail_on:
        return 0
    if failed := sorted(fired & arguments.fail_on):
        print(f"prevalence-monitor: failing on {listed(failed)}.", file=sys.stderr)
        return 1
    if (whole := status.reports[0]).state == "error" or sum(status.rows.values()) < min_rows:
        raise ScoreError(f"--fail-on has no estimate to go by: {why_none(whole)}.")
    if whole.many_rejected:
        lost = percent(whole.rejected_share or 0)
        raise ScoreError(f"--fail-on cannot pass a file with {lost} of its rows rejected.")
    if untested := sorted(alert for alert in arguments.fail_on if getattr(whole, alert) is None):
        reasons = "; ".join(f"{alert}, as {UNTESTED[alert]}" for alert in untested)
        if {*untested} == arguments.fail_on:
            raise ScoreError(f"--fail-on could not test for {reasons}.")
        print(f"prevalence-monitor: not tested for {reasons}.", file=sys.stderr)
    return 0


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

        references = ", ".join(path.name for path in tracker.model.config.references)
        names = arguments.scores.name, references or None
        origin = Origin(*names, datetime.now(UTC), clock or Clock())
        page = render_report(origin, status, timeline, tracker.convergence(""), periods)
        try:
            arguments.report.write_text(page, encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"--report {arguments.report}: {error.strerror}.") from None
