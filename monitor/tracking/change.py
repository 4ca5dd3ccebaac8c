"""What is stored of a tracker: a run of changes that rebuilds its rows, and its state."""

from typing import Any

import msgspec
import numpy as np

from monitor.identity import Identity
from monitor.rows import WHOLE, Labels, Rows
from monitor.span import Span
from monitor.tracking.arrival import Progress
from monitor.tracking.clock import ClockStep, Gap
from monitor.tracking.days import DaySums
from monitor.tracking.history import History
from monitor.tracking.queue import Drawn
from monitor.tracking.repeats import Sent
from monitor.tracking.segment_state import SegmentState


class Version(msgspec.Struct, frozen=True):
    """A model as it was loaded. Those whose scores mean the same share a `code`."""

    code: int
    identity: Identity
    span: Span
    horizon: float


class Aside(msgspec.Struct, omit_defaults=True):
    """What applies only to a version that is not running, kept for its return."""

    version: Version
    left: float
    rows: list[Rows] = []
    waiting: list[Rows] = []
    labels: list[Labels] = []
    segments: dict[str, SegmentState] = {}


class Change(msgspec.Struct, omit_defaults=True):
    """Its parts take effect in the order of the fields."""

    number: int = 0  # counts from 1; those of a snapshot have none
    time: float = 0
    version: Version | None = None  # later rows and labels are this version's, in its class order
    clock_step: ClockStep | None = None
    gaps: tuple[Gap, ...] | None = None
    behind: float | None = None  # the last step back, as far as it closed no gap
    forgotten: int | None = None  # a source whose rows leave the window, to be read again
    retired: dict[str, int] = {}  # segments that give up their codes
    segments: dict[str, int] = {}  # and those that get one
    rows: Rows | None = None  # for the window
    waiting: Rows | None = None  # for the label join
    labels: Labels | None = None
    drawn: Drawn | None = None  # for the label queue
    again: bool = False  # the rows were counted before, here or on another replica
    learnt: bool = False  # and the state and the sums hold them: they only fill the window
    aside: Aside | None = None
    sent: list[Sent] = []
    requests: list[Progress] = []  # those with an Idempotency-Key
    # Additions to `rows.<source>`, `rejected.<reason>`, `labels.<outcome>` and the like.
    counts: dict[str, int] = {}
    positions: dict[str, Any] = {}  # by source: the keys that changed, or None to drop them all
    # Only in a snapshot.
    identities: dict[int, Identity] = {}
    history: History | None = None
    days: DaySums | None = None
    earlier_spans: list[tuple[Span, float]] = []
    earlier_horizons: list[tuple[float, float]] = []

    @property
    def edits(self) -> bool:
        """Whether it alters the rows that came before it."""
        return bool(self.clock_step or self.retired or self.forgotten is not None)

    def edit(self, rows: Rows) -> Rows:
        """Earlier rows, on the new clock and without the codes of retired segments."""
        if self.clock_step:
            rows = rows.replace(times=self.clock_step.apply(rows.times))
        if self.retired and (gone := np.isin(rows.segments, list(self.retired.values()))).any():
            rows = rows.replace(segments=np.where(gone, np.uint16(WHOLE), rows.segments))
        return rows

    def edit_labels(self, labels: Labels) -> Labels:
        return (
            labels.replace(times=self.clock_step.apply(labels.times)) if self.clock_step else labels
        )


class TrackerState(msgspec.Struct, omit_defaults=True):
    """Small, and stored at every tick."""

    number: int = 0  # of the last change that it has seen
    time: float = 0
    version: int = 0
    segments: dict[str, SegmentState] = {}
    traffic: dict[str, float] = {}
    unmatched_labels: int = 0
    unmatched_until: float = 0  # labels that came before this have been counted
