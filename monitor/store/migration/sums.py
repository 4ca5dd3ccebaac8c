"""From one segment's sums in format 2 to its ledger, with the running model's profile.

The alerts' buckets become the ledger's. Each day's sums for the periods are shared out among that
day's buckets, and add up to what they were. Terms that neither had come from the rows that are
still stored, or else are as under label shift.
"""

import math

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from monitor.arrays import Floats, Mask, firsts_of
from monitor.config.values import DAY
from monitor.labels.entering import with_labels
from monitor.ledger.buckets import Buckets
from monitor.ledger.calendar import Period, local
from monitor.ledger.ledger import Findings, Learning, StoredLedger
from monitor.model import Model
from monitor.quantify.estimator import DriftMemory, strain
from monitor.quantify.profile import Profile
from monitor.quantify.quantifier import SAMPLE_ROWS, Quantifier
from monitor.quantify.scores import spread_sample, steps_of
from monitor.quantify.summing import Scored, ideal_sums, sum_rows
from monitor.quantify.sums import LabelSums, Sums
from monitor.rows import Rows
from monitor.store.migration.history import INSTANT, OldSums

# A day's terms. A row has the weight w, the score s and the vote v, and its entity's rows have the
# sums W and V of w and w v. A label has the weight a, and differs from its score by r.
ROWS, WEIGHT, WEIGHT_SQUARES = range(3)  # 1, w, W W
SCORES, UNSURE, CALLS = range(3, 6)  # w s, w s (1 - s), w where the class was decided on
VOTES, VOTE_PRODUCTS, VOTE_SQUARES = range(6, 9)  # w v, W V, V V
LABELS, LABEL_WEIGHT, LABEL_WEIGHT_SQUARES = range(9, 12)  # 1, a, a a
ERRORS, ERROR_PRODUCTS, ERROR_SQUARES = range(12, 15)  # a r, a a r, a a r r
FEATURES = slice(15, 18)  # w times each feature, less what v implies for it
_TINY = 1e-300


def to_ledger(
    old: OldSums, model: Model, waits_from: float, window: Rows, waiting: Rows
) -> tuple[StoredLedger, dict[int, Profile], float]:
    """The ledger, its profiles, and the start of the last bucket with labels that no row has.

    The labels of rows from `waits_from` on are not in the old sums, but with the `waiting` rows.
    """
    version, history, zone = model.versions[0], old.history, model.config.timezone
    identity, window = version.identity, window[window.versions == old.version]
    window = window[model.span.start(window.times, window.copies, old.time) :]
    scored_by = f"{identity.version} {identity.reference} {model.config.calibration}"
    rolled_out = history.rolled_out if history.scored_by == scored_by else math.inf
    shared = version.quantifier.rounded_like(spread_sample(window.scores))
    quantifier = version.quantifier_of(old.days.segment, shared if len(window) else None)
    profile, found = _profile(quantifier, window)

    split = _Split(old, model.classes, zone, profile)
    earlier, since = split.starts < rolled_out, window.times.min(initial=math.inf)
    known = split.summed(profile, Rows.join([waiting.between(-math.inf, since), window]))
    sums = split.sums(profile, known, (known.rows == split.rows) & ~earlier[:, None])
    sums.calls_by_cell = _cells(sums, split, profile, known.calls_by_cell)
    newest = (split.ends > since) & ~earlier
    if found:
        for term in ("certain", "misordered", "off_prior", "stuck", "stuck_scores"):
            getattr(sums, term)[newest] = sums.weight[newest] * found.mean(getattr(found, term))

    drift, memory = _drift(profile, split.by_day(sums))
    drift, (size, rows, windows) = drift[split.day], old.estimator.strain
    if old.estimator.learnt_with == version.quantifier.name and windows:
        memory = memory._replace(size=size, rows=rows / windows, runs=windows)
        drift[newest] = memory.known(len(model.classes))

    profiles, codes = {profile.code: profile}, np.full(len(sums), profile.code)
    turns = np.sort([*old.rollouts, history.rolled_out]).searchsorted(split.starts, "right")
    places = split.ends.searchsorted(waiting.times, "right")
    for turn in np.unique(turns[earlier]).tolist():
        own = earlier & (turns == turn)
        theirs = np.append(own, False)[places]
        means = sums.mean(sums.scores)[places[theirs]]
        which = f"{turn} {old.days.segment if len(means) else ''}"
        other = _of_earlier_version(profile, which, waiting[theirs], means)
        profiles[other.code], codes[own] = other, other.code
    buckets = Buckets.of(split.starts, split.ends, zone, old.version, codes, sums, drift)
    buckets = buckets.replace(days=split.numbers[split.day].astype(np.int32))

    buckets = with_labels(buckets, np.arange(len(buckets)), waiting, profiles, model.labels)
    expired = _expired_labels(split, sums, waits_from, buckets.labels)
    if (erased := expired.labels[:, 0] > 0).any():
        buckets = buckets.replace(label_values=buckets.labels.values + expired.values.astype("f4"))
    ledger = StoredLedger(
        buckets,
        buckets[:0],
        file_span=(math.inf, history.learnt_until),
        learning={} if earlier.all() else {old.version: Learning(Findings(profile.code), memory)},
    )
    return ledger, profiles, float(split.starts[erased].max(initial=-math.inf))


