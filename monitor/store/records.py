"""The stored form of a model's state: MessagePack behind a checksum, with arrays as raw bytes."""

from typing import Any, TypeVar

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from monitor.store.database import DamagedError
from monitor.tracking.entry import Entry

T = TypeVar("T")


class Record(msgspec.Struct, omit_defaults=True):
    """Rows, and how far the source that gave them had been read."""

    entry: Entry
    positions: dict[str, Any] = msgspec.field(default_factory=dict)


def _from_array(array: Any) -> Any:
    return array.dtype.str, array.shape, np.ascontiguousarray(array).data


def _to_array(_: type, stored: Any) -> Any:
    dtype, shape, data = stored
    return np.frombuffer(data, dtype).reshape(shape)


def encode(value: msgspec.Struct) -> bytes:
    data = msgspec.msgpack.encode(value, enc_hook=_from_array)
    return xxh3_64_digest(data) + data


def decode(stored: object, kind: type[T]) -> T:
    # SQLite checks its own structure, but not what is in a blob.
    if (
        not isinstance(stored, bytes)
        or xxh3_64_digest(data := memoryview(stored)[8:]) != stored[:8]
    ):
        raise DamagedError("a record fails its checksum")
    try:
        return msgspec.msgpack.decode(data, type=kind, dec_hook=_to_array)
    except msgspec.DecodeError as error:
        raise DamagedError(f"a record cannot be read: {error}") from None
