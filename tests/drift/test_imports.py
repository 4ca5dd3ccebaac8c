import subprocess
import sys

SCRIPT = """
import sys
from monitor.drift.changes import ChangeDetector
ChangeDetector(2)
assert not {"scipy.stats", "river.datasets"} & {*sys.modules}
from river.drift import ADWIN, PageHinkley
assert isinstance(ChangeDetector(2)._detectors[0], ADWIN)
"""


def test_the_detector_leaves_the_rest_of_river_unloaded_and_usable():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
