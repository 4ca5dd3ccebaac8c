"""Which columns of a table hold the scores, and which the other fields, going by their names.

The usual names and those in the config come first. Any other is taken only if its name and its
values both say that it holds scores, and no other column's do.
"""

import shlex
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from monitor.arrays import Floats
from monitor.batch import UNSURE_WORD
from monitor.config.inputs import InputConfig
from monitor.errors import RefusedError, ScoreError, show
from monitor.formats.bodies.layouts import cell_rows
from monitor.formats.cells import numbers
from monitor.formats.message import lookup
from monitor.formats.ordering import (
    NAME_KEYS,
    NamedRow,
    SentScores,
    named_row,
    ordered,
    read_printed,
    vector_values,
)
from monitor.formats.schema import AS_VERDICTS, FIELDS, Schema
from monitor.formats.tables.table import MOST, Sample, UnclearError, find_column
from monitor.formats.tables.words import (
    Pattern,
    means_class,
    means_prediction,
    means_score,
    mentions_score,
    patterns,
    truth_rank,
)
from monitor.names import loose, squeezed
from monitor.quantify.scores import sum_tolerance, unusable
from monitor.reference import NEAR_HALF

_FEWEST_ROWS = 10  # from which a pattern in the values is no accident
NAME_THE_SCORES = (
    "Name a column p_<class> for each class, or name yours with --class-columns or "
    "--score-column (input.names or input.scores in a config). " + AS_VERDICTS
)


@dataclass(frozen=True)
class Columns:
    scores: list[str]  # one for each class, or a single one
    classes: list[str] = field(default_factory=list)  # of each of those, if its name says so
    nested: bool = False  # whether each cell of a single column holds a whole row
    path: str = ""  # to the scores inside such a cell
    class_names: str | None = None  # the column that names the scores in those cells
    spare: list[str] = field(default_factory=list)  # named like a class's, but of none
    fields: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_single(self) -> bool:
        """Whether a row has one number, for one of two classes."""
        return len(self.scores) == 1 and not self.nested

    @property
    def needed(self) -> list[str]:
        return [*self.scores, *self.spare, *filter(None, [self.class_names])]

    def fit(self, schema: Schema) -> Schema:
        """The schema under which a single score is that of the class in its column's name."""
        return replace(schema, positive=self.classes[0]) if len(self.classes) == 1 else schema

    def rows(self, cells: Callable[[str], Any], schema: Schema) -> SentScores:
        """`cells` gives a column by its name."""
        if not self.nested:
            scores = np.column_stack([numbers(cells(name)) for name in self.scores])
            _refuse_new_class(scores, {name: numbers(cells(name)) for name in self.spare})
            return scores[:, 0] if self.is_single else scores
        whole = _parsed(cells(self.scores[0]))
        rows = cell_rows(
            [lookup(cell, self.path) for cell in whole] if self.path else whole, schema
        )
        if self.class_names is None or type(rows) is not list:
            return rows
        return list(map(named_row, _parsed(cells(self.class_names)), rows))

    def describe(self, schema: Schema) -> str:
        first, classes = show(self.scores[0]), show([*schema.classes])
        if self.nested:
            order = "by name, of" if self.class_names else "by name or in the order"
            scores = f"{first} as the scores {order} {classes}"
        elif self.is_single:
            scores = f"{first} as the score of {show(self.fit(schema).positive)}"
        else:
            scores = f"{show(self.scores)} as the scores of {classes}"
        return ", ".join([scores, *(f"{show(name)} as {key}" for key, name in self.fields.items())])


def _parsed(cells: Any) -> list[Any]:
    return [read_printed(cell) if type(cell) is str else cell for cell in cells]


