"""The manual's examples run, and its references match the code."""

import re
import shlex
import subprocess

import numpy as np
import pytest
import yaml
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from monitor import limits
from monitor.batch import REASONS
from monitor.cli.arguments import parser
from monitor.config.daemon import Config, TlsConfig
from monitor.config.load import build_config
from monitor.config.model import AlertConfig, LabelsConfig, ModelConfig
from monitor.report import ClassReport, Report
from tests.support import COMMAND, ROOT, RunningDaemon, draw, eventually, write_table

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
every_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def page(name):
    return PAGES[ROOT / name]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def table_cells(text, heading, column):
    """The code words in one column of the tables whose header starts with `heading`."""
    tables = re.findall(rf"^\| {heading}.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    rows = [row.split("|") for table in tables for row in table.splitlines()]
    return {word for row in rows for word in re.findall(r"`(\w+)`", row[column + 1])}


@pytest.mark.slow
def test_the_readme_goes_from_a_model_to_a_firing_alert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features, labels = make_classification(12_000, weights=[0.9], flip_y=0, random_state=0)
    labels = np.array(["ok", "fraud"])[labels]
    live = features[8000:][(labels[8000:] == "fraud") | (np.arange(4000) < 500)]
    names = {
        "model": LogisticRegression().fit(features[:4000], labels[:4000]),
        "X_holdout": features[4000:8000],
        "y_holdout": labels[4000:8000],
        "X_live": np.random.default_rng(0).permutation(live),
    }
    save, send = blocks(page("README.md"), "python")
    exec(save, names)
    daemon = RunningDaemon(tmp_path, {})
    _, *arguments = blocks(page("README.md"), "sh")[1].split()
    with subprocess.Popen([COMMAND, *arguments, "--listen", daemon.settings["listen"]]) as process:
        try:
            exec(send.replace("http://127.0.0.1:19464", daemon.url), names)
            eventually(lambda: names["reporter"].sent)
            report = daemon.report_when("fraud", lambda report: report["shift"])
        finally:
            process.terminate()
    truth = (labels[8000:] == "fraud").sum() / len(live)
    assert report["classes"]["fraud"]["prevalence"] == pytest.approx(truth, abs=0.06)


@pytest.mark.slow
def test_the_reporters_example_names_a_real_models_classes(tmp_path):
    features, labels = make_classification(6000, weights=[0.9], flip_y=0, random_state=0)
    model = LogisticRegression().fit(features[:2000], np.array(["ok", "fraud"])[labels[:2000]])
    held_out = model.predict_proba(features[2000:4000])[:, ::-1], labels[2000:4000]
    settings = {"interval": "100ms", "positive_class": "fraud", "labels": {"sampling": "random"}}
    settings["reference"] = write_table(tmp_path / "holdout.csv", ["ok", "fraud"], *held_out)
    with RunningDaemon(tmp_path, {"fraud": settings}) as daemon:
        (example,) = blocks(page("docs/sources.md"), "python")
        names = {"classifier": model, "X": features[4000:]}
        exec(example.replace("http://127.0.0.1:19464", daemon.url), names)
        report = daemon.report_when("fraud", lambda report: report["rows"] == 2001)
    assert report["classes"]["fraud"]["prevalence"] == pytest.approx(labels[4000:].mean(), abs=0.03)


def test_the_python_page_runs():
    names = {}
    exec(*blocks(page("docs/python.md"), "python"), names)
    assert names["estimate"].converged


@pytest.mark.slow
def test_the_labels_page_joins_its_label(tmp_path):
    reference = draw(np.random.default_rng(0), [0.5, 0.5], 500)
    write_table(tmp_path / "holdout.csv", ["ok", "fraud"], *reference)
    text = page("docs/labels.md")
    with RunningDaemon(tmp_path, **yaml.safe_load(*blocks(text, "yaml"))) as daemon:
        posts = [shlex.split(line) for line in blocks(text, "sh")[0].splitlines()]
        answers = [daemon.post("fraud", body.encode(), url[-6:])[1] for _, url, _, body in posts]
    assert (answers[0]["accepted"], answers[1]["joined"]) == (1, 1)


@every_page
def test_commands_and_configs_parse_and_links_lead_somewhere(path):
    text = PAGES[path]
    for line in re.findall(r"^prevalence-monitor (.*)", "".join(blocks(text, "sh")), re.MULTILINE):
        assert parser().parse_args(shlex.split(re.split("[|>]", line)[0], comments=True)).command
    for settings in map(yaml.safe_load, blocks(text, "yaml")):
        for model in settings.get("models", {}).values():
            whole = model if "versions" in model else {"reference": "r.csv", **model}
            assert build_config({"models": {"m": whole}}, ROOT, path.name)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (path.parent / target).resolve() if target else path
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors, f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\]\(docs/([\w-]+\.md)", page("README.md"))) == {
        path.name for path in ROOT.glob("docs/*.md")
    }


def test_the_config_reference_has_every_key_and_option():
    text = page("docs/config.md")
    sections = (Config, ModelConfig, AlertConfig)
    assert table_cells(text, "Key", 0) == {key for s in sections for key in s.__struct_fields__}
    assert table_cells(page("docs/labels.md"), "Key", 0) == set(LabelsConfig.__struct_fields__)
    assert all(f"`{key}`" in text for key in TlsConfig.__struct_fields__)
    options = set(re.findall(r'"(--[a-z-]+)"', (ROOT / "monitor/cli/arguments.py").read_text()))
    assert set(re.findall(r"--[a-z][a-z-]+", text)) == options


def test_the_metric_reference_has_every_field_metric_and_reason():
    text = page("docs/metrics.md")
    assert table_cells(text, "Field", 0) == {
        *Report.__struct_fields__,
        *ClassReport.__struct_fields__,
    }
    assert table_cells(text, "`reason`", 0) == set(REASONS)
    # The daemon's tests hold this file to a real scrape.
    exported = set((ROOT / "tests/daemon/metric_names.txt").read_text().split()) - {
        "gauge",
        "counter",
    }
    documented = table_cells(text, "Field", 1) | table_cells(text, "Metric", 0)
    assert {f"prevalence_{name}" for name in documented} == exported


def test_the_limits_page_has_the_limits():
    for classes in (2, 10, 100, 1000):
        figures = (
            f(classes) for f in (int, limits.segments, limits.sample_rows, limits.waiting_rows)
        )
        assert " | ".join(f"{figure:,}" for figure in figures) in page("docs/limits.md")
