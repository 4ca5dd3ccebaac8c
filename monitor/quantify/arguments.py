"""A Python caller's scores, labels and priors, checked and turned into arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from monitor.arrays import Floats, Integers, Texts
from monitor.errors import ScoreError
from monitor.quantify.scores import all_usable, diagnose, unusable
from monitor.verdicts import Verdicts, as_word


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


def are_verdicts(values: Any, classes: int) -> bool:
    """Words, whole numbers, or a table with a `verdict`. Of two classes, 0 and 1 are scores."""
    if "verdict" in list(getattr(values, "columns", values if isinstance(values, Mapping) else ())):
        return True
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError):
        return np.asarray(values, object).ndim == 1 and any(isinstance(v, str) for v in values)
    whole = numbers.ndim == 1 and np.isfinite(numbers).all() and not (numbers % 1).any()
    return bool(whole and (classes > 2 or not np.isin(numbers, (0, 1)).all()))


def as_verdicts(values: Any) -> tuple[Texts, Floats]:
    """Each row's verdict and its confidence, or NaN."""
    names = list(getattr(values, "columns", values if isinstance(values, Mapping) else ()))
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
        raise ScoreError(f"row {row}: {table.fault(words[row], confidences[row])[1]}")
    return scores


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
