"""Gathers rows, so that numpy checks them all at once. Bodies and tables both end here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import repeat
from operator import countOf, iconcat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Mask
from monitor.batch import NOT_LOST, UNSURE_WORD, Batch, Label, Lost, Rejection
from monitor.errors import RefusedError, RefusedLabelsError, show
from monitor.formats import cells
from monitor.formats.answers import ANSWERS, look_up, read_label
from monitor.formats.ordering import NESTED, SentScores, Singles, ordered
from monitor.formats.schema import LABEL_FIELDS, MISSING, VERDICT_FIELDS, Schema
from monitor.names import loose
from monitor.quantify.scores import diagnose, diagnose_multi_label, unusable, unusable_multi_label

_FEW_ROWS = 50  # Up to here, a call to numpy costs more than it saves.
# The work of a document, a refusal or a label, beside that of one score.
_DOCUMENT_WORK, _REFUSAL_WORK, _LABEL_WORK = 15, 30, 6

HARD_REFERENCE = (
    "the reference's scores are all 0 or 1, but these are probabilities. "
    "Save the reference with probabilities too"
)
NO_LABEL = (
    "the label is empty. Fill it in or, if only some rows are labelled, say how those were "
    "chosen with --label-sampling (labels.sampling)"
)


class _Column(NamedTuple):
    cells: list[Any]
    repeats: list[int] | None = None  # how many rows each cell stands for, if not one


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
        self._numbers = cells.numbers_or_blanks if schema.multi_label else cells.numbers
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
        elif width == 1:
            kept, single = range(sent), False
            self._add_block(self._numbers(rows).ravel())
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

    def add_labels(self, origin: int, labels: Iterable[tuple[str, Any]], by_judge: bool) -> None:
        """None takes a label back, and an empty one changes nothing."""
        for key, value in labels:
            self.work += _LABEL_WORK
            try:
                if (name := None if value is None else _label(value, self._schema)) == "":
                    continue
                if not (key := cells.text(key, "id", limits.ID_LENGTH)):
                    raise RefusedError("malformed", "a label's id is empty")
                self._labels.append(Label(origin, key, name, by_judge))
            except RefusedError as refusal:
                self.work += _REFUSAL_WORK
                place = f"id {show(key)}: " if self._schema.multi_label else ""
                self._refused_labels.append(
                    Rejection(origin, refusal.reason, place + refusal.detail)
                )

    def refuse(self, origin: int, refusal: RefusedError, place: str = "") -> None:
        self.work += _REFUSAL_WORK
        key = origin, refusal.reason
        if type(refusal) is RefusedLabelsError:
            self._refused_labels.append(Rejection(*key, refusal.detail, refusal.rows))
            return
        first = self._rejections.get(key)
        detail, rows = (first.detail, first.rows) if first else (place + refusal.detail, 0)
        self._rejections[key] = Rejection(*key, detail, rows + refusal.rows)

    def _add_rows(self, origin: int, rows: list[Any], start: int, total: int) -> Sequence[int]:
        first, width = rows[0], self._width
        if type(first) is list and len(first) == width and type(first[0]) not in NESTED:
            if _all_alike(rows):
                reduce(iconcat, rows, self._values)
                return range(len(rows))
        elif (
            type(first) is dict
            and (len(first) == width or self._schema.multi_label)
            and _all_alike(rows)
        ):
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
        # Each fills both columns, until _complete_pairs mends the negative one.
        if isinstance(scores, np.ndarray):
            self._add_block(scores.repeat(2))
        elif len(scores) <= _FEW_ROWS:
            for score in scores:
                self._values += score, score
        else:
            self._add_block(cells.numbers(scores).repeat(2))

    def _add_block(self, block: Floats) -> None:
        if self._values:
            self._blocks.append(self._numbers(self._values))
            self._values = []
        self._blocks.append(block)

    def batch(self) -> Batch:
        parts, schema = self._parts, self._schema
        scores = self._numbers(self._values)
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
            _complete_pairs(scores, rows, schema.positive_index, schema)
        keys = set().union(*[part.fields for part in parts if part.fields])
        if schema.reference:
            keys.add("label")
        columns = {
            name: _column(name, parts, repeats, schema)
            for name in schema.all_fields
            if name in keys
        }
        starts: list[Any] = []

        def place(row: int) -> str:
            if not starts:
                starts.append(np.cumsum([0, *counts]))
            index = starts[0].searchsorted(row, "right") - 1
            part = parts[index]
            return self._place(part.first + part.kept[row - starts[0][index]], part.total)

        origins = by_row([part.origin for part in parts], np.intp)
        times = by_row([part.time for part in parts], float)
        batch = _checked(scores, origins, times, columns, schema, place)
        if not (self._labels or self._refused_labels or self._rejections):
            return batch
        rejections = (*self._rejections.values(), *batch.rejections)
        labels, refused = tuple(self._labels), (*self._refused_labels, *batch.refused_labels)
        lost = self._unread().plus(batch.lost) if self._rejections else batch.lost
        return replace(
            batch, labels=labels, rejections=rejections, refused_labels=refused, lost=lost
        )

    def _unread(self) -> Lost:
        """The rows that were refused before their fields were read."""
        read = {part.origin for part in self._parts}
        rows = [
            0
            if (each.reason, each.rows) == ("malformed", 1) and each.origin not in read
            else each.rows
            for each in self._rejections.values()
            if each.reason not in NOT_LOST
        ]
        return Lost(
            np.full(len(rows), np.nan), np.full(len(rows), "", object), np.array(rows, float)
        )


def _all_alike(rows: list[Any]) -> bool:
    """In type and length."""
    kind, size = type(rows[0]), len(rows[0])
    return countOf(map(type, rows), kind) == len(rows) == countOf(map(len, rows), size)


def _column(name: str, parts: list[_Part], counts: list[int] | None, schema: Schema) -> _Column:
    """A field of every document: one value for all its rows, or a list with one for each."""
    absent = 1.0 if name == "sample_weight" else None
    values = [part.fields.get(name, absent) for part in parts]
    if schema.multi_label and name in LABEL_FIELDS:  # A lone row's list is of its classes.
        values = [
            [value] if part.total == 1 and type(value) is list and len(value) != 1 else value
            for value, part in zip(values, parts, strict=True)
        ]
    numbered = name == "id" and any(part.total > 1 for part in parts)
    if not numbered and list not in map(type, values):
        return _Column(values, counts)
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
    return _Column(spread, [shared.get(at, 1) for at in range(len(spread))] if shared else None)


def _numbered(stem: str, rows: range) -> str | list[str]:
    """An id that is empty or too long stays as it is."""
    if not 0 < len(stem) <= limits.ID_LENGTH:
        return stem
    known = _first_endings()[rows.start : rows.stop]
    return [stem + ending for ending in known] + [f"{stem}/{row}" for row in rows[len(known) :]]


@cache
def _first_endings() -> list[str]:
    return [f"/{row}" for row in range(10_000)]


def _checked(
    scores: Floats,
    origins: Integers,
    times: Floats,
    columns: Mapping[str, _Column],
    schema: Schema,
    place: Callable[[int], str],
) -> Batch:
    """Check (n, k) float64 scores and the fields beside them.

    `times` serve the rows that name none. `place` says where a row is, to start a message.
    """
    faults: cells.Faults = {}
    values, stated = {}, None
    refused: cells.Faults = {}  # labels, whose rows stay
    answers = (*LABEL_FIELDS, *VERDICT_FIELDS) if schema.multi_label else VERDICT_FIELDS
    for key, column in columns.items():
        if (name := schema.field_of(key)) in values:
            continue
        if name not in answers:
            values[name], found = _convert(name, column, schema)
        else:
            values[name], found = _answers(name, columns, len(scores), schema)
            if name == "judge_label" or (name == "label" and not schema.reference):
                refused, found = refused | found, {}
        faults |= found
    if (named := values.get("timestamp")) is not None:
        stated = ~np.isnan(named)
        times = np.where(stated, named, times)
    if schema.input.logits:
        scores = _sigmoid(scores) if schema.multi_label else _softmax(scores)
    versions, said = values.get("version"), None
    if schema.reads_verdicts:
        shape = len(scores), schema.questions
        said = (
            values.get("verdict", np.full(shape, "", object)),
            values.get("confidence", np.full(shape, np.nan)),
        )
        faults = look_up(scores, *said, versions, schema) | faults
    faulty = unusable_multi_label(scores) if schema.multi_label else unusable(scores)
    for at, version in enumerate((schema, *schema.later)):
        if version.hard:
            own = at == (0 if versions is None else versions)
            soft = np.flatnonzero(own & ((scores > 0) & (scores < 1)).any(axis=1)).tolist()
            faults = dict.fromkeys(soft, RefusedError("malformed", HARD_REFERENCE)) | faults
    sound = not np.count_nonzero(faulty)
    narrow = scores if sound else np.where(faulty[:, None], 0, scores)
    narrow = narrow if schema.reference else narrow.astype(np.float32)
    texts = (values.get("segment"), values.get("id"), values.get("label"), values.get("entity_id"))
    batch = Batch(narrow, times, origins, *texts, values.get("sample_weight"), stated)
    batch.judged, batch.versions = values.get("judge_label"), versions if schema.later else None
    if said:
        batch.verdicts, batch.confidences = said
        faulty[list(faults)] = False  # Such a row has no scores to find fault with.
    if refused and schema.joins_labels:
        batch.refused_labels = tuple(
            Rejection(int(origins[row]), each.reason, place(row) + each.detail)
            for row, each in refused.items()
        )
    if sound and not faults:
        return batch
    cause = diagnose_multi_label if schema.multi_label else diagnose

    def explain(row: int) -> str:
        return place(row) + (cause(scores[row])[1] if faulty[row] else faults[row].detail)

    reasons = _reasons(scores, faulty, faults, schema)
    rejections: list[Rejection] = []
    for reason in sorted(set(reasons.tolist()) - {""}):
        rejections += batch.reject(reasons == reason, reason, explain).rejections
    lost = batch.lost_among(~np.isin(reasons, ("", *NOT_LOST)))
    return replace(batch.keep(reasons == ""), rejections=tuple(rejections), lost=lost)


def _answers(
    field: str, columns: Mapping[str, _Column], rows: int, schema: Schema
) -> tuple[Any, cells.Faults]:
    """A column for each question. A class's own cell goes before the row's."""
    kind, faults = ANSWERS[field], cells.Faults()
    values: Any = np.full((rows, schema.questions), kind.blank, kind.dtype)
    if column := columns.get(field):
        values, faults = _by_row(*kind.of_rows(column.cells, field, schema), column)
    for key, (name, at) in schema.class_fields.items():
        if name == field and (column := columns.get(key)):
            own, found = _by_row(*kind.of_class(column.cells, key), column)
            given = (own != kind.blank) & (own == own)
            values[given, at], faults = own[given], found | faults
    values[list(faults)] = kind.blank
    return values, faults


def with_other_class(given: Floats, position: int, schema: Schema) -> Floats:
    """Rows of two scores, from those of the class at `position`."""
    scores = given.repeat(2).reshape(-1, 2)
    _complete_pairs(scores, slice(None), position, schema)
    return scores


def _complete_pairs(scores: Floats, rows: Mask | slice, positive: int, schema: Schema) -> None:
    """Fill in the other class of rows that gave only the score at `positive`."""
    if schema.input.logits:
        scores[rows, 1 - positive] = 0
    else:
        # Stopping at 0 lets a score of 73 be told as a percentage, not as a negative number.
        scores[rows, 1 - positive] = np.maximum(1 - scores[rows, positive], 0)


def _convert(name: str, column: _Column, schema: Schema) -> tuple[Any, cells.Faults]:
    values: Any
    if name == "timestamp":
        values, faults = cells.times(column.cells, schema.timezone, schema.day_first)
        if not schema.needs_times:
            values[list(faults)], faults = np.nan, {}
    elif name == "sample_weight":
        values, faults = cells.weights(column.cells)
    else:
        limit = limits.ID_LENGTH if name in cells.ID_FIELDS else limits.NAME_LENGTH
        values, faults = cells.texts(column.cells, name, limit)
        if name == "judge_label" or (name == "id" and not schema.joins_labels):
            faults = {}
    if name in (*LABEL_FIELDS, "segment"):
        spell = schema.segment_name if name == "segment" else partial(_true_class, schema=schema)
        names = {given: spell(given) for given in set(values)}
        if any(given != name for given, name in names.items()):
            values[:] = [names[given] for given in values]
    if refusals := _unwanted(name, values, schema):
        found = {cell: refusals[value] for cell, value in enumerate(values) if value in refusals}
        faults = found | faults
    if name == "version":
        values = np.fromiter(map(schema.version_places.get, values, repeat(0)), np.intp)
    return _by_row(values, faults, column)


def _by_row(values: Any, faults: cells.Faults, column: _Column) -> tuple[Any, cells.Faults]:
    if column.repeats is None:
        return values, faults
    if faults:
        sources = np.repeat(np.arange(len(values)), column.repeats).tolist()
        faults = {row: faults[cell] for row, cell in enumerate(sources) if cell in faults}
    return values.repeat(column.repeats, axis=0), faults


def _label(value: Any, schema: Schema) -> str | tuple[int, ...]:
    if schema.multi_label:
        return read_label(value, schema)
    return _true_class(cells.text(value, "a label", limits.NAME_LENGTH), schema)


def _true_class(label: str, schema: Schema) -> str:
    name = schema.class_name(label)
    return "" if name not in schema.classes and loose(name) in MISSING else name


def _unwanted(name: str, values: Any, schema: Schema) -> dict[str, RefusedError]:
    """The values of a field that are sound text, and still spoil their rows."""
    if name == "version":
        known = show([each.version for each in (schema, *schema.later)])[1:-1]
        return {
            other: RefusedError(
                "wrong_version", f"version is {show(other)}, but the config has {known}"
            )
            for other in set(values) - schema.version_places.keys()
        }
    if name == "label" and schema.reference:
        expected = f"one of the classes {show([*schema.classes])}. Mend it, or give it scores"
        return {
            other: RefusedError("unknown_class", f"the label {show(other)} is not {expected}")
            if other
            else RefusedError("malformed", NO_LABEL)
            for other in set(values) - {*schema.classes, UNSURE_WORD}
            if other or not schema.joins_labels
        }
    return {}


def _softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores: Floats = weights / weights.sum(axis=1, keepdims=True)
    return scores


def _sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.where(np.isinf(logits), np.inf, 1 / (1 + np.exp(-logits)))


def _reasons(scores: Floats, faulty: Mask, faults: cells.Faults, schema: Schema) -> Any:
    """Each row's one reason for rejection, or ""."""
    reasons = np.full(len(scores), "", object)
    reasons[list(faults)] = [refusal.reason for refusal in faults.values()]
    reasons[faulty] = "bad_sum"
    reasons[faulty & (scores < 0).any(axis=1)] = "negative"
    lacking = np.isnan(scores).all(axis=1) if schema.multi_label else np.isnan(scores).any(axis=1)
    reasons[faulty & (lacking | np.isinf(scores).any(axis=1))] = "not_a_number"
    return reasons
