"""The columns of a multi-label model, and of one that gives verdicts.

Here a table may lack some classes, and its scores need not sum to 1. Only the names can tell.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monitor.config.inputs import InputConfig
from monitor.errors import ScoreError, show
from monitor.formats.answers import TRUTHS, verdicts_by_name
from monitor.formats.bodies.layouts import as_verdict_body, find_rows
from monitor.formats.bodies.tensors import SCORE_NAMES
from monitor.formats.cells import numbers_or_blanks
from monitor.formats.message import lookup
from monitor.formats.ordering import NamedRow, SentScores, pair_keys
from monitor.formats.schema import FIELDS, VERDICT_FIELDS, Schema
from monitor.formats.tables.columns import (
    Columns,
    configured_column,
    find_columns,
    find_fields,
    one_column,
    row_classes,
)
from monitor.formats.tables.files import first_table
from monitor.formats.tables.jsonlines import JsonTable
from monitor.formats.tables.table import MOST, Sample, find_column
from monitor.formats.tables.words import Pattern, mentions_score, patterns, truth_rank
from monitor.names import squeezed


@dataclass(frozen=True)
class ClassColumns(Columns):
    """The scores of some classes, or of none where verdicts stand in their place."""

    @property
    def is_single(self) -> bool:
        return False

    def fit(self, schema: Schema) -> Schema:
        return schema

    def rows(self, cells: Callable[[str], Any], schema: Schema) -> SentScores:
        count = len(cells(next(iter([*self.scores, *self.fields.values()]))))
        scores = np.full((count, len(schema.classes)), np.nan)
        for column, name in zip(self.scores, self.classes, strict=True):
            scores[:, schema.classes.index(name)] = numbers_or_blanks(cells(column))
        return scores

    def describe(self, schema: Schema) -> str:
        read = [f"{show(self.scores)} as scores"] * bool(self.scores)
        by_field: dict[str, list[str]] = {}
        for key, column in self.fields.items():
            by_field.setdefault(schema.field_of(key), []).append(column)
        for field, names in by_field.items():
            read.append(f"{show(names if len(names) > 1 else names[0])} as {field}")
        return ", ".join(read)


def any_columns(sample: Sample, schema: Schema) -> Columns:
    """As `find_columns`, for a model of any kind."""
    if not (schema.multi_label or schema.reads_verdicts):
        return find_columns(sample, schema)
    found: Columns = ClassColumns([])
    if schema.multi_label and schema.reads_scores:
        found = class_scores(sample, schema.classes, schema.input)
    fields = find_fields(sample, schema, found.scores)
    said = "verdict" in {schema.field_of(key) for key in fields}
    if not schema.multi_label and schema.reads_scores:  # Only some versions give verdicts.
        try:
            return find_columns(sample, schema)
        except ScoreError:
            if not said:
                raise
    if found.scores or said:
        return replace(found, fields=fields)
    if schema.reads_scores:
        raise ScoreError(
            f"no column among {show(sample.names)} scores any of {show([*schema.classes])}. Name "
            "each p_<class>, or name yours with --class-columns (input.names in a config)"
        )
    wanted = schema.keys_of("verdict")[0] + "_<class>" * schema.multi_label
    raise ScoreError(
        f"the reference has verdicts, but there is no column {wanted!r} among "
        f"{show(sample.names)}. Name yours with --verdict-column (input.verdict in a config)"
    )


def class_scores(sample: Sample, classes: Collection[str], settings: InputConfig) -> Columns:
    """Columns that are all named alike, such as p_toxic and p_insult, or one of whole rows."""
    if not sample.headed:
        whole = len(sample.names) == len(classes)
        return ClassColumns(sample.names, [*classes]) if whole else ClassColumns([])
    if (given := configured_column(sample, classes, settings)) and given.nested:
        return given
    named = {
        name: column
        for name, key in settings.names.items()
        if name in classes and (column := find_column(sample.names, key))
    }
    sets = _score_sets(sample, classes, settings)
    if not (sets or named):
        nested = [name for name in sample.names if mentions_score(name) and sample.nested(name)]
        return one_column(sample, nested[0], classes) if len(nested) == 1 else ClassColumns([])
    if len(sets) > 1 and sets[0].keys() - named.keys():
        raise ScoreError(
            f"the scores may be in {show([*sets[0].values()])} or in {show([*sets[1].values()])}. "
            "Name them with --class-columns (input.names in a config)"
        )
    found = next(iter(sets), {}) | named
    for column in found.values():
        find_column(sample.names, column)  # Refuses a name that two columns share.
    return ClassColumns([*found.values()], [*found])


def _score_sets(
    sample: Sample, classes: Collection[str], settings: InputConfig
) -> list[dict[str, str]]:
    """Each class's column, under the likeliest way of naming them and any that is as likely."""
    ours = {name: name for name in classes} | {settings.names.get(n, n): n for n in classes}
    fields = {getattr(settings, field) or field for field in (*FIELDS, *VERDICT_FIELDS)}
    names, ranked = [name for name in sample.names if name not in fields], []
    for pattern, columns in patterns(names, ours, squeezed).items():
        start, fractions = pattern.before[:-1], any(map(sample.has_fractions, columns.values()))
        worded = pattern.means_score or (start in SCORE_NAMES and not pattern.after)
        # A class's bare name may as well head its labels or its grades.
        if (worded and start not in fields) or (pattern.is_bare and fractions):
            found = {ours[name]: column for name, column in columns.items()}
            ranked.append(((fractions, pattern.is_own, len(found)), found))
    best = max((rank for rank, _ in ranked), default=None)
    return [found for rank, found in ranked if rank == best]


