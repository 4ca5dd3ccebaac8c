"""A weaker version ramped in over a week: false alerts, attacks, and which version is better."""

import numpy as np

from benchmarks.printing import print_table
from tests.trials.populations import real_populations
from tests.trials.rollouts import Ramp, comparisons

SEEDS, ATTACK_ODDS, COMPARISONS = 2, 4, 50


def main():
    sets = real_populations()
    months = [(each, seed) for each in sets for seed in range(SEEDS)]
    stable = [(len((ramp := Ramp(*month)).alerts()), ramp.coverage()) for month in months]
    alerts, coverage = np.transpose(stable)
    during, without = (
        np.array([Ramp(*month, ATTACK_ODDS, rollout=rollout).delay() for month in months]) / 3600
        for rollout in (True, False)
    )
    rows = [
        ["False alerts", f"{alerts.sum():.0f}, on a budget of {len(months)}"],
        ["Coverage around the ramp", f"{coverage.mean():.1%}"],
        ["Median hours to see an attack", f"{np.median(during):.1f}"],
        ["The same with no rollout", f"{np.median(without):.1f}"],
    ]
    for points in (0, 3):
        found = [comparisons(each, points, COMPARISONS) for each in sets]
        held, told, withheld = np.mean(found, axis=0)
        result = f"its interval holds {held:.1%} of the time, and leaves out 0 in {told:.0%}"
        result += f". It is withheld in {withheld:.0%}"
        rows.append([f"A difference in accuracy of {points} points", result])
    print_table(f"{len(months)} months with a rollout", ["", "Result"], rows)
