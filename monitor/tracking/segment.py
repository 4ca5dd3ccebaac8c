"""The whole model, or one segment, from tick to tick."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import repeat
from math import isnan
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from monitor.arrays import Floats
from monitor.config.values import HOUR, spell_duration
from monitor.drift.response import Response
from monitor.model import Model
from monitor.quantify.quantifier import PROFILE_ROWS, Quantifier
from monitor.report import ClassReport, Report, State
from monitor.rows import Rows
from monitor.tracking.alerts.changes import ChangePoints, ChangePointsState
from monitor.tracking.alerts.misfit import MisfitAlert, MisfitState
from monitor.tracking.alerts.shift import ShiftAlert, ShiftState
from monitor.tracking.alerts.unusual import ClassUsual, UnusualAlert, UnusualState
from monitor.tracking.clock import ClockStep
from monitor.tracking.estimator import Estimator, EstimatorState, Reading, Waiting
from monitor.tracking.history import History
from monitor.tracking.stretch import Audited
from monitor.tracking.traffic import Traffic

# Segments without a reference of their own share one.
_responses: WeakKeyDictionary[Quantifier, Response] = WeakKeyDictionary()


class SegmentState(msgspec.Struct, omit_defaults=True):
    """What a segment carries across restarts and reloads."""

    traffic: Traffic = msgspec.field(default_factory=Traffic)
    estimator: EstimatorState = msgspec.field(default_factory=EstimatorState)
    shift: ShiftState = msgspec.field(default_factory=ShiftState)
    unusual: UnusualState = msgspec.field(default_factory=UnusualState)
    misfit: MisfitState = msgspec.field(default_factory=MisfitState)
    change_points: ChangePointsState = msgspec.field(default_factory=ChangePointsState)
    last_state: State = "too_few_rows"
    last_estimate: float | None = None
    unjudged_rows: int = 0  # that came since the alerts were last judged
    judged_by: str = ""  # a digest of the settings that they were judged by

    @property
    def alerting(self) -> bool:
        return bool(self.shift.since or self.unusual.incident)

    def for_version(self, earlier: "SegmentState | None") -> "SegmentState":
        """What holds for another version with the same classes, given how that one was left.

        An incident goes on through a rollout. What was learnt of the scores does not.
        """
        earlier = earlier or SegmentState()
        shift = self.shift if self.shift.since or not earlier.shift.since else earlier.shift
        return msgspec.structs.replace(
            self, estimator=earlier.estimator, misfit=earlier.misfit, shift=shift
        )


class Segment:
    def __init__(
        self, model: Model, name: str, version: int, state: SegmentState, history: History
    ) -> None:
        self._model, self._name, self.state, self._history = model, name, state, history
        self.estimator = Estimator(model, name, version, state.estimator)
        self._baseline = model.baselines.get(name)
        self._shift = self._baseline and ShiftAlert(model, self._baseline, history, state.shift)
        self.unusual = UnusualAlert(model, history, state.unusual)
        self._misfit = MisfitAlert(model, state.misfit)
        self._audited: Audited | None = None
        self._read: tuple[int, Response] | None = None
        self._judged_revision = -1
        self._described: object = None
        settings = (model.config.alert, model.identity.reference, model.config.training_prior)
        self._settings = xxh3_64_hexdigest(repr(settings).encode())
        self.expect_rows_again()

    def expect_rows_again(self) -> None:
        self._change_points = ChangePoints(self.state.change_points, self.state.traffic.last_score)

    def observe(self, quantifier: Quantifier, rows: Rows, seen: int, now: float) -> None:
        """Take rows that `quantifier` calibrated. Its state has `seen` the first so many before."""
        self.estimator.use(quantifier)
        if self._model.in_time_order:
            self._change_points.observe(rows)
        if new := rows[seen:] if seen else rows:
            if self._shift:
                self._shift.observe(new.times, self.state.traffic.last_score)
            self.state.traffic.note(new.times, now)
            self.state.unjudged_rows += len(new)
            self.estimator.observe(new)

    def remember(self, quantifier: Quantifier, rows: Rows, novelty: Floats, now: float) -> None:
        """Add calibrated rows to the history."""
        self.estimator.use(quantifier)
        self._response(rows)  # which notes a rollout before the new version's rows come
        self._history.add(rows, novelty)
        self._history.age(now, self._model.config.timezone)

    def learnt(
        self, quantifier: Quantifier, rows: Rows, now: float, chance: float
    ) -> dict[str, ClassUsual] | str:
        """What is usual for each class, or else what is missing to learn that."""
        self.estimator.use(quantifier)
        self.unusual.learn(response := self._response(rows), now)
        hedge = self.estimator.from_sums
        return self.unusual.summary(response, hedge, chance) or self.state.unusual.reason or ""

    def move_clock(self, step: ClockStep) -> None:
        self.unusual.move_clock(step)
        self.state.traffic.move_clock(step)
        self.estimator.move_clock(step)
        if self._shift:
            self._shift.move_clock(step)
        self.expect_rows_again()

    def tick(
        self,
        now: float,
        quantifier: Quantifier,
        rows: Rows,
        waiting: Waiting | None,
        chance: float,
        parts: Mapping[str, UnusualAlert],
        rejected_share: float,
    ) -> Report:
        """`parts` are the alerts of the segments that this one is made of, already judged."""
        self.estimator.use(quantifier)
        audited = self.estimator.audit(waiting, now)
        # With labels off, or past their horizon, their verdict is set aside or gone.
        if audited is not self._audited or (not audited and self._model.config.labels.sampling):
            self._misfit.judge_audit(audited, now)
        self._audited = audited
        state, reason = self._state(now, rows)
        self.state.last_state = state
        reading = self.estimator.read(rows, waiting, now) if state == "ok" else None
        response = self._response(rows)
        # History needs no full window, so a rollout or a thin hour leaves no blind spot.
        if state != "error" and self._model.in_time_order:
            self._judge_history(rows, response, now, chance)
            self.unusual.account(parts, now)
        if reading:
            self._judge_window(rows, reading, response, now, chance)
            self.state.last_estimate = now
            reason = self._shift.waiting(now) if self._shift else None
        return self.report(now, state, reason, rows, reading, audited, rejected_share)

    def _state(self, now: float, rows: Rows) -> tuple[State, str | None]:
        traffic = self.state.traffic
        silence = now - (traffic.last_score or now)
        if silence > (self._model.config.stale_seconds or traffic.usual_silence()):
            return "stale", f"no scores for {spell_duration(silence)}"
        if (count := rows.count()) < (needed := self._model.min_rows):
            return "too_few_rows", f"the window has {count} of the {needed} rows needed"
        if fault := self._misfit.fault(self.estimator.quantifier, rows):
            return "error", fault
        return "ok", None

    def _judge_history(self, rows: Rows, response: Response, now: float, chance: float) -> None:
        """Judges when history has grown. The usual band also follows the clock."""
        hedge, revision = self.estimator.from_sums, self._history.revision
        start = float(rows.times[0]) if len(rows) else now
        if revision != self._judged_revision:
            self._judged_revision = revision
            self.unusual.judge(response, now, chance, start)
            if self._shift and self._shift_reads_history and (recent := self.unusual.recent):
                self._shift.judge_history(recent, response, hedge, now, chance)
        if (described := (revision, now // (HOUR / 4))) != self._described:
            self._described = described
            self.unusual.describe(
                response, hedge, now, start, max(rows.count(), self._model.min_rows)
            )

    @property
    def _shift_reads_history(self) -> bool:
        return self.state.unusual.learnt and not self._model.span.cycle

    def _judge_window(
        self, rows: Rows, reading: Reading, response: Response, now: float, chance: float
    ) -> None:
        """Without new rows or settings an alert keeps its value, however the window drains."""
        state, quantifier = self.state, self.estimator.quantifier
        reconfigured = state.judged_by != self._settings
        if not state.unjudged_rows and not reconfigured:
            return
        if self._shift and not self._shift_reads_history:
            if reconfigured and self._shift.waiting(now):
                state.shift.clear()  # It fired on a swing, before `cycle` was set.
            hedge = self.estimator.from_sums
            self._shift.judge_window(rows, state.unjudged_rows, response, hedge, now, chance)
        self._misfit.judge(quantifier, rows, reading, now, chance)
        state.unjudged_rows, state.judged_by = 0, self._settings

    def _response(self, rows: Rows) -> Response:
        """Without a reference it is read from calibrated rows, and again from far more."""
        quantifier = self.estimator.quantifier
        if quantifier.profiles is not None:
            if quantifier not in _responses:
                _responses[quantifier] = Response(quantifier.profiles)
            response = _responses[quantifier]
        else:
            if self._read is None or min(len(rows), PROFILE_ROWS) > 2 * self._read[0]:
                scores, classes = rows.calibrated, len(self._model.classes)
                # A few rows may lack a class altogether.
                if len(rows) < self._model.min_rows:
                    scores = np.vstack([scores, np.eye(classes, dtype=scores.dtype)])
                mix = quantifier.estimate_calibrated(scores).emq + quantifier.training_prior
                self._read = len(rows), Response(quantifier.profiles_for(scores, mix / 2))
            response = self._read[1]
        self._history.follow(self._model, response)
        return response

    def report(
        self,
        now: float,
        state: State,
        reason: str | None = None,
        rows: Rows | None = None,
        reading: Reading | None = None,
        audited: Audited | None = None,
        rejected_share: float | None = None,
    ) -> Report:
        kept, timed, incident = self.state, self._timed, self.state.unusual.incident
        estimate, prior = reading and reading.estimate, self._model.quantifier.training_prior
        return Report(
            model=self._model.name,
            segment=self._name,
            time=datetime.fromtimestamp(now, UTC),
            state=state,
            reason=reason,
            rows=rows.count() if rows else 0,
            rejected_share=rejected_share,
            window_start=timed(float(rows.times[0]) if rows else None),
            last_score=timed(kept.traffic.last_score),
            last_estimate=timed(kept.last_estimate),
            basis=reading.basis if reading else None,
            unusual=incident is not None if kept.unusual.learnt else None,
            unusual_since=timed(incident.since if incident else None),
            unusual_from=timed(incident.began if incident else None),
            unusual_reason=kept.unusual.reason,
            shift=bool(kept.shift.class_since) if self._shift else None,
            shift_since=timed(kept.shift.since if self._shift else None),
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
        classes, shift = self._model.classes, self.state.shift if self._shift else ShiftState()
        estimate, expected = reading and reading.estimate, reading and reading.expected
        audit, then = audited and audited.audit, audited and audited.estimate

        def listed(values: Floats | None) -> list[float | None]:
            known: Iterable[float | None] = (
                repeat(None, len(classes)) if values is None else map(_known, values.tolist())
            )
            return list(known)

        band, learnt, unusual = self.unusual.band, self.state.unusual.learnt, self.unusual.firing()
        usual, usual_lower, usual_upper = map(listed, band or (None, None, None))
        moves = {name: each.move for name, each in shift.shifted.items()} if reading else {}
        moves |= self.unusual.moves
        prior = self._model.quantifier.training_prior.tolist()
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
        return {
            name: ClassReport(
                prevalence=prevalence[k],
                lower=lower[k],
                upper=upper[k],
                emq=emq[k],
                predicted=predicted[k],
                training_prior=prior[k],
                baseline=baseline[k],
                shift=name in shift.class_since if self._shift else None,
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

    def _timed(self, seconds: float | None) -> datetime | None:
        return (
            datetime.fromtimestamp(seconds, UTC) if seconds and self._model.in_time_order else None
        )


def _known(value: float) -> float | None:
    return None if isnan(value) else value
