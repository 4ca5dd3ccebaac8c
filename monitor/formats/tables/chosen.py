"""A log to choose rows from: its scores, with no reference to name them, and each row's cells."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers
from monitor.batch import Batch, Rejection
from monitor.config.model import ModelConfig
from monitor.errors import ScoreError, show
from monitor.formats.cells import is_number
from monitor.formats.schema import FIELDS, LABEL_FIELDS, Schema
from monitor.formats.tables.by_class import first_classes
from monitor.formats.tables.classes import checked
from monitor.formats.tables.columns import (
    Columns,
    one_column,
    possible_scores,
    row_classes,
    winner_beside,
)
from monitor.formats.tables.files import first_table, openers
from monitor.formats.tables.scores import PART_ROWS, TableReader, folder_columns, require_most
from monitor.formats.tables.table import Sample, find_column
from monitor.formats.tables.words import mentions_score
from monitor.names import loose
from monitor.verdicts import stand_in_scores

Record = dict[str, Any]


class Log(NamedTuple):
    """The usable rows of a file."""

    scores: Floats
    weights: Floats
    places: Integers  # where each is in the file
    rejections: list[Rejection]
    reader: TableReader


def unlabelled_schema(path: Path, config: ModelConfig, *, multi_label: bool = False) -> Schema:
    """How to read scores when there is no reference to name their classes."""
    if multi_label:
        return _multi_label_schema(path, config)
    with first_table(path, config.input) as table:
        sample = Sample(table)
        scored = any(each.scores != ["confidence"] for each in possible_scores(sample))
        if config.input.verdict or (find_column(sample.names, "verdict") and not scored):
            classes = config.classes or ("one class", "another")
            return Schema.with_classes(config, classes).with_verdicts([0])
    classes, column = config.classes or tuple(config.input.names), None
    if len(classes) < 2:
        with first_table(path, config.input) as table:
            if not len(sample := Sample(table)):
                raise ScoreError("no rows to choose from")
            classes, column = _unlabelled_classes(sample, config)
    if column:
        settings = msgspec.structs.replace(config.input, scores=column)
        config = msgspec.structs.replace(config, input=settings, positive_class=classes[1])
    return Schema.with_classes(config, classes)


def _multi_label_schema(path: Path, config: ModelConfig) -> Schema:
    unknown = Schema((), input=config.input, multi_label=True).with_verdicts([0])
    if not (classes := config.classes or [*config.input.names] or first_classes(path, unknown)):
        raise ScoreError(f"{path} does not name its classes. List them with --classes.")
    schema = Schema.with_classes(config, checked([*classes], 1), multi_label=True)
    # The classes that have no scores may have verdicts.
    scored = np.zeros(len(classes), bool)
    with suppress(ScoreError):
        for batch in islice(TableReader(path, schema, quiet=True).batches(), 1):
            scored |= ~np.isnan(batch.scores).all(axis=0)
    return schema.with_verdicts(np.flatnonzero(~scored).tolist())


def _unlabelled_classes(sample: Sample, config: ModelConfig) -> tuple[tuple[str, ...], str | None]:
    """The classes as far as the scores alone name them, and the column of a single score."""
    own = [name for name in sample.names if name.startswith("p_") and sample.is_numeric(name)]
    found = [each for each in possible_scores(sample) if loose(each.scores[0]) not in FIELDS]
    sets = [each for each in found if len(each.scores) > 1]
    if len(own) > 1 and (config.input.logits or sample.sum_to_one(own)):
        sets = [Columns(own)]
    wanted = [config.input.scores] if config.input.scores else ["score", "scores"]
    if named := next(filter(None, (find_column(sample.names, name) for name in wanted)), None):
        found = [one_column(sample, named)]
    if sets and not config.input.scores and not (named and len(sets) > 1):
        found = sets
    found = [each for each in found if all(map(mentions_score, each.scores))] or found
    found = [each for each in found if each.nested] or found
    if len(found) != 1:
        raise ScoreError(
            f"no column of {show(sample.names)} is plainly the score. Name it with "
            "--score-column, or name the classes with --classes or --class-columns"
        )
    column, *others = found[0].scores
    if others:
        names = [name.removeprefix("p_") for name in found[0].scores]
        return checked(names if sample.headed else list(map(str, range(len(names))))), None
    if found[0].nested and column != "score":
        keys, width = row_classes(sample, found[0])
        first = sample.nested(column)[0]
        if type(first) is list and type(first[0]) is list and _is_row(first[0]):
            keys, width = [], len(first[0])  # a body with several rows
        return checked(keys or list(map(str, range(width)))), None
    if not (config.input.scores or config.input.logits) and (name := winner_beside(sample, column)):
        raise ScoreError(
            f"{show(column)} is never too low to win, so it is the confidence in {show(name)}, and "
            "no class's score. Add "
            f"--verdict-column {shlex.quote(name)} --confidence-column {shlex.quote(column)}, or "
            "save every class's probability. If it is always that of one of two classes, name it "
            "with --score-column"
        )
    return ("the other class", config.positive_class or "the positive class"), column


def _is_row(cells: list[Any]) -> bool:
    """And not a class with its score."""
    return bool(cells) and (type(cells[0]) is not str or ("." in cells[0] and is_number(cells[0])))


def read_log(path: Path, schema: Schema) -> Log:
    reader = TableReader(path, schema.without(*LABEL_FIELDS), placed=True)
    scores, weights, places, rejections = [], [], [], list[Rejection]()
    said: list[Any] = []
    for batch in reader.batches():
        scores.append(batch.scores)
        said += [(batch.verdicts, batch.confidences)] if batch.verdicts is not None else []
        weights.append(np.ones(len(batch)) if batch.weights is None else batch.weights)
        places.append(batch.origins)
        rejections += batch.rejections
    if not any(each.any() for each in weights):
        cause = f": {rejections[0].detail}" if rejections else ""
        raise ScoreError(f"{path} has no usable row{cause}.")
    require_most(path, sum(map(len, scores)), rejections)
    joined = np.concatenate(scores)
    if said and not schema.tables:
        words, confidences = map(np.concatenate, zip(*said, strict=True))
        scored = [at for at in range(schema.questions) if at not in schema.by_verdict]
        stand_ins = (stand_in_scores(words[:, at], confidences[:, at]) for at in schema.by_verdict)
        joined = np.column_stack([joined[:, scored], *stand_ins])
    return Log(joined, np.concatenate(weights), np.concatenate(places), rejections, reader)


def chosen_records(path: Path, schema: Schema, log: Log, rows: Integers) -> list[Record]:
    """Each row's own columns. One that came among others in a body has its scores and fields."""
    if not log.reader.placed:
        found = dict(_body_rows(path, schema, rows))
        return [found[row] for row in rows.tolist()]
    found = dict(_table_rows(path, schema, log, log.places[rows]))
    return [found[place] for place in log.places[rows].tolist()]


