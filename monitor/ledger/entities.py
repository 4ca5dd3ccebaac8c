"""How many rows each entity has sent lately. One customer's burst is then no wave."""

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, firsts_of
from monitor.config.values import HOUR

# An entity with this many rows in each of the same three hours yesterday is regular traffic, such
# as a tenant. Some times as many count in full, or a stream of few entities would say nothing.
REGULAR_ROWS, REGULAR_GROWTH = 10, 4
REMEMBERED = 20_000  # a cap on pairs of an entity and an hour. A burst's rows come close together
_HOUR_STEP = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two hours give an entity one key


class Entities(msgspec.Struct, frozen=True, eq=False):
    """Counts by entity and hour."""

    keys: Integers = msgspec.field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Integers = msgspec.field(default_factory=lambda: np.empty(0, np.int64))
    seen: Floats = msgspec.field(default_factory=lambda: np.empty(0))
    rows: int = 0  # since it last made room

    def count(self, times: Floats, entities: Integers) -> tuple["Entities", Floats]:
        """With these rows, in order of time; and how many of its entity's came in the hour or two
        before each."""
        table, repeats, named = self, np.zeros(len(times), np.float32), np.flatnonzero(entities)
        # Room is made after fixed numbers of rows, so that batches make no difference.
        while len(named):
            rows, named = np.split(named, [REMEMBERED // 4 - table.rows])
            table, repeats[rows] = table._with(times[rows], entities[rows])
            table = table._trimmed(times[rows[-1]]) if table.rows == REMEMBERED // 4 else table
        return table, repeats

    def _with(self, times: Floats, entities: Integers) -> tuple["Entities", Integers]:
        new = entities + (times // HOUR).astype(np.int64).view(np.uint64) * _HOUR_STEP
        order = new.argsort(kind="stable")
        firsts = firsts_of(new[order])
        keys, sizes = new[order][firsts], np.diff(firsts, append=len(new))
        places = self.keys.searchsorted(keys)
        known = np.append(self.keys, np.uint64(0))[places] == keys
        held = np.append(self.counts, 0)[places] * known

        counts, seen = self.counts.copy(), self.seen.copy()
        newest = times[order][firsts + sizes - 1]
        counts[places[known]] += sizes[known]
        seen[places[known]] = newest[known]
        table = Entities(
            np.insert(self.keys, places[~known], keys[~known]),
            np.insert(counts, places[~known], sizes[~known]),
            np.insert(seen, places[~known], newest[~known]),
            self.rows + len(new),
        )

        wanted = keys - _HOUR_STEP * np.array([[1], [22], [23], [24]], np.uint64)
        at = table.keys.searchsorted(wanted) % len(table.keys)
        found = table.counts[at] * (table.keys[at] == wanted)
        yesterday = found[1:].min(axis=0)
        held += found[0] - REGULAR_GROWTH * yesterday * (yesterday >= REGULAR_ROWS)
        repeats = np.empty(len(new), np.int64)
        repeats[order] = np.maximum(np.arange(len(new)) + (held - firsts).repeat(sizes), 0)
        return table, repeats

    def _trimmed(self, now: float) -> "Entities":
        ages = np.abs(self.seen - now) / np.where(self.counts >= REGULAR_ROWS, 25 * HOUR, 2 * HOUR)
        kept = np.flatnonzero(ages < 1)
        if len(kept) > REMEMBERED:
            kept = np.sort(ages.argpartition(REMEMBERED)[:REMEMBERED])
        return Entities(self.keys[kept], self.counts[kept], self.seen[kept])
