"""A model's reference, fitted. It is also the estimator's Python interface."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from monitor import limits
from monitor.arrays import Floats, Integers, Mask, take_rows
from monitor.errors import ScoreError
from monitor.quantify.arguments import (
    are_verdicts,
    as_named_mix,
    as_named_scores,
    as_prior,
    as_verdicts,
    by_class,
    class_output,
    class_shares_of,
    class_truths,
    column_names,
    index_labels,
    is_multi_label,
    looked_up,
)
from monitor.quantify.calibration import Calibration, Method, calibrate, refit_prior
from monitor.quantify.em import Fit, adjust, maximise
from monitor.quantify.estimator import estimate, noise_weights, under_label_shift
from monitor.quantify.interval import normalised
from monitor.quantify.likelihood import Likelihood
from monitor.quantify.misfit import (
    StuckTest,
    contradicts_prior,
    cut_into_bands,
    is_misordered,
    misfit,
    values_of,
)
from monitor.quantify.performance import PrecisionCurve
from monitor.quantify.profile import Profile, Voting
from monitor.quantify.reference import Classes, Labelled, class_shares, even_sample
from monitor.quantify.scores import (
    Threshold,
    are_certain,
    decimals,
    reach_of,
    spread_sample,
    steps_of,
)
from monitor.quantify.summing import (
    Inspected,
    Scored,
    ideal_sums,
    sum_judged,
    sum_rows,
    sum_windows,
)
from monitor.quantify.sums import Sums, bands
from monitor.reference import Reference, check_order
from monitor.report import Basis
from monitor.verdicts import Verdicts, as_word

# Resource caps: the rows that describe the classes unless a window is large, and the anchors kept,
# times their classes.
SAMPLE_ROWS, ANCHORS_KEPT = 16_000, 5000
ORDER_ROWS = 1000  # a cap on the rows that are tried in another order
# Anchors lie this factor apart in each class's odds. The residuals make up for what lies between.
ANCHOR_STEP = 4.0


@dataclass(frozen=True)
class Estimate:
    """Arrays follow the quantifier's classes."""

    prevalence: Floats
    lower: Floats  # of the 95% interval
    upper: Floats
    emq: Floats  # before the correction; the `start` for the next estimate
    iterations: int
    converged: bool
    basis: Basis
    misfit: bool | None  # whether more than the mix has changed. None where nothing could show it
    # Of a multi-label model: each class that had rows, as a model of two. The others are NaN above.
    by_class: Mapping[Any, "Estimate"] = field(default_factory=dict)


class Anchored(NamedTuple):
    """EMQ on some rows, and their sums at its result."""

    fit: Fit
    profile: Profile
    sums: Sums


