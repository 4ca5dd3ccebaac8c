"""Rejected rows are told beside the figures that lack them."""

import json

import numpy as np
import pytest

from tests.daemon.daemons import next_report
from tests.support import RunningDaemon, draw, run_command, write_table

CLASSES, MIX, MONDAY = ["ok", "fraud"], [0.8, 0.2], 1_767_571_200


@pytest.fixture
def reference(tmp_path):
    return write_table(tmp_path / "r.csv", CLASSES, *draw(np.random.default_rng(0), MIX, 3000))


def test_unreadable_timestamps_put_their_week_in_doubt(reference, tmp_path):
    times = (MONDAY + np.arange(6000) * 21 * 86400 // 6000).astype(object)
    times[2500:3200] = "soon"
    write_table(
        tmp_path / "s.csv", CLASSES, draw(np.random.default_rng(1), MIX, 6000)[0], timestamp=times
    )
    command = ["estimate", "--reference", reference, tmp_path / "s.csv", "--by", "1w"]
    weeks = map(json.loads, run_command(*command, "--json").stdout.splitlines())
    assert [week["rejected_share"] for week in weeks] == pytest.approx([0, 0.35, 0])
    said = run_command(*command, "--report", tmp_path / "out.html").stdout
    warning = "Rows were rejected: as many as 35.0% in the week from 2026-01-12."
    assert (warning in said, warning in (tmp_path / "out.html").read_text()) == (True, True)


def test_each_segment_has_its_own_share_and_an_unreadable_body_counts_in_full(reference, tmp_path):
    scores = draw(np.random.default_rng(1), MIX, 2000)[0]
    scores[:350] = 0.9
    body = {"scores": scores.tolist(), "segment": ["eu"] * 1000 + ["us"] * 1000}
    with RunningDaemon(tmp_path, {"m": {"reference": reference, "interval": "100ms"}}) as daemon:
        daemon.post("m", body)
        next_report(daemon, "m")
        for route in ("models", "models/m/periods?segment=*"):
            found = json.loads(daemon.request(f"/v1/{route}")[1])
            shares = {
                each["segment"]: each["rejected_share"]
                for each in (found["m"] if route == "models" else found)
            }
            assert shares == pytest.approx({"": 0.175, "eu": 0.35, "us": 0})
        assert daemon.post("m", json.dumps(body).encode()[:-100])[0] == 400
        assert next_report(daemon, "m")["rejected_share"] > 0.5
