"""A model that is scored in a batch, whose rows come each night. The clock is made up."""

import time

import numpy as np
import pytest

from monitor.config.load import build_config
from monitor.daemon.notices import Incidents
from monitor.live import model as live
from monitor.loading import load_model
from monitor.tracking.arrival import prepare
from tests.daemon.daemons import CLASSES
from tests.driver import batch_of
from tests.support import draw, write_table

HOUR, DAY, ROWS, USUAL = 3600, 86400, 6000, [0.97, 0.03]
MIDNIGHT = 1_800_000_000 // DAY * DAY


class Nightly:
    """Stands in for the `time` module of a live model at the default settings."""

    monotonic, perf_counter = time.monotonic, time.perf_counter

    def __init__(self, folder, monkeypatch):
        self.rng, self.now, self.notices = np.random.default_rng(0), MIDNIGHT, []
        write_table(folder / "ref.csv", CLASSES, *draw(self.rng, USUAL, 20_000, prior=USUAL))
        config = build_config({"models": {"m": {"reference": "ref.csv"}}}, folder, "test")
        monkeypatch.setattr(live, "time", self)
        monkeypatch.setattr(live, "_skew", lambda: 0)
        self.incidents = Incidents()
        self.model = live.LiveModel(load_model("m", config.models["m"]), None, self.tell)

    def time(self):
        return self.now

    def tell(self, events):
        self.notices += [notice for _, notice in self.incidents.update(events)]

    def tick(self, seconds=10):
        self.now += seconds
        self.model.tick()
        return self.model.reports[0]

    def wait(self, seconds):
        """The reports of each hour. The model is never still for long enough to seem stopped."""
        reports = []
        for _ in range(seconds // HOUR):
            for _ in range(44):
                self.now += 80
                self.model.inbox.pending(self.now)
            reports.append(self.tick(80))
        return reports

    def load(self, shares, ticks):
        """Yesterday's rows, with these shares of fraud by the hour, over so many ticks."""
        hours = [draw(self.rng, [1 - p, p], ROWS // 24, prior=USUAL)[0] for p in shares]
        times = (self.now // DAY - 1 + np.arange(ROWS) / ROWS) * DAY
        batch = batch_of(np.vstack(hours), times)
        for first in range(0, ROWS, ROWS // ticks):
            part = batch[first : first + ROWS // ticks]
            self.model.take([prepare(self.model.loaded.model, part, self.now, "http")], "http")
            self.tick()
        return [self.tick(60) for _ in range((HOUR - 10 * ticks) // 60)]


@pytest.mark.slow
@pytest.mark.parametrize("ticks", [1, 6])
def test_a_month_of_loads_pages_once_for_its_wave_and_is_not_stale(tmp_path, monkeypatch, ticks):
    nightly, states, scraped = Nightly(tmp_path, monkeypatch), [], []
    nightly.wait(2 * HOUR)
    for night in range(30):
        shares = [0.15 if night == 20 and 10 <= hour < 14 else 0.03 for hour in range(24)]
        reports = nightly.load(shares, ticks) + nightly.wait(23 * HOUR)
        assert reports[0].state == "ok"
        states.append({report.state for report in reports})
        scraped += [report for report in reports if report.unusual]
    assert states == [{"ok", "stale"}] + [{"ok"}] * 29

    began, ended = (each for each in nightly.notices if each.severity == "critical")
    assert (began.title, ended.ended) == ("m: unusual alert fired (fraud up)", True)
    assert began.body.startswith("fraud is 1") and ", usually " in began.body  # noqa: PT018

    # Prometheus sees one alert with its figures, for several minutes.
    assert 10 <= len(scraped) <= 15
    assert len({report.unusual_since for report in scraped}) == 1
    fraud, wave = scraped[-1].classes["fraud"], MIDNIGHT + 19 * DAY + 10 * HOUR
    assert fraud.recent_lower < 0.15 < fraud.recent_upper
    assert fraud.usual == pytest.approx(0.03, abs=0.01)
    assert fraud.recent_start.timestamp() == pytest.approx(wave, abs=HOUR / 2)
    assert 0 <= fraud.recent_end.timestamp() - (wave + 4 * HOUR) < 2 * HOUR
    (entry,) = (each for each in nightly.model.timeline.events()[0] if each.subject == "unusual")
    assert (entry.start, entry.end) == (fraud.recent_start, fraud.recent_end)

    assert nightly.wait(4 * DAY)[-1].state == "stale"


def test_a_stale_models_alert_keeps_its_figures(tmp_path, monkeypatch):
    nightly = Nightly(tmp_path, monkeypatch)
    report = nightly.load([0.15] * 24, 1)[-1]
    assert (report.state, report.shift) == ("stale", True)
    assert report.classes["fraud"].recent == pytest.approx(0.15, abs=0.02)
    assert [notice.body[:10] for notice in nightly.notices] == ["fraud is 1"]


def test_the_daemons_own_outage_is_no_usual_pause(tmp_path, monkeypatch):
    nightly = Nightly(tmp_path, monkeypatch)
    nightly.load([0.03] * 24, 1)
    nightly.now += DAY
    assert nightly.load([0.03] * 24, 1)[-1].state == "stale"
