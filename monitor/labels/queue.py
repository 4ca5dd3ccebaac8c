"""The rows that are drawn for labelling as they arrive, and the ids that wait for a label."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Texts
from monitor.clock import Step
from monitor.config.values import DAY
from monitor.hashing import FIRST_OF_BATCH, combine, id_keys
from monitor.model import Model
from monitor.quantify.choosing import doubt_bins, doubts, missed_doubt, priorities
from monitor.quantify.em import adjust
from monitor.rows import Labels, Rows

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
    doubts: Floats
    bins: Integers

    @classmethod
    def of(cls, model: Model, scores: Floats, ids: Texts | None) -> "Candidates":
        posteriors, mix = _posteriors(model, scores), model.quantifier.expected_mix
        return cls(ids, doubts(posteriors, mix), doubt_bins(posteriors, mix))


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


class Drawn(msgspec.Struct, frozen=True):
    """What is stored of the queue. These are the only ids that are ever stored in the clear."""

    pace: Pace
    ids: list[tuple[str, float]] = []  # each with its row's time
    afresh: bool = False  # the ids listed so far are no longer this replica's


class Queue:
    def __init__(self) -> None:
        self._pace = Pace()
        self._waiting: dict[int, tuple[str, float]] = {}  # by key, in the order of their draw
        self._missed: Floats | None = None
        self._answers: object = None

    def draw(
        self, rows: Rows, candidates: Candidates, among: Integers, per_day: int, now: float
    ) -> tuple[Rows, Drawn]:
        """`rows` are the candidates `among`. Those that are drawn come back with their chances."""
        doubt = candidates.doubts[among]
        if self._missed is not None:
            doubt = doubt + self._missed[candidates.bins[among]]
        chances, self._pace = _chances(self._pace, rows, np.sqrt(doubt), per_day, now)
        luck = combine(rows.keys, rows.times.view(np.uint64)) / 2.0**64
        drawn = np.flatnonzero(luck < chances)
        ids = [] if candidates.ids is None else candidates.ids[among[drawn]].tolist()
        unlabelled = zip(ids, rows.times[drawn].tolist(), rows.truths[drawn] < 0, strict=False)
        listed = [(name, time) for name, time, waits in unlabelled if name and waits]
        if len(drawn):
            rows = rows.replace(chances=np.where(luck < chances, chances, 0).astype(np.float32))
        return rows, Drawn(self._pace, listed)

    def note(self, drawn: Drawn | None, labels: Labels | None, step: Step | None) -> None:
        """Take a change, whether it is new or stored."""
        if step:
            self._pace = msgspec.structs.replace(
                self._pace, newest=step.move_one(self._pace.newest)
            )
            waiting = self._waiting.items()
            self._waiting = {key: (name, step.move_one(time)) for key, (name, time) in waiting}
        if drawn:
            self._pace, self._waiting = drawn.pace, {} if drawn.afresh else self._waiting
            keys = id_keys(name for name, _ in drawn.ids).tolist()
            self._waiting.update(zip(keys, drawn.ids, strict=True))
            if len(self._waiting) > 1.1 * limits.QUEUE_IDS:
                self._waiting = dict(list(self._waiting.items())[-limits.QUEUE_IDS :])
        if labels and self._waiting:
            self._strike(np.r_[labels.keys, labels.keys & ~FIRST_OF_BATCH])

    def learn(self, model: Model, version: int, answered: Rows) -> None:
        """Take the drawn rows that have their labels, of which some came before their rows."""
        if (made_from := (model.quantifier, answered.truths.tobytes())) == self._answers:
            return
        self._answers = made_from
        self._strike(answered.keys)
        rows = answered[answered.versions == version][-NEWEST_LABELS:]
        posteriors, mix = _posteriors(model, rows.scores), model.quantifier.expected_mix
        self._missed = missed_doubt(posteriors, rows.truths, mix)

    def ids(self, since: float) -> list[str]:
        return [name for name, time in self._waiting.values() if time >= since]

    def stored(self, since: float) -> Drawn | None:
        """Forgets the ids from before `since`, whose rows wait no longer."""
        self._waiting = {key: each for key, each in self._waiting.items() if each[1] >= since}
        return Drawn(self._pace, list(self._waiting.values())) if self._pace.all_rows else None

    def _strike(self, keys: Integers) -> None:
        for key in keys.tolist():
            self._waiting.pop(key, None)


def in_fair_order(ids: list[str]) -> list[str]:
    """Shuffled, the same way each time, so that any run of the list is a random sample of it."""
    return [ids[at] for at in combine(id_keys(ids)).argsort().tolist()]


def _posteriors(model: Model, scores: Floats) -> Floats:
    fitted = model.quantifier
    return adjust(fitted.calibration.apply(scores), fitted.score_prior, fitted.expected_mix)


def _advanced(rows: int, per_day: int) -> float:
    """The draws in advance among the first so many rows. It stays near a day's for any number."""
    return per_day * math.log1p(ADVANCE * math.log1p(rows / FIRST_ROWS / per_day))


def _chances(
    pace: Pace, rows: Rows, worth: Floats, per_day: int, now: float
) -> tuple[Floats, Pace]:
    """Each row's chance, such that about `per_day` are drawn if the traffic goes on as it has."""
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
    chances = np.minimum(wanted * max(steady, advance), 1)
    ahead = max(pace.ahead + float(chances.sum()) - per_day * passed / DAY, -CATCH_UP * per_day)
    sums = (seconds, recent_rows, log_weight, weight, total_worth)
    return chances, Pace(float(max(newest, times[-1])), pace.all_rows + count, ahead, *sums)
