"""Where everything that arrives for one model waits for its tracker. Any thread may use it."""

import math
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, TypeVar

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Mask
from monitor.batch import Rejection
from monitor.clock import Step
from monitor.config.values import HOUR
from monitor.identity import Identity
from monitor.labels.join import Page, in_sample, look_up, sample_labels, sample_rows
from monitor.labels.queue import Candidates, Listed, Queue, in_fair_order
from monitor.model import Model
from monitor.rows import WHOLE, Columns, Labels, Rows, are_given
from monitor.tracking.arrival import Arrival, source_code, source_kind
from monitor.tracking.change import Change, Opened, Seen, TrackerState
from monitor.tracking.places import Places
from monitor.tracking.rejections import Rejections
from monitor.tracking.repeats import Repeats, Sent

CROWDED_CHANGES, KNOWN_VERSIONS = 5000, 20  # resource caps
# Threads read the clock a moment before they pass it on, so a smaller step is none.
SMALLEST_STEP = 5.0
# Beyond three intervals and this, a silence of the tracker itself may be a step of the clock.
SHORTEST_SILENCE = 60.0

Stored = Future[bool] | None
Table = TypeVar("Table", bound=Columns)


@dataclass(frozen=True)
class Held:
    """What arrivals need to know of the rows that the tracker has taken."""

    window_start: float | None = None
    window_strides: Floats | None = None  # by segment, while the window is thinned
    waiting_start: float = -math.inf  # the time of the oldest row that waits for a label
    waiting_stride: int = 1
    waiting_pages: Sequence[Page] = ()
    alerting: Collection[str] = ()  # segments, which keep their places
    answered: list[Rows] | None = None  # each stream's rows from the label queue that have labels


class Receipt(msgspec.Struct, frozen=True):
    """What became of one arrival, for answering each of its messages."""

    accepted: Integers  # each accepted row's message
    repeated: Mask | None  # those of them that had been counted before
    rejections: tuple[Rejection, ...]
    labels: Integers  # each accepted label's message
    joined: Mask | None
    refused_labels: tuple[Rejection, ...]
    dropped: Mask | None = None  # labels outside the sample that is kept past the cap
    not_drawn: Mask | None = None  # those that found a row which the queue did not draw


