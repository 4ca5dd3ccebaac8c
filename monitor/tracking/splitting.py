"""A multi-label model's rows and labels are stored once. Here each head gets its own."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Integers
from monitor.config.values import DAY
from monitor.labels.join import LabelJoin, look_up
from monitor.reference import with_complement
from monitor.rows import NO_TRUTH, Columns, Labels, Rows
from monitor.tracking.change import Change

# A cap on work: changes of the same minute are split as one. No stream is stale so soon.
TOGETHER_SECONDS = 60

Table = TypeVar("Table", bound=Columns)


def split(changes: Sequence[Change], codes: Sequence[list[int]]) -> Iterator[list[Change]]:
    """For each head, given its versions' `codes`. The changes have all been `seen` alike."""
    minutes = groupby(changes, key=lambda change: change.time // TOGETHER_SECONDS)
    joined = [_as_one(list(run)) for _, run in minutes]
    for at, own in enumerate(codes):
        yield [
            replace(
                change,
                rows=change.rows and rows_of_class(change.rows, at, own),
                waiting=change.waiting and rows_of_class(change.waiting, at, own),
                labels=change.labels and _labels_of_class(change.labels, at),
            )
            for change in joined
        ]


def rows_of_class(rows: Rows, at: int, codes: list[int]) -> Rows:
    """Those that have a score for it. Until here, a row's version is a place among `codes`."""
    truths, judged = (
        each[:, at].copy() if each.ndim == 2 else each for each in (rows.truths, rows.judged)
    )
    scores = rows.scores[:, at]
    rows = rows.coded(codes).replace(scores=with_complement(scores), truths=truths, judged=judged)
    return rows[~lacking] if (lacking := np.isnan(scores)).any() else rows


def _labels_of_class(labels: Labels, at: int) -> Labels:
    """A label leaves the classes that it omits as they were. With none, it is taken back."""
    told = labels.truths != NO_TRUTH
    return labels.replace(truths=labels.truths[:, at])[told[:, at] | ~told.any(axis=1)]


def unmatched(labels: Labels, joins: Sequence[LabelJoin]) -> Integers:
    """The keys of those that no head has a row for."""
    labels = labels[np.unique(labels.keys, return_index=True)[1]]
    for join in joins:
        # One that waits here has no row here, which saves a search.
        if (asked := ~np.isin(labels.keys, join.labels.keys)).any():
            asked[asked] = look_up(labels[asked], join.pages, ())[0]
            labels = labels[~asked]
    return labels.keys


def tidy_waiting(joins: Sequence[LabelJoin], now: float) -> int:
    """Gives how many labels wait for any row at all.

    Where only some classes of its row have come, a label waits a day for the rest. Any longer, it
    would outlast the row, and be reported as a mistaken id.
    """
    if not (joins_with_labels := [join for join in joins if len(join.labels)]):
        return 0
    keys = unmatched(Labels.join([join.labels for join in joins_with_labels]), joins)
    for join in joins_with_labels:
        join.labels = join.labels[(join.labels.times > now - DAY) | np.isin(join.labels.keys, keys)]
    return len(keys)


def _as_one(changes: list[Change]) -> Change:
    def joined(kind: type[Table], name: str) -> Table | None:
        parts = [part for each in changes if (part := getattr(each, name))]
        return kind.join(parts) if parts else None

    rows, waiting, lost = (joined(Rows, name) for name in ("rows", "waiting", "lost"))
    last, labels = changes[-1], joined(Labels, "labels")
    return Change(
        last.number, last.time, rows=rows, waiting=waiting, labels=labels, lost=lost, seen=last.seen
    )
