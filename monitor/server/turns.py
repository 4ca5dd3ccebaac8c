"""Takes the requests of one turn of the event loop together: one decode, one commit."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from monitor.arrays import Integers
from monitor.batch import Rejection
from monitor.formats.documents import GZIP_MAGIC
from monitor.formats.message import Message
from monitor.store.writer import PATIENCE
from monitor.tracking.entry import Receipt

# A turn takes no further message past this size, so that decoding it stays a short step.
TURN_BYTES = 2**19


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


@dataclass(slots=True)
class _Turn:
    messages: list[Message] = field(default_factory=list)
    answers: list[asyncio.Future[Outcome]] = field(default_factory=list)
    size: int = 0


class Turns:
    def __init__(self) -> None:
        self._open: dict[Taker, _Turn] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Full turns are decoded here, so that small requests and scrapes are not kept waiting.
        # One at a time, as decoding takes many times a body's size in memory.
        self._decoder = ThreadPoolExecutor(1, "decode")

    def submit(self, model: Taker, message: Message) -> asyncio.Future[Outcome]:
        loop = asyncio.get_running_loop()
        if (turn := self._open.get(model)) is None or turn.size > TURN_BYTES:
            turn = self._open[model] = _Turn()
            task = loop.create_task(self._take(model, turn))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        turn.size += len(message.body)
        turn.messages.append(message)
        turn.answers.append(answer := loop.create_future())
        return answer

    async def _take(self, model: Taker, turn: _Turn) -> None:
        self._open.pop(model, None)
        messages, answers = turn.messages, turn.answers
        try:
            # A few compressed bytes may stand for many rows.
            if turn.size > TURN_BYTES or any(each.body[:2] == GZIP_MAGIC for each in messages):
                taken = self._decoder.submit(model.take, messages, "http")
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
