"""One attempt to hand a notice to Slack, Teams, a pager, mail or a webhook, through Apprise."""

import hashlib
import logging
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import msgspec

from monitor.config.secrets import Secrets
from monitor.config.sources import REFERENCE
from monitor.errors import ConfigError

NAME = "prevalence-monitor"
ANSWER_SECONDS = 30.0  # Apprise waits 4. A later answer looks like a failure, and gets a copy.
LONGEST_WAIT = 3600  # seconds that a Retry-After may ask for
# Services that keep incidents, each with the argument by which an end finds its own.
PAGERS = {
    **dict.fromkeys(("PagerDuty", "FireHydrant", "GoAlert", "ILert", "IncidentIO"), "dedup"),
    **dict.fromkeys(("OpsiMate", "Squadcast", "TeamPager"), "dedup"),
    "Amonit": "alias",
    "PagerTree": "thirdparty",
    "SIGNL4": "external_id",
    "Splunk": "entity_id",
}
# Here an end would close nothing, or open another incident.
CANNOT_END = ("BetterStack", "Jira", "Opsgenie", "Spike", "XMatters")
_URL_PARTS = re.compile(r"(\w+://(?:\$\{[^}]+\}|[^/?])*@)?([^?]*)(.*)", re.DOTALL)
_latest = threading.local()  # `answer` is this thread's last HTTP response


class Notice(msgspec.Struct, frozen=True):
    key: str  # names the incident, and is the same at its beginning and its end
    title: str  # plain text, like the body
    body: str
    severity: Literal["critical", "warning"]
    ended: bool = False
    since: float = 0.0  # when it began, or last fired anew
    firing: dict[str, float] = {}  # the segments that share it, and since when. "" is the whole
    move: tuple[str, str] | None = None  # the class that it is about, and "up" or "down"


class Outcome(NamedTuple):
    fault: str | None  # in words that hold no part of the URL
    wait: float = 0.0  # seconds before the service may be asked again


class _MissingSecretError(ConfigError):
    pass


def check_urls(urls: Sequence[str], *, need_secrets: bool = True) -> None:
    """Sends nothing. Without `need_secrets`, a URL whose secret is not here passes unchecked."""
    for number, url in enumerate(urls, 1):
        try:
            _service(url)
        except ConfigError as error:
            if need_secrets or not isinstance(error, _MissingSecretError):
                raise ConfigError(f"notify, URL {number}: {error}.") from None


def deliver(
    url: str,
    notice: Notice,
    replaces: float | None,
    has_it: Callable[[object], bool],
    got_it: Callable[[object], None],
) -> Outcome:
    """`replaces` is the earlier `since` of an alert that fires anew.

    `has_it` and `got_it` take a recipient, so that a retry skips those that were reached.
    """
    try:
        service = _service(url)
        if _kind(service) == "JSON":
            service.payload_extras |= {"alert": notice.key, "since": notice.since}
        if not (argument := PAGERS.get(_kind(service))):
            service.is_delivered = lambda key, *_, **__: has_it(key)
            service.mark_delivered = lambda key, *_, **__: got_it(key)
            return _post(service, notice)
        # An open incident does not page again, so an alert that fires anew gets a new one.
        service.action = "map"
        setattr(service, argument, _incident(notice.key, notice.since))
        if (outcome := _post(service, notice)).fault or replaces is None:
            return outcome
        setattr(service, argument, _incident(notice.key, replaces))
        return _post(service, msgspec.structs.replace(notice, ended=True))
    except ConfigError as error:
        return Outcome(str(error))
    except Exception as error:
        return Outcome(f"sending raised {type(error).__name__}")


def _kind(service: Any) -> str:
    return type(service).__name__.removeprefix("Notify")


def _incident(key: str, since: float) -> str:
    """The same on every replica, as one may resolve what another opened."""
    return hashlib.sha256(repr((key, float(since))).encode()).hexdigest()


