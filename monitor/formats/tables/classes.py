"""Learn from a reference which column has its labels, and the model's classes in their order."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from monitor import limits
from monitor.batch import UNSURE_WORD
from monitor.config.model import ModelConfig
from monitor.errors import RefusedError, ScoreError, show
from monitor.formats.cells import text
from monitor.formats.schema import AS_VERDICTS, FIELDS, MISSING, natural_positive
from monitor.formats.tables.columns import NAME_THE_SCORES, Columns, named_scores, row_classes
from monitor.formats.tables.table import Sample, UnclearError, find_column
from monitor.formats.tables.words import means_prediction, truth_rank, words
from monitor.names import loose

_PAIRS = (("0", "1"), ("false", "true"), ("False", "True"), ("FALSE", "TRUE"))
_SCALARS = (str, int, float, bool, type(None))
_BLANK_SHARE = 0.05  # of the labels. With more, the file is a partly labelled log
MOST_CANDIDATES = 200  # columns that are tried as the label

Labels = dict[str, str]  # each class's spelling by its loose one, the commonest first


def find_label(sample: Sample, config: ModelConfig) -> str:
    wanted = config.input.label or "label"
    if column := find_column(sample.names, wanted):
        return column
    if not config.input.label and len(named := _named_labels(sample, config)) == 1:
        return named[0]
    if mixed := re.match(rf"(?i){re.escape(wanted)}([;\t])", sample.names[-1]):
        raise ScoreError(
            f"the lines mix two delimiters, as in {show(sample.names[-1])}. A spreadsheet saves "
            f"that if it showed each line in one cell: replace each {',' + mixed[1]!r} with ',', "
            f"and end the header with {wanted!r}"
        )
    raise UnclearError(
        f"no column {wanted!r} among {show(sample.names)}. A reference needs each row's true "
        "class: add it, or name it with --label-column (input.label in a config). A multi-label "
        "model's needs a column label_<class> for each class"
    )


def possible_labels(sample: Sample) -> list[str]:
    """The columns of a few distinct words or whole numbers."""
    return [
        name
        for name in sample.names
        if name == "label" or name not in FIELDS
        if not (sample.has_fractions(name) or sample.nested(name))
        if 0 < len(sample.kinds(name)) < max(len(sample), 3) + bool(truth_rank(name))
    ]


def _named_labels(sample: Sample, config: ModelConfig) -> list[str]:
    """Those whose name says so or, failing that, whose values name the classes of the scores."""
    names = [name for name in possible_labels(sample) if not means_prediction(name)]
    if not sample.headed:
        return [name for name in names if name in (sample.names[0], sample.names[-1])]
    if best := max(map(truth_rank, names), default=0):
        return [name for name in names if truth_rank(name) == best]
    found = {}
    for name in sorted(names, key=lambda name: len(sample.kinds(name)))[:MOST_CANDIDATES]:
        kinds = sample.kinds(name)
        for each in named_scores(sample, kinds, config.input, ()) if len(kinds) > 1 else ():
            classes = row_classes(sample, each)[0] if each.nested else each.classes
            if kinds <= {*map(loose, classes)}:
                found[name] = each.scores[0]
    # KNIME and BigQuery ML put the label's name into that of the scores.
    return [name for name in found if {*words(name)} <= {*words(found[name])}] or list(found)


def find_classes(
    sample: Sample, label: str, all_labels: Callable[[], Iterable[Any]], config: ModelConfig
) -> tuple[str, ...]:
    """`all_labels` reads the label column through, which is done only if the names leave doubt."""
    settings = msgspec.structs.replace(config.input, label=label)
    labels = find_spellings(sample.cells(label), config)
    readings = named_scores(sample, labels.values(), settings) if labels else []
    if readings and len(readings[0].scores) > 1 and readings[0].scores[0].startswith("p_"):
        return checked(_classes(sample, readings[0], labels, config))
    if not (labels := find_spellings(all_labels(), config)):
        raise ScoreError("no row has a label. A reference needs scores with their true classes")
    if not sample.headed:
        return checked(_by_position(len(sample.names) - 1, labels, config))
    # A column for each class gives their order, even where a `score` beside them is what is read.
    readings = named_scores(sample, labels.values(), settings, ())
    if not readings or len(labels.keys() & {*map(loose, readings[0].classes)}) < 2:
        readings = named_scores(sample, labels.values(), settings)
    classes = _classes(sample, readings[0], labels, config) if readings else []
    if len(labels.keys() & {*map(loose, classes)}) < min(len(labels), 2):
        raise UnclearError(
            f"no name among {show(sample.names)} says where the scores of the labels "
            f"{show(sorted(labels.values()))} are. {NAME_THE_SCORES}"
        )
    return checked(classes)


def has_verdicts(sample: Sample, label: str, config: ModelConfig) -> bool:
    """Where there are scores too, they win, unless only the verdict's column was named."""
    settings = msgspec.structs.replace(config.input, label=label)
    others = [name for name in sample.names if name != label]
    if settings.verdict and find_column(others, settings.verdict):
        return not (settings.scores and find_column(others, settings.scores))
    if not find_column(others, "verdict"):
        return False
    labels = find_spellings(sample.cells(label), config).values()
    holds = sample.has_fractions if settings.logits else sample.holds_probabilities
    return not any(
        not each.is_single
        or (len(labels) <= 2 and each.scores[0] != settings.confidence and holds(each.scores[0]))
        for each in named_scores(sample, labels, settings)
    )


