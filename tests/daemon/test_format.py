"""State files of every released format must open whole.

After raising FORMAT_VERSION, add its samples with `python -m tests.daemon.test_format`.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from monitor.store.database import FILE_NAME, FORMAT_VERSION
from tests.daemon.daemons import PLAIN, fraud, likeliest_share, reloaded, send
from tests.store import weeks
from tests.support import RunningDaemon

# Nothing in it expires.
MODEL = PLAIN | {
    "window": 1000,
    "stale_after": "3650d",
    "labels": {"sampling": "random", "horizon": "3650d"},
}


def sample(version):
    return Path(__file__).with_name(f"format-{version}.sqlite")


def rows(power, **fields):
    scores = (np.linspace(0.01, 0.99, 200) ** power).round(3)
    return {"scores": np.c_[1 - scores, scores].tolist(), **fields}


BODIES = [rows(1, id="a", segment="eu"), rows(0.8, id="b")]


def write_sample(folder):
    """Half of it is in a snapshot, which a new class order forces, and half in later records."""
    with RunningDaemon(folder, {"m": MODEL | {"classes": ["fraud", "ok"]}}) as daemon:
        for body in BODIES:
            keyed = [{"ok": ok, "fraud": bad} for ok, bad in body["scores"]]
            send(daemon, "m", body | {"scores": keyed})
            labels = {f"{body['id']}/{row}": ["ok", "fraud"][row >= 80] for row in range(0, 200, 2)}
            daemon.post("m", {"labels": labels | {f"early {body['id']}": "ok"}}, "labels")
            daemon.post("m", {"scores": [[7, 7]]})
            daemon.settings["models"]["m"] = MODEL
            if body is BODIES[0]:
                reloaded(daemon)
        daemon.kill()
    sample(FORMAT_VERSION).unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "prevalence-state" / FILE_NAME)) as state:
        state.execute("VACUUM INTO ?", [str(sample(FORMAT_VERSION))])


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_sample_opens_whole(tmp_path, version):
    (tmp_path / "prevalence-state").mkdir()
    shutil.copy(sample(version), tmp_path / "prevalence-state" / FILE_NAME)
    with RunningDaemon(tmp_path, {"m": MODEL}) as daemon:
        assert daemon.metric("store_damaged_files") == 0
        report = daemon.report("m")
        assert (report["rows"], daemon.report("m", "eu")["rows"]) == (400, 200)
        assert fraud(report)["emq"] == pytest.approx(likeliest_share(*BODIES), abs=1e-4)
        assert report["shift_since"] < report["last_score"]  # it fired before the second batch
        counts = ("rows_total", "rejected_rows_total", "labels_joined", "labels_waiting")
        assert [daemon.metric(name) for name in counts] == [400, 2, 200, 2]
        assert daemon.post("m", {"labels": {"a/1": "ok", "b/1": "ok"}}, "labels")[1]["joined"] == 2


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_sample(Path(name))
        weeks.write_sample(Path(name) / "weeks")
