"""One running model: its tracker and journal, and the locks that let threads share them."""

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
from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.report import Report
from monitor.setup import Setup
from monitor.status import ModelStatus
from monitor.store.journal import Journal
from monitor.store.records import Record
from monitor.store.store import Store
from monitor.store.writer import PATIENCE
from monitor.tracking.entry import Entry, Receipt, source_kind
from monitor.tracking.plan import Identity
from monitor.tracking.tracker import Tracker

log = logging.getLogger(__name__)

REJECTION_LOG_SECONDS = 60


class LiveModel:
    def __init__(self, setup: Setup, store: Store | None) -> None:
        self.name, self.setup = setup.plan.name, setup
        self.history = History()
        self.reports: Sequence[Report] = ()
        self.positions: dict[str, Any] = {}
        self.tracker = Tracker(setup.plan)
        # Arrivals hold the first briefly, and never wait for the second, which a tick holds.
        self._arrival, self._work = threading.Lock(), threading.Lock()
        self._tick_seconds = self._next_rejection_log = 0.0
        self._failures: dict[str, str] = {}
        self._convergence: dict[str, list[list[float]]] = {}
        self.journal: Journal | None = None
        if store is None:
            return
        self.journal, stored = store.open_journal(self.name)
        if stored:
            for record in stored.records:
                self._move(record.positions)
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
            self._move(positions or {})
            record = Record(receipt.entry, positions or {})
            stored = self.journal.append(record) if self.journal else None
        if receipt.rejections and time.monotonic() > self._next_rejection_log:
            self._next_rejection_log = time.monotonic() + REJECTION_LOG_SECONDS
            kind, detail = source_kind(source), receipt.rejections[0].detail
            log.warning("model %r is rejecting rows from %s: %r", self.name, kind, detail)
        return receipt, stored

    def _move(self, positions: dict[str, Any]) -> None:
        for source, changed in positions.items():
            merged = (self.positions.get(source) or {}) | changed if changed is not None else {}
            self.positions[source] = {k: v for k, v in merged.items() if v is not None}

    def tick(self) -> None:
        with self._work:
            began = time.perf_counter()
            try:
                reports = self.tracker.tick(time.time())
            except Exception as error:
                reports = self.tracker.failure(time.time(), self._failed("the estimate", error))
            self._tick_seconds = time.perf_counter() - began
            # Stored before it is shown, so that a restart cannot take an alert back.
            if self.journal:
                self.journal.save_memory(self.tracker.memory)
            before, self.reports, self._convergence = self.reports, reports, {}
            self._log_news(before, reports)
            self.history.add(reports)

    @property
    def needs_upkeep(self) -> bool:
        if self.journal and (self.tracker.rewritten or self.journal.wants_snapshot):
            return True
        return self.tracker.crowded

    def upkeep(self) -> None:
        """Keep memory and disk bounded, however long the interval between ticks."""
        with self._work:
            try:
                self.tracker.settle(time.time())
            except Exception as error:
                self._failed("taking in new rows", error)
            with self._arrival:
                self._snapshot_if_due()

    def _snapshot_if_due(self) -> None:
        tracker, journal = self.tracker, self.journal
        if journal and tracker.rewritten:
            tracker.rewritten = False
            journal.outdate()
        if journal and journal.wants_snapshot:
            records = [*map(Record, tracker.dump()), Record(Entry(), self.positions.copy())]
            journal.write_snapshot(tracker.plan.identity, records, tracker.memory)

    def flush(self, deadline: float) -> None:
        """Try, until that monotonic time, to store whatever the disk lacks."""
        if self.journal and not self.journal.intact:
            self.journal.wait(deadline - time.monotonic())
            with self._work, self._arrival:
                self._snapshot_if_due()
            self.journal.wait(deadline - time.monotonic())

    def reconfigure(self, setup: Setup) -> None:
        tracker = Tracker(setup.plan)
        with self._work, self._arrival:
            old = self.tracker
            tracker.restore(old.plan.identity, old.dump(), old.memory)
            # Only now, or a scrape could find the counters at 0.
            self.tracker, self.setup = tracker, setup
            self._note_identity(old.plan.identity)
            self._snapshot_if_due()

    def forget(self, source: str) -> None:
        with self._work:
            self.tracker.settle(time.time())  # the slow part, for which arrivals need not wait
            with self._arrival:
                self.tracker.forget(source, time.time())
                if self.journal:
                    self.journal.interrupt()
                self._snapshot_if_due()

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

    def _failed(self, work: str, error: Exception) -> str:
        """A fault that repeats at every tick gets one traceback."""
        reason = f"{work} failed: {error!r}"
        if self._failures.get(work) != reason:
            self._failures[work] = reason
            log.error("model %r: %s", self.name, reason, exc_info=error)
        return reason

    def _log_news(self, before: Sequence[Report], reports: Sequence[Report]) -> None:
        for report in news(before, reports):
            trouble = report.shift or report.misfit or report.state in ("stale", "error")
            level = logging.WARNING if trouble else logging.INFO
            log.log(level, "model %r: %s", self.name, headline(report))


@dataclass(frozen=True)
class SourceIntake:
    """A model as one source sees it."""

    model: LiveModel
    source: SourceConfig

    def position(self) -> Any:
        positions = self.model.positions
        return positions.get(self.source.identity) or positions.get(self._predecessor() or "")

    def _predecessor(self) -> str | None:
        """This source under an earlier glob or address, whose rows must not be read again."""
        current = {source.identity for source in self.model.setup.plan.config.sources}
        stored = [name for name, position in self.model.positions.copy().items() if position]
        return next((n for n in stored if n not in current and self.source.succeeds(n)), None)

    def take(self, messages: Sequence[Message], position: Any, *, again: bool = False) -> bool:
        model, positions = self.model, {self.source.identity: position}
        if not model.positions.get(self.source.identity) and (earlier := self._predecessor()):
            positions = {self.source.identity: model.positions[earlier] | position, earlier: None}
        _, stored = model.take(messages, self.source.identity, positions, counted=not again)
        if model.journal is None:
            return True
        if stored is None or not wait([stored], PATIENCE).done:
            return False
        return stored.result() and model.journal.intact

    def window_start(self) -> float | None:
        return self.model.tracker.window_start()

    def forget(self) -> None:
        self.model.forget(self.source.identity)
