import numpy as np
import pandas as pd
import pytest

from monitor import Quantifier
from monitor.quantify.scores import highest


@pytest.mark.parametrize("classes", [2, 7, 32, 33])
@pytest.mark.parametrize("rows", [0, 20, 60_000])
def test_the_highest_score_is_numpys_also_among_ties(classes, rows):
    scores = np.random.default_rng(0).dirichlet(np.ones(classes), rows).round(1).astype("f4")
    found, top = highest(scores)
    assert np.array_equal(found, scores.argmax(axis=1))
    assert np.array_equal(top, scores.max(axis=1))


@pytest.mark.parametrize("dtype", ["Int64", "float", "object", "string"])
def test_missing_labels_are_named(dtype):
    labels = pd.Series([0, 1, None, 1], dtype="Int64").astype(dtype)
    with pytest.raises(ValueError, match="labels are missing"):
        Quantifier.from_reference([0.1, 0.8, 0.4, 0.7], labels)
