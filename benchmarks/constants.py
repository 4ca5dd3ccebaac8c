"""What each tuned constant is worth: the real streams again, without it and with it doubled.

A constant that cannot be 0, or doubled, takes the nearest value that makes sense.
"""

from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks import paging
from benchmarks.printing import print_table
from monitor.ledger import evidence, usual
from monitor.quantify import estimator, teaching
from tests.trials import judging
from tests.trials.populations import geometric_mean, real_streams
from tests.trials.streams import Trial

WINDOWS = 24  # of each stream, at most
NONE = 1e-6  # stands for 0 in a divisor
ESTIMATOR = {
    "CAUTION": 0,
    "SEEN_DRIFT": 0,
    "UNSEEN_DRIFT": 0,
    "MANY_RUNS_Z": 0,
    "LONE_RUN_Z": 0,
}
TEACHING = {
    "DRIFT_SIZES": (0, 0),
    "FADING": NONE,
    "SCALING": 0,
    "TRUSTED": 0.5,
    "DOUBTED": NONE,
    "FEW_LABELS": 1,
}
USUAL = {
    "BLOCK_ROWS": 1,
    "QUANTILE": 0.5,
    "INCIDENT_Z": 1e6,
    "LONG_POWER": 0,
    "HALVING_POWER": 0,
}
DOUBLED = {"TRUSTED": 0.975, "QUANTILE": 0.95, "STEADY": 0.9}
BURST_MONTHS = range(100, 110)


def varied(module, removed, measure):
    """What `measure` gives as things are, and then for each other value of each constant."""
    yield "As they are", measure()
    for name, without in removed.items():
        own = getattr(module, name)
        double = tuple(2 * each for each in own) if isinstance(own, tuple) else 2 * own
        for value in (without, DOUBLED.get(name, double)):
            with patch.object(module, name, value):
                yield f"{name} {value}, not {own}", measure()


def unlabelled(trial):
    return trial.tracked()


def labelled(trial, late=0):
    return trial.tracked(chosen=trial.chosen(0), late=late)


def judged(trial):
    return judging.shares(judging.reports(trial, 0, judge="bias changes halfway"))


def print_estimates(title, module, removed, method, **trials):
    def measure():
        return [[trial.misses(method(trial)) for trial in group] for group in trials.values()]

    found = dict(varied(module, removed, measure))
    rows = []
    for name, groups in found.items():
        rows.append([name])
        for group, own in zip(groups, found["As they are"], strict=True):
            error, _, width, score = map(geometric_mean, (np.array(group) / np.array(own)).T + NONE)
            coverage = np.mean([each.coverage for each in group])
            rows[-1].append(f"{error:.2f} / {width:.2f} / {score:.2f} / {coverage:.0%}")
    title += ": error, width and interval score as multiples of today's, and coverage"
    print_table(title, ["Constant", *trials], rows)


def print_paging():
    streams = [paging.Stream(name) for name in (*paging.TUNING_STREAMS, *paging.OTHER_STREAMS)]

    def measure():
        pages, on = np.transpose([stream.our_pages() for stream in streams])
        caught = sum(stream.pages_for(*wave) for stream in streams for wave in stream.waves())
        return f"{pages.sum():.0f}", f"{on.mean():.1%}", caught

    header = ["Constant", "Pages", "Time paging", f"Waves paged, of {paging.WAVES * len(streams)}"]
    rows = [[name, *found] for name, found in varied(usual, USUAL, measure)]
    print_table("The usual", header, rows)


def print_bursts():
    """Real streams do not say which of their spikes were bursts, so these months are generated."""

    def measure():
        found = np.array([paging.month_trials(seed, doubling=False)[1] for seed in BURST_MONTHS])
        delays = found[np.isfinite(found[:, 1]), 1]
        return f"{found[:, 0].mean():.2f}", len(delays), f"{np.median(delays) / 3600:.1f}"

    rows = [[name, *found] for name, found in varied(evidence, {"BURST_Z": 0}, measure)]
    header = ["Constant", "Needless pages a month", "Attacks paged", "Median hours"]
    print_table(f"Bursts without entity_id, in {len(BURST_MONTHS)} months", header, rows)


def main():
    streams, rng = real_streams(), np.random.default_rng(0)
    for each in streams:
        end = each.reference_rows + 1000 * WINDOWS
        each.scores, each.labels = each.scores[:end], each.labels[:end]
    real, pure = list(map(Trial.real, streams)), [Trial.pure(each, rng) for each in streams[::2]]
    waves = [trial for each in streams if (trial := Trial.wave(each, rng)).judged[0]]
    print_estimates("No labels", estimator, ESTIMATOR, unlabelled, real=real, wave=waves, pure=pure)
    print_estimates("2% labelled", teaching, TEACHING, labelled, real=real, pure=pure)
    late = partial(labelled, late=3)
    print_estimates("Late labels", teaching, {"FADING": 1e6}, late, real=real)
    print_estimates("A judge", teaching, {"BIAS_SIZES": (0, 0), "STEADY": 0.5}, judged, real=real)
    print_paging()
    print_bursts()
