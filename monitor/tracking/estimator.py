"""One segment's estimate and audit, from tick to tick."""

from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Selection
from monitor.model import Model
from monitor.quantify.em import Likelihood, maximise
from monitor.quantify.performance import Performance, expected_performance
from monitor.quantify.quantifier import Estimate, Quantifier
from monitor.report import Basis
from monitor.rows import Rows
from monitor.tracking.stretch import Audited, audit_stretch, newest_stretch


class EstimatorState(msgspec.Struct, omit_defaults=True):
    """What is learnt of one version of the model. Classes go by name."""

    emq: dict[str, float] = {}


class Reading(NamedTuple):
    estimate: Estimate
    basis: Basis
    predicted: Floats
    expected: Performance


class Waiting(NamedTuple):
    """The rows within the labels' horizon, uncalibrated, and which of them are one segment's."""

    rows: Rows
    members: Selection


class Estimator:
    def __init__(self, model: Model, segment: str, version: int, state: EstimatorState) -> None:
        self._model, self._version, self._state = model, version, state
        self._own_reference = model.segment_references.get(segment)
        self._shared: Quantifier | None = None
        self._reading: Reading | None = None
        self._read_rows: object = None
        self._audited: Audited | None = None
        self._audited_rows: object = None

    def use(self, shared: Quantifier) -> None:
        """Follow the quantifier that calibrates the window. It changes if scores come rounded."""
        if shared is not self._shared:
            own, self._shared = self._own_reference, shared
            self.quantifier = shared if own is None else shared.within(own)
            self._read_rows = self._audited_rows = None

    def observe(self, rows: Rows) -> None:
        """Take calibrated rows, in order of time. Each comes once, also across restarts."""
        self._read_rows = None

    def read(self, rows: Rows, waiting: Waiting | None, now: float) -> Reading:
        """The estimate for a window. It is the same object while nothing has changed."""
        extent = (len(rows), rows.count(), rows.times[0], rows.times[-1])
        if self._reading is None or extent != self._read_rows:
            self._reading, self._read_rows = self._read(rows), extent
        return self._reading

    def audit(self, waiting: Waiting | None, now: float) -> Audited | None:
        """What late labels say. It is the same object while they have not changed."""
        labels = self._model.config.labels
        until = now - labels.delay if labels.delay else np.inf
        stretch = waiting and newest_stretch(*waiting, self._model.span, until)
        if stretch is None:
            self._audited = self._audited_rows = None
        elif (rows := (*stretch.keys[[0, -1]], stretch.truths.tobytes())) != self._audited_rows:
            last = self._audited and self._audited.estimate
            self._audited = audit_stretch(
                stretch,
                self.quantifier,
                last.emq if last else None,
                by_score=labels.sampling == "by_score",
                own_scores=bool((stretch.versions == self._version).all()),
            )
            self._audited_rows = rows
        return self._audited

    def path(self, rows: Rows) -> list[list[float]]:
        """EM's way from the training prior to `emq`."""
        likelihood = Likelihood(rows.calibrated, self.quantifier.score_prior, rows.weighting())
        return [mix.tolist() for mix in maximise(likelihood, self.quantifier.training_prior).path]

    def _read(self, rows: Rows) -> Reading:
        classes, weights, last = self._model.classes, rows.weighting(), self._state.emq
        start = np.array([last[name] for name in classes]) if last else None
        estimate = self.quantifier.estimate_calibrated(rows.calibrated, weights, start)
        self._state.emq = dict(zip(classes, estimate.emq.tolist(), strict=True))
        calls = np.bincount(rows.predicted, weights, len(classes))
        expected = expected_performance(
            rows.calibrated, self.quantifier.score_prior, estimate.emq, rows.predicted, weights
        )
        return Reading(estimate, "label_shift", calls / calls.sum(), expected)
