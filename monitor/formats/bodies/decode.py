"""Messages in, batches out. Every source shares this."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from monitor import limits
from monitor.batch import Batch
from monitor.errors import RefusedError
from monitor.formats.bodies import events
from monitor.formats.bodies.layouts import (
    as_verdict_body,
    batch_in_path,
    find_rows,
    label_is_truth,
    lists_bodies,
    no_scores,
)
from monitor.formats.cells import Miscount
from monitor.formats.collector import Collector
from monitor.formats.message import Message, as_text, documents, lookup, parse_plain
from monitor.formats.ordering import SentScores, Singles
from monitor.formats.schema import Schema

# What reading a document raises when it has a sender's keys, but not that sender's layout.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError)

# Work is counted in scores, each worth about a third of a microsecond or ten bytes of text.
_PIECE_WORK = 90_000
_BYTES_PER_SCORE = 10
_SHORT_BYTES = 200  # The work of any document covers this much.
_SLICE_ROWS = 5_000

_NO_FIELDS: dict[str, Any] = {}
_LABEL_KEYS = ("labels", "judge_labels")

Envelope = dict[str, Any] | None  # the fields of the event that a document came in
Steps = Iterator[None]  # work that yields whenever a piece is full


def decode(messages: Sequence[Message], schema: Schema) -> Batch:
    """Never raises: what cannot be used is among the batch's rejections.

    >>> decode([Message(b'{"scores": {"no": 0.75, "yes": 0.25}}')], Schema(("yes", "no"))).scores
    array([[0.25, 0.75]], dtype=float32)
    """
    reader = _Reader(schema)
    for _ in reader.read_messages(messages):
        reader.collector.work = 0
    return reader.collector.batch()


def decode_in_pieces(messages: Sequence[Message], schema: Schema) -> Iterator[Batch]:
    """As `decode`, in one or more batches whose origins all count from the first message.

    Each has at most 50,000 rows, and some may be empty. A document is parsed whole, and stays in
    memory until its last batch is taken.
    """
    reader = _Reader(schema)
    for _ in reader.read_messages(messages):
        full, reader.collector = reader.collector, Collector(schema)
        yield full.batch()
    yield reader.collector.batch()


def is_body(record: dict[str, Any], schema: Schema) -> bool:
    """Whether a record has a body's keys, even if its rows are then refused."""
    if "captureData" in record or "specversion" in record or _has_labels(record):
        return True
    try:
        return find_rows(record, schema) is not None
    except _MISSHAPEN:
        return True


def _has_labels(document: dict[str, Any]) -> bool:
    return any(type(document.get(key)) is dict for key in _LABEL_KEYS)


