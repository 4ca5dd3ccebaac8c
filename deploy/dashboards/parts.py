"""What the two dashboards are made of."""

from itertools import count
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as schema
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
SHARE = "percentunit"
# The SDK would tuck links and annotation switches into a menu, and its types allow no other place.
IN_VIEW: Any = None

Panels = list[stat.Panel | table.Panel | timeseries.Panel]


def chosen(*variables: str) -> str:
    """Label matchers for the reader's choices.

    Grafana's default format leaves quotes unescaped. In a raw string, its regex format is right
    for every name but one with a backtick.
    """
    return ", ".join(f"{name}=~`${{{name}:regex}}`" for name in variables)


def board(name: str, title: str, description: str) -> dashboard.Dashboard:
    siblings = dashboard.DashboardLink("Dashboards").type(schema.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(title)
        .uid(f"prevalence-{name}")
        .description(description)
        .tags(["prevalence-monitor"])
        .link(siblings.tags(["prevalence-monitor"]).keep_time(True).placement(IN_VIEW))
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(schema.DashboardCursorSync.CROSSHAIR)
    )


def lay_out(board: dashboard.Dashboard, rows: dict[str, Panels]) -> dashboard.Dashboard:
    """Add the panels under their rows' titles. Links to a panel use the number given here."""
    numbers = count(1)
    for title, panels in rows.items():
        if title:
            board.with_row(dashboard.Row(title).id(next(numbers)))
        for panel in panels:
            board.with_panel(panel.id(next(numbers)))
    return board


def datasource() -> dashboard.DatasourceVariable:
    return dashboard.DatasourceVariable("datasource").type("prometheus")


def variable(name: str, series: str, *, everything: str | None = None) -> dashboard.QueryVariable:
    """A choice among the label's values. Unless sorted, those of the highest series come first.

    `everything` is the regex that "All" stands for. Grafana may re-quote the selector given to
    label_values(), which would break a raw string; query_result() passes it on as it is.
    """
    ranked = f"sort_desc(max by ({name}) (last_over_time({series}[$__range])))"
    choice = (
        dashboard.QueryVariable(name)
        .datasource(DATASOURCE)
        .query(f"query_result({ranked})")
        .regex(f'/{name}="(.*)"}}/')
        .refresh(schema.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(schema.VariableSort.NATURAL_ASC)
    )
    if everything:
        choice.include_all(True).all_value(everything)
        choice.current(schema.VariableOption(text="All", value="$__all"))
    return choice


def instances(series: str) -> dashboard.QueryVariable:
    note = "Narrows the panels on daemons' health. Estimates always merge all replicas."
    return variable("instance", series, everything=".*").multi(True).description(note)


def query(name: str, expression: str) -> prometheus.Dataquery:
    target = prometheus.Dataquery().ref_id(name).expr(expression)
    return target.datasource(DATASOURCE).editor_mode(QueryEditorMode.CODE)


def style(unit: str | None = None, **custom: Any) -> list[schema.DynamicConfigValue]:
    values = {f"custom.{name}": value for name, value in custom.items()}
    values |= {"unit": unit} if unit else {}
    return [schema.DynamicConfigValue(name, value) for name, value in values.items()]


def line(color: str, **custom: Any) -> list[schema.DynamicConfigValue]:
    fixed = schema.FieldColor(schema.FieldColorModeId.FIXED, color)
    return [schema.DynamicConfigValue("color", fixed), *style(**custom)]


def words(meanings: dict[int, tuple[str, str]]) -> list[schema.ValueMapping]:
    """Show each number as a text in a colour."""
    results = {str(code): schema.ValueMappingResult(*shown) for code, shown in meanings.items()}
    return [schema.ValueMap(results)]


def badge(meanings: dict[int, tuple[str, str]]) -> list[schema.DynamicConfigValue]:
    mappings = schema.DynamicConfigValue("mappings", words(meanings))
    return [mappings, *style(cellOptions={"type": "color-text"})]


def link_to_model(*parameters: str) -> list[schema.DynamicConfigValue]:
    kept = ("${__url_time_range}", "${datasource:queryparam}")
    url = "/d/prevalence-model?" + "&".join((*kept, *parameters))
    return [schema.DynamicConfigValue("links", [{"title": "Show", "url": url}])]


def from_row(label: str) -> str:
    return f"var-{label}=${{__data.fields.{label}:percentencode}}"


def figure(
    title: str, description: str, unit: str, expression: str, *, alarm: bool = False
) -> stat.Panel:
    """One current number. As an alarm, it is red from 1 up."""
    steps = [schema.Threshold(None, "text"), *([schema.Threshold(1, "red")] if alarm else [])]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .no_value("none")
        .span(3)
        .height(4)
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(dashboard.ThresholdsConfig().mode(schema.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(query("A", expression).instant())
    )


def graph(title: str, description: str, unit: str, series: dict[str, str]) -> timeseries.Panel:
    """`series` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .span(8)
        .height(8)
        .axis_soft_min(0)
        .show_points(options.VisibilityMode.NEVER)
        .legend(legend.display_mode(options.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(options.SortOrder.DESCENDING))
    )
    for index, (name, expression) in enumerate(series.items()):
        panel.with_target(query(chr(ord("A") + index), expression).legend_format(name).range())
    return panel


class Column(NamedTuple):
    title: str
    expression: str
    style: list[schema.DynamicConfigValue] | None = None


def listing(
    title: str, description: str, columns: list[str | Column], order: list[Column]
) -> table.Panel:
    """Current values, joined on their labels. A column that is plain text names a label.

    Rows descend by the columns in `order`, which need not be shown.
    """
    panel = table.Panel().title(title).description(description).datasource(DATASOURCE)
    panel.unit(SHARE).span(24).min_width(80).cell_options(options.TableAutoCellOptions())
    for label in (column for column in columns if isinstance(column, str)):
        # The table's unit applies to text too, and would show the class 1 as 100%.
        panel.override_by_name(label, style("string"))
    values = {each.title: each for each in (*columns, *order) if isinstance(each, Column)}
    for column in values.values():
        # Arithmetic drops the metric's name, which would keep the rows from joining.
        target = query(column.title, f"({column.expression}) + 0")
        panel.with_target(target.format(PromQueryFormat.TABLE).instant())
        if column.style:
            panel.override_by_name(column.title, column.style)

    def field(column: str | Column) -> str:
        return column if isinstance(column, str) else f"Value #{column.title}"

    steps: list[tuple[str, dict[str, Any]]] = [("merge", {})]
    steps += [("sortBy", {"sort": [{"field": field(by), "desc": True}]}) for by in order[::-1]]
    layout = {
        "includeByName": {field(column): True for column in columns},
        "indexByName": {field(column): index for index, column in enumerate(columns)},
        "renameByName": {field(column): column.title for column in values.values()},
    }
    steps.append(("organize", layout))
    return panel.transformations(
        [schema.DataTransformerConfig(name, options=o) for name, o in steps]
    )
