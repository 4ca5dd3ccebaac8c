"""How closely a plain `replay`, which skips ticks, follows every tick on real streams."""

import time

from benchmarks.printing import print_table
from monitor.config.model import ModelConfig
from monitor.events import changes
from monitor.formats.tables.scores import read_scores
from monitor.loading import load_model
from monitor.tracking import replay, strides
from monitor.tracking.tracker import Tracker
from tests.trials.populations import MORE_STREAMS

ROWS = 40_000  # from the start of each stream, with its segments: every tick takes long
SUBJECTS = ("unusual", "shift", "misfit", "change_point")


def first_rows(batches, rows):
    for batch in batches:
        if rows > 0:
            yield batch[:rows]
        rows -= len(batch)


def events_of(play, model, batches):
    """With the seconds that they took."""
    began, tracker, before, events = time.process_time(), Tracker(model, days=False), (), []
    paced = replay.by_timestamp(batches, model.config.interval, model.span.seconds)
    for step in play(tracker, replay.ticks_of(tracker, paced)):
        events += changes(before, step.reports)
        before = step.reports
    return events, time.process_time() - began


def matched(events, others):
    def same(one, other):
        apart = abs((one.report.time - other.report.time).total_seconds())
        alike = (one.title, one.report.segment) == (other.title, other.report.segment)
        return alike and apart <= 60

    return sum(any(same(event, other) for other in others) for event in events)


def stream_row(folder):
    loaded = load_model(folder.name, ModelConfig(reference=folder / "reference.csv.gz"))
    batches = list(first_rows(read_scores(folder / "pool.csv.gz", loaded.schema), ROWS))
    daemon, slow = events_of(replay.play, loaded.model, batches)
    own, quick = events_of(strides.stride, loaded.model, batches)
    kinds = [[each for each in daemon if each.pages]]
    kinds += [[each for each in daemon if each.subject == subject] for subject in SUBJECTS]
    cells = [f"{matched(events, own)} of {len(events)}" for events in kinds]
    rows, others = sum(map(len, batches)), len(own) - matched(own, daemon)
    return [folder.name, f"{rows:,}", *cells, others, f"{quick:.0f}", f"{slow:.0f}"]


def main():
    header = ["Stream", "Rows", "Pages", "Unusual", "Shift", "Misfit", "Change points"]
    header += ["Other events", "Seconds", "With every tick"]
    folders = sorted(folder for folder in MORE_STREAMS.iterdir() if folder.is_dir())
    title = "The events of every tick that `replay` gives to within a minute"
    print_table(title, header, map(stream_row, folders))
