"""Learn a model's classes, and their order, from its reference."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from monitor import limits
from monitor.config.model import ModelConfig
from monitor.errors import ScoreError
from monitor.formats.cells import text, written_numbers
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import NO_CLASSES, loose, natural_positive
from monitor.formats.tables.files import Chunk, Table, find_column
from monitor.quantify.scores import sum_tolerance

Rewind = Callable[[], Table]  # gives the table from its first row

_PAIRS = (("0", "1"), ("false", "true"), ("False", "True"), ("FALSE", "TRUE"))


def find_classes(
    names: list[str], label: str, table: Rewind, config: ModelConfig
) -> tuple[str, ...]:
    """`names` are the columns, and `label` the one with the labels."""
    ours = {theirs: name for name, theirs in config.input.names.items()}
    names = [name for name in names if name and name != label]
    marked = {
        name: ours.get(name) or ours.get(name[2:], name[2:])
        for name in names
        if name in ours or (name[:2] in ("p_", "P_", "P ") and name[2:])
    }
    single = find_column(names, config.input.scores or "score") is not None
    labels = _labels(islice(table().chunks([], [label]), 1), label, ours, config)
    if len(marked) > 1 and not labels.keys().isdisjoint(map(loose, marked.values())):
        return _checked(_fitting(marked, labels, table, config, marked=True))
    labels = _labels(table().chunks([], [label]), label, ours, config)
    if not labels:
        raise ScoreError("no row has a label. A reference needs scores with their true classes")
    bare = {name: name for name in names if loose(name) in labels or loose(name) not in NO_CLASSES}
    labelled = [name for name in bare if loose(name) in labels]
    if len(labelled) > 1 or (labelled and not single):
        found = _fitting(bare, labels, table, config, marked=False)
        if len(found) > 1:
            return _checked(found)
    if single:
        return _checked(_negative_and_positive(list(labels.values()), config))
    if len(marked) > 1:
        return _checked(list(marked.values()))
    raise ScoreError(
        f"the columns {show(names)} do not give the scores of the labels "
        f"{show([*labels.values()])}. Name a column p_<class> for each class, or have one `score` "
        "column for the positive class. Else set classes, and input.names or input.scores"
    )


def _labels(
    chunks: Iterator[Chunk], column: str, ours: dict[str, str], config: ModelConfig
) -> dict[str, str]:
    """Each known class's spelling by its loose one: the config's, then the commonest labels'."""
    counts: Counter[str] = Counter()
    for chunk in chunks:
        cells = Counter(cell for cell in chunk.columns[column] if type(cell) not in (list, dict))
        for cell, rows in cells.items():
            with suppress(RefusedError):
                name = text(cell, "label", limits.NAME_LENGTH)
                counts[ours.get(name, name)] += rows
    labels: dict[str, str] = {}
    for name in (*(config.training_prior or ()), *(name for name, _ in counts.most_common())):
        if name:
            labels.setdefault(loose(name), name)
    return labels


def _fitting(
    columns: dict[str, str],
    labels: dict[str, str],
    table: Rewind,
    config: ModelConfig,
    marked: bool,
) -> list[str]:
    """The classes among columns that may hold scores.

    One that no label names is a class, rather than a feature or a p_value, if it fits into
    what the others leave of 1. Unless it is `marked` as a score, it must also help to fill that.
    """
    doubtful = [column for column, name in columns.items() if loose(name) not in labels]
    if doubtful and (chunk := next(table().chunks(columns, []), None)) and chunk.rows:
        values = {column: written_numbers(chunk.columns[column]) for column in columns}
        slack = sum_tolerance(len(columns))
        with np.errstate(invalid="ignore", over="ignore"):
            left = 1 - sum(values[column] for column in columns if column not in doubtful)
            comparable = np.mean((left >= -slack) & (left <= 1)) > 0.9  # Logits are not.
            for column in doubtful:
                score = values[column]
                fits = np.mean((score >= 0) & (score <= left + slack)) > 0.9
                fills = np.nansum(np.abs(left) - np.abs(left - score)) > 0
                if not ((fits or not comparable) if marked else (fits and fills)):
                    columns = {key: name for key, name in columns.items() if key != column}
    # A header in title case or capitals says nothing about the classes' own spelling.
    return [
        labels.get(loose(name), name) if column.startswith(("P_", "P ")) else name
        for column, name in columns.items()
    ]


def _negative_and_positive(labels: list[str], config: ModelConfig) -> list[str]:
    if len(labels) == 1:
        labels = next(([*pair] for pair in _PAIRS if labels[0] in pair), labels)
    positive = config.positive_class or natural_positive(labels[:2])
    if positive is None:
        raise ScoreError(
            f"`score` may be of any of the labels {show(labels)}. Set positive_class "
            "(--positive-class) or, for over two classes, give each a column p_<class>"
        )
    others = [name for name in labels if loose(name) != loose(positive)]
    if not others:
        raise ScoreError(
            f"every label is {positive!r}. Add rows of the other class, or set classes"
        )
    if len(others) == len(labels) > 1:
        raise ScoreError(f"positive_class is {positive!r}. Use one of the labels {show(labels)}")
    return [others[0], positive]


def _checked(classes: list[str]) -> tuple[str, ...]:
    if not 2 <= len(classes) <= limits.CLASSES:
        raise ScoreError(f"{len(classes)} classes have scores. Give 2 to {limits.CLASSES} a column")
    if len(set(classes)) < len(classes):
        raise ScoreError(
            f"two columns hold {show(Counter(classes).most_common(1)[0][0])}. Remove one"
        )
    return tuple(text(name, "a class name", limits.NAME_LENGTH) for name in classes)
