"""How each class's mean score usually varies over the day and the week."""

from typing import NamedTuple

import numpy as np
import scipy

from monitor.arrays import Floats, Integers, Mask
from monitor.drift.local_time import WEEK_HOURS
from monitor.drift.odds import expit, inside, log_ratio, logit, median, robust_spread
from monitor.quantify.deviance import binomial_deviance

# The rhythm is a sum of effects, each of which puts every hour of the week in a cell. They go
# from coarse to fine, so that a fine one gets only what the others cannot explain.
_HOURS = np.arange(WEEK_HOURS)
_WEEKEND = (_HOURS >= 5 * 24).astype(int)
WITHIN_DAYS = (_HOURS % 24, _HOURS % 24 + 24 * _WEEKEND, _HOURS)
BETWEEN_DAYS = (_WEEKEND, _HOURS // 24)

# The chance that a flat stream is found to have a rhythm. All effects and classes share it.
FALSE_RHYTHM = 0.02
# An hour or a day counts as at most this many standard deviations from its like, so that an
# incident is not learnt as rhythm.
CLIP = 2.5
# A real effect is shrunk by at most this many standard errors, or a sharp peak would be flattened.
MOST_SHRINKING = 2.0
# Until cells repeat, their differences may be chance. That view counts as this many repeats.
DOUBTING_REPEATS = 2
# The standard deviation, in log-odds, of a time of the week that has had no rows, and of a day
# that has had none where others of its kind, working day or weekend, have.
UNSEEN, UNSEEN_WEEKDAY = 0.3, 0.1


class Rhythm(NamedTuple):
    """By hour of the week and class, in log-odds."""

    offsets: Floats
    doubts: Floats  # the variance of the error that a day's hours share
    # The variance of each hour's own error, over that of one such hour's rows.
    noise: Floats


class _Effect(NamedTuple):
    sizes: Floats  # by cell and class
    variances: Floats
    noise: Floats
    real: Mask  # by class, whether it is beyond chance


def fit_rhythm(days: Integers, hours: Integers, means: Floats, coins: Floats) -> Rhythm:
    """From past hours: their days counted from 0, hours of the week, mean scores and `coins`."""
    overall = inside((coins * means).sum(axis=0) / coins.sum(axis=0))
    means = _without_incidents(days, hours, means, coins, overall)
    day_coins = _sums(days, coins)

    def day_levels(offsets: Floats) -> Floats:
        expected = _sums(days, coins * expit(logit(overall) + offsets[hours])) / day_coins
        return log_ratio(_sums(days, coins * means) / day_coins, expected, day_coins)

    offsets = np.zeros((WEEK_HOURS, means.shape[1]))
    # A day's level and its shape depend on each other where hours are missing.
    for _ in range(2):
        levels, offsets, noise = day_levels(offsets), np.zeros_like(offsets), np.zeros_like(overall)
        real = np.zeros(len(overall), bool)
        for cells in WITHIN_DAYS:
            expected = expit(logit(overall) + levels[days] + offsets[hours])
            effect = _effect(cells, hours, means, expected, coins)
            offsets, noise = offsets + effect.sizes[cells], noise + effect.noise
            real |= effect.real

    midnights = np.zeros(len(day_coins), int)
    midnights[days] = hours // 24 * 24
    weekly, doubts, by_day = _between_days(midnights, day_levels(offsets), day_coins, overall)
    doubts[~np.isin(_HOURS // 24, hours // 24)] += UNSEEN_WEEKDAY**2
    doubts[~(np.isin(_WEEKEND, _WEEKEND[hours]) & np.isin(_HOURS % 24, hours % 24))] = UNSEEN**2
    # Where one effect is beyond chance, fainter ones are likely too, and their estimates stay.
    real |= by_day
    return Rhythm(real * (offsets + weekly), doubts, real * noise)


def _between_days(
    midnights: Integers, levels: Floats, day_coins: Floats, overall: Floats
) -> tuple[Floats, Floats, Mask]:
    """The weekdays' effects, their variances, and which are real. `midnights` are week hours."""
    trend = _weekly_median(levels)
    rough = _medians(midnights, levels - trend)
    errors = 1 / np.sqrt(day_coins * overall * (1 - overall))
    reach = CLIP * errors * robust_spread((levels - trend - rough) / errors)
    steps = np.clip(levels - trend, rough - reach, rough + reach)
    steps -= (day_coins * steps).sum(axis=0) / day_coins.sum(axis=0)
    observed = expit(logit(overall) + steps)
    weekly, doubts = np.zeros((2, WEEK_HOURS, len(overall)))
    real = np.zeros(len(overall), bool)
    for cells in BETWEEN_DAYS:
        expected = expit(logit(overall) + weekly[midnights])
        effect = _effect(cells, midnights, observed, expected, day_coins)
        weekly, doubts = weekly + effect.sizes[cells], doubts + effect.variances[cells]
        real |= effect.real
    return weekly, doubts, real


def _effect(
    cells: Integers, hours: Integers, means: Floats, expected: Floats, coins: Floats
) -> _Effect:
    """Each cell's departure from `expected`, shrunk by as much as chance could explain."""
    count, cells = int(cells.max()) + 1, cells[hours]
    totals = _sums(cells, coins, count) + 1e-12
    cell_expected = inside(_sums(cells, coins * expected, count) / totals)
    cell_means = _sums(cells, coins * means, count) / totals
    raw = log_ratio(cell_means, cell_expected, totals)

    def scatter(fitted: Floats) -> Floats:
        squares: Floats = (coins * (means - fitted) ** 2 / (fitted * (1 - fitted))).sum(axis=0)
        return squares

    filled = np.unique(cells)
    repeats = len(cells) - len(filled)
    before, after = scatter(expected) / len(cells), scatter(expit(logit(expected) + raw[cells]))
    dispersion = (after * (repeats > 0) + DOUBTING_REPEATS * before) / (repeats + DOUBTING_REPEATS)
    variances = np.maximum(dispersion, 1) / (totals * cell_expected * (1 - cell_expected))
    # The variance of the true effects, by the method of moments.
    true = np.maximum((raw**2 / variances - 1)[filled].sum(axis=0), 0) / (1 / variances).sum(axis=0)
    kept = true / (true + variances)
    evidence = totals / np.maximum(after / repeats if repeats else before, 1)
    real = _beyond_chance(inside(cell_means[filled]), cell_expected[filled], evidence[filled])
    peaks = real * (np.abs(raw) - MOST_SHRINKING * np.sqrt(variances))
    sizes = np.sign(raw) * np.maximum(kept * np.abs(raw), peaks)
    return _Effect(sizes, kept * variances, kept[filled].sum(axis=0) / len(cells), real)


def _beyond_chance(means: Floats, expected: Floats, coins: Floats) -> Mask:
    """By class, whether the cells differ from what was expected: all together, or one sharply."""
    cells, classes = means.shape
    tests = 2 * len(WITHIN_DAYS + BETWEEN_DAYS) * (1 if classes == 2 else classes)
    chance = FALSE_RHYTHM / tests
    squares = coins * (means - expected) ** 2 / (expected * (1 - expected))
    sharpest = (coins * binomial_deviance(means, expected)).max(axis=0)
    together = squares.sum(axis=0) > scipy.special.chdtri(max(cells - 1, 1), chance)
    found: Mask = together | (sharpest > scipy.special.chdtri(1, chance / cells))
    return found


def _without_incidents(
    days: Integers, hours: Integers, means: Floats, coins: Floats, overall: Floats
) -> Floats:
    """The means, each drawn to within reach of a rough fit by medians."""
    left = raw = log_ratio(means, overall, coins)
    for _ in range(2):
        left = left - _medians(days, left)
        left = left - _medians(hours % 24, left)
    for cells in WITHIN_DAYS[1:]:
        repeated = (np.bincount(cells[hours]) > 1)[cells[hours], None]
        left = left - repeated * _medians(cells[hours], left)
    rough = expit(logit(overall) + raw - left)
    wider = np.maximum(rough * (1 - rough), overall * (1 - overall))
    errors = np.sqrt(wider / coins)
    # Two more events are allowed, since where they are rare one is many standard deviations.
    reach = CLIP * errors * robust_spread((means - rough) / errors) + 2 / coins
    return np.clip(means, rough - reach, rough + reach)


def _weekly_median(levels: Floats) -> Floats:
    """For each day, the median of the seven around it."""
    width = min(7, len(levels))
    firsts = np.clip(np.arange(len(levels)) - width // 2, 0, len(levels) - width)
    medians: Floats = np.median(levels[firsts + np.arange(width)[:, None]], axis=0)
    return medians


def _sums(groups: Integers, values: Floats, count: int = 0) -> Floats:
    sums = np.zeros((max(count, int(groups.max()) + 1), values.shape[1]))
    np.add.at(sums, groups, values)
    return sums


def _medians(groups: Integers, values: Floats) -> Floats:
    """For each row, the median of its group."""
    order, sizes = groups.argsort(kind="stable"), np.bincount(groups)
    table = np.full((sizes.max(), len(sizes), values.shape[1]), np.nan)
    places = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups[order]]
    table[places, groups[order]] = values[order]
    return median(table)[groups]
