"""A real MLServer answers, and the real daemon gets those answers unchanged."""

import json
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from monitor import Quantifier
from tests.support import RunningDaemon, eventually, free_port, program, write_table

# Run in the server's environment, whose scikit-learn must be the one that saves the model.
TRAIN = """
import joblib, numpy as np
from sklearn.linear_model import LogisticRegression
labels = np.arange(2000) % 2
features = np.random.default_rng(0).normal(size=(2000, 2)) + 1.5 * labels[:, None]
joblib.dump(LogisticRegression().fit(features, labels), "model.joblib")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The URL of a model whose class 1 is fraud."""
    mlserver, folder = Path(program("mlserver")).resolve(), tmp_path_factory.mktemp("mlserver")
    subprocess.run([mlserver.with_name("python"), "-c", TRAIN], cwd=folder, check=True)
    ports = {f"{kind}_port": free_port() for kind in ("http", "grpc", "metrics")}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, **ports}
    model = {
        "name": "fraud",
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "./model.joblib", "version": "7"},
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model))
    url, log = f"http://127.0.0.1:{ports['http_port']}/v2/models/fraud", folder / "log"

    def ready():
        assert process.poll() is None, log.read_text()
        try:
            return fetch(f"{url}/ready") is not None
        except OSError:
            return False

    with log.open("w") as output:
        process = subprocess.Popen(
            [mlserver, "start", "."], cwd=folder, stdout=output, stderr=output
        )
    try:
        eventually(ready, 120)
        yield url
    finally:
        process.kill()
        process.wait()


def fetch(url, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as answer:
        return answer.read()


def infer(server, labels, *outputs):
    features = (
        np.random.default_rng(len(labels)).normal(size=(len(labels), 2)) + 1.5 * labels[:, None]
    )
    tensor = {"name": "x", "datatype": "FP64", "shape": features.shape, "data": features.tolist()}
    request = {"inputs": [tensor], "outputs": [{"name": name} for name in outputs] or None}
    return fetch(f"{server}/infer", request)


def probabilities(answer):
    return np.reshape(json.loads(answer)["outputs"][-1]["data"], (-1, 2))


@pytest.mark.slow
def test_mlserver_answers_give_the_true_mix(server, tmp_path):
    classes, held_out = ["ok", "fraud"], np.arange(3000) % 2
    reference = probabilities(infer(server, held_out, "predict_proba"))
    model = {
        "reference": write_table(tmp_path / "holdout.csv", classes, reference, held_out),
        "interval": "200ms",
        "version": "7",
        "labels": {"sampling": "random"},
    }
    live = (np.arange(4000) % 5 == 0).astype(int)
    answers = [
        infer(server, live[:1], "predict_proba"),
        infer(server, live[1:], "predict", "predict_proba"),
    ]
    with RunningDaemon(tmp_path, {"fraud": model}) as daemon:
        for answer, rows in zip(answers, (1, 3999), strict=True):
            assert daemon.post("fraud", answer) == (200, {"accepted": rows, "rejected": 0})

        status, refusal = daemon.post("fraud", infer(server, live[:10]))
        assert status == 400
        assert "predict_proba" in refusal["reasons"][0]

        logged = {"Ce-Type": "org.kubeflow.serving.inference.response", "Ce-Id": "1"}
        for probe in (server, f"{server}/ready", server.removesuffix("/models/fraud")):
            outcome = daemon.post("fraud", fetch(probe), headers=logged)
            assert outcome == (200, {"accepted": 0, "rejected": 0})

        labels = {f"{json.loads(answers[1])['id']}/4": "fraud"}
        assert daemon.post("fraud", {"labels": labels}, "labels")[1]["joined"] == 1
        report = daemon.report_when("fraud", lambda report: report["rows"] == 4000)

    scores = np.concatenate([probabilities(answer) for answer in answers])
    direct = Quantifier.from_reference(reference, np.take(classes, held_out), classes=classes)
    estimate = report["classes"]["fraud"]["prevalence"]
    assert estimate == pytest.approx(direct.estimate(scores).prevalence[1], abs=1e-3)
    assert estimate == pytest.approx(0.2, abs=0.03)
