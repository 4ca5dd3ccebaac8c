"""`choose`: the rows of a log that are most worth labelling."""

import csv
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.arrays import Floats
from monitor.cli.options import offline_models, reference_settings, single_model_config
from monitor.config.inputs import InputConfig
from monitor.errors import ConfigError
from monitor.export.text import printable
from monitor.formats.tables import chosen
from monitor.formats.tables.table import find_column
from monitor.loading import load_model
from monitor.model import Model
from monitor.names import as_cell
from monitor.quantify.choosing import choose
from monitor.reference import with_complement


def main(arguments: Namespace) -> None:
    path, out, wanted = arguments.scores, arguments.out, arguments.rows
    if wanted < 1:
        raise ConfigError(f"--rows is {wanted}. Give 1 or more.")
    if path.is_fifo():
        raise ConfigError(f"{path} is read twice, so it cannot be a pipe. Save it.")
    if informed := bool(arguments.config or arguments.reference):
        ((name, config),) = offline_models(arguments, one=True).items()
    else:
        settings = reference_settings(arguments) | {"reference": str(path)}
        config = single_model_config("default", settings, arguments).models["default"]
    model, schema = load_model(name, config) if informed else (None, None)
    schema = schema or chosen.unlabelled_schema(path, config, multi_label=arguments.multi_label)
    if arguments.multi_label and not schema.multi_label:
        raise ConfigError("the reference is not multi-label. Leave it out, or --multi-label.")
    label = config.input.label or "label"
    labels = [f"{label}_{each}" for each in schema.classes] if schema.multi_label else [label]
    _check_output(out, [path, *config.references], labels)

    log = chosen.read_log(path, schema)
    posteriors = _posteriors(model, log.scores) if model else log.scores
    if schema.multi_label:  # A class that a row lacks is no reason to choose it.
        mix = np.nansum(posteriors, axis=0) / np.maximum(np.isfinite(posteriors).sum(axis=0), 1)
        posteriors = np.where(np.isnan(posteriors), mix, posteriors)
    # The same log gives the same rows.
    rng = np.random.default_rng(xxh3_64_intdigest(log.scores.tobytes()))
    rows, chances = choose(posteriors, log.weights, wanted, rng)
    records = chosen.chosen_records(path, schema, log, rows)
    _write(out, records, log.weights[rows] / chances, labels, config.input)

    if skipped := sum(each.rows for each in log.rejections):
        left_out = f"Left out {skipped:,} rows. The first: {log.rejections[0].detail}."
        print(printable(left_out), file=sys.stderr)
    print(printable(f"Chose {len(rows):,} of {len(log.scores):,} rows, in {out}."))
    columns = f"{label}_<class> columns with 1 or 0" if schema.multi_label else f"{label!r} column"
    print(printable(f"Fill in its {columns}, and use it as --reference."))


def _posteriors(model: Model, scores: Floats) -> Floats:
    if not model.heads:
        return model.quantifier.posteriors(scores, model.quantifier.expected_mix)
    found = scores.astype(float)
    for at, head in enumerate(model.heads):
        if (known := ~np.isnan(scores[:, at])).any():
            found[known, at] = _posteriors(head, with_complement(scores[known, at]))[:, 1]
    return found


def _check_output(out: Path, sources: list[Path], labels: list[str]) -> None:
    """Refuses unless the file is new, or one of chosen rows that nobody has labelled yet."""
    for source in sources:
        if out.resolve().is_relative_to(source.resolve()) or (
            out.exists() and source.exists() and out.samefile(source)
        ):
            raise ConfigError(f"--out {out} would write over {source}. Name another file.")
    if out.suffix.lower() != ".csv":
        raise ConfigError(f"--out {out}: the rows are written as CSV. Name a .csv file.")
    if not out.parent.is_dir():
        raise ConfigError(f"--out {out}: no such folder. Create it, or name another.")
    if out.exists() and not _is_unlabelled(out, labels):
        raise ConfigError(f"--out {out} exists, and may hold labels. Move it, or name another.")


def _is_unlabelled(path: Path, labels: list[str]) -> bool:
    """A column that was added after the label's may hold labels too."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = [*csv.reader(file)] or [["sample_weight", *labels]]
    except (OSError, ValueError, csv.Error):
        return False
    return header[-1 - len(labels) :] == ["sample_weight", *labels] and not any(
        any(row[len(header) - len(labels) :]) for row in rows
    )


def _write(
    out: Path,
    records: list[chosen.Record],
    weights: Floats,
    labels: list[str],
    settings: InputConfig,
) -> None:
    """A column that is named like the label's is kept, under another name."""
    names = list(dict.fromkeys(name for record in records for name in record))
    header = {name: name for name in names if not find_column([name], "sample_weight")}
    taken = [settings.label or "label", *labels]
    for name in (name for name in names if any(find_column([name], each) for each in taken)):
        if name == settings.verdict:
            header[name] = "verdict"
        if not any(record.get(name) not in (None, "") for record in records):
            del header[name]
        while name in header and header[name] in names:
            header[name] = f"logged_{header[name]}"
    try:
        with out.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, lineterminator="\r\n")
            writer.writerow(map(as_cell, [*header.values(), "sample_weight", *labels]))
            for record, weight in zip(records, weights.tolist(), strict=True):
                cells = [as_cell(_text(record.get(name))) for name in header]
                writer.writerow([*cells, f"{weight:.7g}", *[""] * len(labels)])
    except OSError as error:
        raise ConfigError(f"--out {out}: {error.strerror}.") from None


def _text(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    return json.dumps(cell, default=list) if isinstance(cell, list | dict | bool) else str(cell)
