"""`check`: is the config right, and what can each reference do?"""

import math
import textwrap
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from monitor.alerts.outlook import outlook
from monitor.cli import output
from monitor.cli.estimate import whole_file
from monitor.cli.options import offline_models
from monitor.config.load import load_config
from monitor.config.values import spell_duration
from monitor.export import text
from monitor.export.services import check_urls
from monitor.export.usual import describe_usual
from monitor.export.verdict import interval, percent
from monitor.formats.tables.scores import read_scores
from monitor.loading import Loaded, load_model
from monitor.model import Model
from monitor.sources.runner import require_client
from monitor.tracking.history import read_history
from monitor.tracking.tracker import Tracker

THIN_CLASS_ROWS = 30
SMALLEST_GAIN = 0.006  # in log loss. Less would be printed as 0%
CALIBRATIONS = {
    "spline": "spline, a curve through the log-scores and a bias for each class",
    "bcts": "bcts, a temperature and a bias for each class",
}


def main(arguments: Namespace) -> None:
    models = offline_models(arguments, one=arguments.sample is not None)
    all_loaded = [load_model(name, model) for name, model in models.items()]
    for source in (source for model in models.values() for source in model.sources):
        require_client(source)
    if arguments.config:
        check_urls(load_config(arguments.config).notify_urls, need_secrets=False)
    print(f"{arguments.config or arguments.reference} is valid.")
    for loaded in all_loaded:
        lines = [*_settings(loaded.model), *_reference(loaded.model), *_usual(loaded)]
        if arguments.sample:
            lines += _sample(loaded, arguments.sample)
        output.show(["", f"Model {loaded.model.name!r}", *(f"  {line}".rstrip() for line in lines)])


def _say(sentence: str) -> list[str]:
    return textwrap.wrap(text.printable(sentence), 96, break_on_hyphens=False)


def _settings(model: Model) -> Iterator[str]:
    span = model.span
    reach = [f"the last {spell_duration(span.seconds)}"] if span.seconds else []
    reach += [f"the last {span.rows:,} rows"] if span.rows else []
    window = " or, if that is longer, ".join(reach)
    window += f", in whole cycles of {spell_duration(span.cycle)}" if span.cycle else ""
    yield from _say(f"Window: {window}. Estimates begin at {model.min_rows:,} rows.")
    if segments := sorted(model.baselines.keys() - {""}):
        yield from _say(f"Segments with a baseline, and so a shift alert: {', '.join(segments)}.")


def _reference(model: Model) -> Iterator[str]:
    quantifier, baseline = model.quantifier, model.baselines.get("")
    if baseline is None:
        yield from _say(
            "The reference has no row of one class, so there is no baseline and no shift alert. "
            "Add rows of that class, or set training_prior."
        )
        return
    if quantifier.reference is None:
        yield from _say(
            "No reference: the scores are taken to be calibrated to training_prior. If they are "
            "not, the estimate is biased, and only a plain contradiction raises a misfit alert."
        )
        return
    fit = quantifier.calibration
    if fit.kind == "none":
        yield f"Calibration: none. Scores are used as they come (log loss {fit.loss_before:.3f})."
    else:
        gain = 1 - fit.loss_after / max(fit.loss_before, 1e-9)
        effect = f"goes from {fit.loss_before:.3f} to {fit.loss_after:.3f}, a gain of {gain:.0%}"
        if gain < SMALLEST_GAIN:
            effect = f"is no better: {fit.loss_after:.3f}, and {fit.loss_before:.3f} without it"
            if model.config.calibration == "auto":
                effect += ". It is kept unless plainly worse, as EMQ enlarges even a small bias"
        yield from _say(
            f"Calibration: {CALIBRATIONS[fit.kind]}. Cross-validated log loss {effect}."
        )

    tolerance = model.config.alert.tolerance
    best = outlook(model, baseline)
    counts = np.bincount(quantifier.reference[1], minlength=len(quantifier.classes))
    header = ("class", "labelled rows", "baseline", "interval at best", "smallest shift detected")
    rows = [
        [
            *(name, f"{counts[k]:,}", percent(baseline.mix[k])),
            interval(best.shares.lower[k], best.shares.upper[k]),
            _shifts(best.fall[k], best.rise[k]),
            _about(best.rows_for_doubling[k]),
        ]
        for k, name in enumerate(quantifier.classes)
    ]
    yield from ["", *text.table((*header, "rows to see doubled odds"), rows), ""]

    if best.rows_for_doubling[baseline.mix.argmin()] > model.span.rows > 0:
        yield from _say(
            f"The window may hold only {model.span.rows:,} rows, too few to see the rarest class's "
            "odds double. Once the usual is learnt, the alerts read up to a week of history."
        )
    if thin := [
        f"{n} ({c})" for n, c in zip(quantifier.classes, counts, strict=True) if c < THIN_CLASS_ROWS
    ]:
        yield from _say(f"Few labelled rows, so wide intervals, for: {', '.join(thin)}.")
    total = int(counts.sum())
    if best.growth > 1e4:
        yield from _say("For some class, the reference or the scores say too little to alert on.")
        return
    if best.growth > 1:
        yield from _say(
            f"About {_about(total * (best.growth - 1))} more labelled rows would let every class "
            f"alert on a rise as small as the tolerance, odds times {tolerance:g}."
        )
    else:
        yield from _say("More labelled rows would not sharpen the alert: the tolerance limits it.")
    yield from _say(
        f"No window narrows these intervals; {_about(3 * total)} more labels would halve them."
    )


def _usual(loaded: Loaded) -> Iterator[str]:
    if loaded.model.config.history is None:
        yield from _say(
            "The unusual alert begins once three days of scores have come. With `history`, it "
            "begins at once."
        )
        return
    tracker, now = Tracker(loaded.model), time.time()
    tracker.settle(now)
    tracker.take_history(history := read_history(loaded.model, tracker.codes, loaded.past(), now))
    yield f"History: {text.count(history.rows.get('', 0), 'row')}."
    yield from describe_usual(tracker.usual(), loaded.model.config.timezone)


def _shifts(fall: float, rise: float) -> str:
    found = {"down to": fall, "up to": rise}
    return ", ".join(f"{way} {percent(to)}" for way, to in found.items() if to >= 0) or "none"


def _about(rows: float) -> str:
    return "never" if math.isnan(rows) else f"{float(f'{rows:.2g}'):,.0f}"


def _sample(loaded: Loaded, path: Path) -> Iterator[str]:
    _, status = whole_file(loaded, path)
    usable = text.count(status.rows.get("file", 0), "usable row")
    yield from ["", *_say(f"Sample {path}: {usable}.")]
    if first := next(filter(len, read_scores(path, loaded.schema)), None):
        scores = zip(loaded.schema.classes, first.scores[0], strict=True)
        cells = [f"{name} = {score:.4g}" for name, score in scores]
        for name, column in (("segment", first.segments), ("id", first.ids)):
            cells += [f"{name} {column[0]!r}"] if column is not None and column[0] else []
        if not np.isnan(stamp := first.times[0]):
            cells.append(f"time {np.datetime64(int(stamp), 's')}Z")
        yield from _say(f"The first is read as: {', '.join(cells)}.")
    yield from text.rejections(status)
    if (report := status.reports[0]).state == "ok" and report.misfit is not None:
        fit = "do not fit the reference: misfit" if report.misfit else "fit the reference"
        yield f"These rows {fit}."
    yield from ["", *text.describe(report)]
