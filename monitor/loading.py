"""From a model's config to the fitted model and the way its rows are read."""

import logging
from typing import NamedTuple

from monitor.config.model import ModelConfig
from monitor.errors import ConfigError
from monitor.formats.schema import Schema
from monitor.formats.tables.reference import read_reference
from monitor.model import Model, fit_model

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    model: Model
    schema: Schema


def load_model(name: str, config: ModelConfig) -> Loaded:
    try:
        reference = read_reference(config) if config.reference else None
        schema = Schema.of(config, reference)
        model = fit_model(name, config, reference, schema.positive)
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
