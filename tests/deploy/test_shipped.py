"""The Compose file, the unit and the examples, as far as they can be tried without their hosts."""

import json
import os
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.deploy.servers import DEPLOY, answers, load, output, serving
from tests.deploy.test_chart import KAFKA, container, render
from tests.support import COMMAND, ROOT, draw, free_port, run_command, write_table

CONFIGS = {
    "docker": lambda: (DEPLOY / "examples/docker-config.yaml").read_text(),
    "systemd": lambda: (DEPLOY / "systemd/config.yaml").read_text(),
    "sidecar": lambda: resources("sidecar.yaml")["ConfigMap"]["data"]["config.yaml"],
    "chart": lambda: render(*KAFKA)["ConfigMap"]["data"]["config.yaml"],
}


def resources(name):
    return {
        each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "examples" / name).read_text())
    }


def holdout(folder):
    scores, labels = draw(np.random.default_rng(0), [0.9, 0.1], 1000, prior=[0.9, 0.1])
    write_table(folder / "holdout.csv", ["ok", "fraud"], scores, labels)


def compose():
    path = DEPLOY / "compose/compose.yaml"
    return json.loads(output("docker-compose", "--file", path, "config", "--format=json"))[
        "services"
    ]


@pytest.mark.parametrize("name", CONFIGS)
def test_every_shipped_config_passes_check(tmp_path, name):
    holdout(tmp_path)
    config = tmp_path / "config.yaml"
    config.write_text(CONFIGS[name]().replace("/references/", ""))
    checked = run_command("check", config)
    assert checked.returncode == 0, checked.stderr
    assert load(config)["state_dir"] == "/var/lib/prevalence-monitor"


def test_compose_publishes_on_loopback_only_and_mounts_files_that_exist():
    services = compose().values()
    assert {port["host_ip"] for each in services for port in each.get("ports", [])} == {"127.0.0.1"}
    for service in services:
        assert all(Path(volume["source"]).exists() for volume in service.get("volumes", []))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [lambda: compose()["monitor"]["command"], lambda: container(render())["args"]],
    ids=["compose", "chart"],
)
def test_the_demo_starts_as_it_is_deployed(tmp_path, arguments):
    address = f"127.0.0.1:{free_port()}"
    command = [COMMAND, *(address if each == "0.0.0.0:19464" else each for each in arguments())]
    assert address in command
    guarded = "--no-auth" not in command
    env = os.environ | ({"PREVALENCE_MONITOR_TOKEN": "t" * 40} if guarded else {})
    with serving(command, address, tmp_path / "log", env=env, cwd=tmp_path):
        headers = {"Host": "monitor:19464"}
        assert answers(f"http://{address}/metrics", headers) != guarded
        assert answers(
            f"http://{address}/metrics", headers | {"Authorization": f"Bearer {'t' * 40}"}
        )


def test_the_unit_verifies(tmp_path):
    unit = tmp_path / "prevalence-monitor.service"
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/prevalence-monitor/bin/prevalence-monitor", COMMAND))
    # With this option a mere warning, such as a misspelt key, fails too.
    output("systemd-analyze", "verify", "--recursive-errors=no", unit)


def test_the_chart_and_the_examples_name_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert load(DEPLOY / "Chart.yaml")["appVersion"] == version
    texts = [path.read_text() for path in (ROOT / "docs/deployment.md", *DEPLOY.rglob("*.yaml"))]
    assert set(re.findall(r"prevalence-monitor:(\d+\.[\d.]+)", "".join(texts))) == {version}