class _Split:
    """The buckets, and how each day is split among them."""

    def __init__(self, old: OldSums, classes: tuple[str, ...], zone: str, profile: Profile) -> None:
        history, buckets, filled = old.history, old.history.buckets, old.days.sums[:, WEIGHT, 0] > 0
        self.classes = len(classes)
        self.numbers = old.days.days[filled]
        self.terms = old.days.sums[filled][..., list(map(old.days.classes.index, classes))]
        self.terms = self.terms.astype(float)

        # After a step of the clock or a new time zone, a day may have no bucket, or the reverse.
        days = local(buckets.starts, zone) // DAY
        lacking = np.setdiff1d(self.numbers, days)
        dawns = [Period(1, "day").start(day, zone).timestamp() for day in lacking.tolist()]
        dawns = np.minimum(dawns, old.time).tolist()
        days, ends = np.r_[days, lacking], np.r_[old.ends(), np.add(dawns, INSTANT)]
        at = np.flatnonzero(np.isin(days, self.numbers))
        at = at[ends[at].argsort(kind="stable")]
        self.day = self.numbers.searchsorted(days[at])
        totals = np.vstack([buckets.totals, np.tile([1, 1, 0, 0, 0], (len(lacking), 1))])
        rows = self.counts(ROWS, totals[at, 0])
        at, self.day, self.rows = at[rows > 0], self.day[rows > 0], rows[rows > 0, None]
        self.starts, self.ends = np.r_[buckets.starts, dawns][at], ends[at]

        order = list(map(history.classes.index, classes))
        sums = np.pad(buckets.sums[..., order], [(0, len(lacking)), (0, 0), (0, 0)])
        self._totals, self._evidence = totals[at].T[..., None], sums[at].swapaxes(0, 1)
        # Scores go from the old units to the profile's by way of the share.
        self._factor, self._offset = np.ones(len(classes)), np.zeros(len(classes))
        if profile.has_reference and history.floor is not None and history.gain is not None:
            self._factor = profile.response[1] / history.gain[order]
            self._offset = profile.response[0] - self._factor * history.floor[order]

    def by_day(self, sums: Sums) -> Sums:
        return Sums(self.totals(sums.values), sums.classes)

    def totals(self, values: Floats) -> Floats:
        totals = np.zeros((len(self.numbers), *values.shape[1:]))
        np.add.at(totals, self.day, values)
        return totals

    def shares(self, sizes: Floats) -> Floats:
        """Each bucket's part of its day."""
        shares: Floats = sizes / (self.totals(sizes)[self.day] + _TINY)
        return shares

    def counts(self, term: int, sizes: Floats) -> Floats:
        """Whole numbers, which add up to each day's."""
        parts = self.terms[self.day, term, 0].round() * self.shares(sizes)
        counts: Floats = np.diff(parts.cumsum().round(), prepend=0)
        return counts

    def summed(self, profile: Profile, rows: Rows) -> Sums:
        rows = rows.between(-math.inf, self.ends[-1])
        sums = Sums.zeros(len(self.ends), self.classes)
        if len(at := self.ends.searchsorted(rows.times, "right")):
            calibrated = profile.calibration.apply(rows.scores)
            steps, firsts = steps_of(rows.scores, profile.threshold), firsts_of(at)
            scored = Scored(rows.scores, calibrated, steps, rows.copies, rows.weighting())
            sums.values[at[firsts]] = sum_rows(profile, scored, firsts).values
        return sums

    def sums(self, profile: Profile, known: Sums, whole: Mask) -> Sums:
        """`known` sums the rows that are still stored. Of some buckets, that is the `whole`."""
        (rows, novel, weight, weights, anonymous), day = self._totals, self.day
        sums = Sums.zeros(len(day), self.classes)
        sums.evidence, sums.evidence_weights, sums.anonymous = weight, weights, anonymous
        (scores, products, squares), offset, factor = self._evidence, self._offset, self._factor
        sums.evidence_scores = offset * weight + factor * scores
        sums.evidence_products = offset * weights + factor * products
        sums.evidence_squares = (
            offset * (offset * weights + 2 * factor * products) + factor**2 * squares
        )

        share = self.shares(np.where(whole, known.weight, weight * rows / novel) + 1e-30)
        own = self.terms[day].swapaxes(0, 1) * share
        sums.rows, sums.weight = self.rows, own[WEIGHT, :, :1]

        def varied(even: Floats, exact: Floats, rough: Floats) -> Floats:
            """A bucket's `even` part of its day, moved as far as its mean is from the day's."""
            means = np.where(whole, known.mean(exact), rough)
            moved = even + sums.weight * (means - self.totals(share * means)[day])
            return np.where(whole, sums.weight * means, moved)

        sums.scores = varied(own[SCORES], known.scores, sums.evidence_scores / (weight + _TINY))
        sums.score_squares = varied(
            own[SCORES] - own[UNSURE],
            known.score_squares,
            sums.evidence_squares / (weights + _TINY),
        )
        lead = sums.scores - share * self.totals(sums.scores)[day]
        sums.votes = own[VOTES] + lead @ profile.unmixing.T
        if profile.has_reference:
            sums.residuals = _residuals(profile, own[FEATURES]).reshape(len(day), -1)

        # Weights and entities make the scores as much noisier as they made the votes.
        sums.weight_squares = sums.entity_weights = squares = own[WEIGHT_SQUARES, :, :1]
        sums.weight_powers = squares * np.sqrt(squares / sums.weight)
        mean, vote = sums.mean(sums.scores), own[VOTES] / sums.weight
        seen = (own[VOTE_SQUARES] - 2 * vote * own[VOTE_PRODUCTS]) / squares + vote**2
        mix = vote.clip(0, 1)
        plain = mix * (1 - mix) + mix @ profile.voting.variances.T
        variance = np.maximum(sums.mean(sums.score_squares) - mean**2, 0)
        sums.entity_products = squares * mean
        sums.entity_squares = squares * (mean**2 + variance * np.maximum(seen / (plain + 1e-9), 1))
        return sums


