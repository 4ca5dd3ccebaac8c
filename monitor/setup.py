"""From a model's config and reference file to the way its rows are read and tracked."""

import logging
import math
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
from xxhash import xxh3_128

from monitor import limits
from monitor.arrays import Floats
from monitor.config.model import ModelConfig
from monitor.config.values import Mix
from monitor.errors import ConfigError
from monitor.formats.schema import Schema
from monitor.formats.tables.reference import read_reference
from monitor.quantify.quantifier import Labelled, Quantifier
from monitor.quantify.reference import class_shares
from monitor.reference import Reference
from monitor.tracking.plan import Baseline, Identity, Plan
from monitor.tracking.span import Span

log = logging.getLogger(__name__)

# A segment with fewer reference rows is measured against the whole reference, and has no baseline.
SEGMENT_REFERENCE_ROWS = 50
# For a class with fewer rows than this in a segment, up to that many come from the whole reference.
OWN_CLASS_ROWS, BORROWED_ROWS = 20, 300

# A reload, or a second model, with the same reference need not fit it again.
_fitted: WeakValueDictionary[object, Quantifier] = WeakValueDictionary()


@dataclass(frozen=True)
class Setup:
    schema: Schema
    plan: Plan


def set_up(name: str, config: ModelConfig) -> Setup:
    try:
        reference = read_reference(config) if config.reference else None
        schema = Schema.of(config, reference)
        plan = _plan(name, config, schema, reference)
    except ConfigError as error:
        raise ConfigError(f"model {name!r}: {error}") from None
    for skipped in reference.skipped if reference else ():
        log.warning("model %r: left out %d reference rows: %s", name, skipped.rows, skipped.detail)
    if plan.quantifier.calibration.flat:
        log.warning(
            "model %r: in the reference, a higher score makes its class no likelier. Check that "
            "its columns, or positive_class, are not swapped",
            name,
        )
    return Setup(schema, plan)


def _plan(name: str, config: ModelConfig, schema: Schema, reference: Reference | None) -> Plan:
    classes, alert = schema.classes, config.alert
    if config.training_prior:
        prior = _given("training_prior", config.training_prior, classes)
    else:
        assert reference is not None
        prior = Baseline(class_shares(reference.labels, len(classes)), len(reference.labels))

    baselines, parts = _segments(reference) if reference else ({}, {})
    for segment, mix in alert.segment_baselines.items():
        baselines[segment] = _given(f"alert.segment_baselines.{segment}", mix, classes)
    if len(baselines) > (most := limits.segments(len(classes))):
        raise ConfigError(f"{len(baselines)} segments have a baseline. The limit is {most}.")
    baselines[""] = _given("alert.baseline", alert.baseline, classes) if alert.baseline else prior

    min_rows = config.min_rows or max(100, 10 * len(classes))
    if config.window_rows is not None and config.window_rows < min_rows:
        raise ConfigError(
            f"a window of {config.window_rows} rows never reaches min_rows, {min_rows}. "
            "Raise window, give it a unit such as 1h, or lower min_rows."
        )
    identity = Identity(classes, schema.positive, config.version, _digest(reference))
    key = (classes, identity.reference, prior.mix.tobytes(), config.calibration)
    if (quantifier := _fitted.get(key)) is None:
        labelled = (reference.scores, reference.labels) if reference else None
        quantifier = _fitted[key] = Quantifier(classes, prior.mix, labelled, config.calibration)
    span = Span.of(config, baselines[""].mix, min_rows)
    sample_rows = limits.sample_rows(len(classes))
    return Plan(name, config, identity, quantifier, span, min_rows, sample_rows, baselines, parts)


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


def _digest(reference: Reference | None) -> str:
    """The same for the same rows, whatever the order of rows and columns, or the format."""
    if reference is None:
        return ""
    order = np.argsort(reference.classes)
    table = np.c_[reference.scores[:, order].astype(np.float32), order.argsort()[reference.labels]]
    mixers = np.arange(1, 2 * table.shape[1], 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    rows = table.astype(np.float32).view(np.uint32) @ mixers
    return xxh3_128(np.sort(rows).tobytes()).hexdigest()
