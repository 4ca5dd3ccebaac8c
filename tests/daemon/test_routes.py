"""The routes of one running daemon. Each test has a model of its own."""

import gzip
import http.client
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import limits
from tests.daemon.daemons import (
    CLASSES,
    PLAIN,
    batch,
    fraud,
    labelled,
    likeliest_share,
    next_report,
    referenced,
    send,
    with_code,
)
from tests.support import RunningDaemon, eventually, program, run_command, write_table

FAILING_TICK = """
import pathlib
from monitor.tracking.tracker import Tracker

def tick(self, now, tick=Tracker.tick_on_time):
    if self.model.name == "failing" and pathlib.Path(__file__).with_name("fail").exists():
        raise ArithmeticError("planted")
    return tick(self, now)

Tracker.tick_on_time = tick
"""
GOLDEN = Path(__file__).with_name("metric_names.txt")
AUDITED = {"labels": {"sampling": "random"}}
ODD_NAME = 'a "b" \\ é{}'
ESTIMATES = ("estimate", "lower", "upper", "emq", "predicted", "divergence", "expected_accuracy")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    plain = (
        "first",
        "second",
        "bad",
        "failing",
        "large",
        "many",
        "segments",
        "chunks",
        "events",
        ODD_NAME,
    )
    models = dict.fromkeys(plain, PLAIN) | {
        "short": PLAIN | {"window": 1000},
        "quiet": PLAIN | {"stale_after": "2s"},
        "events": PLAIN,
        "odd": PLAIN | AUDITED | {"window": 2000},
        "audited": referenced(folder, **AUDITED),
        "replayed": referenced(folder, window=1500),
        "steady": referenced(folder),
        "spelling": {
            "classes": ["no", "10", "9"],
            "training_prior": {"9": 0.25, "10": 0.25, "no": 0.5},
            "calibration": "none",
            "interval": "100ms",
        },
    }
    with RunningDaemon(folder, models, env=with_code(folder, FAILING_TICK)) as running:
        yield running
    assert running.process.returncode == 0
    assert running.log.read_text().count("Traceback") <= 1  # the planted one


def connect(daemon):
    return closing(http.client.HTTPConnection(daemon.settings["listen"], timeout=30))


def begun_request(daemon, header):
    sender = socket.create_connection(daemon.settings["listen"].split(":"))
    sender.sendall(b"POST /v1/models/chunks/scores HTTP/1.1\r\nHost: localhost\r\n")
    sender.sendall(f"{header}\r\n\r\n".encode())
    return sender


def test_models_keep_their_own_rows(daemon):
    for model, share in (("first", 0.2), ("second", 0.6)):
        body = batch(share, 2000)
        assert daemon.post(model, body) == (200, {"accepted": 2000, "rejected": 0})
        report = next_report(daemon, model)
        assert (report["state"], report["rows"], report["shift"]) == ("ok", 2000, share != 0.2)
        assert fraud(report)["emq"] == pytest.approx(likeliest_share(body), abs=1e-4)
        labels = {"model": model, "segment": "", "class": "fraud"}
        assert daemon.metric("estimate_ratio", **labels) == fraud(report)["prevalence"]
    assert "WARNING model 'second'" in daemon.log.read_text()


def test_probes_and_unknown_names(daemon):
    assert daemon.request("/-/healthy") == (200, b"healthy\n")
    status, answer = daemon.post("frist", {"score": 0.1})
    assert status == 404
    assert "'first'" in answer["error"]
    assert daemon.request("/v1/models/first?segment=nowhere")[0] == 404
    assert b"POST /v1/models/{model}/scores" in daemon.request("/v1/models/first/scores")[1]
    assert daemon.request("/v1/models/first/score", b"{}")[0] == 404
    with connect(daemon) as connection:
        for method, text in (("HEAD", b""), ("GET", b"ready\n")):
            connection.request(method, "/-/ready")
            answer = connection.getresponse()
            assert (answer.status, answer.read()) == (200, text)
    with begun_request(daemon, "Content-Length: 2\r\nExpect: 100-continue") as sender:
        assert sender.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert json.loads(daemon.request("/v1/models")[1]).keys() == daemon.settings["models"].keys()


def test_posts_to_a_model_that_is_not_configured_leave_a_trace(daemon):
    for name in ["froud", "froud", *(f"stray{number}" for number in range(30))]:
        assert daemon.post(name, {"score": 0.1})[0] == 404
    assert daemon.metric("misaddressed_requests_total", model="froud") == 2
    assert daemon.metric("misaddressed_requests_total", model="(other names)") >= 10
    assert daemon.log.read_text().count("as the config has no such model") in (1, 2)
    assert b'2 posts to the model "froud" dropped' in daemon.request("/")[1]


