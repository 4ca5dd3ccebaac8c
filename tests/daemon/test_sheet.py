"""A reviewer's filled sheet, posted as it was saved."""

import csv
import io
import json
import time

import pytest

from tests.daemon.daemons import batch, referenced
from tests.formats.test_multi_label import table
from tests.support import RunningDaemon, eventually


def test_a_filled_sheet_joins_its_rows(tmp_path):
    model = referenced(tmp_path, labels={"sampling": "random"})
    saved = "id;timestamp;segment;label\r\n'-a;;;Fraud\r\nb;;;\r\nc;;;frod\r\n".encode("utf-16")
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        daemon.post("m", batch(0.2, 3, id=["-a", "b", "c"]))
        status, answer = daemon.post("m", saved, "labels")
        assert (status, answer["joined"], answer["waiting"], answer["rejected"]) == (200, 1, 0, 1)
        assert "'frod' is none of the classes" in answer["reasons"][0]
        assert daemon.post("m", b"id,verdict\na,ok\n", "labels")[0] == 400
        assert not daemon.metric("rejected_rows_total")


# Ids, and what Excel would save if it took them for values.
SPOILT = {"007": "7", "1e5": "1.00E+05", "=x": "#NAME?", "12345678901234567890": "1.23457E+19"}
SPOILT |= {
    "3-4": "4-Mar",
    "MAR1": "1-Mar",
    "true": "TRUE",
    "1.50": "1.5",
    "+5": "5",
    "-x": "#NAME?",
}
ODD_IDS = [*SPOILT, "'007", "'=x", "'a", 'a,"b";c', "é", "17", "NA", "order-17"]
EVERY_ROW = {"sampling": "queue", "per_day": 10**6, "judge_per_day": 10**6}


def begin(daemon, body, label):
    """The queue draws few rows until some time has passed."""
    daemon.post("m", body | {"timestamp": time.time() - 600, "label": label})


def download(daemon, route):
    status, body = daemon.request(f"/v1/models/m/{route}")
    assert status == 200, body
    return list(csv.reader(body.decode("utf-8-sig").splitlines()))


def saved(rows):
    text = io.StringIO()
    csv.writer(text, delimiter=";").writerows(
        [SPOILT.get(cell, cell) for cell in row] for row in rows
    )
    return text.getvalue().encode()


def test_the_queue_goes_through_a_spreadsheet_and_its_labels_can_be_read_back(tmp_path):
    with RunningDaemon(tmp_path, {"m": referenced(tmp_path, labels=EVERY_ROW)}) as daemon:
        begin(daemon, batch(0.2, 1), "ok")
        daemon.post("m", batch(0.2, len(ODD_IDS), id=ODD_IDS, segment="=eu"))
        header, *rows = download(daemon, "queue?format=csv")
        assert header == ["id", "timestamp", "segment", "label"]
        assert {(row[2], row[3]) for row in rows} == {("'=eu", "")}
        assert {"17", "order-17"} < {row[0] for row in rows}
        assert daemon.metric("queue_rows") == len(ODD_IDS)
        assert b"queue?format=csv" in daemon.request("/")[1]

        filled = saved([header, *([*row[:3], "fraud"] for row in rows)])
        assert daemon.post("m", filled, "labels")[1]["joined"] == len(ODD_IDS)
        assert download(daemon, "queue?format=csv") == [header]
        daemon.post("m", {"labels": {"007": "unsure"}}, "labels")
        labels = dict.fromkeys(ODD_IDS, "fraud") | {"007": "unsure"}
        assert json.loads(daemon.request("/v1/models/m/labels")[1]) == {"labels": labels}
        assert len(download(daemon, "labels?format=csv")) == len(ODD_IDS) + 1
        eventually(lambda: daemon.metric("replaced_labels_total") == 1)

        assert download(daemon, "queue?format=csv&for=judge")[0][-1] == "judge_label"
        assert daemon.request("/v1/models/m/queue?format=xlsx")[0] == 400


def test_only_labels_of_drawn_rows_are_answered_as_joined(tmp_path):
    with RunningDaemon(
        tmp_path, {"m": referenced(tmp_path, labels={"sampling": "queue"})}
    ) as daemon:
        ids = [f"order-{row}" for row in range(2000)]
        daemon.post("m", batch(0.2, 2000, id=ids))
        drawn = len(download(daemon, "queue?format=csv")) - 1
        answer = daemon.post("m", {"labels": dict.fromkeys([*ids, "later"], "ok")}, "labels")[1]
        assert answer == {"joined": drawn, "not_drawn": 2000 - drawn, "waiting": 1, "rejected": 0}
        assert b"judge_per_day" in daemon.request("/v1/models/m/queue?for=judge")[1]


def test_a_multi_label_sheet_has_a_column_for_each_class(tmp_path):
    table().to_csv(tmp_path / "reference.csv", index=False)
    model = {"reference": "reference.csv", "labels": EVERY_ROW, "interval": "100ms"}
    with RunningDaemon(tmp_path, {"m": model}) as daemon:
        begin(daemon, {"scores": {"toxic": 0.5}}, {"toxic": True})
        daemon.post("m", {"scores": {"toxic": 0.5, "self-harm": 0.1, "spam": 0.9}, "id": "007"})
        header, row = download(daemon, "queue?format=csv")
        assert header[3:] == ["label_toxic", "label_self-harm", "label_spam"]
        filled = [header, [*row[:3], "1", "unsure", "0"]]
        assert daemon.post("m", saved(filled), "labels")[1]["joined"] == 1
        assert download(daemon, "labels?format=csv") == filled
        label = {"toxic": True, "self-harm": "unsure", "spam": False}
        assert json.loads(daemon.request("/v1/models/m/labels")[1]) == {"labels": {"007": label}}


@pytest.mark.parametrize(
    ("model", "sheet", "taken"),
    [
        ("one", "id,label\na,fraud\nb,\nc,Fraud\nd,\n", "with empty cells between"),
        ("one", "id,label\na,ok\n,\nb,ok\nc,\nd,\n", 2),
        ("one", "id,label\na,ok\nb,\nc,fraud\n", 2),
        ("many", "id,label_toxic,label_spam\na,1,\nb,,1\nc,,\n", "with empty cells between"),
        ("many", "id,label_toxic,label_spam\na,0,\nb,0,\nc,,\n", 2),
        ("many", "id,label_toxic,label_spma\na,1,0\n", "Write 'spam'"),
    ],
)
def test_a_sheet_that_would_mislead_is_refused(both_kinds, model, sheet, taken):
    answer = both_kinds.post(model, sheet.encode(), "labels")[1]
    assert answer["waiting"] == taken if type(taken) is int else taken in str(answer)


@pytest.fixture(scope="module")
def both_kinds(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("sheets"), {"sampling": "random"}
    table().to_csv(folder / "many.csv", index=False)
    many = {"reference": "many.csv", "labels": labels}
    with RunningDaemon(folder, {"one": referenced(folder, labels=labels), "many": many}) as daemon:
        yield daemon
