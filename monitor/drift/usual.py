"""What a stream usually does: its level, its rhythm, and how far it strays from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.config.values import DAY, HOUR
from monitor.drift import history
from monitor.drift.history import Buckets, firsts_of
from monitor.drift.local_time import local, week_hours
from monitor.drift.odds import MEDIAN_OF_NORMAL, expit, inside, logit
from monitor.drift.rhythm import Rhythm, fit_rhythm
from monitor.drift.spread import INCIDENT_Z, fit_spreads
from monitor.drift.stretches import Stretches, bucket_terms

LEAST_DAYS, LEAST_ROWS = 3, 300  # to learn from. Two days show a rhythm, and a third its spread
# A block is a day or, where days are thin, as many as it takes to hold this many rows.
BLOCK_ROWS = 250
LEVEL_BLOCKS = 28  # the level is a robust mean of this many
SHORTEST_ROWS, LONGEST_BLOCKS = 20, 6  # of the stretches that are tested
FEWEST_ROWS = 10  # effective. With fewer, one heavy row or entity could decide
# Where entities send many rows at a time, the same ones also fill days on end, too seldom for
# that to be learnt. So much variance is allowed for each e-fold of rows to a piece of evidence.
RETURNING = 1.0
BAND_Z = 2.58  # the usual band holds 99% of a normal spread
SMALLEST_DISPERSION = 1e-4  # scores that never varied may yet


class Step(NamedTuple):
    """A time at which the level may have moved, and by about how much in log-odds."""

    time: float
    size: Floats | float


@dataclass(frozen=True)
class Usual:
    """By class. It describes the mean calibrated score, and levels are its log-odds."""

    timezone: str
    level: Floats
    level_doubt: Floats  # its variance
    level_start: float  # of the time that it was learnt from
    rhythm: Rhythm
    day_offsets: Floats  # the rhythm of each whole day of the week
    mean: Floats  # over a week of the usual traffic
    traffic: Floats  # the share of the rows that comes in each hour of the week
    rows_a_day: float
    unit: float  # the weight that it takes to make one effective row
    dispersion: Floats  # a score's variance over a coin's
    scales: Floats  # numbers of rows, each twice the last
    spreads: Floats  # at each scale, how many times further than chance the stream strays
    allowances: Floats  # the same, with room for its long tails

    @property
    def block_rows(self) -> float:
        return max(self.rows_a_day, BLOCK_ROWS)

    def at(self, time: float) -> tuple[Floats, Floats]:
        """The expected mean score, and the variance of its log-odds."""
        hour = int(week_hours(local(np.array([time]), self.timezone))[0])
        doubt = self.level_doubt + self.rhythm.doubts[hour]
        return expit(self.level + self.rhythm.offsets[hour]), doubt

    def terms(self, buckets: Buckets) -> Floats:
        hours = week_hours(local(buckets.starts, self.timezone))
        offsets = _offsets(self.rhythm, self.day_offsets, hours, buckets.widths)
        doubts, expected = self.rhythm.doubts[hours], expit(self.level + offsets)
        return bucket_terms(self.counted(buckets), expected, doubts, self.dispersion)

    def counted(self, buckets: Buckets) -> Buckets:
        """With their effective rows judged by the stream's usual weights, not only their own."""
        return buckets.counted_in(self.unit, self.mean)

    def rhythm_doubt(self, stretches: Stretches) -> Floats:
        """The variance of their rhythm's log-odds. The errors of different days average out."""
        doubt: Floats = stretches.doubt * np.minimum(self.rows_a_day / stretches.rows, 1)
        return doubt

    def allowance(self, rows: Floats) -> Floats:
        """For stretches of these many rows, by stretch and class."""
        return self._at_scale(self.allowances, rows)

    def band(self, expected: Floats, doubt: Floats, rows: float) -> tuple[Floats, Floats]:
        """Where the mean score of so many rows usually lies."""
        spread = self._at_scale(self.spreads, np.array([rows]))[0]
        variance = self.dispersion * spread**2 / rows + doubt * expected * (1 - expected)
        # On this scale a share's noise is the same everywhere, also near 0 and 1.
        angle, reach = np.arcsin(np.sqrt(expected)), BAND_Z * np.sqrt(variance) / 2
        low, high = np.sin(np.clip([angle - reach, angle + reach], 0, np.pi / 2)) ** 2
        return low, high

    def _at_scale(self, spreads: Floats, rows: Floats) -> Floats:
        place = np.minimum(np.log2(np.maximum(rows / self.scales[0], 1)), len(self.scales) - 1.001)
        below = place.astype(int)
        part = (place - below)[:, None]
        spread: Floats = (1 - part) * spreads[below] + part * spreads[below + 1]
        return spread


