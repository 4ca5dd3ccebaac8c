"""The whole model, or one segment. Its alerts and its usual move here, and nowhere else.

Closed buckets enter the ledger in order of time, and each is judged as the newest. The first
bucket of a day is preceded by a new fit of the usual, and every so often the ledger is coarsened.
Between two such points any number of buckets is judged at once, with the same result.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.alerts import misfit
from monitor.alerts.changes import ChangeDetector
from monitor.alerts.detector import normal_quantile
from monitor.alerts.incident import Incident
from monitor.alerts.misfit import MISFIT_BUDGET, Misfits
from monitor.alerts.mix import Scene
from monitor.arrays import Floats, Integers, Mask, firsts_of
from monitor.clock import Step
from monitor.config.model import MONTH
from monitor.config.values import DAY
from monitor.ledger import evidence, usual
from monitor.ledger.buckets import MISFIT, SHIFT, SLOT, SPOILT, UNUSUAL, Buckets
from monitor.ledger.ledger import Ledger
from monitor.ledger.stretches import Stretches
from monitor.ledger.usual import BLOCK_ROWS, Usual
from monitor.model import Model
from monitor.quantify.profile import Profile
from monitor.report import State
from monitor.rows import Rows

WEEK = 7 * DAY
# Resource caps: fewer new rows are not worth a fit, and more new buckets are coarsened.
REFIT_ROWS, MOST_NEW_BUCKETS = BLOCK_ROWS / 2, 512
# As docs/config.md says: stale after three times the week's longest pause, and at least 15 minutes.
SHORTEST_STALE, STALE_PAUSES = 900.0, 3
# Tuned on real streams. Beyond the references' errors, a new reference may move the mean score's
# log-odds by this part of their distance from the prior: each model shows drift in its own way.
ROLLOUT_DRIFT = 0.4


# Called just before a segment's state changes, with the time from which that change holds.
Before = Callable[[float], None]


def unheeded(*_: object) -> None:
    """For where no reports are read in between."""


class Traffic(msgspec.Struct, frozen=True, omit_defaults=True):
    """When rows come, and so how long a silence is still usual."""

    first_arrival: float = math.inf  # by our clock, or the end of our own last silence
    first_score: float = math.inf
    last_score: float | None = None
    pauses: list[tuple[float, float]] = []  # between arrivals: end and length
    last_arrival: float | None = None  # of a newest row, whatever time that named

    def after(self, times: Floats, arrivals: Floats) -> "Traffic":
        """With the times of new rows, and those at which they came. Both are in order."""
        first_score = min(self.first_score, float(times[0]))
        if self.last_score and times[-1] < self.last_score:  # A backdated row ends no silence.
            return msgspec.structs.replace(self, first_score=first_score)
        first, pauses = min(self.first_arrival, float(arrivals[0])), self.pauses
        # Only a silence that we sat through says how long to wait.
        earlier = np.maximum(np.append(first, arrivals[:-1]), max(first, self.heard or first))
        gaps, last = arrivals - earlier, max(float(arrivals[-1]), self.heard or first)
        for row in ((gaps > SHORTEST_STALE / STALE_PAUSES) & (arrivals > last - WEEK)).nonzero()[0]:
            # An earlier, shorter pause can never again be the week's longest.
            pauses = [
                *(each for each in pauses if each[1] > gaps[row]),
                (float(arrivals[row]), float(gaps[row])),
            ]
        pauses = [pause for pause in pauses if pause[0] > last - WEEK]
        return Traffic(first, first_score, float(times[-1]), pauses, last)

    @property
    def heard(self) -> float | None:
        """When the present silence began."""
        return self.last_arrival or self.last_score

    def moved(self, step: Step) -> "Traffic":
        ends = [(step.move_one(end), step.move_one(end - length)) for end, length in self.pauses]
        first, first_score = map(step.move_one, (self.first_arrival, self.first_score))
        last, heard = (each and step.move_one(each) for each in (self.last_score, self.heard))
        return Traffic(first, first_score, last, [(end, end - start) for end, start in ends], heard)

    def usual_silence(self) -> float:
        return max([SHORTEST_STALE, *(STALE_PAUSES * length for _, length in self.pauses)])


class SegmentState(msgspec.Struct, omit_defaults=True):
    """What one segment carries across restarts and reloads. Its members are frozen."""

    traffic: Traffic = Traffic()
    shift: Incident = Incident()
    unusual: Incident = Incident()
    misfits: dict[int, Misfits] = {}  # by version
    change_points: int = 0
    last_change: float | None = None
    judged_until: float = -math.inf
    judged_by: str = ""  # a digest of the settings that the alerts were last judged by, if known

    has_usual: bool = False
    fitted_until: float = -math.inf
    level_since: float = -math.inf  # when the last change that became the usual began
    stepped: float = -math.inf  # when the clock last did, so that the rhythm is in doubt
    day: int = 0  # of the newest bucket
    new_rows: float = 0  # since the last fit
    new_buckets: int = 0  # since the ledger was coarsened

    emq: dict[str, float] = {}
    last_state: State = "too_few_rows"
    last_estimate: float | None = None

    @property
    def alerting(self) -> bool:
        return bool(self.shift.since or self.unusual.since)

    def move_clock(self, step: Step) -> None:
        self.traffic = self.traffic.moved(step)
        self.shift, self.unusual = self.shift.moved(step), self.unusual.moved(step)
        for name in ("judged_until", "fitted_until", "level_since", "stepped"):
            setattr(self, name, step.move_one(getattr(self, name)))
        self.stepped = step.now if abs(step.seconds) > SLOT else self.stepped


class Segment:
    def __init__(
        self,
        model: Model,
        name: str,
        state: SegmentState,
        ledger: Ledger,
        codes: list[int],
        enter: Callable[[Buckets], None],
        coarsen: Callable[[], None],
    ) -> None:
        """`codes` are the running versions'. `enter` adds buckets, with their labels."""
        self.model = model
        self.name = name
        self.state = state
        self.ledger = ledger
        self.codes = codes
        self._enter, self._coarsen = enter, coarsen
        self.baseline = model.baselines.get(name)
        self._changes: ChangeDetector | None = None
        self._usual: Usual | None = None
        self._past: Stretches | None = None
        self._lacking: tuple[object, str] = (None, "")
        self.just_ended: dict[str, tuple[float, float]] = {}  # at a turn: a move's start and end
        settings = (model.config.alert, model.labels, codes, model.quantifier.name)
        self._settings = f"{xxh3_64_intdigest(repr(settings).encode()):x}"
        if not self.baseline:
            state.shift = Incident()

    def past(self, buckets: Buckets | None = None) -> Stretches:
        buckets = self.ledger.buckets if buckets is None else buckets
        if self._past and self._past.buckets is buckets:
            return self._past
        past = Stretches(buckets, self.ledger.profiles, self.model.labels.sampling)
        self._past = past if buckets is self.ledger.buckets else None
        return past

    @property
    def stale_at(self) -> float:
        """When its silence will have lasted too long."""
        traffic = self.state.traffic
        if not (self.model.in_time_order and traffic.heard):
            return math.inf
        return traffic.heard + (self.model.config.stale_seconds or traffic.usual_silence())

    @property
    def lead(self) -> Profile:
        """The profile in whose units the alerts read the scores."""
        quantifier, buckets = self.model.versions[0].quantifier_of(self.name), self.ledger.buckets
        if quantifier.reference is None and len(buckets):
            return self.ledger.profiles[buckets.references[-1]]
        return quantifier.profile

    @property
    def usual(self) -> Usual | None:
        if self._usual is None and self.state.has_usual:
            self._fit()
        return self._usual

    @property
    def misfits(self) -> list[Misfits]:
        return [self.state.misfits[code] for code in self.codes if code in self.state.misfits]

    def advance(
        self, now: float, share: Callable[[Floats], Floats], before: Before, *, amended: bool
    ) -> Iterator[float]:
        """Close what has ended by now. It pauses at the time of each turn of an alert.

        `share` gives its part of the false-alarm budget at some times. A ledger that has been
        `amended`, as by late labels, has its newest bucket judged again unless a newer one closes.
        """
        state, closed = self.state, self.ledger.close(now, self.model.config.interval)
        if not (closed or amended or state.judged_by not in ("", self._settings)):
            yield from self._after_silence(min(now, self.ledger.open_since))
            return
        new = self.ledger.buckets[:0]
        changes: Floats = np.empty(0)
        if closed:
            new, rows = closed
            changes = self._change_points(rows.between(state.judged_until - SLOT, math.inf))
        if late := int(new.times.searchsorted(state.judged_until, "right")):
            self._enter(new[:late])
            if new.rows[:late][new.days[:late] < state.day].sum() >= REFIT_ROWS:
                self.learn(state.fitted_until if state.has_usual else self._day_start())
        new, changed = new[late:], late or amended or state.judged_by not in ("", self._settings)
        if changed and not len(new) and len(self.ledger.buckets):
            yield from (now for _ in self._judge(len(self.ledger.buckets) - 1, share, before, now))
        while len(new):
            before(float(new.times[0]))
            changes = self._count_changes(changes, float(new.times[0]))
            yield from self._after_silence(float(new.starts[0]))
            if new.days[0] != state.day and state.new_rows >= REFIT_ROWS:
                yield from self._new_day(float(new.times[0]))
            elif state.new_buckets >= MOST_NEW_BUCKETS:
                self._coarsen()
                state.new_buckets = 0
            part, new = new[: (count := self._together(new, changes))], new[count:]
            self._enter(part)
            state.day, state.new_rows = int(part.days[-1]), state.new_rows + float(part.rows.sum())
            state.new_buckets += len(part)
            first = int(self.ledger.buckets.times.searchsorted(part.times[0]))
            yield from self._judge(first, share, before)
        self._count_changes(changes, math.inf)
        yield from self._after_silence(min(now, self.ledger.open_since))

    def judge_all(self, share: Callable[[Floats], Floats]) -> None:
        """A heap of rows is one stretch."""
        if len(self.ledger.buckets):
            list(self._judge(len(self.ledger.buckets) - 1, share, unheeded))

    def _together(self, new: Buckets, changes: Floats) -> int:
        """How many of these come before the next change point, or the next time for learning."""
        state, cuts = self.state, np.zeros(len(new), bool)
        rows = state.new_rows + new.rows.cumsum()[:-1]
        cuts[1:] = (new.days[1:] != new.days[:-1]) & (rows >= REFIT_ROWS)
        cuts[1:] |= np.arange(1, len(new)) + state.new_buckets >= MOST_NEW_BUCKETS
        cuts[1:] |= new.starts[1:] - new.times[:-1] > self._longest_silence
        if self.model.quantifier.reference is None:
            cuts[1:] |= new.references[1:] != new.references[:-1]
        cuts[1:] |= new.times[1:] > changes.min(initial=math.inf)
        cuts[1:] &= new.times[1:] > new.times[:-1]
        return int(cuts.argmax()) or len(new)

    @property
    def _longest_silence(self) -> float:
        """A segment's or a class's alerts end after this, so as not to stay on for ever."""
        is_part = self.name or self.model.is_head
        return max(MONTH, self.model.span.seconds) if is_part else math.inf

    def is_gone(self, now: float) -> bool:
        """A segment that has long been silent is no longer reported. Its periods stay."""
        last = max(self.state.traffic.last_score or -math.inf, self.ledger.file_end)
        return now - last > self._longest_silence and not (self.state.alerting or self.misfits)

    def _after_silence(self, time: float) -> Iterator[float]:
        state, classes = self.state, self.model.classes
        if (end := state.judged_until + self._longest_silence) <= time and (
            state.alerting or state.misfits
        ):
            state.shift, state.unusual = (
                each.ended(end, classes) for each in (state.shift, state.unusual)
            )
            state.misfits = {}
            yield end

    # The usual.

    def _new_day(self, now: float) -> Iterator[float]:
        state, buckets = self.state, self.ledger.buckets
        self._coarsen()
        state.new_rows = state.new_buckets = 0
        until, moves = float(buckets.times[-1]), state.unusual.moves.values()
        if not moves:
            self.learn(until)
            return
        # A change that has lasted a week, with rows on most days, becomes the usual.
        began = max(move.grew_from for move in moves)
        during = buckets.between(began, math.inf)
        lasted = len(np.unique(during.days)) > 3 and during.rows.sum() >= BLOCK_ROWS
        if lasted and now - max(move.grew for move in moves) >= WEEK:
            state.level_since, state.unusual = began, state.unusual.ended(until, self.model.classes)
            self.learn(until)
            yield now
        elif (began := min(move.began for move in moves)) < state.fitted_until:
            self.learn(began)

    def _day_start(self) -> float:
        buckets = self.ledger.buckets
        return float(buckets.times[buckets.days < self.state.day].max(initial=-math.inf))

    def learn(self, until: float) -> None:
        """Fit the usual on the buckets that end by this time."""
        self.state.fitted_until = until
        self._fit()

    def take_history(self, given: Ledger | None, today: int) -> None:
        """A file's buckets count for the usual at once, and raise no unusual alert."""
        state, ledger = self.state, self.ledger
        ledger.replace_file(given or Ledger(ledger.classes, {}, ledger.reader, ledger.zone))
        if len(ledger.buckets):
            first = min(state.traffic.first_score, float(ledger.buckets.starts[0]))
            state.traffic, state.day = (
                msgspec.structs.replace(state.traffic, first_score=first),
                max(state.day, today),
            )
        began = min((move.began for move in state.unusual.moves.values()), default=math.inf)
        self.learn(min(self._day_start(), began))

    def lacking(self) -> str | None:
        """Why there is no usual yet."""
        if self.state.has_usual or not self.model.in_time_order:
            return None
        earlier = (buckets := self.ledger.buckets).days < self.state.day
        if (rows := (self.state.day, buckets.rows @ earlier)) != self._lacking[0]:
            missing = usual.missing(buckets[earlier])
            self._lacking = rows, missing or "it is learnt at the next midnight"
        return self._lacking[1]

    def _fit(self) -> None:
        state, buckets = self.state, self.ledger.buckets
        past = buckets[: int(buckets.times.searchsorted(state.fitted_until, "right"))]
        if usual.missing(past):
            # What was once learnt stays so, even if an incident turns out to have begun in it.
            state.has_usual = state.has_usual and not usual.missing(past := buckets)
            if not state.has_usual:
                self._usual, state.unusual = None, Incident()
                return
        in_doubt, earlier = past.starts[0] < state.stepped, past.between(-math.inf, state.stepped)
        if (
            in_doubt
            and state.fitted_until >= state.stepped + WEEK
            and not usual.missing(past[len(earlier) :])
        ):
            past, in_doubt = past[len(earlier) :], False
        elif in_doubt and not usual.missing(earlier):
            past = earlier
        lead = self.lead
        terms = evidence.score_terms(past, self.ledger.profiles, lead)
        found = usual.fit(
            past, terms, self.epochs(past), _rollout_steps(lead, terms), self.ledger.zone
        )
        self._usual, state.has_usual = found.without_rhythm() if in_doubt else found, True

    def epochs(self, buckets: Buckets) -> Integers:
        """See `usual.fit`."""
        codes, which = np.unique(buckets.references, return_inverse=True)
        names = (self.ledger.profiles[code].reference for code in codes.tolist())
        even = np.array([xxh3_64_intdigest(name.encode()) >> 2 << 1 for name in names], np.int64)
        epochs: Integers = even[which] + (buckets.times > self.state.level_since)
        return epochs

    # The alerts.

    def _judge(
        self,
        first: int,
        share: Callable[[Floats], Floats],
        before: Before,
        now: float | None = None,
    ) -> Iterator[float]:
        """The buckets from this one on. A turn dates from its bucket's end, or else from `now`."""
        state, model, past = self.state, self.model, self.past()
        buckets, found = past.buckets, self.usual
        ends = np.append(firsts_of(buckets.times[first:])[1:] + first, len(buckets))
        times, shares = buckets.times[ends - 1], share(buckets.times[ends - 1])
        state.judged_until = max(state.judged_until, float(times[-1]))
        state.judged_by = self._settings
        if buckets.from_file[-1]:
            return
        if past.beside.any():
            self.ledger.buckets = buckets = self._with_spoilt(past, first, ends)
            past = self.past()
        turns: list[tuple[int, str, Any]] = []
        if found or self.baseline:
            epochs = self.epochs(buckets) if found else ends
            scene = Scene(model, past, ends, self.lead, found, epochs, shares)
            unusual = scene.unusual(state.unusual, self.ledger.file_end)
            shift = scene.shift(state.shift, self.baseline) if self.baseline else ()
            turns += [(turn.at, "unusual", turn) for turn in unusual]
            turns += [(turn.at, "shift", turn) for turn in shift]
        turns += self._misfit_turns(past, ends, shares)

        marks, marked, told = buckets.marks.copy(), first, self._told()
        turns.sort(key=lambda turn: turn[0])
        for place, (at, alert, turn) in enumerate(turns):
            marks[marked : ends[at] - 1] |= self.marks()
            marked, time = ends[at] - 1, float(times[at]) if now is None else now
            before(time)
            if alert == "misfit":
                version, misfits = turn
                state.misfits = state.misfits | {
                    version: misfits.dated(state.misfits.get(version), time)
                }
            else:
                incident = getattr(state, alert).after(
                    time, turn.view, turn.moves, renewing=alert == "unusual"
                )
                self.just_ended |= incident.ends_of(getattr(state, alert), time)
                setattr(state, alert, incident)
            if (place + 1 == len(turns) or turns[place + 1][0] > at) and told != (
                told := self._told()
            ):
                yield time
                self.just_ended = {}
        marks[marked:] |= self.marks()
        levels = buckets.levels.copy()
        if found:
            levels[first:, evidence.watched(self.lead)] = found.level.mean
        self.ledger.buckets = buckets.replace(marks=marks, levels=levels)

    def _with_spoilt(self, past: Stretches, first: int, ends: Integers) -> Buckets:
        """Marks the new entries of a version that spoils the window which ends with them."""
        buckets, marks = past.buckets, past.buckets.marks.copy()
        sizes = np.diff(ends, prepend=first)
        for version in np.unique(buckets.versions[first:]).tolist():
            firsts, _ = self._windows(past, ends, version)
            if not past.beside[firsts.min() :].any():
                continue
            parts, own = list(past.by_profile(firsts, ends)), buckets.versions[first:] == version
            for (profile, _), spoilt in zip(parts, past.spoilt(parts, firsts, ends), strict=True):
                summed = own & (buckets.references[first:] == profile.code)
                marks[first:][spoilt.repeat(sizes) & summed] |= SPOILT
        return buckets.replace(marks=marks)

    def _windows(self, past: Stretches, ends: Integers, version: int) -> tuple[Integers, Mask]:
        """Where the windows begin in which a version is tested, and whether it is out of use.

        A window of so many rows reaches further back for a canary's few. The version is out of use
        once it has been silent for as long as that.
        """
        span, buckets, before = self.model.span, past.buckets, past.rows_before
        firsts = span.firsts(buckets.times, before, ends)
        if (own := buckets.versions == version).all():
            return firsts, np.zeros(len(ends), bool)
        own_before = np.append(0, (buckets.rows * own).cumsum())
        fewest = msgspec.structs.replace(span, rows=min(span.rows, self.model.min_rows))
        further = np.maximum(fewest.firsts(buckets.times, own_before, ends), own.argmax())
        after_last = own_before.searchsorted(own_before[ends])
        silent = before[ends] - before[after_last] > before[after_last] - before[further]
        return np.minimum(firsts, further), silent & (after_last <= firsts)

    def _told(self) -> object:
        """What an event would tell of."""
        shift, unusual = self.state.shift, self.state.unusual
        misfits = [each.since for each in self.misfits if each.since]
        return shift.since, shift.class_since, unusual.since, unusual.class_since, misfits

    def marks(self) -> Integers:
        state, misfits = self.state, MISFIT * any(each.since for each in self.misfits)
        shift, unusual = state.shift.class_since, state.unusual.class_since
        marks = [
            SHIFT * (name in shift) + UNUSUAL * (name in unusual) + misfits
            for name in self.model.classes
        ]
        return np.array(marks, np.uint8)

    def _misfit_turns(
        self, past: Stretches, ends: Integers, shares: Floats
    ) -> Iterator[tuple[int, str, Any]]:
        buckets, config = past.buckets, self.model.config
        rate = MISFIT_BUDGET * shares / config.alert.false_alarm_every
        z = normal_quantile(rate * config.interval)
        for version in self.codes:
            own = np.flatnonzero(buckets.versions[: ends[-1]] == version)
            if not len(own):
                continue
            # Each window is read by the profile of its newest rows of this version.
            codes = buckets.references[own[np.maximum(own.searchsorted(ends) - 1, 0)]]
            state, runs = self.state.misfits.get(version, Misfits()), firsts_of(codes).tolist()
            firsts, unused = self._windows(past, ends, version)
            for start, end in zip(runs, [*runs[1:], len(ends)], strict=True):
                run = slice(start, end)
                windows = ends[run], firsts[run], unused[run]
                turns = misfit.follow(state, self.model, past, int(codes[start]), *windows, z[run])
                for at, state in turns:
                    yield start + at, "misfit", (version, state)

    def recall(self, rows: Rows) -> None:
        """Rows that the ledger has already summed, such as the window's after a restart."""
        self.ledger.recall(rows)
        self._change_points(rows)

    def _change_points(self, rows: Rows) -> Floats:
        """The times of those among these new rows."""
        own = dict(rows.by_version()).get(self.codes[0]) if self.model.change_points else None
        if own is None or not len(rows := rows[own]):
            return np.empty(0)
        self._changes = self._changes or ChangeDetector(rows.scores.shape[1])
        weights = rows.copies * rows.weights
        found = self._changes.update(self.model.quantifier.calibration.apply(rows.scores), weights)
        return rows.times[found]

    def _count_changes(self, changes: Floats, until: float) -> Floats:
        """Gives those that are left for later."""
        if count := int(changes.searchsorted(until)):
            self.state.change_points += count
            self.state.last_change = float(changes[count - 1])
        return changes[count:]


def _rollout_steps(lead: Profile, terms: Floats) -> Floats:
    """By watched class: how far a new reference may move the mean score's log-odds."""
    watched, mix = evidence.watched(lead), lead.expected_mix
    mean = terms[evidence.SCORES].sum(axis=1) / (terms[evidence.WEIGHT].sum(axis=1) + 1e-300)
    drift = ROLLOUT_DRIFT * (evidence.logit(mean) - evidence.logit(mix[watched]))
    error = lead.score_variances @ (mix**2 / lead.voting.class_rows) / (mix * (1 - mix)) ** 2
    steps: Floats = np.sqrt(2 * error[watched] + drift**2)
    return steps
