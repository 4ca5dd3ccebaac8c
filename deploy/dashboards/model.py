"""One model: what moved, since when, and whether to believe it."""

from grafana_foundation_sdk.builders import dashboard, timeseries
from grafana_foundation_sdk.models.dashboard import VariableSort

from deploy.dashboards import parts
from deploy.dashboards.health import health
from deploy.dashboards.parts import SHARE, Column, Panels, chosen, figure, graph, line, variable
from deploy.dashboards.verdict import VERDICTS, expected_accuracy, verdict

MODEL = chosen("job", "model")
REPORT = chosen("job", "model", "segment")
CLASS = chosen("job", "model", "segment", "class")
DEPARTURE = f"model:prevalence_class:rank{{{REPORT}}}"
# What an estimate rests on. Where replicas differ, the later one here shows.
BASES = {"labels": "Labels", "label_shift": "Reference", "scores": "Model's word"}
DASHED = {"fill": "dash", "dash": [10, 10]}


def mean(name: str, labels: str = REPORT) -> str:
    return f"model:prevalence_{name}_ratio:mean{{{labels}}}"


def with_band(panel: timeseries.Panel, centre: str, color: str, width: int = 2) -> timeseries.Panel:
    """Fill between the series that `band` gave."""
    lower, unlisted = f"{centre}, lower", {"legend": True, "tooltip": False, "viz": False}
    upper = line(color, lineWidth=0, hideFrom=unlisted, fillBelowTo=lower, fillOpacity=20)
    panel.override_by_name(f"{centre}, upper", upper)
    panel.override_by_name(lower, line(color, lineWidth=0, hideFrom=unlisted))
    return panel.override_by_name(centre, line(color, lineWidth=width))


def band(centre: str, name: str) -> dict[str, str]:
    """The chosen class's share and its bounds, by legend."""
    prefix = "" if name == "estimate" else f"{name}_"
    bounds = {f"{centre}, {side}": mean(prefix + side, CLASS) for side in ("upper", "lower")}
    return {centre: mean(name, CLASS), **bounds}


def headline() -> Panels:
    shift = f"model:prevalence_shift_alert:max{{{REPORT}}}"
    since = f"model:prevalence_shift_since_timestamp_seconds:min{{{REPORT}}}"
    newest = f"max(prevalence_last_score_timestamp_seconds{{{REPORT}}})"
    basis = " or ".join(
        f'{code} * group(prevalence_basis{{{REPORT}, prevalence_basis="{name}"}} == 1)'
        for code, name in reversed(list(enumerate(BASES)))
    )
    return [
        figure(
            "Verdict",
            "In doubt: the truth may lie outside the interval. Watching: it is far outside the "
            "usual, but not yet enough to alert.",
            "none",
            verdict(REPORT),
        ).mappings(parts.words(VERDICTS)),
        figure(
            "Unusual since",
            "When the firing unusual alert began, or last fired anew.",
            "dateTimeFromNow",
            f"1000 * model:prevalence_unusual_since_timestamp_seconds:max{{{REPORT}}}",
        ),
        figure(
            "Change dates from",
            "When the unusual rows began. Look for a deploy or an event at this time.",
            "dateTimeFromNow",
            f"1000 * model:prevalence_unusual_from_timestamp_seconds:min{{{REPORT}}}",
        ),
        figure(
            "Shift began",
            "When the firing shift alert began.",
            "dateTimeFromNow",
            f"1000 * {since} and ignoring (class) {shift} == 1",
        ),
        figure(
            "Estimate rests on",
            "The reference, while only the mix seems to change. When more does, the model's own "
            "word, which may be wrong. Labels, once there are enough.",
            "none",
            basis,
        ).mappings(parts.words(dict(enumerate((text, "text") for text in BASES.values())))),
        figure(
            "Expected accuracy",
            "At the current mix, without labels. It is left out while the estimate is in doubt.",
            SHARE,
            expected_accuracy(REPORT),
        ),
        figure(
            "Rows in the window",
            "Over all replicas.",
            "short",
            f"model:prevalence_window_rows:sum{{{REPORT}}}",
        ),
        figure("Last row", "The time of the newest row.", "dateTimeFromNow", f"1000 * {newest}"),
    ]


