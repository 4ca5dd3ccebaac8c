"""From a model's config to the fitted model and the way its rows are read."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monitor.advice import advised_reference
from monitor.batch import Batch
from monitor.config.model import ModelConfig
from monitor.errors import AdviceError, ConfigError, ScoreError, show
from monitor.formats.schema import LABEL_FIELDS, Schema
from monitor.formats.tables.scores import TableReader, read_scores, require_most
from monitor.model import Model, fit_model
from monitor.reference import Reference

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    model: Model
    schema: Schema

    def past(self) -> Iterator[Batch]:
        """The rows of the config's `history`."""
        path = self.model.config.history
        return read_scores(path, _history_schema(self.schema)) if path else iter(())


def load_model(name: str, config: ModelConfig, frame: Any = None) -> Loaded:
    """A data `frame` stands in for the config's reference."""
    try:
        references = _references(config, frame)
        reference, later = next(iter(references), None), references[1:]
        schema = Schema.of(config, reference, later)
        model = fit_model(name, config, reference, schema.positive, later=later)
        if config.history:
            _check_history(config.history, schema)
    except AdviceError as error:
        raise AdviceError(f"model {name!r}: {error.finding}", error.advice) from None
    except ConfigError as error:
        raise ConfigError(f"model {name!r}: {error}") from None
    for skipped in (skipped for each in references for skipped in each.skipped):
        log.warning("model %r: left out %d reference rows: %s", name, skipped.rows, skipped.detail)
    if any(each.quantifier.calibration.flat for part in model.parts for each in part.versions):
        log.warning(
            "model %r: in the reference, a higher score makes its class no likelier. Check that "
            "its columns, or positive_class, are not swapped",
            name,
        )
    return Loaded(model, schema)


def _references(config: ModelConfig, frame: Any) -> list[Reference]:
    """Each version's, with the classes in the first's order."""
    found = [advised_reference(each, frame) for each in config.each_version() if each.reference]
    for path, each in zip(config.references[1:], found[1:], strict=True):
        if set(each.classes) != set(found[0].classes):
            raise ConfigError(
                f"{path} has the classes {show([*each.classes])}, and {config.references[0]} has "
                f"{show([*found[0].classes])}. Give every version the same, or its own model."
            )
        if each.multi_label != found[0].multi_label:
            raise ConfigError(
                f"only one of {path} and {config.references[0]} is multi-label. "
                "Give each its own model."
            )
    return found[:1] + [each.in_order(found[0].classes) for each in found[1:]]


def _history_schema(schema: Schema) -> Schema:
    return schema.without("id", *(() if schema.joins_labels else LABEL_FIELDS))


def _check_history(path: Path, schema: Schema) -> None:
    """By its start, so that a reload fails before it changes anything."""
    try:
        reader = TableReader(path, _history_schema(schema), quiet=True, timed=True)
        first = next((batch for batch in reader.batches() if len(batch) or batch.rejections), None)
        if first is None or not len(first):
            cause = first.rejections[0].detail if first else "it is empty"
            raise ScoreError(f"{path} has no usable row: {cause}.")
        require_most(path, len(first), first.rejections)
        if np.isnan(first.times).all():
            raise ScoreError(f"{path} has no timestamps. Add them, or name their column.")
    except ScoreError as error:
        raise ConfigError(f"history: {error}") from None
