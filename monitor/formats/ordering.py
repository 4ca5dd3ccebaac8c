"""Rows of scores, however they are spelled or named, in the model's class order."""

import ast
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import repeat
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats
from monitor.errors import RefusedError, show
from monitor.formats.cells import is_number
from monitor.formats.message import parse_plain
from monitor.formats.schema import FIELDS, Schema

_MISSING = object()
_getter = cache(itemgetter)
NESTED = frozenset((dict, list, tuple))

# The keys of a record that holds one class's score, such as {"label": "ok", "score": 0.9}.
_LABEL_KEYS = ("label", "labels")
_CLASS_KEYS = ("class", "classes", "class_name", "className", "name", "displayName", "category")
CLASS_NAMING_KEYS = frozenset((*_LABEL_KEYS, *_CLASS_KEYS))
_SCORE_KEYS = ("score", "scores", "prob", "probability", "proba", "confidence", "value", "p")
# A list under one of these keys names the scores even if the model lacks those classes.
# Under any other key, it must hold exactly the model's classes.
NAME_KEYS = ("classes", "displayNames", "display_names", "class_names", "classNames", "labels")

_LONGEST_PRINTED = limits.CLASSES * 100
_NUMPY_SCALAR = re.compile(r"\b(?:np|numpy)\.\w+\(([^()]*)\)")
_NO_COMMA = re.compile(r"(['}])\s+(?=['{])")  # as NumPy prints texts and mappings
_NUMBERS = re.compile(r"[\w.]*+[\[({\s]++([-+.\deE,;\s]++)[\])}]++(?:,? ?\w+=.*)?", re.DOTALL)


class Singles(list[Any]):
    """Rows that are each one number: the positive class's score."""


class NamedRow(msgspec.Struct, gc=False):
    """A row whose classes were named in a list beside it."""

    names: Sequence[Any]
    scores: Sequence[Any]


# Rows as they were sent. An array is (n, k), or (n,) for the positive class alone.
SentScores = list[Any] | Floats


def ordered(row: Any, schema: Schema) -> list[Any]:
    """The values are not yet known to be numbers."""
    if type(row) is dict:
        if len(row) == len(schema.classes) or schema.multi_label:
            try:
                return list(schema.pick(row))
            except KeyError:
                pass
        if "values" not in row or "values" in schema.positions:
            return _by_name(row.items(), schema)
        row = vector_values(row)
    elif type(row) is NamedRow:
        return _by_name(zip(row.names, row.scores, strict=True), schema)
    elif type(row) is str and type(row := read_printed(row)) is dict:
        return ordered(row, schema)
    if type(row) is not list:
        raise RefusedError(
            "wrong_width" if type(row) in (int, float) else "not_a_number",
            f"{show(row)} is not a row of scores. Send every class's probability",
        )
    if row and type(row[0]) in NESTED:
        if (pairs := _named_scores(row, schema)) is not None:
            return _by_name(pairs, schema, ranked=True)
        if len(row) == 1:  # Axes of length one say nothing.
            return ordered(row[0], schema)
        row = list(map(_unwrapped, row))
    if len(row) != len(schema.classes):
        raise wrong_width(len(row), schema)
    return row  # type: ignore[no-any-return]


def wrong_width(scores: int, schema: Schema, rows: int = 1) -> RefusedError:
    remedy = "Send one per class"
    if len(schema.classes) == 2 and not schema.multi_label:
        remedy += ". For the positive class alone, use `score` or input.positive_only"
    detail = f"{scores} scores for {len(schema.classes)} classes. {remedy}"
    return RefusedError("wrong_width", detail, rows)


def pair_keys(entry: Any, schema: Schema) -> tuple[Any, Any] | None:
    """Where the class and its score are, if this is one class's entry and not a whole row."""
    if type(entry) is not dict:
        listed = type(entry) in (list, tuple) and len(entry) == 2 and type(entry[0]) is str
        if listed and (not is_number(entry[0]) or type(entry[1]) is float):
            return (0, 1) if schema.position(entry[0]) is not None else None
        return None
    if "label" in entry and "score" in entry and len(entry) == 2:
        return "label", "score"
    if CLASS_NAMING_KEYS.isdisjoint(entry) or type(entry.get("scores")) in NESTED:
        return None
    if entry.keys().isdisjoint(_SCORE_KEYS) and schema.input.output not in entry:
        return None
    for name_key in (*_LABEL_KEYS, *_CLASS_KEYS):
        name = entry.get(name_key)
        if type(name) in (str, int, bool, float) and (
            name_key in _LABEL_KEYS or schema.multi_label or schema.position(name) is not None
        ):
            break
    else:
        return None
    if schema.class_keys(entry):
        return None
    keys = (schema.input.output, *_SCORE_KEYS)
    return next(((name_key, key) for key in keys if is_number(entry.get(key))), None)


def _named_scores(entries: list[Any], schema: Schema) -> list[tuple[Any, Any]] | None:
    """Each class with its score, if the list has an entry for each class."""
    if (keys := pair_keys(entries[0], schema)) is None:
        return None
    try:
        return list(map(_getter(*keys), entries))
    except (LookupError, TypeError):
        raise RefusedError("malformed", "each entry needs a `label` and a `score`") from None


