"""The daemon from start to stop: its server, its upkeep and its reloads."""

import asyncio
import errno
import logging
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from aiohttp import web

from monitor.config.daemon import Config
from monitor.config.values import HOUR
from monitor.daemon import runtime
from monitor.daemon.fleet import Fleet
from monitor.daemon.notices import Notices
from monitor.daemon.schedule import Schedule
from monitor.daemon.watch import Watch
from monitor.errors import ConfigError
from monitor.export.services import check_urls
from monitor.identity import Identity
from monitor.live.model import LiveModel
from monitor.loading import Loaded, load_model
from monitor.model import Model
from monitor.server.access import Access
from monitor.server.routes import Routes
from monitor.status import DaemonStatus
from monitor.store.store import Store

log = logging.getLogger(__name__)

UPKEEP_SECONDS = 0.1
WATCH_SECONDS = 0.5
# Each tick moves a window to other pages, so what is freed in between grows with this.
TRIM_SECONDS = 1
# A reference that is a part of the running one is most likely a copy that is still under way.
PART_SECONDS = 60


class _StoppingError(Exception):
    """Cuts a start or a reload short."""


class Daemon:
    def __init__(self, read_config: Callable[[], Config], config_file: Path | None = None) -> None:
        self._read_config = read_config
        self._watch = Watch([config_file])
        self._config = read_config()
        self._watch.extend(_files(self._config))
        self._access = Access(self._config)
        check_urls(self._config.notify_urls)
        self.ready, self.stopping = asyncio.Event(), asyncio.Event()
        self.url = ""
        self._store: Store | None = None
        self._notices: Notices | None = None
        self._fleet: Fleet | None = None
        self._hangup = False
        self._reload_error: str | None = None
        self._last_reload = datetime.now(UTC)
        self._set_aside = 0
        self._retry_at: float | None = None  # of a reload that waits for the rest of a file
        self._routes = Routes(self._access, self.ready, self.models, self.status, self._together)

    async def run(self) -> None:
        runtime.before_threads()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stopping.set)
        loop.add_signal_handler(signal.SIGHUP, setattr, self, "_hangup", True)
        runner, self._schedule = self._routes.runner(), Schedule()
        await runner.setup()
        try:
            # Listening comes first, so that probes are answered while references are fitted.
            await self._listen(runner)
            await asyncio.to_thread(self._start)
            self.ready.set()
            log.info("ready at %s", self.url)
            while not self.stopping.is_set():
                await asyncio.sleep(WATCH_SECONDS / 2)  # by the monotonic clock
                self._schedule.follow_clock()
        except _StoppingError:
            pass
        finally:
            await runner.cleanup()
            await asyncio.to_thread(self._stop)
        log.info("stopped")

    async def _listen(self, runner: web.ServerRunner) -> None:
        address, tls = self._config.address, self._access.tls
        try:
            await web.TCPSite(runner, *address, ssl_context=tls, backlog=1024).start()
        except UnicodeError:
            raise ConfigError(f"listen: {address.host!r} is no host name. Mend it.") from None
        except OSError as error:
            cause = str(error.strerror or error).rpartition(": ")[2].lower()
            remedy = "Free that port, or name" if error.errno == errno.EADDRINUSE else "Name"
            raise ConfigError(
                f"cannot listen on {address}: {cause}. {remedy} another address in `listen`."
            ) from None
        self.url = f"http{'s' if tls else ''}://{address._replace(port=runner.addresses[0][1])}"

    def _start(self) -> None:
        config, schedule = self._config, self._schedule
        loaded = self._load(config)
        if config.keep_state:
            self._store = store = Store(config.state_dir, loaded)
            self._set_aside = store.set_aside
            schedule.keep_up_every(HOUR, lambda: store.age_unused(HOUR))
        import_module("river.drift")  # It is slow to import, and no tick should wait for that.
        runtime.after_imports()
        self._notices = Notices(self._store)
        self._fleet = fleet = Fleet(self._store, schedule, self._notices.tell)
        self._apply(config, loaded)
        schedule.keep_up_every(UPKEEP_SECONDS, fleet.upkeep)
        schedule.keep_up_every(WATCH_SECONDS, lambda: self._watch_files(fleet))
        schedule.keep_up_every(TRIM_SECONDS, runtime.return_free_memory)

    def _apply(self, config: Config, loaded: dict[str, Loaded]) -> None:
        assert self._fleet is not None
        assert self._notices is not None
        self._fleet.apply(loaded)
        reports = [report for model in self._fleet.models.values() for report in model.reports]
        self._notices.catch_up(reports, config.notify_urls)

    def _load(self, config: Config) -> dict[str, Loaded]:
        loaded = {}
        for name, model in config.models.items():
            if self.stopping.is_set():
                raise _StoppingError
            loaded[name] = load_model(name, model)
        return loaded

    def _stop(self) -> None:
        self._schedule.stop()
        if self._fleet:
            self._fleet.stop()
        if self._notices:
            self._notices.notifier.close()
        if self._store:
            self._store.close()

    def _watch_files(self, fleet: Fleet) -> None:
        self._set_aside = self._store.set_aside if self._store else 0
        changed = self._watch.changed()
        waited = self._retry_at is not None and time.monotonic() > self._retry_at
        if not (changed or waited or self._hangup):
            return
        insist = self._hangup or not (changed or self._watch.moving)
        self._hangup, self._retry_at = False, None
        try:
            self._reload(fleet, insist=insist)
        except _StoppingError:
            pass
        except Exception as error:
            self._reload_error = str(error)
            surprise = not isinstance(error, ConfigError)
            log.error("reload failed, the old settings stay: %s", error, exc_info=surprise)

    def _reload(self, fleet: Fleet, *, insist: bool) -> None:
        self._watch.restart()
        config = self._read_config()
        self._watch.extend(_files(config))
        for key in ("listen", "state_dir", "keep_state"):
            if getattr(config, key) != getattr(self._config, key):
                raise ConfigError(f"{key} cannot change while the daemon runs. Restart it.")
        if bool(config.tls) != bool(self._config.tls):
            raise ConfigError("tls cannot be turned on or off while the daemon runs. Restart it.")
        check_urls(config.notify_urls)
        access, loaded = Access(config), self._load(config)
        if not insist and (name := _cut_short(fleet, loaded)):
            self._retry_at = time.monotonic() + PART_SECONDS
            log.info(
                "model %r: the reference is a part of the running one, and may be half copied. "
                "It is loaded if it stays so for %d seconds, or on SIGHUP",
                name,
                PART_SECONDS,
            )
            return
        self._apply(config, loaded)
        self._access.renew(access)
        self._config, self._reload_error, self._last_reload = config, None, datetime.now(UTC)
        log.info("reloaded")

    def models(self) -> dict[str, LiveModel]:
        return self._fleet.models if self._fleet else {}

    def _together(self) -> AbstractContextManager[object]:
        return self._store.writer.together if self._store else nullcontext()

    def status(self) -> DaemonStatus:
        models = self.models().values()
        intact = all(model.journal and model.journal.intact for model in models)
        notifier = self._notices.notifier if self._notices and self._config.notify else None
        return DaemonStatus(
            models=tuple(model.status() for model in models),
            sources=self._fleet.source_statuses() if self._fleet else (),
            misaddressed=dict(self._routes.misaddressed.posts),
            last_misaddressed=dict(self._routes.misaddressed.latest),
            store_healthy=self._store.healthy and intact if self._store else None,
            damaged_stores=self._set_aside,
            notifications_pending=notifier.pending if notifier else None,
            notification_failures=notifier.failures if notifier else None,
            reload_error=self._reload_error,
            last_reload=self._last_reload,
        )


def _cut_short(fleet: Fleet, loaded: dict[str, Loaded]) -> str | None:
    """A model whose reference has lost rows in place, if there is one."""
    for name in loaded.keys() & fleet.models.keys():
        new, running = loaded[name].model, fleet.models[name].loaded.model
        before = _identities(running)
        if any(
            key in before and own.is_part_of(before[key]) for key, own in _identities(new).items()
        ):
            return name
    return None


def _identities(model: Model) -> dict[object, Identity]:
    """By the reference's path and, in a multi-label model, the class."""
    return {
        (path, part.classes if model.heads else None): version.identity
        for part in model.parts
        for path, version in zip(model.config.references, part.versions, strict=False)
    }


def _files(config: Config) -> list[Path | None]:
    tls = (config.tls.certificate, config.tls.key) if config.tls else ()
    tables = (path for each in config.models.values() for path in (*each.references, each.history))
    return [config.token_file, config.post_token_file, *tls, *tables]
