"""The Dockerfile's install and start commands, outside a container.

It downloads every dependency, so it runs only by name: pytest tests/deploy/check_image.py
"""

import json
import os
import re
import shutil
import subprocess
import sys

from tests.deploy.servers import DEPLOY, answers, serving
from tests.deploy.test_shipped import holdout
from tests.support import ROOT, free_port


def test_the_dockerfile_installs_and_starts(tmp_path):
    def relocate(text):
        return re.sub(r"/(opt|etc|var/lib)/prevalence-monitor", rf"{tmp_path}\g<0>", text)

    def steps(instruction):
        dockerfile = relocate((ROOT / "Dockerfile").read_text()).replace("\\\n", "")
        return re.findall(rf"^{instruction} (?!--from)(.*)", dockerfile, re.MULTILINE)

    source = tmp_path / "src"
    source.mkdir()
    for copy in steps("COPY"):
        *names, target = copy.split()
        for name in names:
            assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
            duplicate = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            duplicate(ROOT / name, source / target)
    install = steps("RUN")[0].replace("python", sys.executable, 1)
    subprocess.run(install, shell=True, check=True, cwd=source, timeout=900)
    shutil.rmtree(source)
    programs = tmp_path / "opt/prevalence-monitor/bin"
    subprocess.run([programs / "python", "-c", "import confluent_kafka, redis"], check=True)

    address = f"127.0.0.1:{free_port()}"
    mounted, volume = tmp_path / "etc/prevalence-monitor", tmp_path / "var/lib/prevalence-monitor"
    mounted.mkdir(parents=True)
    volume.mkdir(parents=True)
    holdout(mounted)
    config = relocate((DEPLOY / "examples/docker-config.yaml").read_text())
    (mounted / "config.yaml").write_text(config.replace("0.0.0.0:19464", address))
    command = json.loads(*steps("ENTRYPOINT")) + json.loads(*steps("CMD"))
    env = {"PATH": f"{programs}:{os.defpath}", "PREVALENCE_MONITOR_TOKEN": "t" * 40}
    with serving(command, address, tmp_path / "log", env=env, cwd=steps("WORKDIR")[-1]):
        for path in ("/", "/metrics", "/v1/models/fraud"):
            assert answers(f"http://{address}{path}", {"Authorization": f"Bearer {'t' * 40}"})
    assert steps("VOLUME") == [str(volume)]
    assert any(volume.iterdir())
