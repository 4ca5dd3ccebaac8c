"""Whatever a model returns, frozen cheaply at once and written as JSON later."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

LINE_BYTES = 2**20
_NUMBER_BYTES = 24  # the longest that a float gets in JSON
_SMALL = 64  # numbers; up to here, encoding at once is as cheap as copying


class Record(msgspec.Struct, gc=False):
    rows: int
    size: int  # bytes held
    line: bytes  # for an array, everything but the scores
    array: Any = None
    route: str = "scores"


def _plain(value: Any) -> Any:
    """What the JSON encoder does not know: arrays, tensors, columns and their scalars."""
    if isinstance(value, datetime):  # pandas' subclass
        return value.isoformat()
    if isinstance(value, np.ndarray | np.datetime64) and value.dtype.kind == "M":
        return np.datetime_as_string(value).tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__array__"):
        return np.asarray(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent. Pass numbers, lists or arrays")


encode = msgspec.json.Encoder(enc_hook=_plain).encode


def freeze(scores: Any, fields: dict[str, Any]) -> Record:
    """A copy that the caller can no longer change. Takes over `fields`."""
    kind = type(scores)
    if kind not in (float, list, dict, np.ndarray):
        scores = _unwrap(scores)
        kind = type(scores)
    if kind is np.ndarray:
        if scores.ndim == 2 and scores.shape[1] == 1:
            return _numbers("score", scores[:, 0].tolist(), len(scores), fields)
        if scores.ndim == 2 and scores.size > _SMALL and scores.dtype.kind == "f":
            line = encode(fields)
            return Record(len(scores), scores.nbytes + len(line), line, scores.copy())
        scores = scores.tolist()
        kind = type(scores)
    if kind is dict:
        return _numbers("scores", [_named(scores)], 1, fields)
    if kind is not list:
        return _numbers("score", scores, 1, fields)
    if scores and type(first := scores[0]) is not float:
        if isinstance(first, Mapping):
            if "label" not in first or "score" not in first:  # Those are one row's classes.
                return _numbers("scores", [_named(row) for row in scores], len(scores), fields)
        elif isinstance(first, list | tuple) or np.ndim(first) > 0:
            if len(first) == 1 and not isinstance(first[0], Mapping):  # a single output unit
                return _numbers("score", [score for (score,) in scores], len(scores), fields)
            return _numbers("scores", scores, len(scores), fields)
    return _numbers("scores", scores, 1 if scores else 0, fields)


def _numbers(key: str, scores: Any, rows: int, fields: dict[str, Any]) -> Record:
    fields[key] = scores
    line = encode(fields)
    return Record(rows, len(line), line)


def _unwrap(scores: Any) -> Any:
    if hasattr(scores, "detach"):  # torch; numpy has no bfloat16
        return scores.detach().cpu().float().numpy()
    if hasattr(scores, "columns"):  # a data frame, whose columns name the classes
        names = list(scores.columns)
        if len(names) > 1:
            return [dict(zip(names, row, strict=True)) for row in scores.to_numpy().tolist()]
    elif isinstance(scores, Mapping):
        return dict(scores)
    elif hasattr(scores, "iloc"):  # A frame's row is indexed by its classes; a column is not.
        if all(isinstance(name, str) for name in scores.index):
            return dict(scores.items())
        return scores.to_numpy()[:, None]
    if hasattr(scores, "__array__"):
        return np.asarray(scores)
    return list(scores) if isinstance(scores, list | tuple) else scores


def _named(row: Any) -> Any:
    if type(row) is not dict and not isinstance(row, Mapping):
        return row
    if "sequence" not in row and type(next(iter(row), "")) is str:
        return row
    # A zero-shot pipeline also returns the input text, which must stay where it is.
    pairs = zip(row["labels"], row["scores"], strict=True) if "sequence" in row else row.items()
    return {name if type(name) is str else _text(name): score for name, score in pairs}


def _text(name: Any) -> str:
    """An id or a class, spelled as it would be among the scores."""
    name = msgspec.to_builtins(name, enc_hook=_plain)
    if name is None or isinstance(name, list | tuple | dict):
        raise TypeError("an id or a class must be text or a number")
    return name if isinstance(name, str) else encode(name).decode()


def label_records(ids: Any, names: Any) -> Iterator[Record]:
    """One label, or one for each of several ids. Each line is a member of a JSON object."""
    ids, names = msgspec.to_builtins((ids, names), enc_hook=_plain)
    pairs = zip(ids, names, strict=True) if isinstance(ids, list | tuple) else [(ids, names)]
    for id, name in list(pairs):
        # The daemon counts a missing class as one bad label, and keeps the rest.
        line = encode({_text(id): name})[1:-1]
        yield Record(1, len(line), line, route="labels")


def lines(record: Record) -> Iterable[tuple[int, bytes]]:
    """The record as lines of moderate length, each with its number of rows."""
    if record.array is None and record.size <= LINE_BYTES:
        return ((record.rows, record.line),)
    return _split(record)


def _split(record: Record) -> Iterator[tuple[int, bytes]]:
    if record.rows == 1 and record.size > LINE_BYTES:
        raise ValueError(f"one row or label took {record.size} bytes. Send less in it")
    fields = msgspec.json.decode(record.line)
    key = "score" if "score" in fields else "scores"
    size = record.size
    if record.array is not None:
        fields[key], size = record.array, size + record.array.size * _NUMBER_BYTES
    step = max(record.rows * LINE_BYTES // size, 1)
    if step < record.rows and isinstance(name := fields.get("id"), str | int):
        fields["id"] = [f"{name}/{row}" for row in range(record.rows)]
    per_row = [name for name, value in fields.items() if name == key or isinstance(value, list)]
    if wrong := [name for name in per_row if len(fields[name]) != record.rows]:
        raise ValueError(f"{wrong[0]} needs one value, or one for each of {record.rows} rows")
    for start in range(0, record.rows, step):
        part = {name: fields[name][start : start + step] for name in per_row}
        yield len(part[key]), encode(fields | part)
