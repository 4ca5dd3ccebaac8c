"""What a reference allows at best, before any live row has come."""

from typing import NamedTuple

import numpy as np

from monitor.alerts.detector import threshold
from monitor.alerts.mix import SHIFT_BUDGET, at_baseline
from monitor.arrays import Floats, Mask
from monitor.ledger.evidence import Seen, expit, inside, logit
from monitor.model import Baseline, Model
from monitor.quantify.estimator import estimate
from monitor.quantify.interval import Shares
from monitor.quantify.summing import ideal_sums

ENDLESS = 1e9  # rows, which add no noise


class Outlook(NamedTuple):
    """By class, with NaN for never."""

    shares: Shares  # at the baseline, from an endless window
    fall: Floats  # the nearest shares that raise a shift alert
    rise: Floats
    rows_for_doubling: Floats  # of the odds, until that raises it
    growth: float  # of the reference, for every class to alert right at the tolerance


def outlook(model: Model, baseline: Baseline) -> Outlook:
    profile, mix, alert = model.quantifier.profile, baseline.mix, model.config.alert
    mean, dispersion, doubt = at_baseline(profile, baseline)
    rate, tests = SHIFT_BUDGET / alert.false_alarm_every, 1 if len(mix) == 2 else len(mix)
    bar = threshold(np.array(0.0), rate, tests, model.config.interval)

    def moved(factors: Floats | float) -> Floats:
        return expit(logit(mix) + np.log(factors))

    def z(shares: Floats, rows: Floats | float) -> Floats:
        observed, rows = np.broadcast_arrays(
            inside(mean + profile.response[1] * (shares - mix)), rows
        )
        return np.abs(Seen(rows, observed, mean, rows / dispersion, doubt).z(mean, 1, doubt))

    def first(values: Floats, fires: Mask) -> Floats:
        found = np.take_along_axis(np.broadcast_to(values, fires.shape), fires.argmax(0)[None], 0)
        return np.where(fires.any(axis=0), found[0], np.nan)

    factors = alert.tolerance * np.geomspace(1.001, 1000, 700)[:, None]
    rows = np.geomspace(10, 1e8, 700)[:, None]
    falls, rises = moved(1 / factors), moved(factors)
    anchored = model.quantifier.profile_at(mix, model.sample_rows)
    sums = ideal_sums(anchored, mix[None], np.array([[ENDLESS]]))
    return Outlook(
        estimate(anchored, sums, np.zeros((1, 2))).take(0).shares,
        fall=first(falls, z(falls, ENDLESS) > bar),
        rise=first(rises, z(rises, ENDLESS) > bar),
        rows_for_doubling=first(rows, (z(moved(2), rows) > bar) & (alert.tolerance < 2)),
        growth=float((bar / max(z(moved(max(alert.tolerance, 1.05)), ENDLESS).min(), 1e-3)) ** 2),
    )
