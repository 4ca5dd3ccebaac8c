"""How much of a new piece of evidence each row is, when one entity sends many."""

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers
from monitor.config.values import HOUR

# An entity's row after n others counts 1 / (1 + REPEAT_DISCOUNT * n). So 30 rows count as 2 and
# 500 as 2.7, and no row need wait for the rest to come.
REPEAT_DISCOUNT = 4
# An entity with this many rows in each of the same three hours yesterday is regular traffic, such
# as a tenant. Some times as many count in full, or a stream of few entities would say nothing.
REGULAR_ROWS, REGULAR_GROWTH = 10, 4
REMEMBERED = 20_000  # pairs of an entity and an hour. A burst's rows come close together
_HOUR_STEP = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two hours give an entity one key


class Entities(msgspec.Struct, eq=False):
    """How many rows each entity has sent lately, by hour."""

    keys: Integers = msgspec.field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Integers = msgspec.field(default_factory=lambda: np.empty(0, np.int64))
    seen: Floats = msgspec.field(default_factory=lambda: np.empty(0))

    def novelty(self, times: Floats, entities: Integers) -> Floats:
        """Note rows in order of time. Gives 1 for an entity's first row in an hour or two."""
        novelty, named = np.ones(len(times)), np.flatnonzero(entities)
        if not len(named):
            return novelty
        times = times[named]
        new = entities[named] + (times // HOUR).astype(np.int64).view(np.uint64) * _HOUR_STEP
        order = (keys := np.concatenate([self.keys, new])).argsort(kind="stable")
        keys = keys[order]
        counts = np.concatenate([self.counts, np.ones(len(new), np.int64)])[order]
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        firsts = np.flatnonzero(is_first)
        before = counts.cumsum() - counts
        earlier = np.empty_like(before)
        earlier[order] = before - before[firsts][is_first.cumsum() - 1]

        keys, counts = keys[firsts], np.add.reduceat(counts, firsts)
        # Each key is looked up once, and in order, which is many times quicker.
        sent = np.flatnonzero(np.maximum.reduceat(order, firsts) >= len(self.keys))
        wanted = keys[sent] - _HOUR_STEP * np.array([[1], [22], [23], [24]], np.uint64)
        places = keys.searchsorted(wanted) % len(keys)
        found = counts[places] * (keys[places] == wanted)
        last_hour, yesterday = found[0], found[1:].min(axis=0)
        regular = REGULAR_GROWTH * yesterday * (yesterday >= REGULAR_ROWS)
        besides = np.zeros(len(keys), np.int64)
        besides[sent] = last_hour - regular
        earlier[order] += besides[is_first.cumsum() - 1]
        repeats = np.maximum(earlier[-len(new) :], 0)
        novelty[named] = 1 / (1 + REPEAT_DISCOUNT * repeats)

        seen = np.maximum.reduceat(np.concatenate([self.seen, times])[order], firsts)
        ages = np.abs(seen - times[-1]) / np.where(counts >= REGULAR_ROWS, 25 * HOUR, 2 * HOUR)
        kept = np.flatnonzero(ages < 1)
        if len(kept) > REMEMBERED:
            kept = np.sort(ages.argpartition(REMEMBERED)[:REMEMBERED])
        self.keys, self.counts, self.seen = keys[kept], counts[kept], seen[kept]
        return novelty
