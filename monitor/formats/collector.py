"""Gathers the rows of many documents, so that numpy checks them all at once."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from operator import iconcat
from typing import Any

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats
from monitor.batch import Batch, Label, Rejection
from monitor.formats import cells
from monitor.formats.assemble import Column, assemble, complete_pairs
from monitor.formats.ordering import NESTED, SentScores, Singles, ordered
from monitor.formats.refusal import RefusedError
from monitor.formats.schema import Schema

_FEW_ROWS = 50  # Up to here, a call to numpy costs more than it saves.
# The work of a document, a refusal or a label, beside that of one score.
_DOCUMENT_WORK, _REFUSAL_WORK, _LABEL_WORK = 15, 30, 6


class _Part(msgspec.Struct, gc=False):
    """The rows of one document, or of a slice of one."""

    origin: int
    time: float
    fields: dict[Any, Any]
    sent: int
    kept: Sequence[int]  # the rows that had a score for each class
    single: bool
    first: int  # the index of its first row in the document
    total: int  # the document's rows


def _row_of_body(index: int, rows: int) -> str:
    return f"row {index}: " if rows > 1 else ""


class Collector:
    def __init__(self, schema: Schema, place: Callable[[int, int], str] = _row_of_body) -> None:
        """`place` starts the message about a row, given its index and its document's rows."""
        self._schema, self._width, self._place = schema, len(schema.classes), place
        self.work = 0  # so far, counted in scores
        self._parts: list[_Part] = []
        self._blocks: list[Floats] = []
        self._values: list[Any] = []  # row after row, following the blocks
        self._labels: list[Label] = []
        self._refused_labels: list[Rejection] = []
        self._rejections: dict[tuple[int, str], Rejection] = {}

    def add(
        self,
        origin: int,
        time: float,
        rows: SentScores,
        fields: dict[Any, Any],
        first: int = 0,
        total: int = 0,
    ) -> None:
        """For a slice of a document, `first` is where it starts among the `total` rows."""
        sent, width = len(rows), self._width
        self.work += _DOCUMENT_WORK + sent * width
        if not sent:
            return
        if type(rows) is list:
            row, single = rows[0], False
            if sent == 1 and type(row) is list and len(row) == width and type(row[0]) is float:
                self._values += row
                kept: Sequence[int] = (0,)
            else:
                kept = self._add_rows(origin, rows, first, total or sent)
        elif type(rows) is Singles or np.ndim(rows) == 1:
            kept, single = range(sent), True
            self._add_singles(rows)
        else:
            kept, single = range(sent), False
            self._add_block(np.ravel(rows))
        if kept:
            self._parts.append(
                _Part(origin, time, fields, sent, kept, single, first, total or sent)
            )

    def add_labels(self, origin: int, labels: Iterable[tuple[str, Any]]) -> None:
        for key, value in labels:
            self.work += _LABEL_WORK
            try:
                name = cells.text(value, "a label", limits.NAME_LENGTH)
                if not ((key := cells.text(key, "id", limits.ID_LENGTH)) and name):
                    raise RefusedError("malformed", "a label or its id is empty")
                self._labels.append(Label(origin, key, self._schema.class_name(name)))
            except RefusedError as refusal:
                self.work += _REFUSAL_WORK
                self._refused_labels.append(Rejection(origin, refusal.reason, refusal.detail))

    def refuse(self, origin: int, refusal: RefusedError, place: str = "") -> None:
        self.work += _REFUSAL_WORK
        key = origin, refusal.reason
        first = self._rejections.get(key)
        detail, rows = (first.detail, first.rows) if first else (place + refusal.detail, 0)
        self._rejections[key] = Rejection(*key, detail, rows + refusal.rows)

    def _add_rows(self, origin: int, rows: list[Any], start: int, total: int) -> Sequence[int]:
        first, width = rows[0], self._width
        if type(first) is list and len(first) == width and type(first[0]) not in NESTED:
            if len(rows) > _FEW_ROWS and (block := cells.float_rows(rows, width)) is not None:
                self._add_block(block.ravel())
                return range(len(rows))
            if _all_alike(rows):
                reduce(iconcat, rows, self._values)
                return range(len(rows))
        elif type(first) is dict and len(first) == width and _all_alike(rows):
            with suppress(KeyError):
                self._values += reduce(iconcat, map(self._schema.pick, rows), list[Any]())
                return range(len(rows))
        kept = []
        for index, row in enumerate(rows):
            try:
                self._values += ordered(row, self._schema)
                kept.append(index)
            except RefusedError as refusal:
                self.refuse(origin, refusal, self._place(start + index, total))
        return kept

    def _add_singles(self, scores: SentScores) -> None:
        try:
            _ = self._schema.positive_index
        except RefusedError as refusal:
            raise RefusedError(refusal.reason, refusal.detail, len(scores)) from None
        # Each fills both columns, until complete_pairs mends the negative one.
        if isinstance(scores, np.ndarray):
            self._add_block(scores.repeat(2))
        elif len(scores) <= _FEW_ROWS:
            for score in scores:
                self._values += score, score
        else:
            self._add_block(cells.numbers(scores).repeat(2))

    def _add_block(self, block: Floats) -> None:
        if self._values:
            self._blocks.append(cells.numbers(self._values))
            self._values = []
        self._blocks.append(block)

    def batch(self) -> Batch:
        parts, schema = self._parts, self._schema
        scores = cells.numbers(self._values)
        if self._blocks:
            scores = np.concatenate([*self._blocks, scores])
        scores = scores.reshape(-1, self._width)
        counts = [len(part.kept) for part in parts]
        repeats = None if len(scores) == len(parts) else counts

        def by_row(values: list[Any], dtype: type) -> Any:
            array: Any = np.array(values, dtype)
            return array.repeat(repeats) if repeats else array

        if any(singles := [part.single for part in parts]):
            rows = slice(None) if all(singles) else by_row(singles, bool)
            complete_pairs(scores, rows, schema.positive_index, schema)
        keys = set().union(*[part.fields for part in parts if part.fields])
        if schema.reference:
            keys.add("label")
        columns = {name: _column(name, parts, repeats) for name in schema.fields if name in keys}
        starts: list[Any] = []

        def place(row: int) -> str:
            if not starts:
                starts.append(np.cumsum([0, *counts]))
            index = starts[0].searchsorted(row, "right") - 1
            part = parts[index]
            return self._place(part.first + part.kept[row - starts[0][index]], part.total)

        origins = by_row([part.origin for part in parts], np.intp)
        times = by_row([part.time for part in parts], float)
        batch = assemble(scores, origins, times, columns, schema, place)
        if not (self._labels or self._refused_labels or self._rejections):
            return batch
        rejections = (*self._rejections.values(), *batch.rejections)
        labels, refused = tuple(self._labels), tuple(self._refused_labels)
        return replace(batch, labels=labels, rejections=rejections, refused_labels=refused)


