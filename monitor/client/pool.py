"""A `multiprocessing.Pool` kills its workers as soon as it has their last results."""

import multiprocessing
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any


def before_each_result(call: Callable[[], None]) -> None:
    """In a Pool's worker, call this between each task and its result. Elsewhere, never.

    Pool has no hook for that, so it goes with the taking of the lock on the results' pipe.
    """
    process = multiprocessing.current_process()
    if getattr(getattr(process, "_target", None), "__module__", "") == "multiprocessing.pool":
        results = vars(process)["_args"][1]
        if hasattr(results, "_wlock"):
            results._wlock = _Preceded(results._wlock or nullcontext(), call)


class _Preceded:
    def __init__(self, lock: Any, call: Callable[[], None]) -> None:
        self._lock, self._call = lock, call

    def __enter__(self) -> None:
        self._call()
        self._lock.__enter__()

    def __exit__(self, *failure: object) -> None:
        self._lock.__exit__(*failure)
