"""`baseline`: the config that makes a running daemon's current mix the new normal."""

import os
import ssl
import sys
import urllib.error
import urllib.request
from argparse import Namespace
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
import yaml

from monitor.config.daemon import TOKEN_VARIABLE
from monitor.errors import ConfigError
from monitor.export.text import printable
from monitor.report import Report


def main(arguments: Namespace) -> None:
    models = _fetch(arguments.url)
    if arguments.model is not None:
        if arguments.model not in models:
            raise ConfigError(f"the daemon has the models {list(models)}. Pick one with --model.")
        models = {arguments.model: models[arguments.model]}
    settings = {}
    for name, (whole, *segments) in models.items():
        if whole.state != "ok":
            _warn(whole, f"there is no estimate ({whole.reason})")
            continue
        alert: dict[str, Any] = {"baseline": _mix(whole)}
        # Segments without a baseline stay without one, and so without an alert.
        if watched := [each for each in segments if each.shift is not None and each.state == "ok"]:
            alert["segment_baselines"] = {each.segment: _mix(each) for each in watched}
        settings[name] = {"alert": alert}
    if not settings:
        raise ConfigError("no model has an estimate. Try again once scores are arriving.")
    print("# Merge this into the config. The daemon reloads it by itself.")
    print(yaml.safe_dump({"models": settings}, sort_keys=False, allow_unicode=True), end="")


def _mix(report: Report) -> dict[str, float]:
    if report.misfit:
        _warn(report, f"the estimate is in doubt: {report.misfit_reason}")
    if report.last_change and report.window_start and report.last_change > report.window_start:
        _warn(
            report,
            f"the scores changed at {report.last_change:%Y-%m-%d %H:%M} UTC, so the window blends "
            "the old mix and the new. Run this again once the window has moved past that time",
        )
    # A baseline of 0 would make a single row an endless shift.
    shares = {
        name: max(share.prevalence or 0, (share.upper or 0) / 10, 1e-6)
        for name, share in report.classes.items()
    }
    total = sum(shares.values())
    return {name: round(share / total, 6) or 1e-6 for name, share in shares.items()}


def _warn(report: Report, problem: str) -> None:
    segment = f", segment {report.segment!r}" if report.segment else ""
    print(printable(f"model {report.model!r}{segment}: {problem}"), file=sys.stderr)


def _fetch(url: str) -> dict[str, list[Report]]:
    place = "the daemon"
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        request = urllib.request.Request(f"{place}/v1/models")
        if token := unquote(parts.password or "") or os.environ.get(TOKEN_VARIABLE, "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.urlopen(request, timeout=30) as answer:
            return msgspec.json.decode(answer.read(), type=dict[str, list[Report]])
    except urllib.error.HTTPError as error:
        remedies = {401: f"Set {TOKEN_VARIABLE}", 503: "Try again once it is ready"}
        remedy = remedies.get(error.code, "Check the URL")
        raise ConfigError(f"{place} answered {error.code} {error.reason}. {remedy}.") from None
    except OSError as error:
        cause = getattr(error, "reason", error)
        untrusted = isinstance(cause, ssl.SSLCertVerificationError)
        remedy = "Name its authority in SSL_CERT_FILE." if untrusted else "Is the daemon running?"
        raise ConfigError(f"cannot reach {place}: {cause}. {remedy}") from None
    except (ValueError, HTTPException):
        raise ConfigError(f"{place} gave no reports. Check the URL and the token.") from None
