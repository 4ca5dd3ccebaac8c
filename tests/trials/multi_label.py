"""A real multi-label model, beside a model of two classes for each of its classes."""

import numpy as np
import pandas as pd

from monitor.config.model import ModelConfig
from monitor.model import fit_model
from monitor.reference import Reference
from tests.driver import Driver, model_for
from tests.support import dataset

WINDOW, FACTORS = 2000, (1 / 3, 3)


def emotions():
    """The classes, every row's scores and labels, and how many rows the reference has."""
    folder = dataset("../guards/goemotions")
    parts = [pd.read_csv(folder / f"{part}.csv.gz") for part in ("reference", "pool")]
    table, rows = pd.concat(parts), len(parts[0])
    classes = tuple(name[2:] for name in table if name.startswith("p_"))
    scores, labels = (table[[f"{at}_{c}" for c in classes]].to_numpy() for at in ("p", "label"))
    return classes, scores, labels, rows


def pair(scores):
    return np.c_[1 - scores, scores]


def figures(report, names):
    return [[(c := report.classes[name]).prevalence, c.lower, c.upper] for name in names]


def shifted_in_turn(references):
    """By window and class: the figures, those of separate models, the truth, and which moved."""
    (classes, scores, labels, size), rng, found = emotions(), np.random.default_rng(0), []
    config = ModelConfig(reference="unread", window=str(WINDOW))
    for _ in range(references):
        own = rng.integers(len(labels), size=size)
        model = fit_model("m", config, Reference(classes, scores[own], labels[own]))
        apart = [
            model_for(pair(scores[own, at]), labels[own, at], window=str(WINDOW))
            for at in range(len(classes))
        ]
        for moved, factor in ((at, f) for at in range(len(classes)) for f in FACTORS):
            chances = np.where(labels[:, moved], factor, 1.0)
            chances /= chances.sum()
            window = scores[rng.choice(len(labels), WINDOW, p=chances)]
            theirs = [
                figures(Driver(each).tick(pair(window[:, at])), ["c1"])[0]
                for at, each in enumerate(apart)
            ]
            ours = figures(Driver(model).tick(window), classes)
            found.append((ours, theirs, chances @ labels, np.arange(len(classes)) == moved))
    return [np.array(column) for column in zip(*found, strict=True)]


def holds(figures, truths):
    return (figures[..., 1] <= truths) & (truths <= figures[..., 2])
