"""Against servers on loopback. For the hosted services the transport is replaced."""

import base64
import email
import email.policy
import json
import logging
import socket
import socketserver
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, quote

import pytest
import requests

from monitor.errors import ConfigError
from monitor.export import notify, services
from monitor.export.notify import Notifier
from monitor.export.services import Notice, check_urls
from tests.support import eventually

SLACK = "https://hooks.slack.com/services/T00000000/B00000000/hunter2hunter2"
TEAMS = (
    "https://prod-1.westeurope.logic.azure.com/workflows/0123abcd/triggers/manual/paths/invoke"
    "?api-version=2016-06-01&sig=hunter2"
)
PAGERDUTY = "pagerduty://hunter2"
HOSTILE = "<!channel> <at>all</at> @here [pay](http://127.0.0.1/) <b>&"


def begins(key, since=1.0, title=None, body="9% to 20%", severity="critical"):
    return Notice(key, title or f"{key} began", body, severity, since=since)


def ends(key):
    return Notice(key, f"{key} ended", "back at 9%", "critical", ended=True)


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.login = self.headers["Authorization"]
        status = 400 if body["title"] in self.server.refused else self.server.status
        if status == 200:
            self.server.received.append(body)
        self.server.times.append(time.monotonic())
        time.sleep(self.server.delay)
        self.send_response(status)
        self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Location", "/login")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                mail = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(
                    email.message_from_bytes(mail, policy=email.policy.default)
                )
            refused = any(name.encode() in line for name in self.server.refused)
            self.wfile.write(b"550 unknown\r\n" if refused else b"250 ok\r\n")


@pytest.fixture
def serve():
    servers = []

    def serve(handler):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
        server.received, server.refused, server.status = [], set(), 200
        server.times, server.delay, server.retry_after = [], 0, "soon"
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.url = f"json://user:hunter2@{server.address}/hunter2"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def hook(serve):
    return serve(Webhook)


@pytest.fixture
def hosted(monkeypatch):
    """What would have been posted. No request leaves the process."""
    posted = []

    def answer(_, request, **__):
        form = "urlencoded" in request.headers["Content-Type"]
        posted.append(dict(parse_qsl(request.body)) if form else json.loads(request.body))
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    monkeypatch.setattr(requests.Session, "send", answer)
    return posted


@pytest.fixture
def start(monkeypatch):
    """Starts a notifier from what the ones before it have stored."""
    monkeypatch.setattr(notify, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(notify, "LONGEST_PAUSE", 0.05)
    notifiers = []

    def start(*urls, save=None):
        notifiers.append(Notifier(start.saved[-1], save or start.saved.append))
        notifiers[-1].set_urls(urls)
        return notifiers[-1]

    start.saved = [None]
    yield start
    for notifier in notifiers:
        notifier.close()


def tell(notifier, *notices):
    for notice in notices:
        notifier.send(notice)
    eventually(lambda: notifier.pending == 0)


def titles(hook):
    return [body["title"] for body in hook.received]


def test_a_webhook_gets_the_beginning_and_the_end(start, hook):
    tell(
        start(hook.url), begins("a", 7.0, body=HOSTILE), ends("a"), begins("b", severity="warning")
    )
    fields = ("alert", "since", "type", "title", "message")
    assert [tuple(body[field] for field in fields) for body in hook.received] == [
        ("a", 7.0, "failure", "a began", HOSTILE),
        ("a", 7.0, "success", "a ended", "back at 9%"),
        ("b", 1.0, "warning", "b began", "9% to 20%"),
    ]


@pytest.mark.parametrize("status", [302, 429, 503])
def test_a_failure_is_retried_and_logged_once(start, hook, caplog, status):
    caplog.set_level(logging.INFO)
    hook.status, notifier = status, start(hook.url)
    notifier.send(begins("a"))
    notifier.send(ends("a"))
    eventually(lambda: notifier.failures > notify.PATIENCE)
    assert notifier.pending == 2
    hook.status = 200
    tell(notifier)
    assert titles(hook) == ["a began", "a ended"]
    assert [record.getMessage() for record in caplog.records if record.name != "apprise"] == [
        f"notify, URL 1 is failing, and will be retried: it answers HTTP {status}.",
        "notify, URL 1 works again.",
    ]


def test_a_silent_server_and_a_stuck_disk_hold_up_nothing(start, hook):
    disk = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}?rto=100"
        notifier = start(url, hook.url, save=lambda _: disk.wait(100))
        for key in "abc":
            notifier.send(begins(key))
        eventually(lambda: notifier.pending == 3)
        assert (titles(hook), notifier.failures) == (["a began", "b began", "c began"], 0)
        disk.set()


