"""False alerts, delays and misfit, on drawn streams."""

import numpy as np
from river.drift import ADWIN, PageHinkley
from scipy.stats import ks_2samp

from monitor import Quantifier
from monitor.drift.shift import ShiftTest, nested_starts, shortest_part, threshold
from monitor.quantify.misfit import CLEARING, predictions
from monitor.tracking.alerts.misfit import MISFIT_BUDGET
from monitor.tracking.alerts.shift import SHIFT_BUDGET
from tests.trials.populations import Population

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
            *cells, None, len(scores), mix, CLEARING**firing, MISFIT_BUDGET * CHANCE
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


def weak_population(separation=0.8):
    """Eight classes that the model tells apart badly."""
    return Population.generated(WEAK_MIX, prior=WEAK_MIX, separation=separation)
