"""`Quantifier` on multi-label scores and on verdicts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_multilabel_classification
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier

from monitor import Quantifier

CLASSES = ["a", "b", "c"]


def rows(shares, count, seed):
    rng = np.random.default_rng(seed)
    labels = 1 * (rng.random((count, len(shares))) < shares)
    return 1 / (1 + np.exp(-rng.normal(3 * labels - 2))), labels


SCORES, LABELS = rows([0.3, 0.1, 0.5], 3000, 0)
LIVE = rows([0.6, 0.1, 0.8], 4000, 1)[0]


def columns(values, start=""):
    return pd.DataFrame(values, columns=[start + name for name in CLASSES])


@pytest.mark.parametrize(
    ("scores", "labels", "classes"),
    [
        (SCORES, LABELS, CLASSES),
        (SCORES.tolist(), LABELS.astype(bool).tolist(), CLASSES),
        (columns(SCORES, "p_").iloc[:, ::-1], columns(LABELS, "label_"), None),
        (columns(SCORES), [list(np.compress(row, CLASSES)) for row in LABELS], None),
        (columns(SCORES).to_dict("records"), columns(LABELS).to_dict("records"), None),
    ],
)
def test_each_class_is_estimated_as_a_model_of_its_own(scores, labels, classes):
    quantifier = Quantifier.from_reference(scores, labels, classes)
    assert quantifier.classes == CLASSES
    found = quantifier.estimate(LIVE)
    assert found.prevalence == pytest.approx([0.6, 0.1, 0.8], abs=0.03)
    for k in range(3):
        alone = Quantifier.from_reference(SCORES[:, k], LABELS[:, k]).estimate(LIVE[:, k])
        assert [found.lower[k], found.upper[k]] == pytest.approx([alone.lower[1], alone.upper[1]])


def test_labels_scores_and_whole_classes_may_be_missing():
    labels = np.where(np.arange(3000)[:, None] % 4 == np.arange(3), np.nan, LABELS)
    quantifier = Quantifier.from_reference(SCORES, labels, CLASSES, training_prior={"a": 0.4})
    assert quantifier.training_prior == pytest.approx([0.4, 0.1, 0.5], abs=0.03)
    live = columns(LIVE).drop(columns="b").assign(other=0.5)
    live.loc[::2, "c"] = np.nan
    found = quantifier.estimate(live)
    assert found.prevalence == pytest.approx([0.6, np.nan, 0.8], abs=0.03, nan_ok=True)
    assert list(found.by_class) == ["a", "c"]
    adjusted = quantifier.adjust(live, found.prevalence)
    assert np.isnan(adjusted).sum(axis=0).tolist() == [0, 4000, 2000]
    assert np.nanmean(adjusted[:, ::2], axis=0) == pytest.approx([0.6, 0.8], abs=0.03)
    with pytest.raises(ValueError, match="'a': row 0"):
        quantifier.estimate(live.assign(a=2.5))


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier])
def test_from_a_scikit_learn_classifier(wrapper):
    x, y = make_multilabel_classification(6000, n_classes=3, n_labels=1, random_state=0)
    model = wrapper(LogisticRegression()).fit(x[:3000], y[:3000])
    quantifier = Quantifier.from_estimator(model, x[:3000], y[:3000])
    live = 3000 + np.flatnonzero(y[3000:, 0] | (np.arange(3000) % 2))
    found = quantifier.estimate(model.predict_proba(x[live]))
    assert found.prevalence[0] == pytest.approx(y[live, 0].mean(), abs=0.04)


def test_a_harsh_judge_is_corrected_as_by_rogan_and_gladen():
    verdicts = ["fail"] * 90 + ["pass"] * 10 + ["fail"] * 180 + ["pass"] * 720
    labels = [1] * 100 + [0] * 900
    expected, live = (0.48 - 0.2) / (0.9 - 0.2), ["fail"] * 480 + ["pass"] * 520
    found = Quantifier.from_reference(verdicts, labels).estimate(live)
    assert (found.prevalence[1], found.misfit) == (pytest.approx(expected, abs=0.005), None)
    several = Quantifier.from_reference({"verdict_bad": verdicts}, {"label_bad": labels})
    assert several.estimate({"bad": live}).prevalence == pytest.approx(found.prevalence[1:])


def test_a_missing_label_among_text_is_named():
    frame = pd.DataFrame({"ok": [0.9, 0.2, 0.5], "bad": [0.1, 0.8, 0.5]})
    with pytest.raises(ValueError, match="some labels are missing"):
        Quantifier.from_reference(frame, pd.Series(["ok", "bad", np.nan]))
