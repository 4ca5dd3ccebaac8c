"""One model: `add(batch)`, then `tick(now)` for reports. The daemon and `replay` share it."""

import copy
import math
from collections.abc import Collection, Iterable, Iterator, KeysView, Mapping, Sequence
from itertools import groupby
from typing import Literal

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask, Selection
from monitor.batch import Batch
from monitor.config.model import MONTH
from monitor.config.values import DAY
from monitor.drift.entities import Entities
from monitor.drift.history import FINEST, INSTANT
from monitor.drift.local_time import local
from monitor.model import Model
from monitor.periods import Period
from monitor.quantify.quantifier import Quantifier
from monitor.report import PeriodReport, Report
from monitor.rows import WHOLE, Labels, Rows
from monitor.status import ModelStatus
from monitor.tracking.alerts.unusual import ClassUsual, UnusualAlert
from monitor.tracking.arrival import past_rows, prepare
from monitor.tracking.change import Aside, Change, TrackerState
from monitor.tracking.clock import Gap, running_age, step_over
from monitor.tracking.days import Days, SegmentDays
from monitor.tracking.history import Histories
from monitor.tracking.inbox import Held, Inbox, Receipt
from monitor.tracking.labels import LabelJoin
from monitor.tracking.leap import was_a_step
from monitor.tracking.segment import Segment, Tick
from monitor.tracking.segment_state import SegmentState
from monitor.tracking.status import model_status
from monitor.tracking.versions import Versions
from monitor.tracking.waiting import Waiting
from monitor.tracking.window import Window, calibrated

# Scores in one change of a snapshot: so few that storing it never holds up arriving rows.
SNAPSHOT_CELLS = 250_000

# What has counted a change's rows already: the history and the segments' state (`stored`, as for a
# snapshot's rows), only the state (`seen`), or neither (`new`).
Known = Literal["stored", "seen", "new"]


