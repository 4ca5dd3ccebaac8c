"""What a stream usually does: its level, its rhythm, and how far it strays from them.

It describes each watched class's mean score, in log-odds. A block is a day or, where days are
thin, as many days as it takes to hold enough rows.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask, firsts_of
from monitor.config.values import DAY
from monitor.ledger import evidence
from monitor.ledger.buckets import UNUSUAL, Buckets
from monitor.ledger.calendar import WEEK_HOURS, local, week_hours
from monitor.ledger.evidence import DOUBT, EXPECTED, SCORES, WEIGHT, Seen, expit, logit
from monitor.ledger.rhythm import fit_rhythm, median

# As docs/alerts.md says. Two days show a rhythm, and a third its spread. Four weeks set the level.
LEAST_DAYS, LEAST_ROWS, LEVEL_BLOCKS = 3, 300, 28
LONGEST_BLOCKS = 7  # of a stretch that is tested
# Resource caps: the rows of the shortest stretch, and how much of the past shows the spread.
SHORTEST_ROWS, SPREAD_BLOCKS, STRETCHES_READ = 20, 84, 256

# Tuned on real streams: see the benchmark `constants`.
BLOCK_ROWS = 250
QUANTILE = 0.9  # of the past's departures, from which the spread is read
INCIDENT_Z = 8.0  # robust standard deviations, beyond which a block was an incident
# The further a stream strays, and the shorter the stretch, the longer its tails. So a test raises
# the spread to a power: the first for the longest stretch, plus the second for each of 4 halvings.
LONG_POWER, HALVING_POWER = 0.8, 0.4

_MEDIAN_OF_NORMAL = 0.6745  # of a standard normal's size


class Level(NamedTuple):
    mean: Floats
    variance: Floats


class Usual(NamedTuple):
    """Arrays have the watched classes first."""

    zone: str
    levels: dict[int, Level]  # by epoch: see `fit`. The last is of the one that now serves
    steps: Floats  # the standard deviation of the level's move from one epoch to the next
    wander: Floats  # the variance of a block's true level
    offsets: Floats  # by hour of the week, and then for each whole day
    doubts: Floats  # their standard deviations, where those matter
    traffic: Floats  # the share of the rows that comes in each hour of the week
    noise: float  # the variance of the rhythm's own errors, over chance's
    rows_a_day: float
    dispersion: Floats  # a score's variance over a coin's
    spreads: (
        Floats  # for stretches of 20, 40, 80... rows: their variance beyond chance's, over that
    )

    @property
    def block_rows(self) -> float:
        return max(self.rows_a_day, BLOCK_ROWS)

    @property
    def level(self) -> Level:
        return next(reversed(self.levels.values()))

    def places(self, buckets: Buckets) -> Integers:
        return _places(buckets, local(buckets.starts, self.zone))

    def expect(self, terms: Floats, places: Integers, epochs: Integers) -> None:
        """Write into some buckets' terms what is expected of them."""
        unknown = Level(self.level.mean, self.level.variance + self.steps**2)
        known, which = np.unique(epochs, return_inverse=True)
        levels = np.array([self.levels.get(epoch, unknown) for epoch in known.tolist()])
        means, variances = levels.transpose(1, 2, 0)[..., which]
        terms[EXPECTED] = terms[WEIGHT] * expit(means + self.offsets[:, places])
        terms[DOUBT] = terms[WEIGHT] * np.sqrt(variances + self.doubts[:, places] ** 2)

    def spread(self, rows: Floats, *, tails: bool = True) -> Floats:
        """The variance of stretches of so many (1, ...) rows, over chance's.

        With `tails` it has room for a stream's long tails, as a test far out needs.
        """
        scales, excess = SHORTEST_ROWS * 2.0 ** np.arange(self.spreads.shape[1]), self.spreads
        if tails:
            halvings = np.clip(np.log2(LONGEST_BLOCKS * self.block_rows / scales), 0, 4)
            excess = (1 + excess) ** (LONG_POWER + HALVING_POWER * halvings) - 1
        place = np.minimum(np.log2(np.maximum(rows[0] / SHORTEST_ROWS, 1)), len(scales) - 1.001)
        below = place.astype(int)
        spread: Floats = (
            1 + self.noise + excess[:, below] + (place - below) * np.diff(excess)[:, below]
        )
        return spread

    def without_rhythm(self) -> "Usual":
        """For a while after a step of the clock, when any time may be any of the week."""
        mean = logit(expit(self.level.mean[:, None] + self.offsets[:, :WEEK_HOURS]) @ self.traffic)
        flat = np.broadcast_to((mean - self.level.mean)[:, None], self.offsets.shape)
        # No test is within three standard deviations.
        reach = np.abs(self.offsets - flat).max(axis=1, keepdims=True) / 3
        return self._replace(offsets=flat, doubts=np.hypot(self.doubts, reach))


