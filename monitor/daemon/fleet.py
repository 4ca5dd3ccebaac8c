"""The running models and their sources, brought into line with a config."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from monitor.config.sources import SourceConfig
from monitor.daemon.schedule import Schedule
from monitor.events import Event
from monitor.live.intake import Intake
from monitor.live.model import LiveModel
from monitor.loading import Loaded
from monitor.sources.runner import Runner, require_client
from monitor.status import SourceStatus
from monitor.store.store import Store

FLUSH_SECONDS = 2
QUIET_SECONDS = 2  # without rows, after which a model's upkeep is done only that often
HISTORY_SECONDS = 1  # that a start waits for `history` files. Larger ones are read while it runs
# A window's calibrated scores take up to 20 MB. With more models, each tick makes them anew.
ROOMY_MODELS = 10
Feed = tuple[SourceConfig, list[str]]  # a source, and the models that list it


class Fleet:
    """`models` and the runners are replaced whole, so any thread may read them."""

    def __init__(
        self, store: Store | None, schedule: Schedule, tell: Callable[[Sequence[Event]], None]
    ) -> None:
        self.models: dict[str, LiveModel] = {}
        self._store, self._schedule, self._tell = store, schedule, tell
        self._looked_at_all = -math.inf
        self._runners: list[tuple[Feed, Runner]] = []
        self._reader, self._stopped = ThreadPoolExecutor(1, "history"), False

    def apply(self, loaded: Mapping[str, Loaded]) -> None:
        """Raises ConfigError before it changes anything, or not at all."""
        feeds = _feeds(loaded)
        for source, _ in feeds:
            require_client(source)
        models = {
            name: self.models.get(name) or LiveModel(each, self._store, self._tell)
            for name, each in loaded.items()
        }
        runners = [(feed, self._runner(feed, models)) for feed in feeds]

        _stop_all(runner for feed, runner in self._runners if (feed, runner) not in runners)
        removed = [model for name, model in self.models.items() if name not in models]
        for model in removed:
            self._schedule.cancel(model.name)
        deadline = time.monotonic() + HISTORY_SECONDS
        for place, (name, model) in enumerate(models.items()):
            model.saves_memory = len(models) > ROOMY_MODELS
            unchanged = name in self.models and model.loaded.model.same_as(loaded[name].model)
            if name in self.models and not unchanged:
                model.reconfigure(loaded[name])
            if model.loaded.model.config.history:
                reading = self._reader.submit(model.read_history, lambda: not self._stopped)
                model.history_read = reading
                wait([reading], deadline - time.monotonic())
            if unchanged:
                continue
            model.tick(on_time=False)
            interval = loaded[name].model.config.interval
            self._schedule.tick_every(interval, name, model.tick, place / len(models))
        _flush(models.values(), stopping=False)
        self.models = models
        _flush(removed, stopping=True)
        for feed, runner in runners:
            if (feed, runner) not in self._runners:
                runner.start()
        self._runners = runners

    def _runner(self, feed: Feed, models: Mapping[str, LiveModel]) -> Runner:
        source, names = feed
        running = next((runner for known, runner in self._runners if known == feed), None)
        return running or Runner(source, {name: Intake(models[name], source) for name in names})

    def upkeep(self) -> None:
        """Quiet models are seldom looked at, as there may be thousands."""
        since = (now := time.monotonic()) - QUIET_SECONDS
        if self._looked_at_all < since:
            self._looked_at_all, since = now, -math.inf
        for model in self.models.values():
            if model.last_arrival >= since:
                model.upkeep()

    def source_statuses(self) -> tuple[SourceStatus, ...]:
        return tuple(status for _, runner in self._runners for status in runner.statuses())

    def stop(self) -> None:
        """The schedule must have stopped."""
        self._stopped = True
        self._reader.shutdown(cancel_futures=True)
        _stop_all(runner for _, runner in self._runners)
        _flush(self.models.values(), stopping=True)


def _stop_all(runners: Iterable[Runner]) -> None:
    """Together, as each may wait a second for a silent server."""
    with ThreadPoolExecutor(100) as pool:
        list(pool.map(Runner.stop, runners))


def _flush(models: Iterable[LiveModel], *, stopping: bool) -> None:
    deadline = time.monotonic() + FLUSH_SECONDS
    # Those whose rows are not on the disk come first, in case time runs out.
    for model in sorted(models, key=lambda each: bool(each.journal and each.journal.intact)):
        model.flush(deadline, stopping=stopping)


def _feeds(loaded: Mapping[str, Loaded]) -> list[Feed]:
    listed = [
        (source, name) for name, each in loaded.items() for source in each.model.config.sources
    ]
    feeds: list[Feed] = []
    for source, _ in listed:
        if all(source != known for known, _ in feeds):
            feeds.append((source, sorted({name for other, name in listed if other == source})))
    return feeds
