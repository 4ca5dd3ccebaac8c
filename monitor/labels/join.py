"""Rows that wait for their labels, and labels that wait for their rows.

Past its cap the join samples on the id's hash, which keeps or drops a row and its label together.
Rows that have a true label, or were drawn for the label queue, are all kept.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from monitor.arrays import Integers, Mask, constant
from monitor.clock import Hold
from monitor.config.model import LabelsConfig
from monitor.config.values import DAY
from monitor.hashing import FIRST_OF_BATCH, combine, row_sums
from monitor.rows import NO_TRUTH, Labels, Rows, are_given

PAGE_ROWS = 32_768  # a cap on what is copied when a few rows or labels come
# A label whose row may have been left out of an earlier, coarser sample waits only this long, in
# case the row is still on its way. Any longer, it would be reported as a mistaken id.
LEFT_OUT_SECONDS = 900.0


class Page:
    """Some of the rows, in order of time. It never changes, so any thread may search it."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @cached_property
    def _index(self) -> tuple[Integers, Integers]:
        """Made only once a label asks."""
        order = self.rows.keys.argsort(kind="stable").astype(np.int32)
        return self.rows.keys[order], order

    @cached_property
    def count(self) -> int:
        return self.rows.count()

    @cached_property
    def labelled(self) -> Rows:
        return self.rows[self.rows.labelled()]

    @cached_property
    def true_labels(self) -> Integers:
        """How many there are on rows that were not drawn, and on rows that were."""
        rows = self.labelled
        return np.bincount(rows.drawn(by_judge=False)[rows.truths != NO_TRUTH], minlength=2)

    def with_answers(self, places: Integers, answers: Integers, *, by_judge: bool) -> "Page":
        changed = self.rows.answers(by_judge=by_judge).copy()
        changed[places] = answers
        page = Page(self.rows.replace(**{"judged" if by_judge else "truths": changed}))
        page._index = self._index
        return page

    def find(self, keys: Integers) -> tuple[Integers, Integers]:
        """Each pair of a label's key and a row that it names, as their indexes."""
        ordered, order = self._index
        # A lone row has the two names `<id>` and `<id>/0`.
        firsts = ordered.searchsorted(keys & ~FIRST_OF_BATCH)
        sizes = ordered.searchsorted(keys, "right") - firsts
        labels = np.arange(len(keys)).repeat(sizes)
        return labels, order[np.arange(len(labels)) + (firsts - sizes.cumsum() + sizes)[labels]]


def look_up(labels: Labels, pages: Sequence[Page], arrived: Sequence[Rows]) -> tuple[Mask, Mask]:
    """Which labels have a row, and which have one that was drawn for that reviewer or judge.

    The rows that have just `arrived` are in no page yet.
    """
    found, drawn = np.zeros((2, len(labels)), bool)
    for page in (*pages, *([Page(_without_scores(arrived))] if arrived else ())):
        which, places = page.find(labels.keys)
        chances = page.rows.judge_chances[places], page.rows.chances[places]
        found[which] = drawn[which[np.where(labels.by_judge[which], *chances) > 0]] = True
    return found, drawn


def _without_scores(parts: Sequence[Rows]) -> Rows:
    names = ("keys", "chances", "judge_chances")
    columns = {name: np.concatenate([getattr(rows, name) for rows in parts]) for name in names}
    size = len(columns["keys"])
    return Rows.of(np.zeros(size), np.empty((size, 0), np.float32), **columns)


