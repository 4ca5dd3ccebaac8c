"""Tokens, TLS, and requests from web pages."""

import base64
import http.client
import socket
import ssl
import subprocess
from contextlib import closing

import pytest

from monitor.config.daemon import POST_TOKEN_VARIABLE, TOKEN_VARIABLE
from monitor.config.load import build_config
from monitor.errors import ConfigError
from monitor.server.access import Access
from tests.daemon.daemons import PLAIN, batch, refusal, with_code
from tests.support import RunningDaemon, eventually, program, run_command

TOKEN, ROW = "s3cr3t-t0ken", {"score": 0.5}
GUARDED = ("/", "/metrics", "/v1/models", "/v1/models/m")
NEVER_LISTEN = """
from aiohttp import web

def refuse(*_, **__):
    raise SystemExit("it tried to listen")

web.TCPSite = refuse
"""


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("listen", ["0.0.0.0:1", ":1", "[::]:1", "192.0.2.1:1", "host.example:1"])
def test_other_addresses_need_a_token_or_the_users_word(tmp_path, monkeypatch, listen):
    def access(**settings):
        settings |= {"models": {"m": PLAIN}, "listen": listen}
        return Access(build_config(settings, tmp_path, "config"))

    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    with pytest.raises(ConfigError, match="no_auth: true"):
        access()
    assert access(no_auth=True).refusal("GET", {"Host": "host.example"}) is None
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert access(no_auth=True).refusal("GET", {})[0] == 401
    assert access().refusal("GET", {"Host": "host.example", **bearer(TOKEN)}) is None


def test_the_command_refuses_before_it_listens(tmp_path):
    config = RunningDaemon(tmp_path, {"m": PLAIN}, listen="0.0.0.0:19464").config
    result = run_command("run", config, env=with_code(tmp_path, NEVER_LISTEN))
    assert TOKEN_VARIABLE in refusal(result)


def test_web_pages_can_neither_post_nor_rebind_a_name(tmp_path):
    with RunningDaemon(tmp_path, {"m": PLAIN}) as daemon:
        for origin in ("https://page.example", "null"):
            assert daemon.post("m", ROW, headers={"Origin": origin})[0] == 403
        for path in GUARDED:
            assert daemon.request(path, headers={"Host": "page.example:19464"})[0] == 403
        for host in ("localhost:1", "LOCALHOST", "[::1]:1", "127.0.0.1"):
            assert daemon.post("m", ROW, headers={"Host": host})[0] == 200
        assert daemon.metric("rows_total") == 4


@pytest.mark.parametrize("token", ["", "sender"])
def test_a_token_that_only_posts_needs_another_beside_it(tmp_path, monkeypatch, token):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    monkeypatch.setenv(POST_TOKEN_VARIABLE, "sender")
    with pytest.raises(ConfigError, match="guards reading"):
        Access(build_config({"models": {"m": PLAIN}}, tmp_path, "config"))


def test_the_senders_token_can_only_post_and_is_rotated_by_itself(tmp_path):
    (secret := tmp_path / "senders").write_text("first-secret\n")
    in_url = {"Authorization": f"Basic {base64.b64encode(b'kserve:first-secret').decode()}"}
    models, env = {"m": PLAIN | {"labels": {"sampling": "random"}}}, {TOKEN_VARIABLE: TOKEN}
    with RunningDaemon(tmp_path, models, env=env, post_token_file="senders") as daemon:
        for headers in (in_url, bearer("first-secret")):
            assert daemon.post("m", ROW, headers=headers)[0] == 200
            assert daemon.post("m", {"labels": {}}, "labels", headers)[0] != 401
            for path in GUARDED:
                status, answer = daemon.request(path, headers=headers)
                assert (status, b"can only post" in answer) == (401, True)
            for route in ("scores", "labels"):
                status, answer = daemon.post("typo", ROW, route, headers)
                assert (status, "'m'" in answer["error"]) == (404, False)
        assert "'m'" in daemon.post("typo", ROW, headers=bearer(TOKEN))[1]["error"]
        secret.write_text("second-secret")
        eventually(lambda: daemon.post("m", ROW, headers=bearer("second-secret"))[0] == 200)
        assert daemon.post("m", ROW, headers=in_url)[0] == 401
        assert daemon.post("m", ROW, headers=bearer(TOKEN))[0] == 200
    assert "-secret" not in daemon.log.read_text()


