"""Labels as they come: a judge's, taken back, unsure, and on a filled sheet."""

import gzip
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from monitor.config.inputs import InputConfig
from monitor.config.model import ModelConfig
from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.formats.tables.reference import read_reference
from monitor.formats.tables.sheet import is_sheet, read_sheet
from monitor.names import as_cell
from tests.formats.senders import SUFFIXES, write_file
from tests.formats.test_decode import SCHEMA, SIX, read


def told(batch):
    return [label[1:] for label in batch.labels]


def sheet(body, schema=SCHEMA):
    body = body if isinstance(body, bytes) else body.encode()
    assert is_sheet(body)
    batch = decode([Message(body, documents=partial(read_sheet, body, schema))], schema)
    assert not batch.rejections  # No estimate lacks a row for it.
    return batch


def test_a_label_is_given_taken_back_unsure_or_left_as_it_is():
    labels = {"a": "FRAUD", "b": None, "c": " UnSure", "d": "", "e": "n/a"}
    batch = read({"labels": labels, "judge_labels": {"a": "ok"}})
    assert told(batch) == [
        ("a", "fraud", False),
        ("b", None, False),
        ("c", "unsure", False),
        ("a", "ok", True),
    ]
    assert batch.refused_labels == batch.rejections == ()


def test_a_class_named_unsure_is_a_class():
    batch = read({"labels": {"a": "unsure"}}, schema=Schema(("Sure", "Unsure")))
    assert told(batch) == [("a", "Unsure", False)]


def test_a_judges_label_stands_beside_the_true_one_and_spoils_no_row():
    body = {"score": [0.1, 0.2, 0.3], "llm": ["Fraud", None, {"error": 500}]}
    assert read(body, judge_label="llm").judged.tolist() == ["fraud", "", ""]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_reference_with_a_judge_and_an_unsure_row(tmp_path, suffix):
    columns = {
        "score": [0.1, 0.7, 0.5, 0.2],
        "label": ["ok", "fraud", "Unsure", "ok"],
        "judge_label": ["fraud", None, "ok", "I cannot say"],
    }
    path = write_file(tmp_path / f"a{suffix}", columns)
    reference = read_reference(ModelConfig(reference=path, positive_class="fraud"))
    assert reference.classes == ("ok", "fraud")
    assert (reference.labels.tolist(), reference.judged.tolist()) == ([0, 1, 0], [1, -1, -1])
    assert not reference.skipped


@pytest.mark.parametrize(
    "stamps", [["", SIX], ["never", SIX], [-5, SIX], [45000, 45001], ["1/2/2027"] * 2, [1e30, SIX]]
)
def test_bad_times_do_not_spoil_a_reference(tmp_path, stamps):
    columns = {"score": [0.1, 0.7], "label": [0, 1], "timestamp": stamps}
    reference = read_reference(ModelConfig(reference=write_file(tmp_path / "a.csv", columns)))
    assert (reference.labels.tolist(), reference.skipped) == ([0, 1], ())


def test_a_reference_may_score_the_class_unsure(tmp_path):
    scores = dict(zip(["prob_no", "prob_yes", "prob_unsure"], 0.1 + 0.7 * np.eye(3), strict=True))
    columns = {name: each.tolist() for name, each in scores.items()}
    path = write_file(tmp_path / "a.csv", columns | {"label": ["no", "yes", "unsure"]})
    reference = read_reference(ModelConfig(reference=path))
    assert (reference.classes, reference.labels.tolist()) == (("no", "yes", "unsure"), [0, 1, 2])


IDS = ["a7", "=1+1", "-x", "'@y", "é,;", "17"]
FILLED = ["fraud", "OK ", "unsure", "ok", "ok", ""]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("above", ["", "Review of 2 January\r\n\r\n"])
def test_a_filled_sheet_however_it_was_saved(separator, encoding, above):
    rows = [[f'"{as_cell(id)}"', "2.1.2027 06:00", "eu", to] for id, to in zip(IDS, FILLED)]  # noqa: B905
    lines = map(separator.join, [["ID", "timestamp", "segment", "Label"], *rows])
    body = (above + "\r\n".join(lines)).encode(encoding)
    names = ["fraud", "ok", "unsure", "ok", "ok"]
    for each in (body, gzip.compress(body)):
        assert told(batch := sheet(each)) == list(zip(IDS, names, [False] * 5, strict=False))
        assert not batch.refused_labels


def test_a_sheet_of_a_judges_labels_under_the_configs_names():
    schema = replace(SCHEMA, input=InputConfig(id="order", label="truth"))
    assert told(sheet("order,truth,judge_label\n1,ok,\n2,,fraud\n", schema)) == [
        ("1", "ok", False),
        ("2", "fraud", True),
    ]
    assert told(sheet("id,label\n1,ok\n", schema)) == [("1", "ok", False)]


@pytest.mark.parametrize(
    ("body", "cause", "usable"),
    [
        ("id,label\n1.23457E+17,ok\n2,ok\n", "line 2: a spreadsheet has rounded", 1),
        ("id,label\n1,ok\n,ok\n", "line 3: the id is empty", 1),
        ("id,label\n1,ok,fraud\n2,ok\n", "line 2: 3 cells under 2 names", 1),
        (b"id,label\n\xe9,ok\n2,ok\n", "is not UTF-8", 1),
        ("order,label\n1,ok\n", "no column 'id'", 0),
        ("id,decision\n1,ok\n", "no column 'label'", 0),
        ("id,label1,ok2,ok", "--data-binary", 0),
        (b"PK\x03\x04\n\n", "a workbook", 0),
    ],
)
def test_a_fault_in_a_sheet_is_named_and_loses_nothing_else(body, cause, usable):
    batch = sheet(body)
    assert [cause in each.detail for each in batch.refused_labels] == [True]
    assert len(batch.labels) == usable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_is_no_sheet(encoding):
    assert not is_sheet(body := '\n {"labels": {}}'.encode(encoding))
    assert not is_sheet(gzip.compress(body))
