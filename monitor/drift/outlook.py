"""What a reference allows the shift alert at best, before any live row has come."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Mask
from monitor.drift.odds import tolerated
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
    # Live rows until doubled odds raise it. More than the window holds will do once the usual is
    # learnt, if they come within a week.
    rows_for_doubling: Floats
    growth: float  # of the reference, for every class to alert right at the tolerance


def outlook(
    profiles: ClassProfiles, baseline: Floats, counted_from: float, tolerance: float, chance: float
) -> Outlook:
    """`chance` is that of a false shift alert on one tick."""
    test = ShiftTest(profiles, baseline, counted_from, baseline)
    z = threshold(chance, len(baseline), NEW_PARTS)

    def fires(shares: Floats, rows: Floats | float) -> Mask:
        return (test.evidence(shares, rows, z) > z) & test.beyond(shares, tolerance, rows)

    def first(values: Floats, firing: Mask) -> Floats:
        found = np.take_along_axis(np.broadcast_to(values, firing.shape), firing.argmax(0)[None], 0)
        return np.where(firing.any(axis=0), found[0], np.nan)

    falls, rises = tolerated(baseline, tolerance * np.geomspace(1.001, 1000, 700)[:, None])
    rows = np.geomspace(10, 1e8, 700)[:, None]
    at_tolerance = test.evidence(tolerated(baseline, max(tolerance, 1.05))[1], ENDLESS, z)
    return Outlook(
        *Correction(profiles, baseline).spread(baseline).interval(baseline, ENDLESS),
        fall=first(falls, fires(falls, ENDLESS)),
        rise=first(rises, fires(rises, ENDLESS)),
        rows_for_doubling=first(rows, fires(tolerated(baseline, 2)[1], rows)),
        growth=float((z / max(at_tolerance.min(), 1e-3)) ** 2),
    )
