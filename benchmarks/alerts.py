"""False alerts, delay and misfit, beside river's detectors and a KS test."""

import numpy as np
from river.drift import ADWIN, PageHinkley
from scipy.stats import ks_2samp

from benchmarks.populations import Population, geometric_mean, print_table, real_populations
from monitor import Quantifier
from monitor.drift.shift import ShiftTest, nested_starts, shortest_part, threshold
from monitor.quantify.misfit import predictions
from monitor.tracking.alerts.misfit import MISFIT_BUDGET
from monitor.tracking.alerts.shift import SHIFT_BUDGET

CHANCE = 10 / (30 * 86400)  # of a false alert on one tick, at the defaults
TOLERANCE = 1.25
# Window rows, new rows per tick, and ticks for each reference: a million for 300 references.
STABLE = [(1000, 200, 2250), (10_000, 500, 1000), (100_000, 2000, 75), (1_000_000, 20_000, 10)]
ADWIN_DELTA = 1e-4
WEAK_MIX = np.array([0.3, 0.2, 0.15, 0.1, 0.1, 0.05, 0.05, 0.05])
TICK_ROWS = 32  # as often as ADWIN looks


class Judge:
    """The tracker's two tests at their defaults, without the estimate that a tick also makes."""

    def __init__(self, population, rng, rows):
        self.quantifier = quantifier = Quantifier.from_reference(
            *population.draw(rng, rows), range(population.classes)
        )
        prior = quantifier.training_prior
        self.shift = ShiftTest(quantifier.profiles, prior, rows, prior)
        self.misfit = quantifier.misfit_test
        self.shortest = shortest_part(max(100, 10 * population.classes))

    def shifted(self, calibrated, new_rows, firing):
        starts = nested_starts(len(calibrated), self.shortest)
        renewed = new_rows / (len(calibrated) - np.array(starts))
        z = threshold(SHIFT_BUDGET * CHANCE, len(firing), renewed)
        parts = self.shift.parts_of_rows(calibrated, None, None, starts)
        return self.shift.judge(parts, z, firing, np.zeros(len(firing), int), TOLERANCE).ways != 0

    def misfits(self, scores, cells, mix, firing=False):
        """`cells` are the scores' `predictions`."""
        found = self.misfit.unexplained(
            *cells, None, len(scores), mix, firing, MISFIT_BUDGET * CHANCE
        )
        return bool(found or self.misfit.stuck(scores, None, mix))


def false_alerts(population, references, plan=STABLE):
    """Ticks, and how often the shift and the misfit alert began to fire."""
    rng, ticks, shifts, misfits = np.random.default_rng(3), 0, 0, 0
    for size in np.geomspace(200, 10_000, references).astype(int):
        judge = Judge(population, rng, size)
        calibrated = judge.quantifier.calibration.apply(population.scores)
        cells = predictions(scores := population.scores.astype(np.float32))
        firing, misfit = np.zeros(population.classes, bool), False
        for window, step, count in plan:
            picks = rng.integers(len(calibrated), size=window + step * count)
            stream, (predicted, confidence) = calibrated.T[:, picks].T, (c[picks] for c in cells)
            for rows in (slice(at, at + window) for at in range(0, step * count, step)):
                before = firing.any(), misfit
                firing = judge.shifted(stream[rows], step, firing)
                held = scores[picks[rows]], (predicted[rows], confidence[rows])
                misfit = judge.misfits(*held, population.mix, misfit)
                shifts += firing.any() and not before[0]
                misfits += misfit and not before[1]
            ticks += count
    return np.array([ticks, shifts, misfits])


def detections(detector, values):
    for row, value in enumerate(values.tolist()):
        detector.update(value)
        if detector.drift_detected:
            yield row


def peer_false_alerts(population, rows):
    """Per million rows, watching one class's score; for KS, per window of 1,000 rows."""
    rng = np.random.default_rng(4)
    values = rng.choice(population.scores[:, -1], rows)
    detectors = (ADWIN(), ADWIN(ADWIN_DELTA), PageHinkley())
    alarms = [1e6 * len(list(detections(each, values))) / rows for each in detectors]
    windows = values[:400_000].reshape(-1, 2, 1000)
    return [*alarms, np.mean([ks_2samp(*pair).pvalue < 0.05 for pair in windows])]


def delays(population, factor, trials, limit=20_000, history=5000, moved=None):
    """Median rows after one class's odds change: ours, strict ADWIN's and default ADWIN's."""
    rng, found = np.random.default_rng(5), []
    for _ in range(trials):
        judge = Judge(population, rng, population.reference_rows)
        which = rng.integers(population.classes) if population.classes > 2 else 1
        which = which if moved is None else moved
        parts = [(history, None), (limit, population.with_odds(which, factor))]
        scores = np.vstack([population.draw(rng, *part)[0] for part in parts])
        stream = judge.quantifier.calibration.apply(scores)
        quiet = np.zeros(population.classes, bool)
        ends = range(TICK_ROWS, limit, TICK_ROWS)
        ours = (
            end for end in ends if judge.shifted(stream[: history + end], TICK_ROWS, quiet).any()
        )
        found.append([next(ours, np.inf)])
        # ADWIN is told which class to watch, and gets our calibrated score for it.
        for delta in (ADWIN_DELTA, 0.002 / (population.classes if population.classes > 2 else 1)):
            alarms = detections(ADWIN(delta), stream[:, which])
            found[-1].append(next((row - history for row in alarms if row >= history), np.inf))
    return np.median(found, axis=0)