def test_a_token_guards_all_but_the_probes_and_never_shows(tmp_path):
    (secret := tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    basic = {"Authorization": f"Basic {base64.b64encode(f'anyone:{TOKEN}'.encode()).decode()}"}
    wrong = [{}, bearer(TOKEN[:-1]), bearer("\xff"), {"Authorization": "Basic \xff="}]
    with RunningDaemon(tmp_path, {"m": PLAIN}, token_file="token") as daemon:
        assert daemon.request("/-/healthy")[0] == 200
        for path in ("/-/../metrics", "/-/%2e%2e/metrics", "//metrics"):
            assert daemon.request(path)[0] in (401, 404)
        for headers in wrong:
            assert {daemon.request(path, None, headers)[0] for path in GUARDED} == {401}
            assert daemon.post("m", ROW, headers=headers)[0] == 401
            assert daemon.post("m", {"labels": {}}, "labels", headers)[0] == 401
        for headers in (bearer(TOKEN), basic):
            assert daemon.post("m", batch(0.2, 200), headers=headers)[0] == 200
            for path in GUARDED:
                status, text = daemon.request(path, None, headers)
                assert status == 200
                assert TOKEN.encode() not in text
        with socket.create_connection(daemon.settings["listen"].split(":")) as sender:
            sender.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
            assert b" 400 " in sender.recv(100)

        assert TOKEN_VARIABLE in refusal(run_command("baseline", daemon.url, env={}))
        eventually(lambda: b'"ok",' in daemon.request("/v1/models/m", None, basic)[1])
        assert "fraud" in run_command("baseline", daemon.url, env={TOKEN_VARIABLE: TOKEN}).stdout

        secret.write_text("another")
        eventually(lambda: daemon.request("/metrics", None, bearer("another"))[0] == 200)
        assert daemon.request("/metrics", None, bearer(TOKEN))[0] == 401
    assert TOKEN not in daemon.log.read_text()
    assert "Traceback" not in daemon.log.read_text()
    in_url = daemon.url.replace("//", f"//me:{TOKEN}@")
    assert TOKEN not in refusal(run_command("baseline", in_url))


class SecureDaemon(RunningDaemon):
    """Trusts only the certificate that is on disk now."""

    def request(self, path, body=None, headers=None):
        trust = ssl.create_default_context(cafile=self.folder / "certificate.pem")
        with closing(http.client.HTTPSConnection(self.settings["listen"], context=trust)) as link:
            link.request("POST" if body else "GET", path, body)
            answer = link.getresponse()
            return answer.status, answer.read()


def test_tls_takes_up_a_renewed_certificate(tmp_path):
    def issue():
        options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        options += "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
        subprocess.run([program("openssl"), *options.split()], cwd=tmp_path, check=True)

    issue()
    tls = {"certificate": "certificate.pem", "key": "key.pem"}
    with SecureDaemon(tmp_path, {"m": PLAIN}, tls=tls) as daemon:
        assert daemon.post("m", b'{"score": 0.5}')[0] == 200
        with pytest.raises((OSError, http.client.HTTPException)):
            RunningDaemon.request(daemon, "/-/ready")
        secure = daemon.url.replace("http", "https")
        assert "SSL_CERT_FILE" in refusal(run_command("baseline", secure))
        issue()
        eventually(daemon._ready)
        assert daemon.metric("rows_total") == 1
    assert "Traceback" not in daemon.log.read_text()
