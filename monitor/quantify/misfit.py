"""Has something other than the class mix changed?

Under label shift, any rows are a mixture of the reference's classes. Both are counted in cells, by
decided class and confidence, and the best mixture is tested against the rows. Three other faults
show only in the rows themselves, and are marked before those are summed.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask, firsts_of
from monitor.quantify.profile import Profile
from monitor.quantify.scores import STEPS, confidence_at, highest, spread_sample
from monitor.quantify.sums import Sums, bands, deviance, two_sample_deviance

FEWEST_ROWS = 5  # in a cell or at one score: the usual least for a G test
# As docs/method.md promises, a misfit matters from this share of all rows, or of one class's. A
# share of stuck rows matters sooner, as all of it pulls the same way.
SMALLEST_MISFIT, SMALLEST_CLASS_MISFIT, SMALLEST_STUCK = 0.05, 0.25, 0.02
# Derived: chance takes one value past it once in a billion. A forest's scores have hundreds of
# repeated values, any of which the reference may happen to lack.
STUCK_DEVIANCE = 36.0
STUCK_ROWS = 10_000  # a cap on the rows that are searched
LONE_Z = 4.75  # derived: one look at rows of pure label shift passes it once in a million
PREDICTED_CLASSES = (
    "every score is 0 or 1, unlike the reference's: the server is sending predicted labels. "
    "Set it to send probabilities"
)
MISORDERED = (
    "the scores fit the reference far better in another order, so their classes are probably "
    "swapped. Send the class names with them, or set classes to the order in which they come"
)
# Scores are out of order if this share of them is unexplained, and another order leaves no more
# than this part of that, and brings their means this much nearer to the reference's. Set so that no
# window of the real streams passes, nor any wave of one class in them.
MISORDERED_SHARE, REORDERED_PART, REORDERED_NEARER = 0.25, 0.25, 0.5


class Misfit(NamedTuple):
    """For each run of rows. A strength of 1 or more is a finding."""

    unexplained: Floats  # the share of the rows that no mixture explains
    unexplained_strength: Floats
    cell: Integers  # which holds the largest excess
    stuck: Floats  # the share of the rows
    stuck_strength: Floats
    stuck_scores: Floats
    off_prior: Mask
    swapped: Floats  # a strength: see `swapped`

    def of_run(self, run: int) -> "Misfit":
        return Misfit._make(column[run] for column in self)

    def strengths(self) -> dict[str, Floats]:
        by_prior = 1.0 * self.off_prior
        return {
            "stuck": self.stuck_strength,
            "scores": self.unexplained_strength,
            "prior": by_prior,
            "order": self.swapped,
        }


def misfit(
    profile: Profile, sums: Sums, z: Floats | float = LONE_Z, others: Sums | None = None
) -> Misfit:
    """`z` is as far out in a normal's tail as the test is to be. `others` are the rows that other
    versions scored meanwhile."""
    mix, stuck = _voted(profile, sums), sums.mean(sums.stuck)[:, 0]
    nothing = (0 * stuck, 0 * stuck, np.zeros(len(sums), int))
    share, strength, cell = (
        _unexplained(profile, sums, mix, z) if profile.has_reference else nothing
    )
    return Misfit(
        share,
        strength,
        cell,
        stuck,
        stuck / _smallest_stuck(mix, profile.expected_mix),
        sums.stuck_scores / (sums.stuck + 1e-300),
        sums.mean(sums.off_prior)[:, 0] > 1 / 2,
        0 * stuck if others is None else swapped(profile, sums, others),
    )


def _voted(profile: Profile, sums: Sums) -> Floats:
    mix = np.maximum(sums.mean(sums.votes), 0) + 1e-3 * profile.expected_mix
    voted: Floats = mix / mix.sum(axis=-1, keepdims=True)
    return voted


def _unexplained(
    profile: Profile, sums: Sums, mix: Floats, z: Floats | float
) -> tuple[Floats, Floats, Integers]:
    counts, seen = profile.cell_counts, sums.mean(sums.calls_by_cell)
    class_rows = counts.sum(axis=0) + 1
    # Each class has one more row, spread as these rows are, in case the reference lacks it.
    own, blank = counts / class_rows, 1 / class_rows

    def mixture(weights: Floats) -> Floats:
        cells: Floats = weights @ own.T + (weights @ blank)[:, None] * seen + 1e-12
        return cells

    for _ in range(5):  # EM, from votes that are already close
        mix = mix * ((ratio := seen / mixture(mix)) @ own + (ratio * seen).sum(1)[:, None] * blank)
    expected, rows = mixture(mix), sums.tested_rows()
    # As many rows as would be as noisy in each cell as the reference is.
    reference_rows = expected / (mixture(mix**2 / class_rows) + 1e-12 * expected)
    # Rows in a cell that the reference leaves nearly empty may be of any class that is present.
    reference_rows = np.minimum(reference_rows, 1 / (mix**2 @ blank + 1e-300)[:, None])
    pooled = (rows * seen + reference_rows * expected) / (rows + reference_rows)
    statistic = rows * deviance(seen, pooled) + reference_rows * deviance(expected, pooled)
    # Wilson and Hilferty's form of the chi-square's quantile.
    freedom = max(int(counts.any(axis=1).sum()) - 1, 1)
    critical = freedom * (1 - 2 / (9 * freedom) + z * np.sqrt(2 / (9 * freedom))) ** 3

    apart = np.abs(seen - expected) / 2
    # A class that has all but gone is measured by its share of the reference.
    present = mix / np.maximum(mix, class_rows / class_rows.sum())
    by_class = (apart / np.maximum(expected, seen)) @ own * present
    share = apart.sum(axis=1)
    size = np.maximum(share / SMALLEST_MISFIT, by_class.max(axis=1) / SMALLEST_CLASS_MISFIT)
    return share, np.minimum(size, statistic.sum(axis=1) / critical), (seen - expected).argmax(1)


def is_misordered(
    profile: Profile, means: Floats, reference_means: Floats, sums_in: Callable[[Integers], Sums]
) -> bool:
    """Whether rows with these mean scores would fit far better with their columns in another order.

    The order tried is the one that ranks them as the reference's. A wave of one class ranks them
    otherwise too, but fits as it is. `sums_in` sums the rows with their columns in some order.
    """
    if (apart := _apart(means, reference_means)) < REORDERED_NEARER:
        return False
    order = means.argsort()[reference_means.argsort().argsort()]
    if apart - _apart(means[order], reference_means) < REORDERED_NEARER:
        return False
    found = misfit(profile, sums_in(np.arange(len(order)))).of_run(0)
    if found.unexplained < MISORDERED_SHARE or found.unexplained_strength < 1:
        return False
    other = misfit(profile, sums_in(order)).of_run(0)
    return bool(other.unexplained_strength < REORDERED_PART * found.unexplained_strength)


def swapped(profile: Profile, sums: Sums, others: Sums) -> Floats:
    """Up to 1, how plainly a version decides for the classes in another order than expected.

    Alone, that may fit as well as a wave of one class. But a wave would show in the `others` too.
    """
    by_class = profile.cell_counts.reshape(sums.classes, -1, sums.classes).sum(axis=1)
    by_class = by_class / (by_class.sum(axis=0) + 1e-9)
    calls, expected = sums.calls, _voted(profile, others) @ by_class.T
    apart = _apart(calls, expected)
    nearer = apart - _apart(np.sort(calls), np.sort(expected))
    size = nearer / np.clip((1 - REORDERED_PART) * apart, MISORDERED_SHARE, REORDERED_NEARER)
    statistic = two_sample_deviance(calls, sums.tested_rows(), expected, others.tested_rows())
    # Each of two such versions mirrors the other. The swapped one is further from its reference.
    further = apart < 2 * _apart(calls, by_class @ profile.expected_mix)
    strength: Floats = further * np.minimum(size, statistic.max(axis=-1) / LONE_Z**2).clip(0, 1)
    return strength


def _apart(shares: Floats, others: Floats) -> Floats:
    """The share of the rows that would have to change class."""
    apart: Floats = np.abs(shares - others).sum(axis=-1) / 2
    return apart


def explain(profile: Profile, classes: Sequence[str], found: Misfit) -> dict[str, str]:
    """A sentence for each cause, on one run of rows."""

    def named(decided: int) -> int:
        """Of two classes, users know the rarer one's score."""
        return int(1 - profile.expected_mix.argmax()) if len(classes) == 2 else decided

    decided, band = divmod(int(found.cell), bands(len(classes)))
    steps = profile.band_of[decided].searchsorted([band, band + 1])
    ends = np.array([confidence_at(step) for step in steps])
    ends[0] = max(ends[0], 0 if profile.threshold else 1 / len(classes))
    low, high = (f"{end:.2g}" for end in (ends if named(decided) == decided else 1 - ends[::-1]))
    where = f"near {low}" if low == high else f"from {low} to {high}"
    stuck = named(int(found.stuck_scores.argmax()))
    unexplained = (
        f"{_percent(found.unexplained)} of the {'verdicts' if profile.of_verdicts else 'scores'} "
        "fit no mix of the reference's classes"
    )
    excess = f', with the largest excess {where} for "{classes[named(decided)]}"'
    return {
        "scores": unexplained if profile.of_verdicts else unexplained + excess,
        "stuck": f"{_percent(found.stuck)} of rows have exactly {found.stuck_scores[stuck]:.4g} "
        f'for "{classes[stuck]}"',
        "prior": "the scores cannot be calibrated to the stated training_prior, or one class has "
        "taken over. A model trained with balanced weights assumes even shares. Give a reference "
        "to be sure",
        "order": MISORDERED,
    }


