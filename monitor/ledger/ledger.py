"""One segment's ledger. Rows wait until their bucket closes, and are then summed, once.

Every so many rows, the newest are inspected for what sums cannot show: rounding, a stuck score and
the usual size of weights. The drift of the rows since the last inspection is learnt then too.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, firsts_of, sizes_of
from monitor.clock import Step
from monitor.config.model import MONTH
from monitor.config.values import DAY
from monitor.ledger.buckets import ENOUGH_ROWS, SLOT, Buckets, cells_by_age, cut
from monitor.ledger.calendar import local
from monitor.quantify.estimator import DriftMemory, strain
from monitor.quantify.misfit import values_of
from monitor.quantify.profile import Profile
from monitor.quantify.quantifier import ANCHOR_STEP, Quantifier
from monitor.quantify.scores import steps_of
from monitor.quantify.summing import Scored, sum_rows
from monitor.quantify.sums import Sums
from monitor.rows import Rows

# Inspections come after so many rows: the fewest at first, and in a day of thin traffic. The most
# is the size of window that the estimator's constants were tuned on.
FEWEST_ROWS, MOST_ROWS = 100, 1000
# Derived: in the alerts, a row after n others of its entity counts 1 / (1 + 4 n). So 30 rows count
# as 2 and 500 as 2.7, as docs/alerts.md says, and no row need wait for the rest to come.
REPEAT_DISCOUNT = 4


class Reader(NamedTuple):
    """How one version's rows are read."""

    profile: Profile  # for a ledger that has inspected none of them
    # The quantifier for some of its scores. None once its reference is gone.
    quantifier: Callable[[Floats], Quantifier] | None


class Findings(msgspec.Struct, frozen=True):
    """What the last inspection of one version's rows found."""

    reference: int  # the profile to sum them with
    stuck: float = math.nan  # see `misfit.values_of`
    off_prior: bool = False
    heaviest: float = math.inf  # weight, but for a few strays
    unit: float = 0  # the weight that it takes to make one effective row
    fitted_rows: float = 0  # that had come when, with no reference, they made a profile
    misordered: bool = False


class Learning(msgspec.Struct, frozen=True, eq=False):
    """What a ledger knows of one version's rows."""

    findings: Findings
    drift: DriftMemory = DriftMemory()
    rows: float = 0
    # As of the last inspection, with the sums of the rows since.
    inspected_rows: float = 0
    inspected: float = -math.inf
    sums: Floats | None = None


class StoredLedger(msgspec.Struct, frozen=True, eq=False):
    buckets: Buckets
    hidden: Buckets
    open_rows: list[Rows] = []
    file_span: tuple[float, float] = (math.inf, -math.inf)
    learning: dict[int, Learning] = {}
    lost: Rows | None = None

    def reordered(self, order: list[int]) -> "StoredLedger":
        return StoredLedger(
            self.buckets.reordered(order),
            self.hidden.reordered(order),
            [rows.reordered(order) for rows in self.open_rows],
            self.file_span,
            {
                code: msgspec.structs.replace(
                    each, sums=None, inspected_rows=0, inspected=-math.inf
                )
                for code, each in self.learning.items()
            },
            self.lost,
        )


