"""Large and costly bodies take bounded memory, and hold up no other model."""

import gzip
import re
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


def test_large_bodies_for_several_models_take_the_memory_of_one(tmp_path):
    rows, names = 15 * MB // 10, "abcd"
    body = gzip.compress(b'{"id":"batch","scores":[%b]}' % b",".join([b"[0.9,0.1]"] * rows))
    with RunningDaemon(tmp_path, dict.fromkeys(names, PLAIN)) as daemon:
        before = memory(daemon, "VmRSS")
        with ThreadPoolExecutor(len(names)) as pool:
            answers = list(pool.map(lambda name: daemon.post(name, body), names))
        assert answers == [(200, {"accepted": rows, "rejected": 0})] * len(names)
        assert next_report(daemon, "a")["rows"] == rows
        assert memory(daemon, "VmHWM") - before < 850 * MB  # Parsed, each takes 250 MB.


def test_one_models_large_bodies_do_not_keep_anothers_waiting(tmp_path):
    rows = 200_000
    body = b'{"scores":[%b]}' % b",".join([b"[2.0,2.0]"] * rows)
    with (
        RunningDaemon(tmp_path, {"flooded": PLAIN, "other": PLAIN}) as daemon,
        ThreadPoolExecutor(20) as pool,
    ):
        floods = [pool.submit(daemon.post, "flooded", body) for _ in range(20)]
        eventually(lambda: daemon.metric("rejected_rows_total"))
        assert daemon.post("other", {"score": [0.125] * rows})[1]["accepted"] == rows
        assert not all(flood.done() for flood in floods)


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
