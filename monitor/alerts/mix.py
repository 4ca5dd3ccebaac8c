"""The shift and unusual alerts of one segment: what each expects.

Unusual expects the usual. Shift expects the baseline, with the usual's rhythm and spread once those
are learnt. It watches the labels as well as the scores, and the best estimate must agree.
"""

from collections.abc import Iterator
from functools import partial
from math import inf
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.alerts.detector import (
    STAYING,
    Detector,
    Moves,
    Question,
    beyond_tolerance,
    ladder,
)
from monitor.alerts.incident import Incident
from monitor.arrays import Floats, Integers, Mask
from monitor.ledger import evidence
from monitor.ledger.buckets import SLOT
from monitor.ledger.calendar import WEEK_HOURS
from monitor.ledger.evidence import DOUBT, EXPECTED, PRODUCTS, SCORES, WEIGHT, expit, logit
from monitor.ledger.ledger import MOST_ROWS
from monitor.ledger.stretches import Stretches
from monitor.ledger.usual import LEVEL_BLOCKS, LONGEST_BLOCKS, Usual
from monitor.model import Baseline, Model
from monitor.quantify.profile import Profile

# Each alert's share of the false-alarm budget. Misfit has the rest.
UNUSUAL_BUDGET, SHIFT_BUDGET = 0.25, 0.5
OUTAGE = 1 / 12  # of a cycle. One that lacks more than that may have lost its peak


class Turn(NamedTuple):
    at: int  # the bucket, among those that are judged
    view: str  # the field of `Incident` that changes: by_scores or by_labels
    moves: Moves


