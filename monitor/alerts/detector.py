"""The one detector, for shift and for unusual. They differ only in what they expect.

When a bucket closes, the stretches of the newest 20, 28, 40... rows are set against that
expectation. For each class, a move

- begins when a stretch departs beyond chance, the stream's own spread, the doubt of the expectation
  and the tolerance. It is dated to the bucket that makes it likeliest;
- grows when a newer part has gone over twice as far as the rest of it;
- ends when a newer part is plainly back, or when no stretch shows much any more.

It takes any number of new buckets at once, and gives the same turns as it would one at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.clock import Step
from monitor.config.model import ModelConfig
from monitor.config.values import HOUR
from monitor.ledger import evidence
from monitor.ledger.buckets import Buckets
from monitor.ledger.evidence import Seen, expit, logit
from monitor.ledger.usual import SHORTEST_ROWS

FEWEST_ROWS = 10  # effective, in a stretch. With fewer, one heavy row or entity could decide
# To stay on, a move needs only this part of its threshold, and the tolerance raised to this power.
STAYING = 0.6
# It is over when a newer part falls this many standard errors short of it, and has come back to
# within this part of its size.
BACK_Z, BACK_PART = 5.0, 1 / 3
# A class that moves drags the others along, by less than this part of its own size.
DRAGGED = 1 / 2
# Derived: a sliding stretch crosses a high level by chance about as often as this many independent
# tests would in the time that it covers, and the stretches together count as so many.
TESTS_A_SPAN, STRETCHES = 3, 20
# Long stretches count as tested at least this often. With fewer tests their threshold would be so
# low that the usual's own error could pass it.
LONGEST_BETWEEN = 6 * HOUR


class Move(msgspec.Struct, frozen=True, array_like=True):
    way: int  # 1 for a rise, and -1 for a fall
    began: float
    found: float  # the end of the bucket that showed it
    # As `began` and `found`, for its latest growth.
    grew_from: float
    grew: float
    size: float = 0  # the log of the factor by which its mean score had then changed

    def moved(self, step: Step) -> "Move":
        began, found, grew_from, grew = map(step.move_one, msgspec.structs.astuple(self)[1:5])
        return Move(self.way, began, found, grew_from, grew, self.size)


class Moves(msgspec.Struct, frozen=True, omit_defaults=True):
    """Classes go by name, so that this outlasts a change in their order."""

    on: dict[str, Move] = {}
    over: dict[str, float] = {}  # rows before this time belong to a move that has ended

    def moved(self, step: Step) -> "Moves":
        return Moves(
            {name: move.moved(step) for name, move in self.on.items()},
            {name: step.move_one(time) for name, time in self.over.items()},
        )


# A second opinion on some stretches. It takes their first and end buckets, classes and ways, and
# whether each move is already on. It gives those that it agrees with.
Confirm = Callable[[Integers, Integers, Integers, Integers, Mask], Mask]


class Question(NamedTuple):
    """What is asked of the new buckets. Arrays have the watched classes first."""

    ends: Integers  # of each new bucket
    firsts: Integers  # (ends, stretches)
    terms: Floats  # of all buckets, with the expected scores
    calm_terms: Floats  # without bursts
    dispersion: Floats  # by new bucket, or for all
    shares: Callable[[Floats], tuple[Floats, Floats]]  # of mean scores, and their slope
    rate: Floats  # for each new bucket: the false moves a second that may begin
    spread: Callable[[Floats], Floats] | None = None  # see `Usual.spread`
    usable: Mask | bool = True  # the stretches that may be judged
    earliest: float = -math.inf  # rows before this are no evidence
    # True for a baseline. The stream's spread then holds back a new move, but ends none.
    fixed: bool = False
    confirm: Confirm | None = None
    told: Floats | None = None  # by class and new bucket: rows before this begin no move


def ladder(terms: Floats, ends: Integers, longest: float) -> Integers:
    """(ends, stretches): the first bucket of the newest 20, 28, 40... effective rows."""
    counted = evidence.cumulative(evidence.effective_rows(terms))
    longest = max(min(longest, 1.5 * counted[ends[-1]]), SHORTEST_ROWS)
    rows = SHORTEST_ROWS * 2 ** (np.arange(2 * math.log2(longest / SHORTEST_ROWS) // 1 + 1) / 2)
    firsts = counted.searchsorted(counted[ends, None] - rows + 1e-6, "right") - 1
    found: Integers = np.maximum(firsts, 0)
    return found


def threshold(seconds: Floats, rate: Floats | float, classes: int, interval: float) -> Floats:
    """The z for stretches that cover so long, at which false moves begin at `rate` a second."""
    between = np.minimum(seconds / TESTS_A_SPAN, LONGEST_BETWEEN) + 2 * interval
    return normal_quantile(between * (rate / (2 * STRETCHES * classes)))


def normal_quantile(chance: Floats) -> Floats:
    """The z of an upper tail, to within 0.04. A chance above a thousandth counts as that."""
    tail = -np.log(np.minimum(chance, 1e-3))
    z: Floats = np.sqrt(2 * tail - np.log(4 * np.pi * tail))
    return z


def beyond_tolerance(
    shares: Floats, normal: Floats, tolerance: Floats | float, way: Floats | Integers
) -> Mask:
    """Whether the odds have moved that way by more than the tolerance."""
    edge = expit(logit(normal) + way * np.log(tolerance))
    return way * (shares - edge) > 0


class _Turns(NamedTuple):
    """By class and bucket: the stretch that shows each change in a move, or -1 for none."""

    begins: Integers
    grows: Integers
    back: Integers
    fades: Integers


class Detector:
    def __init__(
        self, names: Sequence[str], buckets: Buckets, question: Question, config: ModelConfig
    ) -> None:
        self._names, self._asked, self._tolerance = names, question, config.alert.tolerance
        self._starts, self._times = np.maximum.accumulate(buckets.starts), buckets.times
        ends, firsts, shape = question.ends, question.firsts, (len(names), len(question.ends))
        self._dispersion = np.broadcast_to(question.dispersion, shape)[..., None]
        before = evidence.cumulative(question.calm_terms)
        self._seen = seen = Seen.of(before[..., ends, None] - before[..., firsts], self._dispersion)
        self._spread = question.spread(seen.rows) if question.spread else np.ones((*shape, 1))
        seconds = self._times[ends - 1, None] - np.append(buckets.starts[0], self._times)[firsts]
        self._bar = threshold(seconds.clip(0), question.rate[:, None], len(names), config.interval)
        self._usable = question.usable & (seen.rows >= FEWEST_ROWS)
        self._usable &= self._starts[firsts] >= question.earliest
        self._z = self._strength(self._spread)

    def _strength(self, spread: Floats | float) -> Floats:
        """Each stretch's z, over its threshold."""
        seen = self._seen
        return seen.z(seen.expected, spread, seen.doubt) / self._bar * self._usable

    @cached_property
    def _staying_z(self) -> Floats:
        return self._strength(1) if self._asked.fixed and self._asked.spread else self._z

    def follow(self, moves: Moves) -> Iterator[tuple[int, Moves]]:
        """Each new bucket at which the moves change, and how they then are."""
        at = 0
        while at < len(self._asked.ends) and (moves.on or np.abs(self._z[:, at:]).max() > 1):
            turning = (np.array(self._turns(moves, slice(at, None))) >= 0).any(axis=(0, 1))
            if not turning.any():
                return
            at += int(turning.argmax())
            earlier, moves = moves, self._settled(moves, at)
            if moves != earlier:
                yield at, moves
            at += 1

    def _settled(self, moves: Moves, at: int) -> Moves:
        """One turn may lead to another, as when the rows that end a rise begin a fall."""
        earlier, now = moves.on, float(self._times[self._asked.ends[at] - 1])
        paused: set[str] = set()  # just ended. One that begins again at once keeps its dates
        for _ in range(4):
            on, over = dict(moves.on), dict(moves.over)
            turns = np.array(self._turns(moves, slice(at, at + 1)))[..., 0]
            for k in np.flatnonzero((turns >= 0).any(axis=0)).tolist():
                name, (begins, grows, back, fades) = self._names[k], turns[:, k].tolist()
                if name in moves.on and name not in on:
                    continue
                if back >= 0:
                    dragged = {n for n, move in on.items() if move.size < DRAGGED * on[name].size}
                    for each in (name, *dragged):
                        del on[each]
                        over[each] = float(self._starts[self._asked.firsts[at, back]])
                    paused |= dragged
                elif fades >= 0 and name not in paused:
                    over[name] = max(on.pop(name).began, over.get(name, -math.inf))
                    paused.add(name)
                elif begins >= 0:
                    way, size = int(np.sign(self._z[k, at, begins])), self._size(k, at, begins)
                    began = self._dated(k, at, begins, way, over.get(name, -math.inf))
                    kept = earlier.get(name) if name in paused else None
                    new = Move(way, began, now, began, now, size)
                    on[name] = kept if kept and kept.way == way else new
                elif grows >= 0:
                    move, size = on[name], self._size(k, at, grows)
                    began = self._dated(k, at, grows, move.way, move.grew)
                    on[name] = msgspec.structs.replace(move, grew_from=began, grew=now, size=size)
            if (changed := Moves(on, over)) == moves:
                break
            moves = changed
        return moves

    def _size(self, k: int, at: int, stretch: int) -> float:
        seen = self._seen
        return abs(math.log(seen.observed[k, at, stretch] / seen.expected[k, at, stretch]))

    def _turns(self, moves: Moves, new: slice) -> _Turns:
        over = np.array([moves.over.get(name, -math.inf) for name in self._names])[:, None, None]
        ways = np.array([moves.on[n].way if n in moves.on else 0 for n in self._names])[:, None]
        firsts, ends, on = self._asked.firsts[new], self._asked.ends[new], ways != 0
        z = np.where(on[..., None], self._staying_z[:, new], self._z[:, new])
        if (told := self._asked.told) is not None:
            over = np.where(on[..., None], over, np.maximum(over, told[:, new, None]))
        z *= self._starts[firsts] >= over
        # A move that is on is held to a lower bar, and only its own way counts.
        strength = np.where(on[..., None], ways[..., None] * z / STAYING, np.abs(z))
        if len(near := np.flatnonzero((strength > 1).any(axis=(0, 2)))):
            strength[:, near] *= self._beyond(np.arange(len(self._asked.ends))[new][near], on)
        best, holds = strength.argmax(axis=-1), strength.max(axis=-1) > 1
        if (confirm := self._asked.confirm) and holds.any():
            ks, at = holds.nonzero()
            way = np.sign(z[ks, at, best[ks, at]]).astype(int)
            holds[ks, at] = confirm(firsts[at, best[ks, at]], ends[at], ks, way, on[ks, 0])
        grows, back = np.full((2, *best.shape), -1)
        for k in np.flatnonzero(on).tolist():
            grows[k], back[k] = self._against_the_move(k, moves.on[self._names[k]], new)
        emptied = (self._seen.rows[0, new] < FEWEST_ROWS).all(axis=-1)
        fades = (self._usable[0, new].any(axis=-1) | emptied) & ~holds & on
        return _Turns(np.where(holds & ~on, best, -1), grows, back, np.where(fades, 0, -1))

    def _beyond(self, at: Integers, on: Mask) -> Mask:
        """Where a class's share has moved, and not only its score with a class that is like it."""
        seen = Seen(*(each[:, at] for each in self._seen))
        (shares, _), (normal, slope) = map(self._asked.shares, (seen.observed, seen.expected))
        way = np.sign(seen.observed - seen.expected)
        # Noise would sooner or later carry a trivial departure across the tolerance.
        margin = 2 * slope * np.sqrt(seen.expected * (1 - seen.expected) / seen.coins)
        tolerance = np.where(on, self._tolerance**STAYING, self._tolerance)[..., None]
        moved = normal.clip(0, 1) + shares - normal - way * margin * ~on[..., None]
        return beyond_tolerance(moved, normal, tolerance, way)

    def _against_the_move(self, k: int, move: Move, new: slice) -> tuple[Integers, Integers]:
        """By bucket: a stretch that has gone much further than the rest, and one that is back."""
        firsts, ends = self._asked.firsts[new], self._asked.ends[new]
        began = min(int(self._times.searchsorted(move.grew_from, "right")), len(self._times) - 1)
        dispersion, spread = self._dispersion[k, new], self._spread[k, new]
        # Growth is judged without bursts. The end is judged with them, or their discount would
        # pass for a return.
        before = evidence.cumulative(self._asked.terms[:, [k]])
        newer = Seen.of(before[..., ends, None] - before[..., firsts], dispersion)
        older = Seen.of(before[..., np.maximum(firsts, began)] - before[..., [[began]]], dispersion)
        size = older.departure()
        later = (firsts > began) & (older.rows[0] >= FEWEST_ROWS) & (newer.rows[0] >= FEWEST_ROWS)
        noise = 1 / (older.coins * older.observed * (1 - older.observed) + 1e-9)
        as_before = expit(logit(newer.expected) + size)

        # Were it still on, the scores would vary as they have done during it.
        wider = np.maximum(older.rows / older.coins * newer.coins / newer.rows, 1)
        short = -move.way * newer.z(as_before, wider * spread, noise + newer.doubt / 4)
        back = later & (short > BACK_Z) & (move.way * self._staying_z[k, new] < STAYING)
        back &= move.way * newer.departure() < BACK_PART * move.way * size

        calm = Seen(*(each[[min(k, len(each) - 1)]][:, new] for each in self._seen))
        further = move.way * calm.z(as_before, spread, noise + calm.doubt) / self._bar[new]
        grows = later & (further > 1) & (move.way * calm.departure() > 2 * move.way * size)
        grows &= self._times[firsts] > move.grew
        return (
            np.where(grows[0].any(axis=-1), (further * grows)[0].argmax(axis=-1), -1),
            np.where(back[0].any(axis=-1), back[0].argmax(axis=-1), -1),
        )

    def _dated(self, k: int, at: int, stretch: int, way: int, earliest: float) -> float:
        """When the move that this stretch shows most likely began."""
        end, firsts = self._asked.ends[at], self._asked.firsts[at]
        starts, times, own = self._starts, self._times, firsts[stretch]
        # It may be twice as long as the stretch, and its first rows may have passed for a burst.
        first = firsts[min(stretch + 2, len(firsts) - 1)]
        first = min(first, times.searchsorted(starts[own] - evidence.BURST_SECONDS))
        first = min(max(first, starts.searchsorted(max(earliest, self._asked.earliest))), own)
        terms = self._asked.terms[:, [k], first:end]
        each = Seen.of(terms[..., ::-1].cumsum(axis=-1)[..., ::-1], self._dispersion[k, at])
        likeliest, rows = int((way * each.z(each.expected)).argmax()), each.rows[0]
        start, closed = float(starts[first + likeliest]), float(times[first + likeliest])
        if likeliest + 1 == len(rows) or times[end - 1] <= closed:
            return start
        # A flood fills its first bucket sooner than the rows before it would have.
        rate = rows[likeliest + 1] / (times[end - 1] - closed) + 1e-30
        return max(start, float(closed - max(rows[likeliest] - rows[likeliest + 1], 1) / rate))
