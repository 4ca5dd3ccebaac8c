"""Takes the requests of one turn of the event loop together: one decode, one commit."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from monitor.arrays import Integers
from monitor.batch import Rejection
from monitor.formats.documents import GZIP_MAGIC
from monitor.formats.message import Message
from monitor.live.model import LiveModel
from monitor.store.writer import PATIENCE
from monitor.tracking.arrival import Arrival
from monitor.tracking.inbox import Receipt, Stored

# A group takes no further message past this size, so that decoding it stays a short step.
GROUP_BYTES = 2**19
INLINE_SECONDS = 0.02  # of the event loop's time, after which a group moves to the decoder
CROWDED_SECONDS = 1.0
REASONS_KEPT = 5


@dataclass(slots=True)
class Refusals:
    count: int = 0
    details: list[str] = field(default_factory=list)

    def add(self, rejection: Rejection) -> None:
        self.count += rejection.rows
        if len(self.details) < REASONS_KEPT:
            self.details.append(rejection.detail)


@dataclass(slots=True)
class Outcome:
    """What became of one message."""

    rows: int
    repeated: int
    labels: int
    joined: int
    rejected: Refusals | None = None
    refused_labels: Refusals | None = None


@dataclass(slots=True)
class _Group:
    messages: list[Message] = field(default_factory=list)
    answers: list[asyncio.Future[Outcome]] = field(default_factory=list)
    size: int = 0


class GroupCommit:
    def __init__(self) -> None:
        self._open: dict[LiveModel, _Group] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Large bodies are decoded here, a piece at a time. Each model has one piece in the
        # queue at most, so the models take turns however much one of them is sent.
        self._decoder = ThreadPoolExecutor(1, "decode")
        self._turns: dict[str, asyncio.Lock] = {}

    def submit(self, model: LiveModel, message: Message) -> asyncio.Future[Outcome]:
        loop = asyncio.get_running_loop()
        if (group := self._open.get(model)) is None or group.size > GROUP_BYTES:
            group = self._open[model] = _Group()
            task = loop.create_task(self._answer(model, group))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        group.size += len(message.body)
        group.messages.append(message)
        group.answers.append(answer := loop.create_future())
        return answer

    async def _answer(self, model: LiveModel, group: _Group) -> None:
        self._open.pop(model, None)
        try:
            outcomes = await self._take(model, group)
        except Exception as error:
            for answer in group.answers:
                if not answer.done():
                    answer.set_exception(error)
            return
        for answer, outcome in zip(group.answers, outcomes, strict=True):
            if not answer.done():
                answer.set_result(outcome)

    async def _take(self, model: LiveModel, group: _Group) -> list[Outcome]:
        pieces = _Pieces(model, group.messages)
        # A few compressed bytes may stand for many rows.
        small = group.size <= GROUP_BYTES
        if small and not any(each.body[:2] == GZIP_MAGIC for each in group.messages):
            deadline = time.monotonic() + INLINE_SECONDS
            while not pieces.done and time.monotonic() < deadline:
                pieces.take_next()
        if not pieces.done:
            async with self._turns.setdefault(model.name, asyncio.Lock()):
                while not pieces.done:
                    await asyncio.wrap_future(self._decoder.submit(pieces.take_next))
                    await _wait_for_room(model)
        if pieces.stored is not None:  # Commits come in order, so the last stands for all.
            await asyncio.wait([asyncio.wrap_future(pieces.stored)], timeout=PATIENCE)
        return pieces.outcomes()


async def _wait_for_room(model: LiveModel) -> None:
    """Upkeep thins what has arrived. Without a pause for it, a huge body would pile up whole."""
    deadline = time.monotonic() + CROWDED_SECONDS
    while model.inbox.crowded and time.monotonic() < deadline:
        await asyncio.sleep(0.005)


class _Pieces:
    """A group on its way into the model, and the tally for each of its messages."""

    def __init__(self, model: LiveModel, messages: list[Message]) -> None:
        self._model = model
        self._arrivals: Iterator[Arrival] = model.read(messages, "http")
        self._counts = np.zeros((4, len(messages)), int)  # as Outcome's first fields
        self._rejected: dict[int, Refusals] = {}
        self._refused_labels: dict[int, Refusals] = {}
        self.stored: Stored = None
        self.done = False

    def take_next(self) -> None:
        if (arrival := next(self._arrivals, None)) is None:
            self.done = True
        else:
            (receipt,), self.stored = self._model.take([arrival], "http")
            self._tally(receipt)

    def outcomes(self) -> list[Outcome]:
        outcomes = list(map(Outcome, *self._counts.tolist()))
        for origin, refusals in self._rejected.items():
            outcomes[origin].rejected = refusals
        for origin, refusals in self._refused_labels.items():
            outcomes[origin].refused_labels = refusals
        return outcomes

    def _tally(self, receipt: Receipt) -> None:
        def count(field: int, origins: Integers) -> None:
            self._counts[field] += np.bincount(origins, minlength=self._counts.shape[1])

        count(0, receipt.accepted)
        if receipt.repeated is not None:
            count(1, receipt.accepted[receipt.repeated])
        if receipt.joined is not None:
            count(2, receipt.labels)
            count(3, receipt.labels[receipt.joined])
        for rejection in receipt.rejections:
            self._rejected.setdefault(rejection.origin, Refusals()).add(rejection)
        for rejection in receipt.refused_labels:
            self._refused_labels.setdefault(rejection.origin, Refusals()).add(rejection)
