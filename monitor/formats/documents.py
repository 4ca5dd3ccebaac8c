"""JSON text in, a document out, and the way to a value inside one."""

import json
import re
from typing import Any

import msgspec
import numpy as np

from monitor import limits
from monitor.formats.longlist import LISTS
from monitor.formats.refusal import RefusedError

GZIP_MAGIC = b"\x1f\x8b"
BINARY = object()  # The key under which a document holds the bytes that followed it.
WHOLE_BYTES = 2**20  # Longer text is not parsed at once: that takes up to 25 times its size.
_USUAL_NESTING = 8

_decode = msgspec.json.Decoder().decode
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def _nested(levels: int) -> Any:
    """The type of any JSON value that is at most so deep. Its size doubles with each level."""
    scalar = float | int | str | bool | None
    if not levels:
        return scalar
    inner = _nested(levels - 1)
    return scalar | list[inner] | dict[str, inner]  # type: ignore[valid-type]


# This checks the depth for free, where measuring it would add a quarter to the parsing.
_decode_shallow = msgspec.json.Decoder(_nested(_USUAL_NESTING)).decode


def parse_plain(body: bytes) -> Any:
    """The document of a body that is one short, sound piece of JSON, as most are. Else None."""
    try:
        try:
            return _decode_shallow(body) if len(body) <= WHOLE_BYTES else None
        except msgspec.ValidationError:
            return None if _too_deep(body) else _decode(body)
    except (ValueError, RecursionError):
        return None


def parse(text: bytes) -> Any:
    if (document := parse_plain(text)) is not None:
        return document
    try:
        # This parser is slower, but takes the bare NaN that Python and TF Serving write.
        document = json.loads(text)
    except RecursionError:
        raise nesting_refusal() from None
    except ValueError as error:
        raise not_json(text, str(error)) from None
    if _too_deep(text):
        raise nesting_refusal()
    return document


def not_json(text: bytes, cause: str) -> RefusedError:
    if _CONTROL_BYTE.search(text, 0, 256):
        return RefusedError(
            "malformed", "the body is binary. Protobuf and Avro are not read: send JSON"
        )
    return RefusedError("malformed", f"not valid JSON ({cause:.100})")


def nesting_refusal() -> RefusedError:
    return RefusedError("over_limit", f"the JSON is nested over {limits.NESTING} deep. Flatten it")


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
        elif type(document) in LISTS and step.isdecimal() and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document
