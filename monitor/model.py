"""A fitted model: its config, resolved against a reference in memory."""

import math
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from monitor import limits
from monitor.arrays import Floats
from monitor.config.model import ModelConfig
from monitor.config.values import Mix
from monitor.errors import ConfigError
from monitor.identity import Identity
from monitor.names import plain_name
from monitor.quantify.quantifier import Labelled, Quantifier
from monitor.quantify.reference import class_shares
from monitor.reference import Reference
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
    if config.training_prior:
        prior = _given("training_prior", config.training_prior, classes)
    else:
        assert reference is not None
        prior = Baseline(class_shares(reference.labels, len(classes)), len(reference.labels))

    baselines, parts = _segments(reference) if reference else ({}, {})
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
        labelled = (reference.scores, reference.labels) if reference else None
        quantifier = _fitted[key] = Quantifier(classes, prior.mix, labelled, config.calibration)
    span = Span.of(config, baselines[""].mix, min_rows)
    if len(classes) == 2 and reference and np.ptp(reference.labels) == 0 and not alert.baseline:
        # A reference that lacks a class says nothing of its share, unless the config does.
        baselines = baselines if config.training_prior else {}
    sample_rows = limits.sample_rows(len(classes))
    return Model(name, config, identity, quantifier, span, min_rows, sample_rows, baselines, parts)


def _given(key: str, mix: Mix, classes: tuple[str, ...]) -> Baseline:
    if strays := [name for name in mix if name not in classes]:
        raise ConfigError(f"{key} names {strays[0]!r}, but the classes are {list(classes[:30])}.")
    if missing := [name for name in classes if name not in mix]:
        raise ConfigError(f"{key} lacks the class {missing[0]!r}. Give every class a share.")
    shares: Floats = np.array([mix[name] for name in classes])
    return Baseline(shares / shares.sum(), math.inf)


def _segments(reference: Reference) -> tuple[dict[str, Baseline], dict[str, Labelled]]:
    """Each segment's baseline, and the rows that describe its classes."""
    members: dict[str, list[int]] = {}
    for row, segment in enumerate(() if reference.segments is None else reference.segments):
        members.setdefault(segment, []).append(row)
    labels, classes = reference.labels, len(reference.classes)
    shuffled = np.random.default_rng(0).permutation(len(labels) if members else 0)
    spare = [shuffled[labels[shuffled] == index][:BORROWED_ROWS] for index in range(classes)]
    baselines, parts = {}, {}
    for segment, own in members.items():
        if segment and len(own) >= SEGMENT_REFERENCE_ROWS:
            baselines[segment] = Baseline(class_shares(labels[own], classes), len(own))
            scarce = np.flatnonzero(np.bincount(labels[own], minlength=classes) < OWN_CLASS_ROWS)
            rows = np.unique(np.concatenate([own, *(spare[index] for index in scarce)]))
            # With mostly borrowed rows, the whole reference serves better.
            if len(rows) <= 2 * len(own) + BORROWED_ROWS:
                parts[segment] = (reference.scores[rows].astype(np.float32), labels[rows])
    return baselines, parts
