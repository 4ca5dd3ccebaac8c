"""Takes the requests of one turn of the event loop together: one decode, one commit."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from monitor.arrays import Integers
from monitor.formats.message import Message
from monitor.store.writer import PATIENCE
from monitor.stream.batch import Rejection
from monitor.stream.entry import Receipt

# More than this is decoded in a thread, so that small requests are not kept waiting.
INLINE_BYTES = 4 * 2**20


class Taker(Protocol):
    def take(
        self, messages: Sequence[Message], source: str
    ) -> tuple[Receipt, Future[bool] | None]: ...


@dataclass(slots=True)
class Outcome:
    """What became of one message."""

    rows: int
    labels: int = 0
    joined: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    refused_labels: list[Rejection] = field(default_factory=list)


class Turns:
    def __init__(self) -> None:
        self._waiting: dict[Taker, list[tuple[Message, asyncio.Future[Outcome]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # One at a time, as decoding takes many times a body's size in memory.
        self._large = ThreadPoolExecutor(1, "decode")

    def submit(self, model: Taker, message: Message) -> asyncio.Future[Outcome]:
        loop = asyncio.get_running_loop()
        if model not in self._waiting:
            self._waiting[model] = []
            task = loop.create_task(self._take_turn(model))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        answer = loop.create_future()
        self._waiting[model].append((message, answer))
        return answer

    async def _take_turn(self, model: Taker) -> None:
        messages, answers = zip(*self._waiting.pop(model), strict=True)
        try:
            if sum(len(message.body) for message in messages) > INLINE_BYTES:
                taken = self._large.submit(model.take, messages, "http")
                receipt, stored = await asyncio.wrap_future(taken)
            else:
                receipt, stored = model.take(messages, "http")
            outcomes = _outcomes(receipt, len(messages))
            if stored is not None:
                await asyncio.wait([asyncio.wrap_future(stored)], timeout=PATIENCE)
        except Exception as error:
            for answer in answers:
                if not answer.done():
                    answer.set_exception(error)
            return
        for answer, outcome in zip(answers, outcomes, strict=True):
            if not answer.done():
                answer.set_result(outcome)


def _outcomes(receipt: Receipt, messages: int) -> list[Outcome]:
    def per_message(origins: Integers) -> list[int]:
        counts: list[int] = np.bincount(origins, minlength=messages).tolist()
        return counts

    columns = [receipt.accepted]
    if receipt.labels is not None:
        columns += [receipt.labels, receipt.labels[receipt.joined]]
    outcomes = list(map(Outcome, *map(per_message, columns)))
    for rejection in receipt.rejections:
        outcomes[rejection.origin].rejections.append(rejection)
    for rejection in receipt.refused_labels:
        outcomes[rejection.origin].refused_labels.append(rejection)
    return outcomes