def with_temperature(scores, temperature):
    powered = scores ** (1 / temperature)
    return powered / powered.sum(axis=1, keepdims=True)


def stuck(scores, rng):
    """15% of the rows give one value that is rare in the reference."""
    value = np.full(scores.shape[1], 0.4 / (scores.shape[1] - 1))
    value[rng.integers(len(value))] = 0.6
    return np.where(rng.random((len(scores), 1)) < 0.15, value, scores)


def misfit_rates(population, trials):
    """The share of 10,000-row windows flagged: hotter, colder, stuck, and pure shift."""
    rng, found = np.random.default_rng(6), []
    for _ in range(trials):
        judge = Judge(population, rng, population.reference_rows)

        def flagged(scores, judge=judge):
            mix = judge.quantifier.estimate(scores).emq
            scores = scores.astype(np.float32)
            return judge.misfits(scores, predictions(scores), mix)

        scores, _ = population.draw(rng, 10_000, population.shifted(rng, "mild"))
        faulty = [with_temperature(scores, 2), with_temperature(scores, 0.5), stuck(scores, rng)]
        mixes = [rng.dirichlet(np.full(population.classes, alpha)) for alpha in (0.1, 0.3, 1, 10)]
        pure = [flagged(population.draw(rng, 10_000, mix)[0]) for mix in mixes]
        found.append([*map(flagged, faulty), np.mean(pure)])
    return np.mean(found, axis=0)


def print_false_alerts(populations):
    ticks, shifts, misfits = sum(false_alerts(each, 30) for each in populations)
    peers = np.mean([peer_false_alerts(each, 5_000_000) for each in populations], axis=0)
    rows = [
        ["Shift alert", f"{shifts} in {ticks:,} ticks"],
        ["Misfit alert", f"{misfits} in {ticks:,} ticks"],
        ["Budget for both", f"{ticks * CHANCE:.1f}"],
        ["ADWIN, default", f"{peers[0]:.2f} per million rows and class"],
        [f"ADWIN, delta {ADWIN_DELTA:g}", f"{peers[1]:.2f} per million rows and class"],
        ["Page-Hinkley, default", f"{peers[2]:.0f} per million rows and class"],
        ["KS test at 5%", f"{peers[3]:.1%} of windows"],
    ]
    print_table("False alerts on stable streams", ["Detector", "False alerts"], rows)


def print_delays(populations):
    factors = {"Odds times 2": 2, "Times 4": 4, "Times 1/3": 1 / 3}
    found = np.array([[delays(each, f, 30) for f in factors.values()] for each in populations])
    rows = [
        [each.name, *(" / ".join(f"{n:.0f}" for n in cell).replace("inf", "never") for cell in row)]
        for each, row in zip(populations, found, strict=True)
    ]
    for peer, name in ((1, f"delta {ADWIN_DELTA:g}"), (2, "default delta")):
        pairs = [
            [cell for cell in column if cell.max() < np.inf] for column in found.swapaxes(0, 1)
        ]
        ratios = [geometric_mean(cell[0] / cell[peer] for cell in column) for column in pairs]
        label = f"ours over {name}, pooled {geometric_mean(ratios):.2f}"
        rows.append([label, *(f"{ratio:.2f}" for ratio in ratios)])
    title = f"Median rows until the alert: ours / ADWIN at delta {ADWIN_DELTA:g} / at its default"
    print_table(title, ["Set", *factors], rows)


def weak_population(separation=0.8):
    """Eight classes that the model tells apart badly."""
    return Population.generated(WEAK_MIX, prior=WEAK_MIX, separation=separation)


def print_weak_delays():
    rows = []
    for separation in (0.65, 0.8, 1.2):
        population = weak_population(separation)
        accuracy = np.mean(population.scores.argmax(axis=1) == population.labels)
        ours, theirs, _ = delays(population, 2, 30, moved=0)
        rows.append([f"{accuracy:.0%}", f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"])
    header = ["Accuracy", "Ours", f"ADWIN, delta {ADWIN_DELTA:g}", "Ratio"]
    print_table(
        "Median rows until the alert: eight classes, the largest's odds doubled", header, rows
    )


def print_misfit(populations):
    found = np.array([misfit_rates(each, 30) for each in populations])
    names = ["Temperature doubled", "Temperature halved", "15% of rows stuck", "Pure shift"]
    rows = [
        [name, f"{rates.mean():.1%}", f"{rates.min():.0%} to {rates.max():.0%}"]
        for name, rates in zip(names, found.T, strict=True)
    ]
    print_table("Windows that raise misfit", ["Window", "Pooled", "Range over the sets"], rows)


def main():
    populations = real_populations()
    print_false_alerts(populations)
    print_delays(populations)
    print_weak_delays()
    print_misfit(populations)
