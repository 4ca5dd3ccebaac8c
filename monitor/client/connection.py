"""One request to the daemon, and what became of its rows."""

import http.client
import os
import ssl
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

import msgspec

from monitor.config.daemon import TOKEN_VARIABLE

TIMEOUT = 30.0
_TRY_AGAIN = (408, 429, 502, 503, 504)


class UnreachableError(Exception):
    """The rows may not have arrived, and can be sent again under the same key."""


class Delivery(msgspec.Struct):
    sent: int = 0
    rejected: int = 0
    dropped: int = 0
    reasons: list[str] = []


class _Answer(msgspec.Struct):
    accepted: int | None = None
    rejected: int | None = None
    reasons: list[str] = []
    error: str = ""


class Connection:
    def __init__(self, url: str, model: str, token: str | None, ca_file: str | Path | None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in url:
            raise ValueError("url must be like http://127.0.0.1:19464. A secret goes in `token`")
        self._open: Callable[..., http.client.HTTPConnection]
        if parts.scheme == "https":
            context = ssl.create_default_context(cafile=ca_file)
            self._open = partial(http.client.HTTPSConnection, context=context)
        else:
            self._open = http.client.HTTPConnection
        # Sockets would load this codec on the sending thread. A process that is forked during that
        # import can never use it, and would lose all of its rows.
        host = parts.hostname.encode("idna").decode()
        self._address = host, parts.port or (443 if parts.scheme == "https" else 80)
        self.model = model
        self._path = f"{parts.path.rstrip('/')}/v1/models/{quote(model, safe='')}/"
        self._headers = {"Content-Type": "application/json"}
        if token := (token or os.environ.get(TOKEN_VARIABLE, "")).strip():
            if not token.isprintable():
                raise ValueError("the token has a control character. Give it as one line of text")
            self._headers["Authorization"] = f"Bearer {token}"

    def post(self, kind: str, rows: int, parts: list[bytes], key: str) -> Delivery:
        """The daemon takes a body once, however often it comes with one `key`."""
        if kind == "scores":
            route, body = kind, b"\n".join(parts)
        else:
            route, body = "labels", b'{"%b":{%b}}' % (kind.encode(), b",".join(parts))
        headers = {name: value.encode() for name, value in self._headers.items()}
        headers["Idempotency-Key"] = key.encode()
        with closing(self._open(*self._address, timeout=TIMEOUT)) as connection:
            try:
                connection.request("POST", self._path + route, body, headers)
                response = connection.getresponse()
                return _delivery(rows, response.status, response.read(2**20))
            except (OSError, http.client.HTTPException) as error:
                raise UnreachableError(error) from None


def _delivery(rows: int, status: int, body: bytes) -> Delivery:
    if status in _TRY_AGAIN:
        raise UnreachableError(f"HTTP {status}")
    try:
        answer = msgspec.json.decode(body, type=_Answer)
    except ValueError:
        answer = _Answer()
    if answer.rejected is None or status not in (200, 400):
        cause = answer.error or "this is not the daemon's answer. Check the URL"
        return Delivery(dropped=rows, reasons=[f"HTTP {status}, {cause}"])
    sent = max(rows - answer.rejected, 0) if answer.accepted is None else answer.accepted
    return Delivery(sent, max(answer.rejected, rows - sent), 0, answer.reasons)