def test_a_refused_notice_lets_other_alerts_pass(start, hook):
    hook.refused, notifier = {"a began"}, start(hook.url)
    for notice in (begins("a"), ends("a"), begins("b")):
        notifier.send(notice)
    eventually(lambda: notifier.pending == 2)
    hook.refused = set()
    tell(notifier)
    assert titles(hook) == ["b began", "a began", "a ended"]


def test_the_newest_notices_wait(start, hook, monkeypatch):
    monkeypatch.setattr(notify, "WAITING", 3)
    hook.status, notifier = 503, start(hook.url)
    for key in "abcdefg":
        notifier.send(begins(key))
    assert notifier.pending == 3
    assert notifier.failures >= 4
    notifier.close()
    hook.status = 200
    tell(start(hook.url))
    assert titles(hook) == ["e began", "f began", "g began"]


@pytest.mark.parametrize("killed", [True, False])
def test_a_restart_repeats_nothing_and_loses_nothing(start, serve, killed):
    up, down = serve(Webhook), serve(Webhook)
    down.status, notifier = 503, start(up.url, down.url)
    notifier.send(begins("a"))
    eventually(lambda: notifier.pending == 1)
    if killed:  # What is stored must be right without a `close`.
        stored = eventually(lambda: stored_with_one_waiting(start.saved[-1]))
    notifier.close()
    if killed:
        start.saved.append(stored)
    down.status = 200
    tell(start(down.url, up.url), begins("a"), ends("a"), ends("a"), ends("never began"))
    assert titles(up) == titles(down) == ["a began", "a ended"]


def stored_with_one_waiting(stored):
    notifier = Notifier(stored, lambda _: None)
    notifier.close()
    return stored if notifier.pending == 1 else None


def test_a_failed_save_is_repeated(start, hook):
    calls = []

    def save(data):
        calls.append(data)
        if len(calls) < 3:
            raise OSError("no space left")

    notifier = start(save=save)
    notifier.send(begins("a"))
    eventually(lambda: len(calls) == 3)
    start.saved.append(calls[-1])
    assert start().firing == [begins("a")]


def test_damaged_state_stops_no_notice(start, hook):
    start.saved.append(b'{"salt"')
    tell(start(hook.url), begins("a"))
    assert titles(hook) == ["a began"]


def test_a_mended_url_is_told_what_is_firing_and_the_others_are_not(start, serve):
    kept, wrong, mended = serve(Webhook), serve(Webhook), serve(Webhook)
    wrong.status, notifier = 404, start(kept.url, wrong.url)
    for notice in (begins("a"), begins("b"), ends("a")):
        notifier.send(notice)
    notifier.set_urls([mended.url, kept.url, kept.url])
    tell(notifier)
    assert titles(mended) == ["b began"]
    assert titles(kept) == ["a began", "b began", "a ended"]


def test_mail_is_plain_text_and_reaches_each_recipient_once(start, serve):
    smtp = serve(Smtp)
    smtp.refused = {"gone@"}
    recipients = "to=first@example.com,gone@example.com,last@example.com"
    notifier = start(f"mailto://{smtp.address}?from=monitor@example.com&{recipients}")
    tell(notifier, begins("a", title="für\r\nBcc: x@example.com", body=HOSTILE), ends("a"))
    assert sorted((mail["Subject"], mail["To"]) for mail in smtp.received) == [
        (subject, f"{name}@example.com")
        for subject in ("a ended", "für Bcc: x@example.com")
        for name in ("first", "last")
    ]
    first = smtp.received[0]
    assert (first.get_content_type(), first.get_content().rstrip()) == ("text/plain", HOSTILE)


