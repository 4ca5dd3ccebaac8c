"""The peers, each called as its own documentation would have it, on ready-made scores."""

import os
import warnings

import numpy as np
from mlquantify.calibration import ClassifierCalibrator
from mlquantify.likelihood import EMQ
from mlquantify.meta import AggregativeBootstrap
from sklearn.base import BaseEstimator, ClassifierMixin

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # NannyML would report each call to its makers
warnings.simplefilter("ignore")


class Scored(ClassifierMixin, BaseEstimator):
    """A classifier whose features are its scores."""

    def fit(self, scores, _labels=None):
        self.classes_ = np.arange(scores.shape[1])
        return self

    def predict_proba(self, scores):
        return scores


def _as_array(shares):
    return np.array(list(shares.values()) if isinstance(shares, dict) else shares)


def mlquantify_emq(reference, labels, scores, calibration=None):
    return _as_array(EMQ(calib_function=calibration).aggregate(scores, reference, labels))


def emq_with_bcts(reference, labels):
    """mlquantify's EMQ with BCTS, but fitted once for many windows."""

    def logits(scores):
        logs = np.log(np.clip(scores, 1e-6, 1 - 1e-6))
        return logs - logs.mean(axis=1, keepdims=True)

    one_hot = np.eye(reference.shape[1])[labels]
    calibrator = ClassifierCalibrator(method="bcts", input_type="logits")
    calibrator.fit(one_hot, logits(reference))
    return lambda scores: EMQ.EM(calibrator.predict(logits(scores)), one_hot.mean(0), 1e-4)[0]


def ppi(labelled_scores, labels, scores):
    """ppi-python's power-tuned mean of each class, with its 95% interval."""
    from ppi_py import ppi_mean_ci

    ends = [
        np.ravel(ppi_mean_ci((labels == k).astype(float), labelled_scores[:, k], column, 0.05))
        for k, column in enumerate(scores.T)
    ]
    lower, upper = np.transpose(ends)
    return np.clip([(lower + upper) / 2, lower, upper], 0, 1)


def kdey(reference, labels):
    from quapy.method import aggregative

    quantifier = aggregative.KDEyML(Scored().fit(reference), fit_classifier=False, val_split=None)
    return quantifier.aggregation_fit(reference, labels).aggregate


def plain_ems(scores, prior):
    from quapy.method import aggregative

    return [
        lambda: EMQ.EM(scores, prior, tolerance=1e-4)[0],
        lambda: aggregative.EMQ.EM(prior, scores, epsilon=1e-4)[0],
    ]


def bootstraps(reference, labels, scores):
    """Each at 500 resamples of the window, QuaPy's default."""
    from quapy.method import aggregative, confidence

    mlquantify = AggregativeBootstrap(EMQ(), n_test_bootstraps=500)
    base = aggregative.EMQ(Scored().fit(reference), fit_classifier=False)
    quapy = confidence.AggregativeBootstrap(base.fit(reference, labels))
    quapy.aggregation_fit(reference, labels)
    return [
        lambda: mlquantify.aggregate(scores, reference, labels),
        lambda: quapy.aggregate(scores),
    ]


def cbpe(reference, labels, chunk_rows):
    """NannyML's estimated accuracy for each chunk of scores."""
    import nannyml
    import pandas as pd

    classes = reference.shape[1]
    names = {index: f"p{index}" for index in range(classes)}

    def frame(scores, **more):
        return pd.DataFrame(scores, columns=names.values()).assign(said=scores.argmax(1), **more)

    estimator = nannyml.CBPE(
        metrics=["accuracy"],
        y_pred="said",
        y_pred_proba="p1" if classes == 2 else names,
        y_true="label",
        problem_type="classification_binary" if classes == 2 else "classification_multiclass",
        chunk_size=chunk_rows,
    ).fit(frame(reference, label=labels))

    def estimate(scores):
        result = estimator.estimate(frame(scores)).filter(period="analysis")
        return result.to_df()["accuracy", "value"].to_numpy()

    return estimate
