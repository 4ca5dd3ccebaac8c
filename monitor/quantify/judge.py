"""A judge's labels, as one more view of how far the scores' estimate was off.

The judge says j where the truth is y and the score s. Rows with both labels show how it follows
them: j = bias + response * (y - s) + follow * s, and noise. Its other rows then measure the bias
plus the estimate's error, and the pairs the bias alone, which may itself drift. So with no pairs,
or no response, a judge narrows nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.quantify.sums import JudgeSums, Sums

FEWEST_PAIRS = 10  # as docs/labels.md says
# Derived: the scores of a fair sample lie so many standard errors off once in 15,000 runs.
LOPSIDED_Z = 4.0
ONE, TRUTH, SAID, SCORE = range(4)  # the places in `JudgeSums.moments`
UNSEEN = 1e6  # the variance of what has no rows


class Judge(NamedTuple):
    """By run of rows and class. The last four are by run, time and class, as in `of`."""

    response: Floats
    response_variance: Floats
    scatter: Floats  # the variance of one label about the fit
    worth: Floats  # the number of true labels that would say as much
    views: Floats  # the bias, plus `response` times the mean of y - s
    view_noises: Floats
    biases: Floats  # with the reference's after the other times
    bias_noises: Floats

    @classmethod
    def of(cls, sums: JudgeSums, rows: Sums, reference: Floats | None, variance: Floats) -> Self:
        """`sums` and `rows` are by run and time: each earlier run, and then the run itself.

        `reference` is the sums of the reference's pairs. `variance` is that of y - s.
        """
        kept = np.zeros_like(sums.values[:, :1]) + (0 if reference is None else reference)
        pairs = JudgeSums(np.concatenate([sums.values, kept], axis=1), sums.classes)
        means, counts = pairs.pair_means(), pairs.effective_pairs
        count = counts.sum(axis=1)
        pooled = (means * counts[..., None, None]).sum(axis=1) / (count[..., None, None] + 1e-9)
        response, error, follow, scatter = _fit(pooled, count)
        response = response * (pairs.pairs.sum(axis=1) >= FEWEST_PAIRS)

        each, first = response[:, None], means[..., ONE, :]
        biases = first[..., SAID] - (follow[:, None] - each) * first[..., SCORE]
        biases -= each * first[..., TRUTH]
        # The pairs are among these rows, and must not count twice.
        others = (
            sums.effective * (1 - sums.pairs / (sums.labels + 1e-9)).clip(0) * _fair(sums, rows)
        )
        unjudged = np.clip(1 - rows.mean(sums.known), 0, 1)
        one_label = (each**2 + error[:, None]) * variance[:, None] * unjudged + scatter[:, None]
        signal = response**2 * variance
        worth = signal / (
            (signal + scatter) / (others.sum(axis=1) + 1e-9) + scatter / (count + 1e-9)
        )
        return cls(
            response,
            error,
            scatter,
            worth,
            views=sums.mean(sums.said - follow[:, None] * sums.scores),
            view_noises=np.where(others > 1e-3, one_label / (others + 1e-9), UNSEEN),
            biases=biases,
            bias_noises=np.where(counts > 0, scatter[:, None] / (counts + 1e-9), UNSEEN),
        )


def _fit(means: Floats, count: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """By least squares: the response, its variance, how far j follows s, and the scatter."""
    about = means - means[..., ONE, :, None] * means[..., ONE, None, :]
    slopes = about[..., SCORE, :] / (about[..., SCORE, SCORE, None] + 1e-9)
    left = about - slopes[..., None] * about[..., SCORE, None, :]  # that the score does not explain
    surprise = np.maximum(left[..., TRUTH, TRUTH], 0)
    # Few labels that the scores did not foresee say little, however well the judge did on those.
    error = np.minimum(1 / 4 / (count * surprise + 1e-9), 1)
    response = (left[..., TRUTH, SAID] / (surprise + 1e-9)).clip(0, 1)
    response *= np.maximum(1 - error / (response**2 + 1e-9), 0)
    follow = slopes[..., SAID] + response * (1 - slopes[..., TRUTH])
    scatter = left[..., SAID, SAID] - response * (2 * left[..., TRUTH, SAID] - response * surprise)
    # Two more labels that disagree, as in Agresti and Coull's interval.
    return response, error, follow, np.maximum(scatter, 0) + 2 / (count + 8)


def _fair(sums: JudgeSums, rows: Sums) -> Mask:
    """Whether the judge's rows score like the others."""
    mean = rows.mean(rows.scores)
    spread = np.maximum(rows.mean(rows.score_squares) - mean**2, 0) + 1 / (sums.effective + 1)
    apart = np.square(sums.mean(sums.scores) - mean) * sums.effective
    return np.asarray((apart < LOPSIDED_Z**2 * spread).all(axis=-1, keepdims=True))
