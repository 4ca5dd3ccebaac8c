"""A fitted model: its config, resolved against a reference in memory."""

import math
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Texts
from monitor.config.model import LabelsConfig, ModelConfig
from monitor.config.values import Mix
from monitor.errors import ConfigError
from monitor.hashing import text_keys
from monitor.identity import Identity
from monitor.names import plain_name
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.reference import Labelled
from monitor.quantify.threshold import Threshold
from monitor.reference import Reference
from monitor.rows import Rows
from monitor.span import Span

# A segment with fewer reference rows is measured against the whole reference, and has no baseline.
SEGMENT_REFERENCE_ROWS = 50
# For a class with fewer rows than this in a segment, up to that many come from the whole reference.
OWN_CLASS_ROWS, BORROWED_ROWS = 20, 300

# A reload, or a second model, with the same reference need not fit it again.
_fitted: WeakValueDictionary[object, Quantifier] = WeakValueDictionary()


class Baseline(NamedTuple):
    mix: Floats
    counted_from: float  # the labels behind it; infinite for one that the user gave


@dataclass(frozen=True)
class Model:
    name: str
    config: ModelConfig
    identity: Identity
    quantifier: Quantifier
    span: Span
    min_rows: int
    sample_rows: int
    baselines: dict[str, Baseline]  # by segment; "" is the whole
    segment_references: dict[str, Labelled]
    threshold: Threshold | None = None
    # False for a heap of rows, such as a file sorted by label, where "recent" means nothing.
    in_time_order: bool = True

    @property
    def classes(self) -> tuple[str, ...]:
        return self.identity.classes

    @property
    def training_prior(self) -> Floats:
        """As it is reported. EMQ's own gives every class a share, also one that has no rows."""
        prior = self.quantifier.training_prior
        return prior if self.baselines else np.round(prior)

    @property
    def false_alarm_chance(self) -> float:
        """The budget of one tick."""
        return min(self.config.interval / self.config.alert.false_alarm_every, 0.05)

    def quantifier_of(self, segment: str, shared: Quantifier) -> Quantifier:
        """`shared` is the whole's, perhaps refitted for rounded scores."""
        own = self.segment_references.get(segment)
        return shared if own is None else shared.within(own)

    @property
    def labels(self) -> LabelsConfig:
        """A heap's labels were not drawn here. Their chances are unknown, but follow the score."""
        labels = self.config.labels
        drawn_elsewhere = labels.sampling == "queue" and not self.in_time_order
        return msgspec.structs.replace(labels, sampling="by_score") if drawn_elsewhere else labels

    def decisions(self, rows: Rows) -> Integers:
        """The class that the user takes each row for."""
        if self.threshold:
            return self.threshold.decide(rows.scores)
        return rows.predicted

    def same_as(self, other: "Model") -> bool:
        mine, theirs = self.segment_references, other.segment_references
        if (self.config, self.identity, mine.keys()) != (
            other.config,
            other.identity,
            theirs.keys(),
        ):
            return False
        return all(np.array_equal(mine[segment][0], theirs[segment][0]) for segment in mine)


def fit_model(
    name: str, config: ModelConfig, reference: Reference | None, positive: str | None = None
) -> Model:
    """`positive` is the class of a single score, where the model's rows may be one."""
    classes, alert = reference.classes if reference else config.classes or (), config.alert
    labelled = _labelled(reference) if reference else None
    if config.training_prior:
        prior = _given("training_prior", config.training_prior, classes)
    else:
        assert labelled is not None
        prior = Baseline(labelled.shares(), labelled.counted_from())

    baselines, parts = (
        _segments(labelled, reference.segments) if reference and labelled else ({}, {})
    )
    for segment, mix in alert.segment_baselines.items():
        baselines[plain_name(segment)] = _given(f"alert.segment_baselines.{segment}", mix, classes)
    if len(baselines) > (most := limits.segments(len(classes))):
        raise ConfigError(f"{len(baselines)} segments have a baseline. The limit is {most}.")
    baselines[""] = _given("alert.baseline", alert.baseline, classes) if alert.baseline else prior

    min_rows = config.min_rows or max(100, 10 * len(classes))
    if config.window_rows is not None and config.window_rows < min_rows:
        raise ConfigError(
            f"a window of {config.window_rows} rows never reaches min_rows, {min_rows}. "
            "Raise window, give it a unit such as 1h, or lower min_rows."
        )
    identity = Identity.of(classes, positive, config.version, reference)
    key = (classes, identity.reference, prior.mix.tobytes(), config.calibration)
    if (quantifier := _fitted.get(key)) is None:
        quantifier = _fitted[key] = Quantifier(classes, prior.mix, labelled, config.calibration)
    span = Span.of(config, baselines[""].mix, min_rows)
    if len(classes) == 2 and reference and np.ptp(reference.labels) == 0 and not alert.baseline:
        # A reference that lacks a class says nothing of its share, unless the config does.
        baselines = baselines if config.training_prior else {}
    sample_rows = limits.sample_rows(len(classes))
    fitted = (identity, quantifier, span, min_rows, sample_rows, baselines, parts)
    return Model(name, config, *fitted, _threshold(config, classes, positive))


def _labelled(reference: Reference) -> Labelled:
    entities = None if reference.entities is None else text_keys(reference.entities.tolist())
    return Labelled(reference.scores, reference.labels, reference.weights, entities)


def _threshold(
    config: ModelConfig, classes: tuple[str, ...], positive: str | None
) -> Threshold | None:
    if config.threshold is None:
        return None
    if positive is None:
        raise ConfigError(
            f"threshold is for the score of which of {list(classes[:30])}? "
            "Set positive_class (--positive-class)."
        )
    return Threshold(classes.index(positive), config.threshold)


def _given(key: str, mix: Mix, classes: tuple[str, ...]) -> Baseline:
    if strays := [name for name in mix if name not in classes]:
        raise ConfigError(f"{key} names {strays[0]!r}, but the classes are {list(classes[:30])}.")
    if missing := [name for name in classes if name not in mix]:
        raise ConfigError(f"{key} lacks the class {missing[0]!r}. Give every class a share.")
    shares: Floats = np.array([mix[name] for name in classes])
    return Baseline(shares / shares.sum(), math.inf)


def _segments(
    reference: Labelled, names: Texts | None
) -> tuple[dict[str, Baseline], dict[str, Labelled]]:
    """Each segment's baseline, and the rows that describe its classes."""
    members: dict[str, list[int]] = {}
    for row, segment in enumerate(() if names is None else names):
        members.setdefault(segment, []).append(row)
    labels, classes = reference.labels, reference.scores.shape[1]
    shuffled = np.random.default_rng(0).permutation(len(labels) if members else 0)
    spare = [shuffled[labels[shuffled] == index][:BORROWED_ROWS] for index in range(classes)]
    baselines, parts = {}, {}
    for segment, own in members.items():
        if segment and len(own) >= SEGMENT_REFERENCE_ROWS:
            part = reference.take(np.array(own))
            baselines[segment] = Baseline(part.shares(), part.counted_from())
            scarce = np.flatnonzero(np.bincount(labels[own], minlength=classes) < OWN_CLASS_ROWS)
            rows = np.unique(np.concatenate([own, *(spare[index] for index in scarce)]))
            # With mostly borrowed rows, the whole reference serves better.
            if len(rows) <= 2 * len(own) + BORROWED_ROWS:
                part = reference.take(rows)
                parts[segment] = part._replace(scores=part.scores.astype(np.float32))
    return baselines, parts
