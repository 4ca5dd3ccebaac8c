import re

import pytest

from tests.deploy.servers import DEPLOY, load, output
from tests.support import ROOT

RULE_FILES = sorted(DEPLOY.glob("rules/*.yaml"))
CASE_FILES = sorted(DEPLOY.glob("rules/tests/*.yaml"))
RULES = [rule for path in RULE_FILES for group in load(path)["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


@pytest.mark.slow
@pytest.mark.parametrize("path", CASE_FILES, ids=lambda path: path.stem)
def test_rule_cases_pass(path):
    assert "SUCCESS" in output("promtool", "test", "rules", path)


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    cases = {
        (check["alertname"], bool(check["exp_alerts"]))
        for path in CASE_FILES
        for case in load(path)["tests"]
        for check in case.get("alert_rule_test", [])
    }
    assert cases == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_every_alert_links_to_its_runbook_entry():
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert re.findall(r"^## (Prevalence\w+)$", runbook, re.MULTILINE) == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"


def test_no_label_changes_while_an_alert_fires_unless_it_fires_anew():
    for rule in (rule for rule in RULES if "alert" in rule):
        anew = rule["alert"] in ("PrevalenceUnusual", "PrevalenceMisfit")
        assert rule["labels"].keys() == ({"severity", "since"} if anew else {"severity"})
        assert rule["labels"]["severity"] in ("critical", "warning", "info")


@pytest.mark.parametrize("folder", ["prometheus", "compose"])
def test_shipped_configs_are_valid(folder):
    checked = output("promtool", "check", "config", DEPLOY / folder / "prometheus.yaml")
    assert f"{len(RULE_FILES)} rule files found" in checked
    assert "SUCCESS" in output("amtool", "check-config", DEPLOY / folder / "alertmanager.yaml")


@pytest.mark.parametrize(("severity", "receiver"), [("critical", "on-call"), ("info", "nobody")])
def test_only_news_that_needs_a_person_is_sent(severity, receiver):
    config = f"--config.file={DEPLOY / 'prometheus/alertmanager.yaml'}"
    routed = output("amtool", "config", "routes", "test", config, f"severity={severity}")
    assert routed.strip() == receiver
