"""Answers that could be misread are read as meant, or refused."""

from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from monitor.formats.schema import Schema
from tests.formats.senders import capture, dumps, lines, tensor
from tests.formats.test_decode import SCHEMA, SIX, read, reasons

BACK = ["fraud", "ok"]
BINARY = Schema(("0", "1"), positive="1")


def fraud(body, **settings):
    batch = read(body, **settings)
    assert not batch.rejections
    return batch.scores[:, 1].astype(float).round(4).tolist()


def texts(data, shape, name="output"):
    return {"name": name, "datatype": "BYTES", "shape": shape, "data": data}


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ({"a": {"labels": BACK, "scores": [0.8, 0.2]}}, {"scores": "a.scores"}),
        ({"a": [{"labels": BACK, "scores": [0.8, 0.2]}]}, {"scores": "a.0.scores"}),
        ({"a": {"p": [0.8, 0.2]}, "classes": BACK}, {"scores": "a.p"}),
        ({"a": {"labels": BACK, "scores": [0.8, 0.2]}}, {"scores": "a"}),
        ({"p": [0.8, 0.2], "categories": BACK}, {"scores": "p"}),
        ({"scores": [0.8, 0.2], "classes": BACK}, {"positive_only": True}),
        ({"scores": [[0.8, 0.2]], "labels": BACK}, {}),
        ({"probabilities": [0.8, 0.2], "class_names": BACK}, {}),
        ({"predictions": [[0.8, 0.2]], "classes": BACK}, {}),
        ({"predictions": {"classes": BACK, "scores": [0.8, 0.2]}}, {}),
        ({"predictions": [{"classes": BACK, "scores": [0.8, 0.2]}]}, {"output": "scores"}),
        (
            {"predictions": [{"ids": ["1", "2"], "displayNames": BACK, "confidences": [0.8, 0.2]}]},
            {},
        ),
        ({"predictions": [{"x": {"names": BACK, "p": [0.8, 0.2]}}]}, {"output": "x.p"}),
        ({"outputs": {"classes": [BACK], "scores": [[0.8, 0.2]]}}, {}),
        ({"outputs": [texts(BACK, [1, 2], "classes"), tensor([[0.8, 0.2]])]}, {}),
        ({"outputs": [texts(["0.8:0:fraud", "0.2:1:ok"], [1, 2])]}, {}),
        ({"outputs": [texts(["0.8:1", "0.2:0"], [2])]}, {}),
        ({"outputs": [texts(["{1: 0.8, 0: 0.2}"], [1])]}, {}),
        ({"outputs": [texts(["{0: np.float32(0.2), 1: np.float32(0.8)}"], [1])]}, {}),
        ({"results": [[["fraud", 0.8], ["ok", 0.2]]]}, {}),
        ({"scores": [["fraud", 0.8], ["ok", 0.2]]}, {}),
        (
            {
                "scores": [
                    {"class": "fraud", "probability": 0.8},
                    {"class": "ok", "probability": 0.2},
                ]
            },
            {},
        ),
        ({"scores": {"fraud": "0.8", "ok": "0.2"}}, {}),
        ({"score": 0.2, "column": "ok"}, {}),
        (b"\0\0\0\n{" + dumps({"score": "0.8"}), {}),
        (
            capture(
                dumps({"predictions": [{"labels": BACK, "probabilities": [0.8, 0.2]}]}), "JSON"
            ),
            {},
        ),
    ],
)
def test_names_beside_scores_decide_their_order(body, settings):
    assert fraud(body, **settings) == [0.8]


def record(text, label, score):
    return {"sequence": text, "labels": label, "scores": score}


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ({"outputs": {"classes": [BACK, BACK[::-1]], "scores": [[0.8, 0.2], [0.9, 0.1]]}}, {}),
        ({"outputs": {"classes": [1, 0], "probabilities": [[0.2, 0.8], [0.9, 0.1]]}}, {}),
        ({"scores": [[0.8, 0.2], [0.1, 0.9]], "classes": BACK}, {}),
        ({"scores": [[0.2, 0.8], [0.9, 0.1]], "label": BACK}, {}),
        ({"scores": {"fraud": [0.8, 0.1], "ok": [0.2, 0.9]}}, {}),
        ({"p_fraud": [0.8, 0.1], "p_ok": [0.2, 0.9]}, {}),
        ({"outputs": [tensor([0.2, 0.8, 0.9, 0.1], shape=[2, 2, 1, 1])]}, {}),
        ({"outputs": [tensor([0.2, 0.8, 0.9, 0.1], shape=[2, 1, 2])]}, {}),
        ({"outputs": [tensor([0.2, 0.8, 0.9, 0.1], shape=[-1, 2])]}, {}),
        ({"outputs": [tensor([0.8, 0.1], shape=[2, 1, 1])]}, {}),
        ({"outputs": [tensor([0.8, 0.1])]}, {}),
        ({"predictions": [[[0.2], [0.8]], [[0.9], [0.1]]]}, {}),
        ({"predictions": [[[0.2, 0.8]], [[0.9, 0.1]]]}, {}),
        ({"predictions": ["0.8", "0.1"]}, {}),
        ({"predictions": [["0.2", "0.8"], ["0.9", "0.1"]]}, {}),
        (
            {
                "predictions": [
                    *(record("a", "fraud", 0.8), record("a", "ok", 0.2)),
                    *(record("b", "ok", 0.9), record("b", "fraud", 0.1)),
                ]
            },
            {},
        ),
        *(
            ({"data": [{"label": "fraud", "probs": [0.2, 0.8]}, {"probs": [0.9, 0.1]}]}, settings)
            for settings in ({}, {"scores": "data.0.probs"}, {"scores": "data.0.probs.1"})
        ),
        ({"out": [[0.2, 0.8], [0.9, 0.1]]}, {"scores": "out.0"}),
        ({"out": [[0.2, 0.8], [0.9, 0.1]]}, {"scores": "out.0.1"}),
        *((capture(b"[0.2, 0.8],[0.9, 0.1]", kind), {}) for kind in ("CSV", "JSON", "BASE64")),
    ],
)
def test_a_batch_of_two_keeps_its_rows(body, settings):
    assert fraud(body, **settings) == [0.8, 0.1]


