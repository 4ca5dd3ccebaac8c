import json

import numpy as np
import pytest

from tests.support import dataset, draw, write_table

ESTIMATE = "estimate --reference ref.csv scores.csv"


def test_every_row_counts_whatever_its_time_or_place(cli, scores_file, tmp_path):
    scores_file((0, 1600), (1, 400), timestamp=["1999-01-01", "2999-01-01", "02/03/04", ""] * 500)
    status, out, _ = cli(f"{ESTIMATE} --json")
    report = json.loads(out)
    assert (status, report["state"], report["rows"], report["shift"]) == (0, "ok", 2000, False)
    assert report["classes"]["fraud"]["prevalence"] == pytest.approx(0.2, abs=0.02)
    assert {path.name for path in tmp_path.iterdir()} == {"ref.csv", "scores.csv", "config.yaml"}


def test_people_get_the_message_and_the_rejections(cli, scores_file):
    path = scores_file((0.6, 2000))
    path.write_text(path.read_text() + "40,60\n")
    status, out, err = cli(ESTIMATE)
    assert status == 0
    assert out.startswith("Shift: fraud is ")
    assert float(out.split()[3].rstrip("%")) == pytest.approx(60, abs=3)
    assert "line 2002" in err
    assert "percentages" in err


def test_a_file_has_no_newest_rows(cli, scores_file):
    scores_file((0.2, 1000), (0.9, 1000))
    share = json.loads(cli(f"{ESTIMATE} --json")[1])["classes"]["fraud"]
    assert (share["shift"], share["recent"]) == (True, share["prevalence"])


def test_label_cells_feed_the_audit_and_leave_emq_alone(cli, scores_file):
    scores_file((0.6, 2000), labelled=True)
    plain, audited = (
        json.loads(cli(f"{ESTIMATE} --json {more}")[1])["classes"]["fraud"]
        for more in ("", "--label-sampling random")
    )
    assert (plain["audited"], plain["emq"]) == (None, audited["emq"])
    assert audited["audited"] == pytest.approx(0.6, abs=0.03)


def test_the_training_prior_is_the_baseline_and_leaves_the_estimate_alone(cli, scores_file):
    scores_file((0.6, 4000))
    report = json.loads(cli(f"{ESTIMATE} --json --training-prior fraud=0.6,ok=0.4")[1])
    assert (report["shift"], report["classes"]["fraud"]["training_prior"]) == (False, 0.6)
    assert report["classes"]["fraud"]["prevalence"] == pytest.approx(0.6, abs=0.03)


def test_eight_rows_give_no_number(cli, scores_file):
    scores_file((0.5, 8))
    report = json.loads(cli(f"{ESTIMATE} --json")[1])
    assert (report["state"], report["classes"]["ok"]["prevalence"]) == ("too_few_rows", None)


def test_a_name_cannot_steer_the_terminal(cli, scores_file):
    scores_file((0.2, 200), segment=["a\x1b[2Jb"] * 200)
    out = cli(ESTIMATE)[1]
    assert "\x1b" not in out
    assert "a\\x1b[2Jb" in out


def test_swapped_columns_are_named(cli, scores_file, tmp_path):
    scores_file((0.2, 500))
    scores, labels = draw(np.random.default_rng(0), [0.5, 0.5], 1000)
    write_table(tmp_path / "ref.csv", ["ok", "fraud"], scores, 1 - labels)
    status, _, err = cli(ESTIMATE)
    assert (status, "swapped" in err) == (2, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimate --reference gone.csv scores.csv", "gone.csv: No such file"),
        ("estimate --reference ref.csv gone.csv", "gone.csv: No such file"),
        ("estimate --reference ref.csv logits.csv", "logits"),
        (f"{ESTIMATE} --training-prior ok=0.9,fraud=0.2", "training_prior sums to 1.1"),
        (f"{ESTIMATE} --training-prior ok=0.9,froud=0.1", "froud"),
        (f"{ESTIMATE} --training-prior 0.9,0.1", "as in ok=0.98,fraud=0.02"),
        (f"{ESTIMATE} --report scores.csv", "Name an .html file"),
        ("run", "needs a CONFIG"),
        ("run config.yaml --model x", "--model is for running without a config"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, scores_file, tmp_path, line, message):
    scores_file((0.5, 200))
    (tmp_path / "logits.csv").write_text("ok,fraud\n2.5,-1\n")
    status, out, err = cli(line)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("name", ["cifar10_alexandari", "letter_rf", "mammography_hgb_balanced"])
def test_real_pools_are_estimated_within_a_point(cli, name):
    folder = dataset(name)
    line = f"estimate --reference {folder}/reference.csv.gz {folder}/pool.csv.gz --json"
    report = json.loads(cli(f"{line} --label-sampling random")[1])
    assert (report["shift"], report["misfit"]) == (False, False)
    for share in report["classes"].values():
        assert share["prevalence"] == pytest.approx(share["audited"], abs=0.01)
