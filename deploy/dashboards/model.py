"""One model: what moved, since when, and whether to believe it."""

from grafana_foundation_sdk.builders import dashboard, timeseries
from grafana_foundation_sdk.models.dashboard import VariableSort

from deploy.dashboards import parts
from deploy.dashboards.health import health
from deploy.dashboards.parts import SHARE, Column, Panels, chosen, figure, graph, line, variable
from deploy.dashboards.verdict import VERDICTS, verdict

MODEL = chosen("job", "model")
REPORT = chosen("job", "model", "segment")
CLASS = chosen("job", "model", "segment", "class")
DEPARTURE = f"model:prevalence_departure:rank{{{REPORT}}}"
DASHED = {"fill": "dash", "dash": [10, 10]}


def mean(name: str, labels: str = REPORT) -> str:
    return f"model:prevalence_{name}_ratio:mean{{{labels}}}"


def with_band(panel: timeseries.Panel, centre: str, color: str) -> timeseries.Panel:
    unlisted = {"legend": True, "tooltip": False, "viz": False}
    upper = line(color, lineWidth=0, hideFrom=unlisted, fillBelowTo="Lower", fillOpacity=20)
    panel.override_by_name("Upper", upper)
    panel.override_by_name("Lower", line(color, lineWidth=0, hideFrom=unlisted))
    return panel.override_by_name(centre, line(color, lineWidth=2))


def headline() -> Panels:
    shift = f"model:prevalence_shift_alert:max{{{REPORT}}}"
    since = f"model:prevalence_shift_since_timestamp_seconds:min{{{REPORT}}}"
    newest = f"max(prevalence_last_score_timestamp_seconds{{{REPORT}}})"
    return [
        figure(
            "Verdict",
            "In doubt means that more than the class mix has changed, so the estimate may be off.",
            "none",
            verdict(REPORT),
        ).mappings(parts.words(VERDICTS)),
        figure(
            "Classes shifted",
            "When one class moves, others make room for it and may count here too.",
            "none",
            f"sum without (class) ({shift})",
            alarm=True,
        ),
        figure(
            "Shift began",
            "When the firing shift alert began.",
            "dateTimeFromNow",
            f"1000 * {since} and ignoring (class) {shift} == 1",
        ),
        figure(
            "Expected accuracy",
            "At the current mix, without labels. It tells whether a shift matters.",
            SHARE,
            mean("expected_accuracy"),
        ),
        figure(
            "Rows in the window",
            "Over all replicas.",
            "short",
            f"model:prevalence_window_rows:sum{{{REPORT}}}",
        ),
        figure("Last score", "The time of the newest row.", "dateTimeFromNow", f"1000 * {newest}"),
    ]


def class_mix() -> Panels:
    share = graph(
        "Share of $class",
        "The estimate with its 95% interval. Predicted counts each row's top score, and "
        "understates a shift. Newest rows shows while the alert fires: it leads the estimate.",
        SHARE,
        {
            "Estimate": mean("estimate", CLASS),
            "Upper": mean("upper", CLASS),
            "Lower": mean("lower", CLASS),
            "Newest rows": mean("recent", CLASS),
            "Baseline": f"model:prevalence_baseline_ratio:max{{{CLASS}}}",
            "Predicted": mean("predicted", CLASS),
        },
    )
    share.override_by_name("Newest rows", line("red"))
    share.override_by_name("Baseline", line("text", lineStyle=DASHED))
    share.override_by_name("Predicted", line("orange"))
    top = f"topk(5, last_over_time({DEPARTURE}[$__range] @ end()))"
    movers = graph(
        "The five classes that moved most",
        "Their estimates. They are ranked at the end of the time range.",
        SHARE,
        {"{{class}}": f"{mean('estimate')} and {top}"},
    )
    alert = Column(
        "Alert",
        f"model:prevalence_shift_alert:max{{{REPORT}}}",
        parts.badge({1: ("Shifted", "red"), 0: ("no", "text")}),
    )
    classes = parts.listing(
        "Classes, most moved first",
        "Current shares. A class's name shows it in the graphs.",
        [
            "class",
            alert,
            Column("Estimate", mean("estimate")),
            Column("Lower", mean("lower")),
            Column("Upper", mean("upper")),
            Column("Newest rows", mean("recent")),
            Column("Baseline", f"model:prevalence_baseline_ratio:max{{{REPORT}}}"),
            Column("Predicted", mean("predicted")),
            Column("Training prior", f"model:prevalence_training_prior_ratio:max{{{REPORT}}}"),
        ],
        order=[alert, Column("Departure", DEPARTURE)],
    )
    kept = (f"${{{name}:queryparam}}" for name in ("job", "model", "segment", "instance"))
    classes.override_by_name("class", parts.link_to_model(*kept, parts.from_row("class")))
    return [
        with_band(share, "Estimate", "blue").span(16).height(10),
        movers.height(10),
        classes.height(8),
    ]


