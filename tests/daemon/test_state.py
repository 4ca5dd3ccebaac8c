"""What survives a restart, and what happens when the disk does not play along."""

import json
import resource
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from tests.daemon.daemons import (
    CLASSES,
    PLAIN,
    batch,
    fraud,
    labelled,
    likeliest_share,
    next_report,
    referenced,
    refusal,
    send,
)
from tests.support import RunningDaemon, eventually, run_command

pytestmark = pytest.mark.slow


def state_file(daemon):
    return daemon.folder / "prevalence-state" / "state.sqlite"


def healthy(daemon, value=1):
    eventually(lambda: daemon.metric("store_healthy") == value)


def assert_restart_holds(daemon, bodies):
    daemon.kill()
    report = daemon.start().report("m")
    rows = sum(len(body["scores"]) for body in bodies)
    assert report["rows"] == daemon.metric("rows_total") == rows
    assert fraud(report)["emq"] == pytest.approx(likeliest_share(*bodies), abs=1e-4)


def test_a_restart_changes_nothing(tmp_path):
    def picture():
        reports = [daemon.report("m", segment) for segment in ("", "eu")]
        moving = (
            "time",
            "last_estimate",
            "em_iterations",
            "classes",
            "versions",
            "unusual_segments",
        )
        facts = [{k: v for k, v in report.items() if k not in moving} for report in reports]
        counts = ("rows_total", "rejected_rows_total", "labels_total", "labels_waiting")
        return [*facts, *map(fraud, reports), [daemon.metric(name) for name in counts]]

    scores, truths = labelled(0.6, 2000, seed=2)
    labels = [(f"b/{row}", CLASSES[truth]) for row, truth in enumerate(truths)]
    model = referenced(tmp_path, labels={"sampling": "random"})
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        send(daemon, "m", batch(0.2, 2000, segment="eu"))
        daemon.post("m", {"scores": [[7, 7]]})
        daemon.post("m", {"scores": scores.tolist(), "id": "b"})
        daemon.post("m", {"labels": dict(labels[::2]) | {"early": "ok"}}, "labels")
        report, before = next_report(daemon, "m"), picture()
        assert (report["shift"], report["change_points"], report["audit_labels"]) == (True, 1, 1000)
        for stop in (daemon.kill, daemon.stop):
            stop()
            daemon.start()
            assert picture() == [pytest.approx(part, abs=1e-4) for part in before]
        assert daemon.post("m", {"labels": dict(labels[1::2])}, "labels")[1]["joined"] == 1000
        after = send(daemon, "m", batch(0.6, 1, id="early"))
        assert (after["shift_since"], after["change_points"]) == (report["shift_since"], 1)
        assert (after["audit_labels"], daemon.metric("labels_waiting")) == (2001, 0)


def test_without_state_nothing_is_written(tmp_path):
    with RunningDaemon(tmp_path, {"m": PLAIN}, keep_state=False) as daemon:
        assert send(daemon, "m", batch(0.2, 200))["rows"] == 200
        assert daemon.metric("store_healthy") is None
    assert not state_file(daemon).parent.exists()


@contextmanager
def locked(daemon):
    with closing(sqlite3.connect(state_file(daemon))) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def full(daemon):
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (20_000, limits[1]))
    yield
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)


def test_it_works_from_memory_while_the_disk_fails_and_then_catches_up(tmp_path):
    bodies = []
    with RunningDaemon(tmp_path, {"m": PLAIN}) as daemon:
        for fault in (locked, full):
            with fault(daemon):
                for _ in range(2):
                    bodies.append(batch(0.6, 1000, seed=len(bodies)))
                    report = send(daemon, "m", bodies[-1])
                    assert (report["rows"], report["shift"]) == (1000 * len(bodies), True)
                    healthy(daemon, 0)
            healthy(daemon)
            bodies.append(batch(0.6, 1000, seed=len(bodies)))
            send(daemon, "m", bodies[-1])
            assert_restart_holds(daemon, bodies)
        assert daemon.metric("store_damaged_files") == 0

        with locked(daemon):
            bodies.append(batch(0.6, 1000, seed=len(bodies)))
            send(daemon, "m", bodies[-1])
        assert daemon.stop() == 0  # which stores what the disk lacked
        assert_restart_holds(daemon, bodies)
        with locked(daemon):
            send(daemon, "m", bodies[-1])
            assert daemon.stop() == 0
    assert daemon.log.read_text().count("state cannot be stored") == 4
    assert "Traceback" not in daemon.log.read_text()