def test_a_redelivered_cloud_event_counts_once_and_its_answer_is_empty(daemon):
    body = batch(0.2, 200)
    binary = {"Ce-Specversion": "1.0", "Ce-Id": "a", "Ce-Type": "scores"}
    structured = {"specversion": "1.0", "id": "b", "type": "scores", "data": body}
    for _ in range(3):
        for sent, headers in (
            (body, binary),
            (structured, {"Content-Type": "application/cloudevents+json"}),
        ):
            assert daemon.request("/v1/models/events/scores", sent, headers) == (200, b"")
    assert next_report(daemon, "events")["rows"] == 400
    assert daemon.metric("repeated_rows_total", model="events") == 800
    assert daemon.post("events", body | {"id": "a"})[1]["repeated"] == 200


def test_segments_and_odd_names_stay_text(daemon):
    name, bodies = 'e"u\\\n,}', [batch(0.1, 500), batch(0.7, 700, seed=2)]
    send(daemon, "segments", bodies[0] | {"segment": name})
    assert send(daemon, "segments", bodies[1])["rows"] == 1200
    report = daemon.report("segments", name)
    assert (report["rows"], report["shift"]) == (500, None)
    assert fraud(report)["emq"] == pytest.approx(likeliest_share(bodies[0]), abs=1e-4)
    assert daemon.metric("window_rows", segment=name) == 500
    assert daemon.post("a%20%22b%22%20%5C%20%C3%A9%7B%7D", {"score": 0.1})[0] == 200
    assert daemon.metric("rows_total", model=ODD_NAME) == 1


@pytest.mark.parametrize(
    ("row", "reason", "hint"),
    [
        ("[NaN, 0.5]", "not_a_number", "row 1"),
        ("[null, 0.5]", "not_a_number", "row 1"),
        ('["high", 0.5]', "not_a_number", "row 1"),
        ("[-0.1, 1.1]", "negative", "row 1"),
        ("[0.2, 0.3, 0.5]", "wrong_width", "row 1"),
        ("[2.3, -1.2]", "negative", "logits"),
        ("[73, 27]", "bad_sum", "percent"),
        ("[0.2, 0.1]", "bad_sum", "sum"),
    ],
)
def test_a_bad_row_is_counted_once_and_spoils_no_other(daemon, row, reason, hint):
    def counts():
        series = [("rows_total", {}), ("rejected_rows_total", {})]
        series.append(("rejected_rows_total", {"reason": reason}))
        return np.array([daemon.metric(name, model="bad", **labels) for name, labels in series])

    before = counts()
    status, answer = daemon.post("bad", f'{{"scores": [[1, 0], {row}, [0.33, 0.68]]}}'.encode())
    assert (status, answer["accepted"], answer["rejected"]) == (200, 2, 1)
    assert hint in answer["reasons"][0]
    status, answer = daemon.post("bad", f'{{"scores": [{row}]}}'.encode())
    assert (status, answer["accepted"], answer["rejected"]) == (400, 0, 1)
    assert (counts() - before).tolist() == [2, 2, 2]


def test_requests_that_come_together_get_their_own_answers(daemon):
    def post(number):
        good, bad = number % 7, number % 3
        answer = daemon.post("many", {"scores": [[0.5, 0.5]] * good + [[9, 9]] * bad})[1]
        assert (answer["accepted"], answer["rejected"]) == (good, bad)
        return good, bad

    with ThreadPoolExecutor(16) as pool:
        good, bad = np.sum(list(pool.map(post, range(400))), axis=0)
    assert daemon.metric("rows_total", model="many") == next_report(daemon, "many")["rows"] == good
    assert daemon.metric("rejected_rows_total", model="many") == bad


def test_classes_keep_their_spelling_and_place(daemon):
    rows = [[0, 1, 0]] * 300 + [{"9": 1, "no": 0, "10": 0}] * 100
    classes = send(daemon, "spelling", {"scores": rows})["classes"]
    shares = {name: share["emq"] for name, share in classes.items()}
    assert shares == pytest.approx({"no": 0, "10": 0.75, "9": 0.25}, abs=1e-3)


def test_no_number_is_invented_or_kept_past_its_time(daemon):
    def assert_no_estimate(state):
        report = daemon.report_when("quiet", lambda report: report["state"] == state)
        assert report["reason"]
        assert fraud(report)["prevalence"] is None
        assert [daemon.metric(f"{name}_ratio", model="quiet") for name in ESTIMATES] == [None] * 7
        assert daemon.metric("state", model="quiet", prevalence_state=state) == 1

    assert_no_estimate("too_few_rows")
    daemon.post("bad", batch(0.2, 8))
    assert next_report(daemon, "bad")["state"] == "too_few_rows"
    assert daemon.metric("estimate_ratio", model="bad") is None
    eventually(lambda: send(daemon, "quiet", batch(0.6, 1000))["state"] == "ok")
    assert_no_estimate("stale")
    assert daemon.metric("shift_alert", model="quiet", **{"class": "fraud"}) == 1


