"""Recognises a request that comes again under its Idempotency-Key.

A large body is stored in several commits, and a kill may fall between two of them. So each commit
notes how far its requests have got, and a retry adds only what lies beyond that.
"""

from collections import Counter

import numpy as np

from monitor.arrays import Integers
from monitor.tracking.arrival import Arrival, Progress

REMEMBERED = 10_000  # requests of each model


class Retries:
    def __init__(self) -> None:
        # A ring, with a column for each request. It takes a fifth of a dict's memory.
        self._known, self._count = np.zeros((len(Progress._fields), 0), np.uint64), 0

    def stored(self) -> list[Progress]:
        """What `note` needs to be given to know the same requests, the oldest first."""
        held = np.roll(self._known[:, : self._count], -self._count, axis=1)
        return [Progress(*column) for column in held.T.tolist()]

    def note(self, progress: Progress) -> Progress:
        """Give how far that request had got before."""
        if not self._count:
            self._known = np.zeros((len(progress), REMEMBERED), np.uint64)
        if len(found := (self._known[0] == progress.key).nonzero()[0]):
            before = Progress(*self._known[:, found[0]].tolist())
            self._known[:, found[0]] = tuple(map(max, before, progress))
            return before
        self._known[:, self._count % REMEMBERED] = progress
        self._count += 1
        return Progress(progress.key)

    def split(self, arrival: Arrival, noted: list[Progress]) -> tuple[Arrival, Arrival | None]:
        """What is new of an arrival, and what was taken before. `noted` gets what to store."""
        attempts, origins, label_origins = arrival.attempts, arrival.origins, arrival.label_origins
        rows, labels = (_counts(each) for each in (origins, label_origins))
        rejected = Counter[int]()
        for rejection in arrival.rejections + arrival.refused_labels:
            rejected[rejection.origin] += rejection.rows
        old_rows, old_labels = np.zeros(len(origins), bool), np.zeros(len(label_origins), bool)
        old_rejections = set()
        for at in attempts.keys() & {*rows, *labels, *rejected}:
            start = attempts[at]
            end = attempts[at] = Progress(
                start.key,
                start.rows + rows.get(at, 0),
                start.labels + labels.get(at, 0),
                start.rejected + rejected.get(at, 0),
            )
            before = self.note(end)
            noted.append(end)
            if before.rows > start.rows:
                old_rows[np.flatnonzero(origins == at)[: before.rows - start.rows]] = True
            if before.labels > start.labels:
                own = np.flatnonzero(label_origins == at)
                old_labels[own[: before.labels - start.labels]] = True
            if before.rejected >= end.rejected > start.rejected:
                old_rejections.add(at)
        if not (old_rows.any() or old_labels.any() or old_rejections):
            return arrival, None
        return (
            arrival.part(~old_rows, ~old_labels, rejected.keys() - old_rejections),
            arrival.part(old_rows, old_labels, old_rejections),
        )


def _counts(origins: Integers) -> dict[int, int]:
    return {at: count for at, count in enumerate(np.bincount(origins).tolist()) if count}
