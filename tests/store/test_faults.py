"""A running model on a disk that fails, in one process. The disk is a connection of our own."""

import json
import sqlite3
import threading
import time
from typing import ClassVar

import pytest

from monitor.config.load import build_config
from monitor.config.model import MONTH
from monitor.formats.message import Message
from monitor.live.model import LiveModel
from monitor.loading import load_model
from monitor.store.store import Store
from tests.daemon.daemons import PLAIN, batch, likeliest_share
from tests.support import eventually


class Disk(sqlite3.Connection):
    """Stalls while `running` is clear, and fails each statement that `fails` picks."""

    running: ClassVar = threading.Event()
    fails: ClassVar = None

    def execute(self, statement, *values):
        assert Disk.running.wait(60)
        if Disk.fails and Disk.fails(statement):
            raise sqlite3.OperationalError("disk I/O error")
        return super().execute(statement, *values)


class Running:
    def __init__(self, folder):
        config = build_config({"models": {"m": PLAIN}}, folder, "test")
        self.folder, self.loaded = folder, load_model("m", config.models["m"])
        self.start()

    def start(self):
        self.store = Store(self.folder, ["m"], Disk)
        self.model = LiveModel(self.loaded, self.store, lambda _: None)
        self.model.flush(time.monotonic() + 30, stopping=False)

    def crash(self):
        """Start again from the file, with no last words."""
        self.store.close()
        Disk.fails = None
        self.start()
        self.model.tick(on_time=False)
        return self.model.reports[0]

    def send(self, body, offset):
        arrivals = list(self.model.read([Message(json.dumps(body).encode())], "file:log"))
        return self.model.take(arrivals, "file:log", {"file:log": {"offset": offset}})[1]

    def recover(self):
        eventually(
            lambda: self.model.upkeep() or (self.model.journal.intact and self.store.healthy)
        )


@pytest.fixture
def running(tmp_path):
    Disk.running.set()
    Disk.fails = None
    running = Running(tmp_path)
    yield running
    Disk.running.set()
    running.store.close()


BODIES = [batch(0.4, 300, seed) for seed in range(3)]


def holds(report, bodies):
    assert report.rows == 300 * len(bodies)
    assert report.classes["fraud"].emq == pytest.approx(likeliest_share(*bodies), abs=1e-4)


def test_a_stalled_disk_holds_up_no_row_and_no_tick(running):
    Disk.running.clear()
    stored = running.send(BODIES[0], 1)
    running.model.tick(on_time=False)
    holds(running.model.reports[0], BODIES[:1])
    assert (stored.done(), running.store.healthy) == (False, False)
    Disk.running.set()
    assert stored.result(30)
    holds(running.crash(), BODIES[:1])


def test_rows_and_positions_agree_after_a_write_is_lost(running):
    assert running.send(BODIES[0], 1).result(30)
    Disk.fails = lambda statement: "INTO changes" in statement
    assert not running.send(BODIES[1], 2).result(30)
    eventually(lambda: not running.model.journal.intact)
    Disk.fails = None
    assert running.send(BODIES[2], 3) is None  # not acknowledged as stored
    holds(running.crash(), BODIES[:1])
    assert running.model.inbox.position("file:log") == {"offset": 1}


@pytest.mark.parametrize("statement", ["INTO snapshots", "INTO models", "DELETE FROM changes"])
def test_a_snapshot_that_fails_halfway_leaves_the_one_before(running, statement):
    assert running.send(BODIES[0], 1).result(30)
    Disk.fails = lambda found: statement in found
    running.model.flush(time.monotonic() + 30, stopping=True)
    holds(running.crash(), BODIES[:1])


def test_the_next_snapshot_closes_a_gap_while_rows_keep_coming(running):
    Disk.fails = lambda statement: "INTO changes" in statement
    running.send(BODIES[0], 1).result(30)
    Disk.fails, sent, stopping = None, [], threading.Event()

    def traffic():
        while not stopping.wait(0.001):
            sent.append(running.send({"score": 0.5}, len(sent)))

    (sender := threading.Thread(target=traffic)).start()
    try:
        running.recover()
    finally:
        stopping.set()
        sender.join()
    assert running.crash().rows == 300 + len(sent)


def test_a_model_is_deleted_only_after_a_month_of_running_without_it(running):
    running.send(BODIES[0], 1).result(30)
    for months, rows in ((0.9, 300), (0.9, 300), (1.1, 0)):
        running.store.age_unused(months * MONTH)
        assert running.crash().rows == rows
