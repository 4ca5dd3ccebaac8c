"""A tracker as it stands, so that `replay` can play on from there again."""

import io
import pickle
import threading
from functools import cache
from typing import Any

import msgspec

from monitor.drift.response import Response
from monitor.quantify.quantifier import Quantifier
from monitor.tracking.appender import Appender
from monitor.tracking.labels import WaitingKeys
from monitor.tracking.tracker import Tracker


class _Shared:
    """In the pickle, `_Shared(i)` stands for the i-th object that was not copied."""


class Checkpoint(pickle.Pickler):
    """A deep copy that shares what it safely can. `copy.deepcopy` takes far longer."""

    def __init__(self, tracker: Tracker) -> None:
        self._pickled, self._shared = io.BytesIO(), list[object]()
        super().__init__(self._pickled)
        self.dump(tracker)

    def reducer_override(self, thing: Any) -> Any:
        if not _may_be_shared(thing.__class__):
            return NotImplemented
        self._shared.append(thing)
        return _Shared, (len(self._shared) - 1,)

    def tracker(self) -> Tracker:
        """A new one, as the first was."""
        shared = self._shared

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                found = super().find_class(module, name)
                return shared.__getitem__ if found is _Shared else found

        self._pickled.seek(0)
        tracker: Tracker = Unpickler(self._pickled).load()
        return tracker


@cache
def _may_be_shared(kind: type) -> bool:
    if issubclass(kind, msgspec.Struct):
        return kind.__struct_config__.frozen
    if options := getattr(kind, "__dataclass_params__", None):
        return bool(options.frozen)
    return issubclass(kind, (Appender, Quantifier, Response, WaitingKeys, type(threading.Lock())))
