"""Scores that come as tensors: Open Inference Protocol V2 and Seldon Core 1."""

import math
from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np

from monitor.arrays import Floats
from monitor.errors import RefusedError, show
from monitor.formats.cells import is_number, numbers
from monitor.formats.message import BINARY
from monitor.formats.ordering import NamedRow, SentScores, is_printed, name_rows, wrong_width
from monitor.formats.schema import Schema

# What servers call their scores. Among several outputs, the first of these is taken.
SCORE_NAMES = (
    *("predict_proba", "probabilities", "output_probability", "probs", "proba", "scores"),
    *("confidences", "category_scores"),
)

_DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
_MOST_OUTPUTS, _MOST_TEXTS = 64, 2**16
# Nobody rounds a tensor, so a row's sum is as near to 1 as its type can hold.
_SUM_ERROR, _HALF_SUM_ERROR = 1e-5, 1e-3


def choose_output(names: Collection[Any], schema: Schema) -> Any:
    wanted = (schema.input.output,) if schema.input.output else SCORE_NAMES
    for name in wanted:
        if name in names:
            return name
    if len(names) == 1 and not schema.input.output:
        return next(iter(names))
    raise RefusedError(
        "malformed", f"the outputs are {show([*names])}. Set input.output to the one with scores"
    )


def open_inference(document: dict[Any, Any], schema: Schema) -> SentScores:
    outputs = document["outputs"][:_MOST_OUTPUTS]
    names = [output.get("name") for output in outputs]
    index = names.index(choose_output(names, schema))
    output = outputs[index]
    datatype, shape = output.get("datatype", "FP64"), output["shape"]
    if datatype in _DTYPES:
        values = output["data"] if "data" in output else _binary(document, outputs, index)
        rows = shaped(values, shape, schema, half=datatype == "FP16")
    elif datatype != "BYTES" or not (rows := _in_text(document, outputs, index, schema)):
        raise RefusedError(
            "not_a_number",
            f"output {show(names[index])} is {show(datatype)}, not FP16, FP32 or FP64. If it holds "
            "predicted labels, ask for probabilities (predict_proba), or set input.output",
        )
    if len(outputs) == 1:
        return rows
    beside = {
        other.get("name"): _names(_values(document, outputs, at), other["shape"], shape)
        for at, other in enumerate(outputs)
        if at != index and other.get("datatype") == "BYTES"
    }
    return name_rows(rows, beside, schema, columnar=True) if beside else rows


def shaped(values: Any, shape: list[int], schema: Schema, *, half: bool = False) -> SentScores:
    """Flat or nested values as (n, k) rows, or as (n,) scores of the positive class."""
    classes = len(schema.classes)
    if type(values) is list:
        if len(shape) == 2 and shape[1] == classes and values:
            if type(values[0]) is list:
                return values
            if shape[0] == 1:
                return [values]
        values = numbers(_flat(values))
    elif type(values) is np.ndarray:
        with np.errstate(invalid="ignore"):
            values = values.astype(float)
    else:
        raise TypeError("data is not a list")
    size = len(values)
    if math.prod(shape) != size and (shape.count(-1) != 1 or size % math.prod(shape)):
        raise RefusedError("malformed", f"{size} values do not fill the shape {show(shape)}")
    if not size:
        return []
    if len(shape) > 1:
        width = _width(shape, size, classes)
    elif size != classes or schema.input.positive_only:
        width = 1
    else:
        width = 1 if _two_rows(values, schema, half) else classes
    if width not in (1, classes):
        raise wrong_width(width, schema, size // width)
    rows: Floats = values if width == 1 else values.reshape(-1, width)
    return rows


def _width(shape: list[int], size: int, classes: int) -> int:
    """The first axis counts the rows. Later axes of length one say nothing."""
    axes = [size // -math.prod(shape) if axis == -1 else axis for axis in shape[1:] if axis != 1]
    if len(axes) > 1 and (shape[0] != 1 or axes[1:] != [classes]):
        raise RefusedError(
            "wrong_width", f"the shape {show(shape)} is not rows of scores. Send [rows, classes]"
        )
    return axes[-1] if axes else 1


def _two_rows(values: Floats, schema: Schema, half: bool) -> bool:
    """Whether the shape [2] holds two scores of the positive class, as they cannot be one row."""
    if len(values) != 2 or schema.positive is None or schema.input.logits:
        return False
    first, second = values
    within = 0 <= first <= 1 and 0 <= second <= 1
    return bool(within and abs(first + second - 1) > (_HALF_SUM_ERROR if half else _SUM_ERROR))


def _flat(values: list[Any]) -> list[Any]:
    while values and type(values[0]) is list:
        values = list(chain.from_iterable(values))
    return values


def _values(document: dict[Any, Any], outputs: list[Any], index: int) -> Any:
    output = outputs[index]
    values = output["data"] if "data" in output else _binary(document, outputs, index)
    return _flat(values) if type(values) is list else values


def _binary(document: dict[Any, Any], outputs: list[Any], index: int) -> Any:
    sizes = [(each.get("parameters") or {}).get("binary_data_size", 0) for each in outputs]
    tail = document.get(BINARY, b"")
    padding = len(tail) - sum(sizes)
    if padding < 0 or min(sizes) < 0 or bytes(tail[:padding]).strip():
        raise RefusedError(
            "malformed", f"{len(tail)} bytes follow the JSON, which is not its binary_data_size"
        )
    start = padding + sum(sizes[:index])
    packed = tail[start : start + sizes[index]]
    if (datatype := outputs[index].get("datatype", "FP64")) != "BYTES":
        return np.frombuffer(packed, _DTYPES[datatype])
    texts: list[str] = []
    while packed:  # Each text follows its length.
        if len(texts) == _MOST_TEXTS:
            raise RefusedError("over_limit", f"over {_MOST_TEXTS:,} binary texts. Send JSON")
        end = 4 + int.from_bytes(packed[:4], "little")
        texts.append(str(packed[4:end], "utf-8", "replace"))
        packed = packed[end:]
    return texts


def _in_text(
    document: dict[Any, Any], outputs: list[Any], index: int, schema: Schema
) -> SentScores:
    """Scores in a BYTES output: a printed row in each text, or Triton's `score:index:label`."""
    texts, shape = _values(document, outputs, index), outputs[index]["shape"]
    if type(texts) is not list or not texts or type(first := texts[0]) is not str:
        return []
    if is_printed(first) and ":" not in first.partition("{")[0]:
        return texts
    if ":" not in first or not is_number(first.partition(":")[0]):
        return []
    width = _width(shape, len(texts), len(schema.classes)) if len(shape) > 1 else len(texts)
    if width > len(schema.classes):
        raise wrong_width(width, schema, len(texts) // width)
    rows = in_groups([text.split(":", 2) for text in texts], width)
    return [NamedRow([part[-1] for part in row], [part[0] for part in row]) for row in rows]


def _names(texts: Any, shape: list[int], scores_shape: list[int]) -> Any:
    """The texts of another output: a list for each row, if it has the shape of the scores."""
    if len(shape) < 2 or shape != scores_shape or not shape[0] or len(texts) <= shape[0]:
        return texts
    return in_groups(texts, len(texts) // shape[0])


def in_groups(items: list[Any], size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