@pytest.mark.slow
def test_the_newest_rows_of_a_huge_batch_count_and_an_absent_class_returns(daemon):
    newest = batch(0, 1000)
    report = send(daemon, "short", {"scores": [[0.123456, 0.876544]] * 600_000 + newest["scores"]})
    assert report["rows"] == 1000
    assert fraud(report)["emq"] == pytest.approx(likeliest_share(newest), abs=1e-4)
    assert fraud(report)["prevalence"] < 0.01
    back = batch(0.1, 1000)
    assert fraud(send(daemon, "short", back))["emq"] == pytest.approx(likeliest_share(back), 1e-3)


def test_a_trivial_departure_in_a_million_rows_is_no_alert(daemon):
    for seed in range(4):
        daemon.post("steady", {"score": labelled(0.21, 250_000, seed)[0][:, 1].tolist()})
    report = next_report(daemon, "steady")
    assert (report["rows"], report["shift"], report["misfit"]) == (1_000_000, False, False)


def test_a_failing_tick_stops_nothing_else(daemon):
    send(daemon, "failing", batch(0.2, 500))
    (flag := daemon.folder / "site" / "fail").touch()
    report = send(daemon, "failing", batch(0.2, 500))
    assert report["state"] == "error"
    assert "planted" in report["reason"]
    assert daemon.metric("estimate_ratio", model="failing") is None
    assert next_report(daemon, "first")["state"] != "error"
    next_report(daemon, "failing")
    flag.unlink()
    assert daemon.report_when("failing", lambda report: report["state"] == "ok")["rows"] == 1000
    assert daemon.log.read_text().count("Traceback") == 1


def test_the_body_limit_holds_also_after_decompression(daemon):
    fits = b'{"score": 0.5}'.ljust(limits.BODY_BYTES)
    packed = {"Content-Encoding": "gzip"}
    assert daemon.post("large", fits)[0] == 200
    assert daemon.post("large", gzip.compress(fits, 1), headers=packed)[0] == 200
    for body, headers in ((fits + b" ", None), (gzip.compress(fits + b" ", 1), packed)):
        status, answer = daemon.post("large", body, headers=headers)
        assert status == 413
        assert "32 MB" in answer["error"]
    assert "32 MB" in daemon.post("large", gzip.compress(fits + b" ", 1))[1]["error"]
    assert daemon.request("/v1/models/large/scores", b"not gzip at all", packed)[0] == 400
    assert "nest" in daemon.post("large", b"[" * 100_000)[1]["error"]
    assert daemon.metric("rows_total", model="large") == 2


def test_senders_that_hang_keep_nobody_out(daemon):
    with ExitStack() as stack:
        for header in [f"Content-Length: {limits.BODY_BYTES}", "Transfer-Encoding: chunked"] * 9:
            stack.enter_context(begun_request(daemon, header))
        with connect(daemon) as connection:
            pieces = iter([b'{"score": [0.5', b", 0.5" * 99_999, b"]}"])
            connection.request("POST", "/v1/models/chunks/scores", pieces, {"Ce-X": "x" * 20_000})
            assert json.load(connection.getresponse())["accepted"] == 100_000
    assert next_report(daemon, "chunks")["rows"] == 100_000