def _percent(share: Floats) -> str:
    return f"{share:.0%}" if share >= 0.02 else f"{100 * share:.1g}%"


def cut_into_bands(steps: Integers, labels: Integers, classes: int) -> Integers:
    """(classes, STEPS): each step's band, by quantile of the reference's rows of that decision."""
    # Half of the weight goes by class, so that a rare class's range is cut finely too.
    weights = 1 / len(labels) + 1 / (classes * np.bincount(labels)[labels])
    weighed = np.bincount(steps, weights, classes * STEPS).reshape(classes, STEPS)
    most = np.minimum(np.bincount(steps // STEPS, minlength=classes) // FEWEST_ROWS, bands(classes))
    found = np.zeros((classes, STEPS), np.uint8)
    for own, counts, count in zip(found, weighed, most, strict=True):
        if count > 1 and len(used := np.flatnonzero(counts)) > 1:
            below = counts[used].cumsum()[:-1] / counts.sum()
            gaps = np.unique(np.abs(below - np.arange(1, count)[:, None] / count).argmin(axis=1))
            own[:] = np.searchsorted((used[gaps] + used[gaps + 1]) / 2, np.arange(STEPS))
    return found


class StuckTest:
    """Finds one exact score that more rows have than any class could give."""

    def __init__(self, scores: Floats, labels: Integers, evidence: Floats | None) -> None:
        """Takes the reference's scores as the model gave them, and what each row counts for."""
        order = (values := values_of(scores)).argsort()
        counts = np.ones(len(order)) if evidence is None else evidence
        self._values, self._before = values[order], np.r_[0, counts[order].cumsum()]
        self._class_rows = np.bincount(labels, counts, scores.shape[1]).astype(float)
        expected = self._class_rows / self._class_rows.sum()
        self._smallest = float(_smallest_stuck(expected, expected))

    def find(self, scores: Floats, weights: Floats | None, mix: Callable[[], Floats]) -> float:
        """That score's entry in `values_of`, or NaN. `mix` gives these rows' estimate."""
        values = values_of(spread_sample(scores, STUCK_ROWS))
        ordered, expected = np.sort(values), self._class_rows / self._class_rows.sum()
        fewest = int(self._smallest * len(values)) if weights is None else 0
        later = ordered[max(fewest, FEWEST_ROWS - 1) :]
        if not len(common := later[later == ordered[: len(later)]]):
            return math.nan
        common = common[firsts_of(common)]
        weights = np.ones(len(values)) if weights is None else spread_sample(weights, STUCK_ROWS)
        places = np.minimum(common.searchsorted(values), len(common) - 1)
        shares = np.bincount(places, weights * (common[places] == values)) / weights.sum(
            dtype=float
        )
        # Scores this close are one value, written to different precisions.
        had = np.diff(self._before[self._values.searchsorted(common[:, None] + [-5e-7, 5e-7])])
        notable = shares > np.maximum(had[:, 0] / self._before[-1], self._smallest)
        if not notable.any():
            return math.nan
        common, shares, had = common[notable], shares[notable, None], had[notable]
        # The two-sample G for the class that could most easily have given all those rows.
        known, estimate, squares = self._class_rows > 0, mix(), np.square(weights, dtype=float)
        rows = weights.sum(dtype=float) * squares.sum() / (squares @ weights)
        then, now = self._class_rows[known], np.maximum(estimate[known], shares) * rows + 1e-9
        had, has = np.minimum(had / then, 1), shares * rows / now
        statistics = np.where(has > had, two_sample_deviance(had, then, has, now), 0).min(axis=1)
        stuck = (statistics > STUCK_DEVIANCE) & (shares[:, 0] > _smallest_stuck(estimate, expected))
        return float(common[(stuck * shares[:, 0]).argmax()]) if stuck.any() else math.nan


def values_of(scores: Floats) -> Floats:
    """One number for each row, which rows share if they have the same top class and top score."""
    top_class, top = highest(scores)
    values: Floats = top_class + top.astype(float) / 2
    return values


def _smallest_stuck(mix: Floats, expected: Floats) -> Floats:
    rarest = np.maximum(mix, expected).min(axis=-1)
    smallest: Floats = np.minimum(SMALLEST_STUCK, SMALLEST_CLASS_MISFIT * rarest)
    return smallest


def contradicts_prior(scores: Floats, prior: Floats, emq: Floats) -> bool:
    """Whether EMQ gives nine rows in ten to one class only because `prior` is not the scores' own.

    It is the one check that needs no reference.
    """
    top = int(emq.argmax())
    if emq[top] < 0.9:
        return False
    said = spread_sample(scores, 5000)[:, top].astype(float).clip(1e-7, 1 - 1e-7)
    if prior[top] < 0.1 and said.mean() < 0.5:
        return True  # A rare class has taken over, though the model mostly says otherwise.
    # Over rows of one class, the likelihood ratio against it has mean 1. A sample's own mean is
    # mostly too low, as rare rows carry it, so that of a log-normal must be under a half too.
    logs = np.log((1 - said) / said * prior[top] / (1 - prior[top]))
    error = np.sqrt((logs.var() + logs.var() ** 2 / 2) / len(logs))
    highest_mean = max(np.log(np.exp(logs).mean()), logs.mean() + logs.var() / 2 + 3 * error)
    return bool(highest_mean < np.log(1 / 2) and said.mean() < 0.995)
