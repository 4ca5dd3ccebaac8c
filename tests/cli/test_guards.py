"""Multi-label models and verdicts, through the commands and `track`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from monitor import track
from tests.formats.test_multi_label import CLASSES, table
from tests.support import draw

SCORES = [f"p_{name}" for name in CLASSES]
LABELS = [f"label_{name}" for name in CLASSES]


def estimated(cli, line):
    status, out, err = cli(f"estimate {line} --json")
    assert status == 0, err
    return json.loads(out)["classes"]


def winners(mix, rows, seed=0):
    scores, labels = draw(np.random.default_rng(seed), mix, rows, separation=1.5)
    return pd.DataFrame({"y_true": labels, "label": scores.argmax(1), "score": scores.max(1)})


def test_check_names_the_scores_that_are_left_aside(cli):
    table(2000).assign(p_rude=0.5).to_csv("holdout.csv", index=False)
    table(500, 1)[SCORES].assign(p_scam=0.25, length=7).to_csv("live.csv", index=False)
    status, out, _ = cli("check --reference holdout.csv --sample live.csv")
    aside = [line.split(": ")[1] for line in out.splitlines() if "Left aside" in line]
    assert (status, aside) == (0, ["rude.", "scam."])
    assert "not toxic" not in out


def test_priors_of_a_multi_label_model_need_not_sum_to_one(cli):
    table(2000).to_csv("holdout.csv", index=False)
    found = estimated(
        cli, "holdout.csv --reference holdout.csv --training-prior toxic=0.6,spam=0.7"
    )
    priors = [found[name]["training_prior"] for name in CLASSES]
    assert priors == pytest.approx([0.6, 0.1, 0.7], abs=0.02)


@pytest.mark.parametrize("form", ["columns", "bodies", "pipeline", "verdicts"])
def test_chosen_rows_of_a_multi_label_log_make_a_reference(cli, form):
    truth = table(6000)
    log = truth[SCORES].set_axis(CLASSES, axis=1)
    if form == "columns":
        log.to_csv(name := "log.csv", index_label="id")
    elif form == "verdicts":
        grades = (4 * log).astype(int).add_prefix("verdict_")
        grades.to_csv(name := "log.csv", index_label="id")
    else:
        rows = log.to_dict("records")
        if form == "pipeline":
            rows = [[{"label": k, "score": v} for k, v in row.items()] for row in rows]
        body = {"scores": rows, "id": list(range(6000))}
        Path(name := "log.jsonl").write_text(json.dumps(body))
    assert cli(f"choose {name} --multi-label --rows 900 --out out.csv")[0] == 0
    sheet = pd.read_csv("out.csv")
    assert (len(sheet), list(sheet)[-3:]) == (900, LABELS)
    sheet[LABELS] = truth.loc[sheet["id"], LABELS].to_numpy()
    assert sheet["label_self-harm"].mean() > 0.13  # The rare class is favoured.
    sheet.to_csv("out.csv", index=False)
    found = estimated(cli, f"{name} --reference out.csv")
    shares = [found[each]["prevalence"] for each in CLASSES]
    assert shares == pytest.approx(truth[LABELS].mean(), abs=0.025)
    assert cli(f"choose {name} --multi-label --rows 9 --out out.csv")[0] == 2  # Labels are kept.
    assert cli(f"choose {name} --reference out.csv --rows 50 --out more.csv")[0] == 0
    assert list(pd.read_csv("more.csv"))[-3:] == LABELS


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_chosen_winners_make_a_reference(cli, suffix):
    truth = winners([0.9, 0.07, 0.03], 6000).reset_index(names="id")
    log = truth.drop(columns="y_true")
    log.to_csv("log.csv", index=False)
    log.to_json("log.jsonl", orient="records", lines=True)
    options = "--verdict-column label --confidence-column score"
    assert cli(f"choose log.{suffix} {options} --rows 900 --out out.csv")[0] == 0
    sheet = pd.read_csv("out.csv")
    sheet.assign(label=truth["y_true"][sheet["id"]].to_numpy()).to_csv("out.csv", index=False)
    found = estimated(cli, f"log.{suffix} --reference out.csv {options}")
    assert [found[k]["prevalence"] for k in "012"] == pytest.approx([0.9, 0.07, 0.03], abs=0.025)
    assert cli(f"choose log.{suffix} --reference out.csv {options} --rows 9 --out b.csv")[0] == 0


@pytest.mark.parametrize("mix", [[0.3, 0.7], [0.6, 0.3, 0.1]])
def test_a_reference_of_winners_gets_the_command_that_reads_it(cli, mix):
    winners(mix[::-1], 3000).to_csv("holdout.csv", index=False)
    (live := winners(mix, 5000, 1)).drop(columns="y_true").to_csv("live.csv", index=False)
    status, _, err = cli("estimate live.csv --reference holdout.csv")
    command = shlex.split(err.splitlines()[-1])[2:]
    assert (status, command[-4:]) == (
        2,
        ["--verdict-column", "label", "--confidence-column", "score"],
    )
    found = estimated(cli, " ".join(command)).values()
    assert [each["prevalence"] for each in found] == pytest.approx(mix, abs=0.04)
    counted = live["label"].value_counts(normalize=True).sort_index()
    assert [each["predicted"] for each in found] == pytest.approx(counted, abs=0.001)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_track(kind):
    live = table(20_000, 1).assign(timestamp=1798848000 + 8 * np.arange(20_000))
    live = live[(live["label_toxic"] == 1) | (live.index < 10_800) | (live.index % 3 == 0)]
    expected = live.groupby(live.index // 10_800)["label_toxic"].mean()
    reference = table(3000)
    for graded in (False, True):
        frames = [
            frame.assign(verdict_toxic=(4 * frame["p_toxic"]).astype(int)).drop(columns="p_toxic")
            if graded
            else frame
            for frame in (live.drop(columns=LABELS), reference)
        ]
        found = track(*(kind(frame.to_dict("list")) for frame in frames))
        toxic = np.array(found["prevalence"])[np.array(found["class"]) == "toxic"]
        assert toxic == pytest.approx(expected, abs=0.025)
