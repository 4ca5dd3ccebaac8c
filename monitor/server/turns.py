"""When to take the requests that have gathered.

A request costs half as much in company, as it shares a commit and the processor's cache. So a
busy daemon pauses for more to come. That is in vain where each sender waits for its answer
before it sends again, so a pause that ends in silence is not soon repeated.
"""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

PAUSE = 0.004  # seconds
LONGEST_REST = 1.0  # from pausing, which then costs waiting senders 0.4% of their time


class Turns:
    def __init__(self, take: Callable[[], None]) -> None:
        self._take, self._due = take, False
        self._last_request = self._resting_until = -math.inf
        self._rest = PAUSE

    def request(self) -> None:
        """Have `take` called soon."""
        now, last = monotonic(), self._last_request
        self._last_request = now
        if not self._due:
            self._due, loop = True, asyncio.get_running_loop()
            if now - last < PAUSE and now > self._resting_until:
                loop.call_later(PAUSE, self._end_pause, now)
            else:
                loop.call_soon(self._turn)

    def _end_pause(self, began: float) -> None:
        if self._last_request > began + PAUSE / 2:
            self._rest = max(self._rest / 2, PAUSE)
        else:
            self._rest = min(4 * self._rest, LONGEST_REST)
            self._resting_until = monotonic() + self._rest
        self._turn()

    def _turn(self) -> None:
        self._due = False
        self._take()
