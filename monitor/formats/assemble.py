"""Columns in, a checked batch out. Bodies and tables both end here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Mask
from monitor.batch import Batch, Rejection
from monitor.formats import cells
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import MISSING, Schema, loose
from monitor.quantify.scores import diagnose, unusable

HARD_REFERENCE = (
    "the reference's scores are all 0 or 1, but these are probabilities. "
    "Save the reference with probabilities too"
)
NO_LABEL = (
    "the label is empty. Fill it in or, if only some rows are labelled, say how those were "
    "chosen with --label-sampling (labels.sampling)"
)


class Column(NamedTuple):
    cells: list[Any]
    repeats: list[int] | None = None  # how many rows each cell stands for, if not one


def assemble(
    scores: Floats,
    origins: Integers,
    times: Floats,
    columns: Mapping[str, Column],
    schema: Schema,
    place: Callable[[int], str],
) -> Batch:
    """Check (n, k) float64 scores and the fields beside them.

    `times` serve the rows that name none. `place` says where a row is, to start a message.
    """
    faults: cells.Faults = {}
    values, stated = {}, None
    for name, column in columns.items():
        values[name], found = _convert(name, column, schema)
        faults |= found
    if (named := values.get("timestamp")) is not None:
        stated = ~np.isnan(named)
        times = np.where(stated, named, times)
    if schema.input.logits:
        scores = _softmax(scores)
    faulty = unusable(scores)
    if schema.hard:
        soft = np.flatnonzero(((scores > 0) & (scores < 1)).any(axis=1)).tolist()
        faults |= dict.fromkeys(soft, RefusedError("malformed", HARD_REFERENCE))
    if sound := not np.count_nonzero(faulty):
        narrow = scores if schema.reference else scores.astype(np.float32)
    else:
        narrow = np.where(faulty[:, None], 0, scores).astype(float if schema.reference else "f4")
    texts = (values.get("segment"), values.get("id"), values.get("label"), values.get("entity_id"))
    batch = Batch(narrow, times, origins, *texts, values.get("sample_weight"), stated)
    if sound and not faults:
        return batch

    def explain(row: int) -> str:
        return place(row) + (diagnose(scores[row])[1] if faulty[row] else faults[row].detail)

    reasons = _reasons(scores, faulty, faults)
    rejections: list[Rejection] = []
    for reason in sorted(set(reasons.tolist()) - {""}):
        rejections += batch.reject(reasons == reason, reason, explain).rejections
    return replace(batch[reasons == ""], rejections=tuple(rejections))


def with_other_class(given: Floats, position: int, schema: Schema) -> Floats:
    """Rows of two scores, from those of the class at `position`."""
    scores = given.repeat(2).reshape(-1, 2)
    complete_pairs(scores, slice(None), position, schema)
    return scores


def complete_pairs(scores: Floats, rows: Mask | slice, positive: int, schema: Schema) -> None:
    """Fill in the other class of rows that gave only the score at `positive`."""
    if schema.input.logits:
        scores[rows, 1 - positive] = 0
    else:
        # Stopping at 0 lets a score of 73 be told as a percentage, not as a negative number.
        scores[rows, 1 - positive] = np.maximum(1 - scores[rows, positive], 0)


def _convert(name: str, column: Column, schema: Schema) -> tuple[Any, cells.Faults]:
    values: Any
    if name == "timestamp":
        values, faults = cells.times(column.cells, schema.timezone)
    elif name == "sample_weight":
        values, faults = cells.weights(column.cells)
    else:
        limit = limits.ID_LENGTH if name in cells.ID_FIELDS else limits.NAME_LENGTH
        values, faults = cells.texts(column.cells, name, limit)
        if name == "id" and not schema.joins_labels:
            faults = {}
    if name == "label":
        names = {label: _true_class(label, schema) for label in set(values)}
        if any(label != name for label, name in names.items()):
            values[:] = [names[label] for label in values]
    if refusals := _unwanted(name, values, schema):
        found = {cell: refusals[value] for cell, value in enumerate(values) if value in refusals}
        faults = found | faults
    if column.repeats is None:
        return values, faults
    if faults:
        sources = np.repeat(np.arange(len(values)), column.repeats).tolist()
        faults = {row: faults[cell] for row, cell in enumerate(sources) if cell in faults}
    return values.repeat(column.repeats), faults


def _true_class(label: str, schema: Schema) -> str:
    name = schema.class_name(label)
    return "" if name not in schema.classes and loose(name) in MISSING else name


def _unwanted(name: str, values: Any, schema: Schema) -> dict[str, RefusedError]:
    """The values of a field that are sound text, and still spoil their rows."""
    if name == "version":
        expected = f"but the config has {show(schema.version)}"
        return {
            other: RefusedError("wrong_version", f"version is {show(other)}, {expected}")
            for other in set(values) - {"", schema.version, f"{schema.version}.0"}
        }
    if name == "label" and schema.reference:
        expected = f"one of the classes {show([*schema.classes])}. Mend it, or give it scores"
        return {
            other: RefusedError("unknown_class", f"the label {show(other)} is not {expected}")
            if other
            else RefusedError("malformed", NO_LABEL)
            for other in set(values) - set(schema.classes)
            if other or not schema.joins_labels
        }
    return {}


def _softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores: Floats = weights / weights.sum(axis=1, keepdims=True)
    return scores


def _reasons(scores: Floats, faulty: Mask, faults: cells.Faults) -> Any:
    """Each row's one reason for rejection, or ""."""
    reasons = np.full(len(scores), "", object)
    reasons[list(faults)] = [refusal.reason for refusal in faults.values()]
    reasons[faulty] = "bad_sum"
    reasons[(scores < 0).any(axis=1)] = "negative"
    reasons[~np.isfinite(scores).all(axis=1)] = "not_a_number"
    return reasons
