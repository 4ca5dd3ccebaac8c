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
from monitor.errors import ConfigError
from monitor.export.text import printable
from monitor.formats.tables import chosen
from monitor.formats.tables.table import find_column
from monitor.loading import load_model
from monitor.names import as_cell
from monitor.quantify.choosing import choose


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
    label = config.input.label or "label"
    _check_output(out, [path, *config.references], label)

    model, schema = load_model(name, config) if informed else (None, None)
    schema = schema or chosen.unlabelled_schema(path, config)
    log = chosen.read_log(path, schema)
    posteriors = log.scores
    if model:
        posteriors = model.quantifier.adjust(log.scores, model.quantifier.expected_mix)
    # The same log gives the same rows.
    rng = np.random.default_rng(xxh3_64_intdigest(log.scores.tobytes()))
    rows, chances = choose(posteriors, log.weights, wanted, rng)
    records = chosen.chosen_records(path, schema, log, rows)
    _write(out, records, log.weights[rows] / chances, label)

    if skipped := sum(each.rows for each in log.rejections):
        left_out = f"Left out {skipped:,} rows. The first: {log.rejections[0].detail}."
        print(printable(left_out), file=sys.stderr)
    print(printable(f"Chose {len(rows):,} of {len(log.scores):,} rows, in {out}."))
    print(printable(f"Fill in its {label!r} column, and use it as --reference."))


def _check_output(out: Path, sources: list[Path], label: str) -> None:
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
    if out.exists() and not _is_unlabelled(out, label):
        raise ConfigError(f"--out {out} exists, and may hold labels. Move it, or name another.")


def _is_unlabelled(path: Path, label: str) -> bool:
    """A column that was added after the label's may hold labels too."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = [*csv.reader(file)] or [["sample_weight", label]]
    except (OSError, ValueError, csv.Error):
        return False
    return header[-2:] == ["sample_weight", label] and not any(
        any(row[len(header) - 1 :]) for row in rows
    )


def _write(out: Path, records: list[chosen.Record], weights: Floats, label: str) -> None:
    """A column that is named like the label's is kept, under another name."""
    names = list(dict.fromkeys(name for record in records for name in record))
    header = {name: name for name in names if not find_column([name], "sample_weight")}
    for name in filter(lambda name: find_column([name], label), names):
        if not any(record.get(name) not in (None, "") for record in records):
            del header[name]
        while name in header and header[name] in names:
            header[name] = f"logged_{header[name]}"
    try:
        with out.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, lineterminator="\r\n")
            writer.writerow(map(as_cell, [*header.values(), "sample_weight", label]))
            for record, weight in zip(records, weights.tolist(), strict=True):
                cells = [as_cell(_text(record.get(name))) for name in header]
                writer.writerow([*cells, f"{weight:.7g}", ""])
    except OSError as error:
        raise ConfigError(f"--out {out}: {error.strerror}.") from None


def _text(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    return json.dumps(cell, default=list) if isinstance(cell, list | dict | bool) else str(cell)
