"""`replay`: the daemon's own path over a file."""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from monitor.batch import Batch
from monitor.cli import output
from monitor.cli.options import offline_models
from monitor.errors import ConfigError, ScoreError
from monitor.events import Event, changes
from monitor.export import text
from monitor.export.timeline import Timeline
from monitor.formats.tables.scores import count_rows, read_scores
from monitor.loading import load_model
from monitor.report import Report
from monitor.tracking import replay
from monitor.tracking.tracker import Tracker

BATCHES_AHEAD = 32
REPORT_EVENTS = 100_000


def main(arguments: Namespace) -> None:
    if arguments.every is not None and arguments.every < 1:
        raise ConfigError(f"--every is {arguments.every}. Give 1 or more rows.")
    output.check_report_path(arguments)
    ((name, config),) = offline_models(arguments, one=True).items()
    loaded, path = load_model(name, config), arguments.scores
    if arguments.every:
        batches = _read_ahead(read_scores(path, loaded.schema.without("timestamp")))
        paced = replay.by_count(batches, config.interval, arguments.every)
    else:
        batches = _read_ahead(read_scores(path, loaded.schema))
        paced = replay.by_timestamp(batches, config.interval, loaded.model.span.seconds)

    tracker, timeline = Tracker(loaded.model), Timeline(most_events=REPORT_EVENTS)
    silences = replay.Silences()
    before: Sequence[Report] = ()
    ticks = shifted = misfitting = 0
    total = count_rows(path) if sys.stderr.isatty() else None
    with tqdm(
        total=total, unit=" rows", unit_scale=True, delay=1, disable=None, leave=False
    ) as bar:
        for reports in replay.play(tracker, paced):
            rows = tracker.inbox.counts().get("rows.file", 0)
            bar.update(rows - bar.n)
            events = changes(before, reports)
            if arguments.report:
                after_gap = silences.ends_one(reports[0].time.timestamp())
                timeline.add(
                    reports, events, after_gap=after_gap, row=rows if arguments.every else None
                )
            if arguments.json:
                print(output.as_json(reports[0]))
            else:
                at = f"row {rows:,}" if arguments.every else None
                for line in _story(events, at):
                    bar.write(text.printable(line))
            before, ticks = reports, ticks + 1
            shifted += bool(reports[0].shift)
            misfitting += bool(reports[0].misfit)

    status = tracker.status(before)
    output.require_rows(status, path)
    if not ticks:
        raise ScoreError(f"{path} has no rows. Name a file of scores.")
    output.finish(arguments, tracker, status, timeline)
    if not arguments.json:
        totals = (
            f"{ticks:,} ticks: {shifted:,} with a shift alert, {misfitting:,} with misfit. "
            f"Change points: {before[0].change_points:,}."
        )
        output.show(["", totals, "", "At the end:", *text.summary(status)])


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse on a second core while the first ticks."""
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, batches, None) for _ in range(BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch


def _story(events: Sequence[Event], at: str | None) -> list[str]:
    lines = dict.fromkeys(
        "Change point: the scores differ from those just before."
        if event.subject == "change_point"
        else text.headline(event.report)
        for event in events
    )
    return [f"{at or f'{events[0].report.time:%Y-%m-%d %H:%M:%S}'}  {line}" for line in lines]
