"""What is stored of a tracker: a run of changes that rebuilds it, and its small state."""

import math
from enum import IntEnum
from typing import Any, Self

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.clock import Hold, Step
from monitor.config.model import Sampling
from monitor.identity import Identity
from monitor.labels.queue import Drawn
from monitor.ledger.entities import Entities
from monitor.ledger.ledger import StoredLedger
from monitor.model import Model
from monitor.quantify.profile import Profile
from monitor.rows import WHOLE, Labels, Rows
from monitor.span import Span
from monitor.tracking.arrival import Progress
from monitor.tracking.repeats import Sent
from monitor.tracking.segment import SegmentState


class Seen(IntEnum):
    """What has become of some rows before, here or on another replica."""

    NEVER = 0
    COUNTED = 1  # they are in the counters, and are yet to be summed
    SUMMED = 2  # they are in the ledger too, and only fill the window


class Opened(msgspec.Struct, frozen=True, eq=False):
    """A model as it was loaded: enough to sum its rows once its files are gone."""

    codes: list[int]  # of its versions. Those whose scores mean the same share one
    identities: list[Identity]
    profiles: list[Profile]
    span: Span
    interval: float
    zone: str
    sampling: Sampling | None
    horizon: float

    @classmethod
    def of(cls, model: Model, codes: list[int]) -> Self:
        config, labels = model.config, model.labels
        identities = [version.identity for version in model.versions]
        profiles = [version.quantifier.profile for version in model.versions]
        settings = (float(config.interval), config.timezone, labels.sampling, float(labels.horizon))
        return cls(codes, identities, profiles, model.span, *settings)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.identities[0].classes


class StoredStream(msgspec.Struct, frozen=True, eq=False):
    profiles: dict[int, Profile] = {}
    versions: dict[int, int] = {}  # the latest profile of each
    entities: Entities = msgspec.field(default_factory=Entities)
    window_hold: Hold = Hold()
    label_hold: Hold = Hold()
    erased_until: float = -math.inf
    replaced_labels: int = 0
    history: str = ""  # a digest of the file that the ledgers hold
    segments: dict[str, SegmentState] = {}
    relabelled: dict[str, Floats] = {}  # the times of rows whose labels the ledgers lack


class Change(msgspec.Struct, omit_defaults=True):
    """Its parts take effect in the order of the fields."""

    number: int = 0  # counts from 1; those of a snapshot have none
    time: float = 0
    opened: Opened | None = None  # what follows is this model's, in its order of classes
    heads: list[Opened] = []  # or else a multi-label model's, with a column for each of these
    step: Step | None = None
    skew: tuple[str, float] | None = None  # the machine's boot, and the clock's skew: see `Inbox`
    silence: tuple[float, float] | None = None  # of the tracker itself: its start and length
    forgotten: int | None = None  # a source whose rows leave the window, to be read again
    retired: dict[str, int] = {}  # segments that give up their codes
    segments: dict[str, int] = {}  # and those that get one
    rows: Rows | None = None  # for the window and the ledger
    waiting: Rows | None = None  # for the label join
    labels: Labels | None = None
    lost: Rows | None = None  # rejected ones, without scores
    drawn: Drawn | None = None  # for the label queue
    seen: Seen = Seen.NEVER
    sent: list[Sent] = []
    requests: list[Progress] = []  # those with an Idempotency-Key
    # Additions to `rows.<source>`, `rejected.<reason>`, `labels.<outcome>` and the like.
    counts: dict[str, int] = {}
    positions: dict[str, Any] = {}  # by source: the keys that changed, or None to drop them all
    # Only in a snapshot.
    identities: dict[int, Identity] = {}
    stream: StoredStream | None = None
    ledger: tuple[str, StoredLedger] | None = None
    unread: bytes | None = None  # an earlier format's sums, until a model with their classes runs

    @property
    def parts(self) -> list[Opened]:
        """Those of the model that it opens, if any."""
        return [self.opened] if self.opened else self.heads

    @property
    def edits(self) -> bool:
        """Whether it alters the rows that came before it."""
        return bool(self.step or self.retired or self.forgotten is not None)

    def edit(self, rows: Rows) -> Rows:
        """Earlier rows, on the new clock and without the codes of retired segments."""
        if self.step:
            rows = rows.replace(times=self.step.move(rows.times))
        if self.retired and (gone := np.isin(rows.segments, list(self.retired.values()))).any():
            rows = rows.replace(segments=np.where(gone, np.uint16(WHOLE), rows.segments))
        return rows


class TrackerState(msgspec.Struct, omit_defaults=True):
    """Small, and stored at every tick."""

    number: int = 0  # of the last change that it has seen
    time: float = 0
    streams: dict[str, dict[str, SegmentState]] = {}  # by `stream_key`, and then by segment
    traffic: dict[str, float] = {}
    since: dict[str, dict[str, float]] = {}  # of a multi-label model's alerts, by segment
    unmatched_labels: int = 0
    unmatched_until: float = 0  # labels that came before this have been counted


def stream_key(classes: tuple[str, ...]) -> str:
    return "\n".join(sorted(classes))
