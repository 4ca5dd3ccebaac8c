"""A Python caller's scores, labels and priors, checked and turned into arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from monitor.arrays import Floats, Integers, Mask, Texts
from monitor.errors import ScoreError
from monitor.quantify.scores import all_usable, diagnose, unusable
from monitor.verdicts import Verdicts, as_word, fault

_TRUTHS = {"1": 1, "true": 1, "0": 0, "false": 0, "": np.nan}


def as_rows(values: ArrayLike, classes: int) -> Floats:
    """A caller's scores, yet to be checked. Of two classes, flat ones are the second's."""
    try:
        scores = np.asarray(values)
        scores = scores if scores.dtype == np.float32 else scores.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ScoreError(f"scores must be rows of numbers: {error}") from None
    if scores.ndim == 1 and classes == 2:
        scores = np.stack([1 - scores, scores]).T
    if scores.ndim != 2 or scores.shape[1] != classes or not len(scores):
        raise ScoreError(f"scores have shape {scores.shape}, expected rows of {classes} classes")
    return scores


def _keys(table: Any) -> list[Any]:
    return list(getattr(table, "columns", table if isinstance(table, Mapping) else ()))


def are_verdicts(values: Any, classes: int) -> bool:
    """Words, whole numbers, or a table with a `verdict`. Of two classes, 0 and 1 are scores."""
    if "verdict" in _keys(values):
        return True
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError):
        return np.asarray(values, object).ndim == 1 and any(isinstance(v, str) for v in values)
    whole = numbers.ndim == 1 and np.isfinite(numbers).all() and not (numbers % 1).any()
    return bool(whole and (classes > 2 or not np.isin(numbers, (0, 1)).all()))


def as_verdicts(values: Any) -> tuple[Texts, Floats]:
    """Each row's verdict and its confidence, or NaN."""
    names = _keys(values)
    verdicts = np.asarray(values["verdict"] if "verdict" in names else values, object)
    if verdicts.ndim != 1 or not len(verdicts):
        raise ScoreError(f"verdicts have shape {verdicts.shape}, expected one for each row")
    try:
        given = np.asarray(values["confidence"] if "confidence" in names else np.nan, float)
        confidences = np.broadcast_to(given, verdicts.shape)
    except (TypeError, ValueError):
        raise ScoreError("confidence must be a number for each verdict") from None
    texts = list(map(str, verdicts))
    words = {text: as_word(text) for text in set(texts)}
    found = np.fromiter(map(words.__getitem__, texts), object, len(texts))
    found[[verdict is None for verdict in verdicts]] = ""
    return found, confidences


def looked_up(table: Verdicts, words: Texts, confidences: Floats) -> Floats:
    if (faulty := np.isnan((scores := table.scores(words, confidences))[:, 0])).any():
        row = int(faulty.argmax())
        raise ScoreError(f"row {row}: {fault(table, words[row], confidences[row])[1]}")
    return scores


def is_multi_label(labels: Any) -> bool:
    if _keys(labels):
        return True
    first = next(iter(labels), None) if isinstance(labels, Iterable) else None
    return isinstance(first, list | tuple | set | frozenset | Mapping | np.ndarray)


def by_class(values: Any, classes: Sequence[Any] | None, *starts: str) -> dict[Any, Any]:
    """A multi-label model's columns: from a table, a mapping for each row, or an (n, k) array.

    A table's may be named <start><class>. It may lack classes, and any others are left aside.
    """
    if isinstance(values, list) and values and np.shape(values[0])[1:] == (2,):
        values = np.column_stack([each[:, 1] for each in values])  # scikit-learn's, for each class
    if not (keys := _keys(values)) or keys == list(range(len(keys))):
        rows = values if isinstance(values, np.ndarray) else np.asarray(values, object)
        if rows.ndim == 1 and len(rows) and all(isinstance(row, Mapping) for row in rows):
            keys = list(dict.fromkeys(key for row in rows for key in row))
            values = {key: [row.get(key) for row in rows] for key in keys}
        elif rows.ndim == 2 and len(rows) and (classes is None or len(classes) == rows.shape[1]):
            names = range(rows.shape[1]) if classes is None else classes
            return dict(zip(names, rows.T, strict=True))
        else:
            raise ScoreError(f"a table has shape {rows.shape}, expected a column for each class")
    if classes is None:
        marked = [key for key in keys if str(key).startswith(starts)]
        classes = [key.partition("_")[2] for key in marked] or keys
    spelled = {str(key): key for key in keys}
    return {
        name: values[spelled[key]]
        for name in classes
        for start in ("", *reversed(starts))
        if (key := f"{start}{name}") in spelled
    }


def class_output(values: Any, name: Any, column: Any) -> tuple[Mask, Callable[[Mask], Any]]:
    """The rows that have a class's score or verdict, and what gives those of some rows."""
    try:
        known = ~np.isnan(cells := np.asarray(column, float))
    except (TypeError, ValueError):
        known, cells = as_verdicts(column)[0] != "", np.asarray(column, object)
    if (key := f"confidence_{name}") not in _keys(values):
        return known, cells.__getitem__
    return known, lambda rows: {"verdict": cells[rows], "confidence": np.asarray(values[key])[rows]}


