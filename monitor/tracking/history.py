"""A model's durable history: the sums of each segment's rows, through restarts and versions."""

import copy
import math
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Mask
from monitor.config.values import DAY
from monitor.drift.entities import Entities
from monitor.drift.history import FINEST, INSTANT, MOST_BUCKETS, Buckets
from monitor.drift.local_time import day_of, local
from monitor.drift.response import Response
from monitor.model import Model
from monitor.rows import Rows
from monitor.tracking.clock import ClockStep

# Each visit to history has a cost, so rows wait until their lap ends: at every so many rows, at the
# end of a bucket, or before the stream has paused for so many seconds.
LAP_ROWS, LONGEST_PAUSE = 64, 45.0


class History(msgspec.Struct, eq=False):
    """One segment's. Its arrays are replaced and never changed, so a shallow copy is safe."""

    segment: str
    classes: tuple[str, ...]
    buckets: Buckets
    scored_by: str = ""  # the version and reference that its evidence is in the units of
    floor: Floats | None = None  # and their `Response`
    gain: Floats | None = None
    rolled_out: float = -math.inf  # buckets before this were scored by another
    learnt_until: float = -math.inf  # those before this came from a file, and raise no alert
    day: int = 0  # on which it was last coarsened
    revision: int = 0
    entities: Entities = msgspec.field(default_factory=Entities)  # used only in the whole's

    def add(self, rows: Rows, novelty: Floats) -> None:
        """Take calibrated rows, in order of time."""
        if not (counts := rows.weights > 0).all():
            rows, novelty = rows[counts], novelty[counts]
        if not len(rows):
            return
        new = Buckets.of_rows(
            rows.times, rows.calibrated, rows.weights, rows.copies, rows.entities, novelty
        )
        self.buckets = self.buckets.plus(new, max(self.rolled_out, self.learnt_until))
        self.revision += 1

    def follow(self, model: Model, response: Response) -> None:
        """After a rollout, put the evidence in the new scores' units, by way of the share."""
        scored_by = (
            f"{model.identity.version} {model.identity.reference} {model.config.calibration}"
        )
        if scored_by == self.scored_by:
            return
        known = model.quantifier.profiles is not None
        if len(self.buckets):
            self.rolled_out, self.revision = self.end(), self.revision + 1
            if known and self.floor is not None and self.gain is not None:
                factors = response.gain / self.gain
                self.buckets = self.buckets.rescaled(response.floor - factors * self.floor, factors)
        self.scored_by = scored_by
        self.floor, self.gain = (response.floor, response.gain) if known else (None, None)

    def age(self, now: float, timezone: str) -> None:
        today = day_of(now, timezone)
        if today != self.day or len(self.buckets) > 2 * MOST_BUCKETS:
            self.buckets, self.day = self.buckets.coarsened(today, timezone), today

    def days(self, timezone: str) -> Floats:
        """The numbers of the local days of which it holds rows."""
        return np.unique(local(self.buckets.starts, timezone) // DAY)

    def end(self) -> float:
        """A time that every bucket so far begins before."""
        return float(self.buckets.starts[-1]) + INSTANT if len(self.buckets) else -math.inf

    def move_clock(self, step: ClockStep) -> None:
        """The rhythm goes on as it was, whatever the clock now calls the time."""
        starts, marks = self.buckets.starts, (self.rolled_out, self.learnt_until)
        self.buckets, self.revision = self.buckets.moved(step.apply(starts)), self.revision + 1
        self.rolled_out, self.learnt_until = (moved(mark, step) for mark in marks)

    def in_order(self, classes: tuple[str, ...]) -> "History":
        """A copy, with the classes in this order."""
        history, order = copy.copy(self), list(map(self.classes.index, classes))
        history.entities = copy.copy(self.entities)
        if classes != self.classes:
            history.classes, history.buckets = classes, self.buckets.reordered(order)
            if self.floor is not None and self.gain is not None:
                history.floor, history.gain = self.floor[order], self.gain[order]
        return history


def moved(time: float, step: ClockStep) -> float:
    """A bucket's start after a step of the clock. Buckets move by whole buckets."""
    if math.isinf(time):
        return time
    return time + round((step.apply_to(time) - time) / FINEST) * FINEST


def _lap(rows: Any, time: Any) -> Any:
    """A number that depends on the stream alone, and not on when its ticks were taken."""
    return rows // LAP_ROWS + time // FINEST


class Histories:
    """Those of all segments, also of segments that are silent, and the rows yet to be added."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._by_name: dict[str, History] = {}
        self._aside: list[History] = []  # of the last version that had other classes
        self._waiting: list[Rows] = []
        self._rows, self._noted = 0, -math.inf  # how many have come in all, and when the newest did
        self._lap = -math.inf  # in which rows were last taken

    def of(self, segment: str) -> History:
        if segment not in self._by_name:
            classes = self._model.classes
            self._by_name[segment] = History(segment, classes, Buckets.empty(len(classes)))
        return self._by_name[segment]

    def names(self) -> Collection[str]:
        return self._by_name.keys()

    @property
    def waiting_rows(self) -> int:
        return sum(map(len, self._waiting))

    def note(self, rows: Rows, now: float) -> None:
        """Take calibrated rows."""
        self._waiting.append(rows)
        self._rows, self._noted = self._rows + len(rows), now

    def due(self, now: float, next_tick: float) -> bool:
        return _lap(self._rows, now) != self._lap or next_tick - self._noted > LONGEST_PAUSE

    def will_be_due(self, rows: Integers, times: Floats, next_ticks: Floats) -> Mask:
        """For ticks at these times, each with new rows, by which so many more will have come."""
        laps = np.diff(_lap(self._rows + rows, times), prepend=self._lap)
        due: Mask = (laps != 0) | (next_ticks - times > LONGEST_PAUSE)
        return due

    def take(self, now: float) -> tuple[Rows, Floats] | None:
        """The rows that wait, and their novelty."""
        if not self._waiting:
            return None
        rows, self._waiting, self._lap = Rows.join(self._waiting), [], _lap(self._rows, now)
        return rows, self.of("").entities.novelty(rows.times, rows.entities)

    def narrowed(self, segments: Collection[str]) -> "Histories":
        """A shallow copy with only these, and the whole's, which knows the entities."""
        narrowed = copy.copy(self)
        narrowed._by_name = {name: self.of(name) for name in ("", *segments)}
        return narrowed

    def adopt(self, segment: str, other: "Histories") -> None:
        self._by_name[segment] = other.of(segment)

    def move_clock(self, step: ClockStep) -> None:
        for history in (*self._by_name.values(), *self._aside):
            history.move_clock(step)

    def make_room(self, placed: Collection[str]) -> None:
        """Past the limit on segments, those that lost their places longest ago are forgotten."""
        spare = len(self._by_name) - limits.segments(len(self._model.classes)) - 1
        unplaced = (each for name, each in self._by_name.items() if name not in placed)
        for history in sorted(unplaced, key=History.end)[: max(spare, 0)]:
            del self._by_name[history.segment]

    def snapshot(self) -> Iterator[History]:
        """Copies, with those that are set aside last."""
        return (each.in_order(each.classes) for each in (*self._by_name.values(), *self._aside))

    def restore(self, history: History) -> None:
        classes = self._model.classes
        if set(history.classes) == set(classes):
            self._by_name[history.segment] = history.in_order(classes)
        elif not self._aside or self._aside[0].classes == history.classes:
            self._aside.append(history.in_order(history.classes))
