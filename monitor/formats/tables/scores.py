"""Files of scores, as batches."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from monitor.batch import Batch
from monitor.errors import ScoreError
from monitor.formats.assemble import HARD_REFERENCE
from monitor.formats.bodies.class_names import named_row
from monitor.formats.bodies.decode import is_body
from monitor.formats.bodies.layouts import cell_rows
from monitor.formats.cells import is_number, written_numbers
from monitor.formats.collector import Collector
from monitor.formats.documents import lookup
from monitor.formats.printed import read_printed
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import Schema, loose
from monitor.formats.tables.columns import (
    Columns,
    find_columns,
    find_fields,
    is_confidence,
    long_format,
    refuse_new_class,
)
from monitor.formats.tables.dates import SlashedDates
from monitor.formats.tables.files import BLOCK_BYTES, format_of, opened, parts
from monitor.formats.tables.jsonlines import JsonTable
from monitor.formats.tables.opening import name_of, openers
from monitor.formats.tables.sample import MOST, Sample, flag, listed
from monitor.formats.tables.table import Chunk, Table

log = logging.getLogger("monitor.formats.tables")

# Dates written as such numbers would all pass for the same days of 1970.
_DATE_NUMBERS = {"a spreadsheet's days": (36_526, 73_050), "YYYYMM": (199_001, 209_912)}
_WEIGHT_NAMES = ("weight", "weights", "sample_weights")  # which may as well be a feature's
PART_ROWS = 2**40  # more than any one part of a folder has
_SOFT_SHARE = 0.05  # of a file's rows. With more, a reference of hard labels is not this model's.


def read_scores(source: Path | Any, schema: Schema) -> Iterator[Batch]:
    """The rows of a file, a folder of parts or a data frame, chunk by chunk.

    Logs how the columns were read. Raises ScoreError if the table cannot be read as a whole.
    """
    return TableReader(source, schema).batches()


class TableReader:
    def __init__(
        self, source: Path | Any, schema: Schema, *, quiet: bool = False, placed: bool = False
    ) -> None:
        """With `placed`, each row's origin is its part and line. Bodies turn that off."""
        self._source, self._schema, self._told, self.placed = source, schema, quiet, placed
        self._dates = SlashedDates()
        self.columns: Columns | None = None  # those of the first part with rows, once read

    def batches(self) -> Iterator[Batch]:
        schema, dated = self._schema, False
        found = openers(self._source, schema.input, schema.timezone)
        for part, (open_table, inside) in enumerate(found):
            with open_table() as table:
                sample = Sample(table)
                if inside.parts and not (sample.names and sample.cells(sample.names[0])):
                    continue  # Spark writes parts with no rows.
                if isinstance(table, JsonTable) and self.placed:
                    self.placed = _has_row_a_line(table, sample, schema)
                if isinstance(table, JsonTable) and not self.placed:
                    batches = table.batches(self._as_bodies(table, sample))
                else:
                    batches = self._rows(table, sample, _partition(inside, schema), part)
                for batch in batches:
                    dated = dated or _check_epochs(batch)
                    _check_hard(batch)
                    yield batch

    def _rows(
        self, table: Table, sample: Sample, partition: dict[str, str], part: int
    ) -> Iterator[Batch]:
        schema, columns = replace(self._schema, table=True), self.columns
        if columns is None or not {*_needed(columns), *columns.fields.values()} <= {*table.names}:
            columns = self._find(sample, schema)
        schema = replace(schema, positive=columns.of_class or schema.positive)
        for chunk in table.chunks(_needed(columns), [*columns.fields.values()]):
            collector = Collector(schema, lambda row, _, at=chunk.rows: f"{table.unit} {at[row]}: ")  # type: ignore[misc]
            for refusal in chunk.broken:
                collector.refuse(0, refusal)
            cells = {field: chunk.columns[name] for field, name in columns.fields.items()}
            if "timestamp" in cells:
                cells["timestamp"] = self._dates.as_iso(cells["timestamp"])
            if self.placed:  # A field is what follows a row through the checks.
                cells["id"] = list(map(str, chunk.rows))
            collector.add(0, math.nan, _scores(chunk, columns, schema), partition | cells)
            batch = collector.batch()
            if self.placed and batch.ids is not None:
                batch = replace(batch, origins=part * PART_ROWS + batch.ids.astype(np.int64))
            yield batch

    def _as_bodies(self, table: JsonTable, sample: Sample) -> Schema:
        """The schema under which the lines give what their keys would as a table's columns."""
        schema, moved = self._schema, dict[str, Any]()
        if _is_labelled_table(sample, schema):
            schema = replace(schema, table=True)
        fields = find_fields(sample, schema, [])
        if not any(is_body(record, schema) for record in table.records) and sample.likely_scores():
            columns = self._find(sample, schema)
            fields = dict(columns.fields)
            schema = replace(schema, table=True, positive=columns.of_class or schema.positive)
            if len(columns.scores) == 1:
                moved["scores"] = ".".join(filter(None, (columns.scores[0], columns.path)))
            else:
                moved["names"] = dict(zip(schema.classes, columns.scores, strict=True))
        elif table.records and _is_flat(table.records[0], schema):
            self._find(sample, schema)
            schema = replace(schema, table=schema.table or "score" not in sample.names)
        else:
            self._tell("each line as a body", fields, sample)
        moved |= {field: name for field, name in fields.items() if name != field}
        return replace(schema, input=msgspec.structs.replace(schema.input, **moved))

    def _find(self, sample: Sample, schema: Schema) -> Columns:
        self.columns = columns = find_columns(sample, schema)
        named = schema.input.sample_weight
        if named and "sample_weight" not in columns.fields and not schema.reference:
            raise ScoreError(
                f"no column {show(named)} of weights among {listed(sample.names, [])}. "
                "Mend --weight-column (input.sample_weight in a config)"
            )
        label, single = columns.fields.get("label"), len(columns.scores) == 1
        doubted = label and single and not (self._told or schema.reference or columns.of_class)
        self._tell(columns.describe(schema), columns.fields, sample)
        if label and doubted and is_confidence(sample, columns.scores[0], label, schema):
            log.warning(
                "%s: no %s is under 0.5. If it is the confidence in a predicted %s, the estimate "
                "is wrong: save every class's score",
                *(name_of(self._source), show(columns.scores[0]), show(label)),
            )
        return columns

    def _tell(self, reading: str, fields: Any, sample: Sample) -> None:
        if self._told:
            return
        self._told, schema = True, self._schema
        if "label" in fields and not (schema.reference or schema.joins_labels):
            reading += ". The labels are left aside without --label-sampling (labels.sampling)"
        plain = [name for name in sample.names if loose(name) in _WEIGHT_NAMES]
        if plain and "sample_weight" in schema.fields and "sample_weight" not in fields:
            option = flag("--weight-column", plain[0], "input.sample_weight")
            reading += f". {show(plain[0])} is left aside: if it weighs the rows, add {option}"
        role = "Reference %s: read %s." if schema.reference else "Scores %s: read %s."
        log.info(role, name_of(self._source), reading)


