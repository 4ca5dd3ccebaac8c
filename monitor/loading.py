"""From a model's config to the fitted model and the way its rows are read."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monitor.advice import advised_reference
from monitor.batch import Batch
from monitor.config.model import ModelConfig
from monitor.errors import AdviceError, ConfigError, ScoreError
from monitor.formats.schema import Schema
from monitor.formats.tables.scores import TableReader, read_scores, require_most
from monitor.model import Model, fit_model

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    model: Model
    schema: Schema

    def past(self) -> Iterator[Batch]:
        """The rows of the config's `history`."""
        path = self.model.config.history
        return read_scores(path, self.schema.without("id", "label")) if path else iter(())


def load_model(name: str, config: ModelConfig, frame: Any = None) -> Loaded:
    """A data `frame` stands in for the config's reference."""
    try:
        reference = advised_reference(config, frame) if config.reference else None
        schema = Schema.of(config, reference)
        model = fit_model(name, config, reference, schema.positive)
        if config.history:
            _check_history(config.history, schema)
    except AdviceError as error:
        raise AdviceError(f"model {name!r}: {error.finding}", error.advice) from None
    except ConfigError as error:
        raise ConfigError(f"model {name!r}: {error}") from None
    for skipped in reference.skipped if reference else ():
        log.warning("model %r: left out %d reference rows: %s", name, skipped.rows, skipped.detail)
    if model.quantifier.calibration.flat:
        log.warning(
            "model %r: in the reference, a higher score makes its class no likelier. Check that "
            "its columns, or positive_class, are not swapped",
            name,
        )
    return Loaded(model, schema)


def _check_history(path: Path, schema: Schema) -> None:
    """By its start, so that a reload fails before it changes anything."""
    try:
        reader = TableReader(path, schema.without("id", "label"), quiet=True, timed=True)
        first = next((batch for batch in reader.batches() if len(batch) or batch.rejections), None)
        if first is None or not len(first):
            cause = first.rejections[0].detail if first else "it is empty"
            raise ScoreError(f"{path} has no usable row: {cause}.")
        require_most(path, len(first), first.rejections)
        if np.isnan(first.times).all():
            raise ScoreError(f"{path} has no timestamps. Add them, or name their column.")
    except ScoreError as error:
        raise ConfigError(f"history: {error}") from None
