"""Periods through each interface: a data frame, the command and the daemon."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import monitor
from tests.daemon.daemons import next_report, refusal
from tests.support import RunningDaemon, draw, run_command

SHARES, SEGMENTS = (0.1, 0.1, 0.3), ("=1+1", "ünïon")
MONDAY = (today := datetime.now(UTC).date()) - timedelta(today.weekday() + 21)


def table(rng, share, rows):
    scores, labels = draw(rng, [1 - share, share], rows, prior=[0.9, 0.1])
    return pd.DataFrame(
        {"label": np.take(["ok", "fraud"], labels), "p_ok": scores[:, 0], "p_fraud": scores[:, 1]}
    )


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(0)
    live = pd.concat([table(rng, share, 7000) for share in SHARES], ignore_index=True)
    live["timestamp"] = pd.Timestamp(MONDAY, tz=UTC) + pd.to_timedelta(live.index * 86.4, "s")
    live["segment"] = SEGMENTS * 10_500
    return live.drop(columns="label").sample(frac=1, random_state=0), table(rng, 0.1, 5000)


@pytest.fixture(scope="module")
def files(frames, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("track") / name for name in ("scores.csv", "holdout.csv")]
    for frame, path in zip(frames, paths, strict=True):
        frame.to_csv(path, index=False)
    return paths


@pytest.fixture(scope="module")
def weekly(frames):
    return monitor.track(*frames, by="1w")


@pytest.mark.parametrize("join", [pl.concat_list, pl.concat_arr])
def test_a_lazy_polars_frame_of_whole_rows_by_a_timedelta(frames, weekly, join):
    live = pl.from_pandas(frames[0]).select("timestamp", "segment", scores=join("p_ok", "p_fraud"))
    found = monitor.track(live.lazy(), frames[1], by=pd.Timedelta("7D"))
    assert found["prevalence"].to_list() == pytest.approx(weekly["prevalence"].tolist())


def test_a_timedelta_must_be_whole_days(frames):
    with pytest.raises(ValueError, match="no period"):
        monitor.track(*frames, by=timedelta(hours=36))


def test_a_frame_gives_each_period_segment_and_class(weekly):
    assert (len(weekly), list(weekly.columns[:4])) == (
        18,
        ["start", "segment", "class", "prevalence"],
    )
    fraud = weekly.query("segment == '' and `class` == 'fraud'")
    assert [start.date() for start in fraud["start"]] == [
        MONDAY + timedelta(7 * n) for n in range(3)
    ]
    assert fraud["prevalence"].tolist() == pytest.approx(SHARES, abs=0.015)
    assert fraud["change"].tolist() == pytest.approx([np.nan, 0, 0.2], abs=0.02, nan_ok=True)
    assert (fraud["change_lower"] > 0).tolist() == [False, False, True]


def test_polars_and_a_path_give_the_same(frames, files, weekly):
    found = monitor.track(pl.from_pandas(frames[0]), files[1], by="1w")
    assert (type(found), found["change"].null_count()) == (pl.DataFrame, 6)
    assert found["start"].to_list() == weekly["start"].tolist()
    assert found["prevalence"].to_list() == pytest.approx(weekly["prevalence"].tolist(), abs=1e-5)


def test_times_may_be_the_index(frames, weekly):
    live = frames[0].set_index(pd.to_datetime(frames[0]["timestamp"]).rename("at"))
    assert monitor.track(live.drop(columns="timestamp"), frames[1], "1w").equals(weekly)


def test_settings_are_a_models_config_keys(frames):
    live = frames[0].rename(columns={"timestamp": "seen"})
    found = monitor.track(live, frames[1], input={"timestamp": "seen"}, timezone="Asia/Tokyo")
    assert {(start.hour, str(start.tz)) for start in found["start"]} == {(0, "Asia/Tokyo")}
    with pytest.raises(ValueError, match="Did you mean 'timezone'"):
        monitor.track(*frames, timzone="UTC")
    with pytest.raises(ValueError, match="no row has a time"):
        monitor.track(live.drop(columns="seen"), frames[1])
    with pytest.raises(ValueError, match="day and month are never guessed"):
        monitor.track(frames[0].assign(timestamp="01/02/2027"), frames[1])


def test_a_period_of_other_drift_says_so(frames, files, tmp_path):
    live = frames[0].copy()
    names = [name for name in live if name.startswith("p_")]
    live[names] = live[names].pow(0.3).div(live[names].pow(0.3).sum(axis=1), axis=0)
    live.to_csv(tmp_path / "drift.csv", index=False)
    said = run_command("estimate", "--reference", files[1], tmp_path / "drift.csv", "--by", "1w")
    assert "* In doubt" in said.stdout


def test_the_command_gives_the_same(files, weekly, tmp_path):
    command = ["estimate", "--reference", files[1], files[0], "--by", "1w"]
    lines = list(map(json.loads, run_command(*command, "--json").stdout.splitlines()))
    assert [line["segment"] for line in lines] == ["", *SEGMENTS] * 3
    found = [share["upper"] for line in lines for share in line["classes"].values()]
    assert found == pytest.approx(weekly["upper"].tolist(), abs=1e-5)
    text = run_command(*command, "--report", tmp_path / "out.html").stdout.splitlines()
    assert (len(text), text[6].split()[-1]) == (13, "up")
    assert " rose from " in text[0]
    assert "By week" in (tmp_path / "out.html").read_text()
    assert "Write 1d, 1w or 1mo" in refusal(run_command(*command[:-1], "1h"))


def test_the_daemon_gives_the_same_and_a_csv_in_which_names_stay_text(
    frames, files, weekly, tmp_path
):
    def periods(query):
        status, body = daemon.request(f"/v1/models/m/periods?{query}")
        return json.loads(body) if "csv" not in query else body.decode("utf-8-sig"), status

    live = frames[0].sort_values("timestamp")
    body = {
        "scores": live[["p_ok", "p_fraud"]].to_numpy().tolist(),
        "timestamp": [time.timestamp() for time in live["timestamp"]],
        "segment": live["segment"].tolist(),
    }
    with RunningDaemon(tmp_path, {"m": {"reference": files[1], "interval": "200ms"}}) as daemon:
        assert daemon.post("m", body)[1]["accepted"] == 21_000
        next_report(daemon, "m")
        daemon.kill()
        daemon.start()
        found = [
            share["upper"] for line in periods("by=1w")[0] for share in line["classes"].values()
        ]
        whole = weekly.query("segment == ''")
        assert ((whole["upper"] - found).abs() <= (whole["upper"] - whole["lower"]) / 8).all()
        second = f"start={MONDAY + timedelta(7)}&end={MONDAY + timedelta(14)}T00:00:00+00:00"
        assert [line["rows"] for line in periods(f"by=1d&{second}")[0]] == [1000] * 7
        rows = list(csv.DictReader(io.StringIO(periods("by=1w&segment=%3D1%2B1&format=csv")[0])))
        assert [(row["segment"], row["rows"]) for row in rows] == [("'=1+1", "3500")] * 6
        assert [periods(query)[1] for query in ("by=1h", "start=soon", "segment=x")] == [
            400,
            400,
            404,
        ]
        assert b"Download CSV" in daemon.request("/?update")[1]
