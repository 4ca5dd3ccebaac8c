"""Large and costly bodies take bounded memory, and hold up no other model."""

import gzip
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.daemon.daemons import PLAIN, next_report
from tests.support import RunningDaemon, eventually

pytestmark = pytest.mark.slow

MB = 10**6


def memory(daemon, field):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", status)[1])


@pytest.mark.parametrize(("key", "row"), [(b"scores", b"[0.9,0.1]"), (b"score", b"0.1")])
def test_a_30_mb_body_with_one_id_takes_at_most_300_mb(tmp_path, key, row):
    rows = 30 * MB // (len(row) + 1)
    body = b'{"id":"batch","%b":[%b]}' % (key, b",".join([row] * rows))
    with RunningDaemon(tmp_path, {"m": PLAIN | {"labels": {"sampling": "random"}}}) as daemon:
        daemon.post("m", {"score": [0.1] * 200})
        next_report(daemon, "m")
        before, cap = memory(daemon, "VmRSS"), memory(daemon, "VmData") + 600 * MB
        resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (cap, cap))
        assert daemon.post("m", body) == (200, {"accepted": rows, "rejected": 0})
        assert next_report(daemon, "m")["rows"] == rows + 200
        assert memory(daemon, "VmHWM") - before < 300 * MB
        assert daemon.post("m", {"labels": {f"batch/{n}": "ok" for n in range(999)}}, "labels")[1][
            "joined"
        ]


def test_a_small_gzip_of_bad_lines_holds_up_no_other_model(tmp_path):
    lines = 300_000
    bad, good = gzip.compress(b"[2,2]\n" * lines), gzip.compress(b'{"score": 0.5}')
    with RunningDaemon(tmp_path, {"flooded": PLAIN, "other": PLAIN}) as daemon:
        with ThreadPoolExecutor(3) as pool:
            floods = [pool.submit(daemon.post, "flooded", bad) for _ in range(3)]
            eventually(lambda: daemon.metric("rejected_rows_total"))
            assert daemon.post("other", good)[1]["accepted"] == 1
            # It was answered while the flood was still being read.
            assert daemon.metric("rejected_rows_total") < 3 * lines
        assert [flood.result()[1]["rejected"] for flood in floods] == [lines] * 3
