"""Files of scores, as batches."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from monitor.errors import ScoreError
from monitor.formats.assemble import Column, assemble, complete_pairs
from monitor.formats.cells import written_numbers
from monitor.formats.decode import decode
from monitor.formats.files import CsvTable, format_of, opened
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.stream.batch import Batch


def read_scores(path: Path, schema: Schema) -> Iterator[Batch]:
    with opened(path) as file:
        if format_of(file) == "json":
            while lines := list(islice(file, 10_000)):
                batch = decode([Message(line) for line in lines if line.strip()], schema)
                yield replace(batch, origins=batch.origins * 0)
            return
        table = CsvTable(file, lambda names: False)
        keys = next((k for k in (*schema.spellings, ("score",)) if set(k) <= set(table.names)), ())
        if not keys:
            raise ScoreError("no score columns")
        fields = [name for name in schema.fields if name in table.names]
        for chunk in table.chunks([*keys, *fields]):
            scores = np.column_stack([written_numbers(chunk.columns[key]) for key in keys])
            if len(keys) == 1:
                scores = scores.repeat(2, axis=1)
                complete_pairs(scores, slice(None), schema)
            columns = {name: Column(chunk.columns[name]) for name in fields}
            origins, times = np.zeros(len(scores), np.intp), np.full(len(scores), np.nan)
            place = chunk.lines.__getitem__
            yield assemble(
                scores,
                origins,
                times,
                columns,
                schema,
                lambda row, place=place: f"line {place(row)}: ",
            )


def count_rows(path: Path) -> int | None:
    with opened(path) as file:
        return sum(1 for _ in file) - 1
