"""One segment's sums for each local day, and the reports on calendar periods that they give."""

from collections.abc import Collection, Iterator
from itertools import pairwise

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers
from monitor.config.values import DAY
from monitor.drift.local_time import local
from monitor.model import Model
from monitor.periods import Period
from monitor.quantify import sums as terms
from monitor.quantify.hedge import Shares
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.strain import StrainMemory
from monitor.quantify.sums import Measured, Summer, label_sums
from monitor.report import PeriodClass, PeriodReport
from monitor.rows import Rows
from monitor.tracking.clock import ClockStep
from monitor.tracking.label_delay import complete
from monitor.tracking.label_weights import label_weights
from monitor.tracking.waiting import Waiting

# Rows are summed so many at a time. That is quicker, and an entity's burst falls in one sum.
GATHERED_ROWS, GATHERED_PARTS = 5000, 200
CELLS_AT_ONCE = 250_000


class DaySums(msgspec.Struct, frozen=True, eq=False):
    segment: str
    classes: tuple[str, ...]
    days: Integers  # in order; only those with rows
    sums: Floats  # (days, terms, classes)

    @classmethod
    def empty(cls, segment: str, classes: tuple[str, ...]) -> "DaySums":
        return cls(
            segment, classes, np.empty(0, np.int64), np.empty((0, terms.TERMS, len(classes)), "f4")
        )

    def plus(self, days: Integers, sums: Floats) -> "DaySums":
        united = np.union1d(self.days, days)
        total = np.zeros((len(united), *self.sums.shape[1:]), np.float32)
        total[united.searchsorted(self.days)] = self.sums
        np.add.at(total, united.searchsorted(days), sums)
        return msgspec.structs.replace(self, days=united, sums=total)


