"""The real daemon tells a server on loopback of its alerts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.daemon.daemons import PLAIN, batch, next_report, refusal, reloaded, send
from tests.support import RunningDaemon, eventually, run_command

SECRET = "made-up-path-secret"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.notices.append(notice)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.notices, server.status = [], 200
        server.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_each_beginning_and_end_is_told_once_through_failures_and_restarts(tmp_path, hook):
    def told(count):
        eventually(lambda: len(hook.notices) >= count)
        eventually(lambda: daemon.metric("notifications_pending") == 0)
        return [notice["type"] for notice in hook.notices]

    models = {"m": PLAIN | {"window": 1000}, "other": PLAIN}
    with RunningDaemon(tmp_path, models, notify=[hook.url]) as daemon:
        hook.status = 500
        assert send(daemon, "m", batch(0.6, 1000))["shift"]
        eventually(lambda: daemon.metric("notification_failures_total"))
        daemon.stop()
        hook.status = 200
        daemon.start()
        assert told(1) == ["failure"]
        assert hook.notices[0]["title"].startswith("m: shift alert fired")
        assert hook.notices[0]["message"].startswith("fraud is ")
        next_report(daemon, "m")
        daemon.kill()
        daemon.start()
        send(daemon, "m", batch(0.2, 1000, seed=2))
        assert told(2) == ["failure", "success"]

        send(daemon, "other", batch(0.6, 1000))
        del models["other"]
        reloaded(daemon)
        assert told(4) == ["failure", "success"] * 2
        shown = daemon.request("/metrics")[1] + daemon.request("/")[1]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "prevalence-state").iterdir())
    assert SECRET.encode() not in shown + stored + daemon.log.read_bytes()


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_url_that_cannot_be_used_is_refused_without_showing_it(tmp_path, command):
    daemon = RunningDaemon(tmp_path, {"m": PLAIN}, notify=f"nosuchservice://{SECRET}")
    message = refusal(run_command(command, daemon.config))
    assert ("notify, URL 1" in message, SECRET in message) == (True, False)