class Quantifier:
    """Estimates the class mix behind one model's scores. Build it with a `from_` method."""

    def __init__(
        self,
        classes: Sequence[Any],
        training_prior: Floats,
        reference: Labelled | None = None,
        method: Method = "none",
        threshold: Threshold | None = None,
        name: str = "",
        places: int | None = None,
        verdicts: Verdicts | None = None,
        judged: Integers | None = None,
    ) -> None:
        """`name` stands for the reference's rows. `places` are those that live scores have.

        Scores from a table of `verdicts` are calibrated already, and are never rounded, stuck or
        out of order. `judged` are a judge's labels for the reference's rows.
        """
        self.verdicts, method = verdicts, "none" if verdicts else method
        self.classes, self.threshold, self.name = list(classes), threshold, name
        self.training_prior = self.score_prior = self.expected_mix = training_prior
        self.calibration = Calibration()
        self.reference: Labelled | None = None
        self._method, self._places = method, places
        self._pairs: Floats | None = None
        if reference is None:
            return
        # Either may have been balanced on purpose, so the less even one is nearer to traffic.
        mixes = (training_prior, reference.shares())
        self.expected_mix = max(mixes, key=lambda mix: float(mix @ mix))
        given, self.reference = reference, (reference := _working_copy(reference, places))
        scores, labels, evidence = reference.scores, reference.labels, reference.evidence()
        self.score_prior = verdicts.prior if verdicts else training_prior
        self.calibration = calibrate(scores, labels, self.score_prior, method, evidence)
        if self.calibration.kind != "none":
            mean = np.average(self.calibration.apply(scores).astype(float), 0, evidence)
            self.score_prior = normalised(np.maximum(mean, 0.5 / len(labels)))
        if judged is not None and len(own := np.flatnonzero(judged >= 0)):
            scores, labels, weights, _ = given.take(own)
            scores = adjust(self.calibration.apply(scores), self.score_prior, self.expected_mix)
            weights = np.ones(len(own)) if weights is None else weights.astype(float)
            parts = (scores, labels, judged[own], weights, weights, weights, np.zeros(1, int))
            self._pairs = sum_judged(*parts).values[0]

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
            Or (m,) verdicts, or a table with a `verdict` and perhaps a `confidence`.
        labels: (m,) class names, or positions in `classes`. For a multi-label model (m, k) of
            0, 1 and NaN, or for each row the classes that hold. A score may then be NaN.
        classes: by default a data frame's columns, or the sorted labels as in scikit-learn.
        training_prior: by default the labels' shares.
        """
        if calibration not in get_args(Method):
            raise ValueError(f"calibration is {calibration!r}, expected one of {get_args(Method)}")
        if is_multi_label(labels):
            return _MultiLabel(scores, labels, classes, training_prior, calibration)
        if classes is None and (columns := column_names(scores)):
            named = set(map(str, np.asarray(labels, object).ravel())) <= set(columns)
            classes = columns if named else None
        names, indexes = index_labels(labels, classes)
        said = as_verdicts(scores) if are_verdicts(scores, len(names)) else None
        checked, table = said[1] if said else as_named_scores(scores, names), None
        if indexes.shape != (len(checked),):
            raise ScoreError(f"{len(checked)} rows of scores have labels of shape {indexes.shape}")
        if said:
            table = Verdicts.fit(*said, indexes, list(map(as_word, names)))
            checked = looked_up(table, *said)
        else:
            remedy = (
                "Give `classes` in the order of the columns. A flat score is the second class's."
            )
            check_order(Reference(tuple(map(str, names)), checked, indexes), remedy)
        if training_prior is None:
            prior = class_shares(indexes, len(names))
        else:
            prior = as_prior(training_prior, names)
        return cls(names, prior, Labelled(checked, indexes), calibration, verdicts=table)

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
        from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

        split = KFold if is_multi_label(y) else StratifiedKFold
        folds = split(5, shuffle=True, random_state=0) if cv is None else cv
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
        checked = self._checked(scores)
        first = None if start is None else as_named_mix(start, "start", self.classes)
        fitted = self.rounded_like(checked)
        fit, profile, sums = fitted.anchored(fitted.scored(checked), first)
        found = estimate(profile, sums, np.zeros((1, 2))).take(0)
        if found.misordered:
            raise ScoreError(found.refusal)
        amiss = any(each[0] >= 1 for each in misfit(profile, sums).strengths().values())
        doubted = bool(amiss or found.refused) or (False if self.can_misfit else None)
        emq = (fit.prevalence, fit.iterations, fit.converged)
        return Estimate(*found.shares, *emq, found.basis, doubted)

    def adjust(self, scores: ArrayLike, prevalence: Mapping[Any, Any] | ArrayLike) -> Floats:
        """Calibrate (n, k) scores, and give their posteriors under another class mix."""
        checked = self._checked(scores)
        return self.posteriors(checked, as_named_mix(prevalence, "prevalence", self.classes))

    def _checked(self, scores: ArrayLike) -> Floats:
        if self.verdicts:
            return looked_up(self.verdicts, *as_verdicts(scores))
        return as_named_scores(scores, self.classes)

    # The rest serves the daemon.

    def posteriors(self, scores: Floats, mix: Floats) -> Floats:
        fitted = self.rounded_like(scores)
        return adjust(fitted.calibration.apply(scores).astype(float), fitted.score_prior, mix)

    def rounded_like(self, scores: Floats) -> "Quantifier":
        """This quantifier, refitted on a rounded reference if `scores` come rounded."""
        if self.reference is None or self.verdicts or (places := decimals(scores)) is None:
            return self
        if places not in self._rounded:
            already = np.array_equal(self.reference[0], _working_copy(self.reference, places)[0])
            settings = (self.reference, self._method, self.threshold, self.name, places)
            refit = self if already else Quantifier(self.classes, self.training_prior, *settings)
            refit._pairs, self._rounded[places] = self._pairs, refit
        return self._rounded[places]

    def within(self, segment: str, reference: Labelled) -> "Quantifier":
        """The same calibration, with the score prior and correction of the rows named `segment`."""
        if segment not in self._segments:
            own = copy.copy(self)
            for name, member in vars(Quantifier).items():
                if isinstance(member, cached_property):
                    vars(own).pop(name, None)
            own.name, own.expected_mix = f"{self.name} {segment}", reference.shares()
            own.reference = rows = _working_copy(reference, self._places)
            calibrated = self.calibration.apply(rows.scores)
            own.score_prior = refit_prior(
                calibrated, rows.labels, self.score_prior, rows.evidence()
            )
            self._segments[segment] = own
        return self._segments[segment]

    def scored(self, scores: Floats, weights: Floats | None = None) -> Scored:
        steps = steps_of(scores, self.threshold)
        return Scored(scores, self.calibration.apply(scores), steps, weights=weights)

    def emq(self, rows: Scored, start: Floats | None = None) -> Fit:
        likelihood = Likelihood(rows.calibrated, self.score_prior, rows.weights)
        return maximise(likelihood, self.training_prior if start is None else start)

    def inspected(self, rows: Scored, start: Floats | None = None) -> Inspected:
        """EMQ on a window, the profile that is anchored there, and what sums cannot show."""
        fit = self.emq(rows, start)
        if self.reference is None:
            off_prior = self.is_off_prior(rows, fit.prevalence)
            return Inspected(rows, fit, self.profile_of(rows, fit.prevalence), off_prior=off_prior)
        stuck = self.find_stuck(rows.scores, rows.weights, lambda: fit.prevalence)
        rows = rows if math.isnan(stuck) else rows._replace(stuck=values_of(rows.scores) == stuck)
        profile = self.profile_at(fit.prevalence, len(rows.scores))
        return Inspected(rows, fit, profile, self.is_misordered(rows.scores, rows.weights))

    def anchored(self, rows: Scored, start: Floats | None = None) -> Anchored:
        window = self.inspected(rows, start)
        return Anchored(window.fit, window.profile, sum_windows([window]))

    def find_stuck(
        self, scores: Floats, weights: Floats | None, mix: Callable[[], Floats]
    ) -> float:
        return math.nan if self.verdicts else self._stuck_test.find(scores, weights, mix)

    @cached_property
    def can_misfit(self) -> bool:
        """Whether rows can show more than a change of mix. Two verdicts of two classes cannot."""
        if self.reference is None:
            return False
        scores, classes = self.reference.scores, len(self.classes)
        return any(
            len(np.unique(rows, axis=0)) > classes for rows in (scores[: 9 * classes], scores)
        )

    def is_misordered(self, scores: Floats, weights: Floats | None) -> bool:
        if self.verdicts:
            return False
        scores = spread_sample(scores, ORDER_ROWS)
        weights = None if weights is None else spread_sample(weights, ORDER_ROWS)

        def sums_in(order: Integers) -> Sums:
            return sum_rows(self.profile, self.scored(scores[:, order], weights), np.zeros(1, int))

        shares = np.ones(len(scores), np.float32) if weights is None else weights
        return is_misordered(self.profile, shares @ scores / shares.sum(), self._means, sums_in)

    @cached_property
    def _means(self) -> Floats:
        """Of the reference's scores as the model gave them, at the expected mix."""
        assert self.reference is not None
        means: Floats = self._classes.means(self.reference.scores.T) @ self.expected_mix
        return means

    def is_off_prior(self, rows: Scored, emq: Floats) -> bool:
        return contradicts_prior(rows.calibrated, self.score_prior, emq)

    @cached_property
    def profile(self) -> Profile:
        """Anchored at the expected mix. Without a reference it only stands in for `profile_of`."""
        if self.reference is None:
            return self.profile_of(self.scored(np.eye(len(self.classes))), self.expected_mix)
        (scores, labels, *_), classes = self.reference, self._classes
        count, evidence = len(self.classes), classes.evidence
        steps = steps_of(scores, self.threshold)
        band_of = cut_into_bands(steps, labels, count)
        cells = (band_of + bands(count) * np.arange(count)[:, None]).take(steps) * count + labels
        counts = np.bincount(cells, evidence, count**2 * bands(count)).reshape(-1, count) * 1.0
        exact, rounded = (
            np.bincount(labels, are_certain(each) * (1 if evidence is None else evidence), count)
            for each in (scores, scores.round(2))
        )
        # Half a row is added, since few rows cannot show that a class is never certain.
        rounded = np.where(counts.any(axis=0), (rounded + 0.5) / (classes.rows + 0.5), 0)
        certain = np.array([exact / classes.rows, rounded])
        found = self._profile("", classes, self.expected_mix, band_of, counts, certain)
        return msgspec.structs.replace(found, reach=reach_of(steps, count), pairs=self._pairs)

    def profile_at(self, mix: Floats, rows: int) -> Profile:
        """With about the best anchor for so many rows of this mix."""
        profile = self.profile
        best = noise_weights(profile.voting.class_rows, mix, rows) / self.expected_mix
        steps = np.round(np.log(best / best[mix.argmax()]) / np.log(ANCHOR_STEP))
        if not steps.any() or profile.voting.blind:
            return profile
        # Reference rows beyond twenty times as many cost time and add next to nothing.
        sample = 4 ** math.ceil(math.log(max(20 * rows, 500 * len(mix), SAMPLE_ROWS), 4))
        key = (
            *steps.tolist(),
            round(math.log(rows, 4)),
            mix.min() * rows < 1,
            min(sample, len(self._classes.scores)),
        )
        if (found := self._anchors.pop(key, None)) is None:
            anchor = normalised(self.expected_mix * ANCHOR_STEP**steps)
            found = msgspec.structs.replace(profile, voting=Voting.of(self._sample(sample), anchor))
            # The ledger's anchor gives periods the window's figures. It stays unless the gain is
            # over a tenth, or a class is absent.
            ledgers, own = (_widths(each, mix, rows) for each in (profile, found))
            found = found if (ledgers > 1.1 * own).any() or mix.min() * rows < 1 else profile
        self._anchors[key] = found
        if len(self._anchors) * len(mix) * max(len(mix) // 30, 1) > ANCHORS_KEPT:
            self._anchors.pop(next(iter(self._anchors.copy())), None)
        return found

    def profile_of(self, rows: Scored, mix: Floats) -> Profile:
        """Without a reference, rows of about this mix show what the classes look like."""
        count, mix = len(self.classes), normalised(mix + 1 / len(rows.scores))
        scores, steps = (spread_sample(each, SAMPLE_ROWS) for each in (rows.calibrated, rows.steps))
        weights = None if rows.weights is None else spread_sample(rows.weights, SAMPLE_ROWS)
        classes = Classes.from_scores(scores, weights, self.score_prior, mix)
        band_of = cut_into_bands(steps, np.zeros(len(steps), int), count)
        counts = np.zeros((count * bands(count), count))
        cells = (band_of + bands(count) * np.arange(count)[:, None]).take(steps)
        np.add.at(counts, cells, classes.membership)
        variant = str(xxh3_64_intdigest(np.ascontiguousarray(scores).data))
        return self._profile(variant, classes, mix, band_of, counts, np.ones((2, count)))

    def _profile(
        self,
        variant: str,
        classes: Classes,
        anchor: Floats,
        band_of: Integers,
        counts: Floats,
        certain: Floats,
    ) -> Profile:
        mix = self.expected_mix
        scores = adjust(classes.scores, self.score_prior, mix).T
        means, squares = classes.means(scores), classes.means(np.square(scores))
        key = f"{self.name} {self.classes} {self._places} {self.threshold} {variant}"
        return Profile(
            xxh3_64_intdigest(key.encode()) >> 1,
            self.name,
            self.calibration,
            self.threshold,
            self.score_prior,
            mix,
            Voting.of(classes, anchor, self._blind),
            means,
            np.maximum(squares - means**2, 0),
            np.maximum(1 - (means - squares) @ mix / (mix * (1 - mix)), 0),
            band_of,
            counts,
            certain,
            of_verdicts=self.verdicts is not None,
        )

    @cached_property
    def _blind(self) -> int:
        if self.reference is None or self.verdicts is None:
            return 0
        distinct = np.unique(self.reference.scores, axis=0)
        return len(self.classes) - int(np.linalg.matrix_rank(distinct, rtol=1e-5))

    @cached_property
    def _stuck_test(self) -> StuckTest:
        assert self.reference is not None
        return StuckTest(self.reference.scores, self.reference.labels, self._classes.evidence)

    @cached_property
    def precision_curve(self) -> PrecisionCurve | None:
        if self.reference is None or self.threshold is None:
            return None
        return PrecisionCurve(self.threshold, self.reference.scores, self._classes)

    @cached_property
    def _classes(self) -> Classes:
        assert self.reference is not None
        calibrated = self.calibration.apply(self.reference.scores)
        return Classes.from_labels(self.reference._replace(scores=calibrated), self.score_prior)

    def _sample(self, rows: int) -> Classes:
        assert self.reference is not None
        if 2 * rows > len(self.reference.labels):
            return self._classes
        kept = even_sample(self.reference.labels, rows)
        sample = self.reference.take(kept)._replace(scores=take_rows(self._classes.scores, kept))
        return Classes.from_labels(sample, self.score_prior)

    @cached_property
    def _rounded(self) -> dict[int, "Quantifier"]:
        return {}

    @cached_property
    def _segments(self) -> dict[str, "Quantifier"]:
        return {}

    @cached_property
    def _anchors(self) -> dict[tuple[float, ...], Profile]:
        return {}


class _MultiLabel(Quantifier):
    """A quantifier of two classes for each class. It serves only Python's callers."""

    def __init__(
        self, scores: Any, labels: Any, classes: Sequence[Any] | None, prior: Any, method: Method
    ) -> None:
        if classes is None and column_names(labels):
            classes = list(by_class(labels, None, "label_"))
        columns = by_class(scores, classes, "p_", "verdict_")
        self.classes = list(columns if classes is None else np.asarray(classes, object).tolist())
        truths, self._heads = class_truths(labels, self.classes), {}
        stated = {} if prior is None else class_shares_of(prior, "the prior", self.classes)
        for name in self.classes:
            with _about(name):
                if name not in columns or len(truths.get(name, ())) != len(columns[name]):
                    raise ScoreError("give as many labels as scores")
                known, take = class_output(scores, name, columns[name])
                rows = known & ~np.isnan(truths[name])
                self._heads[name] = Quantifier.from_reference(
                    take(rows),
                    truths[name][rows].astype(int),
                    [0, 1],
                    training_prior=stated.get(name),
                    calibration=method,
                )
        self.training_prior = np.array([head.training_prior[1] for head in self._heads.values()])

    def _by_head(self, scores: ArrayLike) -> Iterator[tuple[Any, Mask, Any]]:
        if not (columns := by_class(scores, self.classes, "p_", "verdict_")):
            raise ScoreError(f"no column scores any of the classes {self.classes}")
        for name, column in columns.items():
            known, take = class_output(scores, name, column)
            if known.any():
                yield name, known, take(known)

    def estimate(self, scores: ArrayLike, start: ArrayLike | None = None) -> Estimate:
        found = {}
        starts = {} if start is None else class_shares_of(start, "start", self.classes)
        for name, _, own in self._by_head(scores):
            with _about(name):
                found[name] = self._heads[name].estimate(own, starts.get(name))
        if not found:
            raise ScoreError("every score is missing")

        def shares(key: str) -> Floats:
            return np.array(
                [getattr(found[n], key)[1] if n in found else np.nan for n in self.classes]
            )

        misfits = {each.misfit for each in found.values()} - {None}
        return Estimate(
            *(shares("prevalence"), shares("lower"), shares("upper"), shares("emq")),
            iterations=max(each.iterations for each in found.values()),
            converged=all(each.converged for each in found.values()),
            basis=max((each.basis for each in found.values()), key=get_args(Basis).index),
            misfit=any(misfits) if misfits else None,
            by_class=found,
        )

    def adjust(self, scores: ArrayLike, prevalence: Mapping[Any, Any] | ArrayLike) -> Floats:
        mixes, found = class_shares_of(prevalence, "prevalence", self.classes), {}
        for name, known, own in self._by_head(scores):
            with _about(name):
                head, found[name] = self._heads[name], np.full(len(known), np.nan)
                found[name][known] = head.adjust(own, mixes.get(name, head.expected_mix))[:, 1]
        if not found:
            raise ScoreError("every score is missing")
        return np.column_stack(
            [found.get(name, np.full(len(known), np.nan)) for name in self.classes]
        )


@contextmanager
def _about(name: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ScoreError(f"{name!r}: {error}") from None


def _widths(profile: Profile, mix: Floats, rows: int) -> Floats:
    sums = ideal_sums(profile, mix[None], np.array([[rows]], float))
    return under_label_shift(profile, sums).shares.width


def _working_copy(reference: Labelled, places: int | None) -> Labelled:
    if len(reference.labels) > 1.05 * (cap := limits.sample_rows(reference.scores.shape[1])):
        reference = reference.take(even_sample(reference.labels, cap))
    scores = reference.scores
    if places is not None:
        scores = scores.astype(float).round(places)
        scores[~scores.any(axis=1)] = 1 / scores.shape[1]
    return reference._replace(scores=scores.astype(np.float32, copy=False))
