"""Drives a daemon on loopback with wrk, and reads what that costs it."""

import json
import re
import subprocess
from contextlib import contextmanager

import numpy as np

from tests.support import draw, program, write_table

# Cycles through the bodies, and writes a fresh number over each run of twelve @s.
SCRIPT = """
local bodies, sent = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local request = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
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
def wrk(folder, url, bodies, seconds, connections):
    (folder / "load.lua").write_text(SCRIPT)
    (folder / "bodies").write_text("".join(json.dumps(body) + "\n" for body in bodies))
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", "-s", "load.lua"]
    command = [program("wrk"), *options, f"{url}/v1/models/m/scores", "--", "bodies"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def requests_per_second(process):
    output = process.communicate()[0]
    assert not re.search("Non-2xx|Socket errors", output), output
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1])


def process_metric(daemon, name):
    text = daemon.request("/metrics")[1].decode()
    return float(re.search(rf"^process_{name} (\S+)", text, re.MULTILINE)[1])
