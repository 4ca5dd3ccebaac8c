"""A stream's daily and weekly rhythm: how each hour of the week departs from the level."""

import math
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, firsts_of
from monitor.config.values import DAY, HOUR
from monitor.ledger import evidence
from monitor.ledger.calendar import WEEK_HOURS, week_hours
from monitor.ledger.evidence import SCORES, WEIGHT, expit, log_ratio, logit
from monitor.quantify.sums import deviance

# The standard deviation, in log-odds, of a time of the week that has had no rows. Without it, the
# first weekend of a stream would page.
UNSEEN = 0.3

_HOURS = np.arange(WEEK_HOURS)
_WEEKEND = (_HOURS >= 5 * 24).astype(int)
# The rhythm is a sum of effects, each of which puts every hour of the week in a cell. They go from
# coarse to fine, so that a fine one gets only what the others cannot explain.
_WITHIN_DAYS = (_HOURS % 24, _HOURS % 24 + 24 * _WEEKEND)
_BETWEEN_DAYS = (_WEEKEND, _HOURS // 24)


class Rhythm(NamedTuple):
    """As in `Usual`."""

    offsets: Floats
    doubts: Floats
    traffic: Floats
    noise: float


def median(values: Floats) -> Floats:
    """Along the last axis, which stays. On small arrays it is far quicker than numpy's."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2, None] + ordered[..., count // 2, None]) / 2


def fit_rhythm(terms: Floats, shown: Floats, mean: Floats, dispersion: Floats) -> Rhythm:
    """From buckets that lie within an hour, and begin at the local times `shown`."""
    offsets, doubts = np.zeros((2, len(mean), WEEK_HOURS + 7))
    firsts = firsts_of(shown // HOUR)
    hourly = np.add.reduceat(terms, firsts, axis=-1) if len(firsts) else terms
    filled = hourly[WEIGHT, 0] > 0
    if not filled.any():
        return Rhythm(offsets, doubts, np.full(WEEK_HOURS, 1 / WEEK_HOURS), 0)
    hourly, shown = hourly[..., filled], shown[firsts][filled]
    hours, days, rows = week_hours(shown), firsts_of(shown // DAY), evidence.effective_rows(hourly)
    sizes = np.diff(days, append=len(hours))
    means = evidence.inside(hourly[SCORES] / hourly[WEIGHT])
    coins, level, parameters = rows / dispersion, logit(mean), 0.0

    def by_day(values: Floats) -> Floats:
        return np.add.reduceat(values, days, axis=-1)

    def day_levels() -> Floats:
        expected = by_day(coins * expit(level + offsets[:, hours])) / by_day(coins)
        return log_ratio(by_day(coins * means) / by_day(coins), expected, by_day(coins))

    # A day's level and its shape depend on each other where hours are missing. In the second pass,
    # a day that fits badly counts for less, so that an incident is not learnt as rhythm.
    trusted = coins
    for _ in range(2):
        base, parameters = level + day_levels().repeat(sizes, axis=1), 0
        offsets[:] = 0
        for cells in _WITHIN_DAYS:
            effect, kept = _effect(cells, hours, means, expit(base + offsets[:, hours]), trusted)
            offsets[:, :WEEK_HOURS] += effect[:, cells]
            parameters += kept
        fitted = expit(base + offsets[:, hours])
        scatter = by_day(coins * (means - fitted) ** 2 / (fitted * (1 - fitted))) / sizes + 1e-9
        trusted = (
            coins
            * np.minimum(2 * np.maximum(median(scatter), 1) / scatter, 1).repeat(sizes, axis=1) ** 2
        )

    # Each day is set against the week around it.
    levels, midnights = day_levels(), hours[days] // 24 * 24
    width = min(7, len(days))
    around = np.clip(np.arange(len(days)) - width // 2, 0, len(days) - width)[:, None] + np.arange(
        width
    )
    steps, day_coins = levels - median(levels[:, around])[..., 0], by_day(trusted)
    steps -= (day_coins * steps).sum(axis=1, keepdims=True) / day_coins.sum(axis=1, keepdims=True)
    weekly = np.zeros((len(mean), WEEK_HOURS))
    for cells in _BETWEEN_DAYS:
        expected = expit(level + weekly[:, midnights])
        weekly += _effect(cells, midnights, expit(level + steps), expected, day_coins)[0][:, cells]
    offsets[:, :WEEK_HOURS] += weekly

    by_hour = np.bincount(hours % 24, rows, 24) / rows.sum()
    seen_days = np.bincount(midnights // 24, minlength=7)
    by_weekday = np.bincount(hours // 24, rows, 7) / np.maximum(seen_days, 1)
    shares = expit(level + offsets[:, :WEEK_HOURS]).reshape(-1, 7, 24)
    offsets[:, WEEK_HOURS:] = logit(shares @ by_hour) - level
    seen_kinds = np.array([seen_days[:5].any(), seen_days[5:].any()])
    doubts[:, :WEEK_HOURS] = UNSEEN * ~(seen_kinds[_WEEKEND] & (by_hour > 0)[_HOURS % 24])
    doubts[:, :WEEK_HOURS] = np.hypot(doubts[:, :WEEK_HOURS], _unconfirmed(offsets, seen_days))
    traffic = np.outer(by_weekday / by_weekday.sum(), by_hour).ravel()
    return Rhythm(offsets, doubts, traffic, parameters / len(hours))


def _unconfirmed(offsets: Floats, seen_days: Integers) -> Floats:
    """The doubt in what sets a day apart, while that may have been a single incident.

    No test is within three standard deviations, so its absence then raises no alert.
    """
    days = offsets[:, :WEEK_HOURS].reshape(-1, 7, 24)
    alike = np.broadcast_to(np.median(days[:, :5], axis=1, keepdims=True), days.shape).copy()
    if seen_days[5:].all():
        alike[:, 5:] = days[:, :4:-1]  # Saturday and Sunday confirm each other.
    doubts: Floats = np.abs(days - alike) / 3 * (seen_days < 3)[:, None]
    return doubts.reshape(-1, WEEK_HOURS)


def _effect(
    cells: Integers, hours: Integers, means: Floats, expected: Floats, coins: Floats
) -> tuple[Floats, float]:
    """Each cell's departure from `expected`, and how many parameters that is worth.

    An effect that chance could explain is 0. Any other is shrunk by its noise.
    """
    count, cells = int(cells[-1]) + 1, cells[hours]
    places = (cells + count * np.arange(len(means))[:, None]).ravel()

    def by_cell(values: Floats) -> Floats:
        return np.bincount(places, values.ravel(), count * len(means)).reshape(-1, count) * 1.0

    def scatter(fitted: Floats) -> Floats:
        squares = coins * (means - fitted) ** 2 / (fitted * (1 - fitted))
        total: Floats = squares.sum(axis=1, keepdims=True)
        return total

    totals = by_cell(coins) + 1e-12
    cell_expected = evidence.inside(by_cell(coins * expected) / totals)
    raw = log_ratio(by_cell(coins * means) / totals, cell_expected, totals)
    filled = int((totals[0] > 1e-12).sum())
    # Until cells repeat, their differences may be chance. That view counts as two repeats.
    repeats, after = len(cells) - filled, scatter(expit(logit(expected) + raw[:, cells]))
    dispersion = (after * (repeats > 0) + 2 * scatter(expected) / len(cells)) / (repeats + 2)
    variances = np.maximum(dispersion, 1) / (totals * cell_expected * (1 - cell_expected))
    squares, freedom = raw**2 / variances, max(filled - 1, 1)
    # Chance passes this for about one effect in 200, by Wilson and Hilferty's form of chi-square.
    bar = freedom * (1 - 2 / (9 * freedom) + 2.6 * math.sqrt(2 / (9 * freedom))) ** 3
    seen = evidence.inside(by_cell(coins * means) / totals)
    tests = (deviance(seen, cell_expected) + deviance(1 - seen, 1 - cell_expected)) * totals
    tests /= np.maximum(dispersion, 1)
    real = (tests.sum(axis=1, keepdims=True) > bar) | (tests.max(axis=1, keepdims=True) > 4**2)
    # The variance of the true effects, by the method of moments.
    true = np.maximum(squares.sum(axis=1, keepdims=True) - filled, 0) / (1 / variances).sum(
        axis=1, keepdims=True
    )
    kept = real * true / (true + variances)
    # No cell is shrunk by over two standard errors, or a sharp peak would be flattened.
    sizes = np.maximum(kept * np.abs(raw), real * (np.abs(raw) - 2 * np.sqrt(variances)))
    return np.sign(raw) * sizes, float(kept.sum(axis=1).max())
