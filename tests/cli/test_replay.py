import json
import re
import tracemalloc
from pathlib import Path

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
    assert "".join(str(int(each["shift"])) for each in reports) == "00001111000"
    assert reports[-1]["change_points"] == 2


def test_with_every_a_time_window_holds_whole_ticks(cli, scores_file, tmp_path):
    (tmp_path / "config.yaml").write_text("models: {m: {reference: ref.csv, window: 30s}}")
    scores_file((0.2, 1000))
    assert [each["rows"] for each in ticks(cli, "--every 200")] == [200, 400, 600, 600, 600]


def test_timestamps_set_the_pace_and_quiet_ticks_print_nothing(cli, scores_file, tmp_path):
    (tmp_path / "config.yaml").write_text("models: {m: {reference: ref.csv, window: 1m}}")
    scores_file((0.2, 600), timestamp=START + np.repeat([0, 5, 12, 3600], 150))
    assert [(each["time"], each["rows"]) for each in ticks(cli)] == [
        ("2030-03-17T17:46:50Z", 300),
        ("2030-03-17T17:47:00Z", 450),
        ("2030-03-17T18:46:50Z", 150),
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


def test_events_are_json_lines_with_a_time_or_else_a_row(cli, scores_file):
    scores_file((0.2, 2000), (0.6, 2000), (0.2, 2000), timestamp=START + np.arange(6000) / 50)
    timed, counted = (
        list(
            map(json.loads, cli(f"replay config.yaml scores.csv --events {every}")[1].splitlines())
        )
        for every in ("", "--every 500")
    )
    for events in (timed, counted):
        turns = [(each["segment"], each["alert"], each["event"]) for each in events]
        assert turns == [("", "shift", "fired"), ("", "shift", "cleared")]
        assert re.match(r"fraud is [56]\d\.\d% \(", events[0]["message"])
    assert [each["time"] for each in timed] == ["2030-03-17T17:47:30Z", "2030-03-17T17:48:10Z"]
    assert [(each["time"], each["row"]) for each in counted] == [(None, 2500), (None, 4500)]


@pytest.mark.parametrize(
    "command", ["replay config.yaml --every 500", "estimate --config config.yaml"]
)
def test_fail_on_gives_1_for_the_alerts_that_it_names(cli, scores_file, command):
    def status(alerts):
        return cli(f"{command} scores.csv --fail-on {alerts}")[0]

    scores_file((0.2, 2000), (0.6, 2000), (0.2, 2000))  # In a replay, it has cleared by the end.
    assert (status("Misfit,shift"), status("misfit,unusual")) == (1, 0)
    assert "failing on shift" in cli(f"{command} scores.csv --json --fail-on shift")[2]
    assert cli(f"{command} scores.csv")[0] == 0
    assert status("unusual") == 2  # It has not been learnt.
    assert "not tested for unusual" in cli(f"{command} scores.csv --fail-on misfit,unusual")[2]
    scores_file((0.2, 2000), temperature=4)
    assert status("misfit") == 1
    scores_file((0.2, 2000))
    assert status("shift,misfit,unusual") == 0
    with Path("scores.csv").open("a") as file:
        file.write("broken,row\n" * 100)
    assert status("shift") == 2
    scores_file((0.2, 20))
    assert status("shift") == 2
    with pytest.raises(SystemExit):
        status("shfit")


def test_a_segments_page_is_dated_by_its_own_tick(cli, scores_file, tmp_path):
    model = "reference: ref.csv, alert: {segment_baselines: {eu: {ok: 0.8, fraud: 0.2}}}"
    (tmp_path / "config.yaml").write_text(f"models: {{m: {{{model}}}}}")
    segments = np.repeat(["eu", "us", *["eu", "us"] * 100], [300, 1500, *[1, 11] * 100])
    parts = (0.2, 1800), *[(0.55, 1), (0.17, 11)] * 100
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
