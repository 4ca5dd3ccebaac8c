"""From a model's reference to estimates of the class mix."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from monitor import limits
from monitor.arrays import Floats, Integers, take_rows
from monitor.errors import ScoreError
from monitor.quantify.arguments import as_mix, as_named_scores, as_prior, column_names, index_labels
from monitor.quantify.calibration import Calibration, Method, calibrate, refit_prior
from monitor.quantify.correction import ClassProfiles, Correction, Spread
from monitor.quantify.em import adjust, maximise
from monitor.quantify.hedge import Drift, Shares, doubt, hedge, uncertainty
from monitor.quantify.likelihood import Likelihood
from monitor.quantify.misfit import MisfitTest, Stuck, contradicts_prior, predictions
from monitor.quantify.reference import Labelled, class_shares, even_sample
from monitor.quantify.scores import decimals, spread_sample
from monitor.quantify.strain import Strain, StrainMemory, StrainTest
from monitor.quantify.threshold import PrecisionCurve, Restored, Threshold
from monitor.quantify.weights import effective_rows, rows_by_column
from monitor.reference import Reference, check_order
from monitor.report import Basis

PROFILE_ROWS = 16_000  # enough to describe the classes, unless the window is large
STRAIN_ROWS = 64_000  # of the reference; a few times what the test takes of a window
# An interval this many times as wide as under label shift no longer rests on that.
WIDENED = 1.25
LONE_MISFIT_CHANCE = 1e-6  # that a lone window of pure label shift is called a misfit


@dataclass(frozen=True)
class Estimate:
    """Arrays follow the quantifier's classes."""

    prevalence: Floats
    lower: Floats  # of the 95% interval
    upper: Floats
    emq: Floats  # before the correction; the `start` for the next estimate
    iterations: int
    converged: bool
    spread: Spread = field(repr=False)
    if_shifted: Floats = field(repr=False)  # `prevalence`, were it all label shift
    rows: Floats = field(repr=False)  # their effective number, for each class
    basis: Basis = "label_shift"
    # Whether more than the mix has changed. None where nothing could show it.
    misfit: bool | None = None

    @property
    def shares(self) -> Shares:
        return Shares(self.prevalence, self.lower, self.upper)

    def moved(self, shares: Shares, basis: Basis) -> "Estimate":
        mix, lower, upper = shares
        return replace(self, prevalence=mix, lower=lower, upper=upper, basis=basis)


class Inspection(NamedTuple):
    """What a window's scores say against label shift."""

    strain: Strain | None = None
    stuck: Stuck | None = None
    wrong_prior: bool = False


class Hedged(NamedTuple):
    estimate: Estimate
    mean_score: Floats
    drift: Drift | None  # None while the evidence says label shift

    @property
    def doubt(self) -> float:
        """Of label shift, from 0 to 1."""
        return doubt(self.drift.excess) if self.drift else float(self.estimate.basis == "scores")


