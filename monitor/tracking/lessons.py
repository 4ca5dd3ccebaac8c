"""The labelled rows that teach one segment's live estimate."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Integers, Selection
from monitor.config.model import LabelsConfig
from monitor.quantify.em import adjust
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.sampling import GAP_ROWS, gaps, places, stratum_factors
from monitor.quantify.teaching import LabelledRows
from monitor.rows import NO_TRUTH, Rows

# To bound the time taken, labels are sampled past this many scores, the newest half apart. So are
# the rows without a label, which show the scores that labels reach.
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
        self._by_score, self._version = config.sampling == "by_score", version
        self._made_from: object = None
        self._lesson: Lesson | None = None

    def of(
        self, waiting: Rows, members: Selection, quantifier: Quantifier, until: float
    ) -> Lesson | None:
        """It is the same object while the labels have not changed. None if they cannot teach."""
        end = int(waiting.times.searchsorted(until, "right"))
        if isinstance(members, slice):
            labelled = np.flatnonzero(waiting.truths[:end] != NO_TRUTH)
        else:
            labelled = members[(waiting.truths[members] != NO_TRUTH) & (members < end)]
        # Labels on another version's rows say nothing of this one's scores.
        own = waiting.versions[labelled] == self._version
        labelled = labelled[own & (waiting.weights[labelled] > 0)]
        if not len(labelled):
            return None
        made_from = (
            quantifier,
            *waiting.keys[labelled[[0, -1]]],
            waiting.truths[labelled].tobytes(),
        )
        if made_from != self._made_from:
            self._made_from = made_from
            self._lesson = self._make(waiting, members, labelled, quantifier)
        return self._lesson

    def _make(
        self, waiting: Rows, members: Selection, labelled: Integers, quantifier: Quantifier
    ) -> Lesson | None:
        most = max(SAMPLE_CELLS // len(quantifier.classes), SMALLEST_SAMPLE)
        older, newest = labelled[: -most // 2], labelled[-most // 2 :]
        stride = 2 * len(older) // most + 1
        labelled = np.r_[older[::stride], newest]
        copies = np.r_[np.full(len(labelled) - len(newest), stride), np.ones(len(newest))]
        rows = waiting[labelled]
        weights = (rows.copies * rows.weights * copies).astype(float)

        others, stride = _passed_over(
            waiting, members, rows.times, most if self._by_score else GAP_ROWS
        )
        scores = np.vstack([rows.scores, others.scores])
        place, marked = places(scores, scores.argmax(axis=1)), np.arange(len(rows))
        traffic = np.r_[weights, others.copies * others.weights * stride]
        if len(gaps(place[marked], place, traffic)):
            return None
        if self._by_score:
            weights = weights * stratum_factors(place, traffic, marked)

        calibrated = quantifier.calibration.apply(rows.scores)
        surprises = -adjust(calibrated, quantifier.score_prior, quantifier.expected_mix)
        surprises[marked, rows.truths] += 1
        ties = waiting.times.searchsorted(rows.times, "right") - 1 - labelled
        if not isinstance(members, slice):
            ties = (
                members.searchsorted(labelled + ties, "right") - 1 - members.searchsorted(labelled)
            )
        return Lesson(LabelledRows(rows.times, surprises, weights), copies, ties)


def _passed_over(waiting: Rows, members: Selection, times: Floats, most: int) -> tuple[Rows, int]:
    """A sample of the rows without a label from the span of `times`, and its stride."""
    first, end = (
        waiting.times.searchsorted(times[0]),
        waiting.times.searchsorted(times[-1], "right"),
    )
    if isinstance(members, slice):
        stride = int(end - first) // most | 1
        sample = waiting[first:end:stride]
    else:
        members = members[members.searchsorted(first) : members.searchsorted(end)]
        stride = len(members) // most | 1
        sample = waiting[members[::stride]]
    return sample[sample.truths == NO_TRUTH], stride
