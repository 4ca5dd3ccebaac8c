"""One segment's shift alert."""

import math

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.config.values import spell_duration
from monitor.drift.shift import ShiftTest, nested_starts, shortest_part
from monitor.model import Baseline, Model
from monitor.quantify.quantifier import Estimate, Quantifier
from monitor.rows import Rows
from monitor.tracking.clock import ClockStep

SHIFT_BUDGET = 0.5  # its share of the false-alarm budget


class ShiftState(msgspec.Struct, omit_defaults=True):
    """Classes go by name, so that this outlasts a change in their order."""

    since: float | None = None
    class_since: dict[str, float] = {}  # the classes that are firing
    recent: dict[str, float] = {}
    whole_since: float | None = None  # from here on, no row was lost and no cycle missed

    def clear(self) -> None:
        self.since, self.class_since, self.recent = None, {}, {}


class ShiftAlert:
    def __init__(self, model: Model, baseline: Baseline, state: ShiftState) -> None:
        self._model, self._baseline, self._state = model, baseline, state
        self._test: tuple[Quantifier, ShiftTest] | None = None

    def observe(self, times: Floats, last_score: float | None) -> None:
        """Take the times of new rows, in order, and that of the newest before them."""
        if last_score is None:
            self._state.whole_since = float(times[0])
        if cycle := self._model.span.cycle:
            silent = np.diff(np.maximum(times, last_score or 0), prepend=last_score or times[0])
            if silent.max() > cycle:
                self._state.whole_since = float(times[silent > cycle][-1])

    def move_clock(self, step: ClockStep) -> None:
        self._state.whole_since = self._state.whole_since and step.apply_to(self._state.whole_since)

    def judge(
        self,
        quantifier: Quantifier,
        rows: Rows,
        new_rows: int,
        estimate: Estimate,
        now: float,
        chance: float,
    ) -> None:
        if not (starts := self._starts(rows.times, now)):
            return
        if self._test is None or self._test[0] is not quantifier or quantifier.profiles is None:
            profiles = quantifier.profiles or quantifier.profiles_for(
                rows.calibrated, estimate.emq + 1 / len(rows)
            )
            self._test = (quantifier, ShiftTest(profiles, *self._baseline))
        state, classes = self._state, self._model.classes
        firing = np.array([name in state.class_since for name in classes])
        tolerance, chance = self._model.config.alert.tolerance, SHIFT_BUDGET * chance
        shift = self._test[1].judge(
            rows.calibrated, rows.weighting(), starts, new_rows, firing, tolerance, chance
        )
        recent = np.clip(estimate.prevalence + shift.lead, 0, 1)
        state.recent = {classes[k]: float(recent[k]) for k in shift.firing.nonzero()[0]}
        state.class_since = {name: state.class_since.get(name, now) for name in state.recent}
        state.since = (state.since or now) if state.recent else None

    def waiting(self, now: float) -> str | None:
        """Why it cannot fire yet, if it cannot."""
        if (cycle := self._model.span.cycle) and not self._whole_cycles(now, cycle):
            return f"the shift alert is waiting for a whole cycle of {spell_duration(cycle)}"
        return None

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
        enough: list[int] = starts[starts <= len(times) - 20].tolist()
        return enough

    def _whole_cycles(self, now: float, cycle: float) -> int:
        return max(math.floor((now - (self._state.whole_since or now)) / cycle + 1e-3), 0)
