"""From format 1 to format 2. It had no sums, so all of its rows are yet to be summed."""

from monitor.store.codec import Plain, to_array


def translate(records: list[Plain], memory: Plain, identity: Plain) -> tuple[list[Plain], Plain]:
    """One model's changes, and its state."""
    time, tracks = memory.get("time", 0), memory.get("tracks", {})
    state = memory | {
        "segments": {name: _segment(track, time) for name, track in tracks.items()},
        "traffic": dict.fromkeys(tracks.keys() - {""}, 100),  # so that no stray name displaces one
    }
    places: dict[str, int] = {}
    positions: Plain = {}
    changes = []
    for number, record in enumerate(records, 1):
        entry = record["entry"]
        positions |= record.get("positions", {})
        for name, code in entry.get("segments", {}).items():
            # A code that was given twice belongs to the later name.
            places = {n: c for n, c in places.items() if c != code and n != name}
            places |= {name: code} if name else {}
        change = {"number": number, "time": time, "counts": entry.get("counts", {})}
        for table in entry.keys() & {"rows", "waiting", "labels"}:
            change[table] = {
                "copies" if name == "weights" else name: column
                for name, column in entry[table].items()
            }
        changes.append(change)
        if "rows" in entry and to_array(None, entry["rows"]["times"]).max(initial=0) <= time:
            state["number"] = number
    version = {"code": 0, "identity": identity}
    head = {"time": time, "version": version, "segments": places, "positions": positions}
    return [head, *changes], state


def _segment(track: Plain, time: float) -> Plain:
    last_score, since = track.get("last_score"), track.get("shift_since")
    return {
        "traffic": {
            "first_arrival": last_score,
            "last_score": last_score,
            "pauses": track.get("pauses", []),
        },
        "estimator": {"emq": track.get("emq", {})},
        "shift": {
            "since": since,
            "class_since": dict.fromkeys(track.get("shifted", ()), since or time),
            "whole_since": track.get("whole_since"),
        },
        "misfit": {
            "since": time,
            "by_scores": track.get("score_misfit"),
            "by_labels": track.get("audit_misfit"),
        },
        "change_points": {"count": track.get("change_points", 0), "last": track.get("last_change")},
        "last_state": "ok" if track.get("last_estimate") == time else "too_few_rows",
        "last_estimate": track.get("last_estimate"),
    }
