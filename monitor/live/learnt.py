"""All that a replica has learnt of a model, for another to take over. It holds no rows."""

import zlib
from collections.abc import Sequence

import msgspec

from monitor.identity import Identity
from monitor.model import Model
from monitor.store.codec import DamagedError, pack, unpack
from monitor.tracking.change import Change, TrackerState
from monitor.tracking.segment_state import SegmentState


class Learnt(msgspec.Struct, frozen=True):
    identity: Identity
    segments: dict[str, SegmentState] = {}
    traffic: dict[str, float] = {}
    sums: list[Change] = []
    charts: bytes | None = None
    events: bytes | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        snapshot: Sequence[Change],
        state: TrackerState,
        timeline: tuple[bytes, bytes],
    ) -> "Learnt":
        sums = list(filter(_holds_sums, snapshot))
        return cls(model.identity, state.segments, state.traffic, sums, *timeline)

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
        changes = [*(change for change in snapshot if not _holds_sums(change)), *self.sums]
        return changes, msgspec.structs.replace(state, segments=segments, traffic=self.traffic)


def _holds_sums(change: Change) -> bool:
    return bool(change.history or change.days)
