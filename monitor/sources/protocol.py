"""What the daemon and a source know of each other."""

from collections.abc import Sequence
from typing import Any, Protocol

from monitor.formats.message import Message

# Untimed rows that turn up later than this after they were written are a backlog. It leaves
# time for a restart, for a finished file to be moved into place, and for a clock that is off.
LATE_SECONDS = 300.0
SAVE_EVERY = 60.0  # seconds; an idle source stores its position too, to know when it last looked


class Intake(Protocol):
    """One model, as one source sees it. Any thread may call it; it outlives reloads."""

    def position(self) -> Any:
        """The position given with the last messages taken, or None at the very first start."""

    def take(self, messages: Sequence[Message], position: Any, *, again: bool = False) -> bool:
        """Add the messages' rows, and store them and `position` in one transaction.

        `position` is plain data (text keys, lists, numbers) that the caller no longer changes.
        Its top-level keys replace those stored, and a key whose value is None is deleted.
        `again` marks messages that were counted before, here or on another replica: they fill
        the window and leave the counters alone. Returns once they are stored, or False if the
        store is failing; the rows then count from memory, and are stored when it recovers.
        """

    def window_start(self) -> float | None:
        """The time of the oldest row that a window holds, or None without rows."""

    def forget(self) -> None:
        """Drop the rows that came from this kind of source, before reading them again."""


class Source(Protocol):
    """An open connection that feeds intakes. After any exception it is closed and opened anew."""

    @property
    def problem(self) -> str | None:
        """A fault that leaves the rest readable, such as one bad file."""

    @property
    def lag(self) -> float | None:
        """Unread messages."""

    def read(self) -> bool:
        """Deliver the next messages, if any. False asks for a pause before the next call."""

    def close(self) -> None: ...
