import json
import pickle
import signal
import ssl
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from monitor import Reporter, limits
from monitor.client import connection
from monitor.formats.bodies.decode import decode
from monitor.formats.message import Message
from monitor.formats.schema import Schema
from tests.sources.brokers import RedisServer
from tests.support import RunningDaemon, eventually, free_port, program

SCHEMA = Schema(("ok", "fraud"), positive="fraud")
ROW = [0.25, 0.75]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, body))
        self.server.gate.wait(60)
        status, answer = self.server.failures.pop(0) if self.server.failures else (200, None)
        if answer is None:
            self.server.batches.append(batch := decode([Message(body)], SCHEMA))
            answer = {
                "accepted": len(batch) + len(batch.labels),
                "rejected": sum(each.rows for each in batch.rejections),
                "reasons": [each.detail for each in batch.rejections],
            }
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class Sink(HTTPServer):
    """The daemon's decoder behind a server whose failures a test can choose."""

    def __init__(self, port=0, tls=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.requests, self.batches, self.failures = [], [], []
        self.gate = threading.Event()
        self.gate.set()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def column(self, name):
        return [value for batch in self.batches for value in getattr(batch, name).tolist()]


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def reporter(sink):
    with Reporter(sink.url, "fraud") as reporter:
        yield reporter


def counts(reporter):
    assert reporter.flush(60)
    assert reporter.pending == 0
    return reporter.sent, reporter.rejected, reporter.dropped


PAIRS = [{"label": "fraud", "score": 0.75}, {"label": "ok", "score": 0.25}]
ZERO_SHOT = {"sequence": "private text", "labels": ["fraud", "ok"], "scores": [0.75, 0.25]}


@pytest.mark.parametrize(
    ("scores", "rows"),
    [
        *((one, 1) for one in (0.75, np.float32(0.75), np.float64(0.75), np.array(0.75))),
        *((one, 1) for one in (ROW, tuple(ROW), np.array(ROW), [*np.float32(ROW)], [ROW], PAIRS)),
        ({"fraud": np.float32(0.75), "ok": 0.25}, 1),
        ({np.int64(1): 0.75, 0: 0.25}, 1),
        (ZERO_SHOT, 1),
        ([ZERO_SHOT] * 2, 2),
        ([PAIRS] * 3, 3),
        ([{"fraud": 0.75, "ok": 0.25}] * 3, 3),
        ([np.array(ROW)] * 3, 3),
        (np.array([ROW] * 3, np.float16), 3),
        (np.asfortranarray([ROW] * 500), 500),
        (np.full((3, 1), 0.75), 3),
        ([[0.75], [0.75]], 2),
        (np.reshape([ROW] * 3, (3, 2, 1, 1)), 3),
        (np.reshape([ROW] * 2, (2, 1, 2)), 2),
        ({"classes": ["fraud", "ok"], "scores": [0.75, 0.25]}, 1),
        (
            [
                {"sequence": "private", "labels": p["label"], "scores": p["score"]}
                for p in PAIRS * 2
            ],
            2,
        ),
        ([], 0),
        (np.empty((0, 2)), 0),
    ],
)
def test_scores_as_models_return_them(sink, reporter, scores, rows):
    reporter.record(scores)
    assert counts(reporter) == (rows, 0, 0)
    assert sink.column("scores") == [ROW] * rows
    assert not any(b"private" in body for _, _, body in sink.requests)


def test_a_data_frames_columns_name_the_classes(sink, reporter):
    frame = pd.DataFrame({"fraud": [0.75, 0.75], "ok": [0.25, 0.25]}, index=[7, 9])
    now = pd.Timestamp.now(UTC)
    reporter.record(frame, id=frame.index, timestamp=pd.Series([now, now]))
    reporter.record(frame.iloc[0], id="row", timestamp=now)
    reporter.record(frame["fraud"], id=["a", "b"], timestamp=np.repeat(now.to_datetime64(), 2))
    assert counts(reporter) == (5, 0, 0)
    assert sink.column("scores") == [ROW] * 5
    assert sink.column("ids") == ["7", "9", "row", "a", "b"]
    assert sink.column("times") == pytest.approx([now.timestamp()] * 5, abs=0.01)


@pytest.mark.parametrize("rows", [1, 1000])
def test_buffers_may_be_reused_at_once(sink, reporter, rows):
    array, nested, segments = np.array([ROW] * rows), [ROW.copy()], ["eu"] * rows
    reporter.record(array, segment=segments)
    reporter.record(nested, segment="eu")
    array[:], nested[0][0], segments[0] = 0, 0, "us"
    assert counts(reporter) == (rows + 1, 0, 0)
    assert sink.column("scores") == [ROW] * (rows + 1)
    assert set(sink.column("segments")) == {"eu"}


@pytest.mark.parametrize("columns", [["fraud", "ok"], [1, 0], ["fraud"]])
def test_a_large_frame_and_its_columns_may_be_reused_at_once(sink, reporter, columns):
    rows = 30_000
    fraud = np.random.default_rng(0).random(rows)
    cells = np.c_[fraud, 1 - fraud][:, : len(columns)].copy()
    ids, entities = np.arange(rows), [f"u{row % 7}" for row in range(rows)]
    segments = pd.Series(["eu", "us"] * (rows // 2), index=ids[::-1])
    times = pd.Series(pd.date_range("2026-01-01", periods=rows, freq="s", tz="Asia/Tokyo"))
    seconds = [time.timestamp() for time in times]
    frame = pd.DataFrame(cells, columns=columns, copy=False)
    reporter.record(frame, id=ids, entity_id=entities, segment=segments, timestamp=times)
    cells[:], ids[:], entities[:], segments[:], times[:] = 0, 0, [], "no", times[0]
    assert counts(reporter) == (rows, 0, 0)
    assert np.allclose(sink.column("scores"), np.c_[1 - fraud, fraud])
    assert sink.column("ids") == list(map(str, range(rows)))
    assert sink.column("entities") == [f"u{row % 7}" for row in range(rows)]
    assert sink.column("segments") == ["eu", "us"] * (rows // 2)
    assert sink.column("times") == seconds


def test_a_bad_record_loses_no_other_and_is_logged_once(sink, reporter, caplog):
    loop = []
    loop.append(loop)
    for bad in (object(), loop, {"ok": object()}):
        reporter.record(bad)
    reporter.record(ROW, segment="\ud800")
    for bad in (None, "text", float("nan"), [0.9, 0.9], [0.8, 0.8], [[0.5, 0.5, 0.0]]):
        reporter.record(bad)
        reporter.record(ROW)
    sent, rejected, dropped = counts(reporter)
    assert (sink.column("scores").count(ROW), sent + rejected, dropped) == (6, 12, 4)
    assert rejected >= 4
    assert caplog.text.count("cannot be sent") == caplog.text.count("3 scores for 2 classes") == 1


@pytest.mark.parametrize("form", [np.array, list])
def test_a_huge_batch_is_split_and_keeps_its_ids(sink, reporter, form, monkeypatch):
    monkeypatch.setattr("monitor.client.payloads.LINE_BYTES", 2000)
    monkeypatch.setattr("monitor.client.payloads.PIECE_BYTES", 2000)
    monkeypatch.setattr("monitor.client.sendqueue.BATCH_BYTES", 8000)
    monkeypatch.setattr(limits, "BODY_BYTES", 32_000)
    segments = [str(row % 3) for row in range(5000)]
    reporter.record(form([ROW] * 5000), id="batch", segment=segments)
    assert counts(reporter) == (5000, 0, 0)
    assert sink.column("ids") == [f"batch/{row}" for row in range(5000)]
    assert sink.column("segments") == segments


def test_rows_wait_for_the_daemon_and_keep_their_time(caplog):
    port = free_port()
    with Reporter(f"http://127.0.0.1:{port}") as reporter:
        before = time.time()
        reporter.record(ROW)
        after = time.time()
        reporter.record(ROW, timestamp=datetime(2027, 1, 2, tzinfo=UTC))
        assert not reporter.flush(0.2)
        eventually(lambda: "cannot reach the daemon" in caplog.text)
        with Sink(port) as sink:
            assert counts(reporter) == (2, 0, 0)
    assert before <= sink.column("times")[0] <= after
    assert sink.column("times")[1] == 1798848000


def test_a_stalled_daemon_costs_the_oldest_rows_and_no_waiting(sink):
    sink.gate.clear()
    with Reporter(sink.url, max_rows=10) as reporter:
        reporter.record(ROW, id=0)
        eventually(lambda: sink.requests)
        for index in range(1, 100):
            reporter.record(ROW, id=index)
        assert (reporter.pending, reporter.dropped) == (10, 90)
        sink.gate.set()
        assert counts(reporter) == (10, 0, 90)
    assert sink.column("ids") == [str(index) for index in (0, *range(91, 100))]


def test_an_unanswered_request_is_repeated_and_counts_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(connection, "TIMEOUT", 0.2)
    model = {
        "classes": ["ok", "fraud"],
        "training_prior": {"ok": 0.9, "fraud": 0.1},
        "calibration": "none",
    }
    with RunningDaemon(tmp_path, {"fraud": model}) as daemon:
        reporter = Reporter(daemon.url, model="fraud")
        daemon.process.send_signal(signal.SIGSTOP)  # It will still read every copy.
        reporter.record([ROW] * 3)
        eventually(lambda: "timed out" in caplog.text)
        daemon.process.send_signal(signal.SIGCONT)
        assert counts(reporter) == (3, 0, 0)
        reporter.record([ROW] * 3)  # the same body, but new rows
        assert counts(reporter) == (6, 0, 0)
        for row in (ROW, ROW, [0.5, 0.5]):
            daemon.post("fraud", {"scores": [row]}, headers={"Idempotency-Key": "k"})
        assert daemon.metric("rows_total") == 8


def test_overload_is_retried_and_a_refusal_is_explained(sink, reporter, caplog):
    sink.failures = [(503, {"error": "busy"}), (200, None), (404, {"error": "no such model"})]
    for expected in ((1, 0, 0), (1, 0, 1)):
        reporter.record(ROW)
        assert counts(reporter) == expected
    assert "HTTP 404, no such model" in caplog.text


def test_close_counts_what_it_could_not_send():
    reporter = Reporter(f"http://127.0.0.1:{free_port()}")
    reporter.record([ROW] * 3)
    reporter.close(0)
    reporter.record(ROW)
    assert counts(reporter) == (0, 0, 4)


def test_a_judges_labels_and_those_that_are_taken_back(sink, reporter):
    reporter.label([1, 2, 3], [None, np.nan, "Unsure"])
    reporter.label(1, "ok", judge=True)
    assert reporter.flush()
    labels = [label[1:] for batch in sink.batches for label in batch.labels]
    assert labels == [("1", None, False), ("3", "unsure", False), ("1", "ok", True)]


def test_labels_take_their_own_route(sink, reporter):
    reporter.label(np.int64(7), "fraud")
    reporter.label("r/1", np.True_)
    reporter.label(np.array([8, 9]), pd.Series(["ok", "fraud"]))
    reporter.label([1, 2], ["too few"])
    assert counts(reporter) == (4, 0, 2)
    assert {path for path, _, _ in sink.requests} == {"/v1/models/fraud/labels"}
    labels = [(label.id, label.name) for batch in sink.batches for label in batch.labels]
    assert labels == [("7", "fraud"), ("r/1", "true"), ("8", "ok"), ("9", "fraud")]


@pytest.mark.parametrize("columns", [[0, 1], [1, 0]])
def test_a_frames_row_with_numbered_columns_is_one_row(sink, reporter, columns):
    frame = pd.DataFrame([ROW, ROW])[columns]
    reporter.record(frame.iloc[0])
    reporter.record(frame[1])
    assert counts(reporter) == (3, 0, 0)
    assert sink.column("scores") == [ROW] * 3


def test_a_single_column_is_of_the_class_that_it_is_named_after(sink, reporter):
    frame = pd.DataFrame({"ok": [0.25] * 3, "mine": [0.75] * 3})
    for column in (frame["ok"], frame[["ok"]], frame["mine"]):
        reporter.record(column)
    assert counts(reporter) == (9, 0, 0)
    assert sink.column("scores") == [ROW] * 9


def test_every_lost_row_is_counted(reporter):
    reporter.record(np.array([ROW] * 1000), segment=object())
    reporter.record([ROW] * 99 + [[object(), 0]])
    reporter.label([1, None, 3], ["ok"] * 3)
    assert counts(reporter) == (2, 0, 1101)


def test_rows_carry_their_entity_and_a_time_of_their_own(sink, reporter):
    reporter.record([ROW] * 2, entity_id=np.array([7, 8]))
    assert counts(reporter) == (2, 0, 0)
    assert (sink.column("entities"), sink.column("stated")) == (["7", "8"], [True, True])


def test_threads_share_a_reporter(sink, reporter):
    def work():
        for _ in range(2000):
            reporter.record(ROW)

    for thread in (threads := [threading.Thread(target=work) for _ in range(4)]):
        thread.start()
    for thread in threads:
        thread.join()
    assert counts(reporter) == (8000, 0, 0)


def test_https_and_a_token_from_the_environment(tmp_path, monkeypatch, caplog):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    monkeypatch.setenv("PREVALENCE_MONITOR_TOKEN", "hunter2\n")
    with Sink(tls=tls) as sink:
        (untrusting := Reporter(sink.url)).record(ROW)
        eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
        untrusting.close(0)
        pickled = pickle.dumps(Reporter(sink.url, "a b", ca_file=certificate))
        with pickle.loads(pickled) as reporter:
            reporter.record(ROW)
            assert counts(reporter) == (1, 0, 0)
    ((path, headers, _),) = sink.requests
    assert (path, headers["Authorization"]) == ("/v1/models/a%20b/scores", "Bearer hunter2")
    assert b"hunter2" not in pickled + caplog.text.encode()


PROCESSES = """
import multiprocessing, os, sys
from monitor import Reporter

reporter = Reporter(sys.argv[1])

def work(name):
    reporter.record(0.75, id=name)

if __name__ == "__main__":
    work("before")
    if os.fork() == 0:
        work("child")
        sys.exit()
    os.wait()
    for method in ("fork", "spawn"):
        worker = multiprocessing.get_context(method).Process(target=work, args=[method])
        worker.start()
        worker.join()
    work("after")
    assert not {"scipy", "sklearn", "river"} & sys.modules.keys()
"""


def test_every_process_flushes_its_own_rows_at_exit(sink, tmp_path):
    (script := tmp_path / "model.py").write_text(PROCESSES)
    subprocess.run([sys.executable, script, sink.url], check=True, timeout=120)
    assert sorted(sink.column("ids")) == ["after", "before", "child", "fork", "spawn"]


POOLS = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from monitor import Reporter

shared = Reporter(sys.argv[1])
shared.record(0.5, id="warm-up")  # which a spawned worker runs before it is one

def work(name, reporter=None):
    (reporter or shared).record(0.75, id=name)
    return name

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    pools = {"pool": context.Pool, "futures": partial(ProcessPoolExecutor, mp_context=context)}
    for kind, make in pools.items():
        for how, task in {"shared": work, "passed": partial(work, reporter=shared)}.items():
            names = [f"{kind}-{how}-{row}" for row in range(20)]
            with make(2) as pool:
                assert list(pool.map(task, names)) == names
"""


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_pool_loses_no_row_as_it_ends(sink, tmp_path, method):
    (script := tmp_path / "model.py").write_text(POOLS)
    subprocess.run([sys.executable, script, sink.url, method], check=True, timeout=120)
    ids = [name for name in sink.column("ids") if name != "warm-up"]
    assert len(ids) == len(set(ids)) == 80


IMPORTS = """
import sys, threading
import numpy as np
from monitor import Reporter

late = []

def note(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        late.append(arguments[0])

sys.addaudithook(note)
with Reporter(sys.argv[1]) as reporter:
    reporter.record(0.5, id="one")
    times = np.arange(50_000).astype("datetime64[s]") + np.timedelta64(20_000, "D")
    reporter.record(np.full((50_000, 2), 0.5), id=np.arange(50_000), timestamp=times)
    reporter.label("one", "fraud")
assert reporter.sent == 50_002
assert not late, late
"""


def test_the_sending_thread_imports_nothing_that_a_fork_could_cut_short(sink):
    subprocess.run([sys.executable, "-c", IMPORTS, sink.url], check=True, timeout=120)


JOBS = """
import sys, threading
from monitor import Reporter

def score(url, job):
    reporter = Reporter(url)
    for row in range(5):
        reporter.record(0.75, id=f"{job}-{row}")
    thread = threading.Thread(target=reporter.record, args=[0.75], kwargs={"id": f"{job}-thread"})
    thread.start()
    thread.join()

if __name__ == "__main__":
    import redis, rq
    queue = rq.Queue(connection=redis.Redis.from_url(sys.argv[2]))
    for job in range(4):
        queue.enqueue("jobs.score", sys.argv[1], job)
    rq.Worker([queue], connection=queue.connection).work(burst=True)
"""


def test_an_rq_job_loses_no_row(sink, tmp_path):
    (script := tmp_path / "jobs.py").write_text(JOBS)
    with RedisServer(tmp_path) as server:
        subprocess.run([sys.executable, script, sink.url, server.url], check=True, timeout=120)
    assert len(sink.column("ids")) == len(set(sink.column("ids"))) == 24


SERVER = """
import asyncio, multiprocessing, sys
import monitor

reporter = monitor.Reporter(sys.argv[1])
monitor.client.sendqueue.EXIT_WAIT = 600

async def serve():
    reporter.record(0.75)
    await asyncio.to_thread(reporter.record, 0.75)
    print(reporter.pending, flush=True)
    reporter.close(0)

context = multiprocessing.get_context("fork")
worker = context.Process(target=lambda: asyncio.run(serve()), daemon=True)
worker.start()
worker.join(20)
"""


def test_a_web_servers_worker_never_waits_though_it_is_a_daemon(sink):
    sink.gate.clear()
    done = subprocess.run([sys.executable, "-c", SERVER, sink.url], capture_output=True, timeout=60)
    assert done.stdout == b"2\n"


@pytest.mark.parametrize("fault", ["away", "stalled"])
def test_a_pools_tasks_do_not_each_wait_for_a_daemon_in_trouble(sink, fault):
    sink.gate.clear()
    url = sink.url if fault == "stalled" else f"http://127.0.0.1:{free_port()}"
    script = f"""
import multiprocessing, monitor
monitor.Reporter  # which loads the client
monitor.client.sendqueue.EXIT_WAIT = 0.5
reporter = monitor.Reporter({url!r})
def work(row):
    reporter.record(0.5)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(work, range(1000), 1)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, timeout=60)


def test_a_reporter_that_came_with_a_task_leaves_no_thread(sink, reporter):
    before = set(threading.enumerate())
    for _ in range(4):
        pickle.loads(pickle.dumps(reporter)).record(0.5)
    eventually(lambda: set(threading.enumerate()) <= before, 20)
    assert len(sink.column("times")) == 4


def test_close_waits_for_as_long_as_the_daemon_takes_rows(sink, reporter, monkeypatch):
    monkeypatch.setattr("monitor.client.sendqueue.EXIT_WAIT", 1)
    monkeypatch.setattr("monitor.client.sendqueue.BATCH_BYTES", 1)
    monkeypatch.setattr(sink.gate, "wait", lambda _: time.sleep(0.1))
    for _ in range(15):
        reporter.record(0.5)
    reporter.close()
    assert (reporter.sent, reporter.dropped) == (15, 0)


def test_exit_does_not_wait_long_for_a_stalled_daemon(sink):
    sink.gate.clear()
    script = f"import monitor; monitor.Reporter({sink.url!r}).record(0.5)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=25)
    assert done.returncode == 0
    assert b"1 were still unsent" in done.stderr
