"""`estimate`: one report on a whole file, or one for each of its days, weeks or months."""

import math
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from monitor import limits
from monitor.batch import Batch
from monitor.cli import output
from monitor.cli.options import offline_models
from monitor.config.values import Duration
from monitor.errors import ScoreError
from monitor.export import periods, text
from monitor.export.timeline import Timeline
from monitor.formats.tables.scores import read_scores
from monitor.loading import Loaded, load_model
from monitor.periods import Period
from monitor.span import Span
from monitor.status import ModelStatus
from monitor.tracking.offline import periods_of
from monitor.tracking.tracker import Tracker


def main(arguments: Namespace) -> None:
    output.check_report_path(arguments)
    period = None if arguments.by is None else Period.parse(arguments.by)
    ((name, config),) = offline_models(arguments, one=True).items()
    loaded = load_model(name, config)
    if period:
        _by_period(arguments, loaded, period)
        return
    tracker, status = whole_file(loaded, arguments.scores)
    output.tell_rejections(status)
    output.write_report(arguments, tracker, status, _at_once(status))
    whole, *segments = status.reports
    output.show([output.as_json(whole, segments)] if arguments.json else text.summary(status))


def _by_period(arguments: Namespace, loaded: Loaded, period: Period) -> None:
    path = arguments.scores
    reports, status = periods_of(
        loaded.model, read_scores(path, loaded.schema), period, time.time()
    )
    text.require_rows(status, path)
    if not reports:
        raise ScoreError(f"{path} has no rows. Name a file of scores.")
    output.tell_rejections(status)
    panel = periods.PeriodsPanel(period, reports)
    if arguments.report:
        tracker, status = whole_file(loaded, path)
        output.write_report(arguments, tracker, status, _at_once(status), panel)
    if arguments.json:
        output.show(map(output.as_json, reports))
    else:
        output.show(panel.describe())


def _at_once(status: ModelStatus) -> Timeline:
    timeline = Timeline()
    timeline.add(status.reports)
    return timeline


def whole_file(loaded: Loaded, path: Path) -> tuple[Tracker, ModelStatus]:
    """Track every row as one window, whatever its time or place in the file."""
    model, now = loaded.model, time.time()
    everything = Span(seconds=math.inf)
    rows = limits.OFFLINE_FACTOR * model.sample_rows
    at_once = msgspec.structs.replace(model.config.labels, delay=Duration())
    config = msgspec.structs.replace(model.config, labels=at_once)
    tracker = Tracker(
        replace(model, config=config, span=everything, sample_rows=rows, in_time_order=False)
    )
    for batch in _untimed(loaded, path):
        tracker.add(batch, now, "file")
        if tracker.inbox.crowded:
            tracker.settle(now)
    status = tracker.status(tracker.tick(now))
    text.require_rows(status, path)
    return tracker, status


def _untimed(loaded: Loaded, path: Path) -> Iterator[Batch]:
    """The rows without their times, and without the labels of the file's last `delay`."""
    labels = loaded.model.labels
    if not (labels.sampling and labels.delay):
        yield from read_scores(path, loaded.schema.without("timestamp"))
        return
    times = (batch.times for batch in read_scores(path, loaded.schema))
    newest = max((np.fmax.reduce(each, initial=-math.inf) for each in times), default=-math.inf)
    for batch in read_scores(path, loaded.schema):
        truths = batch.truths
        if truths is not None:
            truths = np.where(batch.times > newest - labels.delay, "", truths)
        yield replace(batch, times=np.full(len(batch), np.nan), truths=truths, stated=None)
