"""One running model: its tracker, its journal and its timeline, shared among threads."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from monitor.config.values import DAY
from monitor.drift.history import FINEST
from monitor.errors import ScoreError
from monitor.events import Event, changes
from monitor.export.text import headline
from monitor.export.timeline import Timeline
from monitor.formats.bodies.decode import decode_in_pieces
from monitor.formats.message import Message
from monitor.live.learnt import Learnt
from monitor.loading import Loaded
from monitor.periods import Period
from monitor.report import PeriodReport, Report
from monitor.status import ModelStatus
from monitor.store.journal import Journal
from monitor.store.store import Store, record
from monitor.store.writer import Statement
from monitor.tracking.arrival import NO_SAMPLING, Arrival, prepare, source_kind
from monitor.tracking.change import Change, TrackerState
from monitor.tracking.clock import Gap
from monitor.tracking.inbox import Inbox, Receipt, Stored
from monitor.tracking.queue import Drawn, Pace
from monitor.tracking.rejections import Rejections
from monitor.tracking.tracker import Tracker

log = logging.getLogger(__name__)

REJECTION_LOG_SECONDS = 60
MISSED_TICKS = 3  # after which the charts show a gap
# Charts are stored this often, or more rarely where they are large, and at each event and stop.
CHART_SECONDS, CHART_BYTES_PER_SECOND = 30, 10_000
LEAP_SECONDS = 7 * DAY  # for which the rows may yet show that the clock stepped: a whole rhythm
ADOPTION_SECONDS = 10  # to wait for the disk
REFILLING = "the model has just come from another replica, and its window is being refilled"
MOVED = "the model has moved to another replica"


class LiveModel:
    """Arrivals take only the inbox's lock, so they never wait for a tick or a reload."""

    def __init__(
        self, loaded: Loaded, store: Store | None, tell: Callable[[Sequence[Event]], None]
    ) -> None:
        self.name, self.loaded, self._tell = loaded.model.name, loaded, tell
        self._work = threading.Lock()  # whoever holds it may use the tracker
        self._tick_seconds = self._next_rejection_log = self._next_charts = 0.0
        self._told_of_labels = self._told_of_ids = False
        self.saves_memory = False
        self._learnt_from: object = None
        self.paused_until = 0.0  # by the monotonic clock, while a source refills the window
        self._clocks = time.time(), time.monotonic()
        self._leaps: list[Gap] = []
        self._failures: dict[str, str] = {}
        self._convergence: dict[str, list[list[float]]] = {}
        self._periods: dict[tuple[Period, str], list[PeriodReport]] = {}
        self.journal: Journal | None = None
        stored, records = None, dict[str, bytes]()
        if store:
            self.journal, (stored, records) = store.open(self.name)
        self.timeline = Timeline(records.get("charts"), records.get("events"))
        self.inbox = Inbox(self.journal.append if self.journal else None, doubtful=True)
        if stored:
            self.inbox.restore(stored.changes, stored.state, stored.number)
        if "rejections" in records:
            rejections = msgspec.msgpack.decode(records["rejections"], type=Rejections)
            self.inbox.resume_rejections(rejections)
        self._tracker = Tracker(loaded.model, self.inbox)
        if stored:
            self._restore(stored.changes, stored.state)
        self.reports: Sequence[Report] = self._tracker.standing(time.time()) if stored else ()

    def read(self, messages: Sequence[Message], source: str) -> Iterator[Arrival]:
        """The messages in pieces, each of which takes little time and memory."""
        model, schema = self.loaded
        for batch in decode_in_pieces(messages, schema):
            if not (model.config.labels.sampling or self._told_of_labels or batch.truths is None):
                self._told_of_labels = bool(batch.truths.any())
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
        *,
        again: bool = False,
        learnt: bool = False,
    ) -> tuple[list[Receipt], Stored]:
        """The future, if there is one, is done when the rows and positions are stored."""
        receipts, stored = self.inbox.put(
            arrivals, time.time(), source, positions, again=again, learnt=learnt
        )
        rejections = next((each.rejections for each in receipts if each.rejections), None)
        if rejections and time.monotonic() > self._next_rejection_log:
            self._next_rejection_log = time.monotonic() + REJECTION_LOG_SECONDS
            kind, detail = source_kind(source), rejections[0].detail
            log.warning("model %r is rejecting rows from %s: %r", self.name, kind, detail)
        return receipts, stored

    def tick(self) -> None:
        with self._work:
            if time.monotonic() < self.paused_until:
                return
            began = time.perf_counter()
            try:
                self._tracker.share = self._share()
                self._explain_leaps()
                reports = self._tracker.tick(time.time())
            except Exception as error:
                reports = self._tracker.standing(time.time(), self._failed("the estimate", error))
            if self.saves_memory:
                self._tracker.save_memory()
            self._tick_seconds = time.perf_counter() - began
            events = changes(self.reports, reports)
            paused = bool(self.reports) and (
                (reports[0].time - self.reports[0].time).total_seconds()
                > MISSED_TICKS * max(self.loaded.model.config.interval, 1)
            )
            self.timeline.add(reports, events, after_gap=paused)
            # Stored before it is shown or told, so that a restart cannot take an alert back.
            if self.journal:
                due = bool(events) or time.monotonic() > self._next_charts
                self.journal.save_state(self._tracker.state, *self._timeline_records(due))
            self.reports, self._convergence, self._periods = reports, {}, {}
            self._log(events)
            self._tell(events)

    def upkeep(self) -> None:
        """Keep memory and disk bounded, however long the interval between ticks."""
        journal = self.journal
        snapshot = journal is not None and journal.wants_snapshot
        if (snapshot or self.inbox.crowded) and self._work.acquire(blocking=False):
            try:
                if journal and journal.wants_snapshot:
                    journal.write_snapshot(self._snapshot)
                else:
                    self._tracker.settle(time.time())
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
                journal.save_state(self._tracker.state, *self._timeline_records(True))

    def reconfigure(self, loaded: Loaded) -> None:
        with self._work:
            snapshot, state = self._snapshot()
            self._tracker, self.loaded = Tracker(loaded.model, self.inbox), loaded
            self._restore(snapshot, state)
            if self.journal:
                self.journal.hasten_snapshot()

    def learn_history(self) -> None:
        """From the config's file of past scores, unless it is as it was."""
        if (path := self.loaded.model.config.history) is None:
            return
        try:
            if (stamp := (path, path.stat().st_ctime_ns)) == self._learnt_from:
                return
            with self._work:
                rows = self._tracker.learn(self.loaded.past(), time.time())
        except (OSError, ScoreError) as error:
            log.error("model %r: its history cannot be read to the end: %s", self.name, error)
            return
        self._learnt_from = stamp
        log.info("model %r: %d rows of its history were new", self.name, rows)
        if self.journal and rows:
            self.journal.hasten_snapshot()

    def finish_tick(self) -> None:
        """Wait for the one that is under way, if any."""
        with self._work:
            pass

    def dump_learnt(self) -> bytes:
        with self._work:
            return Learnt.of(self.loaded.model, *self._snapshot(), self.timeline.dump()).dump()

    def adopt(self, learnt: Learnt) -> None:
        """Replace all that was learnt here. No alert begins or ends by that."""
        with self._work:
            model, before = self.loaded.model, changes((), self.reports)
            self._tracker.settle(time.time())
            for name in self.inbox.traffic().keys() - learnt.segments.keys():
                self.inbox.retire(name)
            self.inbox.place({name: int(learnt.traffic.get(name, 0)) for name in learnt.segments})
            if learnt.drawn or not learnt.segments:
                self.inbox.record(Change(drawn=learnt.drawn or Drawn(Pace(), afresh=True)))
            merged = learnt.in_place_of(model, *self._snapshot())
            self._tracker = Tracker(model, self.inbox)
            self._restore(*merged)
            self.timeline = Timeline(learnt.charts, learnt.events)
            reason = REFILLING if learnt.segments else MOVED
            self.reports = [
                msgspec.structs.replace(report, state="too_few_rows", reason=reason)
                for report in self._tracker.standing(time.time())
            ]
            self._convergence, self._periods, self._learnt_from = {}, {}, None
            ended = [event._replace(turn="ended") for event in before]
            events = (*ended, *changes((), self.reports))
            self._tell([event._replace(handed_over=True) for event in events])
        if learnt.sums:
            self.learn_history()  # The other replica's config may have had none.
        self.flush(time.monotonic() + ADOPTION_SECONDS, stopping=True)

    def convergence(self, segment: str) -> list[list[float]]:
        with self._work:
            if segment not in self._convergence:
                self._convergence[segment] = self._tracker.convergence(segment)
            return self._convergence[segment]

    def periods(self, period: Period, segment: str) -> list[PeriodReport]:
        """As of the last tick."""
        with self._work:
            if (period, segment) not in self._periods:
                self._periods[period, segment] = self._tracker.periods(period, segment)
            return self._periods[period, segment]

    def status(self) -> ModelStatus:
        return self._tracker.status(self.reports, self._tick_seconds)

    def _share(self) -> float:
        """Of the model's stream, the part that this replica reads, as its sources have noted it."""
        sources = self.loaded.model.config.sources
        positions = (self.inbox.position(source.identity) or {} for source in sources)
        return float(min((position.get("share", 1) for position in positions), default=1))

    def _explain_leaps(self) -> None:
        (before, ran_before), self._clocks = self._clocks, (time.time(), time.monotonic())
        now, ran = self._clocks
        if (ahead := now - before - (ran - ran_before)) > FINEST:
            self._leaps.append(Gap(before, ahead))
        self._leaps = [
            leap
            for leap in self._leaps
            if now - sum(leap) < LEAP_SECONDS and not self._tracker.explain(leap, now)
        ]

    def _restore(self, stored: Sequence[Change], state: TrackerState) -> None:
        self._tracker.restore(stored, state, time.time())
        if self._tracker.state.version != state.version:
            log.info(
                "model %r has another version or reference. The earlier one's window is set aside",
                self.name,
            )

    def _snapshot(self) -> tuple[list[Change], TrackerState]:
        return self._tracker.snapshot(time.time()), self._tracker.state

    def _timeline_records(self, due: bool) -> list[Statement]:
        if not due:
            return []
        charts, events = self.timeline.dump()
        pause = max(CHART_SECONDS, (len(charts) + len(events)) / CHART_BYTES_PER_SECOND)
        self._next_charts = time.monotonic() + pause
        rejections = msgspec.msgpack.encode(self.inbox.rejections())
        values = {"charts": charts, "events": events, "rejections": rejections}
        return [record(self.name, name, value) for name, value in values.items()]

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
