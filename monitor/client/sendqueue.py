"""A bounded queue between a model's threads and the one that sends, with its counters."""

import atexit
import logging
import multiprocessing.util
import os
import re
import sys
import threading
import time
import uuid
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from monitor.client.connection import Connection, Delivery, UnreachableError
from monitor.client.payloads import Payload, lines

log = logging.getLogger("monitor.client")

MAX_BYTES = 128 * 2**20
PAYLOAD_BYTES = 200  # Python's overhead on each
BATCH_BYTES = 4 * 2**20
LINGER = 0.1  # seconds for a batch to gather
LONGEST_BACKOFF = 2.0
EXIT_WAIT = 3.0  # seconds without an answer, after which the daemon is waited for no longer
IDLE_EXIT = 60.0
DISTINCT_WARNINGS = 50


class SendQueue:
    def __init__(self, connection: Connection, max_rows: int) -> None:
        self._connection, self._max_rows, self._closed = connection, max_rows, False
        self.idle_exit = IDLE_EXIT
        self.reset()
        _queues.add(self)

    def reset(self) -> None:
        """Also runs in a forked child: the parent keeps its rows, thread and locks."""
        self.sent = self.rejected = self.dropped = self.pending = 0
        self._queue: deque[Payload] = deque()
        self._bytes = self._popped = 0
        self._sending_from: int | None = None  # how many payloads left before the batch in flight
        self._lock = threading.RLock()  # A signal handler may record, too.
        self._progress = threading.Condition(self._lock)
        self._hurry = threading.Event()
        self._running = self._overflowed = self._away = False
        self._answered = 0.0  # by the monotonic clock
        self._warned: set[str] = set()

    def put(self, payload: Payload) -> None:
        rows, size = payload.rows, payload.size + PAYLOAD_BYTES
        with self._lock:
            if self._closed or rows > self._max_rows or size > MAX_BYTES:
                limit = "the reporter is closed" if self._closed else "one call held too many"
                self.discard(rows, limit)
                return
            self._queue.append(payload)
            self.pending += rows
            self._bytes += size
            while self._queue and (self.pending > self._max_rows or self._bytes > MAX_BYTES):
                rows, self._overflowed = self._pop().rows, True
                self.pending -= rows
                self.dropped += rows
            if not self._running:
                threading.Thread(target=self._run, name="prevalence-reporter", daemon=True).start()
                self._running = True
        _close_at_exit(multiprocessing.current_process())

    def wait_if_no_exit(self) -> None:
        """Where nothing would send the rows at the process's end, send them now."""
        if _ends_abruptly():
            self.drain(time.monotonic(), if_away=False)

    def discard(self, rows: int, why: str) -> None:
        with self._lock:
            self.dropped += rows
        self._warn(f"dropped rows: {why}")

    def flush(self, timeout: float) -> bool:
        with self._lock:
            goal = self._popped + len(self._queue)
            self._hurry.set()
            return self._progress.wait_for(lambda: self._closed or self._done() >= goal, timeout)

    def drain(self, began: float, *, if_away: bool) -> None:
        """Flush, for as long as the daemon keeps answering."""
        with self._lock:
            goal = self._popped + len(self._queue)
            if self._away and not if_away:
                return
            self._hurry.set()
            while not self._closed and self._done() < goal and (if_away or not self._away):
                if (left := max(began, self._answered) + EXIT_WAIT - time.monotonic()) <= 0:
                    self._away = True
                    return
                self._progress.wait(left)

    def close(self, timeout: float) -> None:
        self.flush(timeout)
        with self._lock:
            lost, self.pending, self._closed = self.pending, 0, True
            self._queue.clear()
            self._hurry.set()
            self._progress.notify_all()
        if lost:
            self.discard(lost, f"{lost} were still unsent at the close")

    def _done(self) -> int:
        return self._popped if self._sending_from is None else self._sending_from

    def _pop(self) -> Payload:
        payload = self._queue.popleft()
        self._bytes -= payload.size + PAYLOAD_BYTES
        self._popped += 1
        return payload

    def _run(self) -> None:
        """Ends when idle, so that a reporter which is no longer used can be collected."""
        busy = time.monotonic()
        while True:
            with self._lock:
                if not self._queue and (self._closed or time.monotonic() - busy > self.idle_exit):
                    self._running = False
                    return
                batch, self._sending_from = [], self._popped
                floor = self._bytes - BATCH_BYTES
                while self._queue and self._bytes > floor:
                    batch.append(self._pop())
                full = bool(self._queue)
            for kind in ("scores", "labels", "judge_labels"):
                for rows, parts in self._bodies([each for each in batch if each.kind == kind]):
                    self._count(rows, self._post(kind, rows, parts))
                    busy = time.monotonic()
            with self._lock:
                self._sending_from = None
                self._progress.notify_all()
            if not full:
                self._hurry.wait(LINGER)
                self._hurry.clear()

    def _bodies(self, payloads: list[Payload]) -> Iterator[tuple[int, list[bytes]]]:
        rows, size, parts = 0, 0, []
        for payload in payloads:
            left = payload.rows
            try:
                for count, line in lines(payload):
                    left, rows, size = left - count, rows + count, size + len(line)
                    parts.append(line)
                    if count < payload.rows:
                        time.sleep(0)  # lets the model's thread run between the pieces
                    if size >= BATCH_BYTES:
                        yield rows, parts
                        rows, size, parts = 0, 0, []
            except Exception as error:
                self._count(left, Delivery(dropped=left, reasons=[str(error)]))
        if parts:
            yield rows, parts

    def _post(self, kind: str, rows: int, parts: list[bytes]) -> Delivery:
        backoff, key = LINGER, uuid.uuid4().hex
        while not self._closed:
            if self._overflowed:
                self._warn("dropped its oldest rows: they come faster than the daemon takes them")
            try:
                delivery = self._connection.post(kind, rows, parts, key)
                self._away, self._answered = False, time.monotonic()
                return delivery
            except UnreachableError as error:
                self._warn(f"cannot reach the daemon, and will keep trying: {error}")
                with self._lock:
                    self._away = True
                    self._progress.notify_all()
            except Exception as error:
                return Delivery(dropped=rows, reasons=[str(error)])
            if self._hurry.wait(backoff):
                self._hurry.clear()
                backoff = LINGER / 2
            backoff = min(2 * backoff, LONGEST_BACKOFF)
        return Delivery()

    def _count(self, rows: int, delivery: Delivery) -> None:
        for reason in delivery.reasons:
            self._warn(f"{'dropped rows' if delivery.dropped else 'had rows rejected'}: {reason}")
        with self._lock:
            if not self._closed:
                self.pending -= rows
                self.sent += delivery.sent
                self.rejected += delivery.rejected
                self.dropped += delivery.dropped

    def _warn(self, text: str) -> None:
        """Once for each kind of fault, whatever its numbers and quoted values."""
        kind = re.sub(r"'[^']*'|-?\d[\d.e+-]*", "", text)
        if kind not in self._warned and len(self._warned) < DISTINCT_WARNINGS:
            self._warned.add(kind)
            log.warning("The reporter of %r %s", self._connection.model, repr(text)[1:-1])


_queues = weakref.WeakSet[SendQueue]()


def _close_all() -> None:
    began = time.monotonic()
    for queue in list(_queues):
        queue.drain(began, if_away=True)
    for queue in list(_queues):
        queue.close(0)


def _ends_abruptly() -> bool:
    """A Pool kills its workers, which are daemons, and RQ ends each job with `os._exit`."""
    if (process := multiprocessing.current_process()).daemon:
        return "PoolWorker" in process.name or not _serves_requests()
    # Unlike `rq.get_current_job()`, this also shows in a thread that the job starts.
    return "rq" in sys.modules and "RQ_JOB_ID" in os.environ


def _serves_requests() -> bool:
    """The workers of Hypercorn and Sanic are daemons too. They run an event loop, and threads."""
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return threading.current_thread() is not threading.main_thread()


@cache
def _close_at_exit(_process: object) -> None:
    """Once in each process: a multiprocessing child ends without running atexit."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


def _reset_all() -> None:
    for queue in _queues:
        queue.reset()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