def label_classes(all_labels: Iterable[Any], config: ModelConfig) -> tuple[str, ...]:
    """Where no scores give the classes an order: numbers by size, then words."""
    labels = find_spellings(all_labels, config)
    if len(labels) < 2:
        found = f"every label is {show(*labels.values())}" if labels else "no row has a label"
        raise ScoreError(f"{found}. Add labelled rows of every class")
    order = sorted(labels, key=lambda key: (0, int(key), "") if key.isdecimal() else (1, 0, key))
    return checked([labels[key] for key in order])


def _classes(sample: Sample, columns: Columns, labels: Labels, config: ModelConfig) -> list[str]:
    if columns.is_single:
        return _of_single(columns, labels, config)
    if columns.nested:
        keys, width = row_classes(sample, columns)
        ours = {theirs: name for name, theirs in config.input.names.items()}
        classes = [ours.get(key) or labels.get(loose(key), key) for key in keys]
        named = not labels.keys().isdisjoint(map(loose, classes))
        return classes if named else _by_position(width, labels, config)
    # The header's own spelling stands where it is p_<class> or <class>, as labels may be 1.0.
    spelled = (column.removeprefix("p_") for column in columns.scores)
    pairs = zip(spelled, columns.classes, strict=True)
    return [
        own if loose(own) == loose(name) and name not in config.input.names else name
        for own, name in pairs
    ]


def find_spellings(cells: Iterable[Any], config: ModelConfig) -> Labels:
    ours = {theirs: name for name, theirs in config.input.names.items()}
    counts: Counter[str] = Counter()
    for cell, rows in Counter(cell for cell in cells if type(cell) in _SCALARS).items():
        with suppress(RefusedError):
            name = text(cell, "label", limits.NAME_LENGTH)
            counts[ours.get(name, loose(name) if "e+0" in name else name)] += rows
    # Unless it has scores of its own, or is one of only two, `unsure` is no class.
    if len(sure := {name for name in counts if loose(name) != UNSURE_WORD}) - ("" in sure) > 1:
        counts = Counter({name: rows for name, rows in counts.items() if name in sure})
    # A word such as None is a class, and no missing label, where it is one of only two.
    few = len(counts.keys() - {""}) == 2
    found = [name for name, _ in counts.most_common() if few or loose(name) not in MISSING]
    if counts[""] > _BLANK_SHARE * counts.total():  # Then pandas has written 1 as 1.0.
        found = [loose(name) if loose(name).isdecimal() else name for name in found]
    labels: Labels = {}
    for name in filter(None, (*(config.training_prior or ()), *found)):
        labels.setdefault(loose(name), name)
    return labels


def _by_position(width: int, labels: Labels, config: ModelConfig) -> list[str]:
    """The classes of scores without names. Only numbers, and false and true, have an order."""
    if width == 1:
        return _of_single(Columns(["score"]), {name: name for name in labels}, config)
    numbered = list(map(str, range(width)))
    if labels.keys() <= set(numbered):
        return numbered
    if len(labels) == width and all(name.lstrip("-").isdecimal() for name in labels):
        return [labels[name] for name in sorted(labels, key=int)]
    if labels.keys() == {"false", "true"}:
        return [labels["false"], labels["true"]]
    raise UnclearError(
        f"each row has {width} scores, but nothing says of which classes. List those in order "
        "with --classes (classes in a config)"
    )


def _of_single(columns: Columns, labels: Labels, config: ModelConfig) -> list[str]:
    """The negative and the positive class, where one column holds the only score."""
    spelled = list(labels.values())
    if len(spelled) == 1:
        spelled = next(([*pair] for pair in _PAIRS if spelled[0] in pair), spelled)
    positive = (
        config.positive_class or natural_positive(spelled[:2]) or next(iter(columns.classes), None)
    )
    if positive is None:
        raise UnclearError(
            f"{show(columns.scores[0])} may be the score of any of the labels {show(spelled)}. "
            "Set positive_class (--positive-class), or give each class a column p_<class>. "
            + AS_VERDICTS
        )
    others = [name for name in spelled if loose(name) != loose(positive)]
    if not others:
        raise ScoreError(
            f"every label is {positive!r}. Add rows of the other class, or set classes (--classes)"
        )
    if len(others) == len(spelled) > 1:
        raise ScoreError(f"positive_class is {positive!r}. Use one of the labels {show(spelled)}")
    return [others[0], positive]


def checked(classes: list[str], fewest: int = 2) -> tuple[str, ...]:
    if not fewest <= len(classes) <= limits.CLASSES:
        raise ScoreError(
            f"{len(classes)} classes have scores. Give {fewest} to {limits.CLASSES} a column"
        )
    names = tuple(text(name, "a class name", limits.NAME_LENGTH) for name in classes)
    if len(set(names)) < len(names):
        raise ScoreError(
            f"two columns hold {show(Counter(names).most_common(1)[0][0])}. Remove one"
        )
    return names
