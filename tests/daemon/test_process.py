"""Starting, refusing to start, stopping, and a clock or a process that misbehaves."""

import json
import signal
import socket
import subprocess
import time
import urllib.request

import pytest

from tests.daemon.daemons import (
    PLAIN,
    batch,
    moment,
    referenced,
    refusal,
    reloaded,
    send,
    step,
    with_clock,
    with_code,
)
from tests.support import COMMAND, RunningDaemon, eventually, free_port, run_command

pytestmark = pytest.mark.slow

SLOW_SET_UP = """
import time
import monitor.loading

def load_model(*arguments, load=monitor.loading.load_model):
    time.sleep(0.5)
    return load(*arguments)

monitor.loading.load_model = load_model
"""


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        (PLAIN | {"widnow": "1h"}, {}, "Did you mean 'window'"),
        (PLAIN | {"training_prior": {"ok": 0.8, "fraud": 0.4}}, {}, "sums to 1.2"),
        ({"reference": "absent.csv"}, {}, "absent.csv"),
        (PLAIN, {"state_dir": "config.yaml/state"}, "Name a folder that can be written"),
        (PLAIN, {"token_file": "absent"}, "token_file"),
        (PLAIN, {"tls": {"certificate": "config.yaml", "key": "config.yaml"}}, "PEM certificate"),
    ],
)
def test_a_bad_config_is_refused_with_a_remedy(tmp_path, model, settings, expected):
    config = RunningDaemon(tmp_path, {"m": model}, **settings).config
    assert expected in refusal(run_command("run", config))


def test_a_port_or_folder_in_use_is_refused(tmp_path):
    with RunningDaemon(tmp_path, {"m": PLAIN}) as first:
        assert "address already in use" in refusal(run_command("run", first.config))
        (tmp_path / "other").mkdir()
        state = tmp_path / "prevalence-state"
        second = RunningDaemon(tmp_path / "other", {"m": PLAIN}, state_dir=state)
        assert "in use by another daemon" in refusal(run_command("run", second.config))
        assert send(first, "m", batch(0.2, 200))["rows"] == 200


def test_without_a_config_state_is_in_the_working_directory(tmp_path):
    reference = referenced(tmp_path)["reference"]
    command = [COMMAND, "run", "--reference", reference, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "ready at" in line).split()[-1]
            body = b'{"scores": [0.9, 0.1]}'
            with urllib.request.urlopen(f"{url}/v1/models/default/scores", body) as answer:
                assert json.load(answer)["accepted"] == 1
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert (tmp_path / "prevalence-state" / "state.sqlite").exists()
    assert "--reference FILE" in refusal(run_command("run"))
    assert "--model" in refusal(run_command("run", "config.yaml", "--model", "m"))


def test_listen_takes_the_place_of_the_configs_address_also_after_a_reload(tmp_path):
    daemon, address = RunningDaemon(tmp_path, {"m": PLAIN}), f"127.0.0.1:{free_port()}"
    assert "--listen" in refusal(run_command("run", daemon.config, "--listen", "127.0.0.1:port"))
    daemon.url, daemon.options = f"http://{address}", ["--listen", address]
    with daemon:
        daemon.settings["models"]["new"] = PLAIN
        reloaded(daemon)
        assert send(daemon, "new", batch(0.2, 200))["rows"] == 200


def test_sigterm_stops_it_cleanly_despite_a_sender_that_hangs(tmp_path):
    with (
        RunningDaemon(tmp_path, {"m": PLAIN}) as daemon,
        socket.create_connection(daemon.settings["listen"].split(":")) as hanging,
    ):
        hanging.sendall(b"POST /v1/models/m/scores HTTP/1.0\r\nContent-Length: 9\r\n\r\n{")
        send(daemon, "m", batch(0.2, 200))
        assert daemon.stop() == 0
    lines = daemon.log.read_text().splitlines()
    assert lines[-1].endswith("Z INFO stopped")
    assert {line.split()[1] for line in lines} == {"INFO"}


def test_a_long_start_answers_probes_and_can_be_stopped(tmp_path):
    models = {f"m{number}": PLAIN for number in range(200)}
    daemon = RunningDaemon(tmp_path, models)

    def listening():
        try:
            return daemon.request("/-/healthy")[0] == 200
        except OSError:
            return False

    with subprocess.Popen(
        [COMMAND, "run", daemon.config], env=with_code(tmp_path, SLOW_SET_UP)
    ) as daemon.process:
        try:
            eventually(listening)
            assert daemon.request("/-/ready")[0] == daemon.post("m0", {"score": 0.5})[0] == 503
        finally:
            assert daemon.stop() == 0


@pytest.mark.parametrize("days", [31, 3650])
def test_a_clock_that_jumps_and_comes_back_erases_nothing(tmp_path, days):
    model = referenced(tmp_path, labels={"sampling": "random"})
    with RunningDaemon(tmp_path, {"m": model}, env=with_clock(tmp_path / "clock")) as daemon:
        daemon.post("m", batch(0.6, 1000, id="a"))
        daemon.post("m", {"labels": {f"a/{row}": "ok" for row in range(100)}}, "labels")
        before = daemon.report_when("m", lambda report: report["audit_labels"])
        for offset in (days * 86400, 0):
            step(tmp_path / "clock", offset)
            eventually(
                lambda at=offset: abs(moment(daemon.report("m")) - time.time() - at) < 60, 20
            )
        daemon.kill()
        after = daemon.start().report("m")
    for key in ("state", "rows", "audit_labels", "shift_since"):
        assert after[key] == before[key]
    assert "ERROR" not in daemon.log.read_text()


def test_ticks_go_on_without_an_alert_through_clock_steps_and_a_pause(tmp_path):
    env = with_clock(clock := tmp_path / "clock")
    models = {"auto": referenced(tmp_path), "timed": referenced(tmp_path, window="2h")}
    seeds = iter(range(1, 99))

    def check(offset):
        rows = 1000 * (seed := next(seeds))
        for model in models:
            eventually(lambda m=model: abs(moment(daemon.report(m)) - time.time() - offset) < 60)
            assert daemon.post(model, batch(0.2, 1000, seed))[0] == 200
            now = time.time() + offset
            report = daemon.report_when(model, lambda report, now=now: moment(report) > now)
            verdicts = [report[key] for key in ("state", "shift", "misfit", "change_points")]
            assert verdicts == ["ok", False, False, 0]
        assert report["rows"] == rows

    with RunningDaemon(tmp_path, models, env=env) as daemon:
        check(0)
        for offset in (-3600, 0):
            step(clock, offset)
            check(offset)
        daemon.process.send_signal(signal.SIGSTOP)
        clock.write_text("+600")
        time.sleep(1.5)
        daemon.process.send_signal(signal.SIGCONT)
        check(600)
        assert daemon.metric("store_healthy") == 1
    assert "ERROR" not in daemon.log.read_text()
