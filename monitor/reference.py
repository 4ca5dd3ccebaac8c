"""A model's labelled scores on held-out data, in memory, and whether they can be right."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from monitor.arrays import Floats, Integers, Mask, Texts
from monitor.batch import NO_TRUTH, Rejection
from monitor.errors import ConfigError
from monitor.names import yes_or_no
from monitor.verdicts import Verdicts

# With fewer rows, any of the patterns below may be an accident.
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 20, 5
# Scores that say nothing fall this many standard errors to one side once in 4,000 references.
CLEAR = 3.5
# A class's mean score is this much above its share only if the scores mean something else.
_FAR_ABOVE = 0.2
# Confidence in the predicted class starts right at a half. A probability seldom happens to.
NEAR_HALF = 0.52
_CHECK_COLUMNS = "Check the order of the columns, positive_class (--positive-class) and the labels."


@dataclass(frozen=True, eq=False)
class Reference:
    classes: tuple[str, ...]
    scores: Floats  # (n, k) float64, not renormalised
    # Indexes into classes. For a multi-label model (n, k) of YES, NO and NO_TRUTH, and then a score
    # may be NaN.
    labels: Integers
    segments: Texts | None = None  # "" for none
    skipped: tuple[Rejection, ...] = ()
    entities: Texts | None = None  # "" for none
    weights: Floats | None = None  # above 0. A multi-label model's may be (n, k)
    judged: Integers | None = None  # a judge's labels, as `labels`, or NO_TRUTH
    # What the scores were looked up in, where the model gives verdicts. A multi-label model has an
    # entry for each class, and any other just one.
    tables: tuple[Verdicts | None, ...] = ()

    @property
    def verdicts(self) -> Verdicts | None:
        """Of a model that is not multi-label."""
        return self.tables[0] if self.tables and not self.multi_label else None

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    def of_class(self, name: str) -> "Reference":
        """One class of a multi-label model, as a model of two classes."""
        k = self.classes.index(name)
        known = (self.labels[:, k] >= 0) & ~np.isnan(self.scores[:, k])

        def cut(column: Any) -> Any:
            return None if column is None else (column[:, k] if column.ndim == 2 else column)[known]

        own = Reference(
            yes_or_no(name),
            with_complement(cut(self.scores)),
            cut(self.labels).astype(np.intp),
            cut(self.segments),
            entities=cut(self.entities),
            weights=cut(self.weights),
            judged=None if self.judged is None else cut(self.judged).astype(np.intp),
            tables=self.tables[k : k + 1],
        )
        return own.tidied()

    def tidied(self) -> "Reference":
        """Without the columns that say nothing."""
        weights, judged = self.weights, self.judged
        return replace(
            self,
            weights=weights if weights is not None and (weights != weights[:1]).any() else None,
            judged=judged if judged is not None and (judged >= 0).any() else None,
        )

    def take(self, rows: Integers) -> "Reference":
        names = ("scores", "labels", "segments", "entities", "weights", "judged")
        columns = {name: getattr(self, name) for name in names}
        return replace(self, **{n: each[rows] for n, each in columns.items() if each is not None})

    def in_order(self, classes: tuple[str, ...]) -> "Reference":
        """With the same classes in another order."""
        order = list(map(self.classes.index, classes))
        places = np.append(np.argsort(order), NO_TRUTH)  # NO_TRUTH indexes the last.

        def moved(labels: Any) -> Any:
            return labels[:, order] if self.multi_label else places[labels]

        judged, weights = None if self.judged is None else moved(self.judged), self.weights
        if self.multi_label:
            tables = tuple(self.tables[at] for at in order) if self.tables else ()
            weights = weights[:, order] if weights is not None and weights.ndim == 2 else weights
        else:
            tables = (self.verdicts.in_order(order),) if self.verdicts else ()
        return replace(
            self,
            classes=classes,
            scores=self.scores[:, order],
            labels=moved(self.labels),
            weights=weights,
            judged=judged,
            tables=tables,
        )

    @property
    def is_hard(self) -> bool:
        """Whether the scores are predicted classes: all 0 or 1."""
        parts = (self.scores[:_FEWEST_ROWS], self.scores)
        return len(self.labels) >= _FEWEST_ROWS and not any(
            ((part > 0) & (part < 1)).any() for part in parts
        )


def with_complement(scores: Floats) -> Floats:
    """One class's scores, as rows for `yes_or_no`."""
    return np.stack([1 - scores, scores], axis=1)


