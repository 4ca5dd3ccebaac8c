"""Takes the requests of one turn together: one decode for each model, and one commit."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import msgspec
import numpy as np

from monitor.arrays import Integers
from monitor.batch import Rejection
from monitor.errors import RefusedError
from monitor.formats.message import Message, inflated
from monitor.hashing import request_key
from monitor.live.model import LiveModel
from monitor.server.turns import Turns
from monitor.store.writer import PATIENCE
from monitor.tracking.arrival import Arrival, Progress
from monitor.tracking.inbox import Receipt, Stored

# A group takes no further message past this size, so that decoding it stays a short step.
GROUP_BYTES = 2**19
LARGE_BYTES = 2 * GROUP_BYTES
INLINE_SECONDS = 0.02  # of the event loop's time, after which a turn's rest moves to the decoder
CROWDED_SECONDS = 1.0
REASONS_KEPT = 5

Together = Callable[[], AbstractContextManager[object]]


@dataclass(slots=True)
class Refusals:
    count: int = 0
    details: list[str] = field(default_factory=list)

    def add(self, rejection: Rejection) -> None:
        self.count += rejection.rows
        if len(self.details) < REASONS_KEPT:
            self.details.append(rejection.detail)


class Outcome(msgspec.Struct, gc=False):
    """What became of one message."""

    rows: int = 0
    repeated: int = 0
    labels: int = 0
    joined: int = 0
    not_drawn: int = 0
    dropped: int = 0
    rejected: Refusals | None = None
    refused_labels: Refusals | None = None


class GroupCommit:
    """What is written within `together` goes into one commit."""

    def __init__(self, together: Together) -> None:
        self._together = together
        self._groups: list[_Group] = []
        self._open: dict[LiveModel, _Group] = {}  # each model's latest
        self._turns = Turns(self._take_turn)
        self._tasks: set[asyncio.Task[None]] = set()
        # What the event loop has no time for is decoded here, a piece at a time.
        self._decoder = ThreadPoolExecutor(1, "decode")
        self._decoding: dict[str, asyncio.Lock] = {}
        # A parsed body takes many times its size, so large ones go one at a time. Each model has
        # at most one in this line, so the models take turns however much one of them is sent.
        self._large = asyncio.Lock()

    def submit(
        self, model: LiveModel, message: Message, key: str | None
    ) -> asyncio.Future[Outcome]:
        """A body that comes again under its `key` is answered again, and adds nothing."""
        if (group := self._open.get(model)) is None or group.size > GROUP_BYTES:
            group = self._open[model] = _Group(model)
            self._groups.append(group)
        self._turns.request()
        return group.add(message, key)

    def _take_turn(self) -> None:
        groups, self._groups, self._open = self._groups, [], {}
        deadline = time.monotonic() + INLINE_SECONDS
        for group in groups:
            while group.small and not group.done and time.monotonic() < deadline:
                group.read_piece()
        with self._together():
            for group in groups:
                group.take()
        for group in groups:
            if not group.done:
                task = asyncio.create_task(self._take_aside(group))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        _answer_once_stored([group for group in groups if group.done])

    async def _take_aside(self, group: "_Group") -> None:
        own = self._decoding.setdefault(group.model.name, asyncio.Lock())
        async with own, nullcontext() if group.small else self._large:
            while not group.done:
                await asyncio.wrap_future(self._decoder.submit(group.take_piece))
                await _wait_for_room(group.model)
        _answer_once_stored([group])


def _answer_once_stored(groups: list["_Group"]) -> None:
    """Or once the disk has had its time."""

    def answer() -> None:
        if timer:
            timer.cancel()
        for group in groups:
            group.answer()

    loop, timer = asyncio.get_running_loop(), None
    if unstored := [each.stored for each in groups if each.stored and not each.stored.done()]:
        timer = loop.call_later(PATIENCE, answer)
        # Commits come in order, so the last stands for all.
        unstored[-1].add_done_callback(lambda _: loop.call_soon_threadsafe(answer))
    else:
        answer()


async def _wait_for_room(model: LiveModel) -> None:
    """Upkeep thins what has arrived. Without a pause for it, a huge body would pile up whole."""
    deadline = time.monotonic() + CROWDED_SECONDS
    while model.inbox.crowded and time.monotonic() < deadline:
        await asyncio.sleep(0.005)


class _Group:
    """One model's messages on their way into it, and the tally for each."""

    def __init__(self, model: LiveModel) -> None:
        self.model, self.size, self.small, self.done = model, 0, True, False
        self.stored: Stored = None
        self._loop = asyncio.get_running_loop()
        self._messages: list[Message] = []
        self._answers: list[asyncio.Future[Outcome]] = []
        self._outcomes: list[Outcome] = []
        self._attempts: dict[int, Progress] = {}
        self._pieces: Iterator[Arrival] | None = None
        self._read: list[Arrival] = []
        self._error: Exception | None = None

    def add(self, message: Message, key: str | None) -> asyncio.Future[Outcome]:
        if key:
            self._attempts[len(self._messages)] = Progress(request_key(key, message.body))
        try:
            self.size += len(inflated(message.body, LARGE_BYTES))
        except RefusedError:
            self.size += len(message.body)  # Reading it will give the refusal.
        self.small = self.size <= LARGE_BYTES
        self._messages.append(message)
        self._outcomes.append(Outcome())
        self._answers.append(answer := self._loop.create_future())
        return answer

    def read_piece(self) -> None:
        try:
            self._pieces = self._pieces or self.model.read(self._messages, "http")
            self._read.append(next(self._pieces))
        except StopIteration:
            self.done = True
        except Exception as error:
            self._error, self.done = error, True

    def take(self) -> None:
        """Give the model what has been read."""
        arrivals, self._read = self._read, []
        if not arrivals:
            return
        if self._attempts:
            arrivals = [msgspec.structs.replace(each, attempts=self._attempts) for each in arrivals]
        try:
            receipts, self.stored = self.model.take(arrivals, "http")
            for receipt in receipts:
                self._tally(receipt)
        except Exception as error:
            self._error, self.done = error, True

    def take_piece(self) -> None:
        self.read_piece()
        self.take()

    def answer(self) -> None:
        for answer, outcome in zip(self._answers, self._outcomes, strict=True):
            if answer.done():
                continue
            if self._error:
                answer.set_exception(self._error)
            else:
                answer.set_result(outcome)

    def _by_message(self, origins: Integers) -> Iterable[tuple[Outcome, int]]:
        if len(self._outcomes) == 1:
            return ((self._outcomes[0], len(origins)),)
        return zip(self._outcomes, np.bincount(origins).tolist(), strict=False)

    def _tally(self, receipt: Receipt) -> None:
        outcomes, by_message = self._outcomes, self._by_message
        for outcome, rows in by_message(receipt.accepted):
            outcome.rows += rows
        if receipt.repeated is not None:
            for outcome, rows in by_message(receipt.accepted[receipt.repeated]):
                outcome.repeated += rows
        if receipt.joined is not None:
            for outcome, labels in by_message(receipt.labels):
                outcome.labels += labels
            counted = receipt.joined
            if receipt.not_drawn is not None:
                counted = counted & ~receipt.not_drawn
                for outcome, labels in by_message(receipt.labels[receipt.not_drawn]):
                    outcome.not_drawn += labels
            for outcome, labels in by_message(receipt.labels[counted]):
                outcome.joined += labels
        if receipt.dropped is not None:
            for outcome, labels in by_message(receipt.labels[receipt.dropped]):
                outcome.dropped += labels
        for rejection in receipt.rejections:
            outcome = outcomes[rejection.origin]
            outcome.rejected = outcome.rejected or Refusals()
            outcome.rejected.add(rejection)
        for rejection in receipt.refused_labels:
            outcome = outcomes[rejection.origin]
            outcome.refused_labels = outcome.refused_labels or Refusals()
            outcome.refused_labels.add(rejection)
