"""Predicted share, precision and recall at the score where the user acts."""

import numpy as np
import pytest

from monitor.errors import ConfigError
from monitor.export.text import describe
from tests.driver import Driver, model_for
from tests.support import draw

MODEL = {"separation": 1.5, "temperature": 0.7}
AT = {"threshold": 0.9, "positive_class": "c1", "window": "1h"}


def realised(scores, labels, threshold=0.9):
    acted = scores[:, 1] >= threshold
    return acted.mean(), (labels[acted] == 1).mean(), acted[labels == 1].mean()


@pytest.mark.parametrize("mix", [[0.95, 0.05], [0.6, 0.4], [0.3, 0.4, 0.3]])
def test_the_figures_describe_the_decision(rng, mix):
    usual = [0.85, 0.15] if len(mix) == 2 else [0.5, 0.15, 0.35]
    reference = draw(rng, usual, 20_000, **MODEL)
    scores, labels = draw(rng, mix, 40_000, **MODEL)
    cells = np.where(rng.random(40_000) < 0.5, np.char.add("c", labels.astype(str)), "")
    acted, *performance = realised(scores, labels)
    share = Driver(model_for(*reference, **AT)).tick(scores).classes["c1"]
    assert share.predicted == pytest.approx(acted)
    assert [share.expected_precision, share.expected_recall] == pytest.approx(performance, abs=0.03)
    assert share.reference_precision == pytest.approx(realised(*reference)[1], abs=0.015)
    restored = realised(scores, labels, share.restoring_threshold)[1]
    assert restored == pytest.approx(share.reference_precision, abs=0.05)
    assert (share.restoring_threshold > 0.9) == (mix[1] < 0.15)

    audited = Driver(model_for(*reference, **AT, labels={"sampling": "random"}))
    share = audited.tick(scores, truths=cells.tolist()).classes["c1"]
    assert [share.precision, share.recall] == pytest.approx(performance, abs=0.02)


def test_no_threshold_is_advised_during_a_misfit(rng):
    driver = Driver(model_for(*draw(rng, [0.85, 0.15], 20_000, **MODEL), **AT))
    report = driver.tick(draw(rng, [0.85, 0.15], 5000, separation=1.5, temperature=2)[0])
    assert (report.misfit, report.classes["c1"].restoring_threshold) == (True, None)
    assert "a threshold of" not in " ".join(describe(report))


def test_a_score_right_at_the_threshold_is_acted_on(rng):
    scores = draw(rng, [0.5, 0.5], 2000, **MODEL)[0].round(1)
    report = Driver(model_for(*draw(rng, [0.8, 0.2], 2000, **MODEL), **AT)).tick(scores)
    assert report.classes["c1"].predicted == pytest.approx(np.mean(scores[:, 1] >= 0.9))
    assert report.classes["c0"].threshold is None
    assert any(line.startswith("At the threshold of 0.9, ") for line in describe(report))


def test_a_threshold_needs_its_class(rng):
    with pytest.raises(ConfigError, match="Set positive_class"):
        model_for(*draw(rng, [0.8, 0.2], 200), threshold=0.9)
