"""A request that comes again under its Idempotency-Key counts once, wherever a kill fell."""

import json
from contextlib import suppress

import pytest

from tests.daemon.daemons import PLAIN, batch, fraud, likeliest_share, next_report, with_code
from tests.support import RunningDaemon

MODEL = PLAIN | {"labels": {"sampling": "random"}}
KEY = {"Idempotency-Key": "k"}
# The daemon kills itself as soon as its first rows are stored, before it can answer.
DIE_ONCE_STORED = """
import os, signal
from monitor.live.model import LiveModel
take = LiveModel.take
def take_and_die(self, arrivals, *rest):
    receipts, stored = take(self, arrivals, *rest)
    if any(len(each.rows) for each in arrivals):
        stored.add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    return receipts, stored
LiveModel.take = take_and_die
"""


def counted(daemon):
    return [daemon.metric(name) for name in ("rows_total", "rejected_rows_total", "labels_total")]


@pytest.mark.slow
@pytest.mark.parametrize("rows", [100, 300_000], ids=["one commit", "several"])
def test_a_kill_between_storing_and_answering(tmp_path, rows):
    body = batch(0.1, rows // 2)
    body["scores"] += batch(0.6, rows // 2)["scores"]
    sent = json.dumps({"scores": [[7, 7], *body["scores"], [7, 7]]}).encode()
    with RunningDaemon(tmp_path, {"m": MODEL}, env=with_code(tmp_path, DIE_ONCE_STORED)) as daemon:
        with suppress(OSError):
            daemon.post("m", sent, headers=KEY)
        assert daemon.process.wait(10) == -9
        daemon.env = {}
        stored = daemon.start().metric("rows_total")
        assert stored == rows if rows == 100 else 0 < stored < rows

        status, answer = daemon.post("m", sent, headers=KEY)
        assert (status, answer["accepted"], answer["rejected"]) == (200, rows, 2)
        assert counted(daemon) == [rows, 2, 0]
        report = next_report(daemon, "m")
        assert report["rows"] == rows
        assert fraud(report)["emq"] == pytest.approx(likeliest_share(body), abs=1e-4)


@pytest.mark.slow
def test_keys_outlast_a_snapshot_and_serve_labels_too(tmp_path):
    def post_all():
        rows = daemon.post("m", batch(0.2, 50, id="a", segment="eu"), headers=KEY)
        labels = {"labels": {"a/1": "ok", "early": "ok", "a/2": "no class"}}
        return rows, daemon.post("m", labels, "labels", headers=KEY)

    with RunningDaemon(tmp_path, {"m": MODEL}) as daemon:
        answers, counts = post_all(), counted(daemon)
        assert answers[1][1].items() >= {"joined": 1, "waiting": 1, "rejected": 1}.items()
        daemon.stop()
        daemon.start()
        assert post_all() == answers
        assert counted(daemon) == counts
        assert counts[0] == next_report(daemon, "m")["rows"] == 50
