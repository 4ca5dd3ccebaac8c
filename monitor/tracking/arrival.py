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
from monitor.arrays import Floats, Integers, Mask, Texts, constant
from monitor.batch import UNSURE_WORD, Batch, Lost, Rejection
from monitor.config.values import spell_duration
from monitor.hashing import NO_ID, combine, id_keys, row_sums, text_keys
from monitor.labels.queue import Candidates
from monitor.model import Model
from monitor.rows import NO_TRUTH, UNSURE, Labels, Rows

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
    multi_label: bool
    versions: tuple[str, ...]
    rows: Rows  # without segments, and with their versions' places. The inbox gives the codes
    origins: Integers  # each row's message
    clock: Floats  # when each came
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
    lost: Lost | None  # each with a time
    # Of the messages that have a key, by origin. Their arrivals share it, and each moves it on.
    attempts: dict[int, Progress] = {}

    def fits(self, model: Model) -> bool:
        """Whether it can be taken, if a reload has brought this model since it was read."""
        if (self.multi_label, self.versions) != (bool(model.heads), tuple(model.config.versions)):
            return False
        return self.classes == model.classes or (
            not model.heads and set(self.classes) == set(model.classes)
        )

    def part(self, rows: Mask, labels: Mask, rejections: Collection[int]) -> "Arrival":
        """Some of the rows and labels, and the rejections of some messages."""

        def cut(column: Any) -> Any:
            return None if column is None else column[rows]

        return Arrival(
            self.classes,
            self.multi_label,
            self.versions,
            self.rows[rows],
            self.origins[rows],
            self.clock[rows],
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
            lost=self.lost if rejections else None,
        )


def source_kind(source: str) -> str:
    """http, file, redis or kafka: what a source's identity has before any colon."""
    return source.partition(":")[0]


def source_code(source: str) -> int:
    """What rows keep of their source's identity: enough to tell one model's few sources apart."""
    return zlib.crc32(source.encode(errors="replace")) & 0xFFFF


def prepare(model: Model, batch: Batch, clock: float | Floats, source: str) -> Arrival:
    """`clock` is when the batch came, or each of its rows. `source` is `http`, or an identity."""
    now = float(clock[-1]) if isinstance(clock, np.ndarray) else clock
    batch, times, clock = in_time(batch, np.full(len(batch), clock), model.span.max_age)
    refused, size = list(batch.refused_labels), len(batch)
    columns = {
        "sources": constant(source_code(source), np.uint16, size),
        **own_columns(model, batch, refused),
    }
    named = contents = waits = None
    if batch.ids is not None:
        columns["keys"] = id_keys(batch.ids.tolist())
        named = columns["keys"] != NO_ID
        stated = np.zeros(size) if batch.stated is None else np.where(batch.stated, times, 0)
        contents = combine(row_sums(batch.scores), stated.view(np.uint64)).astype(np.uint32)
    if model.config.labels.sampling:
        waits = named
        if batch.truths is not None or batch.judged is not None:
            # Rows beside label cells need no id to be part of the audit, only a key to sample by.
            made_up = _made_up_keys(batch, times)
            columns["keys"] = (
                made_up if named is None else np.where(named, columns["keys"], made_up)
            )
            waits = np.ones(size, bool)
    candidates = None
    if size and waits is not None and model.labels.sampling == "queue":
        candidates = Candidates.of(model, batch.scores, batch.ids, batch.segments)
    labels, label_origins = _labels(model, batch, now, refused)
    segment_names, segments = segments_of(batch)
    return Arrival(
        model.classes,
        bool(model.heads),
        tuple(model.config.versions),
        Rows.of(times, batch.scores, **columns),
        batch.origins,
        clock,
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
        lost=batch.lost and _dated(batch.lost, times, now, model.span.max_age),
    )


def _dated(lost: Lost, times: Floats, now: float, max_age: float) -> Lost:
    """Rows without a plausible time are spread over the `times` of the rows beside them."""
    oldest = min(now - max_age, times.min(initial=now))
    unknown = ~((lost.times >= max(oldest, 0)) & (lost.times <= now))
    others = lost.take(unknown)
    if not len(times) or times[0] == times[-1]:
        return lost.take(~unknown).plus(others._replace(times=np.full(len(others.rows), now)))
    rows = np.maximum(others.rows, 1).astype(int)
    places = np.linspace(0, len(times) - 1, rows.sum() + 2)[1:-1].astype(int)
    spread = Lost(times[places], others.segments.repeat(rows), np.sign(others.rows).repeat(rows))
    return lost.take(~unknown).plus(spread)


