"""Arrays come back as they were packed, however often and in whatever order."""

import numpy as np

from monitor.arrays import constant
from monitor.store.codec import pack, unpack


def back(array):
    return unpack(pack(array), np.ndarray).tolist()


def test_constants_that_come_and_go_are_not_mixed_up():
    for value in range(3000):
        column = constant(value, np.int64, 3)
        assert back(column) == back(column) == [value] * 3


def test_an_array_that_only_looks_constant_may_change():
    array = np.array(1.0)[None]
    assert (array.strides, back(array)) == ((0,), [1])
    array[0] = 2
    assert back(array) == [2]
