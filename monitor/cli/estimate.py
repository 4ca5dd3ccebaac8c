"""`estimate`: one report on a whole file."""

import math
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from monitor.cli import output
from monitor.cli.options import reference_settings, single_model_config
from monitor.export import text
from monitor.export.history import History
from monitor.formats.tables import read_scores
from monitor.setup import Setup, set_up
from monitor.stream.span import Span
from monitor.stream.status import ModelStatus
from monitor.stream.tracker import Tracker


def main(arguments: Namespace) -> None:
    output.check_report_path(arguments)
    config = single_model_config("default", reference_settings(arguments), arguments)
    tracker, status = whole_file(set_up("default", config.models["default"]), arguments.scores)
    history = History()
    history.add(status.reports)
    output.finish(arguments, tracker, status, history)
    output.show([output.as_json(status.reports[0])] if arguments.json else text.summary(status))


def whole_file(setup: Setup, path: Path) -> tuple[Tracker, ModelStatus]:
    """Track every row as one window, whatever its time or place in the file."""
    plan, now = setup.plan, time.time()
    everything = Span(seconds=math.inf)
    # No other model shares the memory here.
    rows = 10 * plan.sample_rows
    tracker = Tracker(replace(plan, span=everything, sample_rows=rows, in_time_order=False))
    for batch in read_scores(path, setup.schema.without("timestamp")):
        tracker.add(batch, now, "file")
        if tracker.crowded:
            tracker.settle(now)
    status = tracker.status(tracker.tick(now))
    output.require_rows(status, path)
    return tracker, status
