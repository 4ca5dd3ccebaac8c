"""One segment's share of the rows that wait for labels, and which of them have one."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Integers, Selection, take_rows
from monitor.config.model import LabelsConfig
from monitor.rows import NO_TRUTH, Rows


class Waiting(NamedTuple):
    """There may be a million rows, so they are searched for labels only once, in `of`."""

    rows: Rows  # of all segments, uncalibrated
    members: Selection  # the segment's. A slice begins at the first row
    labelled: Integers  # places among the members

    @classmethod
    def of(cls, rows: Rows, members: Selection, config: LabelsConfig) -> "Waiting":
        """A label counts only if its row was chosen the way that `config` says."""
        labelled = (rows.truths[members] != NO_TRUTH).nonzero()[0]
        waiting = cls(rows, members, labelled)
        drawn = take_rows(rows.chances, waiting.at(labelled)) > 0
        return waiting._replace(labelled=labelled[drawn == (config.sampling == "queue")])

    @property
    def size(self) -> int:
        return len(
            self.rows.times[self.members] if isinstance(self.members, slice) else self.members
        )

    def at(self, places: Integers) -> Integers:
        """The indexes in `rows` of the members at these places."""
        return places if isinstance(self.members, slice) else self.members[places]

    def between(self, first: int, end: int) -> Selection:
        """The same, for a run of places."""
        return slice(first, end) if isinstance(self.members, slice) else self.members[first:end]

    def before(self, indexes: Integers) -> Integers:
        """How many members come before each of these indexes in `rows`."""
        if isinstance(self.members, slice):
            return np.minimum(indexes, self.size)
        return self.members.searchsorted(indexes)

    def until(self, time: float) -> "Waiting":
        end = int(self.before(self.rows.times.searchsorted([time], "right"))[0])
        return Waiting(
            self.rows, self.between(0, end), self.labelled[: self.labelled.searchsorted(end)]
        )
