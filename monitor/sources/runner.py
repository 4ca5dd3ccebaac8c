"""Keep one source flowing into its models, on a thread of its own."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib.util import find_spec

from monitor.config.secrets import Secrets
from monitor.config.sources import FileConfig, RedisConfig, SourceConfig
from monitor.errors import ConfigError
from monitor.live.intake import Intake
from monitor.sources.source import CONNECTING, Source
from monitor.status import SourceStatus

log = logging.getLogger(__name__)

CLIENTS = {"kafka": "confluent_kafka", "redis": "redis"}
PAUSE = 0.1
LONGEST_BACKOFF = 5.0
LOSS_LOG_SECONDS = 60
STOP_SECONDS = {"kafka": 10}  # to publish what was learnt; other sources get one
STEADY = 1.0  # seconds; a source that fails again sooner was never back


def require_client(config: SourceConfig) -> None:
    if config.kind in CLIENTS and not find_spec(CLIENTS[config.kind]):
        raise ConfigError(
            f"a {config.kind} source needs the extra {config.kind!r}, which is not installed. "
            f'In the project\'s folder, run: pip install ".[{config.kind}]"'
        )


class Runner:
    """Runs once: after `stop`, make a new one."""

    def __init__(self, config: SourceConfig, intakes: Mapping[str, Intake]) -> None:
        require_client(config)
        self._config = config
        self._stopping, self._tried = threading.Event(), threading.Event()
        self._intakes = intakes
        self._secrets = Secrets()
        self._thread = threading.Thread(target=self._run, name=config.kind, daemon=True)
        self._lags: dict[str, float | None] = {}
        self._up, self._failures, self._backoff = False, 0, PAUSE
        self._error: str | None = None
        self._handover_error: str | None = None
        self._logged_lost = {model: self._lost(model) for model in intakes}
        self._next_loss_log = 0.0

    def start(self) -> None:
        self._thread.start()
        if isinstance(self._config, FileConfig):
            # Lines written once this returns must not pass for a backlog.
            self._tried.wait(5)

    def stop(self) -> None:
        """No intake is changed after this, even if a silent server still holds the thread."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(STOP_SECONDS.get(self._config.kind, 1))
        for intake in self._intakes.values():
            intake.stop()

    def statuses(self) -> list[SourceStatus]:
        return [
            SourceStatus(
                model=model,
                kind=self._config.kind,
                target=self._config.target,
                up=self._up,
                error=None if self._up else self._error or CONNECTING,
                failures=self._failures,
                lag=self._lags.get(model),
                lost=self._lost(model),
                handover_error=self._handover_error,
            )
            for model in self._intakes
        ]

    def _lost(self, model: str) -> int:
        """The count is stored with the position, as most losses are found just after a start."""
        return int((self._intakes[model].position() or {}).get("lost", 0))

    def _log_losses(self) -> None:
        """At most once a minute, since a source that falls behind loses messages all the time."""
        if time.monotonic() < self._next_loss_log:
            return
        lost = {model: self._lost(model) for model in self._intakes}
        new = max(count - self._logged_lost[model] for model, count in lost.items())
        self._logged_lost = lost
        self._next_loss_log = time.monotonic() + (LOSS_LOG_SECONDS if new > 0 else PAUSE)
        if new > 0:
            log.warning(
                "%d messages were removed from the %s source %r before they were read. "
                "Keep them longer.",
                new,
                self._config.kind,
                self._config.target,
            )

    def _run(self) -> None:
        while not self._stopping.is_set():
            # The fault is reported before the close, which can be slow and can fail too.
            with suppress(Exception), ExitStack() as opened:
                try:
                    self._read_until_stopped(self._open(opened))
                except Exception as error:
                    self._lags = {}
                    self._failures += 1
                    self._report(str(error) or type(error).__name__)
            self._tried.set()
            self._stopping.wait(self._backoff)
            self._backoff = min(2 * self._backoff, LONGEST_BACKOFF)

    def _open(self, opened: ExitStack) -> dict[str, Source]:
        """Each model's source. Clients are imported here, because they are optional."""
        config, sources = self._config, dict[str, Source]()
        for model, intake in self._intakes.items():
            if isinstance(config, FileConfig):
                from monitor.sources.files import FileSource

                sources[model] = FileSource(config, intake)
            elif isinstance(config, RedisConfig):
                from monitor.sources.redis import RedisSource

                sources[model] = RedisSource(config, model, self._intakes, self._secrets)
            else:
                from monitor.sources.kafka.consumer import KafkaSource

                shared = KafkaSource(config, self._intakes, self._secrets)
                opened.callback(shared.close)
                return dict.fromkeys(self._intakes, shared)
            opened.callback(sources[model].close)
        return sources

    def _read_until_stopped(self, sources: dict[str, Source]) -> None:
        self._tried.set()
        distinct = list(dict.fromkeys(sources.values()))
        trusted_from = time.monotonic() + (STEADY if self._error else 0)
        while not self._stopping.is_set():
            busy = [source.read() for source in distinct]
            self._lags = {model: source.lag for model, source in sources.items()}
            self._log_losses()
            stranded = distinct[0].handover_error
            self._handover_error = stranded and self._secrets.scrub(stranded)
            problem = next(filter(None, (source.problem for source in distinct)), None)
            if problem == CONNECTING:
                trusted_from = time.monotonic() + (STEADY if self._error else 0)
            elif time.monotonic() >= trusted_from:
                self._failures += bool(problem and not self._error)
                self._report(problem)
                self._backoff = PAUSE
            if not any(busy):
                self._stopping.wait(PAUSE)

    def _report(self, error: str | None) -> None:
        if self._stopping.is_set():
            return
        kind, target = self._config.kind, self._config.target
        error = error and self._secrets.scrub(error)
        if error and not self._error:
            log.warning("The %s source %r is down, and will be retried: %r", kind, target, error)
        elif self._error and not error:
            log.info("The %s source %r is back.", kind, target)
        self._error, self._up = error, not error