class LabelJoin:
    def __init__(self, classes: int, horizon: float, cap: int) -> None:
        self._cap, self.horizon = cap, horizon
        self._none = Rows.empty(classes)
        self.pages: list[Page] = []
        self.labels, self.stride = Labels.empty(), 1
        self.hold = Hold()
        self.erased_until = -math.inf  # the labels of rows up to this time are only in the ledger
        self.replaced = 0  # true labels that have taken the place of a different one

    def joined(self, config: LabelsConfig) -> int:
        """The true labels that count."""
        return sum(
            int(page.true_labels[int(config.is_drawn(by_judge=False))]) for page in self.pages
        )

    @property
    def start(self) -> float:
        return min((float(page.rows.times[0]) for page in self.pages), default=math.inf)

    def between(self, start: float, end: float, *, labelled: bool) -> Rows:
        tables = (
            page.labelled if labelled else page.rows for page in self._overlapping(start, end)
        )
        return Rows.join([self._none, *(rows.between(start, end) for rows in tables)])

    def _overlapping(self, start: float, end: float) -> Iterator[Page]:
        return (p for p in self.pages if p.rows.times[-1] >= start and p.rows.times[0] < end)

    def edit(self, change: Callable[[Rows], Rows]) -> None:
        edited = ((page, change(page.rows)) for page in self.pages)
        self.pages = [
            page if rows is page.rows else Page(rows) for page, rows in edited if len(rows)
        ]

    def add(self, rows: Sequence[Rows], labels: Sequence[Labels], *, read_before: bool) -> Rows:
        """Gives the rows whose label is new or has changed."""
        new, changed = Rows.join([self._none, *rows]), [self._none]
        if read_before and len(new):
            held = self.between(new.times[0], math.inf, labelled=False)
            known = np.isin(reread := _fingerprints(new), prints := _fingerprints(held))
            # A row from another replica's sample stood for several, which are now read again too.
            if len(whole := prints[np.isin(prints, reread) & (held.copies > self.stride)]):
                self.edit(lambda rows: _unsampled(rows, whole, self.stride))
            new = new[~known]
        if len(new):
            changed.append(new[new.labelled()])
            # Only pages of a similar size are joined, so that each row is copied few times.
            while self.pages and len(self.pages[-1].rows) < min(2 * len(new), PAGE_ROWS / 2):
                new = Rows.join([self.pages.pop().rows, new])
            untouched = len(self.pages)
            self.pages += map(Page, new.pieces(PAGE_ROWS))
            self.labels = self._join(self.labels, untouched, changed)
        if labels:
            self.replaced += _rivals(given := Labels.join(labels))
            loose = sample_labels(self._join(given, 0, changed), self.stride)
            waiting = _latest(Labels.join([self.labels, loose]))
            self.labels = waiting[waiting.truths != NO_TRUTH]
        return Rows.join(changed)

    def _join(self, labels: Labels, first_page: int, changed: list[Rows]) -> Labels:
        """Write labels into the rows of the pages from one on, and give those that found none."""
        loose = [
            self._write(own, first_page, changed, by_judge)
            for by_judge, own in _latest(labels).by_giver()
        ]
        return Labels.join(loose) if loose else labels

    def _write(
        self, labels: Labels, first_page: int, changed: list[Rows], by_judge: bool
    ) -> Labels:
        found = [page.find(labels.keys) for page in self.pages[first_page:]]
        pages = np.repeat(np.arange(len(found)), [len(each[0]) for each in found]) + first_page
        if not len(pages):
            return labels
        which, places = map(np.concatenate, zip(*found, strict=True))
        # An id that was sent twice is still one label: it goes to the drawn row, or else the newer.
        drawn = [
            self.pages[first_page + at].rows[own].drawn(by_judge=by_judge)
            for at, (_, own) in enumerate(found)
        ]
        order = np.lexsort((places, pages, np.concatenate(drawn), which))
        best = order[np.append(which[order][1:] != which[order][:-1], True)]
        truths = np.full(len(which), NO_TRUTH, np.int16)
        truths[best] = labels.truths[which[best]]
        for at in np.unique(pages).tolist():
            page, own = self.pages[at], np.flatnonzero(pages == at)
            self.pages[at] = page.with_answers(places[own], truths[own], by_judge=by_judge)
            was, now = (each.rows.answers(by_judge=by_judge) for each in (page, self.pages[at]))
            changed.append(self.pages[at].rows[differ := was != now])
            if not by_judge:
                self.replaced += int((differ & (was != NO_TRUTH) & (now != NO_TRUTH)).sum())
        return labels[np.setdiff1d(np.arange(len(labels)), which)]

    def expire(self, now: float) -> Labels:
        """Let old rows go, and keep to the cap. Gives the labels that gave up on their rows."""
        held = self.hold.keeps(now) > -math.inf
        oldest = -math.inf if held else now - self.horizon
        if self.start < oldest:
            # Labelled rows stay until their whole bucket is past the horizon.
            self._erase(oldest - DAY)
            self.edit(lambda rows: _without_unlabelled(rows, oldest))
        if (stride := _stride(sum(page.count for page in self.pages), self._cap)) > self.stride:
            self.edit(lambda rows: sample_rows(rows, stride))
        self.stride = stride
        while sum(len(page.rows) for page in self.pages) > 2 * self._cap:
            self._erase(np.nextafter(self.pages[0].rows.times[-1], np.inf))

        if not len(labels := self.labels):
            return labels
        coarsest = int(max((page.rows.copies.max() for page in self.pages), default=1))
        if coarsest > 1:
            labels = labels[
                (labels.times > now - LEFT_OUT_SECONDS) | in_sample(labels.keys, coarsest)
            ]
        gone = max(int(labels.times.searchsorted(oldest)), len(labels) - self._cap)
        self.labels = labels[gone:]
        return labels[:gone]

    def _erase(self, before: float) -> None:
        if len(gone := self.between(-math.inf, before, labelled=True)):
            self.erased_until = max(self.erased_until, float(gone.times[-1]))
        self.edit(lambda rows: rows if rows.times[0] >= before else rows.between(before, math.inf))


