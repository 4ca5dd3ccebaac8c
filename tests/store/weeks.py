"""A model that has run for nine days, on a clock of its own, and was killed during an alert.

Each format's sample holds its state file, what it published for Kafka, and what it last said.
"""

import json
import sqlite3
import time
import zipfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np

from monitor.config.load import build_config
from monitor.formats.message import Message
from monitor.ledger.calendar import Period
from monitor.live.model import LiveModel
from monitor.loading import load_model
from monitor.store.database import FILE_NAME, FORMAT_VERSION
from monitor.store.store import Store
from tests.support import draw, write_table

HOUR, DAY, KILLED = 3600, 86400, 1_800_000_000
CLASSES, USUAL, WAVE = ["ok", "fraud"], 0.1, 0.5
SOURCE = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "unread"}
TEMPERATURES = {"v1": 2, "v2": 1}  # so that neither version's reference suits the other's scores


def sample(version):
    return Path(__file__).with_name(f"weeks-{version}.zip")


def scores_of(seed, share, rows, version):
    mixes = [1 - share, share], [1 - USUAL, USUAL]
    settings = {"prior": mixes[1], "separation": 2, "temperature": TEMPERATURES[version]}
    scores, truths = draw(np.random.default_rng(seed), mixes[0], rows, **settings)
    return scores.round(6), truths


class Weeks:
    """Use it in a `with` block, in which its `now` is the time."""

    def __init__(self, folder, now=KILLED + 20):
        self.folder, self.now, self.events, self.store = folder, now, [], None
        folder.mkdir(exist_ok=True)
        for version in TEMPERATURES:
            write_table(folder / f"{version}.csv", CLASSES, *scores_of(0, USUAL, 3000, version))
        times = np.linspace(KILLED - 9 * DAY, KILLED - 7 * DAY, 1000, endpoint=False)
        past = scores_of(1, USUAL, 1000, "v1")[0]
        write_table(folder / "past.csv", CLASSES, past, timestamp=times, segment=["eu", ""] * 500)

    def __enter__(self):
        clocks = dict.fromkeys(("time", "clock_gettime"), lambda *_: self.now)
        self._clock = mock.patch.multiple(time, **clocks)
        self._clock.start()
        return self

    def __exit__(self, *_):
        self._clock.stop()
        if self.store:
            self.store.close()

    def loaded(self, version="v2", **settings):
        self.version = version
        model = {
            "reference": f"{version}.csv",
            "version": version,
            "positive_class": "fraud",
            "history": "past.csv",
            "timezone": "Asia/Kolkata",
            "interval": "5m",
            "labels": {"sampling": "queue", "per_day": 60, "horizon": "4d"},
            "sources": [SOURCE],
        }
        model = {key: value for key, value in (model | settings).items() if value}
        config = build_config({"models": {"m": model}}, self.folder, "test")
        return load_model("m", config.models["m"])

    def start(self, *version, **settings):
        """As after a kill, if it is running."""
        if self.store:
            self.store.close()
        self.store = Store(self.folder / "state", ["m"])
        self.model = LiveModel(self.loaded(*version, **settings), self.store, self.events.extend)
        self.model.read_history()
        self.model.tick(on_time=False)
        return self

    def snapshot(self):
        self.model.flush(time.monotonic() + 60, stopping=True)

    def post(self, body, **position):
        arrivals = list(self.model.read([Message(json.dumps(body).encode())], "kafka:s"))
        receipts, stored = self.model.take(arrivals, "kafka:s", {"kafka:s": position})
        assert stored is None or stored.result()
        return receipts[0]

    def rows(self, share, count, seconds):
        """Each id ends in its row's class."""
        scores, truths = scores_of(self.now, share, count, self.version)
        return {
            "scores": scores.tolist(),
            "id": [f"{self.now}-{row}-{truth}" for row, truth in enumerate(truths)],
            "timestamp": np.linspace(self.now - seconds, self.now, count, endpoint=False).tolist(),
            "segment": (["eu", ""] * count)[:count],
        }

    def label(self, ids):
        self.post({"labels": {name: CLASSES[int(name[-1])] for name in ids}})

    def run(self, share, hours, rows_an_hour=24, step=HOUR):
        for _ in range(round(hours * HOUR / step)):
            self.now += step
            self.post(self.rows(share, rows_an_hour * step // HOUR, step), offset=self.now)
            if answered := [name for name in self.model.inbox.queue() if name[-3] != "0"]:
                self.label(answered)
            self.model.tick(on_time=False)

    def answers(self):
        model = self.model
        answers = {
            "reports": model.reports,
            "periods": [
                *model.periods(Period.parse("1d"), ""),
                *model.periods(Period.parse("1d"), "eu"),
                *model.periods(Period.parse("1w"), ""),
            ],
            "counts": model.inbox.counts(),
            "position": model.inbox.position("kafka:s"),
            "queue": sorted(model.inbox.queue()),
            "joined": model.status().labels.joined,
            "rejections": model.status().recent_rejections,
            "chart": model.timeline.past("").points["end"].tolist(),
        }
        return msgspec.json.decode(msgspec.json.encode(answers))

    def unpack(self, version):
        """Gives what was last said, and what was published."""
        with zipfile.ZipFile(sample(version)) as archive:
            archive.extract(FILE_NAME, self.folder / "state")
            return json.loads(archive.read("answers.json")), archive.read("published")


def write_sample(folder):
    with Weeks(folder, KILLED - 7 * DAY) as weeks:
        weeks.start("v1").run(USUAL, 4 * 24)
        weeks.model.reconfigure(weeks.loaded("v2"))
        weeks.run(USUAL, 3 * 24 - 2)
        weeks.run(WAVE, 1, 240, step=300)
        weeks.post({"scores": [[7, 7]] * 10})
        weeks.snapshot()
        weeks.run(WAVE, 1, 240, step=300)
        weeks.store.writer.submit().result()
        with closing(sqlite3.connect(folder / "state" / FILE_NAME)) as state:
            state.execute("VACUUM INTO ?", [str(folder / FILE_NAME)])
        with zipfile.ZipFile(sample(FORMAT_VERSION), "w", zipfile.ZIP_LZMA) as archive:
            archive.write(folder / FILE_NAME, FILE_NAME)
            archive.writestr("answers.json", json.dumps(weeks.answers()))
            archive.writestr("published", weeks.model.dump_state())
