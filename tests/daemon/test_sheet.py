"""A reviewer's filled sheet, posted as it was saved."""

from tests.daemon.daemons import batch, referenced
from tests.support import RunningDaemon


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
