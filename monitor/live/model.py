"""One running model: its tracker, its journal and its timeline, shared among threads."""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import msgspec

from monitor.batch import NO_TRUTH
from monitor.errors import ScoreError
from monitor.events import Event, changes, in_turn
from monitor.export.text import headline
from monitor.export.timeline import Events, Timeline
from monitor.formats.bodies.decode import decode_in_pieces
from monitor.formats.message import Message
from monitor.labels.queue import in_fair_order
from monitor.ledger.calendar import Period
from monitor.live.late import LateAlerts
from monitor.live.moving import Moving
from monitor.loading import Loaded
from monitor.past import Past
from monitor.report import PeriodReport, Report
from monitor.status import ModelStatus, Queued
from monitor.store.journal import Journal
from monitor.store.migration import completed, drawn_charts
from monitor.store.store import Store, record
from monitor.store.writer import Statement
from monitor.tracking.arrival import NO_SAMPLING, Arrival, prepare, source_kind
from monitor.tracking.change import Change, Seen, TrackerState
from monitor.tracking.history import read_history
from monitor.tracking.inbox import Inbox, Receipt, Stored
from monitor.tracking.rejections import Rejections
from monitor.tracking.tracker import Tracker

log = logging.getLogger(__name__)

REJECTION_LOG_SECONDS = 60
MISSED_TICKS = 3  # after which the page lists an outage
RECORD_SECONDS = 30  # between saves of the events and rejections, and also at each event and stop
CHARTS_KEPT = 8  # until the next tick. A cap on memory
ADOPTION_SECONDS = 10  # to wait for the disk
REFILLING = "the model has just come from another replica, and its window is being refilled"
MOVED = "the model has moved to another replica"


def _skew() -> float:
    """Unlike the monotonic clock, Linux's boot time goes on while the machine sleeps."""
    return time.time() - time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


@cache
def _boot() -> str:
    """Tells one start of the machine from another, on Linux."""
    with suppress(OSError):
        return hashlib.sha256(Path("/proc/sys/kernel/random/boot_id").read_bytes()).hexdigest()[:16]
    return ""


def _blocks(files: Sequence[Path]) -> Iterator[bytes]:
    for path in files:
        with path.open("rb") as file:
            yield from iter(partial(file.read, 2**22), b"")


