"""A model's labelled scores on held-out data."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Integers, Texts
from monitor.config.model import ModelConfig
from monitor.errors import ConfigError, ScoreError
from monitor.formats.files import CsvTable, opened
from monitor.formats.schema import Schema
from monitor.formats.tables import read_scores
from monitor.stream.batch import Rejection


@dataclass(frozen=True, eq=False)
class Reference:
    classes: tuple[str, ...]
    scores: Floats  # (n, k) float64, not renormalised
    labels: Integers  # indexes into classes
    segments: Texts | None = None
    skipped: tuple[Rejection, ...] = ()


def read_reference(config: ModelConfig) -> Reference:
    assert config.reference is not None
    try:
        with opened(config.reference) as file:
            names = CsvTable(file, lambda names: "label" in names).names
        classes = config.classes or tuple(name[2:] for name in names if name.startswith("p_"))
        batches = list(read_scores(config.reference, Schema.with_classes(config, classes)))
    except ScoreError as error:
        raise ConfigError(str(error)) from None
    labels = np.array([classes.index(name) for batch in batches for name in batch.truths])
    segments = None if "segment" not in names else np.concatenate([b.segments for b in batches])
    return Reference(
        classes, np.concatenate([b.scores for b in batches]).astype(float), labels, segments
    )
