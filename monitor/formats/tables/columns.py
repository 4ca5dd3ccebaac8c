"""Which columns of a table hold the scores of a model's classes, and which the other fields.

The usual names and those in the config come first. Any other is taken only if its name and its
values both say that it holds scores, and no other column's do.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.arrays import Floats
from monitor.errors import ScoreError
from monitor.formats.bodies.class_names import NAME_KEYS
from monitor.formats.bodies.layouts import cell_rows
from monitor.formats.cells import numbers
from monitor.formats.ordering import Singles, ordered
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import FIELDS, Schema, loose
from monitor.formats.tables.sample import MOST, Sample, flag, listed
from monitor.formats.tables.table import find_column
from monitor.formats.tables.words import (
    Pattern,
    means_prediction,
    means_score,
    mentions_score,
    patterns,
    truth_rank,
)
from monitor.quantify.scores import sum_tolerance, unusable

_FEWEST_ROWS = 10  # from which a pattern in the values is no accident


@dataclass(frozen=True)
class Columns:
    scores: list[str]  # one for each class in order, or a single one
    of_class: str | None = None  # whose score a single column holds, if its name says so
    path: str = ""  # to the scores inside a nested cell
    nested: bool = False  # whether each cell of a single column holds a whole row
    class_names: str | None = None  # the column that names the scores in those cells
    spare: list[str] = field(default_factory=list)  # named like a class's, but of none
    fields: Mapping[str, str] = field(default_factory=dict)

    def describe(self, schema: Schema) -> str:
        if self.nested:
            order = "by name or in the order" if not self.class_names else "by name, of"
            scores = f"{show(self.scores[0])} as the scores {order} {show([*schema.classes])}"
        elif len(self.scores) == 1:
            scores = (
                f"{show(self.scores[0])} as the score of {show(self.of_class or schema.positive)}"
            )
        else:
            scores = f"{show(self.scores)} as the scores of {show([*schema.classes])}"
        return ", ".join([scores, *(f"{show(name)} as {key}" for key, name in self.fields.items())])


def find_columns(sample: Sample, schema: Schema) -> Columns:
    """Raises ScoreError, with the likely columns, unless there is just one reading."""
    found = _named(sample, schema) if sample.headed else _by_position(sample, schema)
    found = replace(found, fields=find_fields(sample, schema, found.scores) | dict(found.fields))
    for name in found.scores if len(set(sample.names)) < len(sample.names) else ():
        find_column(sample.names, name)  # Refuses a name that two columns share.
    if found.spare:
        refuse_new_class(
            sample.matrix(found.scores), {name: sample.numbers(name) for name in found.spare}
        )
    if len(found.scores) == 1 and not found.nested:
        if (column := long_format(sample, found.scores[0], schema)) is not None:
            raise ScoreError(
                f"each row seems to hold the score of one class, the one in {show(column)}. "
                "Pivot the table, so that each class has a column"
            )
        if found.of_class is None and found.scores[0] != schema.input.scores:
            _refuse_confidence(sample, found.scores[0], schema)
    elif found.nested:
        found = replace(found, class_names=names_column(sample, found.scores[0], schema))
    return found


def find_fields(sample: Sample, schema: Schema, scores: list[str]) -> dict[str, str]:
    others = [name for name in sample.names if name not in scores]
    fields: dict[str, str] = {}
    for key in schema.fields:
        for name in schema.keys_of(key):
            if key not in fields and (column := find_column(others, name)):
                fields[key] = column
    if "label" in schema.fields and "label" not in (*fields, *schema.paths) and schema.joins_labels:
        truths = [name for name in others if truth_rank(name) == 2]
        if len(truths) == 1 and _holds_classes(sample, truths[0], schema):
            fields["label"] = truths[0]
    return fields


def _by_position(sample: Sample, schema: Schema) -> Columns:
    """Without a header, the columns are the classes in order."""
    if chosen := _configured(sample, schema):
        return chosen
    names = [name for name in sample.names if name != schema.input.label]
    whole = [name for name in names if not sample.has_fractions(name)]
    if len(whole) == 1 < len(names) and whole[0] in (names[0], names[-1]):
        # Beside fractions, whole numbers are a label or an id, unless a class never scores.
        spare = len(names) == 2 or len(names) > len(schema.classes)
        names = [name for name in names if name not in whole] if spare else names
    if len(names) in (1, len(schema.classes)):
        return Columns(names)
    raise ScoreError(
        f"no header says which of {len(names)} columns score {show([*schema.classes])}. "
        "Write one, or save only the scores"
    )


def _configured(sample: Sample, schema: Schema) -> Columns | None:
    if wanted := schema.input.scores:
        if column := find_column(sample.names, wanted):
            of_class = next((each.of_class for each in _singles(sample, schema, [column])), None)
            return Columns([column], of_class, nested=bool(sample.nested(column)))
        start, _, path = wanted.partition(".")
        if path and (column := find_column(sample.names, start)) and sample.nested(column):
            return Columns([column], path=path, nested=True)
    return _spelled(sample, schema.spellings[0]) if schema.input.names else None


def _spelled(sample: Sample, keys: tuple[str, ...]) -> Columns | None:
    if find_column(sample.names, keys[0]) is None:
        return None
    columns = [column for key in keys if (column := find_column(sample.names, key)) is not None]
    return Columns(columns) if len(set(columns)) == len(keys) else None


def _named(sample: Sample, schema: Schema) -> Columns:
    if found := _configured(sample, schema):
        return found
    prefixed, bare = (
        _spelled(sample, tuple(f"{p}{c}" for c in schema.classes)) for p in ("p_", "")
    )
    if prefixed:
        return _with_spare(prefixed, Pattern("p_", ""), sample)
    sets = _class_sets(sample, schema)
    sound = [each for pattern, each in sets.items() if _are_scores(each, pattern, sample, schema)]
    if bare and (not sound or bare.scores in [each.scores for each in sound]):
        return _with_spare(bare, Pattern("", ""), sample)
    for usual in ("score", "scores"):
        column = find_column(sample.names, usual)
        if column and not (sound and _is_no_score(sample, column, sound[0])):
            return Columns([column], nested=bool(sample.nested(column)))
    worded = [each for pattern, each in sets.items() if pattern.mentions_score]
    for candidates in (sound, _whole_rows(sample, schema), worded, _singles(sample, schema)):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise ScoreError(
                f"the scores may be in {show(candidates[0].scores)} or in "
                f"{show(candidates[1].scores)}. Add {_remedy(candidates[0].scores, schema)}, "
                "or the like"
            )
    raise _no_scores(sample, schema)


def _class_sets(sample: Sample, schema: Schema) -> dict[Pattern, Columns]:
    """Numbers in a column for each class, all named alike, such as prob_0 and prob_1."""
    return {
        pattern: _with_spare(Columns([columns[name] for name in schema.classes]), pattern, sample)
        for pattern, columns in patterns(sample.names, schema.classes).items()
        if len(columns) == len(schema.classes) and all(map(sample.is_numeric, columns.values()))
    }


def _are_scores(columns: Columns, pattern: Pattern, sample: Sample, schema: Schema) -> bool:
    if not any(map(sample.has_fractions, columns.scores)):
        return False  # such as a one-hot encoding
    return (schema.input.logits and pattern.mentions_score) or sample.sum_to_one(columns.scores)


def _is_no_score(sample: Sample, column: str, beside: Columns) -> bool:
    """Whether a `score` is some other number, or only the highest of the scores beside it."""
    if not sample.holds_probabilities(column):
        return not sample.nested(column)
    return np.allclose(sample.numbers(column), sample.matrix(beside.scores).max(axis=1), 0, 0.01)


def _with_spare(columns: Columns, pattern: Pattern, sample: Sample) -> Columns:
    others = set(sample.names) - {*columns.scores, *FIELDS}
    spare = [name for name in sample.names if name in others and pattern.class_in(name)]
    if pattern.is_bare:  # Every feature fits this pattern.
        spare = [name for name in spare if sample.holds_probabilities(name)]
    return replace(columns, spare=[name for name in spare if sample.is_numeric(name)])


def _whole_rows(sample: Sample, schema: Schema) -> list[Columns]:
    """Columns of lists, mappings or vectors that are rows of scores."""
    found = []
    for name in filter(mentions_score, sample.names):
        try:
            rows = cell_rows(sample.nested(name), schema)
            if not len(rows) or type(rows) is Singles:
                continue
            scores = np.array([numbers(ordered(row, schema)) for row in rows])
        except RefusedError:
            continue
        if schema.input.logits or (~unusable(scores)).mean() > 1 / 2:
            found.append(Columns([name], nested=True))
    return found


def _singles(sample: Sample, schema: Schema, among: list[str] | None = None) -> list[Columns]:
    """Columns that hold the score of one of two classes."""
    if len(schema.classes) != 2:
        return []
    holds = sample.has_fractions if schema.input.logits else sample.holds_probabilities
    names = among or [name for name in sample.names if holds(name)]
    found = {
        column: Columns([column], name, spare=_spare_beside(column, pattern, sample, among))
        for pattern, columns in patterns(names, schema.classes).items()
        for name, column in columns.items()
        # pandas calls any nameless column 0.
        if pattern.means_score or (pattern.is_bare and column != "0")
    }
    if among is None:
        plain = [name for name in names if means_score(name) or sample.names == [name] == ["0"]]
        found = {name: Columns([name]) for name in plain} | found
    return list(found.values())


def _spare_beside(column: str, pattern: Pattern, sample: Sample, among: object) -> list[str]:
    return [] if among else _with_spare(Columns([column]), pattern, sample).spare


def refuse_new_class(scores: Floats, spare: Mapping[str, Floats]) -> None:
    """Refuses if further columns hold what the scores leave of 1."""
    slack = sum_tolerance(scores.shape[1])
    with np.errstate(invalid="ignore", over="ignore"):
        left = 1 - scores.sum(axis=1)
        if not (left > slack).any():
            return
        within = [name for name, values in spare.items() if np.mean(values > left + slack) < 0.01]
        filled = np.abs(left - sum(spare[name] for name in within)) <= slack
    if within and filled[left > slack].mean() > MOST and filled[np.isfinite(left)].mean() > MOST:
        raise ScoreError(
            f"{show(within)[1:-1]} holds the scores of a class that the reference lacks. "
            "Give a reference that has every class"
        )


def long_format(sample: Sample, column: str, schema: Schema) -> str | None:
    """The column of classes, if each scored item is spread over a row for each class."""
    width, scores = len(schema.classes), sample.numbers(column)
    items = min(len(scores), 400) // width
    if not items or unusable(scores[: items * width].reshape(items, width)).any():
        return None
    for name in sample.names:
        positions = list(map(schema.position, sample.cells(name)[: items * width]))
        groups = (
            set(positions[start : start + width]) for start in range(0, len(positions), width)
        )
        if name != column and all(group == set(range(width)) for group in groups):
            return name if items > 1 or name != "label" or not schema.table else None
    return None


def names_column(sample: Sample, scores: str, schema: Schema | None) -> str | None:
    """The column that lists each row's classes, beside the one that lists its scores."""
    for name in sample.names:
        first = next(iter(sample.nested(name)), None) if name != scores else None
        if type(first) is list and len(first) > 1:
            classes = schema and {schema.class_name(str(each)) for each in first} == {
                *schema.classes
            }
            if name in NAME_KEYS or (classes and type(first[0]) is str and "." not in first[0]):
                return name
    return None


