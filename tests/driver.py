"""The daemon's own tracker, driven from arrays."""

import copy

import numpy as np

from monitor.batch import Batch
from monitor.config.load import build_config
from monitor.events import changes, in_turn
from monitor.model import fit_model
from monitor.reference import Reference
from monitor.store.codec import pack, unpack
from monitor.tracking import replay
from monitor.tracking.change import Change, TrackerState
from monitor.tracking.history import read_history
from monitor.tracking.inbox import Inbox
from monitor.tracking.offline import heap_of
from monitor.tracking.tracker import Tracker
from tests.support import ROOT

START = 1_800_000_000.0
MOMENT = 1e-4  # by which rows come before their tick, so that their bucket can close at it


def model_for(scores, labels, weights=None, entities=None, /, **settings):
    """A fitted model, from a reference whose classes are named c0, c1 and so on."""
    config = build_config({"models": {"m": {"reference": "unread", **settings}}}, ROOT, "test")
    config, names = config.models["m"], [f"c{index}" for index in range(scores.shape[1])]
    classes = config.classes or tuple(names)
    order = [names.index(name) for name in classes]
    rows = (scores[:, order].astype(float), np.argsort(order)[labels])
    reference = Reference(classes, *rows, entities=entities, weights=weights)
    return fit_model("m", config, reference, config.positive_class)


def batch_of(scores, times=np.nan, weights=None, **texts):
    columns = {name: np.array(values, object) for name, values in texts.items()}
    rows, columns["weights"] = len(scores), weights
    columns["stated"] = ~np.isnan(np.full(rows, times))
    return Batch(scores.astype(np.float32), np.full(rows, times), np.zeros(rows, int), **columns)


def give_history(tracker, batches, now):
    """As the config's `history` file. Gives how many rows it had."""
    tracker.settle(now)
    history = read_history(tracker.model, tracker.codes, batches, now)
    tracker.take_history(history)
    return history.rows.get("", 0)


class Driver:
    """Adds rows and ticks, on a clock of its own."""

    def __init__(self, model, *, wall_clock=False):
        """A `wall_clock` may `step`."""
        self.now, self.skew, self.wall_clock, self.boot = START, 0, wall_clock, ""
        self.tracker = Tracker(model, self._inbox())

    def _inbox(self):
        return Inbox(skew=(lambda: self.skew) if self.wall_clock else None, boot=self.boot)

    def step(self, seconds):
        """Set the clock, while the daemon runs."""
        self.now, self.skew = self.now + seconds, self.skew + seconds

    def reload(self, model):
        """Go on under another model, as the daemon does."""
        old = self.tracker
        snapshot = old.snapshot(self.now)
        self.tracker = Tracker(model, old.inbox)
        self.tracker.restore(snapshot, old.state, self.now)
        return self

    def restarted(self, model=None, after=0, step=0):
        """A new driver, so many seconds later by the clock, from what a stopping daemon stores."""
        snapshot = [unpack(pack(change), Change) for change in self.tracker.snapshot(self.now)]
        state, new = unpack(pack(self.tracker.state), TrackerState), copy.copy(self)
        new.step(step)
        (inbox := new._inbox()).restore(snapshot, state, state.number)
        new.now += after
        new.tracker = Tracker(model or self.tracker.model, inbox)
        new.tracker.restore(snapshot, state, new.now)
        return new

    def add(self, scores, times=np.nan, **texts):
        return self.tracker.add(batch_of(scores, times, **texts), self.now - MOMENT, "http")

    def tick(self, scores=None, seconds=10, **texts):
        """The whole model's report, `seconds` later and with these rows added."""
        self.now += seconds
        if scores is not None:
            self.add(scores, **texts)
        self.reports = self.tracker.tick(self.now)
        return self.reports[0]


def column(report, field):
    return np.array([getattr(share, field) for share in report.classes.values()], float)


def replayed(model, batch, history_rows=0):
    """The tracker, and the events of the alerts, after `replay` of a batch with times.

    Its first `history_rows` are given as `history`.
    """
    tracker = Tracker(model.but(thins_arrivals=False, change_points=False))
    tracker.save_memory()
    if history_rows:
        give_history(tracker, [batch[:history_rows]], batch.times[history_rows - 1])
    latest, events, live = (), [], batch[history_rows:]
    parts = (live[first : first + 50_000] for first in range(0, len(live), 50_000))
    for progress in replay.play(tracker, ((each, each.times) for each in parts), every_tick=False):
        for reports in in_turn(latest, progress.turns):
            events += [event for event in changes(latest, reports) if event.is_alert]
            latest = reports
    return tracker, events


def periods_of(model, batches, period, now):
    """As `estimate --by` and `track` do: the reports, and the status."""
    tracker = heap_of(model, batches, now, by_period=True)
    return tracker.periods(period), tracker.status(())


def whole_of(model, batches):
    """As `estimate` does: the report on all rows."""
    tracker = heap_of(model, batches, START)
    return tracker.tick(tracker.inbox.time())[0]
