"""The bodies of model servers."""

import numpy as np
import pytest

from monitor.formats.message import Message
from monitor.formats.schema import Schema
from tests.formats.senders import (
    BODIES,
    KSERVE_RESPONSE,
    binary,
    capture,
    dumps,
    lines,
    message,
    ranked,
    tensor,
)
from tests.formats.test_decode import SIX, read, reasons

ROWS = [[0.75, 0.25], [0.5, 0.5]]


@pytest.mark.parametrize("sender", BODIES)
@pytest.mark.parametrize(("classes", "rows"), [(2, 1), (2, 2), (3, 3), (12, 70), (20, 70)])
def test_every_body_gives_the_same_rows(sender, classes, rows):
    names = [f"c{index}" for index in range(classes)]
    scores = np.random.default_rng(0).dirichlet(np.ones(classes), rows)
    schema = Schema(tuple(names), positive="c1" if classes == 2 else None)
    batch = read(BODIES[sender](names, scores.tolist()), schema=schema)
    assert not batch.rejections
    np.testing.assert_array_equal(batch.scores, scores.astype(np.float32))


@pytest.mark.parametrize("sender", BODIES)
def test_a_nan_spoils_only_its_row_in_every_body(sender):
    batch = read(BODIES[sender](["ok", "fraud"], [[np.nan, 0.5], *ROWS]))
    assert (batch.scores.tolist(), reasons(batch)) == (ROWS, [(0, "not_a_number", 1)])


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ({"predictions": [0.25, 0.75]}, {}),
        ({"predictions": [[0.25], [0.75]]}, {}),
        ({"predictions": [{"score": 0.25}, {"score": 0.75}]}, {}),
        ({"predictions": [{"p": [0.25], "n": 0}, {"p": [0.75], "n": 1}]}, {"output": "p"}),
        ({"outputs": [tensor([[0.25], [0.75]])]}, {}),
        ({"outputs": [tensor([0.25, 0.75])]}, {"positive_only": True}),
        (binary([[0.25], [0.75]], "FP16"), {}),
        ({"data": {"names": [], "ndarray": [0.25, 0.75]}}, {}),
        (capture(b"0.25\n0.75\n", "CSV"), {}),
        (capture(b"0.25,0.75", "BASE64"), {"positive_only": True}),
        ({"proba": [0.25, 0.75]}, {"scores": "proba", "positive_only": True}),
    ],
)
def test_the_positive_class_alone(body, settings):
    assert read(body, **settings).scores.tolist() == [[0.75, 0.25], [0.25, 0.75]]


def test_a_tensor_without_a_batch_axis():
    assert read({"outputs": [tensor(ROWS[0])]}).scores.tolist() == ROWS[:1]
    assert read({"outputs": [tensor([0.5, 0.25, 0])]}).scores[:, 1].tolist() == [0.5, 0.25, 0]


def test_the_config_chooses_among_outputs():
    body = {"outputs": [tensor([[1.0, 0.0]], "a"), tensor(ROWS, "b")]}
    assert read(body, output="b").scores.tolist() == ROWS
    for settings in ({}, {"output": "c"}):
        assert "['a', 'b']. Set input.output" in read(body, **settings).rejections[0].detail


