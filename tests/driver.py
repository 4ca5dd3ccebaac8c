"""The daemon's own tracker, driven from arrays."""

import copy

import numpy as np

from monitor.batch import Batch
from monitor.config.load import build_config
from monitor.model import fit_model
from monitor.reference import Reference
from monitor.store.codec import pack, unpack
from monitor.tracking.change import Change, TrackerState
from monitor.tracking.inbox import Inbox
from monitor.tracking.tracker import Tracker
from tests.support import ROOT

START = 1_800_000_000.0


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


class Driver:
    """Adds rows and ticks, on a clock of its own."""

    def __init__(self, model, *, doubtful=False):
        """A `doubtful` clock is taken for a wall clock, which may step."""
        self.now, self.doubtful = START, doubtful
        self.tracker = Tracker(model, Inbox(doubtful=doubtful))

    def reload(self, model):
        """Go on under another model, as the daemon does."""
        old = self.tracker
        snapshot = old.snapshot(self.now)
        self.tracker = Tracker(model, old.inbox)
        self.tracker.restore(snapshot, old.state, self.now)
        return self

    def restarted(self, model=None):
        """A new driver, from what a stopping daemon stores."""
        snapshot = [unpack(pack(change), Change) for change in self.tracker.snapshot(self.now)]
        state, inbox = unpack(pack(self.tracker.state), TrackerState), Inbox(doubtful=self.doubtful)
        inbox.restore(snapshot, state, state.number)
        new = copy.copy(self)
        new.tracker = Tracker(model or self.tracker.model, inbox)
        new.tracker.restore(snapshot, state, self.now)
        return new

    def add(self, scores, times=np.nan, **texts):
        return self.tracker.add(batch_of(scores, times, **texts), self.now, "http")

    def tick(self, scores=None, seconds=10, **texts):
        """The whole model's report, `seconds` later and with these rows added."""
        self.now += seconds
        if scores is not None:
            self.add(scores, **texts)
        self.reports = self.tracker.tick(self.now)
        return self.reports[0]


def column(report, field):
    return np.array([getattr(share, field) for share in report.classes.values()], float)
