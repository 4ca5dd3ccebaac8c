"""`baseline`: the config that makes a running daemon's current mix the new normal."""

import os
import ssl
import sys
import urllib.error
import urllib.request
from argparse import Namespace
from collections.abc import Sequence
from datetime import datetime, timedelta
from http.client import HTTPException
from statistics import fmean
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec
import yaml

from monitor.config.daemon import TOKEN_VARIABLE
from monitor.errors import ConfigError
from monitor.export.text import printable
from monitor.report import PeriodReport, Report

T = TypeVar("T")
WHOLE_DAYS = 7


def main(arguments: Namespace) -> None:
    models = _fetch(arguments.url, "/v1/models", dict[str, list[Report]])
    if arguments.model is not None:
        if arguments.model not in models:
            raise ConfigError(f"the daemon has the models {list(models)}. Pick one with --model.")
        models = {arguments.model: models[arguments.model]}
    settings = {}
    for name, (whole, *segments) in models.items():
        if (mix := _settled_mix(arguments.url, whole)) is None:
            continue
        alert: dict[str, Any] = {"baseline": mix}
        # Segments without a baseline stay without one, and so without a shift alert.
        watched = (each for each in segments if each.shift is not None and each.state == "ok")
        mixes = {each.segment: _settled_mix(arguments.url, each) for each in watched}
        if settled := {segment: mix for segment, mix in mixes.items() if mix}:
            alert["segment_baselines"] = settled
        settings[name] = {"alert": alert}
    if not settings:
        raise ConfigError("no model has an estimate that has settled. Try again later.")
    print("# Merge this into the config. The daemon reloads it by itself.")
    print(yaml.safe_dump({"models": settings}, sort_keys=False, allow_unicode=True), end="")


def _settled_mix(url: str, report: Report) -> dict[str, float] | None:
    """From rows that all came after the latest change. Without such rows, it says why."""
    if report.state != "ok":
        _warn(report, f"there is no estimate ({report.reason})")
        return None
    if report.misfit:
        _warn(report, f"the estimate is in doubt: {report.misfit_reason}")
    if report.unusual is not None and (days := _whole_days(url, report)):
        return _mix(days, report)  # A window is one hour of the day's rhythm.
    if changed := _change_in_window(report):
        _warn(
            report,
            f"the mix changed at about {changed:%Y-%m-%d %H:%M} UTC, so the window blends the old "
            "and the new. Run this again once the window has moved past that time",
        )
        return None
    return _mix([report], report)


def _whole_days(url: str, report: Report) -> list[PeriodReport]:
    """The last few that began after every alert that is on."""
    query = urlencode({"by": "1d", "segment": report.segment})
    days = _fetch(url, f"/v1/models/{quote(report.model, '')}/periods?{query}", list[PeriodReport])
    onsets = [report.unusual_since, *(share.shift_since for share in report.classes.values())]
    earliest = max([report.time - timedelta(WHOLE_DAYS + 1), *filter(None, onsets)])
    return [
        day
        for day in days
        if earliest <= day.start and day.end <= report.time and day.state == "ok"
    ]


def _change_in_window(report: Report) -> datetime | None:
    """By a change point, or by an alert whose own stretch is plainly not as the whole window."""
    times = [report.last_change, report.unusual_from]
    for share in report.classes.values():
        if share.recent is not None and not (share.lower or 0) <= share.recent <= (
            share.upper or 1
        ):
            apart = (
                not (share.recent_lower or 0)
                <= (share.prevalence or 0)
                <= (share.recent_upper or 1)
            )
            times += [share.recent_start, share.recent_end] if apart else []
    start = report.window_start or report.time
    return max((time for time in times if time and time > start), default=None)


def _mix(reports: Sequence[Report], latest: Report) -> dict[str, float]:
    # A baseline of 0 would make a single row an endless shift.
    shares = {}
    for name in reports[0].classes:
        known = [each for each in reports if each.classes[name].prevalence is not None]
        if own := [each.classes[name] for each in known]:
            floored = [max(each.prevalence or 0, (each.upper or 0) / 10, 1e-6) for each in own]
            shares[name] = fmean(floored, [each.rows for each in known])
    total = 1 if latest.multi_label else sum(shares.values())
    return {name: min(round(share / total, 6), 1 - 1e-6) or 1e-6 for name, share in shares.items()}


def _warn(report: Report, problem: str) -> None:
    segment = f", segment {report.segment!r}" if report.segment else ""
    print(printable(f"model {report.model!r}{segment}: {problem}"), file=sys.stderr)


def _fetch(url: str, route: str, kind: type[T]) -> T:
    place = "the daemon"
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        request = urllib.request.Request(place + route)
        if token := unquote(parts.password or "") or os.environ.get(TOKEN_VARIABLE, "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.urlopen(request, timeout=30) as answer:
            return msgspec.json.decode(answer.read(), type=kind)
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