class LiveModel:
    """Arrivals take only the inbox's lock, so they never wait for a tick or a reload."""

    def __init__(
        self, loaded: Loaded, store: Store | None, tell: Callable[[Sequence[Event]], None]
    ) -> None:
        self.name, self.loaded, self._tell = loaded.model.name, loaded, tell
        self._work = threading.Lock()  # whoever holds it may use the tracker
        self._tick_seconds = self._next_rejection_log = self._next_records = 0.0
        self._told_of_labels = self._told_of_ids = False
        self.saves_memory = False
        self._history_stamp: object = None
        self.history_read: Future[None] | None = None
        self._saved_progress: object = None
        self.last_arrival = -math.inf  # by the monotonic clock
        self.paused_until = 0.0  # by the monotonic clock, while a source refills the window
        self._failures: dict[str, str] = {}
        self.journal: Journal | None = None
        stored, records = None, dict[str, bytes]()
        if store:
            self.journal, (stored, records) = store.open(self.name)
        self._resume_records(records)
        self.inbox = Inbox(self.journal.append if self.journal else None, _skew, _boot())
        if stored:
            self.inbox.restore(stored.changes, stored.state, stored.number)
        if "rejections" in records:
            rejections = msgspec.msgpack.decode(records["rejections"], type=Rejections)
            self.inbox.resume_rejections(rejections)
        self._tracker = Tracker(loaded.model, self.inbox)
        if stored:
            self._restore(stored.changes, stored.state)
        self.reports: Sequence[Report] = self._tracker.standing(time.time()) if stored else ()
        self._late = LateAlerts(self.reports)
        self._read_anew()

    def read(self, messages: Sequence[Message], source: str) -> Iterator[Arrival]:
        """The messages in pieces, each of which takes little time and memory."""
        model, schema = self.loaded
        for batch in decode_in_pieces(messages, schema):
            if not (model.config.labels.sampling or self._told_of_labels or batch.truths is None):
                self._told_of_labels = bool(
                    (batch.truths != (NO_TRUTH if model.heads else "")).any()
                )
                if self._told_of_labels:
                    log.warning(
                        "model %r: rows carry labels, which are left aside: %s",
                        self.name,
                        NO_SAMPLING,
                    )
            unnamed = len(batch) and batch.ids is None and batch.truths is None
            if unnamed and model.labels.sampling == "queue" and not self._told_of_ids:
                self._told_of_ids = True
                log.warning("model %r: rows without an id cannot join the label queue", self.name)
            yield prepare(model, batch, time.time(), source)

    def take(
        self,
        arrivals: Sequence[Arrival],
        source: str,
        positions: dict[str, Any] | None = None,
        seen: Seen = Seen.NEVER,
    ) -> tuple[list[Receipt], Stored]:
        """The future, if there is one, is done when the rows and positions are stored."""
        receipts, stored = self.inbox.put(arrivals, time.time(), source, positions, seen)
        self.last_arrival = time.monotonic()
        rejections = next((each.rejections for each in receipts if each.rejections), None)
        if rejections and time.monotonic() > self._next_rejection_log:
            self._next_rejection_log = time.monotonic() + REJECTION_LOG_SECONDS
            kind, detail = source_kind(source), rejections[0].detail
            log.warning("model %r is rejecting rows from %s: %r", self.name, kind, detail)
        return receipts, stored

    def tick(self, *, on_time: bool = True) -> None:
        with self._work:
            if time.monotonic() < self.paused_until:
                return
            began = time.perf_counter()
            try:
                self._tracker.share = self._share()
                reports = (self._tracker.tick_on_time if on_time else self._tracker.tick)(
                    time.time()
                )
            except Exception as error:
                reports = self._tracker.standing(time.time(), self._failed("the estimate", error))
            if self.saves_memory:
                self._tracker.save_memory()
            self._tick_seconds = time.perf_counter() - began
            paused = bool(self.reports) and (
                (reports[0].time - self.reports[0].time).total_seconds()
                > MISSED_TICKS * max(self.loaded.model.config.interval, 1)
            )
            self.timeline.note_tick(reports[0], after_gap=paused)
            shown, told = self.reports, list[list[Event]]()
            for step in (*in_turn(self._late.latest, self._tracker.turns()), reports):
                self.timeline.note_alerts(step)
                told.append(changes(shown, shown := self._late.shown(step, reports[0].time)))
            # Stored before it is shown or told, so that a restart cannot take an alert back.
            due = any(told) or time.monotonic() > self._next_records
            if self.journal and (due or self._tracker.progress != self._saved_progress):
                self._saved_progress = self._tracker.progress
                self.journal.save_state(self._tracker.state, *self._record_updates(due))
            self.reports = shown
            self._read_anew()
            for events in filter(None, told):
                self._log(events)
                self._tell(events)

    def upkeep(self) -> None:
        """Keep memory and disk bounded, however long the interval between ticks."""
        journal = self.journal
        snapshot = journal is not None and journal.wants_snapshot
        if (snapshot or self.inbox.crowded) and self._work.acquire(blocking=False):
            try:
                self._tracker.settle(time.time())
                if journal and journal.wants_snapshot:
                    journal.write_snapshot(self._snapshot)
            except Exception as error:
                self._failed("taking in new rows", error)
            finally:
                self._work.release()

    def flush(self, deadline: float, *, stopping: bool) -> None:
        """Try, until that monotonic time, to store whatever the disk lacks."""
        if (journal := self.journal) and (stopping or not journal.intact):
            journal.wait(deadline - time.monotonic())
            with self._work:
                if journal.idle and time.monotonic() < deadline:
                    journal.write_snapshot(self._snapshot)
            journal.wait(deadline - time.monotonic())
            with self._work:
                journal.save_state(self._tracker.state, *self._record_updates(True, charts=True))

    def reconfigure(self, loaded: Loaded) -> None:
        with self._work:
            snapshot, state = self._snapshot()
            self._tracker, self.loaded = Tracker(loaded.model, self.inbox), loaded
            self._restore(snapshot, state)
            self._read_anew()
            if self.journal:
                self.journal.hasten_snapshot()

    def read_history(self, wanted: Callable[[], bool] = lambda: True) -> None:
        """The config's file of past scores, unless it is as it was. Ticks go on meanwhile."""
        loaded, tracker = self.loaded, self._tracker
        if (path := loaded.model.config.history) is None:
            return

        def going_on(_: object = None) -> bool:
            return wanted() and tracker is self._tracker

        try:
            files = sorted(each for each in (path, *path.rglob("*")) if not each.is_dir())
            stamp = (tracker, [(each, each.stat().st_ctime_ns) for each in files])
            if stamp == self._history_stamp:
                return
            config = loaded.model.config
            digest = hashlib.sha256("\n".join([repr(config.input), *config.versions]).encode())
            for block in takewhile(going_on, _blocks(files)):
                digest.update(block)
            if not tracker.has_history(digest.hexdigest()):
                batches = takewhile(going_on, loaded.past())
                history = read_history(
                    loaded.model, tracker.codes, batches, time.time(), digest.hexdigest()
                )
                with self._work:
                    if not going_on():
                        return
                    tracker.take_history(history)
                    self._read_anew()
                    if self.journal:
                        self.journal.hasten_snapshot()
                log.info("model %r: its history has %d rows", self.name, history.rows.get("", 0))
            self._history_stamp = stamp
        except (OSError, ScoreError) as error:
            log.error("model %r: its history cannot be read to the end: %s", self.name, error)
        except Exception as error:  # Nobody waits for this thread.
            self._failed("reading its history", error)

    def finish_tick(self) -> None:
        """Wait for the one that is under way, if any."""
        with self._work:
            pass

    def dump_state(self) -> bytes:
        with self._work:
            records = self._records()
            return Moving.of(
                *self._snapshot(), {n: records[n] for n in records.keys() - {"rejections"}}
            ).dump()

    def adopt(self, moving: Moving) -> None:
        """In place of the ledgers and alerts here. No alert begins or ends by that."""
        with self._work:
            before, codes = changes((), self.reports), self._tracker.codes
            self._tracker.settle(time.time())
            moving.settle_in(self.inbox)
            snapshot, state = self._snapshot()
            self._tracker = Tracker(self.loaded.model, self.inbox)
            recoded = dict(zip(chain(*codes), chain(*self._tracker.codes), strict=True))
            self._restore(*moving.in_place_of(snapshot, state, recoded))
            self._resume_records(moving.records)
            reason = REFILLING if moving.changes else MOVED
            self.reports = [
                msgspec.structs.replace(report, state="too_few_rows", reason=reason)
                for report in self._tracker.standing(time.time())
            ]
            self._late = LateAlerts(self.reports)
            self._read_anew()
            ended = [event._replace(turn="ended") for event in before]
            events = (*ended, *changes((), self.reports))
            self._tell([each._replace(handed_over=True, alone=moving.alone) for each in events])
        if moving.changes:
            self.read_history()  # The other replica's config may have had none.
        self.flush(time.monotonic() + ADOPTION_SECONDS, stopping=True)

    # What is worked out on request, once for each tick.

    def _read_anew(self) -> None:
        self.convergence, self.periods = cache(self._convergence), cache(self._periods)
        self._charts = self._tracker.charts()
        self._chart = lru_cache(CHARTS_KEPT)(self._draw)

    def _convergence(self, segment: str) -> list[list[float]]:
        with self._work:
            return self._tracker.convergence(segment)

    def _periods(self, period: Period, segment: str | None) -> list[PeriodReport]:
        with self._work:
            return self._tracker.periods(period, segment)

    def _draw(self, segment: str) -> Past:
        """It needs no lock, so the page never waits for a tick."""
        chart = self._charts.get(segment)
        past = chart() if chart else Past.empty(self.loaded.model.classes)
        return self._drawn[segment].then(past) if segment in self._drawn else past

    def queue(self, *, judge: bool = False) -> list[Queued]:
        """The drawn rows that wait for a reviewer, or for the judge, in a fair order."""
        rows = in_fair_order(self.inbox.waiting(by_judge=judge))
        return [Queued(row.id, row.time, row.segment) for row in rows]

    def queue_labels(self) -> list[Queued]:
        """The drawn rows that have a label."""
        with self._work:
            self._tracker.settle(time.time())
            return self._tracker.queue_labels()

    def status(self) -> ModelStatus:
        return self._tracker.status(self.reports, self._tick_seconds)

    def _share(self) -> float:
        """Of the model's stream, the part that this replica reads, as its sources have noted it."""
        sources = self.loaded.model.config.sources
        positions = (self.inbox.position(source.identity) or {} for source in sources)
        return float(min((position.get("share", 1) for position in positions), default=1))

    def _restore(self, stored: Sequence[Change], state: TrackerState) -> None:
        whole = completed(stored, state, self._tracker)
        self._tracker.restore(whole, state, time.time())
        if self.journal and whole is not stored:
            self.journal.hasten_snapshot()
        before = next((each.parts for each in reversed(stored) if each.parts), [])
        if {code for part in before for code in part.codes} - {*chain(*self._tracker.codes)}:
            log.info(
                "model %r has dropped a version or reference, whose rows are set aside",
                self.name,
            )

    def _snapshot(self) -> tuple[list[Change], TrackerState]:
        return self._tracker.snapshot(time.time()), self._tracker.state

    def _resume_records(self, records: dict[str, bytes]) -> None:
        events = (
            msgspec.msgpack.decode(records["events"], type=Events) if "events" in records else None
        )
        self.timeline = Timeline(lambda segment: self._chart(segment), events)
        # The charts that an earlier format drew. They are stored once, and never change.
        self._drawn_record = records.get("charts", b"")
        self._drawn = drawn_charts(self._drawn_record)

    def _records(self) -> dict[str, bytes]:
        events, rejections = map(
            msgspec.msgpack.encode, (self.timeline.stored(), self.inbox.rejections())
        )
        return {"events": events, "rejections": rejections, "charts": self._drawn_record}

    def _record_updates(self, due: bool, *, charts: bool = False) -> list[Statement]:
        if not due:
            return []
        self._next_records = time.monotonic() + RECORD_SECONDS
        return [
            record(self.name, name, value)
            for name, value in self._records().items()
            if charts or name != "charts"
        ]

    def _failed(self, work: str, error: Exception) -> str:
        """A fault that repeats at every tick gets one traceback."""
        reason = f"{work} failed: {error!r}"
        if self._failures.get(work) != reason:
            self._failures[work] = reason
            log.error("model %r: %s", self.name, reason, exc_info=error)
        return reason

    def _log(self, events: Sequence[Event]) -> None:
        told = {
            each.report.segment: each.report for each in events if each.subject != "change_point"
        }
        for report in told.values():
            trouble = report.alerting or report.state in ("stale", "error")
            level = logging.WARNING if trouble else logging.INFO
            log.log(level, "model %r: %s", self.name, headline(report))
