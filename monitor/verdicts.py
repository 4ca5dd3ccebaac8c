"""What a model's verdicts mean: a table, learnt from the reference, from each to a row of scores.

The row is the class shares among the reference's rows with that verdict. A confidence moves the
odds of the class that the verdict backs, along a curve that is learnt too. Everything after the
door then sees ordinary, calibrated scores.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from monitor.arrays import Floats, Integers, Mask, Texts
from monitor.errors import ScoreError, show
from monitor.names import loose

# A table with more entries would learn the reference's noise, so neighbouring grades share one.
MOST_ENTRIES = 11
KNOTS = 6  # of the curve of confidence
# Standard deviations, in log-odds, of the priors on each piece of that curve, and on a verdict's
# own level and slope.
PIECE_SIZE, LEVEL_SIZE, SLOPE_SIZE = 2.0, 1.0, 1.0
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_LLAMA_GUARD = re.compile(r"safe|unsafe\s+(s\d+(?:\s*,\s*s\d+)*)")
_TILTS, _TILT_CELLS = np.linspace(0, 1, 21), 200_000


@dataclass(frozen=True, eq=False)
class Verdicts:
    # The table's entry for each verdict in its `loose` spelling, with a confidence and without.
    entries: dict[tuple[str, bool], int]
    shares: Floats  # (entries, k)
    backed: Integers  # the class that each entry speaks for
    named: Mask  # the entries whose verdict is that class's name
    mix: Floats  # the reference's
    prior: Floats  # the mix that the scores assume
    surest: float = 0  # the top of the confidence's scale: 1 or 100. 0 if none is read
    knots: Floats | None = None
    curves: Floats | None = None  # (entries, knots): the backed class's log-odds; NaN for none

    @classmethod
    def fit(
        cls,
        words: Texts,
        confidences: Floats,
        labels: Integers,
        names: Sequence[str],
        weights: Floats | None = None,
    ) -> "Verdicts":
        """`words` and the classes' `names` are in the `loose` spelling. NaN is no confidence.

        The result is the same for any order of the rows and of the classes.
        """
        if len(empty := np.flatnonzero(words == "")):
            raise ScoreError(f"row {empty[0]}: the verdict is missing")
        if fractions := sorted(filter(_FRACTION.fullmatch, set(words))):
            raise ScoreError(
                f"the verdict {fractions[0]} is no word or whole number. "
                "Give a probability as a score"
            )
        order = np.argsort(names, kind="stable")
        names, labels = [names[at] for at in order], order.argsort()[labels]
        weights = np.ones(len(labels)) if weights is None else weights
        rows = np.lexsort((weights, confidences, labels, words.astype(str)))
        weights = weights[rows] / weights[rows].mean()
        table = _fit(words[rows], confidences[rows], labels[rows], names, weights)
        return table.in_order(order.argsort().tolist())

    def in_order(self, order: list[int]) -> "Verdicts":
        """With class `order[i]` moved to position i."""
        shares, backed = self.shares[:, order], np.argsort(order)[self.backed]
        return replace(
            self, shares=shares, backed=backed, mix=self.mix[order], prior=self.prior[order]
        )

    @cached_property
    def words(self) -> list[str]:
        return list(dict.fromkeys(word for word, _ in self.entries))

    @cached_property
    def digest(self) -> str:
        """Scores that were stored under one table mean something else under another."""
        numbers = [np.sort(self.shares), np.sort(self.prior), self.knots, self.curves]
        held = [each.round(5).tolist() for each in numbers if each is not None]
        return xxh3_64_hexdigest(repr((self.entries, self.surest, held)).encode())

    def scores(self, words: Texts, confidences: Floats) -> Floats:
        """(n, k), with NaN in each row that `fault` can explain."""
        entries = self._entries_of(words, confidences)
        scores = self._posteriors(entries, confidences) * (self.prior / self.mix)
        # The top score is the verdict's own class, so that the predicted share counts the verdicts.
        named = np.flatnonzero(self.named[entries])
        own = named, self.backed[entries[named]]
        highest = scores[named].max(axis=1)
        scores[own] = np.where(scores[own] < highest, 1.001 * highest, highest)
        scores /= np.sort(scores).sum(axis=1, keepdims=True)
        scores[entries < 0] = np.nan
        return scores

    def _entries_of(self, words: Texts, confidences: Floats) -> Integers:
        rated = ~np.isnan(confidences) & bool(self.surest)
        keys = zip(words.tolist(), rated.tolist(), strict=True)
        entries = np.fromiter(map(self.entries.get, keys, repeat(-1)), np.intp, len(words))
        entries[rated & ((confidences < 0) | (confidences > self.surest))] = -1
        return entries

    def _posteriors(self, entries: Integers, confidences: Floats) -> Floats:
        posteriors = self.shares[entries]
        if self.curves is None or self.knots is None:
            return posteriors
        rows = np.flatnonzero(~np.isnan(self.curves[entries, 0]) & (entries >= 0))
        place = _place(confidences[rows] / self.surest, self.knots)
        below = np.minimum(place.astype(int), len(self.knots) - 2)
        low, high = (self.curves[entries[rows], knot] for knot in (below, below + 1))
        odds = np.exp(np.clip(low + (place - below) * (high - low), -12, 12))
        own = rows, self.backed[entries[rows]]
        posteriors[own] = odds * (1 - posteriors[own])
        posteriors /= np.sort(posteriors).sum(axis=1, keepdims=True)
        return posteriors


def fault(table: Verdicts | None, word: str, confidence: float) -> tuple[str, str]:
    """The reason for which a row is rejected, and its cause in words."""
    if not word:
        return "not_a_number", "the verdict is missing"
    if table is None or np.isinf(confidence):
        return "not_a_number", "the confidence is not a number"
    if word not in table.words:
        return "unknown_class", (
            f"the reference never shows the verdict {show(word)}, only {show(table.words)}. "
            "Add labelled rows that have it"
        )
    if np.isnan(confidence):
        return "not_a_number", f"{show(word)} has no confidence, unlike in the reference"
    if (word, True) not in table.entries:
        return "unknown_class", f"{show(word)} has a confidence, unlike in the reference"
    return "not_a_number", f"a confidence of {confidence:g} is not from 0 to {table.surest:g}"


def _fit(
    words: Texts, confidences: Floats, labels: Integers, names: list[str], weights: Floats
) -> Verdicts:
    classes, rated = len(names), ~np.isnan(confidences)
    surest = 0 if not rated.any() else 1 if confidences[rated].max() <= 1 else 100
    if surest and len(strays := confidences[(confidences < 0) | (confidences > surest)]):
        raise ScoreError(f"a confidence is {strays[0]:g}. Give it from 0 to 1, or from 0 to 100")
    keys = list(zip(words.tolist(), rated.tolist(), strict=True))
    entries = _entries(keys, labels, names)
    entry_of = np.fromiter(map(entries.__getitem__, keys), np.intp, len(keys))
    count = max(entries.values()) + 1
    counts = np.bincount(entry_of * classes + labels, weights, count * classes).reshape(count, -1)
    totals = np.maximum(counts.sum(axis=0), 0.5 * weights.min())
    mix = totals / totals.sum()
    shares = (counts + mix) / (counts.sum(axis=1, keepdims=True) + 1)  # with one row of any class

    backed, named = (shares / mix).argmax(axis=1), np.zeros(count, bool)
    for (word, _), entry in entries.items():
        # The verdict 1 may as well mean the class 0, so a name counts only if the labels agree.
        if word in names and shares[entry, own := names.index(word)] > mix[own]:
            backed[entry], named[entry] = own, True
    table = Verdicts(entries, shares, backed, named, mix, mix, surest)
    if surest:
        right = labels[rated] == backed[entry_of[rated]]
        table = _with_curves(
            table, entry_of[rated], confidences[rated] / surest, right, weights[rated]
        )
    step = len(labels) * classes // _TILT_CELLS + 1
    return replace(table, prior=_prior(table, entry_of[::step], confidences[::step]))


def _entries(keys: list[tuple[str, bool]], labels: Integers, names: list[str]) -> dict[Any, int]:
    """Past MOST_ENTRIES, grades that are close share an entry, as do words that are rare."""
    # Half of the weight goes by class, so that a rare class's grades are kept apart too.
    weights = 1 / len(labels) + 1 / (len(names) * np.bincount(labels)[labels])
    sizes = dict.fromkeys(keys, 0.0)
    for key, weight in zip(keys, weights.tolist(), strict=True):
        sizes[key] += weight
    others = [key for key in sizes if key[0] not in names]
    places: dict[Any, Any] = {key: key for key in sizes}
    if len(others) > MOST_ENTRIES:
        graded = all(word.removeprefix("-").isdecimal() for word, _ in sizes)
        ordered = sorted(
            sizes if graded else others, key=lambda k: int(k[0]) if graded else sizes[k]
        )
        ends = np.cumsum([sizes[key] for key in ordered])
        for key, end in zip(ordered, ends.tolist(), strict=True):
            places[key] = int((end - sizes[key] / 2) / ends[-1] * MOST_ENTRIES), key[1]
    numbers = {place: number for number, place in enumerate(dict.fromkeys(places.values()))}
    return {key: numbers[place] for key, place in places.items()}


def _with_curves(
    table: Verdicts, entries: Integers, confidences: Floats, right: Mask, weights: Floats
) -> Verdicts:
    """A logistic regression of whether the backed class is the true one."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    if right.all() or not right.any():
        return table
    # The few rows that are wrong show most of the curve, so half of the knots are theirs.
    halves = 1 / np.bincount(right)[right.astype(int)]
    levels = np.linspace(0, 1, KNOTS)
    knots = np.unique(
        np.quantile(_logit(confidences), levels, weights=halves, method="inverted_cdf")
    )
    if len(knots) < 2:
        return table

    def terms(entries: Integers, place: Floats) -> Any:
        own = sparse.eye_array(len(table.shares), format="csr")[entries]
        pieces = np.clip(place[:, None] - np.arange(len(knots) - 1), 0, 1)
        slopes = own * (2 * place / (len(knots) - 1) - 1)[:, None]
        return sparse.hstack([PIECE_SIZE * pieces, LEVEL_SIZE * own, SLOPE_SIZE * slopes], "csr")

    fitted = LogisticRegression(tol=1e-7, max_iter=2000)
    fitted.fit(terms(entries, _place(confidences, knots)), right, weights)
    curves, rated = np.full((len(table.shares), len(knots)), np.nan), np.unique(entries)
    at_knots = terms(rated.repeat(len(knots)), np.tile(np.arange(len(knots)) * 1.0, len(rated)))
    curves[rated] = fitted.decision_function(at_knots).reshape(len(rated), -1)
    return replace(table, knots=knots, curves=curves)


