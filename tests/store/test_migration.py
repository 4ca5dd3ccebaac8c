"""A state file of format 1 is migrated whole or not at all."""

import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count

from monitor.store import database
from monitor.store.journal import read_journal
from monitor.store.migration import migrate
from tests.support import ROOT


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0], list(connection.iterdump())


def killed_at(path, statement):
    """Whether a process that migrates was killed there, and did not finish first."""
    if (child := os.fork()) == 0:
        try:
            connection, statements = sqlite3.connect(path, isolation_level=None), count(1)
            connection.execute("PRAGMA cache_size = 1")  # so that half-made pages reach the file
            connection.set_trace_callback(
                lambda _: next(statements) == statement and os.kill(os.getpid(), 9)
            )
            migrate(connection, database.TABLES)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def test_a_kill_at_any_statement_leaves_format_1_as_it_was(tmp_path):
    path = shutil.copy(ROOT / "tests/daemon/format-1.sqlite", tmp_path / database.FILE_NAME)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    before, kills = dump(path), 0
    while killed_at(path, kills + 1):
        assert dump(path) == before
        kills += 1
    assert (kills > 20, before[0], dump(path)[0]) == (True, 1, 2)
    with closing(database.connect(tmp_path)) as connection:
        stored = read_journal(connection, "m")
    assert sum(len(change.rows or ()) for change in stored.changes) == 400
    assert stored.unbroken