def _profile(quantifier: Quantifier, window: Rows) -> tuple[Profile, Sums | None]:
    """And the window's sums, in which the guards have marked their faults."""
    if not len(window):
        # With a code of its own, no misfit is tested on a blend of made-up and real cells.
        return replace(quantifier.profile, code=quantifier.profile.code ^ 1), None
    _, profile, sums = quantifier.anchored(quantifier.scored(window.scores, window.weighting()))
    return profile if quantifier.reference is None else quantifier.profile, sums


def _residuals(profile: Profile, features: Floats) -> Floats:
    """(buckets, 3, tested). Of two classes only one was tested, and the other mirrors it."""
    if features.shape[2] == 2:
        features = features + features[..., ::-1] * np.array([-1, 1, -1])[:, None, None]
    left = features.swapaxes(0, 1)[..., profile.voting.tested]
    left[:, 1:] -= profile.voting.slopes * left[:, :1]
    return left


def _cells(sums: Sums, split: _Split, profile: Profile, known: Floats) -> Floats:
    """Those that are `known`, filled up to the number of calls that each day had."""
    mix = sums.mean(sums.votes).clip(1e-6, 1)
    rest = np.maximum(ideal_sums(profile, mix, sums.weight).calls_by_cell - known, 0) + 1e-9
    lacking = np.maximum(sums.weight - known.sum(axis=1, keepdims=True), 1e-6)
    filled = known + lacking * rest / rest.sum(axis=1, keepdims=True)
    filled = filled.reshape(len(sums), sums.classes, -1)
    factors = split.terms[:, CALLS] / split.totals(filled.sum(axis=2))
    cells: Floats = (filled * factors[split.day, :, None]).reshape(len(sums), -1)
    return cells