class Days:
    def __init__(self, model: Model, segment: str, version: int, kept: int | None) -> None:
        """`kept` counts only days with rows, so that no silence or wrong clock erases any."""
        self._model, self._segment, self._version, self._kept = model, segment, version, kept
        self._sums = DaySums.empty(segment, model.classes)
        self._gathered: list[Rows] = []
        self._gathered_rows = 0
        self._quantifier: Quantifier | None = None
        self._summer: Summer | None = None
        self._sample = np.empty((0, len(model.classes)), np.float32)  # of recent calibrated scores

    def restore(self, stored: DaySums) -> None:
        order = list(map(stored.classes.index, self._model.classes))
        self._sums = DaySums(
            self._segment, self._model.classes, stored.days, stored.sums[:, :, order]
        )

    def dump(self) -> DaySums:
        self.sum_gathered()
        return self._sums

    def use(self, quantifier: Quantifier) -> None:
        """The one that calibrates the rows from here on."""
        if quantifier is not self._quantifier:
            self.sum_gathered()
            self._quantifier, self._summer = quantifier, None

    def add(self, rows: Rows) -> None:
        """Take calibrated rows."""
        self._gathered.append(rows)
        self._gathered_rows += len(rows)
        if self._gathered_rows >= GATHERED_ROWS or len(self._gathered) >= GATHERED_PARTS:
            self.sum_gathered()

    def keep_labels(self, waiting: Waiting, end: int) -> None:
        """The first `end` of the rows that wait are about to go, and their labels with them."""
        self._sums = self._with_labels(waiting, end)

    def move_clock(self, step: ClockStep) -> None:
        """Days from a leap into the future come back with the clock. Others keep their dates."""
        if step.seconds and step.closed and len(days := self.dump().days):
            leapt = days >= min(gap.start + gap.length for gap in step.closed) // DAY
            moved = days - leapt * round(sum(gap.length for gap in step.closed) / DAY)
            self._sums = DaySums.empty(self._segment, self._model.classes).plus(
                moved, self._sums.sums
            )

    def reports(
        self, period: Period, waiting: Waiting | None, now: float
    ) -> Iterator[PeriodReport]:
        """Each period that has rows, with the labels that are kept and those in `waiting`."""
        found = self.dump()
        if waiting:
            due = complete(waiting, self._model.labels, now)
            found = self._with_labels(due, len(waiting.rows))
        numbers = period.numbers(found.days)
        edges = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1, append=numbers[-1:] + 1))
        memory, before = StrainMemory(), None
        for first, end in pairwise(edges.tolist()):
            days, number, measured = found.sums[first:end], int(numbers[first]), None
            sums = days.sum(axis=0, dtype=float)
            if not sums[terms.WEIGHT, 0]:
                continue
            if sums[terms.ROWS, 0] >= self._model.min_rows and (summer := self._ready_summer()):
                after_labels = days[::-1, terms.LABELS, 0].cumsum()[::-1] == 0
                awaited = days[after_labels, terms.WEIGHT, 0].sum() / sums[terms.WEIGHT, 0]
                measured, memory = summer.measure(sums, memory, float(awaited))
            earlier = before[1] if before and before[0] == number - 1 else None
            yield self._report(period, number, sums, measured, earlier)
            before = number, measured

    def _report(
        self,
        period: Period,
        number: int,
        sums: Floats,
        measured: Measured | None,
        before: Measured | None,
    ) -> PeriodReport:
        model, rows, labels = self._model, round(sums[terms.ROWS, 0]), round(sums[terms.LABELS, 0])
        start, end = (period.start(n, model.config.timezone) for n in (number, number + 1))

        def by_class(shares: Shares | None) -> list[list[float | None]]:
            return np.transpose(shares).tolist() if shares else [[None] * 3] * len(model.classes)

        estimates = by_class(measured.shares if measured else None)
        audits = by_class(measured.audited if measured else None)
        changes = by_class(
            self._summer.change(before, measured) if self._summer and before and measured else None
        )
        predicted = (sums[terms.CALLS] / sums[terms.WEIGHT]).tolist()
        baseline = model.baselines.get(self._segment)
        classes = {
            name: PeriodClass(
                prevalence=estimates[k][0],
                lower=estimates[k][1],
                upper=estimates[k][2],
                change=changes[k][0],
                change_lower=changes[k][1],
                change_upper=changes[k][2],
                audited=audits[k][0],
                audited_lower=audits[k][1],
                audited_upper=audits[k][2],
                predicted=predicted[k],
                training_prior=float(model.training_prior[k]),
                baseline=float(baseline.mix[k]) if baseline else None,
            )
            for k, name in enumerate(model.classes)
        }
        needed = f"the {period.unit} has {rows} of the {model.min_rows} rows needed"
        return PeriodReport(
            model=model.name,
            segment=self._segment,
            start=start,
            end=end,
            time=end,
            window_start=start,
            state="ok" if measured else "too_few_rows",
            reason=None if measured else needed,
            rows=rows,
            weighted_by=model.config.input.sample_weight,
            basis=measured.basis if measured else None,
            audit_labels=labels or None,
            classes=classes,
        )

    def note_sample(self, rows: Rows) -> None:
        """Without a reference, recent rows show what the classes look like."""
        if self._model.quantifier.profiles is None:
            newest = (self._sample, rows.calibrated[-terms.TYPICAL_ROWS :])
            self._sample, self._summer = np.vstack(newest)[-terms.TYPICAL_ROWS :], None

    def _ready_summer(self) -> Summer | None:
        quantifier = self._quantifier
        if not self._summer and quantifier and (quantifier.profiles or len(self._sample)):
            self._summer = Summer(quantifier, self._sample)
        return self._summer

    def _days_of(self, rows: Rows) -> tuple[Integers, Integers]:
        """The local days of rows in order of time, and where each begins."""
        days = (local(rows.times, self._model.config.timezone) // DAY).astype(np.int64)
        firsts = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
        return days[firsts], firsts

    def sum_gathered(self) -> None:
        if not self._gathered:
            return
        gathered, self._gathered, self._gathered_rows = Rows.join(self._gathered), [], 0
        self.note_sample(gathered)
        summer, days, sums = self._ready_summer(), [], []
        assert summer is not None
        for rows in gathered.pieces(max(CELLS_AT_ONCE // len(self._model.classes), 1)):
            own, firsts = self._days_of(rows)
            predicted = self._model.decisions(rows)
            columns = (rows.calibrated, predicted, rows.copies, rows.weights, rows.entities)
            days.append(own)
            sums.append(summer.of_rows(*columns, firsts))
        total = self._sums.plus(np.concatenate(days), np.concatenate(sums))
        kept = slice(-self._kept if self._kept else None, None)
        self._sums = msgspec.structs.replace(total, days=total.days[kept], sums=total.sums[kept])

    def _with_labels(self, waiting: Waiting, end: int) -> DaySums:
        found, summer = self.dump(), self._ready_summer()
        if not (len(found.days) and summer and self._model.config.labels.sampling):
            return found
        labelled, weights = label_weights(waiting, self._model.labels) or ((), ())
        if not (count := int(np.searchsorted(labelled, end))):
            return found
        rows, weights = waiting.rows[np.asarray(labelled)[:count]], np.asarray(weights)[:count]
        days, firsts = self._days_of(rows)
        said = summer.posteriors(summer.quantifier.calibration.apply(rows.scores))
        if (earlier := rows.versions != self._version).any():
            # Another version's scores cannot be calibrated now. Their day's mean stands in.
            at = np.minimum(found.days.searchsorted(days), len(found.days) - 1)
            means = found.sums[at, terms.SCORES] / np.maximum(found.sums[at, terms.WEIGHT], 1e-30)
            said[earlier] = means.repeat(np.diff(firsts, append=len(rows)), axis=0)[earlier]
        errors = -said.astype(float)
        errors[np.arange(len(rows)), rows.truths] += 1
        return found.plus(days, label_sums(errors, weights, firsts))


class SegmentDays:
    """Those of all of a model's segments."""

    def __init__(self, model: Model, version: int) -> None:
        self._model, self._version = model, version
        self._by_name: dict[str, Days] = {}
        self._aside: list[DaySums] = []  # of the last version that had other classes

    def of(self, segment: str) -> Days:
        if segment not in self._by_name:
            self._by_name[segment] = Days(self._model, segment, self._version, limits.HISTORY_DAYS)
        return self._by_name[segment]

    def keep_only(self, segments: Collection[str]) -> None:
        self._by_name = {name: days for name, days in self._by_name.items() if name in segments}

    def move_clock(self, step: ClockStep) -> None:
        for days in self._by_name.values():
            days.move_clock(step)

    def sum_gathered(self) -> None:
        for days in self._by_name.values():
            days.sum_gathered()

    def snapshot(self) -> list[DaySums]:
        """With those that are set aside last."""
        return [*(days.dump() for days in self._by_name.values()), *self._aside]

    def restore(self, stored: DaySums) -> None:
        if set(stored.classes) == set(self._model.classes):
            self.of(stored.segment).restore(stored)
        elif len(stored.days) and (not self._aside or self._aside[0].classes == stored.classes):
            self._aside.append(stored)
