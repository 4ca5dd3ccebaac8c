"""Recognises the rows that a sender has sent before."""

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Mask
from monitor.rows import Columns

# An id serves many requests once its content has taken a third value, or changed this often.
MOST_SWITCHES = 3
MOST_REUSED = 50_000
FIRST_SLOTS = 2**10
SLOTS_PER_ID = 4  # at least, which keeps the search for a free one short
_HALF = np.uint64(32)


class Sent(Columns, frozen=True, eq=False):
    """When rows came, their hashed ids, and hashes of their scores and stated times."""

    keys: Integers
    contents: Integers  # uint32


class _Table:
    """A hash table from ids to their first content and its second. A dict takes 8 times more."""

    def __init__(self, slots: int = FIRST_SLOTS) -> None:
        self.keys, self.marks = np.zeros(slots, np.uint64), np.zeros(slots, np.uint64)
        self.used, self.began = 0, np.inf

    def slots(self, keys: Integers, *, claim: bool) -> Integers:
        """Each key's slot, or the free one at which its search ended."""
        last = len(self.keys) - 1
        slots = (keys >> np.uint64(1)).astype(np.intp) & last
        searching, wanted, at = np.arange(len(keys)), keys, slots
        while True:
            found = self.keys[at]
            if claim:
                self.keys[at] = np.where(found, found, wanted)
                found = self.keys[at]
            if not len(taken := ((found != wanted) & (found != 0)).nonzero()[0]):
                return slots
            searching, wanted = searching[taken], wanted[taken]
            # Each key has its own odd step, so that runs of full slots do not form.
            at = slots[searching] = (at[taken] + ((wanted >> _HALF).astype(np.intp) | 1)) & last

    def make_room(self, ids: int) -> None:
        if (needed := SLOTS_PER_ID * (self.used + ids)) > len(self.keys):
            held = self.keys.nonzero()[0]
            keys, marks = self.keys[held], self.marks[held]
            self.keys, self.marks = np.zeros((2, 1 << (needed - 1).bit_length()), np.uint64)
            self.marks[self.slots(keys, claim=True)] = marks


class _Reused(msgspec.Struct, gc=False):
    """An id that has come with more than one content."""

    last: int
    other: int
    second: int
    switches: int = 1


class Repeats:
    """New ids go to one table. When it is full or old, it replaces the one before it."""

    def __init__(self) -> None:
        self._current, self._previous = _Table(), _Table()
        self._reused: dict[int, _Reused] = {}  # the least recently seen first
        self._offset = 0.0  # of the clock, by its steps so far

    def sent(self) -> list[Sent]:
        """What `find` needs to be given to know the same ids."""
        known = []
        for table in (self._previous, self._current):
            if table.used:
                marks = table.marks[held := table.marks.nonzero()[0]]
                times = marks.astype(np.uint32) + self._offset
                known.append(Sent(times, table.keys[held], (marks >> _HALF).astype(np.uint32)))
        return known

    def shift(self, seconds: float) -> None:
        """Follow a step of the clock."""
        self._offset += seconds

    def find(self, sent: Sent) -> Mask | None:
        """Note the rows, and mark those that are repeats. None if there is none."""
        if not len(sent):
            return None
        seconds = sent.times - self._offset
        known, first_contents = self._note(sent, seconds)
        if not known.any():
            return None
        repeated: Mask = known & (first_contents == sent.contents)
        if self._reused or (repeated != known).any():
            rows = known.nonzero()[0]
            keys = sent.keys[rows].tolist()
            cells = zip(
                keys, first_contents[rows].tolist(), sent.contents[rows].tolist(), strict=True
            )
            repeated[rows] = [self._seen(*row, int(seconds[0])) for row in cells]
            # Later rows of the batch may have shown that an id serves many.
            repeated[rows] &= np.array([not self._serves_many(key) for key in keys])
            if len(self._reused) > MOST_REUSED:
                self._reused = dict(list(self._reused.items())[-MOST_REUSED // 2 :])
        return repeated if repeated.any() else None

    def _note(self, sent: Sent, seconds: Floats) -> tuple[Mask, Integers]:
        """Which rows' ids have come before, and with what content each id first came."""
        table, now, rows = self._current, float(seconds[0]), len(sent)
        full = table.used + rows > limits.REPEAT_IDS
        if table.used and (full or now - table.began > limits.REPEAT_SECONDS):
            self._previous, table = table, _Table(len(table.keys) if full else FIRST_SLOTS)
            self._current = table
        table.make_room(rows)
        table.began = min(table.began, now)
        slots = table.slots(sent.keys, claim=True)
        marks = table.marks[slots]
        table.used += rows - int(np.count_nonzero(marks))
        if self._previous.used:
            earlier = self._previous.marks[self._previous.slots(sent.keys, claim=False)]
            marks = np.where(marks, marks, earlier)
        known = marks.astype(np.uint32) > np.maximum(seconds - limits.REPEAT_SECONDS, 0)
        own = sent.contents.astype(np.uint64) << _HALF | seconds.astype(np.uint64)
        # Written last to first, so that of several rows with one id the first remains.
        table.marks[slots[::-1]] = np.arange(rows)[::-1]
        first = table.marks[slots].astype(np.intp)
        table.marks[slots] = marks = np.where(known, marks, own)[first]
        return known | (first != np.arange(rows)), (marks >> _HALF).astype(np.uint32)

    def _seen(self, key: int, first: int, content: int, second: int) -> bool:
        """Whether an id that is known has come with this content before."""
        reused = self._reused.pop(key, None)
        if reused is None or second - reused.second > limits.REPEAT_SECONDS:
            if content != first:
                self._reused[key] = _Reused(content, first, second)
            return content == first
        seen = content in (reused.last, reused.other)
        if content != reused.last:
            reused.last, reused.other = content, reused.last
            reused.switches += 1 if seen else MOST_SWITCHES
        reused.second, self._reused[key] = second, reused
        return seen

    def _serves_many(self, key: int) -> bool:
        return key in self._reused and self._reused[key].switches > MOST_SWITCHES