@pytest.mark.slow
def test_pagerduty_resolves_the_incident_that_was_opened(hosted, start):
    tell(notifier := start(PAGERDUTY), begins("a", 1.0, body="x" * 3000), begins("b"))
    notifier.close()
    tell(start(PAGERDUTY), begins("a", 2.0), ends("a"))
    incidents = list(dict.fromkeys(event["dedup_key"] for event in hosted))
    assert [(event["event_action"], incidents.index(event["dedup_key"])) for event in hosted] == [
        ("trigger", 0),
        ("trigger", 1),
        ("trigger", 2),
        ("resolve", 0),
        ("resolve", 2),
    ]
    assert hosted[0]["payload"]["severity"] == "critical"
    assert len(hosted[0]["payload"]["summary"]) <= 1024
    assert hosted[0]["payload"]["summary"].startswith("a began\r\nxxx")
    assert (hosted[0]["routing_key"], "Apprise" in str(hosted)) == ("hunter2", False)


KEY = "0123456789abcdef0123456789abcdef"
UUID = "01234567-89ab-cdef-0123-456789abcdef"


@pytest.mark.parametrize(
    ("url", "field", "end"),
    [
        (f"pagerduty://{KEY}?region=eu", "dedup_key", "resolve"),
        (f"pagerduty://{KEY}@{KEY}/shop", "dedup_key", "resolve"),
        (f"splunk://ops@{KEY}", "entity_id", "RECOVERY"),
        ("pagertree://int_0123456789", "id", "resolve"),
        (f"amonit://{KEY}@shop", "alias", "resolve"),
        (f"firehydrant://{KEY}", "idempotency_key", "CLOSED"),
        (f"goalert://127.0.0.1/{UUID}", "dedup", "close"),
        (f"ilert://{KEY}", "alertKey", "RESOLVE"),
        (f"incidentio://{KEY[:26]}/{KEY}", "deduplication_key", "resolved"),
        (f"opsimate://{KEY}@127.0.0.1", "id", "resolved"),
        (f"signl4://{KEY}", "X-S4-ExternalID", "resolved"),
        (f"squadcast://{KEY}", "event_id", "resolve"),
        (f"teampager://{KEY[:26]}/tpwh_{KEY}", "dedupKey", "resolved"),
    ],
)
def test_an_end_touches_only_its_own_incident(hosted, url, field, end):
    for notice in (begins("a"), begins("b"), Notice("a", "over", "", "critical", True, 1.0)):
        assert services.deliver(url, notice, None, bool, print).fault is None
    first, second, last = hosted
    assert first[field] == last[field] != second[field]
    assert [end in event.values() for event in hosted] == [False, False, True]


@pytest.mark.parametrize(
    "url",
    [
        *(f"{scheme}://{KEY}" for scheme in ("opsgenie", "jira", "betterstack", "spike")),
        f"xmatters://{KEY}@shop/{UUID}",
    ],
)
def test_a_service_where_no_alert_can_end_is_refused(hosted, url):
    with pytest.raises(ConfigError, match=r"URL 1: .* could never be ended. Reach it through"):
        check_urls([url])


@pytest.mark.slow
def test_a_slow_answer_gets_no_copy(start, hook):
    hook.delay, notifier = 5, start(hook.url)
    tell(notifier, begins("a"), ends("a"))
    assert (titles(hook), notifier.failures) == (["a began", "a ended"], 0)


@pytest.mark.slow
def test_a_services_pace_is_kept(hosted, start):
    began = time.monotonic()
    tell(start(SLACK), *map(begins, "abc"))
    assert len(hosted) == 3
    assert time.monotonic() - began > 2  # Slack takes one a second.


