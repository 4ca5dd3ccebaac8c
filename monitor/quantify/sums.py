"""The class mix of any stretch of time, and its change, from sums over the stretch's rows.

Each row casts an unbiased vote for the mix (see `correction`), so sums of votes add up over days.
So do the sums that show drift, and those of the labels' differences from their scores.
"""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.correction import Z95, Correction
from monitor.quantify.em import adjust, maximise
from monitor.quantify.hedge import Drift, Shares, around, hedge
from monitor.quantify.likelihood import Likelihood
from monitor.quantify.quantifier import WIDENED, Quantifier
from monitor.quantify.strain import StrainMemory
from monitor.report import Basis

# The terms, each a row of k sums. A row of scores has the weight w, the posterior p and the vote
# v. A label has the weight a, and differs from its p by r. Totals fill their row with one number.
(
    ROWS,
    WEIGHT,
    WEIGHT_SQUARES,
    SCORES,  # w p
    UNSURE,  # w p (1 - p)
    CALLS,  # w, where the class has the top score
    VOTES,  # w v
    VOTE_PRODUCTS,  # w w v
    VOTE_SQUARES,  # (w v)**2
    LABELS,
    LABEL_WEIGHT,
    LABEL_WEIGHT_SQUARES,
    ERRORS,  # a r
    ERROR_PRODUCTS,  # a a r
    ERROR_SQUARES,  # (a r)**2
    *RESIDUALS,  # of the strain's three features
    TERMS,
) = range(19)

TYPICAL_ROWS = 5000  # of a period. The votes have the least noise at about this many
FEWEST_LABELS = 10
# Where labels and scores differ by more than this many standard errors, the scores' variance is
# raised to explain it, so that the labels soon decide alone.
AGREEING_Z = 1.0


class Measured(NamedTuple):
    shares: Shares
    basis: Basis
    audited: Shares | None
    variance: Floats  # of the errors that are this stretch's own
    # Every stretch shares the reference's error. It reaches this one through its mix under label
    # shift, and as far as each class's share rests on the scores.
    mix: Floats
    trust: Floats


class Summer:
    """Turns rows into sums, and sums into estimates."""

    def __init__(self, quantifier: Quantifier, sample: Floats) -> None:
        """Without a reference, the calibrated `sample` shows what the classes look like."""
        self.quantifier, mix = quantifier, quantifier.expected_mix
        if quantifier.profiles is None:
            mix = maximise(Likelihood(sample, quantifier.score_prior), mix).prevalence
            mix = mix + 1 / len(sample)
        profiles = quantifier.profiles_for(sample, mix)
        anchor = profiles.best_anchor(mix, TYPICAL_ROWS)
        self._correction = Correction(profiles, anchor).for_keeping()

    def posteriors(self, calibrated: Floats) -> Floats:
        return adjust(calibrated, self.quantifier.score_prior, self.quantifier.expected_mix)

    def of_rows(
        self,
        calibrated: Floats,
        predicted: Integers,
        copies: Floats,
        weights: Floats,
        entities: Integers,
        firsts: Integers,
    ) -> Floats:
        """(stretches, TERMS, k), for stretches of the rows that begin at `firsts`."""
        quantifier, correction = self.quantifier, self._correction
        weights, classes = np.multiply(copies, weights, dtype=float), calibrated.shape[1]
        sums = np.zeros((len(firsts), TERMS, classes))

        def total(terms: Floats) -> Floats:
            return np.atleast_2d(np.add.reduceat(terms, firsts, axis=-1, dtype=float)).T

        posteriors = self.posteriors(calibrated).T
        anchored = adjust(calibrated, quantifier.score_prior, correction.anchor).T
        votes = correction.inverse @ anchored * weights
        stretches = np.arange(len(firsts)).repeat(np.diff(firsts, append=len(weights)))
        joint = _entity_sums(stretches, entities, np.vstack([weights, votes]))
        sums[:, ROWS], sums[:, WEIGHT] = total(copies), total(weights)
        sums[:, SCORES] = total(weighted := posteriors * weights)
        sums[:, UNSURE] = total(weighted * (1 - posteriors))
        calls = np.bincount(stretches * classes + predicted, weights, len(firsts) * classes)
        sums[:, CALLS], sums[:, VOTES] = calls.reshape(-1, classes), total(votes)
        # The square of an entity's sum is the sum of each of its terms times that sum.
        sums[:, WEIGHT_SQUARES] = total(weights * joint[0])
        sums[:, VOTE_PRODUCTS], sums[:, VOTE_SQUARES] = (
            total(votes * joint[0]),
            total(votes * joint[1:]),
        )
        if quantifier.reference is not None:
            test = quantifier.strain_test
            features = np.add.reduceat(test.features(calibrated) * weights, firsts, axis=2)
            expected = np.einsum("tfk,sk->sft", test.means, sums[:, VOTES])
            sums[:, RESIDUALS[0] :, test.tested] = features.transpose(2, 0, 1) - expected
        return sums

    def measure(
        self, sums: Floats, memory: StrainMemory, awaited: float
    ) -> tuple[Measured, StrainMemory]:
        """`memory` has seen the stretches before. `awaited` of the rows follow the last label."""
        quantifier, weight = self.quantifier, sums[WEIGHT, 0]
        votes, kish = sums[VOTES] / weight, weight**2 / sums[WEIGHT_SQUARES, 0]
        mix = self._correction.solve(self._correction.confusion @ votes)
        spread = self._correction.spread(mix)
        # Weights may follow the class, and an entity's rows are alike. The votes show both.
        seen = _variance(votes, weight, *sums[[WEIGHT_SQUARES, VOTE_PRODUCTS, VOTE_SQUARES]])
        rows = np.minimum(kish, spread.per_row(mix) / (seen + 1e-30)) + 1e-9
        shares = shifted = Shares(mix, *spread.interval(mix, rows))
        variance, mean_score = spread.per_row(mix) / rows, sums[SCORES] / weight

        basis: Basis = "label_shift"
        if quantifier.reference is not None:
            test = quantifier.strain_test
            strain = test.of_residual(sums[RESIDUALS][:, test.tested].T / weight, kish, mix)
            memory = memory.after(strain, kish, kish)
            if excess := memory.excess(strain):
                noise, unsure = spread.about_realised(mix, kish), sums[UNSURE] / weight + 1e-9
                drift = Drift(excess, noise, quantifier.expected_mix, unsure, quantifier.strength)
                shares = hedge(shifted, mean_score, drift)
                variance = variance + np.maximum(_as_variance(shares) - _as_variance(shifted), 0)
                widened = _as_variance(shares) > WIDENED**2 * _as_variance(shifted)
                basis = "scores" if widened.any() else basis
        by_scores = Measured(shares, basis, None, variance, mix, np.ones(len(mix)))
        if sums[LABELS, 0] < FEWEST_LABELS:
            return by_scores, memory
        return _with_labels(by_scores, sums, kish, awaited), memory

    def change(self, before: Measured, after: Measured) -> Shares:
        """The difference in each class's share. Most of the reference's error cancels in it."""
        difference = after.shares.prevalence - before.shares.prevalence
        reach = np.outer(after.trust, after.mix) - np.outer(before.trust, before.mix)
        common = (self._correction.reference_errors * reach**2).sum(axis=1)
        margin = Z95 * np.sqrt(before.variance + after.variance + common)
        return Shares(difference, *np.clip([difference - margin, difference + margin], -1, 1))