def class_truths(labels: Any, classes: Sequence[Any]) -> dict[Any, Floats]:
    """1, 0 or NaN, also from a list of the classes that hold for each row."""
    rows = [] if _keys(labels) or getattr(labels, "ndim", 1) == 2 else list(labels)
    listed = any(
        not isinstance(row, Mapping)
        and (len(row) != len(classes) or any(isinstance(each, str) for each in row))
        for row in rows
    )
    if listed and (strays := {name for row in rows for name in row} - {*classes}):
        raise ScoreError(f"the label {strays.pop()!r} is none of the classes {classes}")
    columns = (
        {name: [name in row for row in rows] for name in classes}
        if listed
        else by_class(labels, classes, "label_")
    )
    truths = {}
    for name, column in columns.items():
        words = as_verdicts(column)[0]
        if strays := set(words) - _TRUTHS.keys():
            raise ScoreError(f"a label of {name!r} is {min(strays)!r}. Give 1, 0 or NaN")
        truths[name] = np.fromiter(map(_TRUTHS.__getitem__, words), float, len(words))
    return truths


def class_shares_of(values: Any, what: str, classes: list[Any]) -> dict[Any, Floats]:
    """A multi-label model's shares, each as a mix of two. A mapping may leave classes out."""
    if hasattr(values, "items"):
        given = {
            str(k): v["prevalence"] if isinstance(v, Mapping) else v for k, v in values.items()
        }
        if strays := given.keys() - set(map(str, classes)):
            raise ScoreError(f"{what} names {min(strays)!r}, but the classes are {classes}")
        values = [given.get(str(name)) for name in classes]
    shares = np.asarray(values, float)
    if shares.shape != (len(classes),) or ((shares < 0) | (shares > 1)).any():
        raise ScoreError(f"{what} must give each of {len(classes)} classes a share from 0 to 1")
    return {
        n: np.array([1 - s, s]) for n, s in zip(classes, shares, strict=True) if not np.isnan(s)
    }


def check_rows(scores: Floats, first: int = 0) -> None:
    if not all_usable(scores):
        row = int(unusable(scores).argmax())
        raise ScoreError(f"row {first + row}: {diagnose(scores[row])[1]}")


def column_names(values: ArrayLike) -> list[str]:
    """Those of a data frame, unless they only number its columns."""
    names = list(getattr(values, "columns", ()))
    return [] if names == list(range(len(names))) else [str(n).removeprefix("p_") for n in names]


def as_named_scores(values: ArrayLike, classes: Sequence[object]) -> Floats:
    """Checked, and with the columns in the classes' order if they are named after them."""
    scores, names = as_rows(values, len(classes)), column_names(values)
    check_rows(scores)
    wanted = [str(name).removeprefix("p_") for name in classes]
    return scores[:, list(map(names.index, wanted))] if sorted(names) == sorted(wanted) else scores


def as_mix(values: ArrayLike, name: str, classes: int | None = None) -> Floats:
    mix = np.asarray(values, float)
    if mix.ndim != 1 or len(mix) < 2 or classes not in (None, len(mix)):
        raise ScoreError(f"{name} has shape {mix.shape}, expected one share for each class")
    if unusable(mix[None])[0]:
        raise ScoreError(f"{name} sums to {mix.sum():.4g}. Give shares of 0 or more, summing to 1")
    normalised: Floats = mix / mix.sum()
    return normalised


def as_named_mix(values: Mapping[Any, Any] | ArrayLike, name: str, classes: list[Any]) -> Floats:
    """By class, a mapping may hold a share, or an entry of a report's `classes`."""
    if hasattr(values, "items"):  # also a pandas Series, unless its index only counts
        given = {str(key): share for key, share in values.items()}
        if given.keys() == set(names := list(map(str, classes))):
            shares = [given[each] for each in names]
            values = [own["prevalence"] if isinstance(own, Mapping) else own for own in shares]
        elif list(given) != list(map(str, range(len(classes)))) or isinstance(values, Mapping):
            raise ScoreError(f"{name} names {list(given)}, but the classes are {classes}")
    return as_mix(np.array(values, float), name, len(classes))


def index_labels(labels: ArrayLike, classes: Sequence[Any] | None) -> tuple[list[Any], Integers]:
    try:
        distinct, codes = np.unique(np.asarray(labels), return_inverse=True)
        found = distinct.tolist()
        whole = all(label is not None and label == label for label in found)
    except TypeError:  # Neither None nor pandas' NA can be compared, and NaN not with text.
        whole = False
    if not whole:
        raise ScoreError("some labels are missing, or of another type. Leave those rows out")
    names = found if classes is None else np.asarray(classes, object).tolist()
    if not 2 <= len(set(names)) == len(names):
        raise ScoreError(f"the classes are {names}. Give two or more, each once")
    positions = range(len(names))
    spellings: list[tuple[Any, Any]] = [
        (names, found),
        (map(str, names), map(str, found)),
        (positions, found),
    ]
    for known, keys in spellings:
        indexes = list(map(dict(zip(known, positions, strict=True)).get, keys))
        if None not in indexes:
            return names, np.array(indexes, np.intp)[codes]
    stray = next(label for label in found if label not in names)
    raise ScoreError(f"the label {stray!r} is none of the classes {names}")


def as_prior(prior: Mapping[Any, float] | ArrayLike, classes: list[Any]) -> Floats:
    if isinstance(prior, Mapping):
        if set(prior) != set(classes):
            raise ScoreError(f"the prior names {list(prior)}, but the classes are {classes}")
        prior = [prior[name] for name in classes]
    mix = as_mix(prior, "the prior", len(classes))
    if not mix.all():
        raise ScoreError("the prior has a share of 0. Give every class a share")
    return mix
