"""OpenTelemetry's evaluation events, as the JSON documents that say the same."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from monitor import limits
from monitor.errors import RefusedError, show
from monitor.formats.message import documents, inflated
from monitor.formats.schema import Schema
from monitor.verdicts import as_word

EVENT = "gen_ai.evaluation.result"
NAME = "gen_ai.evaluation.name"
VALUE = "gen_ai.evaluation.score.value"
LABEL = "gen_ai.evaluation.score.label"
RESPONSE_ID = "gen_ai.response.id"
ERROR = "error.type"

# The fields that an attribute may give, and their values where it is absent.
_FIELDS = {"segment": None, "version": None, "entity_id": None, "sample_weight": 1.0}
_SCALARS = frozenset(("string_value", "bool_value", "int_value", "double_value"))
_NESTING_TAGS = (b"\x0a", b"\x12", b"\x32")  # One of these starts each record and attribute.

Attributes = dict[str, Any]


class Evaluation(NamedTuple):
    attributes: Attributes  # the event's, over its resource's
    nanoseconds: int  # 0 for none
    span: str

    @property
    def id(self) -> Any:
        """The convention names a response only where the event has no span."""
        return self.attributes.get(RESPONSE_ID) or self.span


def read_evaluations(body: bytes, *, protobuf: bool) -> dict[str, list[Evaluation]]:
    """Those of one export request, by name. Other records are ignored."""
    found: dict[str, list[Evaluation]] = {}
    for each in _from_protobuf(body) if protobuf else _from_json(body):
        found.setdefault(str(each.attributes.get(NAME) or ""), []).append(each)
    return found


def _from_protobuf(body: bytes) -> Iterator[Evaluation]:
    # Loaded by the first such request, as few daemons get any.
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

    def attributes(pairs: Any) -> Attributes:
        return {
            pair.key: getattr(value, kind)
            for pair in pairs
            if (kind := (value := pair.value).WhichOneof("value")) in _SCALARS
        }

    body = inflated(body, limits.BODY_BYTES)
    if len(body) > limits.BODY_BYTES or sum(map(body.count, _NESTING_TAGS)) > limits.CONTAINERS:
        raise RefusedError("over_limit", "the request is too large. Export smaller batches")
    try:
        request = ExportLogsServiceRequest.FromString(body)
    except DecodeError:
        raise RefusedError("malformed", "the body is not OTLP's logs in protobuf") from None
    for resource in request.resource_logs:
        shared = attributes(resource.resource.attributes)
        for record in (each for scope in resource.scope_logs for each in scope.log_records):
            if record.event_name in (EVENT, ""):
                own = attributes(record.attributes)
                if record.event_name or own.get("event.name") == EVENT:
                    time = record.time_unix_nano or record.observed_time_unix_nano
                    yield Evaluation(shared | own, time, record.span_id.hex())


def _from_json(body: bytes) -> Iterator[Evaluation]:
    """Protobuf's own reader of JSON is ten times slower, and misreads OTLP's ids."""

    def listed(owner: Any, key: str) -> Any:
        return owner.get(key) or ()

    def attributes(owner: Any) -> Attributes:
        pairs = listed(owner, "attributes")
        return {
            pair["key"]: value for pair in pairs for value in (pair.get("value") or {}).values()
        }

    try:
        for request in documents(body):
            if isinstance(request, RefusedError):
                raise request
            if request and "resourceLogs" not in request:
                raise RefusedError("malformed", f"no resourceLogs among {show([*request])}")
            for resource in listed(request, "resourceLogs"):
                shared, scopes = (
                    attributes(resource.get("resource") or {}),
                    listed(resource, "scopeLogs"),
                )
                for record in (each for scope in scopes for each in listed(scope, "logRecords")):
                    own = attributes(record)
                    if (record.get("eventName") or own.get("event.name")) == EVENT:
                        time = int(record.get("timeUnixNano") or 0)
                        time = time or int(record.get("observedTimeUnixNano") or 0)
                        yield Evaluation(shared | own, time, (record.get("spanId") or "").lower())
    except RefusedError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise RefusedError("malformed", "the body is not OTLP's logs in JSON") from None


def as_documents(evaluations: Mapping[str, Sequence[Evaluation]], schema: Schema) -> Iterator[Any]:
    """A batch for each evaluation, and a refusal for each event that has no answer."""
    for name, events in evaluations.items():
        question = (schema.named(name) or 0) if schema.multi_label else 0
        tables = [
            each.tables[question] if each.tables else None for each in (schema, *schema.later)
        ]
        words = {word for table in tables if table for word in table.words}
        answered = []
        for event in events:
            own = event.attributes
            if VALUE in own or (words and LABEL in own):
                answered.append(event)
            elif ERROR in own:
                yield RefusedError("not_a_number", f"{show(name)} failed with {show(own[ERROR])}")
            else:
                kind = "verdicts" if words else "scores"
                detail = (
                    f"{show(name)} has no {LABEL if words else VALUE}, and the reference has {kind}"
                )
                yield RefusedError("not_a_number", detail)
        if not answered:
            continue
        document = _fields(answered, schema)
        own_class = schema.classes[question] if schema.multi_label else None
        if None in tables:
            values = [event.attributes.get(VALUE) for event in answered]
            document |= {"scores": {own_class: values}} if own_class else {"score": values}
        if words:
            verdicts = [_verdict(event.attributes, words) for event in answered]
            document[f"verdict_{own_class}" if own_class else "verdict"] = verdicts
            key = schema.paths.get("confidence", "confidence")
            if any(key in event.attributes for event in answered):
                field = f"confidence_{own_class}" if own_class else "confidence"
                document[field] = [event.attributes.get(key) for event in answered]
        yield document


def _verdict(attributes: Attributes, words: set[str]) -> Any:
    """A grade of 4 may come with the label "relevant". The reference shows which is meant."""
    label, value = attributes.get(LABEL), attributes.get(VALUE)
    by_value = label is None or (as_word(label) not in words and as_word(value) in words)
    return value if by_value else label


def _fields(events: Sequence[Evaluation], schema: Schema) -> dict[str, Any]:
    id_key = schema.paths.get("id", RESPONSE_ID)
    fields: dict[str, Any] = {
        "id": [each.attributes.get(id_key) or each.id for each in events],
        "timestamp": [each.nanoseconds or None for each in events],
    }
    for field, absent in _FIELDS.items():
        key = schema.paths.get(field, field)
        fields[field] = [each.attributes.get(key, absent) for each in events]
    usual = _FIELDS | {"id": "", "timestamp": None}
    return {name: cells for name, cells in fields.items() if cells.count(usual[name]) < len(cells)}
