"""A model's labelled scores on held-out data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask, Texts
from monitor.batch import NO_TRUTH, Batch, Rejection
from monitor.config.model import ModelConfig
from monitor.errors import AdviceError, ConfigError, ScoreError, show
from monitor.formats.schema import Schema
from monitor.formats.tables.by_class import answered_classes, labelled_classes
from monitor.formats.tables.classes import (
    checked,
    find_classes,
    find_label,
    has_verdicts,
    label_classes,
)
from monitor.formats.tables.columns import Columns
from monitor.formats.tables.files import first_table, name_of, whole_column
from monitor.formats.tables.scores import TableReader, log
from monitor.formats.tables.table import Sample, UnclearError
from monitor.names import yes_or_no
from monitor.quantify.sampling import WIDEST_GAP, gaps, places, stratum_factors
from monitor.reference import Reference, check_reference, with_complement
from monitor.verdicts import Verdicts, as_word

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
    schema, doubts = _schema(source, config)
    schema = _with_scale(source, schema)
    batches = list((reader := TableReader(source, schema, quiet=quiet)).batches())
    skipped = tuple(rejection for batch in batches for rejection in batch.rejections)
    _check(name_of(source), sum(map(len, batches)), skipped)
    batches = [batch for batch in batches if len(batch)]
    unnamed = (columns := reader.columns) and columns.is_single and not columns.classes
    try:
        reference = _learnt(batches, schema, by_score=config.labels.sampling != "random")
        doubts += check_reference(reference, schema.positive if unnamed else None)
    except ConfigError as error:
        raise ConfigError(f"{name_of(source)}: {error}") from None
    return Reading(replace(reference, skipped=skipped), columns, doubts)


def _all_rows(batches: list[Batch], schema: Schema) -> Reference:
    """With or without a label."""
    indexes = {name: index for index, name in enumerate(schema.classes)}

    def coded(cells: Any, batch: Batch) -> Integers:
        if schema.multi_label:
            return (
                np.full(batch.scores.shape, NO_TRUTH)
                if cells is None
                else np.maximum(cells, NO_TRUTH)
            )
        return np.fromiter(
            map(indexes.get, _filled(cells, batch), repeat(NO_TRUTH)), np.intp, len(batch)
        )

    weights = [np.ones(len(each)) if each.weights is None else each.weights for each in batches]
    return Reference(
        schema.classes,
        np.concatenate([batch.scores for batch in batches]),
        np.concatenate([coded(batch.truths, batch) for batch in batches]),
        _joined(batches, "segments"),
        entities=_joined(batches, "entities"),
        weights=np.concatenate(weights),
        judged=np.concatenate([coded(batch.judged, batch) for batch in batches]),
    )


def _learnt(batches: list[Batch], schema: Schema, *, by_score: bool) -> Reference:
    """The rows that count, with the scores that any verdicts turn out to stand for."""
    log = _all_rows(batches, schema)
    assert log.weights is not None

    def joined(field: str, at: int) -> Any:
        return np.concatenate([getattr(batch, field)[:, at] for batch in batches])

    said = {at: (joined("verdicts", at), joined("confidences", at)) for at in schema.by_verdict}
    if not schema.multi_label:
        names = [schema.input.names.get(name, name) for name in schema.classes]
        scores, weights, table = _question(
            log.scores, log.labels, log.weights, said.get(0), names, by_score
        )
        log = replace(log, scores=scores, weights=weights, tables=(table,) if table else ())
        return log.take(np.flatnonzero(weights)).tidied()
    weights, tables = np.zeros(log.scores.shape), []
    for at, name in enumerate(schema.classes):
        own = (
            with_complement(log.scores[:, at]),
            log.labels[:, at],
            log.weights * ~np.isnan(log.scores[:, at]),
        )
        try:
            scores, weights[:, at], table = _question(*own, said.get(at), yes_or_no(name), by_score)
        except ConfigError as error:
            raise ConfigError(f"{name!r}: {error}") from None
        log.scores[:, at] = scores[:, 1]
        tables.append(table)
    log.labels[weights == 0] = NO_TRUTH
    log = replace(log, weights=weights, tables=tuple(tables) if said else ())
    return log.take(np.flatnonzero(weights.any(axis=1))).tidied()


def _question(
    scores: Floats,
    labels: Integers,
    weights: Floats,
    said: tuple[Texts, Floats] | None,
    names: Sequence[str],
    by_score: bool,
) -> tuple[Floats, Floats, Verdicts | None]:
    """The scores, each row's weight or 0 if it does not count, and what any verdicts mean."""
    if not (known := (labels != NO_TRUTH) & (weights > 0)).any():
        raise ConfigError("no row has both a label and a weight above 0. Fill in the labels.")
    if said is None:
        return scores, _standing_for_all(scores, known, weights, by_score), None
    (words, confidences), spelled = said, list(map(as_word, names))

    def fit(weights: Floats) -> Verdicts:
        try:
            return Verdicts.fit(
                words[known], confidences[known], labels[known], spelled, weights[known]
            )
        except ScoreError as error:
            raise ConfigError(f"{error}.") from None

    scores = (table := fit(weights)).scores(words, confidences)
    # Rows whose verdict no label explains are rejected live, so no other row stands for them.
    if (unknown := np.isnan(scores[:, 0])) @ weights > WIDEST_GAP * weights.sum():
        raise ConfigError(
            f"no labelled row has the verdict {show(words[unknown & (weights > 0)][0])}, so "
            "nothing shows what it means. Label some rows of every verdict, as `choose` does."
        )
    weights = weights * ~unknown
    if (weights[~known] > 0).any():
        weights = _standing_for_all(scores, known, weights, by_score)
        scores = (table := fit(weights)).scores(words, confidences)
    return scores, weights, table


