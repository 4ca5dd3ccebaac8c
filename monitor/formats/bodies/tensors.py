"""Scores that come as tensors: Open Inference Protocol V2 and Seldon Core 1."""

import math
from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np

from monitor.formats.bodies.class_names import name_rows
from monitor.formats.bodies.slices import FoundScores, SlicedScores, in_slices
from monitor.formats.cells import is_number, numbers
from monitor.formats.documents import BINARY
from monitor.formats.longlist import LISTS, PART_BYTES, LongList
from monitor.formats.ordering import NamedRow, wrong_width
from monitor.formats.printed import is_printed
from monitor.formats.refusal import RefusedError, show
from monitor.formats.schema import Schema

# What servers call their scores. Among several outputs, the first of these is taken.
SCORE_NAMES = (
    *("predict_proba", "probabilities", "output_probability", "probs", "proba", "scores"),
    "confidences",
)

_DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
_MOST_OUTPUTS = 64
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


def open_inference(document: dict[Any, Any], schema: Schema) -> FoundScores:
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


def shaped(values: Any, shape: list[int], schema: Schema, *, half: bool = False) -> FoundScores:
    """Flat or nested values as (n, k) rows, or as (n,) scores of the positive class."""
    classes = len(schema.classes)
    if type(values) is list:
        if len(shape) == 2 and shape[1] == classes and values:
            if type(values[0]) is list:
                return values
            if shape[0] == 1:
                return [values]
        values = _flat(values)
    elif type(values) not in (LongList, np.ndarray):
        raise TypeError("data is not a list")
    while type(values) is LongList and len(values) == 1 and type(values[0]) is LongList:
        values = values[0]
    nested = type(values) is LongList and type(values[0]) is list
    per_item = len(_flat(values[0])) if nested else 1
    size = len(values) * per_item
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

    def read(some: Any) -> Any:
        with np.errstate(invalid="ignore"):
            array = some.astype(float) if type(some) is np.ndarray else numbers(_flat(some))
        return array if width == 1 else array.reshape(-1, width)

    if type(values) is np.ndarray and size > PART_BYTES:
        return SlicedScores([0, size // width], lambda a, b: read(values[a * width : b * width]))
    if per_item not in (1, width):
        raise RefusedError("malformed", f"the data is not nested as its shape {show(shape)} is")
    return in_slices(values, read, width // per_item)


def _width(shape: list[int], size: int, classes: int) -> int:
    """The first axis counts the rows. Later axes of length one say nothing."""
    axes = [size // -math.prod(shape) if axis == -1 else axis for axis in shape[1:] if axis != 1]
    if len(axes) > 1 and (shape[0] != 1 or axes[1:] != [classes]):
        raise RefusedError(
            "wrong_width", f"the shape {show(shape)} is not rows of scores. Send [rows, classes]"
        )
    return axes[-1] if axes else 1


def _two_rows(values: Any, schema: Schema, half: bool) -> bool:
    """Whether the shape [2] holds two scores of the positive class, as they cannot be one row."""
    if len(values) != 2 or schema.positive is None or schema.input.logits:
        return False
    first, second = numbers(list(map(float, values)) if type(values) is np.ndarray else values[:])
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
        if len(texts) == PART_BYTES:
            raise RefusedError("over_limit", f"over {PART_BYTES:,} binary texts. Send them as JSON")
        end = 4 + int.from_bytes(packed[:4], "little")
        texts.append(str(packed[4:end], "utf-8", "replace"))
        packed = packed[end:]
    return texts


def _in_text(
    document: dict[Any, Any], outputs: list[Any], index: int, schema: Schema
) -> FoundScores:
    """Scores in a BYTES output: a printed row in each text, or Triton's `score:index:label`."""
    texts, shape = _values(document, outputs, index), outputs[index]["shape"]
    if type(texts) not in LISTS or not texts or type(first := texts[0]) is not str:
        return []
    if is_printed(first) and ":" not in first.partition("{")[0]:
        return in_slices(texts, list)
    if ":" not in first or not is_number(first.partition(":")[0]):
        return []
    width = _width(shape, len(texts), len(schema.classes)) if len(shape) > 1 else len(texts)

    def read(some: list[str]) -> list[NamedRow]:
        parts = [text.split(":", 2) for text in some]
        rows = (parts[start : start + width] for start in range(0, len(parts), width))
        return [NamedRow([part[-1] for part in row], [part[0] for part in row]) for row in rows]

    if width > len(schema.classes):
        raise wrong_width(width, schema, len(texts) // width)
    return in_slices(texts, read, width)


def _names(texts: Any, shape: list[int], scores_shape: list[int]) -> Any:
    """The texts of another output: a list for each row, if it has the shape of the scores."""
    if len(shape) < 2 or shape != scores_shape or not shape[0] or len(texts) <= shape[0]:
        return texts
    width = len(texts) // shape[0]
    step = max(PART_BYTES // 16 // width, 1)

    def part(start: int, rows: int) -> Any:
        return lambda: [texts[at * width : (at + 1) * width] for at in range(start, start + rows)]

    counts = {start: min(step, shape[0] - start) for start in range(0, shape[0], step)}
    return LongList([(rows, part(start, rows)) for start, rows in counts.items()])
