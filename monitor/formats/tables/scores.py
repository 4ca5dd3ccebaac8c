"""Files of scores, as batches."""

import logging
import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from monitor.batch import Batch, Rejection
from monitor.errors import RefusedError, ScoreError, show
from monitor.formats import cells
from monitor.formats.bodies.decode import is_body
from monitor.formats.collector import HARD_REFERENCE, Collector
from monitor.formats.schema import LABEL_FIELDS, VERDICT_FIELDS, Schema
from monitor.formats.tables.by_class import any_columns
from monitor.formats.tables.columns import (
    Columns,
    find_class_fields,
    find_fields,
    flag,
    is_confidence,
    long_format,
    possible_scores,
)
from monitor.formats.tables.files import name_of, openers, whole_column
from monitor.formats.tables.jsonlines import JsonTable
from monitor.formats.tables.table import MOST, Sample, Table, sampled
from monitor.names import loose

log = logging.getLogger("monitor.formats.tables")

# Dates written as such numbers would all pass for the same days of 1970.
_DATE_NUMBERS = {
    "a spreadsheet's days": (36_526, 73_050),
    "YYYYMM": (199_001, 209_912),
    "years": (1990, 2099),
}
_YEAR_2001 = 1e9
_WEIGHT_NAMES = ("weight", "weights", "sample_weights")  # which may as well be a feature's
PART_ROWS = 2**40  # more than any one part of a folder has
_SOFT_SHARE = 0.05  # of a file's rows. With more, a reference of hard labels is not this model's.


def read_scores(source: Path | Any, schema: Schema, *, timed: bool = False) -> Iterator[Batch]:
    """The rows of a file, a folder of parts or a data frame, chunk by chunk.

    Logs how the columns were read. Raises ScoreError if the table cannot be read as a whole,
    or if it must be `timed` and has its dates under a name that was not given.
    """
    return TableReader(source, schema, timed=timed).batches()


class TableReader:
    def __init__(
        self,
        source: Path | Any,
        schema: Schema,
        *,
        quiet: bool = False,
        placed: bool = False,
        timed: bool = False,
    ) -> None:
        """With `placed`, each row's origin is its part and line. Bodies turn that off."""
        self._source, self._schema, self._told, self.placed = source, schema, quiet, placed
        self._timed, self._asked_order = timed, False
        self._day_first: bool | None = None
        self.columns: Columns | None = None  # those of the first part with rows, once read

    def batches(self) -> Iterator[Batch]:
        schema, dated = self._schema, False
        found = openers(self._source, schema.input, schema.timezone)
        for part, (open_table, inside) in enumerate(found):
            with open_table() as table:
                sample = Sample(table)
                if inside.parts and not len(sample):
                    continue  # Spark writes parts with no rows.
                if isinstance(table, JsonTable) and self.placed:
                    self.placed = _has_row_a_line(table, sample, schema)
                if isinstance(table, JsonTable) and not (self.placed or _is_table(table, schema)):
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
        # A later part of a multi-label model's folder may have a class more.
        if (
            columns is None
            or schema.multi_label
            or not {*columns.needed, *columns.fields.values()} <= {*table.names}
        ):
            columns = self._find(sample, schema, partition)
        schema, mark = columns.fit(schema), None
        if weights := columns.fields.get("sample_weight"):
            scores = sample.cells((columns.scores or [weights])[0])
            mark = cells.decimal_mark(sample.cells(weights)) or cells.decimal_mark(scores)
        for chunk in table.chunks(columns.needed, [*columns.fields.values()]):
            fields = {field: chunk.columns[name] for field, name in columns.fields.items()}
            if "timestamp" in fields:
                schema = self._dated(schema, columns.fields["timestamp"], fields["timestamp"])
            if mark:
                fields["sample_weight"] = cells.with_points(fields["sample_weight"], mark)
            if self.placed:  # A field is what follows a row through the checks.
                fields["id"] = list(map(str, chunk.rows))
            collector = Collector(schema, lambda row, _, at=chunk.rows: f"{table.unit} {at[row]}: ")  # type: ignore[misc]
            for refusal in chunk.broken:
                collector.refuse(0, refusal)
            rows = columns.rows(chunk.columns.__getitem__, schema)
            collector.add(0, math.nan, rows, partition | fields)
            batch = collector.batch()
            if self.placed and batch.ids is not None:
                batch = replace(batch, origins=part * PART_ROWS + batch.ids.astype(np.int64))
            yield batch

    def _dated(self, schema: Schema, column: str, stamps: list[Any]) -> Schema:
        """At the first date such as 1/2/2027, the whole table is asked which number is the day."""
        if not self._asked_order and any(map(cells.is_slashed, sampled(stamps, 20))):
            piped = isinstance(self._source, Path) and self._source.is_fifo()  # and read only once
            every = stamps if piped else whole_column(self._source, column, schema.input)
            self._asked_order, self._day_first = True, cells.is_day_first(every)
        return replace(schema, day_first=self._day_first) if self._asked_order else schema

    def _as_bodies(self, table: JsonTable, sample: Sample) -> Schema:
        """The schema under which the lines give what their keys would as a table's columns."""
        schema, moved = self._schema, dict[str, Any]()
        if _is_labelled_table(sample, schema):
            schema = replace(schema, table=True)
        fields = find_fields(sample, schema, [])
        bodies = any(is_body(record, schema) for record in table.records)
        if schema.multi_label or schema.reads_verdicts:
            self._tell("each line as a body", fields, sample)
        elif not bodies and possible_scores(sample):
            columns = self._find(sample, schema)
            fields, schema = dict(columns.fields), replace(columns.fit(schema), table=True)
            if len(columns.scores) == 1:
                moved["scores"] = ".".join(filter(None, (columns.scores[0], columns.path)))
            else:
                moved["names"] = dict(zip(schema.classes, columns.scores, strict=True))
        elif table.records and _is_flat(table.records[0], schema):
            self._find(sample, schema)
            schema = replace(schema, table=schema.table or "score" not in sample.names)
        else:
            self._tell("each line as a body", fields, sample)
        if stamps := fields.get("timestamp"):
            schema = self._dated(schema, stamps, sample.cells(stamps))
        moved |= {
            field: name for field in schema.fields if (name := fields.get(field, field)) != field
        }
        return replace(schema, input=msgspec.structs.replace(schema.input, **moved))

    def _find(self, sample: Sample, schema: Schema, partition: Collection[str] = ()) -> Columns:
        self.columns = columns = any_columns(sample, schema)
        named = schema.input.sample_weight
        if named and "sample_weight" not in columns.fields and not schema.reference:
            raise ScoreError(
                f"no column {show(named)} of weights among {show(sample.names)}. "
                "Mend --weight-column (input.sample_weight in a config)"
            )
        if self._timed and "timestamp" not in (*columns.fields, *partition):
            _refuse_unnamed_times(sample, schema)
        label = columns.fields.get("label")
        doubted = columns.is_single and not (self._told or schema.reference or columns.classes)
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
        read = {schema.field_of(key) for key in fields}
        if read & {*LABEL_FIELDS} and not (schema.reference or schema.joins_labels):
            reading += ". The labels are left aside without --label-sampling (labels.sampling)"
        plain = [name for name in sample.names if loose(name) in _WEIGHT_NAMES]
        if plain and "sample_weight" in schema.fields and "sample_weight" not in fields:
            option = flag("--weight-column", plain[0], "input.sample_weight")
            reading += f". {show(plain[0])} is left aside: if it weighs the rows, add {option}"
        role = "Reference %s: read %s." if schema.reference else "Scores %s: read %s."
        log.info(role, name_of(self._source), reading)


