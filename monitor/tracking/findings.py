"""What one tick of a track found, and the report that is made of it."""

from datetime import UTC, datetime
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from monitor.arrays import Floats
from monitor.quantify.performance import Performance
from monitor.quantify.quantifier import Estimate
from monitor.report import ClassReport, Report, State
from monitor.tracking.memory import Memory
from monitor.tracking.plan import Plan
from monitor.tracking.stretch import Audited


class Reading(NamedTuple):
    estimate: Estimate
    predicted: Floats
    expected: Performance


class Findings(NamedTuple):
    state: State
    reason: str | None
    rows: int = 0
    window_start: float | None = None
    reading: Reading | None = None
    audited: Audited | None = None


def build_report(plan: Plan, segment: str, memory: Memory, found: Findings, now: float) -> Report:
    def timed(seconds: float | None) -> datetime | None:
        return datetime.fromtimestamp(seconds, UTC) if seconds and plan.in_time_order else None

    known: dict[str, Any] = {}
    if reading := found.reading:
        departures = reading.estimate.prevalence - plan.quantifier.training_prior
        known |= {
            "divergence": float(np.abs(departures).sum() / 2),
            "expected_accuracy": reading.expected.accuracy,
            "em_iterations": reading.estimate.iterations,
            "em_converged": reading.estimate.converged,
        }
    if audited := found.audited:
        known |= {
            "audit_start": timed(audited.start),
            "audit_end": timed(audited.end),
            "audit_labels": audited.labels,
            "accuracy": audited.audit.performance.accuracy,
        }
    misfits = "; ".join(filter(None, [memory.audit_misfit, memory.score_misfit]))
    can_misfit = plan.quantifier.reference is not None or plan.config.labels.sampling
    return Report(
        model=plan.name,
        segment=segment,
        time=datetime.fromtimestamp(now, UTC),
        state=found.state,
        reason=found.reason,
        rows=found.rows,
        window_start=timed(found.window_start),
        last_score=timed(memory.last_score),
        last_estimate=timed(memory.last_estimate),
        shift=bool(memory.shifted) if segment in plan.baselines else None,
        shift_since=timed(memory.shift_since),
        misfit=bool(misfits) if can_misfit else None,
        misfit_reason=misfits or None,
        change_points=memory.change_points,
        last_change=timed(memory.last_change),
        classes=_class_reports(plan, segment, memory.shifted, found),
        **known,
    )


def _class_reports(
    plan: Plan, segment: str, shifted: dict[str, float], found: Findings
) -> dict[str, ClassReport]:
    arrays = {"training_prior": plan.quantifier.training_prior}
    if baseline := plan.baselines.get(segment):
        arrays["baseline"] = baseline.mix
    if reading := found.reading:
        arrays |= {
            "prevalence": reading.estimate.prevalence,
            "lower": reading.estimate.lower,
            "upper": reading.estimate.upper,
            "emq": reading.estimate.emq,
            "predicted": reading.predicted,
            "expected_precision": reading.expected.precision,
            "expected_recall": reading.expected.recall,
        }
    if audited := found.audited:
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
            shift=name in shifted if baseline else None,
            recent=shifted.get(name) if reading else None,
            **{key: value for key, value in zip(arrays, row, strict=True) if not isnan(value)},
        )
        for name, row in zip(plan.identity.classes, table, strict=True)
    }
