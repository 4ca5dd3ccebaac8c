"""A state file of an earlier format is migrated whole or not at all."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from itertools import count

import msgspec
import numpy as np
import pytest

from monitor.export.timeline import Events
from monitor.store import database
from monitor.store.journal import read_journal
from monitor.store.migration import format2, migrate, records
from tests.support import ROOT


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0], list(connection.iterdump())


def killed_at(path, version, statement):
    """Whether a process that migrates was killed there, and did not finish first."""
    if (child := os.fork()) == 0:
        try:
            connection, statements = sqlite3.connect(path, isolation_level=None), count(1)
            connection.execute("PRAGMA cache_size = 1")  # so that half-made pages reach the file
            connection.set_trace_callback(
                lambda _: next(statements) == statement and os.kill(os.getpid(), 9)
            )
            migrate(connection, version, database.TABLES)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def copied(version, folder):
    path = shutil.copy(ROOT / f"tests/daemon/format-{version}.sqlite", folder / database.FILE_NAME)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    return path


@pytest.mark.parametrize("version", [1, 2])
def test_a_kill_at_any_statement_leaves_the_file_as_it_was(tmp_path, version):
    before, kills = dump(path := copied(version, tmp_path)), 0
    while killed_at(path, version, kills + 1):
        assert dump(path) == before
        kills += 1
    assert (kills > 20, before[0], dump(path)[0]) == (True, version, database.FORMAT_VERSION)
    with closing(database.connect(tmp_path)) as connection:
        stored = read_journal(connection, "m")
    assert sum(len(change.rows or ()) for change in stored.changes) == 400
    assert stored.unbroken


def test_a_damaged_record_leaves_the_file_as_it_was(tmp_path):
    with closing(sqlite3.connect(path := copied(2, tmp_path))) as connection, connection:
        connection.execute("UPDATE records SET value = x'00'")
    before = dump(path)
    with pytest.raises(database.DamagedError):
        database.connect(tmp_path)
    assert dump(path) == before


@pytest.mark.parametrize(
    ("step", "times", "moved"),
    [
        ((30, []), [100, 500], [70, 470]),
        ((-30, []), [100, 500], [130, 530]),
        # A step back that undoes a silence, and a silence that turned out to be a step.
        ((200, [(200, 200)]), [100, 300, 500], [100, 200, 300]),
        ((0, [(200, 200)]), [100, 300, 500], [300, 400, 500]),
        ((150, [(110, 50), (300, 100)]), [100, 200, 500], [100, 150, 350]),
    ],
)
def test_a_step_of_the_clock_moves_the_times_that_it_did(step, times, moved):
    identity = {"classes": ["a", "b"], "positive": None, "version": None, "reference": ""}
    summary = {"time": 1, "version": {"code": 0, "identity": identity}}
    changes, _ = format2.translate([summary, {"number": 7, "time": 600, "clock_step": step}], {})
    for change in changes:
        times = change.step.move(np.array(times)).tolist() if change.step else times
    assert times == moved


def test_events_become_entries_with_a_start_and_an_end():
    titles = [
        "Unusual alert cleared",
        'Estimates began, shift alert fired ("shift alert cleared" up)',
        'Change point, shift alert fired anew ("b" down), misfit alert fired',
        "Shift alert cleared, estimates stopped",
    ]
    times = [datetime(2027, 1, day, tzinfo=UTC) for day in range(1, 5)]
    old = [(time, "", title, f"On {time.day}.") for time, title in zip(times, titles, strict=True)]
    stored = records.translate("events", msgspec.msgpack.encode((4, old)))
    entries = msgspec.msgpack.decode(stored, type=Events).entries
    assert [(each.subject, each.start, each.end, each.text) for each in entries] == [
        ("shift", times[1], times[3], "On 2."),
        ("misfit", times[2], None, "On 3."),
        ("outage", times[3], None, "On 4."),
    ]
