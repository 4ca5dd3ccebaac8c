"""The usual as class shares, for people: its band at some time, and what has been learnt."""

import math
from typing import NamedTuple

import numpy as np

from monitor.alerts.detector import threshold
from monitor.alerts.mix import UNUSUAL_BUDGET
from monitor.arrays import Floats
from monitor.config.values import DAY, HOUR
from monitor.ledger.calendar import WEEK_HOURS, local, week_hours
from monitor.ledger.evidence import Seen, expit, logit, watched
from monitor.ledger.usual import LONGEST_BLOCKS, SHORTEST_ROWS, Usual
from monitor.model import Model
from monitor.quantify.estimator import Estimates
from monitor.quantify.interval import Shares, around
from monitor.quantify.profile import Profile

BAND_Z = 2.58  # derived: the band holds 99% of a normal spread


class ClassUsual(NamedTuple):
    """Hours of the week count from Monday's first."""

    mean: float
    lowest: float
    lowest_hour: int
    highest: float
    highest_hour: int
    seconds_to_catch_doubling: float | None  # of its odds, if it lasts; None for never


def band(
    usual: Usual,
    lead: Profile,
    starts: Floats,
    ends: Floats,
    rows: Floats,
    found: Estimates,
    levels: Floats | None = None,
) -> Shares:
    """(times, classes): what estimates like those `found` usually are, on so many rows."""
    level = usual.level.mean[:, None] if levels is None else levels
    # A long stretch is taken at so many moments, by their usual traffic.
    lengths = np.minimum(ends - starts, 7 * DAY)[:, None]
    steps = 1 + np.minimum(lengths // HOUR, 54)
    back = np.arange(steps.max(), -1, -1)
    moments = ends[:, None] - lengths / steps * np.minimum(back, steps)
    hours = week_hours(local(moments.ravel(), usual.zone)).reshape(len(ends), -1)
    weights = (usual.traffic[hours] + 1e-9) * (back <= steps)
    weights /= weights.sum(axis=1, keepdims=True)
    expected = (expit(level[..., None] + usual.offsets[:, hours]) * weights).sum(axis=-1)
    doubt = usual.level.variance[:, None] + (usual.doubts[:, hours] * weights).sum(axis=-1) ** 2
    variance = usual.dispersion * usual.spread(rows[None], tails=False) / rows
    # On this scale a share's noise is the same everywhere, also near 0 and 1.
    angle = np.arcsin(np.sqrt(expected))
    reach = BAND_Z * np.sqrt(variance + doubt * expected * (1 - expected)) / 2
    low, high = np.sin(np.array([angle - reach, angle + reach]).clip(0, np.pi / 2)) ** 2
    share, slope = _as_shares(lead, expected, found)
    down, up = (expected - low).T, (high - expected).T
    if len(expected) == 1:
        down, up = (
            np.hstack(pair[:: 1 - 2 * int(watched(lead)[0])]) for pair in ((down, up), (up, down))
        )
    return around(share, slope * down, slope * up)


def _as_shares(lead: Profile, scores: Floats, found: Estimates) -> tuple[Floats, Floats]:
    """What the estimator makes of these watched mean scores, and how far it moves when they do."""
    means = scores.T
    if len(scores) == 1:
        means = np.hstack([means, 1 - means][:: 1 - 2 * int(watched(lead)[0])])
    votes, mix = (means @ lead.unmixing.T).clip(0, 1), lead.expected_mix
    of_votes = lead.voting.variances @ mix + mix * (1 - mix)
    of_scores = (lead.score_variances + lead.score_means**2) @ mix - (lead.score_means @ mix) ** 2
    slope = 1 + found.believed * (np.sqrt(of_votes / np.maximum(of_scores, 1e-12)) - 1)
    return (means + found.believed * (votes - means) + found.taught).clip(0, 1), slope


def summary(model: Model, usual: Usual, lead: Profile, found: Estimates) -> dict[str, ClassUsual]:
    hours = np.flatnonzero(usual.traffic)
    scores = expit(usual.level.mean[:, None] + usual.offsets[:, :WEEK_HOURS])
    by_hour, mean = _as_shares(lead, scores[:, hours], found)[0], scores @ usual.traffic
    shares = _as_shares(lead, mean[:, None], found)[0][0]
    seconds = _seconds_to_catch_doubling(model, usual, lead, mean)
    return {
        name: ClassUsual(
            float(shares[k]),
            float(by_hour[:, k].min()),
            int(hours[by_hour[:, k].argmin()]),
            float(by_hour[:, k].max()),
            int(hours[by_hour[:, k].argmax()]),
            None if math.isnan(seconds[k]) else float(seconds[k]),
        )
        for k, name in enumerate(model.classes)
    }


def _seconds_to_catch_doubling(model: Model, usual: Usual, lead: Profile, mean: Floats) -> Floats:
    own, config = watched(lead), model.config
    # Of two classes, the other's odds double when the watched one's halve.
    factors = np.where(np.arange(len(model.classes)) == own[0], 2, 1 / 2) if len(own) == 1 else 2
    floor, gain = (each[own] for each in lead.response)
    moved = floor + gain * expit(logit((mean - floor) / gain) + np.log(factors))
    rows = np.geomspace(SHORTEST_ROWS, LONGEST_BLOCKS * usual.block_rows, 200)[None]
    seen = Seen(
        rows, moved[:, None].clip(1e-7, 1 - 1e-7), mean[:, None], rows / usual.dispersion, 0 * rows
    )
    z = np.abs(seen.z(mean[:, None], usual.spread(rows), usual.level.variance[:, None]))
    seconds = rows[0] / usual.rows_a_day * DAY
    rate = UNUSUAL_BUDGET / config.alert.false_alarm_every
    fires = (z > threshold(seconds, rate, len(own), config.interval)) & (config.alert.tolerance < 2)
    return np.where(fires.any(axis=1), seconds[fires.argmax(axis=1)], np.nan)