def label_sums(errors: Floats, weights: Floats, firsts: Integers) -> Floats:
    """As `Summer.of_rows`, for labels. `errors` are (m, k): 1 for the true class, less p."""
    weights, weighted = weights[:, None], errors * weights[:, None]
    sums = np.zeros((len(firsts), TERMS, errors.shape[1]))
    for term, values in (
        (LABELS, np.ones_like(weights)),
        (LABEL_WEIGHT, weights),
        (LABEL_WEIGHT_SQUARES, weights**2),
        (ERRORS, weighted),
        (ERROR_PRODUCTS, weighted * weights),
        (ERROR_SQUARES, weighted**2),
    ):
        sums[:, term] = np.add.reduceat(values, firsts)
    return sums


def _with_labels(by_scores: Measured, sums: Floats, kish: float, awaited: float) -> Measured:
    """The mean score plus the labels' mean error holds whatever the scores do. Weigh both."""
    labels, weight, scores = sums[LABELS, 0], sums[LABEL_WEIGHT, 0], by_scores.shares
    error = sums[ERRORS] / weight
    mix = np.maximum(sums[SCORES] / sums[WEIGHT, 0] + error, 0)
    mix /= mix.sum()
    sampled = _variance(error, weight, *sums[[LABEL_WEIGHT_SQUARES, ERROR_PRODUCTS, ERROR_SQUARES]])
    # If every label agrees with its score, that variance is 0. Add that of two that disagree.
    effective = weight**2 / sums[LABEL_WEIGHT_SQUARES, 0]
    sampled = sampled * labels / (labels - 2) + 2 / effective**2
    sampled *= max(1 - labels / sums[ROWS, 0], 0)
    variance = sampled + mix * (1 - mix) / kish + 1 / kish**2 + awaited**2 * _as_variance(scores)
    audited = around(mix, *[Z95 * np.sqrt(variance)] * 2)

    claimed = _as_variance(scores)
    doubted = np.maximum(claimed, np.square((mix - scores.prevalence) / AGREEING_Z) - variance)
    trust = variance / (variance + doubted)
    both = mix + trust * (scores.prevalence - mix)
    # Both count the same rows, so the noise of those does not shrink.
    joint = np.maximum(trust * doubted, np.minimum(mix * (1 - mix) / kish, claimed))
    own = joint - trust**2 * np.maximum(claimed - by_scores.variance, 0)
    shares = around(both / both.sum(), *[Z95 * np.sqrt(joint)] * 2)
    return Measured(shares, "labels", audited, own, by_scores.mix, trust)


def _variance(
    mean: Floats, weight: float, squares: Floats, products: Floats, terms: Floats
) -> Floats:
    """That of a weighted mean of x, from the sums of w w, of w w x and of (w x)**2."""
    variance: Floats = np.maximum(terms - 2 * mean * products + mean**2 * squares, 0) / weight**2
    return variance


def _as_variance(shares: Shares) -> Floats:
    return np.square((shares.upper - shares.lower) / (2 * Z95)) + 1e-18


def _entity_sums(stretches: Integers, entities: Integers, terms: Floats) -> Floats:
    """For each row, the sums of `terms` over the rows of its entity in its stretch."""
    if not len(named := entities.nonzero()[0]):
        return terms
    _, groups = np.unique(entities[named] + stretches[named].astype(np.uint64), return_inverse=True)
    joint = terms.copy()
    joint[:, named] = [np.bincount(groups, row)[groups] for row in terms[:, named]]
    return joint
