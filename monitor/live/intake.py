"""One model, as one source sees it."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import wait
from typing import Any

from monitor.config.sources import SourceConfig
from monitor.events import firing
from monitor.formats.message import Message
from monitor.live.model import LiveModel
from monitor.live.moving import Moving
from monitor.store.codec import DamagedError
from monitor.store.writer import PATIENCE
from monitor.tracking.change import Seen

log = logging.getLogger(__name__)

LONGEST_PAUSE = 30  # seconds without estimates, while a refill makes no progress


class Intake:
    """Any thread may call it, and it outlives reloads."""

    def __init__(self, model: LiveModel, source: SourceConfig) -> None:
        self._model, self._source = model, source
        self._lock, self._stopped = threading.Lock(), False

    def position(self) -> Any:
        """The position given with the messages taken so far, or None at the very first start."""
        inbox = self._model.inbox
        return inbox.position(self._source.identity) or inbox.position(self._predecessor() or "")

    def take(self, messages: Sequence[Message], position: Any, seen: Seen = Seen.NEVER) -> bool:
        """Add the messages' rows, and store them and `position` in one transaction.

        `position` is plain data (text keys, lists, numbers) that the caller no longer changes.
        Its top-level keys replace those stored, and a key whose value is None is deleted.
        Returns once they are stored, or False if the store is failing; the rows then count from
        memory, and are stored when it recovers.
        """
        model, identity = self._model, self._source.identity
        with self._lock:
            if self._stopped:
                return False
            positions = {identity: position}
            if identity not in model.inbox.sources() and (earlier := self._predecessor()):
                positions = {identity: self.position() | position, earlier: None}
                if self._source.kind == "kafka":  # which may have to `forget` those rows too
                    positions[identity]["earlier"] = [*self._earlier(), earlier]
            arrivals = list(model.read(messages, identity))
            _, stored = model.take(arrivals, identity, positions, seen)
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
                for identity in (self._source.identity, *self._earlier()):
                    self._model.inbox.forget(identity)

    def pause(self, refilling: bool) -> None:
        """Hold estimates back while the window is refilled. Call it again at each step."""
        self._model.paused_until = time.monotonic() + LONGEST_PAUSE if refilling else 0

    # Moving the model between replicas.

    @property
    def can_move(self) -> bool:
        """Not if it has other sources, or lives on posts: those rows would not move with it."""
        model, counts = self._model.loaded.model, self._model.inbox.counts()
        own = max(counts.get(f"rows.{self._source.kind}", 0), model.min_rows)
        return len(model.config.sources) == 1 and counts.get("rows.http", 0) <= own

    def hold_alerts(self) -> None:
        """Until `pause` ends this. One that began after the last publication would begin twice."""
        if not self._stopped:
            self.pause(True)
            self._model.finish_tick()

    def alerts(self) -> object:
        """Equal for as long as the same alerts fire."""
        return {each.segment: on for each in self._model.reports if (on := firing(each))}

    def dump_state(self) -> bytes:
        """It holds exactly the messages taken so far."""
        return self._model.dump_state()

    def adopt(self, dumped: bytes | None) -> bool:
        """Take over another replica's `dump_state`, or with None give all up. False if not.

        Estimates are then held back until `pause` ends that.
        """
        model = self._model
        try:
            moving = Moving.load(dumped) if dumped else Moving()
        except DamagedError as error:
            log.warning("model %r cannot use another replica's state: %s", model.name, error)
            return False
        with self._lock:
            if self._stopped or not (moving.fits(model.loaded.model) and self.can_move):
                return False
            self.pause(True)
            model.adopt(moving)
            return True

    def stop(self) -> None:
        """Nothing is taken after this, so that a late thread cannot disturb its successor."""
        with self._lock:
            self._stopped = True

    def _earlier(self) -> list[str]:
        """The identities under which this source has put rows in the window before."""
        return list((self.position() or {}).get("earlier", ()))

    def _predecessor(self) -> str | None:
        """This source under an earlier glob or address, whose rows must not be read again."""
        current = {source.identity for source in self._model.loaded.model.config.sources}
        stored = self._model.inbox.sources()
        return next((n for n in stored if n not in current and self._source.succeeds(n)), None)
