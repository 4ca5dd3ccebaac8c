"""The demo, installed outside the checkout. It downloads, so it runs only by name."""

import subprocess
import sys
import urllib.request

import pytest

from tests.cli.test_demo import demo_until_alert
from tests.support import ROOT


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_demo_alerts_and_serves_its_page(programs, origin, tmp_path):
    def pip(*arguments):
        subprocess.run([programs / "pip", "-q", *arguments], check=True, cwd=tmp_path)

    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        pip("wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    pip("uninstall", "--yes", "prevalence-monitor")
    pip("install", package)
    with demo_until_alert(programs / "prevalence-monitor", tmp_path) as (url, _):
        assert b"uPlot" in urllib.request.urlopen(url, timeout=30).read()