def missing(buckets: Buckets, timezone: str) -> str | None:
    """What these buckets lack for the usual to be learnt from them."""
    days = len(firsts_of(local(buckets.starts, timezone) // DAY))
    rows = int(buckets.evidence_rows().sum())
    lacks = [f"{days} of the {LEAST_DAYS} days"] if days < LEAST_DAYS else []
    lacks += [f"{rows} of the {LEAST_ROWS} independent rows"] if rows < LEAST_ROWS else []
    if not lacks:
        return None
    return f"the history before today has {' and '.join(lacks)} that the usual is learnt from"


def fit_usual(buckets: Buckets, timezone: str, step: Step) -> Usual:
    shown = local(buckets.starts, timezone)
    hours, days, after_step = week_hours(shown), shown // DAY, buckets.starts >= step.time
    unit, scores = _typical_block(buckets, _blocks(days, buckets.evidence_rows(), after_step))
    buckets = buckets.counted_in(unit, scores)
    rows = buckets.evidence_rows()
    blocks = _blocks(days, rows, after_step)
    dispersion = _dispersion(buckets[blocks[-LEVEL_BLOCKS:][0] :])
    rhythm, day_offsets, traffic = _rhythm(buckets, shown, dispersion)
    offsets = _offsets(rhythm, day_offsets, hours, buckets.widths)

    def terms_at(levels: Floats) -> Floats:
        expected = expit(levels.repeat(np.diff(blocks, append=len(buckets)), axis=0) + offsets)
        return bucket_terms(buckets, expected, np.zeros_like(expected), dispersion)

    # The past is judged as the present will be: each block by the level of those before it.
    levels = np.tile(logit(buckets.mean()), (len(blocks), 1))
    for _ in range(2):  # what counts as a burst depends on the level
        seen = Stretches.of(np.add.reduceat(terms_at(levels), blocks), dispersion)
        own, noise = levels + seen.departure(), seen.noise()
        levels = _trailing_levels(own, noise)

    # The newest blocks are left out, where they can be spared: they are still being tested.
    fresh = after_step[blocks]
    settled = len(blocks) - int(np.clip((fresh.sum() - LEAST_DAYS) // 3, 0, LONGEST_BLOCKS))
    level, doubt = _level_now(own[:settled], noise[:settled], fresh[:settled], step.size)

    day_rows = np.add.reduceat(rows, firsts_of(days))[-history.HOURLY_DAYS :]
    rows_a_day = float(day_rows.mean())
    block_rows = max(rows_a_day, BLOCK_ROWS)
    doublings = math.ceil(math.log2(LONGEST_BLOCKS * block_rows / SHORTEST_ROWS))
    scales = SHORTEST_ROWS * 2.0 ** np.arange(doublings + 1)
    terms = terms_at(levels)
    found, allowed = fit_spreads(terms, rows, blocks, settled, scales, block_rows, dispersion)
    return Usual(
        timezone=timezone,
        level=level,
        level_doubt=doubt,
        level_start=max(float(buckets.starts[blocks[:settled][-LEVEL_BLOCKS:][0]]), step.time),
        rhythm=rhythm,
        day_offsets=day_offsets,
        mean=traffic @ expit(level + rhythm.offsets),
        traffic=traffic,
        rows_a_day=rows_a_day,
        unit=unit,
        dispersion=dispersion,
        scales=scales,
        # The band is never so wide that it would hold an alert's own figure.
        spreads=np.sqrt(1 + rhythm.noise + np.minimum(found, allowed)),
        allowances=np.sqrt(1 + rhythm.noise + allowed + _returning(buckets)),
    )


def _typical_block(buckets: Buckets, blocks: Integers) -> tuple[float, Floats]:
    """Its weight for each effective row, and its mean scores. Medians withstand a huge weight."""
    blocks = blocks[-LEVEL_BLOCKS:]
    totals = np.add.reduceat(buckets.totals, blocks)
    weight = totals[:, history.WEIGHT]
    means = np.add.reduceat(buckets.sums[:, history.SCORES], blocks) / weight[:, None]
    unit = np.quantile(totals[:, history.WEIGHT_SQUARES] / weight, 0.5, method="lower")
    return float(unit), np.median(means, axis=0)


def _returning(buckets: Buckets) -> float:
    """The variance, over chance's, to allow for entities that come back on other days."""
    return RETURNING * math.log(buckets.count() / buckets.totals[:, history.NOVEL_ROWS].sum())


def _blocks(days: Floats, rows: Floats, after_step: Mask) -> Integers:
    """The first bucket of each block. They are cut from the newest back, and at the step."""
    firsts = firsts_of(2 * days + after_step)
    found, held = [], 0.0
    for first, count in zip(firsts[::-1], np.add.reduceat(rows, firsts)[::-1], strict=True):
        held += count
        if held >= BLOCK_ROWS or first == 0 or after_step[first] != after_step[first - 1]:
            found.append(first)
            held = 0
    return np.array(found[::-1])


def _dispersion(recent: Buckets) -> Floats:
    # Each bucket counts by its effective rows, so that one huge weight does not decide.
    parts = recent.evidence_rows() / recent.evidence_rows().sum()
    signal, products, squares = recent.sums.swapaxes(0, 1)
    mean = inside((parts / recent.totals[:, history.WEIGHT]) @ signal)
    parts /= recent.totals[:, history.WEIGHT_SQUARES]
    variance = parts @ (squares - 2 * mean * products) + mean**2
    dispersion: Floats = np.clip(variance / (mean * (1 - mean)), SMALLEST_DISPERSION, None)
    return dispersion


def _rhythm(buckets: Buckets, shown: Floats, dispersion: Floats) -> tuple[Rhythm, Floats, Floats]:
    """With the rhythm of whole days, and the traffic by hour of the week."""
    if (within_hours := buckets.widths <= HOUR).any():
        buckets, shown = buckets[within_hours], shown[within_hours]
    hourly, shown = buckets.merged(shown // HOUR, buckets.widths), shown[firsts_of(shown // HOUR)]
    hours, rows = week_hours(shown), hourly.evidence_rows()
    means = inside(hourly.sums[:, history.SCORES] / hourly.totals[:, history.WEIGHT, None])
    days = np.unique(shown // DAY, return_inverse=True)[1]
    rhythm = fit_rhythm(days, hours, means, rows[:, None] / dispersion)

    by_hour = np.bincount(hours % 24, rows, 24) / rows.sum()
    overall = logit(rows @ means / rows.sum())
    day_offsets = logit(by_hour @ expit(overall + rhythm.offsets).reshape(7, 24, -1)) - overall
    days_seen = np.bincount(hours[firsts_of(days)] // 24, minlength=7)
    by_day = np.bincount(hours // 24, rows, 7) / np.maximum(days_seen, 1)
    return rhythm, day_offsets, np.outer(by_day / by_day.sum(), by_hour).ravel()


def _offsets(rhythm: Rhythm, day_offsets: Floats, hours: Integers, widths: Floats) -> Floats:
    offsets: Floats = rhythm.offsets[hours]
    whole_days = (widths > HOUR).nonzero()[0]
    offsets[whole_days] = day_offsets[hours[whole_days] // 24]
    return offsets


class _Level(NamedTuple):
    mean: Floats
    doubt: Floats  # its variance by chance alone
    wander: Floats  # the variance of a block's true level


def _robust_level(own: Floats, noise: Floats) -> _Level:
    """Over the first axis, by Tukey's biweight about the median."""
    middle = np.median(own, axis=0)
    scatter = np.median(np.abs(own - middle), axis=0) / MEDIAN_OF_NORMAL
    wander = np.maximum(scatter**2 - np.median(noise, axis=0), 0)
    nearness = np.maximum(1 - (own - middle) ** 2 / (noise + wander) / INCIDENT_Z**2, 1e-6)
    weights = nearness**2 / (noise + wander)
    weights /= weights.sum(axis=0)
    return _Level((weights * own).sum(axis=0), (weights**2 * noise).sum(axis=0), wander)


def _trailing_levels(own: Floats, noise: Floats) -> Floats:
    """For each block, the level as it was known in the middle of a longest stretch."""
    width = min(LEVEL_BLOCKS, len(own))
    firsts = np.maximum(np.arange(len(own)) - width - LONGEST_BLOCKS // 2, 0)
    windows = firsts + np.arange(width)[:, None]
    return _robust_level(own[windows], noise[windows]).mean


def _level_now(
    own: Floats, noise: Floats, fresh: Mask, step: Floats | float
) -> tuple[Floats, Floats]:
    """With its variance. After a step, the old level is a first guess that new blocks correct."""

    def level_of(blocks: Mask) -> _Level:
        return _robust_level(own[blocks][-LEVEL_BLOCKS:], noise[blocks][-LEVEL_BLOCKS:])

    if fresh[-LEVEL_BLOCKS:].all():
        return level_of(fresh)[:2]
    old = level_of(~fresh)
    doubt = old.doubt + old.wander + step**2
    if not fresh.any():
        return old.mean, doubt
    new = level_of(fresh)
    new_doubt = new.doubt + old.wander / fresh.sum()
    trust = doubt / (doubt + new_doubt)
    return old.mean + trust * (new.mean - old.mean), trust * new_doubt
