"""Messages in, one batch out. Every source shares this."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from monitor import limits
from monitor.batch import Batch
from monitor.formats.bodies import events
from monitor.formats.bodies.layouts import find_rows, lists_bodies, no_scores
from monitor.formats.collector import Collector
from monitor.formats.documents import documents, lookup, parse_plain
from monitor.formats.message import Message
from monitor.formats.refusal import RefusedError
from monitor.formats.schema import Schema

# What reading a document raises when it has a sender's keys, but not that sender's layout.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, OverflowError, csv.Error)


def decode(messages: Sequence[Message], schema: Schema) -> Batch:
    """Never raises: what cannot be used is among the batch's rejections.

    >>> decode([Message(b'{"scores": {"no": 0.75, "yes": 0.25}}')], Schema(("yes", "no"))).scores
    array([[0.25, 0.75]], dtype=float32)
    """
    reader = _Reader(schema)
    for origin, message in enumerate(messages):
        body, headers, envelope = message.body, message.headers, None
        if headers and (prefix := events.header_prefix(headers)) is not None:
            if not events.counts(headers, schema, prefix) or events.is_health_text(body):
                continue
            envelope = events.event_fields(headers, prefix)
        if (document := parse_plain(body)) is not None:
            reader.read(document, origin, message.time, envelope)
        else:
            reader.read_all(documents(body), origin, message.time, envelope)
    return reader.collector.batch()


def decode_in_pieces(messages: Sequence[Message], schema: Schema) -> Iterator[Batch]:
    """As `decode`, in one or more batches whose origins all count from the first message."""
    yield decode(messages, schema)


class _Reader:
    """Hands the rows and labels of documents to a collector, and their faults too."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.collector = schema, Collector(schema)

    def read(
        self, document: Any, origin: int, time: float, envelope: dict[str, Any] | None
    ) -> None:
        """`envelope` has the fields of the event that the document came in."""
        schema = self.schema
        try:
            if type(document) is dict:
                fields = document
                if envelope is None and ("captureData" in fields or "specversion" in fields):
                    return self._unwrap(fields, origin, time)
            elif type(document) is RefusedError:
                return self.collector.refuse(origin, document)
            elif envelope is None and lists_bodies(document, schema):
                return self.read_all(document, origin, time, None)
            else:
                fields = {}
            rows = find_rows(document, schema)
            if rows is None:
                if type(fields.get("labels")) is dict:
                    self.collector.add_labels(origin, fields["labels"])
                elif envelope is None or not events.is_health(document):
                    raise no_scores(document, schema)
            elif len(rows):
                if envelope or schema.paths or "model_version" in fields or "meta" in fields:
                    fields = _fields(document, envelope or {}, schema)
                self.collector.add(origin, time, rows, fields)
            elif envelope is None:
                raise RefusedError("malformed", "the list of scores is empty", rows=0)
        except RefusedError as refusal:
            self.collector.refuse(origin, refusal)
        except _MISSHAPEN as error:
            detail = f"the body is not laid out as its keys suggest ({error!r:.80})"
            self.collector.refuse(origin, RefusedError("malformed", detail))
        return None

    def read_all(
        self, found: Iterable[Any], origin: int, time: float, envelope: dict[str, Any] | None
    ) -> None:
        """Several documents in one event share its id as the rows of one document do."""
        stem = envelope and envelope["id"]
        numbered = type(stem) is str and 0 < len(stem) <= limits.ID_LENGTH
        numbered = numbered and len(found := list(found)) > 1
        for index, document in enumerate(found):
            if envelope and numbered:
                envelope = envelope | {"id": f"{stem}/{index}"}
            self.read(document, origin, time, envelope)

    def _unwrap(self, event: dict[str, Any], origin: int, time: float) -> None:
        if "captureData" in event:
            found, envelope = events.capture_data(event, self.schema), events.capture_fields(event)
        elif events.counts(event, self.schema):
            found, envelope = events.event_data(event), events.event_fields(event)
        else:
            return
        paths = self.schema.paths.items()
        envelope |= {name: value for name, path in paths if (value := lookup(event, path))}
        self.read_all(found, origin, time, envelope)


def _fields(document: Any, envelope: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The fields beside the scores, wherever the sender or the config has put them."""
    own = document if type(document) is dict else {}
    fields = envelope | own
    if "outputs" in own and envelope.get("id"):
        fields["id"] = envelope["id"]  # Late labels name the event, not the server's own id.
    if "meta" in own and fields.get("id") is None:
        fields["id"] = lookup(own, "meta.puid")
    if "model_version" in own and not schema.input.version:
        fields.setdefault("version", own["model_version"])
    for name, path in schema.paths.items():
        if (value := lookup(document, path)) is not None:
            fields[name] = value
        elif name not in schema.keys_of(name):
            fields[name] = envelope.get(name)
    return fields