def find_columns(sample: Sample, schema: Schema) -> Columns:
    """With the scores in the model's order. Raises ScoreError unless there is just one reading."""
    classes = schema.classes
    readings = (
        named_scores(sample, classes, schema.input) if sample.headed else [_bare(sample, schema)]
    )
    for each in readings:
        if spare := _spare(each, classes):
            known = sample.matrix([name for name in each.scores if name not in spare])
            _refuse_new_class(known, {name: sample.numbers(name) for name in spare})
    whole = [each for each in readings if len(each.classes) < 2 or {*classes} <= {*each.classes}]
    if len(whole) != 1:
        raise _unclear(sample, schema, whole)
    if len((found := whole[0]).classes) > 1:
        by_class = dict(zip(found.classes, found.scores, strict=True))
        found = Columns(
            [by_class[name] for name in classes], [*classes], spare=_spare(found, classes)
        )
    for name in found.scores if len(set(sample.names)) < len(sample.names) else ():
        find_column(sample.names, name)  # Refuses a name that two columns share.
    fields = find_fields(sample, schema, found.scores)
    if found.is_single:
        if (column := long_format(sample, found.scores[0], schema)) is not None:
            raise ScoreError(
                f"each row seems to hold the score of one class, the one in {show(column)}. "
                "Pivot the table, so that each class has a column"
            )
        if not found.classes and found.scores[0] != schema.input.scores:
            _refuse_confidence(sample, found.scores[0], fields.get("label"), schema)
    return replace(found, fields=fields)


def find_fields(sample: Sample, schema: Schema, scores: list[str]) -> dict[str, str]:
    others = [name for name in sample.names if name not in scores]
    fields: dict[str, str] = {}
    for key in schema.fields:
        for name in schema.keys_of(key):
            if key not in fields and (column := find_column(others, name)):
                fields[key] = column
    fields |= find_class_fields(others, schema)
    if "verdict" in fields and fields["verdict"] == fields.get("label"):
        del fields["verdict" if schema.reference else "label"]
        if schema.reference and (column := find_column(others, "verdict")):
            fields["verdict"] = column
    sought = "label" in schema.fields and schema.joins_labels and not schema.multi_label
    if sought and "label" not in (*fields, *schema.paths):
        truths = [name for name in others if truth_rank(name) == 2]
        if len(truths) == 1 and sample.kinds(truths[0]) <= {
            *map(loose, schema.classes),
            UNSURE_WORD,
        }:
            fields["label"] = truths[0]
    return fields


def find_class_fields(names: list[str], schema: Schema) -> dict[str, str]:
    """The column of each key such as label_<class>."""
    spelled = (
        {squeezed(name): name for name in names if name not in schema.class_fields}
        if schema.multi_label
        else {}
    )
    found = {
        key: key if key in names else spelled.get(squeezed(key)) for key in schema.class_fields
    }
    return {key: column for key, column in found.items() if column and find_column(names, column)}


def named_scores(
    sample: Sample,
    known: Collection[str],
    settings: InputConfig,
    usual: Collection[str] = ("score", "scores"),
) -> list[Columns]:
    """The readings that the names make likeliest, given some or all of the classes."""
    names = [name for name in sample.names if name != settings.label]
    if configured := _configured(sample, known, settings):
        return [configured]
    sets = _class_sets(sample, names, known)
    whole = {
        key: each
        for key, each in sets.items()
        if len({*known} & {*each.classes}) >= min(len(known), 2)
    }
    if own := [pattern for pattern in whole if pattern.is_own]:
        return [whole[max(own)]]  # "p_" before "p "
    sound = [
        each
        for pattern, each in whole.items()
        if any(map(sample.has_fractions, each.scores))  # and is no one-hot encoding
        if (settings.logits and pattern.mentions_score) or sample.sum_to_one(each.scores)
    ]
    if (bare := whole.get(Pattern("", ""))) and (bare in sound or not sound):
        return [bare]
    for column in filter(None, (find_column(names, name) for name in usual)):
        if not (sound and _is_no_score(sample, column, sound[0])):
            return [one_column(sample, column, known)]
    if sound:
        return sound
    nested = [
        one_column(sample, n, known) for n in filter(mentions_score, names) if sample.nested(n)
    ]
    if nested := [each for each in nested if settings.logits or _are_rows(sample, each)]:
        return nested
    if worded := [each for pattern, each in whole.items() if pattern.mentions_score]:
        return worded
    if partial := [each for each in sets.values() if sample.sum_to_one(each.scores)]:
        return partial
    holds = sample.has_fractions if settings.logits else sample.holds_probabilities
    singles = [one_column(sample, name, known) for name in names if len(known) <= 2 and holds(name)]
    return [
        each for each in singles if each.classes or means_score(each.scores[0]) or names == ["0"]
    ]


