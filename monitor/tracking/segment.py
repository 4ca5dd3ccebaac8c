"""The whole model, or one segment, from tick to tick."""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from xxhash import xxh3_64_hexdigest

from monitor.arrays import Floats
from monitor.config.values import HOUR, spell_duration
from monitor.drift.margin import NO_MARGIN, Margin
from monitor.drift.response import Response
from monitor.model import Model
from monitor.quantify.quantifier import PROFILE_ROWS, Quantifier
from monitor.report import Report, State
from monitor.rows import Rows
from monitor.tracking.alerts.changes import ChangePoints
from monitor.tracking.alerts.misfit import MisfitAlert
from monitor.tracking.alerts.shift import ShiftAlert
from monitor.tracking.alerts.unusual import ClassUsual, UnusualAlert
from monitor.tracking.clock import ClockStep
from monitor.tracking.estimator import Estimator
from monitor.tracking.history import History
from monitor.tracking.label_delay import complete
from monitor.tracking.reporting import ReportBuilder
from monitor.tracking.segment_state import SegmentState
from monitor.tracking.stretch import Audited
from monitor.tracking.waiting import Waiting

# Segments without a reference of their own share one.
_responses: WeakKeyDictionary[Quantifier, Response] = WeakKeyDictionary()


class Tick(NamedTuple):
    now: float
    ends_round: bool = False
    # In `replay`: whether it stands for earlier ticks too, and whether any of those ended a lap.
    # An alert that is near to firing or clearing then does so.
    skipped: bool = False
    skipped_laps: bool = False
    shown: bool = True  # or else only its alerts are read, and their figures may be out of date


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
        self.reports = ReportBuilder(model, name, state, self.unusual, self._misfit)
        self._audited: Audited | None = None
        self._read: tuple[int, Response] | None = None
        self._judged_revision = -1
        self._described: object = None
        settings = (model.config.alert, model.identity.reference, model.config.training_prior)
        self._settings = xxh3_64_hexdigest(repr(settings).encode())
        self.expect_rows_again()

    def expect_rows_again(self) -> None:
        self._change_points = ChangePoints(self.state.change_points, self.state.traffic.last_score)

    def observe(self, quantifier: Quantifier, rows: Rows, now: float, *, seen: bool) -> None:
        """Take rows that `quantifier` calibrated. The stored state may have `seen` them."""
        self.estimator.use(quantifier)
        if self._model.in_time_order:
            self._change_points.observe(rows)
        if rows and not seen:
            if self._shift:
                self._shift.observe(rows.times, self.state.traffic.last_score)
            self.state.traffic.note(rows.times, now)
            self.state.unjudged_rows += len(rows)
            self.estimator.observe(rows)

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
        tick: Tick,
        quantifier: Quantifier,
        rows: Rows,
        waiting: Waiting | None,
        chance: float,
        parts: Mapping[str, UnusualAlert],
        rejected_share: float,
    ) -> Report:
        """`parts` are the alerts of the segments that this one is made of, already judged."""
        now, estimator = tick.now, self.estimator
        estimator.use(quantifier)
        margin = Margin.after(self.state.unjudged_rows, len(rows)) if tick.skipped else NO_MARGIN
        due = waiting and complete(waiting, self._model.labels, now)
        audited = estimator.audit(due)
        # With labels off, or past their horizon, their verdict is set aside or gone.
        if audited is not self._audited or (not audited and self._model.config.labels.sampling):
            self._misfit.judge_audit(audited, now, margin.size)
        self._audited = audited
        state, reason = self._state(now, rows)
        self.state.last_state = state
        reading, windows = None, 0.0
        if state == "ok":
            reading = estimator.read(rows, due, afresh=tick.ends_round)
        if tick.ends_round:
            windows = estimator.end_round(self._newest, rows, read=reading is not None)
        response = self._response(rows)
        # History needs no full window, so a rollout or a thin hour leaves no blind spot.
        if state != "error" and self._model.in_time_order:
            self._judge_history(
                rows, response, now, chance, margin if tick.skipped_laps else NO_MARGIN
            )
            if tick.shown:
                self._describe_history(rows, response, now)
                self.unusual.account(parts, now)
        if reading:
            # Without new rows or settings an alert keeps its value, however the window drains.
            reconfigured = self.state.judged_by != self._settings
            if news := bool(reconfigured or self.state.unjudged_rows):
                self._judge_window(rows, response, now, chance, margin)
            if news or tick.ends_round:
                window = (estimator.quantifier, rows, reading, now, chance, margin.size)
                in_full = reconfigured or tick.ends_round
                self._misfit.judge(*window, in_full=in_full, paging=self.state.paging)
            if tick.ends_round:
                self._misfit.learn(reading, windows, now)
            self.state.last_estimate = now
            reason = self._shift.waiting(now) if self._shift else None
        return self.reports.build(now, state, reason, rows, reading, audited, rejected_share)

    @property
    def round_is_over(self) -> bool:
        return bool(self.estimator.round_is_over(self._newest))

    @property
    def _newest(self) -> float:
        return self.state.traffic.last_score or 0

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

    def _judge_history(
        self, rows: Rows, response: Response, now: float, chance: float, margin: Margin
    ) -> None:
        if self._history.revision == self._judged_revision:
            return
        self._judged_revision, hedge = self._history.revision, self.estimator.from_sums
        self.unusual.judge(response, now, chance, _start(rows, now), margin)
        if self._shift and self._shift_reads_history and (recent := self.unusual.recent):
            self._shift.judge_history(recent, response, hedge, now, chance, margin)

    def _describe_history(self, rows: Rows, response: Response, now: float) -> None:
        """When it has grown. The usual band also follows the clock."""
        if (described := (self._history.revision, now // (HOUR / 4))) != self._described:
            self._described = described
            self.unusual.describe(response, self.estimator.from_sums, now, _start(rows, now), rows)

    @property
    def _shift_reads_history(self) -> bool:
        return self.state.unusual.learnt and not self._model.span.cycle

    def _judge_window(
        self, rows: Rows, response: Response, now: float, chance: float, margin: Margin
    ) -> None:
        state = self.state
        if self._shift and not self._shift_reads_history:
            if state.judged_by != self._settings and self._shift.waiting(now):
                state.shift.clear()  # It fired on a swing, before `cycle` was set.
            hedge = self.estimator.from_sums
            self._shift.judge_window(
                rows, state.unjudged_rows, response, hedge, now, chance, margin
            )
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


def _start(window: Rows, now: float) -> float:
    return float(window.times[0]) if len(window) else now
