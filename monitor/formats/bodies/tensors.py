"""Scores that come as tensors: Open Inference Protocol V2 and Seldon Core 1."""

from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np

from monitor.arrays import Floats
from monitor.formats.cells import numbers
from monitor.formats.documents import BINARY
from monitor.formats.refusal import RefusedError, show
from monitor.formats.rows import ordered
from monitor.formats.schema import Schema

# What servers call their scores. Among several outputs, the first of these is taken.
SCORE_NAMES = ("predict_proba", "probabilities", "output_probability", "probs", "proba", "scores")

_DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}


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


def open_inference(document: dict[Any, Any], schema: Schema) -> list[Any] | Floats:
    outputs = document["outputs"]
    names = [output.get("name") for output in outputs]
    index = names.index(choose_output(names, schema))
    output = outputs[index]
    datatype = output.get("datatype", "FP64")
    if datatype not in _DTYPES:
        raise RefusedError(
            "not_a_number",
            f"output {show(names[index])} is {show(datatype)}, not FP16, FP32 or FP64. If it holds "
            "predicted labels, ask for probabilities (predict_proba), or set input.output",
        )
    if "data" in output:
        values, shape = output["data"], output["shape"]
        if type(values) is not list:
            raise TypeError("data is not a list")
        if len(shape) == 2 and shape[1] == len(schema.classes) and values:
            if type(values[0]) is list:
                return values
            if shape[0] == 1:
                return [values]
        while values and type(values[0]) is list:
            values = list(chain.from_iterable(values))
        return shaped(numbers(values), shape, schema)
    sizes = [(each.get("parameters") or {}).get("binary_data_size", 0) for each in outputs]
    tail = document.get(BINARY, b"")
    padding = len(tail) - sum(sizes)
    if padding < 0 or min(sizes) < 0 or bytes(tail[:padding]).strip():
        raise RefusedError(
            "malformed", f"{len(tail)} bytes follow the JSON, which is not its binary_data_size"
        )
    start = padding + sum(sizes[:index])
    packed = np.frombuffer(tail[start : start + sizes[index]], _DTYPES[datatype])
    with np.errstate(invalid="ignore"):
        return shaped(packed.astype(float), output["shape"], schema)


def shaped(values: Floats, shape: list[int], schema: Schema) -> Floats:
    """Flat values as (n, k) rows, or as (n,) scores of the positive class."""
    try:
        shape = [*values.reshape(shape).shape]
    except (TypeError, ValueError):
        detail = f"{len(values)} values do not fill the shape {show(shape)}"
        raise RefusedError("malformed", detail) from None
    classes = len(schema.classes)
    if len(shape) < 2:
        width = classes if len(values) == classes and not schema.input.positive_only else 1
    else:
        width = shape[-1]
    if width == 1 or not len(values):
        return values
    if width != classes:
        try:
            ordered([0] * width, schema)
        except RefusedError as refusal:
            raise RefusedError(refusal.reason, refusal.detail, len(values) // width) from None
    return values.reshape(-1, width)
