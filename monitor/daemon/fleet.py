"""The running models and their sources, brought into line with a config."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from monitor.config.sources import SourceConfig
from monitor.daemon.model import LiveModel, SourceIntake
from monitor.daemon.schedule import Schedule
from monitor.setup import Setup
from monitor.sources.runner import Runner
from monitor.status import SourceStatus
from monitor.store.store import Store
from monitor.tracking.plan import Plan

FLUSH_SECONDS = 2
Feed = tuple[SourceConfig, list[str]]  # a source, and the models that list it


class Fleet:
    """`models` and the runners are replaced whole, so any thread may read them."""

    def __init__(self, store: Store | None) -> None:
        self.models: dict[str, LiveModel] = {}
        self.schedule = Schedule()
        self._store = store
        self._runners: list[tuple[Feed, Runner]] = []

    def apply(self, setups: Mapping[str, Setup]) -> None:
        """Raises ConfigError before it changes anything, or not at all."""
        models = {
            name: self.models.get(name) or LiveModel(setup, self._store)
            for name, setup in setups.items()
        }
        runners = [(feed, self._runner(feed, models)) for feed in _feeds(setups)]

        _stop_all(runner for feed, runner in self._runners if (feed, runner) not in runners)
        for name in self.models.keys() - models.keys():
            self.schedule.cancel(name)
        for place, (name, model) in enumerate(models.items(), 1):
            setup = setups[name]
            if name in self.models:
                if _same(model.setup.plan, setup.plan):
                    continue
                model.reconfigure(setup)
            model.tick()
            self.schedule.every(setup.plan.config.interval, name, model.tick, place / len(models))
        _flush((self.models | models).values())
        self.models = models
        for feed, runner in runners:
            if (feed, runner) not in self._runners:
                runner.start()
        self._runners = runners

    def _runner(self, feed: Feed, models: Mapping[str, LiveModel]) -> Runner:
        source, names = feed
        running = next((runner for known, runner in self._runners if known == feed), None)
        return running or Runner(
            source, {name: SourceIntake(models[name], source) for name in names}
        )

    def source_statuses(self) -> tuple[SourceStatus, ...]:
        return tuple(status for _, runner in self._runners for status in runner.statuses())

    def stop(self) -> None:
        _stop_all(runner for _, runner in self._runners)
        self.schedule.stop()
        _flush(self.models.values())


def _stop_all(runners: Iterable[Runner]) -> None:
    """Together, as each may wait a second for a silent server."""
    with ThreadPoolExecutor(100) as pool:
        list(pool.map(Runner.stop, runners))


def _flush(models: Iterable[LiveModel]) -> None:
    deadline = time.monotonic() + FLUSH_SECONDS
    for model in models:
        model.flush(deadline)


def _same(old: Plan, new: Plan) -> bool:
    before, after = old.segment_references, new.segment_references
    if (old.config, old.identity, before.keys()) != (new.config, new.identity, after.keys()):
        return False
    return all(np.array_equal(before[segment][0], after[segment][0]) for segment in after)


def _feeds(setups: Mapping[str, Setup]) -> list[Feed]:
    listed = [(each, name) for name, setup in setups.items() for each in setup.plan.config.sources]
    feeds: list[Feed] = []
    for source, _ in listed:
        if all(source != known for known, _ in feeds):
            feeds.append((source, sorted({name for other, name in listed if other == source})))
    return feeds
