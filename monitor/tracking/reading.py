"""What a tick reads: EMQ and the estimate on a window, the audit, and the figures of the alerts.

Nothing here changes what is learnt.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.labels.audit import Audits, audit, differ, newest_labelled
from monitor.labels.entering import chance_factors, counting, judge_sums, label_sums
from monitor.ledger.stretches import Stretches
from monitor.quantify.estimator import Estimates, are_swapped, combine, estimate, spoilt
from monitor.quantify.interval import normalised
from monitor.quantify.performance import Performance, Restored, expected_performance, mix_giving
from monitor.quantify.profile import Profile
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.scores import BLOCK_CELLS, STEPS
from monitor.quantify.summing import Inspected, Scored, sum_windows
from monitor.quantify.sums import JudgeSums, LabelSums, Sums
from monitor.quantify.teaching import Labelling
from monitor.rows import Rows
from monitor.tracking.segment import Segment
from monitor.tracking.stream import Stream

CELLS_TOGETHER = 1_000_000  # a cap on the scores that are copied to be summed together


class Reading(NamedTuple):
    """Of one window."""

    estimate: Estimates
    emq: Floats
    iterations: int
    converged: bool
    predicted: Floats
    expected: Performance | None
    restored: Restored | None  # with a threshold


class Audited(NamedTuple):
    start: float
    end: float
    audit: Audits
    by_scores: Estimates  # of the same rows
    differs: bool  # the labels rule that out


def scored(rows: Rows) -> Scored:
    return Scored(
        rows.scores, rows.calibrated, rows.steps, None, rows.weighting(), rows.named_entities()
    )


class Asked(NamedTuple):
    """One segment's window, calibrated, and its ledger as of then."""

    segment: Segment
    rows: Rows
    past: Stretches
    now: float


class _Part(NamedTuple):
    """One version's rows of a window."""

    code: int
    rows: int
    quantifier: Quantifier
    window: Inspected
    drift: Floats
    labelling: Labelling | None
    spoilt: bool  # by the ledger, which may hold more of a canary's rows


def read_windows(
    stream: Stream, asked: Sequence[Asked]
) -> list[tuple[Reading, dict[int, Reading]]]:
    """For each, the whole and each version's part. Alike ones are summed and estimated together,
    since a small window costs little but the calls."""
    starts: dict[Segment, Floats] = {}
    parts = [list(_parts(stream, each, starts)) for each in asked]
    groups: dict[object, list[_Part]] = {}
    cells = 0
    for part in chain.from_iterable(parts):
        kind = part.labelling and (id(part.labelling.profile), part.labelling.judged is None)
        cells += part.window.rows.scores.size
        alone = part.window.rows.scores.size > BLOCK_CELLS and id(part)
        key = id(part.window.profile), kind, alone, cells // CELLS_TOGETHER
        groups.setdefault(key, []).append(part)
    found: dict[int, tuple[Sums, Estimates, int]] = {}
    for group in groups.values():
        sums, labellings = sum_windows([p.window for p in group]), [p.labelling for p in group]
        sums.rows = np.array([[part.rows] for part in group], float)
        labelling = labellings[0] and Labelling.join([*filter(None, labellings)])
        drift = np.concatenate([part.drift for part in group])
        estimates = estimate(group[0].window.profile, sums, drift, labelling)
        found |= {id(part): (sums, estimates, at) for at, part in enumerate(group)}

    def read(own: list[_Part]) -> tuple[Reading, dict[int, Reading]]:
        readings, summed = {}, []
        for part in own:
            sums, estimates, at = found[id(part)]
            readings[part.code] = whole = _describe(part, sums[at], estimates.take(at))
            if len(own) > 1:
                summed.append(
                    (part.window.profile, sums[at : at + 1], estimates.take(slice(at, at + 1)))
                )
        if not summed:
            return whole, readings
        together = _together([*readings.values()], summed, np.array([p.spoilt for p in own]))
        for code in compress(readings, are_swapped([part[:2] for part in summed])[:, 0]):
            refused = readings[code].estimate._replace(
                refused=(yes := np.array(True)), misordered=yes
            )
            readings[code] = readings[code]._replace(estimate=refused)
        return together, readings

    return list(map(read, parts))


def _parts(stream: Stream, asked: Asked, starts: dict[Segment, Floats]) -> Iterator[_Part]:
    """EMQ starts from the segment's last result, which `starts` keeps."""
    segment, rows, past, now = asked
    if segment not in starts and (last := segment.state.emq):
        starts[segment] = np.array([last[name] for name in segment.model.classes])
    for code, members in rows.by_version():
        own = rows if isinstance(members, slice) else rows[members]
        version = segment.model.versions[segment.codes.index(code)]
        quantifier = version.quantifier_of(segment.name, stream.window.quantifiers[code])
        window = quantifier.inspected(scored(own), starts.get(segment))
        starts[segment] = window.fit.prevalence
        labelling = _labelling(stream, segment, own, window.profile, past, now)
        drift = segment.ledger.drift_at(float(own.times[0]), code)
        marked = own is not rows and past.buckets.is_spoilt(code)
        yield _Part(code, own.count(), quantifier, window, drift, labelling, marked)


