"""The estimate on eleven streams in time order: as they are, under pure shift, and with waves.

Each stream is measured with the constants that do best on the other ten.
"""

from contextlib import ExitStack
from functools import cache, partial
from itertools import product
from unittest.mock import patch

import numpy as np

from benchmarks import peers
from benchmarks.printing import print_table
from monitor.quantify import hedge, teaching
from tests.trials.populations import geometric_mean, real_streams
from tests.trials.streams import PURE_WINDOWS, WINDOW, Trial, mean_result

# Waves, labels and pure streams are drawn this often, and more often to reach so many windows.
DRAWS, WINDOWS = 3, 200
LAST_LABELS = 50
# The candidates, around the product's own values.
HEDGES = [
    ((hedge, "CAUTION", hedge.CAUTION * more), (hedge, "UNSEEN_DRIFT", hedge.UNSEEN_DRIFT * wider))
    for more, wider in product([1, 0.5, 2], [1, 0.75, 1.33])
]
TEACHINGS = [
    ((teaching, "DRIFT_SIZES", tuple(factor * size for size in teaching.DRIFT_SIZES)),)
    for factor in (1, 0.6, 1.6)
]
# Which rows each trial has, and how they are played. With `late`, some get labels.
TRIALS = {
    "real": ("real", {}),
    "real, ten ticks a window": ("real", {"ticks": 10}),
    "real, windows of 300": ("small", {}),
    "real, windows of 3,000": ("large", {}),
    "wave": ("wave", {}),
    "pure": ("pure", {}),
    "pure, ten ticks a window": ("pure", {"ticks": 10}),
    "pure, windows of 50,000 on a reference of 2,000": ("huge", {}),
    "real, 2% labelled": ("real", {"late": 0}),
    "real, 2% labelled, ten ticks a window": ("real", {"late": 0, "ticks": 10}),
    "real, 2% labelled three windows late": ("real", {"late": 3}),
    "wave, 2% labelled": ("wave", {"late": 0}),
    "pure, 2% labelled": ("pure", {"late": 0}),
}
LABELLED, LATE = "real, 2% labelled", "real, 2% labelled three windows late"


