"""Generated scores, and the real command run as a user would."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("PREVALENCE_DATA", ROOT.parent / "shared" / "data"))
COMMAND = str(Path(sys.executable).with_name("prevalence-monitor"))


def program(name):
    """The path of a server program. Without it the test is skipped, which CI treats as failure."""
    return shutil.which(name) or pytest.skip(f"the program {name} is not installed")


def dataset(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"the data folder {name} is absent")
    return DATA / name


def draw(rng, mix, rows, *, prior=None, separation=2.5, temperature=1.0):
    """Scores and labels of Gaussian classes. At temperature 1 they are exact for `prior`."""
    classes = len(mix)
    labels = rng.choice(classes, rows, p=mix)
    logits = separation * (rng.normal(size=(rows, classes)) + separation * np.eye(classes)[labels])
    logits = (logits + (0 if prior is None else np.log(prior))) / temperature
    scores = np.exp(logits - logits.max(axis=1, keepdims=True))
    return scores / scores.sum(axis=1, keepdims=True), labels


def write_table(path, classes, scores, labels=None, **columns):
    if labels is not None:
        columns["label"] = [classes[label] for label in labels]
    columns |= {f"p_{name}": scores[:, index].tolist() for index, name in enumerate(classes)}
    lines = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=60):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"{check} did not come true in {seconds} s"
        time.sleep(0.05)
    return result


def run_command(*arguments, **options):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


class RunningDaemon:
    """`prevalence-monitor run` on a free loopback port. Use it in a `with` block."""

    def __init__(self, folder, models, *, env=None, **settings):
        self.folder, self.env, self.options = Path(folder), env or {}, []
        self.settings = {"listen": f"127.0.0.1:{free_port()}", "models": models, **settings}
        self.url = f"http://{self.settings['listen']}"
        self.config, self.log = self.folder / "config.yaml", self.folder / "daemon.log"
        self.write_config()

    def write_config(self):
        draft = self.config.with_suffix(".new")
        draft.write_text(yaml.safe_dump(json.loads(json.dumps(self.settings, default=str))))
        draft.replace(self.config)

    def start(self):
        with self.log.open("a") as log:
            command, env = [COMMAND, "run", self.config, *self.options], os.environ | self.env
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        try:
            eventually(self._ready)
        except BaseException:
            self.kill()
            raise
        return self

    def _ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.request("/-/ready")[0] == 200
        except OSError:
            return False

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def request(self, path, body=None, headers=None):
        """The status and bytes of an answer. A body that is not bytes goes as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers or {})
        try:
            with urllib.request.urlopen(request, timeout=30) as answer:
                return answer.status, answer.read()
        except urllib.error.HTTPError as answer:
            return answer.code, answer.read()

    def post(self, model, body, route="scores", headers=None):
        status, answer = self.request(f"/v1/models/{model}/{route}", body, headers)
        return status, json.loads(answer or "null")

    def report(self, model, segment=""):
        query = urllib.parse.urlencode({"segment": segment})
        return json.loads(self.request(f"/v1/models/{model}?{query}")[1])

    def report_when(self, model, check, segment=""):
        def ready():
            report = self.report(model, segment)
            return report if "state" in report and check(report) else None

        return eventually(ready)

    def metric(self, name, **labels):
        """The sum of the series of `prevalence_<name>` that match, or None without any."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.request("/metrics")[1].decode())
            for sample in family.samples
            if sample.name == f"prevalence_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None
