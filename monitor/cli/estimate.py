"""`estimate`: one report on a whole file, or one for each of its days, weeks or months."""

import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from monitor.cli import output
from monitor.cli.options import offline_models
from monitor.errors import ConfigError, ScoreError
from monitor.events import firing
from monitor.export import periods, text
from monitor.export.timeline import Timeline
from monitor.formats.tables.scores import read_scores
from monitor.ledger.calendar import Period
from monitor.loading import Loaded, load_model
from monitor.status import ModelStatus
from monitor.tracking.offline import heap_of
from monitor.tracking.tracker import Tracker


def main(arguments: Namespace) -> int:
    output.check_report_path(arguments)
    if arguments.fail_on == {"unusual"}:
        raise ConfigError("a file as a whole is never unusual. Use replay for --fail-on unusual.")
    period = None if arguments.by is None else Period.parse(arguments.by)
    ((name, config),) = offline_models(arguments, one=True).items()
    tracker, status = whole_file(load_model(name, config), arguments.scores, by_period=bool(period))
    panel = periods.PeriodsPanel(period, tracker.periods(period)) if period else None
    if panel and not panel.reports:
        raise ScoreError(f"{arguments.scores} has no rows. Name a file of scores.")
    output.tell_rejections(status)
    output.write_report(arguments, tracker, status, Timeline(), panel)
    whole, *segments = status.reports
    if panel:
        output.show(map(output.as_json, panel.reports) if arguments.json else panel.describe())
    else:
        output.show([output.as_json(whole, segments)] if arguments.json else text.summary(status))
    fired = {alert for report in status.reports for alert in firing(report)}
    return output.gate(arguments, fired, status, tracker.model.min_rows)


def whole_file(
    loaded: Loaded, path: Path, *, by_period: bool = False
) -> tuple[Tracker, ModelStatus]:
    """Every row is in one window, whatever its time or place in the file."""
    model, schema, now = *loaded, time.time()
    if not by_period:  # Then times only show which labels are still to come.
        schema = (
            replace(schema, needs_times=False)
            if model.labels.sampling
            else schema.without("timestamp")
        )
    tracker = heap_of(model, read_scores(path, schema, timed=by_period), now, by_period=by_period)
    status = tracker.status(tracker.tick(tracker.inbox.time()))
    text.require_rows(status, path)
    return tracker, status
