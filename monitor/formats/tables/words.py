"""What the words in a column's name say about it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from monitor.names import loose

_SCORE = frozenset(
    {"p", "pr", "prob", "probs", "proba", "probas", "probability", "probabilities", "posterior"}
    | {"score", "scores", "logit", "logits", "softmax", "yhat", "phat", "hat"}
)
_PREDICTION = frozenset({"pred", "preds", "predict", "predicted", "prediction", "predictions"})
# These may stand beside a word for a score without making it the score of something else.
_FILLERS = frozenset({"y", "model", "class", "pos", "positive", "calibrated", "test", "output"})
_CLASS = _PREDICTION | {"label", "class"}
_TRUTH = frozenset({"true", "truth", "ytrue", "groundtruth", "actual", "actuals", "gold", "gt"})
_TRUTH_NAMES = frozenset({"target", "targets", "y", "y test", "class", "labels", "obs", "observed"})

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_NAME_START = re.compile(r"^|(?<=[\W_])|(?<=[^\W\d])(?=\d)|(?<=[a-z])(?=[A-Z])")
_NAME_END = re.compile(r"$|(?=[\W_])")
_SEPARATORS = re.compile(r"(?<=\w)[ .\-](?=\w)")
_BOTH_CLASSES = re.compile(r"0_for_.+_1_for_$")
_LONGEST_PATTERN = 60


def words(name: str) -> list[str]:
    """
    >>> words("yPred_proba.1")
    ['y', 'pred', 'proba', '1']
    """
    return [word.casefold() for word in _WORD.findall(name)]


def mentions_score(name: str) -> bool:
    return not (_SCORE | _PREDICTION).isdisjoint(words(name))


def means_score(name: str) -> bool:
    """As y_proba does, and credit_score or p_value does not."""
    return mentions_score(name) and (_SCORE | _PREDICTION | _FILLERS).issuperset(words(name))


def means_prediction(name: str) -> bool:
    return not (_PREDICTION | {"yhat", "hat"}).isdisjoint(words(name))


def means_class(name: str) -> bool:
    """As Predicted Class and label do, and prediction_id does not."""
    found = {*words(name)}
    return bool(found & _CLASS) and found <= _CLASS | {"category", "name", "top", "y"}


def truth_rank(name: str) -> int:
    """2 for a name such as y_true, 1 for one such as target, and 0 for any other."""
    if mentions_score(name):
        return 0
    found = words(name)
    return 1 * (" ".join(found) in _TRUTH_NAMES) if _TRUTH.isdisjoint(found) else 2


class Pattern(NamedTuple):
    """How a tool names each class's column: what it writes before the class, and after it."""

    before: str
    after: str

    def class_in(self, column: str) -> str:
        """What stands in the class's place, or "" if the column is not named this way."""
        start, stop = len(self.before), len(column) - len(self.after)
        fits = (column[:start].lower(), column[stop:].lower()) == self
        return column[start:stop] if fits else ""

    @property
    def is_bare(self) -> bool:
        return not (self.before or self.after)

    @property
    def is_own(self) -> bool:
        """Whether this is p_<class>, which the docs ask for."""
        return self in (("p_", ""), ("p ", ""))

    @property
    def mentions_score(self) -> bool:
        return mentions_score(f"{self.before} {self.after}")

    @property
    def means_score(self) -> bool:
        """Also where the name spells out both classes, as in prediction_0_for_no_1_for_yes."""
        return means_score(f"{_BOTH_CLASSES.sub('', self.before)} {self.after}")


def _class_key(name: str) -> str:
    """A class's name without what tools change when they put it into a column's."""
    return _SEPARATORS.sub("_", loose(name))


def patterns(
    names: Sequence[str], classes: Collection[str], key: Callable[[str], str] = _class_key
) -> dict[Pattern, dict[str, str]]:
    """Each pattern that some column follows, with its column for each class that has one.

    >>> patterns(["id", ".pred_ok", ".pred_not.ok"], ["ok", "not ok"])[Pattern(".pred_", "")]
    {'ok': '.pred_ok', 'not ok': '.pred_not.ok'}
    """
    by_key = {key(name): name for name in classes}
    found: dict[Pattern, dict[str, str]] = {}
    for column in names:
        for start, stop in _places(column):
            middle = column[start:stop]
            name = middle if middle in classes else by_key.get(key(middle))
            if name is not None:
                pattern = Pattern(column[:start].lower(), column[stop:].lower())
                if name not in found.setdefault(pattern, {}) or name == middle:
                    found[pattern][name] = column
    return found


def _places(column: str) -> Iterator[tuple[int, int]]:
    """Where in a column's name a class's could start and stop."""
    starts = [each.start() for each in _NAME_START.finditer(column, 0, _LONGEST_PATTERN)]
    stops = [each.start() for each in _NAME_END.finditer(column)]
    stops = [stop for stop in stops if len(column) - stop < _LONGEST_PATTERN]
    return ((start, stop) for start in starts for stop in stops if start < stop)
