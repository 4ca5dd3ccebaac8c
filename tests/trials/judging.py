"""Labels as teams get them: from a judge, or never for the rows that were blocked."""

import numpy as np

from monitor.config.values import DAY
from tests.driver import Driver, batch_of, column, give_history, model_for
from tests.trials import guards
from tests.trials.streams import WINDOW, Trial

JUDGED, CHECKED = 0.1, 0.005  # of the rows
RANDOM = {"sampling": "random"}


def cells(labels, chosen):
    return np.where(chosen, np.char.add("c", labels.astype(str)), "")


def careless(rng, labels, classes, wrong=0.12):
    """A judge that names any class at all, some of the time."""
    guesses = rng.integers(classes, size=len(labels))
    return np.where(rng.random(len(labels)) < wrong, guesses, labels)


# How often each names any class at all, in the stream's first half and in its second.
JUDGES = {"biased": (0.12, 0.12), "useless": (1, 1), "bias changes halfway": (0.12, 0.4)}


def reports(trial, seed, checked=CHECKED, judge=None):
    """One for each window, a day apart. The true labels lie among the judge's rows."""
    luck, rng = map(np.random.default_rng, ([seed, 0], [seed, 1]))
    driver = Driver(trial.model(labels=RANDOM))
    for at, (scores, labels) in enumerate(trial.windows):
        throws = luck.random(len(labels))
        given = {"truths": cells(labels, throws < checked)}
        if judge:
            said = careless(rng, labels, trial.classes, JUDGES[judge][2 * at // len(trial.windows)])
            given["judged"] = cells(said, throws < JUDGED)
        yield driver.tick(scores, seconds=DAY, **given)


def shares(found):
    return np.array([[column(each, f) for f in ("prevalence", "lower", "upper")] for each in found])


def on_stream(stream, seeds, judged=slice(None), **how):
    """The mean `Result`, over the windows that are `judged`."""
    trial = Trial(stream.reference, stream.windows(WINDOW), (judged, slice(None)))
    return np.mean([trial.misses(shares(reports(trial, s, **how))) for s in range(seeds)], axis=0)


def halving(stream):
    """The interval's width with as many labels as the reports ask for, over that with none."""
    trial = Trial.real(stream)
    plain = list(reports(trial, 0, checked=0))
    if not (asked := [each.labels_to_halve for each in plain if each.labels_to_halve]):
        return np.nan
    taught = reports(trial, 0, checked=np.median(asked) / WINDOW)
    before, after = (np.ptp(shares(each), axis=1).max(axis=1) for each in (plain, taught))
    return np.median(after / before)


def blocked(
    population, share, *, fault, labelled, runs, windows=6, rows=5000, hole=False, told=False
):
    """Coverage for the rarest class, when its top `share` of rows never gets a label.

    With a `fault`, as many honest rows again come with such scores in the later windows. With a
    `hole`, the reference lacks the blocked rows too. If `told`, the config has the threshold.
    """
    rng, rare, held = np.random.default_rng(7), int(population.mix.argmin()), []
    edge = np.quantile(population.scores[:, rare], 1 - share)
    high = population.scores[population.scores[:, rare] >= edge]
    settings = {"threshold": float(edge), "positive_class": f"c{rare}"} if told else {}
    settings |= {"window": str(rows), "labels": RANDOM}
    for _ in range(runs):
        scores, labels = population.draw(rng, population.reference_rows)
        kept = (scores[:, rare] < edge) | (not hole)
        driver = Driver(model_for(scores[kept], labels[kept], **settings))
        for at in range(windows):
            scores, labels = population.draw(rng, rows)
            if late := at >= windows / 2:
                hit = (rng.random(rows) < share * fault) & (labels != rare)
                scores[hit] = rng.choice(high, hit.sum())
            chosen = (scores[:, rare] < edge) & (rng.random(rows) < labelled)
            found = driver.tick(scores, truths=cells(labels, chosen)).classes[f"c{rare}"]
            held += [found.lower <= np.mean(labels == rare) <= found.upper] * late
    return np.mean(held)


def labelled_past(stream):
    """The `Result` with no labels, and with the reference's rows as a labelled past."""
    trial, (scores, labels) = Trial.real(stream), stream.reference
    driver = Driver(trial.model(labels=RANDOM))
    times = driver.now - DAY * np.arange(len(labels), 0, -1) / WINDOW
    give_history(driver.tracker, [batch_of(scores, times, truths=cells(labels, True))], driver.now)
    taught = (driver.tick(scores, seconds=DAY) for scores, _ in trial.windows)
    return trial.misses(shares(reports(trial, 0, checked=0))), trial.misses(shares(taught))


def real_judge(runs, ppi, labels=100, rows=2000, reference_rows=200):
    """How many plain labels would be as near the truth: as we are without the judge, as we are
    with it, and as `ppi` is with it.

    The weaker language model's grade is the model, and the better one labels every row. The mix is
    any at all.
    """
    better, weaker = (guards.judge(name, yes_or_no=True) for name in guards.JUDGES)
    grades, truths = weaker.scores[:, 0], weaker.labels
    said = 1 * (better.scores[:, 0] >= guards.RELEVANT)
    scores = np.c_[3.5 - grades, 0.5 + grades] / 4
    rng, errors = np.random.default_rng(9), []
    for _ in range(runs):
        kept = rng.integers(len(truths), size=reference_rows)
        model = model_for(scores[kept], truths[kept], labels=RANDOM, window=str(rows))
        odds = np.where(truths, rng.lognormal(0, 1), 1)
        own = rng.choice(len(truths), rows, p=odds / odds.sum())
        known, truth = np.arange(rows) < labels, truths[own].mean()
        given = {"truths": cells(truths[own], known)}
        found = [
            Driver(model).tick(scores[own], **given, **more).classes["c1"].prevalence
            for more in ({}, {"judged": cells(said[own], True)})
        ]
        judged = np.eye(2)[said[own]]
        found.append(ppi(judged[known], truths[own][known], judged[~known])[0, 1])
        errors.append([truth * (1 - truth), *np.square(np.subtract(found, truth))])
    variance, *squares = np.mean(errors, axis=0)
    return 1 / (np.array(squares) / variance + 1 / rows)
