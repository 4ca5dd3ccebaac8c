"""A sheet of labels that reviewers have filled in, as the JSON documents that say the same."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, cast

from monitor import limits
from monitor.errors import RefusedError, RefusedLabelsError, ScoreError, show
from monitor.formats.answers import refuse_misspelt
from monitor.formats.message import inflated
from monitor.formats.schema import LABEL_FIELDS, VERDICT_FIELDS, Schema
from monitor.formats.tables.columns import find_class_fields
from monitor.formats.tables.files import unread_format
from monitor.formats.tables.table import Chunk, find_column
from monitor.names import loose

SKIPPED = 0.1  # of a sheet's cells, as a reviewer may miss some
_START_BYTES = 1024
_JSON_START = re.compile(
    rb'(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*+[{\[]|\0.{4}\s*\{"', re.DOTALL
)
# How a spreadsheet saves an id of twelve digits or more.
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+")


def is_sheet(body: bytes) -> bool:
    """By its content, as `curl` and browsers give a file any type."""
    try:
        return bool(body.strip()) and not _JSON_START.match(inflated(body, _START_BYTES))
    except RefusedError:
        return False


def read_sheet(body: bytes, schema: Schema) -> Iterator[Any]:
    """A refusal stands for each fault."""
    from monitor.formats.tables.delimited import DelimitedTable  # which loads Arrow

    try:
        table = DelimitedTable(cast(io.BufferedReader, io.BytesIO(_as_utf8(body))))
        ids, columns = _columns(table.names, schema)
        for chunk in table.chunks([], [ids, *columns.values()]):
            yield from (RefusedLabelsError(each.reason, each.detail) for each in chunk.broken)
            for field in LABEL_FIELDS:
                own = {key: name for key, name in columns.items() if schema.field_of(key) == field}
                if own:
                    _refuse_ticks(chunk.columns[ids], [chunk.columns[n] for n in own.values()])
                    yield from _labels(chunk, ids, field, _cells(chunk, own, schema))
    except RefusedError as refusal:
        yield RefusedLabelsError(refusal.reason, refusal.detail)
    except ScoreError as error:
        yield RefusedLabelsError("malformed", f"the body is neither JSON nor a sheet: {error}")


def _as_utf8(body: bytes) -> bytes:
    if len(body := inflated(body, limits.BODY_BYTES)) > limits.BODY_BYTES:
        raise ScoreError(f"it is over {limits.BODY_BYTES >> 20} MB. Send smaller ones")
    if name := unread_format(body):
        raise ScoreError(f"it is {name}. Save it as CSV")
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        body = body.decode("utf-16", "replace").encode()
    if b"\n" not in body and b"\r" not in body:
        raise ScoreError("it has no line ends. With curl, send a file by --data-binary")
    return body


def _columns(names: list[str], schema: Schema) -> tuple[str, dict[str, str]]:
    """That of the ids, and that of each kind of label."""
    columns = {
        field: found
        for field in ("id", *LABEL_FIELDS)
        for key in (*reversed(schema.keys_of(field)), field)
        if (found := find_column(names, key))
    } | find_class_fields(names, schema.without(*VERDICT_FIELDS))
    if "id" not in columns or len(columns) < 2:
        missing = "label" + "_<class>" * schema.multi_label if "id" in columns else "id"
        raise ScoreError(f"no column {missing!r} among {show(names)}. Keep the header as it was")
    if schema.multi_label:
        headings = (re.fullmatch(r"(?i)(?:judge_)?label_(.+)", name) for name in names)
        refuse_misspelt([heading[1] for heading in headings if heading], schema)
    return columns.pop("id"), columns


def _refuse_ticks(ids: Sequence[Any], columns: list[Sequence[Any]]) -> None:
    """Some reviewers mark only the rows that hold. As labels, those would say that all do."""
    rows = [row for key, *row in zip(ids, *filter(any, columns), strict=True) if key]
    while rows and not any(rows[-1]):
        rows.pop()
    given = [loose(cell) for row in rows for cell in row if cell]
    if len({*given}) == 1 and 1 < len(given) < (1 - SKIPPED) * sum(map(len, rows)):
        raise RefusedError(
            "malformed",
            f"every label is {show(given[0])}, with empty cells between, which count as unseen. "
            "Fill those in too, or delete the rows that nobody looked at",
        )


def _cells(chunk: Chunk, columns: dict[str, str], schema: Schema) -> list[Any]:
    """Each row's label: its one cell, or a mapping of those that are filled in for its classes."""
    by_class = {
        schema.classes[schema.class_fields[key][1]]: chunk.columns[name]
        for key, name in columns.items()
        if key in schema.class_fields
    }
    if not by_class:
        return list(chunk.columns[next(iter(columns.values()))])
    rows = zip(*by_class.values(), strict=True)
    return [{name: cell for name, cell in zip(by_class, row, strict=True) if cell} for row in rows]


def _labels(chunk: Chunk, ids: str, field: str, cells: list[Any]) -> Iterator[Any]:
    labels: dict[str, Any] = {}
    for line, key, cell in zip(chunk.rows, chunk.columns[ids], cells, strict=True):
        if not cell:
            continue
        if key and not _ROUNDED.fullmatch(key):
            labels[key] = cell
            continue
        fault = f"a spreadsheet has rounded the id to {key}. Import that column as text"
        yield RefusedLabelsError("malformed", f"line {line}: {fault if key else 'the id is empty'}")
    yield {f"{field}s": labels}
