"""The labelled rows that teach one segment's live estimate."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Integers, Selection
from monitor.config.model import LabelsConfig
from monitor.quantify.em import adjust
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.teaching import LabelledRows
from monitor.rows import Rows
from monitor.tracking.label_delay import members_until
from monitor.tracking.label_weights import has_label, label_weights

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

    def of(
        self, waiting: Rows, members: Selection, quantifier: Quantifier, until: float
    ) -> Lesson | None:
        """It is the same object while the labels have not changed. None if they cannot teach."""
        due = members_until(waiting, members, until)
        labelled: Integers = np.flatnonzero(has_label(waiting, due, self._config))
        if not len(labelled := labelled if isinstance(due, slice) else due[labelled]):
            return None
        made_from = (
            quantifier,
            *waiting.keys[labelled[[0, -1]]],
            waiting.truths[labelled].tobytes(),
        )
        if made_from != self._made_from:
            self._made_from, found = made_from, label_weights(waiting, due, self._config)
            self._lesson = found and self._make(waiting, members, *found, quantifier)
        return self._lesson

    def _make(
        self,
        waiting: Rows,
        members: Selection,
        labelled: Integers,
        weights: Floats,
        quantifier: Quantifier,
    ) -> Lesson | None:
        # Labels on another version's rows say nothing of this one's scores.
        if not len(own := np.flatnonzero(waiting.versions[labelled] == self._version)):
            return None
        most = max(SAMPLE_CELLS // len(quantifier.classes), SMALLEST_SAMPLE)
        older, newest = own[: -most // 2], own[-most // 2 :]
        stride = 2 * len(older) // most + 1
        own = np.r_[older[::stride], newest]
        copies = np.r_[np.full(len(own) - len(newest), stride), np.ones(len(newest))]
        labelled, weights = labelled[own], weights[own] * copies
        rows = waiting[labelled]

        calibrated = quantifier.calibration.apply(rows.scores)
        surprises = -adjust(calibrated, quantifier.score_prior, quantifier.expected_mix)
        surprises[np.arange(len(rows)), rows.truths] += 1
        ties = waiting.times.searchsorted(rows.times, "right") - 1 - labelled
        if not isinstance(members, slice):
            ties = (
                members.searchsorted(labelled + ties, "right") - 1 - members.searchsorted(labelled)
            )
        return Lesson(LabelledRows(rows.times, surprises, weights), copies, ties)
