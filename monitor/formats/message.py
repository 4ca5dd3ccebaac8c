"""One body as a source hands it over, and the JSON documents in its bytes."""

import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from monitor import limits
from monitor.errors import RefusedError

GZIP_MAGIC = b"\x1f\x8b"
BINARY = object()  # The key under which a document holds the bytes that followed it.

# Tells JSON Lines with a bad line from one bad document that is spread over many lines.
_WHOLE_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?(?:\{.*\}|\[.*\])[ \t\r]*$", re.MULTILINE)
_REGISTRY_PREFIX = re.compile(rb"\0.{4}(?=\s*[\[{][^\0])", re.DOTALL)  # with the schema's id
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_decode = msgspec.json.Decoder().decode


class Message(msgspec.Struct, gc=False):
    body: bytes
    time: float = math.nan  # for rows that name none: the broker's time, else NaN
    headers: Mapping[str, str] | None = None  # looked up by lower-case HTTP name, as `ce-id`
    # For a body that is not JSON: what gives the documents that would say the same.
    documents: Callable[[], Iterable[Any]] | None = None


def documents(body: bytes) -> Iterator[Any]:
    """The one document of a body, or one for each line. A refusal stands for a bad one."""
    try:
        body = inflated(body, limits.BODY_BYTES)
        if len(body) > limits.BODY_BYTES:
            raise RefusedError(
                "over_limit", f"the body is over {limits.BODY_BYTES >> 20} MB. Send smaller ones"
            )
    except RefusedError as refusal:
        yield refusal
        return
    if prefix := _REGISTRY_PREFIX.match(body):
        body = body[prefix.end() :]
    whole = _with_tensors(body) or _parse(body)
    if type(whole) is RefusedError and b"\n" in body and _WHOLE_LINE.search(body):
        yield from map(_parse, filter(bytes.strip, io.BytesIO(body)))
    else:
        yield whole


def inflated(body: bytes, most: int) -> bytes:
    """The body itself or, if it is gzipped, its content up to just past `most` bytes."""
    if not body.startswith(GZIP_MAGIC):
        return body
    packed, plain = gzip.GzipFile(fileobj=io.BytesIO(body)), io.BytesIO()
    try:
        while plain.write(packed.read(2**16)) and plain.tell() <= most:
            pass
        return plain.getvalue()
    except (OSError, EOFError, zlib.error):
        raise RefusedError("malformed", "the gzip data is damaged or cut short") from None


def parse_plain(text: bytes) -> Any:
    """The document of a text that is one sound piece of JSON, as most are. Else None."""
    try:
        return None if len(text) > limits.CONTAINERS and _too_many(text) else _decode(text)
    except (ValueError, RecursionError):
        return None


def as_text(body: bytes) -> str | None:
    """A short body that is plain text, and no attempt at JSON."""
    if len(body) > limits.NAME_LENGTH or _CONTROL_BYTE.search(body) or b"\x8b" in body[:2]:
        return None
    text = body.decode("utf-8-sig", "replace").strip()
    return text if text and text[0] not in '{["' else None


def _too_many(text: bytes) -> bool:
    """Parsed, a list or an object takes up to 50 times its text."""
    return text.count(b"[") + text.count(b"{") > limits.CONTAINERS


def _parse(text: bytes) -> Any:
    if (document := parse_plain(text)) is not None:
        return document
    if _too_many(text):
        detail = f"the JSON has over {limits.CONTAINERS:,} lists and objects. Send smaller bodies"
        return RefusedError("over_limit", detail)
    try:
        # This parser is slower, but takes the bare NaN that Python and TF Serving write.
        return json.loads(text)
    except RecursionError:
        return RefusedError("over_limit", "the JSON is nested too deep. Flatten it")
    except ValueError as error:
        if not text.strip():
            return RefusedError("malformed", "the body is empty")
        if _CONTROL_BYTE.search(text, 0, 256):
            detail = "the body is binary. Protobuf and Avro are not read: send JSON"
            return RefusedError("malformed", detail)
        return RefusedError("malformed", f"not valid JSON ({error!s:.100})")


def _with_tensors(body: bytes) -> dict[Any, Any] | None:
    """An Open Inference answer with binary data. KServe's logger drops the JSON's length."""
    if b'"binary_data_size"' in body:
        with suppress(ValueError, RecursionError):
            head = body[: limits.CONTAINERS].decode("latin-1")
            end = json.JSONDecoder().raw_decode(head, head.index("{"))[1]
            if type(document := _parse(body[:end])) is dict and "outputs" in document:
                return document | {BINARY: memoryview(body)[end:]}
    return None


def lookup(document: Any, path: str) -> Any:
    """The value at a key or a dotted path, or None.

    >>> lookup({"result": [{"proba": 0.7}]}, "result.0.proba")
    0.7
    """
    if type(document) is dict and path in document:
        return document[path]
    for step in path.split("."):
        if type(document) is dict:
            document = document.get(step)
        elif type(document) is list and step.isdecimal() and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document
