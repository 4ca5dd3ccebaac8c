"""Whether a consumer can read all that is its to read, and how far behind it is."""

import time
from collections.abc import Mapping

from monitor.sources.kafka.cluster import ClientErrors, Survey
from monitor.sources.source import CONNECTING

# Seconds. After a member's death a rebalance takes a session timeout, which is 10 by default.
LONGEST_REBALANCE = 30.0
LONGEST_STALL = 30.0


class Health:
    def __init__(self, errors: ClientErrors) -> None:
        self._errors, self._ever_joined = errors, False
        self._left: float | None = time.monotonic()  # None while it is in the group
        self._stuck: dict[int, tuple[int, float]] = {}  # by partition: at which offset, since when

    def joined(self) -> None:
        self._left, self._ever_joined, self._errors.latest = None, True, None

    def left(self) -> None:
        self._left = self._left or time.monotonic()

    def busy(self) -> None:
        """A partition that waits for its turn is not stuck."""
        self._stuck = {}

    def problem(self, survey: Survey, fetching: Mapping[int, int]) -> str | None:
        """`fetching` is the next offset of each partition that is ours."""
        now = time.monotonic()
        if self._left is not None:
            if now - self._left > LONGEST_REBALANCE:
                return self._errors.explain("the group's coordinator has given no partitions")
            return None if self._ever_joined else CONNECTING
        if unreadable := sorted(fetching.keys() & survey.faults.keys()):
            return _unreadable(unreadable, survey.faults[unreadable[0]])
        self._stuck = {
            partition: known
            if (known := self._stuck.get(partition)) and known[0] == at
            else (at, now)
            for partition, at in fetching.items()
            if at < survey.ends.get(partition, 0)
        }
        if stuck := [
            each for each, (_, since) in self._stuck.items() if now - since > LONGEST_STALL
        ]:
            return _unreadable(stuck, self._errors.explain("it has messages, and none arrive"))
        return None


def _unreadable(partitions: list[int], cause: str) -> str:
    others = f" (and {len(partitions) - 1} more)" if partitions[1:] else ""
    return f"partition {partitions[0]}{others} cannot be read, as {cause}"
