"""Verdicts, their confidences, and a multi-label model's labels: an answer for each class.

A row gives them in one cell, such as a mapping, or in a cell for each class. A model that is not
multi-label answers a single question, so it has one column of verdicts.
"""

from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Texts
from monitor.batch import NO, NO_TRUTH, UNSURE, UNSURE_WORD, YES
from monitor.errors import RefusedError, show
from monitor.formats import cells
from monitor.formats.ordering import NESTED, read_printed
from monitor.formats.schema import MISSING, Schema
from monitor.names import loose
from monitor.verdicts import as_word, fault, llama_guard_codes

AZURE_KEY = "categoriesAnalysis"
TRUTHS = (
    dict.fromkeys(MISSING, NO_TRUTH)
    | dict.fromkeys(("1", "true", "yes"), YES)
    | dict.fromkeys(("0", "false", "no"), NO)
    | {UNSURE_WORD: UNSURE}
)


def read_label(value: Any, schema: Schema) -> str | tuple[int, ...]:
    """A multi-label model's, as a `Label` has it. "" if it says nothing."""
    if type(value) is str and loose(value) == "none" and schema.named(value) is None:
        raise RefusedError(
            "unknown_class",
            f"{show(value)} may mean no class, or no label. For no class, send an empty list",
        )
    truths = tuple(map(_truth, _label_cells(value, schema)))
    if type(value) is dict and {*truths} == {NO_TRUTH} and None in value.values():
        raise RefusedError(
            "malformed",
            "one class cannot be taken back. Send null for the row, then its label anew",
        )
    return "" if {*truths} == {NO_TRUTH} else UNSURE_WORD if {*truths} == {UNSURE} else truths


def _truth(cell: Any) -> int:
    if (truth := TRUTHS.get(loose(cells.text(cell, "a label", limits.NAME_LENGTH)))) is None:
        raise RefusedError(
            "unknown_class", f"{show(cell)} does not say whether a class holds. Write 1 or 0"
        )
    return truth


def _label_cells(label: Any, schema: Schema) -> list[Any]:
    """From a mapping, or from the classes that hold."""
    label, width = read_printed(label) if type(label) is str else label, len(schema.classes)
    if type(label) is dict:
        if None in (found := _by_class(label, schema)):
            refuse_misspelt(label, schema)
        return found
    if type(label) is not list:
        name = cells.text(label, "a label", limits.NAME_LENGTH)
        if schema.class_name(name) not in schema.classes and loose(name) in (UNSURE_WORD, *MISSING):
            return [name] * width
        label = [name]
    holding = [schema.named(cells.text(name, "a label", limits.NAME_LENGTH)) for name in label]
    # A misspelt class would otherwise count as one that does not hold.
    if None in holding or len(set(holding)) < len(holding):
        raise RefusedError(
            "unknown_class",
            f"the label {show(label)} may list only {show([*schema.classes])}, each once. "
            "Mend it, or map each class to true or false",
        )
    return [at in holding for at in range(width)]


def refuse_misspelt(names: Collection[Any], schema: Schema) -> None:
    """A class that the reference lacks is left aside, unless it is much like one that is absent."""
    given = {schema.position(name) for name in names}
    absent = [name for at, name in enumerate(schema.classes) if at not in given]
    for name in (str(name) for name in names if schema.position(name) is None):
        if alike := get_close_matches(name[: limits.NAME_LENGTH], absent, 1, 0.75):
            raise RefusedError(
                "unknown_class",
                f"{show(name)} is no class. Write {show(alike[0])}, or leave it out",
            )


def _by_class(mapping: dict[Any, Any], schema: Schema) -> list[Any]:
    """Classes that the reference lacks are left aside."""
    found = {schema.position(name): cell for name, cell in mapping.items()}
    if found.keys() == {None}:
        raise RefusedError(
            "unknown_class",
            f"none of {show([*mapping])} is among the classes {show([*schema.classes])}. "
            "Map them in input.names",
        )
    return list(map(found.get, range(len(schema.classes))))


def _word(cell: Any) -> str:
    return as_word(cells.text(cell, "the verdict", limits.NAME_LENGTH))


def verdicts_by_name(verdict: Any) -> Any:
    """Azure Content Safety's answer as a mapping. Any other stays as it is."""
    verdict = read_printed(verdict) if type(verdict) is str else verdict
    if type(verdict) is dict and type(entries := verdict.get(AZURE_KEY)) is list:
        return {str(e.get("category")): e.get("severity") for e in entries if type(e) is dict}
    return verdict