class Quantifier:
    """Estimates the class mix behind one model's scores. Build it with a `from_` method."""

    def __init__(
        self,
        classes: Sequence[Any],
        training_prior: Floats,
        reference: Labelled | None = None,
        method: Method = "none",
        places: int | None = None,
    ) -> None:
        self.classes = list(classes)
        self.training_prior = self.score_prior = training_prior
        self.expected_mix = training_prior  # the one that the mean score assumes
        self.calibration = Calibration()
        self.reference: Labelled | None = None
        self.profiles: ClassProfiles | None = None
        self._method, self._places = method, places
        self._rounded: dict[int, Quantifier] = {}
        self._sampled: dict[int, ClassProfiles] = {}
        self._curves: dict[Threshold, PrecisionCurve] = {}
        if reference is None:
            return
        # Either may have been balanced on purpose, so the less even one is nearer to traffic.
        mixes = (training_prior, reference.shares())
        self.expected_mix = max(mixes, key=lambda mix: float(mix @ mix))
        self.reference = reference = _working_copy(reference, places)
        scores, labels, evidence = reference.scores, reference.labels, reference.evidence()
        self.calibration = calibrate(scores, labels, training_prior, method, evidence)
        calibrated = self.calibration.apply(scores)
        if self.calibration.kind != "none":
            mean = np.average(calibrated.astype(float), axis=0, weights=evidence)
            mean = np.maximum(mean, 0.5 / len(labels))
            self.score_prior = mean / mean.sum()
        self.profiles = ClassProfiles.from_labels(
            reference._replace(scores=calibrated), self.score_prior
        )

    @classmethod
    def from_reference(
        cls,
        scores: ArrayLike,
        labels: ArrayLike,
        classes: Sequence[Any] | None = None,
        *,
        training_prior: Mapping[Any, float] | ArrayLike | None = None,
        calibration: Method = "auto",
    ) -> "Quantifier":
        """Learn from labelled scores of held-out data.

        scores: (m, k), in the order of `classes`; for two classes also (m,), the second's score.
        labels: (m,) class names, or positions in `classes`.
        classes: by default a data frame's columns, or the sorted labels as in scikit-learn.
        training_prior: by default the labels' shares.
        """
        if calibration not in get_args(Method):
            raise ValueError(f"calibration is {calibration!r}, expected one of {get_args(Method)}")
        columns = column_names(scores)
        if classes is None and columns and set(map(str, np.unique(labels))) <= set(columns):
            classes = columns
        names, indexes = index_labels(labels, classes)
        checked = as_named_scores(scores, names)
        if indexes.shape != (len(checked),):
            raise ScoreError(f"{len(checked)} rows of scores have labels of shape {indexes.shape}")
        remedy = "Give `classes` in the order of the columns. A flat score is the second class's."
        check_order(Reference(tuple(map(str, names)), checked, indexes), remedy)
        if training_prior is None:
            prior = class_shares(indexes, len(names))
        else:
            prior = as_prior(training_prior, names)
        return cls(names, prior, Labelled(checked, indexes), calibration)

    @classmethod
    def from_estimator(
        cls,
        classifier: Any,
        X: Any,  # noqa: N803 (scikit-learn's name)
        y: ArrayLike,
        *,
        cv: Any = None,
        calibration: Method = "auto",
    ) -> "Quantifier":
        """Learn from a scikit-learn classifier's cross-validated scores on its training data."""
        from sklearn.model_selection import StratifiedKFold, cross_val_predict

        folds = StratifiedKFold(5, shuffle=True, random_state=0) if cv is None else cv
        scores = cross_val_predict(classifier, X, y, cv=folds, method="predict_proba")
        return cls.from_reference(scores, y, calibration=calibration)

    @classmethod
    def from_prior(cls, prior: Mapping[Any, float]) -> "Quantifier":
        """The textbook EMQ, for scores known to be calibrated to `prior`. Its keys give the order.

        >>> quantifier = Quantifier.from_prior({"ok": 0.5, "fraud": 0.5})
        >>> quantifier.estimate([[0.9, 0.1]] * 200 + [[0.1, 0.9]] * 100).prevalence.round(2)
        array([0.71, 0.29])
        """
        return cls(list(prior), as_prior(prior, list(prior)))

    def estimate(self, scores: ArrayLike, start: ArrayLike | None = None) -> Estimate:
        """Estimate the mix behind (n, k) scores. `start` is an earlier prevalence."""
        checked = as_named_scores(scores, self.classes)
        first = None if start is None else as_mix(start, "start", len(self.classes))
        fitted = self.rounded_like(checked)
        calibrated = fitted.calibration.apply(checked)
        shifted = fitted.estimate_calibrated(calibrated, start=first)
        found = fitted.inspect(checked, calibrated, None, shifted)
        estimate = fitted.hedge(checked, calibrated, None, shifted, found, StrainMemory()).estimate
        misfit: bool | None = found.wrong_prior or None
        if test := fitted.misfit_test:
            window = (*predictions(checked), None, len(checked), shifted.prevalence)
            misfit = bool(found.stuck or test.unexplained(*window, 1, LONE_MISFIT_CHANCE))
        return replace(estimate, misfit=misfit)

    def adjust(self, scores: ArrayLike, prevalence: ArrayLike) -> Floats:
        """Calibrate (n, k) scores, and give their posteriors under another class mix."""
        checked = as_named_scores(scores, self.classes)
        mix = as_mix(prevalence, "prevalence", len(self.classes))
        fitted = self.rounded_like(checked)
        return adjust(fitted.calibration.apply(checked).astype(float), fitted.score_prior, mix)

    def rounded_like(self, scores: Floats) -> "Quantifier":
        """This quantifier, refitted on a rounded reference if `scores` come rounded."""
        if self.reference is None or (places := decimals(scores)) is None:
            return self
        if places not in self._rounded:
            already = np.array_equal(self.reference[0], _working_copy(self.reference, places)[0])
            settings = (self.classes, self.training_prior, self.reference, self._method, places)
            self._rounded[places] = self if already else Quantifier(*settings)
        return self._rounded[places]

    def within(self, reference: Labelled) -> "Quantifier":
        """The same calibration, with the score prior and correction of one segment's rows."""
        narrowed = copy.copy(self)
        narrowed._rounded, narrowed._sampled, narrowed._curves = {}, {}, {}
        for name, member in vars(Quantifier).items():
            if isinstance(member, cached_property):
                vars(narrowed).pop(name, None)
        narrowed.expected_mix = reference.shares()
        narrowed.reference = own = _working_copy(reference, self._places)
        own = own._replace(scores=self.calibration.apply(own.scores))
        narrowed.score_prior = refit_prior(own.scores, own.labels, self.score_prior, own.evidence())
        narrowed.profiles = ClassProfiles.from_labels(own, narrowed.score_prior)
        return narrowed

    def estimate_calibrated(
        self,
        scores: Floats,
        weights: Floats | None = None,
        start: Floats | None = None,
        entities: Integers | None = None,
    ) -> Estimate:
        """The estimate if only the class mix has changed.

        With `entities`, which are 0 for none, the noise is measured on the rows. That takes a pass
        over them, and is needed where they have entities or weights of their own.
        """
        likelihood = Likelihood(scores, self.score_prior, weights)
        fit = maximise(likelihood, self.training_prior if start is None else start)
        rows = effective_rows(len(scores), weights)
        profiles = self.profiles_for(scores, fit.prevalence + 1 / rows)
        anchor = profiles.best_anchor(fit.prevalence, rows)
        correction = Correction(profiles, anchor)
        mix = fit.prevalence
        if self.profiles is not None:
            mix = correction.solve(anchor * likelihood.gain(anchor))
        spread = correction.spread(mix)
        by_class = np.full(len(mix), rows)
        if entities is not None:
            by_class = rows_by_column(correction.votes_of(scores), weights, entities)
        lower, upper = spread.interval(mix, by_class)
        found = (fit.prevalence, fit.iterations, fit.converged, spread, mix, by_class)
        return Estimate(mix, lower, upper, *found)

    def restored(self, threshold: Threshold, mix: Floats) -> Restored | None:
        """The reference's precision at `threshold`, and the threshold that has it under `mix`."""
        if self.reference is None or self.profiles is None:
            return None
        if threshold not in self._curves:
            self._curves[threshold] = PrecisionCurve(threshold, self.reference[0], self.profiles)
        return self._curves[threshold].restored(self.expected_mix, mix)

    @cached_property
    def misfit_test(self) -> MisfitTest | None:
        if self.reference is None or self.profiles is None:
            return None
        return MisfitTest(self.reference.scores, self.reference.labels, self.profiles.evidence)

    @cached_property
    def strain_test(self) -> StrainTest:
        return StrainTest(self._sampled_profiles(STRAIN_ROWS))

    @cached_property
    def strength(self) -> Floats:
        profiles, mix = self._sampled_profiles(STRAIN_ROWS), self.expected_mix
        weights = profiles.membership @ mix
        unsure = uncertainty(profiles.scores, weights, self.score_prior, mix)
        return np.maximum(1 - unsure / (mix * (1 - mix)), 0)

    def as_expected(self, mean_score: Floats) -> Floats:
        """About what a mean calibrated score would be under `expected_mix`."""
        scaled = mean_score * self._to_expected
        normalised: Floats = scaled / scaled.sum()
        return normalised

    @cached_property
    def _to_expected(self) -> Floats:
        profiles = self._sampled_profiles(STRAIN_ROWS)
        mean: Floats = (profiles.membership @ self.expected_mix) @ profiles.scores
        return self.expected_mix / np.maximum(mean, 1e-12)

    def inspect(
        self, scores: Floats, calibrated: Floats, weights: Floats | None, shifted: Estimate
    ) -> Inspection:
        """`scores` are as the model gave them, and `shifted` is their `estimate_calibrated`."""
        if self.misfit_test is None:
            wrong_prior = contradicts_prior(calibrated, self.score_prior, shifted.emq)
            return Inspection(wrong_prior=wrong_prior)
        strain = self.strain_test.measure(calibrated, weights, shifted.prevalence)
        return Inspection(strain, self.misfit_test.stuck(scores, weights, shifted.prevalence))

    def hedge(
        self,
        scores: Floats,
        calibrated: Floats,
        weights: Floats | None,
        shifted: Estimate,
        found: Inspection,
        memory: StrainMemory,
    ) -> Hedged:
        """The estimate that allows for what was `found` in these rows, and in those before."""
        prior, shares, drift, excess = self.expected_mix, shifted.shares, None, 0.0
        mean_score = prior * Likelihood(calibrated, self.score_prior, weights).gain(prior)
        if found.wrong_prior:
            # The predicted classes need no prior, and nothing here bounds their error.
            calls = np.bincount(scores.argmax(axis=1), weights, len(prior))
            unknown = Shares(calls / calls.sum(), np.zeros(len(prior)), np.ones(len(prior)))
            return Hedged(shifted.moved(unknown, "scores"), mean_score, None)
        if found.strain and (excess := memory.excess(found.strain)):
            unsure = uncertainty(calibrated, weights, self.score_prior, prior)
            noise = shifted.spread.about_realised(shifted.prevalence, found.strain.rows)
            drift = Drift(excess, noise, prior, unsure, self.strength)
            shares = hedge(shares, mean_score, drift)
        if found.stuck and (kept := ~found.stuck.among(scores)).any():
            # They may be real, such as one attack's rows, or a default that says nothing.
            rest = self.estimate_calibrated(
                calibrated[kept], None if weights is None else weights[kept], shifted.emq
            )
            shares = shares.holding(rest.lower, rest.upper)
        wide = WIDENED * (shifted.upper - shifted.lower)
        # An interval that holds nearly every share has no room to show the doubt.
        widened = np.where(wide < 1, shares.upper - shares.lower > wide, doubt(excess) == 1)
        estimate = shifted.moved(shares, "scores" if widened.any() else "label_shift")
        return Hedged(estimate, mean_score, drift)

    def profiles_for(self, scores: Floats, mix: Floats) -> ClassProfiles:
        """What the classes look like, for a window of calibrated scores with about this mix."""
        if self.profiles is None:
            sample = spread_sample(scores, PROFILE_ROWS)
            return ClassProfiles.from_window(sample, self.score_prior, mix)
        # Reference rows beyond twenty times the window's cost time and add next to nothing.
        rows = 4 ** math.ceil(math.log(max(20 * len(scores), 500 * len(mix), PROFILE_ROWS), 4))
        return self._sampled_profiles(rows)

    def _sampled_profiles(self, rows: int) -> ClassProfiles:
        assert self.profiles is not None
        assert self.reference is not None
        if 2 * rows > len(labels := self.reference[1]):
            return self.profiles
        if rows not in self._sampled:
            kept = even_sample(labels, rows)
            sample = self.reference.take(kept)._replace(
                scores=take_rows(self.profiles.scores, kept)
            )
            self._sampled[rows] = ClassProfiles.from_labels(sample, self.score_prior)
        return self._sampled[rows]


def _working_copy(reference: Labelled, places: int | None) -> Labelled:
    if len(reference.labels) > 1.05 * (cap := limits.sample_rows(reference.scores.shape[1])):
        reference = reference.take(even_sample(reference.labels, cap))
    scores = reference.scores
    if places is not None:
        scores = scores.astype(float).round(places)
        scores[~scores.any(axis=1)] = 1 / scores.shape[1]
    return reference._replace(scores=scores.astype(np.float32, copy=False))
