"""One segment's shift alert. It reads the window until the usual is learnt, and then history."""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask, is_constant
from monitor.config.values import spell_duration
from monitor.drift.cycle import filling
from monitor.drift.entities import Entities
from monitor.drift.margin import Margin, leniency
from monitor.drift.recent import Recent, thresholds
from monitor.drift.response import Response
from monitor.drift.shift import (
    CLEARING_TOLERANCE,
    NO_ROWS,
    Parts,
    Shift,
    ShiftTest,
    nested_starts,
    shortest_part,
    threshold,
)
from monitor.drift.unusual import OVER_Z
from monitor.drift.usual import SHORTEST_ROWS
from monitor.model import Baseline, Model
from monitor.quantify.correction import ClassProfiles
from monitor.quantify.hedge import Shares
from monitor.rows import Rows
from monitor.tracking.alerts.move import Hedge, Move, measure
from monitor.tracking.alerts.unusual import UNUSUAL_BUDGET
from monitor.tracking.clock import ClockStep
from monitor.tracking.history import History, moved

SHIFT_BUDGET = 0.5  # its share of the false-alarm budget, until the unusual alert takes its own
# In a first cycle nothing can stand in for missing rows, so a silence of this part restarts it.
FIRST_CYCLE_SILENCE = 1 / 12
WIDEST = 0.9  # interval that still says something

# The estimate for the rows of one part, without those of a shorter part unless that is -1.
Measure = Callable[[int, int], Shares]


class Shifted(msgspec.Struct, frozen=True):
    way: int
    rows: float  # that showed it
    move: Move


class ShiftState(msgspec.Struct, omit_defaults=True):
    """Classes go by name, so that this outlasts a change in their order."""

    since: float | None = None
    class_since: dict[str, float] = {}  # the classes that are firing
    shifted: dict[str, Shifted] = {}
    back_since: dict[str, float] = {}  # earlier rows in history belong to a shift that is over
    whole_since: float | None = None  # from here on, no row was lost and no cycle missed

    def clear(self) -> None:
        self.since, self.class_since, self.shifted = None, {}, {}


