"""The labelled rows that teach one segment's live estimate."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Integers, take_rows
from monitor.config.model import LabelsConfig
from monitor.quantify.em import adjust
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.teaching import LabelledRows
from monitor.rows import Rows
from monitor.tracking.label_weights import label_weights
from monitor.tracking.waiting import Waiting

# To bound the time taken, labels are sampled past this many scores, the newest half apart.
SAMPLE_CELLS, SMALLEST_SAMPLE = 10_000, 2000


@dataclass(frozen=True, eq=False)
class Lesson:
    labels: LabelledRows
    copies: Floats  # how many labels each stands for, once they are sampled
    ties: Integers  # how many waiting rows came after each at its very time

    def within(self, window: Rows) -> tuple[int, float]:
        """How many of the labels are the window's, and how many they stand for."""
        times, start = self.labels.times, window.times[0]
        # A window of so many rows may begin among rows that share a timestamp.
        inside = (times > start) | (
            (times == start) & (self.ties < window.times.searchsorted(start, "right"))
        )
        return int(inside.sum()), float(self.copies[inside].sum())


class Lessons:
    def __init__(self, config: LabelsConfig, version: int) -> None:
        self._config, self._version = config, version
        self._made_from: object = None
        self._lesson: Lesson | None = None

    def of(self, waiting: Waiting, quantifier: Quantifier) -> Lesson | None:
        """It is the same object while the labels have not changed. None if they cannot teach."""
        if not len(labelled := waiting.at(waiting.labelled)):
            return None
        rows = waiting.rows
        made_from = (quantifier, *rows.keys[labelled[[0, -1]]], rows.truths[labelled].tobytes())
        if made_from != self._made_from:
            self._made_from, found = made_from, label_weights(waiting, self._config)
            self._lesson = found and self._make(waiting, *found, quantifier)
        return self._lesson

    def _make(
        self, waiting: Waiting, labelled: Integers, weights: Floats, quantifier: Quantifier
    ) -> Lesson | None:
        rows = waiting.rows
        # Labels on another version's rows say nothing of this one's scores.
        if not len(own := np.flatnonzero(take_rows(rows.versions, labelled) == self._version)):
            return None
        most = max(SAMPLE_CELLS // len(quantifier.classes), SMALLEST_SAMPLE)
        older, newest = own[: -most // 2], own[-most // 2 :]
        stride = 2 * len(older) // most + 1
        own = np.r_[older[::stride], newest]
        copies = np.r_[np.full(len(own) - len(newest), stride), np.ones(len(newest))]
        labelled, weights = labelled[own], weights[own] * copies
        times, scores = rows.times[labelled], rows.scores.take(labelled, axis=0)

        calibrated = quantifier.calibration.apply(scores)
        surprises = -adjust(calibrated, quantifier.score_prior, quantifier.expected_mix)
        surprises[np.arange(len(times)), rows.truths[labelled]] += 1
        # Only those that share their time with the next row have any.
        ties = np.zeros(len(times), int)
        tied = (rows.times.take(labelled + 1, mode="clip") == times).nonzero()[0]
        ends = rows.times.searchsorted(times[tied], "right")
        ties[tied] = waiting.before(ends) - 1 - waiting.before(labelled[tied])
        return Lesson(LabelledRows(times, surprises, weights), copies, ties)
