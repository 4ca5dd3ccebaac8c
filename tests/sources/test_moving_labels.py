"""What a model's labels say is the same after it has moved to another replica."""

import json
import time

import numpy as np
import pytest

from monitor import limits
from monitor.config.load import build_config
from monitor.formats.message import Message
from monitor.live.intake import Intake
from monitor.live.model import LiveModel
from monitor.loading import load_model
from monitor.tracking.change import Seen
from tests.support import draw, write_table

ROWS, WINDOW = 20_000, 2000
SCORES, TRUTHS = draw(np.random.default_rng(0), [0.7, 0.3], ROWS)
BEGAN = time.time() - 3600


class Replica:
    def __init__(self, folder, sampling, **settings):
        reference = draw(np.random.default_rng(1), [0.8, 0.2], 2000)
        source = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "unread"}
        settings |= {"window": str(WINDOW), "sources": [source]}
        settings["reference"] = write_table(folder / "reference.csv", "ab", *reference)
        settings["labels"] = {"sampling": sampling, "per_day": 1000}
        config = build_config({"models": {"m": settings}}, folder, "test").models["m"]
        self.model = LiveModel(load_model("m", config), None, lambda _: None)
        self.intake = Intake(self.model, config.sources[0])

    def take(self, body, seen=Seen.NEVER):
        self.intake.take([Message(json.dumps(body).encode())], {}, seen)

    def read(self, rows, seen=Seen.NEVER):
        scores = [{"a": a, "b": b} for a, b in SCORES[rows].tolist()]
        fields = {
            "id": [f"row-{row}" for row in rows],
            "timestamp": [BEGAN + row / 10 for row in rows],
            "segment": ["eu" if row % 4 else "us" for row in rows],
        }
        self.take({"scores": scores, **fields}, seen)

    def label(self, ids):
        self.take({"labels": {name: "ab"[TRUTHS[int(name[4:])]] for name in ids}})

    def take_over(self, other):
        assert self.intake.adopt(other.intake.dump_state())
        self.read(range(ROWS - WINDOW, ROWS), Seen.SUMMED)
        self.intake.pause(False)

    def waiting(self):
        return self.model._tracker.running[0].join.between(-np.inf, np.inf, labelled=False)

    def audits(self):
        self.model.tick(on_time=False)
        return {
            each.segment: (each.audit_labels, each.classes["b"].audited)
            for each in self.model.reports
        }


def alike(audits):
    """A segment's audit reaches back among the sampled rows, whose mean is off by about 0.02."""
    return {
        name: (pytest.approx(labels, rel=0.3), pytest.approx(share, abs=0.1 if name else 0.03))
        for name, (labels, share) in audits.items()
    }


@pytest.fixture(autouse=True)
def small_cap(monkeypatch):
    """So that only a sample of the rows moves."""
    monkeypatch.setattr(limits, "waiting_rows", lambda _: 150_000)


@pytest.mark.parametrize("classes", [["a", "b"], ["b", "a"]])
def test_the_queue_and_its_labels_move(tmp_path, classes):
    first, second = Replica(tmp_path, "queue"), Replica(tmp_path, "queue", classes=classes)
    first.read(range(ROWS))
    drawn = first.model.inbox.queue()
    first.label(drawn[:100])
    second.take({"scores": {"a": 1, "b": 0}, "segment": "us", "timestamp": BEGAN})  # another code
    second.take_over(first)
    assert second.model.inbox.queue() == drawn[100:] != []
    for replica in (first, second):
        replica.label(drawn[100:])
    assert second.audits() == alike(first.audits())
    assert second.model.status().labels.joined == len(drawn)


def test_rows_that_a_killed_replica_never_published_are_drawn_again(tmp_path):
    first, second = Replica(tmp_path, "queue"), Replica(tmp_path, "queue")
    first.read(range(ROWS))
    second.read(range(ROWS), Seen.COUNTED)
    assert second.model.inbox.queue() == first.model.inbox.queue() != []


@pytest.mark.parametrize("killed", [True, False])
def test_a_model_that_returns_brings_its_labels_and_has_each_row_once(tmp_path, killed):
    first, second = Replica(tmp_path, "queue"), Replica(tmp_path, "queue")
    first.read(range(ROWS))
    drawn = first.model.inbox.queue()
    second.take_over(first)
    first.intake.forget()
    if not killed:
        first.intake.adopt(None)
        assert (first.model.inbox.queue(), first.audits()[""][1]) == ([], None)
    second.label(drawn[10:])
    first.take_over(second)
    assert first.model.inbox.queue() == drawn[:10]
    assert first.audits() == alike(second.audits())
    rows = first.waiting()
    assert rows.count() == pytest.approx(ROWS, rel=0 if killed else 0.05)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_labels_of_rows_that_have_left_the_window_move(tmp_path, version):
    first = Replica(tmp_path, "random", version="v1")
    first.read(range(ROWS))
    first.label(f"row-{row}" for row in range(0, 15_000, 7))
    second = Replica(tmp_path, "random", version=version)
    second.take_over(first)
    assert len(second.audits()) == 3
    for report in second.model.reports:
        share = report.classes["b"]
        assert report.audit_labels == pytest.approx(WINDOW / 7, rel=0.15)
        assert 0.15 < share.audited_lower < 0.3 < share.audited_upper < 0.45
    assert second.model.status().labels.joined == len(range(0, 15_000, 7))
    rows = second.waiting()
    assert len(rows) < ROWS / 2
    assert rows.count() == pytest.approx(ROWS, rel=0.05)
    assert (rows.versions[0] == rows.versions[-1]) == (version == "v1")
