"""Estimate the true class mix behind a classifier's scores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monitor.client import Reporter
    from monitor.frames import track
    from monitor.quantify.em import emq
    from monitor.quantify.quantifier import Quantifier

__all__ = ["Quantifier", "Reporter", "emq", "track"]

# Loaded on first use, so that a model server that only reports scores never loads scipy.
_HOMES = {
    "Quantifier": "monitor.quantify.quantifier",
    "Reporter": "monitor.client",
    "emq": "monitor.quantify.em",
    "track": "monitor.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'monitor' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