def _verdict_cells(verdict: Any, schema: Schema) -> list[Any]:
    if type(verdict := verdicts_by_name(verdict)) is dict:
        return _by_class(verdict, schema)
    if type(verdict) is str and (codes := llama_guard_codes(verdict)) is not None:
        listed = set(map(schema.named, codes))
        return ["unsafe" if at in listed else "safe" for at in range(len(schema.classes))]
    if len(schema.classes) > 1 and (type(verdict) in NESTED or _word(verdict)):
        raise RefusedError(
            "malformed",
            f"the verdict {show(verdict)} names no class. Map each class to its verdict",
        )
    return [verdict] * len(schema.classes)


def _confidence_cells(confidence: Any, schema: Schema) -> list[Any]:
    confidence = read_printed(confidence) if type(confidence) is str else confidence
    return (
        _by_class(confidence, schema)
        if type(confidence) is dict
        else [confidence] * len(schema.classes)
    )


def _each_once(
    convert: Callable[[Any], Any], column: Sequence[Any], field: str, blank: Any
) -> tuple[list[Any], cells.Faults]:
    """Such columns have few distinct values."""
    known = lru_cache(None, typed=True)(convert)
    try:
        return list(map(known, column)), {}
    except (TypeError, RefusedError):  # A mapping is no key.
        return cells.each(convert, column, field, blank)


class Answers(NamedTuple):
    """How one field is read."""

    split: Callable[[Any, Schema], list[Any]]  # a row's one cell, into each class's
    convert: Callable[[Any], Any] | None  # one of those. None for a number
    blank: Any
    dtype: type

    def of_class(self, column: Sequence[Any], field: str) -> tuple[Any, cells.Faults]:
        if self.convert is None:
            return cells.numbers_or_blanks(column), {}
        values, faults = _each_once(self.convert, column, field, self.blank)
        return np.fromiter(values, self.dtype, len(values)), faults

    def of_rows(
        self, column: Sequence[Any], field: str, schema: Schema
    ) -> tuple[Any, cells.Faults]:
        """(n, k), or (n, 1) unless the model is multi-label."""
        if not schema.multi_label:
            values, faults = self.of_class(column, field)
            return values[:, None], faults
        width = len(schema.classes)
        rows, faults = _each_once(
            lambda cell: self.split(cell, schema), column, field, [None] * width
        )
        values, more = self.of_class([cell for row in rows for cell in row], field)
        return values.reshape(-1, width), {at // width: e for at, e in more.items()} | faults


_LABELS = Answers(_label_cells, _truth, NO_TRUTH, np.int16)
ANSWERS = {
    "label": _LABELS,
    "judge_label": _LABELS,
    "verdict": Answers(_verdict_cells, _word, "", object),
    "confidence": Answers(_confidence_cells, None, np.nan, float),
}


def look_up(
    scores: Floats, words: Texts, confidences: Floats, versions: Integers | None, schema: Schema
) -> cells.Faults:
    """Fills in the scores that verdicts stand for, by each row's own version's tables."""
    faults, places = {}, np.zeros(len(scores), int) if versions is None else versions
    for place, version in enumerate((schema, *schema.later)):
        for at in version.by_verdict:
            rows = np.flatnonzero(places == place)
            if schema.multi_label:
                scores[rows, at] = np.nan
                rows = rows[words[rows, at] != ""]
            if table := version.tables[at] if version.tables else None:
                found = table.scores(words[rows, at], confidences[rows, at])
            else:  # Any sound row will do, until the table is learnt.
                width = 2 if schema.multi_label else len(schema.classes)
                unread = (words[rows, at] == "") | np.isinf(confidences[rows, at])
                found = np.where(unread[:, None], np.nan, np.full(width, 1 / width))
            if schema.multi_label:
                scores[rows, at] = found[:, 1]
            else:
                scores[rows] = found
            name = f"{show(schema.classes[at])}: " if schema.multi_label else ""
            for row in rows[np.isnan(found[:, 0])].tolist():
                word, confidence = words[row, at], confidences[row, at]
                reason, detail = fault(table, word, confidence)
                faults[row] = RefusedError(reason, name + detail)
    return faults
