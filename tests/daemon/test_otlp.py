"""OpenTelemetry's own SDK and exporter, against the daemon on loopback."""

import json
import time

import pytest
import requests
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

from tests.daemon.daemons import PLAIN, fraud, labelled, likeliest_share
from tests.formats.test_multi_label import CLASSES, table
from tests.formats.test_otlp import EVENT, KEYS, event, export
from tests.support import RunningDaemon

PROTOBUF = {"Content-Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    models = dict.fromkeys(("sdk", "answers", "untimed", "only", "stray"), PLAIN)
    models["named"] = PLAIN | {"input": {"output": "risk"}}
    with RunningDaemon(tmp_path_factory.mktemp("otlp"), models) as daemon:
        yield daemon


class LosesFirstAnswers(requests.Session):
    """Every other request arrives, but its sender is told to try again."""

    sent = 0

    def send(self, request, **options):
        answer = super().send(request, **options)
        self.sent += 1
        answer.status_code = 503 if self.sent % 2 else answer.status_code
        return answer


def emit(url, events, session=None):
    exporter = OTLPLogExporter(f"{url}/v1/logs", compression=Compression.Gzip, session=session)
    provider = LoggerProvider()
    provider.add_log_record_processor(
        BatchLogRecordProcessor(exporter, max_queue_size=10_000, max_export_batch_size=10_000)
    )
    logger = provider.get_logger("judge")
    logger.emit(body="started")
    for each in events:
        logger.emit(event_name=EVENT, attributes={KEYS.get(k, k): v for k, v in each.items()})
    provider.shutdown()


def test_the_sdks_events_arrive_and_a_retry_counts_once(daemon):
    scores, session = labelled(0.4, 600)[0], LosesFirstAnswers()
    events = ({"name": "risk", "value": score} for score in scores[:, 1].tolist())
    emit(f"{daemon.url}/v1/models/sdk", events, session)
    assert session.sent == 2
    report = daemon.report_when("sdk", lambda report: report["rows"])
    assert (report["rows"], daemon.metric("rows_total", model="sdk")) == (600, 600)
    assert fraud(report)["emq"] == pytest.approx(likeliest_share({"scores": scores}), abs=1e-4)


def test_answers_are_the_protocols(daemon):
    path, now = "/v1/models/answers/v1/logs", {"timeUnixNano": time.time_ns()}
    good, bad = event(now, name="risk", value=0.5), event(now, name="risk", error="timeout")
    assert daemon.request(path, export([good]), PROTOBUF) == (200, b"")
    assert daemon.request(path, export([{"severityText": "INFO"}], protobuf=False)) == (200, b"{}")

    status, body = daemon.request(path, export([good, bad, bad]), PROTOBUF)
    partial = ExportLogsServiceResponse.FromString(body).partial_success
    assert (status, partial.rejected_log_records) == (200, 2)
    status, body = daemon.request(path, export([good, bad, bad], protobuf=False))
    expected = {"rejectedLogRecords": "2", "errorMessage": partial.error_message}
    assert (status, json.loads(body)) == (200, {"partialSuccess": expected})
    assert "timeout" in partial.error_message

    status, body = daemon.request(path, b"\xff\xff", PROTOBUF)
    assert (status, Status.FromString(body).message) == (
        400,
        "the body is not OTLP's logs in protobuf",
    )
    assert daemon.metric("rejected_rows_total", model="answers", reason="malformed") == 1
    status, body = daemon.request("/v1/models/typo/v1/logs", b"{}")
    assert (status, json.loads(body)["message"][:15]) == (404, "no model 'typo'")


def test_equal_events_without_an_id_or_a_time_are_each_a_row(daemon):
    for _ in range(3):
        daemon.post("untimed", export([event(name="risk", value=0.5)], protobuf=False), "v1/logs")
    assert daemon.metric("rows_total", model="untimed") == 3


def test_two_evaluations_are_never_mixed_in_one_class(daemon):
    def post(model, *names):
        events = [event(name=name, value=0.5) for name in names]
        return daemon.post(model, export(events, protobuf=False), "v1/logs")[1]

    assert post("named", "risk", "tone") == {}
    assert post("only", "risk", "tone")["partialSuccess"]["rejectedLogRecords"] == "2"
    assert post("only", "risk") == {}
    assert "input.output" in post("only", "tone")["partialSuccess"]["errorMessage"]
    assert [daemon.metric("rows_total", model=name) for name in ("named", "only")] == [1, 1]


def test_a_guards_events_share_their_response_and_its_label(tmp_path):
    rows = table(900, seed=1)
    table().to_csv(tmp_path / "reference.csv", index=False)
    model = {"reference": "reference.csv", "interval": "100ms", "labels": {"sampling": "random"}}
    events = [
        {"name": name, "value": score, "id": f"r{row}"}
        for name in CLASSES
        for row, score in enumerate(rows[f"p_{name}"].tolist())
    ]
    labels = {
        f"r{row}": [name for name in CLASSES if rows[f"label_{name}"][row]] for row in range(900)
    }
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        unknown = {"name": "tone", "value": 3.0, "id": "r0"}
        emit(f"{daemon.url}/v1/models/m", [*events, unknown], LosesFirstAnswers())
        assert daemon.post("m", {"labels": labels}, "labels")[1]["joined"] == 900
        report = daemon.report_when("m", lambda report: report["audit_labels"] == 900)
        for name, own in report["classes"].items():
            assert own["rows"] == 900
            assert own["audited"] == pytest.approx(rows[f"label_{name}"].mean(), abs=0.005)
        assert daemon.metric("class_window_rows") == 2700
        assert not daemon.metric("rejected_rows_total")


def test_a_stray_evaluation_that_gives_no_row_keeps_no_other_out(daemon):
    path = "/v1/models/stray/v1/logs"
    daemon.request(path, export([event(name="latency", value=350.0)]), PROTOBUF)
    assert daemon.request(path, export([event(name="risk", value=0.5)]), PROTOBUF) == (200, b"")
