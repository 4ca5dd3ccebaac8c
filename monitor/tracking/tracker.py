"""One model: `add(batch)`, then `tick(now)` for reports. The daemon and `replay` share it.

A tick does three things.

1. It takes in what has arrived: rows go to the window and to their ledgers, labels to the join.
2. It closes the buckets that have ended. Only then do alerts and learning move, and each turn of an
   alert gets a report of its own, dated by its bucket.
3. It reads each window.

The first two give the same turns however rarely they run, which is all that `replay` relies on.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.batch import UNSURE_WORD, Batch
from monitor.labels.entering import counting
from monitor.ledger.calendar import Period
from monitor.ledger.stretches import Stretches
from monitor.model import Model
from monitor.past import Past
from monitor.report import PeriodReport, Report
from monitor.rows import UNSURE, WHOLE
from monitor.status import LabelCounts, ModelStatus, Queued
from monitor.tracking.arrival import prepare
from monitor.tracking.change import Change, Seen, TrackerState, stream_key
from monitor.tracking.charting import chart
from monitor.tracking.history import History
from monitor.tracking.inbox import Held, Inbox, Receipt
from monitor.tracking.periods import periods
from monitor.tracking.reading import scored
from monitor.tracking.reporting import Figures, report, with_alerts, work_out
from monitor.tracking.stream import Stream
from monitor.tracking.usual_shares import ClassUsual, summary

# A report on a window that has not changed is only dated anew, for at most so many seconds. The
# usual band and the labels that are due follow the clock.
LONGEST_REUSE = 60.0


class _Last(NamedTuple):
    revision: int
    until: float
    report: Report


class Tracker:
    """The one writer of the window, the labels, the ledgers and the alerts.

    One thread at a time may use it. Others use its `inbox`, and may call `add` and `status`.
    """

    def __init__(self, model: Model, inbox: Inbox | None = None) -> None:
        self.model, self.inbox = model, inbox or Inbox()
        self.state, self._codes = TrackerState(), {"": WHOLE}
        states = self.state.streams.setdefault(key := stream_key(model.classes), {})
        self.stream = Stream(self.inbox.open(model), self._codes, states, model)
        self._streams = {key: self.stream}
        self._reading: Stream | None = None  # that the next change's rows belong to
        self._unread: list[Change] = []
        self._turns: list[Report] = []
        self._last: dict[str, _Last] = {}
        self.share = 1.0  # of the model's stream, and so of its false alarms, among replicas

    @property
    def version(self) -> int:
        """The code of the model's first version."""
        return self.stream.codes[0]

    def add(
        self, batch: Batch, clock: float | Floats, source: str, seen: Seen = Seen.NEVER
    ) -> Receipt:
        """See `arrival.prepare`."""
        arrival = prepare(self.model, batch, clock, source)
        return self.inbox.put([arrival], float(np.max(clock)), source, seen=seen)[0][0]

    def settle(self, now: float) -> None:
        """The first two steps of a tick."""
        self._settle(self.inbox.pending(now)[0], now, now)

    def sum_days(self, now: float, labels_until: float | None = None) -> None:
        """In place of that, for a heap of rows: see `Stream.sum_days`."""
        self._settle(self.inbox.pending(now)[0], now)
        self.stream.sum_days(labels_until)

    def tick(
        self, now: float, segments: Sequence[str] = (), closing_until: float = 0
    ) -> list[Report]:
        """A report for the whole, then one for each segment; or only for those named."""
        self._settle(self.inbox.pending(now)[0], now, max(now, closing_until))
        return [self._report(name, now) for name in segments or self.segments(now)]

    def tick_on_time(self, now: float) -> list[Report]:
        """As of the last multiple of `interval`, so that all rows shown have been judged."""
        pending, interval = self.inbox.pending(now)[0], self.model.config.interval
        due = now // interval * interval
        if due < self.state.time or any(change.step for change in pending):
            return self.tick(now)
        self._settle([change for change in pending if change.time < due], due, due)
        return [self._report(name, due) for name in self.segments(due)]

    def turns(self) -> list[Report]:
        """A report for each turn of an alert since the last call, in order of time."""
        turns, self._turns = self._turns, []
        return sorted(turns, key=lambda each: (each.time, each.segment))

    def segments(self, now: float) -> list[str]:
        """Those that are reported, after "" for the whole."""
        names = sorted(self._codes)
        return [name for name in names if not (name and self.stream.segment(name).is_gone(now))]

    def standing(self, now: float, failure: str | None = None) -> list[Report]:
        """The alerts as they stand, with no estimate: before a first tick, or for a failed one."""
        reports = []
        for segment in map(self.stream.segment, self.segments(now)):
            found = Figures("error" if failure else segment.state.last_state, failure)
            if not failure and len(segment.ledger.buckets):
                found = with_alerts(self.stream, segment, found, segment.past(), now)
            reports.append(report(segment, now, found))
        return reports

    def _report(self, name: str, now: float) -> Report:
        stream, last = self.stream, self._last.get(name)
        segment, state = stream.segment(name), stream.segment(name).state
        if last and last.revision == stream.revision and now < last.until:
            time, ok = datetime.fromtimestamp(now, UTC), last.report.state == "ok"
            state.last_estimate = now if ok else state.last_estimate
            estimated = time if ok else last.report.last_estimate
            return msgspec.structs.replace(last.report, time=time, last_estimate=estimated)
        rows = stream.window.rows_of(self._codes[name])
        found = work_out(stream, segment, rows, now)
        state.last_state = found.state
        if found.reading:
            state.emq = dict(zip(self.model.classes, found.reading.emq.tolist(), strict=True))
            state.last_estimate = now
        made = report(segment, now, found)
        stale = (state.traffic.heard or now) + (
            self.model.config.stale_seconds or state.traffic.usual_silence()
        )
        self._last[name] = _Last(stream.revision, min(now + LONGEST_REUSE, stale), made)
        return made

    def save_memory(self) -> None:
        """The next tick then has to calibrate the whole window again."""
        self.stream.window.shed()

    # What is read on request.

    def periods(self, period: Period, segment: str | None = None) -> list[PeriodReport]:
        """Of one segment or of all, in order of time. Each has the classes that it had."""
        found: list[PeriodReport] = []
        for stream in (each for each in self._streams.values() if "" in each.ledgers):
            names = stream.ledgers.keys() if segment is None else stream.ledgers.keys() & {segment}
            whole = stream.with_old_days("", stream.all_buckets(""))
            for name in names:
                buckets = stream.with_old_days(name, stream.all_buckets(name)) if name else whole
                past = Stretches(buckets, stream.profiles, stream.labels.sampling)
                found += periods(
                    self.model, stream.classes, name, past, period, whole, self.state.time
                )
        return sorted(found, key=lambda each: (each.start, each.segment))

    def charts(self) -> dict[str, Callable[[], Past]]:
        """By segment. Any thread may then work one out, while the tracker goes on."""
        model, stream, found = self.model, self.stream, dict[str, Callable[[], Past]]()
        profiles, now = dict(stream.profiles), self.state.time
        for name in self.segments(now):
            segment, charted = stream.segment(name), stream.charted.get(name)
            buckets = charted.then(segment.ledger.buckets) if charted else segment.ledger.buckets
            past = Stretches(buckets, profiles, model.labels.sampling)
            found[name] = partial(chart, model, name, past, segment.usual, segment.lead, now)
        return found

    def usual(self, name: str = "") -> dict[str, ClassUsual] | str:
        """What is usual for each class, or else a sentence on what is missing to learn that."""
        segment = self.stream.segment(name)
        if not (usual := segment.usual):
            return segment.lacking() or ""
        past, ends = segment.past(), np.array([len(segment.ledger.buckets)])
        found = past.estimate(
            self.model.span.firsts(past.buckets.times, past.rows_before, ends), ends, ends
        )
        return summary(self.model, usual, segment.lead, found.take(0))

    def convergence(self, segment: str) -> list[list[float]]:
        """EM's path from the training prior, on the latest window's rows of the first version."""
        window, code = self.stream.window, self.stream.segment(segment).codes[0]
        rows = window.rows_of(self._codes[segment])
        if (rows := rows[rows.versions == code]).count() < self.model.min_rows:
            return []
        quantifier = self.model.versions[0].quantifier_of(segment, window.quantifiers[code])
        return [mix.tolist() for mix in quantifier.emq(scored(rows)).path]

    def queue_labels(self) -> list[Queued]:
        """The queue's rows that have a true label, in order of time."""
        rows = counting(
            self.stream.join.between(-math.inf, math.inf, labelled=True), self.model.labels
        )
        listed, names = self.inbox.answered(), dict(enumerate(self.model.classes))
        names[UNSURE] = UNSURE_WORD
        return [
            Queued(row.id, row.time, row.segment, names[truth])
            for key, truth in zip(rows.keys.tolist(), rows.truths.tolist(), strict=True)
            if (row := listed.get(key))
        ]

    def status(self, reports: Iterable[Report], tick_seconds: float = 0) -> ModelStatus:
        counts, rejections, join = self.inbox.counts(), self.inbox.rejections(), self.stream.join

        def under(prefix: str) -> dict[str, int]:
            return {k.removeprefix(prefix): n for k, n in counts.items() if k.startswith(prefix)}

        queued = self.inbox.waiting() if self.model.labels.sampling == "queue" else None
        labels = LabelCounts(
            joined=join.joined(self.model.labels),
            waiting=len(join.labels),
            received=counts.get("labels.received", 0),
            rejected=counts.get("labels.rejected", 0),
            unmatched=self.state.unmatched_labels,
            replaced=join.replaced,
            queued=None if queued is None else len(queued),
            queue_age=self.inbox.time() - min(row.time for row in queued) if queued else None,
        )
        return ModelStatus(
            name=self.model.name,
            reports=tuple(reports),
            rows=under("rows."),
            rejected=under("rejected."),
            repeated=counts.get("repeated", 0),
            recent_rejections=tuple(reversed(rejections.latest.values())),
            rejected_in_a_row=rejections.in_a_row,
            rows_past_segment_cap=counts.get("past_segment_cap", 0),
            segments_past_cap=self.inbox.unplaced() if "past_segment_cap" in counts else 0,
            labels=labels if self.model.labels.sampling else None,
            tick_seconds=tick_seconds,
        )

    # A `history` file.

    def take_history(self, history: History) -> None:
        """In place of any earlier file's. Its ledgers are used up, to save memory."""
        self.inbox.place(
            {name: rows for name, rows in history.rows.items() if name not in self._codes}
        )
        self._settle(self.inbox.pending(now := self.inbox.time())[0], now)
        stream = self.stream
        stream.profiles |= history.profiles
        stream.history, stream.revision = history.digest, stream.revision + 1
        if not len(stream.entities.keys):
            stream.entities = history.entities  # which knows the regular ones
        for name in stream.ledgers.keys() | (history.ledgers.keys() & self._codes.keys()):
            stream.segment(name).take_history(history.ledgers.pop(name, None), history.today)

    # Storing.

    def snapshot(self, now: float) -> list[Change]:
        """Changes that rebuild everything up to `state.number`. Later ticks do not alter them."""
        pending, summary = self.inbox.pending(now, summarise=True)
        self._settle(pending, now)
        assert summary is not None
        streams = sorted(self._streams.values(), key=lambda stream: stream is self.stream)
        return [summary, *self._unread, *(change for each in streams for change in each.snapshot())]

    def restore(self, changes: Sequence[Change], state: TrackerState, now: float) -> None:
        """Carry on from a snapshot and the changes since, made under this model or another."""
        began, seen = self.inbox.time(), sum(change.number <= state.number for change in changes)
        self._apply(changes[:seen], now)
        if any(change.number and (change.rows or change.labels) for change in changes[:seen]):
            # The ledgers are stored less often than the alerts, and catch up with them here.
            for stream in self._streams.values():
                list(stream.advance(state.time, self.share))
        for key, states in state.streams.items():
            if key in self._streams:
                self._streams[key].replace_states(states)
        self.state = msgspec.structs.replace(state, streams=self.state.streams)
        self._apply(changes[seen:], now)
        # If rows came meanwhile, the old `now` would look like a step back.
        now = now if (latest := self.inbox.time()) == began else latest
        self._settle(self.inbox.pending(now)[0], now)
        self.stream.recall()

    # Taking in.

    def _settle(
        self, pending: Sequence[Change], now: float, closing_until: float | None = None
    ) -> None:
        state, stream = self.state, self.stream
        try:
            self._apply(pending, now)
            if closing_until:
                self._close(closing_until)
            for key, each in list(self._streams.items()):
                if gave_up := each.expire(now):
                    state.unmatched_labels += int((gave_up.times > state.unmatched_until).sum())
                    state.unmatched_until = float(gave_up.times[-1])
                if each.is_over(now):
                    del self._streams[key], state.streams[key]
        finally:  # or a change that raises would do so at every tick
            state.number, state.time = pending[-1].number if pending else state.number, now
            if len(self._codes) > 1:
                state.traffic = self.inbox.traffic()
            answered = None
            if self.model.labels.sampling == "queue" and pending:
                answered = stream.join.between(-math.inf, math.inf, labelled=True)
                answered = counting(answered, self.model.labels)
            held = Held(
                window_start=stream.window.start(),
                window_strides=stream.window.strides if self.model.thins_arrivals else None,
                waiting_start=stream.join.start,
                waiting_stride=stream.join.stride,
                waiting_pages=tuple(stream.join.pages),
                alerting={name for name, kept in stream.states.items() if kept.alerting},
                answered=answered,
            )
            self.inbox.taken(len(pending), held)

    def _close(self, now: float) -> None:
        for stream in self._streams.values():
            for name, time in stream.advance(now, self.share):
                segment, rows = stream.segment(name), stream.window.rows_at(self._codes[name], time)
                found = work_out(stream, segment, rows, time, turn=True)
                self._turns.append(report(segment, time, found))

    def _apply(self, changes: Sequence[Change], now: float) -> None:
        """Rows are gathered between the other changes, as each merge copies the window."""
        gathered: list[Change] = []
        for change in changes:
            if change.opened or change.edits or change.silence or change.stream or change.ledger:
                self._take(gathered, now)
                gathered = []
                self._edit(change)
            self._codes |= change.segments
            if change.rows or change.waiting or change.labels or change.lost:
                gathered.append(change)
            if change.unread:
                self._unread.append(change)
        self._take(gathered, now)

    def _take(self, changes: Sequence[Change], now: float) -> None:
        for _, alike in groupby(changes, key=lambda change: (change.seen, bool(change.number))):
            assert self._reading
            self._reading.take(list(alike), now)

    def _edit(self, change: Change) -> None:
        if opened := change.opened:
            if (key := stream_key(opened.classes)) not in self._streams:
                self._streams[key] = Stream(
                    opened, self._codes, self.state.streams.setdefault(key, {})
                )
            before, self._reading = self._reading, self._streams[key]
            if change.number and before and before is not self._reading:
                before.hold(change.time)
            self._reading.open(opened, change.time, edited=bool(change.number and before))
        if change.silence and change.number:
            for stream in self._streams.values():
                stream.hold(end := sum(change.silence), change.silence[1])
                for state in stream.states.values():
                    state.traffic = msgspec.structs.replace(state.traffic, first_arrival=end)
        if change.edits:
            for stream in self._streams.values():
                stream.edit(change)
            for name in change.retired:
                self._codes.pop(name, None)
                self._last.pop(name, None)
        if change.step:
            self.state.unmatched_until = change.step.move_one(self.state.unmatched_until)
        if change.stream or change.ledger:
            assert self._reading
            self._reading.restore(change)
