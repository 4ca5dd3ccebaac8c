"""From rows, and from labelled rows, to their sums."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask, firsts_of, sizes_of
from monitor.quantify.em import Fit, adjust
from monitor.quantify.profile import Profile, features, residuals
from monitor.quantify.scores import BLOCK_CELLS, STEPS, are_certain
from monitor.quantify.sums import FEATURES, HALF, JudgeSums, LabelSums, Sums, bands


class Scored(NamedTuple):
    """Rows to be summed. A column that is None has no effect."""

    scores: Floats  # as the model gave them
    calibrated: Floats
    steps: Integers  # from `scores.steps_of`
    copies: Floats | None = None  # how many arrived rows each stands for
    weights: Floats | None = None  # its whole weight, with those copies
    entities: Integers | None = None  # 0 for none
    repeats: Floats | None = None  # how many rows of its entity came shortly before it
    stuck: Mask | None = None
    # For the alerts: its weight with strays cut down, and how far it is new evidence.
    capped: Floats | None = None
    novelty: Floats | None = None

    def take(self, rows: slice) -> "Scored":
        return Scored(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]

    @classmethod
    def join(cls, parts: Sequence["Scored"]) -> "Scored":
        columns = {}
        for name, cuts in zip(cls._fields, zip(*parts, strict=True), strict=True):
            if (given := next((cut for cut in cuts if cut is not None), None)) is not None:
                plain = name in ("copies", "weights", "capped", "novelty")
                columns[name] = np.concatenate(
                    [
                        np.full(len(part.scores), plain, given.dtype) if cut is None else cut
                        for part, cut in zip(parts, cuts, strict=True)
                    ]
                )
        return cls(**columns)


class Inspected(NamedTuple):
    """A window that is ready to be summed."""

    rows: Scored
    fit: Fit
    profile: Profile
    misordered: bool = False
    off_prior: bool = False


def sum_windows(windows: Sequence[Inspected]) -> Sums:
    """They share a profile."""
    parts, profile = [each.rows for each in windows], windows[0].profile
    firsts = np.cumsum([0, *(len(each.scores) for each in parts[:-1])])
    sums = sum_rows(profile, parts[0] if len(parts) == 1 else Scored.join(parts), firsts)
    sums.misordered = sums.weight * [[each.misordered] for each in windows]
    if not profile.has_reference:
        # At EMQ's own result, calibrated scores need no correction.
        sums.votes = sums.weight * [each.fit.prevalence for each in windows]
        sums.off_prior = sums.weight * [[each.off_prior] for each in windows]
    return sums


def sum_rows(profile: Profile, rows: Scored, firsts: Integers) -> Sums:
    """For runs of the rows that begin at `firsts`."""
    count, classes = rows.calibrated.shape
    sums, voting = Sums.zeros(len(firsts), classes), profile.voting
    # In pieces, so that the temporaries stay in the cache.
    for start, end in pairwise([*range(0, count, max(BLOCK_CELLS // classes, 1)), count]):
        runs = slice(firsts.searchsorted(start, "right") - 1, firsts.searchsorted(end))
        piece, own = rows.take(slice(start, end)), np.maximum(firsts[runs] - start, 0)
        sums.values[runs] += _sum_piece(profile, piece, own).values
    if rows.entities is not None and rows.entities.any():
        _group_entities(profile, rows, firsts, sums)
    sums.votes = sums.votes @ voting.inverse.T
    if tested := len(voting.tested):
        feature_sums = sums.residuals.reshape(-1, FEATURES, tested)
        sums.residuals = residuals(feature_sums, sums.votes, voting).reshape(len(firsts), -1)
    return sums


def _sum_piece(profile: Profile, rows: Scored, firsts: Integers) -> Sums:
    """With posteriors in place of votes, features in place of residuals, and no entities."""
    count, classes = rows.calibrated.shape
    sums, weights, voting = Sums.zeros(len(firsts), classes), rows.weights, profile.voting
    lengths = sizes_of(firsts, count)

    def total(values: Floats | None, by: Floats | None) -> Floats:
        """Of (terms, n) values or of 1s, times a weight for each row."""
        if values is None:
            return lengths[:, None] * 1.0 if by is None else total(by[None].astype(float), None)
        return np.add.reduceat(values if by is None else values * by, firsts, axis=1).T

    def moments(by: Floats | None) -> tuple[Floats, Floats, Floats]:
        return total(None, by), total(scores, by), total(squares, by)

    scores = np.ascontiguousarray(profile.scores_of(rows.calibrated).T)
    squares = scores * scores
    sums.rows = total(None, rows.copies)
    sums.weight, sums.scores, sums.score_squares = first = moments(weights)
    second = first if weights is None else moments(weights * weights)
    sums.entity_weights, sums.entity_products, sums.entity_squares = second
    sums.weight_squares = second[0]
    sums.weight_powers = total(None, None if weights is None else weights**2.5)

    counted = weights
    if rows.capped is not None or rows.novelty is not None:
        capped = np.ones(count, np.float32) if rows.capped is None else rows.capped
        counted = capped if rows.novelty is None else capped * rows.novelty
        first, second = moments(counted), moments(counted * capped)
    sums.evidence, sums.evidence_scores = first[:2]
    sums.evidence_weights, sums.evidence_products, sums.evidence_squares = second
    anonymous = None if rows.entities is None else (rows.entities == 0)[None] * 1.0
    sums.anonymous = total(anonymous, counted)

    anchored = voting.anchor is not profile.expected_mix
    posteriors = adjust(rows.calibrated, profile.score_prior, voting.anchor) if anchored else None
    sums.votes = sums.scores if posteriors is None else total(posteriors.T, weights)
    if len(voting.tested):
        found = features(rows.calibrated, profile.score_prior, voting.tested)
        sums.residuals = total(found.reshape(-1, count), weights)
    cells = classes * bands(classes)
    places = profile.cells_of(rows.steps) + cells * np.arange(len(firsts)).repeat(lengths)
    sums.calls_by_cell = np.bincount(places, weights, cells * len(firsts)).reshape(-1, cells) * 1.0
    if len(sure := np.flatnonzero(rows.steps % STEPS == STEPS - 1)):
        sums.certain = _marked(rows, sure[are_certain(rows.scores[sure])], firsts)[0]
    if rows.stuck is not None and len(stuck := np.flatnonzero(rows.stuck)):
        sums.stuck, sums.stuck_scores = _marked(rows, stuck, firsts)
    if len(strange := np.flatnonzero(profile.are_strange(rows.steps))):
        sums.strange, sums.strange_scores = _marked(rows, strange, firsts)
    return sums


def _marked(rows: Scored, marked: Integers, firsts: Integers) -> tuple[Floats, Floats]:
    """By run: the weight of the `marked` rows, and that times their scores as given."""
    values = np.ones((len(marked), 1 + rows.scores.shape[1]))
    values[:, 1:] = rows.scores[marked]
    if rows.weights is not None:
        values *= rows.weights[marked, None]
    totals, runs = (
        np.zeros((len(firsts), values.shape[1])),
        firsts.searchsorted(marked, "right") - 1,
    )
    starts = firsts_of(runs)
    totals[runs[starts]] = np.add.reduceat(values, starts)
    return totals[:, :1], totals[:, 1:]


def _group_entities(profile: Profile, rows: Scored, firsts: Integers, sums: Sums) -> None:
    """Add what an entity's rows in one run have in common.

    Its rows just before the run are out of sight, and are taken to be like these.
    """
    assert rows.entities is not None
    named = np.flatnonzero(rows.entities)
    runs = firsts.searchsorted(named, "right") - 1
    keys = rows.entities[named] + runs.astype(np.uint64)
    order = keys.argsort()
    starts = firsts_of(keys[order])
    sizes, leaders = np.diff(starts, append=len(order)), np.minimum.reduceat(order, starts)
    earlier = np.zeros(len(sizes)) if rows.repeats is None else rows.repeats[named[leaders]]
    if not (alike := (sizes > 1) | (earlier > 0)).any():
        return
    members, sizes = named[order[alike.repeat(sizes)]], sizes[alike]
    weights = np.ones(len(members)) if rows.weights is None else rows.weights[members].astype(float)
    own = np.c_[np.ones(len(members)), profile.scores_of(rows.calibrated[members])]
    own *= weights[:, None]
    starts = sizes.cumsum() - sizes
    joint, growth = np.add.reduceat(own, starts), (1 + 2 * earlier[alike] / sizes)[:, None]
    products = growth * joint * joint[:, :1] - np.add.reduceat(own * own[:, :1], starts)
    squares = growth * joint * joint - np.add.reduceat(own * own, starts)
    at = runs[leaders[alike]]
    np.add.at(sums.entity_weights, at, products[:, :1])
    np.add.at(sums.entity_products, at, products[:, 1:])
    np.add.at(sums.entity_squares, at, squares[:, 1:])


def sum_labels(
    scores: Floats,
    truths: Integers,
    calls: Integers,
    own: Floats,
    weights: Floats,
    firsts: Integers,
) -> LabelSums:
    """For runs that begin at `firsts`. A label stands for more than its row's `own` weight."""
    classes = scores.shape[1]
    sums, weights = LabelSums.zeros(len(firsts), classes), weights[:, None]
    true, called = (each[:, None] == np.arange(classes) for each in (truths, calls))

    def total(values: Floats) -> Floats:
        return np.add.reduceat(values, firsts)

    sure = truths[:, None] >= 0
    sums.unsure, sums.unsure_scores = total(weights * ~sure), total(weights * ~sure * scores)
    squares = np.square(weights := weights * sure)
    sums.labels, sums.known = total(sure * 1.0), total(own[:, None].astype(float) * sure)
    sums.weight, sums.weight_squares = total(weights), total(squares)
    sums.truths, sums.scores = total(weights * true), total(weights * scores)
    sums.hits, sums.calls = total(weights * (true & called)), total(weights * called)
    sums.noisy_truths, sums.noisy_scores = total(squares * true), total(noisy := squares * scores)
    sums.noisy_products, sums.noisy_squares = total(noisy * true), total(noisy * scores)
    return sums


