"""Parse a large JSON document in bounded memory, by leaving its long lists as text.

The text is only cut here, at the commas between items. Each part is then parsed as any body is.
"""

import re
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np

from monitor import limits
from monitor.formats.documents import WHOLE_BYTES, nesting_refusal, not_json, parse
from monitor.formats.longlist import PART_BYTES, LongList, LongMapping
from monitor.formats.refusal import RefusedError

# Yielded among documents for each part that was looked through, so that the reader can pause.
PAUSE = object()

Parsing = Generator[object, None, tuple[Any, int]]  # ends with a value, and where its text ends

_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+")
_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^\s,:\]}"]++')
_NO_MARK, _QUOTE, _COMMA, _OPEN, _CLOSE = range(5)
_MARKS = bytes(
    dict(zip(b'",[{]}', (_QUOTE, _COMMA, _OPEN, _OPEN, _CLOSE, _CLOSE), strict=True)).get(code, 0)
    for code in range(256)
)
_DEPTH_STEPS = np.array([0, 0, 0, 1, -1], np.int8)


def outline(text: bytes) -> Parsing:
    """The first value in the text. Raises RefusedError if it is cut short."""
    return _Outliner(text).value(0, 0)


class _Outliner:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._room = WHOLE_BYTES  # for the members of objects, which are parsed at once

    def value(self, at: int, depth: int) -> Parsing:
        at = self._skip_space(at)
        if self._text.startswith((b"[", b"{"), at):
            return (yield from self._container(at, depth + 1))
        return self._scalar(at)

    def _scalar(self, at: int) -> tuple[Any, int]:
        if not (found := _SCALAR.match(self._text, at)):
            raise self._fault(at)
        return parse(found[0]), found.end()

    def _container(self, start: int, depth: int) -> Parsing:
        text, at, own_bytes = self._text, start + 1, 0
        brackets = b"[%b]" if text[start] == ord("[") else b"{%b}"
        parts: list[tuple[int, Callable[[], Any]]] = []
        while True:
            length, items, deepest = _whole_items(text[at : at + PART_BYTES])
            if depth + deepest > limits.NESTING:
                raise nesting_refusal()
            yield PAUSE
            if length is None:  # One item is longer than a part.
                held, end = yield from self._long_item(at, depth, keyed=brackets == b"{%b}")
                parts.append((1, held.copy))
            elif self._skip_space(at) < (end := at + length):
                parts.append((items, partial(self._parse, brackets, at, end)))
                own_bytes += length
            elif parts or text[end] == ord(","):
                raise self._fault(end)
            if text[end : end + 1] == brackets[-1:]:
                break
            if text[end : end + 1] != b",":
                raise self._fault(end)
            at = end + 1
        if brackets == b"[%b]":
            whole = end - start <= PART_BYTES
            return self._parse(brackets, start + 1, end) if whole else LongList(parts), end + 1
        if own_bytes > self._room:
            return LongMapping([parser for _, parser in parts]), end + 1
        self._room -= own_bytes
        return {key: value for _, parser in parts for key, value in parser().items()}, end + 1

    def _long_item(self, at: int, depth: int, *, keyed: bool) -> Parsing:
        """A list or an object that holds just this item."""
        if keyed:
            key, at = self._scalar(self._skip_space(at))
            if not self._text.startswith(b":", at := self._skip_space(at)):
                raise self._fault(at)
            at += 1
        value, end = yield from self.value(at, depth)
        return {str(key): value} if keyed else [value], self._skip_space(end)

    def _parse(self, brackets: bytes, start: int, end: int) -> Any:
        return parse(brackets % self._text[start:end])

    def _skip_space(self, at: int) -> int:
        found = _SPACE.match(self._text, at)
        return found.end() if found else at

    def _fault(self, at: int) -> RefusedError:
        return not_json(self._text, f"cut short or damaged at byte {at:,}")


def _whole_items(text: bytes) -> tuple[int | None, int, int]:
    """The length, number and depth of the whole items with which the text starts.

    >>> _whole_items(b'[1, 2], "a,]", [3, ')
    (13, 2, 1)
    """
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    marks = np.frombuffer(text.translate(_MARKS), np.uint8)
    places = np.flatnonzero(marks != _NO_MARK)
    marks = marks[places]
    if b'"' in text:
        outside = ~np.logical_xor.accumulate(marks == _QUOTE)
        places, marks = places[outside], marks[outside]
    depths = _DEPTH_STEPS.take(marks).cumsum(dtype=np.int32)
    ends = (marks == _COMMA) & (depths == 0)
    if len(closed := np.flatnonzero(depths < 0)):
        depths, ends = depths[: closed[0]], np.append(ends[: closed[0]], True)
    found = np.flatnonzero(ends)
    length = int(places[found[-1]]) if len(found) else None
    return length, len(found), int(depths.max(initial=0))
