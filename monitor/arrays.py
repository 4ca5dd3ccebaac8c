"""The array types that the package passes around, and how to pick and join their rows."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Texts = NDArray[np.object_]
Selection = slice | Integers


@lru_cache(1024)  # Lone rows that wait for a tick would hold a dozen of these each.
def constant(value: object, dtype: DTypeLike, rows: int) -> NDArray[Any]:
    """A read-only column that takes the memory of one value."""
    return np.ndarray((rows,), dtype, np.array(value, dtype).tobytes(), strides=(0,))


def is_constant(column: NDArray[Any]) -> bool:
    return column.strides == (0,) and len(column) > 0


def take_rows(array: NDArray[Any], rows: Selection) -> NDArray[Any]:
    """As `array[rows]`, but quicker. An array that is constant, or stored by column, stays so."""
    if isinstance(rows, slice):
        return array[rows]
    if array.strides == (0,) and array.size:
        return constant(array.item(0), array.dtype, len(rows))
    if array.ndim == 2 and array.size and array.strides[0] < array.strides[1]:
        return np.array([column.take(rows) for column in array.T]).T
    return array.take(rows, axis=0)


def join_rows(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """As `np.concatenate`, but parts that are the same constant stay one.

    Beside a table, a column stands for each of its columns.
    """
    first = parts[0]
    if first.strides == (0,) and (rows := len(first)):
        value = first.item(0)
        for part in parts[1:]:
            if part.strides != (0,) or not len(part) or part.item(0) != value:
                break
            rows += len(part)
        else:
            return constant(value, first.dtype, rows)
    if len({part.ndim for part in parts}) > 1:
        width = next(part.shape[1] for part in parts if part.ndim == 2)
        parts = [part if part.ndim == 2 else part[:, None].repeat(width, 1) for part in parts]
    return np.concatenate(parts)


def firsts_of(*keys: NDArray[Any]) -> Integers:
    """Where each run of entries begins that are equal in every key."""
    changes = np.zeros(len(keys[0]), bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return changes.nonzero()[0]


def sizes_of(firsts: Integers, count: int) -> Integers:
    """Of runs that begin at `firsts`, among so many entries."""
    sizes = np.empty_like(firsts)
    sizes[:-1], sizes[-1:] = firsts[1:], count
    sizes -= firsts
    return sizes
