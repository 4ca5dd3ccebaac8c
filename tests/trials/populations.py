"""Labelled scores to draw references and windows from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.config.model import ModelConfig
from monitor.formats.tables.reference import read_reference
from tests.support import DATA, draw

STREAMS = ("tweets_stream_lr", "occupancy_stream_lr", "elec2_stream_hgb", "weather_stream_nb")
# These came after the estimator's and the detector's constants were chosen.
NEWER_STREAMS = ("crisis_tweets", "elderly_activity", "kdd99", "rodents", "spam")
MORE_STREAMS = DATA.parent / "streams"


@dataclass
class Population:
    """A set's reference and pool, joined. The reference's rows come first."""

    name: str
    scores: np.ndarray
    labels: np.ndarray
    reference_rows: int

    @classmethod
    def read(cls, name, folder=DATA):
        files = [folder / name / f"{part}.csv.gz" for part in ("reference", "pool")]
        reference, pool = (read_reference(ModelConfig(reference=file)) for file in files)
        scores = np.vstack([reference.scores, pool.scores])
        labels = np.concatenate([reference.labels, pool.labels])
        return cls(name, scores / scores.sum(axis=1, keepdims=True), labels, len(reference.labels))

    @classmethod
    def generated(cls, mix, reference_rows=3000, **model):
        scores, labels = draw(np.random.default_rng(0), mix, 60_000, **model)
        return cls(f"generated, {len(mix)} classes", scores, labels, reference_rows)

    @property
    def classes(self):
        return self.scores.shape[1]

    @property
    def reference(self):
        return self.scores[: self.reference_rows], self.labels[: self.reference_rows]

    def windows(self, rows):
        """The pool's scores and labels, in order, in whole windows."""
        starts = range(self.reference_rows, len(self.labels) - rows + 1, rows)
        return [(self.scores[at : at + rows], self.labels[at : at + rows]) for at in starts]

    @cached_property
    def mix(self):
        return self.shares(self.labels)

    def shares(self, labels):
        return np.bincount(labels, minlength=self.classes) / len(labels)

    def draw(self, rng, rows, mix=None):
        """Scores and labels, with replacement."""
        labels = rng.choice(self.classes, rows, p=self.mix if mix is None else mix)
        order, counts = self._by_class
        picks = order[(counts.cumsum() - counts)[labels] + rng.integers(counts[labels])]
        return self.scores[picks], labels

    @cached_property
    def _by_class(self):
        return self.labels.argsort(), np.bincount(self.labels)

    def shifted(self, rng, strength):
        """Mild: each share times a log-normal factor of spread 0.5. Strong: any mix at all."""
        if strength == "strong":
            return rng.dirichlet(np.ones(self.classes))
        mix = self.mix * rng.lognormal(0, 0.5, self.classes)
        return mix / mix.sum()

    def with_odds(self, index, factor):
        mix = self.mix.copy()
        mix[index] *= factor
        return mix / mix.sum()


def real_populations():
    return [Population.read(folder.name) for folder in sorted(DATA.iterdir()) if folder.is_dir()]


def real_streams():
    """The sets that are in time order."""
    more = sorted(folder.name for folder in MORE_STREAMS.iterdir() if folder.is_dir())
    return [*(Population.read(name, MORE_STREAMS) for name in more), *map(Population.read, STREAMS)]


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))