def is_confidence(sample: Sample, scores: str, classes: str, schema: Schema) -> bool:
    """Whether even the rows of the negative class score a half or more."""
    if schema.positive is None or len(schema.classes) != 2 or schema.input.logits:
        return False
    values = sample.numbers(scores)
    if (values < 0.5).any():
        return False
    negative = loose(schema.classes[1 - schema.positive_index])
    return sample.labels(classes).count(negative) >= _FEWEST_ROWS


def _refuse_confidence(sample: Sample, column: str, schema: Schema) -> None:
    for name in filter(means_prediction, sample.names) if sample.headed else sample.names:
        if name not in (column, schema.input.label) and is_confidence(sample, column, name, schema):
            raise ScoreError(
                f"no {show(column)} is under 0.5, whatever {show(name)} is, so it is the "
                "confidence in the predicted class. Save every class's score. If it is always "
                f"that of {show(schema.positive)}, add {_remedy([column], schema)}"
            )


def _holds_classes(sample: Sample, name: str, schema: Schema) -> bool:
    return set(sample.labels(name)) <= {"", *map(loose, schema.classes)}


def _remedy(columns: list[str], schema: Schema) -> str:
    if len(columns) != len(schema.classes):
        return flag("--score-column", columns[0], "input.scores")
    pairs = ",".join(
        f"{name}={column}" for name, column in zip(schema.classes, columns, strict=True)
    )
    return flag("--class-columns", pairs, "input.names")


def _no_scores(sample: Sample, schema: Schema) -> ScoreError:
    likely, names = sample.likely_scores(), set(sample.names)
    keys = max(schema.spellings, key=lambda keys: len(names.intersection(keys)))
    missing = [key for key in keys if key not in names]
    remedy = "Name a column p_<class> for each class"
    per_class = [name for name in sample.names if name in likely[: len(schema.classes)]]
    if len(per_class) == len(schema.classes) and sample.sum_to_one(per_class):
        remedy = f"If this is the right order, add {_remedy(per_class, schema)}"
    elif likely and (len(schema.classes) == 2 or sample.nested(likely[0])):
        remedy = f"If {show(likely[0])} holds the scores, add {_remedy(likely[:1], schema)}"
    elif len(schema.classes) == 2:
        remedy += ". A single `score` column, of positive_class, also does"
    return ScoreError(
        f"no column {show(missing)[1:-1]} among {listed(sample.names, likely)}. {remedy}"
    )