def _post(service: Any, notice: Notice) -> Outcome:
    from apprise import Apprise, NotifyFormat, OverflowMode
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    title, body, written = notice.title, notice.body or notice.title, NotifyFormat.TEXT
    if service.resolve_format(written) == NotifyFormat.MARKDOWN:
        title, body = "", f"{title}\n{body}"  # Apprise escapes a body, but not a title.
    if _kind(service) == "Workflows":
        body, written = _for_teams(body), NotifyFormat.MARKDOWN
    if _kind(service) not in ("Email", "JSON", *PAGERS):
        # Some chats read a bare @channel as a mention. A zero-width space prevents that.
        title, body = (re.sub(r"(?<!\w)@", "@\u200b", text) for text in (title, body))
    service.overflow_mode = OverflowMode.TRUNCATE  # One that is too long would be refused for ever.
    kind = "success" if notice.ended else "failure" if notice.severity == "critical" else "warning"
    # Apprise keeps this pace only within one object, and each attempt has a new one.
    wait, _latest.answer = service.request_rate_per_sec, None
    with Apprise(service).notify(body, title, kind, written) as result:
        if result:
            return Outcome(None, wait)
    if (answer := _latest.answer) is None:
        return Outcome("it cannot be reached, or it refuses")
    with suppress(InvalidHeader):
        wait = min(Retry().parse_retry_after(answer.headers.get("Retry-After", "")), LONGEST_WAIT)
    return Outcome(f"it answers HTTP {answer.status_code}", wait)


def _for_teams(text: str) -> str:
    """Teams reads Markdown, but may show a backslash. So only a name with markup in it gets one."""
    text = re.sub(r"[\\*`~]|\b_|_\b", r"\\\g<0>", text)
    return re.sub(r"[<\]]", "\\g<0>\u200b", text).replace("\n", "\n\n")


@cache
def _prepare_libraries() -> None:
    """Apprise hands back no headers, so answers are noted as `requests` gives them to it."""
    import requests

    def noting(*arguments: Any, **options: Any) -> requests.Response:
        _latest.answer = answer = request(*arguments, **options)
        return answer

    request = requests.Session.request
    requests.Session.request = noting  # type: ignore[method-assign]
    # Both libraries' log lines quote parts of URLs.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    logging.getLogger("apprise").addFilter(lambda _: False)


def _service(url: str) -> Any:
    """Apprise's sender for a URL. Secrets are read anew, so that a rotated one is picked up."""
    _prepare_libraries()
    from apprise import Apprise, AppriseAsset, URLBase

    if "${" in REFERENCE.sub("", url):
        raise ConfigError("it has an unknown ${...}. Write ${env:NAME} or ${file:/path}")
    secrets, escape = Secrets(), partial(quote, safe="")
    login, address, options = _URL_PARTS.findall(url)[0]
    try:
        login, options = secrets.resolve(login, escape), secrets.resolve(options, escape)
        url = login + secrets.resolve(address) + options
    except ConfigError as error:
        raise _MissingSecretError(str(error)) from None
    except OSError as error:
        raise _MissingSecretError(f"{error.filename}: {error.strerror}. Check the path") from None
    # Apprise insists on an API key, which PagerDuty's events do not need.
    url = re.sub(r"^pagerduty://[^@/?]+(?=[/?]|$)", r"\g<0>@unused", url)
    asset = AppriseAsset(
        app_id=NAME,
        app_desc=NAME,
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,  # A redirect to a login page would pass for a delivery.
        service_timeout=0,  # Sockets time out. This limit needs a thread pool that all URLs share.
    )
    try:
        service: Any = Apprise.instantiate(url, asset)
    except Exception:  # Its message may quote the URL.
        service = None
    if service is None:
        raise ConfigError(
            "Apprise cannot read it. docs/notify.md shows the forms; "
            "a webhook of your own is written jsons://host/path"
        )
    if _kind(service) in CANNOT_END and getattr(service, "mode", None) != "logs":
        raise ConfigError(
            f"an alert that is sent to {service.service_name} this way could never be ended. "
            "Reach it through Alertmanager, or use its mail address"
        )
    if service.socket_read_timeout == URLBase.socket_read_timeout:
        service.socket_read_timeout = ANSWER_SECONDS
    if _kind(service) == "PagerDuty" and service.source == "Apprise":
        service.source = NAME
    return service
