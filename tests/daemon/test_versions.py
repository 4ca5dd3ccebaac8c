"""Two versions side by side, as the daemon shows them."""

import json

import numpy as np
import pytest

from tests.daemon.daemons import CLASSES, PRIOR
from tests.support import RunningDaemon, draw, write_table


def test_the_route_the_metrics_and_the_page_say_which_version_is_better(tmp_path):
    rng, bodies, right = np.random.default_rng(0), [], {}
    for name, separation in {"v1": 2.5, "v2": 1.0}.items():
        shape = {"prior": PRIOR, "separation": separation}
        write_table(tmp_path / f"{name}.csv", CLASSES, *draw(rng, PRIOR, 3000, **shape))
        scores, labels = draw(rng, PRIOR, 1000, **shape)
        truths = [CLASSES[label] for label in labels]
        bodies.append({"scores": scores.tolist(), "label": truths, "version": name})
        right[name] = (scores.argmax(axis=1) == labels).mean()
    versions = {"v1": "v1.csv", "v2": "v2.csv"}
    model = {"versions": versions, "labels": {"sampling": "random"}, "interval": "100ms"}
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        daemon.post("m", bodies)
        daemon.report_when("m", lambda report: report["audit_labels"] == 2000)
        second = json.loads(daemon.request("/v1/models/m?version=v2")[1])
        assert (second["rows"], second["accuracy"]) == (1000, pytest.approx(right["v2"], abs=0.01))
        change = daemon.metric("version_accuracy_change_ratio", version="v2")
        assert change == pytest.approx(right["v2"] - right["v1"], abs=0.01)
        assert daemon.metric("estimate_ratio") == pytest.approx(1)
        assert daemon.metric("version_estimate_ratio") == pytest.approx(2)
        assert b"v2 is less accurate than v1" in daemon.request("/")[1]
        status, body = daemon.request("/v1/models/m?version=v3")
        assert (status, b"['v1', 'v2']" in body) == (404, True)
