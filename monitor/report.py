"""What a tick yields. None means not known."""

from datetime import datetime
from typing import Literal

import msgspec

State = Literal["ok", "too_few_rows", "stale", "error"]
MANY_REJECTED = 0.01  # of the rows, as in the rule PrevalenceRowsRejected
Basis = Literal["label_shift", "scores", "labels"]


class ClassReport(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    prevalence: float | None = None
    lower: float | None = None
    upper: float | None = None
    emq: float | None = None
    predicted: float | None = None
    # As in the report. They differ from its own only among a multi-label model's classes.
    rows: int = 0
    basis: Basis | None = None
    misfit: bool | None = None
    # Only a multi-label model's classes have these.
    audit_labels: int | None = None
    unreached_share: float | None = None
    unusual_segments: tuple[str, ...] | None = None
    training_prior: float
    baseline: float | None = None
    shift: bool | None = None
    shift_since: datetime | None = None
    unusual: bool | None = None
    unusual_since: datetime | None = None
    usual: float | None = None  # for this time of the week
    usual_lower: float | None = None
    usual_upper: float | None = None
    # While `shift` or `unusual` fires: the share over the recent stretch that shows it best.
    recent: float | None = None
    recent_lower: float | None = None
    recent_upper: float | None = None
    recent_start: datetime | None = None
    recent_end: datetime | None = None  # once the newest rows are back to normal
    expected_precision: float | None = None
    expected_recall: float | None = None
    # Only for the positive class, where the user acts at a threshold on its score.
    threshold: float | None = None
    reference_precision: float | None = None  # at that threshold
    restoring_threshold: float | None = None  # which gives that precision at the current mix
    audited: float | None = None
    audited_lower: float | None = None
    audited_upper: float | None = None
    audit_estimate: float | None = None  # the label-free estimate for the audit's stretch
    precision: float | None = None
    recall: float | None = None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    segment: str
    time: datetime
    state: State
    reason: str | None = None
    rows: int
    multi_label: bool = False  # each class is then its own question, and shares need not sum to 1
    weighted_by: str | None = None  # the user's column, if shares are of its total
    rejected_share: float | None = None  # of the rows that came over the window's span
    window_start: datetime | None = None
    last_score: datetime | None = None
    last_estimate: datetime | None = None
    basis: Basis | None = None  # what the estimate rests on
    unusual: bool | None = None
    unusual_since: datetime | None = None  # new each time that it fires anew
    unusual_from: datetime | None = None  # from when the change dates
    unusual_reason: str | None = None  # where it comes from, or what is yet to be learnt
    unusual_segments: tuple[str, ...] = ()  # those that account for most of the move
    shift: bool | None = None
    shift_since: datetime | None = None
    misfit: bool | None = None
    misfit_since: datetime | None = None  # new when it gets much worse
    misfit_reason: str | None = None
    change_points: int = 0
    last_change: datetime | None = None
    divergence: float | None = None
    expected_accuracy: float | None = None
    em_iterations: int | None = None
    em_converged: bool | None = None
    audit_start: datetime | None = None
    audit_end: datetime | None = None
    audit_labels: int | None = None
    accuracy: float | None = None
    labels_differ: bool | None = None  # they rule out what the scores say of the same rows
    unreached_share: float | None = None  # of the rows, for which no label speaks
    # About so many a day would halve a wide interval. For a file as a whole, so many in all.
    labels_to_halve: int | None = None
    judge_labels: int | None = None  # on the window's rows
    judge_agreement: float | None = None  # with the true labels of the same rows, of late
    judge_reason: str | None = None  # what is missing to use the judge, or how it has changed
    # Only in a version's report: its accuracy less the first version's, with a 95% interval.
    accuracy_change: float | None = None
    accuracy_change_lower: float | None = None
    accuracy_change_upper: float | None = None
    classes: dict[str, ClassReport]
    versions: dict[str, "Report"] = {}  # by name, where the config has `versions`

    @property
    def alerting(self) -> bool:
        return bool(self.unusual or self.shift or self.misfit)

    @property
    def many_rejected(self) -> bool:
        return (self.rejected_share or 0) >= MANY_REJECTED


class PeriodClass(ClassReport, frozen=True, kw_only=True, gc=False):
    # Against the period before, with a 95% interval.
    change: float | None = None
    change_lower: float | None = None
    change_upper: float | None = None
    partial: bool = False  # a multi-label model's classes may begin and end apart


class PeriodReport(Report, frozen=True, kw_only=True):
    """A day, week or month. It has no alerts, and nothing else that needs the rows themselves."""

    start: datetime
    end: datetime
    partial: bool = False  # the stream covers only a part of it
    classes: dict[str, PeriodClass]  # type: ignore[assignment]
