"""How closely a plain `replay`, which skips ticks, follows the daemon on real streams."""

import time
from dataclasses import replace

from benchmarks.printing import print_table
from monitor.config.model import ModelConfig
from monitor.events import changes
from monitor.formats.tables.scores import read_scores
from monitor.loading import load_model
from monitor.tracking import replay, strides
from monitor.tracking.tracker import Tracker
from tests.trials.populations import MORE_STREAMS

NAMES = ("flights", "flights_cancelled", "movielens", "appliances")
ROWS = 12_000  # from the start of each, without segments: every tick takes long


def events_of(play, model, batch):
    """With the seconds that they took."""
    began, tracker, before, events = time.process_time(), Tracker(model, days=False), (), []
    paced = replay.by_timestamp([batch], model.config.interval, model.span.seconds)
    for step in play(tracker, replay.ticks_of(tracker, paced)):
        events += changes(before, step.reports)
        before = step.reports
    return events, time.process_time() - began


def matched(events, others):
    def same(one, other):
        apart = abs((one.report.time - other.report.time).total_seconds())
        return one.title == other.title and apart <= 60

    return sum(any(same(event, other) for other in others) for event in events)


def stream_row(name):
    folder = MORE_STREAMS / name
    loaded = load_model(name, ModelConfig(reference=folder / "reference.csv.gz"))
    batch = replace(next(read_scores(folder / "pool.csv.gz", loaded.schema))[:ROWS], segments=None)
    daemon, slow = events_of(replay.play, loaded.model, batch)
    own, quick = events_of(strides.stride, loaded.model, batch)
    kinds = [[each for each in daemon if each.pages]]
    kinds += [
        [each for each in daemon if each.subject == subject]
        for subject in ("unusual", "shift", "misfit", "change_point")
    ]
    cells = [f"{matched(events, own)} of {len(events)}" for events in kinds]
    return [name, f"{len(batch):,}", *cells, len(own) - matched(own, daemon), f"{slow / quick:.1f}"]


def main():
    header = ["Stream", "Rows", "Pages", "Unusual", "Shift", "Misfit", "Change points"]
    title = "The daemon's events that `replay` gives to within a minute"
    print_table(title, [*header, "Other events", "Times faster"], map(stream_row, NAMES))
