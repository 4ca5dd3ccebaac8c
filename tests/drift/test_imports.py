import subprocess
import sys

SCRIPT = """
import sys
from monitor.drift.changes import ChangeDetector
ChangeDetector(2)
assert "scipy.stats.distributions" not in sys.modules
from scipy.stats import norm
assert norm.cdf(0) == 0.5
"""


def test_the_detector_leaves_scipy_stats_unloaded_and_usable():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
