"""What stood beside the journal in format 2: charts, events, rejections and notifications."""

import json
import re

import msgspec
import numpy as np

from monitor.past import Past
from monitor.rows import Rows
from monitor.store.codec import Plain

# A title listed one tick's events. Class names in it are in quotes.
_EVENT = re.compile(r'"[^"]*"|(\w+) alert (fired|cleared)|estimates (stopped|began)')


def translate(name: str, value: bytes) -> bytes:
    """The others stay as they are."""
    if name == "events":
        return _events(value)
    return _notifications(value) if name == "notifications" else value


def drawn_charts(record: bytes) -> dict[str, Past]:
    """By segment. The ledger cannot draw them again, as it lacks their windows' sums."""
    charts = {}
    for segment, trace in (msgspec.msgpack.decode(record) if record else {}).items():
        columns = trace["columns"]
        charts[segment] = Past.empty(tuple(trace["classes"]), len(np.frombuffer(columns["end"])))
        points = charts[segment].points
        for name in columns.keys() & (points.dtype.names or ()):
            column = points[name]
            column[:] = np.frombuffer(columns[name], column.dtype).reshape(column.shape)
    return charts


def rejected_rows(record: bytes, since: float) -> Rows:
    """For the whole alone. Older times were kept too roughly to give those rows a period."""
    stored = msgspec.msgpack.decode(record)
    times, totals = np.reshape(stored["marks"], (-1, 2)).T
    copies = np.diff(totals, append=stored["total"]).astype(np.float32)
    return Rows.of(times, np.empty((len(times), 0), np.float32), copies=copies)[times >= since]


def _events(value: bytes) -> bytes:
    """A beginning and its end become one entry. Change points are no longer listed."""
    entries: list[Plain] = []
    going_on: dict[tuple[str, str], Plain] = {}
    for time, segment, title, verdict, *_ in msgspec.msgpack.decode(value)[1]:
        for alert, turn, estimates in _EVENT.findall(title.lower()):
            key = (segment, alert or "outage")
            if turn == "cleared" or estimates == "began":
                going_on.pop(key, {})["end"] = time
            elif (turn or estimates) and key not in going_on:
                going_on[key] = {"segment": segment, "subject": key[1], "start": time}
                going_on[key]["text"] = verdict
                entries.append(going_on[key])
    return msgspec.msgpack.encode({"total": len(entries), "entries": entries})


def _notifications(value: bytes) -> bytes:
    """A notice was its own segment's alone."""
    state = json.loads(value)
    for key, notice in state["firing"].items():
        notice["firing"] = {json.loads(key)[1]: notice["since"]}
    return json.dumps(state).encode()
