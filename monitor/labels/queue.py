"""The rows that are drawn for labelling as they arrive, and the ids that wait for a label."""

import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from monitor import limits
from monitor.arrays import Floats, Integers, Texts
from monitor.clock import Step
from monitor.config.values import DAY
from monitor.hashing import FIRST_OF_BATCH, combine, id_keys
from monitor.model import Model
from monitor.quantify.choosing import doubt_bins, doubts, missed_doubt, priorities
from monitor.quantify.em import adjust
from monitor.reference import with_complement
from monitor.rows import Labels, Rows, are_given

# Before any time has passed, the traffic is unknown. So the first rows get labels in advance: about
# this share of a day's each time that their number grows e-fold, from FIRST_ROWS times `per_day`.
# Chances that fell faster would leave one late label to stand for nearly all rows.
ADVANCE, FIRST_ROWS = 0.22, 5
CATCH_UP = 0.25  # of a day's labels: the most that a quiet day passes on to the next
HEAVIEST = 1000.0  # times the typical weight. One heavier row must not use up a day's labels
NEWEST_LABELS = 2000  # the newest, which show where the scores are more wrong than they say


class Candidates(NamedTuple):
    """What the queue needs to know of arriving rows."""

    ids: Texts | None
    segments: Texts | None
    doubts: Floats  # summed over a multi-label model's classes
    bins: Integers  # a column for each of the model's parts; -1 where a row has no score

    @classmethod
    def of(
        cls, model: Model, scores: Floats, ids: Texts | None, segments: Texts | None
    ) -> "Candidates":
        total, bins = np.zeros(len(scores)), np.full((len(scores), len(model.parts)), -1)
        for at, part in enumerate(model.parts):
            own = ~np.isnan(scores[:, at])
            if own.any():
                given = with_complement(scores[own, at]) if model.heads else scores
                posteriors, mix = _posteriors(part, given), part.quantifier.expected_mix
                total[own] += doubts(posteriors, mix)
                bins[own, at] = doubt_bins(posteriors, mix)
        return cls(ids, segments, total, bins)

    def listed(self, places: Integers, rows: Rows, by_judge: bool) -> list["Listed"]:
        """The `rows` at these places that have an id."""
        ids = [] if self.ids is None else self.ids[places].tolist()
        segments = [""] * len(ids) if self.segments is None else self.segments[places].tolist()
        answered = are_given(rows.answers(by_judge=by_judge)).tolist()
        return [row for row in map(Listed, ids, rows.times.tolist(), segments, answered) if row.id]


class Pace(msgspec.Struct, frozen=True, array_like=True):
    """The traffic, by the rows' own times."""

    newest: float = math.inf
    all_rows: int = 0
    ahead: float = 0  # how many more rows were drawn than were due
    # Sums that fade over a day.
    seconds: float = 0
    rows: float = 0
    log_weight: float = 0
    weight: float = 0
    worth: float = 0