class Bench:
    """One stream's trials."""

    def __init__(self, stream):
        self.stream, self._kept = stream, cache(self._draw)
        self.ours, self.other = cache(self._ours), cache(self._judge)

    def _draw(self, kind, seed):
        stream, rng = self.stream, np.random.default_rng(seed)
        return {
            "real": lambda: Trial.real(stream),
            "small": lambda: Trial.real(stream, 300),
            "large": lambda: Trial.real(stream, 3000),
            "wave": lambda: Trial.wave(stream, rng),
            "pure": lambda: Trial.pure(stream, rng),
            "huge": lambda: Trial.pure(stream, rng, 50_000, 2000),
        }[kind]()

    def runs(self, name):
        """Each draw's trial, and how to play it."""
        kind, how = TRIALS[name]
        fixed = kind in ("real", "small", "large")
        windows = PURE_WINDOWS if kind in ("pure", "huge") else len(self.stream.windows(WINDOW))
        draws = 1 if fixed and "late" not in how else max(DRAWS, WINDOWS // windows)
        for seed in range(draws):
            trial = (self._draw if kind == "huge" else self._kept)(kind, 0 if fixed else seed)
            yield trial, how | ({"chosen": trial.chosen([seed, windows])} if "late" in how else {})

    def _ours(self, name, settings):
        with ExitStack() as patches:
            for setting in settings:
                patches.enter_context(patch.object(*setting))
            return self._judge(name, lambda trial, **how: trial.tracked(**how))

    def _judge(self, name, method):
        return mean_result(trial.misses(method(trial, **how)) for trial, how in self.runs(name))


def label_shift(trial, **_):
    return trial.label_shift


def mean_score(trial, **_):
    return trial.mean_score


def prior(trial, **_):
    return trial.each(lambda _: trial.quantifier.training_prior)


def counted(trial, **_):
    return trial.each(lambda scores: trial.shares(scores.argmax(axis=1)))


def mlquantify(trial, **_):
    return trial.each(partial(peers.mlquantify_emq, *trial.reference))


def lone(trial, **_):
    return trial.each(lambda scores: trial.quantifier.estimate(scores).shares)


def newest_labels(trial, chosen, late):
    """For each window: its scores, and the scores and labels of the newest 50 labelled rows."""
    known = [
        (scores[rows], labels[rows])
        for (scores, labels), rows in zip(trial.windows, chosen, strict=True)
    ]
    for at, (scores, _) in enumerate(trial.windows):
        # Before any label has come, the reference's last rows stand in.
        parts = zip(trial.reference, *known[: max(at - late + 1, 0)], strict=True)
        yield scores, *(np.concatenate(part[1:] or part)[-LAST_LABELS:] for part in parts)


def labels_mean(trial, chosen, late):
    return np.array([trial.shares(labels) for *_, labels in newest_labels(trial, chosen, late)])


def ppi(trial, chosen, late):
    calibrate = trial.quantifier.calibration.apply
    return np.array(
        [
            peers.ppi(calibrate(labelled), labels, calibrate(scores))
            for scores, labelled, labels in newest_labels(trial, chosen, late)
        ]
    )


def best(benches, candidates, weights):
    """The settings with the least error and interval score, over trials with these weights."""

    def loss(settings):
        results = [
            (bench.ours(name, settings), weight)
            for bench in benches
            for name, weight in weights.items()
        ]
        return sum(weight * np.log(found.error * found.interval_score) for found, weight in results)

    return min(candidates, key=loss)


def held_out(benches):
    """For each stream, the settings chosen without it."""
    chosen = {}
    for bench in benches:
        others = [other for other in benches if other is not bench]
        hedging = best(others, HEDGES, {"real": 1, "wave": 0.25})
        taught = [hedging + each for each in TEACHINGS]
        chosen[bench] = best(others, taught, {LABELLED: 1, LATE: 1})
    return chosen


def pooled(name, ours, benches):
    theirs, scores = (
        [bench.other(name, m) for bench in benches] for m in (label_shift, mean_score)
    )

    def ratio(field, others):
        pairs = zip(ours, others, strict=True)
        return f"{geometric_mean(getattr(a, field) / getattr(b, field) for a, b in pairs):.2f}"

    coverages = (f"{np.mean([found.coverage for found in each]):.0%}" for each in (ours, theirs))
    widths = (ratio(field, theirs) for field in ("width", "interval_score"))
    return [ratio("error", theirs), ratio("error", scores), *coverages, *widths]


def print_pooled(chosen):
    benches = list(chosen)
    rows = [
        [name, *pooled(name, [bench.ours(name, chosen[bench]) for bench in benches], benches)]
        for name in TRIALS
    ]
    for name in ("real", "wave"):
        found = [bench.ours(name, HEDGES[0]) for bench in benches]
        rows.append([f"{name}, with the product's constants", *pooled(name, found, benches)])
    found = [bench.other("real", lone) for bench in benches]
    rows.append(["real, each window alone", *pooled("real", found, benches)])
    header = ["Trial", "Error over label shift's", "Over the mean score's", "Coverage"]
    header += ["Label shift's coverage", "Width over its", "Interval score over its"]
    print_table("Pooled over the streams", header, rows)


def print_streams(chosen, name, methods):
    rows, errors = [], []
    for bench, settings in chosen.items():
        ours = bench.ours(name, settings)
        errors.append([ours.error, *(bench.other(name, m).error for m in methods.values())])
        cells = (f"{error:.1f}" for error in errors[-1])
        rows.append([bench.stream.name, *cells, f"{ours.coverage:.0%}", f"{ours.width:.0f}"])
    ratios = (f"{geometric_mean(e[0] / e[at] for e in errors):.2f}" for at in range(len(errors[0])))
    rows.append(["ours over it, pooled", *ratios, "", ""])
    header = ["Stream", "Ours", *methods, "Our coverage", "Our width"]
    print_table(f"Error in points: {name}", header, rows)


def main():
    chosen = held_out([Bench(stream) for stream in real_streams()])
    print_pooled(chosen)
    plain = {"Label shift": label_shift, "Mean score": mean_score, "Training prior": prior}
    plain |= {"Classify and count": counted, "mlquantify EMQ": mlquantify}
    for name in ("real", "wave", "pure"):
        print_streams(chosen, name, plain)
    labelled = {"Label shift": label_shift, "Last 50 labels": labels_mean, "ppi-python": ppi}
    for name in (LABELLED, LATE):
        print_streams(chosen, name, labelled)
    rows = [
        [bench.stream.name, ", ".join(f"{key} {np.round(value, 2)}" for _, key, value in settings)]
        for bench, settings in chosen.items()
    ]
    print_table("The constants chosen without each stream", ["Stream", "Constants"], rows)
