"""Parquet files."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, tzinfo
from typing import Any

import pyarrow as pa
from pyarrow import parquet, types

from monitor.errors import ScoreError
from monitor.formats.tables.files import BLOCK_BYTES, Chunk

_CHUNK_CELLS = 250_000
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ParquetTable:
    unit = "row"

    def __init__(self, file: io.BufferedReader, zone: tzinfo = UTC) -> None:
        with _explained():
            self._file = parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
            self.names: list[str] = self._file.schema_arrow.names
        self.rows: int = self._file.metadata.num_rows
        self._zone = zone

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        wanted = [*{*numbers, *texts}]
        size, done = max(_CHUNK_CELLS // len(wanted), 500), 0
        with _explained():
            for batch in self._file.iter_batches(size, columns=wanted, use_threads=False):
                columns = {name: _numbers(batch[name]) for name in numbers}
                columns |= {name: self._cells(batch[name]) for name in texts}
                yield Chunk(columns, range(done + 1, done + len(batch) + 1))
                done += len(batch)

    def _cells(self, column: Any) -> Any:
        kind = column.type
        if types.is_timestamp(kind) and (kind.tz or self._zone is UTC):
            ticks = column.view(pa.int64()).to_numpy(zero_copy_only=False)
            return (ticks / _PER_SECOND[kind.unit]).tolist()
        if types.is_floating(kind):
            return _numbers(column).tolist()
        if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
            return [None if cell is None else str(cell) for cell in column.to_pylist()]
        return column.cast(pa.string()).to_numpy(zero_copy_only=False).tolist()


def _numbers(column: Any) -> Any:
    kind = column.type
    if types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    cells = column.to_pylist()
    return [cell and dict(cell) for cell in cells] if types.is_map(kind) else cells


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0][:150]
        raise ScoreError(f"not a readable Parquet file ({cause}). Write it again") from None