def test_past_the_bytes_in_flight_only_large_bodies_are_shed(daemon):
    large = b'{"score": 0.5}'.ljust(100_000)
    with ExitStack() as stack:
        for _ in range(limits.BYTES_IN_FLIGHT // limits.BODY_BYTES):
            slow = begun_request(daemon, f"Content-Length: {limits.BODY_BYTES}")
            stack.enter_context(slow).sendall(bytes(limits.BODY_BYTES - 1))
        for _ in range(200):  # turns of its loop, in which the daemon reads what is on its way
            daemon.request("/-/healthy")
        assert daemon.post("chunks", large)[0] == 503
        assert daemon.post("chunks", {"score": 0.5})[0] == 200
    eventually(lambda: daemon.post("chunks", large)[0] == 200)


def test_labels_join_before_and_after_their_rows(daemon):
    scores, truths = labelled(0.4, 1000)
    labels = {f"b/{row}": CLASSES[truth] for row, truth in enumerate(truths)}
    early = dict(list(labels.items())[:300])
    answer = daemon.post("audited", {"labels": early}, "labels")
    assert answer == (200, {"joined": 0, "waiting": 300, "rejected": 0})
    send(daemon, "audited", {"scores": scores.tolist(), "id": "b"})
    late = labels | {"never": "ok", "typo": "fruad"}
    status, answer = daemon.post("audited", {"labels": late}, "labels")
    assert (status, answer["joined"], answer["waiting"], answer["rejected"]) == (200, 1000, 1, 1)
    assert "'fruad'" in answer["reasons"][0]
    report = next_report(daemon, "audited")
    assert fraud(report)["audited"] == pytest.approx(truths.mean(), abs=0.002)
    assert report["accuracy"] == pytest.approx(np.mean(scores.argmax(axis=1) == truths), abs=0.002)
    assert daemon.metric("labels_waiting", model="audited") == 1
    assert daemon.metric("rejected_rows_total", model="audited") == 0


def test_labels_are_refused_until_their_sampling_is_stated(daemon):
    status, answer = daemon.post("first", {"labels": {"a": "ok"}}, "labels")
    assert (status, answer["rejected"]) == (400, 1)
    assert "labels.sampling" in answer["error"]


def test_replay_reports_what_the_daemon_did(daemon):
    bodies = [batch(share, 1000, seed) for seed, share in enumerate([0.2, 0.2, 0.6, 0.6, 0.2, 0.2])]
    live = [send(daemon, "replayed", body) for body in bodies]
    rows = np.concatenate([body["scores"] for body in bodies])
    path = write_table(daemon.folder / "scores.csv", CLASSES, rows)
    options = ("--model", "replayed", "--every", 1000, "--json")
    replayed = run_command("replay", daemon.config, path, *options).stdout.splitlines()
    assert [report["shift"] for report in live[:4]] == [False, False, True, True]
    for ours, theirs in zip(live, map(json.loads, replayed), strict=True):
        for key in ("state", "rows", "shift", "misfit", "change_points"):
            assert ours[key] == theirs[key]
        untimed = dict.fromkeys(("shift_since", "recent_start", "recent_end"))
        assert fraud(ours) | untimed == pytest.approx(fraud(theirs) | untimed, abs=1e-4)


KEYS = ["scores", "score", "labels", "id", "segment", "timestamp", "version", "predictions", "ok"]
KEYS += ["fraud", "outputs", "data", "shape", "label", "captureData", "specversion", "\ud800"]
LEAVES = st.none() | st.booleans() | st.floats() | st.floats(0, 1) | st.integers()
LEAVES |= st.text(max_size=5) | st.sampled_from(KEYS) | st.just([0.25, 0.75])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS), inner)
)
FIELDS = st.dictionaries(st.sampled_from(KEYS[:7]), VALUES)
DOCUMENTS = VALUES | FIELDS | FIELDS.map(lambda fields: {"score": [0.5, 1], **fields})
BODIES = st.binary() | DOCUMENTS.map(lambda document: json.dumps(document).encode())
HEADERS = st.dictionaries(
    st.sampled_from(["Ce-Id", "Ce-Time", "Ce-Type", "Ce-Specversion"]),
    st.sampled_from(["", "\xff", "1.0", "org.kubeflow.serving.inference.response", "x" * 600]),
)


@pytest.mark.slow
def test_odd_bodies_never_break_a_request_or_the_window(daemon):
    totals = np.zeros(1, int)

    @settings(max_examples=250)
    @given(st.lists(BODIES, min_size=1, max_size=2), HEADERS, st.sampled_from(["scores", "labels"]))
    def post(lines, headers, route):
        status, answer = daemon.post("odd", b"\n".join(lines), route, headers)
        assert status in (200, 400)
        if answer is None:  # a CloudEvent's answer is empty
            totals[0] = daemon.metric("rows_total", model="odd")
        else:
            totals[0] += answer.get("accepted", 0) - answer.get("repeated", 0)

    post()
    assert daemon.metric("rows_total", model="odd") == totals[0] > 0
    # Ahead of any time that the odd rows may have named.
    body = batch(0.3, 2000, timestamp=time.time() + 200)
    assert fraud(send(daemon, "odd", body))["emq"] == pytest.approx(likeliest_share(body), abs=1e-4)
    assert daemon.metric("store_healthy") == 1
    assert daemon.request("/?model=odd")[0] == 200


def test_metric_names_are_fixed_and_pass_promtool(daemon):
    text = daemon.request("/metrics")[1]
    lines = text.decode().splitlines()
    names = sorted(line[7:] for line in lines if line.startswith("# TYPE prevalence_"))
    assert names == GOLDEN.read_text().splitlines()
    series = [line.rpartition(" ")[0] for line in lines if not line.startswith("#")]
    assert len(set(series)) == len(series)
    command = [program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=text, capture_output=True)
    assert checked.returncode == 0, checked.stderr
