"""From a body's bytes to its documents: gzip, Schema Registry, JSON Lines and binary tensors."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Generator, Iterator
from typing import Any

from monitor import limits
from monitor.formats.bodies.outline import PAUSE, outline
from monitor.formats.documents import BINARY, GZIP_MAGIC, WHOLE_BYTES, not_json, parse, parse_plain
from monitor.formats.longlist import PART_BYTES
from monitor.formats.refusal import RefusedError

# Tells JSON Lines with a bad line from one bad document that is spread over many lines.
_WHOLE_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?(?:\{.*\}|\[.*\])[ \t\r]*$", re.MULTILINE)
_REGISTRY_PREFIX = re.compile(rb"\0.{4}(?=\s*[\[{][^\0])", re.DOTALL)  # with the schema's id
_decode_start = json.JSONDecoder().raw_decode
_BINARY_KEY = b'"binary_data_size"'
_FILLED = re.compile(rb"\S")


def documents(body: bytes) -> Iterator[Any]:
    """The one document of a body, or one for each line.

    A refusal stands for a bad one. PAUSE comes between the steps of long work.
    """
    try:
        if body.startswith(GZIP_MAGIC):
            body = yield from _inflate(body)
        if len(body) > limits.BODY_BYTES:
            raise RefusedError(
                "over_limit", f"the body is over {limits.BODY_BYTES >> 20} MB. Send smaller ones"
            )
        if prefix := _REGISTRY_PREFIX.match(body):
            body = body[prefix.end() :]
        if not _starts_as_lines(body):
            yield (yield from _document(body))
            return
    except RefusedError as refusal:
        if len(body) > limits.BODY_BYTES or not _has_whole_line(body):
            yield refusal
            return
    yield from _lines(body)


def _starts_as_lines(body: bytes) -> bool:
    """No single document has these bytes, so trying to parse it as one would waste time."""
    return body.startswith(b"}\n{", body.find(b"\n") - 1) and b"binary_data_size" not in body[:999]


def _has_whole_line(body: bytes) -> bool:
    second = body.find(b"\n") + 1
    ends = (0, second + WHOLE_BYTES // 4), (max(second, len(body) - PART_BYTES), len(body))
    return second > 0 and any(_WHOLE_LINE.search(body, *span) for span in ends)


def _lines(body: bytes) -> Iterator[Any]:
    stream = io.BytesIO(body)
    bad_line, refusal = b"", None  # A few bytes of gzip can repeat one a million times.
    while lines := stream.readlines(PART_BYTES):
        for line in lines:
            try:
                if line == bad_line:
                    yield refusal
                elif (document := parse_plain(line)) is not None:
                    yield document
                elif len(line) > WHOLE_BYTES:
                    yield (yield from _document(line))
                elif not line.isspace():
                    yield parse(line)
            except RefusedError as error:
                bad_line, refusal = line, error.with_traceback(None)
                yield refusal
        if stream.tell() < len(body):
            yield PAUSE


def _document(text: bytes) -> Generator[object, None, Any]:
    if len(text) > WHOLE_BYTES:
        document, end = yield from outline(text)
    elif _BINARY_KEY in text and (end := _json_length(text)):
        document = parse(text[:end])
    else:
        return parse(text)
    # Open Inference has a header for the JSON's length, but KServe's logger drops it.
    if type(document) is dict and "outputs" in document and _BINARY_KEY in text:
        return document | {BINARY: memoryview(text)[end:]}
    if _FILLED.search(text, end):
        raise not_json(text, f"more follows its end at byte {end:,}")
    return document


def _json_length(text: bytes) -> int:
    try:
        return _decode_start(text.decode("latin-1"), text.index(b"{"))[1]
    except (ValueError, RecursionError):
        return 0


def _inflate(body: bytes) -> Generator[object, None, bytes]:
    """Stops just past the limit."""
    packed, plain = gzip.GzipFile(fileobj=io.BytesIO(body)), io.BytesIO()
    try:
        while plain.write(packed.read(PART_BYTES)) == PART_BYTES:
            if plain.tell() > limits.BODY_BYTES:
                break
            yield PAUSE
    except (OSError, EOFError, zlib.error):
        raise RefusedError("malformed", "the gzip data is damaged or cut short") from None
    return plain.getvalue()
