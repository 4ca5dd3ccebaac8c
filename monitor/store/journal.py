"""One model's state on disk: a snapshot, then each numbered change since.

A change that could not be written leaves a gap in the numbers. Reading stops there, so rows and
source positions always agree, and the next snapshot closes the gap.
"""

import math
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass

from monitor.store.codec import DamagedError, pack, unpack
from monitor.store.writer import PATIENCE, Statement, Writer
from monitor.tracking.change import Change, TrackerState

# What a change costs beyond its own bytes, on disk and when it is read back.
CHANGE_OVERHEAD = 500
SMALLEST_BACKLOG = 2**22
# History is stored only in snapshots, and a new version cannot rebuild it from the old one's rows.
LONGEST_BACKLOG_SECONDS = 3600
RETRY_SECONDS = 2
_NONE = -1  # below the number of any change


@dataclass(frozen=True)
class Contents:
    changes: list[Change]
    state: TrackerState
    number: int  # the highest in the file
    unbroken: bool
    snapshot_bytes: int
    backlog_bytes: int


def read_journal(connection: sqlite3.Connection, model: str) -> Contents | None:
    head = connection.execute(
        "SELECT snapshot, number, state FROM models WHERE model = ?", (model,)
    ).fetchone()
    if head is None:
        return None
    snapshot, number, state = head[0], head[1], unpack(head[2], TrackerState)
    parts = connection.execute(
        "SELECT change FROM snapshots WHERE model = ? AND snapshot = ? ORDER BY rowid",
        (model, snapshot),
    ).fetchall()
    if not parts or not isinstance(number, int):
        raise DamagedError("a snapshot is missing")
    later = connection.execute(
        "SELECT number, change FROM changes WHERE model = ? AND number > ? ORDER BY number",
        (model, number),
    ).fetchall()
    in_step = [
        data for expected, (found, data) in enumerate(later, number + 1) if found == expected
    ]
    highest = max(later[-1][0] if later else number, state.number)
    return Contents(
        [unpack(data, Change) for data in [*(data for (data,) in parts), *in_step]],
        state,
        number=highest,
        unbroken=highest == number + len(in_step),
        snapshot_bytes=sum(len(data) for (data,) in parts),
        backlog_bytes=sum(len(data) + CHANGE_OVERHEAD for data in in_step),
    )