def count_rows(path: Path) -> int | None:
    """About how many rows a file has, judged by its start. None if that cannot be told."""
    if path.is_dir():
        with suppress(ScoreError):
            return sum(count_rows(part) or 0 for part in parts(path))
    if not path.is_file():
        return None  # Looking into a pipe would use it up.
    with suppress(ScoreError), opened(path) as file:
        kind = format_of(path, file)
        if kind in ("parquet", "npy"):
            from monitor.formats.tables.arrow import npy_table, parquet_table

            return (npy_table if kind == "npy" else parquet_table)(file).rows
        lines = len(file.read(BLOCK_BYTES).splitlines())
        stored: io.BufferedReader = getattr(file, "fileobj", file)
        return max(round(lines * path.stat().st_size / max(stored.tell(), 1)) - (kind == "csv"), 0)
    return None


def _needed(columns: Columns) -> list[str]:
    return [*columns.scores, *columns.spare, *filter(None, [columns.class_names])]


def folder_columns(inside: Path) -> dict[str, str]:
    """The columns that a part's folders give, as in segment=eu/part-0.parquet."""
    steps = (unquote(step).partition("=") for step in inside.parent.parts)
    return {name: value for name, sign, value in steps if sign}


def _partition(inside: Path, schema: Schema) -> dict[str, str]:
    given = folder_columns(inside)
    keys = ((field, key) for field in schema.fields for key in reversed(schema.keys_of(field)))
    return {field: given[key] for field, key in keys if key in given}


