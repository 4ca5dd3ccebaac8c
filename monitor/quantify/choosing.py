"""Which rows to label: those whose class the scores leave most in doubt, and some of all."""

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.sampling import places

# This share of the labels is spread evenly, so that confident mistakes are found too.
EVEN_SHARE = 0.2
# Rows are binned by their doubt, in steps of a factor of four, to learn how wrong each bin is.
DOUBT_EDGES = 4.0 ** np.arange(-4, 5)
TRUST_LABELS = 50  # in a bin, as many labels as this count as much as the scores do
# A row is chosen for a reference by this power of its label's expected squared distance from the
# mix. A half is best for calibrated scores, but raw ones often overstate a rare class, and that
# class may yet grow.
SHARPNESS = 0.75
RAREST = 1e-4  # A share below this weighs no more, or one absent class would take every label.


def doubts(posteriors: Floats, mix: Floats) -> Floats:
    """The variance of each row's label, relative to that under `mix`: 1 for useless scores."""
    return _relative(posteriors * (1 - posteriors), mix)


def _relative(squares: Floats, mix: Floats) -> Floats:
    return squares @ (1 / np.maximum(mix * (1 - mix), RAREST) / len(mix))


def doubt_bins(posteriors: Floats, mix: Floats) -> Integers:
    """Rows that are taken for the commonest class have bins apart from the others'."""
    usual = posteriors.argmax(axis=1) == mix.argmax()
    bins: Integers = 2 * DOUBT_EDGES.searchsorted(doubts(posteriors, mix)) + usual
    return bins


def missed_doubt(posteriors: Floats, truths: Integers, mix: Floats) -> Floats:
    """For each bin, by how much its labels' squared errors exceed what the scores expected."""
    errors = -posteriors.astype(float)
    errors[np.arange(len(truths)), truths] += 1
    bins, size = doubt_bins(posteriors, mix), 2 * (len(DOUBT_EDGES) + 1)
    excess = np.bincount(bins, _relative(errors**2, mix) - doubts(posteriors, mix), size)
    return np.maximum(excess / (np.bincount(bins, minlength=size) + TRUST_LABELS), 0)


def priorities(worth: Floats, mean_worth: float) -> Floats:
    """What a row's chance is proportional to. They average 1."""
    return EVEN_SHARE + (1 - EVEN_SHARE) * (worth + 1e-9) / (mean_worth + 1e-9)


def choose(
    posteriors: Floats, weights: Floats, rows: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """So many rows for a reference, in random order, and the chance that each had.

    A reference must show how every class scores and how common it is. So beside the rows in
    doubt, it needs those that surely are of a rare class.
    """
    mix = np.average(posteriors, axis=0, weights=weights)
    worth = (_relative(np.square(posteriors - mix), mix) + doubts(posteriors, mix)) ** SHARPNESS
    wanted = weights * priorities(worth, float(np.average(worth, weights=weights)))
    chances = _capped(wanted, rows)
    # Even steps along the rows in order of score give each range of scores its due.
    order = rng.permutation(len(chances))
    order = order[places(posteriors)[order].argsort(kind="stable")]
    line = chances[order].cumsum()
    steps = np.arange(round(line[-1])) + rng.uniform(1e-6, 1 - 1e-6)
    chosen = rng.permutation(order[line.searchsorted(steps)])
    return chosen, chances[chosen]


def _capped(wanted: Floats, total: int) -> Floats:
    """Chances in proportion to `wanted` that sum to `total`, with none above 1."""
    if total >= np.count_nonzero(wanted):
        return (wanted > 0).astype(float)
    ordered = np.sort(wanted)
    # The factor if the largest so many rows are certain, for 0 of them and up.
    factors = (total - np.arange(total)) / ordered.cumsum()[::-1][:total]
    factor = factors[(factors * ordered[::-1][:total] <= 1).argmax()]
    chances: Floats = np.minimum(wanted * factor, 1)
    return chances
