"""A `history` file, summed. This needs nothing of a running tracker, so any thread may do it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from monitor import limits
from monitor.arrays import constant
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
from monitor.tracking.stream import reader_of, widest


class History(NamedTuple):
    digest: str
    ledgers: dict[str, Ledger]
    profiles: dict[int, Profile]
    entities: Entities
    rows: dict[str, int]  # by segment, and "" for the whole
    today: int  # the number of the local day on which it was read


def read_history(
    model: Model, code: int, batches: Iterable[Batch], now: float, digest: str = ""
) -> History:
    """Its rows are read as those of the first version, whose `code` is given.

    Rows without a time, or from the future, are left out.
    """
    names, ledgers, profiles = {"": 0}, dict[str, Ledger](), dict[int, Profile]()
    entities, counts, zone = Entities(), Counter[str](), model.config.timezone
    # This queue did not draw the file's labels. Their chances are unknown, but follow the score.
    sampling = "by_score" if model.labels.sampling == "queue" else model.labels.sampling
    labels = msgspec.structs.replace(model.labels, sampling=sampling)

    def reader(segment: str, _: int) -> Reader:
        return reader_of(model.versions[0], segment)

    for rows in _lots(model, batches, now, names):
        rows = rows.replace(versions=constant(code, np.uint16, len(rows)))
        if (keys := rows.named_entities()) is not None:
            entities, repeats = entities.count(rows.times, keys)
            rows = rows.replace(repeats=repeats)
        by_code = list(names)
        for segment, members in rows.by_segment():
            name, own = by_code[segment], rows[members]
            if name not in ledgers:
                ledgers[name] = Ledger(len(model.classes), profiles, partial(reader, name), zone)
            ledger, width = ledgers[name], widest(name, len(model.classes))
            ledger.add(own)
            buckets = ledger.close_all(model.config.interval, by_age=width)
            if sampling:
                buckets = with_labels(buckets, np.arange(len(buckets)), own, profiles, labels)
            ledger.enter(buckets)
            ledger.coarsen(width)
            counts[name] += len(own)
    today = int(local(np.array([now]), zone)[0] // DAY)
    return History(digest, ledgers, profiles, entities, dict(counts), today)


def _lots(
    model: Model, batches: Iterable[Batch], now: float, names: dict[str, int]
) -> Iterator[Rows]:
    """As many rows at a time as a window may hold, in order of time. `names` gets the segments."""
    parts: list[Rows] = []
    room = limits.segments(len(model.classes))
    for batch in batches:
        past = (batch.times > 0) & (batch.times <= now)
        batch = batch[past if batch.weights is None else past & (batch.weights > 0)]
        columns, (own_names, segments) = own_columns(model, batch, []), segments_of(batch)
        for name in sorted(own_names, key=lambda name: name not in model.baselines):
            if len(names) <= room or name in model.baselines:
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
