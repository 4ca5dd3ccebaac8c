"""Kill the daemon, take its brokers away, and move its partitions. Each trial checks itself."""

import http.client
import random
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar

from tests.sources.apache import ApacheKafka
from tests.sources.brokers import FileFeed, RedisServer
from tests.support import RunningDaemon, draw, eventually

KINDS = ("http", "file", "redis", "kafka")
MODEL = {
    "classes": ["0", "1"],
    "training_prior": {"0": 0.5, "1": 0.5},
    "calibration": "none",
    "window": "1h",
    "interval": "200ms",
}


def scores(seed, rows, share=0.2):
    return draw(np.random.default_rng(seed), [1 - share, share], rows)[0][:, 1].round(4)


def one_by_one(values):
    return [{"score": value} for value in values.tolist()]


def likeliest_share(values):
    """What EMQ must find for exactly these rows, by another method."""

    def loss(share):
        return -np.log(share * values + (1 - share) * (1 - values)).sum()

    return minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-9}).x


def check_window(daemon, model, values):
    report = daemon.report_when(model, lambda report: report["rows"] >= len(values))
    assert report["rows"] == len(values), f"{report['rows']} rows for {len(values)} sent"
    assert abs(report["classes"]["1"]["emq"] - likeliest_share(values)) < 1e-4
    return report


def counted(daemon, model="m"):
    return int(daemon.metric("rows_total", model=model) or 0)


@contextmanager
def open_feed(kind, folder):
    if kind in ("http", "file"):
        yield FileFeed(folder) if kind == "file" else None
    else:
        with open_server(kind, folder) as server:
            yield server.feed()


def open_server(kind, folder):
    return RedisServer(folder) if kind == "redis" else ApacheKafka(folder)


class Load(threading.Thread):
    """Sends rows until stopped, and notes which were acknowledged."""

    def __init__(self, daemon, feed):
        super().__init__(daemon=True)
        self.target, self.feed, self.stopping = daemon, feed, threading.Event()
        self.acknowledged, self.in_doubt = [], 0

    def run(self):
        for turn in range(22_000):  # stays below the rows that a window keeps unthinned
            if self.stopping.wait(0.02):
                return
            values = scores(turn, 20, share=0.1 + turn % 100 / 200)
            if self.feed is None:
                self.post(values)
                continue
            self.feed.send(one_by_one(values))
            self.acknowledged.append(values)
            if isinstance(self.feed, FileFeed) and turn % 70 == 69:
                self.feed.rotate()

    def post(self, values):
        try:
            if self.target.post("m", {"score": values.tolist()})[0] == 200:
                self.acknowledged.append(values)
        except (OSError, http.client.HTTPException) as error:
            if not isinstance(getattr(error, "reason", None), ConnectionRefusedError):
                self.in_doubt += len(values)


def kill_trial(kind, folder, kills):
    """With Kafka, every tenth turn, from the first, also kills the broker."""
    chance = random.Random(0)

    def while_counting():
        before = counted(daemon)
        eventually(lambda: counted(daemon) > before, 120)
        time.sleep(chance.uniform(0, 0.7))

    with open_feed(kind, folder) as feed:
        model = MODEL | {"sources": [feed.source] if feed else []}
        with RunningDaemon(folder, {"m": model}) as daemon:
            (load := Load(daemon, feed)).start()
            try:
                for turn in range(kills):
                    while_counting()
                    if kind == "kafka" and turn % 10 == 0:
                        feed.cluster.go_away()
                        feed.cluster.come_back()
                        while_counting()
                    daemon.kill()
                    daemon.start()
                eventually(lambda: len(load.acknowledged) > 10)
            finally:
                load.stopping.set()
                load.join()
            values = np.concatenate(load.acknowledged)
            daemon.report_when("m", lambda report: report["rows"] >= len(values))
            if feed:
                eventually(lambda: daemon.metric("source_lag_messages") == 0)
                check_window(daemon, "m", values)
                assert not daemon.metric("source_lost_messages_total")
            rows = counted(daemon)
    assert len(values) <= rows <= len(values) + load.in_doubt, (len(values), rows)
    return f"{len(values):,} rows acknowledged, {rows:,} counted"


