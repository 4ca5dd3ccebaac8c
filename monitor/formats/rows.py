"""One row of scores, however it is spelled, as a list in the model's class order."""

from collections.abc import Iterable
from typing import Any

from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import Schema

_MISSING = object()


class Singles(list[Any]):
    """Rows that are each one number: the positive class's score."""


def ordered(row: Any, schema: Schema) -> list[Any]:
    """The values are not yet known to be numbers."""
    if type(row) is dict:
        if len(row) == len(schema.classes):
            try:
                return list(schema.pick(row))
            except KeyError:
                pass
        return _by_name(row.items(), schema)
    if type(row) is not list:
        raise RefusedError(
            "wrong_width" if type(row) in (int, float) else "not_a_number",
            f"{show(row)} is not a row of scores. Send every class's probability",
        )
    if row and is_pair(row[0]):
        try:
            return _by_name([(pair["label"], pair["score"]) for pair in row], schema)
        except (KeyError, TypeError):
            raise RefusedError("malformed", "each entry needs a `label` and a `score`") from None
    if len(row) != len(schema.classes):
        remedy = "Send one per class"
        if len(schema.classes) == 2:
            remedy += ". For the positive class alone, use `score` or input.positive_only"
        raise RefusedError(
            "wrong_width", f"{len(row)} scores for {len(schema.classes)} classes. {remedy}"
        )
    return row


def is_pair(value: Any) -> bool:
    """Whether this is one class's entry in a Hugging Face row."""
    return type(value) is dict and "label" in value and "score" in value


def as_pairs(names: list[Any], values: Any) -> Any:
    """A row whose classes are named in a list beside it."""
    if type(values) is not list or len(values) != len(names):
        return values
    return [{"label": name, "score": value} for name, value in zip(names, values, strict=True)]


def _by_name(pairs: Iterable[tuple[Any, Any]], schema: Schema) -> list[Any]:
    positions = schema.positions
    row: list[Any] = [_MISSING] * len(schema.classes)
    for name, value in pairs:
        position = positions.get(name)
        if position is None:
            position = positions.get(schema.class_name(str(name)))
        if position is None:
            if type(value) is str:
                continue  # Such as the predicted class, beside the scores.
            raise RefusedError(
                "unknown_class",
                f"{show(name)} is not one of the classes {show([*schema.classes])}. "
                "Map it in input.names or, if it holds the scores, name it in input.output",
            )
        if row[position] is not _MISSING:
            raise _partial_row(f"{show(schema.classes[position])} is given twice")
        row[position] = value
    if _MISSING in row:
        raise _partial_row(f"{show(schema.classes[row.index(_MISSING)])} has no score")
    return row


def _partial_row(fault: str) -> RefusedError:
    return RefusedError(
        "wrong_width", f"{fault}. If these are the top classes only, ask for all (top_k=None)"
    )