def require_most(source: Any, usable: int, rejections: Sequence[Rejection]) -> None:
    """What is left once most rows are unusable may be nothing like the whole."""
    faults = [each for each in rejections if each.reason != "wrong_version"]
    if (unusable := sum(each.rows for each in faults)) > usable:
        worst = max(faults, key=lambda each: each.rows)
        raise ScoreError(
            f"{name_of(source)}, {worst.detail}. "
            f"{unusable:,} of {usable + unusable:,} rows are unusable."
        )


def folder_columns(inside: Path) -> dict[str, str]:
    """The columns that a part's folders give, as in segment=eu/part-0.parquet."""
    steps = (unquote(step).partition("=") for step in inside.parent.parts)
    return {name: value for name, sign, value in steps if sign}


def _partition(inside: Path, schema: Schema) -> dict[str, str]:
    given = folder_columns(inside)
    keys = ((field, key) for field in schema.fields for key in reversed(schema.keys_of(field)))
    return {field: given[key] for field, key in keys if key in given}


def _is_table(table: JsonTable, schema: Schema) -> bool:
    """Whether only a table's columns can name these lines' scores or verdicts, as toxic_score."""
    if not (schema.multi_label or schema.reads_verdicts):
        return False
    bodies = not table.records or any(is_body(record, schema) for record in table.records)
    respelt = find_class_fields(table.names, schema).items()
    return schema.reference or not bodies or any(key != name for key, name in respelt)


def _has_row_a_line(table: JsonTable, sample: Sample, schema: Schema) -> bool:
    """Whether the lines read the same as a table's rows as they do as bodies."""
    with suppress(ScoreError, RefusedError):
        columns = any_columns(sample, schema)
        collector = Collector(columns.fit(schema))
        said = {
            key: sample.cells(name)
            for key, name in columns.fields.items()
            if schema.field_of(key) in VERDICT_FIELDS
        }
        collector.add(0, math.nan, columns.rows(sample.cells, schema), said)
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
    return bool(keys) and not other and cells.is_number(record.get(keys[0]))


def _is_labelled_table(sample: Sample, schema: Schema) -> bool:
    """Unlike one body, a file can show that `score` is no confidence in a predicted `label`."""
    if not {"label", "score"} <= {*sample.names} or len(schema.classes) != 2:
        return False
    return bool((sample.numbers("score") < 0.5).any()) and not long_format(sample, "score", schema)


def _refuse_unnamed_times(sample: Sample, schema: Schema) -> None:
    for name in sorted(sample.names, key=sample.is_numeric):
        first = sample.cells(name)[:50]
        seconds = cells.times(first, schema.timezone, cells.is_day_first(first) or False)[0]
        if len(first) and np.mean((seconds > _YEAR_2001) & (seconds < 2 * time.time())) > 1 / 2:
            raise ScoreError(
                f"no column {show(schema.keys_of('timestamp')[0])} dates the rows. If {show(name)} "
                f"does, add {flag('--timestamp-column', name, 'input.timestamp')}"
            )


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
