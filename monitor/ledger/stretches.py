"""Estimates for stretches of a ledger, each from bucket `first` up to bucket `end`."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.ledger.buckets import Buckets, running
from monitor.quantify.estimator import Estimates, combine, estimate, spoilt
from monitor.quantify.profile import Profile
from monitor.quantify.reach import unreached
from monitor.quantify.sums import JudgeSums, LabelSums, Sums
from monitor.quantify.teaching import Labelling

# The earlier labels that teach a stretch are taken together up to so many of its lengths back. A
# resource cap: finer steps cost more, and change little.
EARLIER = np.array([0, 1, 2, 4, 8, 20, 200])
FEWEST_LABELS = 50  # for an audit, and before lopsided labels for those to be a matter of time
HELD_BACK_Z = 5.0  # derived: a random sample passes it in under one of 10,000 ledgers


class Stretches:
    def __init__(
        self, buckets: Buckets, profiles: dict[int, Profile], sampling: str | None
    ) -> None:
        """Without `sampling`, labels are left aside."""
        self.buckets, self.profiles, self.classes = buckets, profiles, buckets.marks.shape[1]
        self.sampling = sampling if buckets.has_labels or buckets.has_judge else None
        self._estimates: dict[object, Estimates] = {}

    @cached_property
    def rows_before(self) -> Floats:
        return np.concatenate([[0], self.buckets.rows.cumsum()])

    @cached_property
    def labels_before(self) -> Floats:
        return np.concatenate([[0], self.buckets.labels.labels[:, 0].cumsum(dtype=float)])

    def sums(self, firsts: Integers, ends: Integers, *codes: int) -> Sums:
        """Of the rows that these profiles summed, or of all."""
        return Sums(self._total(self.buckets.values, firsts, ends, codes), self.classes)

    def labels(self, firsts: Integers, ends: Integers, *codes: int) -> LabelSums:
        values = self.buckets.labels.values
        return LabelSums(self._total(values, firsts, np.maximum(ends, firsts), codes), self.classes)

    def judged(self, firsts: Integers, ends: Integers, *codes: int) -> JudgeSums:
        return JudgeSums(self._total(self.buckets.judged.values, firsts, ends, codes), self.classes)

    def _total(
        self, values: Floats, firsts: Integers, ends: Integers, codes: tuple[int, ...]
    ) -> Floats:
        if codes and not {*codes} >= self.codes:
            values = values * np.isin(self.buckets.references, codes)[:, None]
        return running(values, firsts, ends, self.buckets.sums.weight_squares[:, 0])

    @cached_property
    def codes(self) -> set[int]:
        return set(np.unique(self.buckets.references).tolist())

    def by_profile(self, firsts: Integers, ends: Integers) -> Iterator[tuple[Profile, Sums]]:
        for code in np.unique(self.buckets.references[firsts.min() : ends.max()]).tolist():
            yield self.profiles[code], self.sums(firsts, ends, code)

    def estimate(
        self, firsts: Integers, ends: Integers, complete: Integers | None, *, alone: bool = False
    ) -> Estimates:
        """The labels before bucket `complete` count. If `alone`, only a stretch's own do."""
        parts, by_profile = [], list(self.by_profile(firsts, ends))
        # A prior is wrong for all of a stretch's rows, also those that came before it showed.
        off_prior = sum(2 * sums.off_prior - sums.weight for _, sums in by_profile) > 0
        counts = ~self.spoilt(by_profile, firsts, ends)[..., None]
        for (profile, sums), counted in zip(by_profile, counts, strict=True):
            sums.off_prior = sums.weight * off_prior
            labelling = None
            if self.sampling and complete is not None:
                end = np.minimum(complete, ends)
                newest = np.clip(self.after_labels(end), firsts, ends)
                rows = self.rows_before
                awaited = (rows[ends] - rows[newest]) / (rows[ends] - rows[firsts])
                own = self.labels(np.minimum(firsts, end), end, profile.code)
                before = None if alone else firsts
                judged = self.judged(firsts, ends, profile.code) if self.buckets.has_judge else None
                labelling = self.labelling(
                    profile, own, judged, awaited, sums.rows[:, 0], before, firsts, end
                )
            own_buckets = np.flatnonzero(self.buckets.references == profile.code)
            first = own_buckets[np.minimum(own_buckets.searchsorted(firsts), len(own_buckets) - 1)]
            drift = self.buckets.drift[first].astype(float)
            found = estimate(profile, sums, drift, labelling)
            parts.append((profile, sums.weight * counted, found))
        return combine(parts)

    def estimate_one(self, first: int, end: int, complete: int | None) -> Estimates:
        """It is kept, since each tick asks again until a bucket closes."""
        if (key := (first, end, complete)) not in self._estimates:
            due = None if complete is None else np.array([complete])
            self._estimates[key] = self.estimate(np.array([first]), np.array([end]), due).take(0)
        return self._estimates[key]

    def spoilt(self, parts: list[tuple[Profile, Sums]], firsts: Integers, ends: Integers) -> Mask:
        """(parts, stretches): see `estimator.spoilt`. Only rows side by side are compared."""
        if len(parts) == 1 or not self.beside.any():
            return np.zeros((len(parts), len(firsts)), bool)
        mostly = [self._mostly_beside(firsts, ends, each.code) for each, _ in parts]
        found: Mask = spoilt(parts) & np.array(mostly)
        return found

    def others(self, firsts: Integers, ends: Integers, code: int) -> Sums | None:
        """The other profiles' rows, in stretches where they came side by side with this one's."""
        if not (self.beside.any() and (codes := self.codes - {code})):
            return None
        values = self.sums(firsts, ends, *codes).values
        return Sums(values * self._mostly_beside(firsts, ends, code)[:, None], self.classes)

    def _mostly_beside(self, firsts: Integers, ends: Integers, code: int) -> Mask:
        lead = np.where(self.beside, self.buckets.rows, -self.buckets.rows)[:, None]
        return self._total(lead, firsts, ends, (code,))[:, 0] > 0

    @cached_property
    def beside(self) -> Mask:
        """The entries whose bucket has another version's too."""
        times, versions = self.buckets.times, self.buckets.versions
        shared = (times[1:] == times[:-1]) & (versions[1:] != versions[:-1])
        found: Mask = np.append(shared, False) | np.append(False, shared)
        return found

    def of_version(self, code: int) -> "Stretches":
        return Stretches(self.buckets[self.buckets.versions == code], self.profiles, self.sampling)

    def labelling(
        self,
        profile: Profile,
        own: LabelSums,
        judged: JudgeSums | None,
        awaited: Floats,
        rows: Floats,
        before: Integers | None,
        firsts: Integers,
        complete: Integers,
    ) -> Labelling:
        """For runs of so many `rows`, with the labels of the buckets `before` them, if given."""
        before_rows = self.rows_before
        if before is None:
            edges, ages = firsts[:, None], np.empty((len(rows), 0))
        else:
            end = self.after_labels(np.minimum(before, complete))
            end = np.where(end > 0, end, before)  # A judge may have labelled them.
            wanted = before_rows[end, None] - EARLIER[::-1] * np.maximum(rows[:, None], 1)
            edges = np.maximum(before_rows.searchsorted(wanted + 1 / 2) - 1, 0)
            middles = (before_rows[edges[:, 1:]] + before_rows[edges[:, :-1]]) / 2
            ages = (before_rows[before, None] - middles) / np.maximum(rows[:, None], 1) + 1 / 2
        # Labels on another reference's rows say nothing of this one's errors.
        alike = [code for code in self.codes if self.profiles[code].reference == profile.reference]
        starts, ends, alike = edges[:, :-1], edges[:, 1:], alike or [-1]
        beyond = self.unreached(profile.code, np.minimum(edges[:, 0], complete), complete)
        stored = self.profiles.get(profile.code, profile)
        if judged is not None:
            both = [self.judged(starts, ends, *alike).values, judged.values[:, None]]
            judged = JudgeSums(np.concatenate(both, axis=1), self.classes)
        return Labelling(
            own,
            awaited[:, None],
            beyond,
            stored,
            self.sums(starts, ends, *alike),
            self.labels(starts, ends, *alike),
            ages,
            judged,
        )

    def after_labels(self, ends: Integers) -> Integers:
        """The bucket after the newest one with a label, before each of `ends`."""
        return self.labels_before.searchsorted(self.labels_before[ends])

    def unreached(self, code: int, firsts: Integers, ends: Integers) -> Floats:
        """By cell, the share of the rows for which no label speaks, as when they were blocked."""
        firsts = np.maximum(firsts, self.labels_before.searchsorted(0, "right") - 1)
        ends = np.maximum(self.after_labels(ends), firsts := np.minimum(firsts, len(self.buckets)))
        sums, labels = self.sums(firsts, ends, code), self.labels(firsts, ends, code)
        return unreached(sums, labels, self.sampling)

    @cached_property
    def leads(self) -> tuple[Floats, Floats]:
        """By bucket and class: how far labelled rows score above the others, and its variance."""
        sums, labels = Sums(self.buckets.values.astype(float), self.classes), self.buckets.labels
        mean = sums.mean(sums.scores)
        spread = np.maximum(sums.mean(sums.score_squares) - mean**2, 0)
        lead = labels.scores + labels.unsure_scores - (labels.weight + labels.unsure) * mean
        return lead, labels.squares_with_unsure * spread

    def lopsided(self, firsts: Integers, ends: Integers) -> Mask:
        """Whether the labelled rows of each stretch may be no random sample, where they should be.

        It only keeps labels from raising an alert, so three standard errors are enough.
        """
        if self.sampling != "random":
            return np.zeros(firsts.shape, bool)
        before = (np.vstack([0 * each[:1], each.cumsum(axis=0)]) for each in self.leads)
        lead, variance = (each[ends] - each[firsts] for each in before)
        found: Mask = (lead**2 > 3**2 * variance + 1e-12).any(axis=-1)
        return found

    def due(self, ends: Integers, delay: float) -> Integers:
        """The bucket up to which labels were due, as the one before each of `ends` closed."""
        return self.buckets.times.searchsorted(self.buckets.times[ends - 1] - delay, "right")

    def complete(self, now: float, delay: float) -> int:
        """The bucket up to which the labels are in: those that are due, or fewer if the newest are
        plainly no random sample, as when one class's come sooner."""
        end = int(self.buckets.times.searchsorted(now - delay if delay else np.inf, "right"))
        if self.sampling != "random" or self.labels_before[end] <= FEWEST_LABELS:
            return end
        lead, variance = (each[:end][::-1].cumsum(axis=0) for each in self.leads)
        # A rare class's scores have a long tail, so allow for one label that leans all the way.
        weight = float(self.buckets.labels.weight[:end].sum()) / self.labels_before[end]
        z = np.abs(lead) / np.sqrt(variance + weight**2 / 4)
        newest, k = np.unravel_index(z.argmax(), z.shape)
        fair = end - 1 - int(newest)
        if z[newest, k] < HELD_BACK_Z or (earlier := self.labels_before[fair]) < FEWEST_LABELS:
            return end
        leaning = lead[newest, k] / max(self.labels_before[end] - earlier, 1)
        # If the earlier labels lean the same way, it is no matter of time.
        return end if (lead[-1, k] - lead[newest, k]) / earlier / leaning > 1 / 2 else fair
