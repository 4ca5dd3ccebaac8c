"""Turns a state file of format 1 into one of format 2, in one transaction."""

import sqlite3
from typing import Any

import msgspec

from monitor.config.model import MONTH
from monitor.identity import Identity
from monitor.rows import Labels, Rows
from monitor.span import Span
from monitor.store.codec import pack, to_array, unpack
from monitor.tracking.alerts.changes import ChangePointsState
from monitor.tracking.alerts.misfit import MisfitState
from monitor.tracking.alerts.shift import ShiftState
from monitor.tracking.change import Change, TrackerState, Version
from monitor.tracking.estimator import EstimatorState
from monitor.tracking.segment_state import SegmentState
from monitor.tracking.traffic import Traffic

Plain = dict[str, Any]
_OLD_TABLES = ("models", "snapshots", "arrivals")


def migrate(connection: sqlite3.Connection, new_tables: tuple[str, ...]) -> None:
    """`new_tables` are the statements that set up format 2."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for table in _OLD_TABLES:
            connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        for index in ("snapshots_of_model", "arrivals_of_model"):
            connection.execute(f"DROP INDEX IF EXISTS {index}")
        for statement in new_tables:
            connection.execute(statement)
        heads = "SELECT model, identity, snapshot, sequence, memory FROM old_models"
        for head in connection.execute(heads).fetchall():
            _migrate_model(connection, *head)
        for table in _OLD_TABLES:
            connection.execute(f"DROP TABLE old_{table}")


def _migrate_model(
    connection: sqlite3.Connection,
    model: str,
    identity: bytes,
    snapshot: str,
    sequence: int,
    memory: bytes,
) -> None:
    parts = "SELECT record FROM old_snapshots WHERE model = ? AND snapshot = ? ORDER BY rowid"
    later = "SELECT sequence, record FROM old_arrivals WHERE model = ? AND sequence > ? ORDER BY 1"
    records = [data for (data,) in connection.execute(parts, (model, snapshot))]
    numbered = enumerate(connection.execute(later, (model, sequence)), sequence + 1)
    records += [data for expected, (found, data) in numbered if found == expected]

    state = _state(unpack(memory, Plain))
    # The window's length was not stored. The running model's applies.
    version = Version(0, unpack(identity, Identity), Span(max_age=MONTH), 0)
    head = Change(time=state.time, version=version)
    for number, data in enumerate(records, 1):
        record = unpack(data, Plain)
        change = _change(record["entry"], number, state.time)
        connection.execute("INSERT INTO changes VALUES (?, ?, ?)", (model, number, pack(change)))
        head.positions |= record.get("positions", {})
        for name, code in record["entry"].get("segments", {}).items():
            # A code that was given twice belongs to the later name.
            head.segments = {n: c for n, c in head.segments.items() if c != code and n != name}
            head.segments |= {name: code} if name else {}
        if change.rows and change.rows.times.max() <= state.time:
            state.number = number
    connection.execute("INSERT INTO snapshots VALUES (?, ?, ?)", (model, snapshot, pack(head)))
    connection.execute("INSERT INTO models VALUES (?, ?, 0, ?, 0)", (model, snapshot, pack(state)))


def _change(entry: Plain, number: int, time: float) -> Change:
    def columns(table: str) -> Plain:
        found = {name: to_array(None, stored) for name, stored in entry[table].items()}
        return {"copies" if name == "weights" else name: column for name, column in found.items()}

    return Change(
        number=number,
        time=time,
        rows=Rows.join([Rows.of(**columns("rows"))]) if "rows" in entry else None,
        waiting=Rows.of(**columns("waiting")) if "waiting" in entry else None,
        labels=Labels(**columns("labels")) if "labels" in entry else None,
        counts=entry.get("counts", {}),
    )


def _state(memory: Plain) -> TrackerState:
    time = memory.get("time", 0)
    segments = {name: _segment(track, time) for name, track in memory.get("tracks", {}).items()}
    return TrackerState(
        time=time,
        segments=segments,
        traffic=dict.fromkeys(segments.keys() - {""}, 100),  # so that no stray name displaces one
        unmatched_labels=memory.get("unmatched_labels", 0),
        unmatched_until=memory.get("unmatched_until", 0),
    )


def _segment(track: Plain, time: float) -> SegmentState:
    last_score, since, shifted = (
        track.get("last_score"),
        track.get("shift_since"),
        track.get("shifted", {}),
    )
    by_scores, by_labels = track.get("score_misfit"), track.get("audit_misfit")
    pauses = msgspec.convert(track.get("pauses", []), list[tuple[float, float]])
    return SegmentState(
        traffic=Traffic(first_arrival=last_score, last_score=last_score, pauses=pauses),
        estimator=EstimatorState(emq=track.get("emq", {})),
        shift=ShiftState(
            since=since,
            class_since=dict.fromkeys(shifted, since or time),
            whole_since=track.get("whole_since"),
        ),
        misfit=MisfitState(
            since=time if by_scores or by_labels else None, by_scores=by_scores, by_labels=by_labels
        ),
        change_points=ChangePointsState(track.get("change_points", 0), track.get("last_change")),
        last_state="ok" if track.get("last_estimate") == time else "too_few_rows",
        last_estimate=track.get("last_estimate"),
        unjudged_rows=int(last_score != track.get("judged_score")),
        judged_by=track.get("judged_by", ""),
    )
