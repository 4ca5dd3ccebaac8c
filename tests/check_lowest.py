"""The main job, on the lowest version that pyproject.toml allows of each dependency.

It downloads, so it runs only by name.
"""

import json
import re
import subprocess
import sys
import time
import tomllib

import numpy as np
import pandas as pd
import pytest

from tests import support
from tests.daemon.test_otlp import PROTOBUF
from tests.formats.test_otlp import event, export
from tests.sources.apache import ApacheKafka
from tests.sources.brokers import RedisServer
from tests.support import ROOT, RunningDaemon, draw, eventually, run_command, write_table

CLASSES, SHARE, ROWS = ["ok", "fraud"], 0.2, 4000


@pytest.fixture(scope="module", autouse=True)
def lowest(tmp_path_factory):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    allowed = [*project["dependencies"], *extras["kafka"], *extras["redis"]]
    assert all(">=" in each for each in allowed)
    pins = [re.sub(r">=([\w.]+)[^;]*", r"==\1", each) for each in allowed]
    folder = tmp_path_factory.mktemp("lowest")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [folder / "bin/pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
    subprocess.run([*install, *pins, ROOT], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(support, "COMMAND", str(folder / "bin/prevalence-monitor"))
        yield


@pytest.fixture
def reference(tmp_path):
    rows = draw(np.random.default_rng(0), [0.5, 0.5], ROWS)
    return write_table(tmp_path / "reference.csv", CLASSES, *rows)


@pytest.fixture
def scores():
    return draw(np.random.default_rng(1), [1 - SHARE, SHARE], ROWS)[0]


def test_the_daemon_takes_scores_every_way_and_keeps_them(tmp_path, reference, scores):
    with RedisServer(tmp_path) as redis, ApacheKafka(tmp_path) as kafka:
        feeds, body = {"redis": redis.feed(), "kafka": kafka.feed()}, {"scores": scores.tolist()}
        model = {"reference": reference, "interval": "200ms", "positive_class": "fraud"}
        models = {name: model | {"sources": [feed.source]} for name, feed in feeds.items()}
        with RunningDaemon(tmp_path, models | {"http": model}) as daemon:
            assert daemon.post("http", body)[1]["accepted"] == ROWS
            for feed in feeds.values():
                feed.send([body])
            for name in (*feeds, "http"):
                daemon.report_when(name, lambda report: report["shift"])
            eventually(lambda: daemon.metric("source_up") == 2)
            assert daemon.stop() == 0
            daemon.start()
            for name in (*feeds, "http"):
                daemon.report_when(name, lambda report: report["rows"] == ROWS)
                estimate = daemon.metric("estimate_ratio", model=name, **{"class": "fraud"})
                assert estimate == pytest.approx(SHARE, abs=0.03)
            assert b"fraud" in daemon.request("/?model=http")[1]
            events = export([event(name="risk", value=0.5)])
            assert daemon.request("/v1/models/http/v1/logs", events, PROTOBUF) == (200, b"")
            daemon.report_when("http", lambda report: report["rows"] == ROWS + 1)
    assert not re.search("Traceback|ERROR", daemon.log.read_text())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_estimate_and_replay(tmp_path, reference, scores, suffix):
    frame = pd.DataFrame(scores, columns=[f"p_{name}" for name in CLASSES])
    frame["timestamp"] = time.time() - ROWS + np.arange(ROWS)
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"scores.{suffix}", index=False)
    done = run_command("estimate", path, "--reference", reference, "--json")
    assert done.returncode == 0, done.stderr
    estimate = json.loads(done.stdout)["classes"]["fraud"]["prevalence"]
    assert estimate == pytest.approx(SHARE, abs=0.03)
    done = run_command("replay", path, "--reference", reference, "--report", tmp_path / "page.html")
    assert "shift alert fired" in done.stdout.lower(), done.stdout + done.stderr
    assert "fraud" in (tmp_path / "page.html").read_text()
