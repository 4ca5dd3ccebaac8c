"""From a decoded batch to the entry that a tracker keeps of it."""

import math
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count, repeat

import numpy as np

from monitor import limits
from monitor.arrays import Integers, Texts
from monitor.batch import Batch, Label, Rejection
from monitor.config.values import spell_duration
from monitor.quantify.audit import UNLABELLED
from monitor.tracking.entry import Entry, Receipt, source_code, source_kind
from monitor.tracking.ledger import NO_ID, Ledger, keys_of
from monitor.tracking.plan import Plan
from monitor.tracking.rows import WHOLE, Labels, Rows, Waiting
from monitor.tracking.window import Window

NO_SAMPLING = (
    "labels are off. Set labels.sampling to random or by_score in the model's config, "
    "to state how the labelled rows were chosen"
)


class Admission:
    """Reads the window, the ledger and the segments' codes, and changes none of them."""

    def __init__(
        self, plan: Plan, window: Window, ledger: Ledger | None, codes: dict[str, int]
    ) -> None:
        self._plan, self._window, self._ledger, self._codes = plan, window, ledger, codes
        self._class_indexes = {name: index for index, name in enumerate(plan.identity.classes)}

    def admit(self, batch: Batch, now: float, source: str) -> Receipt:
        batch = self._in_time(batch, now)
        entry, rows, refused = Entry(), len(batch), list(batch.refused_labels)
        for rejection in batch.rejections:
            _count(entry, f"rejected.{rejection.reason}", rejection.rows)
        if rows:
            _count(entry, f"rows.{source_kind(source)}", rows)
            arrived = Rows(
                # A sender's fast clock must not make its rows outlast later ones.
                np.minimum(batch.times, now),
                batch.scores,
                np.ones(rows, np.float32),
                self._segment_codes(batch.segments, rows, entry),
                np.full(rows, source_code(source), np.uint16),
            )
            entry.rows = self._window.sample(arrived)
            if self._ledger and (batch.ids is not None or batch.truths is not None):
                entry.waiting = self._ledger.sample(self._waiting(batch, arrived, entry, refused))
        receipt = Receipt(entry, batch.origins, batch.rejections)
        if batch.labels:
            receipt = self._with_labels(receipt, batch.labels, now, refused)
        if not refused:
            return receipt
        _count(entry, "labels.rejected", sum(rejection.rows for rejection in refused))
        return replace(receipt, refused_labels=tuple(refused))

    def _in_time(self, batch: Batch, now: float) -> Batch:
        max_age = self._plan.span.max_age
        times = np.where(np.isnan(batch.times), now, batch.times)
        batch = replace(batch, times=times)
        earliest, latest = max(now - max_age, 0), now + limits.SECONDS_AHEAD
        if not len(batch) or (earliest <= times.min() and times.max() <= latest):
            return batch
        # Untimed lines from before a file source first started are no rows at all.
        batch = batch.keep(times > -math.inf)
        ahead = batch.reject(
            batch.times > latest,
            "future",
            lambda row: (
                f"the time {_spell(batch.times[row])} is over 5m ahead. "
                "Check the sender's clock, and the model's timezone"
            ),
        )
        reach = "1970" if math.isinf(max_age) else f"the window of {spell_duration(max_age)}"
        return ahead.reject(
            ahead.times < earliest,
            "too_old",
            lambda row: (
                f"the time {_spell(ahead.times[row])} is before {reach}. "
                "Check the sender's clock, and the model's timezone"
            ),
        )

    def _segment_codes(self, names: Texts | None, rows: int, entry: Entry) -> Integers:
        if names is None:
            return np.zeros(rows, np.uint16)
        listed, codes = names.tolist(), self._codes.copy()
        if new := [name for name in dict.fromkeys(listed) if name not in codes]:
            taken = set(codes.values())
            free = (code for code in count(1) if code not in taken)
            # A segment with a baseline has its place, however many others came first.
            reserved = self._plan.baselines.keys() - codes.keys()
            room = limits.segments(len(self._class_indexes)) + 1 - len(codes) - len(reserved)
            admitted = [name for name in new if name in reserved]
            admitted += [name for name in new if name not in reserved][: max(room, 0)]
            entry.segments = dict(zip(admitted, free, strict=False))
            codes |= entry.segments
            if len(admitted) < len(new):
                _count(entry, "past_segment_cap", sum(name not in codes for name in listed))
        return np.fromiter(map(codes.get, listed, repeat(WHOLE)), np.uint16, rows)

    def _waiting(self, batch: Batch, rows: Rows, entry: Entry, refused: list[Rejection]) -> Waiting:
        truths = np.full(len(rows), UNLABELLED, np.int16)
        keys = np.full(len(rows), NO_ID) if batch.ids is None else keys_of(batch.ids.tolist())
        nameless = keys == NO_ID
        if batch.truths is not None:
            cells = batch.truths.tolist()
            indexes = map(self._class_indexes.get, cells, repeat(UNLABELLED))
            truths = np.fromiter(indexes, np.int16, len(cells))
            _count(entry, "labels.received", int(np.count_nonzero(truths != UNLABELLED)))
            first = 0  # Counter keeps the order of first appearance, so no row is searched twice.
            for name, cells_with_it in Counter(cells).items():
                if name and name not in self._class_indexes:
                    origin = int(batch.origins[first := cells.index(name, first)])
                    refused.append(self._unknown_class(origin, name, cells_with_it))
            # Rows beside label cells need no id to be part of the audit, only a key to sample by.
            rng = np.random.default_rng(np.float64(rows.times[0]).view(np.uint64))
            keys[nameless] = rng.integers(2**64, size=nameless.sum(), dtype=np.uint64)
            nameless[:] = False
        waiting = Waiting(rows.times, rows.scores, rows.weights, rows.segments, keys, truths)
        return waiting[~nameless] if nameless.any() else waiting

    def _with_labels(
        self, receipt: Receipt, labels: tuple[Label, ...], now: float, refused: list[Rejection]
    ) -> Receipt:
        entry, known = receipt.entry, self._class_indexes
        if self._ledger is None:
            sent = Counter(label.origin for label in labels)
            refused += [Rejection(at, "labels_off", NO_SAMPLING, n) for at, n in sent.items()]
            return receipt
        unknown = Counter((origin, name) for origin, _, name in labels if name not in known)
        refused += [self._unknown_class(origin, name, n) for (origin, name), n in unknown.items()]
        usable = [label for label in labels if label.name in known]
        _count(entry, "labels.received", len(usable))
        keys = keys_of(label.id for label in usable)
        truths = np.array([known[label.name] for label in usable], np.int16)
        entry.labels = Labels(np.full(len(usable), now), keys, truths)[self._ledger.sampled(keys)]
        joined = self._ledger.holds(keys, entry.waiting)
        origins = np.array([label.origin for label in usable], np.intp)
        return replace(receipt, labels=origins, joined=joined)

    def _unknown_class(self, origin: int, name: str, labels: int) -> Rejection:
        classes = self._plan.identity.classes
        listed = ", ".join(map(repr, classes[:10])) + (", ..." if len(classes) > 10 else "")
        detail = f"the label {name[:50]!r} is none of the classes {listed}"
        return Rejection(origin, "unknown_class", detail, labels)


def _count(entry: Entry, name: str, added: int) -> None:
    entry.counts[name] = entry.counts.get(name, 0) + added


def _spell(time: float) -> str:
    if not 0 <= time < 2**37:
        return f"{time:g}"
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
