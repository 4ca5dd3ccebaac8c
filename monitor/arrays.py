"""The array types that the package passes around, and how to pick rows from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Texts = NDArray[np.object_]
Selection = slice | Integers


def take_rows(array: NDArray[Any], rows: Selection) -> NDArray[Any]:
    """As `array[rows]`, but quicker, and an array that is stored by column stays so."""
    if isinstance(rows, slice):
        return array[rows]
    if array.ndim == 2 and array.strides[0] < array.strides[1]:
        return np.stack([column.take(rows) for column in array.T]).T
    return array.take(rows, axis=0)
