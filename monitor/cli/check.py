"""`check`: is the config right, and what can each reference do?"""

import math
import textwrap
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from monitor.alerts.outlook import outlook
from monitor.batch import Batch
from monitor.cli import output
from monitor.cli.estimate import whole_file
from monitor.cli.options import offline_models
from monitor.config.load import load_config
from monitor.config.values import spell_duration
from monitor.export import text
from monitor.export.services import check_urls
from monitor.export.usual import describe_usual
from monitor.export.verdict import interval, percent
from monitor.formats.schema import Schema
from monitor.formats.tables.by_class import left_aside
from monitor.formats.tables.scores import read_scores
from monitor.loading import Loaded, load_model
from monitor.model import Model
from monitor.sources.runner import require_client
from monitor.tracking.history import read_history
from monitor.tracking.tracker import Tracker
from monitor.verdicts import MOST_ENTRIES, Verdicts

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
        lines = [*_settings(loaded.model), *_reference(loaded.model)]
        lines += [*_left_aside(loaded, loaded.model.config.references[:1]), *_usual(loaded)]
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
    if segments := sorted(model.reserved):
        yield from _say(f"Segments with a baseline, and so a shift alert: {', '.join(segments)}.")


def _reference(model: Model) -> Iterator[str]:
    if model.heads:
        yield "Multi-label: each class is a yes-or-no question of its own."
    said: dict[str, list[str]] = {}
    for part in model.parts:
        for sentence in _fit(part, brief=bool(model.heads)):
            said.setdefault(sentence, []).append(part.classes[1])
    for sentence, names in said.items():
        yield from _say(f"{sentence[:-1]} ({', '.join(names)})." if model.heads else sentence)
    if parts := [e for e in model.parts if "" in e.baselines and e.quantifier.reference]:
        yield from _outlook(model, parts)


def _fit(model: Model, *, brief: bool) -> Iterator[str]:
    quantifier, fit = model.quantifier, model.quantifier.calibration
    if "" not in model.baselines:
        yield (
            "The reference has no row of one class, so there is no baseline and no shift alert. "
            "Add rows of that class, or set training_prior."
        )
    elif quantifier.reference is None:
        yield (
            "No reference: the scores are taken to be calibrated to training_prior. If they are "
            "not, the estimate is biased, and only a plain contradiction raises a misfit alert."
        )
    elif table := quantifier.verdicts:
        yield f"Verdicts: {_meanings(table, model.classes)}."
        if table.surest:
            yield f"Each is read with its confidence, from 0 to {table.surest:g}."
        if quantifier.profile.voting.blind:
            yield "With fewer verdicts than classes, the intervals span every mix that fits."
        if not quantifier.can_misfit:
            yield "There are too few verdicts to test the fit, so only labels can show drift."
    elif brief:
        yield f"Calibration: {CALIBRATIONS.get(fit.kind, 'none')}."
    elif fit.kind == "none":
        yield f"Calibration: none. Scores are used as they come (log loss {fit.loss_before:.3f})."
    else:
        gain = 1 - fit.loss_after / max(fit.loss_before, 1e-9)
        effect = f"goes from {fit.loss_before:.3f} to {fit.loss_after:.3f}, a gain of {gain:.0%}"
        if gain < SMALLEST_GAIN:
            effect = f"is no better: {fit.loss_after:.3f}, and {fit.loss_before:.3f} without it"
            if model.config.calibration == "auto":
                effect += ". It is kept unless plainly worse, as EMQ enlarges even a small bias"
        yield f"Calibration: {CALIBRATIONS[fit.kind]}. Cross-validated log loss {effect}."


def _meanings(table: Verdicts, classes: tuple[str, ...]) -> str:
    """Of each verdict's labelled rows, the share of the class that it speaks for."""
    entries = {word: entry for (word, _), entry in table.entries.items()}
    said = [
        f"{word!r} is {classes[(k := table.backed[entry])]!r} {table.shares[entry, k]:.0%}"
        for word, entry in entries.items()
    ]
    more = f", and {len(said) - MOST_ENTRIES} more" * (len(said) > MOST_ENTRIES)
    return f"{', '.join([f'{said[0]} of the time', *said[1:MOST_ENTRIES]])}{more}"


