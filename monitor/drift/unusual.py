"""Has something just happened that this stream does not normally do?"""

import math
from typing import Self

import msgspec
import numpy as np

from monitor.arrays import Floats, Mask
from monitor.config.values import DAY
from monitor.drift.odds import expit, logit, tolerated
from monitor.drift.recent import Recent, thresholds
from monitor.drift.response import Response
from monitor.drift.stretches import Stretches
from monitor.drift.usual import FEWEST_ROWS, LONGEST_BLOCKS, SHORTEST_ROWS, Usual

# A move is over when the newest rows fall this many standard deviations short of it, and have
# come back to within this part of its size.
OVER_Z, OVER_PART = 4.0, 1 / 3
# The part of the usual's own variance that counts there. With none a rollout could end an
# incident, and with all of it a small one would never end after a rollout.
OVER_DOUBT = 1 / 4
STILL_ON = 0.5  # of the threshold. Rows that still show so much are not back
WARY_PART = 0.3  # of each threshold, which a margin of 1 takes off
MUCH_LARGER = 2.0  # times the log odds ratio of the incident so far


class Incident(msgspec.Struct, eq=False):
    """One run of the alert, from when it fires until every class has cleared."""

    first_began: float  # `began`, before it fired anew
    since: float  # when it last fired anew
    began: float  # the time from which that change dates
    newest: float  # the start of the newest bucket then
    leader: int  # the class that showed it
    # By class, the log odds ratio at its strongest evidence, or 0 unless it is firing. It is kept
    # over the model's gain, so that it means about the same to the next version.
    sizes: Floats
    peaks: Floats  # that evidence, over its threshold
    cleared: Floats  # since when the class is back. Earlier rows cannot make it fire again

    def reordered(self, order: list[int]) -> Self:
        """With class `order[i]` moved to position i."""
        arrays = {name: getattr(self, name)[order] for name in ("sizes", "peaks", "cleared")}
        return msgspec.structs.replace(self, leader=order.index(self.leader), **arrays)


def judge(
    incident: Incident | None,
    recent: Recent,
    response: Response,
    *,
    tolerance: float,
    rate: float,
    earliest: float,
    now: float,
    margin: Floats | float = 0,
) -> Incident | None:
    """The incident from now on: none, the same one, or one that has fired anew.

    False alerts begin at `rate` a second. Rows before `earliest` are no evidence.
    """
    seen = recent.stretches
    z = thresholds(recent.usual, seen.rows, rate)
    evidence = np.abs(seen.z(seen.expected, recent.spread, recent.doubt)) / z
    evidence *= (recent.begins >= earliest) & (seen.rows >= FEWEST_ROWS)
    bar = 1 - WARY_PART * margin
    if incident is None and (evidence <= bar).all():
        return None
    evidence *= _beyond_tolerance(seen, response, tolerance**bar)
    departures = seen.departure()

    news = evidence * (evidence > bar)
    if incident is not None:
        _clear(incident, incident.sizes * response.gain, recent, departures, evidence, bar)
        if not incident.sizes.any():
            return None
        evidence *= recent.begins >= incident.cleared
        news *= _takes_over(incident, incident.sizes * response.gain, recent, departures, z)
    if news.any():
        incident = _fire(incident, recent, news, departures, earliest, now)
        anew = news.any(axis=0)
        evidence, incident.peaks = np.where(anew, news, evidence), incident.peaks * ~anew
    if incident is not None:
        # A firing class turns round only by taking over.
        evidence *= (departures * incident.sizes >= 0) | (news > 0)
        best = evidence.argmax(axis=0), np.arange(evidence.shape[1])
        stronger = evidence[best] > np.maximum(incident.peaks, 1)
        incident.sizes = np.where(stronger, departures[best] / response.gain, incident.sizes)
        incident.peaks = np.where(stronger, evidence[best], incident.peaks)
    return incident


def seconds_to_catch(usual: Usual, response: Response, odds_ratio: float, rate: float) -> Floats:
    """By class, how long a lasting rise of its odds takes to fire. NaN where it never would."""
    shares = response.mix(usual.mean)
    risen = usual.mean + response.gain * (tolerated(shares, odds_ratio)[1] - shares)
    rows = np.geomspace(SHORTEST_ROWS, LONGEST_BLOCKS * usual.block_rows, 200)[:, None]
    doubt = usual.traffic @ usual.rhythm.doubts
    seen = Stretches(rows, np.minimum(risen, 1), usual.mean, rows / usual.dispersion, doubt)
    z = seen.z(
        usual.mean, usual.allowance(rows[:, 0]), usual.level_doubt + usual.rhythm_doubt(seen)
    )
    fires = z > thresholds(usual, rows, rate)
    seconds = rows[fires.argmax(axis=0), 0] / usual.rows_a_day * DAY
    return np.where(fires.any(axis=0), seconds, np.nan)