def configured_column(
    sample: Sample, known: Collection[str], settings: InputConfig
) -> Columns | None:
    """The one that input.scores names."""
    if wanted := settings.scores:
        if column := find_column(sample.names, wanted):
            return one_column(sample, column, known)
        start, _, path = wanted.partition(".")
        if path and (column := find_column(sample.names, start)) and sample.nested(column):
            return replace(one_column(sample, column, known), path=path)
    return None


def _configured(sample: Sample, known: Collection[str], settings: InputConfig) -> Columns | None:
    if given := configured_column(sample, known, settings):
        return given
    if not settings.names:
        return None
    theirs = {name: name for name in known} | settings.names
    found = {find_column(sample.names, key): name for name, key in theirs.items()}
    columns = [name for name in sample.names if name in found]
    named = [found[column] for column in columns]
    return Columns(columns, named) if len(columns) > 1 and {*settings.names} <= {*named} else None


def one_column(sample: Sample, column: str, known: Collection[str] = ()) -> Columns:
    """A column of whole rows, or of single scores."""
    if sample.nested(column):
        return Columns([column], nested=True, class_names=_names_column(sample, column, known))
    of_class = [
        name
        for pattern, columns in patterns([column], known if len(known) <= 2 else ()).items()
        for name in columns
        # pandas calls any nameless column 0.
        if pattern.means_score or (pattern.is_bare and column != "0")
    ]
    return Columns([column], of_class[-1:])


def _class_sets(sample: Sample, names: list[str], known: Collection[str]) -> dict[Pattern, Columns]:
    """Numbers in a column for each class, all named alike, such as prob_0 and prob_1."""
    sets = {}
    for pattern, named in patterns(names, known).items():
        telling = len(named) > 1 or pattern.is_bare or pattern.means_score
        if pattern.is_own or (
            telling and (not len(sample) or all(map(sample.is_numeric, named.values())))
        ):
            classes = {column: name for name, column in named.items()}
            alike = [name for name in names if pattern.class_in(name) and loose(name) not in FIELDS]
            further = _further(sample, classes, [n for n in alike if n not in classes], pattern)
            columns = [name for name in dict.fromkeys(names) if name in classes or name in further]
            if len(columns) > 1:
                sets[pattern] = Columns(
                    columns, [classes.get(c) or pattern.class_in(c) for c in columns]
                )
    return sets


def _further(
    sample: Sample, known: Collection[str], alike: list[str], pattern: Pattern
) -> set[str]:
    """The columns of classes that are not known, as against a feature's or a p_value.

    Their scores fit into what the known leave of 1. Unless named p_<class>, they help to fill it.
    """
    found, slack = set(), sum_tolerance(len(known) + len(alike))
    with np.errstate(invalid="ignore", over="ignore"):
        left = 1 - sample.matrix(known).sum(axis=1)
        for column in filter(sample.is_numeric, alike):
            score = sample.numbers(column)
            fits = np.mean((score >= 0) & (score <= left + slack)) > MOST
            fills = np.nansum(np.abs(left) - np.abs(left - score)) > 0
            logits = np.mean((left >= -slack) & (left <= 1)) <= MOST
            if (fits or logits) if pattern.is_own else (fits and fills):
                found.add(column)
    return found


