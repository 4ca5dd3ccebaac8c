"""Verdicts on real data. The benchmark `guards` has the same trials."""

import numpy as np
import pytest

from tests.support import dataset
from tests.trials.guards import JUDGES, judge_trial, winner_trial
from tests.trials.populations import Population

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("column", JUDGES)
@pytest.mark.parametrize("yes_or_no", [True, False])
@pytest.mark.parametrize("reference_rows", [None, 200])
def test_a_real_judge_is_corrected_with_an_honest_interval(column, yes_or_no, reference_rows):
    # Fewer references leave coverage too uncertain to tell 93% from 95%.
    found = judge_trial(column, 1000, yes_or_no=yes_or_no, reference_rows=reference_rows)
    counted = found.pop("Counting")
    for figures in found.values():
        assert figures.coverage >= 0.93
        assert np.isfinite(figures.width)
        assert reference_rows or figures.error < counted.error


@pytest.mark.parametrize("name", ["cifar10_alexandari", "news20_cleanlab", "tweets_stream_lr"])
def test_the_winner_and_its_confidence_do_nearly_as_well_as_all_scores(name):
    dataset(name)
    population = Population.read(name)
    whole, confident, alone = winner_trial(population, 200 // population.classes).values()
    assert min(confident.coverage, alone.coverage) >= 0.93
    assert confident.width < min(1.15 * whole.width, alone.width)
