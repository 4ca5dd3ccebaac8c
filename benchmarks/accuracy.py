"""Error beside the peers', the published CIFAR-10 table, and expected accuracy."""

import time
from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.printing import print_table
from monitor import Quantifier
from tests.driver import Driver, model_for
from tests.trials.populations import Population, geometric_mean, real_populations

REFERENCES = 15
WINDOWS = [(rows, shift) for rows in (1000, 5000, 50_000) for shift in ("mild", "strong")]
KDEY_ROWS = 1000  # larger windows take it minutes
PUBLISHED = {0.1: 0.00044, 1.0: 0.00081}


def methods(population, reference, labels):
    quantifier = Quantifier.from_reference(reference, labels, range(population.classes))
    return {
        "ours": lambda scores: quantifier.estimate(scores).prevalence,
        "mlquantify EMQ": partial(peers.mlquantify_emq, reference, labels),
        "EMQ with BCTS": peers.emq_with_bcts(reference, labels),
        "QuaPy KDEy": peers.kdey(reference, labels),
        "classify and count": lambda scores: population.shares(scores.argmax(axis=1)),
        "MLPE": lambda _: population.shares(labels),
    }


def errors(population):
    """Mean absolute error and seconds, by method and window."""
    rng, found = np.random.default_rng(10), defaultdict(list)
    for _ in range(REFERENCES):
        fitted = methods(population, *population.draw(rng, population.reference_rows))
        for rows, shift in WINDOWS:
            scores, labels = population.draw(rng, rows, population.shifted(rng, shift))
            for name, method in fitted.items():
                if name != "QuaPy KDEy" or rows == KDEY_ROWS:
                    began, estimate = time.perf_counter(), method(scores)
                    seconds = time.perf_counter() - began
                    error = np.abs(estimate - population.shares(labels)).mean()
                    found[name, rows, shift].append((error, seconds))
    return {key: np.mean(values, axis=0) for key, values in found.items()}


def print_errors(populations):
    found = [errors(each) for each in populations]

    def ratio(peer, sets=found, rows=None):
        cases = [key[1:] for key in found[0] if key[0] == peer and rows in (None, key[1])]
        return geometric_mean(s["ours", *c][0] / s[peer, *c][0] for s in sets for c in cases)

    table = []
    for name in dict.fromkeys(key[0] for key in found[0]):
        error, seconds = np.exp(np.log([s[name, 1000, "mild"] for s in found]).mean(axis=0))
        table.append(
            [
                *(name, f"{100 * error:.2f}", f"{1000 * seconds:.2f}", f"{ratio(name):.2f}"),
                f"{ratio(name, rows=50_000):.2f}" if name != "QuaPy KDEy" else "",
                f"{max(ratio(name, [each]) for each in found):.2f}",
            ]
        )
    header = ["Method", "Error at 1,000 rows, mild shift, points", "Its time, ms"]
    print_table("Error", [*header, "Ours over it", "At 50,000 rows", "Worst set"], table)


def print_cifar():
    population, rng, rows = Population.read("cifar10_alexandari"), np.random.default_rng(11), []
    for alpha, published in PUBLISHED.items():
        found = []
        for _ in range(100):
            reference = population.draw(rng, 4000)
            ours, prior = Quantifier.from_reference(*reference), population.shares(reference[1])
            theirs = peers.emq_with_bcts(*reference)
            for _ in range(5):
                scores, labels = population.draw(rng, 4000, rng.dirichlet(np.full(10, alpha)))
                estimates = np.array([ours.estimate(scores).prevalence, theirs(scores)])
                found.append((((estimates - population.shares(labels)) / prior) ** 2).mean(axis=1))
        rows.append([alpha, *(f"{v:.5f}" for v in (*np.median(found, axis=0), published))])
    header = ["Dirichlet alpha", "Ours", "EM + BCTS, same draws", "EM + BCTS, figure to meet"]
    print_table("CIFAR-10: median squared error of the class weights", header, rows)


def print_expected_accuracy(populations):
    rng, rows, ratios = np.random.default_rng(12), [], []
    for population in populations:
        found = []
        for _ in range(6):
            reference = population.draw(rng, population.reference_rows)
            model, theirs = model_for(*reference), peers.cbpe(*reference, 5000)
            drawn = [
                population.draw(rng, 5000, population.shifted(rng, "strong")) for _ in range(10)
            ]
            actual = [np.mean(scores.argmax(axis=1) == labels) for scores, labels in drawn]
            ours = [Driver(model).tick(scores).expected_accuracy for scores, _ in drawn]
            estimates = np.array([ours, theirs(np.vstack([scores for scores, _ in drawn]))])
            found.append(np.abs(estimates - actual).mean(axis=1))
        ours, theirs = 100 * np.mean(found, axis=0)
        ratios.append(ours / theirs)
        rows.append([population.name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"])
    rows.append(["pooled", "", "", f"{geometric_mean(ratios):.2f}"])
    title = "Error of expected accuracy under strong shift, points"
    print_table(title, ["Set", "Ours", "NannyML CBPE", "Ratio"], rows)


def main():
    populations = real_populations()
    print_errors(populations)
    print_cifar()
    print_expected_accuracy(populations)
