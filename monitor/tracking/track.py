"""The whole model, or one segment, from tick to tick."""

import math

import numpy as np
from xxhash import xxh3_64_hexdigest

from monitor.arrays import Floats
from monitor.config.values import spell_duration
from monitor.drift.changes import ChangeDetector
from monitor.quantify.performance import expected_performance
from monitor.quantify.quantifier import Estimate, Quantifier
from monitor.report import Report, State
from monitor.tracking.alerts import Alerts
from monitor.tracking.findings import Findings, Reading, build_report
from monitor.tracking.memory import Memory
from monitor.tracking.plan import Plan
from monitor.tracking.rows import Prepared, Waiting
from monitor.tracking.stretch import Audited, audit_stretch

LATE_SECONDS = 900
HARD_LABELS = (
    "every score is 0 or 1, unlike the reference's: the server is sending predicted labels. "
    "Set it to send probabilities"
)


class Track:
    def __init__(self, plan: Plan, segment: str, memory: Memory) -> None:
        self._plan, self._segment, self.memory = plan, segment, memory
        self._baseline = plan.baselines.get(segment)
        if self._baseline is None:
            memory.shifted, memory.shift_since = {}, None
        if plan.config.labels.sampling is None:
            memory.audit_misfit = None
        self._basis: Quantifier | None = None
        self._reading: Reading | None = None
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
        memory.note_scores(times, self._plan.span.cycle)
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
            self._judge(rows, self._reading.estimate, now, chance)
        if state == "ok":
            self.memory.last_estimate = now
            reason = self._alerts.waiting(self.memory, now)
        start = float(rows.times[0]) if count else None
        findings = Findings(state, reason, count, start, self._reading, self._audited)
        return build_report(self._plan, self._segment, self.memory, findings, now)

    def failure(self, now: float, reason: str) -> Report:
        self._reading = self._read_rows = self._audited = self._audited_rows = None
        return build_report(self._plan, self._segment, self.memory, Findings("error", reason), now)

    def _state(self, now: float, rows: Prepared, count: int) -> tuple[State, str | None]:
        silence = now - (self.memory.last_score or now)
        if silence > (self._plan.config.stale_seconds or self.memory.usual_silence()):
            return "stale", f"no scores for {spell_duration(silence)}"
        if count < (needed := self._plan.min_rows):
            return "too_few_rows", f"the window has {count} of the {needed} rows needed"
        if self._alerts.misfit_test and self._alerts.misfit_test.are_hard_labels(rows.scores):
            return "error", HARD_LABELS
        return "ok", None

    def _read(self, rows: Prepared) -> Reading:
        classes, weights = self.quantifier.classes, rows.uneven_weights()
        start = np.array([self.memory.emq[name] for name in classes]) if self.memory.emq else None
        estimate = self.quantifier.estimate_calibrated(rows.calibrated, weights, start)
        self.memory.emq = dict(zip(classes, estimate.emq.tolist(), strict=True))
        calls = np.bincount(rows.predicted, weights, len(classes))
        expected = expected_performance(
            rows.calibrated, self.quantifier.score_prior, estimate.emq, rows.predicted, weights
        )
        return Reading(estimate, calls / calls.sum(), expected)

    def _judge(self, rows: Prepared, estimate: Estimate, now: float, chance: float) -> None:
        """Without new rows or settings an alert keeps its value, however the window drains."""
        memory = self.memory
        reconfigured = memory.judged_by != self._settings
        if reconfigured and self._alerts.waiting(memory, now):
            memory.shifted, memory.shift_since = {}, None  # It fired on a swing, before `cycle`.
        if self._new_rows or reconfigured:
            self._alerts.judge(memory, rows, self._new_rows, estimate, now, chance)
            memory.judged_score, memory.judged_by = memory.last_score, self._settings
            self._new_rows = 0

    def _audit(self, stretch: Waiting | None) -> None:
        if stretch is None:
            self._audited = self._audited_rows = self.memory.audit_misfit = None
        elif (rows := (*stretch.keys[[0, -1]], stretch.truths.tobytes())) != self._audited_rows:
            start = self._audited.estimate.emq if self._audited else None
            by_score = self._plan.config.labels.sampling == "by_score"
            self._audited = audit_stretch(stretch, self.quantifier, start, by_score=by_score)
            self._audited_rows = rows
            self._alerts.judge_audit(self.memory, self._audited)
