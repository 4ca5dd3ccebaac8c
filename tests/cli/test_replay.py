import json
import re
import tracemalloc

import numpy as np
import pytest

START = 1_900_000_000


def ticks(cli, options=""):
    status, out, err = cli(f"replay config.yaml scores.csv --json {options}")
    assert status == 0, err
    return [json.loads(line) for line in out.splitlines()]


def test_every_sets_the_pace(cli, scores_file):
    scores_file((0.2, 2000), (0.6, 2000), (0.2, 1250))
    reports = ticks(cli, "--every 500")
    assert [each["rows"] for each in reports] == [500, *[1000] * 10]
    assert "".join(str(int(each["shift"])) for each in reports) == "00001111100"
    assert reports[-1]["change_points"] == 2


def test_with_every_a_time_window_holds_whole_ticks(cli, scores_file, tmp_path):
    (tmp_path / "config.yaml").write_text("models: {m: {reference: ref.csv, window: 30s}}")
    scores_file((0.2, 1000))
    assert [each["rows"] for each in ticks(cli, "--every 200")] == [200, 400, 600, 600, 600]


def test_timestamps_set_the_pace_and_quiet_ticks_print_nothing(cli, scores_file, tmp_path):
    (tmp_path / "config.yaml").write_text("models: {m: {reference: ref.csv, window: 1m}}")
    scores_file((0.2, 600), timestamp=START + np.repeat([0, 5, 12, 3600], 150))
    assert [(each["time"], each["rows"]) for each in ticks(cli)] == [
        ("2030-03-17T17:46:45Z", 300),
        ("2030-03-17T17:46:52Z", 450),
        ("2030-03-17T18:46:40Z", 150),
    ]


@pytest.mark.parametrize("slip", [7200, 10**9])
@pytest.mark.parametrize("row", [0, 300, 598])
def test_one_wrong_timestamp_costs_only_its_row(cli, scores_file, row, slip):
    times = START + np.arange(600)
    times[row] += slip
    scores_file((0.2, 600), timestamp=times)
    reports = ticks(cli)
    assert (len(reports), reports[-1]["rows"]) == (60, 599)


def test_people_get_what_would_have_fired(cli, scores_file):
    scores_file((0.2, 2000), (0.6, 2000))
    out = cli("replay config.yaml scores.csv --every 500")[1]
    assert "row 2,500  Shift alert fired (fraud up). fraud is " in out
    assert re.search(r"You would have had 1 page:\n.*\nrow 2,500 +shift alert fired", out)
    assert "8 ticks: 0 unusual, 4 with a shift alert, 0 with misfit. Change points: 1." in out


def test_a_segments_page_is_dated_by_its_own_tick(cli, scores_file, tmp_path):
    model = "reference: ref.csv, alert: {segment_baselines: {eu: {ok: 0.8, fraud: 0.2}}}"
    (tmp_path / "config.yaml").write_text(f"models: {{m: {{{model}}}}}")
    segments = np.repeat(["eu", "us", "eu", "us"], [300, 1500, 100, 1100])
    parts = (0.2, 1800), (0.45, 100), (0.2, 1100)
    scores_file(*parts, timestamp=START + 3 * np.arange(3000), segment=segments)
    out = cli("replay config.yaml scores.csv")[1]
    found = re.search(r"(\S+)  Segment eu: shift alert fired.*had 1 page.* (\S+) +eu ", out, re.S)
    assert found[1] == found[2]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, "", "Add --every"),
        ({}, "--every 0", "1 or more"),
        ({}, "--every 5 --model x", "Pick one with --model"),
        ({"timestamp": START - 60 * np.arange(200)}, "", "oldest row first"),
        ({"timestamp": ["02/03/2027"] * 200}, "", "day"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, scores_file, columns, options, message):
    scores_file((0.2, 200), **columns)
    status, _, err = cli(f"replay config.yaml scores.csv {options}")
    assert status == 2
    assert message in err


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(cli, scores_file):
    path = scores_file((0.2, 25_000))
    header, _, body = path.read_text().partition("\n")
    assert ticks(cli, "--every 25000")  # loads the libraries
    path.write_text(f"{header}\n{body * 80}")
    tracemalloc.start()
    assert len(ticks(cli, "--every 25000")) == 80
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000 * 20  # the rows alone take 24 bytes each
