"""One model: `add(batch)`, then `tick(now)` for reports. The daemon and `replay` share it.

A tick does three things.

1. It takes in what has arrived: rows go to the window and to their ledgers, labels to the join.
2. It closes the buckets that have ended. Only then do alerts and learning move, and each turn of an
   alert gets a report of its own, dated by its bucket.
3. It reads each window.

The first two give the same turns however rarely they run, which is all that `replay` relies on.

A multi-label model has a stream for each head. Its rows are split among them, and what they yield
is merged. Any other model has one stream.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from monitor.names import yes_or_no
from monitor.past import Past
from monitor.report import PeriodReport, Report
from monitor.rows import UNSURE, WHOLE, Labels
from monitor.status import LabelCounts, ModelStatus, Queued
from monitor.tracking.arrival import prepare
from monitor.tracking.change import Change, Opened, Seen, TrackerState, stream_key
from monitor.tracking.charting import chart
from monitor.tracking.history import History
from monitor.tracking.inbox import Held, Inbox, Receipt
from monitor.tracking.merging import (
    merge_charts,
    merge_paths,
    merge_periods,
    merge_reports,
    with_latest_since,
)
from monitor.tracking.periods import periods
from monitor.tracking.reading import Asked, scored
from monitor.tracking.reporting import Figures, ask, ask_earlier, report, with_alerts, work_out
from monitor.tracking.segment import unheeded
from monitor.tracking.splitting import split, tidy_waiting, unmatched
from monitor.tracking.stream import Stream
from monitor.tracking.usual_shares import ClassUsual, summary

# A report on a window that has not changed is only dated anew, for at most so many seconds. The
# usual band and the labels that are due follow the clock.
LONGEST_REUSE = 300.0


class _Last(NamedTuple):
    revision: object
    until: float
    report: Report


class _Turn(NamedTuple):
    time: float
    stream: Stream
    report: Report


class Tracker:
    """The one writer of the window, the labels, the ledgers and the alerts.

    One thread at a time may use it. Others use its `inbox`, and may call `add` and `status`.
    """

    def __init__(self, model: Model, inbox: Inbox | None = None) -> None:
        self.model, self.inbox = model, inbox or Inbox()
        self.state, self._codes = TrackerState(), {"": WHOLE}
        self._streams: dict[str, Stream] = {}
        parts = zip(self.inbox.open(model), model.parts, strict=True)
        self.running = [self._stream(opened, part) for opened, part in parts]
        # The streams that the next change's rows belong to, and whether they are split among them.
        self._reading, self._splitting = list[Stream](), False
        self._unread: list[Change] = []
        self._turns: list[Report] = []
        self._last: dict[str, dict[Stream, _Last]] = {}  # by segment
        self._waiting_labels = 0
        self.share = 1.0  # of the model's stream, and so of its false alarms, among replicas

    @property
    def codes(self) -> list[list[int]]:
        """Those of the versions, for each of the model's parts."""
        return [stream.codes for stream in self.running]

    @property
    def progress(self) -> object:
        """It stays the same while only the time passes."""
        return self.state.number, [stream.progress for stream in self.running]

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
        """In place of that, for a heap: a file's rows, taken together and in any order."""
        self._settle(self.inbox.pending(now)[0], now)
        for stream in self.running:
            stream.sum_days(labels_until)

    def tick(
        self, now: float, segments: Sequence[str] = (), closing_until: float = 0
    ) -> list[Report]:
        """A report for the whole, then one for each segment; or only for those named."""
        self._settle(self.inbox.pending(now)[0], now, max(now, closing_until))
        return self._reports(segments or self.segments(now), now)

    def ticks(self, times: Floats) -> list[Report]:
        """The whole's report at each of these times, whose rows have all been added, and more.

        Those between two changes of its state are read together.
        """
        pending = self.inbox.pending(now := self.inbox.time())[0]
        self._apply(pending, now)
        read, found = {stream: list[Report]() for stream in self.running}, []

        def read_before(stream: Stream, end: float) -> None:
            if due := times[len(read[stream]) : times.searchsorted(end)].tolist():
                stream.window.calibrate()
                read[stream] += _read(stream, [*ask_earlier(stream, "", due)])

        turns = self._close(float(times[-1]), read_before) if len(times) else deque()
        for stream in self.running:
            read_before(stream, math.inf)
        for time, *parts in zip(times.tolist(), *read.values(), strict=True):
            self._tell(turns, time)
            found.append(self._merged(parts))
        self._settle(pending, now, applied=True)
        return found

    def tick_on_time(self, now: float) -> list[Report]:
        """As of the last multiple of `interval`, so that all rows shown have been judged."""
        pending, interval = self.inbox.pending(now)[0], self.model.config.interval
        due = now // interval * interval
        if due < self.state.time or any(change.step for change in pending):
            return self.tick(now)
        self._settle([change for change in pending if change.time < due], due, due)
        return self._reports(self.segments(due), due)

    def turns(self) -> list[Report]:
        """A report for each turn of an alert since the last call, in order of time."""
        turns, self._turns = self._turns, []
        return sorted(turns, key=lambda each: (each.time, each.segment))

    def segments(self, now: float) -> list[str]:
        """Those that are reported, after "" for the whole."""
        return [
            name
            for name in sorted(self._codes)
            if not (name and all(stream.segment(name).is_gone(now) for stream in self.running))
        ]

    def standing(self, now: float, failure: str | None = None) -> list[Report]:
        """The alerts as they stand, with no estimate: before a first tick, or for a failed one."""
        return [
            self._merged([_standing(stream, name, now, failure) for stream in self.running])
            for name in self.segments(now)
        ]

    def _merged(self, parts: list[Report]) -> Report:
        if not self.model.heads:
            return parts[0]
        return with_latest_since(merge_reports(parts), self.state.since)

    def _reports(self, names: Sequence[str], now: float) -> list[Report]:
        parts = zip(*(self._latest(stream, names, now) for stream in self.running), strict=True)
        return [self._merged(list(each)) for each in parts]

    def _latest(self, stream: Stream, names: Sequence[str], now: float) -> list[Report]:
        """Only the segments that have changed are worked out."""
        reports, changed, time = {}, [], datetime.fromtimestamp(now, UTC)
        for name in names:
            last, segment = self._last.setdefault(name, {}).get(stream), stream.segment(name)
            if not (last and last.revision == stream.revision_of(name) and now < last.until):
                changed.append(name)
                continue
            reports[name] = _dated(last.report, time)
            if last.report.state == "ok":
                segment.state.last_estimate = now
        for made in _read(stream, [*ask(stream, changed, now)]) if changed else ():
            name, stale_at = made.segment, stream.segment(made.segment).stale_at
            until = min(now + LONGEST_REUSE, stale_at if now <= stale_at else math.inf)
            reports[name] = made
            self._last[name][stream] = _Last(stream.revision_of(name), until, made)
        return [reports[name] for name in names]

    def save_memory(self) -> None:
        """The next tick then has to calibrate the whole window again."""
        for stream in self.running:
            stream.window.shed()

    # What is read on request.

    def periods(self, period: Period, segment: str | None = None) -> list[PeriodReport]:
        """Of one segment or of all, in order of time. Each has the classes that it had."""
        of_wholes, of_heads = list[PeriodReport](), list[PeriodReport]()
        for stream in (each for each in self._streams.values() if "" in each.ledgers):
            model = stream.model or self.model.parts[0]
            found = of_heads if self._is_head(stream) else of_wholes
            names = stream.ledgers.keys() if segment is None else stream.ledgers.keys() & {segment}
            whole = stream.with_old_days("", stream.all_buckets(""))
            for name in names:
                buckets = stream.with_old_days(name, stream.all_buckets(name)) if name else whole
                past = Stretches(buckets, stream.profiles, stream.labels.sampling)
                found += periods(model, stream.classes, name, past, period, whole, self.state.time)
        found = of_wholes + merge_periods(of_heads)
        return sorted(found, key=lambda each: (each.start, each.segment))

    def _is_head(self, stream: Stream) -> bool:
        if stream.model:
            return bool(self.model.heads)
        return stream.classes == yes_or_no(stream.classes[1])

    def charts(self) -> dict[str, Callable[[], Past]]:
        """By segment. Any thread may then work one out, while the tracker goes on."""
        names = self.segments(now := self.state.time)
        parts = zip(*(_charts(stream, names, now) for stream in self.running), strict=True)
        return {
            name: partial(merge_charts, own) if self.model.heads else own[0]
            for name, own in zip(names, parts, strict=True)
        }

    def usual(self, name: str = "") -> dict[str, ClassUsual] | str:
        """What is usual for each class, or else a sentence on what is missing to learn that."""
        found: dict[str, ClassUsual] = {}
        for segment in (segments := [stream.segment(name) for stream in self.running]):
            if usual := segment.usual:
                past, ends = segment.past(), np.array([len(segment.ledger.buckets)])
                firsts = segment.model.span.firsts(past.buckets.times, past.rows_before, ends)
                latest = past.estimate(firsts, ends, ends).take(0)
                found |= summary(segment.model, usual, segment.lead, latest)
        found = {each: found[each] for each in self.model.classes if each in found}
        return found or segments[0].lacking() or ""

    def convergence(self, segment: str) -> list[list[float]]:
        """EM's path from the training prior, on the latest window's rows of the first version."""
        paths = [self._path(stream, segment) for stream in self.running]
        return merge_paths(paths) if self.model.heads else paths[0]

    def _path(self, stream: Stream, segment: str) -> list[list[float]]:
        window, code, model = stream.window, stream.codes[0], stream.segment(segment).model
        (rows,) = stream.rows_of([segment])
        if (rows := rows[rows.versions == code]).count() < model.min_rows:
            return []
        quantifier = model.versions[0].quantifier_of(segment, window.quantifiers[code])
        return [mix.tolist() for mix in quantifier.emq(scored(rows)).path]

    def queue_labels(self) -> list[Queued]:
        """The queue's rows that have a true label, in order of time."""
        listed, found = self.inbox.answered(), dict[int, dict[str, str]]()
        for stream in self.running:
            rows = stream.join.between(-math.inf, math.inf, labelled=True)
            words = dict(enumerate("01" if self.model.heads else stream.classes))
            words[UNSURE] = UNSURE_WORD
            for key, truth in zip(rows.keys.tolist(), rows.truths.tolist(), strict=True):
                if key in listed and truth in words:
                    found.setdefault(key, {})[stream.classes[1]] = words[truth]
        queued = []
        for key, by_class in found.items():
            row, label = listed[key], by_class if self.model.heads else by_class.popitem()[1]
            queued.append(Queued(row.id, row.time, row.segment, label))
        return sorted(queued, key=lambda row: row.time)

    def status(self, reports: Iterable[Report], tick_seconds: float = 0) -> ModelStatus:
        counts, rejections = self.inbox.counts(), self.inbox.rejections()

        def under(prefix: str) -> dict[str, int]:
            return {k.removeprefix(prefix): n for k, n in counts.items() if k.startswith(prefix)}

        queued = self.inbox.waiting() if self.model.labels.sampling == "queue" else None
        labels = LabelCounts(
            joined=max(stream.join.joined(self.model.labels) for stream in self.running),
            waiting=self._waiting_labels,
            received=counts.get("labels.received", 0),
            rejected=counts.get("labels.rejected", 0),
            unmatched=self.state.unmatched_labels,
            replaced=max(stream.join.replaced for stream in self.running),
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
        for stream, part in zip(self.running, history.parts, strict=True):
            stream.profiles |= part.profiles
            stream.history, stream.revision = history.digest, stream.revision + 1
            if not len(stream.entities.keys):
                stream.entities = part.entities  # which knows the regular ones
            for name in stream.ledgers.keys() | (part.ledgers.keys() & self._codes.keys()):
                stream.segment(name).take_history(part.ledgers.pop(name, None), history.today)

    def has_history(self, digest: str) -> bool:
        return all(stream.history == digest for stream in self.running)

    # Storing.

    def snapshot(self, now: float) -> list[Change]:
        """Changes that rebuild everything up to `state.number`. Later ticks do not alter them."""
        pending, summary = self.inbox.pending(now, summarise=True)
        self._settle(pending, now)
        assert summary is not None
        streams = sorted(self._streams.values(), key=lambda stream: stream in self.running)
        changes = [summary, *self._unread, *(one for each in streams for one in each.snapshot())]
        if self.model.heads:  # The changes that follow have a column for each.
            changes.append(Change(heads=[stream.opened for stream in self.running]))
        return changes

    def restore(self, changes: Sequence[Change], state: TrackerState, now: float) -> None:
        """Carry on from a snapshot and the changes since, made under this model or another."""
        began, seen = self.inbox.time(), sum(change.number <= state.number for change in changes)
        self._apply(changes[:seen], now)
        if any(change.number and (change.rows or change.labels) for change in changes[:seen]):
            # The ledgers are stored less often than the alerts, and catch up with them here.
            for stream in self._streams.values():
                list(stream.advance(state.time, self._share))
        for key, states in state.streams.items():
            if key in self._streams:
                self._streams[key].replace_states(states)
        self.state = msgspec.structs.replace(state, streams=self.state.streams)
        self._apply(changes[seen:], now)
        # If rows came meanwhile, the old `now` would look like a step back.
        now = now if (latest := self.inbox.time()) == began else latest
        self._settle(self.inbox.pending(now)[0], now)
        for stream in self.running:
            stream.recall()

    # Taking in.

    def _settle(
        self,
        pending: Sequence[Change],
        now: float,
        closing_until: float | None = None,
        *,
        applied: bool = False,
    ) -> None:
        state = self.state
        try:
            self._apply(() if applied else pending, now)
            if closing_until:
                self._tell(self._close(closing_until))
            self._expire(now, news=bool(pending))
        finally:  # or a change that raises would do so at every tick
            state.number, state.time = pending[-1].number if pending else state.number, now
            if len(self._codes) > 1:
                state.traffic = self.inbox.traffic()
            self.inbox.taken(len(pending), self._held(news=bool(pending)))

    def _expire(self, now: float, *, news: bool) -> None:
        state, gave_up = self.state, list[Labels]()
        for key, stream in list(self._streams.items()):
            if labels := stream.expire(now):
                gave_up.append(labels)
            if stream.is_over(now):
                del self._streams[key], state.streams[key]
        joins = [stream.join for stream in self.running]
        if gave_up:
            labels = Labels.join(gave_up)
            new = labels[labels.times > state.unmatched_until]
            state.unmatched_labels += len(unmatched(new, joins) if self.model.heads else new)
            state.unmatched_until = max(state.unmatched_until, float(labels.times[-1]))
        if not self.model.heads:
            self._waiting_labels = len(joins[0].labels)
        elif news or gave_up:
            self._waiting_labels = tidy_waiting(joins, now)

    def _held(self, *, news: bool) -> Held:
        joins, windows = [s.join for s in self.running], [s.window for s in self.running]
        strides = [window.strides for window in windows if window.strides is not None]
        thins = self.model.thins_arrivals and len(strides) == len(windows)
        answered = None
        if self.model.labels.sampling == "queue" and news:
            labelled = (join.between(-math.inf, math.inf, labelled=True) for join in joins)
            answered = [counting(rows, self.model.labels) for rows in labelled]
        states = (each for stream in self.running for each in stream.states.items())
        return Held(
            window_start=min(filter(None, (window.start() for window in windows)), default=None),
            window_strides=np.min(strides, axis=0) if thins else None,
            waiting_start=min(join.start for join in joins),
            waiting_stride=min(join.stride for join in joins),
            waiting_pages=[page for join in joins for page in join.pages],
            alerting={name for name, state in states if state.alerting},
            answered=answered,
        )

    @property
    def _share(self) -> float:
        """Each part's, of the false alarms."""
        return self.share / len(self.running)

    def _close(
        self, now: float, before: Callable[[Stream, float], None] = unheeded
    ) -> deque[_Turn]:
        """The turns, in order of time. `before` is as in `Stream.advance`."""
        if self.model.heads:
            for name in self._codes:
                known = self._last.setdefault(name, {})
                for stream in (each for each in self.running if each not in known):
                    known[stream] = _Last(0, -math.inf, _standing(stream, name, self.state.time))
        turns = []
        for stream in self._streams.values():
            for name, time in stream.advance(now, self._share, partial(before, stream)):
                found = work_out(stream, [*ask_earlier(stream, name, [time])])[0]
                turns.append(_Turn(time, stream, report(stream.segment(name), time, found)))
        return deque(sorted(turns, key=lambda each: each.time))

    def _tell(self, turns: deque[_Turn], until: float = math.inf) -> None:
        """A head's turn is reported beside the last report of each other head."""
        while turns and turns[0].time <= until:
            _, stream, turn = turns.popleft()
            known = self._last.setdefault(turn.segment, {})
            known[stream] = _Last(0, -math.inf, turn)
            merged = self._merged([known[each].report for each in self.running])
            self._turns.append(msgspec.structs.replace(merged, time=turn.time))

    def _apply(self, changes: Sequence[Change], now: float) -> None:
        """Rows are gathered between the other changes, as each merge copies the window."""
        gathered: list[Change] = []
        for change in changes:
            if change.parts or change.edits or change.silence or change.stream or change.ledger:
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
            run, codes = list(alike), [stream.opened.codes for stream in self._reading]
            parts = split(run, codes) if self._splitting else [run]
            for stream, own in zip(self._reading, parts, strict=True):
                stream.take(own, now)

    def _stream(self, opened: Opened, model: Model | None = None) -> Stream:
        if (key := stream_key(opened.classes)) not in self._streams:
            states = self.state.streams.setdefault(key, {})
            self._streams[key] = Stream(opened, self._codes, states, model)
        return self._streams[key]

    def _edit(self, change: Change) -> None:
        if parts := change.parts:
            before, self._reading = self._reading, [self._stream(opened) for opened in parts]
            self._splitting = bool(change.heads)
            for stream in set(before).difference(self._reading) if change.number else ():
                stream.hold(change.time)
            for stream, opened in zip(self._reading, parts, strict=True):
                stream.open(opened, change.time, edited=bool(change.number and before))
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
                self.state.since.pop(name, None)
        if change.step:
            self.state.unmatched_until = change.step.move_one(self.state.unmatched_until)
        if change.stream or change.ledger:
            self._reading[0].restore(change)


def _read(stream: Stream, asked: list[Asked]) -> list[Report]:
    reports = []
    for (segment, *_, now), found in zip(asked, work_out(stream, asked), strict=True):
        state = segment.state
        state.last_state = found.state
        if found.reading:
            state.emq = dict(zip(stream.classes, found.reading.emq.tolist(), strict=True))
            state.last_estimate = now
        reports.append(report(segment, now, found))
    return reports


def _dated(report: Report, time: datetime) -> Report:
    estimated = time if report.state == "ok" else report.last_estimate
    versions = {name: _dated(each, time) for name, each in report.versions.items()}
    return msgspec.structs.replace(report, time=time, last_estimate=estimated, versions=versions)


def _standing(stream: Stream, name: str, now: float, failure: str | None = None) -> Report:
    segment = stream.segment(name)
    found = Figures("error" if failure else segment.state.last_state, failure)
    if not failure:
        found = with_alerts(stream, segment, segment.past(), [(found, now)])[0]
    return report(segment, now, found)


def _charts(stream: Stream, names: list[str], now: float) -> Iterator[Callable[[], Past]]:
    profiles = dict(stream.profiles)
    for segment in map(stream.segment, names):
        model, name, buckets = segment.model, segment.name, segment.ledger.buckets
        buckets = stream.charted[name].then(buckets) if name in stream.charted else buckets
        past = Stretches(buckets, profiles, model.labels.sampling)
        yield partial(chart, model, name, past, segment.usual, segment.lead, now)
