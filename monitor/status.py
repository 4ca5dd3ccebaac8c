"""A frozen view of everything that the daemon exports."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from monitor.report import Report


class RecentRejection(msgspec.Struct, frozen=True):
    time: datetime
    source: str
    reason: str
    detail: str
    rows: int
    labels: bool = False  # they were labels, and not rows


class LabelCounts(msgspec.Struct, frozen=True):
    """Labels held now (joined, waiting), running totals, and the queue."""

    joined: int
    waiting: int
    received: int
    rejected: int
    unmatched: int
    replaced: int = 0  # those that took the place of a different one
    queued: int | None = None  # rows that wait for a reviewer
    queue_age: float | None = None  # of the oldest of those, in seconds


class Queued(NamedTuple):
    """A row that was drawn for the label queue."""

    id: str
    time: float
    segment: str
    # A class, or "unsure". For a multi-label model, those classes that have one: "1", "0" or that.
    label: str | dict[str, str] | None = None


class ModelStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    reports: tuple[Report, ...]  # the whole model first, then its segments
    rows: dict[str, int]  # accepted, by kind of source
    rejected: dict[str, int]  # by reason
    repeated: int  # rows that had been counted before
    recent_rejections: tuple[RecentRejection, ...]  # the latest of each reason, newest first
    rejected_in_a_row: int = 0  # since the last row that was accepted
    rows_past_segment_cap: int
    segments_past_cap: int = 0
    labels: LabelCounts | None  # None while the audit is off
    tick_seconds: float


class SourceStatus(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    kind: str  # file, redis or kafka
    target: str  # the glob, stream or topic; never a secret
    up: bool
    error: str | None  # why it is down; never a secret
    failures: int
    lag: float | None  # unread messages; for files, estimated from unread bytes
    lost: int | None = None  # messages that were removed unread
    handover_error: str | None = None  # why Kafka's state topic cannot be used; never a secret


class DaemonStatus(msgspec.Struct, frozen=True, kw_only=True):
    models: tuple[ModelStatus, ...]
    sources: tuple[SourceStatus, ...]
    misaddressed: dict[str, int]  # posts, by the name of a model that is not configured
    last_misaddressed: dict[str, datetime]
    store_healthy: bool | None  # None while no state is kept
    damaged_stores: int  # files set aside in the state folder
    notifications_pending: int | None  # None without `notify`
    notification_failures: int | None
    reload_error: str | None
    last_reload: datetime