def _is_no_score(sample: Sample, column: str, beside: Columns) -> bool:
    """Whether a `score` is some other number, or only the highest of the scores beside it."""
    if not sample.holds_probabilities(column):
        return not sample.nested(column)
    highest = sample.matrix(beside.scores).max(axis=1)
    return len(beside.scores) > 2 or np.allclose(sample.numbers(column), highest, 0, 0.01)


def _bare(sample: Sample, schema: Schema) -> Columns:
    """Without a header, the columns are the classes in order."""
    if chosen := _configured(sample, schema.classes, schema.input):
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


def possible_scores(sample: Sample) -> list[Columns]:
    """What may be the scores by its values alone: single columns, rows, and runs that sum to 1."""
    singles = [name for name in sample.names if sample.holds_probabilities(name)]
    found = [one_column(sample, name) for name in sample.names if sample.nested(name)]
    found = [Columns([name]) for name in singles] + [e for e in found if _are_rows(sample, e)]
    for names in (singles, list(filter(mentions_score, singles))):
        while names:
            with np.errstate(invalid="ignore"):
                totals = np.nan_to_num(sample.matrix(names)[:200]).cumsum(axis=1)
            near = np.abs(totals - 1) <= [sum_tolerance(n + 1) for n in range(len(names))]
            width = max(np.flatnonzero(near.mean(axis=0) > MOST), default=0) + 1
            if width > 1 and Columns(names[:width]) not in found:
                found.append(Columns(names[:width]))
            names = names[width:]
    return found


def row_classes(sample: Sample, columns: Columns) -> tuple[list[str], int]:
    """The classes that a column of whole rows names, and how many scores a row has."""
    first = columns.rows(lambda name: sample.nested(name)[:1], Schema(()))[0]
    if type(first) is NamedRow:
        return list(map(str, first.names)), len(first.scores)
    while type(first) is list and len(first) == 1 and type(first[0]) is list:
        first = first[0]
    row = vector_values(first) if type(first) is dict and "values" in first else first
    if type(row) is dict:
        return list(map(str, row)), len(row)
    if type(row) is not list or not row:
        return [], 1
    if all(type(entry) is dict and entry for entry in row):
        key = next((key for key in ("label", "class", "name") if key in row[0]), next(iter(row[0])))
        return [str(entry.get(key)) for entry in row], len(row)
    if all(type(entry) in (list, tuple) and len(entry) == 2 for entry in row):
        return [str(entry[0]) for entry in row], len(row)
    return [], len(row)


def sampled_scores(sample: Sample, columns: Columns) -> Floats:
    """The scores in their own order, with NaN for a row that cannot be read."""
    if not columns.nested:
        return sample.matrix(columns.scores)
    keys, width = row_classes(sample, columns)
    schema = Schema(tuple(keys or map(str, range(width))))
    scores = np.full((len(sample), width), np.nan)
    with suppress(RefusedError):
        for at, row in enumerate(columns.rows(sample.cells, schema) if width > 1 else ()):
            with suppress(RefusedError):
                scores[at] = numbers(ordered(row, schema))
    return scores


def _are_rows(sample: Sample, columns: Columns) -> bool:
    return bool(unusable(sampled_scores(sample, columns)).mean() < 1 / 2)


def _names_column(sample: Sample, scores: str, known: Collection[str]) -> str | None:
    """The column that lists each row's classes, beside the one that lists its scores."""
    for name in sample.names:
        first = next(iter(sample.nested(name)), None) if name != scores else None
        if type(first) is list and len(first) > 1:
            worded = type(first[0]) is str and "." not in first[0]
            classes = worded and {loose(str(each)) for each in first} == {*map(loose, known)}
            if name in NAME_KEYS or classes:
                return name
    return None


def _spare(columns: Columns, classes: Collection[str]) -> list[str]:
    return [
        c for c, name in zip(columns.scores, columns.classes, strict=False) if name not in classes
    ]


