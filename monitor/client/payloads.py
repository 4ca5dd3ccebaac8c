"""Whatever a model returns, copied cheaply at once and written as JSON later."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

LINE_BYTES = 2**20
PIECE_BYTES = 2**16  # of a large payload. Writing one holds the interpreter for under a millisecond
_NUMBER_BYTES = 24  # the longest that a float gets in JSON
_OBJECT_BYTES = 64  # a short text, such as an id
_SMALL = 64  # numbers; up to here, encoding at once is as cheap as copying
_SUM_ERROR = 1e-5  # of a row of float32 probabilities


class Payload(msgspec.Struct, gc=False):
    rows: int
    size: int  # bytes held
    line: bytes  # all but the columns
    kind: str = "scores"  # or the key that labels stand under
    columns: dict[str, Any] | None = None  # copies, with a cell for each row, yet to be written
    classes: list[str] | None = None  # of the scores among them, if a data frame named them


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
    if hasattr(value, "model_dump"):  # as from OpenAI's client
        return value.model_dump(by_alias=True)
    if hasattr(value, "__array__"):
        return np.asarray(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent. Pass numbers, lists or arrays")


encode = msgspec.json.Encoder(enc_hook=_plain).encode


def score_payload(scores: Any, fields: dict[str, Any]) -> Payload:
    """A copy that the caller can no longer change. Takes over `fields`."""
    if _is_verdict(scores):
        scores, fields["verdict"] = None, scores
    if "verdict" in fields:
        for name in fields.keys() & {"verdict", "confidence"}:
            fields[name] = _by_row(fields[name])
        if scores is None:
            said = fields["verdict"]
            return _numbers("verdict", said, len(said) if type(said) is list else 1, fields)
    kind = type(scores)
    if kind not in (float, list, dict, np.ndarray):
        if len(getattr(scores, "columns", ())) > 1:
            return _frame_payload(scores, fields)
        scores = _unwrap(scores, fields)
        kind = type(scores)
    if kind is np.ndarray:
        if scores.ndim > 2:  # Past the rows' axis, those of length one say nothing.
            scores = scores.reshape(len(scores), *[n for n in scores.shape[1:] if n != 1] or [1])
        if scores.ndim == 2:
            key, cells = ("score", scores[:, 0]) if scores.shape[1] == 1 else ("scores", scores)
            if _worth_copying(cells):
                return _copied(key, cells, fields)
            if key == "score":
                return _numbers(key, cells.tolist(), len(cells), fields)
        scores = scores.tolist()
        kind = type(scores)
    if kind is dict:
        if type(scores.get("results")) is list:  # OpenAI's moderation
            fields.setdefault("id", scores.get("id"))
            rows = [each.get("category_scores", each) for each in scores["results"]]
            return _numbers("scores", rows, len(rows), fields)
        # Only the daemon knows whether lists are each class's scores, as in Detoxify's batch.
        listed = type(next(iter((row := _named(scores)).values()), None)) in (list, np.ndarray)
        return _numbers("scores", row if listed else [row], 1, fields)
    if kind is not list:
        return _numbers("score", scores, 1, fields)
    if scores and type(first := scores[0]) is not float:
        if isinstance(first, Mapping):
            scores = [_named(row) for row in scores]
            if "label" in scores[0] and "score" in scores[0]:  # an entry for each class of a row
                classes = len({str(entry.get("label")) for entry in scores})
                return _numbers("scores", scores, len(scores) // classes, fields)
            return _numbers("scores", scores, len(scores), fields)
        if isinstance(first, list | tuple) or np.ndim(first) > 0:
            if len(first) == 1 and not isinstance(first[0], Mapping | list):  # one output unit
                return _numbers("score", [score for (score,) in scores], len(scores), fields)
            return _numbers("scores", scores, len(scores), fields)
    return _numbers("scores", scores, 1 if scores else 0, fields)


def _is_verdict(answer: Any) -> bool:
    """Words, or Azure Content Safety's answer."""
    first = answer[0] if type(answer) is list and answer else answer
    if type(first) is str:
        return first.lstrip()[:1].isalpha()
    return type(first) is not float and isinstance(first, Mapping) and "categoriesAnalysis" in first