class Ledger:
    def __init__(
        self,
        classes: int,
        profiles: dict[int, Profile],
        reader: Callable[[int], Reader],
        zone: str,
        stored: StoredLedger | None = None,
    ) -> None:
        """`profiles` are by code, and shared among a model's ledgers. `reader` takes a version."""
        self.classes, self.profiles, self.zone, self.reader = classes, profiles, zone, reader
        stored = stored or StoredLedger(Buckets.empty(classes), Buckets.empty(classes))
        self.buckets = stored.buckets
        # Live rows that a `history` file has too. They are kept in case the next one lacks them.
        self.hidden, self._file_span = stored.hidden, stored.file_span
        self._open, self._learning = list(stored.open_rows), dict(stored.learning)
        self._lost = stored.lost  # rejected rows that are newer than any bucket
        self._recent: dict[int, list[Rows]] = {}  # by version: the newest, for inspections
        self._open_rows = sum(map(Rows.count, self._open))
        self._next_end = -math.inf if self._open else math.inf  # no open bucket ends before this

    def stored(self) -> StoredLedger:
        return StoredLedger(
            self.buckets,
            self.hidden,
            [*self._open],
            self._file_span,
            {**self._learning},
            self._lost,
        )

    def references(self) -> set[int]:
        """The codes of the profiles that it needs."""
        used = {*self.buckets.references.tolist(), *self.hidden.references.tolist()}
        return used | {each.findings.reference for each in self._learning.values()}

    @property
    def open_since(self) -> float:
        return min((float(rows.times[0]) for rows in self._open), default=math.inf)

    def add(self, rows: Rows) -> None:
        """They are in order of time."""
        self._open.append(rows)
        self._open_rows += rows.count()
        # Until there are enough of them, the first bucket lasts as long as its slot.
        slot_end = (float(rows.times[0]) // SLOT + 1) * SLOT
        self._next_end = (
            min(self._next_end, slot_end) if self._open_rows < ENOUGH_ROWS else -math.inf
        )

    def recall(self, rows: Rows) -> None:
        """Rows that it has already summed, such as the window's after a restart."""
        for version, own in rows.by_version():
            self._remember(version, rows[own])

    def close(self, now: float, interval: float) -> tuple[Buckets, Rows] | None:
        """The buckets that have ended by now, which are yet to `enter`, and their rows."""
        if not self._open or now < self._next_end:
            return None
        rows, (first, last) = Rows.join(self._open), self._file_span
        if rows.times[0] <= last and (twice := (first <= rows.times) & (rows.times <= last)).any():
            extra = rows[twice]
            sums = self.summed(extra, *cut(extra.times, extra.copies, interval), learn=False)
            self.hidden, rows = self.hidden.plus(sums), rows[~twice]
        self._open, self._open_rows, self._next_end = [], 0, math.inf
        if not len(rows):
            return None
        firsts, ends = cut(rows.times, rows.copies, interval)
        if len(rows) - firsts[-1] > limits.open_rows(self.classes) and rows.times[-1] <= now:
            ends[-1] = min(ends[-1], now := max(now, np.nextafter(rows.times[-1], np.inf)))
        if (closed := int(ends.searchsorted(now, "right"))) < len(ends):
            # Indexed, and so copied, or a few open rows would keep a large batch in memory.
            self._open = [rows[np.arange(firsts[closed], len(rows))]]
            self._open_rows = self._open[0].count()
            rows, self._next_end = rows[: firsts[closed]], float(ends[closed])
        return (self.summed(rows, firsts[:closed], ends[:closed]), rows) if closed else None

    def close_all(self, interval: float, *, by_age: float = 0) -> Buckets:
        """For a file's rows, in any order. It learns as `close` would, in as few buckets as it can.

        None holds more than a day or, with `by_age`, more than `coarsen` would with that `widest`.
        """
        rows, self._open, self._open_rows = Rows.join(self._open), [], 0
        firsts, ends = cut(rows.times, rows.copies, interval)
        starts, ends[-1] = rows.times[firsts], rows.times[-1] + 1e-3
        keys = [days := local(starts, self.zone) // DAY]
        if by_age:
            ages = len(known := np.unique(days)) - 1 - known.searchsorted(days)
            keys.append(cells_by_age(starts, ends[-1], ages, self.zone, by_age))
        learning = self._learning.get(int(rows.versions[0])) or Learning(Findings(0))
        counted = learning.rows + np.add.reduceat(rows.copies, firsts, dtype=float).cumsum()
        due = np.array([0, *_inspections(learning, counted, ends)])
        kept = np.union1d(firsts_of(*keys), np.r_[due, due[due + 1 < len(ends)] + 1])
        return self.summed(rows, firsts[kept], ends[np.append(kept[1:], len(ends)) - 1])

    def enter(self, buckets: Buckets) -> None:
        self.buckets, self._lost = self._with_lost(self.buckets.plus(buckets))

    def lose(self, rows: Rows) -> None:
        """Count rejected rows."""
        self._lost = Rows.join([self._lost, rows]) if self._lost else rows
        self.buckets, self._lost = self._with_lost(self.buckets, self.open_since)
        if self._lost and len(self._lost) > MOST_ROWS:  # None may come that could end the wait.
            firsts = firsts_of(self._lost.times // SLOT)
            copies = np.add.reduceat(self._lost.copies, firsts)
            self._lost = self._lost[firsts].replace(copies=copies)[-int(MONTH / SLOT) :]

    def _with_lost(self, buckets: Buckets, until: float = math.inf) -> tuple[Buckets, Rows | None]:
        """With the rejected rows of their time, and those that are left."""
        if not (self._lost and len(buckets)):
            return buckets, self._lost
        count = int(self._lost.times.searchsorted(min(buckets.times[-1], until)))
        lost, rejected = self._lost[:count], buckets.rejected.copy()
        at = buckets.times.searchsorted(lost.times, "right")
        # Those of a silence go with the bucket before it, if that is of the same day.
        before = np.maximum(at - 1, 0)
        silent = lost.times < buckets.starts[at] - SLOT
        earlier = silent & (local(lost.times, self.zone) // DAY == buckets.days[before])
        np.add.at(rejected, np.where(earlier, before, at), lost.copies)
        return buckets.replace(rejected=rejected) if count else buckets, self._lost[count:]

    def lost_between(self, start: float, end: float) -> float:
        """The rows that were rejected then."""
        first, last = self.buckets.times.searchsorted([start, end], "right")
        counted = float(self.buckets.rejected[first : last + 1].sum())
        return counted + (self._lost.between(start, end).count() if self._lost else 0)

    def with_open_rows(self, interval: float) -> Buckets:
        """All that it holds, as if every bucket had closed."""
        buckets, (first, last) = self.buckets, self._file_span
        if self._open:
            rows = Rows.join(self._open)
            if len(rows := rows[(rows.times < first) | (rows.times > last)]):
                edges = cut(rows.times, rows.copies, interval)
                buckets = buckets.plus(self.summed(rows, *edges, learn=False))
        buckets, later = self._with_lost(buckets)
        if later and len(buckets):
            today = local(later.times, self.zone) // DAY == buckets.days[-1]
            last_only = np.arange(len(buckets)) == len(buckets) - 1
            return buckets.replace(
                rejected=buckets.rejected + last_only * later.copies[today].sum()
            )
        return buckets

    def drift_at(self, time: float, version: int) -> Floats:
        """What was known of a version's drift as its rows from this time began."""
        later = self.buckets.versions[(first := self.buckets.times.searchsorted(time, "right")) :]
        if len(found := np.flatnonzero(later == version)):
            return np.array(self.buckets.drift[first + found[:1]], float)
        memory = self._learning[version].drift if version in self._learning else DriftMemory()
        return np.array([memory.known(self.classes)])

    def coarsen(self, widest: float) -> Buckets:
        """Gives those that are too old to keep."""
        buckets, hidden = (
            each.coarsened(self.zone, widest) for each in (self.buckets, self.hidden)
        )
        old = buckets.ages() >= limits.HISTORY_DAYS
        self.buckets = buckets[~old] if old.any() else buckets
        self.hidden = hidden[hidden.ages() < limits.HISTORY_DAYS] if len(hidden) else hidden
        return buckets[old]

    def replace_file(self, other: "Ledger") -> None:
        """Take the buckets of a `history` file in place of an earlier one's.

        Where live rows cover the same time, whichever side has more rows there counts.
        """
        live = Buckets.join([self.buckets[~self.buckets.from_file], self.hidden])
        given = other.buckets.replace(from_file=np.ones(len(other.buckets), bool))
        both = Buckets.join([live, given])
        order = both.starts.argsort(kind="stable")
        apart = both.starts[order][1:] >= np.maximum.accumulate(both.times[order])[:-1]
        groups = np.zeros(len(both), int)
        groups[order[1:]] = apart.cumsum()
        lead = np.bincount(groups, np.where(both.from_file, both.rows, -both.rows))
        shown = (lead[groups] > 0) == both.from_file
        self.buckets, self.hidden = both[shown], both[~shown & ~both.from_file]
        self._file_span = (given.starts.min(initial=math.inf), given.times.max(initial=-math.inf))
        self._learning = other._learning | self._learning

    @property
    def file_end(self) -> float:
        return self._file_span[1]

    def move_clock(self, step: Step) -> None:
        def moved(buckets: Buckets) -> Buckets:
            # Days keep their dates, but for those that turn out not to have come yet.
            today = local(np.array([step.now]), self.zone)[0] // DAY
            starts = step.move(buckets.starts)
            days = np.where(buckets.days > today, local(starts, self.zone) // DAY, buckets.days)
            days = np.where(buckets.from_file, buckets.days, days).astype(np.int32)
            return buckets.replace(times=step.move(buckets.times), starts=starts, days=days)

        self.buckets, self.hidden = moved(self.buckets), moved(self.hidden)
        self._open = [rows.replace(times=step.move(rows.times)) for rows in self._open]
        self._lost = self._lost and self._lost.replace(times=step.move(self._lost.times))
        self._next_end = -math.inf
        # The file's own times have not moved, and rows that repeat them will not have either.
        self._file_span = (self._file_span[0], min(self._file_span[1], step.now))

    # From rows to sums.

    def summed(self, rows: Rows, firsts: Integers, ends: Floats, *, learn: bool = True) -> Buckets:
        """Of buckets that begin at the rows `firsts`."""
        parts, places = [], np.arange(len(firsts)).repeat(sizes_of(firsts, len(rows)))
        for version, members in rows.by_version():
            own_firsts = firsts_of(places[members])
            at = places[members][own_firsts]
            references, sums, drift = self._sum(version, rows[members], own_firsts, ends[at], learn)
            starts = rows.times[firsts[at]]
            parts.append(Buckets.of(starts, ends[at], self.zone, version, references, sums, drift))
        return Buckets.join(parts)

    def _sum(
        self, version: int, rows: Rows, firsts: Integers, ends: Floats, learn: bool
    ) -> tuple[Integers, Sums, Floats]:
        reader, edges = self.reader(version), np.append(firsts, len(rows))
        known = self._learning.get(version)
        if not known or (
            reader.quantifier
            and self.profiles[known.findings.reference].reference != reader.profile.reference
        ):
            self.profiles.setdefault(reader.profile.code, reader.profile)
            known = Learning(Findings(reader.profile.code))
        counted = known.rows + np.add.reduceat(rows.copies, firsts, dtype=float).cumsum()
        due = list(_inspections(known, counted, ends))

        # Each bucket is summed by the latest findings, which may be from its own rows.
        findings, changes = [known.findings], [0]
        if reader.quantifier and (looks := due if known.rows else sorted({0, *due})):
            recent = Rows.join([*self._recent.get(version, ()), rows])
            earlier = len(recent) - len(rows)
            for at in looks:
                first = min(edges[at], edges[at + 1] - limits.recent_rows(self.classes)) + earlier
                newest = recent[max(first, 0) : edges[at + 1] + earlier]
                quantifier = reader.quantifier(newest.scores)
                findings.append(self._inspect(quantifier, newest, findings[-1], counted[at]))
                changes.append(at)
        which = np.searchsorted(changes, np.arange(len(firsts)), "right") - 1
        references = np.array([each.reference for each in findings])[which]
        sums = Sums.zeros(len(firsts), self.classes)
        for first, end in pairwise([*firsts_of(references).tolist(), len(firsts)]):
            part, own = rows[edges[first] : edges[end]], firsts[first:end] - edges[first]
            profile, by_bucket = self.profiles[references[first]], which[first:end]
            sums.values[first:end] = _sum_as_found(profile, part, own, findings, by_bucket).values

        drift, memory, since = self._learn_drift(known, references, sums, due)
        if learn:
            last = (
                (counted[due[-1]], ends[due[-1]])
                if due
                else (known.inspected_rows, known.inspected)
            )
            total, inspected_rows, inspected = map(float, (counted[-1], *last))
            self._learning[version] = Learning(
                findings[-1], memory, total, inspected_rows, inspected, since
            )
            self._remember(version, rows)
        return references, sums, drift

    def _remember(self, version: int, rows: Rows) -> None:
        most, kept = limits.recent_rows(self.classes), self._recent.setdefault(version, [])
        rows = rows[-most:] if len(rows) > most else rows
        kept.append(Rows.of(np.full(len(rows), -np.inf), rows.scores.copy(), **_weighing(rows)))
        if len(kept) > 8 or len(rows) > most / 8:
            kept[:] = [Rows.join(kept)[-most:]]

    def _inspect(
        self, quantifier: Quantifier, rows: Rows, last: Findings, count: float
    ) -> Findings:
        weights = rows.weighting()
        heaviest, unit = 1.0, 0.0
        if weights is not None:
            place = max(len(weights) - 3, 0)  # The two heaviest may be strays.
            capped = np.minimum(weights, heaviest := float(np.partition(weights, place)[place]))
            unit = float(np.square(capped, dtype=float).sum() / capped.sum(dtype=float))
        found = Findings(last.reference, heaviest=heaviest, unit=unit)
        if quantifier.reference is not None:
            self.profiles.setdefault(code := quantifier.profile.code, quantifier.profile)
            stuck = quantifier.find_stuck(
                rows.scores,
                weights,
                lambda: quantifier.emq(quantifier.scored(rows.scores, weights)).prevalence,
            )
            misordered = quantifier.is_misordered(rows.scores, weights)
            return msgspec.structs.replace(
                found, reference=code, stuck=stuck, misordered=misordered
            )

        # The rows themselves show what the classes look like, until far more have come or the mix
        # has moved far.
        scored = quantifier.scored(rows.scores, weights)
        emq, fitted_rows = quantifier.emq(scored).prevalence, last.fitted_rows
        floor = 10 / len(rows)  # Below that, a share is mostly chance.
        moves = (emq + floor) / (self.profiles[last.reference].voting.anchor + floor)
        if count >= 2 * fitted_rows or np.abs(np.log(moves)).max() > math.log(ANCHOR_STEP) / 2:
            profile, fitted_rows = quantifier.profile_of(scored, emq), count
            self.profiles.setdefault(profile.code, profile)
            found = msgspec.structs.replace(found, reference=profile.code)
        off_prior = len(rows) >= FEWEST_ROWS and quantifier.is_off_prior(scored, emq)
        return msgspec.structs.replace(found, off_prior=off_prior, fitted_rows=float(fitted_rows))

    def _learn_drift(
        self, known: Learning, references: Integers, sums: Sums, due: list[int]
    ) -> tuple[Floats, DriftMemory, Floats]:
        """What was known before each bucket. Then the memory after all, and the sums it lacks."""
        values = np.vstack([sums.values, np.zeros_like(sums.values[:1])])
        values[0] += 0 if known.sums is None else known.sums
        runs = np.add.reduceat(values, [0, *(at + 1 for at in due)])
        memories = [known.drift]
        if due and (profile := self.profiles[references[due[0]]]).has_reference:
            ended, found = Sums(runs[:-1], self.classes), np.zeros((len(due), 3))
            for code in np.unique(references[due]).tolist():
                own, profile = references[due] == code, self.profiles[code]
                rows = ended[own].tested_rows()
                found[own] = np.hstack([*strain(profile, ended[own], rows), rows])
            for run in found.tolist():
                memories.append(memories[-1].after(*run))
        stamps = np.array([memory.known(self.classes) for memory in memories])
        before = np.minimum(np.searchsorted(due, np.arange(len(sums))), len(stamps) - 1)
        return stamps[before], memories[-1], runs[-1]


def _inspections(known: Learning, counted: Floats, ends: Floats) -> Iterator[int]:
    """The buckets that end with one. `counted` is the rows that have come by each."""
    rows, time = known.inspected_rows, known.inspected
    while True:
        by_rows = counted.searchsorted(rows + min(max(rows, FEWEST_ROWS), MOST_ROWS))
        by_time = max(counted.searchsorted(rows + FEWEST_ROWS), ends.searchsorted(time + DAY))
        if (at := int(min(by_rows, by_time))) == len(ends):
            return
        yield at
        rows, time = counted[at], ends[at]


def _weighing(rows: Rows) -> dict[str, Floats]:
    return {} if (weights := rows.weighting()) is None else {"weights": weights.copy()}


def _sum_as_found(
    profile: Profile, rows: Rows, firsts: Integers, findings: list[Findings], which: Integers
) -> Sums:
    """`which` gives each bucket's findings."""
    stuck, off_prior, heaviest, unit = np.array(
        [(each.stuck, each.off_prior, each.heaviest, each.unit) for each in findings]
    )[which].T
    sizes = sizes_of(firsts, len(rows))
    weights = rows.weighting()
    entities = rows.named_entities()
    # As evidence, neither one heavy row nor one entity may decide.
    capped = None if weights is None else np.minimum(weights, heaviest.repeat(sizes), dtype="f4")
    novelty = None if entities is None else 1 / (1 + REPEAT_DISCOUNT * rows.repeats)
    scored = Scored(
        rows.scores,
        profile.calibration.apply(rows.scores),
        steps_of(rows.scores, profile.threshold),
        rows.copies,
        weights,
        entities,
        rows.repeats,
        None if np.isnan(stuck).all() else values_of(rows.scores) == stuck.repeat(sizes),
        capped,
        novelty,
    )
    sums = sum_rows(profile, scored, firsts)
    sums.off_prior = sums.weight * off_prior[:, None]
    sums.misordered = sums.weight * np.array([each.misordered for each in findings])[which, None]
    # In a log that is sampled by score, a few light rows are no fair sample, however even their
    # weights. The heavy rows that chance left out are taken to have the expected scores.
    lacking = np.maximum(unit[:, None] * sums.evidence - sums.evidence_weights, 0)
    sums.evidence_weights += lacking
    sums.evidence_products += lacking * profile.expected_mix
    sums.evidence_squares += lacking * profile.expected_mix**2
    return sums
