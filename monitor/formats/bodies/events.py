"""Envelopes round a model's answer: CloudEvents and SageMaker Data Capture."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from monitor import limits
from monitor.errors import RefusedError
from monitor.formats.bodies.layouts import top_label
from monitor.formats.cells import numbers
from monitor.formats.message import documents
from monitor.formats.schema import Schema

_HEALTH_TEXT = re.compile(rb'(?i)# HELP|\s*+"?(?:ok|pong|alive|live|ready|healthy)?"?\s*+\Z')
_HEALTH_KEYS = frozenset(
    {"live", "ready", "status", "name", "models", "version", "extensions"}
    | {"versions", "platform", "inputs", "outputs", "parameters"}
    | {"model_version_status", "model_spec", "metadata"}
)
_BETWEEN_ROWS = re.compile(rb"\]\s*,\s*\[")
_LISTS = re.compile(rb"\s*\[[^\[\]{]*\]\s*,")  # XGBoost writes a batch as [0.1, 0.9],[0.3, 0.7]
# SageMaker's binary models write the predicted label, then the positive class's score.
_LABEL_AND_SCORE = re.compile(rb"(?m)^(?:[01]|(?!nan,|NaN,)[A-Za-z][^,\n]*),([^,\n]+)$")
_NO_TWO_SCORES = re.compile(r"0, ?0?\.\d+|1, ?0?\.[5-9]\d*")


def header_prefix(headers: Mapping[str, str]) -> str | None:
    """What starts the names of an event's headers. None if the message is no event."""
    if "ce-type" in headers:
        return "ce-"
    return "" if headers.get("type", "").startswith("io.seldon.") else None  # on Kafka


def counts(event: Mapping[str, Any], schema: Schema, prefix: str = "") -> bool:
    """Whether a CloudEvent may hold an answer that no other event repeats."""
    component = event.get(prefix + "component") or schema.input.component
    request = str(event.get(prefix + "type")).endswith((".request", ".feedback"))
    return component == schema.input.component and not request


def event_fields(event: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {
        "id": event.get(prefix + "requestid") or event.get(prefix + "id"),
        "timestamp": event.get(prefix + "time"),
    }


def event_data(event: dict[str, Any]) -> Iterator[Any] | dict[str, Any]:
    """The document or documents in a CloudEvent that came as one JSON object."""
    if "data_base64" in event:
        return documents(base64.b64decode(event["data_base64"]))
    data = event.get("data")
    if type(data) is dict:
        return data
    return documents(data.encode()) if type(data) is str else iter([data])


def is_health_text(body: bytes) -> bool:
    """Whether a logged answer is the plain text that a probe or a scrape gets."""
    return _HEALTH_TEXT.match(body) is not None


def is_health(document: Any) -> bool:
    """Whether a logged answer with no scores is to a probe or a request for metadata."""
    return type(document) is dict and _HEALTH_KEYS.issuperset(document)


def capture_fields(record: dict[str, Any]) -> dict[str, Any]:
    metadata = record.get("eventMetadata") or {}
    return {
        "id": metadata.get("inferenceId") or metadata.get("eventId"),
        "timestamp": metadata.get("inferenceTime"),
    }


def capture_data(record: dict[str, Any], schema: Schema) -> Iterator[Any] | dict[str, Any]:
    """The document or documents in the output that SageMaker captured."""
    output = record["captureData"].get("endpointOutput")
    if output is None:
        raise RefusedError("malformed", "the capture has no endpointOutput. Capture the Output too")
    encoding = output.get("encoding", "BASE64")
    data = base64.b64decode(output["data"]) if encoding == "BASE64" else output["data"].encode()
    if encoding != "CSV" and data.lstrip().startswith((b"{", b"[")) and not _LISTS.match(data):
        return documents(data)
    text = _BETWEEN_ROWS.sub(b"\n", data).translate(None, b'[]"\r')
    if schema.input.positive_only:
        text = _LABEL_AND_SCORE.sub(rb"\1", text).replace(b",", b"\n")
    if text.count(b"\n") > limits.CONTAINERS:
        raise RefusedError("over_limit", f"the capture has over {limits.CONTAINERS:,} lines")
    return {"predictions": _csv_rows(text)}


def _csv_rows(text: bytes) -> list[Any]:
    rows: list[Any] = []
    lines = list(filter(str.strip, text.decode().split("\n")))
    if 2 * sum(map(bool, map(_NO_TWO_SCORES.fullmatch, lines[:100]))) > len(lines[:100]):
        raise top_label(len(lines))
    for line in lines:
        cells = line.split(",", limits.CLASSES)
        try:
            rows.append(list(map(float, cells)))
        except ValueError:
            rows.append(numbers(cells).tolist())
    return rows
