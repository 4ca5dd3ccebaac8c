"""A model's labelled scores on held-out data."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Integers, Texts
from monitor.batch import Batch, Rejection
from monitor.config.model import ModelConfig
from monitor.errors import AdviceError, ConfigError, ScoreError
from monitor.formats.schema import Schema
from monitor.formats.tables.classes import find_classes, find_label
from monitor.formats.tables.columns import Columns
from monitor.formats.tables.files import first_table, name_of, whole_column
from monitor.formats.tables.scores import TableReader, log
from monitor.formats.tables.table import Sample, UnclearError
from monitor.quantify.sampling import gaps, places, stratum_factors
from monitor.reference import Reference, check_reference
from monitor.rows import NO_TRUTH

_UNUSABLE_SHARE = 0.05
_UNUSABLE_ROWS = 2  # A small file may still have a total and a footnote.


class Reading(NamedTuple):
    reference: Reference
    columns: Columns | None  # None if each line is a body
    doubts: list[str]


def read_reference(config: ModelConfig, frame: Any = None) -> Reference:
    """From the config's file, or else from a data frame. Logs what may be wrong with it.

    Raises ConfigError unless nearly every row is usable, every label is a class, and the scores
    can be those of the labels. With `labels.sampling`, only some rows need a label.
    """
    source = config.reference if frame is None else frame
    if source is None:
        raise ConfigError("the model has no reference. Name a file of labelled scores.")
    try:
        reading = read_labelled(source, config, quiet=False)
    except UnclearError as error:
        raise AdviceError(str(error), []) from None
    except ScoreError as error:
        raise ConfigError(str(error)) from None
    for doubt in reading.doubts:
        log.warning("Reference %s: %s", name_of(source), doubt)
    return reading.reference


def read_labelled(source: Any, config: ModelConfig, *, quiet: bool = True) -> Reading:
    schema = _with_scale(source, _schema(source, config))
    try:
        batches = list((reader := TableReader(source, schema, quiet=quiet)).batches())
    except ScoreError:  # If the times were at fault, the reference does without them.
        reader = TableReader(source, schema.without("timestamp"), quiet=quiet)
        batches = list(reader.batches())
    skipped = tuple(rejection for batch in batches for rejection in batch.rejections)
    _check(name_of(source), sum(map(len, batches)), skipped)
    reference = _reference([batch for batch in batches if len(batch)], schema.classes, skipped)
    unnamed = (columns := reader.columns) and columns.is_single and not columns.classes
    try:
        reference = _only_labelled(reference, by_score=config.labels.sampling != "random")
        doubts = check_reference(reference, schema.positive if unnamed else None)
    except ConfigError as error:
        raise ConfigError(f"{name_of(source)}: {error}") from None
    return Reading(reference, columns, doubts)


def _reference(
    batches: list[Batch], classes: tuple[str, ...], skipped: tuple[Rejection, ...]
) -> Reference:
    indexes = {name: index for index, name in enumerate(classes)}

    def coded(field: str) -> Integers:
        cells = np.concatenate([_filled(getattr(batch, field), batch) for batch in batches])
        return np.fromiter(map(indexes.get, cells, repeat(NO_TRUTH)), np.intp, len(cells))

    weights = [np.ones(len(each)) if each.weights is None else each.weights for each in batches]
    return Reference(
        classes,
        np.concatenate([batch.scores for batch in batches]),
        coded("truths"),
        _joined(batches, "segments"),
        skipped,
        _joined(batches, "entities"),
        np.concatenate(weights),
        coded("judged") if any(batch.judged is not None for batch in batches) else None,
        np.concatenate([batch.times for batch in batches]),
    )


def _only_labelled(log: Reference, *, by_score: bool) -> Reference:
    """The rows that count, with weights only if those differ.

    Where a row's chance of a label followed its score, it stands for those without one too.
    """
    assert log.weights is not None
    counted = np.flatnonzero(log.weights)
    labelled = np.flatnonzero(log.labels[counted] != NO_TRUTH)
    if not len(rows := counted[labelled]):
        raise ConfigError("no row has both a label and a weight above 0. Fill in the labels.")
    weights = log.weights[rows]
    if len(labelled) < len(counted):
        scores, ones = log.scores[counted], np.ones(len(counted))
        place = places(scores)
        if len(gaps(place[labelled], place, ones)):
            raise ConfigError(
                "a quarter of the rows or more have scores that no labelled row comes near, so "
                "nothing shows their classes. Label some rows of every score, as `choose` does."
            )
        if by_score:
            weights = weights * stratum_factors(place, ones, labelled)
    kept = log.take(rows)
    return replace(
        kept,
        weights=weights if np.ptp(weights) else None,
        judged=kept.judged if kept.judged is not None and (kept.judged >= 0).any() else None,
        times=kept.times if kept.times is not None and np.isfinite(kept.times).all() else None,
    )


def _schema(source: Any, config: ModelConfig) -> Schema:
    if isinstance(source, Path) and source.is_fifo():
        raise ScoreError(f"{source}: a reference is read twice, so it cannot be a pipe. Save it.")
    with first_table(source, config.input) as table:
        if not (sample := Sample(table)).names:
            raise ScoreError("no line holds a JSON object. Write one for each row")
        label = find_label(sample, config)
        all_labels = partial(whole_column, source, label, config.input)
        classes = config.classes or find_classes(sample, label, all_labels, config)
    schema = Schema.with_classes(config, classes).without("id")
    moved = label if label != "label" else config.input.label
    settings = msgspec.structs.replace(config.input, label=moved)
    return replace(schema, input=settings, reference=True, table=True, needs_times=False)


def _with_scale(source: Any, schema: Schema) -> Schema:
    """A server may send logits though its reference was saved as probabilities."""
    if schema.input.logits:
        plain = replace(schema, input=msgspec.structs.replace(schema.input, logits=False))
        with suppress(ScoreError):
            first = next(
                TableReader(source, plain.without("timestamp"), quiet=True).batches(), None
            )
            if first and _few(sum(rejection.rows for rejection in first.rejections), len(first)):
                return plain
    return schema


def _few(unusable: int, usable: int) -> bool:
    return unusable <= max(_UNUSABLE_SHARE * (usable + unusable), min(_UNUSABLE_ROWS, usable // 3))


def _check(path: str, usable: int, skipped: tuple[Rejection, ...]) -> None:
    for rejection in skipped:
        if rejection.reason == "unknown_class":
            raise ConfigError(f"{path}, {rejection.detail}.")
    unusable = sum(rejection.rows for rejection in skipped)
    if not _few(unusable, usable):
        worst = max(skipped, key=lambda rejection: rejection.rows)
        raise ConfigError(
            f"{path}, {worst.detail}. {unusable:,} of {usable + unusable:,} rows are unusable."
        )
    if not usable:
        raise ConfigError(f"{path}: no rows. A reference needs scores with their true classes.")


def _filled(column: Texts | None, batch: Batch) -> Texts:
    return np.full(len(batch), "", object) if column is None else column


def _joined(batches: list[Batch], field: str) -> Texts | None:
    if all(getattr(batch, field) is None for batch in batches):
        return None
    column = np.concatenate([_filled(getattr(batch, field), batch) for batch in batches])
    return column if column.any() else None