def _has_row_a_line(table: JsonTable, sample: Sample, schema: Schema) -> bool:
    """Whether the lines read the same as a table's rows as they do as bodies."""
    with suppress(ScoreError, RefusedError):
        columns = find_columns(sample, schema)
        chunk = Chunk({name: sample.cells(name) for name in _needed(columns)}, ())
        collector = Collector(replace(schema, positive=columns.of_class or schema.positive))
        collector.add(0, math.nan, _scores(chunk, columns, schema), {})
        return len(collector.batch()) > MOST * len(table.records)
    return False


def _is_flat(record: dict[str, Any], schema: Schema) -> bool:
    """Whether a body is a table's row, with a number under each class or under `score`."""
    keys = schema.class_keys(record) or (
        ("score",) if schema.table or "label" not in record else ()
    )
    other = "scores" in record or (
        schema.input.scores in record and schema.input.scores not in keys
    )
    return bool(keys) and not other and is_number(record.get(keys[0]))


def _is_labelled_table(sample: Sample, schema: Schema) -> bool:
    """Unlike one body, a file can show that `score` is no confidence in a predicted `label`."""
    if not {"label", "score"} <= {*sample.names} or len(schema.classes) != 2:
        return False
    return bool((sample.numbers("score") < 0.5).any()) and not long_format(sample, "score", schema)


def _scores(chunk: Chunk, columns: Columns, schema: Schema) -> Any:
    if columns.nested:
        return _nested_scores(chunk, columns, schema)
    scores = np.column_stack([written_numbers(chunk.columns[name]) for name in columns.scores])
    if columns.spare:
        refuse_new_class(scores, {n: written_numbers(chunk.columns[n]) for n in columns.spare})
    return scores if len(columns.scores) > 1 else scores[:, 0]


def _nested_scores(chunk: Chunk, columns: Columns, schema: Schema) -> Any:
    cells = _nested(chunk.columns[columns.scores[0]])
    rows = cell_rows([lookup(c, columns.path) for c in cells] if columns.path else cells, schema)
    if columns.class_names is None or type(rows) is not list:
        return rows
    return list(map(named_row, _nested(chunk.columns[columns.class_names]), rows))


def _nested(cells: Any) -> list[Any]:
    return [read_printed(cell) if type(cell) is str else cell for cell in cells]


def _check_epochs(batch: Batch) -> bool:
    """Whether the batch had times to check."""
    times = batch.times[~np.isnan(batch.times)]
    for form, (low, high) in _DATE_NUMBERS.items():
        if len(times) and low <= times.min() and times.max() <= high:
            raise ScoreError(
                f"timestamps such as {times[0]:.10g} look like {form}. "
                "Write them like 2027-01-02T06:00:00Z"
            )
    return len(times) > 0


def _check_hard(batch: Batch) -> None:
    soft = sum(each.rows for each in batch.rejections if each.detail.endswith(HARD_REFERENCE))
    if soft > _SOFT_SHARE * (len(batch) + soft):
        raise ScoreError(HARD_REFERENCE)
