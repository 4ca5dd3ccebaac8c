"""Faults that are the user's to mend. Each message gives place, cause and remedy."""

import json
import reprlib
from typing import Any, NamedTuple

_short = reprlib.Repr()
_short.maxlevel, _short.maxstring, _short.maxlist = 1, 40, 8


class ConfigError(ValueError):
    """A setting, or a file that one names, cannot be used. Stops a start or a reload."""


class Advice(NamedTuple):
    evidence: str
    settings: dict[str, Any]  # keys of a model's config, which were tried


class AdviceError(ConfigError):
    """With the settings under which the file can be read, if any were found."""

    def __init__(self, finding: str, advice: list[Advice]) -> None:
        super().__init__(finding, advice)
        self.finding, self.advice = finding, advice

    def __str__(self) -> str:
        ways = (
            f" {each.evidence}, under {json.dumps(each.settings, ensure_ascii=False)}."
            for each in self.advice
        )
        return self.finding + "".join(ways)


class ScoreError(ValueError):
    """Scores or labels cannot be used. The daemon counts these and carries on."""


class RefusedError(ScoreError):
    """Why a body, a row or a cell cannot be used. `reason` is one of monitor.batch.REASONS."""

    def __init__(self, reason: str, detail: str, rows: int = 1) -> None:
        self.reason, self.detail, self.rows = reason, detail, rows

    def __str__(self) -> str:
        return self.detail


class RefusedLabelsError(RefusedError):
    """Of what held only labels, so that no estimate lacks a row."""


def show(value: object) -> str:
    """A user's value for a message: short, on one line, and safe to encode."""
    return _short.repr(value)
