"""How often the 95% interval holds the mix that generated the window, and how wide it is."""

import numpy as np

from benchmarks.printing import print_table
from monitor import Quantifier
from tests.trials.populations import geometric_mean, real_populations

# Reference rows (None: as the set has), window rows, and the shift.
CASES = [
    (reference, rows, shift)
    for reference in (None, 200)
    for rows, shift in [
        (200, "mild"),
        (1000, "strong"),
        (20_000, "mild"),
        (20_000, "strong"),
        (5000, "a class at zero"),
    ]
]


def coverage(population, references):
    """For each case, the share of intervals that hold, and their mean width."""
    rng, found = np.random.default_rng(2), {case: [] for case in CASES}
    for size in (None, 200):
        for _ in range(references):
            reference = population.draw(rng, size or population.reference_rows)
            quantifier = Quantifier.from_reference(*reference, range(population.classes))
            for case in (case for case in CASES if case[0] == size):
                _, rows, shift = case
                mix, judged = population.shifted(rng, shift), slice(None)
                if shift == "a class at zero":
                    judged = rng.integers(population.classes)
                    mix = population.with_odds(judged, 0)
                estimate = quantifier.estimate(population.draw(rng, rows, mix)[0])
                holds = (estimate.lower <= mix + 1e-9) & (mix - 1e-9 <= estimate.upper)
                width = estimate.upper - estimate.lower
                found[case].append((holds[judged].mean(), width[judged].mean()))
    return np.array([np.mean(found[case], axis=0) for case in CASES])


def main():
    populations = real_populations()
    # A window of many classes is many intervals, so it needs fewer draws.
    found = np.array([coverage(each, 400 if each.classes < 4 else 40) for each in populations])
    rows = [
        [
            *(reference or "as given", f"{rows:,}", shift, f"{held.mean():.1%}"),
            f"{held.min():.1%} ({populations[held.argmin()].name})",
            f"{100 * geometric_mean(widths):.1f}",
        ]
        for (reference, rows, shift), (held, widths) in zip(
            CASES, found.transpose(1, 2, 0), strict=True
        )
    ]
    rows.append(["pooled", "", "", f"{found[..., 0].mean():.1%}", "", ""])
    header = ["Reference rows", "Window", "Shift", "Coverage", "Lowest set", "Width, points"]
    print_table("Coverage of the 95% interval", header, rows)
