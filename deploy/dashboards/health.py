"""The model dashboard's panels on ingestion and EM."""

from deploy.dashboards.parts import Panels, chosen, graph

REPLICA = chosen("job", "model", "instance")


def rate(counter: str) -> str:
    return f"rate(prevalence_{counter}_total{{{REPLICA}}}[$__rate_interval])"


def health() -> Panels:
    report = chosen("job", "model", "segment", "instance")
    return [
        graph(
            "Rows",
            "Accepted by source, sent again and counted once, and rejected by reason.",
            "rowsps",
            {
                "{{source}}": f"sum by (source) ({rate('rows')})",
                "repeated": f"sum({rate('repeated_rows')})",
                "rejected: {{reason}}": f"sum by (reason) ({rate('rejected_rows')}) > 0",
            },
        ),
        graph(
            "Source lag",
            "Messages left to read. For files it is estimated from their size.",
            "short",
            {"{{target}}, {{instance}}": f"prevalence_source_lag_messages{{{REPLICA}}}"},
        ).no_value("No file, Redis or Kafka source"),
        graph(
            "Labels held",
            "Those that wait have not found their row. Many of them means that the ids differ. "
            "Queued rows wait for a reviewer.",
            "short",
            {
                "Joined": f"sum(prevalence_labels_joined{{{REPLICA}}})",
                "Waiting": f"sum(prevalence_labels_waiting{{{REPLICA}}})",
                "Queued rows": f"sum(prevalence_queue_rows{{{REPLICA}}})",
            },
        ).no_value("The audit is off"),
        graph(
            "Rows in the window",
            "On each replica. One that owns none of the model's partitions has none.",
            "short",
            {"{{instance}}": f"prevalence_window_rows{{{report}}}"},
        ),
        graph(
            "EM",
            "Passes over the window in each tick, and 1 while EM converges.",
            "short",
            {
                "Passes, {{instance}}": f"prevalence_em_iterations{{{report}}}",
                "Converged, {{instance}}": f"prevalence_em_converged{{{report}}}",
            },
        ),
        graph(
            "Tick duration",
            "It should stay well under the model's interval.",
            "s",
            {"{{instance}}": f"prevalence_tick_duration_seconds{{{REPLICA}}}"},
        ),
    ]
