"""Texts and rows as 64-bit numbers."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from monitor.arrays import Floats, Integers

FIRST_OF_BATCH = np.uint64(1)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # odd, with well-spread bits: 2**64 over the golden ratio
_EMPTY = np.uint64(xxh3_64_intdigest(b""))
_END = b"\xff"  # of a text, as UTF-8 never has this byte


def id_keys(ids: Iterable[str]) -> Integers:
    """Only the lowest bit tells `<id>/0` from `<id>`, which name the same lone row."""
    names = list(map(str.encode, ids))
    keys: Integers = _hashes(names) & ~FIRST_OF_BATCH
    if b"/" in (joined := _END.join(names) + _END):
        row = -1
        for before in joined.split(b"/0" + _END)[:-1]:
            row += before.count(_END) + 1
            keys[row] = xxh3_64_intdigest(names[row][:-2]) | 1
    return keys


def text_keys(texts: list[str]) -> Integers:
    """0 for an empty text."""
    keys: Integers = _hashes(map(str.encode, texts)) ^ _EMPTY
    return keys


def _hashes(texts: Iterable[bytes]) -> Integers:
    return np.frombuffer(b"".join(map(xxh3_64_digest, texts)), ">u8")


NO_ID = id_keys([""])[0]


def request_key(key: str, body: bytes) -> int:
    """The body counts too, as a gateway may put one request's key on several."""
    return xxh3_64_intdigest(body, seed=xxh3_64_intdigest(key.encode(errors="surrogateescape")))


def row_sums(table: Floats) -> Integers:
    """Each row's float32 bits, summed with a different odd factor for each column."""
    factors = np.arange(1, 2 * table.shape[1], 2, dtype=np.uint64) * _GOLDEN
    sums: Integers = np.ascontiguousarray(table, np.float32).view(np.uint32) @ factors
    return sums


def combine(*columns: Integers) -> Integers:
    """One evenly spread hash of several uint64 columns."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed ^= column
        for _ in range(2):
            mixed *= _GOLDEN
            mixed ^= mixed >> np.uint64(32)
    return mixed
