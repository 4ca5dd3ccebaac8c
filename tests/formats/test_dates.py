"""Dates as spreadsheets save them."""

import pandas as pd
import pytest

from monitor.errors import ScoreError
from monitor.formats.schema import Schema
from monitor.formats.tables import table
from monitor.formats.tables.scores import read_scores

TIMES = pd.date_range("2026-11-10", periods=100, freq="90min", tz="UTC")


def read(path, cells):
    pd.DataFrame({"timestamp": cells, "ok": 0.9, "fraud": 0.1}).to_csv(path, index=False)
    (batch,) = read_scores(path, Schema(("ok", "fraud")))
    return batch


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %H:%M:%S",
        "%-m/%-d/%Y %-I:%M %p",
        "%d-%m-%Y %H:%M",
        "%d.%m.%Y %R",
    ],
)
def test_a_day_past_the_twelfth_shows_the_order(tmp_path, form):
    batch = read(tmp_path / "s.csv", TIMES.strftime(form))
    assert batch.times.tolist() == [time.timestamp() for time in TIMES]


@pytest.mark.parametrize("cells", [["10/11/2026", "11/11/2026"], ["13/11/2026", "11/13/2026"]])
def test_the_order_is_never_guessed(tmp_path, cells):
    batch = read(tmp_path / "s.csv", cells)
    assert len(batch) == 0
    assert "never guessed" in batch.rejections[0].detail


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parts"])
def test_the_whole_file_shows_the_order(tmp_path, monkeypatch, form, kind):
    monkeypatch.setattr(table, "BLOCK_BYTES", 2000)
    times = pd.date_range("2025-12-01", "2025-12-14", freq="10min", tz="UTC")
    frame, path = (
        pd.DataFrame({"timestamp": times.strftime(form), "ok": 0.9, "fraud": 0.1}),
        tmp_path / "s",
    )
    if kind == "parts":
        path.mkdir()
        frame[:100].to_parquet(path / "0")
        frame[100:].to_parquet(path / "1")
    else:
        path.write_text(
            frame.to_csv() if kind == "csv" else frame.to_json(orient="records", lines=True)
        )
    batches = list(read_scores(path, Schema(("ok", "fraud"))))
    assert len(batches) > 1
    assert [time for batch in batches for time in batch.times] == [t.timestamp() for t in times]


@pytest.mark.parametrize("length", ["Y", "Q", "M", "W", "D", "h", "min"])
@pytest.mark.parametrize("kind", ["frame", "parquet"])
def test_a_pandas_period_is_its_start(tmp_path, length, kind):
    periods = pd.Series([*TIMES.tz_localize(None), None]).dt.to_period(length)
    source = pd.DataFrame({"timestamp": periods, "ok": 0.9, "fraud": 0.1})
    if kind == "parquet":
        source.to_parquet(source := tmp_path / "s.parquet")
    (batch,) = read_scores(source, Schema(("ok", "fraud")))
    assert batch.times[:-1].tolist() == [each.start_time.timestamp() for each in periods[:-1]]
    assert pd.isna(batch.times[-1])


def test_a_fiscal_period_is_refused():
    frame = pd.DataFrame(
        {"timestamp": pd.period_range("2026", periods=3, freq="Q-MAR"), "score": 0.5}
    )
    with pytest.raises(ScoreError, match="to_timestamp"):
        list(read_scores(frame, Schema(("0", "1"), "1")))


@pytest.mark.parametrize("cell", ["2026-02", "2026/2", "1 Feb 2026"])
def test_a_month_or_a_day_is_its_start(tmp_path, cell):
    assert read(tmp_path / "s.csv", [cell]).times[0] == pd.Timestamp("2026-02-01T00Z").timestamp()