def _refuse_new_class(scores: Floats, spare: Mapping[str, Floats]) -> None:
    """Refuses if further columns hold what the model's classes leave of 1."""
    if spare and (short := unusable(scores) & np.isfinite(scores).all(axis=1)).any():
        filled = ~unusable(np.column_stack([scores, *spare.values()])[short])
        if filled.mean() > MOST:
            raise UnclearError(
                f"{show([*spare])[1:-1]} holds the scores of a class that the reference lacks. "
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


def is_confidence(sample: Sample, scores: str, classes: str, schema: Schema) -> bool:
    """Whether even the rows of the negative class score a half or more."""
    if schema.positive is None or len(schema.classes) != 2 or schema.input.logits:
        return False
    values = sample.numbers(scores)
    if (values < 0.5).any():
        return False
    negative = loose(schema.classes[1 - schema.positive_index])
    return sample.labels(classes).count(negative) >= _FEWEST_ROWS


def _refuse_confidence(sample: Sample, column: str, label: str | None, schema: Schema) -> None:
    others = [name for name in sample.names if name not in (column, label)]
    predicted = [name for name in others if means_prediction(name) or not sample.headed]
    # Of two columns of classes one is the prediction, though it may be the one named `Label`.
    if schema.reference and (sample.numbers(column) < NEAR_HALF).any():
        predicted += [
            name for name in others if sample.kinds(name) == {*map(loose, schema.classes)}
        ]
    if any(is_confidence(sample, column, name, schema) for name in predicted):
        raise UnclearError(
            f"no {show(column)} is under 0.5, whatever the class, so it is the confidence in the "
            "predicted class. Save every class's probability. If it is always that of "
            f"{show(schema.positive)}, add {_option([column], ())}. {AS_VERDICTS}"
        )


def winner_beside(sample: Sample, scores: str) -> str | None:
    """With no classes known: a column of predicted classes, if no score is too low to win."""
    for name in filter(means_class, sample.names):
        if name != scores and not sample.has_fractions(name) and len(sample) >= 2 * _FEWEST_ROWS:
            kinds = len(sample.kinds(name))
            # Of many classes the sample may lack some, which lets a winner score less.
            low = np.mean(sample.numbers(scores) < 1 / max(kinds, 2))
            if kinds and low <= (0.01 if kinds > 2 else 0):
                return name
    return None


def flag(option: str, value: str, key: str) -> str:
    """A remedy for both ways of giving settings."""
    return f"{option} {shlex.quote(value[:300])} ({key} in a config)"


def _option(columns: list[str], classes: Collection[str]) -> str:
    if len(columns) != len(classes):
        return flag("--score-column", columns[0], "input.scores")
    return flag("--class-columns", ",".join(map("{}={}".format, classes, columns)), "input.names")


def _unclear(sample: Sample, schema: Schema, readings: list[Columns]) -> UnclearError:
    """Without labels nothing can be tried, so the remedy goes by the shape of the values."""
    classes = schema.classes
    if readings:
        finding = (
            f"the scores may be in {show(readings[0].scores)} or in {show(readings[1].scores)}"
        )
    else:
        keys = max(schema.spellings, key=lambda keys: len({*sample.names} & {*keys}))
        missing = [key for key in keys if key not in sample.names]
        finding = f"no column {show(missing)[1:-1]} among {show(sample.names)}"
    widths = (len(classes), 1) if len(classes) == 2 else (len(classes),)
    likely = [
        e.scores for e in readings or possible_scores(sample) if e.nested or len(e.scores) in widths
    ]
    if schema.reference or not likely:
        return UnclearError(f"{finding}. {NAME_THE_SCORES}")
    best = max(likely, key=lambda names: (len(names), mentions_score(names[0])))
    return UnclearError(f"{finding}. If they are in {show(best)}, add {_option(best, classes)}")
