import base64
import gzip
import json
import subprocess

import numpy as np
import pytest
import yaml

from monitor.config.daemon import POST_TOKEN_VARIABLE
from tests.deploy.servers import DEPLOY, load, output
from tests.support import program

KAFKA = ("--values", DEPLOY / "examples/kafka-values.yaml")


def render(*arguments, chart=DEPLOY):
    """The release's resources, by kind and what follows the release's name."""
    text = output("helm", "template", "prevalence-monitor", chart, "--namespace=ml", *arguments)
    return {
        each["kind"] + each["metadata"]["name"].removeprefix("prevalence-monitor"): each
        for each in yaml.safe_load_all(text)
    }


def container(release):
    return release["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("values", [(), KAFKA])
def test_the_chart_lints(values):
    assert "0 chart(s) failed" in output("helm", "lint", "--strict", DEPLOY, *values)


def test_the_packaged_chart_carries_the_committed_rules_and_dashboards(tmp_path):
    output("helm", "package", DEPLOY, "--destination", tmp_path)
    (package,) = tmp_path.glob("*.tgz")
    release = render(*KAFKA, chart=package)
    groups = [
        group for path in sorted(DEPLOY.glob("rules/*.yaml")) for group in load(path)["groups"]
    ]
    assert release["PrometheusRule"]["spec"]["groups"] == groups
    boards = {path.name: json.loads(path.read_text()) for path in DEPLOY.glob("dashboards/*.json")}
    shipped = release["ConfigMap-dashboards"]["data"]
    assert {name: json.loads(text) for name, text in shipped.items()} == boards


def test_runbook_links_start_at_the_given_url():
    release = render(*KAFKA, "--set=prometheusRule.runbookUrl=https://wiki.example/runbook")
    links = {
        rule["alert"]: rule["annotations"]["runbook_url"]
        for group in release["PrometheusRule"]["spec"]["groups"]
        for rule in group["rules"]
        if "alert" in rule
    }
    assert links["PrevalenceShift"] == "https://wiki.example/runbook#prevalenceshift"


@pytest.mark.parametrize(("given", "name"), [("", "prevalence-monitor"), ("ours", "ours")])
def test_the_daemon_and_prometheus_share_one_token(given, name):
    release = render(*KAFKA, f"--set=tokenSecret={given}")
    variable, senders = container(release)["env"]
    (endpoint,) = release["ServiceMonitor"]["spec"]["endpoints"]
    assert variable["valueFrom"]["secretKeyRef"] == {"name": name, "key": "token"}
    assert endpoint["authorization"]["credentials"] == {"name": name, "key": "token"}
    assert senders["name"] == POST_TOKEN_VARIABLE
    # A Secret of the user's need not have it.
    optional = {"name": name, "key": "post-token", "optional": True}
    assert senders["valueFrom"]["secretKeyRef"] == optional
    assert ("Secret" in release) == (not given)


def test_no_two_installations_get_the_same_token():
    assert len({token for _ in range(2) for token in render()["Secret"]["data"].values()}) == 4


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("---\n", "\n")])
def test_a_config_and_a_reference_arrive_as_written(tmp_path, start, newline):
    lines = [
        "listen: 127.0.0.1:8000",
        "models:",
        "  m: {reference: holdout.csv, classes: [no, 01], window: 1000000}",
        "state_dir: here",
    ]
    config, reference = tmp_path / "config.yaml", tmp_path / "holdout.csv"
    config.write_bytes((start + newline.join(lines)).encode())
    reference.write_bytes(f"{start}label,p_no,p_01{newline}no,0.9,0.1{newline}".encode())
    release = render(
        f"--set-file=config={config}", f"--set-file=references.holdout\\.csv={reference}"
    )
    files = release["ConfigMap"]["data"]
    assert files["holdout.csv"].encode() == reference.read_bytes()
    assert files["config.yaml"].count("listen:") == files["config.yaml"].count("state_dir:") == 1
    assert yaml.load(files["config.yaml"], yaml.BaseLoader) == {
        "listen": "0.0.0.0:19464",
        "state_dir": "/var/lib/prevalence-monitor",
        "models": {"m": {"reference": "holdout.csv", "classes": ["no", "01"], "window": "1000000"}},
    }


def test_the_largest_reference_that_passes_fits_the_releases_secret(tmp_path):
    rng = np.random.default_rng(0)
    text = "".join(f"{rng.bytes(16).hex()},1,{rng.random()}\n" for _ in range(13_000))[:648_000]
    (path := tmp_path / "holdout.csv").write_text(text)
    manifest = render(*KAFKA, f"--set-file=references.holdout\\.csv={path}")
    shipped = (DEPLOY.glob(each) for each in ("rules/*.yaml", "dashboards/*.json", "templates/*"))
    chart = [base64.b64encode(file.read_bytes()).decode() for files in shipped for file in files]
    # Helm stores the chart, the values and the manifest.
    release = json.dumps([chart, text, manifest]).encode()
    assert len(base64.b64encode(gzip.compress(release))) < 2**20


@pytest.mark.parametrize(
    ("setting", "content", "message"),
    [
        ("references.big\\.csv", b"0.5,0.5\n" * 82_000, "Put the references on referenceVolume"),
        ("references.r\\.parquet", b"PAR1", "is not UTF-8 text"),
        ("references.r\\.csv", "label\ncafé\n".encode("cp1252"), "is not UTF-8 text"),
        ("references.r.csv", b"label\n", "Escape the dot"),
        ("config", b"models: {m: {}}\ntls: {key: k}\n", "config sets tls"),
        ("config", b'{"models": {"m": {}}}', "not block-style YAML"),
        ("config", b"", "without a config"),
    ],
    ids=["large", "binary", "encoding", "dot", "tls", "json", "none"],
)
def test_what_cannot_work_is_refused_with_a_remedy(tmp_path, setting, content, message):
    (tmp_path / "file").write_bytes(content)
    command = [program("helm"), "template", DEPLOY, *KAFKA, f"--set-file={setting}=file"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert done.returncode == 1
    assert message in done.stderr