def _by_row(values: Any) -> Any:
    """As plain values. A table with a column for each class gives a mapping for each row."""
    if hasattr(values, "columns"):
        values = {name: values[name] for name in values.columns}
    if isinstance(values, Mapping) and not _is_verdict(values):
        if not np.ndim(next(iter(values.values()), 0)):
            return values
        names = [re.sub("^(label|verdict|confidence)_", "", _text(name)) for name in values]
        rows = zip(*map(_by_row, values.values()), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]
    plain = msgspec.to_builtins(values, enc_hook=_plain)
    return list(plain) if type(plain) is tuple else plain


def _numbers(key: str, scores: Any, rows: int, fields: dict[str, Any]) -> Payload:
    fields[key] = scores
    line = encode(fields)
    return Payload(rows, len(line), line)


def _frame_payload(frame: Any, fields: dict[str, Any]) -> Payload:
    """A data frame's columns name the classes, unless they are a label and its score."""
    names, cells = list(frame.columns), np.asarray(frame)
    if _worth_copying(cells) and not ("label" in names and "score" in names):
        return _copied("scores", cells, fields, list(map(_text, names)))
    return score_payload(_by_name(names, cells), fields)


def _by_name(names: list[Any], cells: Any) -> list[dict[Any, Any]]:
    return [dict(zip(names, row, strict=True)) for row in cells.tolist()]


def _worth_copying(cells: Any) -> bool:
    return bool(cells.size > _SMALL and cells.dtype.kind in "fiu")


def _copied(
    key: str, scores: Any, fields: dict[str, Any], classes: list[str] | None = None
) -> Payload:
    """The scores, and the fields with a cell for each row."""
    # Fresh memory is most of the cost, and the daemon keeps float32. A lone score near 1 needs
    # its digits until the other class's is worked out.
    narrow = scores.ndim == 2 and scores.dtype == np.float64
    with np.errstate(all="ignore"):
        rows, columns = len(scores), {key: scores.astype(np.float32 if narrow else scores.dtype)}
    for name in list(fields):
        if (column := _copy_column(fields[name], rows)) is not None:
            columns[name] = column
            del fields[name]
    line = encode(fields)
    size = len(line) + sum(map(_held_bytes, columns.values()))
    return Payload(rows, size, line, columns=columns, classes=classes)


def _copy_column(value: Any, rows: int) -> Any:
    """None for what is no column, or has no quick copy."""
    if isinstance(value, list | tuple):
        return list(value) if len(value) == rows else None
    if getattr(value, "shape", None) != (rows,):
        return None
    if isinstance(getattr(value, "dtype", None), np.dtype):
        return np.array(value)
    return value.array.copy() if hasattr(value, "array") else None  # pandas' text and zoned times


def _held_bytes(column: Any) -> int:
    if isinstance(column, list) or column.dtype == object:
        return len(column) * _OBJECT_BYTES
    return int(column.nbytes)


def _unwrap(scores: Any, fields: dict[str, Any]) -> Any:
    if hasattr(scores, "detach"):  # torch; numpy has no bfloat16
        return scores.detach().cpu().float().numpy()
    if hasattr(scores, "model_dump"):
        return _plain(scores)
    if hasattr(scores, "columns"):  # a data frame of one column
        names = list(scores.columns)
        if names and isinstance(names[0], str):
            fields["column"] = names[0]
    elif isinstance(scores, Mapping):
        return dict(scores)
    elif hasattr(scores, "iloc"):
        if _is_row(scores, fields):
            return dict(scores.items())
        if isinstance(scores.name, str):
            fields["column"] = scores.name
        return scores.to_numpy()[:, None]
    if hasattr(scores, "__array__"):
        return np.asarray(scores)
    return list(scores) if isinstance(scores, list | tuple) else scores


