"""Every offline command reads the same files, with flags or with a config."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.formats.senders import BODIES, message
from tests.formats.tools import TOOLS, saved
from tests.support import draw, write_table

COMMANDS = ["estimate --json", "replay --json --every 1000", "check --sample"]


@pytest.fixture
def own_names(tmp_path):
    rng = np.random.default_rng(0)
    for name, share in (("own.csv", 0.3), ("live.csv", 0.6)):
        scores, labels = draw(rng, [1 - share, share], 1000)
        features = {f"f{index}": rng.integers(9, size=1000) for index in range(12)}
        pd.DataFrame(features | {"paid": labels, "risk": scores[:, 1]}).to_csv(tmp_path / name)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_advice_is_the_whole_command(cli, own_names, command):
    status, _, err = cli(line := f"{command} live.csv --reference own.csv")
    line += " --label-column paid --score-column risk"
    assert (status, err.splitlines()[-1]) == (2, f"prevalence-monitor {line}")
    assert cli(line)[0] == 0


def test_flags_and_a_config_give_one_estimate(cli, own_names, tmp_path):
    model = "{reference: own.csv, input: {label: paid, scores: risk}}"
    (tmp_path / "own.yaml").write_text(f"models: {{a: {{reference: ref.csv}}, b: {model}}}")
    flags = "--reference own.csv --label-column paid --score-column risk"
    first, second = (
        json.loads(cli(f"estimate --json {how} live.csv")[1])["classes"]["1"]["prevalence"]
        for how in (flags, "--config own.yaml --model b")
    )
    assert first == second == pytest.approx(0.6, abs=0.05)


def test_options_may_stand_between_the_config_and_the_scores(cli, scores_file):
    scores_file((0.2, 500))
    assert cli("replay config.yaml --every 250 scores.csv")[0] == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("estimate scores.csv", "needs --config CONFIG, or --reference"),
        ("check", "needs a CONFIG, or --reference"),
        ("check config.yaml --label-column y", "--label-column is for running without a config"),
    ],
)
def test_a_command_takes_flags_or_a_config(cli, line, words):
    status, _, err = cli(line)
    assert (status, words in err) == (2, True)


def test_a_reference_of_hard_labels_is_refused_against_probabilities(cli, scores_file, tmp_path):
    scores_file((0.4, 500))
    scores, labels = draw(np.random.default_rng(0), [0.8, 0.2], 1000)
    write_table(tmp_path / "hard.csv", ["ok", "fraud"], scores.round(), labels)
    status, _, err = cli("estimate --reference hard.csv scores.csv")
    assert (status, "all 0 or 1" in err) == (2, True)
    assert cli("estimate --reference hard.csv hard.csv")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("command", ["estimate", "estimate --json", "check --sample"])
def test_each_file_gets_one_line_in_any_locale(cli, scores_file, command):
    scores_file((0.2, 200), labelled=True, segment=["Li\xe8ge"] * 200)
    script = "import sys; from monitor.cli import main; sys.exit(main())"
    words = shlex.split(f"{command} scores.csv --reference ref.csv")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [sys.executable, "-c", script, *words],
        capture_output=True,
        text=True,
        env=os.environ | ascii_only,
        check=True,
    )
    reference, scores = done.stderr.splitlines()
    assert "['p_ok', 'p_fraud'] as the scores of ['ok', 'fraud']" in reference
    assert "left aside without --label-sampling" in scores


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_every_layout_gives_one_estimate(cli, tmp_path, seed):
    rng, names = np.random.default_rng(seed), ["cat", "dog", "sea lion"]
    write_table(tmp_path / "three.csv", names, *draw(rng, [0.5, 0.3, 0.2], 600))
    scores, labels = draw(rng, [0.2, 0.3, 0.5], 300)
    estimates = []

    def estimate(path):
        status, out, err = cli(f"estimate --json --reference three.csv {path}")
        assert status == 0, err
        report = json.loads(out)
        estimates.append([report["rows"], *(report["classes"][n]["prevalence"] for n in names)])

    for write in TOOLS.values():
        order = rng.permutation(3)
        shuffled = [names[index] for index in order], scores[:, order], order.argsort()[labels]
        estimate(saved(tmp_path, write, *shuffled))
    for sender, write in BODIES.items():
        if sender != "V2, binary":
            (tmp_path / "body").write_bytes(message(write(names, scores.tolist())).body)
            estimate("body")
    np.testing.assert_allclose(estimates, [estimates[0]] * len(estimates), atol=1e-4)
    assert estimates[0][0] == 300


@pytest.mark.parametrize(
    "command", [*COMMANDS, "estimate --by 1d", "choose --rows 9 --out out.csv"]
)
def test_what_is_left_of_a_mostly_unusable_file_gives_no_figure(cli, scores_file, command):
    for bad, status in ((240, 0), (260, 2)):
        weights = ["heavy"] * bad + [1] * (500 - bad)
        scores_file((0.2, 500), sample_weight=weights, timestamp=["2026-03-01"] * 500)
        result = cli(f"{command} scores.csv --reference ref.csv")
        assert result[0] == status
    assert "260 of 500 rows are unusable" in result[2]


def test_rows_of_another_version_do_not_make_a_file_unusable(cli, scores_file, tmp_path):
    scores_file((0.2, 900), version=["old", "old", "new"] * 300)
    (tmp_path / "config.yaml").write_text("models: {m: {reference: ref.csv, version: new}}")
    assert json.loads(cli("estimate --json --config config.yaml scores.csv")[1])["rows"] == 300


def test_periods_name_the_column_that_holds_dates(cli, scores_file):
    scores_file((0.2, 400), count=range(400), day=["2026-03-01", "2026-03-02"] * 200)
    status, _, err = cli(line := "estimate --json --by 1d --reference ref.csv scores.csv")
    assert (status, "--timestamp-column day" in err) == (2, True)
    out = cli(f"{line} --timestamp-column day")[1]
    assert [json.loads(each)["rows"] for each in out.splitlines()] == [200, 200]
