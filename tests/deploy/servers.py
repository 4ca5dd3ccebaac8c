"""A real Prometheus and Alertmanager on loopback, run from the shipped configs."""

import json
import subprocess
import threading
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import yaml
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily

from tests.support import ROOT, eventually, free_port, program

DEPLOY = ROOT / "deploy"


def load(path):
    return yaml.safe_load(path.read_text())


def output(name, *arguments, **options):
    """What a program prints. It must succeed."""
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def answers(url, headers=None):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, None, headers or {}), timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def serving(command, address, log, **options):
    """Run a server from when it is ready until the block ends."""
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, **options)
    try:
        eventually(lambda: process.poll() is not None or answers(f"http://{address}/-/ready"))
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.kill()
        process.wait()


class ScriptedDaemon(ExitStack):
    """Exports a model that has learnt its usual. The test says when that model's alerts fire."""

    MODEL = "scripted"

    def __init__(self, unusual_since=None):
        super().__init__()
        self.unusual_since = unusual_since

    def __enter__(self):
        registry = CollectorRegistry()
        registry.register(self)
        server, _ = start_http_server(0, "127.0.0.1", registry)
        self.callback(server.server_close)
        self.callback(server.shutdown)
        self.settings = {"listen": f"127.0.0.1:{server.server_port}"}
        return self

    def collect(self):
        since = self.unusual_since
        whole = {"window_rows": 900, "expected_accuracy_ratio": 0.97}
        fraud = {"unusual_alert": bool(since), "shift_alert": 1, "baseline_ratio": 0.01}
        fraud |= {"usual_ratio": 0.02, "usual_lower_ratio": 0.015, "usual_upper_ratio": 0.03}
        fraud |= {"estimate_ratio": 0.03, "lower_ratio": 0.025, "upper_ratio": 0.035}
        if since:
            whole["unusual_since_timestamp_seconds"] = since
            whole["unusual_from_timestamp_seconds"] = since - 600
            fraud |= {"recent_ratio": 0.08, "recent_lower_ratio": 0.06, "recent_upper_ratio": 0.1}
        whole |= {"judge_agreement_ratio": 0.9, "queue_rows": 12}
        change = {f"version_accuracy_change_{end}ratio": 0.01 for end in ("", "lower_", "upper_")}
        share = {"version_estimate_ratio": 0.03, "version_predicted_ratio": 0.02}
        groups = [
            ({"version": "v2"}, change | {"version_window_rows": 900}),
            ({"version": "v2", "class": "fraud"}, share),
            ({}, whole),
            ({"class": "fraud"}, fraud),
            ({"prevalence_state": "ok"}, {"state": 1}),
        ]
        for labels, values in groups:
            for name, value in values.items():
                family = GaugeMetricFamily(f"prevalence_{name}", "", labels=["model", *labels])
                family.add_metric([self.MODEL, *labels.values()], value)
                yield family


class Monitoring(ExitStack):
    """Scrapes the daemons. Only addresses and waits differ from deploy/prometheus/."""

    def __init__(self, folder, daemons):
        super().__init__()
        self.folder, self.daemons = folder, daemons
        self.notifications = []

    def __enter__(self):
        try:
            self.address = self._prometheus(self._alertmanager(self._webhook()))
        except BaseException:
            self.close()
            raise
        return self

    def _webhook(self):
        notifications = self.notifications

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                notifications.append(
                    json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                )
                self.send_response_only(200)
                self.end_headers()

        server = self.enter_context(HTTPServer(("127.0.0.1", 0), Receiver))
        threading.Thread(target=server.serve_forever).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}/"

    def _alertmanager(self, webhook):
        config = load(DEPLOY / "prometheus/alertmanager.yaml")
        config["route"] |= {"group_wait": "200ms", "group_interval": "1s"}
        config["receivers"] = [
            {"name": "nobody"},
            {"name": "on-call", "webhook_configs": [{"url": webhook}]},
        ]
        storage = f"--storage.path={self.folder / 'silences'}"
        return self._start("prometheus-alertmanager", config, storage, "--cluster.listen-address=")

    def _prometheus(self, alertmanager):
        config = load(DEPLOY / "prometheus/prometheus.yaml")
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / each) for each in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": [each.settings["listen"] for each in self.daemons]}]
        config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
        return self._start("prometheus", config, f"--storage.tsdb.path={self.folder / 'series'}")

    def _start(self, name, config, *flags):
        address, path = f"127.0.0.1:{free_port()}", self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(config))
        command = [program(name), f"--config.file={path}", f"--web.listen-address={address}"]
        self.enter_context(serving([*command, *flags], address, path.with_suffix(".log")))
        return address

    def api(self, route, **parameters):
        url = f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=30) as answer:
            return json.load(answer)["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def value(self, expression):
        """The value of the one series that matches, or None."""
        series = self.query(expression)
        assert len(series) <= 1, series
        return float(series[0]["value"][1]) if series else None

    def notified(self, name, status):
        """The alerts of that name and status that have reached the webhook."""
        return [
            alert
            for notification in list(self.notifications)
            for alert in notification["alerts"]
            if (alert["labels"]["alertname"], alert["status"]) == (name, status)
        ]
