"""The HTTP routes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from monitor import limits
from monitor.errors import ConfigError, RefusedError
from monitor.export import metrics
from monitor.export.periods import as_csv
from monitor.export.sheets import label_sheet
from monitor.formats.message import Message
from monitor.formats.tables.sheet import is_sheet, read_sheet
from monitor.ledger.calendar import Period
from monitor.live.model import LiveModel
from monitor.names import plain_name
from monitor.report import Report
from monitor.server import otlp
from monitor.server.access import Access
from monitor.server.group_commit import REASONS_KEPT, GroupCommit, Outcome, Refusals, Together
from monitor.server.misaddressed import Misaddressed
from monitor.server.page import page_route
from monitor.server.periods import between
from monitor.status import DaemonStatus, Queued

HEADER_BYTES = SMALL_BODY_BYTES = 2**16
BODY_SECONDS = 60
REMEMBERED_PATHS = 1000
TOO_LARGE = f"the body is over {limits.BODY_BYTES // 2**20} MB. Send smaller batches"
_MODEL = "/v1/models/{model:[^/]+}"
_SENDERS_FAULTS = (web.RequestPayloadError, HttpProcessingError, ConnectionError)

Headers = Mapping[str, str]


class _RefusedError(Exception):
    """Carries a status, and its reason."""


class _Request(web.Request):
    match_info: Any = None


class Routes:
    """`models` gives the running ones. Until `ready`, only the probes are answered.

    aiohttp's router is asked once for each path. An `Application` would ask it at every request,
    for a sixth of a small one's time.
    """

    def __init__(
        self,
        access: Access,
        ready: asyncio.Event,
        models: Callable[[], Mapping[str, LiveModel]],
        status: Callable[[], DaemonStatus],
        together: Together,
    ) -> None:
        self._access, self._ready, self._models, self._status = access, ready, models, status
        self._commits, self._bytes_in_flight = GroupCommit(together), 0
        self._otlp, self.misaddressed = otlp.Receiver(self._commits), Misaddressed()
        self._routes = [
            web.post(f"{_MODEL}/scores", self.scores),
            web.post(f"{_MODEL}/labels", self.labels),
            web.post(f"{_MODEL}{otlp.PATH}", self.logs),
            web.get(_MODEL, self.report),
            web.get(f"{_MODEL}/periods", self.periods),
            web.get(f"{_MODEL}/queue", self.queue),
            web.get(f"{_MODEL}/labels", self.queue_labels),
            web.get("/v1/models", self.all_reports),
            web.get("/metrics", self.metrics),
            web.get("/-/healthy", self.healthy),
            web.get("/-/ready", self.ready),
            page_route(ready.is_set, models, status),
        ]
        self._router = web.UrlDispatcher()
        self._router.add_routes(self._routes)
        self._matches: dict[tuple[str, str], web.UrlMappingMatchInfo] = {}

    def runner(self) -> web.ServerRunner:
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        server = web.Server(
            self.handle,  # type: ignore[arg-type]
            request_factory=partial(_Request, loop=asyncio.get_running_loop()),
            access_log=None,
            max_field_size=HEADER_BYTES,
        )
        return web.ServerRunner(server, shutdown_timeout=1)

    async def handle(self, request: _Request) -> web.StreamResponse:
        method, path, headers = request.method, request.raw_path, request.headers
        try:
            if not path.startswith("/-/"):
                if refusal := self._access.refusal(method, headers):
                    raise _RefusedError(*refusal)
                if not self._ready.is_set() and request.path != "/":
                    raise _RefusedError(503, "the daemon is starting. Try again shortly")
            match = self._matches.get((method, path))
            request.match_info = match = await self._resolve(request) if match is None else match
            if "Expect" in headers:
                await match.expect_handler(request)
            return await match.handler(request)
        except _RefusedError as refused:
            status, reason = refused.args
            if method == "POST" and request.path.endswith(otlp.PATH):
                answer = otlp.failure(request, status, reason)
            else:
                answer = _json({"error": reason}, status)
            if status == 401:
                answer.headers["WWW-Authenticate"] = 'Basic realm="any name, and the token"'
            return answer

    async def _resolve(self, request: _Request) -> web.UrlMappingMatchInfo:
        match = await self._router.resolve(request)
        if match.http_exception:
            known = ", ".join(f"{each.method} {each.path}" for each in self._routes)
            raise _RefusedError(404, f"no such route. There are: {known.replace(':[^/]+', '')}")
        if len(self._matches) == REMEMBERED_PATHS:
            self._matches.clear()
        self._matches[request.method, request.raw_path] = match
        return match

    async def healthy(self, _: web.Request) -> web.Response:
        return web.Response(text="healthy\n")

    async def ready(self, _: web.Request) -> web.Response:
        ready = self._ready.is_set()
        return web.Response(text="ready\n" if ready else "starting\n", status=200 if ready else 503)

    async def scores(self, request: web.Request) -> web.Response:
        outcome = await self._take(request, self._take_body)
        answer: dict[str, Any] = {"accepted": outcome.rows, "rejected": 0}
        return _answer(request, answer, [outcome.rejected], [outcome.refused_labels], outcome)

    async def labels(self, request: web.Request) -> web.Response:
        outcome = await self._take(request, self._take_labels)
        waiting = outcome.labels - outcome.joined - outcome.not_drawn - outcome.dropped
        answer = {"joined": outcome.joined, "waiting": waiting, "rejected": 0}
        if outcome.not_drawn:
            answer["not_drawn"] = outcome.not_drawn
        if outcome.dropped:
            answer["dropped"] = outcome.dropped
        if outcome.rows:  # the body held scores too
            answer["accepted"] = outcome.rows
        return _answer(request, answer, [outcome.refused_labels, outcome.rejected], [], outcome)

    async def logs(self, request: web.Request) -> web.Response:
        try:
            return otlp.answer(request, await self._take(request, self._otlp.take))
        except RefusedError as refusal:
            status = 413 if refusal.reason == "over_limit" else 400
            raise _RefusedError(status, refusal.detail) from None

    async def report(self, request: web.Request) -> web.Response:
        report = self._latest(request)
        if not (version := plain_name(request.query.get("version", ""))):
            return _json(report)
        if version in report.versions:
            return _json(report.versions[version])
        names = list(self._model(request).loaded.model.config.versions)
        if version in names:
            raise _RefusedError(404, f"the version {version!r} has no report yet")
        known = f"The versions are {names}" if names else "The model's config has no `versions`"
        raise _RefusedError(404, f"no version {version[:200]!r}. {known}")

    async def periods(self, request: web.Request) -> web.Response:
        model, query = self._model(request), request.query
        segment = plain_name(query.get("segment", ""))
        try:
            period = Period.parse(query.get("by") or "1d")
            if model.history_read:  # Until then they would lack its rows, and not say so.
                await asyncio.shield(asyncio.wrap_future(model.history_read))
            reports = await asyncio.to_thread(
                model.periods, period, None if segment == "*" else segment
            )
            if not reports and segment != "*":
                self._latest(request)  # which refuses a segment that is unknown
            reports = between(reports, query, model.loaded.schema.timezone)
        except ConfigError as error:
            raise _RefusedError(400, str(error)) from None
        return _csv(as_csv(reports), "periods") if _wants_csv(request) else _json(reports)

    def _latest(self, request: web.Request) -> Report:
        model, segment = self._model(request), plain_name(request.query.get("segment", ""))
        for report in model.reports:
            if report.segment == segment:
                return report
        if model.inbox.lacks_place(segment):
            why = "The model has too many segments, and the others have more traffic"
        elif segment == "*":
            why = "For every segment's report, use /v1/models"
        else:
            why = "Check its name. A new segment gets one within the model's `interval`"
        raise _RefusedError(404, f"the segment {segment[:200]!r} has no report. {why}")

    async def queue(self, request: web.Request) -> web.Response:
        model, judge = (
            self._with_queue(request),
            _option(request, "for", "reviewer", "judge") == "judge",
        )
        if judge and not model.loaded.model.labels.judge_per_day:
            raise _RefusedError(404, "no rows are drawn for a judge. Set labels.judge_per_day")
        rows = await asyncio.to_thread(model.queue, judge=judge)
        if _wants_csv(request):
            return await _sheet(model, rows, "judge_label" if judge else "label", "queue")
        return _json({"ids": [row.id for row in rows]})

    async def queue_labels(self, request: web.Request) -> web.Response:
        model = self._with_queue(request)
        rows = await asyncio.to_thread(model.queue_labels)
        if _wants_csv(request):
            return await _sheet(model, rows, "label", "labels")
        return _json({"labels": {row.id: _as_posted(row.label) for row in rows}})

    def _with_queue(self, request: web.Request) -> LiveModel:
        if (model := self._model(request)).loaded.model.labels.sampling != "queue":
            raise _RefusedError(404, "the model has no label queue. Set labels.sampling: queue")
        return model

    async def all_reports(self, _: web.Request) -> web.Response:
        return _json({name: model.reports for name, model in self._models().items()})

    async def metrics(self, _: web.Request) -> web.Response:
        text = await asyncio.to_thread(metrics.render, self._status())
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _model(self, request: web.Request) -> LiveModel:
        name, models = request.match_info["model"], self._models()
        if name not in models:
            if request.method == "POST":
                self.misaddressed.note(name)
            known = f"The models are {list(models)[:20]}"
            remedy = known if self._access.may_read(request.headers) else "Check its name"
            raise _RefusedError(404, f"no model {name[:200]!r}. {remedy}")
        return models[name]

    def _take_body(self, model: LiveModel, body: bytes, headers: Headers) -> Awaitable[Outcome]:
        message = Message(body, headers=headers)
        return self._commits.submit(model, message, headers.get("Idempotency-Key"))

    def _take_labels(self, model: LiveModel, body: bytes, headers: Headers) -> Awaitable[Outcome]:
        if not is_sheet(body):
            return self._take_body(model, body, headers)
        message = Message(body, documents=partial(read_sheet, body, model.loaded.schema))
        return self._commits.submit(model, message, headers.get("Idempotency-Key"))

    async def _take(
        self, request: web.Request, take: Callable[[LiveModel, bytes, Headers], Awaitable[Outcome]]
    ) -> Outcome:
        model, content, chunks, size = self._model(request), request.content, [], 0
        if not content.is_eof() and (request.content_length or 0) > limits.BODY_BYTES:
            raise _RefusedError(413, TOO_LARGE)
        try:
            # Bytes count as they come: a compressed or chunked body does not say how many will.
            while not content.at_eof():
                chunks.append(chunk := content.read_nowait() or await _next_chunk(request))
                size += len(chunk)
                self._bytes_in_flight += len(chunk)
                if size > limits.BODY_BYTES:
                    raise _RefusedError(413, TOO_LARGE)
                # A sender that waits on us may be serving the model, so overload is not queued.
                if size > SMALL_BODY_BYTES and self._bytes_in_flight > limits.BYTES_IN_FLIGHT:
                    raise _RefusedError(503, "too many large bodies at once. Try again shortly")
            body = b"".join(chunks)
            chunks.clear()
            return await take(model, body, request.headers)
        except _SENDERS_FAULTS:
            raise _RefusedError(400, "the body is cut short, or not in its encoding") from None
        finally:
            self._bytes_in_flight -= size


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a misshapen request with a traceback that quotes it, token and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], _SENDERS_FAULTS))


async def _next_chunk(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.content.readany()
    except TimeoutError:
        raise _RefusedError(408, f"the body stopped coming for {BODY_SECONDS} seconds") from None


def _answer(
    request: web.Request,
    answer: dict[str, Any],
    counted: list[Refusals | None],
    named: list[Refusals | None],
    outcome: Outcome,
) -> web.Response:
    """The refusals that are only `named` are not of the kind that the route counts."""
    if outcome.repeated:
        answer["repeated"] = outcome.repeated
    if outcome.rejected or outcome.refused_labels:
        refusals = [each for each in counted + named if each]
        answer["rejected"] = sum(each.count for each in counted if each)
        answer["reasons"] = [detail for each in refusals for detail in each.details][:REASONS_KEPT]
        if not (outcome.rows or outcome.labels):
            return _json({**answer, "error": answer["reasons"][0]}, 400)
    return web.Response() if _is_cloud_event(request) else _json(answer)


def _is_cloud_event(request: web.Request) -> bool:
    """Knative's broker takes any reply with a body for an event, and retries if it is none."""
    headers = request.headers
    return "Ce-Specversion" in headers or "cloudevents" in headers.get("Content-Type", "")


def _option(request: web.Request, key: str, *allowed: str) -> str:
    """The first is the default."""
    if (value := request.query.get(key, "").lower() or allowed[0]) not in allowed:
        raise _RefusedError(400, f"{key} is {value[:50]!r}. Use {' or '.join(allowed)}")
    return value


def _wants_csv(request: web.Request) -> bool:
    return _option(request, "format", "json", "csv") == "csv"


async def _sheet(model: LiveModel, rows: list[Queued], field: str, name: str) -> web.Response:
    schema = model.loaded.schema
    classes = schema.classes if schema.multi_label else ()
    return _csv(await asyncio.to_thread(label_sheet, rows, field, classes, schema.timezone), name)


def _as_posted(label: str | dict[str, str] | None) -> object:
    if isinstance(label, dict):
        return {name: {"1": True, "0": False}.get(cell, cell) for name, cell in label.items()}
    return label


def _csv(body: bytes, name: str) -> web.Response:
    attached = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return web.Response(body=body, content_type="text/csv", headers=attached)


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
