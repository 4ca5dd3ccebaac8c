"""One segment's estimate and audit, from tick to tick."""

from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from monitor.arrays import Floats, Integers, Mask
from monitor.model import Model
from monitor.quantify.correction import Z95
from monitor.quantify.em import maximise
from monitor.quantify.hedge import Shares, around, hedge, uncertainty
from monitor.quantify.likelihood import Likelihood
from monitor.quantify.performance import Performance, expected_performance, mix_giving
from monitor.quantify.quantifier import Estimate, Hedged, Inspection, Quantifier
from monitor.quantify.strain import StrainMemory
from monitor.quantify.teaching import Past, WindowFacts, teach
from monitor.quantify.threshold import Restored
from monitor.rows import Rows
from monitor.tracking.clock import ClockStep
from monitor.tracking.lessons import Lesson, Lessons
from monitor.tracking.stretch import Audited, audit_stretch, newest_stretch
from monitor.tracking.waiting import Waiting

# A window's scores are inspected anew once this share of them has changed. Until then little
# could be found, and most ticks are spared the time.
TURNOVER = 0.05
# The past gets a stretch for every window. Two rounds make about one, and may fall short of it.
STRETCH_WINDOWS = 0.75


class EstimatorState(msgspec.Struct, omit_defaults=True):
    """What is learnt of one version of the model. Classes go by name, or in the order of names."""

    emq: dict[str, float] = {}
    learnt_with: str = ""  # the reference, calibration and prior that the rest holds for
    strain: StrainMemory = StrainMemory()
    unlearnt_rows: int = 0  # those of the present round
    learnt_until: float = 0  # the time of the newest row before it
    learnt_rows: int = 0  # in the window then
    windows: float = 0  # how often the window had turned over by then
    past: Past | None = None  # kept only where labels may come
    past_until: float = 0  # in `windows`


class Reading(NamedTuple):
    estimate: Estimate
    predicted: Floats
    expected: Performance
    restored: Restored | None  # with a threshold
    found: Inspection


class _Inspected(NamedTuple):
    found: Inspection
    rows: int  # in the window then
    step: int  # of the round, in units of TURNOVER