def test_fields_follow_the_scores_through_a_batch():
    body = {"a": [{"p": [0.2, 0.8], "key": "x"}, {"p": [0.9, 0.1], "key": "y"}]}
    assert read(body, scores="a.0.p", id="a.0.key").ids.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"scores": [[0.8, 0.2], [0.1, 0.9]], "labels": BACK}, "may name"),
        ({"outputs": [tensor(np.full((2, 2, 2), 0.5))]}, "shape"),
        ({"predictions": [{"displayNames": ["spam", "ok"], "confidences": [0.8, 0.2]}]}, "'spam'"),
        ({"p_ok": 0.5, "p_fraud": 0.2, "p_spam": 0.3}, "'p_spam' is a class"),
        (b"\n\x05fraud\x12\x011\x1a\x02", "Protobuf and Avro"),
        (b"\0\0\0\0\x07\x04\xcd\xcc\xcc=", "Protobuf and Avro"),
        (b" \r\n", "the body is empty"),
    ],
)
def test_what_has_no_one_reading_is_refused(body, words):
    batch = read(body)
    assert len(batch) == 0
    assert words in batch.rejections[0].detail


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ({"label": "0", "score": 0.99}, {}),
        ({"label": 0, "score": 0.99, "id": "a"}, {}),
        ({"label": "LABEL_0", "score": "0.99"}, {}),
        ({"label": ["0", "1"], "score": [0.99, 0.9]}, {}),
        ({"class": "0", "confidence": 0.99}, {}),
        ({"class": "0", "score": 0.99}, {}),
        ({"predicted_label": 0, "score": 0.99}, {}),
        (lines([record("a", "0", 0.99), record("a", "1", 0.01)]), {}),
        ([{"label": "0", "score": 0.99, "text": "a"}], {}),
        ({"a": {"label": "0", "score": 0.99}}, {"scores": "a.score"}),
        ({"a": [{"label": "0", "score": 0.99}]}, {"scores": "a.0.score"}),
        ({"predictions": [{"label": "0", "score": 0.99}]}, {"output": "score"}),
        ({"outputs": [texts(["0.99:0"], [1, 1])]}, {}),
        (capture(b"0,0.99", "CSV"), {}),
    ],
)
def test_a_predicted_label_and_its_confidence_are_no_row(body, settings):
    batch = read(body, schema=BINARY, **settings)
    assert len(batch) == 0
    assert all("top_k=None" in each.detail for each in batch.rejections)
    assert batch.rejections


def test_the_config_says_what_a_label_beside_one_score_is():
    body = {"label": "fraud", "score": 0.75}
    true, predicted = read(body, label="label"), read(body, positive_only=True)
    assert true.scores.tolist() == predicted.scores.tolist() == [[0.25, 0.75]]
    assert (true.truths.tolist(), predicted.truths) == (["fraud"], None)


@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: [row], lambda row: {"data": [row]}])
def test_a_servers_label_is_no_truth(wrap):
    batch = read(wrap({"label": "fraud", "probs": [0.25, 0.75]}))
    assert (len(batch), batch.truths) == (1, None)


def test_a_label_without_scores_is_told_the_form_of_labels():
    assert '{"labels": {' in read({"id": "a", "label": "ok"}).rejections[0].detail


@pytest.mark.parametrize(
    ("stamp", "hours"),
    [(20270102, -6), ("20270102", -6), (202701020600, 0), (20270102060000, 0), (2027010206, 0)],
)
def test_digits_that_spell_a_date_are_that_date(stamp, hours):
    paris = replace(SCHEMA, timezone=ZoneInfo("Europe/Paris"))
    batch = read({"score": 0.5, "timestamp": stamp}, schema=paris)
    assert batch.times.tolist() == [SIX + 3600 * (hours - 1)]


def test_seconds_that_count_from_zero_stay_seconds():
    stamps = list(range(20_270_090, 20_270_290))
    assert read({"score": [0.5] * 200, "timestamp": stamps}).times.tolist() == stamps


def test_one_name_is_one_name():
    names = ["Li\xe8ge", "Lie\u0300ge", " Li\xe8ge\xa0", "\ufeffLi\xe8ge\t"]
    batch = read({"score": [0.5] * 4, "segment": names, "entity_id": names, "id": [" a "] * 4})
    assert {*batch.segments, *batch.entities} == {"Li\xe8ge"}
    assert read({"labels": {"a ": "ok"}}).labels[0].id == batch.ids[0]


def test_an_id_that_a_data_frame_made_a_float_is_the_same_id():
    batch = read({"score": [0.5] * 3, "id": [7.0, "7.0", 7]}, {"labels": {"7.0": "ok"}})
    assert {*batch.ids, batch.labels[0].id} == {"7"}


def test_an_entity_is_read_where_the_config_says():
    batch = read({"score": [0.1, 0.2], "user": {"id": 7}}, {"score": 0.3}, entity_id="user.id")
    assert batch.entities.tolist() == ["7", "7", ""]


def test_probabilities_are_refused_against_a_reference_of_hard_labels():
    batch = read({"score": [0, 1, 0.7]}, schema=replace(SCHEMA, hard=True))
    assert (len(batch), reasons(batch)) == (2, [(0, "malformed", 1)])