def outage_trial(kind, folder, seconds):
    values = scores(0, 3000)
    with open_server(kind, folder) as server:
        feed = server.feed()
        models = {"m": MODEL | {"sources": [feed.source]}, "other": MODEL}
        feed.send(one_by_one(values[:1000]))
        with RunningDaemon(folder, models) as daemon:
            check_window(daemon, "m", values[:1000])
            server.go_away()
            left = time.monotonic()
            eventually(lambda: daemon.metric("source_up") == 0)
            noticed = time.monotonic() - left
            daemon.post("other", {"score": values.tolist()})
            check_window(daemon, "other", values)
            time.sleep(max(left + seconds - time.monotonic(), 0))
            server.come_back()
            returned = time.monotonic()
            feed.send(one_by_one(values[1000:]))
            check_window(daemon, "m", values)
            caught_up = time.monotonic() - returned
            eventually(lambda: daemon.metric("source_up") == 1)
            assert counted(daemon) == len(values)
            assert daemon.metric("source_failures_total") >= 1
    return f"reported after {noticed:.1f} s; caught up {caught_up:.1f} s after its return"


class Group:
    """Three models, each whole on one partition, and one whose partitions differ in their mix."""

    PLACES = (("a", 0), ("b", 2), ("c", 3), *(("split", partition) for partition in range(4)))

    def __init__(self, cluster, rows):
        self.feed, self.rows, self.turn = cluster.feed(), rows, 0
        self.sent = {name: np.empty(0) for name in ("a", "b", "c", "split")}
        self.models = dict.fromkeys(self.sent, MODEL | {"sources": [self.feed.source]})

    def send(self, age=0):
        stamp = int(1000 * (time.time() - age))
        for name, partition in self.PLACES:
            self.turn += 1
            values = scores(self.turn, self.rows, share=0.9 if age > 3600 else 0.1 + partition / 10)
            self.feed.send(one_by_one(values), key=name, partition=partition, timestamp=stamp)
            if age < 3600:
                self.sent[name] = np.append(self.sent[name], values)

    def compare(self, replicas, single):
        """The largest gap to the single daemon: of a whole model, and of the split one."""

        def settled():
            shares = {name: [each.report(name) for each in replicas] for name in self.sent}
            held = {name: [each for each in shares[name] if each["rows"]] for name in shares}
            rows = {name: sum(each["rows"] for each in held[name]) for name in held}
            whole = all(rows[name] == len(values) for name, values in self.sent.items())
            return whole and len(held["split"]) == len(replicas) and held

        gaps = {}
        for name, reports in eventually(settled, 120).items():
            expected = check_window(single, name, self.sent[name])["classes"]["1"]
            estimates = [report["classes"]["1"]["prevalence"] for report in reports]
            merged = np.average(estimates, weights=[report["rows"] for report in reports])
            gaps[name] = abs(merged - expected["prevalence"])
            assert expected["lower"] <= merged <= expected["upper"]
            assert name == "split" or (len(reports) == 1 and gaps[name] < 1e-4)
        return max(gaps[name] for name in "abc"), gaps["split"]


def replica_trial(folder, rows):
    with ApacheKafka(folder) as cluster, ExitStack() as running:

        def start(name, models):
            (folder / name).mkdir()
            return running.enter_context(RunningDaemon(folder / name, models))

        group = Group(cluster, rows)
        group.send(age=7200)
        group.send(age=1800)
        alone = MODEL | {"sources": [group.feed.source | {"group": "alone"}]}
        single = start("single", dict.fromkeys(group.models, alone))
        replicas = [start(f"replica{index}", group.models) for index in range(3)]
        group.send()
        gaps = [group.compare(replicas, single)]
        replicas.pop(0).kill()
        group.send()
        gaps.append(group.compare(replicas, single))
        replicas.append(start("newcomer", group.models))
        group.send()
        gaps.append(group.compare(replicas, single))
    whole, split = 100 * np.max(gaps, axis=0)
    return f"off a single daemon by {whole:.4f} points; the split model, merged, by {split:.4f}"


def main() -> None:
    trials = {f"50 `kill -9`, {kind}": (kill_trial, [kind], 50) for kind in KINDS}
    trials |= {f"{kind} away for a minute": (outage_trial, [kind], 60) for kind in KINDS[2:]}
    trials["Three replicas; one dies, one joins"] = (replica_trial, [], 5000)
    print("| Trial | Result |\n|---|---|")
    for name, (trial, kind, size) in trials.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {trial(*kind, Path(folder), size)} |", flush=True)