def _is_row(series: Any, fields: dict[str, Any]) -> bool:
    """Whether a series is a frame's row, indexed by its classes, and not one of its columns."""
    if len(series) < 2 or any(np.ndim(value) and len(value) > 1 for value in fields.values()):
        return False
    if all(isinstance(name, str) for name in series.index):
        return True
    # With the classes 0 and 1, a row and a column of two rows differ only in their sum.
    return series.dtype.kind in "fi" and bool(abs(series.sum() - 1) < _SUM_ERROR)


def count_rows(scores: Any, verdict: Any) -> int:
    """Of scores that could not be sent."""
    with suppress(Exception):
        return score_payload(scores, {} if verdict is None else {"verdict": verdict}).rows
    with suppress(Exception):
        if len(getattr(scores, "shape", ())) > 1 or isinstance(scores[0], list | tuple | Mapping):
            return len(scores)
    return 1


def _named(row: Any) -> Any:
    if type(row) is not dict and not isinstance(row, Mapping):
        return row
    if "sequence" not in row and type(next(iter(row), "")) is str:
        return row
    # A zero-shot pipeline also returns the input text, which must stay where it is.
    if "sequence" in row and isinstance(row["labels"], str):
        return {"label": row["labels"], "score": row["scores"]}
    pairs = zip(row["labels"], row["scores"], strict=True) if "sequence" in row else row.items()
    return {name if type(name) is str else _text(name): score for name, score in pairs}


def _text(name: Any) -> str:
    """An id or a class, spelled as it would be among the scores."""
    name = msgspec.to_builtins(name, enc_hook=_plain)
    if name is None or isinstance(name, list | tuple | dict):
        raise TypeError("an id or a class must be text or a number")
    return name if isinstance(name, str) else encode(name).decode()


def label_pairs(ids: Any, names: Any) -> list[tuple[Any, Any]]:
    """One id and its class, or those of several."""
    ids, names = _by_row(ids), _by_row(names)
    if not isinstance(ids, list | tuple):
        return [(ids, names)]
    if not isinstance(names, list | tuple) or len(names) != len(ids):
        raise ValueError(f"{len(ids)} ids need a list of as many classes")
    return list(zip(ids, names, strict=True))


def label_payload(id: Any, name: Any, kind: str) -> Payload:
    """Its line is a member of a JSON object. NaN is an empty cell, which takes no label back."""
    line = encode({_text(id): name if name == name else ""})[1:-1]
    return Payload(1, len(line), line, kind)


def count_labels(ids: Any) -> int:
    with suppress(Exception):
        return 1 if isinstance(ids, str | bytes) else len(ids)
    return 1


def lines(payload: Payload) -> Iterable[tuple[int, bytes]]:
    """The payload as lines of moderate length, each with its number of rows."""
    if payload.columns is None and payload.size <= LINE_BYTES:
        return ((payload.rows, payload.line),)
    return _split(payload)


def _split(payload: Payload) -> Iterator[tuple[int, bytes]]:
    rows, columns, classes = payload.rows, payload.columns or {}, payload.classes
    if rows == 1 and payload.size > LINE_BYTES:
        raise ValueError(f"one row or label took {payload.size} bytes. Send less in it")
    fields = msgspec.json.decode(payload.line) | columns
    key = next(key for key in ("score", "scores", "verdict") if key in fields)
    size = payload.size
    if columns:
        size += columns[key].size * _NUMBER_BYTES
    step = max(rows * PIECE_BYTES // size, 1)
    if step < rows and isinstance(name := fields.get("id"), str | int):
        fields["id"] = [f"{name}/{row}" for row in range(rows)]
    per_row = [name for name in fields if name in columns or isinstance(fields[name], list)]
    if wrong := [name for name in per_row if len(fields[name]) != rows]:
        raise ValueError(f"{wrong[0]} needs one value, or one for each of {rows} rows")
    for start in range(0, rows, step):
        part = {name: fields[name][start : start + step] for name in per_row}
        if classes:
            part["classes"] = classes
        yield len(part[key]), encode(fields | part)