def test_a_damaged_file_is_set_aside_at_the_start(tmp_path):
    def flip_a_score(data):
        score = labelled(0.2, 200)[0][50].astype("<f4").tobytes()
        return data.replace(score, bytes([score[0] ^ 1]) + score[1:])

    damages = (flip_a_score, lambda data: data[: len(data) // 2], lambda _: b"no database" * 99)
    with RunningDaemon(tmp_path, {"m": PLAIN}) as daemon:
        for count, damage in enumerate(damages, 1):
            assert send(daemon, "m", batch(0.2, 200))["rows"] == 200
            daemon.stop()
            state_file(daemon).write_bytes(damaged := damage(state_file(daemon).read_bytes()))
            assert daemon.start().metric("store_damaged_files") == count
            assert max(state_file(daemon).parent.glob("damaged-*.sqlite")).read_bytes() == damaged
            assert daemon.report("m")["rows"] == 0
    assert daemon.log.read_text().count("set aside") == 3


def test_a_file_that_is_damaged_or_deleted_under_it_is_rebuilt_from_memory(tmp_path):
    bodies = [batch(0.3, 1000, seed) for seed in range(2)]
    with RunningDaemon(tmp_path, {"m": PLAIN}) as daemon:
        send(daemon, "m", bodies[0])
        with closing(sqlite3.connect(state_file(daemon))) as other:
            other.execute("DROP TABLE changes")
        send(daemon, "m", bodies[1])
        eventually(lambda: daemon.metric("store_damaged_files") == 1)
        healthy(daemon)
        assert_restart_holds(daemon, bodies)
        shutil.rmtree(state_file(daemon).parent)
        eventually(state_file(daemon).exists)
        healthy(daemon)
        assert_restart_holds(daemon, bodies)


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    daemon = RunningDaemon(tmp_path, {"m": PLAIN})
    state_file(daemon).parent.mkdir()
    with closing(sqlite3.connect(state_file(daemon))) as newer:
        newer.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 99")
    before = state_file(daemon).read_bytes()
    assert "newer release" in refusal(run_command("run", daemon.config))
    assert state_file(daemon).read_bytes() == before


def test_disk_use_follows_the_window_and_not_the_traffic(tmp_path):
    classes = [f"c{number}" for number in range(100)]
    model = PLAIN | {"classes": classes, "training_prior": dict.fromkeys(classes, 0.01)}
    model |= {"positive_class": None, "window": 1000, "interval": "1h"}
    body = b'{"scores": [%s]}' % b",".join([b"[1%s]" % (b",0" * 99)] * 2500)  # 1 MB when stored
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        for _ in range(200):
            assert daemon.post("m", body)[0] == 200
            time.sleep(0.02)
    assert state_file(daemon).stat().st_size < 60 * 2**20
    with daemon:
        assert (daemon.metric("rows_total"), daemon.report("m")["rows"]) == (500_000, 1000)


def test_after_a_kill_on_a_failing_disk_a_source_reads_the_lost_rows_again(tmp_path):
    def append(seed):
        bodies.append(batch(0.3, 500, seed))
        with (tmp_path / "scores.jsonl").open("a") as log:
            print(json.dumps(bodies[-1]), file=log)
        daemon.report_when("m", lambda report: report["rows"] == 500 * len(bodies))

    bodies, model = [], PLAIN | {"sources": [{"type": "file", "path": "scores.jsonl"}]}
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        append(seed=0)
        with locked(daemon):
            append(seed=1)
            healthy(daemon, 0)
        append(seed=2)  # the disk could take this one, but lacks the one before
        daemon.kill()
        daemon.start()
        append(seed=3)
        assert_restart_holds(daemon, bodies)
