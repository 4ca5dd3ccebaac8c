"""Why a body, a row or a cell cannot be used."""

import reprlib

from monitor.errors import ScoreError

_short = reprlib.Repr()
_short.maxlevel, _short.maxstring, _short.maxlist = 1, 40, 8


class RefusedError(ScoreError):
    """Becomes a Rejection. `reason` is one of monitor.batch.REASONS."""

    def __init__(self, reason: str, detail: str, rows: int = 1) -> None:
        self.reason, self.detail, self.rows = reason, detail, rows

    def __str__(self) -> str:
        return self.detail


def show(value: object) -> str:
    """A user's value for a message: short, on one line, and safe to encode."""
    return _short.repr(value)