class Scene:
    """A ledger's buckets as the detector reads them, with those that are to be judged."""

    def __init__(
        self,
        model: Model,
        past: Stretches,
        ends: Integers,
        lead: Profile,
        usual: Usual | None,
        epochs: Integers,
        share: Floats,
    ) -> None:
        """All versions' scores are put on the scale of the `lead` profile.

        `share` is the segment's part of the false-alarm budget, at each of `ends`.
        """
        self._model, self._past, self._ends = model, past, ends
        self._lead, self._usual, self._watched = lead, usual, evidence.watched(lead)
        self._rate = share / model.config.alert.false_alarm_every
        self._names = [model.classes[k] for k in self._watched.tolist()]
        self._terms = evidence.score_terms(past.buckets, past.profiles, lead)
        if usual:
            self._places = usual.places(past.buckets)
            usual.expect(self._terms, self._places, epochs)

    def _calm(self, terms: Floats, usual: Usual) -> Floats:
        buckets = self._past.buckets
        anonymous = buckets.sums.anonymous[:, 0]
        return evidence.without_bursts(terms, anonymous, buckets.times, usual.dispersion)

    def unusual(self, incident: Incident, earliest: float) -> Iterator[Turn]:
        if usual := self._usual:
            firsts = ladder(self._terms, self._ends, LONGEST_BLOCKS * usual.block_rows)
            scores = (self._terms, self._calm(self._terms, usual), usual.dispersion, self._votes)
            rate = UNUSUAL_BUDGET * self._rate
            asked = Question(self._ends, firsts, *scores, rate, usual.spread, earliest=earliest)
            yield from self._follow("by_scores", incident.by_scores, asked)

    def shift(self, incident: Incident, baseline: Baseline) -> Iterator[Turn]:
        past, ends, config = self._past, self._ends, self._model.config
        usual = None if config.alert.cycle else self._usual  # Whole cycles have no rhythm.
        complete = past.due(ends, config.labels.delay)
        firsts = self._ladder(self._terms, ends, LEVEL_BLOCKS * usual.block_rows if usual else inf)
        usable = past.rows_before[ends, None] >= self._model.min_rows
        if config.alert.cycle and self._model.in_time_order:
            firsts, whole = self._whole_cycles(config.alert.cycle)
            usable = usable & whole
        # The rows just before those found to have swapped classes may have them too.
        misordered = np.r_[0, np.cumsum((past.buckets.sums.misordered[:, 0] > 0) & ~past.beside)]
        asked = Question(
            ends,
            firsts,
            *self._at_baseline(baseline, usual),
            self._votes,
            SHIFT_BUDGET * self._rate,
            usual.spread if usual else None,
            usable & (misordered[ends, None] == misordered[firsts]),
            fixed=True,
            confirm=partial(self._confirm, baseline, complete),
        )
        turns = list(self._follow("by_scores", incident.by_scores, asked))
        yield from turns
        if past.sampling and past.labels_before[complete[-1]]:
            # Labels may come after the scores have told of a wave and of its end.
            told = np.empty((len(self._names), len(ends)))
            for at, _, moves in (Turn(0, "", incident.by_scores), *turns):
                told[:, at:] = [[moves.over.get(name, -inf)] for name in self._names]
            asked = self._of_labels(asked, baseline, complete)._replace(told=told)
            yield from self._follow("by_labels", incident.by_labels, asked)
        elif incident.by_labels.on:
            yield Turn(0, "by_labels", Moves())

    def _ladder(self, terms: Floats, ends: Integers, longest: float) -> Integers:
        """Rows in no order of time, as in `estimate`, are one stretch."""
        in_order = self._model.in_time_order
        return ladder(terms, ends, longest) if in_order else np.zeros((len(ends), 1), int)

    def _confirm(
        self,
        baseline: Baseline,
        complete: Integers,
        firsts: Integers,
        ends: Integers,
        watched: Integers,
        way: Integers,
        on: Mask,
        *,
        by_labels: bool = False,
    ) -> Mask:
        """Votes magnify drift that is no label shift, so the best estimate must agree."""
        (firsts, ends), which = np.unique([firsts, ends], axis=1, return_inverse=True)
        newest = np.minimum(self._ends.searchsorted(ends), len(self._ends) - 1)
        found, k = self._past.estimate(firsts, ends, complete[newest]), self._watched[watched]
        tolerance = self._model.config.alert.tolerance ** np.where(on, STAYING, 1)
        shares = found.prevalence[which, k]
        if by_labels:  # They must show it, whatever the class of the unsure rows.
            down, up = self._past.labels(firsts, ends).left_open()
            shares = np.where(way > 0, shares - down[which, k], shares + up[which, k]).clip(0, 1)
        if baseline.counted_from < inf and found.unreached.any():
            # A reference that has lacked such rows from the start gave a baseline without them.
            first_rows = self._past.rows_before[1:-1].searchsorted(MOST_ROWS) + 1
            sums = self._past.sums(0 * ends, np.minimum(first_rows, ends))
            hole = (2 * sums.mean(sums.strange)[:, 0] > found.unreached) & (found.unreached > 0)
            nearest = np.where(way > 0, found.lower[which, k], found.upper[which, k])
            shares = np.where(hole[which], nearest, shares)
        beyond = beyond_tolerance(shares, baseline.mix[k], tolerance, way)
        if by_labels:  # Once labelling has stopped for a whole horizon, it holds up no alert.
            times, after = self._past.buckets.times, np.maximum(self._past.after_labels(ends), 1)
            beyond &= (times[ends - 1] - times[after - 1] < self._model.labels.horizon)[which]
        # Without a reference, an interval that allows any share puts the baseline in doubt too.
        confirmed: Mask = beyond & ((found.shares.width[which, k] < 1) | self._lead.has_reference)
        return confirmed

    def _of_labels(self, asked: Question, baseline: Baseline, complete: Integers) -> Question:
        """The same question, with each label as a score of 0 or 1."""
        past, usual, mix = self._past, self._usual, baseline.mix[self._watched, None]
        terms, ends = evidence.label_terms(past.buckets, self._watched), np.maximum(complete, 1)
        doubt, offsets = 1 / (baseline.counted_from * mix * (1 - mix)), np.zeros_like(mix)
        if usual:  # Labels follow the scores' rhythm at least, and perhaps more so.
            offsets = self._rhythm(usual)
            doubt = doubt + (usual.wander + np.square(usual.offsets).mean(axis=1) / 4)[:, None]
        terms[EXPECTED] = terms[WEIGHT] * expit(logit(mix) + offsets)
        terms[DOUBT] = terms[WEIGHT] * np.sqrt(doubt)
        firsts = self._ladder(terms, ends, inf)
        usable = ~np.logical_or.accumulate(past.lopsided(firsts, ends[:, None]), axis=1)
        if cycle := self._model.config.alert.cycle:
            usable &= past.buckets.times[ends - 1, None] - past.buckets.starts[firsts] >= cycle
        unreached = np.any(
            [past.unreached(c, firsts[:, -1], ends) for c in past.codes], axis=(0, 2)
        )
        usable &= (np.any(asked.usable, axis=1) & (complete > 0) & ~unreached)[:, None]
        rows = np.maximum(past.rows_before[ends, None] - past.rows_before[firsts], 1)[None]

        def spread(labels: Floats) -> Floats:
            """The stream strays as far as ever, beside the larger chance of fewer rows."""
            assert asked.spread
            return 1 + (asked.spread(rows) - 1) * labels / rows

        return asked._replace(
            ends=ends,
            firsts=firsts,
            terms=terms,
            calm_terms=terms,
            dispersion=np.ones((len(mix), 1)),
            shares=lambda means: (means, np.ones(1)),
            spread=spread if asked.spread else None,
            usable=usable,
            confirm=partial(self._confirm, baseline, complete, by_labels=True),
        )

    def _follow(self, view: str, moves: Moves, asked: Question) -> Iterator[Turn]:
        detector = Detector(self._names, self._past.buckets, asked, self._model.config)
        return (Turn(at, view, self._mirrored(new)) for at, new in detector.follow(moves))

    def _mirrored(self, moves: Moves) -> Moves:
        """Of two classes, the one that is not watched does the opposite."""
        if len(self._names) > 1:
            return moves
        (name,), (other,) = self._names, {*self._model.classes} - {*self._names}
        move = moves.on.get(name)
        on = {name: move, other: msgspec.structs.replace(move, way=-move.way)} if move else {}
        over = dict.fromkeys((name, other), moves.over[name]) if name in moves.over else {}
        return Moves(on, over)

    def _votes(self, means: Floats) -> tuple[Floats, Floats]:
        floor, gain = (each[self._watched, None, None] for each in self._lead.response)
        if len(self._watched) == 1:
            return (means - floor) / gain, 1 / gain
        return np.tensordot(self._lead.unmixing, means, 1), 1 / gain

    def _rhythm(self, usual: Usual) -> Floats:
        """Each bucket's offset from the week's mean, in log-odds."""
        week = expit(usual.level.mean[:, None] + usual.offsets[:, :WEEK_HOURS]) @ usual.traffic
        offsets: Floats = usual.offsets[:, self._places] + (usual.level.mean - logit(week))[:, None]
        return offsets

    def _at_baseline(
        self, baseline: Baseline, usual: Usual | None
    ) -> tuple[Floats, Floats, Floats]:
        """A `Question`'s terms, calm terms and dispersion."""
        terms, found = self._terms.copy(), at_baseline(self._lead, baseline)
        mean, dispersion, doubt = (each[self._watched, None] for each in found)
        expected = expit(logit(mean) + self._rhythm(usual)) if usual else mean
        doubt = self._by_reference(baseline, mean, doubt)
        if usual:
            doubt = doubt + usual.doubts[:, self._places] ** 2
        terms[EXPECTED], terms[DOUBT] = terms[WEIGHT] * expected, terms[WEIGHT] * np.sqrt(doubt)
        if usual:
            return terms, self._calm(terms, usual), usual.dispersion
        # The rows so far show their own dispersion, once they have held some ten events.
        so_far = evidence.cumulative(terms)[..., self._ends]
        own_mean = evidence.inside(so_far[SCORES] / (so_far[WEIGHT] + 1e-300))
        events = np.square(so_far[SCORES]) / (so_far[PRODUCTS] + 1e-300) * (1 - mean)
        both = 10 * dispersion + events * evidence.dispersion_of(so_far, own_mean)
        return terms, terms, np.maximum(both / (10 + events), 1e-4)

    def _by_reference(self, baseline: Baseline, mean: Floats, doubt: Floats) -> Floats:
        """For each bucket: the lead's `doubt`, or its own reference's if that is larger."""
        references, lead = self._past.buckets.references, self._lead
        for code in self._past.codes:
            if (own := self._past.profiles[code]).reference != lead.reference:
                level, _, variance = at_baseline(own, baseline)
                # By way of the share, which means the same to both.
                slope = (level * (1 - level) * lead.response[1] / own.response[1])[self._watched]
                theirs = variance[self._watched, None] * (slope[:, None] / mean / (1 - mean)) ** 2
                doubt = np.maximum(doubt, theirs * (references == code))
        return doubt

    def _whole_cycles(self, cycle: float) -> tuple[Integers, Mask]:
        """Stretches of 1, 2, 4, 8 and 16 cycles, and which have rows through all of their time."""
        buckets, counts = self._past.buckets, 2 ** np.arange(5)
        edges = buckets.times[self._ends - 1, None] - cycle * np.arange(counts[-1] + 1)
        gaps = np.append(0, buckets.starts[1:] - buckets.times[:-1])
        silent = np.where(gaps > max(OUTAGE * cycle, SLOT), gaps, 0).cumsum()
        # The time that has had rows, up to each edge, and so within each cycle.
        moments = np.c_[buckets.starts, buckets.times].ravel()
        heard = np.interp(edges, np.maximum.accumulate(moments), moments - silent.repeat(2))
        covered = -np.diff(heard) / cycle
        # A pause that two or more earlier cycles all had too, such as a night's, is no outage.
        best = np.where(edges[:, 2:] >= buckets.starts[0], covered[:, 1:], 0).max(
            axis=1, keepdims=True
        )
        needed = np.where((best > 0) & (edges[:, 3:4] >= buckets.starts[0]), best, 1) - max(
            OUTAGE, SLOT / cycle
        )
        whole = covered.cumsum(axis=1)[:, counts - 1] >= needed * counts
        return buckets.times.searchsorted(edges[:, counts], "right"), whole


def at_baseline(profile: Profile, baseline: Baseline) -> tuple[Floats, Floats, Floats]:
    """By class: the mean score at this mix, its dispersion, and the variance of its log-odds."""
    mix, rows = baseline.mix, profile.voting.class_rows
    mean = evidence.inside(profile.score_means @ mix)
    variance = (profile.score_variances + profile.score_means**2) @ mix - mean**2
    by_classes = (profile.score_variances * profile.voting.heaviness) @ (mix**2 / rows)
    counting = profile.response[1] ** 2 * mix * (1 - mix) / baseline.counted_from
    # A reference that happens to hold few mistakes looks surer than it is. So far out in the tail
    # it needs six more badly scored rows, where the interval adds half of one.
    rivals = len(mix) - 1
    per_row = np.square(mix / (rows + 1 - 1 / rivals))
    unseen = 6 * (np.square(mix / rows) + (per_row.sum() - per_row) / rivals)
    error = by_classes + np.maximum(counting, unseen * np.square(profile.response[1]))
    return mean, np.maximum(variance, 1e-12) / (mean * (1 - mean)), error / (mean * (1 - mean)) ** 2
