"""Texts and rows as 64-bit numbers."""

from collections.abc import Iterable
from itertools import repeat

import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.arrays import Floats, Integers

FIRST_OF_BATCH = np.uint64(1)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # odd, with well-spread bits: 2**64 over the golden ratio


def id_keys(ids: Iterable[str]) -> Integers:
    """Only the lowest bit tells `<id>/0` from `<id>`, which name the same lone row."""
    names = list(map(str.encode, ids))
    firsts = np.fromiter(map(bytes.endswith, names, repeat(b"/0")), bool, len(names))
    for row in np.flatnonzero(firsts).tolist():
        names[row] = names[row][:-2]
    hashes = np.fromiter(map(xxh3_64_intdigest, names), np.uint64, len(names))
    keys: Integers = hashes & ~FIRST_OF_BATCH | firsts
    return keys


NO_ID = id_keys([""])[0]


def text_keys(texts: list[str]) -> Integers:
    """0 for an empty text."""
    hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), np.uint64, len(texts))
    keys: Integers = hashes ^ np.uint64(xxh3_64_intdigest(b""))
    return keys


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
