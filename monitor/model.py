"""A fitted model: its config, resolved against a reference in memory.

A multi-label model has a head for each class: a model of two classes, that class and its absence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from monitor import limits
from monitor.arrays import Floats, Texts
from monitor.config.model import LabelsConfig, ModelConfig
from monitor.config.values import Mix, Share
from monitor.errors import ConfigError
from monitor.hashing import row_sums, text_keys
from monitor.identity import Identity
from monitor.names import plain_name, yes_or_no
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.reference import Labelled
from monitor.quantify.scores import Threshold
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
class Version:
    """One version of the model, with its reference fitted."""

    identity: Identity
    quantifier: Quantifier
    # For segments with rows of their own in the reference: a digest of those, and the rows.
    segment_references: dict[str, tuple[str, Labelled]]

    def quantifier_of(self, segment: str, shared: Quantifier | None = None) -> Quantifier:
        """`shared` is the whole's, if that has been refitted for rounded scores."""
        shared, own = shared or self.quantifier, self.segment_references.get(segment)
        return shared if own is None else shared.within(*own)


@dataclass(frozen=True)
class Model:
    name: str
    config: ModelConfig
    classes: tuple[str, ...]
    versions: tuple[Version, ...]
    span: Span
    min_rows: int
    baselines: dict[str, Baseline]  # by segment; "" is the whole
    # Resource caps. A head has those of its multi-label model.
    width: int  # the scores that are kept of a row
    sample_rows: int
    most_segments: int
    # Of a multi-label model, which has no versions or baselines but theirs.
    heads: tuple["Model", ...] = ()
    is_head: bool = False
    # False for a heap of rows, such as a file sorted by label, where "recent" means nothing.
    in_time_order: bool = True
    # What a command that reads a file may do otherwise than the daemon.
    keeps_old_days: bool = False  # for periods and charts
    thins_arrivals: bool = True  # in a flood, so that fewer are stored
    change_points: bool = True
    replayed: bool = False  # each row arrives at its own time, however many are added at once

    @property
    def parts(self) -> tuple["Model", ...]:
        """The models that are estimated, each of whose shares sum to 1."""
        return self.heads or (self,)

    @cached_property
    def reserved(self) -> set[str]:
        """The segments that have a baseline, and so always a place."""
        return {name for part in self.parts for name in part.baselines if name}

    def but(self, labels: LabelsConfig | None = None, **changes: Any) -> "Model":
        """With these changes, in its heads too."""
        config = msgspec.structs.replace(self.config, labels=labels or self.config.labels)
        heads = tuple(head.but(labels, **changes) for head in self.heads)
        return replace(self, config=config, heads=heads, **changes)

    @property
    def quantifier(self) -> Quantifier:
        """The first version's."""
        return self.versions[0].quantifier

    @property
    def training_prior(self) -> Floats:
        """As it is reported. EMQ's own gives every class a share, also one that has no rows."""
        prior = self.quantifier.training_prior
        return prior if self.baselines else np.round(prior)

    @cached_property
    def labels(self) -> LabelsConfig:
        """A heap's labels were not drawn here. Their chances are unknown, but follow the score."""
        labels = self.config.labels
        drawn_elsewhere = labels.sampling == "queue" and not self.in_time_order
        return msgspec.structs.replace(labels, sampling="by_score") if drawn_elsewhere else labels

    def same_as(self, other: "Model") -> bool:
        def fitted(model: Model) -> list[object]:
            return [
                (each.identity, {name: own[0] for name, own in each.segment_references.items()})
                for part in model.parts
                for each in part.versions
            ]

        return (self.config, fitted(self)) == (other.config, fitted(other))


def fit_model(
    name: str,
    config: ModelConfig,
    reference: Reference | None,
    positive: str | None = None,
    later: Sequence[Reference] = (),
) -> Model:
    """`positive` is the class of a single score, where the model's rows may be one."""
    if reference and reference.multi_label:
        model = _fit_heads(name, config, [reference, *later])
    else:
        model = _fit(name, config, reference, positive, later)
    if (count := len(model.reserved)) > model.most_segments:
        raise ConfigError(f"{count} segments have a baseline. The limit is {model.most_segments}.")
    return model


def _fit_heads(name: str, config: ModelConfig, references: list[Reference]) -> Model:
    classes, heads = references[0].classes, []
    if len(classes) > limits.HEADS:
        raise ConfigError(
            f"the reference has {len(classes)} label columns. A multi-label model may have "
            f"{limits.HEADS} classes. Leave some out, or share them among several models."
        )
    width, most = 2 * len(classes), limits.head_segments(len(classes))
    caps: dict[str, Any] = {
        "width": width,
        "sample_rows": limits.sample_rows(width),
        "most_segments": most,
    }
    for own in classes:
        first, *later = (reference.of_class(own) for reference in references)
        head = _fit(name, _head_config(config, classes, own), first, own, later)
        heads.append(head.but(is_head=True, **caps))
    span = max((head.span for head in heads), key=lambda span: span.rows)
    return Model(name, config, classes, (), span, heads[0].min_rows, {}, heads=tuple(heads), **caps)


