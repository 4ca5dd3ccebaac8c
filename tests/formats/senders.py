"""The same scores, written as each sender would write them."""

import base64
import gzip
import json

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from monitor.formats.message import Message

KSERVE_RESPONSE = {
    "ce-type": "org.kubeflow.serving.inference.response",
    "ce-id": "event-1",
    "ce-time": "2027-01-02T06:00:00.123456789Z",
    "ce-component": "predictor",
}


def dumps(document):
    return json.dumps(document).encode()


def lines(documents):
    return b"".join(dumps(document) + b"\n" for document in documents)


def keyed(names, rows):
    """Keys in reverse, since their order must not count."""
    return [dict(zip(names[::-1], row[::-1], strict=True)) for row in rows]


def ranked(names, rows):
    pairs = (sorted(zip(row, names, strict=True), reverse=True) for row in rows)
    return [[{"label": name, "score": score} for score, name in row] for row in pairs]


def tensor(rows, name="predict_proba", **changes):
    array = np.array(rows)
    output = {"name": name, "datatype": "FP64", "shape": array.shape}
    return output | {"data": array.ravel().tolist()} | changes


def binary(rows, datatype="FP32", **fields):
    """An Open Inference answer whose scores follow those of another output."""
    scores = np.array(rows, {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}[datatype])
    arrays = {"predict": np.arange(len(scores), dtype="<i8"), "predict_proba": scores}
    outputs = [
        {
            "name": name,
            "datatype": datatype if array is scores else "INT64",
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in arrays.items()
    ]
    return dumps({"outputs": outputs, **fields}) + b"".join(map(bytes, arrays.values()))


def capture(data, encoding):
    text = base64.b64encode(data).decode() if encoding == "BASE64" else data.decode()
    return {
        "captureData": {
            "endpointInput": {"data": "3.1,0.2,7", "encoding": "CSV"},
            "endpointOutput": {"data": text, "encoding": encoding},
        },
        "eventMetadata": {"eventId": "e1", "inferenceTime": "2027-01-02T06:00:00Z"},
    }


def comma_separated(rows):
    return "\n".join(",".join(map(str, row)) for row in rows).encode()


def positions(names):
    return [str(index) for index in range(len(names))]


# Each takes the class names and a list of rows.
BODIES = {
    "own": lambda names, rows: {"scores": rows},
    "own, keyed": lambda names, rows: {"scores": keyed(names, rows)},
    "own, with fields": lambda names, rows: {
        "scores": rows,
        "id": "r1",
        "segment": "eu",
        "timestamp": "2027-01-02T06:00:00Z",
    },
    "own, gzip": lambda names, rows: gzip.compress(dumps({"scores": rows})),
    "JSON Lines": lambda names, rows: lines({"scores": row} for row in rows),
    "JSON Lines of a table": lambda names, rows: lines(keyed([f"p_{n}" for n in names], rows)),
    "V1": lambda names, rows: {"predictions": rows},
    "V1, keyed by index": lambda names, rows: {"predictions": keyed(positions(names), rows)},
    "TF Serving, named": lambda names, rows: {
        "predictions": [{"probabilities": row, "classes": 0} for row in rows]
    },
    "TF Serving, columnar": lambda names, rows: {"outputs": {"probabilities": rows, "ids": [0]}},
    "V2": lambda names, rows: {"model_name": "m", "outputs": [tensor(rows)]},
    "V2, nested": lambda names, rows: {"outputs": [tensor(rows, "output0", data=rows)]},
    "V2, binary": lambda names, rows: binary(rows),
    "Hugging Face": ranked,
    "Hugging Face, zero-shot": lambda names, rows: [
        {"sequence": "text", "labels": names[::-1], "scores": row[::-1]} for row in rows
    ],
    "Seldon ndarray": lambda names, rows: {
        "data": {"names": names[::-1], "ndarray": [row[::-1] for row in rows]}
    },
    "Seldon tensor": lambda names, rows: {
        "data": {
            "names": [f"t:{index}" for index in positions(names)],
            "tensor": {"shape": np.shape(rows), "values": np.ravel(rows).tolist()},
        }
    },
    "SageMaker CSV": lambda names, rows: capture(comma_separated(rows), "CSV"),
    "SageMaker JSON": lambda names, rows: capture(dumps({"predictions": rows}), "JSON"),
    "SageMaker base64": lambda names, rows: capture(comma_separated(rows), "BASE64"),
    "KServe logger": lambda names, rows: Message(
        dumps({"predictions": rows}), headers=KSERVE_RESPONSE
    ),
    "CloudEvent as JSON": lambda names, rows: {
        "specversion": "1.0",
        "type": KSERVE_RESPONSE["ce-type"],
        "id": "event-1",
        "data": {"predictions": rows},
    },
}


def message(body):
    if isinstance(body, Message):
        return body
    return Message(body if isinstance(body, bytes) else dumps(body))


SUFFIXES = [kind + end for kind in (".csv", ".tsv", ".jsonl", ".parquet") for end in ("", ".gz")]


def write_file(path, columns):
    """Write lists of cells in the format that the path's suffixes name."""
    rows = zip(*columns.values(), strict=True)
    if ".parquet" in path.suffixes:
        sink = pa.BufferOutputStream()
        parquet.write_table(pa.table(columns), sink)
        data = sink.getvalue().to_pybytes()
    elif ".jsonl" in path.suffixes:
        data = lines(dict(zip(columns, row, strict=True)) for row in rows)
    else:
        delimiter = "\t" if ".tsv" in path.suffixes else ","
        cells = (["" if cell is None else str(cell) for cell in row] for row in (columns, *rows))
        data = "".join(delimiter.join(row) + "\n" for row in cells).encode()
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path
