"""Bytes in, JSON documents out."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from monitor import limits
from monitor.formats.refusal import RefusedError

GZIP_MAGIC = b"\x1f\x8b"
BINARY = object()  # The key under which a document holds the bytes that followed it.

_PIECE = 2**16
_decode = msgspec.json.Decoder().decode
_decode_start = json.JSONDecoder().raw_decode
# Tells JSON Lines with a bad line from one bad document that is spread over many lines.
_WHOLE_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?(?:\{.*\}|\[.*\])[ \t\r]*$", re.MULTILINE)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def parse_plain(body: bytes) -> Any:
    """The document of a body that is one sound piece of JSON, as most are. Else None."""
    try:
        if len(body) <= 2 * limits.NESTING:
            return _decode(body)
        if len(body) <= limits.BODY_BYTES:
            document = _decode(body)
            return None if _too_deep(body) else document
    except (ValueError, RecursionError):
        pass
    return None


def documents(body: bytes) -> Iterator[Any]:
    """The one document of a body, or one for each line. A refusal stands for a bad one."""
    try:
        if body.startswith(GZIP_MAGIC):
            body = _inflate(body)
        if len(body) > limits.BODY_BYTES:
            raise RefusedError(
                "over_limit", f"the body is over {limits.BODY_BYTES >> 20} MB. Send smaller ones"
            )
        if (document := _with_binary(body)) or not _starts_as_lines(body):
            yield document or parse(body)
            return
    except RefusedError as refusal:
        if len(body) > limits.BODY_BYTES or not _WHOLE_LINE.search(body):
            yield refusal
            return
    for line in io.BytesIO(body):
        try:
            if not line.isspace():
                yield parse(line)
        except RefusedError as refusal:
            yield refusal


def _starts_as_lines(body: bytes) -> bool:
    """No single document has these bytes, so trying to parse it as one would waste time."""
    return body.startswith(b"}\n{", body.find(b"\n") - 1)


def parse(text: bytes) -> Any:
    if (document := parse_plain(text)) is not None:
        return document
    try:
        # This parser is slower, but takes the bare NaN that Python and TF Serving write.
        document = json.loads(text)
    except RecursionError:
        raise _nesting_refusal() from None
    except ValueError as error:
        raise RefusedError("malformed", f"not valid JSON ({error!s:.100})") from None
    if _too_deep(text):
        raise _nesting_refusal()
    return document


def _inflate(body: bytes) -> bytes:
    """Stops just past the limit. One read of that size would first allocate all of it."""
    pieces = iter(partial(gzip.GzipFile(fileobj=io.BytesIO(body)).read, _PIECE), b"")
    try:
        return b"".join(islice(pieces, limits.BODY_BYTES // _PIECE + 1))
    except (OSError, EOFError, zlib.error):
        raise RefusedError("malformed", "the gzip data is damaged or cut short") from None


def _with_binary(body: bytes) -> dict[Any, Any] | None:
    """Split an Open Inference body. Its length header is no help: KServe's logger drops it."""
    if b'"binary_data_size"' not in body:
        return None
    try:
        _, end = _decode_start(body.decode("latin-1"), body.index(b"{"))
    except (ValueError, RecursionError):
        return None
    header = parse(body[:end])
    return {**header, BINARY: memoryview(body)[end:]} if "outputs" in header else None


def _too_deep(text: bytes) -> bool:
    if len(text) < 4096 and text.count(b"[") + text.count(b"{") <= limits.NESTING:
        return False
    return _depth(text) > limits.NESTING and _depth(_STRING.sub(b"", text)) > limits.NESTING


def _depth(text: bytes) -> int:
    codes = np.frombuffer(text, np.uint8)
    # Numbers and their commas all lie below "[". The extra bit makes braces of brackets.
    marks = codes[np.flatnonzero(codes >= ord("["))] | 0x20
    braces = marks[(marks == ord("{")) | (marks == ord("}"))]
    return int(np.where(braces == ord("{"), 1, -1).cumsum().max(initial=0))


def _nesting_refusal() -> RefusedError:
    return RefusedError("over_limit", f"the JSON is nested over {limits.NESTING} deep. Flatten it")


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
