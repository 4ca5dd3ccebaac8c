"""The route of the status page."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from aiohttp import web

from monitor.export.html import LIVE_SCRIPTS, content_policy, render_page
from monitor.export.panel import Panel
from monitor.export.periods import PeriodsPanel
from monitor.ledger.calendar import Period
from monitor.live.model import LiveModel
from monitor.names import plain_name
from monitor.report import Report
from monitor.status import DaemonStatus

CHOICES = ("model", "segment", "class", "span", "by")
STARTING = "The daemon is starting. This page follows as soon as it is ready."


def page_route(
    ready: Callable[[], bool],
    models: Callable[[], Mapping[str, LiveModel]],
    read_status: Callable[[], DaemonStatus],
) -> web.RouteDef:
    policy = f"{content_policy(LIVE_SCRIPTS)}; frame-ancestors 'self'"

    async def page(request: web.Request) -> web.Response:
        status, query = read_status(), request.query
        only = status.models[0].name if len(status.models) == 1 else None
        model, segment = query.get("model", only), plain_name(query.get("segment", ""))
        whole = "update" not in query
        shown, periods, notice, code = None, None, None, 200
        if not ready():
            notice, code = STARTING, 503
        elif model is not None:
            try:
                report = _find(status, model, segment)
                # EM's path and the periods come with the first update, so the page opens at once.
                traced = report.state == "ok" and not whole
                live = models()[model]
                path = await asyncio.to_thread(live.convergence, segment) if traced else []
                shown = Panel(report, live.timeline, path, query.get("span"), query.get("class"))
                if not whole:
                    periods = await asyncio.to_thread(_periods, live, segment, query.get("by", ""))
            except KeyError:
                within = f' with a segment "{segment}"' if segment else ""
                notice, code = f'There is no model "{model}"{within}.', 404
        text = await asyncio.to_thread(
            render_page,
            status,
            shown,
            datetime.now(UTC),
            notice=notice,
            periods=periods,
            whole=whole,
            choices={key: query.get(key, "") for key in CHOICES} | {"model": model or ""},
        )
        return web.Response(
            text=text,
            content_type="text/html",
            # To an open page, a start or a model that a reload removed is news and no failure.
            status=code if whole else 200,
            headers={
                "Content-Security-Policy": policy,
                "Cache-Control": "no-store",
                "X-Content-Type-Options": "nosniff",
            },
        )

    return web.get("/", page)


def _periods(live: LiveModel, segment: str, by: str) -> PeriodsPanel:
    by = by if by in ("1d", "1mo") else "1w"
    query = urlencode({"by": by, "segment": segment, "format": "csv"})
    link = f"v1/models/{quote(live.name, safe='')}/periods?{query}"
    return PeriodsPanel(period := Period.parse(by), live.periods(period, segment), link)


def _find(status: DaemonStatus, model: str, segment: str) -> Report:
    reports = {each.name: each.reports for each in status.models}[model]
    return {report.segment: report for report in reports}[segment]
