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
from monitor.daemon.notices import Incidents
from monitor.errors import ConfigError, ScoreError
from monitor.events import Event, changes, in_turn
from monitor.export import text
from monitor.export.periods import PeriodsPanel
from monitor.export.timeline import Timeline
from monitor.export.usual import describe_pages, describe_usual
from monitor.export.verdict import RowClock
from monitor.formats.tables.files import count_rows
from monitor.formats.tables.scores import read_scores
from monitor.ledger.calendar import Period
from monitor.loading import Loaded, load_model
from monitor.past import Past
from monitor.report import Report
from monitor.tracking import replay
from monitor.tracking.tracker import Tracker

BATCHES_AHEAD = 32  # a cap on memory
FEW_WEEKS = 4  # up to which the page shows days


def main(arguments: Namespace) -> int:
    if arguments.every is not None and arguments.every < 1:
        raise ConfigError(f"--every is {arguments.every}. Give 1 or more rows.")
    output.check_report_path(arguments)
    ((name, config),) = offline_models(arguments, one=True).items()
    loaded, path = load_model(name, config), arguments.scores
    model = loaded.model.but(
        replayed=True,
        thins_arrivals=False,
        keeps_old_days=bool(arguments.report),
        change_points=bool(arguments.json or arguments.report),
    )
    tracker, charts, pauses = Tracker(model), dict[str, Past](), replay.Pauses()
    if not arguments.json:
        tracker.save_memory()
    timeline = Timeline(lambda name: charts.get(name, Past.empty(model.classes)), endless=True)
    latest: Sequence[Report] = ()
    fired, pages, incidents, clock = set[str](), list[tuple[str, Event]](), Incidents(), None
    total = count_rows(path) if sys.stderr.isatty() else None
    with tqdm(
        total=total, unit=" rows", unit_scale=True, delay=1, disable=None, leave=False
    ) as bar:
        paced = pauses.noting(_paced(arguments, loaded, tracker))
        for turns, ticked, rows in replay.play(tracker, paced, every_tick=arguments.json):
            bar.update(rows - bar.n)
            if arguments.every:
                pace = arguments.every / config.interval
                clock = RowClock(start=replay.UNTIMED_START, rows_per_second=pace, rows=rows)
            for reports in in_turn(latest, turns):
                events, latest = changes(latest, reports), reports
                fired.update(each.subject for each in events if each.fires)
                if arguments.report:
                    timeline.note_alerts(reports)
                if arguments.events:
                    output.show_events(events, clock)
                elif not arguments.json:
                    for event, notice in incidents.update(events, clock):
                        time = event.report.time
                        at = clock(time) if clock else f"{time:%Y-%m-%d %H:%M:%S}"
                        pages += [(at, event)] if event.pages else []
                        bar.write(f"{at}  {text.told(name, notice)}")
            if arguments.json and ticked:
                print(output.as_json(ticked[0]))
            last_tick = ticked

    status = tracker.status(last_tick if tracker.inbox.counts().get("rows.file") else ())
    text.require_rows(status, path)
    if not status.reports:
        raise ScoreError(f"{path} has no rows. Name a file of scores.")
    output.tell_rejections(status)
    if arguments.report:
        timeline.note_alerts(status.reports)
        charts |= {segment: chart() for segment, chart in tracker.charts().items()}
        timeline.note_peaks()
        for start, end in pauses.outages(config.stale_seconds):
            timeline.note_silence(start, end)
        periods = None if arguments.every else _periods(tracker)  # A made-up clock has no days.
        output.write_report(arguments, tracker, status, timeline, periods, clock)
    if not (arguments.json or arguments.events):
        output.show(["", "At the end:", *text.summary(status, clock), ""])
        if not arguments.every:
            output.show([*describe_usual(tracker.usual(), config.timezone), ""])
        output.show(describe_pages(pages))
    return output.gate(arguments, fired, status, model.min_rows)


def _paced(arguments: Namespace, loaded: Loaded, tracker: Tracker) -> Iterator[replay.Paced]:
    model, schema = loaded
    if arguments.every:
        batches = _read_ahead(read_scores(arguments.scores, schema.without("timestamp")))
        return replay.by_count(batches, model.config.interval, arguments.every)
    batches = _read_ahead(read_scores(arguments.scores, schema))
    return replay.with_history(
        tracker, loaded.past(), replay.by_timestamp(batches, model.span.seconds)
    )


def _periods(tracker: Tracker) -> PeriodsPanel:
    """Weeks, or days where there are few."""
    week = Period(1, "week")
    period = week if len(tracker.periods(week, "")) > FEW_WEEKS else Period(1, "day")
    return PeriodsPanel(period, tracker.periods(period))


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse on a second core while the first judges."""
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, batches, None) for _ in range(BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch
