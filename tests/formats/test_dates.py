"""Dates as spreadsheets save them."""

import pandas as pd
import pytest

from monitor.formats.schema import Schema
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