class ShiftAlert:
    def __init__(
        self, model: Model, baseline: Baseline, history: History, state: ShiftState
    ) -> None:
        self._model, self._baseline, self._history, self._state = model, baseline, history, state
        self._test: tuple[ClassProfiles, Floats, ShiftTest] | None = None

    def observe(self, times: Floats, last_score: float | None) -> None:
        """Take the times of new rows, in order, and that of the newest before them."""
        if last_score is None:
            self._state.whole_since = float(times[0])
        if cycle := self._model.span.cycle:
            silent = np.diff(np.maximum(times, last_score or 0), prepend=last_score or times[0])
            first = min(
                self._history.buckets.starts[:1].min(initial=math.inf), last_score or times[0]
            )
            longest = np.where(times - silent < first + cycle, FIRST_CYCLE_SILENCE, 1) * cycle
            if (silent > longest).any():
                self._state.whole_since = float(times[silent > longest][-1])

    def move_clock(self, step: ClockStep) -> None:
        state = self._state
        state.whole_since = state.whole_since and step.apply_to(state.whole_since)
        state.back_since = {name: moved(time, step) for name, time in state.back_since.items()}

    def waiting(self, now: float) -> str | None:
        """Why it cannot fire yet, if it cannot."""
        if (cycle := self._model.span.cycle) and not self._whole_cycles(now, cycle):
            return f"the shift alert is waiting for a whole cycle of {spell_duration(cycle)}"
        return None

    def judge_window(
        self,
        rows: Rows,
        new_rows: int,
        response: Response,
        hedge: Hedge,
        now: float,
        chance: float,
        margin: Margin,
    ) -> None:
        if (weights := rows.weighting()) is not None and not weights.all():
            rows = rows[weights > 0]
        if not len(rows) or not (starts := self._starts(rows.times, now)):
            return
        test = self._test_for(response.profiles, self._baseline.mix)
        weights, times = rows.weighting(), rows.times[starts[::-1]]
        lengths = len(rows) - np.array(starts[::-1], float)
        z = threshold(SHIFT_BUDGET * chance, len(test.baseline), new_rows / lengths)
        margins = margin.of(lengths[:, None])

        def judged(novelty: Floats | None) -> tuple[Parts, Shift]:
            parts = test.parts_of_rows(rows.calibrated, weights, novelty, starts)
            parts = self._filled(test, response, parts, times, now)
            return parts, test.judge(
                parts, z, *self._firing(), self._model.config.alert.tolerance, margins
            )

        parts, shift = judged(None)
        # Counting each entity's rows takes time, and is seldom needed.
        if shift.ways.any() and not (is_constant(rows.entities) and not rows.entities[0]):
            parts, shift = judged(Entities().novelty(rows.times, rows.entities))

        def measured(part: int, back: int) -> Shares:
            piece = rows[starts[-1 - part] : None if back < 0 else starts[-1 - back]]
            cut = Parts(parts.means[[part]], parts.rows[[part]])
            if back >= 0:
                cut = test.parts_of_rows(piece.calibrated, piece.weighting(), None, [0])
            score = np.average(piece.calibrated, 0, piece.weighting()).astype(float)
            count = max(float(cut.rows.min()), 1)
            return hedge(score, response.shares(test.unmixed(cut.means[0]), count))

        self._record(test, parts, shift, times, measured, now, margin)

    def judge_history(
        self,
        recent: Recent,
        response: Response,
        hedge: Hedge,
        now: float,
        chance: float,
        margin: Margin,
    ) -> None:
        state, classes, config = self._state, self._model.classes, self._model.config
        test = self._test_for(response.profiles, response.profiles.prior)
        firing, ways = self._firing()
        state.whole_since = now  # in case a reload sets `cycle`
        times, rows = recent.begins[:, 0], recent.stretches.rows
        times = np.append(times, min(recent.usual.level_start, times[-1]))
        counts = times[:, None] >= [state.back_since.get(name, -math.inf) for name in classes]
        # A history file's rows count only through the level, and once live rows have come.
        counts &= np.append(times[:-1], times[0])[:, None] >= self._history.learnt_until
        parts = test.parts_of_history(recent)
        parts = parts._replace(rows=np.where(counts, parts.rows, NO_ROWS))
        rate = (SHIFT_BUDGET - UNUSUAL_BUDGET) * chance / config.interval
        z = thresholds(recent.usual, np.vstack([rows, rows[-1]]), rate)
        margins = margin.of(np.vstack([rows[:, :1], math.inf]))  # The level stands still.
        shift = test.judge(parts, z, firing, ways, config.alert.tolerance, margins)
        if margin.size and (shift.back[~firing] >= 0).any():
            # An end is remembered even if no event tells of it, so a margin must not bring it.
            exact = test.judge(parts, z, firing, ways, config.alert.tolerance)
            back = np.where(exact.ways != 0, exact.back, -1)
            shift = shift._replace(back=np.where(firing, shift.back, back))
        # History would show a shift for days after its end, so there the end clears the alert.
        if (over := (shift.back >= 0) & (shift.ways != 0)).any():
            state.back_since |= {
                classes[k]: float(times[shift.back[k]]) for k in np.flatnonzero(over)
            }
            state.shifted = {n: s for n, s in state.shifted.items() if not over[classes.index(n)]}
            shift = shift._replace(ways=shift.ways * ~over)

        def measured(part: int, _: int) -> Shares:
            return measure(self._history.buckets.between(times[part], math.inf), response, hedge)

        stretches = Parts(parts.means[:-1], parts.rows[:-1])
        self._record(test, stretches, shift, times, measured, now, margin)

    def _record(
        self,
        test: ShiftTest,
        parts: Parts,
        shift: Shift,
        times: Floats,
        measured: Measure,
        now: float,
        margin: Margin,
    ) -> None:
        """`parts` are those of the newest rows. `shift` may point past them, to the level."""
        state, classes = self._state, self._model.classes
        if not shift.ways.any() and not state.class_since:
            return
        shifted, figures = self._unrefuted(test, parts), dict[tuple[int, int], Shares]()
        rows = np.broadcast_to(parts.rows, parts.means.shape)
        for k in np.flatnonzero(shift.ways).tolist():
            name, way, part, back = classes[k], *(int(each[k]) for each in shift)
            if (part, back) not in figures:
                figures[part, back] = measured(part, back)
            # Votes magnify drift that is no label shift, so the best estimate must agree with them.
            shares = figures[part, back]
            # Where nearly any share is possible, the alert does not begin. Without a reference it
            # also ends, as the scores then contradict the prior that it rested on.
            stays = name in state.class_since and self._model.quantifier.reference is not None
            if shares.upper[k] - shares.lower[k] > WIDEST and not stays:
                continue
            power = CLEARING_TOLERANCE ** (2 * leniency(name in state.class_since, margin.size))
            beyond = test.beyond(
                shares.prevalence, self._model.config.alert.tolerance**power, np.inf
            )
            if beyond[k] and way * (shares.prevalence[k] - test.baseline[k]) > 0:
                move = Move.of(
                    shares, k, float(times[part]), float(times[back]) if back >= 0 else None
                )
                shifted[name] = Shifted(way, float(rows[min(part, len(rows) - 1), k]), move)
        turned = {n for n, each in state.shifted.items() if shifted.get(n, each).way != each.way}
        state.class_since = {
            n: now if n in turned else state.class_since.get(n, now) for n in shifted
        }
        state.shifted, state.since = shifted, (state.since or now) if shifted else None

    def _unrefuted(self, test: ShiftTest, parts: Parts) -> dict[str, Shifted]:
        """Shifts that stay although the rows are now too few to show them, as after a rollout."""
        shifted, classes = self._state.shifted, self._model.classes
        rows = np.broadcast_to(parts.rows, parts.means.shape).max(axis=0)
        if not (
            held := [
                k for k, n in enumerate(classes) if n in shifted and rows[k] < shifted[n].rows / 2
            ]
        ):
            return {}
        shares = test.baseline.copy()
        shares[held] = [shifted[classes[k]].move.share for k in held]
        stays = test.beyond(shares, self._model.config.alert.tolerance**CLEARING_TOLERANCE, np.inf)
        stays &= test.shortfall(test.unmixed(parts.means), parts.rows, shares).max(axis=0) < OVER_Z
        stays &= self._firing()[1] * (shares - test.baseline) > 0
        return {classes[k]: shifted[classes[k]] for k in np.flatnonzero(stays)}

    def _firing(self) -> tuple[Mask, Integers]:
        """Which classes are, and which way."""
        state, classes = self._state, self._model.classes
        ways = [state.shifted[name].way if name in state.shifted else 0 for name in classes]
        return np.array([name in state.class_since for name in classes]), np.array(ways)

    def _test_for(self, profiles: ClassProfiles, anchor: Floats) -> ShiftTest:
        if self._test is None or self._test[0] is not profiles or self._test[1] is not anchor:
            self._test = profiles, anchor, ShiftTest(profiles, *self._baseline, anchor)
        return self._test[2]

    def _filled(
        self, test: ShiftTest, response: Response, parts: Parts, times: Floats, now: float
    ) -> Parts:
        """With the rows that an outage took from a cycle, as they were in the one before."""
        if not (cycle := self._model.span.cycle) or not self._model.in_time_order:
            return parts
        # A part begins a whole number of cycles ago, though its first row may be much later.
        begins = now - np.ceil((now - times) / cycle - 1e-9).clip(1) * cycle
        if not (holes := filling(self._history.buckets, cycle, float(begins[-1]), now)):
            return parts
        added = (holes.times > begins[:, None]) * holes.weights
        held = np.array([[self._history.buckets.between(at, math.inf).weight()] for at in begins])
        total = np.maximum(held + added.sum(axis=1, keepdims=True), 1e-30)
        means = (
            parts.means
            + (added @ test.mixed(response.votes(holes.means)) - (total - held) * parts.means)
            / total
        )
        return parts._replace(means=means)

    def _starts(self, times: Floats, now: float) -> list[int]:
        model, state, cycle = self._model, self._state, self._model.span.cycle
        if not model.in_time_order:
            return [0]
        if cycle is None:
            state.whole_since = float(times[0])  # in case a reload sets `cycle`
            return nested_starts(len(times), shortest_part(model.min_rows))
        reach = math.ceil((now - times[0]) / cycle - 1e-9)
        state.whole_since = max(state.whole_since or now, now - reach * cycle)
        cycles = self._whole_cycles(now, cycle)
        lengths = [cycles >> halvings for halvings in range(cycles.bit_length())]
        starts = np.unique(times.searchsorted(now - cycle * np.array(lengths), "right"))
        enough: list[int] = starts[starts <= len(times) - SHORTEST_ROWS].tolist()
        return enough

    def _whole_cycles(self, now: float, cycle: float) -> int:
        return max(math.floor((now - (self._state.whole_since or now)) / cycle + 1e-3), 0)
