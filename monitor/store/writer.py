"""The one thread that writes to the database, so that a slow disk holds up nobody else."""

import logging
import sqlite3
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from monitor.store import database

log = logging.getLogger(__name__)

PATIENCE = 0.25  # seconds that an answer may wait for the disk
QUEUE_BYTES = 64 * 2**20
Statement = tuple[str, tuple[object, ...]]


class _Write(NamedTuple):
    statements: Sequence[Statement]
    size: int
    done: Future[bool]


class Writer:
    """Commits all that is waiting in one transaction."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self._folder, self._connection = folder, connection
        self._queue: SimpleQueue[_Write | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._queued_bytes = 0
        self._busy_since: float | None = None
        self.failing = False
        # Counts the times that the file was replaced, and everything in it lost.
        self.restarts = 0
        connection.execute("PRAGMA busy_timeout = 200")
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._thread.start()

    @property
    def stalled(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > PATIENCE

    def submit(self, *statements: Statement, size: int = 0) -> Future[bool]:
        """The future says whether they were committed."""
        write = _Write(statements, size + 1000, Future())
        with self._lock:
            if self._queued_bytes > QUEUE_BYTES:
                write.done.set_result(False)
            else:
                self._queued_bytes += write.size
                self._queue.put(write)
        return write.done

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(5)

    def _run(self) -> None:
        while True:
            taken = [self._queue.get(), *(self._queue.get() for _ in range(self._queue.qsize()))]
            writes = [write for write in taken if write]
            self._busy_since = time.monotonic()
            committed = self._commit([each for write in writes for each in write.statements])
            self._busy_since = None
            with self._lock:
                self._queued_bytes -= sum(write.size for write in writes)
            for write in writes:
                write.done.set_result(committed)
            if None in taken:
                self._connection.close()
                return

    def _commit(self, statements: list[Statement]) -> bool:
        try:
            with self._connection as connection:
                if len(statements) > 1:
                    connection.execute("BEGIN IMMEDIATE")
                for statement in statements:
                    connection.execute(*statement)
        except sqlite3.Error as error:
            if not self.failing:
                log.error("state cannot be stored (%s). Working from memory until it can", error)
            self.failing = True
            self._mend(error)
            return False
        if self.failing:
            log.info("state can be stored again")
        self.failing = False
        return True

    def _mend(self, error: sqlite3.Error) -> None:
        try:
            if database.is_damage(error):
                database.set_aside(self._folder, error)
                self._connection = database.connect(self._folder)
                self._connection.execute("PRAGMA busy_timeout = 200")
                self.restarts += 1
            else:
                # On a full disk, this gives back the write-ahead log's space.
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except (sqlite3.Error, OSError) as second:
            log.debug("the store is still failing: %s", second)
