"""Steps of the wall clock, which must erase nothing.

A step forward cannot be told from a pause or an outage. So it counts as a silence, but is kept as
a gap: rows are erased only by their age without the gaps, and a step back closes gaps first.
It is known for a step only if it matches the last step back, or the rows show it: see `leap`.
"""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats

# Threads read the clock a moment before they pass it on, so a smaller step back is none.
SMALLEST_STEP_BACK = 5.0
MOST_GAPS = 8
MATCHING_STEP = 600.0  # by which a step forward may exceed the one back, as across a restart


class Gap(NamedTuple):
    start: float
    length: float

    def holds(self, other: "Gap") -> bool:
        """By its middle, as the two were not timed at quite the same moments."""
        return 0 <= other.start + other.length / 2 - self.start <= self.length


class ClockStep(NamedTuple):
    """How the times noted so far are to move, so that rows keep their ages."""

    seconds: float  # back; negative where an earlier step back is undone
    closed: tuple[Gap, ...]  # what was taken out of gaps. Earlier times need not move for it

    def apply(self, times: Floats) -> Floats:
        return without_gaps(times, self.closed) - self.seconds

    def apply_to(self, time: float) -> float:
        return float(self.apply(np.array([time]))[0])


def without_gaps(times: Floats, gaps: tuple[Gap, ...]) -> Floats:
    """Later by the gaps that followed them: the times that give rows their age in running time."""
    moved = times
    for start, length in gaps:
        moved = moved + np.clip(start + length - times, 0, length)
    return moved


def running_age(time: float, now: float, gaps: tuple[Gap, ...]) -> float:
    return now - time - sum(min(max(start + length - time, 0), length) for start, length in gaps)


def with_gap(gaps: tuple[Gap, ...], before: float, now: float) -> tuple[Gap, ...]:
    """The newest gap, and the longest of the earlier ones."""
    longest = sorted(gaps, key=lambda gap: gap.length)[1 - MOST_GAPS :]
    return (*sorted(longest), Gap(before, now - before))


def step_over(gaps: tuple[Gap, ...], leap: Gap) -> tuple[ClockStep, tuple[Gap, ...]]:
    """The step that moves earlier times over a leap in which none passed, and the other gaps."""
    step = ClockStep(0, (leap,))
    others = (gap for gap in gaps if not gap.holds(leap))
    return step, tuple(Gap(step.apply_to(start), length) for start, length in others)


def step_back(gaps: tuple[Gap, ...], seconds: float) -> tuple[ClockStep, tuple[Gap, ...]]:
    """The step, and the gaps that are left. It undoes those nearest to its own length first."""
    closed, left, rest = [], [], seconds
    for start, length in sorted(gaps, key=lambda gap: abs(gap.length - seconds)):
        if (taken := min(length, rest)) > 0:
            closed.append(Gap(start + length - taken, taken))
        if taken < length:
            left.append(Gap(start, length - taken))
        rest -= taken
    step = ClockStep(seconds, tuple(closed))
    return step, tuple(sorted(Gap(step.apply_to(start), length) for start, length in left))
