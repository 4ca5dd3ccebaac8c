import json
import os
import re
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from deploy.dashboards.verdict import VERDICTS
from tests.deploy.servers import DEPLOY, Monitoring, ScriptedDaemon, output
from tests.support import RunningDaemon, draw, eventually, write_table

BOARDS = {
    name: json.loads((DEPLOY / f"dashboards/prevalence-{name}.json").read_text())
    for name in ("fleet", "model")
}
# Each name would match its neighbour, or break a query, if it were not kept as text.
MODEL, SEGMENT, CLASS = "shop.v2", 'eu|"us"', "men's <b>12\"</b> (a\\b) $job .*"
CLASSES = [*(f"class {number}" for number in range(11)), CLASS]


# The SDK prefers a newer format, which older Grafanas do not read.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_committed_json_is_current():
    from deploy.dashboards.__main__ import render

    rendered = render()
    assert set(rendered) == set(DEPLOY.glob("dashboards/*.json"))
    for path, text in rendered.items():
        assert path.read_text() == text, "run: python -m deploy.dashboards"


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_a_dashboard_is_ready_to_provision(board):
    assert "__inputs" not in board
    variables = {each["name"]: each for each in board["templating"]["list"]}
    assert variables["datasource"]["type"] == "datasource"
    assert variables["job"]["multi"]
    assert variables["instance"]["multi"]
    cells = []
    for panel in board["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        assert x + width <= 24
        cells += [(x + across, y + down) for across in range(width) for down in range(height)]
        if panel["type"] != "row":
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"]["uid"] == "${datasource}"
    assert len(cells) == len(set(cells))


@pytest.fixture(params=["grafana-11", "grafana-12"])
def drawn(request):
    """A dashboard's table as that Grafana's own library shows it, given each query's series."""
    if "GRAFANA_MODULES" not in os.environ:
        pytest.skip("GRAFANA_MODULES names no folder with Grafana's libraries")

    def drawn(board, series_of):
        (panel,) = (each for each in BOARDS[board]["panels"] if each["type"] == "table")
        series = {target["refId"]: series_of(target) for target in panel["targets"]}
        script, given = (
            Path(__file__).parent / "grafana/table.cjs",
            {"panel": panel, "series": series},
        )
        env = os.environ | {"NODE_PATH": os.environ["GRAFANA_MODULES"]}
        answer = output("node", script, request.param, input=json.dumps(given), env=env)
        (rows,) = json.loads(answer.splitlines()[-1])
        return rows

    return drawn


def selected(cell):
    (link,) = cell["links"]
    return {name[4:]: value for name, (value,) in parse_qs(urlsplit(link).query).items()}


@pytest.mark.parametrize(("board", "linked"), [("fleet", "model"), ("model", "class")])
def test_names_in_a_table_stay_text_and_their_links_select_them(drawn, board, linked):
    names = ["0", "1", "007", "1e3", "0.50", "true", "a&b=c #d", CLASS]
    labels = ("job", "model", "segment", "class")
    series = [{"metric": dict.fromkeys(labels, name), "value": [0, "0.25"]} for name in names]
    rows = {row["class"]["text"]: row for row in drawn(board, lambda _: series)}
    assert sorted(rows) == sorted(names)
    for name, row in rows.items():
        assert {row[label]["text"] for label in labels if label in row} == {name}
        assert selected(row[linked])[linked] == name
        assert set(selected(row[linked]).values()) == {name}
        assert float(row["Estimate"]["text"].removesuffix("%")) == 25


def test_a_mark_has_its_query_where_each_grafana_reads_it():
    marks = BOARDS["model"]["annotations"]["list"]
    assert len(marks) == 4
    assert all(mark["expr"] == mark["target"]["expr"] for mark in marks)


@pytest.fixture(scope="module")
def monitoring(tmp_path_factory):
    """Four models. In the first and the scripted one, all that a dashboard shows has happened."""
    folder = tmp_path_factory.mktemp("dashboards")
    rng = np.random.default_rng(0)
    even = np.full(12, 1 / 12)
    shifted = np.append(np.full(11, 0.05), 0.45)
    plain = {
        "reference": write_table(folder / "reference.csv", CLASSES, *draw(rng, even, 3000)),
        "calibration": "bcts",
        "interval": "200ms",
    }
    (folder / "scores.jsonl").touch()
    eventful = plain | {
        "window": 2000,
        "labels": {"sampling": "random"},
        "sources": [{"type": "file", "path": "scores.jsonl"}],
    }
    models = {MODEL: eventful, "shop-v2": plain, "unused": plain}
    with (
        RunningDaemon(folder, models) as daemon,
        ScriptedDaemon(unusual_since=time.time()) as scripted,
        Monitoring(folder, [daemon, scripted]) as monitoring,
    ):
        daemon.post("shop-v2", {"scores": draw(rng, even, 1000)[0].tolist(), "segment": "eu"})
        daemon.post(MODEL, {"scores": draw(rng, even, 2000)[0].tolist()})
        daemon.report_when(MODEL, lambda report: report["state"] == "ok")
        # Rates need two scrapes.
        eventually(lambda: monitoring.query("model:prevalence_rejected_rows:increase30m"))

        scores, labels = draw(rng, shifted, 2000, temperature=3)
        body = {"scores": scores.tolist(), "id": "b", "segment": [SEGMENT, "eu"] * 1000}
        daemon.post(MODEL, body)
        daemon.report_when(MODEL, lambda report: report["shift"])
        daemon.post(MODEL, {"scores": [[9] * 12]})
        truths = {f"b/{row}": CLASSES[label] for row, label in enumerate(labels)}
        daemon.post(MODEL, {"labels": truths}, "labels")
        for series in (
            'ALERTS{alertname="PrevalenceUnusual"}',
            'ALERTS{alertname="PrevalenceShift", severity="critical"}',
            'ALERTS{alertname="PrevalenceMisfit"}',
            'ALERTS{alertname="PrevalenceChangePoint"}',
            "model:prevalence_accuracy_ratio:mean",
        ):
            eventually(lambda series=series: monitoring.query(series))
        yield monitoring


class Reader:
    """Fills in a dashboard's variables as Grafana does. Those not chosen take their default."""

    def __init__(self, monitoring, board, **choices):
        self.monitoring, self.board = monitoring, BOARDS[board]
        self.patterns, self.options = {}, {}
        for variable in self.board["templating"]["list"][1:]:
            name = variable["name"]
            expression = re.fullmatch(r"query_result\((.+)\)", variable["query"])[1]
            lines = [
                "{" + ",".join(f'{label}="{text}"' for label, text in each["metric"].items()) + "}"
                for each in monitoring.query(self.fill(expression))
            ]
            found = (re.search(variable["regex"].strip("/"), line) for line in lines)
            self.options[name] = [match[1] for match in found if match]
            if name in choices or not variable["includeAll"]:
                choice = choices.get(name) or self.options[name][0]
                self.patterns[name] = re.sub(r"[][\\^$*+?.()|{}/]", r"\\\g<0>", choice)
            else:
                self.patterns[name] = variable["allValue"]

    def fill(self, expression):
        expression = expression.replace("$__range", "1h").replace("$__rate_interval", "1m")
        return re.sub(r"\$\{(\w+):regex\}", lambda match: self.patterns[match[1]], expression)

    def run(self, target):
        expression = self.fill(target["expr"])
        if target["instant"]:
            return self.monitoring.query(expression)
        end = time.time()
        span = {"start": end - 60, "end": end, "step": 1}
        return self.monitoring.api("query_range", query=expression, **span)["result"]

    def panel(self, title, name="A"):
        (panel,) = (each for each in self.board["panels"] if each["title"] == title)
        (target,) = (each for each in panel["targets"] if each["refId"] == name)
        return self.run(target)


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.slow
def test_every_query_returns_data(monitoring, board):
    reader = Reader(monitoring, board, model=MODEL)
    assert all(reader.options.values())
    targets = [target for panel in reader.board["panels"] for target in panel.get("targets", [])]
    targets += [each["target"] for each in reader.board["annotations"].get("list", [])]
    unusual = Reader(monitoring, board, model=ScriptedDaemon.MODEL)
    assert [each["expr"] for each in targets if not (reader.run(each) or unusual.run(each))] == []


@pytest.mark.slow
def test_every_rule_runs_on_metrics_that_the_daemon_exports(monitoring):
    rules = [rule for group in monitoring.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    used = {
        name for rule in rules for name in re.findall(r"[\w:]*prevalence_[\w:]+", rule["query"])
    }
    exposition = monitoring.daemons[0].request("/metrics")[1].decode()
    exported = re.findall(r"^# TYPE (\w+)", exposition, re.MULTILINE)
    recorded = [rule["name"] for rule in rules if rule["type"] == "recording"]
    assert used - {*exported, *recorded} == set()


@pytest.mark.slow
def test_the_model_dashboard_opens_on_the_class_that_moved(monitoring):
    reader = Reader(monitoring, "model", model=MODEL)
    assert sorted(reader.options["class"]) == sorted(CLASSES)
    (estimate,) = reader.panel("Share of $class")
    assert estimate["metric"] == {
        "__name__": "model:prevalence_estimate_ratio:mean",
        "job": "prevalence-monitor",
        "model": MODEL,
        "class": CLASS,
    }
    assert len(reader.panel("The five classes that moved most")) == 5


@pytest.mark.slow
def test_a_segment_is_chosen_by_its_exact_name(monitoring):
    reader = Reader(monitoring, "model", model=MODEL, segment=SEGMENT)
    assert sorted(reader.options["segment"]) == sorted([SEGMENT, "eu"])
    (estimate,) = reader.panel("Share of $class")
    assert estimate["metric"]["segment"] == SEGMENT


@pytest.mark.slow
def test_the_fleet_shows_one_row_for_each_and_the_worst_first(monitoring, drawn):
    rows = drawn("fleet", Reader(monitoring, "fleet").run)
    shown = [(row["model"]["text"], row["segment"]["text"]) for row in rows]
    assert len(shown) == len(set(shown)) == 7
    assert [row["Verdict"]["text"] for row in rows[:2]] == ["Unusual", "Shifted, in doubt"]
    assert rows[1]["class"]["text"] == CLASS
    assert selected(rows[shown.index((MODEL, SEGMENT))]["model"])["segment"] == SEGMENT


@pytest.mark.slow
def test_the_fleet_gives_each_model_and_segment_its_verdict(monitoring):
    rows = Reader(monitoring, "fleet").panel("Models and segments, worst first", "Verdict")
    verdicts = {
        (row["metric"]["model"], row["metric"]["segment"]): VERDICTS[int(row["value"][1])][0]
        for row in rows
    }
    assert verdicts == {
        (MODEL, "All"): "Shifted, in doubt",
        (MODEL, SEGMENT): "Misfit",
        (MODEL, "eu"): "Misfit",
        (ScriptedDaemon.MODEL, "All"): "Unusual",
        ("shop-v2", "All"): "Learning, at baseline",
        ("shop-v2", "eu"): "Learning, no baseline",
        ("unused", "All"): "Too few rows",
    }
