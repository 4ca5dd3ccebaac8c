"""Recognises the rows that a sender has sent before."""

from collections import deque
from collections.abc import Iterator

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Integers, Mask

# An id serves many requests once its content has taken a third value, or changed this often.
MOST_SWITCHES = 3
MERGED_IDS, MERGED_SECONDS = 200, 2.0


class Sent(msgspec.Struct, frozen=True, eq=False):
    """Rows that came at one time: their hashed ids, and hashes of their scores and stated times."""

    time: float
    keys: Integers
    contents: Integers


class _Reused(msgspec.Struct, gc=False):
    """An id that has come with more than one content."""

    last: int
    other: int
    time: float
    switches: int = 1


class Repeats:
    def __init__(self) -> None:
        self._contents: dict[int, int] = {}
        self._reused: dict[int, _Reused] = {}  # the least recently seen first
        self._sent: deque[Sent] = deque()
        self._rows = 0

    def __iter__(self) -> Iterator[Sent]:
        return iter(self._sent)

    def find(self, sent: Sent) -> Mask | None:
        """Note the rows, and mark those that are repeats. None if there is none."""
        self._expire(sent.time)
        keys, contents = sent.keys.tolist(), sent.contents.tolist()
        fresh, repeated = dict(zip(keys, contents, strict=True)), None
        known = self._contents.keys()
        if len(fresh) == len(keys) and known.isdisjoint(fresh) and not self._any_reused(fresh):
            self._contents |= fresh
        else:
            repeated = np.array(
                [self._note(*row, sent.time) for row in zip(keys, contents, strict=True)]
            )
            # Later rows of the batch may have shown that an id serves many.
            for row in np.flatnonzero(repeated).tolist() if self._reused else ():
                repeated[row] = not self._serves_many(keys[row])
            sent = Sent(sent.time, sent.keys[~repeated], sent.contents[~repeated])
        if len(sent.keys):
            self._remember(sent)
        return repeated if repeated is not None and repeated.any() else None

    def shift(self, seconds: float) -> None:
        """Follow a step of the clock."""
        self._sent = deque(Sent(each.time + seconds, each.keys, each.contents) for each in self)
        for reused in self._reused.values():
            reused.time += seconds

    def _remember(self, sent: Sent) -> None:
        self._rows += len(sent.keys)
        # One entry for each one-row request would take many times the memory of its id.
        last = self._sent[-1] if self._sent else None
        if last and len(last.keys) < MERGED_IDS and sent.time - last.time < MERGED_SECONDS:
            keys, contents = (last.keys, sent.keys), (last.contents, sent.contents)
            self._sent[-1] = Sent(last.time, np.concatenate(keys), np.concatenate(contents))
        else:
            self._sent.append(sent)

    def _any_reused(self, keys: dict[int, int]) -> bool:
        return bool(self._reused) and not self._reused.keys().isdisjoint(keys)

    def _note(self, key: int, content: int, time: float) -> bool:
        """Whether this id has come with this content before."""
        if reused := self._reused.pop(key, None):
            seen = content in (reused.last, reused.other)
            if content != reused.last:
                reused.last, reused.other = content, reused.last
                reused.switches += 1 if seen else MOST_SWITCHES
            reused.time, self._reused[key] = time, reused
            return seen
        if (first := self._contents.get(key)) is None:
            self._contents[key] = content
        elif first != content:
            self._reused[key] = _Reused(content, first, time)
        return first == content

    def _serves_many(self, key: int) -> bool:
        return key in self._reused and self._reused[key].switches > MOST_SWITCHES

    def _expire(self, now: float) -> None:
        oldest = now - limits.REPEAT_SECONDS
        while self._sent and (self._sent[0].time < oldest or self._rows > limits.REPEAT_IDS):
            keys = self._sent.popleft().keys.tolist()
            self._rows -= len(keys)
            for key in keys:
                self._contents.pop(key, None)
        # In one sweep, as a dict is slow to give up its first keys one at a time.
        if self._reused and (
            len(self._reused) > limits.REPEAT_IDS / 2
            or next(iter(self._reused.values())).time < oldest - limits.REPEAT_SECONDS / 15
        ):
            newest = list(self._reused.items())[-limits.REPEAT_IDS // 4 :]
            self._reused = {key: reused for key, reused in newest if reused.time >= oldest}
