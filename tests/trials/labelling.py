"""Weights, the queue, a cold start and a threshold, on real scores."""

import numpy as np

from monitor.batch import Batch, Label
from monitor.config.values import DAY
from monitor.quantify.choosing import choose
from tests.driver import Driver, column, model_for

WINDOW = 20_000
RARE = 0.05  # A set with a class under this share is a rare-class set.
PER_DAY, VISITS = 400, 4  # labels from the queue, and how often a day people come to it


def holds(report, truth, prefix=""):
    lower, upper = (column(report, f"{prefix}{end}") for end in ("lower", "upper"))
    return (lower <= truth) & (truth <= upper)


def width(report):
    return column(report, "upper") - column(report, "lower")


def logged_by_score(rng, scores, labels, rare):
    """Every flagged row, and a tenth of the rest."""
    chances = np.where(scores[:, rare] >= np.quantile(scores[:, rare], 0.95), 1, 0.1)
    return rng.random(len(scores)) < chances, 1 / chances


def lognormal_views(rng, scores, labels, rare):
    return slice(None), np.ceil(rng.lognormal(1, 2, len(scores)))


def pareto_views(rng, scores, labels, rare):
    return slice(None), np.ceil(rng.pareto(1.2, len(scores)) + 1)


def views_by_class(rng, scores, labels, rare):
    return slice(None), rng.lognormal(0, 1.5, len(scores)) * np.where(labels == rare, 4, 1)


LOGS = {
    "sampled by score": logged_by_score,
    "log-normal views": lognormal_views,
    "Pareto views": pareto_views,
    "four times the views for the class": views_by_class,
}


def weighted(population, log, draws, rows=WINDOW):
    """For the rarest class: the true share, the mean error on the rows, coverage and misfit."""
    rng, rare, found = np.random.default_rng(1), int(population.mix.argmin()), []
    mix = population.with_odds(rare, 2)
    truth = population.with_odds(rare, 8) if log is views_by_class else mix
    for draw in range(draws):
        if draw % 4 == 0:
            model = model_for(*population.draw(rng, population.reference_rows), window="1h")
        scores, labels = population.draw(rng, rows, mix)
        kept, weights = log(rng, scores, labels, rare)
        report = Driver(model).tick(scores[kept], weights=weights[kept])
        own = np.average(labels == rare, weights=None if log is logged_by_score else weights)
        found.append(
            [report.classes[f"c{rare}"].prevalence - own, holds(report, truth)[rare], report.misfit]
        )
    return truth[rare], *np.mean(found, axis=0)


def send_labels(driver, labels):
    """`labels` maps ids to class indexes."""
    sent = tuple(Label(0, name, f"c{truth}") for name, truth in labels.items())
    nothing = np.empty((0, len(driver.tracker.model.classes)), np.float32)
    batch = Batch(nothing, np.empty(0), np.empty(0, int), labels=sent)
    driver.tracker.add(batch, driver.now, "http")


def queue_days(population, rng, days, rows=WINDOW, pick=list):
    """For each day but the first: its report, scores and labels. People `pick` from the queue."""
    labels = {"sampling": "queue", "per_day": PER_DAY}
    reference = population.draw(rng, population.reference_rows)
    driver = Driver(model_for(*reference, window=str(rows), labels=labels))
    mix, stem = population.shifted(rng, "mild"), rng.integers(2**32)
    scores, truths = population.draw(rng, days * rows, mix)
    for visit, part in enumerate(np.split(np.arange(days * rows), days * VISITS), 1):
        times = driver.now + np.linspace(1, DAY / VISITS, len(part))
        driver.now = times[-1]
        driver.add(scores[part], times, ids=[f"{stem}-{row}" for row in part.tolist()])
        picked = pick(driver.tracker.inbox.queue())
        send_labels(driver, {name: truths[int(name.partition("-")[2])] for name in picked})
        if visit % VISITS == 0:
            report, day = driver.tick(seconds=0), slice(part[-1] + 1 - rows, part[-1] + 1)
            if visit > VISITS:
                yield report, scores[day], truths[day], mix


