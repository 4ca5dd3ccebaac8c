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
from monitor.formats.tables.words import Pattern, mentions_score, patterns, truth_rank, words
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
    named = {find_column(sample.names, key): name for name, key in settings.names.items()}
    given_columns = {name: column for column, name in named.items() if column and name in classes}
    ours = {name: name for name in classes} | {settings.names.get(n, n): n for n in classes}
    others = [
        *(*FIELDS, *VERDICT_FIELDS),
        *filter(None, (getattr(settings, field) for field in (*FIELDS, *VERDICT_FIELDS))),
    ]
    sets = {}
    for pattern, alike in patterns(
        [n for n in sample.names if n not in others], ours, squeezed
    ).items():
        if pattern.before[:-1] not in others and (
            pattern.is_bare
            or pattern.means_score
            or (pattern.before[:-1] in SCORE_NAMES and not pattern.after)
        ):
            columns = {
                column: ours[name]
                for name, column in alike.items()
                if pattern.is_own or _holds_scores(sample, column, settings)
            }
            fractions = any(map(sample.has_fractions, columns))
            sets[pattern] = (fractions, pattern.is_own, len(columns)), columns
    best = max((rank for rank, columns in sets.values() if columns), default=None)
    tied = [columns for rank, columns in sets.values() if rank == best]
    if not (tied or given_columns):
        nested = [name for name in sample.names if mentions_score(name) and sample.nested(name)]
        return one_column(sample, nested[0], classes) if len(nested) == 1 else ClassColumns([])
    if len(tied) > 1 and len(given_columns) < len(tied[0]):
        raise ScoreError(
            f"the scores may be in {show([*tied[0]])} or in {show([*tied[1]])}. Name them with "
            "--class-columns (input.names in a config)"
        )
    by_class = {name: column for each in tied[:1] for column, name in each.items()} | given_columns
    for column in by_class.values():
        find_column(sample.names, column)  # Refuses a name that two columns share.
    return ClassColumns([*by_class.values()], [*by_class])


def _holds_scores(sample: Sample, column: str, settings: InputConfig) -> bool:
    """A class's bare name may as well head its labels or its grades."""
    if settings.logits or (len(words(column)) > 1 and mentions_score(column)):
        return sample.is_numeric(column)
    return not len(sample) or sample.holds_probabilities(column)


def labelled_classes(sample: Sample, settings: InputConfig) -> list[str]:
    """Those with a column label_<class> of yes and no, unless there is a column `label`."""
    start = settings.label or "label"
    if find_column(sample.names, start) and settings.verdict != start:
        return []
    return [
        name[len(start) + 1 :]
        for name in sample.names
        if find_column([name[: len(start) + 1] + "x"], f"{start}_x") and name[len(start) + 1 :]
        if truth_rank(name[len(start) + 1 :]) < 2 and name[len(start) + 1 :] not in FIELDS
        if sum(label in TRUTHS for label in sample.labels(name)) >= MOST * len(sample)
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
            wanted = name in ("verdict", schema.input.verdict) or mentions_score(name)
            key = "verdict" if name in ("verdict", schema.input.verdict) else "scores"
            if wanted and (keys := _keyed_classes({key: sample.nested(name)[0]}, schema)):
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