def _head_config(config: ModelConfig, classes: tuple[str, ...], name: str) -> ModelConfig:
    """A class that a mix leaves out has the reference's share."""

    def own(key: str, mix: Mix | None) -> Mix | None:
        _refuse_strays(key, mix or {}, classes)
        if not mix or name not in mix:
            return None
        return dict(zip(yes_or_no(name), (Share(1 - mix[name]), mix[name]), strict=True))

    by_segment = {
        segment: found
        for segment, mix in config.alert.segment_baselines.items()
        if (found := own(f"alert.segment_baselines.{segment}", mix))
    }
    baseline = own("alert.baseline", config.alert.baseline)
    return msgspec.structs.replace(
        config,
        classes=None,
        positive_class=name,
        training_prior=own("training_prior", config.training_prior),
        alert=msgspec.structs.replace(
            config.alert, baseline=baseline, segment_baselines=by_segment
        ),
    )


def _fit(
    name: str,
    config: ModelConfig,
    reference: Reference | None,
    positive: str | None,
    later: Sequence[Reference],
) -> Model:
    classes, alert = reference.classes if reference else config.classes or (), config.alert
    labelled = _labelled(reference) if reference else None
    prior = _prior(config, classes, labelled)
    baselines = _segments(labelled, reference.segments)[0] if reference and labelled else {}
    for segment, mix in alert.segment_baselines.items():
        baselines[plain_name(segment)] = _given(f"alert.segment_baselines.{segment}", mix, classes)
    baselines[""] = _given("alert.baseline", alert.baseline, classes) if alert.baseline else prior

    min_rows = config.min_rows or max(100, 10 * len(classes))
    if config.window_rows is not None and config.window_rows < min_rows:
        raise ConfigError(
            f"a window of {config.window_rows} rows never reaches min_rows, {min_rows}. "
            "Raise window, give it a unit such as 1h, or lower min_rows."
        )
    span = Span.of(config, baselines[""].mix, min_rows)
    if len(classes) == 2 and reference and np.ptp(reference.labels) == 0 and not alert.baseline:
        # A reference that lacks a class says nothing of its share, unless the config does.
        baselines = baselines if config.training_prior else {}
    versions = tuple(
        _version(own, classes, positive, each)
        for own, each in zip(config.each_version(), [reference, *later], strict=True)
    )
    caps = (width := len(classes)), limits.sample_rows(width), limits.segments(width)
    return Model(name, config, classes, versions, span, min_rows, baselines, *caps)


def _prior(config: ModelConfig, classes: tuple[str, ...], labelled: Labelled | None) -> Baseline:
    if config.training_prior:
        return _given("training_prior", config.training_prior, classes)
    assert labelled is not None
    return Baseline(labelled.shares(), labelled.counted_from())


def _version(
    config: ModelConfig, classes: tuple[str, ...], positive: str | None, reference: Reference | None
) -> Version:
    labelled = _labelled(reference) if reference else None
    identity = Identity.of(classes, positive, config.version, reference)
    prior, threshold = _prior(config, classes, labelled).mix, _threshold(config, classes, positive)
    by_name = np.argsort(classes)
    stated = xxh3_64_hexdigest(prior[by_name].round(6).tobytes())
    fit = f"{identity.reference} {config.calibration} {stated}"
    judged = reference.judged if reference else None
    key = (classes, fit, threshold, None if judged is None else xxh3_64_hexdigest(judged.tobytes()))
    if (quantifier := _fitted.get(key)) is None:
        settings = (labelled, config.calibration, threshold, fit)
        verdicts = reference.verdicts if reference else None
        quantifier = _fitted[key] = Quantifier(
            classes, prior, *settings, verdicts=verdicts, judged=judged
        )
    parts = _segments(labelled, reference.segments)[1] if reference and labelled else {}
    own = {
        segment: (f"{row_sums(part.scores[:, by_name]).sum():x}", part)
        for segment, part in parts.items()
    }
    return Version(identity, quantifier, own)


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


def _refuse_strays(key: str, mix: Mix, classes: tuple[str, ...]) -> None:
    if strays := [name for name in mix if name not in classes]:
        raise ConfigError(f"{key} names {strays[0]!r}, but the classes are {list(classes[:30])}.")


def _given(key: str, mix: Mix, classes: tuple[str, ...]) -> Baseline:
    _refuse_strays(key, mix, classes)
    if missing := [name for name in classes if name not in mix]:
        raise ConfigError(f"{key} lacks the class {missing[0]!r}. Give every class a share.")
    shares: Floats = np.array([mix[name] for name in classes])
    if not math.isclose(total := shares.sum(), 1, abs_tol=0.0101):
        raise ConfigError(f"{key} sums to {total:g}. Give shares that sum to 1.")
    return Baseline(shares / total, math.inf)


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