class Inbox:
    """Owns the segments' codes, the counts, the sources' positions and the order of changes.

    It outlives reloads. Each change is handed to `store` as it is numbered. Where the clock is a
    wall clock, `skew` says how far that is ahead of one that cannot be set. That holds for one
    `boot` of the machine, within which a step shows even if the daemon was stopped.
    """

    def __init__(
        self,
        store: Callable[[Change], Stored] | None = None,
        skew: Callable[[], float] | None = None,
        boot: str = "",
    ) -> None:
        self._store, self._skew, self._last_skew = store, skew, skew() if skew else 0
        self._boot, self._lock = boot, threading.Lock()
        self._changes: list[Change] = []
        self._number, self._time, self._faded, self._rows = 0, 0.0, 0.0, 0
        # The start and length of our longest silence, or a step back as a negative length. A later
        # step of the clock may turn out to undo it.
        self._silence: tuple[float, float] = (0, 0)
        self._identities: dict[int, Identity] = {}  # by code, the latest in use last
        self._places, self._repeats, self._held = Places(), Repeats(), Held()
        self._counts: dict[str, int] = {}
        self._positions: dict[str, dict[str, Any]] = {}
        self._rejections, self._queue = Rejections(), Queue()
        self._rng, self._rows_a_message = np.random.default_rng(0), 1.0

    def restore(self, changes: Iterable[Change], state: TrackerState, number: int) -> None:
        """Carry on from stored changes, the last of which had `number`."""
        self._number, self._time, self._places.traffic = number, state.time, dict(state.traffic)
        for change in changes:
            self._note(change)
            if change.skew and self._skew:
                same = self._boot and change.skew[0] == self._boot
                self._last_skew = change.skew[1] if same else self._skew()
            for name in change.retired:
                self._places.codes.pop(name, None)
            self._places.codes |= change.segments
            for sent in change.sent:
                self._repeats.find(sent)
            for progress in change.requests:
                self._repeats.note(progress)
            if change.number > state.number:
                self._time = change.time

    def resume_rejections(self, rejections: Rejections) -> None:
        self._rejections = rejections

    def take_codes(self, identities: dict[int, Identity]) -> None:
        """From the next `open` on, versions have the codes that another replica gave them."""
        with self._lock:
            self._identities = dict(identities)

    def open(self, model: Model) -> list[Opened]:
        """From here on, rows are this model's. Gives its parts."""
        with self._lock:
            known = dict(self._identities)
            parts = [Opened.of(part, _version_codes(part, known)) for part in model.parts]
            self._model, self._codes = model, [part.codes for part in parts]
            kinds = ("http", *(source.kind for source in model.config.sources))
            self._counts = {f"rows.{kind}": 0 for kind in kinds} | self._counts
            self._add(Change(heads=parts) if model.heads else Change(opened=parts[0]))
            return parts

    # What arrives.

    def put(
        self,
        arrivals: Sequence[Arrival],
        now: float,
        source: str,
        positions: dict[str, Any] | None = None,
        seen: Seen = Seen.NEVER,
    ) -> tuple[list[Receipt], Stored]:
        """Add the arrivals and the positions that go with them, as one change."""
        with self._lock:
            self._follow_clock(now)
            change = Change(seen=seen, positions=positions or {})
            arrivals, retried = self._without_retries(arrivals, change)
            self._place_segments(arrivals, change)
            parts = _Parts()
            receipts = [self._admit(each, now, source, change, parts) for each in arrivals]
            change.rows = Rows.join(parts.rows) if parts.rows else None
            change.waiting = Rows.join(parts.waiting) if parts.waiting else None
            change.labels = Labels.join(parts.labels) if parts.labels else None
            if seen:
                change.counts = {}
            else:
                self._note_rejections(receipts, now, source)
                change.lost = self._lost(arrivals)
            receipts += [self._receipt(each, None, parts) for each in retried]
            return receipts, self._add(change)

    def forget(self, source: str) -> None:
        """Drop one source's rows from the window, as they are about to be read again."""
        self.record(Change(forgotten=source_code(source)))

    def record(self, change: Change) -> None:
        with self._lock:
            self._add(change)

    def place(self, rows: dict[str, int]) -> None:
        """Give places to segments that are known to have had so many rows."""
        with self._lock:
            self._add(self._placed(rows, Change()))

    def retire(self, segment: str) -> None:
        """Free a segment's place, unless it has rows on their way."""
        with self._lock:
            code, changes = self._places.codes.get(segment), self._changes
            if code and not any(each.rows and code in each.rows.segments for each in changes):
                self._add(Change(retired={segment: self._places.codes.pop(segment)}))

    # What the tracker takes.

    def pending(self, now: float, *, summarise: bool = False) -> tuple[list[Change], Change | None]:
        """The changes so far, and perhaps one that sums up the inbox as it is after them.

        They stay until `taken`, so that no other thread finds a row in neither place.
        """
        with self._lock:
            self._follow_clock(now)
            return self._changes.copy(), self._summary() if summarise else None

    def taken(self, changes: int, held: Held) -> None:
        with self._lock:
            del self._changes[:changes]
            self._rows, self._held = sum(map(_size, self._changes)), held
            if held.answered is not None:
                self._queue.learn(self._model, [own[0] for own in self._codes], held.answered)

    # What anybody may read.

    @property
    def crowded(self) -> bool:
        """Whether so much has arrived that it should not wait for the next tick."""
        return self._rows > self._model.sample_rows // 2 or len(self._changes) > CROWDED_CHANGES

    def counts(self) -> dict[str, int]:
        with self._lock:
            return self._counts.copy()

    def rejections(self) -> Rejections:
        with self._lock:
            kept = self._rejections
            return Rejections(kept.latest.copy(), kept.in_a_row)

    def queue(self) -> list[str]:
        """The ids that wait for a reviewer."""
        return [row.id for row in in_fair_order(self.waiting())]

    def waiting(self, *, by_judge: bool = False) -> list[Listed]:
        """The rows that were drawn, and wait for a label."""
        with self._lock:
            arrived = (float(each.waiting.times[0]) for each in self._changes if each.waiting)
            start = min([self._held.waiting_start, *arrived])
            start = max(start, self._time - self._model.labels.horizon)
            rows = list(self._queue.listings[by_judge].waiting.values())
        return [row for row in rows if row.time >= start]

    def answered(self) -> dict[int, Listed]:
        """By key, the rows that a reviewer has labelled."""
        with self._lock:
            return self._queue.listings[False].answered.copy()

    def time(self) -> float:
        """The latest that it was told of."""
        with self._lock:
            return self._time

    def position(self, source: str) -> dict[str, Any] | None:
        with self._lock:
            return self._positions.get(source, {}).copy() or None

    def sources(self) -> list[str]:
        """Those that have a position."""
        with self._lock:
            return list(self._positions)

    def traffic(self) -> dict[str, float]:
        """The recent rows of each segment that has a place."""
        with self._lock:
            return {name: self._places.traffic.get(name, 0) for name in self._places.codes}

    def lacks_place(self, segment: str) -> bool:
        with self._lock:
            return segment in self._places.traffic and segment not in self._places.codes

    def unplaced(self) -> int:
        """How many segments are known that have no place."""
        with self._lock:
            return len(self._places.traffic.keys() - self._places.codes.keys())

    def window_start(self) -> float | None:
        """The time of the oldest row that is in a window, or on its way there."""
        with self._lock:
            starts = [float(each.rows.times[0]) for each in self._changes if each.rows]
            held = self._held.window_start
            return min(starts if held is None else [held, *starts], default=None)

    # The rest runs under the lock.

    def _add(self, change: Change) -> Stored:
        self._number += 1
        change.number, change.time = self._number, self._time
        if change.parts or change.step:
            change.skew = self._boot, self._last_skew
        self._note(change)
        self._changes.append(change)
        self._rows += _size(change)
        return self._store(change) if self._store else None

    def _note(self, change: Change) -> None:
        self._identities |= change.identities
        self._queue.note(change.drawn, change.labels, change.step)
        if parts := change.parts:
            used = {
                c: i for part in parts for c, i in zip(part.codes, part.identities, strict=True)
            }
            earlier = {c: each for c, each in self._identities.items() if c not in used}
            self._identities = dict([*(earlier | used).items()][-KNOWN_VERSIONS * len(parts) :])
        if change.step:
            self._repeats.shift(change.step.seconds)
            unexplained = change.step.after == -math.inf and not self._silence[1] < 0
            self._silence = (0, min(change.step.seconds, 0) * unexplained)
        if change.silence and (change.silence[1] > self._silence[1] or not change.number):
            self._silence = change.silence
        if change.forgotten is not None:
            self._repeats.forget_ids()
        for name, added in change.counts.items():
            self._counts[name] = self._counts.get(name, 0) + added
        for source, changed in change.positions.items():
            position = self._positions.setdefault(source, {})
            for key, value in (changed or {}).items():
                position[key] = value
                if value is None:
                    del position[key]
            if changed is None or not position:
                del self._positions[source]

    def _summary(self) -> Change:
        sent, requests = self._repeats.stored()
        return Change(
            time=self._time,
            skew=(self._boot, self._last_skew),
            silence=self._silence,
            segments=self._places.codes.copy(),
            sent=sent,
            requests=requests,
            # Past the horizon, rows may only be set aside, and their ids then stay too.
            drawn=self._queue.stored(
                min(self._held.waiting_start, self._time - self._model.labels.horizon)
            ),
            counts=self._counts.copy(),
            positions={source: keys.copy() for source, keys in self._positions.items()},
            identities=self._identities.copy(),
        )

    def _follow_clock(self, now: float) -> None:
        before, skew = self._time, self._skew() if self._skew else 0
        stepped, self._last_skew = skew - self._last_skew, skew
        if abs(stepped) > SMALLEST_STEP and before:
            # `now` may have been read before the step.
            self._time = before = before + stepped
            near = min(abs(now - before), SHORTEST_SILENCE + self._model.config.interval)
            now += stepped * (abs(now + stepped - before) < near)
            self._add(Change(step=Step(stepped, before)))
        passed = now - before
        if -SMALLEST_STEP < passed <= 0:
            return
        self._time = now
        if passed < 0:
            # It was set back while the daemon was stopped, perhaps to undo a step like that.
            start, length = self._silence
            undone = -passed < length + SHORTEST_SILENCE and now > start - SMALLEST_STEP
            self._add(Change(step=Step(passed, now, start if undone else -math.inf)))
        elif (behind := -self._silence[1]) > HOUR and -SMALLEST_STEP < passed - behind < HOUR:
            self._add(Change(step=Step(behind, now)))  # which undoes that step back
        elif self._skew and before and passed > SHORTEST_SILENCE + 3 * self._model.config.interval:
            self._add(Change(silence=(before, passed)))
        elif before:
            self._faded += passed
            if self._faded > HOUR:
                self._places.fade(self._faded)
                self._faded = 0

    def _without_retries(
        self, arrivals: Sequence[Arrival], change: Change
    ) -> tuple[list[Arrival], list[Arrival]]:
        """What is new, and what an earlier attempt at the same request has brought."""
        new, retried = [], []
        for arrival in arrivals:
            # With other classes or versions it is about to be refused, and may then be sent again.
            if arrival.attempts and arrival.fits(self._model):
                arrival, old = self._repeats.split(arrival, change.requests)
                retried += [old] if old else []
            new.append(arrival)
        return new, retried

    def _place_segments(self, arrivals: Sequence[Arrival], change: Change) -> None:
        rows: dict[str, int] = {}
        for arrival in arrivals:
            if names := arrival.segment_names:
                for name, added in zip(names, np.bincount(arrival.segments).tolist(), strict=False):
                    if added:
                        rows[name] = rows.get(name, 0) + added
        if rows:
            self._placed(rows, change)
            codes = self._places.codes
            unplaced = sum(added for name, added in rows.items() if name and name not in codes)
            _count(change, "past_segment_cap", unplaced)

    def _placed(self, rows: dict[str, int], change: Change) -> Change:
        room, reserved = self._model.most_segments, self._model.reserved
        named, busy = {name: added for name, added in rows.items() if name}, self._held.alerting
        if not self._model.in_time_order:  # A segment with a place must get all of its rows.
            room, busy = limits.OFFLINE_FACTOR * room, self._places.codes
        change.segments, change.retired = self._places.assign(named, room, reserved, busy)
        return change

    def _admit(
        self, arrival: Arrival, now: float, source: str, change: Change, parts: "_Parts"
    ) -> Receipt:
        rows, labels, waits = arrival.rows, arrival.labels, arrival.waits
        classes = self._model.classes
        # A reload may have come between decoding and here.
        if not arrival.fits(self._model):
            return self._refuse_all(arrival, change)
        if arrival.classes != classes:
            order = list(map(arrival.classes.index, classes))
            rows, labels = rows.reordered(order), labels and labels.reordered(order)
        for rejection in arrival.rejections:
            _count(change, f"rejected.{rejection.reason}", rejection.rows)
        for rejection in arrival.refused_labels:
            _count(change, "labels.rejected", rejection.rows)

        repeated = None
        if len(rows):
            rows = self._stamp(rows, arrival, now)
            if waits is not None:
                given = (np.count_nonzero(are_given(each)) for each in (rows.truths, rows.judged))
                _count(change, "labels.received", int(sum(given)))
            kept = rows.weights > 0
            if (repeated := self._find_repeats(arrival, now, change)) is not None:
                # A row may be sent again because its label has come.
                for by_judge in (False, True):
                    answers = rows.answers(by_judge=by_judge)
                    told = repeated & are_given(answers)
                    times = np.full(np.count_nonzero(told), now)
                    parts.labels.append(
                        Labels.of(times, rows.keys[told], answers[told], by_judge=by_judge)
                    )
                kept &= ~repeated
            repeats = 0 if repeated is None else int(np.count_nonzero(repeated))
            _count(change, "repeated", repeats)
            _count(change, f"rows.{source_kind(source)}", len(rows) - repeats)
            parts.rows.append(self._for_window(_where(kept, rows)))
            if waits is not None:
                waiting = _where(waits := waits & kept, rows)
                if arrival.candidates and len(waiting) and change.seen != Seen.SUMMED:
                    waiting = self._draw(waiting, arrival.candidates, waits, now, change)
                parts.waiting.append(sample_rows(waiting, self._held.waiting_stride))

        receipt = self._receipt(arrival, repeated, parts)
        if labels is not None and receipt.dropped is not None:
            _count(change, "labels.received", int(np.count_nonzero(~receipt.dropped)))
            # A drawn row outlasts the cap, and so must its label.
            queued = self._model.labels.sampling == "queue"
            parts.labels.append(sample_labels(labels, 1 if queued else self._held.waiting_stride))
        return receipt

    def _receipt(self, arrival: Arrival, repeated: Mask | None, parts: "_Parts") -> Receipt:
        joined = dropped = not_drawn = None
        if (labels := arrival.labels) is not None:
            arrived = [*(each.waiting for each in self._changes), *parts.waiting]
            joined, drawn = look_up(labels, self._held.waiting_pages, [*filter(None, arrived)])
            chosen = (self._model.labels.is_drawn(by_judge=each) for each in (True, False))
            not_drawn = joined & ~drawn & np.where(labels.by_judge, *chosen)
            dropped = ~(joined | in_sample(labels.keys, self._held.waiting_stride))
        origins, rejections, refused = arrival.origins, arrival.rejections, arrival.refused_labels
        return Receipt(
            origins,
            repeated,
            rejections,
            arrival.label_origins,
            joined,
            refused,
            dropped,
            not_drawn,
        )

    def _draw(
        self, rows: Rows, candidates: Candidates, among: Mask, now: float, change: Change
    ) -> Rows:
        rows, drawn = self._queue.draw(rows, candidates, np.flatnonzero(among), self._model, now)
        change.drawn = change.drawn.then(drawn) if change.drawn else drawn
        return rows

    def _stamp(self, rows: Rows, arrival: Arrival, now: float) -> Rows:
        columns = {}
        if not self._model.heads:  # Each head has codes of its own.
            rows = rows.coded(self._codes[0])
        if arrival.segment_names:
            codes = [self._places.codes.get(name, WHOLE) for name in arrival.segment_names]
            columns["segments"] = np.array(codes, np.uint16)[arrival.segments]
        # A sender's fast clock must not make its rows outlast later ones.
        return rows.replace(times=np.minimum(rows.times, now), **columns)

    def _find_repeats(self, arrival: Arrival, now: float, change: Change) -> Mask | None:
        named, contents = arrival.named, arrival.contents
        if named is None or contents is None or not self._model.in_time_order:
            return None
        keys = arrival.rows.keys
        if self._model.heads:  # A row with other classes of the same id is no repeat.
            keys = keys ^ arrival.rows.lacking()
        sent = _where(named, Sent(np.minimum(arrival.clock, now), keys, contents))
        change.sent.append(sent)
        if (found := self._repeats.find(sent)) is None:
            return None
        repeated = np.zeros(len(named), bool)
        repeated[named] = found
        return repeated

    def _for_window(self, rows: Rows) -> Rows:
        """All of the rows, except in a flood: new rows show a shift first."""
        size, strides = len(rows), self._held.window_strides
        rows = rows.without_labels()
        if strides is None or not size or self._rows + size < self._model.sample_rows // 10:
            return rows
        return Rows.join([rows]).thin(strides, self._rng)

    def _refuse_all(self, arrival: Arrival, change: Change) -> Receipt:
        def refusals(origins: Integers) -> tuple[Rejection, ...]:
            detail = (
                "the model's classes or versions changed while this was being read. Send it again"
            )
            messages = zip(*np.unique(origins, return_counts=True), strict=True)
            return tuple(Rejection(int(at), "wrong_version", detail, int(n)) for at, n in messages)

        _count(change, "rejected.wrong_version", len(arrival.rows))
        _count(change, "labels.rejected", len(arrival.label_origins))
        rows = refusals(arrival.origins)
        labels = refusals(arrival.label_origins)
        none = np.arange(0)
        return Receipt(none, None, rows, none, None, labels)

    def _lost(self, arrivals: Sequence[Arrival]) -> Rows | None:
        """An unreadable message is taken to have held as many rows as the last that were read."""
        parts = []
        for arrival in arrivals:
            if rows := len(origins := arrival.origins):
                self._rows_a_message = rows / (np.count_nonzero(origins[1:] != origins[:-1]) + 1)
            if (lost := arrival.lost) and len(lost.times):
                codes = [self._places.codes.get(name, WHOLE) for name in lost.segments.tolist()]
                sent = (
                    1
                    if self._model.replayed or not self._model.in_time_order
                    else self._rows_a_message
                )
                copies = np.where(lost.rows > 0, lost.rows, sent).astype(np.float32)
                scores = np.empty((len(codes), 0), np.float32)
                parts.append(
                    Rows.of(lost.times, scores, segments=np.array(codes, np.uint16), copies=copies)
                )
        return Rows.join(parts) if parts else None

    def _note_rejections(self, receipts: list[Receipt], now: float, source: str) -> None:
        for receipt in receipts:
            for rejection in receipt.rejections:
                self._rejections.note(rejection, now, source_kind(source), labels=False)
            for rejection in receipt.refused_labels:
                self._rejections.note(rejection, now, source_kind(source), labels=True)
            if len(receipt.accepted):
                self._rejections.in_a_row = 0


@dataclass(slots=True)
class _Parts:
    """What the arrivals of one change add."""

    rows: list[Rows] = field(default_factory=list)
    waiting: list[Rows] = field(default_factory=list)
    labels: list[Labels] = field(default_factory=list)


def _version_codes(model: Model, known: dict[int, Identity]) -> list[int]:
    """Those that earlier versions had, if their scores mean the same. `known` gets them."""
    codes: list[int] = []
    for identity in (version.identity for version in model.versions):
        same = (c for c in reversed(known) if c not in codes and identity.continues(known[c]))
        # Replicas then give a version the same code.
        first = zlib.crc32((identity.version or identity.reference).encode(errors="replace"))
        free = (code % 2**16 for code in count(first) if code % 2**16 not in known)
        codes.append(next(chain(same, free)))
        known[codes[-1]] = identity
    return codes


def _count(change: Change, name: str, added: int) -> None:
    if added:
        change.counts[name] = change.counts.get(name, 0) + added


def _where(kept: Mask, table: Table) -> Table:
    return table if np.count_nonzero(kept) == len(kept) else table[kept]


def _size(change: Change) -> int:
    rows = max(len(change.rows or ()), len(change.waiting or ()))
    return rows + len(change.labels or ()) + len(change.lost or ())
