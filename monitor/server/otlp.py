"""OTLP over HTTP: which evaluations a model reads, and the protocol's answers."""

import asyncio
import logging
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from weakref import WeakKeyDictionary

import msgspec
from aiohttp import web

from monitor.errors import RefusedError, show
from monitor.formats.bodies.otlp import Evaluation, as_documents, read_evaluations
from monitor.formats.message import Message
from monitor.live.model import LiveModel
from monitor.server.group_commit import GroupCommit, Outcome

log = logging.getLogger(__name__)

PATH = "/v1/logs"
PROTOBUF = "application/x-protobuf"
NAMES_LOGGED = 1000  # a cap on memory

Evaluations = dict[str, list[Evaluation]]


class Receiver:
    def __init__(self, commits: GroupCommit) -> None:
        self._commits = commits
        self._parsing = asyncio.Lock()  # A parsed body takes many times its size.
        # For each model that is not told which evaluation to read, the first that gave rows.
        self._only: WeakKeyDictionary[LiveModel, str] = WeakKeyDictionary()

    async def take(self, model: LiveModel, body: bytes, headers: Mapping[str, str]) -> Outcome:
        """Raises a refusal for a body that cannot be read at all."""
        try:
            async with self._parsing:
                found = await asyncio.to_thread(
                    read_evaluations, body, protobuf=_is_binary(headers)
                )
        except RefusedError as refusal:
            counted = [refusal]
            await self._commits.submit(model, Message(body, documents=lambda: counted), None)
            raise
        is_first = model not in self._only
        own, refusals = self._choose(model, found)
        documents = chain(refusals, as_documents(own, model.loaded.schema))
        # An exporter retries the same bytes. Without ids or times, the same bytes may be new rows.
        dated = all(each.nanoseconds or each.id for events in found.values() for each in events)
        key = headers.get("Idempotency-Key", PATH if found and dated else None)
        message = Message(body, documents=lambda: documents)
        outcome = await self._commits.submit(model, message, key)
        if is_first and not outcome.rows:
            self._only.pop(model, None)
        return outcome

    def _choose(
        self, model: LiveModel, found: Evaluations
    ) -> tuple[Evaluations, list[RefusedError]]:
        schema = model.loaded.schema
        if schema.multi_label:
            own = {name: each for name, each in found.items() if schema.named(name) is not None}
        elif schema.input.output:
            own = {name: each for name, each in found.items() if name == schema.input.output}
        else:
            if len(found) == 1:
                self._only.setdefault(model, *found)
            only = self._only.get(model)
            names = list(dict.fromkeys([*found] if only is None else [only, *found]))
            detail = (
                f"several evaluations come: {show(names)}. Name the model's own in input.output"
            )
            others = sum(len(each) for name, each in found.items() if name != only)
            refusals = [RefusedError("unknown_class", detail, others)] if others else []
            return {name: each for name, each in found.items() if name == only}, refusals
        if others_named := sorted(found.keys() - own.keys()):
            _tell_left_aside(model.name, show(others_named))
        return own, []


@lru_cache(NAMES_LOGGED)
def _tell_left_aside(model: str, names: str) -> None:
    log.info("model %r does not read the evaluations %s, which are left aside", model, names)


def answer(request: web.Request, outcome: Outcome) -> web.Response:
    rejected = outcome.rejected
    count, reasons = (rejected.count, "; ".join(rejected.details)) if rejected else (0, "")
    if not _is_binary(request.headers):
        fault = {"rejectedLogRecords": str(count), "errorMessage": reasons}
        return _json({"partialSuccess": fault} if rejected else {}, 200)
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

    response = ExportLogsServiceResponse()
    if rejected:
        response.partial_success.rejected_log_records = count
        response.partial_success.error_message = reasons
    return web.Response(body=response.SerializeToString(), content_type=PROTOBUF)


def failure(request: web.Request, status: int, reason: str) -> web.Response:
    if not _is_binary(request.headers):
        return _json({"message": reason}, status)
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess

    # The same bytes as the protocol's google.rpc.Status, which is in a package of its own.
    body = ExportLogsPartialSuccess(error_message=reason).SerializeToString()
    return web.Response(body=body, status=status, content_type=PROTOBUF)


def _is_binary(headers: Mapping[str, str]) -> bool:
    return "protobuf" in headers.get("Content-Type", "").lower()


def _json(value: object, status: int) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
