import numpy as np
import pytest

from tests.driver import Driver, model_for
from tests.support import draw


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def rows(rng):
    """Scores of a two-class model, at a given share of the class c1."""
    return lambda share, count, **model: draw(rng, [1 - share, share], count, **model)[0]


@pytest.fixture
def model():
    """A driver for that model, with a reference at exactly 20%."""
    rng = np.random.default_rng(1)
    parts = [draw(rng, mix, count) for mix, count in (([1, 0], 4000), ([0, 1], 1000))]
    reference = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return lambda **settings: Driver(model_for(*reference, **settings))
