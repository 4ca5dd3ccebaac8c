"""Who may talk to the daemon, and over what."""

import base64
import contextlib
import hmac
import ipaddress
import os
import ssl
from codecs import BOM_UTF8
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from monitor.config.daemon import POST_TOKEN_VARIABLE, TOKEN_VARIABLE, Config, TlsConfig
from monitor.errors import ConfigError


class Access:
    def __init__(self, config: Config) -> None:
        self._token = _read_token("token_file", config.token_file, TOKEN_VARIABLE)
        self._post_token = _read_token(
            "post_token_file", config.post_token_file, POST_TOKEN_VARIABLE
        )
        if self._post_token and self._token in (None, self._post_token):
            raise ConfigError(
                "a token that can only post needs another one beside it, which guards reading. "
                f"Give that in {TOKEN_VARIABLE} or token_file."
            )
        self._local_only = self._token is None and not config.no_auth
        if self._local_only and not _is_loopback(config.address.host):
            raise ConfigError(
                f"listen: {config.listen} can be reached from other machines. Give a token in "
                f"{TOKEN_VARIABLE} or token_file, or state that there is none with no_auth: true "
                "(--no-auth without a config)."
            )
        self._current_tls = self.tls = _tls_context(config.tls) if config.tls else None
        if self.tls:
            self.tls.sni_callback = self._use_current_certificate

    def renew(self, newer: "Access") -> None:
        self._token, self._local_only = newer._token, newer._local_only
        self._post_token, self._current_tls = newer._post_token, newer.tls

    def _use_current_certificate(self, connection: ssl.SSLObject, *_: object) -> None:
        connection.context = self._current_tls or connection.context

    def may_read(self, headers: Mapping[str, str]) -> bool:
        return self.refusal("GET", headers) is None

    def refusal(self, method: str, headers: Mapping[str, str]) -> tuple[int, str] | None:
        """The status and reason with which to refuse a request, if it is to be refused."""
        host = headers.get("Host", "localhost")
        if self._token and not hmac.compare_digest(offered := _offered_token(headers), self._token):
            if not (self._post_token and hmac.compare_digest(offered, self._post_token)):
                return 401, "a token is needed. Send `Authorization: Bearer <token>`"
            if method != "POST":  # 401, so that a browser asks again
                return 401, "this token can only post scores and labels. Reading needs the other"
        # A web page can point its own name at 127.0.0.1, and is then of the same origin.
        if self._local_only and not _names_loopback(host):
            return 403, "this daemon answers only as localhost. For other names, give it a token"
        # Browsers name the origin of every POST. No page of ours sends one.
        if method == "POST" and "Origin" in headers:
            return 403, "a web page cannot post here"
        return None


def _read_token(key: str, file: Path | None, variable: str) -> bytes | None:
    if file is None:
        return os.environb.get(variable.encode(), b"").strip() or None
    try:
        token = file.read_bytes().removeprefix(BOM_UTF8).strip()
    except OSError as error:
        raise ConfigError(f"{key} {file}: {error.strerror}. Check it.") from None
    if not token:
        raise ConfigError(f"{key} {file} is empty. Write the token in it.")
    return token


def _offered_token(headers: Mapping[str, str]) -> bytes:
    scheme, _, value = headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":  # for browsers, and senders that take only a URL
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""


def _tls_context(tls: TlsConfig) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise ConfigError(
            f"tls: cannot use {tls.certificate} with {tls.key} ({error.strerror}). "
            "Give a PEM certificate and its unencrypted key."
        ) from None
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


@lru_cache(64)
def _names_loopback(host_header: str) -> bool:
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return False
    return host == "0.0.0.0" or _is_loopback(host)
