"""`sample_weight` in bodies and tables."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from monitor.config.inputs import InputConfig
from monitor.errors import ScoreError
from monitor.formats.bodies.decode import decode_in_pieces
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.formats.tables.scores import read_scores

SCHEMA = Schema(("ok", "fraud"), "fraud")


def decoded(*bodies, schema=SCHEMA):
    (batch,) = decode_in_pieces([Message(json.dumps(body).encode()) for body in bodies], schema)
    return batch


def test_a_weight_serves_one_row_or_all_and_is_one_where_absent():
    batch = decoded(
        {"score": [0.1, 0.2], "sample_weight": [3, 0.001]},
        {"score": [0.3, 0.4], "sample_weight": "10"},
        {"score": 0.5},
    )
    assert batch.weights.tolist() == [3, 0.001, 10, 10, 1]


@pytest.mark.parametrize("bad", [-1, None, "many", "inf", "NaN", True, 1e30, [2], {}])
def test_a_bad_weight_spoils_only_its_row(bad):
    batch = decoded({"score": [0.1, 0.2, 0.3], "sample_weight": [2, bad, 0]})
    assert batch.weights.tolist() == [2, 0]
    assert [(each.reason, each.rows) for each in batch.rejections] == [("bad_weight", 1)]
    assert batch.rejections[0].detail.startswith("row 1: sample_weight is")


@pytest.mark.parametrize(
    ("rows", "weights"),
    [
        ("0,1;3,125\n0,2;38,012", [3.125, 38.012]),
        ("1;2,5\n0;1,500", [2.5, 1.5]),
        ("0,1;1.250,5\n0,2;1.250", [1250.5, 1250]),
        ("0,1;1\xa0250,5\n0,2;12 000", [1250.5, 12_000]),
        ("0,1;3.5\n0,2;1.250", [3.5, 1.25]),
        ("0.1;1,250.0\n0.2;1,250,000", [1250, 1_250_000]),
        ("0.1;1,250\n0.2;7", [1250, 7]),
        ("1;1,250\n0;7", [7]),  # Nothing shows what this comma is.
    ],
)
def test_other_numbers_show_what_a_weights_comma_marks(tmp_path, rows, weights):
    (path := tmp_path / "s.csv").write_text(f"score;sample_weight\n{rows}\n")
    (batch,) = read_scores(path, SCHEMA)
    assert batch.weights.tolist() == weights


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_a_plain_weight_counts_only_once_it_is_named(tmp_path, caplog, kind):
    frame, path = pd.DataFrame({"score": [0.1, 0.9], "weight": [70, 80]}), tmp_path / f"s.{kind}"
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{kind}")(path, index=False)
    with caplog.at_level(logging.INFO):
        assert next(read_scores(path, SCHEMA)).weights is None
    assert "is left aside: if it weighs the rows, add --weight-column weight" in caplog.text
    named = Schema(("ok", "fraud"), "fraud", input=InputConfig(sample_weight="weight"))
    assert np.array_equal(next(read_scores(path, named)).weights, [70, 80])


def test_a_misspelt_weight_column_is_refused():
    named = Schema(("ok", "fraud"), "fraud", input=InputConfig(sample_weight="veiws"))
    with pytest.raises(ScoreError, match="veiws"):
        list(read_scores({"score": [0.1], "views": [3]}, named))
