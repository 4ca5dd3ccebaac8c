"""One model's state on disk: a snapshot, then a numbered record of each arrival since.

A record that could not be written leaves a gap in the numbers. Reading stops there, so rows and
source positions always agree, and the next snapshot closes the gap.
"""

import sqlite3
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from monitor.store.database import DamagedError
from monitor.store.records import Record, decode, encode
from monitor.store.writer import PATIENCE, Statement, Writer
from monitor.stream.memory import TrackerMemory
from monitor.stream.plan import Identity

# What a record costs beyond its own bytes, on disk and when it is read back.
RECORD_OVERHEAD = 500
SMALLEST_BACKLOG = 2**22
SNAPSHOT_PATIENCE = 4 * PATIENCE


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
    """`append`, `interrupt` and `begin_snapshot` must take turns, in the order of the changes."""

    def __init__(self, writer: Writer, model: str, stored: Stored | None) -> None:
        self._writer, self._model = writer, model
        self._sequence = stored.sequence if stored else 0
        self._snapshot_bytes = stored.snapshot_bytes if stored else 0
        self._backlog_bytes = stored.backlog_bytes if stored else 0
        # The file lacks a change up to this number, unless a snapshot has covered it since.
        self._missing = -1 if stored and stored.unbroken else self._sequence
        self._covered, self._restarts = -1, writer.restarts
        if stored is None:
            writer.submit(("DELETE FROM arrivals WHERE model = ?", (model,)))

    @property
    def intact(self) -> bool:
        return self._missing <= self._covered and self._restarts == self._writer.restarts

    @property
    def wants_snapshot(self) -> bool:
        """Waiting until the records outgrow the snapshot at most doubles what is written."""
        return not self.intact or self._backlog_bytes > max(self._snapshot_bytes, SMALLEST_BACKLOG)

    def append(self, record: Record) -> Future[bool] | None:
        """A future to wait on for up to PATIENCE, or None where waiting would not help."""
        self._sequence += 1
        sequence, data = self._sequence, encode(record)
        self._backlog_bytes += len(data) + RECORD_OVERHEAD

        def note(done: Future[bool]) -> None:
            if not done.result():
                self._missing = max(self._missing, sequence)

        insert = ("INSERT INTO arrivals VALUES (?, ?, ?)", (self._model, sequence, data))
        done = self._writer.submit(insert, size=len(data))
        done.add_done_callback(note)
        return None if self._writer.stalled or self._writer.failing else done

    def interrupt(self) -> None:
        """Later records mean something else than earlier ones, so they must not follow them."""
        self._missing = self._sequence = self._sequence + 1

    def save_memory(self, memory: TrackerMemory) -> None:
        if self.intact:
            update = "UPDATE models SET memory = ?, saved = ? WHERE model = ?"
            data = encode(memory)
            done = self._writer.submit((update, (data, time.time(), self._model)), size=len(data))
            wait([done], 0 if self._writer.stalled else PATIENCE)

    def begin_snapshot(self) -> int:
        self._backlog_bytes = 0
        return self._sequence

    def write_snapshot(
        self, sequence: int, identity: Identity, records: Iterable[Record], memory: TrackerMemory
    ) -> bool:
        """One part at a time, so that arrivals are committed in between."""
        model, snapshot, restarts, size = self._model, uuid.uuid4().hex, self._writer.restarts, 0
        unfinished = (
            "DELETE FROM snapshots WHERE model = ?1 "
            "AND snapshot NOT IN (SELECT snapshot FROM models WHERE model = ?1)",
            (model,),
        )
        if not self._commit(unfinished):
            return False
        for data in map(encode, records):
            size += len(data)
            if not self._commit(
                ("INSERT INTO snapshots VALUES (?, ?, ?)", (model, snapshot, data))
            ):
                return False
        head = (model, encode(identity), snapshot, sequence, encode(memory), time.time())
        if not self._commit(
            ("REPLACE INTO models VALUES (?, ?, ?, ?, ?, ?)", head),
            ("DELETE FROM arrivals WHERE model = ? AND sequence <= ?", (model, sequence)),
            unfinished,
        ):
            return False
        self._covered, self._restarts, self._snapshot_bytes = sequence, restarts, size
        return True

    def _commit(self, *statements: Statement) -> bool:
        if self._writer.stalled:
            return False
        done = self._writer.submit(*statements)
        return bool(wait([done], SNAPSHOT_PATIENCE).done) and done.result()
