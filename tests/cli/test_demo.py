import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import COMMAND, free_port


@contextmanager
def demo_until_alert(command, folder):
    """The running demo's URL, and its lines up to the first alert."""
    address, lines = f"127.0.0.1:{free_port()}", []
    line = [command, "demo", "--listen", address]
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, text=True) as demo:
        try:
            while not lines or "SHIFT" not in lines[-1]:
                lines.append(demo.stdout.readline())
                assert lines[-1], lines
                assert len(lines) < 30, lines
            yield f"http://{address}/", lines
        finally:
            demo.send_signal(signal.SIGINT)
            demo.communicate(timeout=30)
    assert demo.returncode == 0


@pytest.mark.slow
def test_the_first_alert_comes_with_the_first_shift_and_nothing_is_left(tmp_path):
    with demo_until_alert(COMMAND, tmp_path) as (url, lines):
        assert url in "".join(lines)
    rows = [line.split() for line in lines if " to " in line and line.split()[0].endswith("s")]
    calm = [float(row[2].rstrip("%")) for row in rows if row[1] == "50%"]
    assert abs(calm[-1] - 50) < 5
    assert rows[-1][1] == "80%"
    assert not list(tmp_path.iterdir())
