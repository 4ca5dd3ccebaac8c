"""Judges one track's shift and misfit alerts, and writes the verdicts into its memory."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from monitor.arrays import Floats
from monitor.config.values import spell_duration
from monitor.drift.misfit import MisfitTest, contradicted
from monitor.drift.shift import ShiftTest, nested_starts, shortest_part
from monitor.quantify.quantifier import Estimate, Quantifier, effective_rows
from monitor.tracking.memory import Memory
from monitor.tracking.plan import Baseline, Plan
from monitor.tracking.rows import Prepared
from monitor.tracking.stretch import Audited

# Shares of the false-alarm budget. The rest is left for the audit's contradictions.
SHIFT_BUDGET, MISFIT_BUDGET = 0.5, 0.2

# Segments that share a reference share its cells.
_MISFIT_TESTS: WeakKeyDictionary[Quantifier, MisfitTest] = WeakKeyDictionary()


class Alerts:
    def __init__(self, plan: Plan, quantifier: Quantifier, baseline: Baseline | None) -> None:
        self._plan, self._quantifier, self._baseline = plan, quantifier, baseline
        self._shift_test: ShiftTest | None = None
        self.misfit_test = None
        if quantifier.reference is not None:
            if quantifier not in _MISFIT_TESTS:
                _MISFIT_TESTS[quantifier] = MisfitTest(*quantifier.reference)
            self.misfit_test = _MISFIT_TESTS[quantifier]

    def judge(
        self,
        memory: Memory,
        rows: Prepared,
        new_rows: int,
        estimate: Estimate,
        now: float,
        chance: float,
    ) -> None:
        weights = rows.uneven_weights()
        if self._baseline is not None and (starts := self._starts(memory, rows.times, now)):
            if self._shift_test is None or self._quantifier.profiles is None:
                profiles = self._quantifier.profiles or self._quantifier.profiles_for(
                    rows.calibrated, estimate.emq + 1 / len(rows)
                )
                self._shift_test = ShiftTest(profiles, *self._baseline)
            classes = self._quantifier.classes
            firing = np.array([name in memory.shifted for name in classes])
            tolerance = self._plan.config.alert.tolerance
            shift = self._shift_test.judge(
                rows.calibrated, weights, starts, new_rows, firing, tolerance, SHIFT_BUDGET * chance
            )
            recent = np.clip(estimate.prevalence + shift.lead, 0, 1)
            memory.shifted = {classes[k]: float(recent[k]) for k in shift.firing.nonzero()[0]}
            memory.shift_since = (memory.shift_since or now) if memory.shifted else None

        if self.misfit_test is not None:
            share = self.misfit_test.unexplained(
                *(rows.predicted, rows.confidence, weights, effective_rows(len(rows), weights)),
                estimate.prevalence,
                firing=memory.score_misfit is not None,
                chance=MISFIT_BUDGET * chance,
            )
            memory.score_misfit = (
                None
                if share is None
                else f"{share:.0%} of the scores fit no mix of the reference's classes"
            )

    def judge_audit(self, memory: Memory, audited: Audited) -> None:
        audit, estimate = audited.audit, audited.estimate
        worst = contradicted(audit, estimate, audited.rows, firing=memory.audit_misfit is not None)
        memory.audit_misfit = (
            None
            if worst is None
            else f'late labels put "{self._quantifier.classes[worst]}" at '
            f"{audit.prevalence[worst]:.1%} where the scores said {estimate.prevalence[worst]:.1%}"
        )

    def waiting(self, memory: Memory, now: float) -> str | None:
        """Why the shift alert cannot fire yet, if it cannot."""
        cycle = self._plan.span.cycle
        if cycle and self._baseline and not _whole_cycles(memory, now, cycle):
            return f"the shift alert is waiting for a whole cycle of {spell_duration(cycle)}"
        return None

    def _starts(self, memory: Memory, times: Floats, now: float) -> list[int]:
        plan, cycle = self._plan, self._plan.span.cycle
        if not plan.in_time_order:
            return [0]
        if cycle is None:
            memory.whole_since = float(times[0])  # in case a reload sets `cycle`
            return nested_starts(len(times), shortest_part(plan.min_rows))
        reach = math.ceil((now - times[0]) / cycle - 1e-9)
        memory.whole_since = max(memory.whole_since or now, now - reach * cycle)
        cycles = _whole_cycles(memory, now, cycle)
        lengths = [cycles >> halvings for halvings in range(cycles.bit_length())]
        starts = np.unique(times.searchsorted(now - cycle * np.array(lengths), "right"))
        enough: list[int] = starts[starts <= len(times) - 20].tolist()
        return enough


def _whole_cycles(memory: Memory, now: float, cycle: float) -> int:
    return max(math.floor((now - (memory.whole_since or now)) / cycle + 1e-3), 0)
