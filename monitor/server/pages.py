"""The route of the status page."""

import asyncio
from datetime import UTC, datetime
from typing import Protocol

from aiohttp import web

from monitor.export.history import History
from monitor.export.html import LIVE_SCRIPTS, content_policy, render_page
from monitor.export.panel import Panel
from monitor.report import Report
from monitor.status import DaemonStatus


class View(Protocol):
    """What the page reads. An unknown model raises KeyError."""

    def status(self) -> DaemonStatus: ...

    def history(self, model: str) -> History: ...

    async def convergence(self, model: str, segment: str) -> list[list[float]]: ...


def routes(view: View) -> list[web.RouteDef]:
    policy = f"{content_policy(LIVE_SCRIPTS)}; frame-ancestors 'self'"

    async def page(request: web.Request) -> web.Response:
        status, query = view.status(), request.query
        only = status.models[0].name if len(status.models) == 1 else None
        model, segment = query.get("model", only), query.get("segment", "")
        whole = "update" not in query
        shown = missing = None
        if model is not None:
            try:
                report = _find(status, model, segment)
                # EM's path comes with the first update, so that opening the page never waits.
                traced = report.state == "ok" and not whole
                path = await view.convergence(model, segment) if traced else []
                history = view.history(model)
                shown = Panel(report, history, path, query.get("span"), query.get("class"))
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

    return [web.get("/", page)]


def _find(status: DaemonStatus, model: str, segment: str) -> Report:
    reports = {each.name: each.reports for each in status.models}[model]
    return {report.segment: report for report in reports}[segment]