def _outlook(model: Model, parts: list[Model]) -> Iterator[str]:
    header = ("class", "labelled rows", "baseline", "interval at best", "smallest shift detected")
    rows, thin, growth, total, short = [], [], 0.0, 0, False
    for part in parts:
        assert part.quantifier.reference is not None
        best, mix = outlook(part, part.baselines[""]), part.baselines[""].mix
        counts = np.bincount(part.quantifier.reference.labels, minlength=len(mix))
        growth, total = max(growth, best.growth), max(total, int(counts.sum()))
        short |= best.rows_for_doubling[mix.argmin()] > model.span.rows > 0
        for k, name in enumerate(part.classes):
            thin += [f"{name} ({counts[k]})"] if counts[k] < THIN_CLASS_ROWS else []
            if k or not model.heads:
                rows.append(
                    [
                        *(name, f"{counts[k]:,}", percent(mix[k])),
                        interval(best.shares.lower[k], best.shares.upper[k]),
                        _shifts(best.fall[k], best.rise[k]) if best.shares.width[k] < 1 else "none",
                        _about(best.rows_for_doubling[k]),
                    ]
                )
    yield from ["", *text.table((*header, "rows to see doubled odds"), rows), ""]

    if short:
        yield from _say(
            f"The window may hold only {model.span.rows:,} rows, too few to see the rarest class's "
            "odds double. Once the usual is learnt, the alerts read up to a week of history."
        )
    if thin:
        yield from _say(f"Few labelled rows, so wide intervals, for: {', '.join(thin)}.")
    if growth > 1e4:
        yield from _say("For some class, the reference or the scores say too little to alert on.")
        return
    if growth > 1:
        yield from _say(
            f"About {_about(total * (growth - 1))} more labelled rows would let every class alert "
            f"on a rise as small as the tolerance, odds times {model.config.alert.tolerance:g}."
        )
    else:
        yield from _say("More labelled rows would not sharpen the alert: the tolerance limits it.")
    if not any(part.quantifier.profile.voting.blind for part in parts):
        yield from _say(
            f"No window narrows these intervals; {_about(3 * total)} more labels would halve them."
        )


def _left_aside(loaded: Loaded, paths: list[Path]) -> Iterator[str]:
    for path in paths if loaded.schema.multi_label else ():
        if names := left_aside(path, loaded.schema):
            yield from _say(
                f"Left aside, as the reference has no labels for them: {', '.join(names)}."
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


def _first_row(batch: Batch, schema: Schema) -> Iterator[str]:
    for at, name in enumerate(schema.classes):
        if batch.verdicts is not None and at in schema.by_verdict:
            yield f"{name if schema.multi_label else 'verdict'} = {batch.verdicts[0, at] or 'none'}"
        elif schema.multi_label or not schema.by_verdict:
            yield f"{name} = {batch.scores[0, at]:.4g}".replace("= nan", "= none")
    if batch.confidences is not None and not np.isnan(sure := batch.confidences[0, 0]):
        yield f"confidence {sure:.4g}"


def _sample(loaded: Loaded, path: Path) -> Iterator[str]:
    _, status = whole_file(loaded, path)
    usable = text.count(status.rows.get("file", 0), "usable row")
    yield from ["", *_say(f"Sample {path}: {usable}.")]
    if first := next(filter(len, read_scores(path, loaded.schema)), None):
        cells = list(_first_row(first, loaded.schema))
        for name, column in (("segment", first.segments), ("id", first.ids)):
            cells += [f"{name} {column[0]!r}"] if column is not None and column[0] else []
        if not np.isnan(stamp := first.times[0]):
            cells.append(f"time {np.datetime64(int(stamp), 's')}Z")
        yield from _say(f"The first is read as: {', '.join(cells)}.")
    yield from [*_left_aside(loaded, [path]), *text.rejections(status)]
    if (report := status.reports[0]).state == "ok" and report.misfit is not None:
        fit = "do not fit the reference: misfit" if report.misfit else "fit the reference"
        yield f"These rows {fit}."
    yield from ["", *text.describe(report)]
