"""Trials on streams in time order, played through the daemon's own tracker."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.batch import Label
from monitor.quantify.estimator import under_label_shift
from tests.driver import MOMENT, Driver, batch_of, column, model_for
from tests.trials.populations import Population

WINDOW = 1000
LABELLED = 0.02
PURE_WINDOWS, PURE_SPREAD, PURE_MEMORY = 24, 0.6, 0.7
WAVE_ODDS, WAVE_WINDOWS, WAVE_EVERY = 4, (5, 6), 8


class Result(NamedTuple):
    """In points, but for the coverage."""

    error: float
    coverage: float
    width: float
    interval_score: float  # Winkler's: the width, and 40 times any miss


@dataclass(eq=False)
class Trial:
    reference: tuple
    windows: list  # of scores and labels
    judged: tuple = (slice(None), slice(None))  # windows and classes

    @classmethod
    def real(cls, stream, rows=WINDOW):
        return cls(stream.reference, stream.windows(rows))

    @classmethod
    def pure(cls, stream, rng, rows=WINDOW, reference_rows=None):
        """Label shift by construction: each class's log-share wanders."""
        source = Population(stream.name, *stream.reference, stream.reference_rows)
        drift, windows = rng.normal(0, PURE_SPREAD, source.classes), []
        for _ in range(PURE_WINDOWS):
            mix = source.mix * np.exp(drift)
            windows.append(source.draw(rng, rows, mix / mix.sum()))
            fresh = rng.normal(0, PURE_SPREAD * np.sqrt(1 - PURE_MEMORY**2), source.classes)
            drift = PURE_MEMORY * drift + fresh
        return cls(source.draw(rng, reference_rows or stream.reference_rows), windows)

    @classmethod
    def wave(cls, stream, rng):
        """The real stream, with waves of its rarest class. Only those are judged."""
        windows, rare = stream.windows(WINDOW), int(np.bincount(stream.reference[1]).argmin())
        waves = [at for at in range(len(windows)) if at % WAVE_EVERY in WAVE_WINDOWS]
        for at in waves:
            scores, labels = windows[at]
            odds = np.where(labels == rare, WAVE_ODDS, 1)
            picks = rng.choice(WINDOW, WINDOW, p=odds / odds.sum())
            windows[at] = scores[picks], labels[picks]
        return cls(stream.reference, windows, (waves, rare))

    @property
    def classes(self):
        return self.reference[0].shape[1]

    def shares(self, labels):
        return np.bincount(labels, minlength=self.classes) / len(labels)

    def model(self, **settings):
        return model_for(*self.reference, window=str(len(self.windows[0][1])), **settings)

    @cached_property
    def quantifier(self):
        return self.model().quantifier

    def each(self, method):
        """What a method says of each window's scores."""
        return np.array([method(scores) for scores, _ in self.windows])

    @cached_property
    def label_shift(self):
        """Each window's estimate and interval, if label shift is taken on trust."""

        def on_trust(scores):
            _, profile, sums = self.quantifier.anchored(self.quantifier.scored(scores))
            return np.array(under_label_shift(profile, sums).shares)[:, 0]

        return self.each(on_trust)

    @cached_property
    def mean_score(self):
        return self.each(lambda scores: self.quantifier.calibration.apply(scores).mean(axis=0))

    def chosen(self, seed):
        """For each window, the rows that get a label."""
        rng = np.random.default_rng(seed)
        return [np.flatnonzero(rng.random(len(labels)) < LABELLED) for _, labels in self.windows]

    def reports(self, ticks=1, chosen=None, late=0):
        """The report at each window's end. Labels of the `chosen` rows come `late` by windows."""
        driver = Driver(self.model(**({"labels": {"sampling": "random"}} if chosen else {})))
        for at, (scores, _) in enumerate(self.windows):
            for part in np.array_split(np.arange(len(scores)), ticks):
                driver.now += 10
                ids = {"ids": [f"{at}-{row}" for row in part]} if chosen else {}
                driver.add(scores[part], **ids)
                if chosen and (then := at - late) >= 0:
                    truths = self.windows[then][1]
                    due = np.intersect1d(chosen[then], part)
                    sent = tuple(Label(0, f"{then}-{row}", f"c{truths[row]}") for row in due)
                    batch = replace(batch_of(scores[:0]), labels=sent)
                    driver.tracker.add(batch, driver.now - MOMENT, "http")
                report = driver.tick(seconds=0)
            yield report

    def tracked(self, **how):
        fields = ("prevalence", "lower", "upper")
        return np.array([[column(report, f) for f in fields] for report in self.reports(**how)])

    def misses(self, said):
        """Judge (windows, classes) shares, or (windows, 3, classes) shares with their intervals."""
        said = said if said.ndim == 3 else np.stack([said] * 3, axis=1)
        truth = np.array([self.shares(labels) for _, labels in self.windows])
        windows, classes = self.judged
        share, lower, upper, truth = (
            100 * part[windows][:, classes] for part in (*said.transpose(1, 0, 2), truth)
        )
        outside = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
        width = (upper - lower).mean()
        return Result(
            np.abs(share - truth).mean(),
            np.mean(outside < 1e-6),
            width,
            width + 40 * outside.mean(),
        )


def mean_result(results):
    return Result(*np.mean(list(results), axis=0))
