"""A model's counts, as the metrics and the pages show them."""

from collections.abc import Iterable

from monitor.model import Model
from monitor.report import Report
from monitor.status import LabelCounts, ModelStatus
from monitor.tracking.inbox import Inbox
from monitor.tracking.labels import LabelJoin


def model_status(
    model: Model,
    inbox: Inbox,
    labels: LabelJoin,
    unmatched: int = 0,
    reports: Iterable[Report] = (),
    tick_seconds: float = 0,
) -> ModelStatus:
    counts, rejections = inbox.counts(), inbox.rejections()

    def under(prefix: str) -> dict[str, int]:
        return {k.removeprefix(prefix): n for k, n in counts.items() if k.startswith(prefix)}

    label_counts = LabelCounts(
        joined=labels.joined,
        waiting=len(labels.labels),
        received=counts.get("labels.received", 0),
        rejected=counts.get("labels.rejected", 0),
        unmatched=unmatched,
    )
    return ModelStatus(
        name=model.name,
        reports=tuple(reports),
        rows=under("rows."),
        rejected=under("rejected."),
        repeated=counts.get("repeated", 0),
        recent_rejections=tuple(reversed(rejections.latest.values())),
        rejected_in_a_row=rejections.in_a_row,
        rows_past_segment_cap=counts.get("past_segment_cap", 0),
        labels=label_counts if model.config.labels.sampling else None,
        tick_seconds=tick_seconds,
    )
