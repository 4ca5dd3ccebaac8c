"""One running model: its tracker and journal, and the locks that let threads share them."""

import copy
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from monitor.config.sources import SourceConfig
from monitor.export.history import History
from monitor.export.text import headline, news
from monitor.formats.decode import decode
from monitor.formats.message import Message
from monitor.setup import Setup
from monitor.store.journal import Journal
from monitor.store.records import Record
from monitor.store.store import Store
from monitor.store.writer import PATIENCE
from monitor.stream.entry import Entry, Receipt
from monitor.stream.plan import Identity
from monitor.stream.report import Report
from monitor.stream.status import ModelStatus
from monitor.stream.tracker import Tracker

log = logging.getLogger(__name__)

REJECTION_LOG_SECONDS = 60
SNAPSHOT_RETRY_SECONDS = 2


class LiveModel:
    def __init__(self, setup: Setup, store: Store | None) -> None:
        self.name, self.setup = setup.plan.name, setup
        self.history = History()
        self.reports: Sequence[Report] = ()
        self.positions: dict[str, Any] = {}
        self.tracker = Tracker(setup.plan)
        # Arrivals hold the first briefly, and never wait for the second, which a tick holds.
        self._arrival, self._work = threading.Lock(), threading.Lock()
        self._saving = threading.Lock()
        self._tick_seconds = self._next_rejection_log = self._next_snapshot = 0.0
        self._convergence: dict[str, list[list[float]]] = {}
        self.journal: Journal | None = None
        if store is None:
            return
        self.journal, stored = store.open_journal(self.name)
        if stored:
            for record in stored.records:
                self.positions |= record.positions
            self.tracker.restore(stored.identity, (r.entry for r in stored.records), stored.memory)
            self._note_identity(stored.identity)

    def take(
        self,
        messages: Sequence[Message],
        source: str,
        positions: dict[str, Any] | None = None,
        *,
        counted: bool = True,
    ) -> tuple[Receipt, Future[bool] | None]:
        """Add the messages' rows. The future, if there is one, is done when they are stored."""
        setup = self.setup
        batch = decode(messages, setup.schema)
        with self._arrival:
            if setup is not self.setup:  # reloaded meanwhile
                batch = decode(messages, self.setup.schema)
            receipt = self.tracker.add(batch, time.time(), source, counted=counted)
            self.positions |= positions or {}
            record = Record(receipt.entry, positions or {})
            stored = self.journal.append(record) if self.journal else None
        if receipt.rejections and time.monotonic() > self._next_rejection_log:
            self._next_rejection_log = time.monotonic() + REJECTION_LOG_SECONDS
            detail = receipt.rejections[0].detail
            log.warning("model %r is rejecting rows from %s: %r", self.name, source, detail)
        return receipt, stored

    def tick(self) -> None:
        with self._work:
            began = time.perf_counter()
            try:
                reports = self.tracker.tick(time.time())
            except Exception as error:
                reports = self.tracker.failure(time.time(), f"the estimate failed: {error!r}")
                if not self.reports or self.reports[0].reason != reports[0].reason:
                    log.exception("model %r: the estimate failed", self.name)
            self._tick_seconds = time.perf_counter() - began
            # Stored before it is shown, so that a restart cannot take an alert back.
            if self.journal:
                self.journal.save_memory(self.tracker.memory)
            self._log_news(reports)
            self.history.add(reports)
            self.reports, self._convergence = reports, {}

    @property
    def needs_upkeep(self) -> bool:
        return self.tracker.crowded or self._wants_snapshot

    @property
    def _wants_snapshot(self) -> bool:
        wanted = self.journal and (self.journal.wants_snapshot or self.tracker.rewritten)
        return bool(wanted) and time.monotonic() >= self._next_snapshot

    def upkeep(self) -> None:
        """Keep memory and disk bounded, however long the interval between ticks."""
        with self._saving:
            with self._work:
                self.tracker.settle(time.time())
                if self.journal is None or not self._wants_snapshot:
                    return
                with self._arrival:
                    sequence, tracker = self.journal.begin_snapshot(), self.tracker
                    records = [*map(Record, tracker.dump()), Record(Entry(), self.positions.copy())]
                tracker.rewritten, memory = False, copy.deepcopy(tracker.memory)
            if not self.journal.write_snapshot(sequence, tracker.plan.identity, records, memory):
                tracker.rewritten = True
                self._next_snapshot = time.monotonic() + SNAPSHOT_RETRY_SECONDS
            elif self._work.acquire(blocking=False):  # a tick may have come and gone meanwhile
                self.journal.save_memory(self.tracker.memory)
                self._work.release()

    def reconfigure(self, setup: Setup) -> None:
        with self._saving, self._work, self._arrival:
            old, self.tracker, self.setup = self.tracker, Tracker(setup.plan), setup
            self.tracker.restore(old.plan.identity, old.dump(), old.memory)
            self._note_identity(old.plan.identity)

    def forget(self, source: str) -> None:
        with self._saving, self._work, self._arrival:
            self.tracker.forget(source, time.time())
            if self.journal:
                self.journal.interrupt()

    def convergence(self, segment: str) -> list[list[float]]:
        with self._work:
            if segment not in self._convergence:
                self._convergence[segment] = self.tracker.convergence(segment)
            return self._convergence[segment]

    def status(self) -> ModelStatus:
        return self.tracker.status(self.reports, self._tick_seconds)

    def _note_identity(self, earlier: Identity) -> None:
        identity = self.setup.plan.identity
        if not identity.continues(earlier):
            log.info("model %r has a new version or reference: its window starts empty", self.name)
        if identity != earlier and self.journal:
            self.journal.interrupt()

    def _log_news(self, reports: Sequence[Report]) -> None:
        for report in news(self.reports, reports):
            trouble = report.shift or report.misfit or report.state in ("stale", "error")
            level = logging.WARNING if trouble else logging.INFO
            log.log(level, "model %r: %s", self.name, headline(report))


@dataclass(frozen=True)
class SourceIntake:
    """A model as one source sees it."""

    model: LiveModel
    source: SourceConfig

    def position(self) -> Any:
        return self.model.positions.get(self.source.identity)

    def take(self, messages: Sequence[Message], position: Any, *, again: bool = False) -> bool:
        model, positions = self.model, {self.source.identity: position}
        _, stored = model.take(messages, self.source.kind, positions, counted=not again)
        if model.journal is None:
            return True
        if stored is None or not wait([stored], PATIENCE).done:
            return False
        return stored.result() and model.journal.intact

    def window_start(self) -> float | None:
        return self.model.tracker.window_start()

    def forget(self) -> None:
        self.model.forget(self.source.kind)
