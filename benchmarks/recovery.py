"""Kill the daemon, take its brokers away, and move its partitions. Each trial checks itself."""

import tempfile
from pathlib import Path

from tests.sources.apache import ApacheKafka
from tests.trials.recovery import (
    KINDS,
    kill_trial,
    outage_trial,
    replica_trial,
)


def main() -> None:
    trials = {f"20 `kill -9`, {kind}": (kill_trial, [kind], 20) for kind in KINDS}
    trials |= {f"{kind} away for a minute": (outage_trial, [kind], 60) for kind in KINDS[2:]}
    print("| Trial | Result |\n|---|---|")
    for name, (trial, kind, size) in trials.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {trial(*kind, Path(folder), size)} |", flush=True)
    with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as cluster:
        result = replica_trial(cluster, Path(folder), models=30, rows=1000)
    print(f"| Three replicas, 30 models; one dies, one joins | {result} |")
