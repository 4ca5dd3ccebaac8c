"""Open a table, whatever its format."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, tzinfo
from functools import partial
from pathlib import Path
from typing import Any

from monitor.config.inputs import InputConfig
from monitor.errors import ScoreError
from monitor.formats.schema import FIELDS
from monitor.formats.tables.files import format_of, opened, parts
from monitor.formats.tables.jsonlines import JsonTable
from monitor.formats.tables.table import Table

Opener = Callable[[], AbstractContextManager[Table]]


def name_of(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "the data frame"


def openers(source: Any, settings: InputConfig, zone: tzinfo = UTC) -> list[tuple[Opener, Path]]:
    """What opens each part of a file, a folder or a data frame, and its path inside the folder."""
    if not isinstance(source, Path):
        return [(partial(_open_frame, source, zone), Path())]
    return [
        (partial(_open_file, part, settings, zone), part.relative_to(source))
        for part in parts(source)
    ]


@contextmanager
def _open_frame(frame: Any, zone: tzinfo) -> Iterator[Table]:
    from monitor.formats.tables.arrow import memory_table

    try:
        yield memory_table(frame, zone)
    except ScoreError as error:
        raise ScoreError(f"{name_of(frame)}: {error}.") from None


@contextmanager
def _open_file(path: Path, settings: InputConfig, zone: tzinfo) -> Iterator[Table]:
    with opened(path) as file:
        yield _table(format_of(path, file), file, settings, zone)


def _table(kind: str, file: io.BufferedReader, settings: InputConfig, zone: tzinfo) -> Table:
    """Arrow is loaded only for the formats that need it."""
    named = [name for field in ("scores", *FIELDS) if (name := getattr(settings, field))]
    if kind == "csv":
        from monitor.formats.tables.delimited import DelimitedTable

        return DelimitedTable(file, [*named, *settings.names.values()])
    if kind == "json" and (frame := (table := JsonTable(file, named)).frame()) is None:
        return table
    from monitor.formats.tables import arrow

    if kind == "json":
        return arrow.memory_table(frame, zone)
    return (arrow.npy_table if kind == "npy" else arrow.parquet_table)(file, zone)