def own_columns(model: Model, batch: Batch, refused: list[Rejection]) -> dict[str, Any]:
    """Those that are the same wherever the rows came from. `refused` gets the unusable labels."""
    columns: dict[str, Any] = {}
    for name, cells in (("truths", batch.truths), ("judged", batch.judged)):
        if model.config.labels.sampling and cells is not None:
            columns[name] = cells if model.heads else _truths(model, cells, batch.origins, refused)
    if batch.versions is not None:
        columns["versions"] = batch.versions.astype(np.uint16)
    if batch.entities is not None:
        columns["entities"] = text_keys(batch.entities.tolist())
    if batch.weights is not None:
        columns["weights"] = batch.weights.astype(np.float32)
    return columns


def in_time(batch: Batch, clock: Floats, max_age: float) -> tuple[Batch, Floats, Floats]:
    """The rows that are neither too old nor ahead, their times, and when they came."""
    unknown = np.isnan(batch.times)
    if np.count_nonzero(unknown) == len(batch):
        return batch, clock, clock
    times = np.where(unknown, clock, batch.times)
    ahead, old = times > clock + limits.SECONDS_AHEAD, times < np.maximum(clock - max_age, 0)
    if not (ahead.any() or old.any()):
        return batch, times, clock
    timely = replace(batch, times=times).reject(
        ahead,
        "future",
        lambda row: f"the time {_spell(times[row])} is over 5m ahead. {_CHECK_CLOCK}",
    )
    reach = "1970" if math.isinf(max_age) else f"the window of {spell_duration(max_age)}"

    def too_old(row: int) -> str:
        if (time := timely.times[row]) == -math.inf:
            return BACKLOG
        return f"the time {_spell(time)} is before {reach}. {_CHECK_CLOCK}"

    batch = timely.reject(old[~ahead], "too_old", too_old)
    return batch, batch.times, clock[~(ahead | old)]


def segments_of(batch: Batch) -> tuple[list[str], Integers]:
    """The names of the segments, and the index of each row's name."""
    if batch.segments is None:
        return [], batch.origins[:0]
    listed = batch.segments.tolist()
    indexes = dict(zip(dict.fromkeys(listed), count()))
    return list(indexes), np.fromiter(map(indexes.__getitem__, listed), np.intp, len(listed))


def _indexes(model: Model) -> dict[Any, int]:
    """What each label stands for. A class may have the name `unsure`."""
    return {None: NO_TRUTH, UNSURE_WORD: UNSURE} | dict(zip(model.classes, count()))


def _truths(model: Model, texts: Texts, origins: Integers, refused: list[Rejection]) -> Integers:
    cells, indexes = texts.tolist(), _indexes(model)
    first = 0  # Counter keeps the order of first appearance, so no row is searched twice.
    for name, cells_with_it in Counter(cells).items():
        if name and name not in indexes:
            origin = int(origins[first := cells.index(name, first)])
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
    known: dict[Any, Any] = _indexes(model)
    if model.heads:  # Each is a value for every class, or else the same for all.
        known = {None: (NO_TRUTH,) * len(model.heads), UNSURE_WORD: (UNSURE,) * len(model.heads)}
        known |= {name: name for _, _, name, _ in batch.labels if isinstance(name, tuple)}
    unknown = Counter((origin, name) for origin, _, name, _ in batch.labels if name not in known)
    refused += [
        _unknown_class(model, origin, str(name), n) for (origin, name), n in unknown.items()
    ]
    usable = [label for label in batch.labels if label.name in known]
    truths = np.array([known[label.name] for label in usable], np.int16)
    keys, by_judge = id_keys(each.id for each in usable), [each.by_judge for each in usable]
    labels = Labels(np.full(len(usable), now), keys, truths, np.array(by_judge, bool))
    return labels, np.array([label.origin for label in usable], np.intp)


def _unknown_class(model: Model, origin: int, name: str, labels: int) -> Rejection:
    listed = ", ".join(map(repr, model.classes[:10])) + (", ..." if model.classes[10:] else "")
    detail = f"the label {name[:50]!r} is none of the classes {listed}"
    return Rejection(origin, "unknown_class", detail, labels)


def _spell(time: float) -> str:
    if not 0 <= time < 2**37:
        return f"{time:g}"
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
