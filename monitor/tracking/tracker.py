"""One model: `add(batch)`, then `tick(now)` for reports. The daemon and `replay` share it."""

import copy
import math
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime

from monitor.batch import Batch
from monitor.config.model import MONTH
from monitor.quantify.em import Likelihood, maximise
from monitor.report import Report
from monitor.status import LabelCounts, ModelStatus, RecentRejection
from monitor.tracking.admission import Admission
from monitor.tracking.entry import Entry, Receipt, source_code, source_kind
from monitor.tracking.ledger import Ledger
from monitor.tracking.memory import Memory, TrackerMemory
from monitor.tracking.plan import Identity, Plan
from monitor.tracking.rows import WHOLE, Waiting
from monitor.tracking.stretch import newest_stretch
from monitor.tracking.track import Track
from monitor.tracking.window import Window

# Small enough that storing one never holds up the rows that are arriving.
ENTRY_CELLS = 250_000


class Tracker:
    """One thread at a time may call `add`, beside one that calls the other methods."""

    def __init__(self, plan: Plan) -> None:
        self.plan, config = plan, plan.config
        self._window = Window(plan.quantifier, plan.span, plan.sample_rows)
        self._ledger = None
        if config.labels.sampling:
            self._ledger = Ledger(len(plan.identity.classes), config.labels.horizon)
        self._codes = {"": WHOLE}
        self._admission = Admission(plan, self._window, self._ledger, self._codes)
        self._tracks: dict[str, Track] = {}
        self.counts = {f"rows.{source.kind}": 0 for source in config.sources} | {"rows.http": 0}
        self._rejections: deque[RecentRejection] = deque(maxlen=20)
        self.memory = TrackerMemory()
        # Set when rows changed in a way that the entries so far would not reproduce.
        self.rewritten = False

    def add(self, batch: Batch, now: float, source: str, *, counted: bool = True) -> Receipt:
        """`source` is `http`, or a source's identity."""
        receipt = self._admission.admit(batch, now, source)
        if counted:
            for _, reason, detail, rows in (receipt.rejections + receipt.refused_labels)[-5:]:
                time, kind = datetime.fromtimestamp(now, UTC), source_kind(source)
                self._rejections.appendleft(RecentRejection(time, kind, reason, detail, rows))
        else:
            receipt.entry.counts = {}
        self._apply(receipt.entry)
        return receipt

    def _apply(self, entry: Entry) -> None:
        self._codes |= entry.segments
        for name, added in entry.counts.items():
            self.counts[name] = self.counts.get(name, 0) + added
        if entry.rows:
            self._window.append(entry.rows)
        if self._ledger:
            self._ledger.append(entry.waiting, entry.labels)

    @property
    def crowded(self) -> bool:
        """Whether so much has arrived that `settle` should not wait for the next tick."""
        return self._window.crowded or bool(self._ledger and self._ledger.crowded)

    def settle(self, now: float) -> None:
        if now < self.memory.time:
            self._move_clock(now - self.memory.time)
        self.memory.time = now
        fresh = self._window.settle(now)
        tracks = {code: self._track(segment) for segment, code in self._codes.copy().items()}
        for code, rows in fresh.by_segment() if len(fresh) else ():
            if code in tracks:
                tracks[code].observe(fresh.times[rows], fresh.calibrated[rows], fresh.weights[rows])
        if self._ledger and len(gave_up := self._ledger.settle(now)):
            self.memory.unmatched_labels += int((gave_up.times > self.memory.unmatched_until).sum())
            self.memory.unmatched_until = float(gave_up.times[-1])

    def tick(self, now: float) -> list[Report]:
        """A report for the whole, then one for each segment."""
        self.settle(now)
        self._retire_segments(now)
        window, segments = self._window, len(self._tracks) - 1
        stretches = self._stretches(now)
        reports = []
        for segment, track in sorted(self._tracks.items()):
            code = self._codes[segment]
            rows = window.rows_of(code)
            # Half of the budget is the whole's, and the segments share the rest.
            share = 1 if not segments else 0.5 if code == WHOLE else 0.5 / segments
            chance = share * self.plan.false_alarm_chance
            reports.append(track.tick(now, window.quantifier, rows, stretches.get(code), chance))
        return reports

    def failure(self, now: float, reason: str) -> list[Report]:
        """The reports of a tick that failed."""
        self._track("")
        return [track.failure(now, reason) for _, track in sorted(self._tracks.items())]

    def convergence(self, segment: str) -> list[list[float]]:
        """EM's path from the training prior, on the latest window."""
        quantifier = self._window.quantifier
        rows = self._window.rows_of(self._codes[segment])
        if rows.total() < self.plan.min_rows:
            return []
        likelihood = Likelihood(rows.calibrated, quantifier.score_prior, rows.uneven_weights())
        return [mix.tolist() for mix in maximise(likelihood, quantifier.training_prior).path]

    def status(self, reports: Iterable[Report], tick_seconds: float = 0) -> ModelStatus:
        counts = self.counts.copy()

        def under(prefix: str) -> dict[str, int]:
            return {k.removeprefix(prefix): n for k, n in counts.items() if k.startswith(prefix)}

        return ModelStatus(
            name=self.plan.name,
            reports=tuple(reports),
            rows=under("rows."),
            rejected=under("rejected."),
            recent_rejections=tuple(self._rejections.copy()),
            rows_past_segment_cap=counts.get("past_segment_cap", 0),
            labels=LabelCounts(
                joined=self._ledger.joined,
                waiting=len(self._ledger.labels),
                received=counts.get("labels.received", 0),
                rejected=counts.get("labels.rejected", 0),
                unmatched=self.memory.unmatched_labels,
            )
            if self._ledger
            else None,
            tick_seconds=tick_seconds,
        )

    def window_start(self) -> float | None:
        held = [*self._window.arrivals, self._window.rows[:1]]
        return min((float(rows.times.min()) for rows in held if len(rows)), default=None)

    def forget(self, source: str, now: float) -> None:
        """Drop one source's rows, which are about to be read again."""
        self.settle(now)
        self._window.rows = self._window.rows[self._window.rows.sources != source_code(source)]
        self._window.settle(now)
        for track in self._tracks.values():
            track.restart_changes()
        self.rewritten = True

    def dump(self) -> list[Entry]:
        """Entries that rebuild this tracker's rows and counts as they are now."""
        entries = [Entry(segments=self._codes.copy(), counts=self.counts.copy())]
        rows = max(ENTRY_CELLS // len(self.plan.identity.classes), 1)
        for part in (self._window.rows.raw(), *self._window.arrivals):
            entries += (Entry(rows=piece) for piece in part.pieces(rows))
        if ledger := self._ledger:
            for waiting in (ledger.rows, *ledger.row_arrivals):
                entries += (Entry(waiting=piece) for piece in waiting.pieces(rows))
            for labels in (ledger.labels, *ledger.label_arrivals):
                entries += (Entry(labels=piece) for piece in labels.pieces(rows))
        return entries

    def restore(self, earlier: Identity, entries: Iterable[Entry], memory: TrackerMemory) -> None:
        """Carry on from another tracker. Counts always survive; rows do if they mean the same."""
        self.memory = copy.deepcopy(memory)
        if not self.plan.identity.continues(earlier):
            old = memory.tracks.get("", Memory())
            kept = Memory(change_points=old.change_points, last_change=old.last_change)
            self.memory.tracks = {"": kept}
            entries = (Entry(counts=entry.counts) for entry in entries)
        elif earlier.classes != self.plan.identity.classes:
            order = [earlier.classes.index(name) for name in self.plan.identity.classes]
            entries = (entry.reordered(order) for entry in entries)
        for entry in entries:
            self._apply(entry)

    def _track(self, segment: str) -> Track:
        if segment not in self._tracks:
            memory = self.memory.tracks.setdefault(segment, Memory())
            self._tracks[segment] = Track(self.plan, segment, memory)
        return self._tracks[segment]

    def _stretches(self, now: float) -> dict[int, Waiting | None]:
        if self._ledger is None or not self._ledger.joined:
            return {}
        rows, delay = self._ledger.rows, self.plan.config.labels.delay
        until = now - delay if delay else math.inf
        return {
            code: newest_stretch(rows, members, self.plan.span, until)
            for code, members in rows.by_segment()
        }

    def _retire_segments(self, now: float) -> None:
        """Free the places of long-silent segments, so that stray names cannot fill them."""
        for segment, track in list(self._tracks.items()):
            if segment and now - (track.memory.last_score or now) > max(
                MONTH, self.plan.span.seconds
            ):
                code = self._codes.pop(segment)
                del self._tracks[segment], self.memory.tracks[segment]
                self._window.rows = self._window.rows.without_segment(code)
                if self._ledger:
                    self._ledger.rows = self._ledger.rows.without_segment(code)
                self.rewritten = True

    def _move_clock(self, step: float) -> None:
        """The clock stepped back. Rows keep their ages, or new ones would seem older than they."""
        self._window.move_clock(step, self.memory.time + step)
        if self._ledger:
            self._ledger.rows = self._ledger.rows.replace(times=self._ledger.rows.times + step)
        for segment, memory in self.memory.tracks.items():
            memory.move_clock(step)
            if segment in self._tracks:
                self._tracks[segment].restart_changes()
        self.rewritten = True
