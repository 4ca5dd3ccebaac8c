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
QUIET_END = 0.3  # of a pause. If no request comes in it, the pause was in vain
LONGEST_REST = 1.0  # from pausing, which then costs waiting senders 0.4% of their time
COMPANY = 16  # requests that end a pause, as more would save little


class Turns:
    def __init__(self, take: Callable[[], None]) -> None:
        self._take, self._waiting = take, 0
        self._pause: asyncio.TimerHandle | None = None
        self._last_request = self._resting_until = -math.inf
        self._rest = PAUSE

    def request(self) -> None:
        """Have `take` called soon."""
        now, last = monotonic(), self._last_request
        self._last_request, self._waiting = now, self._waiting + 1
        if self._waiting == 1 and now - last < PAUSE and now > self._resting_until:
            self._pause = asyncio.get_running_loop().call_later(PAUSE, self._end_pause, now)
        elif self._waiting == (COMPANY if self._pause else 1):
            if self._pause:
                self._pause.cancel()
                self._rest = PAUSE
            asyncio.get_running_loop().call_soon(self._turn)

    def _end_pause(self, began: float) -> None:
        now = monotonic()
        if self._last_request - began > (1 - QUIET_END) * min(now - began, PAUSE):
            self._rest = max(self._rest / 2, PAUSE)
        else:
            self._resting_until, self._rest = now + self._rest, min(2 * self._rest, LONGEST_REST)
        self._turn()

    def _turn(self) -> None:
        self._waiting, self._pause = 0, None
        self._take()
