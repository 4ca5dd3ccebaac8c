"""Prometheus metrics, rebuilt from a frozen status at each scrape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Any, get_args

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

from monitor.batch import REASONS
from monitor.report import Basis, State
from monitor.status import DaemonStatus

VERSION = version("prevalence-monitor")

# Each table gives a metric's name after `prevalence_`, the field that it reads, and its help.
CLASS_METRICS = (
    ("estimate_ratio", "prevalence", "Estimated true share of the class."),
    ("lower_ratio", "lower", "Lower end of the estimate's 95% interval."),
    ("upper_ratio", "upper", "Upper end of the estimate's 95% interval."),
    ("emq_ratio", "emq", "EMQ's fixed point, as in the textbook."),
    ("training_prior_ratio", "training_prior", "Share of the class in training (MLPE)."),
    ("baseline_ratio", "baseline", "Share that the shift alert compares with."),
    ("predicted_ratio", "predicted", "Share of rows that are taken for this class."),
    ("shift_alert", "shift", "1 while the class has moved from its baseline."),
    ("class_shift_since_timestamp_seconds", "shift_since", "When the class's shift alert began."),
    ("unusual_alert", "unusual", "1 while the class is doing what it does not normally do."),
    ("usual_ratio", "usual", "The class's usual share at this time of the week."),
    ("usual_lower_ratio", "usual_lower", "Lower end of the usual band."),
    ("usual_upper_ratio", "usual_upper", "Upper end of the usual band."),
    ("recent_ratio", "recent", "During an alert, the share since the change began."),
    ("recent_lower_ratio", "recent_lower", "Lower end of the recent share's 95% interval."),
    ("recent_upper_ratio", "recent_upper", "Upper end of the recent share's 95% interval."),
    ("recent_start_timestamp_seconds", "recent_start", "During an alert, when the change began."),
    ("recent_end_timestamp_seconds", "recent_end", "When it ended, if late rows showed that too."),
    ("expected_precision_ratio", "expected_precision", "Precision expected at the current mix."),
    ("expected_recall_ratio", "expected_recall", "Recall expected at the current mix."),
    ("threshold_ratio", "threshold", "The score at which the user acts on the class."),
    ("reference_precision_ratio", "reference_precision", "The reference's, at that threshold."),
    (
        "restoring_threshold_ratio",
        "restoring_threshold",
        "Gives that precision at the current mix.",
    ),
    ("audited_ratio", "audited", "Share of the class according to late labels."),
    ("audited_lower_ratio", "audited_lower", "Lower end of the audit's 95% interval."),
    ("audited_upper_ratio", "audited_upper", "Upper end of the audit's 95% interval."),
    ("audit_estimate_ratio", "audit_estimate", "Label-free estimate for the audit's stretch."),
    ("precision_ratio", "precision", "Precision according to late labels."),
    ("recall_ratio", "recall", "Recall according to late labels."),
)
REPORT_METRICS = (
    ("divergence_ratio", "divergence", "Total variation distance from the training prior."),
    ("misfit_alert", "misfit", "1 while something other than the class mix has changed."),
    ("shift_since_timestamp_seconds", "shift_since", "When the firing shift alert began."),
    (
        "misfit_since_timestamp_seconds",
        "misfit_since",
        "When the misfit began, or grew much worse.",
    ),
    ("unusual_since_timestamp_seconds", "unusual_since", "When the unusual alert last fired anew."),
    ("unusual_from_timestamp_seconds", "unusual_from", "From when the unusual change dates."),
    ("change_points_total", "change_points", "Changes against the recent past."),
    ("last_change_timestamp_seconds", "last_change", "Time of the latest change point."),
    ("expected_accuracy_ratio", "expected_accuracy", "Accuracy expected at the current mix."),
    ("accuracy_ratio", "accuracy", "Accuracy according to late labels."),
    ("audit_labels", "audit_labels", "Labels in the audit's stretch."),
    (
        "labels_differ",
        "labels_differ",
        "1 while labels rule out what the model says of their rows.",
    ),
    ("unreached_ratio", "unreached_share", "Share of the rows for which no label speaks."),
    ("labels_to_halve", "labels_to_halve", "Labels a day that would halve a wide interval."),
    ("judge_labels", "judge_labels", "The judge's labels in the audit's stretch."),
    ("judge_agreement_ratio", "judge_agreement", "How often the judge agrees with true labels."),
    ("audit_end_timestamp_seconds", "audit_end", "End of the audit's stretch."),
    ("window_rows", "rows", "Rows in the window, before any thinning."),
    ("window_start_timestamp_seconds", "window_start", "Time of the window's oldest row."),
    ("em_iterations", "em_iterations", "Passes over the window in the latest run of EM."),
    ("em_converged", "em_converged", "1 if the latest run of EM converged."),
    ("last_estimate_timestamp_seconds", "last_estimate", "Time of the latest estimate."),
    ("last_score_timestamp_seconds", "last_score", "Time of the newest row."),
)
# Only for multi-label models. Another's classes would repeat the report's own figures.
OWN_CLASS_METRICS = (
    ("class_window_rows", "rows", "Rows in the window that have this class."),
    (
        "class_misfit_alert",
        "misfit",
        "1 while something other than this class's share has changed.",
    ),
)
VERSION_CLASS_METRICS = (
    ("version_estimate_ratio", "prevalence", "Estimated true share, in one version's rows."),
    ("version_lower_ratio", "lower", "Lower end of that estimate's 95% interval."),
    ("version_upper_ratio", "upper", "Upper end of that estimate's 95% interval."),
    ("version_predicted_ratio", "predicted", "Share of the version's rows taken for this class."),
)
VERSION_METRICS = (
    ("version_window_rows", "rows", "The version's rows in the window."),
    ("version_misfit_alert", "misfit", "1 while the version's rows do not fit its reference."),
    ("version_accuracy_ratio", "accuracy", "The version's accuracy according to late labels."),
    ("version_accuracy_change_ratio", "accuracy_change", "That less the first version's."),
    (
        "version_accuracy_change_lower_ratio",
        "accuracy_change_lower",
        "Its 95% interval's lower end.",
    ),
    (
        "version_accuracy_change_upper_ratio",
        "accuracy_change_upper",
        "Its 95% interval's upper end.",
    ),
)
MODEL_METRICS = (
    ("rows_past_segment_cap_total", "rows_past_segment_cap", "Rows counted only in the whole."),
    ("repeated_rows_total", "repeated", "Rows that were sent again, and counted once."),
    ("tick_duration_seconds", "tick_seconds", "Time that the latest tick took."),
)
LABEL_METRICS = (
    ("labels_joined", "joined", "Labels held that have found their row."),
    ("labels_waiting", "waiting", "Labels held that have not found their row."),
    ("labels_total", "received", "Labels accepted."),
    ("rejected_labels_total", "rejected", "Labels rejected."),
    ("unmatched_labels_total", "unmatched", "Labels whose row never came."),
    ("replaced_labels_total", "replaced", "Labels that took the place of a different one."),
    ("queue_rows", "queued", "Rows that wait for a reviewer."),
    ("queue_age_seconds", "queue_age", "How long the oldest of those has waited."),
)
SOURCE_METRICS = (
    ("source_up", "up", "1 while the source can be read."),
    ("source_lag_messages", "lag", "Messages that the source has yet to read."),
    ("source_lost_messages_total", "lost", "Messages that were removed unread."),
    ("source_failures_total", "failures", "Times that reading the source failed."),
)
DAEMON_METRICS = (
    ("store_healthy", "store_healthy", "1 while accepted rows reach the disk in time."),
    ("store_damaged_files", "damaged_stores", "Damaged state files set aside in the folder."),
    ("notifications_pending", "notifications_pending", "Notifications that wait to be sent."),
    ("notification_failures_total", "notification_failures", "Failed tries to notify."),
    ("last_reload_timestamp_seconds", "last_reload", "When the running settings were loaded."),
)

Subjects = list[tuple[dict[str, str], Any]]
Table = Sequence[tuple[str, str, str]]


@dataclass(eq=False)
class _Family:
    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


def render(status: DaemonStatus) -> bytes:
    lines = (line for table, subjects in _groups(status) for line in _lines(table, subjects))
    return "".join(lines).encode() + generate_latest(ProcessCollector(registry=None))


def _groups(status: DaemonStatus) -> Iterator[tuple[Table, Subjects]]:
    """Metrics, and the labelled things that they describe. Without a field, that is the value."""
    models = [({"model": model.name}, model) for model in status.models]
    reports = [
        ({**labels, "segment": report.segment}, report)
        for labels, model in models
        for report in model.reports
    ]
    own_classes = _classes([each for each in reports if each[1].multi_label])
    versions = [
        ({**labels, "version": name}, own)
        for labels, report in reports
        for name, own in report.versions.items()
    ]
    states = [
        ({**labels, "prevalence_state": state}, report.state == state)
        for labels, report in reports
        for state in get_args(State)
    ]
    misaddressed = [({"model": name}, posts) for name, posts in status.misaddressed.items()]
    accepted = [
        ({**labels, "source": source}, rows)
        for labels, model in models
        for source, rows in model.rows.items()
    ]
    rejected = [
        ({**labels, "reason": reason}, model.rejected.get(reason, 0))
        for labels, model in models
        for reason in REASONS
    ]
    sources = [
        ({"model": source.model, "source": source.kind, "target": source.target}, source)
        for source in status.sources
    ]
    yield CLASS_METRICS, _classes(reports)
    yield OWN_CLASS_METRICS, own_classes
    yield REPORT_METRICS, reports
    yield VERSION_CLASS_METRICS, _classes(versions)
    yield VERSION_METRICS, versions
    yield MODEL_METRICS, models
    yield LABEL_METRICS, [(labels, model.labels) for labels, model in models if model.labels]
    yield SOURCE_METRICS, sources
    yield (
        [("state_topic_error", "", "1 while Kafka's state topic cannot be used, with the reason.")],
        [(own | {"reason": why}, 1) for own, source in sources if (why := source.handover_error)],
    )
    yield DAEMON_METRICS, [({}, status)]
    yield [("state", "", "1 for the estimate's current state.")], states
    yield [("basis", "", "1 for what the estimate rests on.")], _bases(reports)
    yield [("class_basis", "", "1 for what the class's estimate rests on.")], _bases(own_classes)
    yield (
        [("misaddressed_requests_total", "", "Posts to a model that is not configured.")],
        misaddressed,
    )
    yield [("rows_total", "", "Rows accepted.")], accepted
    yield [("rejected_rows_total", "", "Rows rejected.")], rejected
    reloaded = status.reload_error is None
    yield [("last_reload_successful", "", "0 while a reload has failed.")], [({}, reloaded)]
    yield [("build_info", "", "The running version.")], [({"version": VERSION}, 1)]


def _classes(reports: Subjects) -> Subjects:
    return [
        ({**labels, "class": name}, share)
        for labels, report in reports
        for name, share in report.classes.items()
    ]


def _bases(subjects: Subjects) -> Subjects:
    return [
        ({**labels, "prevalence_basis": basis}, subject.basis == basis)
        for labels, subject in subjects
        for basis in (get_args(Basis) if subject.basis else ())
    ]


def _lines(table: Table, subjects: Subjects) -> Iterator[str]:
    spelt = _spelt_labels(subjects)
    for short, field, text in table:
        name, kind = f"prevalence_{short}", "counter" if short.endswith("_total") else "gauge"
        yield generate_latest(_Family(Metric(name.removesuffix("_total"), text, kind))).decode()
        for labels, (_, subject) in zip(spelt, subjects, strict=True):
            if (value := getattr(subject, field) if field else subject) is not None:
                number = value.timestamp() if isinstance(value, datetime) else value
                yield f"{name}{labels} {floatToGoString(number)}\n"  # type: ignore[no-untyped-call]


def _spelt_labels(subjects: Subjects) -> list[str]:
    """The library escapes labels anew for each sample, which is most of a scrape's time. So it is
    asked once for each subject, and all of that subject's metrics share the result."""
    metric = Metric("x", "", "gauge")
    for labels, _ in subjects:
        metric.add_sample("x", labels, 0)
    lines = generate_latest(_Family(metric)).decode().split("\n")
    return [line[1:].rpartition(" ")[0] for line in lines if line.startswith("x")]
