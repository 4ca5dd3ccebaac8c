"""One segment's report, from its estimate and its alerts."""

from datetime import UTC, datetime
from math import isnan

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.model import Model
from monitor.report import ClassReport, Report, State
from monitor.rows import Rows
from monitor.tracking.alerts.misfit import MisfitAlert
from monitor.tracking.alerts.move import Move
from monitor.tracking.alerts.shift import ShiftState
from monitor.tracking.alerts.unusual import UnusualAlert
from monitor.tracking.estimator import Reading
from monitor.tracking.segment_state import SegmentState
from monitor.tracking.stretch import Audited


class ReportBuilder:
    def __init__(
        self,
        model: Model,
        name: str,
        state: SegmentState,
        unusual: UnusualAlert,
        misfit: MisfitAlert,
    ) -> None:
        self._model, self._name, self._state = model, name, state
        self._baseline, self._unusual, self._misfit = model.baselines.get(name), unusual, misfit

    def build(
        self,
        now: float,
        state: State,
        reason: str | None = None,
        rows: Rows | None = None,
        reading: Reading | None = None,
        audited: Audited | None = None,
        rejected_share: float | None = None,
    ) -> Report:
        kept, timed, incident = self._state, self._timed, self._state.unusual.incident
        estimate, prior = reading and reading.estimate, self._model.quantifier.training_prior
        return Report(
            model=self._model.name,
            segment=self._name,
            time=datetime.fromtimestamp(now, UTC),
            state=state,
            reason=reason,
            rows=rows.count() if rows else 0,
            weighted_by=self._model.config.input.sample_weight,
            rejected_share=rejected_share,
            window_start=timed(float(rows.times[0]) if rows else None),
            last_score=timed(kept.traffic.last_score),
            last_estimate=timed(kept.last_estimate),
            basis=estimate.basis if estimate else None,
            unusual=incident is not None if kept.unusual.learnt else None,
            unusual_since=timed(incident.since if incident else None),
            unusual_from=timed(incident.began if incident else None),
            unusual_reason=kept.unusual.reason,
            unusual_segments=kept.unusual.segments if incident else (),
            shift=bool(kept.shift.class_since) if self._baseline else None,
            shift_since=timed(kept.shift.since if self._baseline else None),
            misfit=self._misfit.firing,
            misfit_since=timed(self._misfit.since),
            misfit_reason=self._misfit.reason,
            change_points=kept.change_points.count,
            last_change=timed(kept.change_points.last),
            divergence=float(np.abs(estimate.prevalence - prior).sum() / 2) if estimate else None,
            expected_accuracy=reading.expected.accuracy if reading else None,
            em_iterations=estimate.iterations if estimate else None,
            em_converged=estimate.converged if estimate else None,
            audit_start=timed(audited.start if audited else None),
            audit_end=timed(audited.end if audited else None),
            audit_labels=audited.labels if audited else None,
            accuracy=_known(audited.audit.performance.accuracy) if audited else None,
            classes=self._class_reports(reading, audited),
        )

    def _class_reports(
        self, reading: Reading | None, audited: Audited | None
    ) -> dict[str, ClassReport]:
        classes, shift = self._model.classes, self._state.shift if self._baseline else ShiftState()
        estimate, expected = reading and reading.estimate, reading and reading.expected
        audit, then = audited and audited.audit, audited and audited.estimate
        unknown: list[float | None] = [None] * len(classes)

        def listed(values: Floats | None) -> list[float | None]:
            if values is None:
                return unknown
            return [None if isnan(value) else value for value in values.tolist()]

        band, learnt, unusual = (
            self._unusual.band,
            self._state.unusual.learnt,
            self._unusual.firing(),
        )
        usual, usual_lower, usual_upper = map(listed, band or (None, None, None))
        moves = {name: each.move for name, each in shift.shifted.items()}
        if estimate and not self._model.in_time_order:  # Then no rows are newer than others.
            moves = {name: Move.of(estimate.shares, classes.index(name), 0) for name in moves}
        moves |= self._unusual.moves
        prior = self._model.training_prior.tolist()
        baseline = listed(self._baseline.mix if self._baseline else None)
        prevalence = listed(estimate.prevalence if estimate else None)
        lower = listed(estimate.lower if estimate else None)
        upper = listed(estimate.upper if estimate else None)
        emq = listed(estimate.emq if estimate else None)
        predicted = listed(reading.predicted if reading else None)
        expected_precision = listed(expected.precision if expected else None)
        expected_recall = listed(expected.recall if expected else None)
        audited_share = listed(audit.prevalence if audit else None)
        audited_lower = listed(audit.lower if audit else None)
        audited_upper = listed(audit.upper if audit else None)
        audit_estimate = listed(then.prevalence if then else None)
        precision = listed(audit.performance.precision if audit else None)
        recall = listed(audit.performance.recall if audit else None)
        threshold, restored = self._model.threshold, reading.restored if reading else None
        reports = {
            name: ClassReport(
                prevalence=prevalence[k],
                lower=lower[k],
                upper=upper[k],
                emq=emq[k],
                predicted=predicted[k],
                training_prior=prior[k],
                baseline=baseline[k],
                shift=name in shift.class_since if self._baseline else None,
                shift_since=self._timed(shift.class_since.get(name)),
                unusual=name in unusual if learnt else None,
                usual=usual[k],
                usual_lower=usual_lower[k],
                usual_upper=usual_upper[k],
                recent=move.share if (move := moves.get(name)) else None,
                recent_lower=move.lower if move else None,
                recent_upper=move.upper if move else None,
                recent_start=self._timed(move.start) if move else None,
                recent_end=self._timed(move.end) if move else None,
                expected_precision=expected_precision[k],
                expected_recall=expected_recall[k],
                audited=audited_share[k],
                audited_lower=audited_lower[k],
                audited_upper=audited_upper[k],
                audit_estimate=audit_estimate[k],
                precision=precision[k],
                recall=recall[k],
            )
            for k, name in enumerate(classes)
        }
        if threshold:
            name = classes[threshold.positive]
            reports[name] = msgspec.structs.replace(
                reports[name],
                threshold=threshold.score,
                reference_precision=restored.precision if restored else None,
                restoring_threshold=restored.threshold if restored else None,
            )
        return reports

    def _timed(self, seconds: float | None) -> datetime | None:
        return (
            datetime.fromtimestamp(seconds, UTC) if seconds and self._model.in_time_order else None
        )


def _known(value: float) -> float | None:
    return None if isnan(value) else value