def trust() -> Panels:
    audit = graph(
        "Audit of $class",
        "The share according to late labels, with its 95% interval, beside the estimate for the "
        "same stretch. Both describe the past, by as long as labels take.",
        SHARE,
        {
            "Audited": mean("audited", CLASS),
            "Upper": mean("audited_upper", CLASS),
            "Lower": mean("audited_lower", CLASS),
            "Estimate for that stretch": mean("audit_estimate", CLASS),
        },
    )
    audit.override_by_name("Estimate for that stretch", line("blue"))
    labels = f"{CLASS}, {chosen('instance')}"
    return [
        with_band(audit, "Audited", "purple").no_value("Needs late labels"),
        graph(
            "Accuracy",
            "Expected comes from the scores at the current mix, and realised from late labels.",
            SHARE,
            {"Expected": mean("expected_accuracy"), "Realised": mean("accuracy")},
        ).axis_soft_min(0.8),
        graph(
            "Precision and recall of $class",
            "Expected at the current mix, and realised on late labels, on each replica.",
            SHARE,
            {
                f"{kind} {name}, {{{{instance}}}}": f"prevalence_{prefix}{name}_ratio{{{labels}}}"
                for name in ("precision", "recall")
                for kind, prefix in (("Expected", "expected_"), ("Realised", ""))
            },
        ),
    ]


def marks(name: str, color: str, expression: str) -> dashboard.AnnotationQuery:
    # Grafana renders an annotation's text as HTML, so users' names stay out of it.
    annotation = dashboard.AnnotationQuery().name(name).title_format(name).icon_color(color)
    target = parts.query("Anno", expression).range()
    return annotation.datasource(parts.DATASOURCE).placement(parts.IN_VIEW).target(target)


def firing(alert: str) -> str:
    alerts = f'ALERTS{{alertname="{alert}", alertstate="firing", {REPORT}}}'
    return f"max(max_over_time({alerts}[$__rate_interval]))"


def build() -> dashboard.Dashboard:
    board = parts.board("model", "Prevalence / Model", "One model's class mix, and its health.")
    rows = "prevalence_window_rows"
    last_change = f"1000 * max(prevalence_last_change_timestamp_seconds{{{REPORT}}})"
    board.variables(
        [
            parts.datasource(),
            variable("model", rows),
            # Without an All: the same name in two jobs is two models.
            variable("job", f"{rows}{{{chosen('model')}}}").multi(True),
            variable("segment", f"{rows}{{{MODEL}}}", everything="()").description(
                "All is the whole model."
            ),
            variable("class", DEPARTURE)
            .sort(VariableSort.DISABLED)
            .description("Most moved first."),
            parts.instances(f"{rows}{{{MODEL}}}"),
        ]
    )
    board.annotation(marks("Shift", "red", firing("PrevalenceShift")))
    board.annotation(marks("Misfit", "orange", firing("PrevalenceMisfit")))
    board.annotation(marks("Change point", "purple", last_change).use_value_for_time(True))
    return parts.lay_out(
        board,
        {
            "": headline() + class_mix(),
            "Can it be believed?": trust(),
            "Ingestion and EM": health(),
        },
    )