def sum_judged(
    scores: Floats,
    truths: Integers,
    said: Integers,
    own: Floats,
    weights: Floats,
    pair_weights: Floats,
    firsts: Integers,
) -> JudgeSums:
    """As `sum_labels`. A row has no weight as the judge's, or as a pair, where it is not one."""
    classes = scores.shape[1]
    sums, weights = JudgeSums.zeros(len(firsts), classes), weights[:, None]
    true, named = (each[:, None] == np.arange(classes) for each in (truths, said))

    def total(values: Floats) -> Floats:
        return np.add.reduceat(values, firsts)

    sums.labels, sums.known = total(np.sign(weights)), total(own[:, None] * np.sign(weights))
    sums.weight, sums.weight_squares = total(weights), total(weights * weights)
    sums.said, sums.scores = total(weights * named), total(weights * scores)
    sums.pairs = total(np.sign(pair_weights[:, None]))
    sums.pair_squares = total(np.square(pair_weights[:, None]))
    if len(at := np.flatnonzero(pair_weights)):
        x = np.stack([np.ones_like(scores[at]), true[at], named[at], scores[at]], axis=-1)
        products = (x[..., HALF[0]] * x[..., HALF[1]]).reshape(len(at), -1) * pair_weights[at, None]
        np.add.at(sums.moments, firsts.searchsorted(at, "right") - 1, products)
    return sums


def ideal_sums(profile: Profile, mix: Floats, rows: Floats) -> Sums:
    """Those of so many plain rows under label shift, with no noise. Each has a row for each run."""
    sums = Sums.zeros(len(mix), mix.shape[1])
    sums.rows = sums.weight = sums.weight_squares = sums.weight_powers = rows
    sums.entity_weights = sums.evidence = sums.evidence_weights = rows
    sums.votes = rows * mix
    sums.scores = sums.entity_products = rows * mix @ profile.score_means.T
    sums.score_squares = rows * mix @ (profile.score_variances + profile.score_means**2).T
    sums.evidence_scores = sums.evidence_products = sums.scores
    sums.evidence_squares = sums.entity_squares = sums.score_squares
    sums.calls_by_cell = (
        rows * mix @ (profile.cell_counts / (profile.cell_counts.sum(axis=0) + 1e-9)).T
    )
    return sums