def check_reference(reference: Reference, single: str | None = None) -> list[str]:
    """Raises ConfigError if the reference cannot be right, and lists what may be wrong.

    `single` is the class that a lone column of scores was taken to be of.
    """
    classes, labels, doubts = reference.classes, reference.labels, []
    if reference.multi_label:
        for name in classes:
            try:
                doubts += [
                    f"{name!r}: {each}" for each in check_reference(reference.of_class(name))
                ]
            except ConfigError as error:
                raise ConfigError(f"{name!r}: {error}") from None
        return doubts
    counts = np.bincount(labels, minlength=len(classes))
    if len(classes) == 2 and not counts.all():
        doubts.append(
            f"no row has the label {classes[counts.argmin()]!r}, so nothing shows how that class "
            "scores, or how common it is. Add rows of it."
        )
    if np.count_nonzero(counts) < 2:
        return doubts
    if table := reference.verdicts:
        if len(table.words) == 1 and not table.surest:
            doubts.append(f"every verdict is {table.words[0]!r}, so they tell no class apart.")
        # Here the labels alone name the classes, so a slip makes one more.
        if len(classes) > 2 and 0 < (fewest := counts.min()) < _FEWEST_OF_A_CLASS:
            doubts.append(
                f"{classes[counts.argmin()]!r} is the label of only {fewest} of {len(labels):,} "
                "rows, which widens every interval. Mend it if it is misspelt."
            )
    else:
        if len(classes) == 2 and len(labels) >= _FEWEST_ROWS:
            doubts += _check_confidence(reference, single)
        check_order(reference)
    if reference.is_hard:
        doubts.append(
            "every score is 0 or 1, so these are predicted classes, and live rows must be too. "
            "Probabilities give a far better estimate."
        )
    if len(labels) >= _FEWEST_ROWS and (reference.scores.argmax(axis=1) == labels).all():
        doubts.append(
            "every label equals the top score, so it may be the prediction. If another column has "
            "the true class, name it with --label-column (input.label in a config)."
        )
    return doubts


def _check_confidence(reference: Reference, single: str | None) -> list[str]:
    """Scores of one class that are never under a half may be the winner's confidence."""
    for index, name in enumerate(reference.classes):
        scores, own = reference.scores[:, index], reference.labels == index
        if scores.min() < 0.5 or scores.max() < 0.9:
            continue
        finding = f"no score of {name!r} is under 0.5, so it"
        cause = (
            "the confidence in the predicted class. Save every class's probability, or name it "
            "and that class with --confidence-column and --verdict-column (input.confidence, "
            "input.verdict)."
        )
        # A model of a rare class also never puts the common one under a half, but it ranks well.
        if scores.mean() > own.mean() + _FAR_ABOVE and (
            name == single or abs(standard_errors(scores, own)) < CLEAR
        ):
            raise ConfigError(f"{finding} is not that class's probability, but {cause}")
        if name == single and scores.min() < NEAR_HALF:
            return [f"{finding} may be {cause}"]
    return []


def check_order(reference: Reference, remedy: str = _CHECK_COLUMNS) -> None:
    """Raises ConfigError if the scores are plainly other classes' than their columns say."""
    classes, scores, labels = reference.classes, reference.scores, reference.labels
    counts = np.bincount(labels, minlength=len(classes))
    if len(classes) == 2:
        backwards = standard_errors(scores[:, 1], labels == 1) < -CLEAR
        if backwards and counts.min() >= _FEWEST_OF_A_CLASS:
            raise ConfigError(
                f"the scores rank the labels backwards: rows of {classes[1]!r} score less for it "
                f"than the others do. The two classes are probably swapped. {remedy}"
            )
        return
    means = np.column_stack([np.bincount(labels, each, len(classes)) for each in scores.T])
    # A rare class may go to a common one, but only mixed-up columns make classes trade places.
    goes_to = {
        own: int(row.argmax())
        for own, row in enumerate(means)
        if counts[own] >= _FEWEST_ROWS and row.max() > 2 * row[own]
    }
    while (traded := {a: b for a, b in goes_to.items() if b in goes_to}) != goes_to:
        goes_to = traded
    for own, other in goes_to.items():
        raise ConfigError(
            f"rows of {classes[own]!r} score highest for {classes[other]!r}, and those of "
            f"{classes[other]!r} for {classes[goes_to[other]]!r}. The classes are probably "
            f"swapped. {remedy}"
        )


def follows_scores(scores: Floats, labels: Integers) -> bool:
    """Whether the labels are no more than the scores, cut at a threshold or taken at their top.

    scores: (n,) or (n, k), the columns in the labels' order.
    """
    if scores.ndim == 2 and scores.shape[1] > 2:
        return bool((scores[np.arange(len(labels)), labels] >= scores.max(axis=1)).all())
    single = scores if scores.ndim == 1 else scores[:, -1]
    spans = sorted(
        (single[labels == k].min(), single[labels == k].max()) for k in np.unique(labels)
    )
    return all(below[1] <= above[0] for below, above in pairwise(spans))


def standard_errors(scores: Floats, own: Mask) -> float:
    """How far a class's own rows score above the others, against labels that are shuffled."""
    spread = scores.std() * np.sqrt(own.sum() * (1 - own.mean()))
    return float((scores[own] - scores.mean()).sum() / spread) if spread > 1e-9 else 0.0