def _labelling(
    stream: Stream, segment: Segment, rows: Rows, profile: Profile, past: Stretches, now: float
) -> Labelling | None:
    if not past.sampling:
        return None
    config, buckets = segment.model.labels, past.buckets
    complete, start = past.complete(now, config.delay), float(rows.times[0])
    until = now - config.delay if config.delay else math.inf
    if complete < past.due(np.array([len(buckets)]), config.delay)[0]:  # Some are held back.
        until = min(until, buckets.starts[complete])
    answered = _labelled_within(stream, segment, rows)
    labelled = counting(answered.between(-math.inf, until), config)

    # The ledger's own profile has the cells in which it has counted rows and labels.
    own_buckets = np.flatnonzero(buckets.versions == rows.versions[0])
    counted = past.profiles[buckets.references[own_buckets[-1]]] if len(own_buckets) else profile
    own, awaited, ends = LabelSums.zeros(1, past.classes), 1.0, np.array([max(complete, 1)])
    if len(labelled):
        factors = chance_factors(past, counted.code, ends, config)
        own = label_sums(counted, labelled, np.zeros(len(labelled), int), factors)
        awaited = 1 - rows.times.searchsorted(labelled.times[-1], "right") / len(rows)
    judged = JudgeSums.zeros(1, past.classes) if buckets.has_judge else None
    if judged and len(answered := answered[answered.judged >= 0]):
        judged = judge_sums(counted, answered, np.zeros(len(answered), int), config)
    first = min(int(buckets.times.searchsorted(start, "right")), len(buckets) - 1)
    # The bucket in which the window begins counts as earlier if most of it is.
    within = rows.between(start, buckets.times[first]).count()
    before = np.array(
        [first + (buckets.rows[first] > 2 * within and buckets.starts[first] < start)]
    )
    sizes = np.array([rows.count()], float)
    return past.labelling(
        counted, own, judged, np.array([awaited]), sizes, before, before, np.array([complete])
    )


def _labelled_within(stream: Stream, segment: Segment, rows: Rows) -> Rows:
    def own(table: Rows) -> Rows:
        mine = table.versions == rows.versions[0]
        return table[mine & (table.segments == rows.segments[0]) if segment.name else mine]

    # A window of so many rows may begin among rows that share a timestamp.
    start, later = float(rows.times[0]), float(np.nextafter(rows.times[0], np.inf))
    until = float(np.nextafter(rows.times[-1], np.inf))
    tied = own(stream.join.between(start, later, labelled=False))
    tied = tied[tied.copies[::-1].cumsum()[::-1] <= rows.between(start, later).count() + 1 / 2]
    return Rows.join([tied, own(stream.join.between(later, until, labelled=True))])


def _describe(part: _Part, sums: Sums, found: Estimates) -> Reading:
    quantifier, rows, fit = part.quantifier, part.window.rows, part.window.fit
    prior, curve = quantifier.score_prior, quantifier.precision_curve
    restored = curve.restored(quantifier.expected_mix, found.prevalence) if curve else None
    if restored and found.unreached:
        restored = restored._replace(threshold=None)
    expected = None
    # Scores that allow any mix, or that no label reaches, do not say how often they are right.
    if (found.shares.width < 1).any() and not found.unreached:
        mix = shares = fit.prevalence
        if found.basis != "label_shift":
            shares = found.prevalence
            mix = mix_giving(shares, rows.calibrated, prior, rows.weights)
        known = (
            (quantifier.threshold.positive, restored.odds)
            if quantifier.threshold and restored
            else None
        )
        decided = rows.steps // STEPS
        expected = expected_performance(
            rows.calibrated, prior, mix, shares, decided, rows.weights, known
        )
    emq = (fit.prevalence, fit.iterations, fit.converged)
    return Reading(found, *emq, sums.calls, expected, restored)


def _together(
    readings: list[Reading], summed: list[tuple[Profile, Sums, Estimates]], marked: Mask
) -> Reading:
    """Of several versions' rows. The mix is the traffic's, so those that fit speak for all."""
    counts = ~spoilt([part[:2] for part in summed])[:, 0]
    if (counts & ~marked).any():
        counts &= ~marked
    parts = [
        (p, sums.weight * c, found) for (p, sums, found), c in zip(summed, counts, strict=True)
    ]
    weights = normalised(np.array([sums.weight[0, 0] for _, sums, _ in summed]))
    emq = normalised(weights * counts) @ np.array([each.emq for each in readings])
    predicted = weights @ np.array([each.predicted for each in readings])
    expected = None
    if all(performances := [each.expected for each in readings]) and counts.all():
        calls = weights[:, None] * [each.predicted for each in readings]
        shares = weights[:, None] * [each.estimate.prevalence for each in readings]
        accuracy, precision, recall = map(np.array, zip(*filter(None, performances), strict=True))
        expected = Performance(
            float(weights @ accuracy), _mean(precision, calls), _mean(recall, shares)
        )
    iterations = max(each.iterations for each in readings)
    converged = all(each.converged for each in readings)
    return Reading(combine(parts).take(0), emq, iterations, converged, predicted, expected, None)


def _mean(values: Floats, weights: Floats) -> Floats:
    """Of those that are known."""
    total = (weights * ~np.isnan(values)).sum(axis=0)
    return np.where(total > 0, np.nansum(weights * values, axis=0) / (total + 1e-300), math.nan)


def read_audit(segment: Segment, past: Stretches, now: float) -> Audited | None:
    if not past.sampling or not (complete := past.complete(now, segment.model.labels.delay)):
        return None
    firsts, ends = newest_labelled(past, np.array([complete]), segment.model.span)
    if firsts[0] == ends[0]:
        return None
    start = float(past.buckets.starts[firsts[0]])
    end = min(float(past.buckets.times[ends[0] - 1]), now)
    audits, by_scores = audit(past, firsts, ends, 0 * firsts), past.estimate(firsts, ends, None)
    differs = differ(audits, by_scores) & ~past.lopsided(firsts, ends)
    return Audited(start, end, audits, by_scores.take(0), bool(differs[0]))