class Estimator:
    """It learns from the window at the end of each round, in which about half of it is replaced."""

    def __init__(self, model: Model, segment: str, version: int, state: EstimatorState) -> None:
        self._model, self._version, self._state = model, version, state
        self._segment = segment
        self._shared: Quantifier | None = None
        self._by_name = np.argsort(model.classes)
        self._lessons = Lessons(model.labels, version)
        self._inspected: _Inspected | None = None
        self._read_rows: object = None
        self._lesson: Lesson | None = None
        self._reading: Reading | None = None
        self._audited: Audited | None = None
        self._audited_rows: object = None
        prior = model.quantifier.training_prior[self._by_name].round(6).tobytes()
        fitted = f"{model.identity.reference} {model.config.calibration} {xxh3_64_hexdigest(prior)}"
        if state.learnt_with != fitted:
            state.learnt_with, state.strain, state.past = fitted, StrainMemory(), None

    def use(self, shared: Quantifier) -> None:
        """Follow the quantifier that calibrates the window. It changes if scores come rounded."""
        if shared is not self._shared:
            self._shared, self.quantifier = shared, self._model.quantifier_of(self._segment, shared)
            self._inspected = self._read_rows = self._audited_rows = None

    def observe(self, rows: Rows) -> None:
        """Take calibrated rows, in order of time. Each comes once, also across restarts."""
        self._state.unlearnt_rows += rows.count()
        self._read_rows = None

    def move_clock(self, step: ClockStep) -> None:
        self._lessons, self._audited_rows = Lessons(self._model.labels, self._version), None
        self._state.learnt_until = self._state.learnt_until and step.apply_to(
            self._state.learnt_until
        )
        if past := self._state.past:
            self._state.past = msgspec.structs.replace(past, ends=step.apply(past.ends))

    def round_is_over(self, newest: Floats | float, more_rows: Floats | float = 0) -> Mask:
        """Whether it is, once so many more rows have come, up to the time `newest`."""
        state, model = self._state, self._model
        rows, seconds = state.unlearnt_rows + more_rows, np.abs(newest - state.learnt_until)
        # A window that is still filling, or meets a flood, is half new once it has doubled.
        doubled = rows >= max(state.learnt_rows, model.min_rows)
        return model.span.half_turned(rows, seconds) | doubled

    def end_round(self, newest: float, rows: Rows, *, read: bool) -> float:
        """Keep what was found in `rows`, if they were `read`. Gives its worth in windows."""
        state, windows = self._state, 0.0
        if read:
            windows, state.strain = self._turned(rows), self._strain(rows)
            state.windows += windows
            if state.past and state.windows - state.past_until > STRETCH_WINDOWS:
                self._extend_past(rows)
        state.unlearnt_rows, state.learnt_until, state.learnt_rows = 0, newest, rows.count()
        if self._inspected:
            self._inspected = self._inspected._replace(step=0)
        return windows

    def read(self, rows: Rows, waiting: Waiting | None, *, afresh: bool) -> Reading:
        """The estimate for a window. It is the same object while nothing has changed."""
        if afresh:
            self._inspected = self._read_rows = None
        extent = (len(rows), rows.count(), rows.times[0], rows.times[-1])
        if extent != self._read_rows:
            self._read_scores(rows)
            self._reading, self._read_rows = None, extent
        lesson = waiting and self._lessons.of(waiting, self.quantifier)
        if self._reading is None or lesson is not self._lesson:
            estimate = self._taught(rows, lesson) if lesson else self._hedged.estimate
            self._reading, self._lesson = self._describe(rows, estimate), lesson
        return self._reading

    def from_sums(self, mean_score: Floats, shifted: Shares) -> Shares:
        """The estimate for other rows than the window's, by what the last reading learnt.

        Of those rows it takes the mean calibrated score, and the estimate under label shift.
        """
        if self._reading is None:
            return shifted.holding(mean_score, mean_score)
        whole, untaught = self._reading.estimate, self._hedged.estimate
        if whole.basis == "label_shift" and not self._hedged.drift:
            return shifted
        if self._found.wrong_prior:
            return whole.shares
        if has_reference := self.quantifier.profiles is not None:
            mean_score = self.quantifier.as_expected(mean_score)
        if drift := self._hedged.drift:
            # Drift moves fewer rows further, and more rows do not average it out.
            noise = np.maximum(drift.noise, np.square((shifted.upper - shifted.lower) / 2 / Z95))
            shifted = hedge(shifted, mean_score, drift._replace(noise=noise))
        if whole.basis == "label_shift":
            return shifted
        # Labels move it as they moved the window, and it is known no better than the window is.
        mix: Floats = shifted.prevalence + whole.prevalence - untaught.prevalence
        if has_reference and whole.basis == "labels":
            mix = self._like_the_window(mix, whole, mean_score)
        mix = np.maximum(mix, 1e-12)
        down = np.maximum(shifted.prevalence - shifted.lower, whole.prevalence - whole.lower)
        up = np.maximum(shifted.upper - shifted.prevalence, whole.upper - whole.prevalence)
        return around(mix / mix.sum(), down, up)

    def _like_the_window(self, mix: Floats, whole: Estimate, mean_score: Floats) -> Floats:
        """Under strong drift, votes and EMQ differ. Rows that score like the window are like it."""
        step = mean_score - self._hedged.mean_score
        # A share moves at least as far as its mean score, and at most as far as under label shift.
        least, most = np.sort([step, step / (self.quantifier.strength + 1e-9)], axis=0)
        near = whole.prevalence + step
        room = np.where(mix > near, whole.upper + most, whole.lower + least) - near
        part = np.min((np.abs(room) + 1e-9) / (np.abs(mix - near) + 1e-9), initial=1)
        drawn: Floats = near + part * (mix - near)
        return drawn

    def audit(self, waiting: Waiting | None) -> Audited | None:
        """What late labels say. It is the same object while they have not changed."""
        stretch = waiting and newest_stretch(waiting, self._model)
        if stretch is None:
            self._audited = self._audited_rows = None
        elif (rows := (*stretch.keys[[0, -1]], stretch.truths.tobytes())) != self._audited_rows:
            last = self._audited and self._audited.estimate
            calibrated = stretch.replace(
                calibrated=self.quantifier.calibration.apply(stretch.scores),
                predicted=stretch.scores.argmax(axis=1),
            )
            estimate = None
            if (stretch.versions == self._version).all():
                estimate = self._from_scores(calibrated, last.emq if last else None)
            self._audited = audit_stretch(calibrated, self._model, self.quantifier, estimate)
            self._audited_rows = rows
        return self._audited

    def path(self, rows: Rows) -> list[list[float]]:
        """EM's way from the training prior to `emq`."""
        likelihood = Likelihood(rows.calibrated, self.quantifier.score_prior, rows.weighting())
        return [mix.tolist() for mix in maximise(likelihood, self.quantifier.training_prior).path]

    def _from_scores(self, rows: Rows, start: Floats | None) -> Estimate:
        """The estimate for other rows than the window's, by what has been learnt."""
        quantifier, window = self.quantifier, (rows.scores, rows.calibrated, rows.weighting())
        shifted = quantifier.estimate_calibrated(*window[1:], start, _entities(rows))
        found = quantifier.inspect(*window, shifted)
        return quantifier.hedge(*window, shifted, found, self._state.strain).estimate

    def _read_scores(self, rows: Rows) -> None:
        state, classes, quantifier = self._state, self._model.classes, self.quantifier
        count, window = rows.count(), (rows.scores, rows.calibrated, rows.weighting())
        start = np.array([state.emq[name] for name in classes]) if state.emq else None
        shifted = quantifier.estimate_calibrated(*window[1:], start, _entities(rows))
        state.emq = dict(zip(classes, shifted.emq.tolist(), strict=True))

        step, last = int(self._turned(rows) / TURNOVER), self._inspected
        if not last or step != last.step or abs(count - last.rows) > TURNOVER * count:
            last = self._inspected = _Inspected(quantifier.inspect(*window, shifted), count, step)
        self._found = last.found
        self._hedged: Hedged = quantifier.hedge(*window, shifted, last.found, self._strain(rows))
        if state.past is None and self._model.config.labels.sampling:
            self._extend_past(rows)

    def _turned(self, rows: Rows) -> float:
        """The share of the window that came in the present round."""
        return min(self._state.unlearnt_rows / rows.count(), 1)

    def _strain(self, rows: Rows) -> StrainMemory:
        """With that of the present round so far."""
        state, strain = self._state, self._found.strain
        if strain is None:
            return state.strain
        return state.strain.after(strain, state.unlearnt_rows, rows.count())

    def _extend_past(self, rows: Rows) -> None:
        state, by_name = self._state, self._by_name
        past = (state.past or Past.empty(len(by_name))).reordered(by_name.argsort())
        state.past = past.plus(float(rows.times[-1]), self._hedged).reordered(by_name)
        state.past_until = state.windows

    def _taught(self, rows: Rows, lesson: Lesson) -> Estimate:
        state, quantifier, weights = self._state, self.quantifier, rows.weighting()
        assert state.past is not None
        labels, labelled = lesson.within(rows)
        awaited = 1 - rows.times.searchsorted(lesson.labels.times[-1], "right") / len(rows)
        prior = quantifier.expected_mix
        window = WindowFacts(
            rows=self._hedged.estimate.rows,
            labels=labels,
            unlabelled=1 - labelled / rows.count(),
            awaited=float(awaited),
            overlap=max(1 - (state.windows + self._turned(rows) - state.past_until), 0),
            unsure=uncertainty(rows.calibrated, weights, quantifier.score_prior, prior),
        )
        past = state.past.reordered(self._by_name.argsort())
        return teach(self._hedged, prior, window, past, lesson.labels)

    def _describe(self, rows: Rows, estimate: Estimate) -> Reading:
        weights, prior = rows.weighting(), self.quantifier.score_prior
        mix = shares = estimate.emq
        if estimate.basis != "label_shift":
            shares = estimate.prevalence
            mix = mix_giving(shares, rows.calibrated, prior, weights)
        predicted, threshold = self._model.decisions(rows), self._model.threshold
        restored = threshold and self.quantifier.restored(threshold, estimate.prevalence)
        known = (threshold.positive, restored.odds) if threshold and restored else None
        expected = expected_performance(
            rows.calibrated, prior, mix, shares, predicted, weights, known
        )
        calls = np.bincount(predicted, weights, len(prior))
        return Reading(
            estimate=estimate,
            predicted=calls / calls.sum(),
            expected=expected,
            restored=restored,
            found=self._found,
        )


def _entities(rows: Rows) -> Integers | None:
    """None where the rows are independent and weigh alike, so that their noise is known."""
    return rows.entities if rows.entities.any() or np.ptp(rows.weights) else None
