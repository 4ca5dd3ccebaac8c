"""False alerts, delays and misfit, on drawn streams."""

import numpy as np
from river.drift import ADWIN, PageHinkley
from scipy.stats import ks_2samp

from monitor import Quantifier
from tests.driver import START, batch_of, model_for, replayed
from tests.trials.populations import Population

CHANCE = 10 / (30 * 86400)  # of a false alert on one tick, at the defaults
# The window, new rows per tick, and ticks for each reference: a million for 300 references.
STABLE = [(1000, 200, 2250), (10_000, 500, 1000), (100_000, 2000, 75), (1_000_000, 20_000, 10)]
ADWIN_DELTA = 1e-4
WEAK_MIX = np.array([0.3, 0.2, 0.15, 0.1, 0.1, 0.05, 0.05, 0.05])
TICK_ROWS = 32  # as often as ADWIN looks


def began(model, scores, rows_a_tick):
    """Each alert that begins, and the rows that had come by then."""
    times = START + 10 * (np.arange(len(scores)) + 0.5) / rows_a_tick
    events = (each for each in replayed(model, batch_of(scores, times))[1] if each.turn == "began")
    return [(e.subject, times.searchsorted(e.report.time.timestamp())) for e in events]


def false_alerts(population, references, plan=STABLE, **settings):
    """Ticks, and how often the shift and the misfit alert began to fire."""
    rng, ticks, found = np.random.default_rng(3), 0, []
    for size in np.geomspace(200, 10_000, references).astype(int):
        reference = population.draw(rng, size)
        for window, step, count in plan:
            picks = rng.integers(len(population.scores), size=step * count)
            model = model_for(*reference, window=str(window), **settings)
            found += [alert for alert, _ in began(model, population.scores[picks], step)]
            ticks += count
    return np.array([ticks, found.count("shift"), found.count("misfit")])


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
        model = model_for(*population.draw(rng, population.reference_rows))
        which = rng.integers(population.classes) if population.classes > 2 else 1
        which = which if moved is None else moved
        parts = [(history, None), (limit, population.with_odds(which, factor))]
        scores = np.vstack([population.draw(rng, *part)[0] for part in parts])
        stream, alerts = model.quantifier.calibration.apply(scores), began(model, scores, TICK_ROWS)
        ours = (row - history for alert, row in alerts if alert == "shift" and row > history)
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
        reference = population.draw(rng, population.reference_rows)
        quantifier = Quantifier.from_reference(*reference, range(population.classes))

        def flagged(scores, quantifier=quantifier):
            return quantifier.estimate(scores).misfit

        scores, _ = population.draw(rng, 10_000, population.shifted(rng, "mild"))
        faulty = [with_temperature(scores, 2), with_temperature(scores, 0.5), stuck(scores, rng)]
        mixes = [rng.dirichlet(np.full(population.classes, alpha)) for alpha in (0.1, 0.3, 1, 10)]
        pure = [flagged(population.draw(rng, 10_000, mix)[0]) for mix in mixes]
        found.append([*map(flagged, faulty), np.mean(pure)])
    return np.mean(found, axis=0)


def weak_population(separation=0.8):
    """Eight classes that the model tells apart badly."""
    return Population.generated(WEAK_MIX, prior=WEAK_MIX, separation=separation)
