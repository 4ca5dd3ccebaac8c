"""Messages in, one batch out. Every source shares this."""

import csv
import math
from collections.abc import Iterable, Sequence
from typing import Any

from monitor.formats import events
from monitor.formats.bodies import find_rows, no_scores
from monitor.formats.collector import Collector
from monitor.formats.documents import documents, lookup, parse_plain
from monitor.formats.message import Message
from monitor.formats.refusal import RefusedError
from monitor.formats.schema import Schema
from monitor.stream.batch import Batch

# What reading a document raises when it has a sender's keys, but not that sender's layout.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, OverflowError, csv.Error)


def decode(messages: Sequence[Message], schema: Schema) -> Batch:
    """Never raises: what cannot be used is among the batch's rejections.

    >>> decode([Message(b'{"scores": {"no": 0.75, "yes": 0.25}}')], Schema(("yes", "no"))).scores
    array([[0.25, 0.75]], dtype=float32)
    """
    reader = Reader(schema)
    for origin, message in enumerate(messages):
        body, headers, envelope = message.body, message.headers, None
        if headers and "ce-type" in headers:
            if not events.counts(headers, schema, "ce-") or events.is_health_text(body):
                continue
            envelope = events.event_fields(headers, "ce-")
        if (document := parse_plain(body)) is not None:
            reader.read(document, origin, message.time, envelope)
        else:
            reader.read_all(documents(body), origin, message.time, envelope)
    return reader.collector.batch()


class Reader:
    """Hands the rows and labels of documents to a collector, and their faults too."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.collector = schema, Collector(schema)

    def read(
        self,
        document: Any,
        origin: int,
        time: float = math.nan,
        envelope: dict[str, Any] | None = None,
    ) -> None:
        """`envelope` has the fields of the event that the document came in."""
        schema = self.schema
        try:
            fields = document if type(document) is dict else {}
            if envelope is None and ("captureData" in fields or "specversion" in fields):
                self._unwrap(fields, origin, time)
                return
            rows = find_rows(document, schema)
            if labelled := type(fields.get("labels")) is dict and (
                rows is None or "scores" in fields or "score" in fields
            ):
                self.collector.add_labels(origin, fields["labels"])
            if rows is not None:
                if envelope or schema.paths or "model_version" in fields or "meta" in fields:
                    fields = _fields(fields, envelope or {}, schema)
                self.collector.add(origin, time, rows, fields)
            elif type(document) is RefusedError:
                self.collector.refuse(origin, document)
            elif not (labelled or (envelope and events.is_health(document))):
                raise no_scores(document, schema)
        except RefusedError as refusal:
            self.collector.refuse(origin, refusal)
        except _MISSHAPEN as error:
            detail = f"the body is not laid out as its keys suggest ({error!r:.80})"
            self.collector.refuse(origin, RefusedError("malformed", detail))

    def read_all(
        self, found: Iterable[Any], origin: int, time: float, envelope: dict[str, Any] | None
    ) -> None:
        for document in found:
            self.read(document, origin, time, envelope)

    def _unwrap(self, event: dict[str, Any], origin: int, time: float) -> None:
        if "captureData" in event:
            found, envelope = events.capture_data(event, self.schema), events.capture_fields(event)
        elif events.counts(event, self.schema):
            found, envelope = events.event_data(event), events.event_fields(event)
        else:
            return
        self.read_all(found, origin, time, _fields(event, envelope, self.schema))


def _fields(document: dict[str, Any], envelope: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The fields beside the scores, wherever the sender or the config has put them."""
    fields = {name: document.get(name) for name in schema.fields}
    if envelope.get("id") and type(fields.get("id")) is not list:
        fields["id"] = envelope["id"]
    standing_in = {
        "id": lookup(document, "meta.puid"),
        "version": None if schema.input.version else document.get("model_version"),
    }
    for source in (envelope, standing_in):
        for name, value in source.items():
            if fields.get(name) is None:
                fields[name] = value
    for name, path in schema.paths.items():
        if (value := lookup(document, path)) is not None or name not in schema.keys_of(name):
            fields[name] = value
    return {name: value for name, value in fields.items() if value is not None}
