"""A `history` file, summed. This needs nothing of a running tracker, so any thread may do it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.batch import Batch
from monitor.config.values import DAY
from monitor.labels.entering import with_labels
from monitor.ledger.calendar import local
from monitor.ledger.entities import Entities
from monitor.ledger.ledger import Ledger, Reader
from monitor.model import Model
from monitor.quantify.profile import Profile
from monitor.rows import Rows
from monitor.tracking.arrival import own_columns, segments_of
from monitor.tracking.splitting import rows_of_class
from monitor.tracking.stream import reader_of, widest


class Summed:
    """The file's rows, for a model or one of its heads. `codes` are its versions'."""

    def __init__(self, model: Model, codes: list[int]) -> None:
        self._model, self._versions = model, dict(zip(codes, model.versions, strict=True))
        self.ledgers: dict[str, Ledger] = {}
        self.profiles: dict[int, Profile] = {}
        self.entities = Entities()
        # This queue did not draw the file's labels. Their unknown chances follow the score.
        sampling = "by_score" if model.labels.sampling == "queue" else model.labels.sampling
        self._labels = msgspec.structs.replace(model.labels, sampling=sampling)

    def add(self, rows: Rows, names: list[str]) -> None:
        """`names` are the segments', by code."""
        classes, config = len(self._model.classes), self._model.config
        if (keys := rows.named_entities()) is not None:
            self.entities, repeats = self.entities.count(rows.times, keys)
            rows = rows.replace(repeats=repeats)
        for segment, members in rows.by_segment() if len(rows) else ():
            name, own = names[segment], rows[members]
            if name not in self.ledgers:
                reader = partial(self._reader, name)
                self.ledgers[name] = Ledger(classes, self.profiles, reader, config.timezone)
            ledger, width = self.ledgers[name], widest(name, classes)
            ledger.add(own)
            buckets = ledger.close_all(config.interval, by_age=width)
            if self._labels.sampling:
                every = np.arange(len(buckets))
                buckets = with_labels(buckets, every, own, self.profiles, self._labels)
            ledger.enter(buckets)
            ledger.coarsen(width)

    def _reader(self, segment: str, code: int) -> Reader:
        return reader_of(self._versions[code], segment)


class History(NamedTuple):
    digest: str
    parts: list[Summed]
    rows: dict[str, int]  # by segment, and "" for the whole
    today: int  # the number of the local day on which it was read


def read_history(
    model: Model, codes: list[list[int]], batches: Iterable[Batch], now: float, digest: str = ""
) -> History:
    """`codes` are the tracker's. Rows without a time, or from the future, are left out."""
    names, counts = {"": 0}, Counter[str]()
    parts = [Summed(*each) for each in zip(model.parts, codes, strict=True)]
    for rows in _lots(model, batches, now, names):
        by_code = list(names)
        for at, (part, own) in enumerate(zip(parts, codes, strict=True)):
            part.add(rows_of_class(rows, at, own) if model.heads else rows.coded(own), by_code)
        counts.update({by_code[code]: len(rows.times[own]) for code, own in rows.by_segment()})
    today = int(local(np.array([now]), model.config.timezone)[0] // DAY)
    return History(digest, parts, dict(counts), today)


def _lots(
    model: Model, batches: Iterable[Batch], now: float, names: dict[str, int]
) -> Iterator[Rows]:
    """As many rows at a time as a window may hold, in order of time. `names` gets the segments."""
    parts: list[Rows] = []
    for batch in batches:
        past = (batch.times > 0) & (batch.times <= now)
        batch = batch[past if batch.weights is None else past & (batch.weights > 0)]
        columns, (own_names, segments) = own_columns(model, batch, []), segments_of(batch)
        for name in sorted(own_names, key=lambda name: name not in model.reserved):
            if len(names) <= model.most_segments or name in model.reserved:
                names.setdefault(name, len(names))
        if own_names:
            columns["segments"] = np.array([names.get(name, 0) for name in own_names], np.uint16)[
                segments
            ]
        parts.append(Rows.of(batch.times, batch.scores, **columns))
        if sum(map(len, parts)) >= model.sample_rows:
            yield Rows.join(parts)
            parts = []
    if sum(map(len, parts)):
        yield Rows.join(parts)