def vector_values(vector: dict[str, Any]) -> Any:
    """The numbers of one of Spark's vectors. A sparse one lists only those that are not 0."""
    values, indices, size = vector["values"], vector.get("indices"), vector.get("size")
    if type(values) is not list or type(indices) is not list or type(size) is not int:
        return values
    given = dict(zip(map(str, indices), values, strict=False))
    return [given.get(str(index), 0.0) for index in range(min(size, limits.CLASSES + 1))]


def _unwrapped(value: Any) -> Any:
    while type(value) is list and len(value) == 1:
        value = value[0]
    return value


def _by_name(
    pairs: Iterable[tuple[Any, Any]], schema: Schema, *, ranked: bool = False
) -> list[Any]:
    """A multi-label row may lack a class. A `ranked` one may not, as it would lack low scores."""
    positions = schema.positions
    row: list[Any] = [_MISSING] * len(schema.classes)
    for name, value in pairs:
        position = positions.get(name) if type(name) is str else None
        if position is None and (position := schema.position(name)) is None:
            if schema.multi_label or (type(value) is str and not is_number(value)):
                continue  # Such as the predicted class, beside the scores.
            raise RefusedError(
                "unknown_class",
                f"{show(name)} is not one of the classes {show([*schema.classes])}. If it is new, "
                "add it to the reference. Else map it in input.names or, if it holds the scores, "
                "name it in input.output",
            )
        if row[position] is not _MISSING and (ranked or not schema.multi_label):
            raise _partial_row(f"{show(schema.classes[position])} is given twice")
        row[position] = value
    if schema.multi_label and not ranked:
        return [math.nan if value is _MISSING else value for value in row]
    if _MISSING in row:
        raise _partial_row(f"{show(schema.classes[row.index(_MISSING)])} has no score")
    return row


def _partial_row(fault: str) -> RefusedError:
    return RefusedError(
        "wrong_width", f"{fault}. If these are the top classes only, ask for all (top_k=None)"
    )


def name_rows(
    rows: SentScores, owner: dict[Any, Any], schema: Schema, *, columnar: bool = False
) -> SentScores:
    """The rows with the names that `owner` lists for them, once for all or for each row.

    In `columnar` outputs, a flat `classes` may as well be each row's predicted class.
    """
    if type(rows) is Singles or not len(rows):
        return rows
    for key in _lists_of_names(owner):
        names = owner[key]
        by_row = type(names[0]) is list
        first = names[0] if by_row else names
        if type(first) is not list or len(first) < 2 or "" in first:
            continue
        if key not in NAME_KEYS and not _are_the_classes(first, schema):
            continue
        if by_row:
            if len(names) == len(rows):
                return _named(rows, names)
        elif tuple(names) == schema.classes:
            return rows
        elif len(names) != len(rows) or (key in NAME_KEYS[:-1] and not columnar):
            return _named(rows, repeat(names))
        elif _are_the_classes(names, schema):
            if tuple(map(schema.class_name, names)) == schema.classes:
                return rows
            raise RefusedError(
                "malformed",
                f"{show(key)} may name the scores' columns or each row's class. Key each row by "
                "class, or remove it",
                len(rows),
            )
    return rows


def _lists_of_names(owner: dict[Any, Any]) -> list[Any]:
    """The keys of the lists that may hold names, the likeliest first."""
    keys: list[Any] = []
    for key, value in owner.items():
        if type(value) is list and value and key not in FIELDS:
            if key in NAME_KEYS:
                keys.insert(0, key)
            elif type(first := value[0]) is str or (
                type(first) is list and first and type(first[0]) is str
            ):
                keys.append(key)
    return keys


def _are_the_classes(names: list[Any], schema: Schema) -> bool:
    """Whole numbers could be anything, so only text counts."""
    if len(names) != len(schema.classes) or set(map(type, names)) != {str}:
        return False
    return set(map(schema.class_name, names)) == set(schema.classes)


def _named(rows: SentScores, names: Iterable[Any]) -> SentScores:
    if type(rows) is np.ndarray and rows.ndim == 2:
        rows = rows.tolist()
    return list(map(named_row, names, rows)) if type(rows) is list else rows


def named_row(names: Any, row: Any) -> Any:
    if type(row) is type(names) is list and len(row) == len(names) > 0 and type(row[0]) is not dict:
        return NamedRow(names, row)
    return row


def is_printed(cell: Any) -> bool:
    return type(cell) is str and cell.endswith(("]", "}", ")"))


def read_printed(text: str) -> Any:
    """The list or mapping that Python, NumPy, R or a database printed. Else the text.

    >>> read_printed("[0.25 0.75]"), read_printed("{0: np.float32(0.25), 1: 0.75}")
    (['0.25', '0.75'], {0: 0.25, 1: 0.75})
    """
    if len(text) > _LONGEST_PRINTED or not is_printed(text):
        return text
    if (row := parse_plain(text.encode(errors="replace"))) is not None:
        return row
    plain = _NUMPY_SCALAR.sub(r"\1", text)
    if found := _NUMBERS.fullmatch(plain):
        return found[1].replace(",", " ").replace(";", " ").split()
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        row = ast.literal_eval(_NO_COMMA.sub(r"\1, ", plain))
        if type(row) in (list, tuple, dict):
            return row if type(row) is dict else list(row)
    return text