def _standing_for_all(scores: Floats, known: Mask, weights: Floats, by_score: bool) -> Floats:
    """Where a row's chance of a label followed its score, it stands for those without one too."""
    counted, found = np.flatnonzero(weights), weights * known
    if len(labelled := np.flatnonzero(known[counted])) < len(counted):
        place, ones = places(scores[counted]), np.ones(len(counted))
        if len(gaps(place[labelled], place, ones)):
            raise ConfigError(
                "a quarter of the rows or more have scores that no labelled row comes near, so "
                "nothing shows their classes. Label some rows of every score, as `choose` does."
            )
        if by_score:
            found[known] *= stratum_factors(place, ones, labelled)
    return found


def _schema(source: Any, config: ModelConfig) -> tuple[Schema, list[str]]:
    """And what may be wrong with the columns."""
    if isinstance(source, Path) and source.is_fifo():
        raise ScoreError(f"{source}: a reference is read twice, so it cannot be a pipe. Save it.")
    with first_table(source, config.input) as table:
        if not (sample := Sample(table)).names:
            raise ScoreError("no line holds a JSON object. Write one for each row")
        schema, doubts = _multi_label(sample, config) or (_single_label(sample, source, config), [])
    return replace(schema.without("timestamp", "id"), reference=True, table=True), doubts


def _single_label(sample: Sample, source: Any, config: ModelConfig) -> Schema:
    label = find_label(sample, config)
    all_labels = partial(whole_column, source, label, config.input)
    if by_verdict := has_verdicts(sample, label, config):
        classes = config.classes or label_classes(all_labels(), config)
    else:
        classes = config.classes or find_classes(sample, label, all_labels, config)
    schema = Schema.with_classes(config, classes).with_verdicts([0] if by_verdict else [])
    moved = label if label != "label" else config.input.label
    return replace(schema, input=msgspec.structs.replace(config.input, label=moved))


def _multi_label(sample: Sample, config: ModelConfig) -> tuple[Schema, list[str]] | None:
    """Its classes are those that have both labels and scores, or verdicts."""
    if not (labelled := labelled_classes(sample, config.input)):
        return None
    trial = Schema(tuple(labelled), input=config.input, multi_label=True).with_verdicts([0])
    scored, said = answered_classes(sample, labelled, trial)
    if not (found := scored + said):
        return None
    if missing := [name for name in config.classes or () if name not in found]:
        raise ScoreError(f"classes has {missing[0]!r}, which lacks labels or scores. Add both")
    classes = config.classes or checked(found, 1)
    schema = Schema.with_classes(config, classes, multi_label=True)
    unscored = [name for name in labelled if name not in found]
    doubts = [f"{show(unscored)} have labels but no scores, so they are left aside."] * bool(
        unscored
    )
    return schema.with_verdicts(at for at, name in enumerate(classes) if name in said), doubts


def _with_scale(source: Any, schema: Schema) -> Schema:
    """A server may send logits though its reference was saved as probabilities."""
    if schema.input.logits:
        plain = replace(schema, input=msgspec.structs.replace(schema.input, logits=False))
        with suppress(ScoreError):
            first = next(TableReader(source, plain, quiet=True).batches(), None)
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