def class_mix() -> Panels:
    share = graph(
        "Share of $class",
        "The estimate with its 95% interval, and in green what is usual for that time of the "
        "week. Predicted counts the model's own calls, and understates a shift. Newest rows shows "
        "while an alert fires: it leads the estimate.",
        SHARE,
        {
            **band("Estimate", "estimate"),
            **band("Usual", "usual"),
            **band("Newest rows", "recent"),
            "Baseline": f"model:prevalence_baseline_ratio:max{{{CLASS}}}",
            "Predicted": mean("predicted", CLASS),
        },
    )
    with_band(share, "Usual", "green", width=1)
    with_band(share, "Newest rows", "red", width=1)
    share.override_by_name("Baseline", line("text", lineStyle=DASHED))
    share.override_by_name("Predicted", line("orange"))
    top = f"topk(5, last_over_time({DEPARTURE}[$__range] @ end()))"
    movers = graph(
        "The five classes that moved most",
        "Their estimates. They are ranked at the end of the time range.",
        SHARE,
        {"{{class}}": f"{mean('estimate')} and {top}"},
    )
    unusual, shifted = (
        Column(
            title,
            f"model:prevalence_{name}_alert:max{{{REPORT}}}",
            parts.badge({1: ("yes", color), 0: ("no", "text")}),
        )
        for title, name, color in (("Unusual", "unusual", "red"), ("Shifted", "shift", "orange"))
    )
    classes = parts.listing(
        "Classes, most moved first",
        "Current shares. A class's name shows it in the graphs.",
        [
            "class",
            unusual,
            shifted,
            Column("Estimate", mean("estimate")),
            Column("Lower", mean("lower")),
            Column("Upper", mean("upper")),
            Column("Newest rows", mean("recent")),
            Column("Usual from", mean("usual_lower")),
            Column("Usual to", mean("usual_upper")),
            Column("Baseline", f"model:prevalence_baseline_ratio:max{{{REPORT}}}"),
            Column("Predicted", mean("predicted")),
            Column("Training prior", f"model:prevalence_training_prior_ratio:max{{{REPORT}}}"),
        ],
        order=[unusual, shifted, Column("Departure", DEPARTURE)],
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
            **band("Audited", "audited"),
            "Estimate for that stretch": mean("audit_estimate", CLASS),
        },
    )
    audit.override_by_name("Estimate for that stretch", line("blue"))
    labels = f"{CLASS}, {chosen('instance')}"
    return [
        with_band(audit, "Audited", "purple").no_value("Needs late labels"),
        graph(
            "Accuracy",
            "Expected at the current mix, and realised on late labels. Also how often a judge "
            "agrees with those.",
            SHARE,
            {
                "Expected": expected_accuracy(REPORT),
                "Realised": mean("accuracy"),
                "Judge": f"avg(prevalence_judge_agreement_ratio{{{REPORT}}})",
            },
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


def versions() -> Panels:
    def each(name: str, labels: str = REPORT) -> str:
        return f"avg by (version) (prevalence_version_{name}_ratio{{{labels}}})"

    change = graph(
        "Accuracy against the first version",
        "By late labels, with its 95% interval. While that holds 0, the labels cannot tell.",
        SHARE,
        {
            "{{version}}": each("accuracy_change"),
            "{{version}}, lower": each("accuracy_change_lower"),
            "{{version}}, upper": each("accuracy_change_upper"),
        },
    ).override_by_regexp("/, (lower|upper)$/", parts.style(lineStyle=DASHED))
    rows = f"sum by (version) (prevalence_version_window_rows{{{REPORT}}})"
    panels = [
        graph(
            "Rows by version",
            "Each version's part of the window.",
            SHARE,
            {"{{version}}": f"{rows} / scalar(sum({rows}))"},
        ),
        graph(
            "Share of $class by version",
            "On like traffic the estimates agree, even where the predictions do not.",
            SHARE,
            {
                "{{version}}": each("estimate", CLASS),
                "{{version}}, predicted": each("predicted", CLASS),
            },
        ),
    ]
    return [
        *(panel.no_value("The model has one version") for panel in panels),
        change.no_value("Needs two versions, and late labels"),
    ]


def marks(name: str, color: str, expression: str) -> dashboard.AnnotationQuery:
    # Grafana renders an annotation's text as HTML, so users' names stay out of it.
    annotation = dashboard.AnnotationQuery().name(name).title_format(name).icon_color(color)
    target = parts.query("Anno", expression).range()
    annotation.expr(expression)  # Grafana 11 reads this, and 12 the target.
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
    board.annotation(marks("Unusual", "red", firing("PrevalenceUnusual")))
    board.annotation(marks("Shift", "orange", firing("PrevalenceShift")))
    board.annotation(marks("Misfit", "yellow", firing("PrevalenceMisfit")))
    board.annotation(marks("Change point", "purple", last_change).use_value_for_time(True))
    return parts.lay_out(
        board,
        {
            "": headline() + class_mix(),
            "Can it be believed?": trust(),
            "Versions": versions(),
            "Ingestion and EM": health(),
        },
    )
