"""One alert of one segment: its classes' moves, and the times that people were told."""

import math

import msgspec

from monitor.alerts.detector import DRAGGED, Move, Moves
from monitor.clock import Step


class Incident(msgspec.Struct, frozen=True, omit_defaults=True):
    """One alert. People have been told its `since` times, so no step of the clock moves those."""

    since: float | None = None
    class_since: dict[str, float] = {}
    by_scores: Moves = Moves()
    by_labels: Moves = Moves()

    @property
    def moves(self) -> dict[str, Move]:
        return self.by_labels.on | self.by_scores.on

    def after(self, now: float, view: str, moves: Moves, *, renewing: bool) -> "Incident":
        """If `renewing`, it fires anew for a move that began, or grew, after it last fired."""
        changed = msgspec.structs.replace(self, **{view: moves})
        was, are = self.moves, changed.moves
        same = {name for name in are if name in was and was[name].way == are[name].way}
        fired = max((move.grew for move in was.values()), default=-math.inf)
        dragged = DRAGGED * max((are[name].size for name in same), default=0)
        later = (move for move in are.values() if move.grew_from >= fired and move.grew > fired)
        anew = renewing and any(move.size >= dragged for move in later)
        since = None if not are else now if anew or self.since is None else self.since
        class_since = {name: self.class_since[name] if name in same else now for name in are}
        return msgspec.structs.replace(changed, since=since, class_since=class_since)

    def ends_of(self, earlier: "Incident", now: float) -> dict[str, tuple[float, float]]:
        """If the alert has cleared since `earlier`: when each of its moves began and ended."""
        over, moves = self.by_labels.over | self.by_scores.over, {} if self.since else earlier.moves
        return {
            name: (move.began, over[name] if over.get(name, move.began) > move.began else now)
            for name, move in moves.items()
        }

    def ended(self, now: float, classes: tuple[str, ...]) -> "Incident":
        """Cleared, so that no row before `now` can fire it again."""
        over = Moves(over=dict.fromkeys(classes, now))
        return Incident(by_scores=over, by_labels=over)

    def moved(self, step: Step) -> "Incident":
        scores, labels = self.by_scores.moved(step), self.by_labels.moved(step)
        return msgspec.structs.replace(self, by_scores=scores, by_labels=labels)