def queued(population, runs, ppi):
    """The labels that each peer needs to match the audit, over ours; and to match the estimate."""
    rng, errors, held, counts = np.random.default_rng(2), [], [], []
    for _ in range(runs):
        for report, scores, truths, mix in queue_days(population, rng, 7):
            truth, count = population.shares(truths), report.audit_labels
            plain = truth * (1 - truth) * (1 / count - 1 / len(truths))
            own = (np.square(column(report, field) - truth) for field in ("audited", "prevalence"))
            peer = ppi_variance(ppi, scores, truths, count, rng)
            errors.append([each.sum() for each in (plain, peer, *own)])
            held.append([holds(report, mix, prefix).mean() for prefix in ("audited_", "")])
            counts.append(count)
    plain, peer, audit, estimate = np.mean(errors, axis=0)
    needs = (plain / audit, peer / audit, plain / estimate, peer / estimate)
    return *needs, *np.mean(held, axis=0), np.mean(counts)


def ppi_variance(ppi, scores, truths, count, rng):
    """Its squared error for each class, from so many random labels."""
    truth, errors = np.bincount(truths, minlength=scores.shape[1]) / len(truths), []
    for _ in range(max(20 // scores.shape[1], 1)):
        labelled, others = np.split(rng.permutation(len(truths)), [count])
        errors.append(ppi(scores[labelled], truths[labelled], scores[others])[0] - truth)
    return np.square(errors).mean(axis=0)


def cold_start(population, draws, factor, labels=400):
    """For the rarest class, from chosen and from random labels: the width, coverage and error."""
    rng, rare, found = np.random.default_rng(3), int(population.mix.argmin()), []
    mix = population.with_odds(rare, factor)
    for _ in range(draws):
        scores, truths = population.draw(rng, WINDOW)
        rows, chances = choose(scores, np.ones(WINDOW), labels, rng)
        window = population.draw(rng, WINDOW, mix)[0]
        references = [(scores[rows], truths[rows], 1 / chances), (scores[:labels], truths[:labels])]
        for reference in references:
            report = Driver(model_for(*reference, window="1h")).tick(window)
            error = np.abs(column(report, "prevalence") - mix)
            found.append([each[rare] for each in (width(report), holds(report, mix), error)])
    found = np.reshape(found, (draws, 2, 3))
    return np.median(found[..., 0], axis=0), *found[..., 1:].mean(axis=0).T


def at_threshold(population, threshold, draws):
    """Mean errors of precision and recall, and the precision that the restoring threshold lacks."""
    rng, rare, found = np.random.default_rng(4), int(population.mix.argmin()), []

    def true(mix, at):
        above = np.bincount(population.labels, population.scores[:, rare] >= at)
        above = mix * above / np.bincount(population.labels)
        return np.array([above[rare] / above.sum(), above[rare] / mix[rare]])

    before = true(population.mix, threshold)[0]
    settings = {"window": "1h", "threshold": threshold, "positive_class": f"c{rare}"}
    for draw in range(draws):
        model = model_for(*population.draw(rng, population.reference_rows), **settings)
        mix = population.with_odds(rare, 1 / 4 if draw % 2 else 4)
        share = Driver(model).tick(population.draw(rng, WINDOW, mix)[0]).classes[f"c{rare}"]
        said = np.array([share.expected_precision, share.expected_recall], float)
        restoring = share.restoring_threshold
        lacking = np.nan if restoring is None else max(before - true(mix, restoring)[0], 0)
        found.append([*(said - true(mix, threshold)), lacking])
    found = np.abs(found)
    return (
        *np.nanmean(found[::2, :2], axis=0),
        *np.nanmean(found[1::2, :2], axis=0),
        np.nanmean(found[:, 2]),
    )
