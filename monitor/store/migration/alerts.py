"""One segment's state in format 2, as format 3's. An alert that fires goes on as it was told."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from monitor.alerts.detector import Move, Moves
from monitor.alerts.incident import Incident
from monitor.alerts.misfit import NEWS_WINDOWS, Cause, Misfits
from monitor.store.codec import Plain, to_array
from monitor.store.migration.history import OldSums
from monitor.tracking.segment import SegmentState, Traffic

_WRONG_PRIOR = "the scores cannot be calibrated"


def segment_state(
    old: Plain, classes: Sequence[str], version: int, time: float, sums: OldSums | None
) -> SegmentState:
    """`time` is that of the last tick."""
    traffic, shift, unusual, misfit, points = (
        old.get(part, {}) for part in ("traffic", "shift", "unusual", "misfit", "change_points")
    )
    history, last_score = sums.history if sums else None, traffic.get("last_score")
    firsts = (
        shift.get("whole_since"),
        last_score,
        *(history.buckets.starts[:1] if history else ()),
    )
    fitted_until = unusual.get("fitted_until", -math.inf)
    misfits = _misfits(misfit)
    return SegmentState(
        traffic=Traffic(
            first_arrival=traffic.get("first_arrival") or math.inf,
            first_score=float(min(filter(None, firsts), default=math.inf)),
            last_score=last_score,
            pauses=list(map(tuple, traffic.get("pauses", ()))),
        ),
        shift=_shift(shift, classes, sums),
        unusual=_unusual(unusual, classes, sums),
        misfits={version: misfits} if misfits.causes else {},
        change_points=points.get("count", 0),
        last_change=points.get("last"),
        judged_until=min(time, last_score or time),
        has_usual=unusual.get("learnt", False),
        fitted_until=fitted_until,
        level_since=unusual.get("level_since", -math.inf),
        day=history.day if history else 0,
        new_rows=history.rows_since(fitted_until) if history else 0,
        emq=old.get("estimator", {}).get("emq", {}),
        last_state=old.get("last_state", "too_few_rows"),
        last_estimate=old.get("last_estimate"),
    )


def _shift(old: Plain, classes: Sequence[str], sums: OldSums | None) -> Incident:
    """Format 1 knew neither when a shift began, nor its way."""
    moves = {}
    for name, since in old.get("class_since", {}).items():
        shifted = old.get("shifted", {}).get(name, {"way": 0, "move": {"start": since}})
        began = sums.real_time(shifted["move"]["start"]) if sums else shifted["move"]["start"]
        moves[name] = Move(shifted["way"], began, since, began, since)
    moves, since = _mirrored(moves, classes), old.get("since")
    class_since = {name: move.found for name, move in moves.items()}
    return Incident(since if moves else None, class_since, Moves(moves, old.get("back_since", {})))


def _unusual(old: Plain, classes: Sequence[str], sums: OldSums | None) -> Incident:
    over: dict[str, float] = {name: old["quiet_since"] for name in classes if "quiet_since" in old}
    if not (incident := old.get("incident")):
        return Incident(by_scores=Moves(over=over))
    since, moves = incident["since"], {}
    began, grew_from = (
        sums.real_time(incident[name]) if sums else incident[name]
        for name in ("first_began", "began")
    )
    sizes, cleared = (to_array(None, incident[name]).tolist() for name in ("sizes", "cleared"))
    gains = {}  # Sizes were kept over these.
    if sums and sums.history.gain is not None:
        gains = dict(zip(sums.history.classes, sums.history.gain.tolist(), strict=True))
    for name, size, back in zip(old["classes"], sizes, cleared, strict=True):
        if size:
            way, size = 1 if size > 0 else -1, abs(size) * gains.get(name, 1)
            moves[name] = Move(way, began, since, grew_from, since, size)
        else:
            over[name] = max(back, over.get(name, back))
    moves = _mirrored(moves, classes)
    return Incident(since, dict.fromkeys(moves, since), Moves(moves, over))


def _mirrored(moves: dict[str, Move], classes: Sequence[str]) -> dict[str, Move]:
    """Of two classes, one could fire alone."""
    if len(classes) > 2 or len(moves) != 1:
        return moves
    (move,) = moves.values()
    return {name: moves.get(name) or replace(move, way=-move.way) for name in classes}


def _misfits(old: Plain) -> Misfits:
    causes = {}
    for kind in ("labels", "stuck", "scores"):
        reason, habit = old.get(f"by_{kind}"), old.get("habits", {}).get(kind, {})
        windows = habit.get("windows", 0)
        news = bool(reason) and not (old.get("allowed_for") and windows > NEWS_WINDOWS)
        if reason or windows:
            cause = "prior" if reason and reason.startswith(_WRONG_PRIOR) else kind
            causes[cause] = Cause(reason, news, windows, habit.get("odds", 0))
    return Misfits(old.get("since") if Misfits(causes=causes).reason else None, causes)
