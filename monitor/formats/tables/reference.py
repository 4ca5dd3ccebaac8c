"""A model's labelled scores on held-out data."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from monitor.arrays import Texts
from monitor.batch import Batch, Rejection
from monitor.config.model import ModelConfig
from monitor.errors import ConfigError, ScoreError
from monitor.formats.refusal import show
from monitor.formats.schema import Schema
from monitor.formats.tables.classes import find_classes
from monitor.formats.tables.delimited import DelimitedTable
from monitor.formats.tables.files import Table, find_column, format_of, opened
from monitor.formats.tables.jsonlines import JsonTable
from monitor.formats.tables.scores import read_scores
from monitor.reference import Reference

_UNUSABLE_SHARE = 0.05
_UNUSABLE_ROWS = 2  # A small file may still have a total and a footnote.


def read_reference(config: ModelConfig) -> Reference:
    """Raises ConfigError unless nearly every row is usable and every label is a class."""
    path = config.reference
    if path is None:
        raise ConfigError("the model has no reference. Name a file of labelled scores.")
    try:
        schema = Schema.with_classes(config, _classes(path, config)).without("timestamp", "id")
        schema = replace(schema, reference=True, table=True)
        batches = list(read_scores(path, _with_scale(path, schema)))
    except ScoreError as error:
        raise ConfigError(str(error)) from None
    skipped = tuple(rejection for batch in batches for rejection in batch.rejections)
    _check(path, sum(map(len, batches)), skipped)
    batches = [batch for batch in batches if len(batch)]
    indexes = {name: index for index, name in enumerate(schema.classes)}
    labels = np.concatenate([_filled(batch.truths, batch) for batch in batches])
    segments = np.concatenate([_filled(batch.segments, batch) for batch in batches])
    entities = np.concatenate([_filled(batch.entities, batch) for batch in batches])
    return Reference(
        schema.classes,
        np.concatenate([batch.scores for batch in batches]),
        np.fromiter(map(indexes.__getitem__, labels), np.intp, len(labels)),
        segments if segments.any() else None,
        skipped,
        entities if entities.any() else None,
    )


def _classes(path: Path, config: ModelConfig) -> tuple[str, ...]:
    keys = (config.input.label or "label", "label")

    def label_column(names: list[str]) -> str | None:
        return find_column(names, keys[0]) or find_column(names, keys[1])

    with opened(path) as file:
        kind = format_of(path, file)

        def table() -> Table:
            file.seek(0)
            if kind == "json":
                return JsonTable(file, config.input.scores or "scores", keys[0])
            if kind == "csv":
                return DelimitedTable(file, lambda names: label_column(names) is not None)
            from monitor.formats.tables.parquet import ParquetTable

            return ParquetTable(file)

        names = table().names
        if (label := label_column(names)) is None:
            raise ScoreError(
                f"no column {keys[0]!r} among {show(names)}. A reference needs each row's true "
                "class: add it, or name its column in input.label"
            )
        return config.classes or find_classes(names, label, table, config)


def _with_scale(path: Path, schema: Schema) -> Schema:
    """A server may send logits though its reference was saved as probabilities."""
    if schema.input.logits:
        plain = replace(schema, input=msgspec.structs.replace(schema.input, logits=False))
        first = next(read_scores(path, plain), None)
        if first and _few(sum(rejection.rows for rejection in first.rejections), len(first)):
            return plain
    return schema


def _few(unusable: int, usable: int) -> bool:
    return unusable <= max(_UNUSABLE_SHARE * (usable + unusable), min(_UNUSABLE_ROWS, usable // 3))


def _check(path: Path, usable: int, skipped: tuple[Rejection, ...]) -> None:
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
