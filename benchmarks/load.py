"""Drives a daemon on loopback with wrk, and reads what that costs it."""

import asyncio
import json
import os
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop

from tests.support import draw, program, write_table

# Cycles through the bodies, and writes a fresh number over each run of twelve @s.
SCRIPT = """
local bodies, sent = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local path, body = line:match("^(%S+) (.*)$")
    local request = wrk.format("POST", path, {["Content-Type"] = "application/json"}, body)
    local before, after = request:match("^(.-)@@@@@@@@@@@@(.*)$")
    table.insert(bodies, {before or request, after})
  end
end
function request()
  sent = sent + 1
  local body = bodies[sent % #bodies + 1]
  return body[2] and body[1] .. string.format("%012d", sent) .. body[2] or body[1]
end
"""
FRESH_ID = "@" * 12


def reference(folder, classes, seed=0):
    """The settings of a model with a generated reference."""
    scores, labels = rows(classes, max(5000, 100 * classes), seed=seed)
    names = [f"c{index}" for index in range(classes)]
    return {"reference": write_table(folder / f"{classes}-{seed}.csv", names, scores, labels)}


def rows(classes, count, seed=1, mix=None):
    mix = np.full(classes, 1 / classes) if mix is None else mix
    scores, labels = draw(np.random.default_rng(seed), mix, count)
    return scores.round(6), labels


def bodies(scores, per_body, **fields):
    starts = range(0, len(scores), per_body)
    return [{"scores": scores[at : at + per_body].tolist(), **fields} for at in starts]


@contextmanager
def wrk(folder, url, bodies, seconds, connections, models=("m",)):
    """The bodies go to the `models` in turn."""
    (folder / "load.lua").write_text(SCRIPT)
    lines = (
        f"/v1/models/{m}/scores {json.dumps(body)}\n" for m, body in zip(cycle(models), bodies)
    )
    (folder / "bodies").write_text("".join(lines))
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", "load.lua"]
    command = [program("wrk"), *options, url, "--", "bodies"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def requests_per_second(process):
    output = process.communicate()[0]
    assert not re.search("Non-2xx|Socket errors", output), output
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1])


def paced(daemon, posts, per_second, connections):
    """Sends each (model, body) on time, or as soon after as its connection has had its answer."""

    async def sender(first, began):
        reader, writer = await asyncio.open_connection(*daemon.settings["listen"].split(":"))
        for index in range(first, len(posts), connections):
            await asyncio.sleep(began + index / per_second - time.monotonic())
            model, body = posts[index]
            head = f"POST /v1/models/{model}/scores HTTP/1.1\r\nHost: localhost\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            assert (await reader.readuntil(b"}")).endswith(b'"rejected":0}')
        writer.close()

    async def senders():
        await asyncio.gather(*(sender(first, time.monotonic()) for first in range(connections)))

    uvloop.run(senders())


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # user and system


def resident_megabytes(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


def peak_megabytes(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        / 2**10
    )


def process_metric(daemon, name):
    text = daemon.request("/metrics")[1].decode()
    return float(re.search(rf"^process_{name} (\S+)", text, re.MULTILINE)[1])
