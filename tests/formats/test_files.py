"""Files of scores."""

import gzip
import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from monitor import limits
from monitor.config.inputs import InputConfig
from monitor.errors import ScoreError
from monitor.formats.tables import table
from monitor.formats.tables.files import count_rows
from monitor.formats.tables.scores import read_scores
from tests.formats.senders import SUFFIXES, capture, lines, write_file
from tests.formats.test_decode import SCHEMA, SIX


def joined(batches, column):
    return np.concatenate([getattr(batch, column) for batch in batches]).tolist()


def faults(batches):
    return sorted((each.detail, each.reason) for batch in batches for each in batch.rejections)


def read_text(folder, text, schema=SCHEMA, name="scores.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_scores(folder / name, schema))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_gives_the_same_rows(tmp_path, suffix):
    columns = {
        "p_fraud": [0.25, None, 1.0, 0.5],
        "note": ["a", "b", "c", "d"],
        "p_ok": [0.75, 0.5, 0.0, 0.5],
        "timestamp": ["2027-01-02T06:00:00Z", None, None, None],
        "segment": ["no", "x", None, "x"],
        "id": [2**60 + 1, 2, None, 4],
        "label": [None, "ok", "fraud", "ok"],
        "version": [7, 7, None, 8],
    }
    path = write_file(tmp_path / f"it's [a] *{suffix}", columns)
    batches = list(read_scores(path, SCHEMA))
    assert joined(batches, "scores") == [[0.75, 0.25], [0, 1]]
    np.testing.assert_array_equal(joined(batches, "times"), [SIX, np.nan])
    assert joined(batches, "segments") == ["no", ""]
    assert joined(batches, "ids") == [str(2**60 + 1), ""]
    assert joined(batches, "truths") == ["", "fraud"]
    assert joined(batches, "origins") == [0, 0]
    unit, header = "row" if "parquet" in suffix else "line", "sv" in suffix
    places = [(detail.partition(":")[0], reason) for detail, reason in faults(batches)]
    assert places == [
        (f"{unit} {2 + header}", "not_a_number"),
        (f"{unit} {4 + header}", "wrong_version"),
    ]
    assert count_rows(path) == 4


@pytest.mark.parametrize("suffix", [".csv", ".jsonl.gz", ".parquet"])
def test_a_long_file_comes_in_order_and_in_chunks(tmp_path, suffix):
    scores = np.random.default_rng(0).random(130_000)
    scores[-2] = -1
    path = write_file(
        tmp_path / f"long{suffix}", {"score": scores.tolist(), "segment": ["eu"] * 130_000}
    )
    batches = list(read_scores(path, SCHEMA))
    assert len(batches) > 1
    kept = np.concatenate([batch.scores[:, 1] for batch in batches])
    np.testing.assert_array_equal(kept, scores[scores >= 0].astype(np.float32))
    assert f" {129_999 + (suffix == '.csv')}: " in faults(batches)[0][0]
    assert count_rows(path) == pytest.approx(130_000, rel=0.15)


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(rows):
        path = tmp_path / "scores.csv"
        path.write_text("score,note\n" + f"0.5,{'x' * 200}\n" * rows)
        tracemalloc.start()
        try:
            assert sum(map(len, read_scores(path, SCHEMA))) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) * 1.5 > peak(100_000)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffp_ok,p_fraud,segment\r\n0.75,0.25,eu\r\n0.5,0.5,\r\n",
        "p_ok,p_fraud,segment\r0.75,0.25,eu\r0.5,0.5,",
        "sep=;\np_ok;p_fraud;segment\n0,75;0,25;eu\n0,5;0,5;\n",
        "Scores,,\nfrom May,,\n,,\np_ok,p_fraud,segment\n0.75,0.25,eu\n,,\n\n0.5,0.5\n,,\n",
        " P_OK , P_Fraud , Segment \n .75 , 2.5E-1 , eu \n+0.5,0.50,\n",
        '"","ok","fraud","segment"\n"1","0.75","0.25", "eu"\n"2","0.5","0.5",""\n',
        "ok|fraud|segment\n75%|25.0 %|eu||\nok|fraud|segment\n50%|50%|\n",
        'note,score,segment\n"two\nlines, ""quoted""",0.25,eu\n5" disk,0.5,\n',
        b"note,score,segment\ncaf\xe9,0.25,eu\n,0.5,\n",
        'scores,segment\n"[0.75, 0.25]",eu\n"{""fraud"": 0.5, ""ok"": 0.5}",\n',
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    batches = read_text(tmp_path, text)
    assert not faults(batches)
    assert joined(batches, "scores") == [[0.75, 0.25], [0.5, 0.5]]
    assert joined(batches, "segments") == ["eu", ""]


def test_a_broken_line_spoils_only_itself(tmp_path):
    batches = read_text(tmp_path, 'score,note\n0.25,"a\nb"\n0.1,a,b\n0.1,"open\n0.5,\n')
    assert joined(batches, "scores") == [[0.75, 0.25], [0.5, 0.5]]
    places = [(detail[:6], reason) for detail, reason in faults(batches)]
    assert places == [("line 4", "wrong_width"), ("line 5", "malformed")]


