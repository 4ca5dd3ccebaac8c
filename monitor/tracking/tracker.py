"""One model: `add(batch)`, then `tick(now)` for reports. The daemon and `replay` share it."""

import copy
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal

from monitor.batch import Batch
from monitor.config.model import MONTH
from monitor.model import Model
from monitor.report import Report
from monitor.rows import WHOLE, Labels, Rows
from monitor.status import LabelCounts, ModelStatus
from monitor.tracking.arrival import prepare
from monitor.tracking.change import Aside, Change, TrackerState
from monitor.tracking.clock import Gap, running_age
from monitor.tracking.estimator import Waiting
from monitor.tracking.inbox import Held, Inbox, Receipt
from monitor.tracking.labels import LabelJoin
from monitor.tracking.segment import Segment, SegmentState
from monitor.tracking.versions import Versions
from monitor.tracking.window import Window

# Scores in one change of a snapshot: so few that storing it never holds up arriving rows.
SNAPSHOT_CELLS = 250_000

# Whether the segments' state has seen a change's rows. Reread ones it has, up to its last score.
Novelty = Literal["seen", "reread", "new"]


class Tracker:
    """The one writer of the window, the labels and the alerts. One thread at a time may use it.

    Other threads use its `inbox`, and may call `add` and `status`.
    """

    def __init__(self, model: Model, inbox: Inbox | None = None) -> None:
        self.model, self.inbox = model, inbox or Inbox()
        self._version = self._reading = self.inbox.open(model)  # `_reading` made the next change
        self._window = Window(model.quantifier, model.span, model.sample_rows)
        self._labels = LabelJoin(len(model.classes), model.config.labels.horizon)
        self._versions = Versions(self._version)
        self._gaps: tuple[Gap, ...] = ()
        self._codes = {"": WHOLE}
        self._segments: dict[str, Segment] = {}
        self.state = TrackerState(version=self._version.code)

    def add(self, batch: Batch, now: float, source: str, *, again: bool = False) -> Receipt:
        """`source` is `http`, or a source's identity."""
        arrival = prepare(self.model, batch, now, source)
        return self.inbox.put([arrival], now, source, again=again)[0][0]

    def settle(self, now: float) -> None:
        """Take in what has arrived, and let go what has expired."""
        self._settle(self.inbox.pending(now)[0], now)

    def tick(self, now: float) -> list[Report]:
        """A report for the whole, then one for each segment."""
        self._retire_silent(now)
        self.settle(now)
        window, segments = self._window, len(self._codes) - 1
        waiting = {}
        if self.model.config.labels.sampling and self._labels.joined:
            rows = self._labels.within_horizon(now)
            waiting = {code: Waiting(rows, members) for code, members in rows.by_segment()}
        reports = []
        for name, code in sorted(self._codes.items()):
            # Half of the budget is the whole's, and the segments share the rest.
            share = 1 if not segments else 0.5 if code == WHOLE else 0.5 / segments
            rows, chance = window.rows_of(code), share * self.model.false_alarm_chance
            segment = self._segment(name)
            reports.append(segment.tick(now, window.quantifier, rows, waiting.get(code), chance))
        if segments:
            self.state.traffic = self.inbox.traffic()
        return reports

    def standing(self, now: float, failure: str | None = None) -> list[Report]:
        """The alerts as they stand, with no estimate: before a first tick, or for a failed one."""
        segments = map(self._segment, sorted(self._codes))
        return [
            each.report(now, "error" if failure else each.state.last_state, failure)
            for each in segments
        ]

    def convergence(self, segment: str) -> list[list[float]]:
        """EM's path from the training prior, on the latest window."""
        rows, estimator = (
            self._window.rows_of(self._codes[segment]),
            self._segment(segment).estimator,
        )
        estimator.use(self._window.quantifier)
        return estimator.path(rows) if rows.count() >= self.model.min_rows else []

    def status(self, reports: Iterable[Report], tick_seconds: float = 0) -> ModelStatus:
        counts = self.inbox.counts()

        def under(prefix: str) -> dict[str, int]:
            return {k.removeprefix(prefix): n for k, n in counts.items() if k.startswith(prefix)}

        return ModelStatus(
            name=self.model.name,
            reports=tuple(reports),
            rows=under("rows."),
            rejected=under("rejected."),
            repeated=counts.get("repeated", 0),
            recent_rejections=self.inbox.recent_rejections(),
            rows_past_segment_cap=counts.get("past_segment_cap", 0),
            labels=LabelCounts(
                joined=self._labels.joined,
                waiting=len(self._labels.labels),
                received=counts.get("labels.received", 0),
                rejected=counts.get("labels.rejected", 0),
                unmatched=self.state.unmatched_labels,
            )
            if self.model.config.labels.sampling
            else None,
            tick_seconds=tick_seconds,
        )

    def snapshot(self, now: float) -> list[Change]:
        """Changes that rebuild everything up to `state.number`. Later ticks do not alter them."""
        pending, summary = self.inbox.pending(now, summarise=True)
        self._settle(pending, now)
        assert summary is not None
        summary.version = self._version
        summary.earlier_spans = self._window.earlier_spans.copy()
        summary.earlier_horizons = self._labels.earlier_horizons.copy()
        size = max(SNAPSHOT_CELLS // len(self.model.classes), 1)
        return [
            summary,
            *self._versions.snapshot(),
            *(Change(rows=piece) for piece in self._window.rows.uncalibrated().pieces(size)),
            *(Change(waiting=piece) for piece in self._labels.rows.pieces(size)),
            *(Change(labels=piece) for piece in self._labels.labels.pieces(size)),
        ]

    def restore(self, changes: Sequence[Change], state: TrackerState, now: float) -> None:
        """Carry on from a snapshot and the changes since, made under this model or another."""
        self.state = copy.deepcopy(state)
        if state.version != self._version.code:
            self._switch_state(changes, now)
        self._apply(changes, now)
        self.settle(now)

    def _switch_state(self, changes: Sequence[Change], now: float) -> None:
        """The state is another version's. It is set aside, and what still holds goes on."""
        state, code = self.state, self._version.code
        versions = {each.version.code: each.version for each in changes if each.version}
        asides = [each.aside for each in changes if each.aside and each.aside.segments]
        mine = next((each.segments for each in asides[::-1] if each.version.code == code), {})
        mine = copy.deepcopy(mine)
        if left := versions.get(state.version):  # a failing disk may have lost it
            segments = state.segments
            self.inbox.record(Change(aside=Aside(left, now, segments=copy.deepcopy(segments))))
            if set(left.identity.classes) == set(self.model.classes):
                mine = {name: kept.for_version(mine.get(name)) for name, kept in segments.items()}
        state.segments, state.version = mine, code

    def _settle(self, pending: Sequence[Change], now: float) -> None:
        state, window, labels = self.state, self._window, self._labels
        try:
            self._apply(pending, now)
            window.expire(now, self._gaps)
            self._versions.expire(now, self._gaps)
            if gave_up := labels.expire(now, self._gaps):
                state.unmatched_labels += int((gave_up.times > state.unmatched_until).sum())
                state.unmatched_until = float(gave_up.times[-1])
        finally:  # or a change that raises would do so at every tick
            state.number, state.time = pending[-1].number if pending else state.number, now
            alerting = {name for name, kept in state.segments.items() if kept.shift.since}
            held = Held(window.start(), window.strides, labels.stride, labels.keys, alerting)
            self.inbox.taken(len(pending), held)

    def _apply(self, changes: Sequence[Change], now: float) -> None:
        """Rows are gathered between the edits, as each merge copies the window."""
        gathered: list[tuple[Novelty, Aside]] = []
        for change in changes:
            seen = change.number <= self.state.number
            if change.version:
                self._note_version(change)
            if change.edits:
                self._merge(gathered, now)
                self._edit(change, seen=seen)
                gathered = []
            if change.gaps is not None:
                self._gaps = change.gaps
            self._codes |= change.segments
            if change.aside:
                gathered.append(("seen", self._versions.sort(change.aside)))
            if change.rows or change.waiting or change.labels:
                held = Aside(
                    self._reading,
                    change.time,
                    [change.rows] if change.rows else [],
                    [change.waiting] if change.waiting else [],
                    [change.labels] if change.labels else [],
                )
                if self._reading is not self._version:
                    held = self._versions.sort(held)
                # Labels ignore what is seen, but not what is read a second time.
                novelty: Novelty = "reread" if change.again else "seen" if seen else "new"
                gathered.append((novelty, held))
        self._merge(gathered, now)

    def _note_version(self, change: Change) -> None:
        """A shorter window or horizon erases nothing that the longer one held."""
        assert change.version is not None
        before, self._reading = self._reading, change.version
        self._window.earlier_spans += change.earlier_spans
        self._labels.earlier_horizons += change.earlier_horizons
        if change.number and before.span != self._reading.span:
            self._window.earlier_spans.append((before.span, change.time))
        if change.number and before.horizon != self._reading.horizon:
            self._labels.earlier_horizons.append((before.horizon, change.time))

    def _merge(self, gathered: list[tuple[Novelty, Aside]], now: float) -> None:
        for novelty, run in groupby(gathered, key=lambda each: each[0]):
            rows: list[Rows] = []
            waiting: list[Rows] = []
            labels: list[Labels] = []
            for _, held in run:
                rows += held.rows
                waiting += held.waiting
                labels += held.labels
            self._labels.add(waiting, labels, again=novelty == "reread")
            if rows:
                self._observe(self._window.add(rows), novelty, now)

    def _observe(self, fresh: Rows, novelty: Novelty, now: float) -> None:
        names = {code: name for name, code in self._codes.items()}
        for code, members in fresh.by_segment():
            if code not in names:
                continue
            segment, rows = self._segment(names[code]), fresh[members]
            seen = len(rows) if novelty == "seen" else 0
            if novelty == "reread":
                seen = int(rows.times.searchsorted(segment.state.traffic.last_score or 0, "right"))
            segment.observe(self._window.quantifier, rows, seen, now)

    def _edit(self, change: Change, *, seen: bool) -> None:
        """If the state has `seen` the change, only the rows still need it."""
        window, labels = self._window, self._labels
        window.rows, labels.rows = change.edit(window.rows), change.edit(labels.rows)
        labels.labels = change.edit_labels(labels.labels)
        self._versions.edit(change)
        for name in change.retired:
            self._codes.pop(name, None)
            self._segments.pop(name, None)
            if not seen:
                self.state.segments.pop(name, None)
        if change.forgotten is not None:
            window.rows = window.rows[window.rows.sources != change.forgotten]
            for segment in self._segments.values():
                segment.expect_rows_again()
        if (step := change.clock_step) and not seen:
            self.state.unmatched_until = step.apply_to(self.state.unmatched_until)
            for name in self._codes:
                self._segment(name).move_clock(step)

    def _segment(self, name: str) -> Segment:
        if name not in self._segments:
            state = self.state.segments.setdefault(name, SegmentState())
            self._segments[name] = Segment(self.model, name, self._version.code, state)
        return self._segments[name]

    def _retire_silent(self, now: float) -> None:
        """Long-silent segments are forgotten, so that stray names do not stay for ever."""
        longest = max(MONTH, self.model.span.seconds)
        for name, kept in self.state.segments.items():
            last = kept.traffic.last_score or now
            # The tick before this one has noted any gap up to its own time.
            if name and running_age(last, min(self.state.time, now), self._gaps) > longest:
                self.inbox.retire(name)