@pytest.mark.parametrize("as_date", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_retry_after_is_obeyed(start, hook, as_date):
    hook.status, notifier = 429, start(hook.url)
    hook.retry_after = formatdate(time.time() + 4, usegmt=True) if as_date else "1"
    notifier.send(begins("a"))
    eventually(lambda: notifier.failures)
    hook.status = 200
    tell(notifier)
    assert hook.times[1] - hook.times[0] >= 1


def test_one_replica_resolves_the_incident_that_another_opened(hosted, start):
    tell(first := start(PAGERDUTY), begins("a"))
    first.send(ends("a"), quietly=True)
    second = Notifier(None, lambda _: None)
    second.set_urls([PAGERDUTY])
    second.send(begins("a"), quietly=True)
    tell(second, ends("a"))
    second.close()
    assert [event["event_action"] for event in hosted] == ["trigger", "resolve"]
    assert (hosted[0]["dedup_key"], first.firing) == (hosted[1]["dedup_key"], [])


def test_text_is_no_mention_or_markup_in_slack(hosted, start):
    tell(start(SLACK), begins("a", title=HOSTILE, body=HOSTILE))
    (message,) = hosted[0]["attachments"]
    escaped = "&lt;!channel&gt; &lt;at&gt;all&lt;/at&gt; @\u200bhere [pay](http://127.0.0.1/) "
    assert message["title"] == message["text"] == escaped + "&lt;b&gt;&amp;"
    assert hosted[0]["mrkdwn"] is False


def test_text_is_no_mention_or_markup_in_teams(hosted, start):
    tell(start(TEAMS), begins("a", title=HOSTILE, body=HOSTILE))
    card = hosted[0]["attachments"][0]["content"]
    (block,) = card["body"]
    assert block["text"].replace("\u200b", "") == f"{HOSTILE}\n\n{HOSTILE}"
    assert not any(markup in block["text"] for markup in ("](", "<at", "<b", "@here"))
    assert "entities" not in card["msteams"]


def test_teams_gets_figures_without_backslashes(hosted, start):
    line = "card_fraud is 12.3% (10.0% to 14.1%), since 2027-01-02 03:10 UTC. See runbook.md#a."
    tell(start(TEAMS), begins("a", title="**b** _c_", body=f"{line}\nNext."))
    (block,) = hosted[0]["attachments"][0]["content"]["body"]
    assert block["text"].split("\n\n") == [r"\*\*b\*\* \_c\_", line, "Next."]


def test_secrets_come_from_a_file_or_the_environment(start, hook, tmp_path, monkeypatch):
    password = "p@ss/w?rd#1"
    (secret := tmp_path / "secret").write_text("outdated\n")
    hook.status, notifier = 401, start(f"json://user:${{file:{secret}}}@{hook.address}")
    notifier.send(begins("a"))
    eventually(lambda: notifier.failures)
    secret.write_text(password + "\n")
    expected = "Basic " + base64.b64encode(f"user:{password}".encode()).decode()
    eventually(lambda: hook.login == expected)
    hook.status = 200
    tell(notifier)
    monkeypatch.setenv("HOOK", f"json://user:{quote(password, safe='')}@{hook.address}")
    notifier.set_urls(["${env:HOOK}"])
    tell(notifier)
    assert (titles(hook), hook.login) == (["a began"] * 2, expected)


def test_no_url_shows_in_a_log_or_in_the_state(start, hook, caplog, capfd, monkeypatch):
    def unreachable(_, request, **__):
        raise requests.ConnectionError(request.url)

    caplog.set_level(1)
    monkeypatch.setattr(requests.Session, "send", unreachable)
    notifier = start(hook.url, SLACK, TEAMS, PAGERDUTY, "hunter2://hunter2")
    notifier.send(begins("a"))
    eventually(lambda: all(f"URL {number} is failing" in caplog.text for number in range(1, 6)))
    notifier.close()
    shown = [caplog.text, capfd.readouterr(), start.saved, notifier, vars(notifier)]
    assert "hunter2" not in repr(shown)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://127.0.0.1/hunter2", "is written jsons://"),
        ("slack://hunter2", "Apprise cannot read it"),
        ("json://[hunter2", "Apprise cannot read it"),
        ("", "Apprise cannot read it"),
        ("json://user:${hunter2}@127.0.0.1", "Write ${env:NAME}"),
        ("json://hunter2:${env:NOT_SET}@127.0.0.1", "NOT_SET is not set"),
        ("${file:/no/such/secret}", "/no/such/secret: No such file"),
    ],
)
def test_a_bad_url_is_refused_by_its_number(hosted, url, cause, caplog):
    with pytest.raises(ConfigError, match=r"^notify, URL 4: ") as refusal:
        check_urls([SLACK, TEAMS, PAGERDUTY, url])
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value) + caplog.text
    assert not hosted


def test_a_check_may_go_without_the_secrets():
    with pytest.raises(ConfigError, match="URL 2"):
        check_urls(["${env:NOT_SET}", "nonsense"], need_secrets=False)


def test_apprise_is_not_imported_without_urls():
    program = """
import sys
from monitor.export.notify import Notifier
from monitor.export.services import check_urls
check_urls([])
Notifier(None, len).set_urls([])
sys.exit("apprise" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
