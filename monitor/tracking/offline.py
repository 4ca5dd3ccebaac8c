"""Calendar periods from rows in any order, such as a file's or a data frame's."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor import limits
from monitor.batch import Batch
from monitor.errors import ScoreError
from monitor.model import Model
from monitor.periods import Period
from monitor.report import PeriodReport
from monitor.rows import WHOLE
from monitor.span import Span
from monitor.status import ModelStatus
from monitor.tracking.arrival import prepare
from monitor.tracking.change import Change
from monitor.tracking.days import Days
from monitor.tracking.inbox import Held, Inbox
from monitor.tracking.labels import LabelJoin
from monitor.tracking.status import model_status
from monitor.tracking.waiting import Waiting
from monitor.tracking.window import calibrated

NO_TIME = "the row has no timestamp, so it is in no period"


class Periods(NamedTuple):
    reports: list[PeriodReport]  # in order of time, each whole before its segments
    status: ModelStatus  # the counts and rejections


def periods_of(model: Model, batches: Iterable[Batch], period: Period, now: float) -> Periods:
    """The daemon's sums, with no window and no limit on age."""
    model, inbox = replace(model, span=Span(), in_time_order=False), Inbox()
    version, quantifier = inbox.open(model).code, None
    labels = LabelJoin(len(model.classes), math.inf, limits.OFFLINE_FACTOR)
    names, days, timed = {WHOLE: ""}, dict[str, Days](), False
    for batch in batches:
        untimed = np.isnan(batch.times)
        timed |= not untimed.all() or any(r.reason == "bad_timestamp" for r in batch.rejections)
        batch = batch.reject(untimed, "bad_timestamp", lambda _: NO_TIME)
        inbox.put([prepare(model, batch, now, "file")], now, "file")
        change = _take(inbox, now)
        labels.rows = change.edit(labels.rows)
        for name in change.retired:
            days.pop(name, None)
        names |= {code: name for name, code in change.segments.items()}
        labels.add(
            [change.waiting] if change.waiting else [], [change.labels] if change.labels else []
        )
        if not change.rows:
            continue
        quantifier = quantifier or model.quantifier.rounded_like(change.rows.scores)
        rows = calibrated(change.rows, quantifier)
        for code, members in rows.by_segment():
            if (name := names[code]) not in days:
                days[name] = Days(model, name, version, kept=None)
                days[name].use(model.quantifier_of(name, quantifier))
            days[name].add(rows[members])
    if not timed and "rejected.bad_timestamp" in inbox.counts():
        raise ScoreError(
            "no row has a time, so there are no periods. Add a timestamp column, or name yours"
        )
    waiting = {
        names[code]: Waiting.of(labels.rows, own, model.labels)
        for code, own in labels.rows.by_segment()
    }
    # A file is taken to have been written at its newest row, when later labels were still to come.
    end = float(labels.rows.times[-1]) if labels.rows else now
    reports = [each for name in days for each in days[name].reports(period, waiting.get(name), end)]
    return Periods(
        sorted(reports, key=lambda report: (report.start, report.segment)),
        model_status(model, inbox, labels),
    )


def _take(inbox: Inbox, now: float) -> Change:
    pending = inbox.pending(now)[0]
    inbox.taken(len(pending), Held())
    return pending[-1]
