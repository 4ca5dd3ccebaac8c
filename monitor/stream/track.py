"""The whole model, or one segment, from tick to tick."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from monitor.arrays import Floats
from monitor.config.values import spell_duration
from monitor.drift.changes import ChangeDetector
from monitor.quantify.performance import Performance, expected_performance
from monitor.quantify.quantifier import Estimate, Quantifier
from monitor.stream.alerts import Alerts
from monitor.stream.memory import Memory
from monitor.stream.plan import Plan
from monitor.stream.report import ClassReport, Report, State
from monitor.stream.rows import Prepared, Waiting
from monitor.stream.stretch import Audited, audit_stretch

LATE_SECONDS = 900
HARD_LABELS = (
    "every score is 0 or 1, unlike the reference's: the server is sending predicted labels. "
    "Set it to send probabilities"
)


@dataclass(frozen=True)
class _Reading:
    estimate: Estimate
    predicted: Floats
    expected: Performance


class Track:
    def __init__(self, plan: Plan, segment: str, memory: Memory) -> None:
        self._plan, self._segment, self.memory = plan, segment, memory
        self._baseline = plan.baselines.get(segment)
        if self._baseline is None:
            memory.shifted, memory.shift_since = {}, None
        if plan.config.labels.sampling is None:
            memory.audit_misfit = None
        self._basis: Quantifier | None = None
        self._reading: _Reading | None = None
        self._audited: Audited | None = None
        self._read_rows: object = None
        self._audited_rows: object = None
        settings = (plan.config.alert, plan.identity.reference, plan.config.training_prior)
        self._settings = xxh3_64_hexdigest(repr(settings).encode())
        self._new_rows = 0
        self.restart_changes()

    def restart_changes(self) -> None:
        """Rows seen before will come again: they refill the detector, and are no news."""
        self._changes: ChangeDetector | None = None
        self._news_after = self.memory.last_score or -math.inf

    def observe(self, times: Floats, calibrated: Floats, weights: Floats) -> None:
        """Take new rows, in order of time."""
        memory = self.memory
        # Rows that come long after their time are no part of the recent past.
        timely = (memory.last_score or 0) - LATE_SECONDS if self._changes else 0
        memory.note_scores(times)
        self._read_rows = None
        # Rows restored at a start were judged before it, unless some came after the last tick.
        if self._basis is not None or times[-1] != memory.judged_score:
            self._new_rows += len(times)
        if not self._plan.in_time_order:
            return
        self._changes = self._changes or ChangeDetector(calibrated.shape[1])
        if (first := int(times.searchsorted(timely))) == len(times):
            return
        for row in self._changes.update(calibrated[first:], weights[first:]):
            if (time := float(times[first + row])) > self._news_after:
                memory.change_points += 1
                memory.last_change = time

    def tick(
        self, now: float, basis: Quantifier, rows: Prepared, stretch: Waiting | None, chance: float
    ) -> Report:
        """`basis` calibrated the rows. `stretch` holds those that late labels describe."""
        if basis is not self._basis:
            own = self._plan.segment_references.get(self._segment)
            self._basis, self.quantifier = basis, basis if own is None else basis.within(own)
            self._alerts = Alerts(self._plan, self.quantifier, self._baseline)
            self._read_rows = self._audited_rows = None
        self._audit(stretch)
        count = rows.total()
        state, reason = self._state(now, rows, count)
        if state != "ok":
            self._reading = self._read_rows = None
        elif (extent := (len(rows), count)) != self._read_rows:
            self._reading, self._read_rows = self._read(rows), extent
            # Without new rows an alert keeps its value, however the window drains.
            if self._new_rows or self.memory.judged_by != self._settings:
                estimate = self._reading.estimate
                self._alerts.judge(self.memory, rows, self._new_rows, estimate, now, chance)
                self.memory.judged_score = self.memory.last_score
                self._new_rows, self.memory.judged_by = 0, self._settings
        if state == "ok":
            self.memory.last_estimate = now
            reason = self._alerts.waiting(self.memory, now)
        return self._report(now, state, reason, count, float(rows.times[0]) if count else None)

    def failure(self, now: float, reason: str) -> Report:
        self._reading = self._read_rows = self._audited = self._audited_rows = None
        return self._report(now, "error", reason, 0, None)

    def _state(self, now: float, rows: Prepared, count: int) -> tuple[State, str | None]:
        silence = now - (self.memory.last_score or now)
        if silence > (self._plan.config.stale_seconds or self.memory.usual_silence()):
            return "stale", f"no scores for {spell_duration(silence)}"
        if count < self._plan.min_rows:
            return (
                "too_few_rows",
                f"the window has {count} of the {self._plan.min_rows} rows needed",
            )
        if self._alerts.misfit_test and self._alerts.misfit_test.are_hard_labels(rows.scores):
            return "error", HARD_LABELS
        return "ok", None

    def _read(self, rows: Prepared) -> _Reading:
        classes, weights = self.quantifier.classes, rows.uneven_weights()
        start = np.array([self.memory.emq[name] for name in classes]) if self.memory.emq else None
        estimate = self.quantifier.estimate_calibrated(rows.calibrated, weights, start)
        self.memory.emq = dict(zip(classes, estimate.emq.tolist(), strict=True))
        calls = np.bincount(rows.predicted, weights, len(classes))
        expected = expected_performance(
            rows.calibrated, self.quantifier.score_prior, estimate.emq, rows.predicted, weights
        )
        return _Reading(estimate, calls / calls.sum(), expected)

    def _audit(self, stretch: Waiting | None) -> None:
        if stretch is None:
            self._audited = self._audited_rows = self.memory.audit_misfit = None
        elif (rows := (*stretch.keys[[0, -1]], stretch.truths.tobytes())) != self._audited_rows:
            start = self._audited.estimate.emq if self._audited else None
            by_score = self._plan.config.labels.sampling == "by_score"
            self._audited = audit_stretch(stretch, self.quantifier, start, by_score=by_score)
            self._audited_rows = rows
            self._alerts.judge_audit(self.memory, self._audited)

    def _report(
        self, now: float, state: State, reason: str | None, rows: int, start: float | None
    ) -> Report:
        plan, memory, reading, audited = self._plan, self.memory, self._reading, self._audited
        prior = plan.quantifier.training_prior
        misfits = "; ".join(filter(None, [memory.audit_misfit, memory.score_misfit]))
        can_misfit = plan.quantifier.reference is not None or plan.config.labels.sampling
        timed = _time if plan.in_time_order else lambda _: None
        found: dict[str, Any] = {}
        if reading:
            found |= {
                "divergence": float(np.abs(reading.estimate.prevalence - prior).sum() / 2),
                "expected_accuracy": reading.expected.accuracy,
                "em_iterations": reading.estimate.iterations,
                "em_converged": reading.estimate.converged,
            }
        if audited:
            found |= {
                "audit_start": timed(audited.start),
                "audit_end": timed(audited.end),
                "audit_labels": audited.labels,
                "accuracy": audited.audit.performance.accuracy,
            }
        return Report(
            model=plan.name,
            segment=self._segment,
            time=datetime.fromtimestamp(now, UTC),
            state=state,
            reason=reason,
            rows=rows,
            window_start=timed(start),
            last_score=timed(memory.last_score),
            last_estimate=timed(memory.last_estimate),
            shift=None if self._baseline is None else bool(memory.shifted),
            shift_since=timed(memory.shift_since),
            misfit=bool(misfits) if can_misfit else None,
            misfit_reason=misfits or None,
            change_points=memory.change_points,
            last_change=timed(memory.last_change),
            classes=self._class_reports(),
            **found,
        )

    def _class_reports(self) -> dict[str, ClassReport]:
        classes, shifted = self._plan.identity.classes, self.memory.shifted
        arrays = {"training_prior": self._plan.quantifier.training_prior}
        if self._baseline:
            arrays["baseline"] = self._baseline.mix
        if reading := self._reading:
            arrays |= {
                "prevalence": reading.estimate.prevalence,
                "lower": reading.estimate.lower,
                "upper": reading.estimate.upper,
                "emq": reading.estimate.emq,
                "predicted": reading.predicted,
                "expected_precision": reading.expected.precision,
                "expected_recall": reading.expected.recall,
            }
        if audited := self._audited:
            arrays |= {
                "audited": audited.audit.prevalence,
                "audited_lower": audited.audit.lower,
                "audited_upper": audited.audit.upper,
                "audit_estimate": audited.estimate.prevalence,
                "precision": audited.audit.performance.precision,
                "recall": audited.audit.performance.recall,
            }
        table = np.array(list(arrays.values())).T.tolist()
        return {
            name: ClassReport(
                shift=None if self._baseline is None else name in shifted,
                recent=shifted.get(name) if reading else None,
                **{key: value for key, value in zip(arrays, row, strict=True) if value >= 0},
            )
            for name, row in zip(classes, table, strict=True)
        }


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
