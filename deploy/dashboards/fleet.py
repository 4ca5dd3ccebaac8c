"""Every model and segment, worst first."""

from grafana_foundation_sdk.builders import stat
from grafana_foundation_sdk.builders.dashboard import Dashboard

from deploy.dashboards import parts
from deploy.dashboards.parts import Column, chosen, figure, graph, style, variable
from deploy.dashboards.verdict import VERDICTS, expected_accuracy, verdict

JOB = chosen("job")
WHOLE = f'{JOB}, segment=""'
DAEMON = chosen("job", "instance")


def column(title: str, expression: str, unit: str | None = None) -> Column:
    # The model dashboard calls the whole model All, and each row links to it.
    named = f'label_replace({expression}, "segment", "All", "segment", "")'
    return Column(title, named, style(unit))


def of_top_class(metric: str) -> str:
    top = f"topk without (class) (1, model:prevalence_class:rank{{{JOB}}} > 0)"
    return f"{metric}{{{JOB}}} and {top}"


def build() -> Dashboard:
    condition = column("Verdict", verdict(JOB))._replace(style=parts.badge(VERDICTS))
    departure = f"max without (class) (model:prevalence_class:rank{{{JOB}}})"
    newest = f"max without (instance, pod) (prevalence_last_score_timestamp_seconds{{{JOB}}})"
    models = parts.listing(
        "Models and segments, worst first",
        "The class is the most unusual one, or else the one furthest from its baseline. In doubt "
        "means that the truth may lie outside the interval. A model's name opens its dashboard.",
        [
            "model",
            "segment",
            condition,
            "class",
            column("Estimate", of_top_class("model:prevalence_estimate_ratio:mean")),
            column("Newest rows", of_top_class("model:prevalence_recent_ratio:mean")),
            column("Usual from", of_top_class("model:prevalence_usual_lower_ratio:mean")),
            column("Usual to", of_top_class("model:prevalence_usual_upper_ratio:mean")),
            column("Baseline", of_top_class("model:prevalence_baseline_ratio:max")),
            column("Expected accuracy", expected_accuracy(JOB)),
            column("Rows", f"model:prevalence_window_rows:sum{{{JOB}}}", "short"),
            column("Last row", f"1000 * {newest}", "dateTimeFromNow"),
            "job",
        ],
        order=[condition, column("Departure", departure)],
    )
    link = parts.link_to_model(*map(parts.from_row, ("job", "model", "segment")))

    def count(title: str, description: str, series: str, *, alarm: bool = True) -> stat.Panel:
        return figure(title, description, "none", f"count({series}) or vector(0)", alarm=alarm)

    def models_with(alert: str) -> str:
        return f"group by (job, model) (model:prevalence_{alert}_alert:max{{{JOB}}} == 1)"

    rows = f"model:prevalence_window_rows:sum{{{WHOLE}}}"
    estimated = f"model:prevalence_estimate_ratio:mean{{{WHOLE}}}"
    panels: parts.Panels = [
        count("Models", "Models that report now.", rows, alarm=False),
        count(
            "Unusual", "Models with an unusual alert, also in a segment.", models_with("unusual")
        ),
        count("Shifted", "Models with a shift alert, also in a segment.", models_with("shift")),
        count("Misfit", "Models with a misfit alert, also in a segment.", models_with("misfit")),
        count(
            "Still learning",
            "Models whose usual is not learnt yet. Until it is, their shift alert pages.",
            f"{rows} unless ignoring (class) model:prevalence_unusual_alert:max{{{WHOLE}}}",
            alarm=False,
        ),
        count(
            "Without an estimate",
            "Models that are stale, failing or short of rows on every replica.",
            f"{rows} unless ignoring (class) {estimated}",
        ),
        count(
            "Daemons down",
            "Daemons that Prometheus cannot scrape.",
            f"instance:prevalence_up:bool{{{DAEMON}}} == 0",
        ),
        count(
            "Sources down",
            "Files, streams and topics that cannot be read.",
            f"prevalence_source_up{{{DAEMON}}} == 0",
        ),
        models.height(14).override_by_name("model", link),
        graph(
            "Rows accepted",
            "By daemon, over all of its models.",
            "rowsps",
            {"{{instance}}": per_daemon("prevalence_rows_total")},
        ),
        graph(
            "Rows rejected",
            "By daemon. Its status page shows the latest, with their reasons.",
            "rowsps",
            {"{{instance}}": per_daemon("prevalence_rejected_rows_total")},
        ),
        graph(
            "Store and config",
            "1 while the daemon's state reaches the disk, and while its config on disk is valid.",
            "bool_yes_no",
            {
                "{{instance}} store healthy": f"prevalence_store_healthy{{{DAEMON}}}",
                "{{instance}} config valid": f"prevalence_last_reload_successful{{{DAEMON}}}",
            },
        ).decimals(0),
    ]
    board = parts.board("fleet", "Prevalence / Fleet", "Every model and segment, worst first.")
    daemons = "instance:prevalence_up:bool"
    jobs = variable("job", daemons, everything=".*").multi(True)
    board.variables([parts.datasource(), jobs, parts.instances(f"{daemons}{{{JOB}}}")])
    return parts.lay_out(board, {"": panels})


def per_daemon(counter: str) -> str:
    return f"sum by (instance) (rate({counter}{{{DAEMON}}}[$__rate_interval]))"
