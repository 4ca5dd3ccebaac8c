"""The route of the status page."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from aiohttp import web

from monitor.export.html import LIVE_SCRIPTS, content_policy, render_page
from monitor.export.panel import Panel
from monitor.live.model import LiveModel
from monitor.names import plain_name
from monitor.report import Report
from monitor.status import DaemonStatus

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
        shown, notice, code = None, None, 200
        if not ready():
            notice, code = STARTING, 503
        elif model is not None:
            try:
                report = _find(status, model, segment)
                # EM's path comes with the first update, so that opening the page never waits.
                traced = report.state == "ok" and not whole
                live = models()[model]
                path = await asyncio.to_thread(live.convergence, segment) if traced else []
                shown = Panel(report, live.timeline, path, query.get("span"), query.get("class"))
            except KeyError:
                within = f' with a segment "{segment}"' if segment else ""
                notice, code = f'There is no model "{model}"{within}.', 404
        text = await asyncio.to_thread(
            render_page, status, shown, datetime.now(UTC), notice=notice, whole=whole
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


def _find(status: DaemonStatus, model: str, segment: str) -> Report:
    reports = {each.name: each.reports for each in status.models}[model]
    return {report.segment: report for report in reports}[segment]
