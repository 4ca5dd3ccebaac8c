"""A simulated judge on the real streams, a labelled past, and rows that never get a label."""

from itertools import product

import numpy as np

from benchmarks import peers
from benchmarks.printing import print_table
from tests.trials.judging import (
    CHECKED,
    JUDGED,
    JUDGES,
    blocked,
    labelled_past,
    on_stream,
    real_judge,
)
from tests.trials.populations import Population, geometric_mean, real_streams

BLOCKED_SETS = ("cover_rare_lr", "mammography_hgb_balanced", "imdb_cleanlab")
BLOCKED_SHARES = (0.005, 0.02, 0.1)
WINDOWS = 60  # Labels are drawn again until there are so many.


def print_results(title, found):
    """`found` has each stream's `Result`, by name. The first name's are the yardstick."""
    first, rows = np.array(next(iter(found.values()))), []
    for name, results in found.items():
        error, coverage, width, _ = np.mean(results, axis=0)
        ratios = (f"{geometric_mean(each):.2f}" for each in (results / first).T[[0, 3]])
        rows.append([name, f"{error:.1f}", f"{coverage:.1%}", f"{width:.0f}", *ratios])
    header = ["", "Error", "Coverage", "Width", "Error over the first's", "Interval score over its"]
    print_table(title, header, rows)


def print_judges(streams):
    cases = {"No judge": {}, "No judge, but 2% true labels": {"checked": 0.02}}
    cases |= {f"A judge: {name}": {"judge": name} for name in JUDGES}
    seeds = [max(1, WINDOWS // len(each.windows(1000))) for each in streams]
    found = {
        name: [on_stream(*each, **how) for each in zip(streams, seeds, strict=True)]
        for name, how in cases.items()
    }
    print_results(f"A judge on {JUDGED:.0%} of rows, true labels on {CHECKED:.1%}", found)


def print_blocked(runs=5):
    sets, rows = list(map(Population.read, BLOCKED_SETS)), []
    for labelled, share in product((0.2, 0.02), BLOCKED_SHARES):
        rows.append([f"{share:.1%}", f"{labelled:.0%}"])
        for fault, told in ((False, False), (True, False), (True, True)):
            how = {"fault": fault, "told": told, "labelled": labelled, "runs": runs}
            rows[-1].append(f"{np.mean([blocked(each, share, **how) for each in sets]):.0%}")
    header = ["Blocked", "Of the rest, labelled", "No fault", "A fault", "With `threshold` set"]
    print_table("Coverage when the top scores get no label", header, rows)


def main():
    print_judges(streams := real_streams())
    without, taught = zip(*map(labelled_past, streams), strict=True)
    print_results("A labelled past", {"No labels": without, "A labelled `history`": taught})
    print_blocked()
    rows = [[n, *(f"{each:.0f}" for each in real_judge(300, peers.ppi, n))] for n in (30, 100, 300)]
    header = ["True labels", "Ours, no judge", "Ours, with the judge", "ppi-python, with the judge"]
    print_table("`judge_relevance`: the plain labels that would be as near", header, rows)
