"""A log to choose rows from, and the file of chosen rows that people fill in."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers
from monitor.batch import Batch, Rejection
from monitor.config.model import ModelConfig
from monitor.errors import ConfigError, ScoreError
from monitor.formats.schema import Schema
from monitor.formats.tables.classes import unlabelled_classes
from monitor.formats.tables.opening import openers
from monitor.formats.tables.sample import Sample
from monitor.formats.tables.scores import PART_ROWS, TableReader, folder_columns
from monitor.formats.tables.table import find_column
from monitor.names import as_cell

Record = dict[str, Any]


class Log(NamedTuple):
    """The usable rows of a file."""

    scores: Floats
    weights: Floats
    places: Integers  # where each is in the file
    rejections: list[Rejection]
    reader: TableReader


def unlabelled_schema(path: Path, config: ModelConfig) -> Schema:
    """How to read scores when there is no reference to name their classes."""
    classes, column = config.classes or (), None
    for open_table, _ in openers(path, config.input):
        with open_table() as table:
            if not classes and (sample := Sample(table)).names and sample.cells(sample.names[0]):
                classes, column = unlabelled_classes(sample, config)
    if not classes:
        raise ScoreError(f"{path} has no rows to choose from.")
    if column:
        settings = msgspec.structs.replace(config.input, scores=column)
        config = msgspec.structs.replace(config, input=settings, positive_class=classes[1])
    return Schema.with_classes(config, classes)


def read_log(path: Path, schema: Schema) -> Log:
    reader = TableReader(path, schema.without("label"), placed=True)
    scores, weights, places, rejections = [], [], [], list[Rejection]()
    for batch in reader.batches():
        scores.append(batch.scores)
        weights.append(np.ones(len(batch)) if batch.weights is None else batch.weights)
        places.append(batch.origins)
        rejections += batch.rejections
    if not any(each.any() for each in weights):
        cause = f": {rejections[0].detail}" if rejections else ""
        raise ScoreError(f"{path} has no usable row{cause}.")
    joined = (np.concatenate(scores), np.concatenate(weights), np.concatenate(places))
    return Log(*joined, rejections, reader)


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
    for batch in TableReader(path, schema.without("label"), quiet=True).batches():
        for row in wanted[(done <= wanted) & (wanted < done + len(batch))].tolist():
            yield row, _fields(batch, row - done, schema)
        done += len(batch)


def _fields(batch: Batch, row: int, schema: Schema) -> Record:
    columns = {"id": batch.ids, "segment": batch.segments, "entity_id": batch.entities}
    fields = {name: column[row] for name, column in columns.items() if column is not None}
    if not np.isnan(batch.times[row]):
        fields["timestamp"] = float(batch.times[row])
    return fields | dict(zip(_score_names(schema), batch.scores[row], strict=True))


def _score_names(schema: Schema) -> list[str]:
    return [f"p_{name}" for name in schema.classes]


def check_output(out: Path, sources: list[Path], label: str) -> None:
    """Refuses unless the file is new, or one of chosen rows that nobody has labelled yet."""
    for source in sources:
        if out.resolve().is_relative_to(source.resolve()) or (
            out.exists() and source.exists() and out.samefile(source)
        ):
            raise ConfigError(f"--out {out} would write over {source}. Name another file.")
    if out.suffix.lower() != ".csv":
        raise ConfigError(f"--out {out}: the rows are written as CSV. Name a .csv file.")
    if not out.parent.is_dir():
        raise ConfigError(f"--out {out}: no such folder. Create it, or name another.")
    if out.exists() and not _is_unlabelled(out, label):
        raise ConfigError(f"--out {out} exists, and may hold labels. Move it, or name another.")


def _is_unlabelled(path: Path, label: str) -> bool:
    """A column that was added after the label's may hold labels too."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = [*csv.reader(file)] or [["sample_weight", label]]
    except (OSError, ValueError, csv.Error):
        return False
    return header[-2:] == ["sample_weight", label] and not any(
        any(row[len(header) - 1 :]) for row in rows
    )


def write_chosen(out: Path, records: list[Record], weights: Floats, label: str) -> None:
    """A column that is named like the label's is kept, under another name."""
    names = list(dict.fromkeys(name for record in records for name in record))
    header = {name: name for name in names if not find_column([name], "sample_weight")}
    for name in filter(lambda name: find_column([name], label), names):
        if not any(record.get(name) not in (None, "") for record in records):
            del header[name]
        while name in header and header[name] in names:
            header[name] = f"logged_{header[name]}"
    try:
        with out.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, lineterminator="\r\n")
            writer.writerow(map(as_cell, [*header.values(), "sample_weight", label]))
            for record, weight in zip(records, weights.tolist(), strict=True):
                cells = [as_cell(_text(record.get(name))) for name in header]
                writer.writerow([*cells, f"{weight:.7g}", ""])
    except OSError as error:
        raise ConfigError(f"--out {out}: {error.strerror}.") from None


def _text(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    return json.dumps(cell, default=list) if isinstance(cell, list | dict | bool) else str(cell)