class Listed(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A drawn row."""

    id: str
    time: float
    segment: str = ""
    answered: bool = False


class Drawn(msgspec.Struct, frozen=True):
    """What is stored of the queue. These are the only ids that are ever stored in the clear."""

    pace: Pace
    ids: list[Listed] = []
    afresh: bool = False  # the ids listed so far are no longer this replica's
    judge_ids: list[Listed] = []

    def then(self, later: "Drawn") -> "Drawn":
        return Drawn(later.pace, self.ids + later.ids, judge_ids=self.judge_ids + later.judge_ids)


class Listing:
    """The rows that were drawn for reviewers, or for the judge, by key and in order of the draw."""

    def __init__(self) -> None:
        self.waiting: dict[int, Listed] = {}
        self.answered: dict[int, Listed] = {}

    def add(self, rows: list[Listed]) -> None:
        for key, row in zip(id_keys(row.id for row in rows).tolist(), rows, strict=True):
            (self.waiting if row.answered else self.answered).pop(key, None)
            (self.answered if row.answered else self.waiting)[key] = row
        self.waiting, self.answered = map(_capped, (self.waiting, self.answered))

    def answer(self, keys: Integers, answers: Integers) -> None:
        """A row whose label is taken back waits again."""
        for key, given in zip(keys.tolist(), are_given(answers).tolist(), strict=True):
            old, new = (self.waiting, self.answered) if given else (self.answered, self.waiting)
            # A lone row has the two names `<id>` and `<id>/0`.
            for name in (key, key & ~int(FIRST_OF_BATCH)):
                if row := old.pop(name, None):
                    new[name] = Listed(row.id, row.time, row.segment, given)

    def edit(self, change: Callable[[Listed], Listed | None]) -> None:
        self.waiting, self.answered = (
            {key: new for key, row in rows.items() if (new := change(row))}
            for rows in (self.waiting, self.answered)
        )

    def rows(self) -> list[Listed]:
        return [*self.waiting.values(), *self.answered.values()]


def _capped(rows: dict[int, Listed]) -> dict[int, Listed]:
    full = len(rows) > 1.1 * limits.QUEUE_IDS
    return dict(list(rows.items())[-limits.QUEUE_IDS :]) if full else rows


class Queue:
    def __init__(self) -> None:
        self._pace = Pace()
        self.listings = {False: Listing(), True: Listing()}  # by whether it is the judge's
        self._missed: list[Floats] = []  # for each of the model's parts, by bin
        self._answers: object = None

    def draw(
        self,
        rows: Rows,
        candidates: Candidates,
        among: Integers,
        model: Model,
        now: float,
    ) -> tuple[Rows, Drawn]:
        """`rows` are the candidates `among`. Those that are drawn come back with their chances.

        One random number decides for the reviewers and the judge, so that their rows overlap.
        """
        config, doubt = model.labels, candidates.doubts[among]
        for missed, bins in zip(self._missed, candidates.bins[among].T, strict=False):
            doubt = doubt + np.where(bins < 0, 0, missed[bins])
        cases, times, which = rows, rows.times, np.arange(len(rows))
        if model.heads:  # One id's classes may come in several rows, and one label serves them all.
            _, firsts, which = np.unique(rows.keys, return_index=True, return_inverse=True)
            cases, times = rows[firsts], np.zeros(len(rows))
            doubt = np.bincount(which, doubt).astype(float)
        wanted, self._pace = _chances(self._pace, cases, np.sqrt(doubt), config.per_day, now)
        wanted, luck, lists = wanted[which], combine(rows.keys, times.view(np.uint64)) / 2.0**64, []
        for by_judge, per_day in ((False, config.per_day), (True, config.judge_per_day)):
            chances = np.minimum(wanted * (per_day / config.per_day), 1)
            drawn = np.flatnonzero(luck < chances)
            lists.append(
                candidates.listed(among[drawn], rows[drawn], by_judge) if len(drawn) else []
            )
            if len(drawn):
                known = np.where(luck < chances, chances, 0).astype(np.float32)
                rows = rows.replace(**{"judge_chances" if by_judge else "chances": known})
        return rows, Drawn(self._pace, lists[0], judge_ids=lists[1])

    def note(self, drawn: Drawn | None, labels: Labels | None, step: Step | None) -> None:
        """Take a change, whether it is new or stored."""
        if step:
            self._pace = replace(self._pace, newest=step.move_one(self._pace.newest))
            for listing in self.listings.values():
                listing.edit(lambda row: replace(row, time=step.move_one(row.time)))
        if drawn:
            self._pace = drawn.pace
            for by_judge, rows in ((False, drawn.ids), (True, drawn.judge_ids)):
                if drawn.afresh:
                    self.listings[by_judge] = Listing()
                if rows:
                    self.listings[by_judge].add(rows)
        if labels and self._pace.all_rows:
            for by_judge, own in labels.by_giver():
                self.listings[by_judge].answer(own.keys, own.truths)

    def learn(self, model: Model, versions: list[int], answered: list[Rows]) -> None:
        """Learn where the scores are more wrong than they say, so as to draw more rows there.

        It takes each part's first version, and its drawn rows that have a true label. Those whose
        label came before the row leave the list here.
        """
        parts = list(zip(model.parts, versions, answered, strict=True))
        made_from = [(part.quantifier, rows.truths.tobytes()) for part, _, rows in parts]
        if made_from == self._answers:
            return
        self._answers, self._missed, listing = made_from, [], self.listings[False]
        for part, version, rows in parts:
            early = rows[np.isin(rows.keys, np.fromiter(listing.waiting, np.uint64))]
            listing.answer(early.keys, early.truths)
            rows = rows[(rows.versions == version) & (rows.truths >= 0)][-NEWEST_LABELS:]
            posteriors, mix = _posteriors(part, rows.scores), part.quantifier.expected_mix
            self._missed.append(missed_doubt(posteriors, rows.truths, mix))

    def stored(self, since: float) -> Drawn | None:
        """Forgets the ids from before `since`, whose rows wait no longer."""
        for listing in self.listings.values():
            listing.edit(lambda row: row if row.time >= since else None)
        ids, judge_ids = (listing.rows() for listing in self.listings.values())
        return Drawn(self._pace, ids, judge_ids=judge_ids) if self._pace.all_rows else None


def in_fair_order(rows: list[Listed]) -> list[Listed]:
    """Shuffled, the same way each time, so that any run of the list is a random sample of it."""
    return [rows[at] for at in combine(id_keys(row.id for row in rows)).argsort().tolist()]


def _posteriors(model: Model, scores: Floats) -> Floats:
    fitted = model.quantifier
    return adjust(fitted.calibration.apply(scores), fitted.score_prior, fitted.expected_mix)


def _advanced(rows: int, per_day: int) -> float:
    """The draws in advance among the first so many rows. It stays near a day's for any number."""
    return per_day * math.log1p(ADVANCE * math.log1p(rows / FIRST_ROWS / per_day))


def _chances(
    pace: Pace, rows: Rows, worth: Floats, per_day: int, now: float
) -> tuple[Floats, Pace]:
    """Each row's chance, such that about `per_day` are drawn if the traffic goes on as it has.

    It may be above 1.
    """
    count, times = len(rows), np.sort(rows.times)
    newest = min(pace.newest, now) if pace.all_rows else times[0]
    # A long silence, or a stray old row, counts as a day at most.
    passed = float(np.diff(np.maximum(times, newest), prepend=newest).clip(max=DAY).sum())
    fade = math.exp(-passed / DAY)
    seconds, recent_rows = fade * pace.seconds + passed, fade * pace.rows + count
    log_weight = fade * pace.log_weight + float(np.log(rows.weights, dtype=float).sum())
    weights = np.minimum(rows.weights.astype(float), HEAVIEST * math.exp(log_weight / recent_rows))
    weight = fade * pace.weight + float(weights.sum())
    total_worth = fade * pace.worth + float(weights @ worth)

    steady = per_day * seconds / DAY / recent_rows * math.exp(-min(pace.ahead / per_day, 5))
    advance = (
        _advanced(pace.all_rows + count, per_day) - _advanced(pace.all_rows, per_day)
    ) / count
    wanted = weights * priorities(worth, total_worth / weight) * recent_rows / weight
    chances = wanted * max(steady, advance)
    drawn = float(np.minimum(chances, 1).sum())
    ahead = max(pace.ahead + drawn - per_day * passed / DAY, -CATCH_UP * per_day)
    sums = (seconds, recent_rows, log_weight, weight, total_worth)
    return chances, Pace(float(max(newest, times[-1])), pace.all_rows + count, ahead, *sums)
