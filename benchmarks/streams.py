"""The estimate on real streams in time order: as they are, under pure shift, and with waves."""

from functools import cache, partial

import numpy as np

from benchmarks import peers
from benchmarks.printing import print_table
from tests.trials.populations import NEWER_STREAMS, geometric_mean, real_streams
from tests.trials.streams import PURE_WINDOWS, WAVE_WINDOWS, WINDOW, Trial, mean_result

WINDOWS = 100  # Waves, labels and pure streams are drawn again until there are so many.
LAST_LABELS = 50
LABELLED, LATE = "real, 2% labelled", "real, 2% labelled three windows late"
# Which rows each trial has, and by how many windows its labels are late, if it has any.
TRIALS = {
    "real": ("real", None),
    LABELLED: ("real", 0),
    LATE: ("real", 3),
    "wave": ("wave", None),
    "wave, 2% labelled": ("wave", 0),
    "pure": ("pure", None),
    "real, windows of 300": ("small", None),
    "real, windows of 3,000": ("large", None),
}


class Bench:
    """One stream's trials."""

    def __init__(self, stream):
        self.stream, self._trial, self.result = stream, cache(self._draw), cache(self._judge)

    def _draw(self, kind, seed):
        stream, rng = self.stream, np.random.default_rng(seed)
        return {
            "real": lambda: Trial.real(stream),
            "small": lambda: Trial.real(stream, 300),
            "large": lambda: Trial.real(stream, 3000),
            "wave": lambda: Trial.wave(stream, rng),
            "pure": lambda: Trial.pure(stream, rng),
        }[kind]()

    def has(self, name):
        """The shortest stream ends before its first wave."""
        return TRIALS[name][0] != "wave" or len(self.stream.windows(WINDOW)) > WAVE_WINDOWS[0]

    def _judge(self, name, method):
        kind, late = TRIALS[name]
        fixed, results = kind not in ("wave", "pure"), []
        windows = PURE_WINDOWS if kind == "pure" else len(self.stream.windows(WINDOW))
        for seed in range(1 if fixed and late is None else max(1, WINDOWS // windows)):
            trial = self._trial(kind, 0 if fixed else seed)
            how = {} if late is None else {"chosen": trial.chosen([seed, windows]), "late": late}
            results.append(trial.misses(method(trial, **how)))
        return mean_result(results)


def ours(trial, **how):
    return trial.tracked(**how)


def lone(trial, **_):
    found = (trial.quantifier.estimate(scores) for scores, _ in trial.windows)
    return np.array([(each.prevalence, each.lower, each.upper) for each in found])


def label_shift(trial, **_):
    return trial.label_shift


def mean_score(trial, **_):
    return trial.mean_score


def counted(trial, **_):
    return trial.each(lambda scores: trial.shares(scores.argmax(axis=1)))


def mlquantify(trial, **_):
    return trial.each(partial(peers.mlquantify_emq, *trial.reference))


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
    """It has no answer where all scores are alike, so the labels' mean stands in."""
    calibrate = trial.quantifier.calibration.apply
    found = [
        peers.ppi(calibrate(labelled), labels, calibrate(scores))[0]
        for scores, labelled, labels in newest_labels(trial, chosen, late)
    ]
    return np.where(np.isnan(found), labels_mean(trial, chosen, late), found)


PLAIN = {
    "Counting": counted,
    "Mean score": mean_score,
    "Calibrated EMQ": label_shift,
    "mlquantify EMQ": mlquantify,
}
WITH_LABELS = {"Last 50 labels": labels_mean, "ppi-python": ppi}


def results(benches, name, method):
    return [bench.result(name, method) for bench in benches if bench.has(name)]


def print_pooled(benches, title):
    """Points are plain means over the streams. Ratios are geometric means, so each counts alike."""
    rows, ratios = [], []
    for name, method in [*((name, ours) for name in TRIALS), ("real", lone)]:
        found = results(benches, name, method)
        others = [results(benches, name, each) for each in PLAIN.values()]
        mean, label = mean_result(found), name + ", each window alone" * (method is lone)
        errors = (f"{mean_result(each).error:.1f}" for each in (found, *others))
        plain = f"{mean_result(results(benches, name, label_shift)).coverage:.0%}"
        rows.append([label, *errors, f"{mean.coverage:.1%}", f"{mean.width:.0f}", plain])
        over = (
            geometric_mean(a.error / b.error for a, b in zip(found, each, strict=True))
            for each in others
        )
        ratios.append([label, *(f"{each:.2f}" for each in over)])
    header = [
        "Trial",
        "Our error",
        *PLAIN,
        "Our coverage",
        "Our width",
        "Calibrated EMQ's coverage",
    ]
    print_table(f"{title}: in points", header, rows)
    print_table(f"{title}: our error divided by each method's", ["Trial", *PLAIN], ratios)


def print_streams(benches, name, methods):
    table = [
        [
            *(bench.result(name, method).error for method in (ours, *methods.values())),
            100 * bench.result(name, ours).coverage,
            bench.result(name, ours).width,
        ]
        for bench in benches
    ]
    names = [*(bench.stream.name for bench in benches), "mean"]
    rows = [
        [name, *(f"{error:.1f}" for error in row[:-2]), f"{row[-2]:.0f}%", f"{row[-1]:.0f}"]
        for name, row in zip(names, [*table, np.mean(table, axis=0)], strict=True)
    ]
    header = ["Stream", "Ours", *methods, "Our coverage", "Our width"]
    print_table(f"Error in points: {name}", header, rows)


def main():
    benches = [Bench(stream) for stream in real_streams()]
    newer = [bench for bench in benches if bench.stream.name in NEWER_STREAMS]
    print_pooled(benches, "All streams")
    print_pooled([bench for bench in benches if bench not in newer], "Those that tuned the method")
    print_pooled(newer, "The newer ones")
    print_streams(benches, "real", PLAIN)
    print_streams(benches, LABELLED, WITH_LABELS)
    print_streams(benches, LATE, WITH_LABELS)