def labelled_classes(sample: Sample, settings: InputConfig) -> list[str]:
    """Those with a column label_<class> of yes and no, unless there is a column `label`."""
    start = settings.label or "label"
    if find_column(sample.names, start) and settings.verdict != start:
        return []
    found = {
        column: name
        for column in sample.names
        for mark in "_ "
        if (name := Pattern(start.lower() + mark, "").class_in(column))
    }
    return [
        name
        for column, name in found.items()
        if truth_rank(name) < 2 and name not in FIELDS  # as label_true and label_id are no class's
        if sum(label in TRUTHS for label in sample.labels(column)) >= MOST * len(sample)
    ]


def answered_classes(
    sample: Sample, labelled: list[str], schema: Schema
) -> tuple[list[str], list[str]]:
    """The classes with scores, in their order, and the others that have verdicts."""
    columns = class_scores(sample, labelled, schema.input)
    scored = columns.classes
    if columns.nested:
        keys, width = row_classes(sample, columns)
        found = {schema.position(key) for key in keys} if keys else range(width)
        scored = [name for at, name in enumerate(labelled) if at in found]
    fields = find_fields(sample, schema, columns.scores)
    own = {schema.class_fields.get(key) for key in fields}
    said = [n for at, n in enumerate(labelled) if ("verdict", at) in own or "verdict" in fields]
    return scored, [name for name in said if name not in scored]


def left_aside(source: Any, schema: Schema) -> list[str]:
    """The classes that the first row of a multi-label model's file has, but its reference lacks."""
    return [name for name in first_classes(source, schema) if schema.position(name) is None]


def first_classes(source: Any, schema: Schema) -> list[str]:
    """Those that a file's first row scores or gives verdicts for, as it spells them.

    Unless the schema has some of them, only the usual names and layouts show which they are.
    """
    with first_table(source, schema.input) as table:
        sample = Sample(table)
        if isinstance(table, JsonTable) and (keys := _keyed_classes(table.first, schema)):
            return keys
        for name in filter(sample.nested, sample.names):
            key = "verdict" if name in ("verdict", schema.input.verdict) else "scores"
            if (key == "verdict" or mentions_score(name)) and (
                keys := _keyed_classes({key: sample.nested(name)[0]}, schema)
            ):
                return keys
        columns = class_scores(sample, schema.classes, schema.input)
        holds = sample.has_fractions if schema.input.logits else sample.holds_probabilities
        names = [name for name in sample.names if name not in (*FIELDS, *VERDICT_FIELDS)]
        alike = patterns(columns.scores, columns.classes, squeezed)
        own = Pattern("p_" if any(name.startswith("p_") for name in names) else "", "")
        pattern = max(alike, key=lambda each: len(alike[each]), default=own)
        scored = (pattern.class_in(name) for name in names if holds(name) or sample.nested(name))
        said = map(Pattern("verdict_", "").class_in, names)
        return list(dict.fromkeys(filter(None, (*said, *scored))))


def _keyed_classes(document: Any, schema: Schema) -> list[str]:
    if type(document := as_verdict_body(document)) is dict:
        said = (verdicts_by_name(lookup(document, key)) for key in schema.keys_of("verdict"))
        if verdicts := next((each for each in said if type(each) is dict), None):
            return list(map(str, verdicts))
    with suppress(ScoreError, LookupError, TypeError):
        # With classes that no row has, every row stays as it was sent.
        rows = find_rows(document, Schema(("", " "), input=schema.input, multi_label=True))
        row = rows[0] if type(rows) is list else None
        if type(row) is list:
            return [str(entry[keys[0]]) for entry in row if (keys := pair_keys(entry, schema))]
        return list(map(str, row.names if type(row) is NamedRow else row or ()))
    return []