def _without_unlabelled(rows: Rows, before: float) -> Rows:
    old = int(rows.times.searchsorted(before))
    if (labelled := rows[:old].labelled()).all():
        return rows
    return rows[np.r_[labelled, np.ones(len(rows) - old, bool)]] if labelled.any() else rows[old:]


def _unsampled(rows: Rows, prints: Integers, stride: int) -> Rows:
    if not (found := np.isin(_fingerprints(rows), prints)).any():
        return rows
    return rows.replace(copies=np.where(found, np.float32(stride), rows.copies))


def _latest(labels: Labels) -> Labels:
    """Of several for one id, the last true label counts, and the judge's last."""
    from_end = np.unique(_names(labels)[::-1], return_index=True)[1]
    return labels if len(from_end) == len(labels) else labels[np.sort(len(labels) - 1 - from_end)]


def _names(labels: Labels) -> Integers:
    return np.where(labels.by_judge, ~labels.keys, labels.keys)


def _rivals(labels: Labels) -> int:
    """How many true labels differ from an earlier one among these."""
    own = labels[~labels.by_judge & (labels.truths != NO_TRUTH)]
    return len(np.unique(combine(own.keys, own.truths.astype(np.uint64)))) - len(
        np.unique(own.keys)
    )


def _were_drawn(rows: Rows) -> Mask:
    return rows.drawn(by_judge=False) | rows.drawn(by_judge=True)


def sample_rows(rows: Rows, stride: int, kept: Mask | None = None) -> Rows:
    """By default, rows that are drawn or have a true label are all `kept`."""
    if stride == 1 or rows.copies.min(initial=stride) >= stride:
        return rows
    kept = _were_drawn(rows) | are_given(rows.truths) if kept is None else kept
    rows, kept = rows[chosen := kept | in_sample(rows.keys, stride)], kept[chosen]
    if not kept.any() and rows.copies.max(initial=0) <= stride:
        return rows.replace(copies=constant(stride, np.float32, len(rows)))
    return rows.replace(
        copies=np.where(kept, rows.copies, np.maximum(rows.copies, np.float32(stride)))
    )


def sample_to_fit(parts: Sequence[Rows], most: int) -> list[Rows]:
    """About `most` rows with a label and `most` without, or fewer, and all that were drawn."""
    labelled = sum(part[part.truths != NO_TRUTH].count() for part in parts)
    strides = _stride(labelled, most), _stride(sum(map(Rows.count, parts)) - labelled, most)
    sides = (
        (part[(part.truths != NO_TRUTH) == has_label], stride)
        for part in parts
        for has_label, stride in zip((True, False), strides, strict=True)
    )
    return [sample_rows(rows, stride, rows.chances > 0) for rows, stride in sides]


def _stride(rows: int, most: int) -> int:
    """A power of two, so that each sample lies within the finer ones."""
    return 1 << math.ceil(math.log2(max(rows / most, 1)))


def sample_labels(labels: Labels, stride: int) -> Labels:
    return labels if stride == 1 else labels[in_sample(labels.keys, stride)]


def in_sample(keys: Integers, stride: int) -> Mask:
    kept: Mask = keys <= np.uint64((2**64 - 1) // stride)
    return kept


def _fingerprints(rows: Rows) -> Integers:
    return combine(rows.keys, row_sums(rows.scores))
