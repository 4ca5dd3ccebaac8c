"""What a track carries from tick to tick, and across restarts."""

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.config.values import DAY

SHORTEST_STALE = 900.0
STALE_PAUSES = 3


class Memory(msgspec.Struct, omit_defaults=True):
    """Classes go by name, so that this outlasts a change in their order."""

    emq: dict[str, float] = msgspec.field(default_factory=dict)
    shifted: dict[str, float] = msgspec.field(default_factory=dict)  # each with its recent share
    shift_since: float | None = None
    score_misfit: str | None = None
    audit_misfit: str | None = None
    change_points: int = 0
    last_change: float | None = None
    last_score: float | None = None
    last_estimate: float | None = None
    judged_score: float | None = None  # `last_score` when the alerts were last judged
    judged_by: str = ""  # a digest of the settings that they were judged by
    whole_since: float | None = None  # from here on, no row was lost and no cycle missed
    pauses: list[tuple[float, float]] = msgspec.field(default_factory=list)  # end and length

    def note_scores(self, times: Floats, cycle: float | None) -> None:
        """Take the times of new rows, in order."""
        if self.last_score is None:
            self.last_score = self.whole_since = float(times[0])
        later = times[times.searchsorted(self.last_score, side="right") :]
        if not len(later):
            return
        gaps = np.diff(later, prepend=self.last_score)
        self.last_score = float(later[-1])
        if cycle and gaps.max() > cycle:
            self.whole_since = float(later[gaps > cycle][-1])
        for row in np.flatnonzero(gaps > SHORTEST_STALE / STALE_PAUSES):
            # An earlier, shorter pause can never again be the week's longest.
            self.pauses = [pause for pause in self.pauses if pause[1] > gaps[row]]
            self.pauses.append((float(later[row]), float(gaps[row])))
        self.pauses = [pause for pause in self.pauses if pause[0] > self.last_score - 7 * DAY]

    def move_clock(self, step: float) -> None:
        for name in ("last_score", "judged_score", "whole_since"):
            if (time := getattr(self, name)) is not None:
                setattr(self, name, time + step)

    def usual_silence(self) -> float:
        return max([SHORTEST_STALE, *(STALE_PAUSES * length for _, length in self.pauses)])


class TrackerMemory(msgspec.Struct, omit_defaults=True):
    tracks: dict[str, Memory] = msgspec.field(default_factory=dict)
    time: float = 0
    unmatched_labels: int = 0
    unmatched_until: float = 0  # labels that came before this have been counted