@pytest.mark.parametrize(
    ("body", "reason", "words"),
    [
        ({"outputs": [tensor([[0], [1]], datatype="INT64")]}, "not_a_number", "predict_proba"),
        ({"predictions": ["ok", "fraud"]}, "not_a_number", "probabilities"),
        ({"outputs": [tensor(ROWS, shape=[3, 2])]}, "malformed", "shape"),
        ({"outputs": [tensor([[0.2, 0.3, 0.5]])]}, "wrong_width", "3 scores for 2"),
        (binary(ROWS)[:-1], "malformed", "binary_data_size"),
        (binary(ROWS) + b"\0", "malformed", "binary_data_size"),
        ([{"label": "ok", "score": 0.999}], "wrong_width", "top_k=None"),
        ({"predictions": [{"label": "ok", "score": 0.999}]}, "wrong_width", "top_k=None"),
        ([{"label": "ok", "score": 0.5}] * 2, "wrong_width", "given twice"),
        ([{"label": "ok", "score": 0.9}, {"label": "fraud", "score": 0.8}], "bad_sum", "top_k"),
        (ranked(["LABEL_0", "LABEL_1"], ROWS), "unknown_class", "input.names"),
        ({"instances": [[0.5, 0.5]]}, "malformed", "request"),
        ({"captureData": {"endpointInput": {}}}, "malformed", "endpointOutput"),
        ({"captureData": []}, "malformed", "laid out"),
        ({"outputs": [tensor(ROWS)], "model_version": "6"}, "wrong_version", "'6'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_remedy(body, reason, words):
    batch = read(body)
    assert (len(batch), batch.rejections[0].reason) == (0, reason)
    assert words in batch.rejections[0].detail


def test_a_lone_top_label_is_not_mended_by_positive_class():
    batch = read({"label": "ok", "score": 0.99}, schema=Schema(("ok", "fraud")))
    assert "top_k=None" in batch.rejections[0].detail


def test_the_senders_names_for_the_classes():
    body = ranked(["LABEL_1", "LABEL_0"], ROWS)
    assert read(body, names={"ok": "LABEL_1", "fraud": "LABEL_0"}).scores.tolist() == ROWS


def event(body, **headers):
    changes = {f"ce-{name}": value for name, value in headers.items()}
    return Message(message(body).body, headers=KSERVE_RESPONSE | changes)


def test_events_give_the_id_and_time():
    seldon = {"type": "io.seldon.serving.inference.response", "requestid": "s"}
    batch = read(
        event(binary(ROWS, id="the server's")),
        event({"data": {"ndarray": ROWS[:1]}, "meta": {}}, **seldon),
        Message(dumps({"predictions": ROWS[:1]}), headers=seldon),
        {"data": {"ndarray": ROWS[:1]}, "meta": {"puid": "p"}},
        event({"score": 0.5, "id": "own", "timestamp": 5}),
        capture(lines([{"score": 0.5}] * 2), "JSON"),
    )
    assert batch.ids.tolist() == ["event-1/0", "event-1/1", "s", "s", "p", "own", "e1/0", "e1/1"]
    assert batch.times[[0, 2, 5, 6]].round(3).tolist() == [SIX + 0.123, SIX + 0.123, 5, SIX]


@pytest.mark.parametrize("text", [b"1,0.75\n0,0.25\n", b"fraud,0.75\r\nok,2.5e-1", b"0.75,0.25"])
def test_sagemakers_label_before_a_score_is_no_score(text):
    batch = read(capture(text, "CSV"), positive_only=True)
    assert (batch.scores[:, 1].tolist(), batch.rejections) == ([0.75, 0.25], ())


def test_sagemakers_label_and_score_ask_for_their_setting():
    batch = read(capture(b"0,0.25\n1,0.75\n", "CSV"))
    assert (len(batch), reasons(batch)) == (0, [(0, "wrong_width", 2)])
    assert "input.positive_only" in batch.rejections[0].detail


@pytest.mark.parametrize("scores", [[0.25, 0.5], ROWS])
@pytest.mark.parametrize("write", [lines, lambda answers: dumps({"predictions": answers})])
def test_linear_learner(scores, write):
    answers = [{"score": score, "predicted_label": 0} for score in scores]
    batch = read(capture(write(answers), "JSON"))
    assert (batch.scores.tolist(), batch.truths, batch.rejections) == (ROWS, None, ())


def test_sagemaker_prefers_the_callers_id():
    record = capture(b"0.25", "CSV")
    record["eventMetadata"] |= {"inferenceId": "mine", "customAttributes": ["eu"]}
    batch = read(record, segment="eventMetadata.customAttributes.0")
    assert (batch.ids.tolist(), batch.segments.tolist()) == (["mine"], ["eu"])


@pytest.mark.parametrize(
    "body",
    [
        event({"instances": ROWS}, type="org.kubeflow.serving.inference.request"),
        event({"data": {"ndarray": ROWS}}, type="io.seldon.serving.inference.request"),
        event({"reward": 1}, type="io.seldon.serving.feedback"),
        event({"predictions": ROWS}, component="transformer"),
        *map(event, [b"", b"OK", b"# HELP requests\n", {"status": "alive"}, {"live": True}]),
        event({"name": "fraud", "ready": True}),
        event({"name": "fraud", "platform": "", "outputs": [{"name": "p", "shape": [-1, 2]}]}),
        {"specversion": "1.0", "type": "x.inference.request", "data": {"instances": ROWS}},
    ],
)
def test_events_that_are_no_rows(body):
    batch = read(body)
    assert (len(batch), batch.rejections) == (0, ())


@pytest.mark.parametrize("body", [b"<html>", {"answer": [0.5, 0.5], "status": 200}])
def test_an_answer_that_cannot_be_read_is_not_taken_for_a_probe(body):
    assert reasons(read(event(body))) == [(0, "malformed", 1)]


def test_the_transformers_copy_can_be_the_one_that_counts():
    copies = [event({"predictions": ROWS}, component=name) for name in ("predictor", "transformer")]
    assert read(*copies, component="transformer").origins.tolist() == [1, 1]
