"""One model's state on disk: a snapshot, then a numbered record of each arrival since.

A record that could not be written leaves a gap in the numbers. Reading stops there, so rows and
source positions always agree, and the next snapshot closes the gap.
"""

import math
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass

from monitor.store.database import DamagedError
from monitor.store.records import Record, decode, encode
from monitor.store.writer import PATIENCE, Statement, Writer
from monitor.tracking.memory import TrackerMemory
from monitor.tracking.plan import Identity

# What a record costs beyond its own bytes, on disk and when it is read back.
RECORD_OVERHEAD = 500
SMALLEST_BACKLOG = 2**22
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Stored:
    identity: Identity
    records: list[Record]
    memory: TrackerMemory
    sequence: int  # the highest in the file
    unbroken: bool
    snapshot_bytes: int
    backlog_bytes: int


def read_journal(connection: sqlite3.Connection, model: str) -> Stored | None:
    head = connection.execute(
        "SELECT identity, snapshot, sequence, memory FROM models WHERE model = ?", (model,)
    ).fetchone()
    if head is None:
        return None
    identity, snapshot, sequence, memory = head
    parts = connection.execute(
        "SELECT record FROM snapshots WHERE model = ? AND snapshot = ? ORDER BY rowid",
        (model, snapshot),
    ).fetchall()
    if not parts or not isinstance(sequence, int):
        raise DamagedError("a snapshot is missing")
    arrivals = connection.execute(
        "SELECT sequence, record FROM arrivals WHERE model = ? AND sequence > ? ORDER BY sequence",
        (model, sequence),
    ).fetchall()
    in_step = [data for n, (found, data) in enumerate(arrivals, sequence + 1) if found == n]
    return Stored(
        decode(identity, Identity),
        [decode(data, Record) for data in [*(data for (data,) in parts), *in_step]],
        decode(memory, TrackerMemory),
        sequence=arrivals[-1][0] if arrivals else sequence,
        unbroken=len(in_step) == len(arrivals),
        snapshot_bytes=sum(len(data) for (data,) in parts),
        backlog_bytes=sum(len(data) + RECORD_OVERHEAD for data in in_step),
    )


class Journal:
    """`append`, `interrupt` and `write_snapshot` must take turns, in the order of the changes.

    Only `save_memory` and `wait` ever wait for the disk, and not for long.
    """

    def __init__(self, writer: Writer, model: str, stored: Stored | None) -> None:
        self._writer, self._model = writer, model
        self._sequence = stored.sequence if stored else 0
        self._snapshot_bytes = stored.snapshot_bytes if stored else 0
        self._backlog_bytes = stored.backlog_bytes if stored else 0
        # The file lacks a change up to this number, unless a snapshot has covered it since.
        self._missing = -1 if stored and stored.unbroken else self._sequence
        self._covered = -1
        self._covering: float = -1  # the same, once the snapshot under way is complete
        self._restarts, self._lock = writer.restarts, threading.Lock()
        self._snapshot: Future[bool] | None = None
        self._outdated, self._retry_at, self._memory = False, 0.0, b""
        if stored is None:
            writer.submit(("DELETE FROM arrivals WHERE model = ?", (model,)))

    @property
    def intact(self) -> bool:
        return self._missing <= self._covered and self._restarts == self._writer.restarts

    @property
    def wants_snapshot(self) -> bool:
        if (self._snapshot and not self._snapshot.done()) or time.monotonic() < self._retry_at:
            return False
        # Waiting until the records outgrow the snapshot at most doubles what is written.
        grown = self._backlog_bytes > max(self._snapshot_bytes, SMALLEST_BACKLOG)
        return grown or self._outdated or not self.intact

    def append(self, record: Record) -> Future[bool] | None:
        """A future to wait on for up to PATIENCE, or None where waiting would not help."""
        sequence = self._sequence = self._sequence + 1
        if self._missing > self._covering:  # past a gap it would only take up space
            self._note_missing(sequence)
            return None
        data = encode(record)
        self._backlog_bytes += len(data) + RECORD_OVERHEAD

        def note(done: Future[bool]) -> None:
            if not done.result():
                self._note_missing(sequence)

        insert = ("INSERT INTO arrivals VALUES (?, ?, ?)", (self._model, sequence, data))
        done = self._writer.submit(insert, size=len(data))
        done.add_done_callback(note)
        return done if self._writer.healthy else None

    def interrupt(self) -> None:
        """Later records mean something else than earlier ones, so they must not follow them."""
        self._sequence += 1
        self._note_missing(self._sequence)

    def outdate(self) -> None:
        """Rows have changed in place, so a snapshot is due."""
        self._outdated = True

    def save_memory(self, memory: TrackerMemory) -> None:
        self._memory = encode(memory)
        if self.intact:
            done = self._writer.submit(self._memory_update(), size=len(self._memory))
            wait([done], PATIENCE if self._writer.healthy else 0)

    def write_snapshot(
        self, identity: Identity, records: Iterable[Record], memory: TrackerMemory
    ) -> None:
        """Begin one. It takes as long as the disk needs, and the records must not change."""
        self._covering, self._memory = self._sequence, encode(memory)
        self._backlog_bytes, self._outdated = 0, False

        def note(done: Future[bool]) -> None:
            if not done.result():
                self._retry_at = time.monotonic() + RETRY_SECONDS
                # No records are written until the next try, or they could pile up for ever.
                self._covering, self._outdated = -math.inf, True
            ended.set_result(done.result())

        ended = self._snapshot = Future[bool]()
        steps = self._snapshot_steps(self._sequence, identity, records)
        self._writer.submit_in_turn(steps).add_done_callback(note)

    def wait(self, seconds: float) -> None:
        """For the snapshot under way. After a failed one, the next may follow at once."""
        wait([self._snapshot] if self._snapshot else [], seconds)
        self._retry_at = 0

    def _snapshot_steps(
        self, sequence: int, identity: Identity, records: Iterable[Record]
    ) -> Iterator[list[Statement]]:
        model, snapshot, restarts, size = self._model, uuid.uuid4().hex, self._writer.restarts, 0
        unfinished = (
            "DELETE FROM snapshots WHERE model = ?1 "
            "AND snapshot NOT IN (SELECT snapshot FROM models WHERE model = ?1)",
            (model,),
        )
        yield [unfinished]
        for data in map(encode, records):
            size += len(data)
            yield [("INSERT INTO snapshots VALUES (?, ?, ?)", (model, snapshot, data))]
        head = (model, encode(identity), snapshot, sequence, self._memory, time.time())
        yield [
            ("REPLACE INTO models VALUES (?, ?, ?, ?, ?, ?)", head),
            ("DELETE FROM arrivals WHERE model = ? AND sequence <= ?", (model, sequence)),
            unfinished,
        ]
        self._covered, self._restarts, self._snapshot_bytes = sequence, restarts, size
        if self.intact:  # a tick may have come and gone meanwhile
            yield [self._memory_update()]

    def _memory_update(self) -> Statement:
        update = "UPDATE models SET memory = ?, saved = ? WHERE model = ?"
        return update, (self._memory, time.time(), self._model)

    def _note_missing(self, sequence: int) -> None:
        with self._lock:
            self._missing = max(self._missing, sequence)
