"""The daemon's own tracker, driven from arrays."""

import tempfile
from pathlib import Path

import numpy as np

from monitor.batch import Batch
from monitor.config.load import build_config
from monitor.setup import set_up
from monitor.tracking.tracker import Tracker
from tests.support import write_table

START = 1_800_000_000.0


def plan_for(scores, labels, /, **settings):
    """A model's plan, from a reference whose classes are named c0, c1 and so on."""
    with tempfile.TemporaryDirectory() as folder:
        classes = [f"c{index}" for index in range(scores.shape[1])]
        reference = write_table(Path(folder, "reference.csv"), classes, scores, labels)
        models = {"m": {"reference": str(reference), **settings}}
        return set_up("m", build_config({"models": models}, Path(folder), "test").models["m"]).plan


def batch_of(scores, times=np.nan, **texts):
    columns = {name: np.array(values, object) for name, values in texts.items()}
    rows = len(scores)
    return Batch(scores.astype(np.float32), np.full(rows, times), np.zeros(rows, int), **columns)


class Driver:
    """Adds rows and ticks, on a clock of its own."""

    def __init__(self, plan):
        self.tracker, self.now = Tracker(plan), START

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
