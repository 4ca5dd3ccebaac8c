"""Two versions of a model side by side, on real scores."""

from dataclasses import replace

import numpy as np

from monitor.config.load import build_config
from monitor.config.values import DAY
from monitor.model import fit_model
from monitor.reference import Reference
from tests.driver import START, Driver, batch_of, replayed
from tests.support import ROOT
from tests.trials.judging import RANDOM, cells

ROWS_A_DAY, RAMP_START, RAMP_DAYS = 5000, 12, 7


def model_of(*references, **settings):
    """With the versions v0, v1 and so on."""
    versions = {f"v{at}": "unread" for at in range(len(references))}
    config = build_config({"models": {"m": {"versions": versions, **settings}}}, ROOT, "test")
    classes = tuple(f"c{at}" for at in range(references[0][0].shape[1]))
    first, *later = (Reference(classes, *each) for each in references)
    return fit_model("m", config.models["m"], first, later=later)


def weaker(population, noise=1.0, temperature=1.6, lean=0.8):
    """Another model's scores for the same rows: noisier, less sure, keener on the last class."""
    logits = np.log(population.scores + 1e-6)
    logits += noise * np.random.default_rng(0).normal(size=logits.shape)
    logits[:, -1] += lean
    scores = np.exp(logits / temperature)
    return replace(population, scores=scores / scores.sum(axis=1, keepdims=True))


def versioned(rng, populations, labels, versions):
    """Each row's scores, from its own version."""
    scores = np.empty((len(labels), populations[0].classes))
    for version, population in enumerate(populations):
        for label, mix in enumerate(np.eye(population.classes)):
            own = (versions == version) & (labels == label)
            scores[own] = population.draw(rng, own.sum(), mix)[0]
    return scores


def batch_with(scores, versions, times=np.nan, **texts):
    return replace(batch_of(scores, times, **texts), versions=versions)


class Ramp:
    """A month in which the second version goes from none of the rows to all, over a week."""

    def __init__(self, population, seed, odds=1, *, rollout=True):
        """The rarest class's `odds` are multiplied for a day from the middle of the ramp."""
        rng, both = np.random.default_rng(seed), (population, weaker(population))
        self.model = model_of(*(each.draw(rng, population.reference_rows) for each in both))
        days = np.sort(rng.uniform(0, 30, 30 * ROWS_A_DAY))
        self.times, self.rare = START + DAY * days, int(population.mix.argmin())
        self.onset = START + DAY * (RAMP_START + RAMP_DAYS / 2)
        labels = rng.choice(population.classes, len(days), p=population.mix)
        wave = (self.times >= self.onset) & (self.times < self.onset + DAY)
        labels[wave] = population.draw(rng, wave.sum(), population.with_odds(self.rare, odds))[1]
        later = rng.random(len(days)) < rollout * (days - RAMP_START) / RAMP_DAYS
        self.mix, self.versions = population.mix, later.astype(int)
        self.scores = versioned(rng, both, labels, self.versions)

    def alerts(self):
        """Each that begins, and when."""
        events = replayed(self.model, batch_with(self.scores, self.versions, self.times))[1]
        return [(e.subject, e.report.time.timestamp()) for e in events if e.turn == "began"]

    def delay(self):
        """Seconds from the onset to the first alert of a change in the mix."""
        times = (time for alert, time in self.alerts() if alert != "misfit" and time > self.onset)
        return next(times, np.inf) - self.onset

    def coverage(self):
        """Of the rarest class, at the end of each day of the ramp and the three around it."""
        driver, held = Driver(self.model), []
        for day in range(RAMP_START - 3, RAMP_START + RAMP_DAYS + 3):
            rows = slice(*self.times.searchsorted(START + DAY * np.array([day, day + 1])))
            driver.now = START + DAY * (day + 1)
            batch = batch_with(self.scores[rows], self.versions[rows], self.times[rows])
            driver.tracker.add(batch, driver.now, "http")
            found = driver.tick().classes[f"c{self.rare}"]
            held.append(found.lower <= self.mix[self.rare] <= found.upper)
        return np.mean(held)


def accuracy(population):
    return np.mean(population.scores.argmax(axis=1) == population.labels)


def less_accurate(population, points):
    """The same model, but that it takes some of its right rows for the next class."""
    right = np.flatnonzero(population.scores.argmax(axis=1) == population.labels)
    rows = np.random.default_rng(0).permutation(right)[
        : round(points / 100 * len(population.labels))
    ]
    scores = population.scores.copy()
    scores[rows] = np.roll(scores[rows], 1, axis=1)
    return replace(population, scores=scores)


def comparisons(population, points, runs, labelled=0.1):
    """How often the interval for the difference in accuracy holds the truth, and excludes 0.

    The third figure is how often there is none, since chance has left a hole in the labels.
    """
    rng, both, found = np.random.default_rng(8), (population, less_accurate(population, points)), []
    model = model_of(*(each.draw(rng, 3000) for each in both), labels=RANDOM, window="2000")
    for _ in range(runs):
        driver = Driver(model)
        for share in (0.1, 0.3, 0.5, 0.9):
            labels = rng.choice(population.classes, ROWS_A_DAY, p=population.mix)
            versions = (rng.random(ROWS_A_DAY) < share).astype(int)
            truths = cells(labels, rng.random(ROWS_A_DAY) < labelled)
            driver.now += DAY
            scores = versioned(rng, both, labels, versions)
            driver.tracker.add(batch_with(scores, versions, truths=truths), driver.now, "http")
        own = driver.tick().versions["v1"]
        lower, upper = own.accuracy_change_lower, own.accuracy_change_upper
        if lower is not None:
            truth = accuracy(both[1]) - accuracy(both[0])
            found.append([lower <= truth <= upper, lower * upper > 0])
    return *np.mean(found, axis=0), 1 - len(found) / runs
