"""One model, as one source sees it."""

import threading
from collections.abc import Sequence
from concurrent.futures import wait
from typing import Any

from monitor.config.sources import SourceConfig
from monitor.formats.message import Message
from monitor.live.model import LiveModel
from monitor.store.writer import PATIENCE


class Intake:
    """Any thread may call it, and it outlives reloads."""

    def __init__(self, model: LiveModel, source: SourceConfig) -> None:
        self._model, self._source = model, source
        self._lock, self._stopped = threading.Lock(), False

    def position(self) -> Any:
        """The position given with the messages taken so far, or None at the very first start."""
        inbox = self._model.inbox
        return inbox.position(self._source.identity) or inbox.position(self._predecessor() or "")

    def take(self, messages: Sequence[Message], position: Any, *, again: bool = False) -> bool:
        """Add the messages' rows, and store them and `position` in one transaction.

        `position` is plain data (text keys, lists, numbers) that the caller no longer changes.
        Its top-level keys replace those stored, and a key whose value is None is deleted.
        `again` marks messages that were counted before, here or on another replica: they fill
        the window and leave the counters alone. Returns once they are stored, or False if the
        store is failing; the rows then count from memory, and are stored when it recovers.
        """
        model, identity = self._model, self._source.identity
        with self._lock:
            if self._stopped:
                return False
            positions = {identity: position}
            if identity not in model.inbox.sources() and (earlier := self._predecessor()):
                positions = {identity: self.position() | position, earlier: None}
            arrivals = list(model.read(messages, identity))
            _, stored = model.take(arrivals, identity, positions, again=again)
        if model.journal is None:
            return True
        if stored is None or not wait([stored], PATIENCE).done:
            return False
        return stored.result() and model.journal.intact

    def window_start(self) -> float | None:
        """The time of the oldest row that a window holds, or None without rows."""
        return self._model.inbox.window_start()

    def forget(self) -> None:
        """Drop this source's rows from the window, before reading them again."""
        with self._lock:
            if not self._stopped:
                self._model.inbox.forget(self._source.identity)

    def stop(self) -> None:
        """Nothing is taken after this, so that a late thread cannot disturb its successor."""
        with self._lock:
            self._stopped = True

    def _predecessor(self) -> str | None:
        """This source under an earlier glob or address, whose rows must not be read again."""
        current = {source.identity for source in self._model.loaded.model.config.sources}
        stored = self._model.inbox.sources()
        return next((n for n in stored if n not in current and self._source.succeeds(n)), None)
