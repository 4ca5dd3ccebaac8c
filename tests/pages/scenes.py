"""Made-up reports, and a server that shows them."""

import asyncio
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import numpy as np
from aiohttp import web

from monitor.export.timeline import Timeline
from monitor.past import Past
from monitor.report import ClassReport, PeriodClass, PeriodReport, Report
from monitor.server.page import page_route
from monitor.status import DaemonStatus, ModelStatus

START = datetime(2027, 1, 2, 3, tzinfo=UTC)
USUAL = {"ok": 0.98, "fraud": 0.02}
RAISED = {"ok": 0.939, "fraud": 0.061}
MARKUP = """</script><img src=x> '"&amp; {{ 1 }}"""


def at(tick):
    return START + timedelta(seconds=10 * tick)


def report(mix=USUAL, baseline=USUAL, *, tick=0, firing=(), share=None, own=None, **fields):
    """Intervals reach a tenth of the way to 0 or 1. A `mix` of None is no estimate.

    `share` has fields for every class, and `own` those for some, by name.
    """
    classes = {}
    for name, usual in baseline.items():
        known = {"baseline": usual, "shift": name in firing}
        if mix:
            value = mix[name]
            margin = min(value, 1 - value) / 10
            known |= {"prevalence": value, "lower": value - margin, "upper": value + margin}
            known |= {"emq": value, "predicted": 0.6 * value + 0.4 * usual}
            if name in firing:
                known |= {"recent": value, "recent_start": fields.get("shift_since")}
                known |= {"recent_lower": known["lower"], "recent_upper": known["upper"]}
        classes[name] = ClassReport(
            training_prior=usual, **known | (share or {}) | (own or {}).get(name, {})
        )
    defaults = {
        "model": "payments",
        "segment": "",
        "time": at(tick),
        "state": "ok" if mix else "stale",
        "rows": 5000,
        "window_start": at(tick - 360),
        "shift": bool(firing),
        "misfit": False,
    }
    return Report(classes=classes, **defaults | fields)


def weeks(*mixes, segment="", margin=0.01, **fields):
    """A period for each mix, from Monday 2027-01-04."""
    made, monday = [], datetime(2027, 1, 4, tzinfo=UTC)
    for number, mix in enumerate(mixes):
        classes = {}
        for name, value in mix.items():
            own = {"prevalence": value, "lower": value - margin, "upper": value + margin}
            if number:
                own["change"] = step = value - mixes[number - 1][name]
                own |= {"change_lower": step - margin, "change_upper": step + margin}
            classes[name] = PeriodClass(training_prior=1 / len(mix), **own)
        start, end = monday + timedelta(weeks=number), monday + timedelta(weeks=number + 1)
        known = {"model": "payments", "segment": segment, "state": "ok", "rows": 2029, **fields}
        made.append(PeriodReport(start=start, end=end, time=end, classes=classes, **known))
    return made


def model_status(*reports, **fields):
    defaults = {
        "name": reports[0].model,
        "rows": {"http": 5000},
        "rejected": {},
        "repeated": 0,
        "recent_rejections": (),
        "rows_past_segment_cap": 0,
        "labels": None,
        "tick_seconds": 0.01,
    }
    return ModelStatus(reports=reports, **defaults | fields)


class Recording(Timeline):
    """A timeline whose charts are of the made-up reports, where the daemon's are of its ledger."""

    def __init__(self, events=None):
        self.points = {}
        super().__init__(self.drawn, events)

    def add(self, reports, after_gap=False):
        self.note_tick(reports[0], after_gap=after_gap)
        self.note_alerts(reports)
        for each in reports:
            if each.window_start:  # A file that is estimated as a whole has no past.
                self.points.setdefault(each.segment, []).append(Past.empty(()).up_to(each))

    def drawn(self, segment):
        parts = self.points.get(segment) or [Past.empty(())]
        return Past(parts[-1].classes, np.concatenate([part.points for part in parts]))


class Scene:
    """Stands in for the daemon behind the page."""

    def __init__(self):
        self.models, self.histories, self.asked = {}, {}, []
        self.periods = []
        self.ready = True
        self.health = {
            "sources": (),
            "misaddressed": {},
            "last_misaddressed": {},
            "notifications_pending": None,
            "notification_failures": None,
            "store_healthy": True,
            "damaged_stores": 0,
            "reload_error": None,
            "last_reload": START,
        }

    def tick(self, *reports, **fields):
        name = reports[0].model
        self.histories.setdefault(name, Recording()).add(reports)
        self.models[name] = model_status(*reports, **fields)

    def status(self):
        return DaemonStatus(models=tuple(self.models.values()), **self.health)

    def live_models(self):
        return {
            name: SimpleNamespace(
                name=name,
                timeline=timeline,
                convergence=partial(self.convergence, name),
                periods=lambda _, segment: [r for r in self.periods if r.segment == segment],
            )
            for name, timeline in self.histories.items()
        }

    def convergence(self, model, segment):
        self.asked.append((model, segment))
        return path(next(r for r in self.models[model].reports if r.segment == segment))


def path(report):
    shares = report.classes.values()
    return [[s.emq + (s.training_prior - s.emq) / 4**step for s in shares] for step in range(9)]


def plotted(page, section):
    """The series that the chart library holds for a section's first chart."""
    if section == "#convergence":
        page.locator("#details > details").evaluate("details => details.open = true")
    chart = page.locator(f"{section} share-chart:has(canvas)").first
    return chart.evaluate("chart => chart.plot.data")


@contextmanager
def serving(scene, port=0):
    """The page's address. It lies under a prefix, as behind a proxy."""
    inner, outer = web.Application(), web.Application()
    inner.add_routes([page_route(lambda: scene.ready, scene.live_models, scene.status)])
    outer.add_subapp("/prefix/", inner)
    runner, loop = web.AppRunner(outer, shutdown_timeout=0.1), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(step):
        asyncio.run_coroutine_threadsafe(step, loop).result(30)

    try:
        run(runner.setup())
        run(web.TCPSite(runner, "127.0.0.1", port).start())
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/prefix/"
    finally:
        run(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
