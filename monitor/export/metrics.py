"""Prometheus metrics, rebuilt from a frozen status at each scrape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Any, get_args

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from monitor.batch import REASONS
from monitor.report import State
from monitor.status import DaemonStatus

VERSION = version("prevalence-monitor")

# Each table gives a metric's name after `prevalence_`, the field that it reads, and its help.
CLASS_METRICS = (
    ("estimate_ratio", "prevalence", "Estimated true share of the class."),
    ("lower_ratio", "lower", "Lower end of the estimate's 95% interval."),
    ("upper_ratio", "upper", "Upper end of the estimate's 95% interval."),
    ("emq_ratio", "emq", "EMQ's fixed point, before the correction."),
    ("training_prior_ratio", "training_prior", "Share of the class in training (MLPE)."),
    ("baseline_ratio", "baseline", "Share that the shift alert compares with."),
    ("predicted_ratio", "predicted", "Share of rows whose top score is this class."),
    ("shift_alert", "shift", "1 while the class has moved from its baseline."),
    ("recent_ratio", "recent", "While shifted, the share in the newest rows that show it best."),
    ("expected_precision_ratio", "expected_precision", "Precision expected at the current mix."),
    ("expected_recall_ratio", "expected_recall", "Recall expected at the current mix."),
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
    ("change_points_total", "change_points", "Changes against the recent past."),
    ("last_change_timestamp_seconds", "last_change", "Time of the latest change point."),
    ("expected_accuracy_ratio", "expected_accuracy", "Accuracy expected at the current mix."),
    ("accuracy_ratio", "accuracy", "Accuracy according to late labels."),
    ("audit_labels", "audit_labels", "Labels in the audit's stretch."),
    ("audit_end_timestamp_seconds", "audit_end", "End of the audit's stretch."),
    ("window_rows", "rows", "Rows in the window, before any thinning."),
    ("em_iterations", "em_iterations", "Passes over the window in the latest run of EM."),
    ("em_converged", "em_converged", "1 if the latest run of EM converged."),
    ("last_estimate_timestamp_seconds", "last_estimate", "Time of the latest estimate."),
    ("last_score_timestamp_seconds", "last_score", "Time of the newest row."),
)
MODEL_METRICS = (
    ("rows_past_segment_cap_total", "rows_past_segment_cap", "Rows counted only in the whole."),
    ("tick_duration_seconds", "tick_seconds", "Time that the latest tick took."),
)
LABEL_METRICS = (
    ("labels_joined", "joined", "Labels held that have found their row."),
    ("labels_waiting", "waiting", "Labels held that have not found their row."),
    ("labels_total", "received", "Labels accepted."),
    ("rejected_labels_total", "rejected", "Labels rejected."),
    ("unmatched_labels_total", "unmatched", "Labels whose row never came."),
)
SOURCE_METRICS = (
    ("source_up", "up", "1 while the source can be read."),
    ("source_lag_messages", "lag", "Messages that the source has yet to read."),
    ("source_failures_total", "failures", "Times that reading the source failed."),
)
DAEMON_METRICS = (
    ("store_healthy", "store_healthy", "1 while accepted rows reach the disk in time."),
    ("store_damaged_files", "damaged_stores", "Damaged state files set aside in the folder."),
    ("last_reload_timestamp_seconds", "last_reload", "When the running settings were loaded."),
)

Subjects = list[tuple[dict[str, str], Any]]
Table = Sequence[tuple[str, str, str]]


def render(status: DaemonStatus) -> bytes:
    text = "".join(line for group in _groups(status) for line in _lines(*group))
    return text.encode() + generate_latest(ProcessCollector(registry=None))


def _groups(status: DaemonStatus) -> Iterator[tuple[Table, Subjects]]:
    """Metrics, and the labelled things that they describe. Without a field, that is the value."""
    models = [({"model": model.name}, model) for model in status.models]
    reports = [
        ({**labels, "segment": report.segment}, report)
        for labels, model in models
        for report in model.reports
    ]
    classes = [
        ({**labels, "class": name}, share)
        for labels, report in reports
        for name, share in report.classes.items()
    ]
    states = [
        ({**labels, "prevalence_state": state}, report.state == state)
        for labels, report in reports
        for state in get_args(State)
    ]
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
    yield CLASS_METRICS, classes
    yield REPORT_METRICS, reports
    yield MODEL_METRICS, models
    yield LABEL_METRICS, [(labels, model.labels) for labels, model in models if model.labels]
    yield SOURCE_METRICS, sources
    yield DAEMON_METRICS, [({}, status)]
    yield [("state", "", "1 for the estimate's current state.")], states
    yield [("rows_total", "", "Rows accepted.")], accepted
    yield [("rejected_rows_total", "", "Rows rejected.")], rejected
    reloaded = status.reload_error is None
    yield [("last_reload_successful", "", "0 while a reload has failed.")], [({}, reloaded)]
    yield [("build_info", "", "The running version.")], [({"version": VERSION}, 1)]


def _lines(table: Table, subjects: Subjects) -> Iterator[str]:
    spelt = _Labels([labels for labels, _ in subjects]).spelt()
    for short, field, text in table:
        name, kind = f"prevalence_{short}", "counter" if short.endswith("_total") else "gauge"
        yield f"# HELP {name} {text}\n# TYPE {name} {kind}\n"
        for labels, (_, subject) in zip(spelt, subjects, strict=True):
            if (value := getattr(subject, field) if field else subject) is not None:
                number = value.timestamp() if isinstance(value, datetime) else float(value)
                yield f"{name}{labels} {number}\n"


@dataclass(eq=False)
class _Labels:
    """The client library escapes labels. That is most of a scrape's time, so each set of them
    goes through it once, and not once for every metric that carries it."""

    sets: list[dict[str, str]]

    def collect(self) -> Iterator[Metric]:
        family = Metric("x", "", "gauge")
        for labels in self.sets:
            family.add_sample("x", labels, 0)
        yield family

    def spelt(self) -> list[str]:
        lines = generate_latest(self).decode().split("\n")
        return [line[1:].rpartition(" ")[0] for line in lines if line.startswith("x")]
