"""OTLP's bodies, as the protocol's own package writes them."""

import gzip
import json

import numpy as np
import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from monitor.config.inputs import InputConfig
from monitor.config.model import ModelConfig
from monitor.errors import RefusedError
from monitor.formats.bodies.decode import decode
from monitor.formats.bodies.otlp import as_documents, read_evaluations
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from monitor.loading import load_model

EVENT, NAN = "gen_ai.evaluation.result", np.nan
KEYS = {
    "name": "gen_ai.evaluation.name",
    "value": "gen_ai.evaluation.score.value",
    "label": "gen_ai.evaluation.score.label",
    "id": "gen_ai.response.id",
    "error": "error.type",
}
KINDS = {str: "stringValue", float: "doubleValue", int: "intValue", bool: "boolValue"}
GUARD = Schema(("toxic", "self-harm"), multi_label=True)


def pairs(attributes):
    return [
        {"key": KEYS.get(key, key), "value": {KINDS[type(value)]: value}}
        for key, value in attributes.items()
    ]


def event(record=None, **attributes):
    return {"eventName": EVENT, "attributes": pairs(attributes)} | (record or {})


def export(records, *, protobuf=True, **resource):
    logs = {"resource": {"attributes": pairs(resource)}, "scopeLogs": [{"logRecords": records}]}
    request = json_format.ParseDict({"resourceLogs": [logs]}, ExportLogsServiceRequest())
    return request.SerializeToString() if protobuf else json_format.MessageToJson(request).encode()


@pytest.fixture(params=[True, False], ids=["protobuf", "json"])
def read(request):
    def read(records, schema=GUARD, **resource):
        body = gzip.compress(export(records, protobuf=request.param, **resource))
        found = read_evaluations(body, protobuf=request.param)
        return decode([Message(body, documents=lambda: as_documents(found, schema))], schema)

    return read


def test_each_event_is_a_row_of_one_class_and_other_records_are_ignored(read):
    batch = read(
        [
            event({"timeUnixNano": "1798761600500000000"}, name="toxic", value=0.25, id="007"),
            {"body": {"stringValue": "started"}, "attributes": pairs({"name": "toxic"})},
            event({"eventName": "gen_ai.choice"}, name="toxic", value=0.9),
            event({"observedTimeUnixNano": "1798761601000000000"}, name="Self Harm", value=1),
            event({"eventName": ""}, name="toxic", value=0.5, **{"event.name": EVENT}),
        ]
    )
    np.testing.assert_equal(batch.scores, [[0.25, NAN], [0.5, NAN], [NAN, 1]])
    np.testing.assert_equal(batch.times, [1798761600.5, NAN, 1798761601])
    assert (batch.ids.tolist(), batch.rejections) == (["007", "", ""], ())


def test_a_span_names_a_row_alike_in_both_encodings():
    request = ExportLogsServiceRequest.FromString(export([event(name="toxic", value=0.5)]))
    request.resource_logs[0].scope_logs[0].log_records[0].span_id = bytes.fromhex("00ff" * 4)
    logs = {"scopeLogs": [{"logRecords": [event({"spanId": "00FF" * 4}, name="toxic")]}]}
    for body in (request.SerializeToString(), json.dumps({"resourceLogs": [logs]}).encode()):
        (found,) = read_evaluations(body, protobuf=body[0] == 10)["toxic"]
        assert found.id == "00ff00ff00ff00ff"


def test_fields_come_from_the_event_or_its_resource(read):
    schema = Schema(("ok", "bad"), "bad", input=InputConfig(segment="service.name"))
    records = [event(name="x", value=0.25), event(name="x", value=0.5, **{"service.name": "own"})]
    batch = read(records, schema, **{"service.name": "chat"})
    assert batch.scores.tolist() == [[0.75, 0.25], [0.5, 0.5]]
    assert batch.segments.tolist() == ["chat", "own"]


@pytest.mark.parametrize(
    ("attributes", "detail"),
    [
        ({"error": "timeout"}, "failed with 'timeout'"),
        ({"label": "fail"}, "the reference has scores"),
        ({"value": 7.5}, "7.5"),
        ({"value": "high"}, ""),
        ({"value": -1}, ""),
    ],
)
def test_an_event_without_a_usable_answer_costs_only_itself(read, attributes, detail):
    batch = read([event(name="toxic", **attributes), event(name="toxic", value=0.5)])
    assert batch.scores[:, 0].tolist() == [0.5]
    (rejection,) = batch.rejections
    assert rejection.rows == 1
    assert detail in rejection.detail


@pytest.mark.parametrize(("low", "high"), [("pass", "fail"), ("1", "4")])
def test_the_reference_decides_whether_the_value_or_the_label_is_read(read, tmp_path, low, high):
    lines = [f"{low},ok"] * 80 + [f"{high},ok"] * 20 + [f"{high},bad"] * 90 + [f"{low},bad"] * 10
    (path := tmp_path / "reference.csv").write_text("\n".join(["verdict,label", *lines]))
    schema = load_model("m", ModelConfig(reference=path)).schema
    records = [event(name="x", value=4.0, label="Fail"), event(name="x", value=1, label="pass")]
    posted = decode([Message(json.dumps({"verdict": [high, low]}).encode())], schema)
    assert len(posted) == 2
    assert read(records, schema).scores.tolist() == posted.scores.tolist()


@pytest.mark.parametrize(
    ("body", "protobuf"),
    [
        (export([event(name="toxic", value=0.5)])[:-3], True),
        (b'{"scores": [0.5]}', True),
        (b'{"scores": [0.5]}', False),
        (b'{"resourceLogs": [7]}', False),
        (b"[1]", False),
        (b"\x0a\x00" * 4_000_001, True),
    ],
    ids=range(6),
)
def test_a_body_that_is_not_otlp_is_refused(body, protobuf):
    with pytest.raises(RefusedError):
        read_evaluations(body, protobuf=protobuf)


def test_a_verdicts_confidence_is_read(read, tmp_path):
    rng = np.random.default_rng(0)
    sure = rng.uniform(0.5, 1, 600)
    lines = (
        f"{verdict},{each},{(verdict == 'fail') == (rng.random() < each)}"
        for verdict, each in zip(["pass", "fail"] * 300, sure, strict=True)
    )
    (path := tmp_path / "reference.csv").write_text("\n".join(["verdict,confidence,label", *lines]))
    schema = load_model("m", ModelConfig(reference=path)).schema
    records = [event(name="x", label="fail", confidence=each) for each in (0.6, 0.95)]
    body = json.dumps({"verdict": ["fail", "fail"], "confidence": [0.6, 0.95]}).encode()
    unsure, certain = decode([Message(body)], schema).scores.tolist()
    assert read(records, schema).scores.tolist() == [unsure, certain] != [certain, certain]
