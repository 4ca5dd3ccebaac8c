"""The label queue and the threshold, through the daemon."""

import json

import numpy as np
import pytest

from tests.daemon.daemons import next_report
from tests.support import RunningDaemon, draw, eventually, write_table


@pytest.mark.slow
def test_the_queue_outlasts_a_kill_and_its_labels_give_an_audit(tmp_path):
    rng, classes = np.random.default_rng(0), ["ok", "fraud"]
    write_table(tmp_path / "ref.csv", classes, *draw(rng, [0.8, 0.2], 2000))
    plain = {"reference": "ref.csv", "interval": "50ms", "positive_class": "fraud"}
    model = plain | {"labels": {"sampling": "queue", "per_day": 400}, "threshold": 0.9}
    scores, truths = draw(rng, [0.7, 0.3], 5000)
    ids = [f"order-{row:04}" for row in range(5000)]

    def waiting():
        return json.loads(daemon.request("/v1/models/m/queue")[1])["ids"]

    with RunningDaemon(tmp_path, {"m": model, "plain": plain}) as daemon:
        assert daemon.request("/v1/models/plain/queue")[0] == 404
        daemon.post("m", {"scores": scores.tolist(), "id": ids})
        drawn = waiting()
        assert 55 <= len(drawn) < 150
        daemon.kill()
        stored = b"".join(each.read_bytes() for each in (tmp_path / "prevalence-state").iterdir())
        assert not [name for name in set(ids) - set(drawn) if name.encode() in stored]
        daemon.start()
        assert waiting() == drawn
        labels = {name: classes[truths[ids.index(name)]] for name in drawn[5:]}
        daemon.post("m", {"labels": labels}, "labels")
        assert waiting() == drawn[:5]
        eventually(lambda: daemon.report("m")["audit_labels"] == len(labels))
        share = daemon.report("m")["classes"]["fraud"]
        assert abs(share["audited"] - 0.3) < 0.2
        assert b"At the threshold of 0.9, " in daemon.request("/?model=m")[1]
        assert "without an id" not in daemon.log.read_text()
        daemon.post("m", {"scores": scores[:5].tolist()})
        assert "rows without an id cannot join the label queue" in daemon.log.read_text()


@pytest.mark.slow
def test_labels_outside_the_sample_are_answered_as_dropped(tmp_path):
    write_table(tmp_path / "ref.csv", "ab", *draw(np.random.default_rng(0), [0.8, 0.2], 2000))
    model = {"reference": "ref.csv", "labels": {"sampling": "random"}, "interval": "200ms"}
    labels = {"labels": {f"0/{row}": "a" for row in range(1000)}}
    half = pytest.approx(500, abs=60)
    expected = {"joined": half, "waiting": 0, "rejected": 0, "dropped": half}
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        for batch in range(13):  # just past the cap
            daemon.post("m", {"scores": [[0.5, 0.5]] * 100_000, "id": str(batch)})
        next_report(daemon, "m")  # A tick takes the sample.
        assert daemon.post("m", labels, "labels")[1] == expected
