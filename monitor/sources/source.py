"""What the sources have in common."""

from typing import Protocol

# Untimed rows that turn up later than this after they were written are a backlog. It leaves
# time for a restart, for a finished file to be moved into place, and for a clock that is off.
LATE_SECONDS = 300.0
CONNECTING = "connecting"  # the one problem that is no fault
SAVE_EVERY = 60.0  # seconds; an idle source stores its position too, to know when it last looked


class Source(Protocol):
    """An open connection that feeds intakes. After any exception it is closed and opened anew."""

    @property
    def problem(self) -> str | None:
        """A fault that leaves the rest readable, such as one bad file."""

    @property
    def handover_error(self) -> str | None:
        """Why what is learnt cannot follow the messages to another replica, where it should."""

    @property
    def lag(self) -> float | None:
        """Unread messages, or None while that is not known."""

    def read(self) -> bool:
        """Deliver the next messages, if any. False asks for a pause before the next call."""

    def close(self) -> None: ...
