"""From labelled rows to the ledger's sums of them.

A bucket's sums are worked out afresh whenever one of its labels changes, so the order of labels,
their repeats and their corrections cannot matter.
"""

import numpy as np

from monitor.arrays import Floats, Integers, Mask, firsts_of
from monitor.config.model import LabelsConfig
from monitor.ledger.buckets import Buckets
from monitor.ledger.stretches import Stretches
from monitor.quantify.profile import Profile
from monitor.quantify.scores import STEPS, steps_of
from monitor.quantify.summing import sum_judged, sum_labels
from monitor.quantify.sums import JudgeSums, LabelSums
from monitor.rows import NO_TRUTH, Rows


def counting(rows: Rows, config: LabelsConfig) -> Rows:
    """The labelled ones. A label counts only if its row was chosen the way that `config` says."""
    return rows[_count(rows, config, by_judge=False)]


def _count(rows: Rows, config: LabelsConfig, *, by_judge: bool) -> Mask:
    drawn = rows.drawn(by_judge=by_judge) == config.is_drawn(by_judge=by_judge)
    found: Mask = (rows.answers(by_judge=by_judge) != NO_TRUTH) & drawn
    return found


def with_labels(
    buckets: Buckets,
    changed: Integers,
    rows: Rows,
    profiles: dict[int, Profile],
    config: LabelsConfig,
) -> Buckets:
    """With new sums for the buckets that have `changed`. `rows` hold all of their labels."""
    rows = rows[rows.labelled()]
    if not (len(rows) or buckets.has_labels or buckets.has_judge):
        return buckets
    stale, places = np.isin(buckets.times, buckets.times[changed]), np.full(len(rows), -1)
    for version, members in rows.by_version():
        own = np.append(np.flatnonzero(buckets.versions == version), -1)
        places[members] = own[buckets.times[own[:-1]].searchsorted(rows.times[members], "right")]
    kept = np.flatnonzero((places >= 0) & stale[places])
    kept = kept[places[kept].argsort(kind="stable")]
    rows, places = rows[kept], places[kept]
    true, judged = _count(rows, config, by_judge=False), rows.judged >= 0
    if true.any() or buckets.has_labels:
        buckets = buckets.replace(label_values=buckets.labels.values * ~stale[:, None])
    if judged.any() or buckets.has_judge:
        buckets = buckets.replace(judge_values=buckets.judged.values * ~stale[:, None])
    for code in np.unique(buckets.references[places]).tolist():
        mine, profile = buckets.references[places] == code, profiles[code]
        if (own := mine & judged).any():
            sums = judge_sums(profile, rows[own], places[own], config)
            buckets.judge_values[np.unique(places[own])] = sums.values
        if not (own := mine & true).any():
            continue
        at = np.unique(places[own])
        buckets.label_values[at] = label_sums(profile, rows[own], places[own], None).values
        if config.sampling != "random":  # Their weights depend on where all of them lie.
            factors = chance_factors(
                Stretches(buckets, profiles, config.sampling), code, at + 1, config
            )
            buckets.label_values[at] = label_sums(profile, rows[own], places[own], factors).values
    return buckets


def chance_factors(
    past: Stretches, code: int, ends: Integers, config: LabelsConfig
) -> Floats | None:
    """By cell: its share of the rows over its share of the labels, in the horizon before `ends`.

    The chance of a label may follow the score, and so may the part of a queue that is answered.
    """
    if config.sampling == "random" or not len(past.buckets):
        return None
    times = past.buckets.times
    firsts = times.searchsorted(times[ends - 1] - config.horizon)
    rows, labels = past.sums(firsts, ends, code), past.labels(firsts, ends, code)
    seen = labels.weight_by_cell / (labels.weight_by_cell.sum(axis=1, keepdims=True) + 1e-300)
    # One label's worth is added to each side, so that a cell's first does not decide.
    one = 1 / (labels.labels + 1)
    factors: Floats = (rows.mean(rows.calls_by_cell) + one) / (seen + one)
    return factors


def label_sums(profile: Profile, rows: Rows, runs: Integers, factors: Floats | None) -> LabelSums:
    """For each run of equal `runs`, with a row of `factors` for each."""
    steps, firsts = steps_of(rows.scores, profile.threshold), firsts_of(runs)
    which, cells = firsts.searchsorted(np.arange(len(rows)), "right") - 1, profile.cells_of(steps)
    known = _stands_for(rows, rows.chances)
    weights = known if factors is None else known * factors[which, cells]
    scores = profile.scores_of(profile.calibration.apply(rows.scores))
    sums = sum_labels(scores, rows.truths, steps // STEPS, rows.weights, weights, firsts)
    np.add.at(sums.weight_by_cell, (which, cells), known)
    return sums


def judge_sums(profile: Profile, rows: Rows, runs: Integers, config: LabelsConfig) -> JudgeSums:
    """The same, for rows to which the judge has given a class."""
    weights = _stands_for(rows, rows.judge_chances) * _count(rows, config, by_judge=True)
    paired = _count(rows, config, by_judge=False) & (rows.truths >= 0)
    pair_weights = _stands_for(rows, rows.chances) * paired
    scores = profile.scores_of(profile.calibration.apply(rows.scores))
    own = rows.weights.astype(float) * rows.copies
    return sum_judged(scores, rows.truths, rows.judged, own, weights, pair_weights, firsts_of(runs))


def _stands_for(rows: Rows, chances: Floats) -> Floats:
    """By the chances that are known: of being drawn for the queue, and of being kept to wait."""
    weights: Floats = rows.weights.astype(float) * rows.copies / np.where(chances > 0, chances, 1)
    return weights
