"""From an unlabelled log to a reference."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monitor.quantify.choosing import choose
from tests.driver import Driver, model_for
from tests.support import draw

ROWS = 20_000


@pytest.fixture
def log(tmp_path):
    """A log at 3% fraud, and each id's true class."""
    scores, labels = draw(np.random.default_rng(2), [0.97, 0.03], ROWS, prior=[0.97, 0.03])
    frame = pd.DataFrame({"id": [f"{row:06}" for row in range(ROWS)], "note": 'a, "b"\nc'})
    frame = frame.assign(p_ok=scores[:, 0], p_fraud=scores[:, 1])
    frame.to_csv(tmp_path / "log.csv", index=False)
    return frame, dict(zip(frame["id"], np.array(["ok", "fraud"])[labels], strict=True))


def read():
    with Path("out.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def fill_in(truths, rows=None):
    chosen = pd.read_csv("out.csv", dtype=str)
    chosen["label"] = chosen["id"][:rows].map(truths)
    chosen.to_csv("out.csv", index=False)


def fraud(cli, line):
    status, out, err = cli(f"estimate --json {line}")
    assert status == 0, err
    return json.loads(out)["classes"]["fraud"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--reference ref.csv", "--config config.yaml"])
def test_the_labelled_file_is_a_reference(cli, log, flags):
    assert cli(f"choose log.csv --rows 400 --out out.csv {flags}")[0] == 0
    rows = read()
    assert list(rows[0]) == ["id", "note", "p_ok", "p_fraud", "sample_weight", "label"]
    assert len({row["id"] for row in rows}) == 400
    assert {(row["label"], row["note"]) for row in rows} == {("", log[0]["note"][0])}
    assert sum(float(row["sample_weight"]) for row in rows) == pytest.approx(ROWS, rel=0.02)
    assert sum(log[1][row["id"]] == "fraud" for row in rows) > 4 * 12  # 12 by chance
    fill_in(log[1])
    share = fraud(cli, "log.csv --reference out.csv")
    assert share["training_prior"] == pytest.approx(0.03, abs=0.008)
    assert 0.01 < share["lower"] < 0.03 < share["upper"] < 0.065


def test_the_first_rows_will_do_once_that_is_stated(cli, log):
    cli("choose log.csv --rows 600 --out out.csv")
    fill_in(log[1], 400)
    status, _, err = cli("estimate log.csv --reference out.csv")
    assert (status, "--label-sampling" in err) == (2, True)
    share = fraud(cli, "log.csv --reference out.csv --label-sampling random")
    assert share["prevalence"] == pytest.approx(0.03, abs=0.008)


def test_half_of_the_rows_bound_a_rare_class_under_a_weak_model():
    rng, mix, uppers = np.random.default_rng(0), [0.98, 0.02], []
    for _ in range(20):
        scores, labels = draw(rng, mix, 5000, separation=1.5, prior=[0.7, 0.3])
        rows, chances = (each[:200] for each in choose(scores, np.ones(5000), 400, rng))
        model = model_for(scores[rows], labels[rows], 1 / chances, window="1h")
        uppers.append(Driver(model).tick(scores).classes["c1"].upper)
    assert 0.02 < np.quantile(uppers, 0.8) < 0.3


def test_numbered_classes_keep_their_names_beside_blanks(cli, log):
    frame, truths = log
    frame[["id"]].assign(score=frame["p_fraud"]).to_csv("log.csv", index=False)
    cli("choose log.csv --rows 400 --out out.csv")
    fill_in({name: int(truth == "fraud") for name, truth in truths.items()}, 300)
    out = cli("estimate --json log.csv --reference out.csv --label-sampling random")[1]
    assert list(json.loads(out)["classes"]) == ["0", "1"]


def test_weights_multiply_those_that_the_rows_had(cli, log):
    frame, truths = log
    views = np.where(frame["id"].map(truths) == "fraud", 50, 10)
    frame.assign(views=views).to_csv("log.csv", index=False)
    cli("choose log.csv --rows 400 --out out.csv --weight-column views")
    assert sum(float(row["sample_weight"]) for row in read()) == pytest.approx(
        views.sum(), rel=0.05
    )
    fill_in(truths)
    share = fraud(cli, "log.csv --reference out.csv --weight-column views")
    assert share["training_prior"] == pytest.approx(views[views > 10].sum() / views.sum(), abs=0.03)


@pytest.mark.parametrize("kind", ["single", "named", "parquet", "lines", "bodies", "bare", "parts"])
def test_any_log_can_be_chosen_from(cli, log, tmp_path, kind):
    frame, path = log[0][:1000], tmp_path / "other"
    pairs = frame[["p_ok", "p_fraud"]].to_numpy()
    if kind == "single":
        frame[["id"]].assign(p_fraud=pairs[:, 1]).to_csv(path)
    elif kind == "named":
        frame.rename(columns={"p_ok": "prob_0", "p_fraud": "prob_1"}).to_csv(path, sep="\t")
    elif kind == "parquet":
        frame[["id"]].assign(scores=pairs.tolist(), p=pairs[:, 1]).to_parquet(path)
    elif kind == "lines":
        frame[["id", "note"]].assign(score=pairs[:, 1]).to_json(path, orient="records", lines=True)
    elif kind == "bodies":
        parts = np.split(np.arange(1000), 10)
        bodies = ({"scores": pairs[at].tolist(), "id": list(frame["id"][at])} for at in parts)
        path.write_text("\n".join(map(json.dumps, bodies)))
    elif kind == "bare":
        np.savetxt(path, pairs, delimiter=",")
    else:
        frame.assign(segment=["eu", "us"] * 500).to_parquet(path, partition_cols=["segment"])
    status, _, err = cli("choose other --rows 50 --out out.csv")
    assert status == 0, err
    rows = read()
    assert len(rows) == 50
    name = next(each for each in ("p_fraud", "prob_1", "p", "score", "p_1") if each in rows[0])
    for row in rows:
        own = pairs[int(row["id"]), 1] if "id" in row else pairs[:, 1]
        assert np.isclose(float(row[name]), own, atol=1e-6).any()
    assert ("segment" in rows[0]) == (kind == "parts")


def test_bad_rows_are_left_out_and_shift_no_other(cli, tmp_path):
    lines = [
        "id,score,label",
        "a,0.1,x",
        ",,",
        "b,seven,x",
        "id,score,label",
        'c,"0.3,x',
        "d,0.4,y",
    ]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    status, _, err = cli("choose log.csv --rows 9 --out out.csv")
    assert (status, "Left out 2 rows" in err) == (0, True)
    assert sorted(map(list, map(dict.values, read()))) == [
        ["a", "0.1", "x", "1", ""],
        ["d", "0.4", "y", "1", ""],
    ]


def test_no_cell_is_a_formula_and_each_reads_back(cli, tmp_path):
    names = ["=1+1", "-Nab", "@x", "+cmd|' /C calc'!A0", "-7", "007", "'quoted"]
    frame = pd.DataFrame({"segment": names, "=SUM(A1)": "\t=2", "score": np.linspace(0.1, 0.9, 7)})
    frame.to_parquet(tmp_path / "log.parquet")
    cli("choose log.parquet --rows 7 --out out.csv")
    cells = {cell for row in read() for cell in (*row, *row.values())}
    assert {cell for cell in cells if cell.startswith(("=", "+", "-", "@", "\t"))} == {"-7"}
    out = cli("estimate out.csv --json --reference ref.csv --positive-class fraud")[1]
    assert set(json.loads(out)["segments"]) == set(names)


def test_nothing_of_value_is_written_over(cli, log, tmp_path):
    (tmp_path / "link.csv").symlink_to("log.csv")
    for _ in range(2):  # Rows that nobody has labelled can be chosen anew.
        assert cli("choose log.csv --rows 9 --out out.csv")[0] == 0
    fill_in(log[1], 1)
    for name in ("out.csv", "log.csv", "link.csv", "ref.csv"):
        before = (tmp_path / name).read_bytes()
        assert cli(f"choose log.csv --rows 9 --out {name}")[0] == 2
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("classes", [2, 5])
def test_a_log_of_winners_is_refused_before_anyone_labels(cli, tmp_path, classes):
    scores = draw(np.random.default_rng(0), np.full(classes, 1 / classes), 300, separation=1)[0]
    frame = pd.DataFrame({"pred_label": scores.argmax(axis=1), "certainty": scores.max(axis=1)})
    frame.to_csv("log.csv")
    status, _, err = cli("choose log.csv --rows 50 --out out.csv")
    assert (status, "pred_label --confidence-column certainty" in err) == (2, True)
    assert not (tmp_path / "out.csv").exists()


def test_labels_typed_beside_unsplit_lines_are_told_of_their_delimiters(cli, log):
    cli("choose log.csv --rows 100 --out out.csv")
    header, *rows = pd.read_csv("out.csv").drop(columns="note").to_csv(index=False).splitlines()
    typed = "".join(f"{row};{log[1][row.split(',')[0].zfill(6)]}\n" for row in rows)
    Path("out.csv").write_text(f"{header};label\n{typed}")
    status, _, err = cli("check --reference out.csv")
    assert (status, "mix two delimiters" in err) == (2, True)
    Path("out.csv").write_text(f"{header}\n{typed.replace(',;', ',')}")  # as the message says
    assert cli("check --reference out.csv")[0] == 0
