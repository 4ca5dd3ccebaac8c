"""Whether the intervals of calendar periods hold."""

import numpy as np

from monitor.ledger.calendar import Period
from tests.driver import batch_of, column, model_for, periods_of

DAY = 86400.0
START = 20_000 * DAY


def days_of(model, scores, days, labels=None, by="1d"):
    """The reports on rows whose days are given. `labels` has -1 for a row without one."""
    cells = {} if labels is None else {"truths": ["" if k < 0 else f"c{k}" for k in labels]}
    batch = batch_of(scores, START + DAY * days, **cells)
    return periods_of(model, [batch], Period.parse(by), 2 * START)[0]


def holds(reports, truths):
    """For the share and for its change: coverage, the interval's width, and the error."""
    found = []
    for fields, actual, among in (
        (("prevalence", "lower", "upper"), truths, reports),
        (("change", "change_lower", "change_upper"), np.diff(truths, axis=0), reports[1:]),
    ):
        value, lower, upper = (np.array([column(each, f) for each in among]) for f in fields)
        inside = (lower <= actual) & (actual <= upper)
        found += [inside.mean(), (upper - lower).mean(), np.abs(value - actual).mean()]
    return found


def under_label_shift(population, references, rows, labelled=0.0, periods=8):
    rng, found = np.random.default_rng(0), []
    for _ in range(references):
        settings = {"labels": {"sampling": "random"}} if labelled else {}
        model = model_for(*population.draw(rng, population.reference_rows), **settings)
        mixes = np.array([population.shifted(rng, "mild") for _ in range(periods)])
        scores, labels = map(
            np.concatenate, zip(*(population.draw(rng, rows, mix) for mix in mixes), strict=True)
        )
        labels = np.where(rng.random(len(labels)) < labelled, labels, -1) if labelled else None
        found.append(holds(days_of(model, scores, np.arange(len(scores)) // rows, labels), mixes))
    return np.mean(found, axis=0)


def on_a_stream(population, rows, labelled, draws=4):
    """Consecutive runs of the pool are the days, and their realised shares the truth."""
    rng, windows = np.random.default_rng(0), population.windows(rows)
    settings = {"labels": {"sampling": "random"}} if labelled else {}
    model, found = model_for(*population.reference, **settings), []
    scores, labels = map(np.concatenate, zip(*windows, strict=True))
    truths = np.array([population.shares(own) for _, own in windows])
    for _ in range(draws if labelled else 1):
        cells = np.where(rng.random(len(labels)) < labelled, labels, -1) if labelled else None
        found.append(holds(days_of(model, scores, np.arange(len(scores)) // rows, cells), truths))
    return np.mean(found, axis=0)
