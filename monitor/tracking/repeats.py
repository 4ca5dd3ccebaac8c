"""Recognises the rows that a sender has sent before."""

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Integers, Mask
from monitor.rows import Columns

# An id serves many requests once its content has taken a third value, or changed this often.
MOST_SWITCHES = 3
MOST_REUSED = 50_000
FIRST_PLACES = 2**8
CHAINS_PER_PLACE = 4  # so that most are empty
_LAST_NUMBER = 2**30  # after which entries are numbered anew, to stay within int32


class Sent(Columns, frozen=True, eq=False):
    """When rows came, their hashed ids, and hashes of their scores and stated times."""

    keys: Integers
    contents: Integers  # uint32


class _Ring:
    """The latest ids, each with its content and its second. A dict takes five times the memory.

    Entries are numbered as they come, and the newest overwrites the oldest. Those whose keys share
    some bits form a chain, from new to old, which ends at an entry that has been overwritten.
    """

    def __init__(self, places: int = FIRST_PLACES) -> None:
        self.places, self.count = places, 0  # a power of two, and the next entry's number
        self.keys = np.zeros(places, np.uint64)
        self.contents, self.seconds = np.zeros(places, np.uint32), np.zeros(places, np.uint32)
        self._earlier = np.zeros(places, np.int32)
        self._newest = np.full(CHAINS_PER_PLACE * places, -1, np.int32)  # of each chain

    @property
    def oldest(self) -> int:
        return max(self.count - self.places, 0)

    def entries(self, after: float) -> tuple[Integers, Integers, Integers]:
        """The keys, contents and seconds since that second, the oldest first."""
        places = np.arange(self.oldest, self.count) % self.places
        places = places[self.seconds[places] > after]
        return self.keys[places], self.contents[places], self.seconds[places]

    def find(self, keys: Integers) -> Integers:
        """The place of each key's latest entry, or -1."""
        found, rows = np.full(len(keys), -1), np.arange(len(keys))
        numbers, oldest = self._newest.take(self._chains(keys)), self.oldest
        while len(going := (numbers >= oldest).nonzero()[0]):
            rows, places = rows.take(going), numbers.take(going) & (self.places - 1)
            numbers = self._earlier.take(places)
            if np.count_nonzero(same := self.keys.take(places) == keys.take(rows)):
                found[rows[same]], numbers[same] = places[same], -1
        return found

    def add(self, keys: Integers, contents: Integers, seconds: Integers) -> None:
        """At most as many as there are places."""
        numbers = np.arange(self.count, self.count + len(keys))
        places = numbers & (self.places - 1)
        self.keys[places], self.contents[places], self.seconds[places] = keys, contents, seconds
        self.count += len(keys)
        # Sorted by chain and then by number, each follows the one before it, or its chain's newest.
        both = self._chains(keys) << 32 | numbers
        both.sort()
        chains, numbers = both >> 32, both & (2**32 - 1)
        earlier, follows = self._newest.take(chains), (chains[1:] == chains[:-1]).nonzero()[0]
        earlier[follows + 1] = numbers[follows]
        self._earlier[numbers & (self.places - 1)] = earlier
        self._newest[chains] = numbers  # Of several for one chain, the last remains.

    def _chains(self, keys: Integers) -> Integers:
        chains: Integers = keys.view(np.int64) >> 1 & (len(self._newest) - 1)
        return chains


class _Reused(msgspec.Struct, gc=False):
    """An id that has come with more than one content."""

    last: int
    other: int
    second: int
    switches: int = 1


class Repeats:
    def __init__(self) -> None:
        self._ring = _Ring()
        self._reused: dict[int, _Reused] = {}  # the least recently seen first
        self._offset = 0.0  # of the clock, by its steps so far

    def sent(self) -> list[Sent]:
        """What `find` needs to be given to know the same ids."""
        expired = max(int(self._ring.seconds.max()) - limits.REPEAT_SECONDS, 0)
        keys, contents, seconds = self._ring.entries(expired)
        return [Sent(seconds + self._offset, keys, contents)] if len(keys) else []

    def shift(self, seconds: float) -> None:
        """Follow a step of the clock."""
        self._offset += seconds

    def find(self, sent: Sent) -> Mask | None:
        """Note the rows, and mark those that are repeats. None if there is none."""
        if not len(sent):
            return None
        seconds = sent.times - self._offset
        known, first_contents = self._note(sent, seconds.astype(np.uint32))
        if not np.count_nonzero(known):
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

    def _note(self, sent: Sent, seconds: Integers) -> tuple[Mask, Integers]:
        """Which rows' ids have come before, and with what content each id first came."""
        ring, keys, contents = self._ring, sent.keys, sent.contents
        expired = max(int(seconds[0]) - limits.REPEAT_SECONDS, 0)
        places = ring.find(keys)
        if np.count_nonzero(known := places >= 0):
            known &= ring.seconds[places] > expired
            contents = np.where(known, ring.contents[places], contents)
        if (firsts := _firsts(keys)) is not None:
            known, contents = known | (firsts != np.arange(len(keys))), contents[firsts]
        new = ~known if np.count_nonzero(known) else slice(None)
        self._add(keys[new], contents[new], seconds[new], expired=expired)
        return known, contents

    def _add(self, *entries: Integers, expired: float) -> None:
        """The ring grows, up to the limit, before it overwrites an id that has not expired."""
        ring, added = self._ring, len(entries[0])
        overwritten = ring.count + added - ring.places - 1  # the number of the last such entry
        tight = added > ring.places or (
            overwritten >= 0 and ring.seconds[overwritten % ring.places] > expired
        )
        if (tight and ring.places < limits.REPEAT_IDS) or ring.count > _LAST_NUMBER:
            entries = tuple(map(np.concatenate, zip(ring.entries(expired), entries, strict=True)))
            needed = min(max(len(entries[0]), ring.places + 1), limits.REPEAT_IDS)
            ring = self._ring = _Ring(1 << (needed - 1).bit_length())
        ring.add(*(column[-ring.places :] for column in entries))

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


def _firsts(keys: Integers) -> Integers | None:
    """For each row, the first that has its key. None if all keys differ."""
    if len(keys) < 2 or not np.count_nonzero((ordered := np.sort(keys))[1:] == ordered[:-1]):
        return None
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[which]