def _prior(table: Verdicts, entries: Integers, confidences: Floats) -> Floats:
    """The mix, from an even one to the reference's, under which most verdicts are the top score.

    A judge that says "fail" too often acts as a model that was trained on even classes.
    """
    priors = table.mix ** _TILTS[:, None]
    ratios, backed = table._posteriors(entries, confidences) / table.mix, table.backed[entries]
    agreeing = [np.count_nonzero((ratios * prior).argmax(axis=1) == backed) for prior in priors]
    best: Floats = priors[np.argmax(agreeing)]
    return np.asarray(best / best.sum())


def _logit(confidences: Floats) -> Floats:
    logits: Floats = np.log((confidences + 1e-7) / (1 - confidences + 1e-7))
    return logits


def _place(confidences: Floats, knots: Floats) -> Floats:
    """From 0 at the first knot, by 1 for each."""
    return np.interp(_logit(confidences), knots, np.arange(len(knots)))


def stand_in_scores(words: Texts, confidences: Floats) -> Floats:
    """To choose rows by, while no label says what the verdicts mean: each is a class of its own."""
    kinds = [word for word, _ in Counter(words.tolist()).most_common(MOST_ENTRIES) if word]
    own = (words[:, None] == np.array(kinds, object)).astype(float)
    sure = np.nan_to_num(confidences / np.nanmax(confidences, initial=1), nan=1).clip(0, 1)[:, None]
    return np.asarray(sure * own + (1 - sure) * own.mean(axis=0))


def as_word(verdict: Any) -> str:
    """A verdict in the `loose` spelling, or "" for none.

    >>> [as_word(each) for each in ("unsafe\\nS1,S10", 4.0, True, None, "NA", "None")]
    ['unsafe', '4', 'true', '', '', 'none']
    """
    word = "" if verdict is None else loose(str(verdict))
    if llama_guard_codes(word):
        return "unsafe"
    return "" if word in ("na", "n/a", "#n/a", "nan", "<na>", "null", "\\n") else word


def llama_guard_codes(text: str) -> list[str] | None:
    """The hazards that an answer of Llama Guard lists. None for any other text."""
    found = _LLAMA_GUARD.fullmatch(text.strip().lower())
    return re.findall(r"S\d+", (found[1] or "").upper()) if found else None
