"""Turns a state file of format 1 or 2 into one of format 3, in one transaction."""

import sqlite3

from monitor.config.values import HOUR
from monitor.store.codec import DamagedError, Plain, pack, unpack
from monitor.store.migration import format1, format2, records
from monitor.tracking.change import Change

_TABLES = {1: ("models", "snapshots", "arrivals"), 2: ("models", "snapshots", "changes", "records")}
# By format: each model's head, the parts of its snapshot, and the numbered records since.
_QUERIES = {
    1: (
        "SELECT model, snapshot, sequence, memory, 0, identity FROM old_models",
        "SELECT record FROM old_snapshots WHERE model = ? AND snapshot = ? ORDER BY rowid",
        "SELECT sequence, record FROM old_arrivals WHERE model = ? AND sequence > ? ORDER BY 1",
    ),
    2: (
        "SELECT model, snapshot, number, state, unused, NULL FROM old_models",
        "SELECT change FROM old_snapshots WHERE model = ? AND snapshot = ? ORDER BY rowid",
        "SELECT number, change FROM old_changes WHERE model = ? AND number > ? ORDER BY 1",
    ),
}
_REJECTIONS = "SELECT value FROM records WHERE model = ? AND name = 'rejections'"


def migrate(connection: sqlite3.Connection, version: int, new_tables: tuple[str, ...]) -> None:
    """`new_tables` are the statements that set up format 3."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for table in _TABLES[version]:
            connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
            connection.execute(f"DROP INDEX IF EXISTS {table}_of_model")
        for statement in new_tables:
            connection.execute(statement)
        if version == 2:
            for model, name, value in connection.execute("SELECT * FROM old_records").fetchall():
                stored = pack(records.translate(name, unpack(value, bytes)))
                connection.execute("INSERT INTO records VALUES (?, ?, ?)", (model, name, stored))
        _migrate_models(connection, *_QUERIES[version])
        for table in _TABLES[version]:
            connection.execute(f"DROP TABLE old_{table}")


def _migrate_models(connection: sqlite3.Connection, heads: str, parts: str, later: str) -> None:
    for model, snapshot, number, state, unused, identity in connection.execute(heads).fetchall():
        stored = [data for (data,) in connection.execute(parts, (model, snapshot))]
        if not stored or not isinstance(number, int):
            raise DamagedError("a snapshot is missing")
        numbered = enumerate(connection.execute(later, (model, number)), number + 1)
        stored += [data for expected, (found, data) in numbered if found == expected]
        old = [unpack(data, Plain) for data in stored], unpack(state, Plain)
        if identity:
            old = format1.translate(*old, unpack(identity, Plain))
        changes, state = format2.translate(*old)
        for (record,) in connection.execute(_REJECTIONS, (model,)).fetchall():
            since = min([state.time - HOUR, *(each.rows.times[0] for each in changes if each.rows)])
            lost = records.rejected_rows(unpack(record, bytes), since)
            changes.append(
                Change(changes[-1].number + 1, max(changes[-1].time, state.time), lost=lost)
            )
        for change in changes:
            table, key = ("changes", change.number) if change.number else ("snapshots", snapshot)
            connection.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", (model, key, pack(change)))
        head = (model, snapshot, pack(state), unused)
        connection.execute("INSERT INTO models VALUES (?, ?, 0, ?, ?)", head)
