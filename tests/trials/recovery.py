"""Kills, outages and replicas, against the real daemon."""

import http.client
import json
import random
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
from scipy.optimize import minimize_scalar

from monitor.config.secrets import Secrets
from monitor.live.moving import Moving
from monitor.sources.kafka.cluster import Cluster, client_settings
from monitor.sources.kafka.state_topic import StateTopic
from tests.sources.apache import ApacheKafka
from tests.sources.brokers import FileFeed, RedisServer
from tests.sources.intake import source_config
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
            if self.stopping.wait(0.05):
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
        if kind == "kafka":  # Each restart waits for the killed daemon's session to end.
            feed.source["settings"] = {"session.timeout.ms": "4000"}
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


class Pager(HTTPServer):
    """Keeps what `notify` sends to its `url`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.notices.append(json.loads(body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.notices, self.url = [], f"json://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


@contextmanager
def open_state_topic(feed):
    config = source_config(feed.source)
    settings = client_settings(config, Secrets())
    with (
        closing(Cluster(feed.topic, settings)) as cluster,
        closing(StateTopic(config, settings, cluster)) as topic,
    ):
        yield topic


def published_rows(feed, models):
    """How many rows each model's published ledger holds."""
    with open_state_topic(feed) as topic:
        topic.refresh()
        states = {name: Moving.load(topic.published(name)[0].publication.state) for name in models}
    return {
        name: int(change.ledger[1].buckets.rows.sum())
        + sum(rows.count() for rows in change.ledger[1].open_rows)
        for name, each in states.items()
        for change in each.changes
        if change.ledger and not change.ledger[0]
    }


class Group:
    """Models that are each whole on one partition, and one whose partitions differ in their mix.

    Every other whole model is away from its baseline.
    """

    PARTITIONS = 6

    def __init__(self, cluster, models):
        self.feed, self.turn = cluster.feed(leaders=[1] * self.PARTITIONS), 0
        self.whole = [f"m{number}" for number in range(models)]
        self.shifted = self.whole[::2]
        self.places = [
            (name, number * self.PARTITIONS // models, 0.2 if name in self.shifted else 0.5)
            for number, name in enumerate(self.whole)
        ]
        self.places += [("split", at, 0.1 + at / 10) for at in range(self.PARTITIONS)]
        self.sent = {name: np.empty(0) for name, _, _ in self.places}

    def models(self, **source):
        model = MODEL | {"interval": "1s", "sources": [self.feed.source | source]}
        return dict.fromkeys(self.sent, model)

    def send(self, rows, age=0):
        stamp = int(1000 * (time.time() - age))
        for name, partition, share in self.places:
            self.turn += 1
            values = scores(self.turn, rows, share=0.9 if age > 3600 else share)
            self.feed.send(one_by_one(values), key=name, partition=partition, timestamp=stamp)
            if age < 3600:
                self.sent[name] = np.append(self.sent[name], values)

    def holders(self, replicas):
        """Each model's reports that have rows, once the replicas hold every row just once."""

        def settled():
            reports = [each.report(name) for name in self.sent for each in replicas]
            held = {name: [] for name in self.sent}
            for report in reports:
                if report["rows"] or report["shift"]:
                    held[report["model"]].append(report)
            rows = {name: sum(each["rows"] for each in held[name]) for name in held}
            return (
                all(rows[name] == len(values) for name, values in self.sent.items())
                and all(len(held[name]) == 1 for name in self.whole)
                and len(held["split"]) == len(replicas)
                and held
            )

        return eventually(settled, 180)

    def gaps(self, holders, single):
        """The largest gap to the single daemon: of a whole model, and of the split one."""
        gaps = {}
        for name, reports in holders.items():
            expected = check_window(single, name, self.sent[name])["classes"]["1"]
            estimates = [report["classes"]["1"]["prevalence"] for report in reports]
            merged = np.average(estimates, weights=[report["rows"] for report in reports])
            gaps[name] = abs(merged - expected["prevalence"])
            assert expected["lower"] <= merged <= expected["upper"]
            assert name == "split" or gaps[name] < 1e-4
        return max(gaps[name] for name in self.whole), gaps["split"]


def replica_trial(cluster, folder, models, rows):
    group, gaps, alerts = Group(cluster, models), [], []

    def start(name, models, **settings):
        (folder / name).mkdir()
        return running.enter_context(RunningDaemon(folder / name, models, **settings))

    def told():
        notices = [(json.loads(each["alert"]), each["type"]) for each in pager.notices]
        return sorted((model, kind) for (model, _, _), kind in notices if model != "split")

    def compare():
        group.send(rows)
        holders = group.holders(replicas)
        gaps.append(group.gaps(holders, single))
        alerts.append({name: holders[name][0]["shift_since"] for name in group.whole})

    def published_alerts():
        with open_state_topic(group.feed) as topic:
            topic.refresh()
            newest = [topic.published(name)[:1] for name in group.shifted]
        states = (each and Moving.load(each[0].publication.state).state for each in newest)
        return all(each and each.streams["0\n1"][""].alerting for each in states)

    with closing(Pager()) as pager, ExitStack() as running:
        group.send(rows, age=7200)
        group.send(rows, age=1800)
        single = start("single", group.models(group="alone"))
        replicas = [start(f"replica{n}", group.models(), notify=pager.url) for n in range(3)]
        compare()
        eventually(lambda: len(told()) >= len(group.shifted) and published_alerts())
        compare()  # so that the one that dies has rows that it has not published
        replicas.pop(0).kill()
        compare()
        replicas.append(start("newcomer", group.models(), notify=pager.url))
        compare()
    assert [name for name, since in alerts[0].items() if since] == group.shifted
    assert all(later == alerts[0] for later in alerts)
    assert told() == sorted((name, "failure") for name in group.shifted)
    summed = published_rows(group.feed, group.whole)
    assert summed == {name: len(group.sent[name]) for name in group.whole}
    whole, split = 100 * np.max(gaps, axis=0)
    return (
        f"off a single daemon by {whole:.4f} points, and the split model, merged, by {split:.4f}; "
        f"{len(group.shifted)} alerts kept their start and were told once; "
        f"{sum(summed.values()):,} rows sent, as many in the ledgers"
    )
