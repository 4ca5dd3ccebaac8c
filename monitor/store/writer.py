"""The one thread that writes to the database, so that a slow disk holds up nobody else."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from monitor.store import database

log = logging.getLogger(__name__)

PATIENCE = 0.25  # seconds that an answer may wait for the disk
QUEUE_BYTES = 64 * 2**20
# A nearly full disk fails on and off, which is one fault and gets one line in the log.
STEADY_SECONDS = 5
Statement = tuple[str, tuple[object, ...]]


@dataclass(slots=True)
class _Commit:
    statements: list[Statement] = field(default_factory=list)
    size: int = 0
    done: Future[bool] = field(default_factory=Future)


class Writer:
    """Commits all that is waiting in one transaction."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self._folder, self._kind = folder, type(connection)
        self._connection: sqlite3.Connection | None = connection
        self._next: _Commit | None = None
        self._calls: SimpleQueue[bool] = SimpleQueue()  # They wake the thread, and False ends it.
        self._lock, self._gathering = threading.Lock(), False
        self._queued_bytes, self._next_look = 0, 0.0
        self._busy_since: float | None = None
        self._last_failure: float | None = None
        self._failing = False
        # Counts the times that the file was replaced, and everything in it lost.
        self.restarts = 0
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._thread.start()

    @property
    def healthy(self) -> bool:
        since = self._busy_since
        return not self._failing and (since is None or time.monotonic() - since < PATIENCE)

    def submit(self, *statements: Statement, size: int = 0) -> Future[bool]:
        """The future says whether they were committed. With a `size`, they may be shed."""
        size = size and size + 1000
        with self._lock:
            if size and self._queued_bytes > QUEUE_BYTES:
                shed = Future[bool]()
                shed.set_result(False)
                return shed
            if (commit := self._next) is None:
                commit = self._next = _Commit()
                if not self._gathering:
                    self._calls.put(True)
            commit.statements += statements
            commit.size += size
            self._queued_bytes += size
        return commit.done

    @property
    @contextmanager
    def together(self) -> Iterator[None]:
        """No commit begins within this. One thread may use it."""
        self._gathering = True
        try:
            yield
        finally:
            with self._lock:
                self._gathering = False
                if self._next:
                    self._calls.put(True)

    def submit_in_turn(self, steps: Iterator[Sequence[Statement]]) -> Future[bool]:
        """Each step follows the commit of the one before, so that other writes get in between."""
        finished: Future[bool] = Future()

        def advance(last: Future[bool]) -> None:
            step = None
            try:
                step = next(steps, ()) if last.result() else None
            finally:
                if step:
                    self.submit(*step).add_done_callback(advance)
                else:
                    finished.set_result(step is not None)

        self.submit().add_done_callback(advance)
        return finished

    def close(self) -> None:
        self._calls.put(False)
        self._thread.join(2)

    def _run(self) -> None:
        running = True
        while running:
            running = self._calls.get()
            with self._lock:
                if (commit := self._next) is None or (self._gathering and running):
                    continue
                self._next = None
            self._busy_since = time.monotonic()
            committed = not commit.statements or self._commit(commit.statements)
            self._busy_since = None
            with self._lock:
                self._queued_bytes -= commit.size
            commit.done.set_result(committed)
        self._disconnect()

    def _commit(self, statements: list[Statement]) -> bool:
        try:
            with self._connected() as connection:
                if len(statements) > 1:
                    connection.execute("BEGIN IMMEDIATE")
                for statement in statements:
                    connection.execute(*statement)
        except Exception as error:
            if self._last_failure is None:
                log.error("state cannot be stored (%s). Working from memory until it can", error)
            self._failing, self._last_failure = True, time.monotonic()
            with suppress(sqlite3.Error, OSError):
                self._mend(error)
            return False
        if self._last_failure and time.monotonic() - self._last_failure > STEADY_SECONDS:
            log.info("state can be stored again")
            self._last_failure = None
        self._failing = False
        return True

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = database.connect(self._folder, self._kind)
        elif time.monotonic() > self._next_look:
            # SQLite would go on writing to a file that was deleted.
            self._next_look = time.monotonic() + 1
            (self._folder / database.FILE_NAME).stat()
        return self._connection

    def _mend(self, error: Exception) -> None:
        if database.is_damage(error) or isinstance(error, FileNotFoundError):
            database.set_aside(self._folder, error)
            self._disconnect()
            self.restarts += 1
        elif self._connection and not database.is_lock(error):
            # On a full disk, this gives back the write-ahead log's space.
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
