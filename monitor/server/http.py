"""The HTTP routes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from monitor import limits
from monitor.batch import Rejection
from monitor.export import metrics
from monitor.formats.message import Message
from monitor.report import Report
from monitor.server import pages
from monitor.server.access import Access
from monitor.server.turns import Outcome, Taker, Turns

Handler = Callable[[Any], Awaitable[web.StreamResponse]]
REASONS_SHOWN = 5
HEADER_BYTES = SMALL_BODY_BYTES = 2**16
BODY_SECONDS = 60
TOO_LARGE = f"the body is over {limits.BODY_BYTES // 2**20} MB. Send smaller batches"
_SENDERS_FAULTS = (web.RequestPayloadError, HttpProcessingError, ConnectionError)


class Model(Taker, Protocol):
    reports: Sequence[Report]


class Service(pages.View, Protocol):
    access: Access
    ready: asyncio.Event

    def models(self) -> Mapping[str, Model]: ...


class _RefusedError(Exception):
    """Carries a status, and its reason."""


def server(service: Service) -> web.ServerRunner:
    """aiohttp's low-level server: its router would cost a fifth of a one-row request's time."""
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    plain = web.Server(_Routes(service).handle, access_log=None, max_field_size=HEADER_BYTES)
    return web.ServerRunner(plain, shutdown_timeout=1)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a misshapen request with a traceback that quotes it, token and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], _SENDERS_FAULTS))


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service, self._turns = service, Turns()
        self._bytes_in_flight = 0
        self._handlers: dict[str, Handler] = {
            "POST /v1/models/{model}/scores": self.scores,
            "POST /v1/models/{model}/labels": self.labels,
            "GET /v1/models/{model}": self.report,
            "GET /v1/models": self.all_reports,
            "GET /metrics": self.metrics,
            "GET /-/healthy": self.healthy,
            "GET /-/ready": self.ready,
            **{f"{each.method} {each.path}": each.handler for each in pages.routes(service)},
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, method = _split(request.path)[0], request.method
        try:
            if not path.startswith("/-/"):
                if refusal := self._service.access.refusal(method, request.headers):
                    raise _RefusedError(*refusal)
                if not self._service.ready.is_set():
                    raise _RefusedError(503, "the daemon is starting. Try again shortly")
            handler = self._handlers.get(f"{'GET' if method == 'HEAD' else method} {path}")
            if handler is None:
                raise _RefusedError(404, f"no such route. There are: {', '.join(self._handlers)}")
            return await handler(request)
        except _RefusedError as refused:
            status, reason = refused.args
            answer = _json({"error": reason}, status)
            if status == 401:
                answer.headers["WWW-Authenticate"] = 'Basic realm="any name, and the token"'
            return answer

    async def healthy(self, _: web.BaseRequest) -> web.Response:
        return web.Response(text="healthy\n")

    async def ready(self, _: web.BaseRequest) -> web.Response:
        ready = self._service.ready.is_set()
        return web.Response(text="ready\n" if ready else "starting\n", status=200 if ready else 503)

    async def scores(self, request: web.BaseRequest) -> web.Response:
        outcome = await self._take(request)
        answer: dict[str, Any] = {"accepted": outcome.rows, "rejected": 0}
        return _answer(answer, outcome.rejections, outcome.refused_labels, outcome)

    async def labels(self, request: web.BaseRequest) -> web.Response:
        outcome = await self._take(request)
        waiting = outcome.labels - outcome.joined
        answer = {"joined": outcome.joined, "waiting": waiting, "rejected": 0}
        if outcome.rows:  # the body held scores too
            answer["accepted"] = outcome.rows
        return _answer(answer, outcome.refused_labels + outcome.rejections, [], outcome)

    async def report(self, request: web.BaseRequest) -> web.Response:
        segment = request.query.get("segment", "")
        for report in self._model(request).reports:
            if report.segment == segment:
                return _json(report)
        raise _RefusedError(404, f"the segment {segment[:200]!r} has had no rows before a tick")

    async def all_reports(self, _: web.BaseRequest) -> web.Response:
        return _json({name: model.reports for name, model in self._service.models().items()})

    async def metrics(self, _: web.BaseRequest) -> web.Response:
        text = await asyncio.to_thread(metrics.render, self._service.status())
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _model(self, request: web.BaseRequest) -> Model:
        name, models = _split(request.path)[1], self._service.models()
        if name not in models:
            raise _RefusedError(404, f"no model {name[:200]!r}. The models are {list(models)[:20]}")
        return models[name]

    async def _take(self, request: web.BaseRequest) -> Outcome:
        model, content, chunks, size = self._model(request), request.content, [], 0
        if (request.content_length or 0) > limits.BODY_BYTES:
            raise _RefusedError(413, TOO_LARGE)
        if "Expect" in request.headers and request.transport:  # as curl does for a large body
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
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
            message = Message(b"".join(chunks), headers=request.headers)
            chunks.clear()
            return await self._turns.submit(model, message)
        except _SENDERS_FAULTS:
            raise _RefusedError(400, "the body is cut short, or not in its encoding") from None
        finally:
            self._bytes_in_flight -= size


@lru_cache(1024)
def _split(path: str) -> tuple[str, str]:
    """The route, and the model that the path names."""
    if not path.startswith("/v1/models/"):
        return path, ""
    name, slash, rest = path.removeprefix("/v1/models/").partition("/")
    return f"/v1/models/{{model}}{slash}{rest}", name


async def _next_chunk(request: web.BaseRequest) -> bytes:
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.content.readany()
    except TimeoutError:
        raise _RefusedError(408, f"the body stopped coming for {BODY_SECONDS} seconds") from None


def _answer(
    answer: dict[str, Any], counted: list[Rejection], named: list[Rejection], outcome: Outcome
) -> web.Response:
    if not counted and not named:
        return _json(answer)
    answer["rejected"] = sum(rejection.rows for rejection in counted)
    answer["reasons"] = [rejection.detail for rejection in counted + named][:REASONS_SHOWN]
    if outcome.rows or outcome.labels:
        return _json(answer)
    return _json({**answer, "error": answer["reasons"][0]}, 400)


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