def _all_alike(rows: list[Any]) -> bool:
    """In type and length."""
    return len(set(map(type, rows))) == 1 == len(set(map(len, rows)))


def _column(name: str, parts: list[_Part], counts: list[int] | None) -> Column:
    """A field of every document: one value for all its rows, or a list with one for each."""
    absent = 1.0 if name == "sample_weight" else None
    values = [part.fields.get(name, absent) for part in parts]
    numbered = name == "id" and any(part.total > 1 for part in parts)
    if not numbered and list not in map(type, values):
        return Column(values, counts)
    spread: list[Any] = []
    shared: dict[int, int] = {}  # the cells that stand for several rows, and for how many
    for value, part in zip(values, parts, strict=True):
        if numbered and part.total > 1 and type(value) in (str, int):
            value = _numbered(str(value).strip(), range(part.first, part.first + part.sent))
        if type(value) is not list or len(value) != part.sent:
            if len(part.kept) > 1:
                shared[len(spread)] = len(part.kept)
            spread.append(cells.Miscount(len(value), part.sent) if type(value) is list else value)
        else:
            spread += value if len(part.kept) == part.sent else [value[row] for row in part.kept]
    return Column(spread, [shared.get(at, 1) for at in range(len(spread))] if shared else None)


def _numbered(stem: str, rows: range) -> str | list[str]:
    """An id that is empty or too long stays as it is."""
    if not 0 < len(stem) <= limits.ID_LENGTH:
        return stem
    known = _first_endings()[rows.start : rows.stop]
    return [stem + ending for ending in known] + [f"{stem}/{row}" for row in rows[len(known) :]]


@cache
def _first_endings() -> list[str]:
    return [f"/{row}" for row in range(10_000)]
