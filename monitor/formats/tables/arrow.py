"""Tables with typed columns: Parquet, NumPy's .npy, and data frames in memory."""

import io
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, tzinfo
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet, types

from monitor.errors import ScoreError
from monitor.formats.tables.table import BLOCK_BYTES, SAMPLE_ROWS, Chunk, numbered_names, sampled

_CHUNK_CELLS = 250_000
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# pandas stores a period as its number. For each kind: NumPy's unit, how many, and where 0 starts.
_PERIODS: dict[str, tuple[Any, int, int]] = {
    **{"Y-DEC": ("M", 12, 0), "Q-DEC": ("M", 3, 0), "M": ("M", 1, 0)},
    **{"W-SUN": ("D", 7, -10), "D": ("D", 1, 0), "H": ("m", 60, 0), "MIN": ("m", 1, 0)},
}


class ArrowTable:
    unit = "row"

    def __init__(
        self,
        names: list[str],
        rows: int,
        batches: Callable[[int, list[str]], Iterator[Any]],
        zone: tzinfo,
        dtypes: dict[str, str],
        *,
        headed: bool = True,
    ) -> None:
        """`batches` gives the named columns, that many rows at a time. `dtypes` are pandas'."""
        self.names, self.rows, self.headed = names, rows, headed
        self._batches, self._zone, self._dtypes = batches, zone, dtypes

    def sample(self, name: str) -> list[Any]:
        cells: list[Any] = []
        with _explained():
            for batch in self._batches(10 * SAMPLE_ROWS, [name]):
                column = batch.column(0).take(sampled(range(len(batch))))
                cells = (
                    _numbers(column) if types.is_nested(column.type) else self._cells(column, name)
                )
                break
        return cells

    def chunks(self, numbers: Collection[str], texts: Collection[str]) -> Iterator[Chunk]:
        wanted = [*{*numbers, *texts}]
        size, done = max(_CHUNK_CELLS // len(wanted), 500), 0
        with _explained():
            for batch in self._batches(size, wanted):
                columns = {name: _numbers(batch[name]) for name in numbers}
                columns |= {name: self._cells(batch[name], name) for name in texts}
                yield Chunk(columns, range(done + 1, done + len(batch) + 1))
                done += len(batch)

    def _cells(self, column: Any, name: str) -> Any:
        if (dtype := self._dtypes.get(name, "")).startswith("period["):
            return _period_starts(getattr(column, "storage", column), dtype)
        kind = column.type
        if types.is_timestamp(kind) and (kind.tz or self._zone is UTC):
            ticks = column.view(pa.int64()).to_numpy(zero_copy_only=False)
            return (ticks / _PER_SECOND[kind.unit]).tolist()
        if types.is_floating(kind):
            return _numbers(column).tolist()
        if not types.is_nested(kind):
            try:
                return column.cast(pa.string()).to_numpy(zero_copy_only=False).tolist()
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                pass  # such as bytes, or a UUID
        return [None if cell is None else str(cell) for cell in column.to_pylist()]


def parquet_table(file: io.BufferedReader, zone: tzinfo = UTC) -> ArrowTable:
    with _explained():
        source = parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
        names, described = source.schema_arrow.names, source.schema_arrow.pandas_metadata or {}
    dtypes = {
        each.get("field_name"): str(each.get("numpy_type")) for each in described.get("columns", ())
    }

    def batches(size: int, wanted: list[str]) -> Any:
        return source.iter_batches(size, columns=wanted, use_threads=False)

    return ArrowTable(names, source.metadata.num_rows, batches, zone, dtypes)


def memory_table(frame: Any, zone: tzinfo = UTC, *, headed: bool = True) -> ArrowTable:
    """`frame` is a data frame, or a mapping from names to columns."""
    frame = frame.collect() if hasattr(type(frame), "collect") else frame  # Polars' LazyFrame
    labels = list(getattr(frame, "columns", frame))
    columns = {str(label): frame[label] for label in labels}
    rows = max(map(len, columns.values()), default=0)

    def batches(size: int, wanted: list[str]) -> Iterator[Any]:
        for start in range(0, rows, size):
            some = (getattr(columns[name], "iloc", columns[name]) for name in wanted)
            yield pa.record_batch([_array(each[start : start + size]) for each in some], wanted)

    dtypes = {name: str(getattr(column, "dtype", "")) for name, column in columns.items()}
    return ArrowTable(list(map(str, labels)), rows, batches, zone, dtypes, headed=headed)


def npy_table(file: io.BufferedReader, zone: tzinfo = UTC) -> ArrowTable:
    try:
        # A plain file is mapped, so that its size is not limited by memory.
        mapped = type(file) is io.BufferedReader and file.seekable()
        array = np.load(file.name, "r") if mapped else np.load(io.BytesIO(file.read()))
    except (ValueError, SyntaxError, TokenError, MemoryError) as error:
        raise ScoreError(f"not an array of numbers ({error!s:.100}). Save it again") from None
    if array.dtype.names and array.ndim == 1:
        return memory_table({name: array[name] for name in array.dtype.names}, zone)
    widths = [length for length in array.shape[1:] if length != 1] or [1]
    if len(widths) > 1 or not array.ndim:
        raise ScoreError(f"the array's shape is {array.shape}. Save one of (rows, classes)")
    columns = array.reshape(len(array), *widths).T
    return memory_table(dict(zip(numbered_names(*widths), columns, strict=True)), headed=False)


def _array(cells: Any) -> Any:
    if isinstance(cells, np.ndarray):
        native = cells.astype(cells.dtype.newbyteorder("="))
        cells = native if native.ndim == 1 else native.tolist()
    try:
        array = (
            cells.to_arrow() if hasattr(cells, "to_arrow") else pa.array(cells, from_pandas=True)
        )
    except (pa.ArrowException, OverflowError):  # Its cells are of several types.
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _period_starts(numbers: Any, dtype: str) -> list[str | None]:
    if (length := _PERIODS.get(dtype.removeprefix("period[")[:-1].upper())) is None:
        raise ScoreError(f"a column of {dtype} is not read. Convert it with .dt.to_timestamp()")
    unit, step, first = length
    return [
        None if n is None else str(np.datetime64(first + step * n, unit))
        for n in numbers.to_pylist()
    ]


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
        raise ScoreError(
            f"not a readable Parquet file or table ({cause}). Write it again"
        ) from None
