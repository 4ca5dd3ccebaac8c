"""The route of the status page."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from aiohttp import web

from monitor.export.html import LIVE_SCRIPTS, content_policy, render_page
from monitor.export.panel import Panel
from monitor.live.model import LiveModel
from monitor.report import Report
from monitor.status import DaemonStatus


def page_route(
    models: Callable[[], Mapping[str, LiveModel]], read_status: Callable[[], DaemonStatus]
) -> web.RouteDef:
    policy = f"{content_policy(LIVE_SCRIPTS)}; frame-ancestors 'self'"

    async def page(request: web.Request) -> web.Response:
        status, query = read_status(), request.query
        only = status.models[0].name if len(status.models) == 1 else None
        model, segment = query.get("model", only), query.get("segment", "")
        whole = "update" not in query
        shown = missing = None
        if model is not None:
            try:
                report = _find(status, model, segment)
                # EM's path comes with the first update, so that opening the page never waits.
                traced = report.state == "ok" and not whole
                live = models()[model]
                path = await asyncio.to_thread(live.convergence, segment) if traced else []
                shown = Panel(report, live.timeline, path, query.get("span"), query.get("class"))
            except KeyError:
                missing = f'model "{model}"' + (f' with a segment "{segment}"' if segment else "")
        text = await asyncio.to_thread(
            render_page, status, shown, datetime.now(UTC), missing=missing, whole=whole
        )
        return web.Response(
            text=text,
            content_type="text/html",
            # To an open page, a model that a reload removed is news and no failure.
            status=404 if missing and whole else 200,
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
