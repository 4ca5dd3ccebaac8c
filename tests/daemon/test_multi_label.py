"""A multi-label model in the daemon, through a kill, a reload and a move to another replica."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monitor.config.load import build_config
from monitor.formats.message import Message
from monitor.live.intake import Intake
from monitor.live.model import LiveModel
from monitor.loading import load_model
from monitor.tracking.change import Seen
from tests.daemon.daemons import next_report, reloaded, send
from tests.support import RunningDaemon, eventually
from tests.tracking.test_multi_label import CLASSES, HELD_OUT, draw

SCORES, LABELS = draw(np.random.default_rng(2), 3000, [0.4, 0.3, 0.05])


def holdout(folder, classes=CLASSES):
    columns = {
        f"{start}_{name}": table[:, CLASSES.index(name)]
        for start, table in zip(("p", "label"), HELD_OUT, strict=True)
        for name in classes
    }
    pd.DataFrame(columns).to_csv(path := folder / f"{'-'.join(classes)}.csv", index=False)
    return str(path)


def body(rows, **fields):
    scores = [dict(zip(CLASSES, SCORES[row].tolist(), strict=True)) for row in rows]
    return {"scores": scores, "id": [f"row-{row}" for row in rows], **fields}


def answers(ids):
    held = {name: LABELS[int(name[4:])] for name in ids}
    return {"labels": {n: [*np.compress(own, CLASSES).tolist()] for n, own in held.items()}}


def shares(report, names=CLASSES):
    classes = report["classes"]
    return [classes[name][field] for name in names for field in ("rows", "prevalence", "audited")]


@pytest.mark.slow
def test_rows_labels_and_alerts_outlast_a_kill_and_a_change_of_classes(tmp_path):
    model = {"reference": holdout(tmp_path, CLASSES[:2]), "interval": "100ms"}
    model["labels"] = {"sampling": "random"}
    with RunningDaemon(tmp_path, {"guard": model}, state_dir="state") as daemon:
        send(daemon, "guard", body(range(2000), segment="en"))
        answer = daemon.post("guard", {"labels": {"row-0": ["spam"], "row-2500": []}}, "labels")[1]
        assert (answer["joined"], answer["waiting"]) == (1, 1)
        before = next_report(daemon, "guard")

        model["reference"] = holdout(tmp_path, CLASSES[::-1])
        reloaded(daemon)
        after = next_report(daemon, "guard")
        assert shares(after, CLASSES[:2]) == pytest.approx(shares(before, CLASSES[:2]), abs=1e-3)
        send(daemon, "guard", body(range(2000, 3000), segment="en"))
        daemon.post("guard", answers(f"row-{row}" for row in range(0, 3000, 4)), "labels")
        before = next_report(daemon, "guard")

        daemon.kill()
        after = next_report(daemon.start(), "guard")
        assert shares(after) == pytest.approx(shares(before), abs=1e-3)
        assert shares(after)[::3] == [3000, 3000, 1000]
        assert after["shift_since"] == before["shift_since"] is not None
        assert daemon.post("guard", body([2999]))[1]["repeated"] == 1

        daemon.stop()
        model["reference"] = holdout(tmp_path, CLASSES[1:])
        daemon.write_config()
        after = next_report(daemon.start(), "guard")
        assert shares(after, CLASSES[1:]) == pytest.approx(shares(before, CLASSES[1:]), abs=1e-3)
        assert (list(after["classes"]), after["shift"]) == (["spam", "scam"], False)
        assert daemon.request("/?model=guard&update")[0] == 200
    assert "Traceback" not in daemon.log.read_text()


@pytest.mark.slow
def test_a_half_copied_reference_is_not_loaded(tmp_path):
    reference = Path(holdout(tmp_path))
    with RunningDaemon(tmp_path, {"guard": {"reference": reference}}) as daemon:
        reference.write_text("".join(reference.read_text().splitlines(keepends=True)[:2000]))
        eventually(lambda: "half copied" in daemon.log.read_text(), 20)
        assert "reloaded" not in daemon.log.read_text()


class Replica:
    def __init__(self, folder, classes):
        source = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "unread"}
        settings = {"reference": holdout(folder, classes), "sources": [source]}
        settings["labels"] = {"sampling": "queue", "per_day": 500}
        config = build_config({"models": {"m": settings}}, folder, "test").models["m"]
        self.model = LiveModel(load_model("m", config), None, lambda _: None)
        self.intake = Intake(self.model, config.sources[0])

    def take(self, body, seen=Seen.NEVER):
        self.intake.take([Message(json.dumps(body).encode())], {}, seen)
        self.intake.pause(False)
        self.model.tick(on_time=False)
        return self.model.reports[0]


@pytest.mark.parametrize("classes", [CLASSES[:2], CLASSES[::-1]])
def test_the_alerts_and_the_queue_move_to_a_replica_even_with_a_further_class(tmp_path, classes):
    first, second = Replica(tmp_path, CLASSES[:2]), Replica(tmp_path, classes)
    rows = body(range(3000), timestamp=time.time() - 600, segment="en")
    before, drawn = first.take(rows), first.model.inbox.queue()
    assert second.intake.adopt(first.intake.dump_state())
    after = second.take(rows, Seen.SUMMED)
    assert after.shift_since == before.shift_since is not None
    assert second.model.inbox.queue() == drawn != []
    labels = {"labels": {name: {"toxic": bool(LABELS[int(name[4:]), 0])} for name in drawn}}
    ours, theirs = (replica.take(labels).classes["toxic"] for replica in (first, second))
    assert (ours.rows, ours.audited) == (theirs.rows, pytest.approx(theirs.audited, abs=1e-6))
    assert ours.audited_lower < 0.4 < ours.audited_upper
