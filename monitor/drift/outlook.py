"""What a reference allows at best, before any live row has come."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats
from monitor.drift.shift import ShiftTest, threshold
from monitor.quantify.correction import ClassProfiles, Correction

ENDLESS = 1e12  # rows in a window that adds no noise
NEW_PARTS = np.ones(6)  # about what a tick renews at ordinary traffic


@dataclass(frozen=True)
class Outlook:
    """By class, with NaN for never."""

    lower: Floats  # the interval at the baseline, from an endless window
    upper: Floats
    fall: Floats  # the nearest shares that raise a shift alert
    rise: Floats
    rows_for_doubling: Floats  # live rows until doubled odds raise it
    growth: float  # of the reference, for every class to alert right at the tolerance


def outlook(
    profiles: ClassProfiles, baseline: Floats, counted_from: float, tolerance: float, chance: float
) -> Outlook:
    test = ShiftTest(profiles, baseline, counted_from)
    z = threshold(chance, len(baseline), NEW_PARTS)

    def first_to_fire(values: Floats, evidence: Floats) -> Floats:
        firing = evidence > z
        found = np.take_along_axis(np.broadcast_to(values, firing.shape), firing.argmax(0)[None], 0)
        return np.where(firing.any(axis=0), found[0], np.nan)

    falls, rises = test.tolerated(tolerance * np.geomspace(1, 1000, 700)[:, None])
    rows = np.geomspace(10, 1e8, 700)[:, None]
    at_tolerance = test.evidence(test.tolerated(max(tolerance, 1.05))[1], ENDLESS, z)
    return Outlook(
        *Correction(profiles, baseline).spread(baseline).interval(baseline, ENDLESS),
        fall=first_to_fire(falls, test.evidence(falls, ENDLESS, z)),
        rise=first_to_fire(rises, test.evidence(rises, ENDLESS, z)),
        rows_for_doubling=first_to_fire(rows, test.evidence(test.tolerated(2)[1], rows, z)),
        growth=float((z / max(at_tolerance.min(), 1e-3)) ** 2),
    )
