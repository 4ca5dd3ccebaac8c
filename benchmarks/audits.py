"""The audit by late labels, and its verdict on the scores, on four streams in time order."""

import numpy as np

from benchmarks.printing import print_table
from tests.trials.audits import (
    BADLY_WRONG,
    false_contradictions,
    with_labels,
)
from tests.trials.populations import STREAMS, Population, real_populations


def main():
    streams = [Population.read(name) for name in STREAMS]
    rows, wrong = [], []
    for stream in streams:
        found, queued = (with_labels(stream, how, 20) for how in ("random", "by_score"))
        wrong += found[found[:, 2] > BADLY_WRONG, 4].tolist()
        errors = [f"{100 * error:.2f}" for error in found.mean(axis=0)[:3]]
        rows.append([stream.name, *errors, *(f"{f[:, 3].mean():.1%}" for f in (found, queued))])
    header = ["Stream", "Audit", "Labels' mean", "EMQ", "Coverage", "Coverage, by_score"]
    print_table("Error in points, with a tenth of the rows labelled", header, rows)
    print(
        f"\nMisfit fired on {np.mean(wrong):.0%} of the windows where EMQ was over 10 points off,"
    )
    raised = sum(false_contradictions(each, 10, 20) for each in real_populations())
    print(f"and on {raised} of 2,000 windows of pure label shift.")
