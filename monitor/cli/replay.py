"""`replay`: the daemon's own path over a file."""

import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from monitor.batch import Batch
from monitor.cli import output
from monitor.cli.options import offline_models
from monitor.daemon.notices import Incidents
from monitor.errors import ConfigError, ScoreError
from monitor.events import Event, changes
from monitor.events import firing as firing_alerts
from monitor.export import text
from monitor.export.periods import PeriodsPanel
from monitor.export.timeline import Timeline
from monitor.export.usual import describe_pages, describe_usual
from monitor.export.verdict import RowClock
from monitor.formats.tables.scores import count_rows, read_scores
from monitor.loading import load_model
from monitor.periods import Period
from monitor.report import Report
from monitor.tracking import replay, strides
from monitor.tracking.tracker import Tracker

BATCHES_AHEAD = 32
FEW_WEEKS = 4


def main(arguments: Namespace) -> None:
    if arguments.every is not None and arguments.every < 1:
        raise ConfigError(f"--every is {arguments.every}. Give 1 or more rows.")
    output.check_report_path(arguments)
    ((name, config),) = offline_models(arguments, one=True).items()
    loaded, path = load_model(name, config), arguments.scores
    with_periods = bool(arguments.report and not arguments.every)  # A made-up clock has no days.
    tracker = Tracker(loaded.model, days=with_periods)
    timeline = Timeline(endless=True)
    if arguments.every:
        batches = _read_ahead(read_scores(path, loaded.schema.without("timestamp")))
        paced = replay.by_count(batches, config.interval, arguments.every)
    else:
        batches = _read_ahead(read_scores(path, loaded.schema))
        paced = replay.by_timestamp(batches, config.interval, loaded.model.span.seconds)
        paced = replay.after_learning(tracker, loaded.past(), paced)

    all_ticks = replay.ticks_of(tracker, paced)
    if arguments.json or arguments.every:
        steps = replay.play(tracker, all_ticks)
    else:
        steps = strides.stride(tracker, all_ticks, charts=bool(arguments.report))
    before: Sequence[Report] = ()
    ticks, firing, pages = 0, Counter[str](), list[tuple[str, Event]]()
    incidents, clock = Incidents(), None
    total = count_rows(path) if sys.stderr.isatty() else None
    with tqdm(
        total=total, unit=" rows", unit_scale=True, delay=1, disable=None, leave=False
    ) as bar:
        for reports, taken, rows, after_gap in steps:
            bar.update(rows - bar.n)
            events = changes(before, reports)
            if arguments.every:
                pace = arguments.every / config.interval
                clock = RowClock(start=replay.UNTIMED_START, rows_per_second=pace, rows=rows)
            if arguments.report:
                timeline.add(reports, events, after_gap=after_gap, ticks=taken)
            if arguments.json:
                print(output.as_json(reports[0]))
            elif events:
                time = events[0].report.time
                at = f"row {rows:,}" if arguments.every else f"{time:%Y-%m-%d %H:%M:%S}"
                for event, notice in incidents.update(events, clock):
                    pages += [(at, event)] if event.pages else []
                    bar.write(f"{at}  {text.told(name, notice)}")
                if any(each.subject == "estimate" and each.turn == "ended" for each in events):
                    bar.write(f"{at}  {text.headline(reports[0], clock)}")
            before, ticks = reports, ticks + taken
            firing.update(dict.fromkeys(firing_alerts(reports[0]), taken))

    status = tracker.status(before)
    text.require_rows(status, path)
    if not ticks:
        raise ScoreError(f"{path} has no rows. Name a file of scores.")
    output.tell_rejections(status)
    if arguments.report:
        periods = _periods(tracker, before) if with_periods else None
        output.write_report(arguments, tracker, status, timeline, periods, clock)
    if not arguments.json:
        totals = (
            f"{ticks:,} ticks: {firing['unusual']:,} unusual, {firing['shift']:,} with a shift "
            f"alert, {firing['misfit']:,} with misfit. "
            f"Change points: {before[0].change_points:,}."
        )
        output.show(["", totals, "", "At the end:", *text.summary(status, clock), ""])
        if not arguments.every:
            learnt = tracker.learnt(before[0].time.timestamp())
            output.show([*describe_usual(learnt, config.timezone), ""])
        output.show(describe_pages(pages))


def _periods(tracker: Tracker, latest: Sequence[Report]) -> PeriodsPanel:
    """Weeks, or days where there are few."""
    week = Period(1, "week")
    period = week if len(tracker.periods(week, "")) > FEW_WEEKS else Period(1, "day")
    reports = [each for report in latest for each in tracker.periods(period, report.segment)]
    return PeriodsPanel(period, sorted(reports, key=lambda each: each.start))


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse on a second core while the first ticks."""
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, batches, None) for _ in range(BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch
