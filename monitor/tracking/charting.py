"""A segment's past for its charts. Each point is the estimate on the window that ended then."""

import numpy as np

from monitor.arrays import Floats, Integers, Mask, firsts_of
from monitor.ledger.buckets import MISFIT, SHIFT, UNUSUAL, Buckets
from monitor.ledger.evidence import watched
from monitor.ledger.stretches import Stretches
from monitor.ledger.usual import Usual
from monitor.model import Model
from monitor.past import Past
from monitor.quantify.estimator import Estimates
from monitor.quantify.profile import Profile
from monitor.report import MANY_REJECTED
from monitor.tracking.segment import SHORTEST_STALE, STALE_PAUSES, WEEK
from monitor.tracking.usual_shares import band

# Resource caps. With few classes every bucket of a live ledger is a point.
MOST_POINTS, FEWEST_POINTS, CLASS_POINTS = 2400, 48, 30_000
SEGMENT_SHARE = 5  # in `replay`, a segment keeps a fifth as many buckets
_FLAGS = {"unusual": UNUSUAL, "shift": SHIFT, "misfit": MISFIT}


def most_points(classes: int) -> int:
    return max(min(MOST_POINTS, CLASS_POINTS // classes), FEWEST_POINTS)


class Charted:
    """For `replay`, whose chart spans the whole file: buckets of one width, whatever their age."""

    def __init__(self, segment: str, classes: int) -> None:
        self._wanted = most_points(classes) // (SEGMENT_SHARE if segment else 1)
        self._buckets, self._room = Buckets.empty(classes), self._wanted

    def then(self, ledger: Buckets) -> Buckets:
        """With those of the ledger's that are newer."""
        newest = self._buckets.times.max(initial=-np.inf)
        newer = ledger[int(ledger.times.searchsorted(newest, "right")) :]
        return Buckets.join([self._buckets, newer])

    def keep(self, ledger: Buckets) -> None:
        """Before the ledger is coarsened."""
        if len(buckets := self.then(ledger)) > self._room:
            # A power of two, so that earlier buckets fit the new cells.
            width = 2 ** np.ceil(np.log2(np.ptp(buckets.times) / self._wanted + 1e-3))
            buckets = buckets.merged(buckets.starts // width, _alerts(buckets))
            self._room = len(buckets) + self._wanted
        self._buckets = buckets


def chart(
    model: Model, segment: str, past: Stretches, usual: Usual | None, lead: Profile, now: float
) -> Past:
    """It reads only what never changes, so any thread may call it."""
    if not len(buckets := past.buckets):
        return Past.empty(model.classes)
    silent = outages(buckets.times[:-1], buckets.starts[1:], model.config.stale_seconds)
    ends = _ends(buckets, silent, most_points(model.width))
    after = np.append(0, ends[:-1])
    firsts = np.minimum(model.span.firsts(buckets.times, past.rows_before, ends), after)

    complete = np.full(len(ends), past.complete(now, model.labels.delay)) if past.sampling else None
    estimates = past.estimate(firsts, ends, complete)
    rows = past.rows_before[ends] - past.rows_before[firsts]
    known = ((rows >= model.min_rows) & ~estimates.refused)[:, None]

    found = Past.empty(model.classes, len(ends))
    points, marks = found.points, np.bitwise_or.reduceat(buckets.marks, after)
    points["start"] = buckets.starts[after]
    points["end"] = np.minimum(buckets.times[ends - 1], max(now, buckets.starts[-1]))
    for name, values in estimates.shares._asdict().items():
        points[name] = np.where(known, values, np.nan)
    if baseline := model.baselines.get(segment):
        points["baseline"] = baseline.mix
    if usual:
        ranges = _usual_band(past, usual, lead, firsts, ends, estimates)
        points["usual_lower"], points["usual_upper"] = np.where(known, ranges, np.nan)
    points["class_unusual"], points["class_shift"] = marks & UNUSUAL, marks & SHIFT
    for name, mark in _FLAGS.items():
        points[name] = (marks & mark).any(axis=1)
    lost = np.r_[0, buckets.rejected.cumsum(dtype=float)]
    lost = lost[ends] - lost[firsts]
    points["rejecting"] = lost >= MANY_REJECTED * (rows + lost)
    points["gap"] = ~known[:, 0]
    return found.with_gaps(np.flatnonzero(silent[ends[:-1] - 1]))


def outages(starts: Floats, ends: Floats, stale_after: float | None) -> Mask:
    """Which of these pauses, in order of time, were long enough for the stream to be stale."""
    lengths = ends - starts
    found: Mask = lengths > (stale_after or SHORTEST_STALE)
    for at in () if stale_after else np.flatnonzero(found):
        week = lengths[ends[:at].searchsorted(starts[at] - WEEK) : at]
        found[at] = lengths[at] > STALE_PAUSES * week.max(initial=0)
    return found


def _alerts(buckets: Buckets) -> Integers:
    marks: Integers = np.bitwise_or.reduce(buckets.marks, axis=1)
    return marks


def _ends(buckets: Buckets, silent: Mask, most: int) -> Integers:
    """The bucket after each point's last. Alerts and silences keep their edges."""
    times = buckets.times
    if len(times) > most:
        # The ledger is finer where it is newer. Half of the points follow it, and half the clock.
        by_ledger = times[np.linspace(0, len(times) - 1, most // 2).astype(int)]
        turns = firsts_of(_alerts(buckets))[1:] - 1
        edges = np.r_[turns[-most:], (silences := np.flatnonzero(silent)[-most:]), silences + 1]
        times = np.r_[by_ledger, np.linspace(times[0], times[-1], most // 2), times[edges]]
    return np.unique(buckets.times.searchsorted(times, "right"))


def _usual_band(
    past: Stretches, usual: Usual, lead: Profile, firsts: Integers, ends: Integers, found: Estimates
) -> Floats:
    """At the level that each point was judged by. A `history` file's rows have today's."""
    buckets, sums = past.buckets, past.sums(firsts, ends)
    levels = buckets.levels[ends - 1][:, watched(lead)].T.astype(float)
    levels = np.where(buckets.from_file[ends - 1], usual.level.mean[:, None], levels)
    rows = np.maximum(sums.evidence**2 / (sums.evidence_weights + 1e-300), 1)[:, 0]
    times = buckets.starts[firsts], buckets.times[ends - 1]
    shares = band(usual, lead, *times, rows, found, np.nan_to_num(levels))
    return np.where(np.isnan(levels[0])[:, None], np.nan, shares[1:])