class Tracker:
    """The one writer of the window, the labels and the alerts. One thread at a time may use it.

    Other threads use its `inbox`, and may call `add` and `status`.
    """

    def __init__(self, model: Model, inbox: Inbox | None = None, *, days: bool = True) -> None:
        """Without `days` it is quicker, and has no `periods`."""
        self.model, self.inbox = model, inbox or Inbox()
        self._version = self.inbox.open(model)
        self._reading = self._version  # the version under which the next change's rows came
        self._window = Window(model.quantifier, model.span, model.sample_rows)
        self._labels = LabelJoin(len(model.classes), model.config.labels.horizon)
        self._versions = Versions(self._version)
        self._gaps: tuple[Gap, ...] = ()
        self._histories = Histories(model)
        self._days, self._sums_days = SegmentDays(model, self._version.code), days
        self._codes = {"": WHOLE}
        self._only: set[str] | None = None
        self._segments: dict[str, Segment] = {}
        self.state = TrackerState(version=self._version.code)
        self.share = 1.0  # of the model's stream, and so of its false alarms, among replicas

    def add(self, batch: Batch, now: float, source: str, *, again: bool = False) -> Receipt:
        """`source` is `http`, or a source's identity."""
        arrival = prepare(self.model, batch, now, source)
        return self.inbox.put([arrival], now, source, again=again)[0][0]

    def settle(self, now: float) -> None:
        """Take in what has arrived, and let go what has expired."""
        self._settle(self.inbox.pending(now)[0], now, now)

    def tick(self, now: float) -> list[Report]:
        """A report for the whole, then one for each segment."""
        over = self.advance(now, now + self.model.config.interval)
        return self.judge({name: Tick(now, name in over) for name in self._codes})

    def advance(self, now: float, next_tick: float) -> list[str]:
        """The first half of a tick. Gives the segments whose round it ends.

        Rounds end only with a lap, and a segment's with the whole's, so `replay` can foresee them.
        """
        self._retire_silent(now)
        self._settle(self.inbox.pending(now)[0], now, next_tick)
        if self._histories.waiting_rows or not self._segment("").round_is_over:
            return []
        return [name for name, each in self._segments.items() if each.round_is_over]

    def judge(self, ticks: Mapping[str, Tick], parts: "Tracker | None" = None) -> list[Report]:
        """The second half, for these segments. A narrowed tracker finds the others in `parts`."""
        window, reports, waiting = self._window, [], {}
        if self.model.config.labels.sampling and self._labels.joined:
            rows = self._labels.within_horizon(self.state.time)
            waiting = {
                name: Waiting.of(rows, members, self.model.labels)
                for name, members in self._by_name(rows)
                if name in ticks
            }
        whole = window.rows_of(WHOLE)
        rejected = self.inbox.rejected_share(
            whole.count(), float(whole.times[0]) if whole else None
        )
        # The whole comes last, to say which segments account for its move.
        for name in sorted(ticks, reverse=True):
            rows = window.rows_of(self._codes[name]) if name else whole
            own = (waiting.get(name), self._chance(name), {} if name else (parts or self)._parts())
            reports.append(
                self._segment(name).tick(ticks[name], window.quantifier, rows, *own, rejected)
            )
        if len(self._codes) > 1:
            self.state.traffic = self.inbox.traffic()
        return reports[::-1]

    @property
    def segments(self) -> KeysView[str]:
        """Those that have a place, and "" for the whole."""
        return self._codes.keys()

    def foresee(self, rows: Integers, times: Floats, next_ticks: Floats) -> tuple[Mask, Mask]:
        """Which of some ticks will end a lap, and at which the whole's round would be over.

        Each has new rows, and `rows` more will have come by then.
        """
        laps = self._histories.will_be_due(rows, times, next_ticks)
        return laps, laps & self._segment("").estimator.round_is_over(times, rows.astype(float))

    def may_refit(self, segment: str, rows: int) -> bool:
        """Whether a new day may change its usual, once so many more of its rows have come."""
        needed = (
            self._segments[segment].unusual.rows_before_refit() if segment in self._segments else 0
        )
        return rows + self._histories.waiting_rows >= needed

    def narrowed(self, segments: Collection[str]) -> "Tracker":
        """A shallow copy that follows only these segments."""
        narrowed, kept = copy.copy(self), self._segments.keys() & segments
        narrowed._only, narrowed._histories = set(segments), self._histories.narrowed(kept)
        narrowed._days, narrowed._sums_days = SegmentDays(self.model, self._version.code), False
        narrowed._segments = {name: self._segments[name] for name in kept}
        states = {name: self.state.segments[name] for name in kept}
        narrowed.state = msgspec.structs.replace(self.state, segments=states)
        return narrowed

    def adopt(self, segment: str, other: "Tracker") -> None:
        """Go on with one segment as another tracker has it, which has had the same rows."""
        if self._histories.waiting_rows != other._histories.waiting_rows:
            for tracker in (self, other):
                tracker._remember(self.state.time)
        self._segments[segment] = own = other._segment(segment)
        self.state.segments[segment] = own.state
        self._histories.adopt(segment, other._histories)

    def explain(self, leap: Gap, now: float) -> bool:
        """Before a tick: move the past over this leap of the clock, if the rows show a step.

        False while they have yet to show either way.
        """
        self._settle(self.inbox.pending(now)[0], now, now + self.model.config.interval)
        if not any(gap.holds(leap) for gap in self._gaps):  # The clock has been put right.
            return True
        usuals = ((each.unusual.usual, name) for name, each in self._segments.items())
        learnt = ((usual, self._histories.of(name).buckets) for usual, name in usuals if usual)
        if stepped := was_a_step(leap, learnt):
            step, gaps = step_over(self._gaps, leap)
            self.inbox.record(Change(clock_step=step, gaps=gaps))
        return stepped is not None

    def save_memory(self) -> None:
        """The next tick then has to calibrate the whole window again."""
        self._window.shed()
        self._days.sum_gathered()

    def learn(self, batches: Iterable[Batch], now: float) -> int:
        """Add past rows to the history alone, and give how many were new to it.

        Days that a segment's history already holds are left as they are, so that nothing is learnt
        twice. Rows without a time, or from the future, are left out.
        """
        self.settle(now)
        self._remember(now)
        timezone, entities, added = self.model.config.timezone, Entities(), 0
        held: dict[str, Floats] = {}
        began = self.inbox.time()
        for batch in batches:
            rows, names = past_rows(batch, now)
            if not len(rows):
                continue
            if names:
                counts = zip(names, np.bincount(rows.segments).tolist(), strict=False)
                self.inbox.place({name: n for name, n in counts if name not in self._codes})
                self._settle_after(now, began)
                codes = np.array([self._codes.get(name, WHOLE) for name in names], np.uint16)
                rows = rows.replace(segments=codes[rows.segments])
            quantifier = self.model.quantifier.rounded_like(rows.scores)
            rows = calibrated(rows, quantifier)
            novelty = entities.novelty(rows.times, rows.entities)
            days = local(rows.times, timezone) // DAY
            for name, members in self._by_name(rows):
                history = self._histories.of(name)
                if name not in held:
                    held[name] = np.r_[history.days(timezone), self._days.of(name).dump().days]
                new = ~np.isin(days[members], held[name])
                if new.any():
                    self._segment(name).remember(
                        quantifier, rows[members][new], novelty[members][new], now
                    )
                    if self._sums_days:
                        self._days_of(name, quantifier).add(rows[members][new])
                    last = float(rows.times[members][new][-1])
                    history.learnt_until = max(
                        history.learnt_until, last // FINEST * FINEST + INSTANT
                    )
                    added += 0 if name else int(new.sum())
        if not len((whole := self._histories.of("")).entities.keys):
            whole.entities = entities  # which knows the regular ones
        return added

    def learnt(self, now: float, segment: str = "") -> dict[str, ClassUsual] | str:
        """What is usual for each class, or else a sentence on what is missing to learn that."""
        self._remember(now)
        rows, chance = self._window.rows_of(self._codes[segment]), self._chance(segment)
        return self._segment(segment).learnt(self._window.quantifier, rows, now, chance)

    def periods(self, period: Period, segment: str) -> list[PeriodReport]:
        """A report for each day, week or month that has rows."""
        if segment not in self._codes:  # It has just lost its place.
            return []
        self._remember(self.state.time)
        days, rows = self._days_of(segment), self._labels.rows
        days.note_sample(self._window.rows_of(self._codes[segment]))
        members = dict(self._by_name(rows)).get(segment) if self._labels.joined else None
        waiting = None if members is None else Waiting.of(rows, members, self.model.labels)
        return list(days.reports(period, waiting, self.state.time))

    def standing(self, now: float, failure: str | None = None) -> list[Report]:
        """The alerts as they stand, with no estimate: before a first tick, or for a failed one."""
        segments = map(self._segment, sorted(self._codes))
        return [
            each.reports.build(now, "error" if failure else each.state.last_state, failure)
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
        unmatched = self.state.unmatched_labels
        return model_status(self.model, self.inbox, self._labels, unmatched, reports, tick_seconds)

    def snapshot(self, now: float) -> list[Change]:
        """Changes that rebuild everything up to `state.number`. Later ticks do not alter them."""
        pending, summary = self.inbox.pending(now, summarise=True)
        self._settle(pending, now, now)
        self._remember(now)
        assert summary is not None
        summary.version = self._version
        summary.earlier_spans = self._window.earlier_spans.copy()
        summary.earlier_horizons = self._labels.earlier_horizons.copy()
        size = max(SNAPSHOT_CELLS // len(self.model.classes), 1)
        return [
            summary,
            *(Change(history=each) for each in self._histories.snapshot()),
            *(Change(days=each) for each in self._days.snapshot()),
            *self._versions.snapshot(),
            *(Change(rows=piece) for piece in self._window.rows.uncalibrated().pieces(size)),
            *(Change(waiting=piece) for piece in self._labels.rows.pieces(size)),
            *(Change(labels=piece) for piece in self._labels.labels.pieces(size)),
        ]

    def restore(self, changes: Sequence[Change], state: TrackerState, now: float) -> None:
        """Carry on from a snapshot and the changes since, made under this model or another."""
        self.state, began = copy.deepcopy(state), self.inbox.time()
        if state.version != self._version.code:
            self._switch_state(changes, now)
        for change in changes:
            if change.history:
                self._histories.restore(change.history)
            if change.days:
                self._days.restore(change.days)
        self._apply(changes, now)
        self._settle_after(now, began)

    def _settle_after(self, now: float, began: float) -> None:
        """After long work. If rows came meanwhile, its old `now` would look like a step back."""
        self.settle(now if (latest := self.inbox.time()) == began else latest)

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

    def _settle(self, pending: Sequence[Change], now: float, next_tick: float) -> None:
        state, window, labels = self.state, self._window, self._labels
        try:
            self._apply(pending, now)
            if self._histories.due(now, next_tick):
                self._remember(now)
            window.expire(now, self._gaps)
            self._versions.expire(now, self._gaps)
            self._expire_waiting(now)
        finally:  # or a change that raises would do so at every tick
            state.number, state.time = pending[-1].number if pending else state.number, now
            alerting = {name for name, kept in state.segments.items() if kept.alerting}
            answered = labels.answered() if self.model.labels.sampling == "queue" else None
            held = Held(
                window_start=window.start(),
                window_strides=window.strides,
                waiting_start=float(labels.rows.times[0]) if labels.rows else math.inf,
                waiting_stride=labels.stride,
                waiting_keys=labels.keys,
                alerting=alerting,
                answered=answered,
            )
            self.inbox.taken(len(pending), held)

    def _apply(self, changes: Sequence[Change], now: float) -> None:
        """Rows are gathered between the edits, as each merge copies the window."""
        gathered: list[tuple[Known, bool, Aside]] = []
        for change in changes:
            seen = change.number <= self.state.number
            if change.version:
                self._note_version(change)
            if change.edits:
                self._merge(gathered, now)
                self._remember(now)
                self._edit(change, seen=seen)
                gathered = []
            if change.gaps is not None:
                self._gaps = change.gaps
            self._codes |= change.segments
            if change.aside:
                gathered.append(("stored", False, self._versions.sort(change.aside)))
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
                stored = change.learnt or not change.number
                known: Known = "stored" if stored else "seen" if seen else "new"
                gathered.append((known, change.again, held))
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

    def _merge(self, gathered: list[tuple[Known, bool, Aside]], now: float) -> None:
        for (known, again), run in groupby(gathered, key=lambda each: each[:2]):
            rows: list[Rows] = []
            waiting: list[Rows] = []
            labels: list[Labels] = []
            for *_, held in run:
                rows += held.rows
                waiting += held.waiting
                labels += held.labels
            self._labels.add(waiting, labels, again=again)
            if rows:
                self._observe(self._window.add(rows), known, now)

    def _observe(self, fresh: Rows, known: Known, now: float) -> None:
        if known != "stored" and self.model.in_time_order:
            self._histories.note(fresh, now)
        for name, members in self._by_name(fresh):
            segment, rows = self._segment(name), fresh[members]
            segment.observe(self._window.quantifier, rows, now, seen=known != "new")

    def _remember(self, now: float) -> None:
        """Add the rows that wait to their segments' histories."""
        if taken := self._histories.take(now):
            rows, novelty = taken
            for name, members in self._by_name(rows):
                self._segment(name).remember(
                    self._window.quantifier, rows[members], novelty[members], now
                )
                if self._sums_days:
                    self._days_of(name).add(rows[members])

    def _days_of(self, name: str, shared: Quantifier | None = None) -> Days:
        """Ready for rows that `shared` calibrated, by default the window's quantifier."""
        estimator, days = self._segment(name).estimator, self._days.of(name)
        estimator.use(shared or self._window.quantifier)
        days.use(estimator.quantifier)
        return days

    def _expire_waiting(self, now: float) -> None:
        state, labels = self.state, self._labels
        if gone := labels.expired_rows(now, self._gaps):
            self._remember(now)
            for name, members in (
                self._by_name(labels.rows) if labels.joined and self._sums_days else ()
            ):
                self._days_of(name).keep_labels(
                    Waiting.of(labels.rows, members, self.model.labels), gone
                )
            labels.rows = labels.rows[gone:]
        if gave_up := labels.expire_labels(now, self._gaps):
            state.unmatched_labels += int((gave_up.times > state.unmatched_until).sum())
            state.unmatched_until = float(gave_up.times[-1])

    def _by_name(self, rows: Rows) -> Iterator[tuple[str, Selection]]:
        names = {code: name for name, code in self._codes.items() if self._follows(name)}
        return ((names[code], members) for code, members in rows.by_segment() if code in names)

    def _follows(self, segment: str) -> bool:
        return self._only is None or segment in self._only

    def _parts(self) -> dict[str, UnusualAlert]:
        return {name: self._segment(name).unusual for name in self._codes if name}

    def _chance(self, segment: str) -> float:
        """Half of a tick's false-alarm budget is the whole's, and the segments share the rest."""
        segments = len(self._codes) - 1
        share = 1 if not segments else 0.5 / segments if segment else 0.5
        return share * self.share * self.model.false_alarm_chance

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
        if change.clock_step:
            self._histories.move_clock(change.clock_step)
            self._days.move_clock(change.clock_step)
        if (step := change.clock_step) and not seen:
            self.state.unmatched_until = step.apply_to(self.state.unmatched_until)
            for name in self._codes:
                self._segment(name).move_clock(step)

    def _segment(self, name: str) -> Segment:
        if name not in self._segments:
            state = self.state.segments.setdefault(name, SegmentState())
            history = self._histories.of(name)
            self._segments[name] = Segment(self.model, name, self._version.code, state, history)
            self._histories.make_room(self._codes)
            self._days.keep_only(self._histories.names())
        return self._segments[name]

    def _retire_silent(self, now: float) -> None:
        """Long-silent segments are forgotten, so that stray names do not stay for ever."""
        longest = max(MONTH, self.model.span.seconds)
        for name, kept in self.state.segments.items():
            last = kept.traffic.last_score or self._histories.of(name).learnt_until
            last = last if last > 0 else now
            # The tick before this one has noted any gap up to its own time.
            if name and running_age(last, min(self.state.time, now), self._gaps) > longest:
                self.inbox.retire(name)
