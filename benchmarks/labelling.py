"""Weights, the label queue, a cold start from chosen rows, and the user's threshold."""

import numpy as np

from benchmarks.populations import geometric_mean, print_table, real_populations
from monitor.batch import Batch, Label
from monitor.config.values import DAY
from monitor.quantify.choosing import choose
from tests.driver import Driver, column, plan_for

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
            plan = plan_for(*population.draw(rng, population.reference_rows), window="1h")
        scores, labels = population.draw(rng, rows, mix)
        kept, weights = log(rng, scores, labels, rare)
        report = Driver(plan).tick(scores[kept], weights=weights[kept])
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
    driver = Driver(plan_for(*reference, window=str(rows), labels=labels))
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
            report = Driver(plan_for(*reference, window="1h")).tick(window)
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
        plan = plan_for(*population.draw(rng, population.reference_rows), **settings)
        mix = population.with_odds(rare, 1 / 4 if draw % 2 else 4)
        share = Driver(plan).tick(population.draw(rng, WINDOW, mix)[0]).classes[f"c{rare}"]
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


def weights_table(populations):
    rows = []
    for name, log in LOGS.items():
        truth, bias, held, misfit = np.transpose([weighted(each, log, 100) for each in populations])
        biases = (f"{np.mean(bias / truth):+.1%}", f"{np.abs(bias / truth).max():.1%}")
        rows.append(
            [name, *biases, *(f"{x:.1%}" for x in (held.mean(), held.min(), misfit.mean()))]
        )
    header = ["Log", "Relative bias", "Largest", "Coverage", "Lowest", "Misfit"]
    print_table("Weights: the rarest class of ten sets, at doubled odds", header, rows)


def queue_table(populations, runs=25):
    from benchmarks.peers import ppi

    found = {each.name: queued(each, runs, ppi) for each in populations}
    columns = np.transpose(list(found.values()))
    found["all"] = [*map(geometric_mean, columns[:4]), *columns[4:].mean(axis=1)]
    rows = [
        [name, *(f"{x:.2f}" for x in row[:4]), *(f"{x:.1%}" for x in row[4:6]), f"{row[6]:.0f}"]
        for name, row in found.items()
    ]
    header = [
        "Set",
        "Audit: random",
        "Audit: ppi-python",
        "Estimate: random",
        "Estimate: ppi-python",
    ]
    header += ["Audit's coverage", "Estimate's coverage", "Labels a day"]
    print_table("The queue: how many times as many labels give the same error", header, rows)


def cold_start_table(populations, draws=200):
    rows = []
    for each in populations:
        for factor in (1, 4) if each.classes == 2 and each.mix.min() < RARE else ():
            widths, held, errors = cold_start(each, draws, factor)
            points = (f"{100 * x:.2f}" for x in (*widths, *errors))
            ratio = f"{widths[0] / widths[1]:.2f}"
            rows.append([each.name, factor, ratio, *points, *(f"{x:.1%}" for x in held)])
    header = ["Set", "Odds times", "Width over random's", "Width", "Random's", "Error", "Random's"]
    header += ["Coverage", "Random's"]
    print_table("A cold start from 400 chosen labels, in points", header, rows)


def threshold_table(populations):
    rows = []
    for each in populations:
        rare = int(each.mix.argmin())
        if each.mix[rare] * each.reference_rows >= 200:
            for threshold in (0.1, 0.5, 0.9):
                if np.sum(each.reference[0][:, rare] >= threshold) < 20:
                    continue
                errors = (f"{100 * x:.1f}" for x in at_threshold(each, threshold, 30))
                rows.append([each.name, threshold, *errors])
    header = ["Set", "Threshold", "Rise: precision", "Rise: recall", "Fall: precision"]
    header += ["Fall: recall", "Precision lacking at the restoring threshold"]
    print_table("Mean error in points, after a fourfold rise or fall in odds", header, rows)


def main():
    populations = real_populations()
    for table in (weights_table, queue_table, cold_start_table, threshold_table):
        table(populations)
