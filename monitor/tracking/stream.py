"""All that is kept of a model's rows under one set of classes: window, labels and ledgers.

When the classes change, the old stream stays as it is, for its periods and in case they return.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Selection
from monitor.config.model import MONTH, LabelsConfig
from monitor.config.values import DAY, HOUR, Duration
from monitor.labels.entering import with_labels
from monitor.labels.join import LabelJoin
from monitor.ledger.buckets import Buckets
from monitor.ledger.entities import Entities
from monitor.ledger.ledger import Ledger, Reader, StoredLedger
from monitor.model import Model, Version
from monitor.quantify.profile import Profile
from monitor.quantify.quantifier import Quantifier
from monitor.rows import NO_TRUTH, Labels, Rows
from monitor.tracking.change import Change, Opened, Seen, StoredStream
from monitor.tracking.charting import Charted
from monitor.tracking.segment import Before, Segment, SegmentState, unheeded
from monitor.tracking.window import Window

SNAPSHOT_CELLS = 250_000  # a cap on the scores in one change, so that storing it holds up no rows


class Stream:
    def __init__(
        self,
        opened: Opened,
        codes: dict[str, int],
        states: dict[str, SegmentState],
        model: Model | None = None,
    ) -> None:
        """`codes` are the segments'. A stream without a `model` is one whose classes have gone."""
        self.classes, self.model, self.states, self._codes = opened.classes, model, states, codes
        self._running = dict(zip(opened.codes, model.versions, strict=True)) if model else {}
        self.opened = self._current = opened  # of the rows being read back, and of today
        self._order: list[int] | None = None  # of those rows' classes
        count = len(self.classes)
        width = model.width if model else count
        room = 1 if not model or model.in_time_order else limits.OFFLINE_FACTOR
        quantifiers = {code: each.quantifier for code, each in self._running.items()}
        self.window = Window(count, quantifiers, opened.span, model.sample_rows if model else 1)
        self.join = LabelJoin(count, opened.horizon, room * limits.waiting_rows(width))
        self.profiles: dict[int, Profile] = {}
        self._versions: dict[int, int] = {}  # the code of each one's latest profile
        self.entities, self.history = Entities(), ""
        self.ledgers: dict[str, Ledger] = {}
        self._segments: dict[str, Segment] = {}
        self._old_days: dict[str, list[Buckets]] = {}  # which no alert reads
        self.charted: dict[str, Charted] = {}
        # By segment, the times of rows whose labels the ledger has yet to take in.
        self._relabelled: dict[str, Floats] = {}
        # These grow whenever every segment's report might change, and whenever one's might.
        self.revision, self._revisions = 0, Counter[str]()

    @property
    def progress(self) -> int:
        return self.revision + self._revisions.total()

    def revision_of(self, name: str) -> object:
        return self.revision, self._revisions[name], self.window.extent(self._codes[name])

    @property
    def codes(self) -> list[int]:
        """Of the running versions."""
        return self._current.codes

    def ledger(self, name: str, stored: StoredLedger | None = None) -> Ledger:
        if stored or name not in self.ledgers:
            reader, zone = partial(self.reader, name), self._current.zone
            self.ledgers[name] = Ledger(len(self.classes), self.profiles, reader, zone, stored)
        return self.ledgers[name]

    def segment(self, name: str) -> Segment:
        if name not in self._segments:
            assert self.model
            state, codes = self.states.setdefault(name, SegmentState()), self._current.codes
            upkeep = partial(self._enter, name), partial(self._coarsen, name)
            self._segments[name] = Segment(
                self.model, name, state, self.ledger(name), codes, *upkeep
            )
        return self._segments[name]

    def reader(self, segment: str, code: int) -> Reader:
        version = self._running.get(code)
        if code not in self._versions:  # It is the model's own, and nothing has come under it yet.
            return reader_of(self._running[code], segment)
        profile = self.profiles[self._versions[code]]
        if version and version.quantifier.name == profile.reference:
            return reader_of(version, segment)
        if profile.has_reference:
            return Reader(profile, None)
        plain = Quantifier(
            self.classes, profile.score_prior, None, "none", profile.threshold, profile.reference
        )
        return Reader(profile, lambda _: plain)

    def rows_of(self, names: Sequence[str]) -> list[Rows]:
        return self.window.rows_of([self._codes[name] for name in names])

    def rows_at(self, name: str, time: float) -> Rows:
        return self.window.rows_at(self._codes[name], time)

    def by_name(self, rows: Rows) -> Iterator[tuple[str, Selection]]:
        names = {code: name for name, code in self._codes.items()}
        return ((names[code], members) for code, members in rows.by_segment() if code in names)

    # What changes bring.

    def open(self, opened: Opened, time: float, *, edited: bool) -> None:
        """The rows that follow came under this model. A shorter window or horizon erases nothing
        that the longer one held, nor does another version."""
        if edited and (opened.span, opened.codes) != (self.opened.span, self.opened.codes):
            self.hold(time, labels=False)
        if edited and opened.horizon < self.opened.horizon:
            self.hold(time, window=False)
        self.opened = opened
        order = list(map(opened.classes.index, self.classes))
        self._order = None if opened.classes == self.classes else order
        for code, profile in zip(opened.codes, opened.profiles, strict=True):
            self._versions[code] = profile.code
            self.profiles[profile.code] = profile.reordered(order) if self._order else profile

    def hold(
        self, time: float, seconds: float = math.inf, *, window: bool = True, labels: bool = True
    ) -> None:
        if window:
            longest = min(seconds, self.opened.span.max_age, MONTH)
            self.window.hold = self.window.hold.extended(time, longest)
        if labels:
            self.join.hold = self.join.hold.extended(time, min(seconds, self.opened.horizon))

    def restore(self, change: Change) -> None:
        order = self._order
        if stored := change.stream:
            self.profiles |= {
                c: p.reordered(order) if order else p for c, p in stored.profiles.items()
            }
            self._versions |= stored.versions
            self.entities, self.history = stored.entities, stored.history
            self.window.hold, self.join.hold = stored.window_hold, stored.label_hold
            self.join.erased_until, self.join.replaced = stored.erased_until, stored.replaced_labels
            self._relabelled = dict(stored.relabelled)
            self.replace_states(stored.segments)
        if change.ledger:
            name, ledger = change.ledger
            self._segments.pop(name, None)
            self.ledger(name, ledger.reordered(order) if order else ledger)

    def replace_states(self, states: dict[str, SegmentState]) -> None:
        self.states.clear()
        self.states.update({name: copy.copy(state) for name, state in states.items()})
        self._segments.clear()

    def take(self, changes: Sequence[Change], now: float) -> None:
        """Their rows and labels, which have all been `seen` alike."""
        self._take_rows(changes, now)
        if parts := [each.lost for each in changes if each.lost]:
            for name, members in self.by_name(lost := Rows.join(parts)):
                self.ledger(name).lose(lost[members])
                self._revisions[name] += 1

    def _take_rows(self, changes: Sequence[Change], now: float) -> None:
        rows, waiting, labels = (
            [
                part.reordered(self._order) if self._order else part
                for each in changes
                if (part := getattr(each, name))
            ]
            for name in ("rows", "waiting", "labels")
        )
        seen = changes[0].seen
        self.revision += seen != Seen.NEVER
        if waiting or labels:
            changed = self.join.add(
                waiting,
                labels,
                read_before=seen == Seen.COUNTED or bool(seen and changes[0].number),
            )
            for name, members in (
                self.by_name(changed) if len(changed) and seen != Seen.SUMMED else ()
            ):
                self._relabelled[name] = np.append(
                    self._relabelled.get(name, ()), changed.times[members]
                )
                self._revisions[name] += 1
        if not rows:
            return
        self.window.add(new := Rows.join(rows))
        if seen == Seen.SUMMED:
            return
        if (entities := new.named_entities()) is not None:
            self.entities, repeats = self.entities.count(new.times, entities)
            new = new.replace(repeats=repeats)
        came = np.array([each.time or now for each in changes if each.rows])
        replayed = self.model and self.model.replayed
        for name, members in self.by_name(new):
            self.ledger(name).add(own := new[members] if name else new)
            self._revisions[name] += 1
            state = self.states.get(name) or self.states.setdefault(name, SegmentState())
            state.traffic = state.traffic.after(own.times, own.times if replayed else came)

    def recall(self) -> None:
        """After a restart, the window's rows show again what no ledger stores."""
        for name, members in self.by_name(self.window.rows) if self.model else ():
            rows = self.window.rows[members]
            self.segment(name).recall(rows.between(-math.inf, self.ledger(name).open_since))

    def edit(self, change: Change) -> None:
        window, self.revision = self.window, self.revision + 1
        rows, aside = change.edit(window.rows), change.edit(window.aside)
        if change.forgotten is not None:
            rows, aside = (each[each.sources != change.forgotten] for each in (rows, aside))
        window.replace(rows, aside)
        self.join.edit(change.edit)
        for name in change.retired:
            for table in (self.ledgers, self._segments, self.states, self._relabelled):
                table.pop(name, None)
        if step := change.step:
            join = self.join
            join.labels = join.labels.replace(times=step.move(join.labels.times))
            window.hold, join.hold = window.hold.moved(step), join.hold.moved(step)
            join.erased_until = step.move_one(join.erased_until)
            self._relabelled = {name: step.move(times) for name, times in self._relabelled.items()}
            for ledger in self.ledgers.values():
                ledger.move_clock(step)
            for state in self.states.values():
                state.move_clock(step)
            self._segments.clear()

    # Closing buckets.

    def advance(
        self, now: float, share: float, before: Before = unheeded
    ) -> Iterator[tuple[str, float]]:
        """It pauses at each turn of a segment's alerts. The whole comes last, so that the segments
        can account for its move. The model has a `share` of the false-alarm budget, and `before`
        is for the whole."""
        if not self.model:
            for name, ledger in self.ledgers.items():
                if closed := ledger.close(math.inf, self.opened.interval):
                    self._enter(name, closed[0])
            return
        born = np.array(sorted(each.traffic.first_score for n, each in self.states.items() if n))

        def of_segment(times: Floats) -> Floats:
            """Half of the budget is the whole's, and the segments so far share the rest."""
            return share / 2 / np.maximum(born.searchsorted(times), 1)

        def of_whole(times: Floats) -> Floats:
            return share / (1 + (born.searchsorted(times) > 0))

        for name in sorted(self.ledgers, reverse=True):
            segment, earlier = self.segment(name), self.ledgers[name].buckets
            if not self.model.in_time_order:
                segment.judge_all(of_segment if name else of_whole)
                continue
            amended = name in self._relabelled and self._relabel(name)
            own = (of_segment, unheeded) if name else (of_whole, before)
            for time in segment.advance(now, *own, amended=amended):
                self._revisions[name] += 1
                yield name, time
            self._revisions[name] += segment.ledger.buckets is not earlier

    def sum_days(self, labels_until: float | None) -> None:
        """For a heap of rows, which has no order to follow. Its labels are summed at the end."""
        if labels_until is not None and labels_until < math.inf:
            self.join.edit(
                lambda rows: rows.replace(
                    truths=np.where(rows.times > labels_until, np.int16(NO_TRUTH), rows.truths)
                )
            )
        for name, ledger in self.ledgers.items():
            if ledger.open_since < math.inf:
                ledger.enter(ledger.close_all(self.opened.interval))
                ledger.buckets = ledger.buckets.by_day()
            if labels_until is not None and self.labels.sampling:
                ledger.buckets = self.with_labels(name, ledger.buckets, slice(None))
        self._relabelled.clear()
        self.revision += 1

    @property
    def labels(self) -> LabelsConfig:
        opened = self.opened
        return (
            self.model.labels
            if self.model
            else LabelsConfig(opened.sampling, horizon=Duration(opened.horizon))
        )

    def _enter(self, name: str, buckets: Buckets) -> None:
        self.ledgers[name].enter(buckets)
        if self.labels.sampling and self.join.pages:
            ends = np.nextafter(buckets.times, -np.inf)
            self._relabelled[name] = np.append(self._relabelled.get(name, ()), ends)
            self._relabel(name)

    def _relabel(self, name: str) -> bool:
        """Sum the labels anew in the buckets where they have changed. False if there is none."""
        ledger, times = self.ledgers[name], self._relabelled.pop(name)
        if not len(buckets := ledger.buckets) or not self.labels.sampling:
            return False
        # A row that has yet to be summed may be late, and so fall in a bucket that has closed.
        if (waits := times >= ledger.open_since).any():
            self._relabelled[name] = times[waits & (times < buckets.times[-1])]
        changed = np.unique(buckets.times.searchsorted(times, "right"))
        changed = changed[changed < len(buckets)]
        ledger.buckets = self.with_labels(
            name, buckets, changed[buckets.starts[changed] > self.join.erased_until]
        )
        return ledger.buckets is not buckets

    def with_labels(self, name: str, buckets: Buckets, changed: Selection) -> Buckets:
        if not len(changed := np.arange(len(buckets))[changed]):
            return buckets
        before = buckets.times.searchsorted(buckets.times[changed[0]])
        start = buckets.times[before - 1] if before else -math.inf
        rows = self.join.between(start, buckets.times[changed[-1]], labelled=True)
        rows = rows[rows.segments == self._codes[name]] if name else rows
        return with_labels(buckets, changed, rows, self.profiles, self.labels)

    def all_buckets(self, name: str) -> Buckets:
        """With the rows and labels of those that are still open."""
        ledger = self.ledger(name)
        buckets = ledger.with_open_rows(self._current.interval)
        if ledger.open_since == math.inf or not self.labels.sampling:
            return buckets
        return self.with_labels(
            name, buckets, slice(int(buckets.times.searchsorted(ledger.open_since, "right")), None)
        )

    def _coarsen(self, name: str) -> None:
        assert self.model
        if self.model.keeps_old_days:
            charted = self.charted.setdefault(name, Charted(name, len(self.classes)))
            charted.keep(self.ledgers[name].buckets)
        old = self.ledgers[name].coarsen(widest(name, len(self.classes)))
        if len(old) and self.model.keeps_old_days:
            self._old_days.setdefault(name, []).append(old)

    def with_old_days(self, name: str, buckets: Buckets) -> Buckets:
        return Buckets.join([*self._old_days.get(name, ()), buckets])

    def expire(self, now: float) -> Labels:
        """Gives the labels that gave up on their rows."""
        self.window.expire(now)
        return self.join.expire(now)

    def is_over(self, now: float) -> bool:
        """Whether a stream that no longer runs has nothing left to keep."""
        newest = max(
            (each.buckets.times.max(initial=0) for each in self.ledgers.values()), default=0
        )
        held = max(self.window.hold.until, self.join.hold.until)
        return not self.model and now > max(held, newest + limits.HISTORY_DAYS * DAY)

    def snapshot(self) -> Iterator[Change]:
        for name in self._relabelled.keys() & self.ledgers.keys():
            self._relabel(name)
        used = {*self._versions.values()}.union(
            *(each.references() for each in self.ledgers.values())
        )
        for code in self.profiles.keys() - used:
            del self.profiles[code]
        opened = self._current if self.model else self.opened
        if opened.classes != self.classes:
            identities = [
                msgspec.structs.replace(each, classes=self.classes) for each in opened.identities
            ]
            profiles = [self.profiles[each.code] for each in opened.profiles]
            opened = msgspec.structs.replace(opened, identities=identities, profiles=profiles)
        window = self.window
        join = self.join
        states = {n: copy.copy(s) for n, s in self.states.items()}
        holds = (window.hold, join.hold, join.erased_until, join.replaced)
        stored = StoredStream(
            {**self.profiles}, {**self._versions}, self.entities, *holds, self.history, states
        )
        stored = msgspec.structs.replace(stored, relabelled={**self._relabelled})
        yield Change(opened=opened, stream=stored)
        yield from (Change(ledger=(name, each.stored())) for name, each in self.ledgers.items())
        size = max(SNAPSHOT_CELLS // len(self.classes), 1)
        for rows in (window.aside, window.rows.uncalibrated()):
            yield from (Change(rows=piece, seen=Seen.SUMMED) for piece in rows.pieces(size))
        for page in join.pages:
            yield from (Change(waiting=piece, seen=Seen.SUMMED) for piece in page.rows.pieces(size))
        yield from (Change(labels=piece, seen=Seen.SUMMED) for piece in join.labels.pieces(size))


def reader_of(version: Version, segment: str) -> Reader:
    def quantifier(scores: Floats) -> Quantifier:
        return version.quantifier_of(segment, version.quantifier.rounded_like(scores))

    return Reader(version.quantifier_of(segment).profile, quantifier)


def widest(segment: str, classes: int) -> float:
    """A resource cap: the segments of a model with many classes keep a coarser rhythm."""
    return 4 * HOUR if segment and classes > 10 else HOUR
