"""Recognises what has come before: a row by its id, and a request by its Idempotency-Key."""

from collections import Counter
from itertools import islice
from typing import TypeVar

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Integers, Mask
from monitor.rows import Columns
from monitor.tracking.arrival import Arrival, Progress

# A retry or two may differ from the row. An id whose content changes more often serves many rows.
MOST_SWITCHES = 3
_SECONDS = 2**32  # An id's entry is its first content times this, plus its second.

Entry = TypeVar("Entry")


class Sent(Columns, frozen=True, eq=False):
    """When rows came, their hashed ids, and hashes of their scores and stated times."""

    keys: Integers
    contents: Integers  # uint32


class _Reused(msgspec.Struct, gc=False):
    """An id that has come with more than one content."""

    last: int
    other: int
    second: int
    switches: int = 1


class Repeats:
    def __init__(self) -> None:
        # The oldest come first.
        self._ids: dict[int, int] = {}
        self._reused: dict[int, _Reused] = {}
        self._requests: dict[int, Progress] = {}
        self._offset, self._tidied = 0.0, 0  # the clock's steps so far, and a second

    def stored(self) -> tuple[list[Sent], list[Progress]]:
        """What `find` and `note` need to be given to know the same."""
        keys, entries = (np.fromiter(each, np.uint64) for each in (self._ids, self._ids.values()))
        contents, seconds = np.divmod(entries, _SECONDS)
        sent = Sent(seconds + self._offset, keys, contents.astype(np.uint32))
        return [sent] if len(sent) else [], list(self._requests.values())

    def shift(self, seconds: float) -> None:
        """Follow a step of the clock."""
        self._offset += seconds

    def forget_ids(self) -> None:
        self._ids, self._reused = {}, {}

    def find(self, sent: Sent) -> Mask | None:
        """Note the rows, and mark those that are repeats. None if there is none."""
        if not len(sent):
            return None
        seconds = (sent.times - self._offset).astype(np.uint64)
        self._tidy(int(seconds[0]))
        keys, entries = sent.keys.tolist(), (sent.contents * np.uint64(_SECONDS) + seconds).tolist()
        new = dict(zip(keys, entries, strict=True))
        if len(new) == len(keys) and self._ids.keys().isdisjoint(new):
            self._ids |= new
            return None
        repeated: Mask = np.array(list(map(self._has_come, keys, entries)))
        if self._reused:  # Later rows of the batch may have shown that an id serves many.
            repeated &= [
                k not in self._reused or self._reused[k].switches <= MOST_SWITCHES for k in keys
            ]
        return repeated if repeated.any() else None

    def _has_come(self, key: int, entry: int) -> bool:
        (content, second) = divmod(entry, _SECONDS)
        (first, since) = divmod(self._ids.get(key, 0), _SECONDS)
        if expired := second - since >= limits.REPEAT_SECONDS:
            self._ids.pop(key, None)
            self._ids[key] = entry
        reused = self._reused.pop(key, None)
        if reused is None or second - reused.second >= limits.REPEAT_SECONDS:
            if content != first and not expired:
                self._reused[key] = _Reused(content, first, second)
            return content == first and not expired
        seen = content in (reused.last, reused.other)
        if content != reused.last:
            reused.last, reused.other = content, reused.last
            reused.switches += 1 if seen else MOST_SWITCHES
        reused.second, self._reused[key] = second, reused
        return seen and reused.switches <= MOST_SWITCHES

    def _tidy(self, second: int) -> None:
        if second - self._tidied > limits.REPEAT_SECONDS / 4:
            self._tidied, oldest = second, second - limits.REPEAT_SECONDS
            self._ids = {key: each for key, each in self._ids.items() if each % _SECONDS > oldest}
            self._reused = {key: each for key, each in self._reused.items() if each.second > oldest}
        self._ids = _newest(self._ids, limits.REPEAT_IDS)
        self._reused = _newest(self._reused, limits.REPEAT_IDS)

    # A large body is stored in several commits, and a kill may fall between two of them. So each
    # commit notes how far its requests have got, and a retry adds only what lies beyond that.

    def note(self, progress: Progress) -> Progress:
        """Give how far that request had got before."""
        before = self._requests.get(progress.key) or Progress(progress.key)
        self._requests[progress.key] = Progress(*map(max, before, progress))
        self._requests = _newest(self._requests, limits.REPEAT_REQUESTS)
        return before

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


def _newest(table: dict[int, Entry], most: int) -> dict[int, Entry]:
    """At least `most` stay. The rest go together, as that copies the table."""
    return (
        dict(islice(table.items(), len(table) - most, None)) if len(table) > 1.5 * most else table
    )
