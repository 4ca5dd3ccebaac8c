"""Notices wait here for each `notify` URL until it has them, also through a restart.

A URL holds a password or token. It is named by its place in the config, and stored as a hash.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from monitor.export.services import Notice, Outcome, deliver

log = logging.getLogger(__name__)

WAITING = 1_000  # notices for each URL; past this the oldest are dropped
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0  # seconds after a failure, doubling
PATIENCE = 6  # attempts at one notice before it stops holding up the others
CLOSE_SECONDS = 5.0
TITLE_LENGTH, BODY_LENGTH = 250, 4_000
HASH_ROUNDS = 50_000  # a mail password may be weak, so guessing must be slow


class _Delivery(msgspec.Struct, eq=False):
    """A notice on its way to one URL."""

    notice: Notice
    replaces: float | None = None  # the earlier `since` of an alert that fires anew
    reached: set[str] = set()  # hashes of the URL's recipients that have it


class _State(msgspec.Struct):
    salt: bytes
    firing: dict[str, Notice] = {}  # by key
    waiting: dict[str, list[_Delivery]] = {}  # by the hash of a URL, oldest first


class Notifier:
    """Each URL has a thread, and another calls `save`, so no call but `close` waits for I/O."""

    def __init__(self, stored: bytes | None, save: Callable[[bytes], None]) -> None:
        self._state = _State(os.urandom(16))
        try:
            self._state = msgspec.json.decode(stored, type=_State) if stored else self._state
        except msgspec.DecodeError:
            log.error("The stored notifications are damaged. Those that waited are lost.")
        self._save = save
        self._changed = threading.Condition()  # guards all state
        self._senders: dict[str, threading.Thread] = {}  # by the hash of a URL
        self._numbers: dict[str, int] = {}  # each one's place in the config
        self._unsaved = self._closing = self._closed = False
        self.failures = 0  # attempts that failed, and notices that were dropped
        self._saver = threading.Thread(target=self._keep_saved, name="notify-save", daemon=True)
        self._saver.start()

    @property
    def pending(self) -> int:
        """Notices that wait, counted once for each URL."""
        with self._changed:
            return sum(map(len, self._state.waiting.values()))

    @property
    def firing(self) -> list[Notice]:
        """The beginnings that have had no end."""
        with self._changed:
            return list(self._state.firing.values())

    def set_urls(self, urls: Sequence[str]) -> None:
        """A new URL is told what is firing, so that mending a wrong one loses no live alert."""
        state = self._state
        hashes = [
            hashlib.pbkdf2_hmac("sha256", url.encode(), state.salt, HASH_ROUNDS).hex()
            for url in urls
        ]
        with self._changed:
            for name in state.waiting.keys() - set(hashes):
                if dropped := len(state.waiting.pop(name)):
                    log.warning("%d notices waited for a notify URL that is gone.", dropped)
                self._note_change()
            self._numbers = {name: number for number, name in enumerate(hashes, 1)}
            self._senders = {name: each for name, each in self._senders.items() if name in hashes}
            for name, url in zip(hashes, urls, strict=True):
                if name not in state.waiting:
                    state.waiting[name] = [*map(_Delivery, state.firing.values())][-WAITING:]
                    self._note_change()
                if name not in self._senders:
                    work = partial(self._keep_sending, name, url, state.waiting[name])
                    self._senders[name] = threading.Thread(target=work, name="notify", daemon=True)
                    self._senders[name].start()

    def send(self, notice: Notice, *, quietly: bool = False) -> None:
        """Safe to repeat: a known beginning, and an end with no beginning, are not sent.

        `quietly` only notes it, for an alert that another replica has told of, or will.
        """
        title = " ".join(notice.title.split())[:TITLE_LENGTH]
        notice = msgspec.structs.replace(notice, title=title, body=notice.body[:BODY_LENGTH])
        with self._changed:
            firing, replaces = self._state.firing, None
            earlier = firing.get(notice.key)
            if earlier is None:
                if notice.ended:
                    return
                firing[notice.key] = notice
            elif notice.ended:
                notice = msgspec.structs.replace(notice, since=firing.pop(notice.key).since)
            elif notice.since == earlier.since:
                firing[notice.key], quietly = notice, True
            else:
                firing[notice.key], replaces = notice, earlier.since
            for queue in () if quietly else self._state.waiting.values():
                queue.append(_Delivery(notice, replaces))
                if len(queue) > WAITING:
                    del queue[0]
                    self.failures += 1
            self._note_change()

    def close(self) -> None:
        """Lets attempts that are under way finish, and stores what still waits."""
        deadline = time.monotonic() + CLOSE_SECONDS
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        for sender in self._senders.values():
            sender.join(deadline - time.monotonic())
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._saver.join(CLOSE_SECONDS)

    def _note_change(self) -> None:
        self._unsaved = True
        self._changed.notify_all()

    def _keep_saved(self) -> None:
        last, failing = False, False
        while not last:
            with self._changed:
                if failing:
                    self._changed.wait_for(lambda: self._closed, FIRST_PAUSE)
                else:
                    self._changed.wait_for(lambda: self._closed or self._unsaved)
                if not (self._unsaved or failing):
                    return
                data, last, self._unsaved = msgspec.json.encode(self._state), self._closed, False
            try:
                self._save(data)
                failing = False
            except Exception as error:
                if not failing:
                    log.warning("The notifications cannot be stored: %r", error)
                failing = True

    def _keep_sending(self, name: str, url: str, queue: list[_Delivery]) -> None:
        def stopped() -> bool:
            return self._closing or self._state.waiting.get(name) is not queue

        pause, wait, attempts = 0.0, 0.0, 0
        while True:
            with self._changed:
                self._changed.wait_for(stopped, max(pause, wait))
                self._changed.wait_for(lambda: stopped() or queue)
                if stopped():
                    return
                delivery, number = queue[0], self._numbers[name]
                reached = set(delivery.reached)
            fault, wait = _deliver(url, delivery, reached, self._state.salt)
            with self._changed:
                if fault and not pause:
                    log.warning(
                        "notify, URL %d is failing, and will be retried: %s.", number, fault
                    )
                elif pause and not fault:
                    log.info("notify, URL %d works again.", number)
                attempts = attempts + 1 if fault else 0
                pause = min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE) if fault else 0.0
                self.failures += bool(fault)
                delivery.reached = reached
                if not fault or (reached and attempts >= PATIENCE):
                    if fault:
                        log.warning("notify, URL %d: gave up on some of its recipients.", number)
                    queue[:] = [each for each in queue if each is not delivery]
                    pause, attempts = 0.0, 0
                elif attempts >= PATIENCE:
                    # This notice itself may be refused. The sort keeps each alert's order.
                    queue.sort(key=lambda each: each.notice.key == delivery.notice.key)
                self._note_change()


def _deliver(url: str, delivery: _Delivery, reached: set[str], salt: bytes) -> Outcome:
    def hashed(key: object) -> str:
        return hashlib.sha256(salt + repr((key,)).encode()).hexdigest()

    return deliver(
        url,
        delivery.notice,
        delivery.replaces,
        lambda recipient: hashed(recipient) in reached,
        lambda recipient: reached.add(hashed(recipient)),
    )
