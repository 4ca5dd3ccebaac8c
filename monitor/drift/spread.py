"""How far a stream strays by itself at each scale, in units of what chance would do."""

import math

import numpy as np

from monitor.arrays import Floats, Integers
from monitor.drift.history import firsts_of
from monitor.drift.odds import robust_spread
from monitor.drift.stretches import Stretches

LEAST_STRETCHES = 6  # that do not overlap, for a scale's variance to be read
INCIDENT_Z = 5.0  # robust standard deviations, beyond which the past was an incident
CHANCE_ERRORS = 1.0  # so many standard errors of a variance are put down to chance
# Up to this many blocks, incidents may raise the variance by this factor. That teaches a restless
# stream its storms, and leaves a calm one as sensitive as it was.
STORM_BLOCKS, STORM_LIFT = 1.5, 10.0
# From one scale to the next the variance grows twofold with a slow wander, and not at all with
# bursts. Beyond the scales that were read it is taken to lie between.
UNREAD_GROWTH = 1.5

# A stream's own spread is not normal. Over TAIL_BLOCKS or more there are few tests, and it may
# count for less than chance does. With each halving from there its tails are longer: by a little
# in any stream, and by far more in one whose days differ by STORMY_DAYS in log-odds. These were
# chosen on real streams: see docs/alerts.md.
LONG_TAIL, TAIL_BLOCKS, MOST_HALVINGS = 0.65, 6.5, 4
CALM_TAIL, STORMY_TAIL, STORMY_DAYS = 0.12, 0.55, 0.35
UNSEEN_STORM_BLOCKS = 10  # with so few, the worst storms are likely yet to come


def fit_spreads(
    terms: Floats,
    rows: Floats,
    blocks: Integers,
    settled: int,
    scales: Floats,
    block_rows: float,
    dispersion: Floats,
) -> tuple[Floats, Floats]:
    """By scale and class, the variance beyond chance's 1: as found, and as a test must allow it.

    `blocks` are the first buckets of the blocks. The long scales are read from the first `settled`
    of them alone, since the others may hold a slow change that is yet to be found.
    """
    seen = Stretches.of(np.add.reduceat(terms, blocks), dispersion)
    z, edges = seen.z(seen.expected), np.append(blocks, len(terms))
    in_incident = (np.abs(z) > INCIDENT_Z * robust_spread(z)).repeat(np.diff(edges), axis=0)
    incidents = np.vstack([np.zeros(terms.shape[2]), in_incident.cumsum(axis=0)])
    counted = np.concatenate([[0], rows.cumsum()])

    excess = np.full((len(scales), terms.shape[2]), np.nan)
    for index, scale in enumerate(scales):
        short = scale <= STORM_BLOCKS * block_rows
        end = len(terms) if short else edges[settled]
        starts, ends, sums, count = _past_stretches(terms[:end], counted[: end + 1], scale)
        if count < LEAST_STRETCHES:
            continue
        past = Stretches.of(sums, dispersion)
        z = past.z(past.expected)
        calm = np.where(incidents[ends] == incidents[starts], np.abs(z), np.nan)
        bulk = calm < INCIDENT_Z * robust_spread(calm)
        variance = (z**2 * bulk).sum(axis=0) / np.maximum(bulk.sum(axis=0), 1)
        found = np.maximum(variance - 1 - CHANCE_ERRORS * math.sqrt(2 / count), 0)
        excess[index] = np.clip(
            (z**2).mean(axis=0) - 1, found, found * (STORM_LIFT if short else 1)
        )
    excess = _filled(excess)

    at_block = int(np.abs(np.log(scales / block_rows)).argmin())
    noise = np.median(seen.noise() * seen.rows, axis=0) / scales[at_block]
    stormy = np.minimum(np.sqrt(excess[at_block] * noise) / STORMY_DAYS, 1)
    growth = CALM_TAIL + STORMY_TAIL * stormy * (1 + UNSEEN_STORM_BLOCKS / len(blocks))
    halvings = np.clip(np.log2(TAIL_BLOCKS * block_rows / scales), 0, MOST_HALVINGS)
    return excess, excess * (LONG_TAIL + growth * halvings[:, None]) ** 2


def _past_stretches(
    terms: Floats, counted: Floats, scale: float
) -> tuple[Integers, Integers, Floats, float]:
    """Runs of about `scale` rows that overlap by half. A large enough bucket is one by itself.

    Gives their first and end buckets, their sums, and how many would fit without overlapping.
    """
    starts = firsts_of(counted[:-1] // (scale / 2))
    sums, ends = np.add.reduceat(terms, starts), np.append(starts[1:], len(terms))
    paired = np.flatnonzero((counted[ends] - counted[starts])[:-1] < 0.75 * scale)
    sums[paired] += sums[paired + 1]
    ends[paired] = ends[paired + 1]
    fits = np.abs(np.log2((counted[ends] - counted[starts]) / scale)) <= 1
    return starts[fits], ends[fits], sums[fits], fits.sum() - fits[paired].sum() / 2


def _filled(excess: Floats) -> Floats:
    """At every scale, from those that were read. It never shrinks, and at most doubles."""
    read = np.flatnonzero(~np.isnan(excess[:, 0]))
    if not len(read):
        return np.zeros_like(excess)
    excess[: read[0]] = excess[read[0]]
    for index in range(read[0] + 1, len(excess)):
        growth = 1 if index in read else UNREAD_GROWTH
        excess[index] = np.fmax(excess[index], growth * excess[index - 1])
    for index in range(len(excess) - 1, 0, -1):
        excess[index - 1] = np.maximum(excess[index - 1], excess[index] / 2)
    return excess
