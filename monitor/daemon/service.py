"""The daemon from start to stop: its server, its upkeep and its reloads."""

import asyncio
import errno
import logging
import signal
import time
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from aiohttp import web

from monitor.config.daemon import Config
from monitor.daemon import runtime
from monitor.daemon.fleet import Fleet
from monitor.daemon.model import LiveModel
from monitor.daemon.watch import Watch
from monitor.errors import ConfigError
from monitor.export.history import History
from monitor.server.access import Access
from monitor.server.http import server
from monitor.setup import Setup, set_up
from monitor.status import DaemonStatus
from monitor.store.store import Store

log = logging.getLogger(__name__)

UPKEEP_SECONDS = 0.1
WATCH_SECONDS = 0.5
TRIM_SECONDS = 10


class _StoppingError(Exception):
    """Cuts a start or a reload short."""


class Daemon:
    def __init__(self, read_config: Callable[[], Config], config_file: Path | None = None) -> None:
        self._read_config = read_config
        self._watch = Watch([config_file])
        self._config = read_config()
        self._watch.extend(_files(self._config))
        self.access = Access(self._config)
        self.ready, self.stopping = asyncio.Event(), asyncio.Event()
        self.url = ""
        self._store: Store | None = None
        self._fleet: Fleet | None = None
        self._hangup = False
        self._reload_error: str | None = None
        self._last_reload = datetime.now(UTC)
        self._set_aside, self._next_trim = 0, 0.0

    async def run(self) -> None:
        runtime.before_threads()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stopping.set)
        loop.add_signal_handler(signal.SIGHUP, setattr, self, "_hangup", True)
        runner = server(self)
        await runner.setup()
        try:
            # Listening comes first, so that probes are answered while references are fitted.
            await self._listen(runner)
            await asyncio.to_thread(self._start)
            self.ready.set()
            log.info("ready at %s", self.url)
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_up())
                group.create_task(self._keep_watch())
        except _StoppingError:
            pass
        finally:
            await runner.cleanup()
            await asyncio.to_thread(self._stop)
        log.info("stopped")

    async def _listen(self, runner: web.ServerRunner) -> None:
        address, tls = self._config.address, self.access.tls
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
        config = self._config
        setups = self._set_up(config)
        if config.keep_state:
            self._store = Store(config.state_dir, setups)
            self._set_aside = self._store.set_aside
        import_module("river.drift")  # a second's work, which the first tick must not wait for
        runtime.after_imports()
        self._fleet = Fleet(self._store)
        self._fleet.apply(setups)

    def _set_up(self, config: Config) -> dict[str, Setup]:
        setups = {}
        for name, model in config.models.items():
            if self.stopping.is_set():
                raise _StoppingError
            setups[name] = set_up(name, model)
        return setups

    def _stop(self) -> None:
        if self._fleet:
            self._fleet.stop()
        if self._store:
            self._store.close()

    async def _pause(self, seconds: float) -> bool:
        """Sleep, and say whether to go on."""
        await asyncio.sleep(seconds)
        return not self.stopping.is_set()

    async def _keep_up(self) -> None:
        busy: dict[LiveModel, asyncio.Future[None]] = {}
        while await self._pause(UPKEEP_SECONDS):
            busy = {model: work for model, work in busy.items() if not work.done()}
            for model in self.models().values():
                if len(busy) < 3 and model not in busy and model.needs_upkeep:
                    busy[model] = asyncio.ensure_future(asyncio.to_thread(model.upkeep))
        await asyncio.gather(*busy.values(), return_exceptions=True)

    async def _keep_watch(self) -> None:
        while await self._pause(WATCH_SECONDS):
            await asyncio.to_thread(self._look_around)

    def _look_around(self) -> None:
        assert self._fleet is not None
        self._fleet.schedule.follow_clock()
        if time.monotonic() > self._next_trim:
            self._next_trim = time.monotonic() + TRIM_SECONDS
            runtime.return_free_memory()
        self._set_aside = self._store.set_aside if self._store else 0
        if not (self._watch.changed() or self._hangup):
            return
        self._hangup = False
        try:
            self._reload(self._fleet)
        except _StoppingError:
            pass
        except Exception as error:
            self._reload_error = str(error)
            surprise = not isinstance(error, ConfigError)
            log.error("reload failed, the old settings stay: %s", error, exc_info=surprise)
        else:
            self._reload_error, self._last_reload = None, datetime.now(UTC)
            log.info("reloaded")

    def _reload(self, fleet: Fleet) -> None:
        self._watch.restart()
        config = self._read_config()
        self._watch.extend(_files(config))
        for key in ("listen", "state_dir", "keep_state"):
            if getattr(config, key) != getattr(self._config, key):
                raise ConfigError(f"{key} cannot change while the daemon runs. Restart it.")
        if bool(config.tls) != bool(self._config.tls):
            raise ConfigError("tls cannot be turned on or off while the daemon runs. Restart it.")
        access = Access(config)
        fleet.apply(self._set_up(config))
        self.access.renew(access)
        self._config = config

    # What the routes read.

    def models(self) -> dict[str, LiveModel]:
        return self._fleet.models if self._fleet else {}

    def status(self) -> DaemonStatus:
        models = self.models().values()
        intact = all(model.journal and model.journal.intact for model in models)
        return DaemonStatus(
            models=tuple(model.status() for model in models),
            sources=self._fleet.source_statuses() if self._fleet else (),
            store_healthy=self._store.healthy and intact if self._store else None,
            damaged_stores=self._set_aside,
            reload_error=self._reload_error,
            last_reload=self._last_reload,
        )

    def history(self, model: str) -> History:
        return self.models()[model].history

    async def convergence(self, model: str, segment: str) -> list[list[float]]:
        return await asyncio.to_thread(self.models()[model].convergence, segment)


def _files(config: Config) -> list[Path | None]:
    tls = (config.tls.certificate, config.tls.key) if config.tls else ()
    return [config.token_file, *tls, *(model.reference for model in config.models.values())]
