"""`estimate`: one report on a whole file."""

import math
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from monitor.cli import output
from monitor.cli.options import offline_models
from monitor.export import text
from monitor.export.timeline import Timeline
from monitor.formats.tables.scores import read_scores
from monitor.loading import Loaded, load_model
from monitor.span import Span
from monitor.status import ModelStatus
from monitor.tracking.tracker import Tracker


def main(arguments: Namespace) -> None:
    output.check_report_path(arguments)
    ((name, config),) = offline_models(arguments, one=True).items()
    tracker, status = whole_file(load_model(name, config), arguments.scores)
    timeline = Timeline()
    timeline.add(status.reports)
    output.finish(arguments, tracker, status, timeline)
    whole, *segments = status.reports
    output.show([output.as_json(whole, segments)] if arguments.json else text.summary(status))


def whole_file(loaded: Loaded, path: Path) -> tuple[Tracker, ModelStatus]:
    """Track every row as one window, whatever its time or place in the file."""
    model, now = loaded.model, time.time()
    everything = Span(seconds=math.inf)
    # No other model shares the memory here.
    rows = 10 * model.sample_rows
    tracker = Tracker(replace(model, span=everything, sample_rows=rows, in_time_order=False))
    for batch in read_scores(path, loaded.schema.without("timestamp")):
        tracker.add(batch, now, "file")
        if tracker.inbox.crowded:
            tracker.settle(now)
    status = tracker.status(tracker.tick(now))
    output.require_rows(status, path)
    return tracker, status