@pytest.mark.parametrize("shift", range(4))
def test_a_quoted_cell_may_span_two_chunks(tmp_path, monkeypatch, shift):
    monkeypatch.setattr(table, "BLOCK_BYTES", 8000)
    text = f"score,note\n0.25,{'x' * 5 * shift}\n" + '0.25,"a\n0.9,b\n0.9,c"\n' * 2000 + "bad,\n"
    batches = read_text(tmp_path, text)
    assert len(batches) > 2
    assert joined(batches, "scores") == [[0.75, 0.25]] * 2001
    assert faults(batches)[0][0].startswith("line 6003: ")


def test_a_log_of_bodies(tmp_path):
    bodies = [{"scores": [[0.75, 0.25]] * 2}, capture(b"0.5", "CSV"), {"labels": {"e1": "ok"}}]
    batches = read_text(tmp_path, b"\xef\xbb\xbf" + lines(bodies) + b'\n{"sco', name="log")
    assert joined(batches, "scores") == [[0.75, 0.25], [0.75, 0.25], [0.5, 0.5]]
    assert batches[0].labels == ((0, "e1", "ok", False),)
    assert faults(batches)[0][0].startswith("line 5: not valid JSON")


@pytest.mark.parametrize(
    "text", ['{\r "scores": [\r  [0.75, 0.25]\r ]\r}\r', '[\n{"ok": 0.75, "fraud": 0.25}\n]']
)
def test_one_body_over_many_lines(tmp_path, text):
    batches = read_text(tmp_path, text, name="sample.json")
    assert not faults(batches)
    assert joined(batches, "scores") == [[0.75, 0.25]]


def test_columns_mapped_in_the_config(tmp_path):
    settings = InputConfig(names={"ok": "a", "fraud": "b"}, timestamp="at", label="truth")
    text = f"b,a,at,label,truth\n0.25,0.75,{SIX},fraud,ok\n"
    (batch,) = read_text(tmp_path, text, replace(SCHEMA, input=settings))
    assert (batch.scores.tolist(), batch.times[0], batch.truths[0]) == ([[0.75, 0.25]], SIX, "ok")


@pytest.mark.parametrize(
    ("zone", "stamp"),
    [
        (UTC, datetime(2027, 1, 2, 6)),
        (ZoneInfo("Asia/Tokyo"), datetime(2027, 1, 2, 15)),
        (ZoneInfo("Asia/Tokyo"), datetime(2027, 1, 2, 6, tzinfo=UTC)),
    ],
)
def test_parquet_types(tmp_path, zone, stamp):
    columns = {"scores": [[0.75, 0.25], [1, 0]], "timestamp": [stamp, None], "label": [None, 1.0]}
    schema = replace(SCHEMA, classes=("0", "1"), positive="1", timezone=zone)
    (batch,) = read_scores(write_file(tmp_path / "a.parquet", columns), schema)
    assert (batch.scores.tolist(), batch.truths.tolist()) == ([[0.75, 0.25], [1, 0]], ["", "1"])
    np.testing.assert_array_equal(batch.times, [SIX, np.nan])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"p_ok,other\n1,2\n", "no column 'p_fraud' among"),
        (b"0.7,0.2,0.1\n", "no header"),
        (b"score,score\n0.1,0.2\n", "two columns are named 'score'"),
        ("score\n0.5\n".encode("utf-16"), "UTF-8"),
        (b"PK\x03\x04", "workbook"),
        (b"SQLite format 3\0\x10\0", "an SQLite database, which is not read"),
        (b"PAR1 and no more", "Parquet"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        (b"score,timestamp\n0.5,46389.25\n", "spreadsheet"),
    ],
)
def test_a_file_that_cannot_be_read(tmp_path, content, words):
    with pytest.raises(ScoreError, match=rf"scores\.csv: .*{words}"):
        read_text(tmp_path, content)


def test_a_class_that_first_scores_late_in_the_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_BYTES", 2000)
    with pytest.raises(ScoreError, match="'p_spam' holds the scores of a class"):
        read_text(tmp_path, "p_ok,p_fraud,p_spam\n" + "0.5,0.5,0\n" * 500 + "0.1,0.1,0.8\n")


def test_a_missing_file(tmp_path):
    assert count_rows(tmp_path / "absent.csv") is None
    with pytest.raises(ScoreError, match=r"absent\.csv: No such file"):
        list(read_scores(tmp_path / "absent.csv", SCHEMA))


def test_a_field_can_be_left_unread(tmp_path):
    text = "score,timestamp\n0.5,01/02/2027\n"
    assert faults(read_text(tmp_path, text))[0][1] == "bad_timestamp"
    assert joined(read_text(tmp_path, text, SCHEMA.without("timestamp")), "scores") == [[0.5, 0.5]]


@pytest.mark.parametrize("name", ["scores.csv", "scores.csv.gz", "scores.jsonl.gz"])
def test_a_line_over_the_limit_is_refused_without_being_read(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "BODY_BYTES", 2 * 2**20)
    start = b"score\n0.5\n" if "csv" in name else b'{"score": 0.5}\n' * 2
    if name.endswith(".gz"):  # a gigabyte
        content = gzip.compress(start) + gzip.compress(b"7" * 2**20) * 1024
    else:
        content = start + b"7" * 40 * 2**20
    (tmp_path / name).write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ScoreError, match="line 3 is over 2 MB"):
            list(read_scores(tmp_path / name, SCHEMA))
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()
