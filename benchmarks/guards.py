"""Verdicts: real judges beside ppi-python and judgy, and real models cut down to their winners."""

import numpy as np
from judgy import estimate_success_rate
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

from benchmarks.printing import print_table
from tests.trials.guards import JUDGES, judge_trial, passes, winner_trial
from tests.trials.populations import real_populations

FIGURES = ("Coverage", "Error", "Width")
BOOTSTRAPS = 500  # of judgy's 20,000, which would take an hour


def of_two(share, lower, upper):
    share, lower, upper = np.ravel([share, lower, upper])
    return np.array([[1 - share, share], [1 - upper, lower], [1 - lower, upper]])


def ppi(grades, labels):
    """PPI++, which takes the labelled rows for a sample of the window."""

    def estimate(window):
        rows = [
            each.astype(float)
            for each in (labels, passes(grades)["verdict"], passes(window)["verdict"])
        ]
        return of_two(ppi_mean_pointestimate(*rows), *ppi_mean_ci(*rows, alpha=0.05))

    return estimate


def judgy(grades, labels):
    def estimate(window):
        said = passes(grades)["verdict"], passes(window)["verdict"]
        return of_two(*estimate_success_rate(labels, *said, BOOTSTRAPS))

    return estimate


def main():
    np.random.seed(0)
    rows = []
    for column in JUDGES:
        for shift, shifts in {"none": [None], "by label": ["mild", "strong"]}.items():
            for yes_or_no in (True, False):
                peers = {"ppi-python": ppi, "judgy": judgy} if yes_or_no else None
                settings = {"yes_or_no": yes_or_no, "peers": peers, "shifts": shifts}
                found = judge_trial(column, 1000 // len(shifts), **settings)
                case = [column, 2 if yes_or_no else 4, shift]
                rows += [[*case, name, figures] for name, figures in found.items()]
    header = ["Judge", "Classes", "Shift", "Method", *FIGURES]
    print_table("Judges, with 1,105 labels and 1,000 windows, in points", header, rows)

    rows = (
        [each.name, *winner_trial(each, 200 if each.classes < 4 else 30).values()]
        for each in real_populations()
    )
    forms = ("All scores", "With confidence", "Winner")
    header = ["Set", *(f"{form}: {figure.lower()}" for form in forms for figure in FIGURES)]
    print_table("The winner, with and without its confidence, in points", header, rows)
