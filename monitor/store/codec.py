"""The stored form of a value: MessagePack behind a checksum, with arrays as raw bytes."""

import math
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from monitor.arrays import constant, is_constant

T = TypeVar("T")
Plain = dict[str, Any]  # a stored struct, read without its class

_WORTH_A_VIEW = 1000  # values. Fewer are quicker to copy


class DamagedError(Exception):
    """The file is not what this program wrote."""


def to_array(_: object, stored: Any) -> Any:
    dtype, shape, data = stored
    values = np.frombuffer(data, dtype)
    if len(values) < math.prod(shape):
        return constant(values[0].item(), dtype, shape[0])
    return values.reshape(shape)


@cache
def _code(dtype: np.dtype[Any]) -> str:
    return dtype.str


def _to_plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else float(value)
    if value.size and not is_constant(value):
        small = value.size < _WORTH_A_VIEW
        data = value.tobytes() if small else np.ascontiguousarray(value).data
        return _code(value.dtype), value.shape, data
    return _code(value.dtype), value.shape, (value if value.size < 2 else value[:1]).tobytes()


_encode = msgspec.msgpack.Encoder(enc_hook=_to_plain).encode


def pack(value: object) -> bytes:
    data = _encode(value)
    return xxh3_64_digest(data) + data


def unpack(stored: object, kind: type[T]) -> T:
    # SQLite checks its own structure, but not what is in a blob.
    if (
        not isinstance(stored, bytes)
        or xxh3_64_digest(data := memoryview(stored)[8:]) != stored[:8]
    ):
        raise DamagedError("a record fails its checksum")
    try:
        return msgspec.msgpack.decode(data, type=kind, dec_hook=to_array)
    except msgspec.DecodeError as error:
        raise DamagedError(f"a record cannot be read: {error}") from None


def from_plain(value: object, kind: type[T]) -> T:
    return msgspec.convert(value, kind, dec_hook=to_array)
