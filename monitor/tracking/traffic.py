"""When one segment's rows come, and so how long a silence is still usual."""

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.config.values import DAY
from monitor.tracking.clock import ClockStep

SHORTEST_STALE = 900.0
STALE_PAUSES = 3


class Traffic(msgspec.Struct, omit_defaults=True):
    first_arrival: float | None = None  # by our clock, whatever time the rows named
    last_score: float | None = None
    pauses: list[tuple[float, float]] = []  # end and length

    def note(self, times: Floats, now: float) -> None:
        """Take the times of new rows, in order."""
        if self.first_arrival is None:
            self.first_arrival = now
        if self.last_score is None:
            self.last_score = float(times[0])
        later = times[times.searchsorted(self.last_score, side="right") :]
        if not len(later):
            return
        # Only a silence that we sat through says how long to wait. A backdated row makes none.
        earlier = np.concatenate([[self.last_score], later[:-1]])
        gaps = later - np.maximum(earlier, self.first_arrival)
        self.last_score = float(later[-1])
        for row in (gaps > SHORTEST_STALE / STALE_PAUSES).nonzero()[0]:
            # An earlier, shorter pause can never again be the week's longest.
            self.pauses = [pause for pause in self.pauses if pause[1] > gaps[row]]
            self.pauses.append((float(later[row]), float(gaps[row])))
        self.pauses = [pause for pause in self.pauses if pause[0] > self.last_score - 7 * DAY]

    def move_clock(self, step: ClockStep) -> None:
        self.first_arrival = self.first_arrival and step.apply_to(self.first_arrival)
        self.last_score = self.last_score and step.apply_to(self.last_score)
        ends = [(step.apply_to(end), step.apply_to(end - length)) for end, length in self.pauses]
        self.pauses = [(end, end - start) for end, start in ends]

    def usual_silence(self) -> float:
        return max([SHORTEST_STALE, *(STALE_PAUSES * length for _, length in self.pauses)])
