"""A model's state, for another replica to take over. That one reads the window again."""

import zlib
from collections.abc import Sequence
from itertools import groupby

import msgspec
import numpy as np
from msgspec.structs import replace

from monitor import limits
from monitor.labels.join import sample_to_fit
from monitor.labels.queue import Drawn, Pace
from monitor.model import Model
from monitor.rows import WHOLE, Labels, Rows
from monitor.store.codec import DamagedError, Plain, pack, unpack
from monitor.store.migration import from_learnt
from monitor.tracking.change import Change, Seen, TrackerState, stream_key
from monitor.tracking.inbox import Inbox

# A resource cap: of the rows that may wait for labels, the share that moves. A megabyte or two.
MOVING_SHARE = 0.02


class Moving(msgspec.Struct, frozen=True):
    """A snapshot without its window. The empty one stands for a model that has left."""

    changes: list[Change] = []
    state: TrackerState = msgspec.field(default_factory=TrackerState)
    records: dict[str, bytes] = {}  # of those beside the journal
    alone: bool = False  # each segment's alert had a notice of its own, as in format 2

    @classmethod
    def of(
        cls, snapshot: Sequence[Change], state: TrackerState, records: dict[str, bytes]
    ) -> "Moving":
        summary, *rest = snapshot
        kept = [
            Change(segments=summary.segments, drawn=summary.drawn, identities=summary.identities)
        ]
        most, heads = 0, len(snapshot[-1].heads) or 1
        for _, run in groupby(rest, key=lambda each: (not each.waiting, not each.labels)):
            changes = list(run)
            if waiting := [each.waiting for each in changes if each.waiting]:
                sample = Rows.join(sample_to_fit(waiting, most))
                kept.append(Change(waiting=sample, seen=Seen.SUMMED))
            elif labels := [each.labels for each in changes if each.labels]:
                kept.append(Change(labels=Labels.join(labels)[-most:], seen=Seen.SUMMED))
            else:
                kept += [each for each in changes if not each.rows]
                for opened in (each.opened for each in changes if each.opened):
                    most = int(MOVING_SHARE * limits.waiting_rows(heads * len(opened.classes)))
        return cls(kept, state, records)

    def dump(self) -> bytes:
        return zlib.compress(pack(self), 1)

    @classmethod
    def load(cls, data: bytes) -> "Moving":
        try:
            data = zlib.decompress(data)
        except zlib.error as error:
            raise DamagedError(str(error)) from None
        if "identity" in unpack(data, dict[str, msgspec.Raw]):  # It is of format 2.
            return cls(*from_learnt(unpack(data, Plain)), alone=True)
        return unpack(data, cls)

    def fits(self, model: Model) -> bool:
        """Whether the model that ran had the same classes or, if multi-label, some of them."""
        ran = next((each.parts for each in reversed(self.changes) if each.parts), [])
        keys = {stream_key(part.classes) for part in ran}
        return not ran or any(stream_key(part.classes) in keys for part in model.parts)

    def settle_in(self, inbox: Inbox) -> None:
        """Give this replica's places, codes and queue to the model as it comes."""
        summary = self.changes[0] if self.changes else Change(drawn=Drawn(Pace(), afresh=True))
        for name in inbox.traffic().keys() - summary.segments.keys():
            inbox.retire(name)
        inbox.place({name: int(self.state.traffic.get(name, 0)) for name in summary.segments})
        inbox.record(Change(drawn=summary.drawn))
        if summary.identities:
            inbox.take_codes(summary.identities)

    def in_place_of(
        self, snapshot: Sequence[Change], state: TrackerState, recoded: dict[int, int]
    ) -> tuple[list[Change], TrackerState]:
        """A tracker's own rows and counts, with this instead of its ledgers and alerts.

        `recoded` gives the codes that its versions have from now on.
        """
        summary, *own = (
            replace(each, stream=None) for each in snapshot if not (each.ledger or each.unread)
        )
        moved = self.state
        state = replace(state, streams=moved.streams, traffic=moved.traffic, since=moved.since)
        if not self.changes:  # The model has left, and its labels with it.
            return [summary, *(each for each in own if not (each.waiting or each.labels))], state
        theirs, *rest = self.changes
        places = {code: summary.segments.get(name, WHOLE) for name, code in theirs.segments.items()}
        changes = [summary, *(_recoded(each, "segments", places) for each in rest)]
        for change in (_recoded(each, "versions", recoded) for each in own):
            # Where both have a row that waits, the other replica knows more of its label.
            changes.append(replace(change, seen=Seen.COUNTED) if change.waiting else change)
        return changes, state


def _recoded(change: Change, column: str, codes: dict[int, int]) -> Change:
    table = np.arange(2**16, dtype=np.uint16)
    table[list(codes)] = list(codes.values())
    rows, waiting = (
        each and each.replace(**{column: table[getattr(each, column)]})
        for each in (change.rows, change.waiting)
    )
    return replace(change, rows=rows, waiting=waiting)
