"""Requests share turns while that gathers any, and senders that wait are not held up."""

import asyncio

import numpy as np
import pytest

from monitor.server import turns


class Loop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer."""

    def __init__(self):
        super().__init__()
        self.now, select = 0.0, self._selector.select

        def jump(seconds):
            self.now += seconds
            return select(0)

        self._selector.select = jump

    def time(self):
        return self.now


@pytest.fixture
def loop(monkeypatch):
    loop = Loop()
    monkeypatch.setattr(turns, "monotonic", loop.time)
    yield loop
    loop.close()


def send(loop, gaps, *, waiting):
    """How long each request waited for its turn, and how many turns there were."""
    pending, waits, taken = [], [], []

    def take():
        taken.append(len(pending))
        for began, answer in pending:
            waits.append(loop.now - began)
            answer.set_result(None)
        pending.clear()

    async def sender():
        shared = turns.Turns(take)
        for gap in gaps:
            await asyncio.sleep(gap)
            pending.append((loop.now, answer := loop.create_future()))
            shared.request()
            if waiting:
                await answer
        await answer

    loop.run_until_complete(sender())
    assert len(waits) == len(gaps)
    return np.array(waits), len(taken)


def test_busy_independent_senders_share_turns(loop):
    gaps = np.random.default_rng(0).exponential(1 / 2000, 4000)
    waits, taken = send(loop, gaps, waiting=False)
    assert taken < len(gaps) / 4
    assert waits.max() < 0.005


def test_a_sender_that_waits_for_each_answer_loses_little_time(loop):
    waits, _ = send(loop, [0.001] * 5000, waiting=True)
    assert waits.sum() < 0.02 * loop.now


def test_a_crowd_does_not_sit_out_the_pause(loop):
    waits, _ = send(loop, [0.00001] * 1000, waiting=False)
    assert np.median(waits) < 0.0002


def test_light_traffic_never_waits(loop):
    assert not send(loop, [0.01] * 100, waiting=False)[0].any()
