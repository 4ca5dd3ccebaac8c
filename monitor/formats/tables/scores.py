"""Files of scores, as batches."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from monitor.batch import Batch
from monitor.errors import ScoreError
from monitor.formats.cells import written_numbers
from monitor.formats.collector import Collector
from monitor.formats.documents import parse
from monitor.formats.ordering import SentScores
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import Schema
from monitor.formats.tables.delimited import DelimitedTable
from monitor.formats.tables.files import BLOCK_BYTES, Chunk, Table, find_column, format_of, opened
from monitor.formats.tables.jsonlines import read_lines


def read_scores(path: Path, schema: Schema) -> Iterator[Batch]:
    """The file's rows, chunk by chunk. Raises ScoreError if it cannot be read as a whole."""
    with opened(path) as file:
        kind = format_of(path, file)
        if kind == "json":
            yield from read_lines(file, schema)
        elif kind == "csv":
            table = DelimitedTable(file, lambda names: bool(_score_columns(names, schema)))
            yield from _read_table(table, schema)
        else:
            from monitor.formats.tables.parquet import ParquetTable

            yield from _read_table(ParquetTable(file, schema.timezone), schema)


def count_rows(path: Path) -> int | None:
    """About how many rows a file has, judged by its start. None if that cannot be told."""
    if not path.is_file():
        return None  # Looking into a pipe would use it up.
    with suppress(ScoreError), opened(path) as file:
        kind = format_of(path, file)
        if kind == "parquet":
            from monitor.formats.tables.parquet import ParquetTable

            return ParquetTable(file).rows
        lines = len(file.read(BLOCK_BYTES).splitlines())
        stored: io.BufferedReader = getattr(file, "fileobj", file)
        return max(round(lines * path.stat().st_size / max(stored.tell(), 1)) - (kind == "csv"), 0)
    return None


def _score_columns(names: Sequence[str], schema: Schema) -> list[str]:
    """One column per class, or a single one, or none."""
    chosen = [(schema.input.scores,)] if schema.input.scores else []
    for keys in (*chosen, *schema.spellings, ("score",), ("scores",)):
        if find_column(names, keys[0]) is not None:
            columns = [column for key in keys if (column := find_column(names, key)) is not None]
            if len(set(columns)) == len(keys):
                return columns
    return []


def _read_table(table: Table, schema: Schema) -> Iterator[Batch]:
    numbers = _score_columns(table.names, schema)
    if not numbers:
        raise ScoreError(_missing_columns(table.names, schema))
    others = [name for name in table.names if name not in numbers]
    fields = {}
    for field in schema.fields:
        for name in schema.keys_of(field):
            if field not in fields and (column := find_column(others, name)):
                fields[field] = column
    for index, chunk in enumerate(table.chunks(numbers, [*fields.values()])):
        rows = _rows([chunk.columns[name] for name in numbers])
        cells = {field: chunk.columns[name] for field, name in fields.items()}
        batch = _batch(rows, cells, chunk, table.unit, schema)
        if index == 0:
            _check_epochs(batch)
        yield batch


def _batch(
    rows: SentScores, cells: dict[str, Any], chunk: Chunk, unit: str, schema: Schema
) -> Batch:
    collector = Collector(schema, lambda index, _: f"{unit} {chunk.rows[index]}: ")
    for refusal in chunk.broken:
        collector.refuse(0, refusal)
    collector.add(0, math.nan, rows, cells)
    return collector.batch()


def _rows(columns: list[Any]) -> SentScores:
    if len(columns) > 1:
        return np.column_stack([written_numbers(column) for column in columns])
    first = next((cell for cell in columns[0] if cell), None)
    if isinstance(first, list | dict):
        return list(columns[0])
    if isinstance(first, str) and first.startswith(("[", "{")):
        return [_parse_cell(cell) for cell in columns[0]]
    return written_numbers(columns[0])


def _parse_cell(cell: Any) -> Any:
    with suppress(RefusedError):
        return parse(str(cell).encode(errors="replace"))
    return cell


def _check_epochs(batch: Batch) -> None:
    """Dates written as numbers would all pass for the same day of 1970."""
    times = batch.times[~np.isnan(batch.times)]
    for low, high, form in ((36_526, 73_050, "a spreadsheet's days"), (2e7, 2.1e7, "YYYYMMDD")):
        if len(times) and low <= times.min() and times.max() <= high:
            raise ScoreError(
                f"timestamps such as {times[0]:.10g} look like {form}. "
                "Write them like 2027-01-02T06:00:00Z"
            )


def _missing_columns(names: list[str], schema: Schema) -> str:
    keys = max(schema.spellings, key=lambda keys: len(set(keys) & set(names)))
    missing = [key for key in keys if key not in names]
    remedy = "Name a column p_<class> for each class, or map yours in input.names"
    if len(schema.classes) == 2:
        remedy += ". A single `score` column, of positive_class, also does"
    return f"no column {show(missing)[1:-1]} among {show(names)}. {remedy}"
