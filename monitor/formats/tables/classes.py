"""Learn from a reference which column has its labels, and the model's classes in their order."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from monitor import limits
from monitor.config.model import ModelConfig
from monitor.errors import ScoreError
from monitor.formats.bodies.class_names import NAME_KEYS
from monitor.formats.cells import text
from monitor.formats.documents import lookup
from monitor.formats.ordering import vector_values
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import FIELDS, MISSING, loose, natural_positive
from monitor.formats.tables.columns import names_column
from monitor.formats.tables.sample import MOST, Sample, flag, listed
from monitor.formats.tables.table import find_column
from monitor.formats.tables.words import (
    Pattern,
    class_key,
    means_prediction,
    mentions_score,
    patterns,
    truth_rank,
    words,
)
from monitor.quantify.scores import sum_tolerance

_PAIRS = (("0", "1"), ("false", "true"), ("False", "True"), ("FALSE", "TRUE"))
_MOST_CANDIDATES = 200  # columns that are tried as the label

Labels = dict[str, str]  # each class's spelling by its loose one, the commonest first


def find_label(sample: Sample, config: ModelConfig) -> str:
    wanted = config.input.label or "label"
    if column := find_column(sample.names, wanted):
        return column
    likely = _likely_labels(sample)
    if not config.input.label and len(certain := _certain_labels(sample, likely)) == 1:
        return certain[0]
    remedy = "A reference needs each row's true class: add it"
    if likely:
        remedy = f"If {show(likely[0])} is the true class, use "
        remedy += flag("--label-column", likely[0], "input.label")
    among = listed(sample.names, [*likely[:4], *sample.likely_scores()])
    raise ScoreError(f"no column {wanted!r} among {among}. {remedy}")


def _likely_labels(sample: Sample) -> list[str]:
    """The columns of a few distinct values that are no prediction, the likeliest first."""
    kinds = {
        name: len(set(sample.labels(name)) - {""})
        for name in sample.names
        if not (sample.has_fractions(name) or means_prediction(name) or sample.nested(name))
        if name not in FIELDS or name == "label"
    }
    rows = len(sample.cells(sample.names[0])) if kinds else 0
    found = [
        name for name in kinds if kinds[name] and (truth_rank(name) or kinds[name] < max(rows, 3))
    ]
    return sorted(found, key=lambda name: (-truth_rank(name), kinds[name] < 2, kinds[name]))


def _certain_labels(sample: Sample, likely: list[str]) -> list[str]:
    """Those whose name says so or, failing that, whose values are the classes of the scores."""
    if not sample.headed:
        return [name for name in likely if name in (sample.names[0], sample.names[-1])]
    if likely and (best := truth_rank(likely[0])):
        return [name for name in likely if truth_rank(name) == best]
    scores = [name for name in sample.names if sample.holds_probabilities(name)]
    rows = [name for name in filter(mentions_score, sample.names) if sample.nested(name)]
    keyed = {name: {*map(loose, _row_classes(sample, name, "")[0])} for name in rows}
    found = {}
    for name in likely[:_MOST_CANDIDATES]:
        labels = set(sample.labels(name)) - {""}
        sets = [each for each in patterns(scores, labels).values() if len(each) == len(labels)]
        columns = [column for each in sets for column in each.values()]
        columns += [column for column, classes in keyed.items() if labels <= classes]
        if columns and len(labels) > 1:
            found[name] = columns[0]
    # KNIME and BigQuery ML put the label's name into that of the scores.
    return [name for name in found if {*words(name)} <= {*words(found[name])}] or list(found)


def find_classes(
    sample: Sample, label: str, all_labels: Callable[[], Iterator[list[Any]]], config: ModelConfig
) -> tuple[str, ...]:
    """`all_labels` reads the label column through, which is done only if the names leave doubt."""
    ours = {theirs: name for name, theirs in config.input.names.items()}
    names = [name for name in sample.names if name != label]
    marked = {
        name: ours.get(name) or ours.get(name[2:], name[2:])
        for name in names
        if name in ours or (name[:2] in ("p_", "P_", "P ") and name[2:])
    }
    labels = _labels(iter([sample.cells(label)]), ours, config)
    if len(marked) > 1 and not labels.keys().isdisjoint(map(loose, marked.values())):
        return _checked(_fitting(marked, labels, sample, marked=True))
    labels = _labels(all_labels(), ours, config)
    if not labels:
        raise ScoreError("no row has a label. A reference needs scores with their true classes")
    if not sample.headed:
        return _checked(_by_position(len(names), labels, config))
    named = config.input.scores or "scores"
    column, path = find_column(names, named), ""
    if column is None and "." in named:
        start, _, path = named.partition(".")
        column = find_column(names, start)
    if column is None:
        column, path = find_column(names, "score") or find_column(names, "scores"), ""
    chosen = column is not None and (bool(path) or column == config.input.scores)
    if not chosen and len(found := _by_pattern(sample, names, labels, config)) > 1:
        return _checked(found)
    nested = [column] if column else [name for name in names if mentions_score(name)]
    for name in filter(sample.nested, nested):
        keys, width = _row_classes(sample, name, path)
        classes = [ours.get(key) or labels.get(loose(key), key) for key in keys]
        if classes and not labels.keys().isdisjoint(map(loose, classes)):
            return _checked(classes)
        if width and (column or width >= len(labels)):
            return _checked(_by_position(width, labels, config))
    likely = [column] if column else [name for name in sample.likely_scores() if name != label]
    pair = not column and len(likely) > 1 and sample.sum_to_one(likely[:2])
    if column or (likely and len(labels) <= 2 and len(marked) < 2 and not pair):
        return _checked(_of_single(likely, labels, config))
    if len(marked) > 1:
        return _checked(list(marked.values()))
    spelled = sorted(labels.values())
    remedy = "Name a column p_<class> for each class, or have one `score` column for two"
    if len(likely) >= len(spelled):
        remedy = (
            f"Name a column p_<class> for each class, or add {_mapping(spelled, likely, sample)}"
        )
    raise ScoreError(
        f"the columns {listed(names, likely)} do not give the scores of the labels "
        f"{show(spelled)}. {remedy}"
    )


def unlabelled_classes(sample: Sample, config: ModelConfig) -> tuple[tuple[str, ...], str | None]:
    """The classes as far as the scores alone name them, and the column of a single score."""
    if len(config.input.names) > 1:
        return tuple(config.input.names), None
    likely = [name for name in sample.likely_scores() if loose(name) not in FIELDS]
    marked = [name for name in sample.names if name.startswith("p_") and sample.is_numeric(name)]
    worded = list(filter(mentions_score, likely))
    named = find_column(sample.names, config.input.scores or "score")
    for names in () if config.input.scores else (marked, worded, likely):
        if len(names) > 1 and (sample.sum_to_one(names) or config.input.logits):
            own = [name.removeprefix("p_") for name in names]
            return _checked(own if sample.headed else list(map(str, range(len(own))))), None
    candidates = [named] if named else list(filter(sample.nested, worded)) or worded or likely
    if len(candidates) != 1:
        raise ScoreError(
            f"no column of {listed(sample.names, likely)} is plainly the score. Name it with "
            "--score-column, or name the classes with --classes or --class-columns"
        )
    if sample.nested(column := candidates[0]):
        keys, width = _row_classes(sample, column, "")
        first = sample.nested(column)[0]
        if type(first) is list and type(first[0]) is list and type(first[0][0]) is not str:
            keys, width = [], len(first[0])  # a body with several rows
        if column != "score":
            return _checked(keys or list(map(str, range(width)))), None
    return ("the other class", config.positive_class or "the positive class"), column


def _mapping(classes: list[str], likely: list[str], sample: Sample) -> str:
    columns = [name for name in sample.names if name in likely[: len(classes)]]
    pairs = ",".join(map("{}={}".format, classes, columns))
    return f"{flag('--class-columns', pairs, 'input.names')}, if that is the right order"


def _labels(chunks: Iterator[list[Any]], ours: dict[str, str], config: ModelConfig) -> Labels:
    counts: Counter[str] = Counter()
    for cells in chunks:
        for cell, rows in Counter(cell for cell in cells if type(cell) in _SCALARS).items():
            with suppress(RefusedError):
                name = text(cell, "label", limits.NAME_LENGTH)
                counts[ours.get(name, loose(name) if "e+0" in name else name)] += rows
    # A word such as None is a class, and no missing label, where it is one of only two.
    few = len(counts.keys() - {""}) == 2
    found = [name for name, _ in counts.most_common() if few or loose(name) not in MISSING]
    if counts[""] > _BLANK_SHARE * counts.total():  # Then pandas has written 1 as 1.0.
        found = [loose(name) if loose(name).isdecimal() else name for name in found]
    labels: Labels = {}
    for name in filter(None, (*(config.training_prior or ()), *found)):
        labels.setdefault(loose(name), name)
    return labels


_SCALARS = (str, int, float, bool, type(None))
_BLANK_SHARE = 0.05  # of the labels. With more, the file is a partly labelled log


def _by_pattern(sample: Sample, names: list[str], labels: Labels, config: ModelConfig) -> list[str]:
    """The classes of the columns that are named alike after the labels, such as prob_a, prob_b."""
    if len(labels) > 2 * limits.CLASSES:
        return []
    best: tuple[tuple[Any, ...], list[str]] = ((), [])
    by_key = {class_key(name): name for name in labels.values()}
    for pattern, named in patterns(names, labels.values()).items():
        worded = pattern.mentions_score
        if not all(map(sample.is_numeric, named.values())) or len(named) < min(len(labels), 2):
            continue
        members = {
            column: middle if pattern.is_bare else by_key.get(class_key(middle), middle)
            for column in names
            if (middle := pattern.class_in(column))
            if column in named.values()
            or (loose(column) not in FIELDS and sample.is_numeric(column))
        }
        if pattern.is_bare:  # R's "not.ok" is the label "not ok".
            members |= {c: name for name, c in named.items() if loose(c) not in labels}
        classes = _fitting(members, labels, sample, marked=False)
        columns = [column for column, name in members.items() if name in classes]
        sound = sample.sum_to_one(columns) and any(map(sample.has_fractions, columns))
        if len(classes) > 1 and (
            sound or (len(named) > 1 and (worded or pattern == Pattern("", "")))
        ):
            best = max(best, ((sound, len(named), pattern.is_bare), classes))
    return best[1]


def _fitting(columns: dict[str, str], labels: Labels, sample: Sample, marked: bool) -> list[str]:
    """The classes among columns that may hold scores.

    One that no label names is a class, rather than a feature or a p_value, if it fits into
    what the others leave of 1. Unless it is `marked` as a score, it must also help to fill that.
    """
    doubtful = [column for column, name in columns.items() if loose(name) not in labels]
    if doubtful and len(sample.cells(doubtful[0])):
        slack = sum_tolerance(len(columns))
        with np.errstate(invalid="ignore", over="ignore"):
            left = 1 - sum(sample.numbers(column) for column in columns if column not in doubtful)
            comparable = np.mean((left >= -slack) & (left <= 1)) > MOST  # Logits are not.
            for column in doubtful:
                score = sample.numbers(column)
                fits = np.mean((score >= 0) & (score <= left + slack)) > MOST
                fills = np.nansum(np.abs(left) - np.abs(left - score)) > 0
                if not ((fits or not comparable) if marked else (fits and fills)):
                    columns = {key: name for key, name in columns.items() if key != column}
    # A header in title case or capitals says nothing about the classes' own spelling.
    return [
        labels.get(loose(name), name) if column.startswith(("P_", "P ")) else name
        for column, name in columns.items()
    ]


def _row_classes(sample: Sample, column: str, path: str) -> tuple[list[str], int]:
    """The classes that a column of whole rows names, and how many scores a row has."""
    row = sample.nested(column)[0]
    row = lookup(row, path) if path else row
    if type(row) is dict and "values" in row:
        row = vector_values(row)
    if type(row) is dict:
        row = next((row[key] for key in NAME_KEYS if type(row.get(key)) is list), row)
        return list(map(str, row)), len(row)
    if type(row) is not list or not row:
        return [], 0
    if beside := names_column(sample, column, None):
        return list(map(str, sample.nested(beside)[0])), len(row)
    if all(type(entry) is dict and entry for entry in row):
        key = next((key for key in ("label", "class", "name") if key in row[0]), next(iter(row[0])))
        return [str(entry.get(key)) for entry in row], len(row)
    if all(type(entry) in (list, tuple) and len(entry) == 2 for entry in row):
        return [str(entry[0]) for entry in row], len(row)
    return [], len(row)


def _by_position(width: int, labels: Labels, config: ModelConfig) -> list[str]:
    """The classes of scores without names. Only numbers, and false and true, have an order."""
    if width == 1:
        return _of_single(["score"], {name: name for name in labels}, config)
    numbered = list(map(str, range(width)))
    if labels.keys() <= set(numbered):
        return numbered
    if len(labels) == width and all(name.lstrip("-").isdecimal() for name in labels):
        return [labels[name] for name in sorted(labels, key=int)]
    if labels.keys() == {"false", "true"}:
        return [labels["false"], labels["true"]]
    raise ScoreError(
        f"each row has {width} scores, but nothing says of which classes. List those in order, "
        f"as in {flag('--classes', ','.join(sorted(labels.values())), 'classes')}"
    )


def _of_single(columns: list[str], labels: Labels, config: ModelConfig) -> list[str]:
    """The negative and the positive class, where one of the columns holds the only score."""
    spelled = list(labels.values())
    if len(spelled) == 1:
        spelled = next(([*pair] for pair in _PAIRS if spelled[0] in pair), spelled)
    named = (
        name
        for pattern, found in patterns(columns, spelled[:2]).items()
        if pattern.is_bare or pattern.means_score
        for name in found
    )
    positive = config.positive_class or natural_positive(spelled[:2]) or next(named, None)
    if positive is None:
        remedy = f"Set positive_class, as in --positive-class {shlex.quote(spelled[:2][-1])},"
        raise ScoreError(
            f"{show(columns[0])} may be the score of any of the labels {show(spelled)}. {remedy} "
            "or give each class a column p_<class>"
        )
    others = [name for name in spelled if loose(name) != loose(positive)]
    if not others:
        raise ScoreError(
            f"every label is {positive!r}. Add rows of the other class, or set classes (--classes)"
        )
    if len(others) == len(spelled) > 1:
        raise ScoreError(f"positive_class is {positive!r}. Use one of the labels {show(spelled)}")
    return [others[0], positive]


def _checked(classes: list[str]) -> tuple[str, ...]:
    if not 2 <= len(classes) <= limits.CLASSES:
        raise ScoreError(f"{len(classes)} classes have scores. Give 2 to {limits.CLASSES} a column")
    names = tuple(text(name, "a class name", limits.NAME_LENGTH) for name in classes)
    if len(set(names)) < len(names):
        raise ScoreError(
            f"two columns hold {show(Counter(names).most_common(1)[0][0])}. Remove one"
        )
    return names
