"""From a decoded batch to rows that can be stored. This needs no state, and so no lock."""

import math
import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import Floats, Integers, Mask, constant
from monitor.batch import Batch, Rejection
from monitor.config.values import spell_duration
from monitor.hashing import NO_ID, combine, id_keys, row_sums, text_keys
from monitor.model import Model
from monitor.rows import NO_TRUTH, Labels, Rows
from monitor.tracking.queue import Candidates

NO_SAMPLING = (
    "labels are off. Set labels.sampling to queue, random or by_score in the model's config, "
    "to state how the labelled rows were chosen"
)
BACKLOG = "the line has no timestamp, and was written before the daemon first saw its file"
_CHECK_CLOCK = "Check the sender's clock, and the model's timezone"


class Progress(NamedTuple):
    """How much of a request has been taken."""

    key: int  # a hash of its Idempotency-Key and its body
    rows: int = 0
    labels: int = 0
    rejected: int = 0


class Arrival(msgspec.Struct, frozen=True):
    classes: tuple[str, ...]
    rows: Rows  # without their segments and version, which the inbox gives
    origins: Integers  # each row's message
    segment_names: list[str]
    segments: Integers  # indexes into the names
    named: Mask | None  # the rows that have an id
    contents: Integers | None  # a hash of each row's scores and stated time
    waits: Mask | None  # the rows that have a label, or may yet get one
    candidates: Candidates | None  # for the label queue
    labels: Labels | None
    label_origins: Integers
    rejections: tuple[Rejection, ...]
    refused_labels: tuple[Rejection, ...]
    # Of the messages that have a key, by origin. Their arrivals share it, and each moves it on.
    attempts: dict[int, Progress] = {}

    def part(self, rows: Mask, labels: Mask, rejections: Collection[int]) -> "Arrival":
        """Some of the rows and labels, and the rejections of some messages."""

        def cut(column: Any) -> Any:
            return None if column is None else column[rows]

        return Arrival(
            self.classes,
            self.rows[rows],
            self.origins[rows],
            segment_names=self.segment_names,
            segments=self.segments[rows] if self.segment_names else self.segments,
            named=cut(self.named),
            contents=cut(self.contents),
            waits=cut(self.waits),
            candidates=self.candidates and Candidates(*map(cut, self.candidates)),
            labels=self.labels and self.labels[labels],
            label_origins=self.label_origins[labels],
            rejections=tuple(each for each in self.rejections if each.origin in rejections),
            refused_labels=tuple(each for each in self.refused_labels if each.origin in rejections),
        )


def source_kind(source: str) -> str:
    """http, file, redis or kafka: what a source's identity has before any colon."""
    return source.partition(":")[0]


def source_code(source: str) -> int:
    """What rows keep of their source's identity: enough to tell one model's few sources apart."""
    return zlib.crc32(source.encode(errors="replace")) & 0xFFFF


def prepare(model: Model, batch: Batch, now: float, source: str) -> Arrival:
    """`source` is `http`, or a source's identity."""
    batch, times = _in_time(batch, now, model.span.max_age)
    refused, size = list(batch.refused_labels), len(batch)
    columns = {"sources": constant(source_code(source), np.uint16, size), **_weighing(batch)}
    named = contents = waits = None
    if batch.ids is not None:
        columns["keys"] = id_keys(batch.ids.tolist())
        named = columns["keys"] != NO_ID
        stated = np.zeros(size) if batch.stated is None else np.where(batch.stated, times, 0)
        contents = combine(row_sums(batch.scores), stated.view(np.uint64)).astype(np.uint32)
    if model.config.labels.sampling:
        waits = named
        if batch.truths is not None:
            columns["truths"] = _truths(model, batch, refused)
            # Rows beside label cells need no id to be part of the audit, only a key to sample by.
            made_up = _made_up_keys(batch, times)
            columns["keys"] = (
                made_up if named is None else np.where(named, columns["keys"], made_up)
            )
            waits = np.ones(size, bool)
    candidates = None
    if size and waits is not None and model.labels.sampling == "queue":
        candidates = Candidates.of(model, batch.scores, batch.ids)
    labels, label_origins = _labels(model, batch, now, refused)
    segment_names, segments = segments_of(batch)
    return Arrival(
        model.classes,
        Rows.of(times, batch.scores, **columns),
        batch.origins,
        segment_names=segment_names,
        segments=segments,
        named=named,
        contents=contents,
        waits=waits,
        candidates=candidates,
        labels=labels,
        label_origins=label_origins,
        rejections=batch.rejections,
        refused_labels=tuple(refused),
    )


