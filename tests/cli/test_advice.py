"""A stranger's columns are found by their data, and the advice has been tried."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from monitor.cli import main
from tests.support import draw

ROWS = 1500


@pytest.fixture
def frame():
    """A calibrated model, with the inputs that it leans on and its own prediction."""
    rng = np.random.default_rng(0)
    member, trial, ratio = rng.integers(2, size=ROWS), rng.integers(2, size=ROWS), rng.random(ROWS)
    chance = 1 / (1 + np.exp(3 - 2 * member - trial - 2 * ratio - rng.normal(size=ROWS)))
    left = (rng.random(ROWS) < chance).astype(int)
    columns = {"member": member, "trial": trial, "ratio": ratio, "flag": (chance > 0.4) * 1}
    return pd.DataFrame(columns | {"left": left, "risk": chance.round(4)})


@pytest.fixture
def advice(cli, capsys):
    """The options of each command that is advised. Each command must work."""

    def advice(frame, options=""):
        frame.to_csv("own.csv", index=False)
        status, _, advice.err = cli(f"check --reference own.csv {options}")
        assert status == 2
        lines = advice.err.splitlines()
        commands = [
            shlex.split(line)[1:] for line in lines if line.startswith("prevalence-monitor c")
        ]
        assert [main(command) for command in commands] == [0] * len(commands)
        return [" ".join(command[3:]) for command in commands]

    return advice


def test_the_label_is_neither_an_input_nor_the_prediction(advice, frame):
    assert advice(frame) == ["--label-column left --score-column risk"]
    assert f"an AUC of {roc_auc_score(frame['left'], frame['risk']):.2f}" in advice.err


def test_a_file_sorted_by_its_label(advice, frame, monkeypatch):
    monkeypatch.setattr("monitor.formats.tables.table.BLOCK_BYTES", 4000)
    assert advice(frame.sort_values("left")) == ["--label-column left --score-column risk"]


def test_two_models_are_both_named(advice, frame):
    other = (frame["risk"] + np.random.default_rng(1).normal(0, 0.05, ROWS)).clip(0.01, 0.99)
    assert advice(frame.assign(other=other)) == [
        "--label-column left --score-column risk",
        "--label-column left --score-column other",
    ]


def test_the_other_classs_score_is_no_second_reading(advice, frame):
    mirrored = frame.assign(stayed=1 - frame["left"], safety=1 - frame["risk"])
    assert advice(mirrored) == ["--label-column left --score-column risk"]


def test_the_positive_class_is_the_one_that_scores_high(advice, frame):
    frame["left"] = np.where(frame["left"], "gone for good", "kept")
    assert advice(frame) == [
        "--label-column left --score-column risk --positive-class gone for good"
    ]


def test_a_misspelt_option_is_replaced(advice, frame):
    frame = frame.rename(columns={"risk": "score"})
    assert advice(frame, "--label-column lfet") == ["--label-column left"]


def test_nothing_is_advised_that_the_data_does_not_show(advice, frame):
    frame["left"] = np.random.default_rng(1).permutation(frame["left"])
    assert advice(frame[["flag", "left", "risk"]]) == []
    assert "--label-column" in advice.err


@pytest.mark.parametrize("nested", [False, True])
def test_columns_get_their_classes(advice, nested):
    scores, labels = draw(np.random.default_rng(0), [0.5, 0.3, 0.2], 400, separation=1.5)
    names = np.array(["owl", "cat", "emu"])
    columns = {"out": scores.tolist()} if nested else dict(zip("abc", scores.T, strict=True))
    frame = pd.DataFrame({"guess": names[scores.argmax(axis=1)], "animal": names[labels]} | columns)
    how = (
        "--score-column out --classes owl,cat,emu"
        if nested
        else "--class-columns owl=a,cat=b,emu=c"
    )
    assert advice(frame) == [f"--label-column animal {how}"]
    assert f"an accuracy of {np.mean(scores.argmax(axis=1) == labels):.0%}" in advice.err


@pytest.mark.parametrize("truth", ["left", "groundtruth"])
def test_a_predicted_label_yields_to_the_true_class(advice, frame, cli, truth):
    frame = frame.rename(columns={"flag": "label", "risk": "score", "left": truth})
    assert advice(frame) == [f"--label-column {truth}"]
    assert cli("check --reference own.csv --label-column label")[0] == 0


def test_a_perfect_models_label_does_not_yield_to_an_input(cli):
    rng = np.random.default_rng(0)
    scores, labels = draw(rng, [0.5, 0.5], 300, separation=6)
    hint = labels ^ (rng.random(300) < 0.1)
    pd.DataFrame({"hint": hint, "label": labels, "score": scores[:, 1]}).to_csv("own.csv")
    assert cli("check --reference own.csv")[0] == 0


def test_a_config_is_told_its_keys(cli, frame, tmp_path):
    frame.to_csv("own.csv")
    (tmp_path / "config.yaml").write_text("models: {m: {reference: own.csv}}")
    settings = json.loads(cli("check config.yaml")[2].rpartition(" under ")[2].rstrip(".\n"))
    assert settings == {"input": {"label": "left", "scores": "risk"}}
