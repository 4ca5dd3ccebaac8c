import numpy as np
import pytest

from monitor.quantify.scores import highest


@pytest.mark.parametrize("classes", [2, 7, 32, 33])
@pytest.mark.parametrize("rows", [0, 20, 60_000])
def test_the_highest_score_is_numpys_also_among_ties(classes, rows):
    scores = np.random.default_rng(0).dirichlet(np.ones(classes), rows).round(1).astype("f4")
    found, top = highest(scores)
    assert np.array_equal(found, scores.argmax(axis=1))
    assert np.array_equal(top, scores.max(axis=1))