def _table_rows(
    path: Path, schema: Schema, log: Log, wanted: Integers
) -> Iterator[tuple[int, Record]]:
    for part, (open_table, inside) in enumerate(openers(path, schema.input, schema.timezone)):
        if part not in wanted // PART_ROWS:
            continue
        with open_table() as table:
            names = {name: name for name in table.names}
            if not table.headed and (columns := log.reader.columns):
                own = ["score"] if len(columns.scores) == 1 else _score_names(schema)
                names |= dict(zip(columns.scores, own, strict=True))
            for chunk in table.chunks([], list(names)):
                places = part * PART_ROWS + np.array(chunk.rows, np.int64)
                for at in np.flatnonzero(np.isin(places, wanted)).tolist():
                    cells = {names[name]: column[at] for name, column in chunk.columns.items()}
                    yield int(places[at]), folder_columns(inside) | cells


def _body_rows(path: Path, schema: Schema, wanted: Integers) -> Iterator[tuple[int, Record]]:
    done = 0
    for batch in TableReader(path, schema.without(*LABEL_FIELDS), quiet=True).batches():
        for row in wanted[(done <= wanted) & (wanted < done + len(batch))].tolist():
            yield row, _fields(batch, row - done, schema)
        done += len(batch)


def _fields(batch: Batch, row: int, schema: Schema) -> Record:
    columns = {"id": batch.ids, "segment": batch.segments, "entity_id": batch.entities}
    fields = {name: column[row] for name, column in columns.items() if column is not None}
    if not np.isnan(batch.times[row]):
        fields["timestamp"] = float(batch.times[row])
    scores = dict(zip(_score_names(schema), batch.scores[row], strict=True))
    for at in schema.by_verdict:
        assert batch.verdicts is not None
        assert batch.confidences is not None
        name = f"_{schema.classes[at]}" if schema.multi_label else ""
        scores = {key: score for key, score in scores.items() if name and key != f"p{name}"}
        fields[f"verdict{name}"] = batch.verdicts[row, at]
        if not np.isnan(confidence := batch.confidences[row, at]):
            fields[f"confidence{name}"] = confidence
    return fields | scores


def _score_names(schema: Schema) -> list[str]:
    return [f"p_{name}" for name in schema.classes]