def past_rows(batch: Batch, now: float) -> tuple[Rows, list[str]]:
    """The rows with a time up to `now`, in order, and the names that their segments index."""
    past = (batch.times > 0) & (batch.times <= now)
    batch = batch[past if batch.weights is None else past & (batch.weights > 0)]
    names, segments = segments_of(batch)
    columns = _weighing(batch) | ({"segments": segments} if names else {})
    return Rows.join([Rows.of(batch.times, batch.scores, **columns)]), names


def _weighing(batch: Batch) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if batch.entities is not None:
        columns["entities"] = text_keys(batch.entities.tolist())
    if batch.weights is not None:
        columns["weights"] = batch.weights.astype(np.float32)
    return columns


def _in_time(batch: Batch, now: float, max_age: float) -> tuple[Batch, Floats]:
    """The rows that are neither too old nor ahead, and their times."""
    unknown = np.isnan(batch.times)
    times = np.where(unknown, now, batch.times)
    earliest, latest = max(now - max_age, 0), now + limits.SECONDS_AHEAD
    if np.count_nonzero(unknown) == len(times) or earliest <= times.min() <= times.max() <= latest:
        return batch, times
    batch = replace(batch, times=times)
    timely = batch.reject(
        times > latest,
        "future",
        lambda row: f"the time {_spell(times[row])} is over 5m ahead. {_CHECK_CLOCK}",
    )
    reach = "1970" if math.isinf(max_age) else f"the window of {spell_duration(max_age)}"

    def too_old(row: int) -> str:
        if (time := timely.times[row]) == -math.inf:
            return BACKLOG
        return f"the time {_spell(time)} is before {reach}. {_CHECK_CLOCK}"

    batch = timely.reject(timely.times < earliest, "too_old", too_old)
    return batch, batch.times


def segments_of(batch: Batch) -> tuple[list[str], Integers]:
    """The names of the segments, and the index of each row's name."""
    if batch.segments is None:
        return [], batch.origins[:0]
    listed = batch.segments.tolist()
    indexes = dict(zip(dict.fromkeys(listed), count()))
    return list(indexes), np.fromiter(map(indexes.__getitem__, listed), np.intp, len(listed))


def _truths(model: Model, batch: Batch, refused: list[Rejection]) -> Integers:
    cells = [] if batch.truths is None else batch.truths.tolist()
    indexes = dict(zip(model.classes, count()))
    first = 0  # Counter keeps the order of first appearance, so no row is searched twice.
    for name, cells_with_it in Counter(cells).items():
        if name and name not in indexes:
            origin = int(batch.origins[first := cells.index(name, first)])
            refused.append(_unknown_class(model, origin, name, cells_with_it))
    return np.fromiter(map(indexes.get, cells, repeat(NO_TRUTH)), np.int16, len(cells))


def _made_up_keys(batch: Batch, times: Floats) -> Integers:
    """The same when a message is read again, so that its rows are known."""
    in_message = np.arange(len(batch)) - batch.origins.searchsorted(batch.origins)
    return combine(row_sums(batch.scores), times.view(np.uint64), in_message.astype(np.uint64))


def _labels(
    model: Model, batch: Batch, now: float, refused: list[Rejection]
) -> tuple[Labels | None, Integers]:
    if not batch.labels:
        return None, batch.origins[:0]
    if not model.config.labels.sampling:
        sent = Counter(label.origin for label in batch.labels)
        refused += [Rejection(at, "labels_off", NO_SAMPLING, n) for at, n in sent.items()]
        return None, batch.origins[:0]
    known = dict(zip(model.classes, count()))
    unknown = Counter((origin, name) for origin, _, name in batch.labels if name not in known)
    refused += [_unknown_class(model, origin, name, n) for (origin, name), n in unknown.items()]
    usable = [label for label in batch.labels if label.name in known]
    truths = np.array([known[label.name] for label in usable], np.int16)
    labels = Labels(np.full(len(usable), now), id_keys(label.id for label in usable), truths)
    return labels, np.array([label.origin for label in usable], np.intp)


def _unknown_class(model: Model, origin: int, name: str, labels: int) -> Rejection:
    listed = ", ".join(map(repr, model.classes[:10])) + (", ..." if model.classes[10:] else "")
    detail = f"the label {name[:50]!r} is none of the classes {listed}"
    return Rejection(origin, "unknown_class", detail, labels)


def _spell(time: float) -> str:
    if not 0 <= time < 2**37:
        return f"{time:g}"
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