def _beyond_tolerance(seen: Stretches, response: Response, tolerance: Floats | float) -> Mask:
    """Where the class's share has moved, and not only its score with a class that is like it."""
    usual = np.clip(response.votes(seen.expected), 0, 1)
    moved = usual + response.votes(seen.observed - seen.expected)
    low, high = tolerated(usual, tolerance)
    return np.where(seen.observed > seen.expected, moved > high, moved < low)


def _clear(
    incident: Incident,
    sizes: Floats,
    recent: Recent,
    departures: Floats,
    evidence: Floats,
    bar: Floats | float,
) -> None:
    seen, way = recent.stretches, np.sign(sizes)
    # Were it still on, the scores would vary as they have done during it.
    during = recent.since(incident.began)
    wider = np.sqrt(np.maximum(during.rows / during.coins * seen.coins / seen.rows, 1))
    shifted = expit(logit(seen.expected) + sizes)
    short = -way * seen.z(shifted, wider * recent.spread, OVER_DOUBT * recent.doubt)
    back = bar * way * departures < OVER_PART * np.abs(sizes)
    back &= (short > bar * OVER_Z) & (recent.begins >= incident.newest)
    back &= (bar * evidence < STILL_ON) | (way * departures < 0)
    over = back.any(axis=0)
    incident.sizes, incident.peaks = incident.sizes * ~over, incident.peaks * ~over
    incident.cleared = np.where(over, recent.begins[back.argmax(axis=0), 0], incident.cleared)


def _takes_over(
    incident: Incident, sizes: Floats, recent: Recent, departures: Floats, z: Floats
) -> Mask:
    """Where rows since the last page have gone much further than the incident, or another way."""
    seen, first = recent.stretches, recent.place_of(incident.began)
    later = (recent.begins >= incident.newest) & (recent.places < first)[:, None]
    sums = recent.sums[first] - recent.sums[np.minimum(recent.places, first)]
    earlier = Stretches.of(sums, recent.usual.dispersion)
    so_far = np.where(later, earlier.departure(), 0)
    so_far = np.where(np.abs(so_far) > np.abs(sizes), so_far, sizes)
    noise = 1 / (earlier.coins * earlier.observed * (1 - earlier.observed) + 1e-9)
    further = seen.z(expit(logit(seen.expected) + so_far), recent.spread, recent.doubt + noise)
    larger = (departures * so_far < 0) | (np.abs(departures) > MUCH_LARGER * np.abs(so_far))
    # When the incident deepens, the classes that it drags along go further too.
    deeper = departures[:, [incident.leader]] / (so_far[:, [incident.leader]] + 1e-12)
    dragged = (so_far * departures > 0) & (
        np.abs(departures) < MUCH_LARGER * deeper * np.abs(so_far)
    )
    dragged &= (deeper > 1) & (deeper <= MUCH_LARGER)
    found: Mask = later & (np.sign(departures) * further > z) & larger & ~dragged
    return found


def _fire(
    incident: Incident | None,
    recent: Recent,
    news: Floats,
    departures: Floats,
    earliest: float,
    now: float,
) -> Incident:
    # Of two classes, which always move together, the one that rose is named.
    ranked = news * (1 + (departures > 0)) if news.shape[1] == 2 else news
    stretch, leader = (int(at) for at in np.unravel_index(ranked.argmax(), news.shape))
    # The change dates from the bucket that makes it likeliest, near the stretch that showed it.
    near = int(recent.counted.searchsorted(2 * recent.counted[recent.places[stretch]], "right"))
    reach = min(near, recent.place_of(incident.newest if incident else earliest) + 1)
    each = Stretches.of(recent.sums[:reach, :, [leader]], recent.usual.dispersion[[leader]])
    likeliest = (np.sign(departures[stretch, leader]) * each.z(each.expected)).argmax()
    began, newest = float(recent.starts[likeliest]), float(recent.starts[0])
    if incident is not None:
        return msgspec.structs.replace(
            incident, since=now, began=began, newest=newest, leader=leader
        )
    sizes, peaks = np.zeros((2, news.shape[1]))
    cleared = np.full(len(sizes), -math.inf)
    return Incident(began, now, began, newest, leader, sizes, peaks, cleared)