class Journal:
    """`append` takes changes in the order of their numbers, beside one thread that uses the rest.

    Only `save_state` and `wait` ever wait for the disk, and not for long.
    """

    def __init__(self, writer: Writer, model: str, stored: Contents | None) -> None:
        self._writer, self._model = writer, model
        self._snapshot_bytes = stored.snapshot_bytes if stored else 0
        self._backlog_bytes = stored.backlog_bytes if stored else 0
        # Changes are numbered. The file is whole unless one is missing that no snapshot includes.
        self._last_missing = _NONE
        if stored is None or not stored.unbroken:  # A new model lacks its first snapshot.
            self._last_missing = stored.number if stored else 0
        self._in_snapshot = _NONE  # the last change that a complete snapshot of this run includes
        self._in_next_snapshot: float = _NONE  # the same, counting the snapshot under way
        self._restarts, self._lock = writer.restarts, threading.Lock()
        self._snapshot: Future[bool] | None = None
        self._began, self._failed, self._retry_at, self._state = time.monotonic(), False, 0.0, b""
        if stored is None:
            writer.submit(("DELETE FROM changes WHERE model = ?", (model,)))

    @property
    def intact(self) -> bool:
        return self._last_missing <= self._in_snapshot and self._restarts == self._writer.restarts

    @property
    def idle(self) -> bool:
        return self._snapshot is None or self._snapshot.done()

    @property
    def wants_snapshot(self) -> bool:
        if not self.idle or time.monotonic() < self._retry_at:
            return False
        # Waiting until the changes outgrow the snapshot at most doubles what is written.
        grown = self._backlog_bytes > max(self._snapshot_bytes, SMALLEST_BACKLOG)
        aged = self._backlog_bytes > 0 and time.monotonic() - self._began > LONGEST_BACKLOG_SECONDS
        return grown or aged or self._failed or not self.intact

    def append(self, change: Change) -> Future[bool] | None:
        """A future to wait on for up to PATIENCE, or None where waiting would not help."""
        if self._last_missing > self._in_next_snapshot:  # past a gap it would only take up space
            self._note_missing(change.number)
            return None
        data, number = pack(change), change.number
        self._backlog_bytes += len(data) + CHANGE_OVERHEAD

        def note(done: Future[bool]) -> None:
            if not done.result():
                self._note_missing(number)

        insert = ("INSERT INTO changes VALUES (?, ?, ?)", (self._model, number, data))
        done = self._writer.submit(insert, size=len(data))
        done.add_done_callback(note)
        return done if self._writer.healthy else None

    def save_state(self, state: TrackerState, *beside: Statement) -> None:
        """The statements `beside` it are committed with it, or not at all."""
        self._state = pack(state)
        if self.intact:
            done = self._writer.submit(self._state_update(), *beside, size=len(self._state))
            wait([done], PATIENCE if self._writer.healthy else 0)

    def write_snapshot(self, take: Callable[[], tuple[list[Change], TrackerState]]) -> None:
        """Begin one, from what `take` gives. It takes as long as the disk needs."""
        # Changes that come while it is being taken will follow it, so they must be written.
        self._in_next_snapshot, self._backlog_bytes = math.inf, 0
        self._began, self._failed = time.monotonic(), False
        try:
            changes, state = take()
        except BaseException:
            self._give_up()
            raise
        self._in_next_snapshot, self._state = state.number, pack(state)

        def note(done: Future[bool]) -> None:
            if not done.result():
                self._give_up()
            ended.set_result(done.result())

        ended = self._snapshot = Future[bool]()
        steps = self._snapshot_steps(state.number, changes)
        self._writer.submit_in_turn(steps).add_done_callback(note)

    def hasten_snapshot(self) -> None:
        self._began, self._backlog_bytes = -math.inf, self._backlog_bytes + 1

    def wait(self, seconds: float) -> None:
        """For the snapshot under way. After a failed one, the next may follow at once."""
        wait([self._snapshot] if self._snapshot else [], seconds)
        self._retry_at = 0

    def _give_up(self) -> None:
        self._retry_at = time.monotonic() + RETRY_SECONDS
        # No changes are written until the next try, or they could pile up for ever.
        self._in_next_snapshot, self._failed = -math.inf, True

    def _snapshot_steps(self, number: int, changes: Iterable[Change]) -> Iterator[list[Statement]]:
        model, snapshot, restarts, size = self._model, uuid.uuid4().hex, self._writer.restarts, 0
        unfinished = (
            "DELETE FROM snapshots WHERE model = ?1 "
            "AND snapshot NOT IN (SELECT snapshot FROM models WHERE model = ?1)",
            (model,),
        )
        yield [unfinished]
        for data in map(pack, changes):
            size += len(data)
            yield [("INSERT INTO snapshots VALUES (?, ?, ?)", (model, snapshot, data))]
        yield [
            ("REPLACE INTO models VALUES (?, ?, ?, ?, 0)", (model, snapshot, number, self._state)),
            ("DELETE FROM changes WHERE model = ? AND number <= ?", (model, number)),
            unfinished,
        ]
        self._in_snapshot, self._restarts, self._snapshot_bytes = number, restarts, size
        if self.intact:  # a tick may have come and gone meanwhile
            yield [self._state_update()]

    def _state_update(self) -> Statement:
        return "UPDATE models SET state = ?, unused = 0 WHERE model = ?", (self._state, self._model)

    def _note_missing(self, number: int) -> None:
        with self._lock:
            self._last_missing = max(self._last_missing, number)
