"""Class names that stand beside the scores, and so decide their order."""

from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from monitor.formats.bodies.slices import FoundScores, SlicedScores
from monitor.formats.longlist import LISTS
from monitor.formats.ordering import NamedRow, SentScores, Singles
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import FIELDS, Schema

# A list under one of these keys names the scores even if the model lacks those classes.
# Under any other key, it must hold exactly the model's classes.
NAME_KEYS = ("classes", "displayNames", "display_names", "class_names", "classNames", "labels")


def name_rows(
    rows: FoundScores, owner: dict[Any, Any], schema: Schema, *, columnar: bool = False
) -> FoundScores:
    """The rows with the names that `owner` lists for them, once for all or for each row.

    In `columnar` outputs, a flat `classes` may as well be each row's predicted class.
    """
    if type(rows) is Singles or not len(rows):
        return rows
    for key in _candidates(owner):
        names = owner[key]
        by_row = type(names[0]) is list
        first = names[0] if by_row else names
        if type(first) is not list or len(first) < 2 or "" in first:
            continue
        if key not in NAME_KEYS and not _are_the_classes(first, schema):
            continue
        if by_row:
            if len(names) == len(rows):
                return _named(rows, names, by_row=True)
        elif tuple(names) == schema.classes:
            return rows
        elif len(names) != len(rows) or (key in NAME_KEYS[:-1] and not columnar):
            return _named(rows, names, by_row=False)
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


def _candidates(owner: dict[Any, Any]) -> list[Any]:
    """The keys of the lists that may hold names, the likeliest first."""
    keys: list[Any] = []
    for key, value in owner.items():
        if type(value) in LISTS and len(value) and key not in FIELDS:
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


def _named(rows: FoundScores, names: Any, *, by_row: bool) -> FoundScores:
    if isinstance(rows, SlicedScores):
        return rows.then(partial(_attach, names, by_row))
    return _attach(names, by_row, rows, 0)


def _attach(names: Any, by_row: bool, rows: SentScores, start: int) -> SentScores:
    if type(rows) is np.ndarray and rows.ndim == 2:
        rows = rows.tolist()
    if type(rows) is not list:
        return rows
    return list(map(named_row, names[start : start + len(rows)] if by_row else repeat(names), rows))


def named_row(names: Any, row: Any) -> Any:
    if type(row) is type(names) is list and len(row) == len(names) > 0 and type(row[0]) is not dict:
        return NamedRow(names, row)
    return row