def _drift(profile: Profile, days: Sums) -> tuple[Floats, DriftMemory]:
    """What was known before each day, and after the last."""
    known, memory = np.zeros((len(days), 2)), DriftMemory()
    if profile.has_reference:
        rows = days.tested_rows()
        for day, found in enumerate(np.hstack([*strain(profile, days, rows), rows]).tolist()):
            known[day], memory = memory.known(days.classes), memory.after(*found)
    return known, memory


def _of_earlier_version(profile: Profile, which: str, waiting: Rows, means: Floats) -> Profile:
    """Its reference is gone, so nothing is tested against it.

    Labels are read by how they differ from the scores. The score prior is set so that the rows
    which wait for them have the mean score that their buckets have.
    """
    name = f"{profile.reference} earlier {which}"
    code = xxh3_64_intdigest(f"{name} {profile.code}".encode()) >> 1
    other = replace(profile, code=code, reference=name, cell_counts=0 * profile.cell_counts)
    if len(waiting):
        sample = slice(None, None, len(waiting) // SAMPLE_ROWS | 1)
        calibrated = profile.calibration.apply(waiting.scores[sample])
        weights = (waiting.copies * waiting.weights)[sample]
        wanted = np.maximum(weights @ means[sample], 1e-9)
        for _ in range(100):
            prior = other.score_prior * (weights @ other.scores_of(calibrated) + 1e-9) / wanted
            other = replace(other, score_prior=np.maximum(prior / prior.sum(), 1e-9))
    return other


def _expired_labels(split: _Split, sums: Sums, waits_from: float, joined: LabelSums) -> LabelSums:
    """Their rows are taken to have scored like the rest."""
    early = split.starts < waits_from
    early[firsts_of(split.day)] = True
    counts = split.counts(LABELS, split.rows[:, 0] * early)[:, None]
    own = split.terms[split.day].swapaxes(0, 1) * split.shares(counts)
    # Only the ratios of weights matter, and these had another unit than the `joined` labels'.
    unit = sums.weight.sum() / sums.rows.sum()
    unit = float(joined.weight.sum() / joined.labels.sum()) if joined.labels.any() else unit
    factor = unit * counts.sum() / (own[LABEL_WEIGHT, :, 0].sum() + _TINY)
    own[[LABEL_WEIGHT, ERRORS]] *= factor
    own[[LABEL_WEIGHT_SQUARES, ERROR_PRODUCTS, ERROR_SQUARES]] *= factor**2

    labels, mean = LabelSums.zeros(len(sums), sums.classes), sums.mean(sums.scores)
    labels.labels, labels.known = counts, counts * sums.weight / sums.rows
    labels.weight, labels.weight_squares = own[[LABEL_WEIGHT, LABEL_WEIGHT_SQUARES], :, :1]
    labels.scores = labels.weight * mean
    labels.truths = labels.scores + own[ERRORS]
    labels.noisy_scores = labels.weight_squares * mean
    labels.noisy_truths = labels.noisy_scores + own[ERROR_PRODUCTS]
    labels.noisy_squares = labels.weight_squares * sums.mean(sums.score_squares)
    labels.noisy_products = (labels.noisy_truths + labels.noisy_squares - own[ERROR_SQUARES]) / 2
    labels.weight_by_cell = labels.weight * sums.mean(sums.calls_by_cell)
    labels.hits = labels.calls = np.where(counts > 0, np.nan, 0)  # so that no accuracy is made up
    return labels
