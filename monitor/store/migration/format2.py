"""From format 2's changes to format 3's. Its fields were left out where they had their defaults.

It stored no profiles. Each `Opened` therefore lacks them, and the sums stay `unread`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from monitor.arrays import constant
from monitor.clock import Hold, Step
from monitor.config.model import MONTH
from monitor.identity import Identity
from monitor.ledger.entities import Entities
from monitor.rows import Labels, Rows
from monitor.span import Span
from monitor.store.codec import Plain, from_plain, pack
from monitor.store.migration import records
from monitor.store.migration.alerts import segment_state
from monitor.store.migration.history import OldSums, Unread
from monitor.tracking.change import Change, Opened, Seen, StoredStream, TrackerState, stream_key
from monitor.tracking.segment import SegmentState

_UNCHANGED = (
    *("time", "forgotten", "retired", "segments", "drawn", "sent", "requests"),
    *("counts", "positions", "identities"),
)


def translate(changes: list[Plain], state: Plain) -> tuple[list[Change], TrackerState]:
    """A snapshot, whose first change sums up the inbox, and the numbered changes since."""
    summary, *parts = (change for change in changes if "number" not in change)
    asides = [part["aside"] for part in parts if "aside" in part]
    version, window = summary["version"], {"version": summary["version"]}
    for table in ("rows", "waiting", "labels"):
        window[table] = [part[table] for part in parts if table in part]
    opened = [_opened(each["version"]) for each in (*asides, window)]
    # Rows that wait outlast their version, but the sums have only the last one's code.
    codes = {stream_key(each.classes): each.codes[0] for each in opened}

    sums: dict[tuple[str, str], Plain] = {}
    rollouts = [aside["left"] for aside in asides]
    for part in parts:
        for kind in part.keys() & {"history", "days"}:
            key, name = stream_key(part[kind]["classes"]), part[kind]["segment"]
            own = {"version": codes.get(key, 0), "time": summary["time"], "rollouts": rollouts}
            sums.setdefault((key, name), own)[kind] = part[kind]
    for name, kept in state.get("segments", {}).items():
        if own := sums.get((stream_key(version["identity"]["classes"]), name), {}):
            own["estimator"] = kept.get("estimator", {})
    old_sums = {key: from_plain(own, OldSums) for key, own in sums.items() if "days" in own}

    longest = max(map(tuple, summary.get("gaps", ())), key=lambda gap: gap[1], default=None)
    new = [replace(_same(summary), silence=longest)]
    unread = (
        Unread(own.days.classes, own) for own in old_sums.values() if own.days.sums[:, 1].any()
    )
    new += (Change(unread=pack(each)) for each in unread)
    for held, own_opened in zip((*asides, window), opened, strict=True):
        key = stream_key(own_opened.classes)
        entities = sums.get((key, ""), {}).get("history", {}).get("entities", {})
        stream = replace(_holds(summary, asides, key), entities=from_plain(entities, Entities))
        new += [Change(opened=own_opened, stream=stream), *_held(held, codes[key])]

    number = seen = 0
    for old in (change for change in changes if "number" in change):
        for change in _numbered(old):
            new.append(replace(change, number=(number := number + 1)))
        seen = number if old["number"] <= state.get("number", 0) else seen
    kept = {name: state[name] for name in state.keys() - {"version", "segments"}}
    streams = _states(changes, state, old_sums)
    return new, replace(from_plain(kept, TrackerState), number=seen, streams=streams)


def from_learnt(learnt: Plain) -> tuple[list[Change], TrackerState, dict[str, bytes]]:
    """What a replica published to Kafka, with the records among it."""
    code, identity = learnt["version"], learnt["identity"]
    summary = {
        "time": max(
            (each.get("traffic", {}).get("last_score", 0) for each in learnt["segments"].values()),
            default=0,
        ),
        "version": {"code": code, "identity": identity},
        "identities": {code: identity},
        "segments": learnt["codes"],
        "drawn": learnt["drawn"],
    }
    held = {table: learnt[table] for table in ("waiting", "labels") if learnt[table]}
    state = {name: learnt[name] for name in ("version", "segments", "traffic")}
    kept = {name: records.translate(name, learnt[name]) for name in ("charts", "events")}
    return *translate([summary, *learnt["sums"], held], state | {"time": summary["time"]}), kept


def _same(change: Plain) -> Change:
    return from_plain({name: change[name] for name in _UNCHANGED if name in change}, Change)


def _opened(version: Plain) -> Opened:
    """What is not known is left empty."""
    identity, span = from_plain(version["identity"], Identity), version.get("span", {})
    settings = (from_plain(span, Span), 0, "", None, version.get("horizon", 0))
    return Opened([version["code"]], [identity], [], *settings)


def _rows(table: Plain) -> Rows:
    stored = table.keys() - {"calibrated", "predicted", "confidence"}
    columns: Any = from_plain({name: table[name] for name in stored}, dict[str, np.ndarray])
    return Rows.join([Rows.of(**columns)])


def _labels(table: Plain) -> Labels:
    columns: Any = from_plain(table, dict[str, np.ndarray])
    return Labels.of(**columns)


def _held(held: Plain, code: int) -> Iterator[Change]:
    for rows in map(_rows, held.get("rows", ())):
        yield Change(rows=rows, seen=Seen.SUMMED)
    for rows in map(_rows, held.get("waiting", ())):
        versions = constant(code, np.uint16, len(rows))
        yield Change(waiting=rows.replace(versions=versions), seen=Seen.SUMMED)
    for labels in held.get("labels", ()):
        yield Change(labels=_labels(labels), seen=Seen.SUMMED)


def _holds(summary: Plain, asides: list[Plain], key: str) -> StoredStream:
    """What was set aside by an edit or a silence stays as long as it would have."""
    running, windows, labels = _opened(summary["version"]), [], []
    for span, edited in summary.get("earlier_spans", ()):
        windows.append((edited, span["max_age"]))
    for horizon, edited in summary.get("earlier_horizons", ()):
        labels.append((edited, horizon))
    for start, length in summary.get("gaps", ()):
        windows.append((start + length, min(length, running.span.max_age)))
        labels.append((start + length, min(length, running.horizon)))
    for aside in asides:
        if stream_key((left := _opened(aside["version"])).classes) == key:
            windows += [(aside["left"], left.span.max_age)] if "rows" in aside else []
            if key != stream_key(running.classes):
                labels.append((aside["left"], max(left.horizon, MONTH)))
    window_hold = label_hold = Hold()
    for time, seconds in sorted(windows):
        window_hold = window_hold.extended(time, min(seconds, MONTH))
    for time, seconds in sorted(labels):
        label_hold = label_hold.extended(time, seconds)
    return StoredStream(window_hold=window_hold, label_hold=label_hold)


def _numbered(old: Plain) -> Iterator[Change]:
    change = _same(old)
    if "clock_step" in old:
        # The clock went back by `seconds`, and the gaps that this `closed` never passed.
        seconds, closed = old["clock_step"]
        steps = [(-length, start) for start, length in sorted(closed, reverse=True)]
        steps.append((sum(length for _, length in closed) - seconds, -math.inf))
        for moved, after in steps:
            if moved:
                yield Change(time=change.time, step=Step(moved, change.time, after))
    elif old.get("gaps"):
        change.silence = tuple(old["gaps"][-1])
    change.opened = _opened(old["version"]) if "version" in old else None
    change.rows, change.waiting = (
        _rows(old[table]) if table in old else None for table in ("rows", "waiting")
    )
    change.labels = _labels(old["labels"]) if "labels" in old else None
    change.seen = Seen.SUMMED if "learnt" in old else Seen.COUNTED if "again" in old else Seen.NEVER
    yield change


def _states(
    changes: list[Plain], state: Plain, sums: dict[tuple[str, str], OldSums]
) -> dict[str, dict[str, SegmentState]]:
    """Each set of classes has the alerts of its last version, and each version its misfits."""
    asides = [change["aside"] for change in changes if "aside" in change]
    versions = (each["version"] for each in (*changes, *asides) if "version" in each)
    classes = {each["code"]: each["identity"]["classes"] for each in versions}
    left = [(each["version"]["code"], each.get("segments", {})) for each in asides]
    streams: dict[str, dict[str, SegmentState]] = {}
    for code, segments in (*left, (state.get("version", 0), state.get("segments", {}))):
        if code in classes:  # A failing disk may have lost it.
            earlier = streams.get(key := stream_key(classes[code]), {})
            streams[key] = {}
            for name, kept in segments.items():
                own = sums.get((key, name))
                new = segment_state(kept, classes[code], code, state.get("time", 0), own)
                others = earlier[name].misfits if name in earlier else {}
                new.misfits |= {c: each for c, each in others.items() if c != code}
                streams[key][name] = new
    return streams
