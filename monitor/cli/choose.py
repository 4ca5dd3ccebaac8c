"""`choose`: the rows of a log that are most worth labelling."""

import sys
from argparse import Namespace

import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.cli.options import offline_models, reference_settings, single_model_config
from monitor.errors import ConfigError
from monitor.export.text import printable
from monitor.formats.tables import chosen
from monitor.loading import load_model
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
    chosen.check_output(out, [path, config.reference or path], label)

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
    chosen.write_chosen(out, records, log.weights[rows] / chances, label)

    if skipped := sum(each.rows for each in log.rejections):
        left_out = f"Left out {skipped:,} rows. The first: {log.rejections[0].detail}."
        print(printable(left_out), file=sys.stderr)
    print(printable(f"Chose {len(rows):,} of {len(log.scores):,} rows, in {out}."))
    print(printable(f"Fill in its {label!r} column, and use it as --reference."))