class _Reader:
    """Hands the rows and labels of documents to a collector, and their faults too."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.collector = schema, Collector(schema)
        self._slice_rows = min(_SLICE_ROWS, _PIECE_WORK // len(schema.classes))

    def read_messages(self, messages: Sequence[Message]) -> Steps:
        for origin, message in enumerate(messages):
            if self.collector.work > _PIECE_WORK:
                yield
            if message.documents:
                yield from self._read_all(message.documents(), origin, message.time, None)
                continue
            body, headers, envelope = message.body, message.headers, None
            if headers and (prefix := events.header_prefix(headers)) is not None:
                if not events.counts(headers, self.schema, prefix) or events.is_health_text(body):
                    continue
                envelope = events.event_fields(headers, prefix)
            if (document := parse_plain(body)) is None and self.schema.reads_verdicts:
                document = as_text(body)  # as a language model answers
            if document is None:
                yield from self._read_all(documents(body), origin, message.time, envelope)
                continue
            if len(body) > _SHORT_BYTES:
                self.collector.work += len(body) // _BYTES_PER_SCORE
            if steps := self._read(document, origin, message.time, envelope):
                yield from steps

    def _read(self, document: Any, origin: int, time: float, envelope: Envelope) -> Steps | None:
        """Reads a small document at once. For any other, gives the steps that will."""
        schema = self.schema
        try:
            if not schema.reads_scores:
                document = as_verdict_body(document)
            if type(document) is dict:
                fields = document
                if envelope is None and ("captureData" in fields or "specversion" in fields):
                    return self._unwrap(fields, origin, time)
            elif isinstance(document, RefusedError):
                self.collector.refuse(origin, document)
                return None
            elif lists_bodies(document, schema):
                return self._read_all(document, origin, time, envelope)
            else:
                fields = {}
            rows = find_rows(document, schema)
            if rows is None:
                if _has_labels(fields):
                    return self._read_labels(fields, origin)
                if envelope is None or not events.is_health(document):
                    raise no_scores(document, schema)
            elif count := len(rows):
                if not envelope and len(fields) < 2 and not (schema.paths or schema.reads_verdicts):
                    fields = _NO_FIELDS  # Documents that are kept slow the garbage collector.
                else:
                    if "label" in fields and schema.paths.get("verdict") == "label":
                        fields["verdict"] = fields.pop("label")
                    elif "label" in fields and not label_is_truth(fields, schema):
                        del fields["label"]
                    if envelope or schema.paths or "model_version" in fields or "meta" in fields:
                        fields = _fields(document, envelope or {}, schema)
                if count > self._slice_rows:
                    return self._read_slices(rows, origin, time, fields)
                self.collector.add(origin, time, rows, fields)
            elif envelope is None:
                raise RefusedError("malformed", "the list of scores is empty", rows=0)
        except _MISSHAPEN as error:
            self.collector.refuse(origin, _refusal(error))
        return None

    def _read_all(
        self, found: Iterable[Any], origin: int, time: float, envelope: Envelope
    ) -> Steps:
        """Several documents in one event share its id as the rows of one document do."""
        stem = envelope and envelope["id"]
        numbered = type(stem) is str and 0 < len(stem) <= limits.ID_LENGTH
        found, index = iter(found), 0
        try:
            if numbered:
                firsts = list(islice(found, 2))
                found, numbered = chain(firsts, found), len(firsts) > 1
            for document in found:
                if self.collector.work > _PIECE_WORK:
                    yield
                if envelope and numbered:
                    envelope, index = envelope | {"id": f"{stem}/{index}"}, index + 1
                if steps := self._read(document, origin, time, envelope):
                    yield from steps
        except _MISSHAPEN as error:
            self.collector.refuse(origin, _refusal(error))

    def _read_slices(
        self, rows: SentScores, origin: int, time: float, fields: dict[str, Any]
    ) -> Steps:
        for start in range(0, len(rows), self._slice_rows):
            if self.collector.work > _PIECE_WORK:
                yield
            stop = min(start + self._slice_rows, len(rows))
            some = Singles(rows[start:stop]) if type(rows) is Singles else rows[start:stop]
            try:
                sliced = _sliced_fields(fields, self.schema, start, stop, len(rows))
                self.collector.add(origin, time, some, sliced, start, len(rows))
            except _MISSHAPEN as error:
                refusal = _refusal(error)
                lost = RefusedError(refusal.reason, refusal.detail, len(some))
                self.collector.refuse(origin, lost)

    def _read_labels(self, document: dict[str, Any], origin: int) -> Steps:
        for key in _LABEL_KEYS:
            members = iter(labels.items() if type(labels := document.get(key)) is dict else ())
            while some := list(islice(members, _SLICE_ROWS)):
                if self.collector.work > _PIECE_WORK:
                    yield
                self.collector.add_labels(origin, some, by_judge=key != "labels")

    def _unwrap(self, event: dict[str, Any], origin: int, time: float) -> Steps | None:
        if "captureData" in event:
            found, envelope = events.capture_data(event, self.schema), events.capture_fields(event)
        elif events.counts(event, self.schema):
            found, envelope = events.event_data(event), events.event_fields(event)
        else:
            return None
        for name, path in self.schema.paths.items():
            if value := lookup(event, path):
                envelope[name] = value
        if type(found) is dict:
            return self._read(found, origin, time, envelope)
        return self._read_all(found, origin, time, envelope)


def _refusal(error: Exception) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    return RefusedError(
        "malformed", f"the body is not laid out as its keys suggest ({error!r:.80})"
    )


def _sliced_fields(
    fields: dict[str, Any], schema: Schema, start: int, stop: int, rows: int
) -> dict[str, Any]:
    sliced = {name: fields[name] for name in schema.all_fields if name in fields}
    for name, value in sliced.items():
        if type(value) is list:
            sliced[name] = value[start:stop] if len(value) == rows else Miscount(len(value), rows)
    return sliced


def _fields(document: Any, envelope: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The fields beside the scores, wherever the sender or the config has put them."""
    own = document if type(document) is dict else {}
    fields = envelope | own
    if envelope.get("id") and ("outputs" in own or fields["id"] is None):
        fields["id"] = envelope["id"]  # Late labels name the event, not the server's own id.
    if "meta" in own and fields.get("id") is None:
        fields["id"] = lookup(own, "meta.puid")
    if "model_version" in own and not schema.input.version:
        fields.setdefault("version", own["model_version"])
    for name, path in schema.paths.items():
        if (value := _field_at(document, path, schema)) is not None:
            fields[name] = value
        elif name not in schema.keys_of(name):
            fields[name] = envelope.get(name)
    return fields


def _field_at(document: Any, path: str, schema: Schema) -> Any:
    """A path into the first row of the scores' own batch stands for every row, as theirs does."""
    scores = schema.input.scores
    if "0" in path and scores and (batch := batch_in_path(document, scores, schema)):
        start, items = batch
        if path.startswith(f"{start}."):
            return [lookup(item, path[len(start) + 1 :]) for item in items]
    return lookup(document, path)