def missing(buckets: Buckets) -> str | None:
    """What these buckets lack for the usual to be learnt from them."""
    days, sums = len(np.unique(buckets.days)), buckets.sums
    rows = int((sums.evidence.astype(float) ** 2 / (sums.evidence_weights + 1e-30)).sum())
    lacks = [f"{days} of the {LEAST_DAYS} days"] if days < LEAST_DAYS else []
    lacks += [f"{rows} of the {LEAST_ROWS} independent rows"] if rows < LEAST_ROWS else []
    if not lacks:
        return None
    return f"the history before today has {' and '.join(lacks)} that the usual is learnt from"


def fit(buckets: Buckets, terms: Floats, epochs: Integers, steps: Floats, zone: str) -> Usual:
    """The level may move from one of the `epochs` to the next, by about `steps`. An odd epoch
    follows a change that has been accepted, which may have had any size."""
    days = firsts_of(buckets.days)
    day_rows = np.add.reduceat(evidence.effective_rows(terms), days)
    # Blocks are counted from the newest back.
    ages = np.unique((day_rows.sum() - day_rows.cumsum()) // BLOCK_ROWS, return_inverse=True)[1]
    ages = ages.repeat(np.diff(days, append=len(buckets)))
    kept = slice(int((ages >= SPREAD_BLOCKS).sum()), None)
    buckets, terms, epochs, ages = buckets[kept], terms[..., kept].copy(), epochs[kept], ages[kept]
    shown = local(buckets.starts, zone)
    places, recent = _places(buckets, shown), ages < LEVEL_BLOCKS

    total = terms[..., recent].sum(axis=-1, keepdims=True)
    mean = evidence.inside(total[SCORES] / (total[WEIGHT] + 1e-300))
    dispersion = np.maximum(evidence.dispersion_of(total, mean), 1e-4)
    within = recent & (places < WEEK_HOURS)
    rhythm = fit_rhythm(terms[..., within], shown[within], mean, dispersion)
    terms[EXPECTED] = terms[WEIGHT] * expit(logit(mean) + rhythm.offsets[:, places])
    terms = evidence.without_bursts(terms, buckets.sums.anonymous[:, 0], buckets.times, dispersion)

    # The newest blocks are still being tested. If they can be spared, they show only short moves.
    spare = np.count_nonzero(epochs[firsts_of(ages)] == epochs[-1]) - LEAST_DAYS
    settled = ages >= np.clip(spare // 3, 0, LONGEST_BLOCKS - 1)
    alerted = (buckets.marks & UNUSUAL).max(axis=1) > 0
    levels, wander, calm = _levels(terms * settled, ages, epochs, alerted, mean, dispersion, steps)
    newest = buckets.rows[::-1].cumsum()[::-1] - buckets.rows < BLOCK_ROWS
    serving = max(reversed(levels), key=lambda epoch: buckets.rows @ (newest & (epochs == epoch)))
    levels[serving] = levels.pop(serving)
    rows_a_day = float(day_rows[-LEVEL_BLOCKS:].mean())
    usual = Usual(zone, levels, steps, wander, *rhythm, rows_a_day, dispersion, np.empty(0))
    usual.expect(terms, places, epochs)
    spreads = _spreads(terms, calm, int(settled.sum()), dispersion, usual.block_rows)
    return usual._replace(spreads=spreads)


def _places(buckets: Buckets, shown: Floats) -> Integers:
    """Where each bucket lies in `Usual.offsets`."""
    hours = week_hours(shown)
    return np.where(buckets.times - buckets.starts > DAY / 3, WEEK_HOURS + hours // 24, hours)


def _levels(
    terms: Floats,
    ages: Integers,
    epochs: Integers,
    alerted: Mask,
    mean: Floats,
    dispersion: Floats,
    steps: Floats,
) -> tuple[dict[int, Level], Floats, Mask]:
    """`Usual.levels` and `wander`, and by class the buckets that were in no incident."""
    levels: dict[int, Level] = {}
    blocks, calm, wander = firsts_of(ages), np.ones(terms.shape[1:], bool), 0 * steps
    for epoch in dict.fromkeys(epochs[firsts_of(epochs)].tolist()):
        own = counted = epochs == epoch
        accepted = bool(levels) and epoch % 2 > next(reversed(levels)) % 2
        # A few blocks cannot outvote an incident, such as one that came with a rollout.
        if levels and not accepted and len(np.unique(ages[own])) < LONGEST_BLOCKS:
            counted = own & ~alerted
        by_block = np.add.reduceat(terms * counted, blocks, axis=-1)
        if not len(has := np.flatnonzero(by_block[WEIGHT, 0] > 0)):
            continue
        seen = Seen.of(by_block[..., has], dispersion)
        found, noises = logit(mean) + seen.departure(), seen.noise()
        level, own_wander = _robust_level(found[:, -LEVEL_BLOCKS:], noises[:, -LEVEL_BLOCKS:])
        wander = own_wander if len(has) >= LEAST_DAYS else wander
        if levels and len(has) < LEVEL_BLOCKS:  # The last level is a first guess at this one.
            last = next(reversed(levels.values()))
            before = last.variance + wander + (1 if accepted else steps) ** 2
            trust = before / (before + level.variance + wander / len(has))
            level = Level(last.mean + trust * (level.mean - last.mean), (1 - trust) * before)
        levels[epoch], far = level, np.zeros((len(mean), len(blocks)), bool)
        variances = noises + np.maximum(wander, own_wander)[:, None]
        far[:, has] = (found - level.mean[:, None]) ** 2 > INCIDENT_Z**2 * variances
        calm &= ~(own & far.repeat(np.diff(blocks, append=len(ages)), axis=1))
    return levels, wander, calm


def _robust_level(own: Floats, noise: Floats) -> tuple[Level, Floats]:
    """By Tukey's biweight about the median. Also gives the variance of a block's true level."""
    middle = median(own)
    scatter = median(np.abs(own - middle)) / _MEDIAN_OF_NORMAL
    wander = np.maximum(scatter**2 - median(noise), 0)
    nearness = np.maximum(1 - (own - middle) ** 2 / (noise + wander) / INCIDENT_Z**2, 1e-6)
    weights = nearness**2 / (noise + wander)
    weights /= weights.sum(axis=1, keepdims=True)
    return Level((weights * own).sum(axis=1), (weights**2 * noise).sum(axis=1)), wander[:, 0]


def _spreads(
    terms: Floats, calm: Mask, settled: int, dispersion: Floats, block_rows: float
) -> Floats:
    """From a high quantile of the past's departures at each scale."""
    counted = evidence.cumulative(evidence.effective_rows(terms))
    before = evidence.cumulative(terms)
    doublings = math.ceil(math.log2(LEVEL_BLOCKS * block_rows / SHORTEST_ROWS))
    scales = SHORTEST_ROWS * 2.0 ** np.arange(doublings + 1)[:, None]
    # Half of the stretches end evenly spread over the buckets, of which the newest are the finest.
    by_rows = counted.searchsorted(np.linspace(1, counted[-1], STRETCHES_READ // 2))
    ends = np.r_[np.linspace(1, calm.shape[1], STRETCHES_READ // 2).astype(int), by_rows]
    ends = np.unique(np.clip(ends, 1, calm.shape[1]))
    firsts = np.minimum(counted.searchsorted(counted[ends] - scales), ends - 1)
    past = Seen.of(before[..., None, ends] - before[..., firsts], dispersion[..., None])
    lengths, incidents = counted[ends] - counted[firsts], evidence.cumulative(~calm * 1.0)
    usable = (lengths > scales / 2) & (lengths < 2 * scales) & (counted[ends] >= scales)
    usable &= (
        np.diff(counted[ends] // (scales / 2), prepend=-1) > 0
    )  # They overlap by half at most.
    usable &= (ends <= settled) | (scales < 1.5 * block_rows)
    usable = usable & (incidents[:, None, ends] == incidents[:, firsts])
    sizes, found = np.sort(np.where(usable, np.abs(past.z(past.expected)), np.inf)), usable.sum(-1)
    places = (QUANTILE * (found - 1)).round().astype(int).clip(0)
    quantile = np.where(found > 0, np.take_along_axis(sizes, places[..., None], -1)[..., 0], 0)
    variance = (quantile / NormalDist().inv_cdf((1 + QUANTILE) / 2)) ** 2
    # One standard error of a variance is put down to chance. It takes six stretches to read one.
    independent = np.minimum(found, counted[-1] / scales.T)
    excess = np.maximum(variance - 1 - np.sqrt(2 / np.maximum(independent, 1)), 0) * (
        independent >= 6
    )
    # With each doubling of the scale, bursts leave it as it is, and a slow wander doubles it.
    excess = np.maximum.accumulate(excess, axis=1) / scales.T
    spreads: Floats = np.maximum.accumulate(excess[:, ::-1], axis=1)[:, ::-1] * scales.T
    return spreads
