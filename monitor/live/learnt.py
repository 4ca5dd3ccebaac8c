"""All that a replica has learnt of a model, for another to take over. The window is read again."""

import zlib
from collections.abc import Sequence

import msgspec
import numpy as np

from monitor import limits
from monitor.identity import Identity
from monitor.model import Model
from monitor.rows import WHOLE, Labels, Rows
from monitor.store.codec import DamagedError, pack, unpack
from monitor.tracking.change import Change, TrackerState
from monitor.tracking.labels import sample_to_fit
from monitor.tracking.queue import Drawn
from monitor.tracking.segment_state import SegmentState

# Of the cap on rows that wait for labels, the share that moves: a megabyte or two, each minute.
MOVING_SHARE = 0.02
OTHER_VERSION = 2**16 - 1  # a code for rows that the running version did not score


class Learnt(msgspec.Struct, frozen=True):
    identity: Identity
    segments: dict[str, SegmentState] = {}
    traffic: dict[str, float] = {}
    sums: list[Change] = []
    charts: bytes | None = None
    events: bytes | None = None
    drawn: Drawn | None = None
    waiting: Rows | None = None  # a sample
    labels: Labels | None = None  # that have yet to find their rows
    codes: dict[str, int] = {}  # of the segments in `waiting`
    version: int = 0  # the code that `identity` has there

    @classmethod
    def of(
        cls,
        model: Model,
        snapshot: Sequence[Change],
        state: TrackerState,
        timeline: tuple[bytes, bytes],
    ) -> "Learnt":
        sums = list(filter(_holds_sums, snapshot))
        most = int(MOVING_SHARE * limits.waiting_rows(len(model.classes)))
        waiting = sample_to_fit([each.waiting for each in snapshot if each.waiting], most)
        labels = [each.labels for each in snapshot if each.labels]
        return cls(
            model.identity,
            state.segments,
            state.traffic,
            sums,
            *timeline,
            drawn=snapshot[0].drawn,
            waiting=Rows.join(waiting) if waiting else None,
            labels=Labels.join(labels)[-most:] if labels else None,
            codes=snapshot[0].segments,
            version=state.version,
        )

    def dump(self) -> bytes:
        return zlib.compress(pack(self), 1)

    @classmethod
    def load(cls, data: bytes) -> "Learnt":
        try:
            return unpack(zlib.decompress(data), cls)
        except zlib.error as error:
            raise DamagedError(str(error)) from None

    def in_place_of(
        self, model: Model, snapshot: Sequence[Change], state: TrackerState
    ) -> tuple[list[Change], TrackerState]:
        """A tracker's own rows and counts, with this instead of what it had learnt."""
        segments = self.segments
        if not model.identity.continues(self.identity):  # as during a rollout
            segments = {name: kept.for_version(None) for name, kept in segments.items()}
        summary, *rest = (change for change in snapshot if not _holds_sums(change))
        if not self.segments:  # The model has left, and its labels with it.
            rest = [each for each in rest if not (each.waiting or each.labels)]
        # Where both have a row that waits, the other replica knows more of its label.
        rest = [msgspec.structs.replace(each, again=bool(each.waiting)) for each in rest]
        changes = [summary, self._labelling(model, summary.segments, state), *rest, *self.sums]
        return changes, msgspec.structs.replace(state, segments=segments, traffic=self.traffic)

    def _labelling(self, model: Model, codes: dict[str, int], state: TrackerState) -> Change:
        """The rows that wait, and the labels, in this replica's codes and order of classes."""
        order = list(map(self.identity.classes.index, model.classes))
        if rows := self.waiting:
            segments = np.full(2**16, WHOLE, np.uint16)
            segments[list(self.codes.values())] = [codes.get(name, WHOLE) for name in self.codes]
            same = (rows.versions == self.version) & model.identity.continues(self.identity)
            versions = np.where(same, state.version, OTHER_VERSION).astype(np.uint16)
            rows = rows.reordered(order).replace(
                segments=segments[rows.segments], versions=versions
            )
        return Change(waiting=rows, labels=self.labels and self.labels.reordered(order))


def _holds_sums(change: Change) -> bool:
    return bool(change.history or change.days)
